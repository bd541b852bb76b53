"""Seals on a schedule, which keeps neither the store nor the process alive."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from turnlog.errors import ClosedError, safe_to_log
from turnlog.indexes.registry import filling
from turnlog.log.backend import Backend
from turnlog.proof.seal import seal
from turnlog.runtime.scheduler import BackgroundTask

logger = logging.getLogger("turnlog")

Due = Callable[[Any], Iterable[Backend]]

_SHARE_FOR_KEYS = 0.1  # of the interval. A round waits this long for tenants' key services.


class BackgroundSealing:
    """Seals every so many seconds, for as long as someone holds this object."""

    def __init__(self, owner: Any, seconds: float, due: Due = lambda backend: [backend]) -> None:
        """`due` gives the stores that are to be sealed, from `owner`."""
        self._stores, self._seconds = partial(due, owner), seconds
        self._task = BackgroundTask(self._round)
        self._task.schedule(seconds)

    def stop(self) -> None:
        """Seals once more, so that the last checkpoint covers all that this store wrote."""
        if not self._task.is_stopped:
            self._task.stop()
            if self._task.wait():
                self._seal_all(math.inf)

    def _round(self) -> float:
        self._seal_all(self._seconds * _SHARE_FOR_KEYS)
        return self._seconds

    def _seal_all(self, patience: float) -> None:
        for backend in _as_keys_answer(self._stores(), patience):
            backend.database.has_unsealed_writes = False
            try:
                seal(backend)
                for _ in filling(backend):
                    if self._task.is_stopped:  # Closing does not wait for a backlog.
                        break
            except ClosedError:
                return
            except Exception as error:  # A tenant's key function may raise anything.
                backend.database.has_unsealed_writes = True
                logger.error(
                    "Background sealing failed, and will be tried again: %s", safe_to_log(error)
                )


def _as_keys_answer(backends: Iterable[Backend], patience: float) -> Iterator[Backend]:
    """Yields each store once its key service has answered. A late one waits for the next round."""
    began, waiting = time.monotonic(), list(backends)
    while waiting:
        late, waited = [], time.monotonic() - began
        for backend in waiting:
            lease = backend.database.lease
            if not lease or not lease.is_pending(began):
                yield backend
            elif waited < min(patience, backend.database.timeout):
                late.append(backend)
            else:
                logger.warning("A tenant was not sealed, as its key service has not answered.")
        if waiting := late:
            time.sleep(0.005)
