"""The two ways to wait for the store's threads, so that one coroutine serves every caller.

With `ON_THE_LOOP` the coroutine is awaited as usual. With `BLOCKING` it never suspends, and
`run_blocking` takes it to its end.
"""

import asyncio
import inspect
import sys
import threading
import weakref
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, TypeVar

from turnlog.runtime.calls import Call

T = TypeVar("T")

_SHORTEST_NAP = 0.05
_TIME_TO_SETTLE = 1  # seconds that an interrupt is held back for a write that has begun

# What is put here is raised, once, in place of this context's next blocking call.
interrupts: ContextVar[list[BaseException]] = ContextVar("turnlog_interrupts")


def wait_for(call: Call) -> Any:
    """Blocks. An interrupt lands here, where it can reach no lock, connection or other call."""
    if pending := interrupts.get(None):
        raise pending.pop()
    finished = threading.Lock()
    finished.acquire()
    call.notify = finished.release
    try:
        call.submit(call)
        while not finished.acquire(timeout=max(call.time_left(), _SHORTEST_NAP)):
            call.fail_if_overdue()
    except BaseException:
        call.abandoned = True
        if not call.turn.acquire(False) and call.locks is not None and not call.done:
            finished.acquire(timeout=_TIME_TO_SETTLE)
        raise
    return call.outcome()


class Blocking:
    async def wait(self, call: Call) -> Any:
        return wait_for(call)

    async def run(self, call: Call) -> Any:
        """For work that itself only waits for other calls, which may be interrupted anywhere."""
        return call.work()

    async def call(self, function: Callable[[], Any]) -> Any:
        """Runs the user's function, sync or async."""
        result = function()
        if not inspect.isawaitable(result):
            return result
        # In a thread, as this one may be running a loop already.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(copy_context().run, asyncio.run, _awaited(result)).result()

    async def pause(self) -> None:
        """Lets an event loop do other work."""


class OnTheLoop:
    async def wait(self, call: Call) -> Any:
        waiting = _Waiting(call)
        try:
            call.submit(call)
            await waiting.future
        except asyncio.CancelledError:
            if call.locks is None:
                call.turn.acquire(False)
            else:
                await waiting.settled()
            raise
        finally:
            waiting.timer.cancel()
            call.notify = _nobody
        return call.outcome()

    run = wait

    async def call(self, function: Callable[[], Any]) -> Any:
        on_loop = inspect.iscoroutinefunction(function)
        result = function() if on_loop else await asyncio.to_thread(function)
        return await result if inspect.isawaitable(result) else result

    async def pause(self) -> None:
        await asyncio.sleep(0)


Waiter = Blocking | OnTheLoop
BLOCKING, ON_THE_LOOP = Blocking(), OnTheLoop()


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    finally:
        coroutine.close()
    raise AssertionError("A blocking call suspended.")


async def _awaited(awaitable: Awaitable[T]) -> T:
    return await awaitable


def _nobody() -> None:
    pass


class _Waiting:
    """A task's wait for one call."""

    __slots__ = ("_call", "future", "timer")

    def __init__(self, call: Call) -> None:
        loop = asyncio.get_running_loop()
        inbox = getattr(_this_thread, "inbox", None)
        if inbox is None or inbox.loop() is not loop:
            inbox = _this_thread.inbox = _Inbox(loop)
        self._call = call
        self.future: asyncio.Future[None] = loop.create_future()
        self.timer = loop.call_later(call.time_left(), self._check)
        call.notify = partial(inbox.deliver, self)

    async def settled(self) -> None:
        """A cancelled write still runs, and the task hears of the cancellation once it has."""
        # anyio cancels a task on every turn of the loop until it leaves the scope, or is shielded.
        anyio = sys.modules.get("anyio")
        with anyio.CancelScope(shield=True) if anyio else nullcontext():
            while not self._call.done:
                self.future = asyncio.Future()
                with suppress(asyncio.CancelledError):
                    await self.future

    def _check(self) -> None:
        self._call.fail_if_overdue()
        nap = max(self._call.time_left(), _SHORTEST_NAP)
        self.timer = self.future.get_loop().call_later(nap, self._check)


class _Inbox:
    """Finished calls on their way to one loop. A group that commits together wakes it once."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = weakref.ref(loop)
        self._finished: deque[_Waiting] = deque()
        self._waking = False

    def deliver(self, waiting: _Waiting) -> None:
        self._finished.append(waiting)
        if not self._waking:
            self._waking = True
            try:
                waiting.future.get_loop().call_soon_threadsafe(self._wake)
            except RuntimeError:  # The loop has closed, so nobody is waiting.
                self._finished.clear()
                self._waking = False

    def _wake(self) -> None:
        self._waking = False  # before the calls are taken, so that none is left behind
        while self._finished:
            future = self._finished.popleft().future
            if not future.done():
                future.set_result(None)


_this_thread = threading.local()  # holds the inbox of the loop that last ran on it
