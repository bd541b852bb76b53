"""What Turnlog adds to SQLite's handling of its WAL: a longer lock, and room made ahead.

One writer at a time has the file, across threads and processes. SQLite's own lock ends with the
commit, before the checkpoint that the commit may start. Versions before 3.51.3 can corrupt the
database if another connection writes just then.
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
_PADDED_TO = 2**20

_thread_locks: "WeakValueDictionary[str, threading.RLock]" = WeakValueDictionary()
_guards: dict[int, threading.Lock] = {}


def thread_lock(file: str) -> "threading.RLock":
    """The same for all stores on one file in this process."""
    if not file:
        return threading.RLock()
    process = os.getpid()
    with _guards.setdefault(process, threading.Lock()):
        return _thread_locks.setdefault(f"{process}:{os.path.realpath(file)}", threading.RLock())


class Wal:
    """SQLite takes no lock on this file, and keeps it while a connection is open."""

    def __init__(self, file: str) -> None:
        self._path = f"{file}-wal" if file and sys.platform != "win32" else ""
        self._descriptor: int | None = None

    def lock(self, timeout: float) -> bool:
        if self._descriptor is None and self._path:
            with suppress(OSError):  # There may be no WAL yet.
                self._descriptor = os.open(self._path, os.O_RDONLY)
                weakref.finalize(self, os.close, self._descriptor)
        deadline = time.monotonic() + timeout
        while not self._flock(acquire=True):
            if time.monotonic() > deadline:
                return False
            time.sleep(random.uniform(0, _POLL_SECONDS))
        return True

    def unlock(self) -> None:
        self._flock(acquire=False)

    def pad(self) -> None:
        """A commit syncs in half the time if it need not grow the file. Zeros are no frame."""
        if self._descriptor is not None and _gap(self._descriptor):
            # It only ever appends. If that fails, SQLite may still find room for the commit.
            with suppress(OSError):
                file = os.open(self._path, os.O_WRONLY | os.O_APPEND)
                try:  # Measured again, as the application may have had the WAL replaced.
                    os.write(file, bytes(_gap(file)))
                finally:
                    os.close(file)

    def _flock(self, *, acquire: bool) -> bool:
        if sys.platform != "win32" and self._descriptor is not None:
            try:
                flock(self._descriptor, LOCK_EX | LOCK_NB if acquire else LOCK_UN)
            except OSError as error:  # Any other error is a file system without such locks.
                return not isinstance(error, BlockingIOError)
        return True


def _gap(descriptor: int) -> int:
    return -os.lseek(descriptor, 0, os.SEEK_END) % _PADDED_TO
