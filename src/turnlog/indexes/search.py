"""The search index. It has a row for each session, with an encrypted filter of its trigrams.

A filter opens only for the very event that it reaches to, and for the number of redactions that the
session had. So one that is stale, altered or put back rules nothing out.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from turnlog.errors import TamperError
from turnlog.format import items, paging
from turnlog.format.events import ADMIN_UID, StoredEvent, details_id
from turnlog.format.framing import frame, integer
from turnlog.format.head import Head
from turnlog.indexes.index import CheckedSession, Index, IndexCheck, Leaves
from turnlog.items import has_unreadable_part, is_opaque_summary
from turnlog.items.trigrams import Trigrams, essence_of, size_for
from turnlog.keys.ciphers import DataKey
from turnlog.log import contents
from turnlog.log.backend import Backend
from turnlog.log.details import edited, serialized_in
from turnlog.log.log import Details, Log
from turnlog.log.open import open_by_uid
from turnlog.log.scan import session_rows
from turnlog.log.seams import Seams
from turnlog.storage import index_queries
from turnlog.storage.query import Row, Values
from turnlog.storage.transaction import Transaction

_PREFIX = frame(b"trigrams")
_COUNT_BYTES = 8
_LARGEST_CONTENT = 2**20  # One that is larger would fill most of a filter, and take seconds.


class Filter(NamedTuple):
    content_bytes: int  # that have gone into it
    bits: bytes


def stored_filter(key: DataKey, head: Head, reached: bytes, stored: Any) -> Filter | None:
    """Returns the filter in a row, if it covers the log up to the event with the hash `reached`."""
    data = key.open_note(stored, _bound_to(head, reached))
    return Filter(int.from_bytes(data[:_COUNT_BYTES]), data[_COUNT_BYTES:]) if data else None


def _bound_to(head: Head, reached: bytes) -> bytes:
    return _PREFIX + integer(head.redactions) + reached


class SearchIndex(Index):
    name = "the search index"
    table = index_queries.SEARCH
    moves_rows = True

    @property
    def batch_size(self) -> int:
        """Fewer than other indexes take, as it reads every item."""
        return min(paging.ROWS, 2 * paging.SESSIONS)

    def rows(self, backend: Backend, transaction: Transaction, leaves: Leaves) -> list[Values]:
        found = list[Values]()
        ahead = session_rows(transaction, [*leaves], index_queries.SESSIONS_WITH_TRIGRAMS)
        for uid, positions in leaves.items():
            trigrams, row = None, ahead.get(uid)
            with suppress(TamperError):  # A search then reads the session, and reports it.
                log = open_by_uid(backend, transaction, uid, row=row and row[:-1])
                if _has_a_filter(uid, log.head, max(positions)):
                    trigrams = _extended(log, row and row[-1], min(positions) - 1, max(positions))
            found.append({"position": positions[max(positions)], "uid": uid, "trigrams": trigrams})
        return found

    def check(self, session: CheckedSession) -> IndexCheck:
        return _SearchCheck(session)


def _has_a_filter(uid: bytes, head: Head, reached: int) -> bool:
    """An erased session's covers only its erasure's reason, so that searches can pass it over."""
    return uid != ADMIN_UID and (not head.erased or reached == head.version)


def _extended(log: Log, stored: Any, after: int, until: int) -> bytes:
    """Adds the events after a version to a filter. It reads the earlier ones only if it has to."""

    def plaintexts(ids: Sequence[int]) -> Iterator[tuple[int, bytes]]:
        for batch in contents.batches(log.transaction, log.uid, ids):
            yield from zip(batch, log.contents(batch, keep=False), strict=True)

    after = until - 1 if log.head.erased else after
    new, text = list(log.events(after, until)), _SessionText(plaintexts)
    old = stored_filter(log.key, log.head, new[0].header.previous, stored)
    text.read(new)
    if old and size_for(old.content_bytes + text.content_bytes) == len(old.bits):
        total, kept = old.content_bytes + text.content_bytes, int.from_bytes(old.bits, "little")
    else:
        text.read(() if log.head.erased else log.events(0, after))
        total, kept = text.content_bytes, 0
    size = size_for(total)
    bits = (kept | text.trigrams.bits(size)).to_bytes(size, "little")
    data = total.to_bytes(_COUNT_BYTES) + bits
    return log.key.encrypt_note(data, _bound_to(log.head, new[-1].hash))


class _SessionText:
    """Collects the trigrams of all that a search or a redaction would find in some events."""

    def __init__(self, plaintexts: Callable[[Sequence[int]], Iterable[tuple[int, bytes]]]) -> None:
        self.trigrams, self.content_bytes = Trigrams(), 0
        self._plaintexts, self._seams = plaintexts, Seams(partial(_details_at, plaintexts))

    def read(self, events: Iterable[StoredEvent]) -> None:
        for batch in paging.batched(events, paging.ROWS):
            # What a redaction stored is read in the place of what it replaced.
            stored_by = {n: e for e in batch if e.header.kind != "redact" for n in e.item_ids}
            stored_by |= {details_id(e.version): e for e in batch if e.header.details}
            for content_id, data in self._plaintexts(sorted(stored_by)):
                self.content_bytes += len(data)
                if len(data) > _LARGEST_CONTENT:
                    self.trigrams.is_full = True
                    continue
                read = self._read_item if content_id >= 0 else self._read_details
                try:
                    read(stored_by[content_id], items.decode(data))
                except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
                    self.trigrams.is_unsure = True  # One odd content must not stop all upkeep.

    def _read_item(self, event: StoredEvent, item: Any) -> None:
        self.trigrams.item(item)
        # Search and redaction have to report what they cannot read.
        is_foreign_summary = event.header.kind != "compact" and is_opaque_summary(item)
        self.trigrams.is_full |= is_foreign_summary or has_unreadable_part(item)

    def _read_details(self, event: StoredEvent, details: Details) -> None:
        trigrams, kind = self.trigrams, event.header.kind
        edited(kind, details, trigrams.item, trigrams.data)
        trigrams.is_full |= any(map(has_unreadable_part, serialized_in(kind, details)))
        if event.header.describes:  # The viewer finds these too.
            trigrams.data([details.get("session_id"), details.get("subject")])
        for pieces in self._seams.joined(event.version, details, 2, _size_of_essence):
            trigrams.add("".join(text for _, _, text in pieces))


def _details_at(
    plaintexts: Callable[[Sequence[int]], Iterable[tuple[int, bytes]]], version: int
) -> Details:
    found: Iterator[Details] = (items.decode(data) for _, data in plaintexts([details_id(version)]))
    return next(found, {})


def _size_of_essence(text: str) -> int:
    return len(essence_of(text) or b"")


class _SearchCheck(IndexCheck):
    def __init__(self, session: CheckedSession) -> None:
        self._session = session
        self._last: StoredEvent | None = None
        self._redactions = 0  # that the index has reached
        self._rows: list[tuple[int, Row]] = []  # each after its version

    def see(self, event: StoredEvent, details: bytes | None, row: Row | None) -> None:
        self._last, self._redactions = event, self._redactions + (event.header.kind == "redact")
        if row:
            self._rows.append((event.version, row))

    def end(self) -> Iterator[tuple[int, str]]:
        if (last := self._last) and not self._is_sound(last):
            yield last.version, "its row in the search index is missing, or differs from the log"

    def _is_sound(self, last: StoredEvent) -> bool:
        session, head = self._session, self._session.head
        if [(at, row[1]) for at, row in self._rows] != [(last.version, session.uid)]:
            return False
        stored = self._rows[0][1][2]
        if not _has_a_filter(session.uid, head, last.version):
            return stored is None
        if stored is None:
            return head.redactions > self._redactions
        if not session.keyring:
            return True
        key = session.key or session.keyring.audit_key(session.uid)
        if not (found := stored_filter(key, head, last.hash, stored)):
            return False
        if session.is_in_the_background:  # Only a holder of the key could have made it wrong.
            return True
        text = _SessionText(session.contents)
        text.read([last] if head.erased else session.events(last.version))
        size = size_for(text.content_bytes)
        lacking = text.trigrams.bits(size) & ~int.from_bytes(found.bits, "little")
        return len(found.bits) == size and (not lacking or text.trigrams.is_unsure)
