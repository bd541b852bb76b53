"""The turn to write to a SQLite file, and the mark of a WAL that holds destroyed bytes.

One thread has the turn at a time, across processes.
SQLite's own lock ends with the commit, before the checkpoint that the commit may start. Versions
before 3.51.3 can corrupt the database if another connection writes just then.
"""

import os
import random
import sys
import threading
import time
import weakref
from contextlib import suppress
from weakref import WeakValueDictionary

if sys.platform != "win32":
    from fcntl import LOCK_EX, LOCK_NB, LOCK_UN, flock

_POLL_SECONDS = 0.002

_thread_locks: "WeakValueDictionary[str, threading.RLock]" = WeakValueDictionary()
_guards: dict[int, threading.Lock] = {}


def thread_lock(file: str) -> "threading.RLock":
    """Returns the one lock that all stores on a file share in this process."""
    if not file:
        return threading.RLock()
    process = os.getpid()
    with _guards.setdefault(process, threading.Lock()):
        return _thread_locks.setdefault(f"{process}:{os.path.realpath(file)}", threading.RLock())


class TruncationMark:
    """An empty file that is there from before a destruction until the WAL has been truncated.

    It is no row, as a row would need a commit of its own to go, and would move with a backup.
    """

    def __init__(self, file: str) -> None:
        self._file, self._path = file, f"{file}-truncate"

    def since(self) -> int | None:
        """Returns the time at which the mark was set, in microseconds, if it is."""
        try:
            return os.stat(self._path).st_mtime_ns // 1000 if self._file else None
        except OSError:
            return None

    def set(self) -> None:
        if self._file:
            with suppress(OSError):  # It is there already, or the folder takes no new file.
                os.close(os.open(self._path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o644))

    def clear(self) -> None:
        if self._file:
            with suppress(OSError):
                os.unlink(self._path)

    @property
    def has_wal(self) -> bool:
        return os.path.exists(f"{self._file}-wal")


class WalLock:
    """SQLite takes no lock on the WAL, and keeps that file while a connection is open."""

    def __init__(self, file: str) -> None:
        self._path = f"{file}-wal" if file and sys.platform != "win32" else ""
        self._descriptor: int | None = None

    def acquire(self, timeout: float) -> bool:
        if self._descriptor is None and self._path:
            with suppress(OSError):  # There may be no WAL yet.
                self._descriptor = os.open(self._path, os.O_RDONLY)
                weakref.finalize(self, os.close, self._descriptor)
        deadline = time.monotonic() + timeout
        while sys.platform != "win32" and self._descriptor is not None:
            try:
                flock(self._descriptor, LOCK_EX | LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    return False
                time.sleep(random.uniform(0, _POLL_SECONDS))
            except OSError:  # a file system without such locks
                self._path, self._descriptor = "", None
        return True

    def release(self) -> None:
        if sys.platform != "win32" and self._descriptor is not None:
            flock(self._descriptor, LOCK_UN)
