"""PostgreSQL: a lock for each session, four round trips a write, and no state on the connection."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import chain
from typing import Any, TypeVar

import psycopg
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.rows import tuple_row
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

from turnlog.errors import TurnlogError, UnavailableError, damaged
from turnlog.storage import schema
from turnlog.storage.database import Database, Done, Job
from turnlog.storage.lanes import Lanes
from turnlog.storage.query import Query, Row, Values
from turnlog.storage.transaction import Transaction

T = TypeVar("T")

_READERS, _WRITERS = 4, 6
CONNECTIONS = _READERS + _WRITERS

_MAX_MERGED_ROWS = 24

_parents_connections: list[object] = []  # A forked child neither uses nor closes them.


class PostgresTransaction(Transaction):
    dialect = PGDialect_psycopg(paramstyle="format")  # type: ignore[no-untyped-call]

    def __init__(self, connection: "psycopg.Connection[Row]", direct: bool) -> None:
        super().__init__(connection)
        self._direct = direct  # With no pooler in between, statements can be prepared.
        self._cursor = psycopg.Cursor(connection, row_factory=tuple_row)
        self.writing = False
        self._unsent: list[tuple[str, Sequence[Any]]] = []

    def rows(self, query: Query, **values: Any) -> list[Row]:
        self.flush()
        sql, in_order = query.compiled(self.dialect)
        return self._execute(sql, in_order(values)).fetchall()

    def write(self, query: Query, rows: Sequence[Values]) -> None:
        sql, in_order = query.compiled(self.dialect)
        # Statements that are sent as one do not see each other's rows, which only inserts and a
        # single update can afford.
        alone = len(rows) > _MAX_MERGED_ROWS or not sql.startswith("INSERT")
        if len(self._unsent) + len(rows) > _MAX_MERGED_ROWS or (alone and self._unsent):
            self.flush()
        if len(rows) > _MAX_MERGED_ROWS:
            self._write_many(sql, list(map(in_order, rows)))
            return
        self._unsent += [(sql, in_order(row)) for row in rows]
        if sql.startswith("DELETE"):
            self.flush()

    def flush(self) -> None:
        if self._unsent:
            statements, values = zip(*self._unsent, strict=True)
            self._unsent = []
            self._execute(_merged(statements), [*chain(*values)])

    def share(self, lock: bytes) -> None:
        if self.writing:
            self.command(f"SELECT pg_advisory_xact_lock_shared({_lock_number(lock)})")

    def command(self, sql: str) -> None:
        """Straight through libpq, as a cursor would take longer than the server does."""
        result = self.connection.pgconn.exec_(sql.encode())
        if result.status == ExecStatus.FATAL_ERROR:
            raise psycopg.errors.error_from_result(result)

    def has_table(self, name: str) -> bool:
        # A query of the catalogue's own table sees what was created while this one waited.
        sql = "SELECT 1 FROM pg_class WHERE relname = %s AND pg_table_is_visible(oid)"
        return bool(self._execute(sql, [name]).fetchall())

    def _execute(self, sql: str, values: Sequence[Any]) -> "psycopg.Cursor[Row]":
        return self._cursor.execute(sql, values, prepare=self._direct, binary=True)

    def _write_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        threshold = self.connection.prepare_threshold
        if not self._direct:
            self.connection.prepare_threshold = None
        try:
            self._cursor.executemany(sql, rows)
        finally:
            self.connection.prepare_threshold = threshold


def _lock_number(lock: bytes) -> int:
    return int.from_bytes(lock[:8], signed=True)


@lru_cache(maxsize=256)
def _merged(statements: tuple[str, ...]) -> str:
    """Several writes as one statement, so that they take one round trip."""
    *first, last = statements
    steps = ", ".join(f"step{index} AS ({sql})" for index, sql in enumerate(first))
    return f"WITH {steps} {last}" if first else last


class _DisconnectedError(UnavailableError):
    """The connection was lost before any commit was sent, so trying again is safe."""


class Postgres(Database):
    system, readers, writers = "postgresql", _READERS, _WRITERS

    def _start(self) -> None:
        super()._start()
        self._lanes = Lanes(self._writers, self._timeout)
        self._lock_timeout = f"lock_timeout = {max(1, int(self._timeout * 1000))}"
        # So that a host which vanishes in mid-write does not hold its session's lock for hours.
        patience = int(max(self._timeout, 60) * 1000)
        self._limits = (
            f"SET LOCAL {self._lock_timeout};"
            f"SET LOCAL idle_in_transaction_session_timeout = {patience};"
        )

    def after_fork_in_child(self) -> None:
        _parents_connections.append((self._engine.pool, self._spare))
        self._engine.dispose(close=False)
        super().after_fork_in_child()

    def start_write(self, locks: Sequence[bytes], job: Job[Any], done: Done) -> None:
        self._lanes.submit(locks[0], partial(self.write, locks, job), done)

    def write(self, locks: Sequence[bytes], job: Job[T]) -> T:
        return self._retrying(partial(self._write_once, locks, job))

    def _read(self, job: Job[T], *, isolated: bool) -> T:
        return self._retrying(partial(self._read_once, job, isolated))

    def scrub(self) -> list[str]:
        tables = sorted({column.table.name for column in schema.DESTROYABLE})
        with self._transaction() as transaction:
            cursor = psycopg.Cursor(transaction.connection, row_factory=tuple_row)

            def value(sql: str) -> Any:
                return cursor.execute(sql, prepare=False).fetchall()[0][0]

            # A rewrite copies the deleted rows that an older transaction may still ask for.
            readers = value(
                "SELECT count(*) FROM pg_stat_activity WHERE pid <> pg_backend_pid() "
                "AND (datname = current_database() OR datname IS NULL) "
                "AND backend_xmin IS NOT NULL AND backend_type IS DISTINCT FROM 'autovacuum worker'"
            )
            for table in tables:
                file = f"SELECT pg_relation_filenode('{table}')"
                before = value(file)
                transaction.command(f"VACUUM FULL {table}")
                if value(file) == before:  # The server only warns.
                    raise UnavailableError(f"Only the owner of {table} can scrub it.")
        unreached = ["PostgreSQL's WAL and its archives, and standbys until they replay the scrub"]
        if readers:
            unreached.append(f"rows that {readers} open transactions could see: scrub again later")
        return unreached

    def _retrying(self, attempt: Callable[[], T]) -> T:
        """Pooled connections die while they are idle, and a restart kills them all."""
        for _ in range(2 * CONNECTIONS):
            try:
                return attempt()
            except _DisconnectedError:
                continue
        return attempt()

    def _read_once(self, job: Job[T], isolated: bool) -> T:
        with self._transaction() as transaction:
            if isolated:
                transaction.command("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            result = job(transaction)
        transaction.committed()
        return result

    def _write_once(self, locks: Sequence[bytes], job: Job[T]) -> T:
        commit_sent = False
        try:
            with self._transaction() as transaction:
                self._begin(transaction, locks)
                result = job(transaction)
                transaction.flush()
                commit_sent = True
                transaction.command("COMMIT")
        except _DisconnectedError:
            if not commit_sent or not self._landed(locks, transaction):
                raise
        transaction.committed()
        return result

    def _landed(self, locks: Sequence[bytes], lost: Transaction) -> bool:
        """Whether a commit that got no answer took effect. The locks wait for it to end."""
        if lost.evidence is None:
            return False  # Such a job finds its own work done, if it is, and repeats nothing.
        query, values = lost.evidence
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                return bool(self.write(locks, lambda check: check.rows(query, **values)))
            except UnavailableError as error:
                if time.monotonic() > deadline:
                    raise UnavailableError(
                        "The connection to PostgreSQL was lost during a commit, and it is not "
                        "known whether the write landed. Read the session before you repeat it; "
                        "a call with an operation_id is always safe to repeat."
                    ) from error
                time.sleep(0.1)

    def _begin(self, transaction: PostgresTransaction, locks: Sequence[bytes]) -> None:
        # An advisory lock also covers a session that has no row yet, and each later statement
        # sees all that the previous holder committed. Sorted, so that none deadlock.
        numbers = sorted(map(_lock_number, locks))
        transaction.writing = True
        transaction.command(
            "BEGIN ISOLATION LEVEL READ COMMITTED;"
            f"{self._limits}"
            "SELECT set_config('synchronous_commit', 'on', true)"
            " WHERE current_setting('synchronous_commit') = 'off';"
            + "".join(f"SELECT pg_advisory_xact_lock({number});" for number in numbers)
        )

    @contextmanager
    def _transaction(self) -> Iterator[PostgresTransaction]:
        try:
            pooled = self._connect()
        except psycopg.Error as error:
            raise self._explain(error) from None
        connection: Any = pooled.driver_connection
        autocommit = connection.autocommit
        try:
            if not autocommit:
                connection.commit()  # whatever a borrowed Engine's listeners began
                connection.autocommit = True
            if "turnlog_direct" not in pooled.info:
                pooled.info["turnlog_direct"] = self._set_up(connection)
            yield PostgresTransaction(connection, pooled.info["turnlog_direct"])
        except psycopg.Error as error:
            if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
                connection.close()  # The server has become a standby. The URL may name another.
            if connection.closed:
                raise _DisconnectedError(str(self._explain(error))) from None
            raise self._explain(error) from None
        finally:
            broken = True
            try:
                if connection.pgconn.transaction_status != TransactionStatus.IDLE:
                    PostgresTransaction(connection, direct=False).command("ROLLBACK")
                if not autocommit:
                    connection.autocommit = False
                broken = False
            except psycopg.Error:
                pass  # Closing the connection rolls back too.
            finally:
                self._give_back(pooled, broken=broken)

    def _set_up(self, connection: "psycopg.Connection[Any]") -> bool:
        """Whether it leads straight to the server. A pooler announces a process id of its own."""
        cursor = psycopg.Cursor(connection, row_factory=tuple_row)
        [(process,)] = cursor.execute("SELECT pg_backend_pid()", prepare=False).fetchall()
        direct: bool = process == connection.info.backend_pid
        if direct and not self._borrowed:  # Reads have no transaction to set it in.
            cursor.execute(f"SET {self._lock_timeout}", prepare=False)
        return direct

    def _explain(self, error: psycopg.Error) -> TurnlogError:
        cause = error.diag.message_primary or " ".join(str(error).split())
        if isinstance(error, psycopg.errors.LockNotAvailable):
            return UnavailableError(
                f"Another transaction held a lock for more than {self._timeout:g} s. "
                "Nothing was changed; try again, or raise timeout=."
            )
        missing = psycopg.errors.UndefinedTable, psycopg.errors.UndefinedColumn
        if isinstance(error, (psycopg.IntegrityError, *missing)):
            return damaged(f"PostgreSQL reports: {cause}")
        return UnavailableError(
            f"PostgreSQL cannot be used: {cause}. Check the server, the URL and the role's rights."
        )
