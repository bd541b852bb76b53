"""Stores of every earlier format migrate whole, once, and only when that surprises nobody."""

import asyncio
import io
import json
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from sqlalchemy import create_engine, text

from support import rounds, said
from support.locks import locks_held
from support.shell import run, values
from turnlog import (
    FormatError,
    Store,
    TamperError,
    Tenants,
    Upgrade,
    WrongKeyError,
    generate_key,
    schema_sql,
    verify_log,
)
from turnlog.format.versions import STORE_FORMAT
from turnlog.storage import locks
from turnlog.storage.migrations import MIGRATIONS

SAMPLE = Path(__file__).with_name("2")
NEEDS_UPGRADE = r"`turnlog upgrade`.*DBA.*`turnlog schema --upgrade"

# Forks a child for each line that it reads, so that no child pays for its imports.
FORKING = """if True:
    import os, signal, sys, traceback, sqlalchemy, turnlog
    import turnlog.storage.sqlite.database
    url, key = sys.argv[1:]
    if url.startswith("postgres"):
        import psycopg, turnlog.storage.postgres.database

    def kill_at(nth):
        begun = []
        def count(statement):
            if begun or "BEGIN EXCLUSIVE" in str(statement) or "LOCK TABLE" in str(statement):
                begun.append(statement)
            if len(begun) == nth:
                os.kill(os.getpid(), signal.SIGKILL)
        if url.startswith("sqlite"):
            trace = lambda connection, _: connection.set_trace_callback(count)
            return sqlalchemy.event.listen(sqlalchemy.Pool, "connect", trace)
        execute, commit = psycopg.Cursor.execute, psycopg.Connection.commit
        psycopg.Cursor.execute = lambda it, sql, *a, **k: count(sql) or execute(it, sql, *a, **k)
        psycopg.Connection.commit = lambda self: count("COMMIT") or commit(self)

    def migrate(nth):
        kill_at(nth)
        turnlog.Store(url, key=key).upgrade()

    def write(number):
        with turnlog.Store(url, key=key) as store:
            if url.startswith("postgres"):
                store.upgrade()
            store.session("many").sync.add_items([{"number": number}])

    for line in sys.stdin:
        (work, *numbers), children = line.split(), []
        for number in numbers:
            if not (child := os.fork()):
                try:
                    globals()[work](int(number))
                except BaseException:
                    traceback.print_exc()
                    os._exit(1)
                os._exit(0)
            children.append(child)
        print([os.waitstatus_to_exitcode(os.waitpid(each, 0)[1]) for each in children], flush=True)
"""


@contextmanager
def forking(place):
    """Yields a function that runs `work` in a child for each number, and returns the exit codes."""
    command = [sys.executable, "-c", FORKING, place.url, place.key]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as it:

        def in_children(work, *numbers):
            print(work, *numbers, file=it.stdin, flush=True)
            return json.loads(it.stdout.readline())

        yield in_children


def stored_format(place):
    return place.sql("SELECT format FROM turnlog_store")[0][0]


def upgrades(store):
    return [event for event in store.admin_events() if event.details.get("to") == STORE_FORMAT]


def test_the_migrations_lead_to_the_current_format_in_order():
    assert list(MIGRATIONS) == list(range(2, STORE_FORMAT + 1))


@pytest.mark.parametrize("by", ["method", "dba"])
def test_a_migrated_store_has_a_fresh_schema_and_all_its_rows(frozen, sample, kind, place, by):
    old = frozen(sample, kind)
    before = old.dump()
    if by == "dba":
        old.script(schema_sql(old.engine.name, upgrade=True))
    store = old.open(checkpoint=old.checkpoint)
    store.upgrade()
    place.open()
    assert (store.format, old.schema()) == (STORE_FORMAT, place.schema())
    after = old.dump()
    for table in ("turnlog_events", "turnlog_contents", "turnlog_leaves", "turnlog_checkpoint"):
        assert all(row in after[table] for row in before[table])
    recorded = [{"from": old.format, "to": STORE_FORMAT}] * (by == "method")
    assert [event.details for event in upgrades(store)] == recorded
    assert store.verify().problems == []
    assert verify_log(old.url, checkpoint=old.checkpoint, verifier_key=old.verifier_key)


def test_the_dbas_sql_changes_nothing_in_a_current_store(place, store):
    before = place.schema(), place.dump()
    if place.is_sqlite:
        with pytest.raises(sqlite3.OperationalError):
            place.script(schema_sql("sqlite", upgrade=True))
    else:
        place.script(schema_sql(upgrade=True))
    assert (place.schema(), place.dump()) == before


@pytest.mark.parametrize("sample", rounds(["1"], ["1", "2", "upgraded"]))
def test_a_kill_at_any_statement_leaves_one_format_or_the_other(frozen, sample, kind):
    def state():
        rows = "SELECT format, (SELECT count(*) FROM turnlog_events) FROM turnlog_store"
        return place.schema(), place.sql(rows), rounds(dict, place.dump)()

    place = frozen(sample, kind)
    before, nth = state(), 1
    with forking(place) as in_children:
        while (codes := in_children("migrate", nth)) == [-9] and state() == before:
            nth += 1
    assert (codes[0] in (0, -9), nth > 15) == (True, True)
    store = place.open(checkpoint=place.checkpoint)
    assert (stored_format(place), len(upgrades(store))) == (STORE_FORMAT, 1)
    assert store.verify().problems == []


@pytest.mark.parametrize("sample", rounds(["1"], ["1", "2", "upgraded"] * 3))
def test_processes_that_open_at_once_all_work(frozen, sample, kind):
    place, many = frozen(sample, kind), rounds(8, 24)
    with forking(place) as in_children:
        assert in_children("write", *range(many)) == [0] * many
    store = place.open(checkpoint=place.checkpoint)
    assert (store.session("many").sync.count(), len(upgrades(store))) == (many, 1)
    assert store.verify().problems == []


def test_threads_that_open_at_once_all_work(frozen):
    place = frozen("2")
    with ThreadPoolExecutor(4) as pool:
        stores = list(pool.map(lambda _: place.open(), range(4)))
    assert [len(upgrades(store)) for store in stores] == [1] * 4


def test_a_borrowed_engine_is_migrated_unless_the_application_is_using_it(frozen):
    place = frozen("2")
    engine = create_engine(place.url)
    with engine.connect() as first, engine.connect() as second:
        for connection in (first, second):
            connection.execute(text("SELECT * FROM turnlog_store")).all()
        with Store(engine, key=place.key, timeout=0.1) as store:
            assert store.format == 2
    with Store(engine, key=place.key) as store:
        assert store.format == STORE_FORMAT
        assert place.open().sessions() == store.sessions()  # The file is not left locked.
    engine.dispose()


def test_a_wrong_key_or_checkpoint_migrates_nothing(frozen, kind, monkeypatch, tmp_path):
    place, other = frozen("1", kind), frozen("upgraded")
    with pytest.raises(WrongKeyError):
        place.open(key=generate_key())
    with pytest.raises(TamperError):
        place.open(checkpoint=other.checkpoint)
    (kept := tmp_path / "kept.txt").write_text(other.checkpoint, "utf-8")
    monkeypatch.setenv("TURNLOG_KEY", place.key)
    run(f"copy {tmp_path}/new.db --db '{place.url}' --checkpoint {kept}", 3)
    assert stored_format(place) == 1


@pytest.mark.parametrize("sample", ["1", "2"])
def test_a_store_that_awaits_an_upgrade_refuses_every_call_until_then(
    frozen, sample, kind, tmp_path
):
    place = frozen(sample, kind)
    with place.engine.connect() as another_user:
        another_user.execute(text("SELECT * FROM turnlog_store")).all()
        another_user.rollback()
        store = place.open(timeout=0.2)
    chat, before = store.session("chat"), place.dump()
    for call in (
        chat.sync.get_items,
        chat.sync.pop_item,
        lambda: asyncio.run(chat.get_items()),
        lambda: asyncio.run(chat.add_items(said("a"))),
        lambda: asyncio.run(store.aio.sessions()),
        lambda: list(store.search("card")),
        lambda: list(store.holds()),
        lambda: store.erase("fork"),
        lambda: store.export_evidence("chat", io.BytesIO()),
        lambda: store.import_from(io.BytesIO(b'{"session_id": "new", "items": [{}]}')),
        lambda: store.copy_to(tmp_path / "copy.db", backup=True),
        *(store.audit, store.feed, store.seal, store.verify, store.rebuild, store.scrub),
        *(store.rotate_key, store.record_restore, store.retention, store.admin_events),
    ):
        with pytest.raises(FormatError, match=NEEDS_UPGRADE):
            call()
    assert (store.format, place.dump()) == (place.format, before)
    assert not (tmp_path / "copy.db").exists()
    reader = place.open(read_only=True)
    place.script(schema_sql(place.engine.name, upgrade=True))
    chat.sync.add_items(said("more"))
    assert reader.session("chat").sync.get_items(limit=1) == said("more")
    assert store.verify(checkpoint=place.checkpoint)


def test_on_postgres_upgrade_says_what_it_did_and_who_asked(frozen):
    place = frozen("1", "postgres")
    with pytest.raises(FormatError, match=NEEDS_UPGRADE):
        verify_log(place.url, checkpoint=place.checkpoint, verifier_key=place.verifier_key)
    store = place.open()
    assert store.upgrade(actor="operator") == Upgrade(old_format=1, new_format=STORE_FORMAT)
    assert store.upgrade() == Upgrade(old_format=STORE_FORMAT, new_format=STORE_FORMAT)
    assert [event.actor for event in upgrades(store)] == ["operator"]


def test_the_command_upgrades_once_and_is_on_record(frozen, kind, monkeypatch):
    place = frozen("1", kind)
    monkeypatch.setenv("TURNLOG_KEY", place.key)
    monkeypatch.setenv("TURNLOG_DB", place.url)
    if not place.is_sqlite:
        for command in ("ls", "init"):
            assert "turnlog upgrade" in run(command, 1)
    assert f"from format 1 to format {STORE_FORMAT}" in run("upgrade --actor ann")
    assert f"already in format {STORE_FORMAT}" in run("upgrade")
    assert [event.actor for event in upgrades(place.open())] == ["ann"]


def test_damage_to_the_admin_log_does_not_keep_a_store_from_being_rebuilt(frozen, caplog):
    place = frozen("2")
    place.sql("UPDATE turnlog_heads SET state = uid WHERE uid = :admin", admin=bytes(16))
    store = place.open(checkpoint=place.checkpoint)
    assert "could not be put on record" in caplog.text
    assert not store.verify()
    store.rebuild()
    assert store.verify()


def test_a_format_that_was_set_back_is_reported(place, store):
    place.sql("UPDATE turnlog_store SET format = 2")
    with pytest.raises(TamperError, match="later format"):
        place.open()


@pytest.mark.parametrize("number", [1, 2])
def test_old_tables_that_await_a_keyring_make_a_store(release, place, number):
    place.script(release(number)(f"turnlog.schema_sql({place.engine.name!r})"))
    store = place.open(create=False)
    store.session("chat").sync.add_items(said("a"))
    assert (store.format, store.verify().events) == (STORE_FORMAT, 1)


def test_an_old_tenant_migrates_when_it_is_first_used(tmp_path):
    folder = shutil.copytree(SAMPLE / "tenants", tmp_path / "tenants")
    [file] = folder.iterdir()
    before, key = file.read_bytes(), json.loads((SAMPLE / "keys.json").read_text())["test_key"]
    with Tenants(folder, key=key) as tenants:
        assert "Acme é" in tenants
        assert tenants.destroy("Acme é", dry_run=True).sessions == 1
        assert file.read_bytes() == before
        assert len(upgrades(tenants["Acme é"])) == 1
        assert tenants.destroy("Acme é").statement


def test_the_command_upgrades_all_tenants_and_goes_past_one_that_it_cannot(
    release, kind, request, tmp_path, monkeypatch
):
    where = str(tmp_path) if kind == "sqlite" else request.getfixturevalue("cluster").url
    keys = {"a": generate_key(), "b": generate_key()}
    keys["c"], old = keys["a"], release(2)
    old(f"place = turnlog.Tenants({where!r}, key=lambda name: {keys!r}[name]); 0")
    old("[place.create(name).session('chat').sync.add_items([{}]) for name in 'abc']")
    with Tenants(where, key=lambda name: keys[name], timeout=0.2) as tenants:
        chat = tenants["c"].session("chat").sync
        option = "--sqlite" if kind == "sqlite" else "--schema turnlog_t_c"
        with pytest.raises(FormatError, match=f"--upgrade {option}`"):
            chat.get_items()
        old("place.close()")
        monkeypatch.setenv("TURNLOG_DB", where)
        monkeypatch.setenv("TURNLOG_KEY", keys["a"])
        output = run("upgrade --all-tenants", 4)
        assert ("b: not upgraded" in output, output.count("Upgraded the store")) == (True, 2)
        assert chat.get_items() == [{}]
        monkeypatch.setenv("TURNLOG_KEY", f"{keys['a']},{keys['b']}")
        found = [(each["tenant"], each["old_format"]) for each in values("upgrade --all-tenants")]
        assert found == [("a", STORE_FORMAT), ("b", 2), ("c", STORE_FORMAT)]


def test_tenants_that_the_command_upgrades_remember_the_anchor_that_it_was_given(
    release, tmp_path, monkeypatch
):
    where, anchor, key = str(tmp_path / "tenants"), tmp_path / "elsewhere", generate_key()
    old = release(2)
    old(f"place = turnlog.Tenants({where!r}, key={key!r}); 0")
    old("place.create('a').session('chat').sync.add_items([{}]), place.close(); 0")
    monkeypatch.setenv("TURNLOG_KEY", key)
    run(f"upgrade --db {where} --all-tenants --anchor {anchor}")
    with Tenants(where, key=key) as tenants:
        found = [each.what for each in tenants["a"].status().findings if each.part == "anchor"]
    assert f"{str(anchor)!r} has every act" in found[0]


def test_the_applications_own_tables_are_left_alone(frozen):
    place = frozen("upgraded")
    place.script("CREATE TABLE mine (version); INSERT INTO mine VALUES (7)")
    assert place.open().format == STORE_FORMAT
    assert place.sql("SELECT version FROM mine") == [(7,)]


def test_postgres_stores_in_different_schemas_share_no_lock(new_place):
    first, second = (new_place("postgres").open(timeout=0.2) for _ in range(2))
    second.session("chat").sync.add_items(said("a"))
    with locks_held(first, second._backend.ref("chat").lookup, locks.SEAL):
        second.session("chat").sync.add_items(said("b"))
        assert second.seal()
