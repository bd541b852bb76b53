"""Runs a job on the log of the session that has an id, in a read or in a write."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from turnlog.log.backend import Backend
from turnlog.log.log import ContentWatcher, Log
from turnlog.log.open import open_by_id
from turnlog.log.refs import SessionRef
from turnlog.runtime.calls import Call
from turnlog.storage.transaction import Transaction

T = TypeVar("T")


def read_call(
    backend: Backend,
    ref: SessionRef,
    job: Callable[[Log], Any],
    memory: ContentWatcher | None = None,
    erased_too: bool = False,
) -> Call:
    """Returns a read for a Waiter. The job runs on one of the store's threads."""

    def open_and_read(transaction: Transaction) -> Any:
        log = open_by_id(backend, transaction, ref, erased_too=erased_too)
        log.memory = memory
        return job(log)

    return backend.database.read_call(open_and_read)


def write_call(
    backend: Backend,
    ref: SessionRef,
    job: Callable[[Log], Any],
    memory: ContentWatcher | None = None,
    also_lock: Sequence[bytes] = (),
) -> Call:
    """Returns a write for a Waiter. The job runs under the session's lock, maybe more than once."""

    def open_and_write(transaction: Transaction) -> Any:
        log = open_by_id(backend, transaction, ref)
        log.memory = memory
        return job(log)

    return backend.database.write_call([ref.lookup, *also_lock], open_and_write)


def read_now(backend: Backend, ref: SessionRef, job: Callable[[Log], T]) -> T:
    """Runs a read, and blocks until it is done."""
    return backend.database.read(lambda transaction: job(open_by_id(backend, transaction, ref)))


def write_now(backend: Backend, ref: SessionRef, job: Callable[[Log], T]) -> T:
    """Runs a write, and blocks until it is committed."""
    return backend.database.write(
        [ref.lookup], lambda transaction: job(open_by_id(backend, transaction, ref))
    )
