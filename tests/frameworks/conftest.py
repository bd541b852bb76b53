import pytest

from support import apps


def pytest_collection_modifyitems(items):
    """The frameworks warn of each other's versions and of their own experiments."""
    ignored = pytest.mark.filterwarnings(
        "ignore:::(google|langchain|pydantic|chatkit).*",
        "ignore::UserWarning",
    )
    for item in items:
        if item.path.parent.name == "frameworks":
            item.add_marker(ignored)


@pytest.fixture
def provider(provider):
    provider.respond = apps.respond
    apps.REFUNDS.clear()
    return provider


@pytest.fixture
def place(sqlite_place):
    """A file that needs both databases overrides this."""
    return sqlite_place


@pytest.fixture(params=apps.APPS)
def framework(request):
    return request.param


@pytest.fixture
def app(framework, store, provider, async_http):
    return apps.APPS[framework](store, async_http)


@pytest.fixture
def chat(app, store):
    """The session of Ann's conversation "chat"."""
    return store.session(app.session_id("ann", "chat")).sync
