"""Lets one coroutine serve async and blocking callers alike.

Awaited on an event loop, each job makes one hop to a worker thread. Under `run_blocking` the
same coroutine does its jobs in place, and so never suspends.
"""

import asyncio
import inspect
import threading
import weakref
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from turnlog.storage.database import Database, Done, Job

T = TypeVar("T")
_Outcome = tuple[Any, BaseException | None]

_blocking = ContextVar("turnlog_blocking", default=False)
_this_thread = threading.local()  # holds the inbox of the loop that last ran on it


def read(database: Database, job: Job[T]) -> Coroutine[Any, Any, T]:
    return compute(database, partial(database.read, job))


async def compute(database: Database, work: Callable[[], T]) -> T:
    database.check_open()
    if _blocking.get():
        return work()
    result: T = await _wait(asyncio.Future(), partial(database.start, work))
    return result


async def write(database: Database, locks: Sequence[bytes], job: Job[T]) -> T:
    database.check_open()
    if _blocking.get():
        return database.write(locks, job)
    settling: Any = asyncio.Future()
    settling.cancel = _not_yet  # A subclass would put the task on its slow path.
    result: T = await _wait(settling, partial(database.start_write, locks, job))
    return result


def _not_yet(msg: Any = None) -> bool:
    """So a task that waits for a write gets its CancelledError once the write has settled."""
    return False


async def call(function: Callable[[], Any]) -> Any:
    """Runs the user's function, sync or async, without blocking an event loop."""
    if _blocking.get():
        result = function()
        if not inspect.isawaitable(result):
            return result
        # In a thread, as this one may be running a loop already.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, _awaited(result)).result()
    on_loop = inspect.iscoroutinefunction(function)
    result = function() if on_loop else await asyncio.to_thread(function)
    return await result if inspect.isawaitable(result) else result


async def _awaited(awaitable: Awaitable[T]) -> T:
    return await awaitable


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    token = _blocking.set(True)
    try:
        coroutine.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    finally:
        _blocking.reset(token)
        coroutine.close()
    raise AssertionError("A blocking call suspended.")


async def _wait(future: asyncio.Future[_Outcome], start: Callable[[Done], None]) -> Any:
    loop = future.get_loop()
    inbox = getattr(_this_thread, "inbox", None)
    if inbox is None or inbox.loop() is not loop:
        inbox = _this_thread.inbox = _Inbox(loop)
    start(partial(inbox.deliver, future))
    result, error = await future
    if error:
        raise error
    return result


class _Inbox:
    """Outcomes on their way to one loop. A group that commits together wakes it once."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = weakref.ref(loop)
        self._outcomes: deque[tuple[asyncio.Future[_Outcome], _Outcome]] = deque()
        self._waking = False

    def deliver(
        self, future: asyncio.Future[_Outcome], result: Any, error: BaseException | None
    ) -> None:
        self._outcomes.append((future, (result, error)))
        if not self._waking:
            self._waking = True
            try:
                future.get_loop().call_soon_threadsafe(self._resolve)
            except RuntimeError:  # The loop has closed, so nobody is waiting.
                self._outcomes.clear()

    def _resolve(self) -> None:
        self._waking = False  # before the outcomes are taken, so that none is left behind
        while self._outcomes:
            future, outcome = self._outcomes.popleft()
            if not future.done():
                future.set_result(outcome)
