import asyncio
import contextvars
import inspect
import threading

import pytest

import turnlog
from support import said
from turnlog.format import paging


def public(front):
    return {name for name in dir(front) if not name.startswith("_")}


def test_it_has_each_method_of_the_store_with_its_arguments():
    assert public(turnlog.AsyncStore) == public(turnlog.Store) - {"aio"}
    for name, blocking in inspect.getmembers(turnlog.Store, inspect.isfunction):
        if name in public(turnlog.AsyncStore) - {"session"}:
            method = getattr(turnlog.AsyncStore, name)
            assert inspect.signature(method) == inspect.signature(blocking), name
            yields = "Iterator" in str(inspect.signature(blocking).return_annotation)
            assert (inspect.isasyncgenfunction if yields else inspect.iscoroutinefunction)(method)


async def test_it_gives_the_stores_results_and_errors(store):
    await store.aio.session("chat").add_items(said("one", "two", "one more"))
    assert await store.aio.sessions() == store.sessions()
    assert [match.id async for match in store.aio.search("one")] == [0, 2]
    assert await store.aio.format() == store.format
    await store.aio.hold("chat")
    with pytest.raises(turnlog.HoldError):
        await store.aio.erase("chat")
    assert (await store.aio.verify()).ok
    await store.aio.close()
    with pytest.raises(turnlog.ClosedError):
        await store.aio.sessions()


async def test_long_jobs_hold_up_neither_sessions_nor_short_calls(store):
    chat, started, release = store.session("chat"), threading.Semaphore(0), threading.Event()
    await chat.add_items(said("a"))

    def stall(done, total):
        started.release()
        assert release.wait(30)

    jobs = [asyncio.create_task(store.aio.verify(progress=stall)) for _ in range(8)]
    try:
        for _ in jobs:
            assert await asyncio.to_thread(started.acquire, timeout=30)
        await chat.set_items(said("a", "b"))
        assert await chat.get_items() == said("a", "b")
        assert len(await store.aio.sessions()) == 1
    finally:
        release.set()
    assert all(report.ok for report in await asyncio.gather(*jobs))


async def cancelled_in_progress(method, *arguments, **options):
    """Cancels a call while it reports progress, and returns the later reports."""
    reached, go_on, later = threading.Event(), threading.Event(), []

    def progress(done, total):
        if reached.is_set():
            later.append(done)
        reached.set()
        assert go_on.wait(30)

    task = asyncio.create_task(method(*arguments, progress=progress, **options))
    assert await asyncio.to_thread(reached.wait, 30)
    task.cancel()
    await asyncio.sleep(0.01)
    go_on.set()
    with pytest.raises(asyncio.CancelledError):
        await task
    return later


async def test_a_cancelled_write_runs_to_its_end(store):
    for number in range(120):
        await store.session(number, subject="ana").add_items(said("a"))
    assert await cancelled_in_progress(store.aio.erase_subject, "ana") == [120]
    assert store.sessions() == []


async def test_a_cancelled_scan_stops(store, monkeypatch):
    from turnlog.queries import listing

    for number in range(5):
        await store.session(number).add_items(said("a"))
    reached, go_on, seen = threading.Event(), threading.Event(), []

    def holds(description, part):
        seen.append(description)
        reached.set()
        assert go_on.wait(30)
        return False

    monkeypatch.setattr(paging, "SESSIONS", 1)
    monkeypatch.setattr(listing, "is_named", holds)
    task = asyncio.create_task(store.aio.sessions(match="x"))
    assert await asyncio.to_thread(reached.wait, 30)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    go_on.set()
    await store.aio.close()
    assert len(seen) == 1


async def test_functions_see_the_callers_context_and_must_not_be_async(store):
    await store.session("chat").add_items(said("a"))
    request, seen = contextvars.ContextVar("request"), set()
    request.set("mine")
    await store.aio.verify(progress=lambda *_: seen.add(request.get()))
    assert seen == {"mine"}

    async def progress(done, total):
        pass

    with pytest.raises(TypeError, match=r"progress .* must not be async"):
        await store.aio.seal(progress=progress)
