"""One session's log as one job sees it. All that it returns is authenticated."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from turnlog.errors import damaged
from turnlog.format import items, replacements, spans
from turnlog.format.events import ADMIN_UID, StoredEvent, details_id
from turnlog.format.head import Head
from turnlog.format.kept_actors import KeptActors
from turnlog.format.replacements import Replacements
from turnlog.format.spans import Page, Span
from turnlog.keys.data_key import DataKey, describe_content
from turnlog.log import records
from turnlog.log.backend import Backend
from turnlog.log.cache import Contents
from turnlog.log.refs import SessionRef
from turnlog.storage import queries
from turnlog.storage.query import Query, Row
from turnlog.storage.transaction import Reader, Transaction

if TYPE_CHECKING:
    from turnlog.log.writer_memory import WriterMemory

EVENTS_AT_ONCE = 500

_DESCRIBING = ("session_id", "subject", "metadata")
_BATCH_CONTENTS = 2000
_BATCH_BYTES = 8 * 2**20


class Log:
    """With no `row`, it is the empty log of a session that does not exist yet."""

    key: DataKey
    ref: SessionRef  # if it was found by its id
    memory: "WriterMemory | None" = None  # of the run whose job this is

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
        """For each item, the event that stored it."""
        if not ids:
            return []
        facts = self.rows(queries.CONTENT_FACTS, numbers=ids)
        versions = {item_id: version for item_id, version, _ in facts if isinstance(version, int)}
        rows = self.rows(queries.EVENTS_AMONG, numbers=set(versions.values()))
        events = {row[0]: records.read_event(self.keyring, self.uid, row) for row in rows}
        found = []
        for item_id in ids:
            event = events.get(versions.get(item_id))
            if event is None or item_id not in event.item_ids:
                raise damaged(f"item {item_id} is missing or names the wrong event", self.uid)
            found.append(event)
        return found

    def contents(self, ids: Sequence[int], *, keep: bool = True) -> list[bytes]:
        """The plaintexts of `ids`, in that order. `keep` lets them into the cache."""
        found = self._contents(ids, keep)
        if self.memory and ids:
            self.memory.note(self, zip(ids, found, strict=True))
        return found

    def without_destroyed_text(self, given: Sequence[bytes]) -> Sequence[bytes]:
        """The items as `append` would store them, for a writer that first looks for equal ones."""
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
        plaintexts = list(self.key.decrypt_all(self.ciphertexts(stored_ids)).values())
        found.update(zip(missing, plaintexts, strict=True))
        if len(missing) == len(ids):
            return plaintexts
        return [found.get(content_id) or known[content_id] for content_id in ids]

    def replacements(self, ids: Sequence[int] | None = None) -> Replacements:
        """The id that stands in for each redacted one, at least for those among `ids`."""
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

    def holds_items(self, ids: Sequence[int], given: Sequence[bytes]) -> bool:
        """Whether `ids` are these items. One that was redacted can no longer be told apart."""
        replaced = self.replacements(ids)
        return len(ids) == len(given) and all(
            item_id in replaced or items.same_item(stored, item)
            for item_id, stored, item in zip(
                ids, self.contents(ids, keep=False), given, strict=True
            )
        )

    def ciphertexts(self, ids: Sequence[int]) -> dict[int, bytes]:
        if not ids:
            return {}
        first, last = min(ids), max(ids)
        if last - first + 1 == len(ids):
            rows = self.rows(queries.CONTENT_RANGE, first=first, last=last)
        else:
            rows = self.rows(queries.CONTENTS_AMONG, numbers=ids)
        found: dict[int, bytes] = dict(rows)
        if list(found) == ids:
            return found
        try:
            return {content_id: found[content_id] for content_id in ids}
        except KeyError as error:
            raise damaged(f"{describe_content(error.args[0])} is missing", self.uid) from None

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
        self, first: int, last: int, previous: bytes | None = None, at_once: int = EVENTS_AT_ONCE
    ) -> Iterator[StoredEvent]:
        """Versions `first` to `last`, chained to the hash `previous` where that is known."""
        for start in range(first, last + 1, at_once):
            versions = range(start, min(start + at_once, last + 1))
            rows = iter(self.rows(queries.EVENT_RANGE, first=start, last=versions[-1]))
            for version in versions:
                row = next(rows, None)
                if row is None or row[0] != version:
                    raise damaged(f"event {version} is missing", self.uid)
                event = records.read_event(self.keyring, self.uid, row)
                if previous not in (None, event.header.previous):
                    raise damaged(f"event {version} does not follow the one before it", self.uid)
                if version == self.head.version and event.hash != self.head.hash:
                    raise damaged(f"event {version} is not the one that its head names", self.uid)
                previous = event.hash
                yield event

    def holds_event(self, version: int, digest: bytes) -> bool:
        is_there = 1 <= version <= self.head.version
        return is_there and next(self.events(version, version)).hash == digest

    def events_at(self, versions: Sequence[int]) -> list[StoredEvent]:
        """In that order."""
        if not all(isinstance(each, int) and each <= self.head.version for each in versions):
            raise damaged("an event is filed under a version that its log lacks", self.uid)
        rows = self.rows(queries.EVENTS_AMONG, numbers=versions) if versions else []
        found = {row[0]: records.read_event(self.keyring, self.uid, row) for row in rows}
        if missing := set(versions).difference(found):
            raise damaged(f"event {min(missing)} is missing", self.uid)
        return [found[version] for version in versions]

    def events_of_kind(self, kind: str, head: Head | None = None) -> list[StoredEvent]:
        """Not for the common kinds. The head's count shows that none is left out."""
        head = head or self.head
        if not (count := head.counts.get(kind)):
            return []
        rows = self.rows(queries.EVENTS_OF_KIND, kind=kind, version=head.version)
        events = [records.read_event(self.keyring, self.uid, row) for row in rows]
        if [event.header.kind for event in events] != [kind] * count:
            raise damaged(f"its {kind} events are not those that its head counts", self.uid)
        return events

    def versions_of_kind(self, kind: str) -> list[int]:
        """As `events_of_kind`, with no event read. Whoever reads one checks its kind."""
        count = self.head.counts.get(kind, 0)
        values = {"kind": kind, "version": self.head.version, "limit": count + 1}
        versions = [version for (version,) in self.rows(queries.VERSIONS_OF_KIND, **values)]
        if len(versions) != count or not all(isinstance(each, int) for each in versions):
            raise damaged(f"its {kind} events are not those that its head counts", self.uid)
        return versions[::-1]

    def replacement_ids(self) -> set[int]:
        """Redaction took these ids for storage. They are in no list."""
        return {each for event in self.events_of_kind("redact") for each in event.item_ids}

    def details(self, events: Sequence[StoredEvent]) -> list[dict[str, Any]]:
        """Of an erased session, only the erase event has any left, and the actors it kept."""
        first = self.head.version if self.head.erased else 1
        ids = [details_id(e.version) for e in events if e.header.details and e.version >= first]
        found = dict(zip(ids, items.decode_items(self.contents(ids, keep=False)), strict=True))
        if self.head.erased and next(self.events(first, first)).header.details:
            kept = KeptActors(self.details_at(first).get("kept_actors", ()))
            return [found.get(details_id(e.version)) or kept.details(e.version) for e in events]
        return [found.get(details_id(event.version), {}) for event in events]

    def details_at(self, version: int) -> dict[str, Any]:
        """Of an event that is known to have some. They go into the cache."""
        details: dict[str, Any] = items.decode(self.contents([details_id(version)])[0])
        return details

    def description(self) -> dict[str, Any]:
        """The session's id, subject and metadata."""
        if self.head.erased:
            return {}
        return description(self.uid, self.details_at(self.head.described_version))

    def rows(self, query: Query, **values: Any) -> list[Row]:
        return self.transaction.rows(query, uid=self.uid, **values)


def description(uid: bytes, details: dict[str, Any]) -> dict[str, Any]:
    """The admin log is nobody's, though its first act may name a subject."""
    keys = ["session_id"] if uid == ADMIN_UID else _DESCRIBING
    return {key: details[key] for key in keys if key in details}


def batches(transaction: Reader, uid: bytes, ids: Sequence[int]) -> Iterator[list[int]]:
    """`ids` in runs whose contents are small enough to hold in memory."""
    for start in range(0, len(ids), _BATCH_CONTENTS):
        run = ids[start : start + _BATCH_CONTENTS]
        rows = transaction.rows(queries.CONTENT_FACTS, uid=uid, numbers=run)
        sizes = {content_id: size or 0 for content_id, _, size in rows}
        batch: list[int] = []
        total = 0
        for content_id in run:
            if total > _BATCH_BYTES:
                yield batch
                batch, total = [], 0
            batch.append(content_id)
            total += sizes.get(content_id, 0)
        yield batch


_EMPTY = Head()
