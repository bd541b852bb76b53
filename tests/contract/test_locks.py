"""Work that must not overlap, stopped at the moment when it could."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from support import said
from support.locks import writes_held_up
from turnlog import ConflictError, UnavailableError, generate_key
from turnlog.keys.keyring import Keyring

NEW = generate_key()


@contextmanager
def stopped_as_it_wraps_a_key(work, uid=None):
    """Runs `work` on a thread. It goes on to its end after the block."""
    stopped, release, wrap = threading.Event(), threading.Event(), Keyring.wrap_data_key

    def stopping(keyring, of, secret):
        if not stopped.is_set() and uid in (None, of.hex()):
            stopped.set()
            release.wait(60)
        return wrap(keyring, of, secret)

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(1) as thread:
        patch.setattr(Keyring, "wrap_data_key", stopping)
        working = thread.submit(work)
        assert stopped.wait(30)
        try:
            yield
        finally:
            release.set()
    working.result()


def test_a_rotation_does_not_retire_the_key_that_a_new_session_is_being_wrapped_under(place):
    keys = [NEW, place.key]
    place.open()
    session, impatient = place.open(key=keys).session("chat"), place.open(key=keys, timeout=0.1)
    with (
        stopped_as_it_wraps_a_key(lambda: session.sync.add_items(said("a"))),
        pytest.raises(UnavailableError),
    ):
        impatient.rotate_key()
    assert place.open(key=keys).rotate_key().sessions == 1
    assert place.open(key=NEW).session("chat").sync.get_items() == said("a")


def test_on_postgres_new_sessions_do_not_wait_for_each_other(postgres_place):
    store = postgres_place.open(timeout=5)
    with stopped_as_it_wraps_a_key(lambda: store.session("a").sync.add_items(said("a"))):
        store.session("b").sync.add_items(said("b"))
        assert [each.session_id for each in store.sessions()] == ["b"]


def test_on_postgres_a_rotation_does_not_write_back_a_key_that_was_erased_meanwhile(postgres_place):
    postgres_place.open().session("chat").sync.add_items(said("a"))
    store = postgres_place.open(key=[NEW, postgres_place.key])
    uid = store.session("chat").sync.info().uid
    with stopped_as_it_wraps_a_key(store.rotate_key, uid):
        store.erase("chat")
    of_chat = "SELECT data_key FROM turnlog_sessions WHERE uid = :uid"
    assert postgres_place.sql(of_chat, uid=bytes.fromhex(uid)) == [(None,)]


def test_on_postgres_a_write_outlasts_a_rotation_of_the_key_that_it_has_read(
    postgres_place, monkeypatch
):
    def after_a_rotation(*arguments):
        monkeypatch.undo()
        store.rotate_key()
        return Keyring.data_key(*arguments)

    store = postgres_place.open(cache_bytes=0)
    store.session("chat").sync.add_items(said("a"))
    postgres_place.open().rotate_key()
    monkeypatch.setattr(Keyring, "data_key", after_a_rotation)
    store.session("chat").sync.add_items(said("b"))
    assert store.session("chat").sync.get_items() == said("a", "b")


def test_erasing_several_sessions_waits_for_a_rotation_which_updates_the_same_rows(place):
    place.open().session("chat", subject="customer-7").sync.add_items(said("a"))
    rotating, impatient = (place.open(key=[NEW, place.key], timeout=each) for each in (30, 0.1))
    with stopped_as_it_wraps_a_key(rotating.rotate_key), pytest.raises(UnavailableError):
        impatient.erase_subject("customer-7")


def test_on_postgres_two_locks_are_taken_in_one_order_whichever_is_named_first(postgres_place):
    """Otherwise two forks that cross would each hold the lock that the other waits for."""
    holder = postgres_place.open()
    postgres_place.url += "&application_name=crossing_forks"
    store, held_while_waiting = postgres_place.open(), []
    for name in "ab":
        store.session(name).sync.add_items(said(name))
    for source, target in ("ab", "ba"):
        with ThreadPoolExecutor(1) as thread, writes_held_up(holder, "a"):
            fork, granted = thread.submit(store.session(source).sync.fork, target), []
            while (False,) not in granted:
                assert not fork.done()
                granted = postgres_place.sql(
                    "SELECT granted FROM pg_locks JOIN pg_stat_activity USING (pid) "
                    "WHERE locktype = 'advisory' AND application_name = 'crossing_forks'"
                )
        assert isinstance(fork.exception(), ConflictError)
        held_while_waiting.append(granted.count((True,)))
    assert held_while_waiting[0] == held_while_waiting[1]
