"""Hands one piece of work to the store's threads, and waits for it in one of two ways.

With `ON_THE_LOOP` a coroutine is awaited as usual. With `BLOCKING` it never suspends, and
`run_blocking` takes it to its end. So one coroutine serves every caller.
"""

import asyncio
import inspect
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from itertools import count
from typing import Any, Protocol, TypeVar

from turnlog.errors import ClosedError, UnavailableError
from turnlog.runtime.patience import GaveUpError, current_patience
from turnlog.runtime.workers import Workers

T = TypeVar("T")

TIME_TO_START = 0.2  # Even with a timeout of 0, a thread has this long to get to a call.
# A call that works through many sessions may have finished some of them before it had to wait.
TRY_AGAIN = "Nothing was changed by the step that waited; try again, or raise timeout=."


class BlockedError(UnavailableError):
    """Someone else holds a lock. Nothing was changed, so the call is tried until its deadline."""


class NoAnswerYet(Exception):
    """A tenant's key service is being asked. The call starts again when it has answered."""


def no_answer(timeout: float) -> str:
    return f"The tenant's key service did not answer within {timeout:g} s. {TRY_AGAIN}"


class Permit(Protocol):
    """What a call needs before it may run. A tenant's `Lease` is one."""

    asking_since: float | None

    def check(self, made: float) -> None: ...

    def hold(self, call: "Call") -> None: ...


class Call:
    """A worker runs the call or its caller cancels it, whichever acquires `taken` first.

    `locks` is None unless the work changes something.
    """

    __slots__ = (
        "_timeout",
        "abandoned",
        "done",
        "error",
        "has_run",
        "lease",
        "locks",
        "made",
        "notify",
        "result",
        "submit",
        "taken",
        "work",
        "workers",
    )

    notify: Callable[[], object]

    def __init__(
        self,
        work: Callable[..., Any],
        submit: Callable[["Call"], None],
        workers: Workers,
        timeout: float,
        locks: Sequence[bytes] | None = None,
    ) -> None:
        self.work = work
        self.submit = submit
        self.workers = workers
        self.locks = locks
        self.lease: Permit | None = None  # a tenant's
        self.made = time.monotonic()
        self.result: Any = None
        self.error: BaseException | None = None
        self.done = self.abandoned = self.has_run = False
        self._timeout = timeout
        self.taken = threading.Lock()

    def time_left(self) -> float:
        """Returns how much longer it may wait for a thread, or for its tenant's key."""
        asking_since = self.lease and self.lease.asking_since
        since = max(self.made, asking_since or self.workers.last_success)
        return since + max(self._timeout, TIME_TO_START) - time.monotonic()

    def fail_if_overdue(self) -> None:
        if self.time_left() <= 0 and self.taken.acquire(False):
            self.error = UnavailableError(
                no_answer(self._timeout)
                if self.lease and self.lease.asking_since
                else "The store's earlier calls held this one up for more than "
                f"{self._timeout:g} s. {TRY_AGAIN}"
            )
            self.finish()

    def finish(self) -> None:
        if self.error is None:
            self.workers.last_success = time.monotonic()
        self.done = True
        self.notify()

    def run(self) -> Callable[[], None] | None:
        """Does the work on one of `workers`, and returns what tells the caller."""
        if not self.taken.acquire(False):
            return None
        try:
            if self.lease:
                self.lease.check(self.made)
            self.result = self.work()
        except NoAnswerYet:
            assert self.lease
            self.taken.release()
            self.lease.hold(self)
            return None
        except BaseException as error:
            self.error = error
        self.has_run = True
        return self.finish

    def resume(self) -> None:
        """Queues a call again that its lease had held."""
        try:
            self.workers.submit(self.run)
        except ClosedError as error:
            if self.taken.acquire(False):
                self.error = error
                self.finish()

    def outcome(self) -> Any:
        if self.error is None:
            return self.result
        try:
            raise self.error
        finally:
            self.error = None  # Its traceback leads back here.


_SHORTEST_NAP = 0.05
_LONGEST_PASS = 0.005  # seconds. A busy thread holds up an event loop for as long.
_CALLS_WITHOUT_A_WAIT = 100
_TIME_TO_SETTLE = 1  # seconds that an interrupt is held back for a write that has begun

# What is put here is raised, once, in place of this context's next blocking call.
interrupts: ContextVar[list[BaseException]] = ContextVar("turnlog_interrupts")


def wait_for(call: Call) -> Any:
    """Submits a call and blocks. An interrupt lands here, away from any lock or connection."""
    if pending := interrupts.get(None):
        raise pending.pop()
    if patience := current_patience.get(None):
        patience.begin_call()
    finished = threading.Lock()
    finished.acquire()
    call.notify = finished.release
    try:
        call.submit(call)
        while not finished.acquire(timeout=max(0 if patience else call.time_left(), _SHORTEST_NAP)):
            call.fail_if_overdue()
            if patience:
                patience.check_call(call.made)
    except BaseException as error:
        call.abandoned = True
        if not call.taken.acquire(False) and not call.done:
            if call.locks is not None:
                finished.acquire(timeout=_TIME_TO_SETTLE)
            elif isinstance(error, GaveUpError):
                call.workers.leave_behind(lambda: not (call.has_run or call.done))
        raise
    return call.outcome()


class Blocking:
    """Waits by blocking the caller's thread."""

    _asked = count(1)

    def may_go_on(self) -> bool:
        """True if work may be done without a wait. Not always, as a greenlet yields only in one."""
        return bool(next(self._asked) % _CALLS_WITHOUT_A_WAIT)

    async def wait(self, call: Call) -> Any:
        return wait_for(call)

    async def run(self, call: Call) -> Any:
        """Runs work here that only waits for other calls, and so may be interrupted anywhere."""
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
    """Waits by suspending the caller's task."""

    def may_go_on(self) -> bool:
        """True unless work without a wait has held up this pass of the loop for long enough."""
        return _inbox_of(asyncio.get_running_loop()).seconds_in_this_pass() < _LONGEST_PASS

    async def wait(self, call: Call) -> Any:
        waiting = _Waiting(call)
        try:
            call.submit(call)
            await waiting.future
        except asyncio.CancelledError:
            if call.locks is None:
                call.taken.acquire(False)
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
        self._call = call
        self.future: asyncio.Future[None] = loop.create_future()
        self.timer = loop.call_later(call.time_left(), self._check)
        call.notify = partial(_inbox_of(loop).deliver, self)

    async def settled(self) -> None:
        """Waits for a cancelled write, which still runs.

        The task hears of the cancellation afterwards.
        """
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
        self._first_asked: list[float] = []  # in the loop's present pass

    def seconds_in_this_pass(self) -> float:
        """Returns how long ago this was first called since the loop last ran its other work."""
        now = time.monotonic()
        if not self._first_asked:
            asyncio.get_running_loop().call_soon(self._first_asked.clear)
            self._first_asked.append(now)
        return now - self._first_asked[0]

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


def _inbox_of(loop: asyncio.AbstractEventLoop) -> _Inbox:
    inbox: _Inbox | None = getattr(_this_thread, "inbox", None)
    if inbox is None or inbox.loop() is not loop:
        inbox = _this_thread.inbox = _Inbox(loop)
    return inbox


async def run_store_job(
    make_call: Callable[[Callable[[], Any]], Call], work: Callable[[], T], *, writes: bool
) -> T:
    """Awaits long blocking work. If cancelled, a write ends first and other work stops."""
    context, pending = copy_context(), list[BaseException]()
    context.run(interrupts.set, pending)
    call = make_call(lambda: context.run(work))
    call.locks = () if writes else None
    try:
        result: T = await ON_THE_LOOP.wait(call)
    except asyncio.CancelledError:
        pending.append(asyncio.CancelledError())
        raise
    return result
