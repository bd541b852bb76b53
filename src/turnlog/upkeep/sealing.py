"""Seals on a schedule, in a thread that does not keep its store or the process alive."""

import logging
import math
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from turnlog.errors import ClosedError, safe_to_log
from turnlog.indexes.audit import filling
from turnlog.log.backend import Backend
from turnlog.proof.seal import seal
from turnlog.runtime.forking import ForkAware

logger = logging.getLogger("turnlog")

Due = Callable[[Any], Iterable[Backend]]

_SHARE_FOR_KEYS = 0.1  # of the interval. A round waits this long for tenants' key services.


class BackgroundSealing(ForkAware):
    def __init__(self, owner: Any, seconds: float, due: Due = lambda backend: [backend]) -> None:
        """`due` gives the stores that are to be sealed, from `owner`."""
        self._owner, self._due = owner, due
        self._seconds = seconds
        self._start()
        self.watch_forks()

    def resume_in_child(self) -> None:
        self._on_collection.detach()
        if not self._stopped.is_set():
            self._start()

    def _start(self) -> None:
        self._stopped = threading.Event()
        arguments = weakref.ref(self._owner), self._due, self._seconds, self._stopped
        self._thread = threading.Thread(target=_run, args=arguments, name="turnlog", daemon=True)
        self._thread.start()
        self._on_collection = weakref.finalize(self._owner, self._stopped.set)

    def stop(self) -> None:
        """Seals once more, so that the last checkpoint covers all that this store wrote."""
        if not self._stopped.is_set():
            self._stopped.set()
            if self._thread is not threading.current_thread():
                self._thread.join()
                _seal_all(self._owner, self._due, self._stopped, math.inf)


def _run(owner: "weakref.ref[Any]", due: Due, seconds: float, stopped: threading.Event) -> None:
    while not stopped.wait(seconds):
        _seal_all(owner(), due, stopped, seconds * _SHARE_FOR_KEYS)


def _seal_all(owner: Any, due: Due, stopped: threading.Event, patience: float) -> None:
    for backend in () if owner is None else _as_keys_answer(due(owner), patience):
        backend.database.has_unsealed_writes = False
        try:
            seal(backend)
            for _ in filling(backend):
                if stopped.is_set():  # Closing does not wait for a backlog.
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
