import secrets
from contextlib import ExitStack

import psycopg
import pytest
from sqlalchemy import make_url

from turnlog import Tenants, generate_key


@pytest.fixture
def home(kind, request, tmp_path):
    """A folder, or a PostgreSQL database of the test's own."""
    if kind == "sqlite":
        yield str(tmp_path / "tenants")
        return
    server, name = request.getfixturevalue("postgres_server"), f"t{secrets.token_hex(6)}"
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        yield make_url(server).set(database=name).render_as_string(hide_password=False)
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def key():
    return generate_key()


@pytest.fixture
def open_tenants(home, key):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(Tenants(home, **{"key": key, **options}))


@pytest.fixture
def tenants(open_tenants):
    return open_tenants()
