"""A scrub says so when something kept destroyed bytes, and only then."""

import json
import sqlite3
from contextlib import ExitStack, closing, contextmanager

import psycopg
import pytest
from sqlalchemy import make_url

import throwaway_postgres
from support import eventually, require, said
from support.places import Place
from support.shell import run
from turnlog import Store, UnavailableError
from turnlog.storage.postgres import database


@pytest.fixture(scope="module")
def server():
    """One of its own, as a transaction in any of its databases holds a scrub back."""
    require(throwaway_postgres.programs(), "needs PostgreSQL's server programs")
    with throwaway_postgres.cluster(durable=False) as made:
        sql(made.url, "ALTER SYSTEM SET max_prepared_transactions = 2")
        sql(made.url, "ALTER SYSTEM SET wal_level = logical")
        sql(made.url, "CREATE ROLE owner LOGIN PASSWORD 'owner'")
        made.crash()
        made.start()
        yield made


@pytest.fixture
def place(server, monkeypatch):
    """Its store belongs to a plain role, and whatever is in the way belongs to a superuser."""
    monkeypatch.setattr(database, "_SECONDS_FOR_OLDER_TRANSACTIONS", 0.1)
    with throwaway_postgres.database(server.url, "OWNER owner") as url, ExitStack() as stack:
        own = make_url(url).set(username="owner", password="owner")
        place = Place(own.render_as_string(hide_password=False), stack)
        place.as_superuser = url
        place.open().session("chat").sync.add_items(said("Mill Lane"))
        place.secrets = place.sql(
            "SELECT data_key FROM turnlog_sessions UNION SELECT ciphertext FROM turnlog_contents"
        )
        yield place


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def lingers(place):
    sql(place.as_superuser, "CHECKPOINT")
    read = "SELECT pg_read_binary_file(pg_relation_filepath(oid)) FROM pg_class"
    files = sql(place.as_superuser, f"{read} WHERE starts_with(relname, 'turnlog_')")
    return any(secret in file for (secret,) in place.secrets for (file,) in files)


@contextmanager
def transaction(url, *statements):
    with closing(psycopg.connect(url, autocommit=True)) as connection:
        for statement in statements:
            connection.execute(statement)
        yield f"the open transaction of process {connection.info.backend_pid}"
        connection.execute("ROLLBACK")


def writer(server, place):
    return transaction(place.as_superuser, "BEGIN", "CREATE TABLE orders ()")


def writer_in_another_database(server, place):
    return transaction(server.url, "BEGIN", "CREATE TABLE orders ()")


def reader(server, place):
    return transaction(place.as_superuser, "BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT 1")


@contextmanager
def prepared(server, place):
    sql(server.url, "BEGIN; CREATE TABLE orders (); PREPARE TRANSACTION 'order 7'")
    yield "the prepared transaction 'order 7'"
    sql(server.url, "ROLLBACK PREPARED 'order 7'")


@contextmanager
def standby_with_a_reader(server, slot=""):
    with throwaway_postgres.cluster(durable=False, standby_of=server) as standby:
        for setting in ("hot_standby_feedback = on", f"primary_slot_name = '{slot}'"):
            sql(standby.url, f"ALTER SYSTEM SET {setting}")
        sql(standby.url, "SELECT pg_reload_conf()")
        with closing(psycopg.connect(standby.url, autocommit=True)) as connection:
            connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            fed_back = (
                "xmin FROM pg_replication_slots"
                if slot
                else "backend_xmin FROM pg_stat_replication"
            )
            eventually(lambda: any(row[0] for row in sql(server.url, f"SELECT {fed_back}")))
            yield
    eventually(lambda: not sql(server.url, "SELECT 1 FROM pg_stat_replication"))


@contextmanager
def standby(server, place):
    with standby_with_a_reader(server):
        yield "the standby behind process"


@contextmanager
def slot_of_a_lost_standby(server, place):
    sql(server.url, "SELECT pg_create_physical_replication_slot('lost')")
    with standby_with_a_reader(server, "lost"):
        pass
    yield "the replication slot lost kept"
    sql(server.url, "SELECT pg_drop_replication_slot('lost')")


HOLDERS = [writer, writer_in_another_database, reader, prepared, standby, slot_of_a_lost_standby]


@pytest.mark.parametrize("holder", HOLDERS)
def test_what_kept_the_bytes_is_named(server, place, store, holder):
    with holder(server, place) as name:
        store.erase("chat")
        result = store.scrub()
        assert (lingers(place), bool(result), name in result.held_back[0]) == (True, False, True)
        assert set(result.held_back) < set(result.unreached)
    assert store.audit(kind="scrub") == []
    assert store.scrub()
    assert (lingers(place), len(store.audit(kind="scrub"))) == (False, 1)


@pytest.mark.parametrize("holder", [writer, reader, prepared])
def test_what_began_after_the_erasure_is_not_blamed(server, place, store, holder):
    store.erase("chat")
    with holder(server, place):
        assert store.scrub().held_back == []
        assert not lingers(place)


def test_a_reader_in_another_database_is_not_blamed(server, place, store):
    with transaction(server.url, "BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT 1"):
        store.erase("chat")
        assert (bool(store.scrub()), lingers(place)) == (True, False)


@pytest.mark.parametrize(
    "making", ["physical_replication_slot('s', true)", "logical_replication_slot('s', 'pgoutput')"]
)
def test_a_slot_that_nobody_reads_keeps_the_wal(place, store, making):
    sql(place.as_superuser, f"SELECT pg_create_{making}")
    store.erase("chat")
    held_back = store.scrub().held_back
    sql(place.as_superuser, "SELECT pg_drop_replication_slot('s')")
    assert held_back == ["the replication slot s is not in use, and keeps the WAL"]


def test_a_role_that_may_not_look_still_says_so(server, place, store):
    sql(place.as_superuser, "REVOKE ALL ON pg_stat_activity FROM PUBLIC")
    with writer(server, place):
        store.erase("chat")
        assert "this role cannot see" in store.scrub().held_back[0]
    assert store.scrub()
    sql(place.as_superuser, "REVOKE ALL ON pg_replication_slots FROM PUBLIC")
    assert "may not see whether a replication slot" in store.scrub().held_back[0]


def test_a_transaction_that_has_read_the_tables_ends_the_scrub_in_time(place):
    store = Store(place.engine, key=place.key, timeout=0.2)  # Its connections have no timeout.
    with store, transaction(place.url, "BEGIN", "TABLE turnlog_sessions"):
        store.erase("chat")
        with pytest.raises(UnavailableError, match="held a lock"):
            store.scrub()


def test_the_command_fails(server, place, store):
    env = {"TURNLOG_DB": place.url, "TURNLOG_KEY": place.key}
    with writer(server, place) as name:
        store.erase("chat")
        told = run("scrub", 1, env=env)
        assert (name in told, "Scrubbed" in told) == (True, False)
        assert name in json.loads(run("scrub --json", 1, env=env))["held_back"][0]
    assert "Scrubbed" in run("scrub", env=env)


@pytest.mark.parametrize("begin", ["BEGIN; SELECT * FROM turnlog_store", "BEGIN IMMEDIATE"])
@pytest.mark.parametrize("wal_is_empty", [False, True])
def test_on_sqlite_an_open_transaction_stops_it(sqlite_place, begin, wal_is_empty):
    store = sqlite_place.open(timeout=0.1)
    store.session("chat").sync.add_items(said("Mill Lane"))
    store.erase("chat")
    with closing(sqlite3.connect(sqlite_place.path)) as other:
        other.executescript("PRAGMA wal_checkpoint(TRUNCATE);" * wal_is_empty + begin)
        with pytest.raises(UnavailableError, match="transaction open"):
            store.scrub()
    assert store.audit(kind="scrub") == []
    assert store.scrub()
