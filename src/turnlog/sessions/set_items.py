"""Makes a list equal another, and stores only the difference, which is found outside the lock."""

from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import NamedTuple

from turnlog.errors import ConflictError
from turnlog.format.events import StoredEvent
from turnlog.format.head import Head
from turnlog.log.append import Draft, Terms, record
from turnlog.log.backend import Backend
from turnlog.log.log import Log
from turnlog.log.open import open_by_id
from turnlog.log.past import head_at
from turnlog.log.refs import SessionRef
from turnlog.sessions.changes import becoming, version_after
from turnlog.sessions.matching import matches
from turnlog.storage.transaction import Transaction


class _Matched(NamedTuple):
    """For each wanted item, the id of an equal one in the list at `head`, if there is one."""

    head: Head
    ids: list[int | None]
    redactions: int  # how many the wanted items are known to be past


def set_items(backend: Backend, ref: SessionRef, terms: Terms, wanted: Sequence[bytes]) -> int:
    def read(transaction: Transaction) -> tuple[Head, list[int], list[bytes]]:
        log = open_by_id(backend, transaction, ref)
        ids = log.all_ids(log.head)
        return log.head, ids, log.contents(ids)

    head, ids, stored = backend.database.read(read)
    seen = ref.seen_redactions if terms.expected_version is None else None
    matched = _Matched(head, [None] * len(wanted), head.redactions if seen is None else seen)
    for old_index, new_index in matches(stored, wanted):
        matched.ids[new_index] = ids[old_index]

    def write(transaction: Transaction) -> int:
        log = open_by_id(backend, transaction, ref)
        plan = partial(_plan, log, wanted, matched)
        return version_after(log, record(log, terms, plan, ("set_items",), wanted, _list_after))

    version = backend.database.write([ref.lookup], write)
    ref.seen_redactions = matched.redactions
    return version


def _plan(log: Log, wanted: Sequence[bytes], matched: _Matched) -> Draft | None:
    """Others may have written since the match. What they removed is stored again."""
    if log.head.redactions != matched.redactions:
        raise ConflictError(
            "The session was redacted since its list was read, and these items may hold the "
            "destroyed text. Read it again and retry."
        )
    listed = log.all_ids(log.head)
    usable = set(listed) if log.descends_from(matched.head) else set()
    # No change reorders the items that it keeps, so the usable ones are still in order.
    fresh_ids = count(log.head.next_id)
    ids = [each if each in usable else next(fresh_ids) for each in matched.ids]
    fresh = [item for item, each in zip(wanted, matched.ids, strict=True) if each not in usable]
    return becoming(log, "add" if ids[: len(listed)] == listed else "edit", listed, ids, fresh)


def _list_after(log: Log, event: StoredEvent) -> list[int]:
    return log.all_ids(head_at(log, event.version))
