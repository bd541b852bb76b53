"""Reads a session's rows for the verifier: piece by piece, or with others into memory.

It does not use `Log`, which stops at the first damage and relies on the head.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Protocol

from sqlalchemy import Table

from turnlog.errors import TamperError, damaged
from turnlog.format import paging
from turnlog.indexes.index import Index
from turnlog.log import contents
from turnlog.storage import audit_queries as queries
from turnlog.storage.queries import PAGES_AMONG
from turnlog.storage.query import Query, Row
from turnlog.storage.transaction import Reader

_GROUP_ROWS, _GROUP_BYTES = 5000, 4 * 2**20  # Small sessions are read together, up to this.
_HELD_ROWS, _HELD_BYTES = 50_000, 16 * 2**20  # A larger session is read a piece at a time.


class SessionRows(Protocol):
    """One session's rows. Nothing in them is trusted, not even a value's type."""

    uid: bytes
    counts: Row  # how many rows it has in each of `SESSION_TABLES`
    indexes: Sequence[Index]  # those whose rows are to be checked too

    def session(self) -> Row | None: ...

    def head(self) -> Row | None: ...

    def events(self) -> Iterator[Sequence[Row]]:
        """Yields the events in order and in batches, each with the hash that its leaf holds."""

    def contents(self, ids: Sequence[int]) -> Iterator[list[Row]]:
        """Yields the rows that exist for these ids, in batches that fit in memory."""

    def snapshots(self, versions: Collection[int]) -> list[Row]: ...

    def pages(self, numbers: Collection[int]) -> list[Row]: ...

    def indexed(self, index: Index, first: int, last: int) -> list[Row]:
        """Returns the uid, the version and the index's row for each leaf that it has reached."""

    def last_sealed(self) -> object:
        """Returns the version of the last leaf, or None."""

    def has_moved_in(self, index: Index) -> bool:
        """True if the index has moved the session's rows while they were being read."""


class StoredRows:
    """Reads each piece when it is asked for, so a session of any size fits in memory."""

    def __init__(self, transaction: Reader, uid: bytes, indexes: Sequence[Index] = ()) -> None:
        self._transaction, self.uid, self.indexes = transaction, uid, indexes
        [self.counts] = self._rows(queries.COUNTS)

    def session(self) -> Row | None:
        return next(iter(self._rows(queries.SESSION_ROW)), None)

    def head(self) -> Row | None:
        return next(iter(self._rows(queries.HEAD_ROW)), None)

    def events(self) -> Iterator[Sequence[Row]]:
        def page(after: int, limit: int) -> list[Row]:
            return self._rows(queries.EVENTS_WITH_LEAVES, after=after, limit=limit)

        return paging.keyset(page, 0, paging.ROWS)

    def contents(self, ids: Sequence[int]) -> Iterator[list[Row]]:
        for batch in contents.batches(self._transaction, self.uid, ids):
            yield self._rows(queries.CONTENT_ROWS, numbers=batch)

    def snapshots(self, versions: Collection[int]) -> list[Row]:
        return self._rows(queries.SNAPSHOT_ROWS, numbers=versions)

    def pages(self, numbers: Collection[int]) -> list[Row]:
        return self._rows(PAGES_AMONG, numbers=numbers)

    def indexed(self, index: Index, first: int, last: int) -> list[Row]:
        return self._rows(index.table.of_versions, first=first, last=last)

    def last_sealed(self) -> object:
        return next((row[0] for row in self._rows(queries.LAST_LEAF)), None)

    def has_moved_in(self, index: Index) -> bool:
        return False

    def _rows(self, query: Query, **values: object) -> list[Row]:
        return self._transaction.rows(query, uid=self.uid, **values)


class PinnedRows(StoredRows):
    """Reads a session as it was in one short snapshot, and its pieces later through `reader`.

    It leaves out the events and seals that came since. It cannot undo a destruction.
    """

    def __init__(
        self, snapshot: Reader, reader: Reader, uid: bytes, indexes: Sequence[Index]
    ) -> None:
        self._pinned: dict[Query, list[Row]] = {}
        super().__init__(snapshot, uid, indexes)
        for query in (queries.SESSION_ROW, queries.HEAD_ROW, queries.LAST_LEAF):
            with suppress(TamperError):  # The replay then meets it again, and reports it.
                self._pinned[query] = snapshot.rows(query, uid=uid)
        [(self._last,)] = snapshot.rows(queries.LAST_VERSION, uid=uid)
        self._reached = {each.name: self._reached_by(each) for each in indexes}
        self._transaction = reader

    def has_moved_in(self, index: Index) -> bool:
        return self._reached_by(index) != self._reached[index.name]

    def _reached_by(self, index: Index) -> list[Row]:
        return self._rows(index.table.last_reached) if index.moves_rows else []

    def events(self) -> Iterator[Sequence[Row]]:
        def is_after(row: Row, version: object) -> bool:
            return isinstance(row[0], int) and isinstance(version, int) and row[0] > version

        sealed = self.last_sealed() or 0
        for rows in super().events():
            known = [row for row in rows if not is_after(row, self._last or 0)]
            yield [(*row[:-1], None) if is_after(row, sealed) else row for row in known]
            if len(known) < len(rows):
                return

    def _rows(self, query: Query, **values: object) -> list[Row]:
        if query in self._pinned:
            return self._pinned[query]
        return super()._rows(query, **values)


@dataclass
class HeldRows:
    """Holds a whole session in memory. It needs no database, so another process can check it."""

    uid: bytes
    counts: Row
    indexes: Sequence[Index]
    _session: list[Row]
    _events: list[Row]
    _contents: list[Row]
    _head: list[Row]
    _snapshots: list[Row]
    _pages: list[Row]
    _indexed: dict[str, list[Row]]  # by the index's name
    _last_sealed: object

    def session(self) -> Row | None:
        return next(iter(self._session), None)

    def head(self) -> Row | None:
        return next(iter(self._head), None)

    def events(self) -> Iterator[Sequence[Row]]:
        return paging.batched(self._events, paging.ROWS)

    def contents(self, ids: Sequence[int]) -> Iterator[list[Row]]:
        by_id = self._contents_by_id
        yield [by_id[content_id] for content_id in sorted(ids) if content_id in by_id]

    def snapshots(self, versions: Collection[int]) -> list[Row]:
        return [row for row in self._snapshots if row[0] in versions]

    def pages(self, numbers: Collection[int]) -> list[Row]:
        return [row for row in self._pages if row[0] in numbers]

    def indexed(self, index: Index, first: int, last: int) -> list[Row]:
        rows = self._indexed[index.name]
        return [row for row in rows if isinstance(row[1], int) and first <= row[1] <= last]

    def last_sealed(self) -> object:
        return self._last_sealed

    def has_moved_in(self, index: Index) -> bool:
        return False

    @cached_property
    def _contents_by_id(self) -> dict[object, Row]:
        return {row[0]: row for row in self._contents}


def read_ahead(
    snapshot: Reader, uids: Sequence[bytes], indexes: Sequence[Index]
) -> Iterator[Sequence[SessionRows]]:
    """Yields the sessions `uids`, which are in order, in groups that are small enough to hold."""
    counts = {uid: [0] * len(queries.SESSION_TABLES) for uid in uids}
    sizes = dict.fromkeys(uids, 0)
    for table, query in enumerate(queries.SIZES_IN):
        for uid, count, size in snapshot.rows(query, first=uids[0], last=uids[-1]):
            if uid in counts:
                counts[uid][table] = count
                sizes[uid] += size or 0
    for group in _groups((uid, sum(counts[uid]), sizes[uid]) for uid in uids):
        held = None
        if sum(counts[group[0]]) <= _HELD_ROWS and sizes[group[0]] <= _HELD_BYTES:
            # Read one by one, the session at fault is named.
            with suppress(TamperError):
                held = _hold(snapshot, {uid: tuple(counts[uid]) for uid in group}, indexes)
        yield held or [StoredRows(snapshot, uid, indexes) for uid in group]


def _groups(sessions: Iterable[tuple[bytes, int, int]]) -> Iterator[list[bytes]]:
    """Groups uids by their numbers of rows and bytes. A session beyond a group's size is alone."""
    group: list[bytes] = []
    group_rows = group_bytes = 0
    for uid, rows, size in sessions:
        if group and (group_rows + rows > _GROUP_ROWS or group_bytes + size > _GROUP_BYTES):
            yield group
            group, group_rows, group_bytes = [], 0, 0
        group.append(uid)
        group_rows, group_bytes = group_rows + rows, group_bytes + size
    yield group


def _hold(snapshot: Reader, counts: dict[bytes, Row], indexes: Sequence[Index]) -> list[HeldRows]:
    bounds = {"first": min(counts), "last": max(counts)}

    def by_session(table: Table) -> Iterator[list[Row]]:
        """Yields each session's rows of one table. The counts say which are whose."""
        numbers = [each[queries.SESSION_TABLES.index(table)] for each in counts.values()]
        rows = snapshot.rows(queries.IN_BULK[table], **bounds) if any(numbers) else []
        if sum(numbers) != len(rows):
            raise damaged("it has rows that are out of place")
        start = 0
        for number in numbers:
            yield rows[start : (start := start + number)]

    def index_rows(index: Index) -> dict[bytes, list[Row]]:
        rows = snapshot.rows(index.table.in_bulk, **bounds)
        return {uid: list(its) for uid, its in groupby(rows, itemgetter(0))}

    sessions, events, contents, heads, snapshots, pages = map(by_session, queries.IN_BULK)
    last_sealed = {row[0]: row[1] for row in snapshot.rows(queries.LAST_SEALED_IN, **bounds)}
    indexed = {index.name: index_rows(index) for index in indexes}
    return [
        HeldRows(
            uid,
            counts[uid],
            indexes,
            next(sessions),
            next(events),
            next(contents),
            next(heads),
            next(snapshots),
            next(pages),
            {name: rows.get(uid, []) for name, rows in indexed.items()},
            last_sealed.get(uid),
        )
        for uid in counts
    ]
