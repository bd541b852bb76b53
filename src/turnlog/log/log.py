"""One session's log as one job sees it. All that it returns is authenticated."""

import heapq
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from hmac import compare_digest
from itertools import chain, islice
from operator import attrgetter
from typing import Any, Protocol

from turnlog.errors import damaged
from turnlog.format import items, paging, replacements, spans
from turnlog.format.events import ADMIN_UID, StoredEvent, decode_header, details_id, event_hash
from turnlog.format.head import Head, decode_head
from turnlog.format.kept_actors import KeptActors
from turnlog.format.kinds import KINDS, without_text
from turnlog.format.replacements import Replacements
from turnlog.format.spans import Page, Span
from turnlog.keys.ciphers import DataKey
from turnlog.keys.keyring import MAC_BYTES, Keyring
from turnlog.log import contents
from turnlog.log.backend import Backend, SessionRef
from turnlog.log.cache import Contents
from turnlog.storage import queries
from turnlog.storage.query import Query, Row
from turnlog.storage.transaction import Transaction

Details = dict[str, Any]

HEAD, SNAPSHOT = b"head", b"snapshot"  # what a state's MAC says that it is
_DESCRIBING = ("session_id", "subject", "metadata")
_PAST_ALL = b"\xff" * 32
# Many readers stop after a few events, so the first statement fetches only so many.
_FIRST_FORWARDS, _FIRST_BACKWARDS = 32, 8


class ContentWatcher(Protocol):
    """Sees the content that a job reads and writes, and may cut text out of what it writes."""

    def note(self, log: "Log", contents: Iterable[tuple[int, bytes]]) -> None: ...

    def items(self, log: "Log", given: Sequence[bytes]) -> Sequence[bytes]: ...

    def details(self, log: "Log", kind: str, given: Details) -> Details: ...


class Log:
    """Reads one session's list, contents and events. With no `row`, it does not exist yet."""

    key: DataKey
    ref: SessionRef  # if it was found by its id
    memory: ContentWatcher | None = None  # of the run whose job this is
    damage: str | None = None  # what is wrong with the head of a log that was salvaged

    def __init__(self, backend: Backend, transaction: Transaction, row: Row | None) -> None:
        self.backend = backend
        self.keyring = backend.keyrings.latest
        self.transaction = transaction
        self.row = row
        self.uid: bytes = row[0] if row else b""
        self.head = _EMPTY
        self.known: Contents = {}  # shared with the cache, so only read here
        self.fresh: Contents = {}  # what this job decrypted or wrote
        self.ancestors: tuple[bytes, ...] = ()
        self._unfolded: tuple[object, Replacements] = None, {}

    def spans(self, start: int, stop: int, head: Head | None = None) -> list[Span]:
        load = self.load_pages
        return spans.flatten(spans.cut((head or self.head).parts, start, stop, load), load)

    def ids(self, start: int, stop: int, head: Head | None = None) -> list[int]:
        return spans.ids(self.spans(start, stop, head))

    def all_ids(self, head: Head) -> list[int]:
        return self.ids(0, head.count, head)

    def origins(self, ids: Sequence[int]) -> list[StoredEvent]:
        """Returns, for each item, the event that stored it."""
        if not ids:
            return []
        versions = contents.versions(self.transaction, self.uid, ids)
        rows = self.rows(queries.EVENTS_AMONG, numbers=set(versions.values()))
        events = {row[0]: self._checked(row) for row in rows}
        found = []
        for item_id in ids:
            event = events.get(versions.get(item_id))
            if event is None or item_id not in event.item_ids:
                raise damaged(f"item {item_id} is missing or names the wrong event", self.uid)
            found.append(event)
        return found

    def contents(self, ids: Sequence[int], *, keep: bool = True) -> list[bytes]:
        """Returns the plaintexts of `ids`, in that order. `keep` lets them into the cache."""
        found = self._contents(ids, keep)
        if self.memory and ids:
            self.memory.note(self, zip(ids, found, strict=True))
        return found

    def without_destroyed_text(self, given: Sequence[bytes]) -> Sequence[bytes]:
        """Returns the items as `append` would store them, for a writer that first looks for equal
        ones.
        """
        return self.memory.items(self, given) if self.memory else given

    def _contents(self, ids: Sequence[int], keep: bool) -> list[bytes]:
        known = self.known
        try:
            return list(map(known.__getitem__, ids))
        except KeyError:
            pass
        found = self.fresh if keep else {}
        missing = ids
        if known or found:
            missing = [each for each in ids if each not in known and each not in found]
        replaced = self.replacements(missing)
        stored_ids = [replaced.get(each, each) for each in missing] if replaced else missing
        plaintexts = list(
            self.key.decrypt_all(contents.get(self.transaction, self.uid, stored_ids)).values()
        )
        found.update(zip(missing, plaintexts, strict=True))
        if len(missing) == len(ids):
            return plaintexts
        return [found.get(content_id) or known[content_id] for content_id in ids]

    def replacements(self, ids: Sequence[int] | None = None) -> Replacements:
        """Returns the id that stands in for each redacted one, at least for those among `ids`."""
        pages = self.head.replacement_pages
        if pages and ids is not None:
            lowest, highest = min(ids, default=1), max(ids, default=0)
            pages = [page for page in pages if page.lowest <= highest and lowest <= page.highest]
        if not pages:
            return self.head.recent_replacements
        if self._unfolded[0] != (pages, self.head.hash):
            found = replacements.unfold(self.head.recent_replacements, pages, self.load_pages)
            self._unfolded = (pages, self.head.hash), found
        return self._unfolded[1]

    def holds_items(
        self,
        ids: Sequence[int],
        given: Sequence[bytes],
        through: Callable[[bytes], bytes] = lambda stored: stored,
    ) -> bool:
        """True if `ids`, put `through` a mask, are these items. A redacted one passes for any."""
        replaced = self.replacements(ids)
        return len(ids) == len(given) and all(
            item_id in replaced or items.same_item(through(stored), item)
            for item_id, stored, item in zip(
                ids, self.contents(ids, keep=False), given, strict=True
            )
        )

    def load_pages(self, pages: Sequence[Page]) -> list[bytes]:
        known, fresh = self.known, self.fresh
        if missing := [p for p in pages if p.digest not in known and p.digest not in fresh]:
            numbers = [page.number for page in missing]
            stored: dict[int, object] = dict(self.rows(queries.PAGES_AMONG, numbers=numbers))
            for page in missing:
                data = stored.get(page.number)
                if not isinstance(data, bytes) or spans.page_digest(data) != page.digest:
                    raise damaged(f"page {page.number} of its list is missing or altered", self.uid)
                fresh[page.digest] = data
        return [fresh.get(page.digest) or known[page.digest] for page in pages]

    def events(
        self,
        after: int | Head = 0,
        until: int | Head | None = None,
        *,
        kinds: Collection[str] = (),
        newest_first: bool = False,
        limit: int | None = None,
    ) -> Iterator[StoredEvent]:
        """Yields the events after one version and up to another, which defaults to the newest.

        Each event is chained to its neighbour, so none can be left out unseen. Between two heads,
        rare kinds come from an index instead, and are held to the heads' counts. That proves them
        complete only if all are read, so with `newest_first` a forged index can hide the newest.
        """
        start, end = after or _EMPTY, self.head if until is None else until
        found: Iterator[StoredEvent]
        if isinstance(start, Head) and isinstance(end, Head) and _are_indexed(kinds):
            size = min(limit or paging.ROWS, _FIRST_BACKWARDS) if newest_first else paging.ROWS
            of_each = (self._of_kind(kind, start, end, size) for kind in kinds)
            found = heapq.merge(*of_each, key=_VERSION, reverse=True)
            return islice(found if newest_first else reversed([*found]), limit)
        first = (start.version if isinstance(start, Head) else start) + 1
        last = end.version if isinstance(end, Head) else end
        versions = range(first, last + 1)[:: -1 if newest_first else 1][: None if kinds else limit]
        previous = start.hash if isinstance(start, Head) and not newest_first else None
        found = self._chained(versions, previous)
        return islice((e for e in found if e.header.kind in kinds), limit) if kinds else found

    def events_at(self, versions: Sequence[int]) -> list[StoredEvent]:
        """Returns the events that an index or another event has named, in that order."""
        if not all(isinstance(each, int) and each <= self.head.version for each in versions):
            raise damaged("an event is filed under a version that its log lacks", self.uid)
        rows = self.rows(queries.EVENTS_AMONG, numbers=versions) if versions else []
        found = {row[0]: self._checked(row) for row in rows}
        if missing := set(versions).difference(found):
            raise damaged(f"event {min(missing)} is missing", self.uid)
        return [found[version] for version in versions]

    def events_filed_under(self, prefix: bytes, limit: int = 2**62) -> list[StoredEvent]:
        """Returns the events whose `operation` begins with `prefix`, in the order of that field."""
        bounds = {"low": prefix, "high": prefix + _PAST_ALL, "limit": limit}
        rows = self.rows(queries.EVENTS_BY_OPERATION, **bounds) if self.row else ()
        found = list(map(self._checked, rows))
        for event in found:
            if not event.header.operation.startswith(prefix):
                raise damaged(f"event {event.version} is filed under another operation", self.uid)
        # A read with no transaction can see what was written since it began.
        return [event for event in found if event.version <= self.head.version]

    def versions(self, kind: str) -> list[int]:
        """Lists the versions of a rare kind's events, to choose some without reading them all.

        Only their number is checked, so whoever reads one of them checks its kind.
        """
        count = self.head.counts.get(kind, 0)
        rows = self.rows(
            queries.VERSIONS_OF_KIND, kind=kind, version=self.head.version, limit=count
        )
        if len(rows) != count or not all(isinstance(version, int) for (version,) in rows):
            raise damaged(f"its {kind} events are not those that its head counts", self.uid)
        return [version for (version,) in reversed(rows)]

    def event(self, version: int) -> StoredEvent:
        return next(self.events(version - 1, version))

    def holds_event(self, version: int, digest: bytes) -> bool:
        return 1 <= version <= self.head.version and self.event(version).hash == digest

    def follows(self, event: StoredEvent) -> bool:
        """True if the head is that of this event, or of a later one in the same history.

        A run asks at each write, so a yes is cached. Unlike `holds_event`, it may check no row.
        """
        fact = event.version, event.hash
        if fact not in self.known and fact not in self.fresh:
            if event.hash != self.head.hash and not self.holds_event(*fact):
                return False
            self.fresh[fact] = b""
        return True

    def descends_from(self, earlier: Head) -> bool:
        """True if ids mean what they did at `earlier`. A restore or a failover can end that."""
        if earlier.version >= self.head.version:
            return earlier.hash == self.head.hash
        return not earlier.version or self.holds_event(earlier.version, earlier.hash)

    def _chained(self, versions: range, link: bytes | None) -> Iterator[StoredEvent]:
        """Reads consecutive events in either direction. `link` is the hash that joins the first."""
        step = versions.step
        size = min(_FIRST_FORWARDS if step > 0 else _FIRST_BACKWARDS, paging.ROWS)
        while batch := versions[:size]:
            first, last = sorted((batch[0], batch[-1]))
            rows = {row[0]: row for row in self.rows(queries.EVENT_RANGE, first=first, last=last)}
            for version in batch:
                if version not in rows:
                    raise damaged(f"event {version} is missing", self.uid)
                event = self._checked(rows[version])
                near, far = (event.header.previous, event.hash)[::step]
                if link not in (None, near):
                    later = version + (step < 0)
                    raise damaged(f"event {later} does not follow the one before it", self.uid)
                link = far
                yield event
            versions, size = versions[size:], min(4 * size, paging.ROWS)

    def _of_kind(self, kind: str, start: Head, end: Head, size: int) -> Iterator[StoredEvent]:
        """Reads the events of one kind between two heads from the index, newest first."""
        left, newest = end.counts.get(kind, 0) - start.counts.get(kind, 0), end.version
        while left > 0:
            size = min(size, left)
            rows = self.rows(queries.EVENTS_OF_KIND, kind=kind, version=newest, limit=size)
            for row in chain(rows, [None] * (size - len(rows))):
                event = row and self._checked(row)
                is_next = event and start.version < event.version <= newest
                if not (event and is_next and event.header.kind == kind):
                    raise damaged(f"its {kind} events are not those that its head counts", self.uid)
                newest = event.version - 1
                yield event
            left, size = left - size, min(4 * size, paging.ROWS)

    def _checked(self, row: Row) -> StoredEvent:
        event = authentic_event(self.keyring, self.uid, row)
        if event.version == self.head.version and event.hash != self.head.hash:
            raise damaged(f"event {event.version} is not the one that its head names", self.uid)
        return event

    def replacement_ids(self) -> set[int]:
        """Returns the ids that redactions took for storage. They are in no list."""
        events = self.events(kinds=["redact"]) if self.head.redactions else ()
        return {each for event in events for each in event.item_ids}

    def details(self, events: Sequence[StoredEvent]) -> list[dict[str, Any]]:
        """Returns the events' details.

        An erased session has only those of its erasure, and the actors that it kept.
        """
        first = self.head.version if self.head.erased else 1
        ids = [details_id(e.version) for e in events if e.header.details and e.version >= first]
        found = dict(zip(ids, items.decode_items(self.contents(ids, keep=False)), strict=True))
        if self.head.erased and self.event(first).header.details:
            kept = KeptActors(self.details_at(first).get("kept_actors", ()))
            return [found.get(details_id(e.version)) or kept.details(e.version) for e in events]
        if self.uid == ADMIN_UID and (redacted := self.backend.missing.redacted_acts):
            for event in events:
                if event.version in redacted and (at := details_id(event.version)) in found:
                    found[at] = without_text(event.header.kind, found[at])
                    if event.version in self.backend.missing.unnamed_acts:
                        found[at].pop("subject", None)
        return [found.get(details_id(event.version), {}) for event in events]

    def details_at(self, version: int) -> dict[str, Any]:
        """Returns the details of an event that is known to have some, through the cache."""
        details: dict[str, Any] = items.decode(self.contents([details_id(version)])[0])
        return details

    def description(self) -> dict[str, Any]:
        """Returns the session's id, subject and metadata."""
        if self.head.erased:
            return {}
        return description(self.uid, self.details_at(self.head.described_version))

    def rows(self, query: Query, **values: Any) -> list[Row]:
        return self.transaction.rows(query, uid=self.uid, **values)


def description(uid: bytes, details: dict[str, Any]) -> dict[str, Any]:
    """Picks the id, subject and metadata out of details.

    The admin log has no subject, though its first act may name one.
    """
    keys = ["session_id"] if uid == ADMIN_UID else _DESCRIBING
    return {key: details[key] for key in keys if key in details}


def authentic_event(keyring: Keyring, uid: bytes, row: Row) -> StoredEvent:
    """Decodes an event's row, or raises if it fails its MAC."""
    version, record, mac = row[:3]
    if isinstance(version, int) and isinstance(record, bytes):
        digest = event_hash(keyring.store_id, uid, version, record)
        if isinstance(mac, bytes) and compare_digest(mac, keyring.event_mac(digest)):
            return StoredEvent(version, decode_header(record), digest, record)
    raise damaged(f"event {version if isinstance(version, int) else '?'} fails its MAC", uid)


def authentic_state(keyring: Keyring, domain: bytes, uid: bytes, state: Any) -> Head | None:
    """Decodes a stored head or snapshot. None if it fails its MAC."""
    if isinstance(state, bytes):
        data = state[MAC_BYTES:]
        if keyring.is_authentic(state[:MAC_BYTES], domain, uid, data):
            return decode_head(data)
    return None


def _are_indexed(kinds: Collection[str]) -> bool:
    return bool(kinds) and all(KINDS[kind].indexed for kind in kinds)


_EMPTY = Head()
_VERSION = attrgetter("version")
