"""An Engine's connections, as the store's own threads use them."""

import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from sqlalchemy import Engine, NullPool, QueuePool, StaticPool, exc

from turnlog.errors import UnavailableError
from turnlog.runtime.forking import ForkAware

T = TypeVar("T")

_SPARES = 2  # one for the writer, and one for a read beside it
_parents_connections: list[object] = []  # A forked child neither uses nor closes them.


class ConnectionPool(ForkAware):
    def __init__(self, engine: Engine, *, borrowed: bool) -> None:
        self.engine = engine
        self.borrowed = borrowed
        self.reconnections = 0  # Each may be a failover.
        self.servers: set[object] = set()  # when each server that was met had started
        # The last connections to be given back skip the pool, which is slower and takes locks.
        self._spare: deque[Any] = deque()
        self._lendable: weakref.WeakSet[Any] = weakref.WeakSet()  # the spares, also while lent
        self._keeps_a_spare = not borrowed and not isinstance(engine.pool, NullPool)
        self.close = weakref.finalize(self, _disconnect, None if borrowed else engine, self._spare)
        self.close.atexit = False
        self.watch_forks()

    def take(self) -> Any:
        with suppress(IndexError):
            while not (pooled := self._spare.pop()).is_valid:
                pass
            self._lendable.discard(pooled)
            return pooled
        try:
            return self.engine.pool.connect()
        except exc.TimeoutError:
            raise UnavailableError(
                "No database connection came free in time. Try again, or pass an Engine with a "
                "larger pool."
            ) from None

    def give_back(self, pooled: Any, *, broken: bool = False) -> None:
        # A read that closing did not wait for ends after the pool has closed.
        if broken or not (self.borrowed or self.close.alive):
            pooled.invalidate()
        elif self._keeps_a_spare and len(self._spare) < _SPARES:
            self._lendable.add(pooled)
            self._spare.append(pooled)
        else:
            pooled.close()

    def with_a_spare(self, use: Callable[[Any], T]) -> T | None:
        """Lends an idle connection to the caller's thread, if there is one. It takes no lock."""
        try:
            pooled = self._spare.pop()
        except IndexError:
            return None
        try:
            return use(pooled)
        finally:
            self._spare.append(pooled)
            if not self.close.alive:
                _disconnect(None, self._spare)

    def disconnect(self) -> None:
        _disconnect(self.engine, self._spare)

    def close_idle(self) -> None:
        """Closes the connections that nobody is using. A borrowed Engine keeps its pool."""
        if self.borrowed and isinstance(pool := self.engine.pool, QueuePool):
            for pooled in [self.take() for _ in range(pool.checkedin())]:
                pooled.invalidate()
        elif not self.borrowed:
            self.disconnect()

    def before_fork(self) -> None:
        # A child that inherits an open file believes that it holds its parent's locks.
        in_memory = isinstance(self.engine.pool, StaticPool)
        if self.engine.name == "sqlite" and not in_memory and self.close.alive:
            self.disconnect()

    def after_fork_in_child(self) -> None:
        if self.engine.name != "sqlite":
            _parents_connections.append((self.engine.pool, *self._spare))
            self._spare.clear()
            self.engine.dispose(close=False)
        elif not isinstance(self.engine.pool, StaticPool):
            for pooled in list(self._lendable):  # A signal handler has forked while one was lent.
                if pooled.is_valid:
                    pooled.invalidate()


class OpenFiles(ForkAware):
    """The idle connections to many SQLite files. Past `most`, the one unused longest is closed."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._idle: list[tuple[Engine, Any]] = []
        self.close = weakref.finalize(self, _close_all, self._idle)
        self.close.atexit = False
        self.after_fork_in_child()
        self.watch_forks()

    def take(self, engine: Engine) -> Any | None:
        with self._lock:
            for index in range(len(self._idle) - 1, -1, -1):
                if self._idle[index][0] is engine:
                    return self._idle.pop(index)[1]
        return None

    def keep(self, engine: Engine, pooled: Any) -> None:
        with self._lock:
            self._idle.append((engine, pooled))
            surplus = [self._idle.pop(0)] if len(self._idle) > self._most else []
        _close_all(surplus)

    def before_fork(self) -> None:
        with self._lock:
            _close_all(self._idle)

    def after_fork_in_child(self) -> None:
        self._lock = threading.Lock()


class PoolOfOneFile(ConnectionPool):
    """Its Engine has a NullPool, so each idle connection is among the shared `OpenFiles`."""

    def __init__(self, engine: Engine, files: OpenFiles) -> None:
        super().__init__(engine, borrowed=False)
        self._files = files

    def take(self) -> Any:
        return self._files.take(self.engine) or super().take()

    def give_back(self, pooled: Any, *, broken: bool = False) -> None:
        if broken or not self._files.close.alive:
            pooled.invalidate()
        else:
            self._files.keep(self.engine, pooled)

    def disconnect(self) -> None:
        while pooled := self._files.take(self.engine):
            pooled.invalidate()


def _disconnect(engine: Engine | None, spare: deque[Any]) -> None:
    with suppress(IndexError):
        while True:
            if (pooled := spare.pop()).is_valid:
                pooled.invalidate()
    if engine:
        engine.dispose()


def _close_all(idle: list[tuple[Engine, Any]]) -> None:
    while idle:
        idle.pop()[1].invalidate()
