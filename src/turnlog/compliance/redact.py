"""Redaction empties ciphertexts, and stores replacements that stand for them in every version.

The session is searched in short reads, with no lock held. Only the result is written under one.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import partial
from typing import Any

from msgspec.structs import replace

from turnlog.audit.seal import seal_destruction
from turnlog.compliance.guards import Act, Guard, RefusedError, note_refusal
from turnlog.families import Redactor, blank, editing, has_serialized_part, is_opaque_summary
from turnlog.families.display import speaker_and_text
from turnlog.format import items, spans
from turnlog.format.events import StoredEvent, details_id
from turnlog.format.head import Head
from turnlog.format.kinds import KEYED_KINDS, RECORD_KINDS
from turnlog.log.append import Draft
from turnlog.log.backend import Backend
from turnlog.log.details import Details, edited, serialized_in, settled, with_details
from turnlog.log.find import find_log
from turnlog.log.fork import forks_of
from turnlog.log.log import EVENTS_AT_ONCE, Log
from turnlog.log.refs import SessionRef
from turnlog.log.short_reads import Read, decoded_contents
from turnlog.log.write import Terms, record
from turnlog.results import Redaction
from turnlog.runs.copies import Copies, without_quotations
from turnlog.storage import locks, queries
from turnlog.storage.transaction import Transaction

_IDS_AT_ONCE = 2000
# After so many passes, a few items that were added since the last are searched under the lock.
# A busy session could otherwise keep a redaction from ever ending.
_FREE_PASSES, _FEW = 3, 200


class _RedactedMeanwhileError(Exception):
    pass


class Search:
    """What is to be replaced, up to `head`. Each pass takes in what was stored since the last."""

    def __init__(self, replacement: str) -> None:
        self.replacement = replacement
        self.uid, self.head = b"", Head()
        self.changes: dict[int, bytes] = {}
        self.summaries: dict[int, Any] = {}  # encrypted ones, which cannot be searched
        self.summary_copies: dict[int, bytes] = {}  # records that hold one, with it blanked
        self.serialized: list[int] = []  # items and details with a part that cannot be searched

    def copy(self) -> "Search":
        other = copy(self)
        other.changes, other.summaries = dict(self.changes), dict(self.summaries)
        other.summary_copies = dict(self.summary_copies)
        other.serialized = list(self.serialized)
        return other

    def advance(self, read: Read) -> None:
        uid, head = read(lambda log: (log.uid, log.head))
        if self.head.version:
            read(self.check)
        earlier, self.uid, self.head = self.head, uid, head

        def checked(job: Callable[[Log], Any]) -> Any:
            return read(lambda log: job(self.check(log)))

        replacements = checked(Log.replacement_ids)
        ids = [each for each in range(earlier.next_id, head.next_id) if each not in replacements]
        self._search(checked, ids, range(earlier.version + 1, head.version + 1))

    def check(self, log: Log) -> Log:
        if (log.uid, log.head.redactions) != (self.uid, self.head.redactions):
            raise _RedactedMeanwhileError
        return log

    def with_summaries(self, log: Log) -> dict[int, bytes]:
        """An encrypted summary that was stored with a changed item, or after it, may hold it."""
        changed = [each for each in self.changes if each >= 0]
        earliest = log.origins([min(changed)])[0].item_ids.start if changed else self.head.next_id
        summaries = {
            each: encode_redacted(blank(item, self.replacement))
            for each, item in self.summaries.items()
            if each >= earliest
        }
        return self.changes | summaries | (self.summary_copies if summaries else {})

    def unsearched(self, log: Log, changes: dict[int, bytes]) -> list[int]:
        return []

    def permitted(
        self, guard: Guard, log: Log, changes: dict[int, bytes]
    ) -> tuple[dict[int, bytes], Details]:
        """The changes that may be made, and details for their event."""
        return changes, guard.check(log)

    def _search(self, read: Read, ids: Sequence[int], versions: range) -> None:
        raise NotImplementedError

    def _rewrite(self, read: Read, ids: Sequence[int], rewrite: Callable[[int, Any], Any]) -> None:
        for content_id, value in _contents(read, ids):
            if content_id >= 0 and is_opaque_summary(value):
                self.summaries[content_id] = value
            if content_id >= 0 and has_serialized_part(value):
                self.serialized.append(content_id)
            if (rewritten := rewrite(content_id, value)) != value:
                self.changes[content_id] = encode_redacted(rewritten)

    def _rewrite_details(
        self, read: Read, versions: range, rewrite: Callable[[str, int, Details], Details]
    ) -> None:
        def without_summary(item: Any) -> Any:
            return blank(item, self.replacement) if is_opaque_summary(item) else item

        for event, details in _details(read, versions):
            kind, content_id = event.header.kind, details_id(event.version)
            if any(map(has_serialized_part, serialized_in(kind, details))):
                self.serialized.append(content_id)
            if (new := rewrite(kind, event.version, details)) != details:
                self.changes[content_id] = encode_redacted(new)
            if (blanked := edited(kind, new, without_summary, lambda data: data)) != new:
                self.summary_copies[content_id] = encode_redacted(blanked)


class TextSearch(Search):
    def __init__(self, redactor: Redactor, replacement: str) -> None:
        super().__init__(replacement)
        self._redactor = redactor

    def unsearched(self, log: Log, changes: dict[int, bytes]) -> list[int]:
        made_here = {each for event in log.events_of_kind("compact") for each in event.item_ids}
        foreign = [each for each in self.summaries if each not in changes and each not in made_here]
        return foreign + self.serialized

    def _search(self, read: Read, ids: Sequence[int], versions: range) -> None:
        self._rewrite(read, ids, lambda _, item: self._redactor.item(item))
        item, data = self._redactor.item, self._redactor.data
        self._rewrite_details(read, versions, lambda kind, _, old: edited(kind, old, item, data))


class _DetailsSearch(Search):
    """For all that users wrote in one event's details, or only for its serialized values."""

    def __init__(self, version: int, replacement: str) -> None:
        super().__init__(replacement)
        self._version = version

    def _search(self, read: Read, ids: Sequence[int], versions: range) -> None:
        def emptied(value: Any) -> Any:
            return self.replacement if isinstance(value, str) else value and type(value)()

        def rewrite(kind: str, _: int, old: Details) -> Details:
            # A program goes on from the values beside them, and a text redaction reaches those.
            if serialized := serialized_in(kind, old):
                return old | {"serialized": list(map(item, serialized))}
            return edited(kind, old, item, emptied)

        if self._version >= versions.stop:
            raise ValueError(f"The session has no event {self._version}. Take the id from a Match.")
        item = partial(blank, replacement=self.replacement)
        only = range(max(self._version, versions.start), self._version + 1)
        self._rewrite_details(read, only, rewrite)


class _ItemSearch(Search):
    def __init__(self, item_id: int, replacement: str) -> None:
        super().__init__(replacement)
        self._item_id = item_id

    def _search(self, read: Read, ids: Sequence[int], versions: range) -> None:
        if versions.start == 1 and self._item_id not in ids:
            raise ValueError(
                f"The session has no item {self._item_id}. Take the id from an Entry or a Match."
            )
        compactions = read(lambda log: log.events_of_kind("compact", self.head))
        doomed = _with_copies_and_summaries(read, self._item_id, compactions)
        self._rewrite(
            read, ids, lambda each, item: blank(item, self.replacement) if each in doomed else item
        )
        if "state" in self.head.counts:
            self._search_saved_states(read, ids, versions)
        if self.head.counts.get("run"):
            since = read(partial(_start_of_its_run, min(doomed)))
            all_since = range(since, versions.stop)
            made_by = {
                item_id: call
                for _, details in _details(read, all_since)
                for item_id, call in details.get("made_by", ())
            }
            copies = Copies(dict(_contents(read, sorted(doomed))), made_by, self.replacement)

            def rewrite(kind: str, version: int, old: Details) -> Details:
                return settled(old, copies.without(version, old)) if kind in RECORD_KINDS else old

            self._rewrite_details(read, all_since, rewrite)

    def _search_saved_states(self, read: Read, ids: Sequence[int], versions: range) -> None:
        """A framework may have stored the message again, or copied its text into another value."""
        [(_, doomed)] = _contents(read, [self._item_id])
        walk = editing(without_quotations(doomed, self.replacement), self.replacement)

        def unless_a_copy(_: int, item: Any) -> Any:
            is_copy = item.get("id") and item["id"] == doomed.get("id")
            if is_copy and speaker_and_text(item) == speaker_and_text(doomed):
                return blank(item, self.replacement)
            return item

        def rewrite(kind: str, _: int, old: Details) -> Details:
            return edited(kind, old, walk.item, walk.data) if kind in KEYED_KINDS else old

        self._rewrite(read, ids, unless_a_copy)
        self._rewrite_details(read, versions, rewrite)


def redact(
    backend: Backend,
    ref: SessionRef,
    terms: Terms,
    pattern: re.Pattern[str],
    replacement: str,
    dry_run: bool,
) -> Redaction:
    redactor = Redactor(pattern, replacement)
    act = Act("redact", cleaned(terms, redactor), dry_run)
    return run_redaction(backend, ref, act, partial(TextSearch, redactor, replacement))


def cleaned(terms: Terms, redactor: Redactor) -> Terms:
    """The reason may well quote the text."""
    return replace(terms, reason=terms.reason and redactor.data(terms.reason))


def redact_item(
    backend: Backend, ref: SessionRef, terms: Terms, item_id: int, replacement: str, dry_run: bool
) -> Redaction:
    search = partial(_ItemSearch, item_id) if item_id >= 0 else partial(_DetailsSearch, -item_id)
    return run_redaction(
        backend, ref, Act("redact_item", terms, dry_run), partial(search, replacement)
    )


def run_redaction(
    backend: Backend, ref: SessionRef, act: Act, new_search: Callable[[], Search]
) -> Redaction:
    database, search, passes = backend.database, new_search(), 0
    result: Redaction | None = None

    def read(job: Callable[[Log], Any]) -> Any:
        return database.read(lambda tx: job(find_log(backend, tx, ref)))

    def commit(transaction: Transaction) -> Redaction | None:
        log = search.check(find_log(backend, transaction, ref))
        if log.head.hash != search.head.hash:
            if passes < _FREE_PASSES or log.head.next_id - search.head.next_id > _FEW:
                return None
            # On a copy, as this job may be cut short and run again.
            (whole := search.copy()).advance(lambda job: job(log))
            return _commit(act, whole, log)
        return _commit(act, search, log)

    while result is None:
        try:
            search.advance(read)
            passes += 1
            if act.dry_run or not search.changes:
                result = read(partial(_commit, act, search))
            else:
                result = database.write([ref.lookup, backend.admin.lookup, locks.INDEX], commit)
        except RefusedError as error:
            note_refusal(backend, act, error.uid, error.cause)
            raise
        except _RedactedMeanwhileError:
            search = new_search()
    if act.dry_run or not (result.items or result.events):
        return result
    return replace(result, checkpoint=seal_destruction(backend, [search.uid]))


def _commit(act: Act, search: Search, log: Log) -> Redaction:
    backend, transaction = log.backend, log.transaction
    changes = search.with_summaries(search.check(log))
    unsearched = search.unsearched(log, changes)
    if changes:
        changes, allowed = search.permitted(Guard(backend, transaction, act), log, changes)
    if changes and not act.dry_run:
        replaced = log.replacements(list(changes))
        stored_ids = [replaced.get(each, each) for each in changes]
        transaction.write(
            queries.EMPTY_CONTENT, [{"of": log.uid, "at": each} for each in stored_ids]
        )
        draft = Draft("redact", items=list(changes.values()), header={"replaced": list(changes)})
        draft.details = {"ids": sorted(each for each in changes if each >= 0), **allowed}
        record(log, act.terms, draft)
        transaction.after_commit.append(partial(backend.cache.forget, log.head.lookup))
        log.fresh, log.ancestors = {}, ()
    return Redaction(
        items=sum(each >= 0 for each in changes),
        events=sum(each < 0 for each in changes),
        version=log.head.version,
        forks=forks_of(backend, transaction, [log.uid] if log.row else []),
        unsearched=unsearched,
        dry_run=act.dry_run,
    )


def _with_copies_and_summaries(read: Read, item_id: int, events: Sequence[StoredEvent]) -> set[int]:
    compactions = [
        (event.item_ids, spans.ids(event.header.splice.removed))
        for event in events
        if event.header.splice
    ]
    # A summary may repeat a message that it covered, and then the original has to go too.
    doomed, [(_, item)] = {item_id}, _contents(read, [item_id])
    for summary, covered in reversed(compactions):
        if doomed.intersection(summary):
            said = speaker_and_text(item)
            doomed.update(
                each for each, old in _contents(read, covered) if speaker_and_text(old) == said
            )
    # And it can quote or paraphrase whatever it covered.
    for summary, covered in compactions:
        if doomed.intersection(covered):
            doomed.update(summary)
    return doomed


def _start_of_its_run(item_id: int, log: Log) -> int:
    """No earlier record can hold a copy of the item."""
    stored = log.origins([item_id])[0].version
    return max((each for each in log.versions_of_kind("run") if each < stored), default=stored)


def _details(read: Read, versions: range) -> Iterator[tuple[StoredEvent, Details]]:
    for first in versions[::EVENTS_AT_ONCE]:
        last = min(first + EVENTS_AT_ONCE, versions.stop) - 1
        events = read(partial(with_details, first, last))
        yield from ((events[each], details) for each, details in _contents(read, list(events)))


def _contents(read: Read, ids: Sequence[int]) -> Iterator[tuple[int, Any]]:
    return decoded_contents(read, ids, _IDS_AT_ONCE)


def encode_redacted(value: object) -> bytes:
    return items.encode(value, "A redacted item")
