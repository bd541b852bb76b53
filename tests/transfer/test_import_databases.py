"""The sources are made by the SDK's own classes."""

import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from agents import SQLiteSession
from agents.extensions.memory import (
    AdvancedSQLiteSession,
    AsyncSQLiteSession,
    EncryptedSession,
    SQLAlchemySession,
)
from cryptography.fernet import Fernet
from sqlalchemy import make_url
from sqlalchemy.ext.asyncio import create_async_engine

import throwaway_postgres
from support import said
from support.importing import contents
from turnlog import FormatError, Imported, Store

ITEMS = [*said("Hi\0 é"), {"type": "function_call", "id": "same", "call_id": ""}] * 2


@pytest.fixture
def path(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source" / "sdk #1.db"


def files(path):
    return {each.name: each.read_bytes() for each in path.parent.iterdir()}


def run_sql(path, sql):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(sql)


async def add(path, name, items, key=None, **options):
    with closing(SQLiteSession(name, path, **options)) as session:
        await (EncryptedSession(name, session, key) if key else session).add_items(items)


def problems(store, source, **options):
    found = []
    store.import_from(source, on_problem=found.append, **options)
    return [(each.session_id, each.place, each.what) for each in found]


async def test_a_database_is_imported_unchanged_with_its_times_and_only_once(store, path):
    await add(path, "a", ITEMS[:1])
    await add(path, "b", said(*range(450)))
    await add(path, "a", ITEMS[1:])
    run_sql(path, "UPDATE agent_messages SET created_at = '2024-02-03 04:05:06'")
    before, start = files(path), datetime.now(UTC)
    result = store.import_from(path, actor="operator")
    assert result == Imported(sessions=2, items=454, unchanged=0, failed=0, expired=0)
    assert contents(store) == {"a": ITEMS, "b": said(*range(450))}
    [entry] = store.session("b").sync.entries(1)
    assert entry.original_time == datetime(2024, 2, 3, 4, 5, 6, tzinfo=UTC)
    assert (entry.time >= start, entry.actor) == (True, "operator")

    store.session("a").sync.clear_session()
    store.session("b").sync.redact("44")
    assert store.import_from(path).unchanged == 2
    assert store.session("a").sync.count() == 0
    assert files(path) == before
    assert store.verify()


async def test_a_second_run_adds_what_a_live_source_has_gained(store, path):
    with closing(SQLiteSession("a", path)) as live:
        for number in range(3):
            await live.add_items(said(number))  # still in the -wal file
            assert store.import_from(path).items == 1
    assert contents(store) == {"a": said(0, 1, 2)}


async def test_histories_that_have_parted_are_not_mixed(store, path):
    for name in ("both", "erased", "popped", "taken"):
        await add(path, name, said(1, 2))
    store.session("taken").sync.add_items(said("mine"))
    assert [each[0] for each in problems(store, path)] == ["taken"]
    store.session("both").sync.add_items(said("here"))
    store.erase("erased")
    await add(path, "both", said("there"))
    run_sql(path, "DELETE FROM agent_messages WHERE id = 6")
    before = contents(store)
    assert [each[0] for each in problems(store, path)] == ["both", "erased", "popped", "taken"]
    assert contents(store) == before


async def test_the_store_may_share_the_sources_file(path):
    await add(path, "a", ITEMS)
    with Store(path, key=bytes(range(32))) as store:
        store.import_from(path)
        assert contents(store) == {"a": ITEMS}


async def test_async_sqlite_session(store, path):
    session = AsyncSQLiteSession("a", path)
    await session.add_items(ITEMS)
    await session.close()
    store.import_from(path)
    assert contents(store) == {"a": ITEMS}


async def test_sqlalchemy_session_on_sqlite(store, tmp_path):
    url = f"sqlite+aiosqlite:///{tmp_path}/alchemy.db"
    session = SQLAlchemySession.from_url("a", url=url, create_tables=True)
    await session.add_items(ITEMS)
    await session.engine.dispose()
    store.import_from(url)
    assert contents(store) == {"a": ITEMS}


async def test_sqlalchemy_session_on_postgres_in_any_time_zone(store, postgres_server):
    with throwaway_postgres.schema(postgres_server) as (url, schema):
        settings = {"search_path": schema, "TimeZone": "Asia/Tokyo"}
        engine = create_async_engine(
            make_url(postgres_server).set(drivername="postgresql+asyncpg"),
            connect_args={"server_settings": settings},
        )
        await SQLAlchemySession("a", engine=engine, create_tables=True).add_items(ITEMS)
        await engine.dispose()
        store.import_from(url + "+-cTimeZone%3DAsia/Tokyo")
    assert contents(store) == {"a": ITEMS}
    entry = store.session("a").sync.entries()[0]
    assert abs(entry.time - entry.original_time) < timedelta(hours=1)


async def test_each_branch_becomes_a_session(store, path):
    with closing(AdvancedSQLiteSession(session_id="a", db_path=path, create_tables=True)) as source:
        for text in "12":
            await source.add_items([*said(text), *said("answer", role="assistant")])
        await source.create_branch_from_turn(2, "retry")
        await source.add_items(said("other"))
        expected = {
            "a": await source.get_items(branch_id="main"),
            "a/retry": await source.get_items(),
        }
    await add(path, "plain", said("p"))
    await add(path, "a", said("stray"))
    [notice] = store.import_from(path, subject_from=".+").warnings
    assert contents(store) == {**expected, "plain": said("p"), "a/(no branch)": said("stray")}
    assert (notice.session_id, notice.count) == ("a/(no branch)", 1)
    assert len(store.sessions(subject="a")) == 3


async def test_branches_apply_only_to_the_table_that_they_belong_to(store, path):
    with closing(AdvancedSQLiteSession(session_id="a", db_path=path, create_tables=True)) as source:
        await source.add_items(said(1))
    await add(path, "a", said(2, 3), sessions_table="plain_sessions", messages_table="plain")
    assert store.import_from(path, table="plain").warnings == ()
    assert contents(store) == {"a": said(2, 3)}
    store.erase("a")
    store.reopen("a")
    await add(path, "a", said("stray"))
    store.import_from(path, table="agent_messages", include_erased=True)
    assert contents(store) == {"a": said(1), "a/(no branch)": said("stray")}


@pytest.mark.parametrize(
    "key", [Fernet.generate_key().decode(), "a passphrase"], ids=["key", "text"]
)
@pytest.mark.parametrize("include", [False, True])
async def test_expired_rows_are_counted_and_imported_on_request(
    store, path, monkeypatch, key, include
):
    now = time.time()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now - 1000)
        await add(path, "a", said("old"), key)
    await add(path, "a", said("new"), key)
    assert "needs the key" in problems(store, path)[0][2]
    assert "does not decrypt" in problems(store, path, source_key="wrong")[0][2]
    assert store.import_from(path, source_key=key, include_expired=include).expired == 1
    assert contents(store) == {"a": said(*["old"] * include, "new")}
    assert store.import_from(path, source_key=key, ttl=0).unchanged == 1


async def test_a_plain_row_among_encrypted_ones_is_not_trusted(store, path):
    await add(path, "a", said("a"), "key")
    await add(path, "a", said("planted"))
    assert [each[1] for each in problems(store, path, source_key="key")] == ["row 2"]


@pytest.mark.parametrize("bad", ["'{\"cut'", "'null'", "CAST(x'ff' AS TEXT)"])
async def test_a_bad_row_is_named_and_keeps_only_its_session_out(store, path, bad):
    await add(path, "a", said(1, 2))
    await add(path, "b", said(3))
    run_sql(path, f"UPDATE agent_messages SET message_data = {bad} WHERE id = 2")
    with pytest.raises(FormatError, match="row 2 of session 'a'"):
        store.import_from(path)
    assert contents(store) == {"b": said(3)}


async def test_tables_are_found_by_their_columns(store, path):
    run_sql(path, "CREATE TABLE other (n)")
    with pytest.raises(FormatError, match="no table"):
        store.import_from(path)
    await add(path, "a", said(1), messages_table="mine")
    assert store.import_from(path).items == 1
    await add(path, "b", said(2))
    with pytest.raises(FormatError, match="agent_messages, mine"):
        store.import_from(path)
    assert store.import_from(path, table="agent_messages").items == 1
