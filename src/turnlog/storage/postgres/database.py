"""PostgreSQL: a lock for each session, four round trips a write, and no state on the connection."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, TypeVar, cast

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from turnlog.errors import ReadOnlyError, TurnlogError, UnavailableError, damaged, no_tenant
from turnlog.runtime.calls import TRY_AGAIN, BlockedError
from turnlog.runtime.forking import briefly_between_forks
from turnlog.storage import schema
from turnlog.storage.database import Database, DisconnectedError, Leftovers
from turnlog.storage.fence import STATE_FOR_A_WRITE
from turnlog.storage.locks import FENCE, MIGRATION
from turnlog.storage.postgres import scrubbing
from turnlog.storage.postgres.transaction import PostgresTransaction, lock_number
from turnlog.storage.transaction import Transaction

T = TypeVar("T")

_SECONDS_FOR_OLDER_TRANSACTIONS = 3  # A scrub waits this long, as most of them are short.
_SECONDS_TO_RECONNECT = 10
# One for each thread that reads or writes. Each verification that is under way has one more.
CONNECTIONS = 19


class Postgres(Database):
    system, driver_error, one_writer = "postgresql", psycopg.Error, False
    schema = ""  # a tenant's. A lone store has whichever is first on the search path.
    _between_forks = briefly_between_forks
    _left_a_standby = -math.inf  # when it last did

    def in_schema(self, name: str) -> "Postgres":
        """Returns a tenant's database, which shares this one's connections and threads."""
        other = Postgres(self._pool, timeout=self.timeout, shared_threads=self._threads)
        other.schema = name
        return other

    def schemas(self, prefix: str) -> list[str]:
        """Lists the schemas that hold a store."""
        return self.read(lambda transaction: cast(PostgresTransaction, transaction).schemas(prefix))

    def drop(self) -> None:
        self.write([FENCE], lambda transaction: transaction.drop_store())
        self.let_go()

    def _upgrade_sql_command(self) -> str:
        return f"turnlog schema --upgrade{self.schema and f' --schema {self.schema}'}"

    def _drop_inherited(self, transaction: Transaction) -> None:
        pass  # Closing the connection would end the parent's transaction.

    def _scrub(self) -> Leftovers:
        since = self._scrub_step(scrubbing.new_xid)
        holders = partial(self._scrub_step, partial(scrubbing.holders, since=since))
        deadline = time.monotonic() + min(self.timeout, _SECONDS_FOR_OLDER_TRANSACTIONS)
        while (before := holders()) and time.monotonic() < deadline:
            time.sleep(0.05)
        tables = sorted({column.table.name for column in schema.DESTROYABLE})
        held_back = self._scrub_step(scrubbing.slots_that_keep_wal)
        clean = [self._scrub_step(partial(self._rewrite, table, since)) for table in tables]
        if not all(clean):
            unseen = "a transaction or a standby that has ended, or that this role cannot see,"
            named = holders() or before or [unseen]
            held_back[:0] = [f"{holder} kept deleted rows in the tables" for holder in named]
        wal = "PostgreSQL's WAL and its archives, and standbys until they replay the scrub"
        return Leftovers([wal], held_back)

    def _scrub_step(self, step: Callable[[PostgresTransaction], T]) -> T:
        def attempt() -> T:
            with self._connection() as transaction:
                return step(transaction)

        return self._block_on(partial(self._patiently, attempt))

    def _rewrite(self, table: str, since: str, transaction: PostgresTransaction) -> bool:
        if not transaction.has_table(table):
            return True
        # Behind a pooler, VACUUM has no lock timeout, and all readers would queue behind it.
        lock = f"LOCK {transaction.qualified(table)}"
        transaction.command(f"BEGIN;SET LOCAL {_lock_timeout(self.timeout)};{lock};COMMIT")
        return scrubbing.rewrite(transaction, table, since)

    def _reading(self, *, isolated: bool) -> AbstractContextManager[Transaction]:
        level = "REPEATABLE READ" if isolated else "READ COMMITTED"
        begin = f"BEGIN ISOLATION LEVEL {level} READ ONLY;SET LOCAL {_lock_timeout(self.timeout)}"
        return self._connection(begin, unless_set_up=not isolated)

    @contextmanager
    def _writing(self, locks: Sequence[bytes], patience: float) -> Iterator[Transaction]:
        # An advisory lock also covers a session that has no row yet, and each later statement
        # sees all that the previous holder committed. Sorted, so that none deadlock.
        space = self.store_id
        numbers = sorted(lock_number(space, lock) for lock in locks if lock != FENCE)
        fencing = f"SELECT pg_advisory_xact_lock{'' if FENCE in locks else '_shared'}"
        # So that a host which vanishes in mid-write does not hold its session's lock for hours.
        idle = int(max(self.timeout, 60) * 1000)
        begin = (
            f"BEGIN ISOLATION LEVEL READ COMMITTED;SET LOCAL {_lock_timeout(patience)};"
            f"SET LOCAL idle_in_transaction_session_timeout = {idle};"
            "SELECT set_config('synchronous_commit', 'on', true)"
            " WHERE current_setting('synchronous_commit') = 'off';"
            + (f"{fencing}({lock_number(space, FENCE)});" if space else "")
            + "".join(f"SELECT pg_advisory_xact_lock({number});" for number in numbers)
        )
        with self._connection(writing=True) as transaction:
            transaction.lock_space = space
            if self.store_id and MIGRATION not in locks:
                transaction.set_state(transaction.after(begin, STATE_FOR_A_WRITE))
            else:
                transaction.command(begin)
            yield transaction

    @contextmanager
    def _connection(
        self, begin: str = "", *, unless_set_up: bool = False, writing: bool = False
    ) -> Iterator[PostgresTransaction]:
        """`unless_set_up` leaves `begin` out on a connection that has our lock timeout."""
        pool = self._pool
        try:
            pooled = pool.take()
        except psycopg.Error as error:
            raise self._explain(error) from None
        connection: Any = pooled.driver_connection
        autocommit, is_new = connection.autocommit, "turnlog_direct" not in pooled.info
        try:
            if not autocommit:
                connection.commit()  # whatever a borrowed Engine's listeners began
                connection.autocommit = True
            if is_new:
                pooled.info["turnlog_made"] = time.monotonic()
                pooled.info["turnlog_direct"] = self._set_up(connection)
            direct = pooled.info["turnlog_direct"]
            transaction = PostgresTransaction(connection, direct, self.schema)
            transaction.writing = writing
            if begin and not (unless_set_up and direct and not pool.borrowed):
                transaction.command(begin)
            yield transaction
        except psycopg.Error as error:
            if isinstance(error, psycopg.errors.ReadOnlySqlTransaction) and not is_new:
                self._close_unless_just_replaced(connection, pooled.info["turnlog_made"])
            if connection.closed:
                pool.reconnections += 1
                raise DisconnectedError(str(self._explain(error))) from None
            raise self._explain(error) from None
        finally:
            broken = True
            try:
                if connection.pgconn.transaction_status != TransactionStatus.IDLE:
                    # After a rollback, psycopg prepares each statement again.
                    connection.rollback() if writing else connection.commit()
                if not autocommit:
                    connection.autocommit = False
                broken = False
            except psycopg.Error:
                pass  # Closing the connection rolls back too.
            finally:
                pool.give_back(pooled, broken=broken)

    def _close_unless_just_replaced(self, connection: Any, made: float) -> None:
        """Leaves a server that has become a standby, as the URL may name another."""
        now = time.monotonic()
        if not now - _SECONDS_TO_RECONNECT < self._left_a_standby < made:
            self._left_a_standby = now
            connection.close()

    def _set_up(self, connection: "psycopg.Connection[Any]") -> bool:
        """Sets a connection up, and returns True if it leads straight to the server.

        A pooler announces a process id of its own.
        """
        cursor = psycopg.Cursor(connection, row_factory=tuple_row)
        facts = "SELECT pg_backend_pid(), extract(epoch FROM pg_postmaster_start_time())"
        [(process, started)] = cursor.execute(facts, prepare=False).fetchall()
        if started not in (servers := self._pool.servers):
            is_first = not servers
            self._pool.reconnections += not is_first
            servers.add(started)
            if not is_first:  # An Engine may have replaced a dead connection without a word.
                raise DisconnectedError("The server has restarted, or is another one.")
        direct: bool = process == connection.info.backend_pid
        if direct and not self._pool.borrowed:  # Reads have no transaction to set it in.
            cursor.execute(f"SET {_lock_timeout(self.timeout)}", prepare=False)
        return direct

    def _explain(self, error: psycopg.Error) -> TurnlogError:
        cause = error.diag.message_primary or " ".join(str(error).split())
        if isinstance(error, psycopg.errors.LockNotAvailable):
            return BlockedError(
                f"Another transaction held a lock for more than {self.timeout:g} s. {TRY_AGAIN}"
            )
        missing = psycopg.errors.UndefinedTable, psycopg.errors.UndefinedColumn
        if self.schema and isinstance(error, missing) and schema.store.name in cause:
            self.is_gone = True
            return no_tenant()
        if isinstance(error, (psycopg.IntegrityError, *missing)):
            return damaged(f"PostgreSQL reports: {cause}")
        refusals = psycopg.errors.ReadOnlySqlTransaction, psycopg.errors.InsufficientPrivilege
        return (ReadOnlyError if isinstance(error, refusals) else UnavailableError)(
            f"PostgreSQL cannot be used: {cause}. Check the server, the URL and the role's rights."
        )


def _lock_timeout(seconds: float) -> str:
    return f"lock_timeout = {max(1, int(seconds * 1000))}"
