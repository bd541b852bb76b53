"""Runs all background work: sealing, asking witnesses, and renewing the claims of runs.

One thread keeps the time, and starts another for each task that is due. So a slow task delays no
other, and a task that is not due takes no thread. None of these threads holds up an exit.
"""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakKeyDictionary, WeakSet

from turnlog.errors import safe_to_log
from turnlog.runtime.forking import ForkAware

logger = logging.getLogger("turnlog")

_RETRY_SECONDS = 1
_LONGEST_SLEEP = 5  # The timer then sees that a task's owner has been collected, and can end.


class BackgroundTask:
    """Work that never overlaps with itself. It ends when it is stopped or its owner is collected.

    `work` returns the seconds until it should run again, or None to wait for `schedule`.
    """

    def __init__(self, work: Callable[[], float | None]) -> None:
        self.work = work
        self.is_stopped = False
        self.thread: threading.Thread | None = None  # while it is running

    def schedule(self, delay: float = 0) -> None:
        """Has the work run after `delay` seconds, unless it is due sooner.

        It raises RuntimeError if the process cannot start the timer's thread.
        """
        _SCHEDULER.schedule(self, delay)

    def stop(self) -> None:
        """Starts the work no more. A run that has begun goes on."""
        self.is_stopped = True
        _SCHEDULER.cancel(self)

    def wait(self, seconds: float = math.inf) -> bool:
        """Waits until the work is neither running nor due. False if it is the caller, or late."""
        return _SCHEDULER.wait_for(self, seconds)


class _Scheduler(ForkAware):
    def __init__(self) -> None:
        self._due: WeakKeyDictionary[BackgroundTask, float] = WeakKeyDictionary()
        self._running: WeakSet[BackgroundTask] = WeakSet()
        self._changed, self._has_timer = threading.Condition(), False
        self.watch_forks()

    def after_fork_in_child(self) -> None:
        self._changed, self._has_timer = threading.Condition(), False
        for task in self._running:  # Its thread is the parent's, and cannot say when it is due.
            task.thread = None
            self._due[task] = time.monotonic() + _RETRY_SECONDS
        self._running.clear()

    def resume_in_child(self) -> None:
        with self._changed, suppress(RuntimeError):  # The next `schedule` tries again.
            self._ensure_timer()

    def schedule(self, task: BackgroundTask, delay: float) -> None:
        with self._changed:
            due = time.monotonic() + delay
            if not task.is_stopped and due < self._due.get(task, math.inf):
                self._due[task] = due
                self._changed.notify_all()
            self._ensure_timer()

    def cancel(self, task: BackgroundTask) -> None:
        with self._changed:
            self._due.pop(task, None)
            self._changed.notify_all()

    def wait_for(self, task: BackgroundTask, seconds: float) -> bool:
        with self._changed:
            return task.thread is not threading.current_thread() and self._changed.wait_for(
                lambda: not task.thread and (task.is_stopped or task not in self._due),
                None if seconds == math.inf else seconds,
            )

    def _ensure_timer(self) -> None:
        """Starts the timer, which lives while a task is due or running. It needs the lock."""
        if self._due and not self._has_timer:
            threading.Thread(target=self._keep_time, name="turnlog", daemon=True).start()
            self._has_timer = True

    def _start_due(self) -> float | None:
        """Starts each task that is due, and returns the seconds until the next one is."""
        now, waits = time.monotonic(), []
        for task, due in list(self._due.items()):
            if task.is_stopped:
                del self._due[task]
            elif due > now:
                waits.append(due - now)
            elif not task.thread:
                thread = threading.Thread(
                    target=self._run, args=[task], name="turnlog", daemon=True
                )
                thread.start()
                task.thread = thread
                self._running.add(task)
                del self._due[task]
        return min(waits, default=None)

    def _keep_time(self) -> None:
        with self._changed:
            while True:
                try:
                    wait = self._start_due()
                except RuntimeError as error:
                    logger.error("Background work is late, and will be tried again: %s", error)
                    wait = _RETRY_SECONDS
                if wait is None and not self._running:
                    self._has_timer = False
                    return
                self._changed.wait(min(wait or _LONGEST_SLEEP, _LONGEST_SLEEP))

    def _run(self, task: BackgroundTask) -> None:
        delay: float | None = _RETRY_SECONDS
        try:
            delay = task.work()
        except Exception as error:
            logger.error("Background work failed, and will be tried again: %s", safe_to_log(error))
        finally:
            with self._changed:
                task.thread = None
                self._running.discard(task)
                if delay is not None:
                    self._due[task] = min(self._due.get(task, math.inf), time.monotonic() + delay)
                self._changed.notify_all()


_SCHEDULER = _Scheduler()
