import pytest

import turnlog
from support.clients import APIS, Client


@pytest.fixture
def http():
    with turnlog.http_client(verify=False) as made:  # Loading the certificates takes a while.
        yield made


@pytest.fixture(params=APIS)
def client(request, provider, http, async_http):
    return Client(request.param, http, async_http)


@pytest.fixture
def chat_client(provider, http, async_http):
    return Client("chat", http, async_http)


@pytest.fixture
def local(sqlite_place):
    """A store for what does not depend on the database."""
    return sqlite_place.open()


@pytest.fixture
def chat(local):
    return local.session("chat", subject="ann", actor="ann")
