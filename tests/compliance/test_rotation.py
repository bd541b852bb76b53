import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import said
from turnlog import Rotation, TamperError, WrongKeyError, generate_key
from turnlog.format import paging
from turnlog.keys.keyring import Keyring
from turnlog.keys.master import master_keys

NEW = generate_key()


@pytest.fixture
def checkpoint(store, monkeypatch):
    monkeypatch.setattr(paging, "ROWS", 3)
    for number in range(10):
        store.session(str(number)).sync.add_items(said(number))
    return store.seal()


def assert_rotated(place, checkpoint, key=NEW):
    with pytest.raises(WrongKeyError):
        place.open()
    store = place.open(key=key, checkpoint=checkpoint)
    assert store.session("7").sync.get_items() == said(7)
    assert store.verify().problems == []
    return store


def test_only_keys_are_rewritten(place, store, checkpoint):
    before = place.dump()
    assert place.open(key=[NEW, place.key]).rotate_key(actor="operator").sessions == 10
    after = place.dump()
    for table in ("turnlog_events", "turnlog_contents", "turnlog_heads"):
        assert all(row in after[table] for row in before[table])
    [event] = assert_rotated(place, checkpoint).admin_events()
    assert (event.kind, event.actor) == ("rotate", "operator")
    # A host that has only the retired key must not wrap anything under it.
    for name in ("new", "7"):
        with pytest.raises(WrongKeyError):
            store.session(name).sync.add_items(said("late"))


def test_others_write_and_erase_meanwhile(place, checkpoint):
    stop = threading.Event()

    def work(name):
        store, rounds = place.open(key=[NEW, place.key]), 0
        started.wait(30)
        while not stop.is_set() or not rounds:
            rounds += 1
            store.session(f"{name}-{rounds}").sync.add_items(said("new"))
            store.session("0").sync.add_items(said("more"))
            if rounds % 2:
                store.erase(f"{name}-{rounds}")
        return rounds

    started = threading.Barrier(3)
    with ThreadPoolExecutor() as pool:
        workers = [pool.submit(work, name) for name in "ab"]
        started.wait(30)
        try:
            for _ in range(5):
                place.open(key=[NEW, place.key]).rotate_key()
        finally:
            stop.set()
    rounds = sum(worker.result() for worker in workers)
    assert assert_rotated(place, checkpoint).session("0").sync.count() == 1 + rounds


@pytest.mark.parametrize("newer_still", [False, True])
def test_it_resumes_after_a_kill(place, checkpoint, newer_still):
    code = """if True:
        import os, signal, sys, turnlog, turnlog.format.paging as paging
        paging.ROWS = 3
        store = turnlog.Store(sys.argv[1], key=sys.argv[2:])
        store.rotate_key(progress=lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    """
    killed = subprocess.run([sys.executable, "-c", code, place.url, NEW, place.key])
    assert killed.returncode == -signal.SIGKILL
    for key in (NEW, place.key):
        with pytest.raises(WrongKeyError, match="both the new key and the old"):
            place.open(key=key)
    keys = [generate_key()] * newer_still + [NEW, place.key]
    store = place.open(key=keys)
    assert store.verify()
    assert store.rotate_key() == Rotation(sessions=7 + 10 * newer_still, resumed=not newer_still)
    assert_rotated(place, checkpoint, keys[0])


def test_a_key_that_does_not_open_stops_the_old_one_being_dropped(place, store, checkpoint):
    uid = store.session("3").sync.info().uid
    place.tamper("UPDATE turnlog_sessions SET data_key = uid WHERE uid = :u", u=bytes.fromhex(uid))
    rotating = place.open(key=[NEW, place.key])
    with pytest.raises(TamperError, match=f"{uid}.*unfinished"):
        rotating.rotate_key()
    rotating.quarantine(uid)
    rotating.rotate_key()
    assert_rotated(place, checkpoint)


def test_after_erasing_and_rotating_the_new_key_opens_no_backup_of_it(place, store, checkpoint):
    copies = [place.dump()]
    uid = bytes.fromhex(store.erase("3").erased[0].uid)
    rotating = place.open(key=[NEW, place.key])
    rotating.rotate_key(progress=lambda *_: copies.append(place.dump()))
    copies.append(place.dump())

    def recoverable_with(key):
        """Tries every keyring of every copy on every copy of the session's key."""
        sessions = [row for copy in copies for row in copy["turnlog_sessions"]]
        for [row] in (copy["turnlog_store"] for copy in copies):
            for wrapped in filter(None, (row["keyring"], row["next_keyring"])):
                try:
                    keyring = Keyring.unlock(row["store_id"], [wrapped], master_keys(key))
                except WrongKeyError:
                    continue
                if any(keyring.unwrap(uid, each["data_key"]) for each in sessions):
                    return True
        return False

    assert recoverable_with(place.key)
    assert not recoverable_with(NEW)
