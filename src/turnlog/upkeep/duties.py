"""Queues the stores that one kind of background work has to visit, and retries what fails."""

import copy
import logging
import math
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakKeyDictionary

from turnlog.errors import ClosedError, ReadOnlyError, safe_to_log
from turnlog.log.backend import Backend
from turnlog.runtime.forking import ForkAware
from turnlog.runtime.patience import Patience
from turnlog.runtime.scheduler import BackgroundTask

logger = logging.getLogger("turnlog")

_TENANTS_PATIENCE = 2  # seconds for each call, doubled after each failure. Other tenants wait.
_LONGEST_RETRY = 60

# For each store with unsealed writes, a Backend that outlasts the application's use of the store.
_stand_ins: dict["Watched", Backend] = {}


class Watched:
    """A store that upkeep looks after. This keeps it alive only while it has unsealed writes."""

    def __init__(self, backend: Backend, on_drop: Callable[["Watched"], object]) -> None:
        self.is_tenant = backend.database.lease is not None
        self.has_written = backend.database.has_written  # in this process
        self.has_woken = False  # A write has woken upkeep, so the next ones need not.
        self.has_new_checkpoint = False  # that the anchor may not have wanted yet
        self.remeasure_after: float = 0  # seconds, while a tenant's gauges show a problem
        me = weakref.ref(self)
        self._backend = weakref.ref(backend, lambda _: (alive := me()) and on_drop(alive))

    @property
    def backend(self) -> Backend | None:
        return self._backend() or _stand_ins.get(self)

    @property
    def is_dropped(self) -> bool:
        return self._backend() is None

    @property
    def is_held(self) -> bool:
        return self in _stand_ins

    def hold(self) -> None:
        """Keeps the store's parts, and not the Backend itself, so that its drop is still seen."""
        if backend := self._backend():
            stand_in = copy.copy(backend)
            stand_in.__dict__ = backend.__dict__
            _stand_ins[self] = stand_in

    def release(self) -> None:
        _stand_ins.pop(self, None)

    def forget_writes(self) -> None:
        self.has_written = self.has_woken = False
        self.release()


# It does one store's share, and returns the seconds until the next visit, or None for no other.
Visit = Callable[[Watched, Backend], float | None]


class Duty(ForkAware):
    """Visits each store when it is due, one at a time. A store that is not due costs nothing."""

    def __init__(self, name: str, visit: Visit, is_paused: Callable[[], bool]) -> None:
        self._name, self._visit, self._is_paused = name, visit, is_paused
        self._due: WeakKeyDictionary[Watched, float] = WeakKeyDictionary()
        self._failures: WeakKeyDictionary[Watched, int] = WeakKeyDictionary()
        self._asked_for_key: WeakKeyDictionary[Watched, float] = WeakKeyDictionary()
        self._visiting: Watched | None = None
        self._patience = Patience()
        self._lock = threading.Lock()
        self.task = BackgroundTask(self._visit_all)
        self.watch_forks()

    def after_fork_in_child(self) -> None:
        self._lock = threading.Lock()
        if self._visiting:
            self._due[self._visiting], self._visiting = time.monotonic(), None

    def add(self, watched: Watched, delay: float) -> None:
        """Has the store visited after `delay` seconds, unless it is due sooner."""
        with self._lock:
            self._due[watched] = min(self._due.get(watched, math.inf), time.monotonic() + delay)
        with suppress(RuntimeError):  # No thread can start. The next write or the exit makes up.
            self.task.schedule(delay)

    def ensure(self, watched: Watched, delay: float) -> None:
        """Adds the store, unless it has a time already."""
        if watched not in self._due and watched is not self._visiting:
            self.add(watched, delay)

    def cut_short(self) -> None:
        """Ends the visit that is under way at its next call. The task has been stopped."""
        self._patience.end()

    def _visit_all(self) -> float | None:
        if self._is_paused():
            return _LONGEST_RETRY if self._due else None
        with self._lock:
            now = time.monotonic()
            due = [watched for watched, at in self._due.items() if at <= now]
        for watched in due:
            with self._lock:
                self._visiting = watched
                del self._due[watched]
            delay = self._visit_one(watched)
            if delay is not None:
                self.add(watched, delay)
            self._visiting = None
        with self._lock:
            soonest = min(self._due.values(), default=None)
        return None if soonest is None else soonest - time.monotonic()

    def _visit_one(self, watched: Watched) -> float | None:
        backend, failures = watched.backend, self._failures.get(watched, 0)
        each = _TENANTS_PATIENCE * 2 ** min(failures, 8) if watched.is_tenant else math.inf
        self._patience = Patience(each)  # before the check, so that `cut_short` cannot miss it
        if self.task.is_stopped:
            return None
        if not backend or backend.is_gone:
            watched.release()
            return None
        if wait := self._wait_for_key(watched, backend):
            return wait
        try:
            with self._patience.applied():
                delay = self._visit(watched, backend)
        except ClosedError:
            watched.release()
            return None
        except ReadOnlyError as error:  # A fence was set meanwhile, or this role may only read.
            logger.debug("%s was left out: %s", self._name, error)
            return None if watched.is_tenant else _LONGEST_RETRY
        except Exception as error:  # A tenant's key function may raise anything.
            if not self.task.is_stopped and not backend.is_gone:
                level = logging.DEBUG if failures else logging.ERROR
                message = "%s in the background failed, and will be tried again: %s"
                logger.log(level, message, self._name, safe_to_log(error))
            self._failures[watched] = failures + 1
            return float(min(2 ** min(failures, 8), _LONGEST_RETRY))
        self._failures.pop(watched, None)
        return delay

    def _wait_for_key(self, watched: Watched, backend: Backend) -> float | None:
        """Returns when to look again, if a tenant's key service has not answered yet."""
        since = self._asked_for_key.pop(watched, time.monotonic())
        if not backend.database.lease or not backend.database.lease.is_pending(since):
            return None
        self._asked_for_key[watched] = since
        return min(max(time.monotonic() - since, 0.005), 1)
