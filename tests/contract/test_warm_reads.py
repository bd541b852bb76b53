"""On SQLite, a read of what is cached runs on the caller's thread, and is as right as any other."""

import asyncio
import sqlite3
import threading
from contextlib import closing
from functools import partial

import pytest

from support import python, said
from turnlog import ClosedError, ErasedError, SubjectError, TamperError
from turnlog.runtime.workers import Workers


@pytest.fixture
def kind():
    return "sqlite"


@pytest.fixture
async def warm(store):
    session = store.session("chat", subject="customer-7")
    await session.add_items(said("a", "b", "c"))
    return session


async def test_it_needs_no_thread_and_gives_fresh_objects(warm, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(Workers, "submit")
        (await warm.get_items())[0]["content"] = "changed"
        assert await warm.get_items() == warm.sync.get_items() == said("a", "b", "c")
        assert await warm.get_items(1, 1) == said("b")


async def test_it_sees_at_once_what_another_store_did(place, warm):
    other = place.open()
    theirs = other.session("chat").sync
    for change, expected in [
        (lambda: theirs.add_items(said("d")), said("a", "b", "c", "d")),
        (theirs.pop_item, said("a", "b", "c")),
        (lambda: theirs.redact("b", replacement="x"), said("a", "x", "c")),
    ]:
        change()
        assert await warm.get_items() == await warm.get_items() == expected
    other.erase("chat")
    with pytest.raises(ErasedError):
        await warm.get_items()


async def test_an_object_of_an_erased_session_never_reads_its_successor(store, warm):
    store.erase("chat")
    store.reopen("chat")
    await store.session("chat", subject="customer-7").add_items(said("new"))
    with pytest.raises(ErasedError):
        await warm.get_items()


async def test_a_stranger_is_refused_and_a_purpose_is_on_record(store, warm):
    with pytest.raises(SubjectError):
        await store.session("chat", subject="customer-8").get_items()
    await store.session("chat", actor="dpo", purpose="request 4").get_items()
    assert [event.kind for event in store.audit(session_id="chat")] == ["view", "refusal", "add"]


@pytest.mark.parametrize(
    "statement", ["UPDATE turnlog_heads SET state = uid", "DELETE FROM turnlog_events"]
)
async def test_it_notices_damage(place, warm, statement):
    place.tamper(statement)
    with pytest.raises(TamperError):
        await warm.get_items()


async def test_a_closed_store_answers_nothing(store, warm):
    store.close()
    with pytest.raises(ClosedError):
        await warm.get_items()


async def test_polling_leaves_the_loop_time_for_other_tasks(warm):
    adding = asyncio.create_task(warm.add_items(said("d")))
    for _ in range(100_000):
        if len(await warm.get_items()) == 4:
            break
    assert await warm.get_items() == said("a", "b", "c", "d")
    await adding


async def test_only_the_stores_threads_wait_for_a_lock(place, monkeypatch):
    with place.open() as writer:
        writer.session("chat").sync.add_items(said("a"))
    place.script("PRAGMA journal_mode = DELETE")  # so that a writer keeps readers out
    waits = set()

    class Watched(sqlite3.Connection):
        def execute(self, sql, *values):
            if "FROM turnlog_sessions" in sql:
                [(milliseconds,)] = super().execute("PRAGMA busy_timeout")
                waits.add((threading.current_thread().name == "turnlog", milliseconds > 0))
            return super().execute(sql, *values)

    monkeypatch.setattr(sqlite3.dbapi2, "connect", partial(sqlite3.connect, factory=Watched))
    session = place.open().session("chat")
    await session.get_items()
    with closing(sqlite3.connect(place.path)) as other:
        other.execute("BEGIN EXCLUSIVE")
        reading = asyncio.create_task(session.get_items())
        await asyncio.sleep(0.02)
        assert not reading.done()
    assert await reading == said("a")
    assert waits == {(True, True), (False, False)}


@pytest.mark.parametrize("handler", ["fork", "close"])
def test_a_signal_handler_may_fork_or_close_in_the_middle_of_it(place, handler):
    code = """if True:
        import os, psutil, sys, turnlog
        from turnlog.storage.sqlite import database

        store = turnlog.Store(sys.argv[1], key=sys.argv[2], upkeep=False)
        session = store.session("chat").sync
        session.add_items([{}])
        fetch, is_watched = database._fetch_without_waiting, True

        def interrupted(*arguments):
            global is_watched
            database._fetch_without_waiting, rows = fetch, fetch(*arguments)
            if sys.argv[3] == "close":
                store.close()
            elif os.fork():
                is_watched = os.wait()[1] != 0
            return rows

        database._fetch_without_waiting = interrupted
        items = session.get_items()
        if is_watched:
            print(items, [e for e in psutil.Process().open_files() if e.path.endswith(".db")])
            if sys.argv[3] == "fork":
                session.add_items([{}])
                print(len(session.get_items()))
    """
    expected = "[{}] []\n" + "2\n" * (handler == "fork")
    assert python(code, place.url, place.key, handler) == expected
