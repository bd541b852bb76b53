import re
import sqlite3
import sys
import traceback
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import create_engine, event, make_url, text
from sqlalchemy.pool import SingletonThreadPool, StaticPool

import throwaway_postgres
import turnlog
from support import python, said
from turnlog import FormatError, Store, TamperError, UnavailableError, generate_key

KEY = generate_key()


def round_trip(database, key=KEY):
    with Store(database, key=key) as store:
        session = store.session("chat").sync
        session.add_items(said("a", "b"))
        return session.get_items(2) == said("a", "b")


@pytest.mark.parametrize("form", ["{}", "sqlite:///{}", "sqlite+aiosqlite:///{}"])
def test_paths_and_sqlite_urls_name_the_same_file(tmp_path, form):
    path = tmp_path / "my chats.db"
    assert round_trip(form.format(path))
    with Store(path, key=KEY, create=False) as store:
        assert store.session("chat").sync.count() == 2


@pytest.mark.parametrize(
    ("driver", "query"),
    [("postgres", {}), ("postgresql+asyncpg", {"ssl": "prefer"}), ("postgresql+psycopg2", {})],
)
def test_the_postgres_urls_that_users_have_work(postgres_place, driver, query):
    url = make_url(postgres_place.url).set(drivername=driver).update_query_dict(query)
    assert round_trip(url.render_as_string(hide_password=False))


def test_memory_stores_are_apart():
    assert round_trip(":memory:")
    with Store(":memory:", key=KEY) as store:
        assert store.session("chat").sync.get_items() == []


def test_a_relative_path_stays_put_when_the_folder_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Store("chats.db", key=KEY) as store:
        monkeypatch.chdir("/")
        store._backend.database._pool.disconnect()
        store.session("chat").sync.add_items(said("a"))
    with Store(tmp_path / "chats.db", key=KEY) as store:
        assert store.session("chat").sync.count() == 1


def test_a_borrowed_engine_keeps_its_pool_and_its_transactions(place):
    engine = create_engine(place.engine.url, pool_size=1, max_overflow=0)
    pool = engine.pool
    with engine.begin() as connection:
        connection.execute(text("CREATE TABLE mine (n integer)"))
    assert round_trip(engine)
    with engine.connect() as connection:
        connection.execute(text("INSERT INTO mine VALUES (1)"))
        connection.rollback()
    assert place.sql("SELECT * FROM mine") == []
    assert engine.pool is pool
    engine.dispose()


@pytest.mark.parametrize("pool", [StaticPool, SingletonThreadPool])
def test_an_engine_that_shares_its_connection_is_refused(place, pool):
    with pytest.raises(ValueError, match="share a connection"):
        Store(create_engine(place.engine.url, poolclass=pool), key=KEY)


def test_a_borrowed_engine_may_have_listeners(postgres_place):
    @event.listens_for(postgres_place.engine, "checkout")
    def ping(connection, *_):
        connection.execute("SELECT 1")

    assert round_trip(postgres_place.engine)


def test_a_read_only_backup_can_be_read(sqlite_place, tmp_path):
    sqlite_place.open().session("chat").sync.add_items(said("a"))
    with closing(sqlite3.connect(sqlite_place.path)) as connection:
        connection.execute("VACUUM INTO ?", [str(tmp_path / "backup.db")])
    url = f"sqlite:///file:{tmp_path}/backup.db?mode=ro&uri=true"
    with Store(url, key=sqlite_place.key, create=False) as store:
        assert store.session("chat").sync.get_items() == said("a")
        with pytest.raises(UnavailableError, match="readonly"):
            store.session("chat").sync.pop_item()


@pytest.mark.parametrize(
    "location",
    [
        "host=127.0.0.1 dbname=app password=hunter2",
        "postgresql:/app:hunter2@127.0.0.1/chats",
        Path("postgresql://app:hunter2@127.0.0.1/chats"),
    ],
)
def test_a_mistyped_url_is_not_taken_for_a_path(location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="URL is malformed") as raised:
        Store(location, key=KEY)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))
    assert list(tmp_path.iterdir()) == []


def test_a_store_that_was_replaced_is_neither_read_nor_written(kind, new_place):
    place, other = new_place(kind), new_place(kind)
    session = place.open().session("chat").sync
    other.open().session("chat").sync.add_items(said("a"))
    place.restore(other.dump())
    for call in (session.get_items, lambda: session.add_items(said("b"))):
        with pytest.raises(TamperError, match="no longer holds the store"):
            call()


def test_sqlite_is_durable_even_if_the_engine_was_not(tmp_path):
    def careless():
        connection = sqlite3.connect(tmp_path / "chats.db", check_same_thread=False)
        connection.executescript("PRAGMA synchronous = OFF; PRAGMA secure_delete = OFF")
        return connection

    engine = create_engine(f"sqlite:///{tmp_path}/chats.db", creator=careless)
    assert round_trip(engine)
    with engine.connect() as connection:
        pragmas = ("journal_mode", "synchronous", "secure_delete", "fullfsync")
        assert [connection.scalar(text(f"PRAGMA {name}")) for name in pragmas] == ["wal", 2, 1, 1]
    engine.dispose()


def test_postgres_is_durable_even_if_the_connection_was_not(postgres_place):
    database = postgres_place.open()._backend.database
    database.read(lambda tx: tx.connection.execute("SET synchronous_commit = off"))

    def setting(transaction):
        return transaction.connection.execute("SHOW synchronous_commit").fetchone()[0]

    assert (database.read(setting), database.write([], setting)) == ("off", "on")


@pytest.mark.parametrize("content", [b"x", b"Dear diary,\n" * 500])
def test_a_file_that_is_no_database_is_left_alone(tmp_path, content):
    (tmp_path / "notes").write_bytes(content)
    with pytest.raises(FormatError, match="not a SQLite database"):
        Store(tmp_path / "notes", key=KEY)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [content]


def test_bad_paths_are_named(tmp_path):
    with pytest.raises(UnavailableError, match=r"folder .*nowhere.* does not exist"):
        Store(tmp_path / "nowhere" / "chats.db", key=KEY)
    with pytest.raises(FormatError, match="is a folder"):
        Store(tmp_path, key=KEY)
    with pytest.raises(FormatError, match=r"no store at .*typo"):
        Store(tmp_path / "typo.db", key=KEY, create=False)
    with pytest.raises(UnavailableError, match="unable to open"):
        Store(f"sqlite:///file:{tmp_path}/typo.db?uri=true", key=KEY, create=False)
    with pytest.raises(ValueError, match="empty"):
        Store("", key=KEY)
    with pytest.raises(ValueError, match="not on 'mysql'"):
        Store("mysql://localhost/chats", key=KEY)
    assert list(tmp_path.iterdir()) == []


def test_without_create_another_database_is_left_alone(place):
    place.sql("CREATE TABLE mine (n integer)")
    with pytest.raises(FormatError, match="holds no Turnlog store"):
        place.open(create=False)
    if place.is_sqlite:
        assert place.sql("PRAGMA journal_mode") == [("delete",)]


def test_a_newer_format_asks_for_an_upgrade(place, store):
    place.tamper("UPDATE turnlog_store SET format = 99")
    place.sql("ALTER TABLE turnlog_store RENAME COLUMN keyring TO unknown")
    with pytest.raises(FormatError, match=r"format 99.*Upgrade"):
        place.open()


def test_a_lock_held_too_long_is_explained(sqlite_place):
    session = sqlite_place.open(timeout=0.05).session("chat").sync
    with closing(sqlite3.connect(sqlite_place.path)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(UnavailableError, match=r"more than 0\.05 s"):
            session.add_items(said("a"))
    session.add_items(said("b"))
    assert session.get_items() == said("b")


def test_a_missing_driver_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "turnlog.storage.postgres.database", raising=False)
    with pytest.raises(UnavailableError, match="`postgres` extra"):
        Store("postgresql://127.0.0.1/chats", key=KEY)


@pytest.mark.parametrize("password", ["hunter2", "hun@ter2", "hun/ter2", "hun:ter2"])
def test_no_error_shows_the_password(password):
    url = f"postgresql://app:{password}@127.0.0.1:{throwaway_postgres.free_port()}/chats"
    with pytest.raises((UnavailableError, ValueError)) as raised:
        Store(url, key=KEY)
    assert "ter2" not in "".join(traceback.format_exception(raised.value))


def test_using_a_store_loads_no_extra_and_an_unclosed_one_lets_python_exit():
    loaded = python(
        """if True:
        import asyncio, sys, turnlog
        store = turnlog.Store(":memory:", key=turnlog.generate_key())
        asyncio.run(store.session("chat").add_items([{}]))
        print(*sys.modules)
        """
    ).split()
    assert "turnlog" in loaded
    assert not {"agents", "openai", "psycopg", "pydantic", "boto3", "fastapi"} & set(loaded)


def test_a_session_and_its_upkeep_load_only_what_they_need(tmp_path):
    code = """if True:
        import sys, turnlog
        with turnlog.Store(sys.argv[1], key=turnlog.generate_key()) as store:
            store.session("chat").sync.add_items([{}])
            store.session("chat").sync.get_items()
        print(*sys.modules)
    """
    loaded = set(python(code, tmp_path / "chats.db").split())
    packages = "cli", "copies", "exports", "imports", "queries", "server"
    modules = "compliance.erase", "compliance.redact", "proof.bundle_check", "adapters.openai.runs"
    unneeded = {f"turnlog.{name}" for name in (*packages, *modules)}
    assert "turnlog.proof.seal" in loaded
    assert not loaded & {*unneeded, "click", "httpx2", "jinja2", "multiprocessing", "rich"}


def test_a_fork_finds_no_public_call_with_a_module_left_to_import():
    loaded = python("import os, sys, turnlog; os.fork() or os._exit(0); print(*sys.modules)")
    package = Path(turnlog.__file__).parent
    files = [
        package / "__init__.py",
        *package.glob("api/[st]*.py"),
        package / "compliance/policy.py",
    ]
    source = "".join(each.read_text() for each in files if each.stem != "serving")
    imported_late = set(re.findall(r"^ +from (turnlog\.\S+) import", source, re.MULTILINE))
    assert len(imported_late) > 20
    assert imported_late <= set(loaded.split())
