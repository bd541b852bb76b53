"""Runs jobs against a database. Callers only wait: the work is done on the store's own threads."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple, TypeVar

from turnlog.errors import (
    FormatError,
    ReadOnlyError,
    TamperError,
    UnavailableError,
    damaged,
    replaced,
)
from turnlog.format import versions
from turnlog.runtime.calls import (
    TIME_TO_START,
    BlockedError,
    Call,
    NoAnswerYet,
    no_answer,
    wait_for,
)
from turnlog.runtime.forking import between_forks
from turnlog.runtime.lanes import UnknownOutcomeError
from turnlog.runtime.lease import Lease
from turnlog.storage import migrations, queries
from turnlog.storage.fence import Fence, taken_over
from turnlog.storage.locks import FENCE, MIGRATION
from turnlog.storage.pool import ConnectionPool
from turnlog.storage.query import Query, Row
from turnlog.storage.snapshot import Snapshot
from turnlog.storage.store_state import MALFORMED, stored_fence, stored_format
from turnlog.storage.thread_pools import ThreadPools
from turnlog.storage.transaction import Transaction

T = TypeVar("T")
Job = Callable[[Transaction], T]

_ATTEMPTS = 25  # More than a pool has connections, as a restart of the server kills them all.
_ONLY_A_COPY = "The store is in an older format and cannot be written to, so nothing was changed."


class DisconnectedError(UnavailableError):
    """The connection was lost. Unless a commit landed, trying another is safe."""


class InUseError(Exception):
    """Another connection has the file open, so a write that has to be alone changed nothing."""


class OutsideTheLock(Exception):
    """Raised by a write's job to have `first` run with no lock held, and then to start again."""

    def __init__(self, first: Callable[[], object]) -> None:
        self.first = first


class Leftovers(NamedTuple):
    """What a scrub did not remove."""

    out_of_reach: list[str]
    held_back: list[str]


class Database(ABC):
    """One store's tables, and the gate that keeps every job away from those of an older format.

    While `awaits_upgrade` is set, each call first looks at the format again. If it is still old,
    the call raises FormatError, or with `reads_a_copy` a read is answered from a migrated copy.
    Only `read_format`, `read_as_stored`, `read_here` and `migrate` go round the gate.
    """

    system: str
    driver_error: type[Exception]
    in_memory = False
    _between_forks: AbstractContextManager[None] = between_forks
    one_writer: bool  # Whether there is one write lock for all sessions.

    def __init__(
        self, pool: ConnectionPool, *, timeout: float, shared_threads: ThreadPools | None = None
    ) -> None:
        """Whoever passes `shared_threads` closes it and the pool."""
        self.url, self.timeout, self._pool = pool.engine.url, timeout, pool
        self.is_shared = shared_threads is not None
        self._threads = shared_threads or ThreadPools(
            timeout, one_writer=self.one_writer, commits_together=self.one_writer
        )
        self.store_id = b""  # once it is known to hold a store
        self.awaits_upgrade = self.reads_a_copy = False
        # With `reads_a_copy`, this runs a write that passes the fence, and migrates for it.
        self.migrate_with: Callable[[Job[Any]], Any] | None = None
        self.read_only = False
        self.passes: Fence | None = None  # the fence behind which a copy fills this database
        self.check_open = self._threads.check_open
        # A lost connection may be a failover that lost commits. After one, or while `is_unsure`,
        # each call first runs `settle_doubt`, on the store's own thread.
        self.is_unsure, self.settled_reconnections = False, 0
        self.settle_doubt: Callable[[], None] | None = None
        self.wait_for_writes = self._threads.wait_for_writes
        self.has_written = False  # an event
        self.on_write: Callable[[], None] | None = None  # called after each such commit
        # For a tenant
        self.tenant: str | None = None  # the name that it was opened under
        self.is_gone = False
        self.lease: Lease | None = None

    @property
    def reconnections(self) -> int:
        """How often a connection was lost or met a new server. Tenants share the count."""
        return self._pool.reconnections

    def require(self, lease: Lease) -> None:
        """Makes every later call depend on the lease."""
        self.lease, self._threads.leases[lease] = lease, None

    # For blocking callers

    def read(self, job: Job[T]) -> T:
        """Runs `job` without a transaction, as most reads are one statement."""
        return self._block_on(partial(self._read_checked, job))

    def read_isolated(self, job: Job[T]) -> T:
        """Runs `job` on one snapshot of the database."""
        return self._block_on(partial(self._read, job, isolated=True))

    def write(self, locks: Sequence[bytes], job: Job[T]) -> T:
        """Runs `job` in a durable transaction, apart from any other that names one of `locks`."""
        result: T
        if self.awaits_upgrade and self.migrate_with and FENCE in locks:
            result = self.migrate_with(partial(self._behind_the_fence, locks, job))
        else:
            result = wait_for(self.write_call(locks, job))
        return result

    def snapshot(self) -> Snapshot:
        """Returns one view of the database for long work, which stays on the caller's thread."""
        snapshot = Snapshot(
            self._block_on,
            self._clean_up,
            self._begin_snapshot,
            self._explain,
            self.driver_error,
            self._drop_inherited,
            self._between_forks,
        )
        self._threads.snapshots.add(snapshot)
        return snapshot

    def read_here(self, job: Job[T]) -> T:
        """Runs `job` as `read_as_stored` does, for the lease, which is on a worker already."""
        return self._read(job, isolated=False, gated=False)

    def read_in_doubt(self, job: Job[T]) -> T:
        """Runs `job` as `read_isolated` does, without settling a doubt first."""
        return self._block_on(partial(self.read_here_in_doubt, job))

    def read_here_in_doubt(self, job: Job[T]) -> T:
        """Does the same for `settle_doubt`, which is on a worker already."""
        return self._read(job, isolated=True, settles=False)

    def scrub(self) -> Leftovers:
        """Rewrites the files that deleted rows linger in."""
        if self.awaits_upgrade:
            self._block_on(partial(self._patiently, self._pass_gate))
        return self._scrub()

    def untruncated_since(self) -> int | None:
        """Returns since when SQLite's WAL has held destroyed bytes, if it does."""
        return None

    def truncate_wal(self) -> bool:
        """Finishes what a destruction left undone. Returns False if a reader is in the way."""
        return True

    # Formats

    def read_as_stored(self, job: Job[T]) -> T:
        """Runs `job` on the tables as they are. It may use only what every format has."""
        return self._block_on(partial(self._read_checked, job, gated=False))

    def read_format(self) -> int | None:
        """Returns the stored format, or None if there is no store, and sets the gate by it."""

        def job(transaction: Transaction) -> int | None:
            stored = stored_format(transaction)
            migrations.check_number(transaction, stored)
            self._note_format(stored)
            return stored

        return self.read_as_stored(job)

    def check_format(self, stored: object) -> None:
        """Raises unless `stored` is the current format. Another release's rows are not damage."""
        if stored == versions.STORE_FORMAT:
            return
        if not isinstance(stored, int) or stored < 1:
            raise damaged(MALFORMED)
        versions.check_known(stored)
        self._note_format(stored)
        raise FormatError(
            f"The store is in format {stored}, and this version of Turnlog needs format "
            f"{versions.STORE_FORMAT}. Stop every process of an older version. Then run `turnlog "
            f"upgrade`, or have a DBA run the SQL that `{self._upgrade_sql_command()}` prints."
        )

    def migrate(self, locks: Sequence[bytes], finish: Callable[[Transaction, int], T]) -> T:
        """Migrates the tables, and calls `finish` with their old format in the same transaction."""

        def job(transaction: Transaction) -> T:
            old = migrations.migrate(transaction)
            transaction.read_state()
            self._check_is_same_store(transaction)
            transaction.after_commit.append(partial(self._note_format, transaction.format))
            return finish(transaction, old)

        call = self.write_call([MIGRATION, *locks], job)
        try:
            result: T = wait_for(call)
        except ReadOnlyError as error:
            if self.system == "sqlite":
                raise
            raise ReadOnlyError(
                f"{error} An upgrade needs the tables' owner. `{self._upgrade_sql_command()}` "
                "prints its SQL for a DBA."
            ) from None
        return result

    # For a Waiter

    def read_call(self, job: Job[Any], *, isolated: bool = False) -> Call:
        read = partial(self._read, isolated=True) if isolated else self._read_checked
        return Call(lambda: read(job), self._submit, self._threads.pools.readers, self.timeout)

    def write_call(self, locks: Sequence[bytes], job: Job[Any]) -> Call:
        self.check_writable()
        return Call(job, self._submit, self._threads.pools.writers, self.timeout, locks)

    def task_call(self, work: Callable[[], Any]) -> Call:
        """Returns a call for work that makes blocking calls of its own, and may write."""
        return Call(work, self._submit, self._threads.pools.tasks, self.timeout, ())

    def store_job_call(self, work: Callable[[], Any]) -> Call:
        """Makes a call as `task_call` does, for work on the whole store."""
        return Call(work, self._submit, self._threads.pools.store_jobs, self.timeout, ())

    def lease_call(self) -> Call:
        """Returns a call that does nothing but need the lease."""
        return Call(lambda: None, self._submit, self._threads.pools.readers, self.timeout)

    def ping_call(self) -> Call:
        """Returns a call that raises unless the database answers, in any format and with no key."""
        return Call(self._ping, self._queue, self._threads.pools.blocking_readers, self.timeout)

    def rows_at_once(self, query: Query, *values: object) -> list[Row] | None:
        """Runs one short query on the caller's thread. Returns None if that could mean waiting."""
        return None

    def has_a_backlog(self) -> bool:
        """True if more than one async read is under way."""
        return self._threads.pools.readers.unfinished > 1

    @abstractmethod
    def drop(self) -> None:
        """Removes a tenant's tables, and then its schema or its file."""

    def let_go(self) -> None:
        """Notes that the tenant is gone."""
        self.is_gone = True

    def check_writable(self) -> None:
        if self.read_only:
            raise ReadOnlyError("The store was opened as read-only, so nothing was changed.")

    def close(self) -> None:
        """Calls that are under way or queued run to their end first."""
        if not self.is_shared:
            self._threads.close()
            self._pool.close()

    # What each database supplies. Each turns the driver's errors into ours.

    @abstractmethod
    def _reading(self, *, isolated: bool) -> AbstractContextManager[Transaction]: ...

    @abstractmethod
    def _writing(
        self, locks: Sequence[bytes], patience: float
    ) -> AbstractContextManager[Transaction]:
        """Raises BlockedError if a lock is not free within about `patience` seconds.

        Once there is a store, the transaction has read its state under those locks, unless it is
        a migration.
        """

    @abstractmethod
    def _scrub(self) -> Leftovers: ...

    @abstractmethod
    def _upgrade_sql_command(self) -> str:
        """Returns the command that prints the migration's SQL for this store."""

    @abstractmethod
    def _explain(self, error: Any) -> Exception: ...

    @abstractmethod
    def _drop_inherited(self, transaction: Transaction) -> None:
        """In a forked child, lets go of a snapshot that belongs to the parent."""

    def _long_reading(self) -> AbstractContextManager[Transaction]:
        return self._reading(isolated=True)

    def _reading_a_copy(self) -> AbstractContextManager[Transaction] | None:
        """Returns a view of a migrated copy, or None if the database needs none or has none."""
        return None

    def _after_writers(self, locks: Sequence[bytes]) -> AbstractContextManager[Transaction]:
        """Returns a transaction that begins once a commit that got no answer has ended."""
        return self._writing(locks, 0.25)

    # On the store's threads

    def _block_on(self, work: Callable[[], T]) -> T:
        result: T = wait_for(
            Call(work, self._submit, self._threads.pools.blocking_readers, self.timeout)
        )
        return result

    def _ping(self) -> None:
        self.read_here(lambda transaction: transaction.has_table(""))

    def _clean_up(self, work: Callable[[], object]) -> None:
        """Runs work on a worker and waits for it, even if the tenant's key is revoked."""
        wait_for(Call(work, self._queue, self._threads.pools.blocking_readers, self.timeout))

    def _submit(self, call: Call) -> None:
        call.lease = self.lease
        self._queue(call)

    def _queue(self, call: Call) -> None:
        lock: object = b"" if self.one_writer or not call.locks else call.locks[0]
        if call.locks and call.locks[0] == MIGRATION:
            lock = tuple(call.locks)  # It shares its transaction with no other kind of write.
        self._threads.submit(call, (id(self), lock), self._commit)

    def _note_event(self) -> None:
        self.has_written = True
        if self.on_write:
            self.on_write()

    def _note_format(self, stored: int | None) -> None:
        self.awaits_upgrade = stored is not None and stored < versions.STORE_FORMAT

    def _pass_gate(self) -> None:
        """Opens the gate if the store has been upgraded, and raises otherwise."""
        with self._reading(isolated=False) as transaction:
            stored = stored_format(transaction)
            if self.reads_a_copy and stored != versions.STORE_FORMAT:
                fence = stored_fence(transaction)
                raise fence.refusal() if fence else ReadOnlyError(_ONLY_A_COPY)
            self.check_format(stored)
        self._note_format(stored)

    def _read_through_gate(self) -> AbstractContextManager[Transaction] | None:
        """Returns the copy that a read has to use, or None once the gate is open."""
        copy = self._reading_a_copy() if self.reads_a_copy else None
        if not copy:
            self._pass_gate()
        return copy

    def _read_checked(self, job: Job[T], *, gated: bool = True) -> T:
        try:
            return self._read(job, isolated=False, gated=gated)
        except TamperError:
            # A write between two statements can look like damage. In a snapshot it cannot.
            pass

        def checked(transaction: Transaction) -> T:
            if gated and self.store_id:  # What another release has written can look like it too.
                self.check_format(transaction.rows(queries.STORE_FORMAT)[0][0])
            return job(transaction)

        return self._read(checked, isolated=True, gated=gated)

    def _read(self, job: Job[T], *, isolated: bool, gated: bool = True, settles: bool = True) -> T:
        def attempt() -> T:
            copy = self._read_through_gate() if self.awaits_upgrade and gated else None
            with copy or self._reading(isolated=isolated) as transaction:
                result = job(transaction)
            transaction.committed()
            return result

        return self._patiently(attempt, settles=gated and settles)

    def _begin_snapshot(self) -> tuple[AbstractContextManager[Transaction], Transaction]:
        def attempt() -> tuple[AbstractContextManager[Transaction], Transaction]:
            copy = self._read_through_gate() if self.awaits_upgrade else None
            context = copy or self._long_reading()
            return context, context.__enter__()

        return self._patiently(attempt, settles=True)

    def _patiently(self, attempt: Callable[[], T], *, settles: bool = False) -> T:
        """Tries again after a lost connection, and until the deadline while it is blocked."""
        deadline, losses = time.monotonic() + self.timeout, 0
        while True:
            if settles:
                self._settle_doubt()
            try:
                with self._between_forks:
                    return attempt()
            except DisconnectedError as error:
                if (losses := losses + 1) == _ATTEMPTS:
                    raise UnavailableError(str(error)) from None
            except BlockedError as error:
                if time.monotonic() >= deadline:
                    raise UnavailableError(str(error)) from None
                time.sleep(0.005)

    def _settle_doubt(self) -> None:
        is_in_doubt = self.is_unsure or self.settled_reconnections != self._pool.reconnections
        if is_in_doubt and self.settle_doubt:
            self.settle_doubt()

    def _commit(self, group: list[Call], patience: float) -> None:
        """Runs the jobs of a group in one transaction, and gives each its outcome."""
        locks = group[0].locks or ()
        gated = MIGRATION not in locks
        for _ in range(_ATTEMPTS):
            self._check_lease(group[-1], patience)
            committing = False
            try:
                if self.awaits_upgrade and gated:
                    with self._between_forks:
                        self._pass_gate()
                if gated:
                    self._settle_doubt()
                with self._between_forks, self._writing(locks, patience) as transaction:
                    if self.store_id and gated:
                        self.check_format(transaction.format)
                        self._check_is_same_store(transaction)
                    for write in group:
                        written, effects = transaction.writes, len(transaction.after_commit)
                        try:
                            if gated:
                                self._check_fence(write.locks or (), transaction)
                            write.result, write.error = write.work(transaction), None
                        except Exception as error:
                            spoilt = isinstance(error, self.driver_error | OutsideTheLock)
                            if len(group) == 1 or spoilt or transaction.writes != written:
                                raise
                            # It was refused before it wrote, so the others can go on.
                            write.error = error
                            del transaction.after_commit[effects:]
                    if transaction.evidence:  # Only an event leaves any.
                        transaction.after_commit.append(self._note_event)
                    committing = True
                    transaction.commit()
                    return transaction.committed()
            except OutsideTheLock as need:
                need.first()
                cause = "The store's keyring keeps changing, so a write was not made. Try again."
            except BaseException as error:
                # Only the database knows whether a commit landed. The error's type does not tell.
                if committing and self._landed(locks, transaction):
                    return transaction.committed()
                if not isinstance(error, DisconnectedError):
                    raise
                cause = str(error)
        raise UnavailableError(cause)

    def _check_lease(self, write: Call, patience: float) -> None:
        """Has a write wait for its tenant's key as for a lock: in its lane, and so in order."""
        try:
            if self.lease:
                self.lease.check(write.made, max(patience, TIME_TO_START - self.timeout))
        except NoAnswerYet:
            raise BlockedError(no_answer(self.timeout)) from None

    def _check_is_same_store(self, transaction: Transaction) -> None:
        if self.store_id and transaction.store_id not in (None, self.store_id):
            self.is_gone = True
            raise replaced()

    def _behind_the_fence(self, locks: Sequence[bytes], job: Job[T], transaction: Transaction) -> T:
        self._check_fence(locks, transaction)
        return job(transaction)

    def _check_fence(self, locks: Sequence[bytes], transaction: Transaction) -> None:
        if transaction.fence == self.passes or (FENCE in locks and not self.passes):
            return
        if self.passes or not transaction.fence:
            raise taken_over()
        raise transaction.fence.refusal()

    def _landed(self, locks: Sequence[bytes], lost: Transaction) -> bool:
        if lost.evidence is None:
            return False  # Such a job finds its own work done, if it is, and repeats nothing.
        query, values = lost.evidence
        deadline = time.monotonic() + max(self.timeout, 1)
        while True:
            try:
                with self._between_forks, self._after_writers(locks) as check:
                    return bool(check.rows(query, **values))
            except Exception as error:
                if time.monotonic() > deadline:
                    raise UnknownOutcomeError(
                        "The database failed during a commit, and it is not known whether the "
                        "write landed. Read the session before you repeat it; a call with an "
                        "operation_id is always safe to repeat."
                    ) from error
                time.sleep(0.05)
