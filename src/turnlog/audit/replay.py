"""Checks one session's log from its first event, trusting no projection and stopping at nothing."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from turnlog.errors import TamperError, what_is_wrong
from turnlog.history import records
from turnlog.history.log import EVENTS_AT_ONCE, batches
from turnlog.keys.data_key import DataKey, describe_content
from turnlog.keys.keyring import Keyring
from turnlog.model import events, items
from turnlog.model.events import Header, StoredEvent, details_id
from turnlog.model.head import Head, apply, has_snapshot
from turnlog.model.spans import Page
from turnlog.storage import audit_queries as queries
from turnlog.storage.query import Query, Row
from turnlog.storage.read_ahead import Reader

_MAX_PROBLEMS = 100  # in one session


class Scope(NamedTuple):
    """With no keyring, only what anyone can check is checked."""

    transaction: Reader
    store_id: bytes
    keyring: Keyring | None


class Step(NamedTuple):
    """What a batch of events adds to the projections."""

    events: int
    snapshots: list[Head]
    pages: dict[int, bytes]


class Replay:
    def __init__(self, scope: Scope, uid: bytes) -> None:
        self.scope = scope
        self.uid = uid
        self.problems: list[tuple[int | None, str]] = []
        self.head = Head()
        self.whole = True  # Every event so far is sound, so `head` can be relied on.
        self.first: Header | None = None
        self.last: Header | None = None
        self.sealed = 0
        self.last_destruction = 0
        self.acts: list[StoredEvent] = []  # of the admin log, on sessions
        self.session_row: Row | None = None
        self._key: DataKey | None = None
        self._pages: dict[int, bytes] = {}
        self._absent: dict[int, int] = {}  # emptied contents, with the version that stored each
        self._destroyed: dict[int, int] = {}  # with the version that destroyed each
        self._last_version = 0
        self._previous: bytes | None = b""
        self._content_rows = 0

    def problem(self, version: int | None, what: str) -> None:
        if len(self.problems) < _MAX_PROBLEMS:
            self.problems.append((version, what))

    def rows(self, query: Query, **values: object) -> list[Row]:
        return self.scope.transaction.rows(query, uid=self.uid, **values)

    def run(self, counts: Row, on_step: Callable[[Step], None]) -> None:
        """`counts` is a row of `COUNTS`."""
        try:
            self._open()
            seen = 0
            for rows in self._pages_of_events():
                batch = [event for row in rows if (event := self._check_event(row))]
                self._check_contents(batch)
                on_step(self._project(batch, len(rows)))
                seen += len(rows)
            self._check_ends(counts, seen)
        except TamperError as error:
            self.whole = False
            self.problem(None, what_is_wrong(error))

    def description(self) -> dict[str, Any]:
        """Empty where it cannot be read."""
        content_id = details_id(self.head.described_version)
        content_id = self.head.redactions.get(content_id, content_id)
        try:
            for _, _, ciphertext in self.rows(queries.CONTENT_ROWS, numbers=[content_id]):
                if self._key:
                    return dict(items.decode(self._key.decrypt(content_id, ciphertext)))
        except TamperError:
            pass
        return {}

    def _open(self) -> None:
        self.session_row = next(iter(self.rows(queries.SESSION_ROW)), None)
        keyring = self.scope.keyring
        if self.session_row is None:
            self.problem(None, "its row in turnlog_sessions is missing")
        elif keyring and self.session_row[3] is not None:
            try:
                self._key = keyring.data_key(self.uid, self.session_row[3])
            except TamperError:
                self.problem(None, "its data key fails authentication")

    @property
    def _keyless(self) -> bool:
        return self.session_row is not None and self.session_row[3] is None

    def _pages_of_events(self) -> Iterator[list[Row]]:
        after = 0
        while rows := self.rows(queries.EVENTS_WITH_LEAVES, after=after, limit=EVENTS_AT_ONCE):
            yield rows
            if len(rows) < EVENTS_AT_ONCE:
                return
            after = rows[-1][0]

    def _check_event(self, row: Row) -> StoredEvent | None:
        version, record, _, kind, operation, sealed_hash = row
        if not isinstance(version, int):
            self.problem(None, "an event has a version that is not a number")
            return None
        if version != self._last_version + 1:
            self._broken(self._last_version + 1, _missing(self._last_version + 1, version - 1))
        self._last_version = version
        if sealed_hash is not None:
            if self.sealed != version - 1 and self.whole:
                self.problem(self.sealed + 1, "an event is missing from the sealed tree")
            self.sealed = version
        try:
            if self.scope.keyring:
                event = records.read_event(self.scope.keyring, self.uid, row)
            else:
                digest = events.event_hash(self.scope.store_id, self.uid, version, record)
                event = StoredEvent(version, events.decode_header(record), digest)
        except (TamperError, TypeError, msgspec.DecodeError, UnicodeError):
            self._broken(version, "the event was altered, or belongs elsewhere")
            return None
        header = event.header
        if sealed_hash not in (None, event.hash):
            self._broken(version, "the event is not the one that was sealed")
        if self._previous not in (None, header.previous):
            self._broken(version, "the event does not follow the one before it")
        if (kind, operation) != (header.kind, header.operation or None):
            self.problem(version, "the event is filed under another kind or operation id")
        self._previous, self.last = event.hash, header
        if version == 1:
            self.first = header
            if self._key and self._key.commitment != header.key:
                self.problem(1, "the data key is not the one that the log began with")
        if header.target:
            self.acts.append(event)
        return event

    def _broken(self, version: int, what: str) -> None:
        self.whole, self._previous = False, None
        self.problem(version, what)

    def _check_contents(self, batch: Sequence[StoredEvent]) -> None:
        key = self._key
        if self._keyless:  # Of an erased session, only the erase event's details are left.
            batch = [event for event in batch if event.header.kind == "erase"]
            key = self.scope.keyring.audit_key(self.uid) if self.scope.keyring else None
        logged = {
            content_id: (event.version, digest)
            for event in batch
            for content_id, digest in event.digests().items()
        }
        for ids in batches(self.scope.transaction, self.uid, list(logged)):
            rows = self.rows(queries.CONTENT_ROWS, numbers=ids)
            self._content_rows += len(rows)
            sound = key is not None and _all_match(key, rows, logged)
            for content_id, filed_under, ciphertext in rows:
                version, digest = logged.pop(content_id)
                if filed_under != version:
                    self.problem(version, f"{describe_content(content_id)} names another event")
                if ciphertext is None:
                    self._absent[content_id] = version
                elif not sound and not _matches(key, content_id, ciphertext, digest):
                    self.problem(version, f"{describe_content(content_id)} was altered")
        for content_id, (version, _) in logged.items():
            self.problem(version, f"{describe_content(content_id)} is missing")

    def _project(self, batch: Sequence[StoredEvent], rows: int) -> Step:
        step = Step(rows, [], {})
        for event in batch:
            if event.header.replaced or event.header.kind == "erase":
                self.last_destruction = event.version
                for content_id in event.header.replaced:
                    self._destroyed[self.head.redactions.get(content_id, content_id)] = (
                        event.version
                    )
            try:
                self.head, pages = apply(self.head, event, self._load_pages)
            except (LookupError, ValueError):  # With no key, a forged header gets this far.
                self._broken(event.version, "the event does not apply to the list before it")
                continue
            if pages:
                self._pages.update(pages)
                step.pages.update(pages)
            if has_snapshot(event.version):
                step.snapshots.append(self.head)
        return step

    def _load_pages(self, pages: Sequence[Page]) -> list[bytes]:
        return [self._pages[page.number] for page in pages]

    def _check_ends(self, counts: Row, events_seen: int) -> None:
        _, event_rows, content_rows, *_, leaf_rows = counts
        for last_sealed, _, _ in self.rows(queries.LAST_LEAF) if leaf_rows != self.sealed else ():
            if isinstance(last_sealed, int) and last_sealed > self._last_version:
                missing = _missing(self._last_version + 1, last_sealed)
                self._broken(self._last_version + 1, f"{missing}, though sealed")
            elif self.whole:
                self.problem(None, "the sealed tree and the log do not hold the same events")
        if not events_seen and self.whole:
            self._broken(1, "it has no events")
        if event_rows != events_seen:
            self.problem(None, "it has events with versions below 1")
        if not self.whole:
            return
        if self._keyless != self.head.erased:
            had = "is there, though it was erased" if self.head.erased else "is missing, unerased"
            self.problem(self.head.version, f"its data key {had}")
        elif content_rows != self._content_rows:
            self.problem(self.head.version + 1, "it holds content that no event accounts for")
        for content_id in self._absent.keys() - self._destroyed.keys():
            self.problem(self._absent[content_id], f"{describe_content(content_id)} is missing")
        if not self._keyless:
            for content_id in self._destroyed.keys() - self._absent.keys():
                what = f"{describe_content(content_id)} is there, though it was redacted"
                self.problem(self._destroyed[content_id], what)


def _all_match(key: DataKey, rows: Sequence[Row], logged: dict[int, tuple[int, bytes]]) -> bool:
    """The usual case, in one pass."""
    ciphertexts = {row[0]: row[2] for row in rows if row[2] is not None}
    try:
        digests = key.digests(ciphertexts, key.decrypt_all(ciphertexts))
    except TamperError:
        return False
    return digests == [logged[content_id][1] for content_id in ciphertexts]


def _matches(key: DataKey | None, content_id: int, ciphertext: object, digest: bytes) -> bool:
    if not isinstance(ciphertext, bytes):
        return False
    if key is None:
        return digest.startswith(events.ciphertext_digest(ciphertext))
    try:
        one = {content_id: ciphertext}
        return [digest] == key.digests(one, key.decrypt_all(one))
    except TamperError:
        return False


def _missing(first: int, last: int) -> str:
    return "the event is missing" if first == last else f"events {first} to {last} are missing"
