"""A store seals, indexes, expires and verifies by itself, and only where it may."""

import gc
import os
import sqlite3
import threading
import weakref
from contextlib import closing
from datetime import timedelta

import pytest

from support import eventually, python
from support.upkeep import found, statements, unsealed, write
from turnlog import Store, Tenants, UnavailableError, generate_key
from turnlog.upkeep import background, jobs, notes


def is_verified(store):
    return all(store.status().verified.values())


def test_a_write_is_sealed_indexed_and_verified(place, quickly):
    write(place.open(upkeep=True))
    eventually(lambda: place.sql("SELECT 1 FROM turnlog_audit") and not unsealed(place))
    observer = place.open(read_only=True)
    eventually(lambda: is_verified(observer))


def test_upkeep_is_on_by_default_and_seals_at_close(place):
    with Store(place.url, key=place.key) as store:
        write(store)
    assert not unsealed(place)


def test_with_upkeep_off_nothing_is_sealed(sqlite_place, quickly):
    write(sqlite_place.open(upkeep=False)).close()
    assert unsealed(sqlite_place)
    with pytest.raises(TypeError, match="upkeep must be True or False"):
        sqlite_place.open(upkeep="no")


def test_what_another_process_left_is_sealed(sqlite_place, quickly):
    sqlite_place.open(upkeep=True)
    for _ in range(2):
        write(sqlite_place.open())
        eventually(lambda: not unsealed(sqlite_place))


def test_seal_every_decides_when_to_seal_and_status_allows_for_it(sqlite_place, quickly, clock):
    store, other = write(sqlite_place.open(upkeep=True, seal_every=3600)), sqlite_place.open()
    eventually(lambda: notes.read(other._backend).seal_every)
    assert unsealed(sqlite_place)
    clock(minutes=30)
    assert not found(other)
    clock(minutes=70)
    assert found(other) == {"sealing"}
    store.close()
    assert not unsealed(sqlite_place)


def test_a_dropped_store_is_sealed_and_then_let_go(sqlite_place):
    session = Store(sqlite_place.url, key=sqlite_place.key).session("chat").sync
    session.add_items([{}])
    database, cycle = weakref.ref(session._session._backend.database), [session]
    cycle.append(cycle)
    del session, cycle
    gc.collect()
    eventually(lambda: not database())
    assert not unsealed(sqlite_place)


def test_a_normal_exit_seals_in_the_script_a_forked_child_and_a_worker(tmp_path):
    code = """if True:
        import multiprocessing, os, sys, turnlog, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
        store = turnlog.Store(sys.argv[1], key=sys.argv[2])
        write = lambda: store.session("chat").sync.add_items([{}])
        if (child := os.fork()) == 0:
            write()
            sys.exit()
        os.waitpid(child, 0)
        print(store.status().unsealed)
        (worker := multiprocessing.get_context("fork").Process(target=write)).start()
        worker.join()
        print(store.status().unsealed)
        write()
    """
    key = generate_key()
    assert python(code, tmp_path / "a.db", key).split() == ["0", "0"]
    with Store(tmp_path / "a.db", key=key, read_only=True) as store:
        assert (store.session("chat").sync.count(), store.status().unsealed) == (3, 0)


def test_closing_gives_up_on_a_locked_database(place, monkeypatch, caplog):
    monkeypatch.setattr(background, "LONGEST_CALL_AT_CLOSE", 0.1)
    store = write(place.open(upkeep=True, timeout=3600))
    with closing(place.engine.raw_connection()) as other:
        other.cursor().execute("BEGIN IMMEDIATE" if place.is_sqlite else "LOCK turnlog_heads")
        store.close()
    assert "left unsealed" in caplog.text
    assert unsealed(place)


def test_closing_does_not_warn_of_writes_that_were_sealed(
    sqlite_place, quickly, monkeypatch, caplog
):
    def fail(backend):
        raise UnavailableError("It does not answer.")

    store = write(sqlite_place.open(upkeep=True))
    eventually(lambda: not any(each.is_held for each in store._upkeep._stores))
    assert not unsealed(sqlite_place)
    monkeypatch.setattr(jobs, "suspension", fail)
    store.close()
    assert "left unsealed" not in caplog.text


def test_closing_leaves_a_callback_that_hangs_behind(sqlite_place, monkeypatch):
    monkeypatch.setattr(background, "LONGEST_CALL_AT_CLOSE", 0.3)
    monkeypatch.setattr("turnlog.runtime.patience._GRACE", 0.05)
    called, released = threading.Event(), threading.Event()
    hang = lambda _: called.set() or released.wait(600)  # noqa: E731
    write(sqlite_place.open(upkeep=True, on_checkpoint=hang)).close()
    released.set()
    assert called.is_set()


@pytest.mark.parametrize("closed_by", ["a fence", "read_only", "the anchor"])
def test_nothing_is_written_where_it_must_not_be(sqlite_place, quickly, closed_by):
    place = sqlite_place
    with place.open() as store:
        write(store).seal()
        backup = write(store) and place.dump()
        if closed_by == "the anchor":
            store.erase("chat")
    if closed_by == "a fence":
        place.sql("INSERT INTO turnlog_fence VALUES ('backup', x'00')")
    elif closed_by == "the anchor":
        place.restore(backup)
    before = place.dump()
    with place.open(upkeep=True, read_only=closed_by == "read_only") as store:
        assert store.upkeep().suspended
        for duty in store._upkeep._duties:
            duty.task.wait(0.05)
    assert place.dump() == before


def test_the_policy_expires_sessions(sqlite_place, quickly, clock):
    store = write(sqlite_place.open(upkeep=True))
    store.set_policy(expire_after=timedelta(hours=1), force=True)
    clock(hours=26)
    eventually(lambda: not store.sessions())


def test_a_release_makes_expiry_due(sqlite_place, quickly, clock):
    store = write(sqlite_place.open(upkeep=True))
    store.set_policy(expire_after=timedelta(hours=1), force=True)
    store.hold("chat")
    clock(hours=26)
    assert not store.upkeep().expired
    store.release("chat")
    eventually(lambda: not store.sessions())


def test_an_idle_store_writes_nothing_more(sqlite_place, quickly, monkeypatch):
    store = write(sqlite_place.open(upkeep=True))
    eventually(lambda: is_verified(store) and not unsealed(sqlite_place))
    taken = statements(store, monkeypatch)
    eventually(lambda: len(taken) > 30)
    with closing(sqlite3.connect(sqlite_place.path)) as other:
        before, count = other.execute("PRAGMA data_version").fetchall(), len(taken)
        eventually(lambda: len(taken) > count + 30)
        assert other.execute("PRAGMA data_version").fetchall() == before


def test_a_tenant_is_looked_after_once_written_to_and_then_left_alone(
    tmp_path, quickly, monkeypatch
):
    key = generate_key()
    with Tenants(tmp_path, key=key, upkeep=False) as tenants:
        write(tenants.create("left")), write(tenants.create("idle")).seal()
    monkeypatch.setattr(background, "CHECKPOINT_EVERY", 0)
    with Tenants(tmp_path, key=key) as tenants:
        is_resting = lambda: all(duty.task.wait(0) for duty in tenants._upkeep._duties)  # noqa: E731
        assert tenants["idle"]
        assert is_resting()
        for store in (tenants["left"], write(tenants.create("new"))):
            eventually(lambda store=store: is_verified(store) and not store.status().unsealed)
        eventually(is_resting)
        assert not is_verified(tenants["idle"])


def test_one_process_has_the_lease_and_a_wrong_clock_does_not_keep_it(sqlite_place, clock):
    backend = write(sqlite_place.open())._backend

    def lease_to_another(known):
        known.holder, known.leased = "another", notes.times.now()

    notes.update(backend, lease_to_another)
    jobs.take_a_turn(backend)
    assert not notes.read(backend).finished
    clock(days=400)
    notes.update(backend, lease_to_another)
    clock(days=0)
    jobs.take_a_turn(backend)
    assert notes.read(backend).finished


def test_a_destruction_leaves_nothing_in_the_files_once_no_reader_is_in_the_way(
    sqlite_place, quickly, clock
):
    def lingers():
        files = (f"{sqlite_place.path}{suffix}" for suffix in ("", "-wal"))
        # Another process reads them, as closing the file here would drop SQLite's locks.
        with os.popen(f"cat {' '.join(files)} | od -An -v -tx1 | tr -d ' \\n'") as dump:
            stored = dump.read()
        return [secret.hex() in stored for secret in secrets]

    store, secrets = sqlite_place.open(), []
    for name in "abc":
        before = set(sqlite_place.sql("SELECT ciphertext FROM turnlog_contents WHERE id = 0"))
        write(store, name)
        after = set(sqlite_place.sql("SELECT ciphertext FROM turnlog_contents WHERE id = 0"))
        secrets += (after - before).pop()
    store.erase("a")
    store.session("b").sync.redact("Mill")
    assert lingers() == [False, False, True]
    with closing(sqlite3.connect(sqlite_place.path)) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM turnlog_store").fetchall()
        store.erase("c")
        other = sqlite_place.open(read_only=True)
        assert any("reader" in each.what for each in other.status().findings)
        assert (lingers()[2], found(other)) == (True, set())
        clock(hours=2)
        assert found(other) == {"scrub"}
    sqlite_place.open(upkeep=True)
    eventually(lambda: not found(other))
    assert lingers() == [False] * 3
