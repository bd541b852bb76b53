"""SQLite: WAL, full durability, and one writer per file that commits waiting writes together."""

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import StaticPool

from turnlog.errors import (
    FormatError,
    ReadOnlyError,
    TurnlogError,
    UnavailableError,
    damaged,
    no_tenant,
)
from turnlog.format.versions import STORE_FORMAT
from turnlog.runtime.calls import TRY_AGAIN, BlockedError
from turnlog.runtime.forking import ForkAware, between_forks
from turnlog.storage import schema
from turnlog.storage.database import Database, InUseError, Leftovers
from turnlog.storage.locks import ALONE, FENCE, MIGRATION
from turnlog.storage.pool import ConnectionPool
from turnlog.storage.query import Query, Row
from turnlog.storage.sqlite.private_copy import PrivateCopy, file_state
from turnlog.storage.sqlite.transaction import SQLiteTransaction
from turnlog.storage.sqlite.wal import TruncationMark, WalLock, thread_lock
from turnlog.storage.store_state import stored_format
from turnlog.storage.thread_pools import ThreadPools
from turnlog.storage.transaction import Transaction

_PATIENCE = 0.05  # for one attempt. Whoever is blocked tries again until the deadline.
_PRAGMAS = (
    f"busy_timeout = {int(_PATIENCE * 1000)}",
    "synchronous = FULL",
    "fullfsync = ON",  # On macOS, a plain fsync leaves the data in the drive's cache.
    "secure_delete = ON",
    "wal_autocheckpoint = 4000",  # A longer WAL copies each busy page to the database less often.
    f"journal_size_limit = {20 * 2**20}",  # It shrinks again after a long read or a large write.
)


class SQLite(Database, ForkAware):
    system, driver_error, one_writer = "sqlite", sqlite3.Error, True

    def __init__(
        self,
        pool: ConnectionPool,
        *,
        timeout: float,
        unlocked_file: str = "",
        shared_threads: ThreadPools | None = None,
    ) -> None:
        """`unlocked_file` is one that the Engine may read without SQLite's locks."""
        self._file, self._unlocked_file, self._uses_wal = "", unlocked_file, False
        self.in_memory = isinstance(pool.engine.pool, StaticPool)
        super().__init__(pool, timeout=timeout, shared_threads=shared_threads)
        self._turn, self._mark = thread_lock(""), TruncationMark("")
        self._has_long_reader = False  # It was in the way of the last destruction.
        self._copy: PrivateCopy | None = None
        self._copying = threading.Lock()
        self.watch_forks()
        self._file = self.read(_file_of)
        if self._file:
            self._turn, self._mark = thread_lock(self._file), TruncationMark(self._file)
        elif not self.in_memory:
            raise ValueError('This Engine has no file, so it keeps nothing. Pass ":memory:".')

    def after_fork_in_child(self) -> None:
        self._turn = thread_lock(self._file)

    def rows_at_once(self, query: Query, *values: object) -> list[Row] | None:
        if self.in_memory or self.awaits_upgrade or self.is_unsure or self.lease:
            return None
        fetch = partial(_fetch_without_waiting, query, values)
        return between_forks.unless_closed(partial(self._pool.with_a_spare, fetch))

    def _drop_inherited(self, transaction: Transaction) -> None:
        transaction.connection.close()  # The parent's locks are its own, and stay.

    def _scrub(self) -> Leftovers:
        # Emptied first too, so that a scrub that cannot finish does not fill the WAL.
        for step in (self._empty_wal, _vacuum, self._empty_wal):
            self._block_on(partial(self._patiently, partial(self._scrub_step, step)))
        return Leftovers([], [])

    def untruncated_since(self) -> int | None:
        since = self._mark.since()
        return since if since and self._mark.has_wal else None

    def truncate_wal(self) -> bool:
        def attempt() -> None:
            with between_forks, suppress(BlockedError):
                self._scrub_step(partial(self._try_to_truncate, patience=0))

        if self._mark.since():
            self._block_on(attempt)
        return not self._mark.since()

    def _empty_wal(self, transaction: Transaction) -> None:
        if not self._try_to_truncate(transaction, _PATIENCE):
            raise BlockedError(
                "The scrub did not finish: another connection has a write or read transaction "
                "open, so the WAL cannot be emptied. Scrub again when it has ended. Litestream "
                "keeps one open for as long as it runs: stop it, scrub, and start it again with a "
                "new replica."
            )

    def _try_to_truncate(self, transaction: Transaction, patience: float) -> bool:
        """Moves the WAL into the file and truncates it. The caller has the turn to write."""
        connection = transaction.connection
        connection.execute(f"PRAGMA busy_timeout = {int(patience * 1000)}")
        try:
            [(busy, _, _)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        finally:
            connection.execute(f"PRAGMA {_PRAGMAS[0]}")
        if not busy:
            self._mark.clear()
            self._has_long_reader = False
        return not busy

    def drop(self) -> None:
        # Emptied first, as another process may have the file open.
        self.write([FENCE], lambda transaction: transaction.drop_store())
        with suppress(UnavailableError):
            self._block_on(partial(self._patiently, partial(self._scrub_step, self._empty_wal)))
        self.let_go()
        self._mark.clear()
        for suffix in ("-wal", "-shm", ""):
            Path(self._file + suffix).unlink(missing_ok=True)

    def close(self) -> None:
        super().close()
        self._copy = None
        if self.is_shared:
            self._pool.disconnect()
        if not self.read_only and self._mark.since() and not self._mark.has_wal:
            self._mark.clear()  # The last connection has removed the WAL.

    def let_go(self) -> None:
        super().let_go()
        self._pool.disconnect()

    def _ping(self) -> None:
        if self._file:
            os.stat(self._file)  # An open connection would go on reading a file that is gone.
        super()._ping()

    def _scrub_step(self, step: Any) -> None:
        with self._connection(turn=True) as transaction:
            step(transaction)

    def _reading(self, *, isolated: bool) -> AbstractContextManager[Transaction]:
        # On a memory store's one connection, a reader would see a write before its commit.
        return self._connection("BEGIN" if isolated else None, turn=self.in_memory)

    def _writing(
        self, locks: Sequence[bytes], patience: float
    ) -> AbstractContextManager[Transaction]:
        if ALONE in locks:
            return self._writing_alone()
        checked = bool(self.store_id) and MIGRATION not in locks
        return self._connection("BEGIN IMMEDIATE", turn=True, writing=True, with_state=checked)

    @contextmanager
    def _writing_alone(self) -> Iterator[Transaction]:
        """Begins a write under the lock on the whole file, or raises InUseError.

        In WAL mode each connection holds a shared lock on the file for as long as it is open, so
        this lock is free only if no other is. The connection is closed afterwards to release it.
        """
        try:
            self._close_idle()
            with self._connection(turn=True, writing=True, keep=False) as transaction:
                transaction.command("PRAGMA busy_timeout = 0")
                transaction.command("PRAGMA locking_mode = EXCLUSIVE")
                transaction.command("BEGIN EXCLUSIVE")
                yield transaction
        except BlockedError:
            raise InUseError from None

    def _close_idle(self) -> None:
        try:
            self._pool.close_idle()
        except sqlite3.Error as error:  # A borrowed Engine may connect, and run its listeners.
            raise self._explain(error) from error

    def _reading_a_copy(self) -> AbstractContextManager[Transaction] | None:
        with self._copying:
            if not (self._copy and self._copy.is_fresh()):
                self._copy, state = None, file_state(self._file)
                with self._reading(isolated=True) as original:
                    if (stored_format(original) or STORE_FORMAT) == STORE_FORMAT:
                        return None
                    copy = PrivateCopy(original, self._file, state)
                self._copy = copy  # only now, as the read fails at its end if the file changed
            return self._reading_from(self._copy)

    @contextmanager
    def _reading_from(self, copy: PrivateCopy) -> Iterator[Transaction]:
        try:
            yield copy.reader()
        except sqlite3.Error as error:
            raise self._explain(error) from error

    def _note_format(self, stored: int | None) -> None:
        super()._note_format(stored)
        if not self.awaits_upgrade:
            self._copy = None

    def _upgrade_sql_command(self) -> str:
        return "turnlog schema --upgrade --sqlite"

    def _after_writers(self, locks: Sequence[bytes]) -> AbstractContextManager[Transaction]:
        return self._reading(isolated=False)

    @contextmanager
    def _long_reading(self) -> Iterator[Transaction]:
        if self.in_memory:
            with closing(sqlite3.connect(":memory:", check_same_thread=False)) as copy:
                with self._reading(isolated=False) as original:
                    original.connection.backup(copy)
                yield SQLiteTransaction(copy)
        else:
            # Not kept afterwards, as a fork may have replaced the pool that it would return to.
            with self._connection("BEGIN", keep=False) as transaction:
                transaction.has_table("")  # The snapshot begins with its first read.
                yield transaction

    @contextmanager
    def _connection(
        self,
        begin: str | None = None,
        *,
        turn: bool = False,
        writing: bool = False,
        with_state: bool = False,
        keep: bool = True,
    ) -> Iterator[Transaction]:
        """Lends a connection. `turn` keeps every other writer out, until after any checkpoint."""
        thread_turn, wal, pooled = self._turn, None, None
        if turn and not thread_turn.acquire(timeout=_PATIENCE):
            raise self._blocked()
        try:
            at_rest = self._unlocked_file and not os.path.exists(f"{self._file}-wal")
            changed = at_rest and os.stat(self._unlocked_file).st_mtime_ns
            pooled = self._pool.take()
            if self._pool.borrowed or "turnlog" not in pooled.info:
                self._set_up(pooled)
            elif not pooled.info["turnlog_waits"]:
                _set_waiting(pooled, True)
            transaction = SQLiteTransaction(pooled.dbapi_connection)
            transaction.writing, transaction.before_destroying = writing, self._mark.set
            if turn:
                if not pooled.info["turnlog"].acquire(_PATIENCE):
                    raise self._blocked()
                wal = pooled.info["turnlog"]
            if begin:
                transaction.connection.execute(begin)
            if with_state:
                transaction.read_state()
            try:
                yield transaction
            finally:
                if changed and changed != os.stat(self._unlocked_file).st_mtime_ns:
                    raise BlockedError("The file changed while it was being read. Try again.")
            if transaction.destroys and not transaction.connection.in_transaction:
                # A statement that is running ends in a moment. A longer read is left to upkeep.
                with suppress(sqlite3.Error):
                    patience = 0 if self._has_long_reader else _PATIENCE
                    self._has_long_reader = not self._try_to_truncate(transaction, patience)
            if transaction.writes and not self._uses_wal:
                self._switch_to_wal(transaction)
        except sqlite3.Error as error:
            raise self._explain(error) from error
        finally:
            if pooled:
                # An idle connection would look like an older release to whoever wants to migrate.
                keep &= self.in_memory or not self.awaits_upgrade
                if pooled.dbapi_connection.in_transaction or self._pool.borrowed:
                    keep &= self._tidy_up(pooled)
                if wal:
                    wal.release()
                self._pool.give_back(pooled, broken=not keep)
            if turn:
                thread_turn.release()

    def _switch_to_wal(self, transaction: Transaction) -> None:
        """Switches to WAL mode.

        Only a write does, so that reading or verifying a backup leaves it as it is.
        """
        with suppress(sqlite3.Error):  # Another connection is in the way. The next write tries.
            transaction.connection.execute("PRAGMA journal_mode = WAL").fetchall()
            transaction.has_table("")  # makes the WAL, which writers lock
            self._uses_wal = True

    def _set_up(self, pooled: Any) -> None:
        """Applies our settings.

        The application may change a borrowed connection's settings at any time.
        """
        connection, info = pooled.dbapi_connection, pooled.info
        if connection.in_transaction:  # a borrowed Engine with autocommit=False
            connection.execute("ROLLBACK")
            info["turnlog_rebegin"] = True
        [(info["turnlog_patience"],)] = connection.execute("PRAGMA busy_timeout")
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")
        info["turnlog_waits"] = True
        if "turnlog" not in info:
            info["turnlog"] = WalLock(self._file or _file_of(SQLiteTransaction(connection)))

    def _tidy_up(self, pooled: Any) -> bool:
        """Rolls back, and returns True if the connection can be used again.

        Closing it rolls back too.
        """
        connection, info = pooled.dbapi_connection, pooled.info
        try:
            if connection.in_transaction:
                connection.execute("ROLLBACK")
            if self._pool.borrowed and "turnlog_patience" in info:
                connection.execute(f"PRAGMA busy_timeout = {info.pop('turnlog_patience')}")
            if info.pop("turnlog_rebegin", False):
                connection.execute("BEGIN")
        except sqlite3.Error:
            return False
        return True

    def _blocked(self) -> BlockedError:
        return BlockedError(
            f"Another connection held {self._place!r} for more than {self.timeout:g} s. {TRY_AGAIN}"
        )

    @property
    def _place(self) -> str:
        return self.url.database or ":memory:"

    def _explain(self, error: sqlite3.Error) -> TurnlogError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        lacks_the_store = str(error) == f"no such table: {schema.store.name}"
        if self.is_shared and (lacks_the_store or not os.path.exists(self._file or self._place)):
            self.is_gone = True
            return no_tenant()
        if code == sqlite3.SQLITE_NOTADB:
            return FormatError(f"{self._place!r} is not a SQLite database. Check the path.")
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            return self._blocked()
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_CONSTRAINT):
            return damaged(f"SQLite reports: {error}")
        if str(error).startswith("no such"):
            return damaged(f"SQLite reports: {error}")
        return (ReadOnlyError if code == sqlite3.SQLITE_READONLY else UnavailableError)(
            f"SQLite cannot use {self._place!r}: {error}. "
            "Check the file, its permissions and the disk."
        )


def _fetch_without_waiting(query: Query, values: Sequence[object], pooled: Any) -> list[Row] | None:
    """Returns None at any error, which the store's threads will then meet and explain."""
    try:
        if not (connection := pooled.dbapi_connection):
            return None
        if pooled.info.get("turnlog_waits") is not False:
            _set_waiting(pooled, False)
        sql, _ = query.compiled(SQLiteTransaction.dialect)
        rows: list[Row] = connection.execute(sql, values).fetchall()
    except sqlite3.Error:
        return None
    return rows


def _set_waiting(pooled: Any, waits: bool) -> None:
    """Sets whether a connection waits for a lock."""
    info = pooled.info
    info["turnlog_waits"] = None  # unknown, if an interrupt comes now
    pooled.dbapi_connection.execute(f"PRAGMA {_PRAGMAS[0]}" if waits else "PRAGMA busy_timeout = 0")
    info["turnlog_waits"] = waits


def _file_of(transaction: Transaction) -> str:
    return str(transaction.connection.execute("PRAGMA database_list").fetchall()[0][2])


def _vacuum(transaction: Transaction) -> None:
    transaction.connection.execute("VACUUM")
