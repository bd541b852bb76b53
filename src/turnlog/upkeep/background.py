"""Owns all of a store's background work, or that of all of a `Tenants`' stores."""

import _thread
import atexit
import logging
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from weakref import WeakSet

from turnlog.errors import ClosedError, ReadOnlyError, safe_to_log
from turnlog.log.backend import Backend
from turnlog.proof.anchor.anchor import CHECKPOINT_EVERY
from turnlog.proof.seal import seal
from turnlog.proof.witnesses.witnessing import Line, finish
from turnlog.results import Problem, Status
from turnlog.runtime.forking import ForkAware
from turnlog.runtime.patience import Patience
from turnlog.upkeep import jobs
from turnlog.upkeep.duties import Duty, Watched

logger = logging.getLogger("turnlog")

# The intervals, in seconds.
AFTER_A_WRITE = 5  # until it is sealed, so that the writes in between share one seal
LOOK_FOR_UNSEALED = 8  # one statement, which finds what another process has left
IDLE = 60  # between looks at the anchor, the indexes, the WAL, expiry and verification
UNFINISHED = 2  # until work goes on that was cut short or that a reader was in the way of
LONGEST_REMEASURE = 900  # of an idle tenant that has a problem
LONGEST_CALL_AT_CLOSE = 3
LONGEST_EXIT = 8
_SECONDS_TO_END = 1  # Closing waits this long for the visits and the writes that are under way.


class Upkeep(ForkAware):
    """Seals, tells the anchor, tidies, expires and verifies, for as long as a store is in use.

    Each of those has a queue of its own, so that a slow anchor or a long check delays no seal.
    """

    def __init__(
        self,
        *,
        is_on: bool,
        seal_every: float | None,
        lines: Sequence[Line],
        measure: Callable[[Backend], Status],
    ) -> None:
        """`measure` returns a store's status, and renews its metrics if anyone collects them."""
        self._is_on, self._seal_every, self._lines = is_on, seal_every, lines
        self._seals = is_on or seal_every is not None
        self.seals_at_close = self._seals  # what this process wrote, even if all else is off
        self._measure_store = measure
        self._stores: WeakSet[Watched] = WeakSet()
        self._adding = threading.Lock()
        self._forking: int | None = None  # the process that last forked
        self._forked_from: int | None = None
        self._is_closed = self._has_written = False
        self._sealing = Duty("Sealing", self._seal, self._is_paused)
        self._anchoring = Duty("Writing to the anchor", self._keep_up, self._is_paused)
        self._tidying = Duty("Filling the indexes", self._tidy, self._is_paused)
        self._checking = Duty("Expiring and verifying", self._check, self._is_paused)
        self._measuring = Duty("Measuring", self._measure, self._is_paused)
        self._duties = (
            self._sealing,
            self._anchoring,
            self._tidying,
            self._checking,
            self._measuring,
        )
        self.watch_forks()
        _all.add(self)

    def before_fork(self) -> None:
        self._forking = os.getpid()

    def after_fork_in_child(self) -> None:
        self._adding = threading.Lock()
        self._forked_from, self._has_written = self._forking, False
        for watched in self._stores:  # The parent seals what the parent wrote.
            watched.forget_writes()

    def watch(self, backend: Backend) -> None:
        """Takes on a store that has just been opened."""
        if backend.database.read_only:
            return
        watched = Watched(backend, self._on_drop)
        backend.database.on_write = partial(self._on_write, watched)
        with self._adding:
            self._stores.add(watched)
        if not self._seals:
            return
        _close_at_exit_of_worker()
        if watched.has_written or (watched.is_tenant and jobs.has_work_left(backend)):
            self._wake(watched)
        elif not watched.is_tenant:
            self._queue(watched)
        elif self._is_on and jobs.may_expire(backend):
            self._checking.add(watched, AFTER_A_WRITE)
        if self._is_on and not watched.is_tenant:  # The application may set up its metrics later.
            self._measuring.add(watched, 0 if jobs.are_metrics_collected() else IDLE)

    def status(self, backend: Backend) -> Status:
        """Returns a store's status. If the gauges now show a problem, it has them renewed."""
        found = self._measure_store(backend)
        if not found.ok and self._is_on and jobs.are_metrics_collected():
            with self._adding:
                stores = [each for each in self._stores if each.backend is backend]
            for watched in stores:
                self._measuring.add(watched, IDLE)
        return found

    def close(self, *, by: float = math.inf) -> None:
        """Ends the background work, and seals once more. It gives up at the time `by`."""
        was_closed, self._is_closed = self._is_closed, True
        for duty in self._duties:
            duty.task.stop()
        with self._adding:
            stores = [each for each in self._stores if self._is_due_at_close(each, was_closed)]
        running = {duty.task.thread for duty in self._duties} - {None}
        if threading.current_thread() in running:  # The application's callback is closing.
            return
        work = partial(self._finish_all, stores)
        if self._seal_every and by == math.inf:
            work()  # Whoever asked for these seals is promised the last, within `timeout`.
        elif stores or running:
            if not any(each.has_written for each in stores):  # Another's backlog can wait.
                by = min(by, time.monotonic() + LONGEST_EXIT)
            if not Patience(LONGEST_CALL_AT_CLOSE, by - time.monotonic()).run(work):
                logger.warning("Closing did not wait for upkeep. The next process catches up.")
        for watched in stores:
            watched.forget_writes()
        finish(self._lines, by)

    # What wakes it

    def _on_write(self, watched: Watched) -> None:
        """Runs after each commit that added an event, on the thread that committed."""
        if not watched.has_woken:
            self._has_written = watched.has_written = watched.has_woken = True
            if self._seals and not self._is_closed:
                _close_at_exit_of_worker()
                self._wake(watched)

    def _wake(self, watched: Watched) -> None:
        watched.hold()
        self._queue(watched)

    def _queue(self, watched: Watched) -> None:
        self._sealing.add(watched, self._seal_every or AFTER_A_WRITE)
        # A seal brings these forward. They still run if it fails, or is a long way off.
        delay = IDLE if watched.is_held and not self._seal_every else AFTER_A_WRITE
        self._anchoring.add(watched, delay)
        self._tidying.add(watched, delay)
        if self._is_on:
            self._checking.ensure(watched, 1.2 * AFTER_A_WRITE)  # after the seal
            self._checking.add(watched, IDLE)  # The write may have lifted a hold.
            if jobs.are_metrics_collected():
                self._measuring.add(watched, IDLE)

    def _on_drop(self, watched: Watched) -> None:
        """Has a dropped store sealed at once. The collector calls this, so it takes no lock."""
        if watched.is_held:
            with suppress(RuntimeError):  # Python is exiting, and the exit seals it.
                _thread.start_new_thread(self._sealing.add, (watched, 0))

    def _is_paused(self) -> bool:
        """True in a forked child that has not written, for as long as its parent does the work."""
        is_idle_child = not self._has_written and self._forked_from == os.getppid()
        return is_idle_child and not self._seal_every

    # The visits

    def _seal(self, watched: Watched, backend: Backend) -> float | None:
        if watched.is_dropped:
            with Patience(LONGEST_CALL_AT_CLOSE).applied():
                self._finish([watched])
            return None
        watched.has_woken = False
        problems: list[Problem] = []
        is_wanted = watched.is_held or self._seal_every or _awaits_witness(backend)
        if (is_wanted or jobs.has_unsealed(backend)) and not jobs.suspension(backend):
            seal(backend, on_problem=problems.append)
            watched.has_new_checkpoint = True
            self._tidying.add(watched, 0)
            self._anchoring.add(watched, 0)
        elif watched.is_held:
            self._anchoring.add(watched, 0)
        watched.release()
        if watched.has_woken:  # by a write since the seal began
            watched.hold()
        if problems or _awaits_witness(backend) or backend.anchor.is_behind:
            return self._seal_every or IDLE
        return None if watched.is_tenant else self._seal_every or LOOK_FOR_UNSEALED

    def _keep_up(self, watched: Watched, backend: Backend) -> float | None:
        if not jobs.is_closed_to_writes(backend):
            backend.anchor.keep_up(backend)
            if backend.anchor.is_late:
                return LOOK_FOR_UNSEALED
        is_new, watched.has_new_checkpoint = watched.has_new_checkpoint, False
        if backend.anchor.is_behind or not watched.is_tenant:
            return IDLE
        return CHECKPOINT_EVERY + IDLE if is_new else None  # The anchor takes one an hour.

    def _tidy(self, watched: Watched, backend: Backend) -> float | None:
        if not jobs.suspension(backend) and not jobs.tidy(backend, self._seal_every):
            return UNFINISHED
        return _if_idle(watched)

    def _check(self, watched: Watched, backend: Backend) -> float | None:
        if jobs.suspension(backend):
            return _if_idle(watched)
        delay = jobs.take_a_turn(backend)
        return delay if watched.is_tenant else min(delay or IDLE, IDLE)

    def _measure(self, watched: Watched, backend: Backend) -> float | None:
        is_ok = not jobs.are_metrics_collected() or self._measure_store(backend).ok
        if is_ok or not watched.is_tenant:
            watched.remeasure_after = 0
            return _if_idle(watched)
        watched.remeasure_after = min(2 * watched.remeasure_after or IDLE, LONGEST_REMEASURE)
        return watched.remeasure_after

    # The last seal

    def _is_due_at_close(self, watched: Watched, was_closed: bool) -> bool:
        if watched.is_held or (self.seals_at_close and watched.has_written):
            return True
        if was_closed or self._is_paused() or not (backend := watched.backend):
            return False
        has_sealed = backend.checkpoints.trusted not in (None, backend.checkpoints.supplied)
        return has_sealed or (self._seals and not watched.is_tenant)

    def _finish_all(self, stores: Sequence[Watched]) -> None:
        began = time.monotonic()
        for duty in self._duties:
            if not duty.task.wait(max(began + _SECONDS_TO_END - time.monotonic(), 0)):
                duty.cut_short()

        def awaits_key(watched: Watched) -> bool:
            lease = (backend := watched.backend) and backend.database.lease
            return bool(lease and lease.is_pending(began))

        # The key services are all asked at once, and the tenants with an answer go first.
        stores = sorted(stores, key=lambda each: (awaits_key(each), not each.is_held))
        if backend := next(filter(None, (each.backend for each in stores)), None):
            backend.database.wait_for_writes(began + _SECONDS_TO_END)  # Tenants share the threads.
        self._finish(stores)

    def _finish(self, stores: Sequence[Watched]) -> None:
        """Seals each store for the last time, and then sends the checkpoints. It never raises."""
        sealed = [backend for watched in stores if (backend := self._seal_last(watched))]
        for backend in sealed:
            with suppress(Exception):  # The next process does this just as well.
                backend.anchor.keep_up(backend, closing=True)
                if self._seals:
                    jobs.tidy(backend, None)
        for watched in stores:  # only now, so that an exit meanwhile still sees them
            watched.forget_writes()

    def _seal_last(self, watched: Watched) -> Backend | None:
        """Seals if that is wanted. Returns the backend, unless that failed or must not write."""
        backend, has_written = watched.backend, watched.has_written
        try:
            if backend and not backend.is_gone and not jobs.suspension(backend):
                is_wanted = self._seal_every or (self.seals_at_close and has_written)
                if is_wanted or (self._is_on and jobs.has_unsealed(backend)):
                    seal(backend)
                return backend
        except (ClosedError, ReadOnlyError):
            pass
        except Exception as error:  # A tenant's key function may raise anything.
            # The background lets go of a store once it has sealed it.
            awaits_seal = has_written and (watched.is_held or not self._seals)
            level = logging.WARNING if awaits_seal else logging.DEBUG
            logger.log(level, "The last writes may be left unsealed: %s", safe_to_log(error))
        return None


def _if_idle(watched: Watched) -> float | None:
    """Returns when to look at a store that has nothing to do. Only a write wakes a tenant."""
    return None if watched.is_tenant else IDLE


def _awaits_witness(backend: Backend) -> bool:
    return backend.witnessing is not None and backend.witnessing.is_late


_all: WeakSet[Upkeep] = WeakSet()


def _close_all() -> None:
    by = time.monotonic() + LONGEST_EXIT
    for upkeep in list(_all):
        upkeep.close(by=by)


def _close_at_exit_of_worker() -> None:
    """Has a process of `multiprocessing` seal as it ends, as those skip `atexit`."""
    if (multiprocessing := sys.modules.get("multiprocessing")) and multiprocessing.parent_process():
        _add_finalizer(os.getpid())


@cache
def _add_finalizer(process: int) -> None:
    from multiprocessing.util import Finalize

    Finalize(None, _close_all, exitpriority=0)


atexit.register(_close_all)
