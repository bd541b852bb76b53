"""SQLite: WAL, full durability, and one writer per file that commits waiting writes together."""

import sqlite3
import time
from collections import deque
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, TypeVar

import msgspec
from sqlalchemy import Engine, StaticPool
from sqlalchemy.dialects import sqlite

from turnlog.errors import FormatError, TurnlogError, UnavailableError, damaged
from turnlog.storage.database import Database, Done, Job, WaitedTooLongError, disconnect
from turnlog.storage.query import Query, Row, Values
from turnlog.storage.transaction import Transaction
from turnlog.storage.wal import Wal, thread_lock

T = TypeVar("T")

_MAX_GROUP = 256

# This changes no value. Without it, the driver makes and drops an error for each one it binds.
sqlite3.adapters.setdefault((bytes, sqlite3.PrepareProtocol), bytes)


class SQLiteTransaction(Transaction):
    dialect = sqlite.dialect(paramstyle="qmark")

    def rows(self, query: Query, **values: Any) -> list[Row]:
        sql, in_order = query.compiled(self.dialect)
        cursor: sqlite3.Cursor = self.connection.execute(sql, in_order(values))
        try:
            return cursor.fetchall()
        except sqlite3.OperationalError as error:
            if str(error).startswith("Could not decode"):
                raise damaged("a row holds text in place of bytes", values.get("uid")) from None
            raise

    def write(self, query: Query, rows: Sequence[Values]) -> None:
        if rows:
            sql, in_order = query.compiled(self.dialect)
            self.connection.executemany(sql, map(in_order, rows))

    def has_table(self, name: str) -> bool:
        found = self.connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,))
        return bool(found.fetchall())


class _Write(msgspec.Struct):
    job: Job[Any]
    done: Done | None = None
    result: Any = None
    error: BaseException | None = None
    settled: bool = False


class SQLite(Database):
    system, readers, writers = "sqlite", 4, 1

    def __init__(self, engine: Engine, *, borrowed: bool, timeout: float) -> None:
        self._file = ""
        super().__init__(engine, borrowed=borrowed, timeout=timeout)
        self._file = self._read(_file_of, isolated=False)
        if self._file:
            self._write_lock = thread_lock(self._file)
        elif not self._one_connection:
            raise ValueError('This Engine has no file, so it keeps nothing. Pass ":memory:".')

    def _start(self) -> None:
        super()._start()
        self._waiting: deque[_Write] = deque()
        self._write_lock = thread_lock(self._file)
        self._one_connection = isinstance(self._engine.pool, StaticPool)
        # On the one connection, a reader would see a write before its commit.
        self._read_lock: AbstractContextManager[Any] = (
            self._write_lock if self._one_connection else nullcontext()
        )

    def before_fork(self) -> None:
        # A child that inherits an open file believes that it holds its parent's locks.
        super().before_fork()
        if self._file and not self._closed:
            disconnect(self._engine, self._spare)

    def prepare_for_writing(self) -> None:
        # SQLite does not wait for the lock that this change needs.
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                self._read(_use_wal, isolated=False)
                return
            except WaitedTooLongError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.005)

    def scrub(self) -> list[str]:
        def rewrite(transaction: Transaction) -> None:
            connection, wal = transaction.connection, self._take_turn({})
            try:
                connection.execute("VACUUM")
                [(busy, _, _)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            finally:
                wal.unlock()
            if busy:
                raise UnavailableError("A reader kept the WAL in use. Scrub again when it is done.")

        with self._write_lock:
            self._read(rewrite, isolated=False)
        return []

    def write(self, locks: Sequence[bytes], job: Job[T]) -> T:
        write = _Write(job)
        self._waiting.append(write)
        try:
            self._commit_until(write)
        finally:
            write.settled = True  # If interrupted, it must not be committed later by another.
        if write.error:
            raise write.error
        result: T = write.result
        return result

    def start_write(self, locks: Sequence[bytes], job: Job[Any], done: Done) -> None:
        write = _Write(job, done)
        self._waiting.append(write)
        try:
            self._writers.submit(partial(self._commit_until, write))
        except BaseException:
            with self._write_lock:
                if not write.settled:
                    write.settled = True
                    raise

    def _read(self, job: Job[T], *, isolated: bool) -> T:
        with self._read_lock:
            try:
                pooled = self._checkout()
                try:
                    transaction = SQLiteTransaction(pooled.dbapi_connection)
                    if isolated:
                        transaction.connection.execute("BEGIN")
                    result = job(transaction)
                finally:
                    self._checkin(pooled)
            except sqlite3.Error as error:
                raise self._explain(error) from error
        transaction.committed()
        return result

    def _commit_until(self, write: _Write) -> None:
        while not write.settled:
            with self._write_lock:
                if not write.settled:  # Whoever held the lock may have committed it.
                    self._commit_waiting()

    def _commit_waiting(self) -> None:
        group: list[_Write] = []
        while self._waiting and len(group) < _MAX_GROUP:
            if not (write := self._waiting.popleft()).settled:
                group.append(write)
        try:
            if group:
                self._commit(group)
        except BaseException:
            # An interrupt on this thread. Each of the others has a caller who will try again.
            self._waiting.extendleft(reversed([write for write in group if not write.settled]))
            raise

    def _commit(self, group: Sequence[_Write]) -> None:
        try:
            transactions = self._run_together(group)
        except Exception as error:
            failure = self._explain(error) if isinstance(error, sqlite3.Error) else error
            if len(group) > 1 and not isinstance(failure, WaitedTooLongError):
                for write in group:  # so that the one at fault fails alone
                    self._commit([write])
                return
            transactions = []
            for write in group:
                write.error = failure
        try:
            for transaction in transactions:
                transaction.committed()
        finally:
            _settle(group)

    def _run_together(self, group: Sequence[_Write]) -> list[Transaction]:
        transactions: list[Transaction] = []
        pooled = self._checkout()
        connection = pooled.dbapi_connection
        committing, wal = False, None
        try:
            wal = self._take_turn(pooled.info)
            connection.execute("BEGIN IMMEDIATE")
            wal.pad()
            for write in group:
                transaction, changes = SQLiteTransaction(connection), connection.total_changes
                try:
                    write.result, write.error = write.job(transaction), None
                    transactions.append(transaction)
                except Exception as error:
                    if isinstance(error, sqlite3.Error) or connection.total_changes != changes:
                        raise
                    write.error = error  # refused before it wrote, so the others can go on
            committing = True
            connection.execute("COMMIT")
        except (KeyboardInterrupt, SystemExit):
            if committing and not connection.in_transaction:
                _settle(group)  # They landed, and must not be run again.
            raise
        finally:
            if wal:
                wal.unlock()
            self._checkin(pooled)
        return transactions

    def _take_turn(self, kept_with_connection: dict[str, Any]) -> Wal:
        if "turnlog_wal" not in kept_with_connection:
            kept_with_connection["turnlog_wal"] = Wal(self._file)
        wal: Wal = kept_with_connection["turnlog_wal"]
        if not wal.lock(self._timeout):
            raise self._locked_too_long()
        return wal

    def _locked_too_long(self) -> WaitedTooLongError:
        return WaitedTooLongError(
            f"Another connection held {self._engine.url.database!r} for more than "
            f"{self._timeout:g} s. Nothing was changed; try again, or raise timeout=."
        )

    def _checkout(self) -> Any:
        pooled: Any = self._connect()
        try:
            connection = pooled.dbapi_connection
            if connection.in_transaction:  # a borrowed Engine with autocommit=False
                connection.execute("ROLLBACK")
                pooled.info["turnlog_rebegin"] = True
            # The application may change a borrowed connection's settings at any time.
            if self._borrowed or "turnlog" not in pooled.info:
                connection.execute(f"PRAGMA busy_timeout = {int(self._timeout * 1000)}")
                connection.execute("PRAGMA synchronous = FULL")
                connection.execute("PRAGMA secure_delete = ON")
                # A longer WAL copies each busy page to the database less often.
                connection.execute("PRAGMA wal_autocheckpoint = 4000")
                pooled.info["turnlog"] = True
        except BaseException:
            self._give_back(pooled, broken=True)
            raise
        return pooled

    def _checkin(self, pooled: Any) -> None:
        connection, broken = pooled.dbapi_connection, True
        try:
            if connection.in_transaction:
                connection.execute("ROLLBACK")
            if self._borrowed and pooled.info.pop("turnlog_rebegin", False):
                connection.execute("BEGIN")
            broken = False
        except sqlite3.Error:
            pass  # Closing the connection rolls back too.
        finally:
            self._give_back(pooled, broken=broken)

    def _explain(self, error: sqlite3.Error) -> TurnlogError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        place = self._engine.url.database or ":memory:"
        if code == sqlite3.SQLITE_NOTADB:
            return FormatError(f"{place!r} is not a SQLite database. Check the path.")
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            return self._locked_too_long()
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_CONSTRAINT):
            return damaged(f"SQLite reports: {error}")
        if str(error).startswith("no such"):
            return damaged(f"SQLite reports: {error}")
        return UnavailableError(
            f"SQLite cannot use {place!r}: {error}. Check the file, its permissions and the disk."
        )


def _settle(group: Sequence[_Write]) -> None:
    for write in group:
        write.settled = True
    for write in group:
        if write.done:
            write.done(write.result, write.error)


def _file_of(transaction: Transaction) -> str:
    return str(transaction.connection.execute("PRAGMA database_list").fetchall()[0][2])


def _use_wal(transaction: Transaction) -> None:
    try:
        transaction.connection.execute("PRAGMA journal_mode = WAL").fetchall()
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_READONLY:  # A backup can still be read.
            raise
