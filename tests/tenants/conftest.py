from contextlib import ExitStack

import pytest

import throwaway_postgres
from turnlog import Tenants, generate_key


@pytest.fixture
def home(kind, request, tmp_path):
    """A folder, or a PostgreSQL database of the test's own."""
    if kind == "sqlite":
        yield str(tmp_path / "tenants")
        return
    with throwaway_postgres.database(request.getfixturevalue("postgres_server")) as url:
        yield url


@pytest.fixture
def key():
    return generate_key()


@pytest.fixture
def open_tenants(home, key):
    with ExitStack() as stack:
        usual = {"key": key, "upkeep": False}
        yield lambda **options: stack.enter_context(Tenants(home, **{**usual, **options}))


@pytest.fixture
def tenants(open_tenants):
    return open_tenants()
