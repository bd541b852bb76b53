"""Limits how long background work waits for the store's threads, so that it holds up no exit."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from turnlog.errors import UnavailableError

_NAP = 0.05
_MOST_STALLS = 3
_GRACE = 0.5  # A call that is this young is waited for even past the deadline, as most end by then.


class GaveUpError(UnavailableError):
    """A call took longer than its caller could wait. A write lands whole or not at all."""


class Patience:
    """Allows each blocking call so many seconds, and all of them together so many."""

    def __init__(self, each: float = math.inf, in_all: float = math.inf) -> None:
        self._each, self._stalls = each, 0
        self._heard = time.monotonic()  # when a call last began
        self._deadline = self._heard + in_all

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Applies to the blocking calls that this thread makes inside the block."""
        token = current_patience.set(self)
        try:
            yield
        finally:
            current_patience.reset(token)

    def end(self) -> None:
        """Refuses every later call. Any thread may call this."""
        self._deadline = -math.inf

    @property
    def has_ended(self) -> bool:
        return time.monotonic() > self._deadline or self._stalls >= _MOST_STALLS

    def begin_call(self) -> None:
        if self.has_ended:
            raise GaveUpError("The time for this work had run out.")
        self._heard = time.monotonic()

    def check_call(self, made: float) -> None:
        """Raises if a call that was made at the time `made` has been waited for long enough."""
        waited = time.monotonic() - made
        if waited > self._each or (waited > _GRACE and self.has_ended):
            self._stalls += 1
            raise GaveUpError(
                f"The database or the key service did not answer within {waited:.1f} s."
            )

    def run(self, work: Callable[[], object]) -> bool:
        """Runs work that must not raise, and returns False if it had to be left behind.

        It runs on another thread, as it may also wait for things that are not the store's calls.
        """

        def patiently() -> None:
            with self.applied():
                work()

        thread = threading.Thread(target=patiently, name="turnlog", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # While Python exits, it may start no thread.
            patiently()
            return True
        try:
            while thread.is_alive():
                if time.monotonic() > min(self._deadline, self._heard + self._each) + 3 * _GRACE:
                    return False
                thread.join(_NAP)
        finally:
            self.end()
        return True


current_patience: ContextVar[Patience] = ContextVar("turnlog_patience")
