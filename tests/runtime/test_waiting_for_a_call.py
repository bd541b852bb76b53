"""What becomes of a call when its caller is interrupted, is cancelled or runs out of time."""

import asyncio
import gc
import threading
import weakref
from contextlib import contextmanager

import pytest

from turnlog import UnavailableError
from turnlog.runtime import calls
from turnlog.runtime.calls import ON_THE_LOOP, Call, wait_for
from turnlog.runtime.workers import Workers

READ, WRITE = None, [b"chat"]
LONG = 20  # seconds. Only a test that fails waits so long.


@pytest.fixture
def workers():
    workers = Workers(1)
    yield workers
    workers.dismiss()
    workers.join()


def call_of(workers, work, locks, timeout=LONG, then=lambda: None):
    """`then` runs on the caller's thread once the call is queued."""

    def submit(call):
        workers.submit(call.run)
        then()

    return Call(work, submit, workers, timeout, locks)


@contextmanager
def busy(workers):
    """Afterwards, they have been through all that was queued meanwhile."""
    release, through = threading.Event(), threading.Event()
    workers.submit(lambda: release.wait(LONG) and None)
    try:
        yield
    finally:
        workers.submit(through.set)
        release.set()
        assert through.wait(LONG)


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("locks", [READ, WRITE], ids=["read", "write"])
def test_an_interrupt_withdraws_a_call_that_has_not_begun(workers, locks):
    ran = []
    with busy(workers), pytest.raises(KeyboardInterrupt):
        wait_for(call_of(workers, lambda: ran.append(1), locks, then=interrupt))
    assert ran == []


@pytest.mark.parametrize(
    ("locks", "time_to_settle", "lasts", "waits"),
    [(WRITE, LONG, 0.2, True), (WRITE, 0.01, LONG, False), (READ, 2 * LONG, LONG, False)],
    ids=["for a write", "but not for ever", "and not for a read"],
)
def test_an_interrupt_waits(workers, monkeypatch, locks, time_to_settle, lasts, waits):
    monkeypatch.setattr(calls, "_TIME_TO_SETTLE", time_to_settle)
    begun, heard = threading.Event(), threading.Event()
    call = call_of(
        workers,
        lambda: begun.set() or heard.wait(lasts),
        locks,
        then=lambda: begun.wait(LONG) and interrupt(),
    )
    with pytest.raises(KeyboardInterrupt):
        wait_for(call)
    done = call.done
    heard.set()
    assert done == waits


async def test_a_cancelled_read_that_has_not_begun_is_not_run(workers):
    ran = []
    with busy(workers):
        task = asyncio.create_task(ON_THE_LOOP.wait(call_of(workers, lambda: ran.append(1), READ)))
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.sleep(0)
        assert task.cancelled()
    assert ran == []


async def test_a_cancelled_write_is_run_before_its_task_ends_however_often_it_is_cancelled(workers):
    ran = []
    with busy(workers):
        task = asyncio.create_task(ON_THE_LOOP.wait(call_of(workers, lambda: ran.append(1), WRITE)))
        for _ in range(5):
            await asyncio.sleep(0)
            task.cancel()
        assert not task.done()
    await asyncio.wait([task], timeout=LONG)
    assert (task.cancelled(), ran) == (True, [1])


async def test_a_read_that_is_cancelled_as_it_ends_keeps_no_other_waiting(workers):
    with busy(workers):
        calls = [call_of(workers, lambda: "read", READ) for _ in range(2)]
        first, second = (asyncio.create_task(ON_THE_LOOP.wait(call)) for call in calls)
        await asyncio.sleep(0)
    first.cancel()
    assert await asyncio.wait_for(second, LONG) == "read"


each_way = pytest.mark.parametrize(
    "wait", [wait_for, lambda call: asyncio.run(ON_THE_LOOP.wait(call))], ids=["blocking", "async"]
)


@each_way
def test_a_call_that_no_thread_reaches_fails_at_its_deadline_and_is_not_run(workers, wait):
    def another_succeeds():  # So the first look at the deadline finds time left.
        workers.last_success = call.made + 0.1

    ran = []
    call = call_of(workers, lambda: ran.append(1), WRITE, timeout=0, then=another_succeeds)
    with busy(workers), pytest.raises(UnavailableError, match="Nothing was changed"):
        wait(call)
    assert ran == []


@each_way
def test_a_call_that_has_begun_outlasts_its_deadline(workers, wait):
    begun, looked = threading.Event(), threading.Event()

    class Watched(Call):
        def fail_if_overdue(self):
            super().fail_if_overdue()
            looked.set()

    def submit(call):
        workers.submit(call.run)
        begun.wait(LONG)

    assert wait(Watched(lambda: begun.set() or looked.wait(LONG), submit, workers, 0, WRITE))


async def test_the_loop_does_not_keep_what_a_call_returned(workers):
    class Plaintext:
        pass

    result = weakref.ref(await ON_THE_LOOP.wait(call_of(workers, Plaintext, READ)))
    with busy(workers):
        await asyncio.sleep(0)
    gc.collect()
    assert result() is None


@pytest.mark.parametrize("ends_first", ["the loop", "the call"])
def test_a_loop_that_closes_without_hearing_of_a_call_stalls_no_later_one(workers, ends_first):
    def read():
        return ON_THE_LOOP.wait(call_of(workers, list, READ))

    async def begin():
        unheard.send(None)

    loop, unheard = asyncio.new_event_loop(), read()
    with busy(workers):
        loop.run_until_complete(begin())
        if ends_first == "the loop":
            loop.close()
    loop.close()
    unheard.close()
    assert asyncio.run(asyncio.wait_for(read(), LONG)) == []
