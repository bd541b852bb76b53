"""A migrated copy of a SQLite file in an old format, for reading a file that must not change."""

import os
import sqlite3
import threading
import time
import weakref
from typing import Any

from turnlog.errors import UnavailableError
from turnlog.storage.migrations import migrate
from turnlog.storage.query import Query, Row
from turnlog.storage.sqlite.transaction import SQLiteTransaction
from turnlog.storage.transaction import Transaction

# While the file keeps changing, copying it again takes at most about a tenth of the time.
_KEPT_FOR_TIMES_ITS_COST = 10

FileState = tuple[tuple[int, int, int] | None, ...]


def file_state(file: str) -> FileState:
    """Returns a value that changes with each commit. It opens no connection."""

    def state(path: str) -> tuple[int, int, int] | None:
        try:
            found = os.stat(path)
        except OSError:
            return None
        # Any reader makes an empty WAL.
        return (found.st_ino, found.st_size, found.st_mtime_ns) if found.st_size else None

    return state(file), state(f"{file}-wal")


class PrivateCopy:
    """The copy is one of SQLite's temporary databases, which lasts as long as this object.

    SQLite makes that file for its owner alone and unlinks it at once, so not even a kill leaves it
    behind. It keeps only its usual cache of pages in memory.
    """

    def __init__(self, original: Transaction, file: str, state: FileState) -> None:
        """`state` is the file's, from before the transaction `original` began."""
        self._file, self._state, started = file, state, time.monotonic()
        self._lock = threading.Lock()
        self._connection = sqlite3.connect("", check_same_thread=False, isolation_level=None)
        weakref.finalize(self, self._connection.close).atexit = False
        try:
            original.connection.backup(self._connection)
        except sqlite3.OperationalError as error:
            raise UnavailableError(
                f"The store is in an older format, and a private copy to read could not be made: "
                f"{error}. It needs room for the whole file in TMPDIR."
            ) from None
        migrate(SQLiteTransaction(self._connection))
        self._connection.execute("PRAGMA query_only = ON")
        now = time.monotonic()
        self._kept_until = now + (now - started) * _KEPT_FOR_TIMES_ITS_COST

    def is_fresh(self) -> bool:
        """True if the file has not changed since it was copied, or was copied only just now."""
        return time.monotonic() < self._kept_until or file_state(self._file) == self._state

    def reader(self) -> Transaction:
        """Returns a view of the copy. It needs no transaction, as the copy never changes."""
        return _CopyReader(self._connection, self._lock)


class _CopyReader(SQLiteTransaction):
    """Shares the copy's one connection, a statement at a time."""

    def __init__(self, connection: sqlite3.Connection, lock: threading.Lock) -> None:
        super().__init__(connection)
        self._lock = lock

    def rows(self, query: Query, **values: Any) -> list[Row]:
        with self._lock:
            return super().rows(query, **values)

    def has_table(self, name: str) -> bool:
        with self._lock:
            return super().has_table(name)
