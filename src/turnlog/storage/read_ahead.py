"""Answers a verification's queries about many small sessions from a few reads of them all."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Protocol

from turnlog.errors import TamperError, damaged
from turnlog.storage import audit_queries as audit
from turnlog.storage import queries
from turnlog.storage.query import Query, Row

_MAX_BYTES = 16 * 2**20
_MAX_ROWS = 50_000


class Reader(Protocol):
    def rows(self, query: Query, **values: Any) -> list[Row]: ...


class ReadAhead:
    """For the sessions `uids`, in order, on one snapshot. It passes on whatever it lacks."""

    def __init__(self, snapshot: Reader, uids: Sequence[bytes]) -> None:
        self._snapshot = snapshot
        self._counts = {uid: [0] * len(audit.SESSION_TABLES) for uid in uids}
        self._held: dict[Query, dict[bytes, list[Row]]] = {}
        bounds = {"first": uids[0], "last": uids[-1]}
        rows = size = 0
        for table, query in enumerate(audit.SIZES_IN):
            for uid, count, length in snapshot.rows(query, **bounds):
                if uid in self._counts:
                    self._counts[uid][table] = count
                rows, size = rows + count, size + (length or 0)
        if rows <= _MAX_ROWS and size <= _MAX_BYTES:
            with suppress(TamperError):  # Read one by one, the session at fault is named.
                self._held = {query: self._by_uid(query, bounds) for query in audit.IN_BULK}

    def rows(self, query: Query, **values: Any) -> list[Row]:
        uid = values.get("uid", b"")
        if query is audit.COUNTS and uid in self._counts:
            return [tuple(self._counts[uid])]
        if self._held and uid in self._counts:
            if query is queries.CONTENT_FACTS:
                return []  # Sizes only serve to bound a batch, and these are in memory already.
            if query in self._held:
                found = self._held[query][uid]
                if query is audit.CONTENT_ROWS:
                    wanted = set(values["numbers"])
                    return [row for row in found if row[0] in wanted]
                if query is not audit.EVENTS_WITH_LEAVES or (
                    values["after"] == 0 and len(found) < values["limit"]
                ):
                    return found
        return self._snapshot.rows(query, **values)

    def _by_uid(self, query: Query, bounds: dict[str, bytes]) -> dict[bytes, list[Row]]:
        """The counts say which rows are whose."""
        table, in_bulk = audit.IN_BULK[query]
        rows, place = self._snapshot.rows(in_bulk, **bounds), audit.SESSION_TABLES.index(table)
        found, start = {}, 0
        for uid, counts in self._counts.items():
            found[uid] = rows[start : (start := start + counts[place])]
        if start != len(rows):
            raise damaged("it has rows that are out of place")
        return found
