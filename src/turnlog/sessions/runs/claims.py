"""A run's claim on its session. It lies in the head, and is renewed with no event."""

import threading
from typing import Protocol
from weakref import WeakSet

from turnlog.format.head import LONGEST_CLAIM_SECONDS
from turnlog.runtime.forking import ForkAware
from turnlog.runtime.scheduler import BackgroundTask

DEFAULT_SECONDS, SHORTEST_SECONDS, LONGEST_SECONDS = 30, 1, LONGEST_CLAIM_SECONDS

_TICK_SECONDS = 0.1


class ClaimHolder(Protocol):
    def tick(self) -> None:
        """Renews the claim if that is due. It neither waits nor raises."""


class ClaimKeeper(ForkAware):
    """Keeps claims alive in the background, even while a tool blocks its event loop."""

    def __init__(self) -> None:
        self._task = BackgroundTask(self._tick_all)
        self.after_fork_in_child()
        self.watch_forks()

    def after_fork_in_child(self) -> None:
        self._runs: WeakSet[ClaimHolder] = WeakSet()  # A run that was abandoned loses its claim.
        self._lock = threading.Lock()

    def keep(self, run: ClaimHolder) -> None:
        with self._lock:
            self._runs.add(run)
        self._task.schedule(_TICK_SECONDS)

    def drop(self, run: ClaimHolder) -> None:
        with self._lock:
            self._runs.discard(run)

    def _tick_all(self) -> float | None:
        with self._lock:
            runs = list(self._runs)
        for run in runs:
            run.tick()
        return _TICK_SECONDS if runs else None


KEEPER = ClaimKeeper()
