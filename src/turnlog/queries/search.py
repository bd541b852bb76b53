"""Finds text in all that sessions ever stored. No connection is held between two results."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from turnlog.errors import TamperError
from turnlog.format import items, paging, times
from turnlog.format.events import ADMIN_UID, StoredEvent, details_id
from turnlog.format.kinds import CONTENT_KINDS, shown
from turnlog.items import TextMatch, first_match, first_match_in, has_unreadable_part
from turnlog.items.glance import Glance
from turnlog.items.matcher import Literal, Matcher
from turnlog.items.walk import Walk
from turnlog.log import contents
from turnlog.log.access import Reading, record_read_now
from turnlog.log.admin import opened_past_damage
from turnlog.log.backend import Backend
from turnlog.log.details import edited, serialized_in
from turnlog.log.log import Details, Log
from turnlog.log.open import open_admin_log, open_by_id, read_by_uid
from turnlog.log.pinned import ChangedError, PinnedLog
from turnlog.log.scan import OnProblem, Problems, Selection, scan
from turnlog.log.seams import Seams
from turnlog.queries.sieve import Sieve
from turnlog.results import Match, Progress
from turnlog.sessions.entries import Removals, sources

# The matches in one batch of contents, and how many serialized values in it could not be read.
_Batch = tuple[list[Match], int]
_Applies = Callable[[StoredEvent, Details], bool]


class Sought(NamedTuple):
    matcher: Matcher
    session_id: str | None
    subject: str | None
    everywhere: bool
    unsearched: Callable[[int], object] | None = None


def search(
    backend: Backend,
    sought: Sought,
    reader: Reading | None,
    progress: Progress | None,
    on_problem: OnProblem | None,
) -> Iterator[Match]:
    """Yields the matches. With a `reader`, a session is on record as read before it is shown."""
    _, session_id, subject, everywhere, _ = sought
    problems, searched = Problems(on_problem), set[bytes]()
    is_narrowed = session_id is not None or subject is not None

    def worth_a_search(log: Log) -> bytes | None:
        """Looks through a short session at once. Its matches are read again when they are due."""
        if subject is not None and subject != log.description().get("subject"):
            return None
        if is_narrowed:
            searched.add(log.uid)
        if log.head.next_id + log.head.version > paging.ROWS:
            return log.uid
        batches = _batches(PinnedLog(log, lambda job: job(log)), sought, 0)
        return log.uid if any(matches or skipped for matches, skipped in batches) else None

    def applies(event: StoredEvent, details: Details) -> bool:
        names_them = session_id is None and details.get("subject") == subject
        return not is_narrowed or event.header.target in searched or names_them

    def until_damage(uid: bytes, matches: Iterator[Match]) -> Iterator[Match]:
        try:
            yield from matches
        except TamperError as error:
            problems.add(uid, error)

    selection = Selection(subject)
    if session_id is not None:
        ref = backend.ref(session_id)
        uid = backend.database.read(lambda tx: open_by_id(backend, tx, ref, erased_too=True).uid)
        selection = Selection(uids=[uid] if uid else [])
    elif reader:  # No session's erasure would reach this record, so it holds no purpose.
        record_read_now(backend, Reading(reader.actor, None), b"", "search")
    selection, progress = Sieve(backend, sought.matcher).narrowed(selection, progress)
    for uid in scan(backend, selection, worth_a_search, problems.add, progress):
        for match in until_damage(uid, search_session(backend, sought, uid)):
            if reader:
                record_read_now(backend, reader, uid, "search")
            yield match
    if everywhere:
        yield from until_damage(ADMIN_UID, _in_admin_log(backend, sought, applies))
    problems.raise_unless_told()


def search_session(
    backend: Backend, sought: Sought, uid: bytes, applies: _Applies = lambda *_: True
) -> Iterator[Match]:
    """Yields one session's matches. After a redaction, it goes on in what is left."""

    def pin_if_theirs(log: Log) -> PinnedLog | None:
        is_theirs = uid == ADMIN_UID or sought.subject in (None, log.description().get("subject"))
        return PinnedLog(log) if is_theirs else None

    start = 0
    while pinned := read_by_uid(backend, uid, pin_if_theirs):
        with suppress(ChangedError):
            for matches, skipped in _batches(pinned, sought, start, applies):
                if skipped and sought.unsearched:
                    sought.unsearched(skipped)
                for match in matches:
                    yield match
                    start = match.id + (1 if match.id >= 0 else -1)
            return


def _in_admin_log(backend: Backend, sought: Sought, applies: _Applies) -> Iterator[Match]:
    if backend.database.read(lambda transaction: open_admin_log(backend, transaction).row):
        yield from search_session(backend, sought, ADMIN_UID, applies)


def _batches(
    pinned: PinnedLog, sought: Sought, start: int, applies: _Applies = lambda *_: True
) -> Iterator[_Batch]:
    """Searches the contents from the id `start` on: items up from 0, then details down from -1."""
    head, after = pinned.head, max(-start - 1, 0)
    # The admin log's details hold ciphertexts, and a literal can run across the parts of a message.
    is_plain = pinned.uid != ADMIN_UID and not isinstance(sought.matcher, Literal)
    glance = Glance(sought.matcher) if is_plain else None
    if head.erased:
        after = max(after, head.version - 1)
    elif start >= 0 and pinned.uid != ADMIN_UID:
        in_items = partial(_in_items, sought.matcher, Removals())
        for ids in paging.batched(pinned.stored_ids(start), paging.ROWS):
            yield from pinned.in_batches(_worth_a_walk(pinned, glance, ids), in_items)
    if sought.everywhere or not CONTENT_KINDS.isdisjoint(head.counts):
        for page in _events_worth_a_walk(pinned, glance, after):
            events = {
                details_id(event.version): event
                for event in page
                if event.header.details
                and (sought.everywhere or event.header.kind in CONTENT_KINDS)
            }
            in_details = partial(_in_details, sought.matcher, applies, events)
            yield from pinned.in_batches(events, in_details)


def _events_worth_a_walk(
    pinned: PinnedLog, glance: Glance | None, after: int
) -> Iterator[list[StoredEvent]]:
    """Yields pages of events. One with no details is among them, as only it can say so."""
    if not glance:
        yield from pinned.event_pages(after)
        return
    for versions in paging.batched(range(after + 1, pinned.head.version + 1), paging.ROWS):
        ids = _worth_a_walk(pinned, glance, list(map(details_id, versions)))
        yield pinned.read(partial(Log.events_at, versions=list(map(details_id, ids))))


def _worth_a_walk(pinned: PinnedLog, glance: Glance | None, ids: list[int]) -> list[int]:
    """Leaves out the contents that are there and sound, and in which a glance finds no match."""

    def passed_over(glance: Glance, log: Log) -> set[int]:
        try:
            found = log.key.decrypt_all(contents.between(log.transaction, log.uid, ids))
        except TamperError:  # The walk reports it, if it is a content that it reads.
            return set()
        return found.keys() - glance.worth_a_walk(found) - log.replacements(ids).keys()

    without = pinned.read(partial(passed_over, glance)) if glance else ()
    return [each for each in ids if each not in without]


def _in_items(matcher: Matcher, removals: Removals, log: Log, ids: list[int]) -> list[_Batch]:
    found = list(map(items.decode, log.contents(ids, keep=False)))
    hits = {
        item_id: (item, match)
        for item_id, item in zip(ids, found, strict=True)
        if (match := first_match(matcher, item))
    }
    matches = []
    if hits:
        listed = [(a, b) for a, b in log.spans(0, log.head.count) if a <= ids[-1] and b > ids[0]]
        removed = [each for each in hits if not any(a <= each < b for a, b in listed)]
        removed_by = removals.of(log, removed) if removed else {}
        for (each, (item, match)), (_, details, facts) in zip(
            hits.items(), sources(log, [*hits]), strict=True
        ):
            del facts["summary"], facts["redacted"]
            facts |= {"removed": each in removed_by, "removed_by": removed_by.get(each)}
            matches.append(_match(log, each, item, match, reason=details.get("reason"), **facts))
    return [(matches, sum(map(has_unreadable_part, found)))]


def _in_details(
    matcher: Matcher, applies: _Applies, events: dict[int, StoredEvent], log: Log, ids: list[int]
) -> list[_Batch]:
    def look(kind: str, details: Details, walk: Walk) -> object:
        return edited(kind, details, walk.item, walk.data)

    matches, skipped, seams = [], 0, Seams(log.details_at)
    # A session whose key is damaged is named when its own turn comes.
    readable = opened_past_damage(log, [events[each] for each in ids], lambda *_: None)
    for each, details in zip(ids, readable, strict=True):
        event, kind = events[each], events[each].header.kind
        skipped += sum(map(has_unreadable_part, serialized_in(kind, details)))
        if not applies(event, details):
            continue
        at_seams = (found.match for found in seams.matches(matcher, event.version, details))
        if match := first_match_in(matcher, partial(look, kind, details)) or next(at_seams, None):
            facts = {key: details.get(key) for key in ("actor", "reason")}
            facts |= {"version": event.version, "time": times.to_datetime(event.header.time)}
            item = shown(kind, details)
            matches.append(_match(log, each, item, match, removed=False, where=kind, **facts))
    return [(matches, skipped)]


def _match(log: Log, id: int, item: Details, match: TextMatch, **facts: Any) -> Match:
    return Match(
        session_id=log.description().get("session_id"),
        uid=log.uid.hex(),
        id=id,
        item=item,
        text=match.text,
        start=match.start,
        stop=match.stop,
        **facts,
    )
