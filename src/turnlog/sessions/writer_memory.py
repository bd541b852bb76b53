"""Keeps a writer that outlasts a redaction from storing the destroyed text again."""

import threading
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from turnlog.format import items
from turnlog.items import texts_of
from turnlog.items.cuts import Cuts
from turnlog.log.details import edited
from turnlog.log.log import Details, Log

_DETAILS_KEPT = 64 * 2**20  # bytes. Those that a writer still uses are read again at each step.


class _Destroyed(NamedTuple):
    cuts: Cuts
    items: dict[bytes, bytes]  # each item that the writer knows, and what it is now


class WriterMemory:
    """What one run of an agent or a graph has read from a session, or written to it.

    A job whose log has this as its `memory` notes all content here, and appends nothing that a
    redaction has taken out of that content since.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()  # A run's jobs may overlap.
        self._queued: deque[tuple[bytes, int, Iterable[tuple[int, bytes]]]] = deque()
        self._begin(b"", 0)

    def _begin(self, uid: bytes, redactions: int) -> None:
        self._uid = uid
        self._redactions = redactions  # The contents are known to be past so many.
        self._items: dict[int, bytes] = {}
        self._details: dict[int, bytes] = {}  # the last used last
        self._details_bytes = 0
        self._destroyed: _Destroyed | None = None

    def note(self, log: Log, contents: Iterable[tuple[int, bytes]]) -> None:
        """Keeps the first form in which it has met each content."""
        with self._lock:
            self._take_queued()
            self._keep(log.uid, log.head.redactions, contents)

    def queue(self, log: Log, contents: Iterable[tuple[int, bytes]]) -> bool:
        """Notes with no lock, for a caller's thread. Returns False if an earlier note is queued."""
        if self._queued:
            return False
        self._queued.append((log.uid, log.head.redactions, contents))
        return True

    def _take_queued(self) -> None:
        while self._queued:
            self._keep(*self._queued.popleft())

    def _keep(self, uid: bytes, redactions: int, contents: Iterable[tuple[int, bytes]]) -> None:
        if uid != self._uid:
            self._begin(uid, redactions)
        self._redactions = min(self._redactions, redactions)
        for content_id, data in contents:
            if content_id >= 0:
                self._items.setdefault(content_id, data)
            else:
                self._details_bytes += 0 if content_id in self._details else len(data)
                self._details[content_id] = self._details.pop(content_id, data)
        while self._details_bytes > _DETAILS_KEPT and len(self._details) > 1:
            self._details_bytes -= len(self._details.pop(next(iter(self._details))))

    def recall(self, log: Log, older: dict[int, bytes]) -> None:
        """Takes the forms in which the writer had these items before it first met the session."""
        self.note(log, ())
        with self._lock:
            self._items |= older
            self._redactions = 0

    def items(self, log: Log, given: Sequence[bytes]) -> Sequence[bytes]:
        """Returns the items without the destroyed text."""
        if not (destroyed := self._catch_up(log)):
            return given

        def cut(data: bytes) -> bytes:
            new = destroyed.cuts.item(old := items.decode(data))
            return data if new == old else items.encode(new, "An item")

        return [destroyed.items.get(each) or cut(each) for each in given]

    def details(self, log: Log, kind: str, given: Details) -> Details:
        """Returns the details of an event without the destroyed text."""
        if not (destroyed := self._catch_up(log)):
            return given
        plain = items.decode(items.encode(given, "The event's details"))
        return edited(kind, plain, destroyed.cuts.item, destroyed.cuts.data)

    def _catch_up(self, log: Log) -> _Destroyed | None:
        with self._lock:
            self._take_queued()
            if log.uid != self._uid:
                return None
            if log.head.redactions == self._redactions:
                return self._destroyed
            old = self._items | self._details
        replaced = log.replacements(list(old))
        ids = [each for each in old if each in replaced]
        now = old | dict(zip(ids, log.contents(ids, keep=False), strict=True))
        destroyed = None
        if changes := [(old[each], now[each]) for each in ids if old[each] != now[each]]:
            decoded = ((items.decode(before), items.decode(after)) for before, after in changes)
            cuts = Cuts(decoded, set(texts_of(items.decode_items([*now.values()]))))
            stored = {data: data for each, data in now.items() if each >= 0}
            destroyed = _Destroyed(cuts, dict(changes) | stored)
        with self._lock:
            self._redactions, self._destroyed = log.head.redactions, destroyed
        return destroyed
