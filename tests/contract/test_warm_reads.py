"""On SQLite, a read of what is cached runs on the caller's thread, and is as right as any other."""

import asyncio
import sqlite3
import threading
from contextlib import closing
from functools import partial
from itertools import count
from types import SimpleNamespace

import pytest

from support import python, said
from turnlog import ClosedError, ErasedError, SubjectError, TamperError
from turnlog.runtime import calls
from turnlog.runtime.workers import Workers
from turnlog.sessions import read
from turnlog.sessions.writer_memory import WriterMemory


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
        patch.setattr(calls, "_LONGEST_PASS", 60)
        patch.setattr(calls.Blocking, "_asked", count(1))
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


async def test_many_tasks_share_the_time_that_one_pass_of_the_loop_may_take(warm, monkeypatch):
    ticks, in_each_pass, loop = count(), [0], asyncio.get_running_loop()
    clock = SimpleNamespace(monotonic=lambda: next(ticks) / 1000)
    run_once, warm_page = loop._run_once, read.warm_page

    def counted(*arguments):
        in_each_pass[-1] += 1
        return warm_page(*arguments)

    async def poll():
        for _ in range(20):
            await warm.get_items()

    monkeypatch.setattr(calls, "time", clock)
    monkeypatch.setattr(read, "warm_page", counted)
    monkeypatch.setattr(loop, "_run_once", lambda: (in_each_pass.append(0), run_once()))
    await asyncio.gather(*(poll() for _ in range(30)))
    assert 0 < max(in_each_pass) <= 12 < sum(in_each_pass)


async def test_a_run_reads_with_no_lock_and_still_remembers_what_it_read(store, warm):
    memory = WriterMemory()
    handle = warm._core.remembering(memory)
    await warm.add_items(said("my card is 4111 1111"))
    with memory._lock:
        *_, last = await handle.items()
    await warm.redact("4111 1111", replacement="x")
    await handle.add([last], handle.own_terms())
    assert await warm.get_items(2) == said("my card is x", "my card is x")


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
