"""Makes a database hold the rows of one snapshot of a store. It needs no key.

A session's head is written last, so a pass that was cut off is finished by the next one.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

from turnlog.errors import TamperError
from turnlog.format import paging
from turnlog.indexes import registry
from turnlog.indexes.index import Index
from turnlog.proof.tree import as_stored, unchecked_checkpoint
from turnlog.storage import attestation_queries, audit_queries, copy_queries, queries
from turnlog.storage.copy_queries import (
    ATTESTATIONS,
    CONTENTS,
    EVENTS,
    HEAD_COLUMNS,
    LEAVES,
    NODES,
    PAGES,
    SESSION_COLUMNS,
    SNAPSHOTS,
    TablePages,
)
from turnlog.storage.database import Database
from turnlog.storage.query import Query, Row, Values
from turnlog.storage.transaction import Reader, Transaction

_LOWEST, _HIGHEST = -(2**63), 2**63 - 1
_SESSION, _KEY, _VERSION = slice(len(SESSION_COLUMNS)), 4, 5  # in a row of STATES


class Mirror:
    def __init__(self, source: Reader, target: Database, tick: Callable[[int], None]) -> None:
        """`tick` is told of each number of events that have been copied."""
        self._source, self._target, self._tick = source, target, tick
        self._writes: list[tuple[Query, Sequence[Values]]] = []
        self._rows = self._bytes = 0
        self._index_ends: dict[Index, int] = {}  # in the target, as this pass began

    def run(self, quarantined: Collection[bytes]) -> set[bytes]:
        """Copies whatever the target lacks, and returns the sessions that it changed."""

        def states(after: bytes, limit: int) -> list[Row]:
            return self._source.rows(copy_queries.STATES, after=after, limit=limit)

        self._index_ends = {index: self._index_end(index) for index in registry.registered()}
        changed, after = set(quarantined), b""
        for page in paging.keyset(states, after, paging.ROWS):
            last = page[-1][0]
            held = {
                row[0]: row for row in self._held(copy_queries.STATES_UNTIL, after=after, last=last)
            }
            differing = [row for row in page if held.get(row[0]) != row]
            self._sessions(differing, held)
            changed.update(row[0] for row in differing)
            after = last
        for uid in quarantined:  # It has no head to compare, and may have no other row either.
            self._log(uid, _LOWEST, is_whole=False)
        for pages in (LEAVES, NODES):
            start = next(iter(self._held(pages.last)), [_LOWEST] * len(pages.key))
            self._copy(pages, start, _HIGHEST)
        for index, end in self._index_ends.items():
            self._copy(index.table.pages, [end], _HIGHEST)
        self._flush()
        self._checkpoint()
        self._attestations()
        if self._source.rows(audit_queries.TOTALS) != self._held(audit_queries.TOTALS):
            raise TamperError(
                "The copy and the source differ in their numbers of rows. Run `turnlog verify` on "
                "the source. If it was mended or restored since this copy began, copy it to an "
                "empty database."
            )
        return changed

    def _sessions(self, rows: list[Row], held: dict[bytes, Row]) -> None:
        # A freed name may have gone to a session that comes earlier in the order.
        self._write(copy_queries.TAKE_NAME, [{"taken": row[1]} for row in rows if row[1]])
        self._write(copy_queries.PUT_SESSION, _named(SESSION_COLUMNS, [r[_SESSION] for r in rows]))
        if not held:
            for pages in (EVENTS, CONTENTS, SNAPSHOTS, PAGES):
                self._copy(pages, [rows[0][0], _LOWEST], rows[-1][0])
        for row in rows if held else ():
            old = held.get(row[0])
            if not old or old[-1] != row[-1]:
                since = old[_VERSION] if old and old[_VERSION] else _LOWEST
                self._log(row[0], since, is_whole=None not in (row[_KEY], row[_VERSION]))
        self._write(queries.DELETE_HEAD, [{"uid": row[0]} for row in rows if held])
        heads = [(row[0], *row[_VERSION:]) for row in rows if row[_VERSION] is not None]
        self._write(copy_queries.INSERT_HEAD, _named(HEAD_COLUMNS, heads))

    def _log(self, uid: bytes, since: int, *, is_whole: bool) -> None:
        """Copies one session's rows after `since`, the version that the target has in full."""
        self._copy(EVENTS, [uid, since], uid)
        since = since if is_whole else _LOWEST
        self._write(copy_queries.DELETE_CONTENTS_SINCE, [{"uid": uid, "since": since}])
        emptied = self._source.rows(copy_queries.EMPTIED, uid=uid)
        self._write(queries.EMPTY_CONTENT, [{"of": uid, "at": at} for (at,) in emptied])
        self._copy(CONTENTS, [uid, _LOWEST], uid, since)
        for query, pages in (
            (queries.DELETE_SNAPSHOTS, SNAPSHOTS),
            (queries.DELETE_PAGES, PAGES),
        ):
            self._write(query, [{"uid": uid}])
            self._copy(pages, [uid, _LOWEST], uid)
        if since == _LOWEST or (emptied and self._last_redaction(uid) > since):
            self._replace_index_rows(uid)

    def _last_redaction(self, uid: bytes) -> int:
        newest = {"kind": "redact", "version": _HIGHEST, "limit": 1}
        rows = self._source.rows(queries.EVENTS_OF_KIND, uid=uid, **newest)
        return rows[0][0] if rows and isinstance(rows[0][0], int) else _HIGHEST

    def _index_end(self, index: Index) -> int:
        """Returns the position after which the target lacks an index's rows."""
        end = self._target.read(index.position)
        if end <= index.position(self._source):
            return end
        self._write(index.table.delete_all, [{}])  # The source is rebuilding it.
        return 0

    def _replace_index_rows(self, uid: bytes) -> None:
        """Copies a session's rows again, as a destruction changes them where they are."""

        def page(index: Index, after: int, limit: int) -> list[Row]:
            bounds = {"after": after, "last": self._index_ends[index], "limit": limit}
            return self._source.rows(index.table.page_of_session, uid=uid, **bounds)

        for index in self._index_ends:
            table = index.table
            self._write(table.delete_session, [{"uid": uid}])
            for rows in paging.keyset(partial(page, index), _LOWEST, paging.ROWS):
                self._write(table.put, _named(table.pages.columns, [row[1:] for row in rows]))

    def _copy(
        self, pages: TablePages, after: Sequence[Any], last: Any, since: int = _LOWEST
    ) -> None:
        """Copies the rows after a key, for as long as the key's first part is at most `last`."""
        while True:
            start = {f"after_{name}": each for name, each in zip(pages.key, after, strict=True)}
            start["since"] = since
            sizes = self._source.rows(pages.sizes, last=last, limit=paging.ROWS, **start)
            if not sizes:
                return
            fitting = [n for n in accumulate(row[0] for row in sizes) if n <= paging.BYTES]
            after = sizes[max(len(fitting) - 1, 0)][1:]
            until = {f"until_{name}": each for name, each in zip(pages.key, after, strict=True)}
            rows = self._source.rows(pages.rows, **start, **until)
            self._bytes += max(fitting, default=paging.BYTES)
            self._write(pages.insert, _named(pages.columns, rows))
            if pages is EVENTS:
                self._tick(len(rows))
            if len(fitting) == len(sizes) < paging.ROWS:
                return

    def _attestations(self) -> None:
        """Copies the new attestations, or all if a slow witness's row has landed behind them."""
        for start in (*self._held(ATTESTATIONS.last), (_LOWEST, b"")):
            self._copy(ATTESTATIONS, start, _HIGHEST)
            self._flush()
            if self._held(attestation_queries.COUNT) == self._source.rows(
                attestation_queries.COUNT
            ):
                return

    def _checkpoint(self) -> None:
        def job(transaction: Transaction) -> None:
            transaction.write(audit_queries.DELETE_CHECKPOINT, [{}])
            if checkpoint:
                stored = {"size": checkpoint.size, "note": as_stored(checkpoint, transaction)}
                transaction.write(audit_queries.INSERT_CHECKPOINT, [stored])

        checkpoint = unchecked_checkpoint(self._source)
        self._target.write([], job)

    def _held(self, query: Query, **values: Any) -> list[Row]:
        return self._target.read(lambda transaction: transaction.rows(query, **values))

    def _write(self, query: Query, rows: Sequence[Values]) -> None:
        """Queues a write. Writes land in order, several to a transaction."""
        self._writes.append((query, rows))
        self._rows += len(rows)
        if self._rows >= paging.ROWS or self._bytes >= paging.BYTES:
            self._flush()

    def _flush(self) -> None:
        def job(transaction: Transaction) -> None:
            for query, rows in writes:
                transaction.write(query, rows)

        writes, self._writes, self._rows, self._bytes = self._writes, [], 0, 0
        self._target.write([], job)


def _named(columns: Sequence[str], rows: Sequence[Row]) -> list[Values]:
    return [dict(zip(columns, row, strict=True)) for row in rows]
