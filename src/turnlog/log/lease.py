"""Asks for a tenant's key again from time to time, so that revoking the key stops the tenant."""

import threading
import time
from copy import copy

from turnlog.log.backend import Backend
from turnlog.runtime.forking import ForkAware
from turnlog.storage import queries

_SECONDS_AFTER_A_FAILURE = 5


class Lease(ForkAware):
    def __init__(self, backend: Backend, seconds: float) -> None:
        self._backend, self._seconds = backend, seconds
        self._until = time.monotonic() + seconds
        self._failure: Exception | None = None
        self.after_fork_in_child()
        self.watch_forks()

    def after_fork_in_child(self) -> None:
        self._renewing = threading.Lock()

    def check(self) -> None:
        """One call waits for the key service. The others go by its last answer meanwhile."""
        if time.monotonic() >= self._until and self._renewing.acquire(False):
            try:
                self._renew()
            finally:
                self._renewing.release()
        if self._failure:
            raise copy(self._failure)

    def _renew(self) -> None:
        backend = self._backend
        rows = backend.database.read_here(lambda transaction: transaction.rows(queries.STORE))
        try:
            backend.keyrings.unlock_again(rows)
            self._failure, seconds = None, self._seconds
        except Exception as error:
            self._failure, seconds = error, min(self._seconds, _SECONDS_AFTER_A_FAILURE)
            backend.cache.clear()
        self._until = time.monotonic() + seconds
