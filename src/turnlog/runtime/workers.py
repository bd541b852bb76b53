"""A store's own threads, which do all of its database work.

A caller can be interrupted between any two instructions, by a signal handler or a task queue's
time limit. So `submit` takes no lock, and leaves a sound state after each of its steps.
`ThreadPoolExecutor` does neither, and refuses work once the main thread has returned.
"""

import _thread
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

from turnlog.errors import closed_error

# A task does its work and returns what tells its caller. Neither part may raise.
Task = Callable[[], Callable[[], None] | None]


class Workers:
    def __init__(self, most: int) -> None:
        self.most = most
        self.last_success = 0.0  # While calls succeed, those in the queue keep waiting.
        self._tasks: deque[Task] = deque()
        self._bell: SimpleQueue[None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self._running = 0
        self._left_behind: list[Callable[[], bool]] = []
        self._dismissed = False

    @property
    def unfinished(self) -> int:
        return len(self._tasks) + self._running

    def submit(self, task: Task) -> None:
        self._tasks.append(task)
        if self._dismissed:
            raise closed_error()
        self._bell.put(None)
        if self._short_handed():
            self._hire_on_another_thread()
        # While Python exits, it starts no thread and at last stops those that it has.
        if not self._threads or sys.is_finalizing():
            self._run_tasks()

    def is_idle(self) -> bool:
        if self._tasks:
            self.submit(lambda: None)  # Whoever left a task may have been cut off before ringing.
            return False
        with self._lock:
            return self.unfinished <= self._count_left_behind()

    def leave_behind(self, is_running: Callable[[], bool]) -> None:
        """Has closing not wait for a task that nobody wants any more."""
        with self._lock:
            self._left_behind.append(is_running)

    def dismiss(self) -> None:
        """Takes no lock and does not wait, so the garbage collector may call it."""
        self._dismissed = True
        for _ in range(self.most):
            self._bell.put(None)

    def join(self) -> None:
        for thread in self._threads:
            if thread is not threading.current_thread() and not sys.is_finalizing():
                thread.join(0.05 if self._left_behind else None)

    def _count_left_behind(self) -> int:
        return sum(is_running() for is_running in self._left_behind)

    def _short_handed(self) -> bool:
        return len(self._tasks) + self._running > len(self._threads) < self.most

    def _hire_on_another_thread(self) -> None:
        """`Thread.start` cannot be interrupted safely, and the call beneath it can."""
        hired = threading.Lock()
        hired.acquire()
        try:
            _thread.start_new_thread(self._hire, (hired.release,))
        except RuntimeError as error:
            if str(error).startswith("can't"):  # Any other error is a signal handler's.
                return
            raise
        hired.acquire()

    def _hire(self, then: Callable[[], None] = lambda: None) -> None:
        with self._lock, suppress(RuntimeError):
            if self._short_handed():
                thread = threading.Thread(target=self._work, name="turnlog", daemon=True)
                thread.start()
                self._threads.append(thread)
        then()

    def _work(self) -> None:
        while not self._dismissed:
            self._bell.get()
            self._run_tasks()
        self._run_tasks()

    def _run_tasks(self) -> None:
        while self._tasks:
            with self._lock:
                if not self._tasks:
                    return
                self._running += 1
                task = self._tasks.popleft()
            if self._short_handed():  # A caller may have counted this thread as idle.
                self._hire()
            report = task()
            # Counted as idle before the caller hears, or its next call would start a thread.
            with self._lock:
                self._running -= 1
                if self._left_behind:
                    self._left_behind = [each for each in self._left_behind if each()]
            if report:
                report()


def wait_until_idle(*pools: Workers) -> None:
    """A task may hand its work to a later pool, but not to an earlier one."""
    for pool in pools:
        while not pool.is_idle() and not sys.is_finalizing():
            time.sleep(0.002)
