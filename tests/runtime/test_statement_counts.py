"""What the commonest calls send to the database. Anything more slows every turn down."""

import sqlite3
from functools import partial

import pytest
from agents import Agent
from agents.testing import ScriptedModel, assistant_message

from support import said
from turnlog import Runner
from turnlog.storage.postgres.transaction import PostgresTransaction


@pytest.fixture(params=["SQLite", "PostgreSQL"])  # by other names, so that none is thinned out
def kind(request):
    return "sqlite" if request.param == "SQLite" else "postgres"


@pytest.fixture
def sent(monkeypatch):
    """The first word of each statement on SQLite, and of each round trip on PostgreSQL."""
    words = []

    def watched(method):
        def call(self, *given):
            sql = given[0] if given else "COMMIT"
            if not sql.startswith("PRAGMA busy_timeout"):  # It does not reach the file.
                words.append(sql.split()[0])
            return method(self, *given)

        return call

    methods = {n: watched(getattr(sqlite3.Connection, n)) for n in ("execute", "executemany")}
    factory = type("Watched", (sqlite3.Connection,), methods)
    monkeypatch.setattr(sqlite3.dbapi2, "connect", partial(sqlite3.connect, factory=factory))
    for name in ("_execute", "_write_many", "command", "commit"):
        monkeypatch.setattr(PostgresTransaction, name, watched(getattr(PostgresTransaction, name)))
    return words


async def least(sent, call):
    """The statements of a call once all is warm, and apart from a snapshot or a new connection."""
    found = []
    for _ in range(5):
        sent.clear()
        await call()
        found.append(sent.copy())
    return min(found[2:], key=len)


async def test_an_add_is_one_transaction(sent, place):
    session = place.open().session("chat", subject="customer-7")
    writes = ["SELECT", "UPDATE", "INSERT", "INSERT"] if place.is_sqlite else ["WITH"]
    found = await least(sent, lambda: session.add_items(said("a", "b", "c", "d")))
    assert found == ["BEGIN", "SELECT", *writes, "COMMIT"]


async def test_a_warm_read_is_one_statement(sent, place):
    session = place.open().session("chat", subject="customer-7")
    await session.add_items(said(*range(100)))
    assert await least(sent, session.get_items) == ["SELECT"]


async def test_a_recorded_turn_is_five_commits(sent, place):
    session = place.open().session("chat", subject="customer-7")
    agent = Agent(name="Support", model=ScriptedModel([[assistant_message("Leeds")]] * 5))
    found = await least(sent, lambda: Runner.run(agent, "Where is it?", session=session))
    assert (found.count("COMMIT"), len(found)) == (5, 40 if place.is_sqlite else 23)
