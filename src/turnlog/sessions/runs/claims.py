"""A run's claim on its session. It lies in the head, and is renewed with no event."""

import threading
import time
from typing import Protocol
from weakref import WeakSet

from turnlog.format.head import LONGEST_CLAIM_SECONDS
from turnlog.runtime.forking import ForkAware

DEFAULT_SECONDS, SHORTEST_SECONDS, LONGEST_SECONDS = 30, 1, LONGEST_CLAIM_SECONDS

_TICK_SECONDS, _IDLE_TICKS = 0.1, 10


class Kept(Protocol):
    def tick(self) -> None:
        """Neither waits nor raises."""


class Keeper(ForkAware):
    """A thread that keeps claims alive, even while a tool blocks its event loop."""

    def __init__(self) -> None:
        self.after_fork_in_child()
        self.watch_forks()

    def after_fork_in_child(self) -> None:
        self._runs: WeakSet[Kept] = WeakSet()  # A run that was abandoned loses its claim.
        self._lock = threading.Lock()
        self._awake = False

    def keep(self, run: Kept) -> None:
        with self._lock:
            self._runs.add(run)
            if not self._awake:
                threading.Thread(target=self._work, name="turnlog-claims", daemon=True).start()
                self._awake = True

    def drop(self, run: Kept) -> None:
        with self._lock:
            self._runs.discard(run)

    def _work(self) -> None:
        idle = 0
        while True:
            time.sleep(_TICK_SECONDS)
            with self._lock:
                runs = list(self._runs)
                idle = 0 if runs else idle + 1
                if idle == _IDLE_TICKS:
                    self._awake = False
                    return
            while runs:
                runs.pop().tick()


KEEPER = Keeper()
