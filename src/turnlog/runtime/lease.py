"""Asks for a tenant's key again from time to time, so that revoking the key stops the tenant.

The key service is asked on a thread of its own. The tenant's calls wait for the answer, and hold
none of the threads that tenants share meanwhile.
"""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from copy import copy

from turnlog.runtime.calls import Call, NoAnswerYet
from turnlog.runtime.forking import ForkAware

_SECONDS_AFTER_A_FAILURE = 5


class Lease(ForkAware):
    def __init__(self, prepare: Callable[[], Callable[[], object]], seconds: float) -> None:
        """`prepare` reads the database, and returns the function that asks the key service."""
        self._prepare, self._seconds = prepare, seconds
        self._until = time.monotonic() + seconds
        self._failure: BaseException | None = None
        self.after_fork_in_child()
        self.watch_forks()

    def after_fork_in_child(self) -> None:
        self._answered = threading.Condition()
        self._held: dict[Call, None] = {}  # in order
        self.asking_since: float | None = None

    def expire(self) -> None:
        self._until = -math.inf

    def check(self, made: float, patience: float = 0) -> None:
        """Returns if the key service's answer allows a call that was made at the time `made`.

        Raises the service's error if it refused, and NoAnswerYet after `patience` seconds.
        """
        if made >= self._until:
            self._ask(made)
            with self._answered:
                self._answered.wait_for(lambda: self.asking_since is None, patience)
            if made >= self._until:
                raise NoAnswerYet
        if failure := self._failure:
            with suppress(Exception):  # Not every class of error can be copied.
                failure = copy(failure)
            raise failure

    def is_pending(self, made: float) -> bool:
        """True if a call that was made at the time `made` would have to wait for the service."""
        try:
            self.check(made)
        except Exception as error:  # The call meets any other error too, and reports it.
            return isinstance(error, NoAnswerYet)
        return False

    def hold(self, call: Call) -> None:
        """Hands the call back to its workers once the service has answered."""
        with self._answered:
            if self.asking_since is not None:
                # A service that never answers must not make the calls that gave up pile up.
                while self._held and (oldest := next(iter(self._held))).taken.locked():
                    del self._held[oldest]
                self._held[call] = None
                return
        call.resume()

    def holds_calls(self) -> bool:
        """True if any call still waits. Those whose time is up are failed first."""
        with self._answered:
            calls = list(self._held)
        for call in calls:
            call.fail_if_overdue()
        return not all(call.taken.locked() for call in calls)

    def _ask(self, made: float) -> None:
        with self._answered:
            if self.asking_since is not None or made < self._until:
                return
            self.asking_since = time.monotonic()
        try:
            ask = self._prepare()
        except BaseException:
            self._release()
            raise
        try:
            threading.Thread(target=self._renew, args=[ask], name="turnlog", daemon=True).start()
        except RuntimeError:  # While Python exits, it starts no thread.
            self._renew(ask)

    def _renew(self, ask: Callable[[], object]) -> None:
        try:
            ask()
            self._failure, seconds = None, self._seconds
        except BaseException as error:  # A key function may raise anything.
            self._failure, seconds = error, min(self._seconds, _SECONDS_AFTER_A_FAILURE)
        self._until = time.monotonic() + seconds
        self._release()

    def _release(self) -> None:
        with self._answered:
            calls, self._held, self.asking_since = self._held, {}, None
            self._answered.notify_all()
        for call in calls:
            call.resume()
