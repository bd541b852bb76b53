"""Looks after the runs of this process in the background: their claims and their last notes.

A run's claim lies in its session's head, and is renewed with no event.
"""

import threading
from typing import Generic, Protocol, TypeVar
from weakref import WeakSet

from turnlog.runtime.forking import ForkAware
from turnlog.runtime.scheduler import BackgroundTask

_TICK_SECONDS = 0.1


class Kept(Protocol):
    @property
    def is_settled(self) -> bool:
        """True if it has ended, has nothing to write, and waits for no answer."""

    def tick(self) -> None:
        """Starts a write if one is due. It neither waits nor raises."""


R = TypeVar("R", bound=Kept)


class Keeper(ForkAware, Generic[R]):
    """Ticks runs, even while a tool blocks their event loop."""

    def __init__(self) -> None:
        self._task = BackgroundTask(self._tick_all)
        self.after_fork_in_child()
        self.watch_forks()

    def after_fork_in_child(self) -> None:
        self._runs: WeakSet[R] = WeakSet()  # A run that was abandoned loses its claim.
        self._held: set[R] = set()
        self._lock = threading.Lock()

    def keep(self, run: R) -> None:
        """Ticks a run until it is dropped, or nobody else has it."""
        with self._lock:
            self._runs.add(run)
        self._task.schedule(_TICK_SECONDS)

    def hold(self, run: R) -> None:
        """Ticks a run until it is settled, even if nobody else has it."""
        with self._lock:
            self._held.add(run)
        self._task.schedule(_TICK_SECONDS)

    def drop(self, run: R, *, held_too: bool = True) -> None:
        with self._lock:
            self._runs.discard(run)
            if held_too:
                self._held.discard(run)

    def runs(self) -> set[R]:
        with self._lock:
            self._held = {run for run in self._held if not run.is_settled}
            return {*self._runs, *self._held}

    def _tick_all(self) -> float | None:
        for run in (runs := self.runs()):
            run.tick()
        return _TICK_SECONDS if runs else None
