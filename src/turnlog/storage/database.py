"""Runs jobs against a database. Callers only wait: the work is done on the store's own threads."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple, TypeVar

from turnlog.errors import (
    ReadOnlyError,
    TamperError,
    UnavailableError,
    damaged,
    replaced,
)
from turnlog.format import versions
from turnlog.runtime.calls import TIME_TO_START, BlockedError, Call, NoAnswerYet, no_answer
from turnlog.runtime.forking import between_forks
from turnlog.runtime.lanes import UnknownOutcomeError
from turnlog.runtime.lease import Lease
from turnlog.runtime.waiting import wait_for
from turnlog.storage import queries
from turnlog.storage.fence import Fence, taken_over
from turnlog.storage.locks import FENCE
from turnlog.storage.pool import Pool
from turnlog.storage.snapshot import Snapshot
from turnlog.storage.thread_pools import Crew
from turnlog.storage.transaction import Transaction

T = TypeVar("T")
Job = Callable[[Transaction], T]

_ATTEMPTS = 25  # More than a pool has connections, as a restart of the server kills them all.


class DisconnectedError(UnavailableError):
    """The connection was lost. Unless a commit landed, trying another is safe."""


class OutsideTheLock(Exception):
    """Raised by a write's job to have `first` run with no lock held, and then to start again."""

    def __init__(self, first: Callable[[], object]) -> None:
        self.first = first


class Leftovers(NamedTuple):
    """What a scrub did not remove."""

    out_of_reach: list[str]
    held_back: list[str]


class Database(ABC):
    system: str
    driver_error: type[Exception]
    in_memory = False
    one_writer: bool  # Whether there is one write lock for all sessions.

    def __init__(self, pool: Pool, *, timeout: float, shared_crew: Crew | None = None) -> None:
        """Whoever passes `shared_crew` closes it and the pool."""
        self.url, self.timeout, self._pool = pool.engine.url, timeout, pool
        self.is_shared = shared_crew is not None
        self._crew = shared_crew or Crew(
            timeout, one_writer=self.one_writer, commits_together=self.one_writer
        )
        self.format, self.store_id = 0, b""  # once it is known to hold a store
        self.read_only = False
        self.passes: Fence | None = None  # the fence behind which a copy fills this database
        self.check_open = self._crew.check_open
        # For a tenant
        self.is_gone = self.has_unsealed_writes = False
        self.lease: Lease | None = None

    def require(self, lease: Lease) -> None:
        """From now on, every call needs the lease."""
        self.lease, self._crew.leases[lease] = lease, None

    # For blocking callers

    def read(self, job: Job[T]) -> T:
        """Runs `job` without a transaction, as most reads are one statement."""
        return self._block_on(partial(self._read_checked, job))

    def read_isolated(self, job: Job[T]) -> T:
        """Runs `job` on one snapshot of the database."""
        return self._block_on(partial(self._read, job, isolated=True))

    def write(self, locks: Sequence[bytes], job: Job[T]) -> T:
        """Runs `job` in a durable transaction, apart from any other that names one of `locks`."""
        result: T = wait_for(self.write_call(locks, job))
        return result

    def snapshot(self) -> Snapshot:
        """For long work, which stays on the caller's thread and sends each statement on its own."""
        snapshot = Snapshot(
            self._block_on,
            self._clean_up,
            self._begin_snapshot,
            self._explain,
            self.driver_error,
            self._drop_inherited,
        )
        self._crew.snapshots.add(snapshot)
        return snapshot

    def read_here(self, job: Job[T]) -> T:
        """As `read`, for the lease, which is on a worker already."""
        return self._patiently(partial(self._read_once, job, isolated=False))

    # For a Waiter

    def read_call(self, job: Job[Any]) -> Call:
        return Call(
            lambda: self._read_checked(job), self._submit, self._crew.threads.readers, self.timeout
        )

    def write_call(self, locks: Sequence[bytes], job: Job[Any]) -> Call:
        self.check_writable()
        return Call(job, self._submit, self._crew.threads.writers, self.timeout, locks)

    def task_call(self, work: Callable[[], Any]) -> Call:
        """`work` makes blocking calls of its own, and may write."""
        return Call(work, self._submit, self._crew.threads.tasks, self.timeout, ())

    def errand_call(self, work: Callable[[], Any]) -> Call:
        """As `task_call`, for work on the whole store."""
        return Call(work, self._submit, self._crew.threads.errands, self.timeout, ())

    def lease_call(self) -> Call:
        """A call that does nothing but need the lease."""
        return Call(lambda: None, self._submit, self._crew.threads.readers, self.timeout)

    def has_a_backlog(self) -> bool:
        """Whether more than one async read is under way."""
        return self._crew.threads.readers.unfinished > 1

    @abstractmethod
    def scrub(self) -> Leftovers:
        """Rewrites the files that deleted rows linger in."""

    @abstractmethod
    def drop(self) -> None:
        """Removes a tenant's tables, and then its schema or its file."""

    def follow_format(self, stored: object) -> int:
        """Another process may have upgraded the store since it was opened."""
        if not isinstance(stored, int) or stored < 1:
            raise damaged("the row that holds its keyring is malformed")
        versions.check_known(stored)
        self.format = stored
        return stored

    def let_go(self) -> None:
        """For a tenant that is gone."""
        self.is_gone = True

    def check_writable(self) -> None:
        if self.read_only:
            raise ReadOnlyError("The store was opened as read-only, so nothing was changed.")

    def close(self) -> None:
        """Calls that are under way or queued run to their end first."""
        if not self.is_shared:
            self._crew.close()
            self._pool.close()

    # What each database supplies. Each turns the driver's errors into ours.

    @abstractmethod
    def _reading(self, *, isolated: bool) -> AbstractContextManager[Transaction]: ...

    @abstractmethod
    def _writing(
        self, locks: Sequence[bytes], patience: float
    ) -> AbstractContextManager[Transaction]:
        """Raises BlockedError if a lock is not free within about `patience` seconds.

        Once there is a store, the transaction has its format as it was under those locks.
        """

    @abstractmethod
    def _explain(self, error: Any) -> Exception: ...

    @abstractmethod
    def _drop_inherited(self, transaction: Transaction) -> None:
        """In a forked child, lets go of a snapshot that belongs to the parent."""

    def _long_reading(self) -> AbstractContextManager[Transaction]:
        return self._reading(isolated=True)

    def _after_writers(self, locks: Sequence[bytes]) -> AbstractContextManager[Transaction]:
        """A transaction that begins once a commit that got no answer has ended."""
        return self._writing(locks, 0.25)

    # On the store's threads

    def _block_on(self, work: Callable[[], T]) -> T:
        result: T = wait_for(
            Call(work, self._submit, self._crew.threads.blocking_readers, self.timeout)
        )
        return result

    def _clean_up(self, work: Callable[[], object]) -> None:
        """As `_block_on`, for work that has to be done even if the tenant's key is revoked."""
        wait_for(Call(work, self._queue, self._crew.threads.blocking_readers, self.timeout))

    def _submit(self, call: Call) -> None:
        call.lease = self.lease
        self._queue(call)

    def _queue(self, call: Call) -> None:
        lock = b"" if self.one_writer or not call.locks else call.locks[0]
        self._crew.submit(call, (id(self), lock), self._commit)

    def _read_checked(self, job: Job[T]) -> T:
        try:
            return self._read(job, isolated=False)
        except TamperError:
            # A write between two statements can look like damage. In a snapshot it cannot.
            pass

        def checked(transaction: Transaction) -> T:
            if self.format:  # What a newer release has written can look like damage too.
                self.follow_format(transaction.rows(queries.STORE_FORMAT)[0][0])
            return job(transaction)

        return self._read(checked, isolated=True)

    def _read(self, job: Job[T], *, isolated: bool) -> T:
        return self._patiently(partial(self._read_once, job, isolated=isolated))

    def _read_once(self, job: Job[T], *, isolated: bool) -> T:
        with self._reading(isolated=isolated) as transaction:
            result = job(transaction)
        transaction.committed()
        return result

    def _begin_snapshot(self) -> tuple[AbstractContextManager[Transaction], Transaction]:
        def attempt() -> tuple[AbstractContextManager[Transaction], Transaction]:
            context = self._long_reading()
            return context, context.__enter__()

        return self._patiently(attempt)

    def _patiently(self, attempt: Callable[[], T]) -> T:
        """Tries again after a lost connection, and until the deadline while it is blocked."""
        deadline, losses = time.monotonic() + self.timeout, 0
        while True:
            try:
                with between_forks:
                    return attempt()
            except DisconnectedError as error:
                if (losses := losses + 1) == _ATTEMPTS:
                    raise UnavailableError(str(error)) from None
            except BlockedError as error:
                if time.monotonic() >= deadline:
                    raise UnavailableError(str(error)) from None
                time.sleep(0.005)

    def _commit(self, group: list[Call], patience: float) -> None:
        """Runs the jobs of a group in one transaction, and gives each its outcome."""
        locks = group[0].locks or ()
        for _ in range(_ATTEMPTS):
            self._check_lease(group[-1], patience)
            committing, expected = False, self.format
            try:
                with between_forks, self._writing(locks, patience) as transaction:
                    if expected and transaction.format != expected:  # Its locks are the wrong ones.
                        raise OutsideTheLock(partial(self.follow_format, transaction.format))
                    for write in group:
                        written, effects = transaction.writes, len(transaction.after_commit)
                        try:
                            self._check_fence(write, transaction)
                            write.result, write.error = write.work(transaction), None
                        except Exception as error:
                            spoilt = isinstance(error, self.driver_error | OutsideTheLock)
                            if len(group) == 1 or spoilt or transaction.writes != written:
                                raise
                            # It was refused before it wrote, so the others can go on.
                            write.error = error
                            del transaction.after_commit[effects:]
                    committing = True
                    transaction.commit()
                    self.has_unsealed_writes = True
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
        """A write waits for its tenant's key as for a lock: in its lane, and so in order."""
        try:
            if self.lease:
                self.lease.check(write.made, max(patience, TIME_TO_START - self.timeout))
        except NoAnswerYet:
            raise BlockedError(no_answer(self.timeout)) from None

    def _check_fence(self, write: Call, transaction: Transaction) -> None:
        if self.store_id and transaction.store_id not in (None, self.store_id):
            self.is_gone = True
            raise replaced()
        if transaction.fence == self.passes or (FENCE in (write.locks or ()) and not self.passes):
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
                with between_forks, self._after_writers(locks) as check:
                    return bool(check.rows(query, **values))
            except Exception as error:
                if time.monotonic() > deadline:
                    raise UnknownOutcomeError(
                        "The database failed during a commit, and it is not known whether the "
                        "write landed. Read the session before you repeat it; a call with an "
                        "operation_id is always safe to repeat."
                    ) from error
                time.sleep(0.05)
