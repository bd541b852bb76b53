"""Reads around damage. All that it gives is still authenticated."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from turnlog.errors import TamperError, what_is_wrong
from turnlog.format.events import ADMIN_UID, StoredEvent
from turnlog.format.head import apply
from turnlog.log import records
from turnlog.log.backend import Backend
from turnlog.log.log import Log
from turnlog.log.open import inspect_log
from turnlog.storage import audit_queries, queries
from turnlog.storage.transaction import Transaction

K = TypeVar("K")
V = TypeVar("V")

_LAST = 2**62


def each_or_none(read: Callable[[Sequence[K]], Iterable[V]], keys: Sequence[K]) -> list[V | None]:
    """What `read` gives for each key, and None for those that are damaged."""
    try:
        return list(read(keys)) if keys else []
    except TamperError:
        if len(keys) == 1:
            return [None]
    half = len(keys) // 2
    return each_or_none(read, keys[:half]) + each_or_none(read, keys[half:])


class WithGaps(Log):
    """The same log, in which a damaged item reads as null."""

    def __init__(self, log: Log) -> None:
        vars(self).update(vars(log))

    def contents(self, ids: Sequence[int], *, keep: bool = True) -> list[bytes]:
        read = partial(super().contents, keep=keep)
        if min(ids, default=0) < 0:  # Nothing can stand in for an event's details.
            return read(ids)
        return [each or b"null" for each in each_or_none(read, ids)]


def open_log(backend: Backend, transaction: Transaction, uid: bytes) -> tuple[Log, str | None]:
    """Also what is wrong with its head, if anything. The log then ends at its last sound event."""
    rows = transaction.rows(queries.SESSION_BY_UID, uid=uid)
    if uid == ADMIN_UID or not (rows or any(transaction.rows(audit_queries.COUNTS, uid=uid)[0])):
        raise ValueError("This store has no conversation with this uid.")
    row = rows[0] if rows else (uid, None, None, None)
    try:
        return inspect_log(backend, transaction, row), None
    except TamperError as error:
        return _replayed(Log(backend, transaction, row), row[1]), what_is_wrong(error)


def _replayed(log: Log, wrapped_key: object) -> Log:
    log.keyring = log.backend.keyrings.stored(log.transaction)  # It may have been rotated.
    with suppress(TamperError):  # The end of the log is a missing event too.
        for event in log.events(1, _LAST):
            log.head, _ = apply(log.head, event, log.load_pages)
    # What was destroyed after the damage is gone from the versions before it too.
    for event in _later(log, "redact"):
        replaced = dict(zip(event.header.replaced, event.item_ids, strict=True))
        log.head = replace(log.head, recent_replacements=log.head.recent_replacements | replaced)
    for event in _later(log, "erase"):
        log.head, _ = apply(log.head, event, log.load_pages)
    log.key = log.keyring.audit_key(log.uid)  # It opens nothing but an erasure's details.
    if not log.head.erased:
        with suppress(TamperError):
            log.key = log.keyring.data_key(log.uid, wrapped_key)
    return log


def _later(log: Log, kind: str) -> list[StoredEvent]:
    """The sound events of this kind that are past the log's head."""
    rows = log.rows(queries.EVENTS_OF_KIND, kind=kind, version=_LAST)
    found = each_or_none(
        lambda some: (records.read_event(log.keyring, log.uid, r) for r in some), rows
    )
    return [e for e in found if e and e.header.kind == kind and e.version > log.head.version]
