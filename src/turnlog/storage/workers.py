"""A store's own threads, so that a burst of calls cannot starve an event loop's executor.

`ThreadPoolExecutor` refuses work once the main thread has returned, and its futures make each
hop dearer.
"""

import threading
from collections.abc import Callable
from queue import SimpleQueue

from turnlog.errors import ClosedError

# A task does its work and returns what tells its caller. Neither part may raise.
Task = Callable[[], Callable[[], None] | None]


def closed_error() -> ClosedError:
    return ClosedError("The store is closed. Open a new Store to go on.")


class Workers:
    def __init__(self, most: int) -> None:
        self._most = most
        self._tasks: SimpleQueue[Task | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self.unfinished = 0
        self._stopped = False

    def submit(self, task: Task) -> None:
        with self._lock:
            if self._stopped:
                raise closed_error()
            if self.unfinished >= len(self._threads) < self._most:
                thread = threading.Thread(target=self._work, name="turnlog", daemon=True)
                thread.start()
                self._threads.append(thread)
            self.unfinished += 1
            self._tasks.put(task)

    def stop(self) -> None:
        """Runs what was submitted, and returns once the threads have ended."""
        with self._lock:
            self._stopped = True
        self.dismiss()
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join()

    def dismiss(self) -> None:
        """Takes no lock and does not wait, so the garbage collector may call it."""
        for _ in self._threads:
            self._tasks.put(None)

    def _work(self) -> None:
        while task := self._tasks.get():
            report = task()
            # Counted as idle before the caller hears, or its next call would start a thread.
            with self._lock:
                self.unfinished -= 1
            if report:
                report()
            del task, report  # An idle thread must not keep its store alive.
