"""Runs jobs against a database, on the caller's thread or on a worker."""

import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from sqlalchemy import Engine, PoolProxiedConnection, exc

from turnlog.errors import TamperError, UnavailableError
from turnlog.forks import ForkAware
from turnlog.storage.transaction import Transaction
from turnlog.storage.workers import Workers, closed_error

T = TypeVar("T")
Job = Callable[[Transaction], T]
# Told the job's result, or its error. It may be called on any thread.
Done = Callable[[Any, BaseException | None], None]


class Database(ForkAware, ABC):
    system: str
    readers: int
    writers: int

    def __init__(self, engine: Engine, *, borrowed: bool, timeout: float) -> None:
        self._engine = engine
        self._borrowed = borrowed
        self._timeout = timeout
        self._closing = self._closed = self._forking = False
        self._start()
        self.watch_forks()

    def _start(self) -> None:
        """Makes whatever a forked child cannot inherit."""
        self._users: list[int] = []  # a thread's id for each connection that it has
        # The last connection to be given back skips the pool, which saves 25 microseconds a call.
        self._spare: deque[PoolProxiedConnection] = deque()
        self._readers, self._writers = Workers(self.readers), Workers(self.writers)
        owned = None if self._borrowed else self._engine
        self._release = weakref.finalize(
            self, _release, (self._readers, self._writers), self._spare, owned
        )
        self._release.atexit = False

    def before_fork(self) -> None:
        # A child would inherit the locks, and the half-used socket, of a call that is under way.
        self._forking = True
        self._wait_for_other_threads()

    def after_fork_in_parent(self) -> None:
        self._forking = False

    def after_fork_in_child(self) -> None:
        self._forking = False
        if self._release.detach():
            self._start()

    def read(self, job: Job[T]) -> T:
        """Runs `job` without a transaction, as most reads are one statement."""
        try:
            return self._read(job, isolated=False)
        except TamperError:
            # A write between two statements can look like damage. In a snapshot it cannot.
            pass
        return self.read_isolated(job)

    def read_isolated(self, job: Job[T]) -> T:
        """Runs `job` on one snapshot of the database."""
        return self._read(job, isolated=True)

    @abstractmethod
    def write(self, locks: Sequence[bytes], job: Job[T]) -> T:
        """Runs `job` in a durable transaction, apart from any other that names one of `locks`."""

    def start(self, work: Callable[[], Any], done: Done) -> None:
        self._readers.submit(partial(_attempt, work, done))

    def has_a_backlog(self) -> bool:
        """Whether more than one started read is under way."""
        return self._readers.unfinished > 1

    @abstractmethod
    def start_write(self, locks: Sequence[bytes], job: Job[Any], done: Done) -> None: ...

    @abstractmethod
    def scrub(self) -> list[str]:
        """Rewrites the files that deleted rows linger in. Returns what it could not reach."""

    def prepare_for_writing(self) -> None:
        """Called once the database is known to be, or about to become, a store."""

    def check_open(self) -> None:
        if self._closing:
            raise closed_error()

    def close(self) -> None:
        """Transactions that are under way or queued run to their end first."""
        self._closing = True
        self._readers.stop()
        self._writers.stop()
        self._closed = True
        self._wait_for_other_threads()
        self._release()

    def _wait_for_other_threads(self) -> None:
        while set(self._users.copy()) - {threading.get_ident()}:
            time.sleep(0.002)

    @abstractmethod
    def _read(self, job: Job[T], *, isolated: bool) -> T: ...

    def _connect(self) -> PoolProxiedConnection:
        thread = threading.get_ident()
        self._users.append(thread)  # before the flags are read, so that whoever sets one waits
        try:
            while self._forking and self._users.count(thread) == 1:
                self._users.remove(thread)
                time.sleep(0.002)
                self._users.append(thread)
            if self._closed:
                raise closed_error()
            try:
                return self._spare.pop()
            except IndexError:
                pass
            return self._engine.pool.connect()
        except BaseException as error:
            with suppress(ValueError):
                self._users.remove(thread)
            if isinstance(error, exc.TimeoutError):
                raise WaitedTooLongError(
                    "No database connection came free in time. Try again, or pass an Engine with "
                    "a larger pool."
                ) from None
            raise

    def _give_back(self, pooled: PoolProxiedConnection, *, broken: bool = False) -> None:
        try:
            if broken:
                pooled.invalidate()
            elif self._borrowed or self._spare or len(self._users) > 1 or self._closed:
                pooled.close()  # Another thread may be waiting for the pool.
            else:
                self._spare.append(pooled)
        finally:
            self._users.remove(threading.get_ident())


class WaitedTooLongError(UnavailableError):
    """No write was at fault, so trying them one at a time would only wait again."""


def _attempt(work: Callable[[], Any], done: Done) -> Callable[[], None]:
    try:
        return partial(done, work(), None)
    except BaseException as error:
        return partial(done, None, error)


def _release(
    all_workers: Sequence[Workers], spare: deque[PoolProxiedConnection], engine: Engine | None
) -> None:
    for workers in all_workers:
        workers.dismiss()
    if engine:
        disconnect(engine, spare)


def disconnect(engine: Engine, spare: deque[PoolProxiedConnection]) -> None:
    while spare:
        spare.pop().invalidate()
    engine.dispose()
