"""One piece of work, shared between the caller who waits for it and the thread that does it."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from turnlog.errors import ClosedError, UnavailableError
from turnlog.runtime.workers import Workers

if TYPE_CHECKING:
    from turnlog.runtime.lease import Lease

TIME_TO_START = 0.2  # Even with a timeout of 0, a thread has this long to get to a call.
# A call that works through many sessions may have finished some of them before it had to wait.
TRY_AGAIN = "Nothing was changed by the step that waited; try again, or raise timeout=."


class BlockedError(UnavailableError):
    """Someone else holds a lock. Nothing was changed, so the call is tried until its deadline."""


class NoAnswerYet(Exception):
    """A tenant's key service is being asked. The call starts again when it has answered."""


def no_answer(timeout: float) -> str:
    return f"The tenant's key service did not answer within {timeout:g} s. {TRY_AGAIN}"


class Call:
    """Whoever has the call's turn decides its fate: a worker runs it, or its caller withdraws it.

    `locks` is None unless the work changes something.
    """

    __slots__ = (
        "_timeout",
        "abandoned",
        "done",
        "error",
        "lease",
        "locks",
        "made",
        "notify",
        "result",
        "submit",
        "turn",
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
        self.lease: Lease | None = None  # a tenant's
        self.made = time.monotonic()
        self.result: Any = None
        self.error: BaseException | None = None
        self.done = self.abandoned = False
        self._timeout = timeout
        self.turn = threading.Lock()

    def time_left(self) -> float:
        """How much longer it may wait for a thread, or for its tenant's key."""
        asking_since = self.lease and self.lease.asking_since
        since = max(self.made, asking_since or self.workers.last_success)
        return since + max(self._timeout, TIME_TO_START) - time.monotonic()

    def fail_if_overdue(self) -> None:
        if self.time_left() <= 0 and self.turn.acquire(False):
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
        """As a task of `workers`."""
        if not self.turn.acquire(False):
            return None
        try:
            if self.lease:
                self.lease.check(self.made)
            self.result = self.work()
        except NoAnswerYet:
            assert self.lease
            self.turn.release()
            self.lease.hold(self)
            return None
        except BaseException as error:
            self.error = error
        return self.finish

    def resume(self) -> None:
        """Queues a call again that its lease had held."""
        try:
            self.workers.submit(self.run)
        except ClosedError as error:
            if self.turn.acquire(False):
                self.error = error
                self.finish()

    def outcome(self) -> Any:
        if self.error is None:
            return self.result
        try:
            raise self.error
        finally:
            self.error = None  # Its traceback leads back here.
