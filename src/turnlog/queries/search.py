"""Finds text in all that sessions ever stored. No connection is held between two results."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from turnlog.errors import TamperError
from turnlog.format import items, times
from turnlog.format.events import ADMIN_UID, StoredEvent
from turnlog.format.kinds import RECORD_KINDS, shown
from turnlog.items import Found, first_match, first_match_in, has_unreadable_part
from turnlog.items.matcher import Matcher
from turnlog.items.walk import Walk
from turnlog.log.access import Reader, record_read_now
from turnlog.log.admin import admin_log, inspect_unless_quarantined
from turnlog.log.backend import Backend
from turnlog.log.details import Details, edited, serialized_in, with_details
from turnlog.log.log import EVENTS_AT_ONCE, Log, batches
from turnlog.log.notes import opened_past_damage
from turnlog.log.open import find_log
from turnlog.log.problems import OnProblem, Problems
from turnlog.queries.listing import all_uids
from turnlog.results import Match, Progress
from turnlog.sessions.entries import sources
from turnlog.sessions.removals import Removals
from turnlog.storage.transaction import Transaction

# The matches in one batch, where the next batch starts if there is one, and how many serialized
# values it could not read. A start is a content's id: items count up from 0, then details down from
# -1.
Batch = tuple[list[Match], int | None, int]

_ITEMS_AT_ONCE = 500


class Sought(NamedTuple):
    matcher: Matcher
    session_id: str | None
    subject: str | None
    everywhere: bool
    unsearched: Callable[[int], object] | None = None


def search(
    backend: Backend,
    sought: Sought,
    reader: Reader | None,
    progress: Progress | None,
    on_problem: OnProblem | None,
) -> Iterator[Match]:
    """With a `reader`, each session that has a match is on record as read before it is shown."""
    matcher, session_id, subject, everywhere, _ = sought
    database, searched = backend.database, set[bytes]()
    is_narrowed = session_id is not None or subject is not None

    def in_admin_log(start: int, transaction: Transaction) -> Batch:
        return _in_details(matcher, True, admin_log(backend, transaction), -start, applies)

    def applies(event: StoredEvent, details: Details) -> bool:
        names_them = session_id is None and details.get("subject") == subject
        return not is_narrowed or event.header.target in searched or names_them

    def until_damage(uid: bytes, matches: Iterator[Match]) -> Iterator[Match]:
        try:
            yield from matches
        except TamperError as error:
            problems.add(uid, error)

    problems = Problems(on_problem)
    uids: Iterable[bytes] = all_uids(backend, subject)
    if session_id is not None:
        ref = backend.ref(session_id)
        uid = database.read(lambda tx: find_log(backend, tx, ref, erased_too=True).uid)
        uids = [uid] if uid else []
    elif reader:  # No session's erasure would reach this record, so it holds no purpose.
        record_read_now(backend, Reader(reader.actor, None), b"", "search")
    for done, uid in enumerate(uids, 1):
        found = search_session(backend, sought, uid, searched if is_narrowed else None)
        for match in until_damage(uid, found):
            if reader:
                record_read_now(backend, reader, uid, "search")
            yield match
        if progress:
            progress(done, None)
    if everywhere:
        yield from until_damage(ADMIN_UID, _batched(backend, sought, in_admin_log, -1))
    problems.raise_unless_told()


def search_session(
    backend: Backend, sought: Sought, uid: bytes, searched: set[bytes] | None = None
) -> Iterator[Match]:
    """`searched` gains the uid, unless the session is quarantined or another subject's."""
    matcher, _, subject, everywhere, _ = sought
    removals = Removals()

    def step(start: int, transaction: Transaction) -> Batch:
        log = inspect_unless_quarantined(backend, transaction, uid)
        if log is None or subject not in (None, log.description().get("subject")):
            return [], None, 0
        if searched is not None:
            searched.add(uid)
        if log.head.erased:
            return _in_details(matcher, everywhere, log, log.head.version)
        if start < 0:
            return _in_details(matcher, everywhere, log, -start)
        matches, following, skipped = _in_items(matcher, log, removals, start)
        has_more = everywhere or not RECORD_KINDS.isdisjoint(log.head.counts)
        return matches, -1 if following is None and has_more else following, skipped

    return _batched(backend, sought, step, 0)


def _batched(
    backend: Backend, sought: Sought, step: Callable[[int, Transaction], Batch], start: int | None
) -> Iterator[Match]:
    while start is not None:
        matches, start, skipped = backend.database.read(partial(step, start))
        if skipped and sought.unsearched:
            sought.unsearched(skipped)
        yield from matches


def _in_items(matcher: Matcher, log: Log, removals: Removals, first: int) -> Batch:
    if first >= log.head.next_id:
        return [], None, 0
    run = range(first, min(first + _ITEMS_AT_ONCE, log.head.next_id))
    ids = next(batches(log.transaction, log.uid, run))
    wanted = sorted({*ids} - log.replacement_ids())
    found = list(map(items.decode, log.contents(wanted, keep=False)))
    hits = {
        item_id: (item, match)
        for item_id, item in zip(wanted, found, strict=True)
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
    following = ids[-1] + 1 if ids[-1] + 1 < log.head.next_id else None
    return matches, following, sum(map(has_unreadable_part, found))


def _in_details(
    matcher: Matcher,
    everywhere: bool,
    log: Log,
    first: int,
    applies: Callable[[StoredEvent, Details], bool] = lambda event, details: True,
) -> Batch:
    def look(kind: str, details: Details, walk: Walk) -> object:
        return edited(kind, details, walk.item, walk.data)

    last = min(first + EVENTS_AT_ONCE - 1, log.head.version)
    events = with_details(first, last, log)
    wanted = [each for each in events if everywhere or events[each].header.kind in RECORD_KINDS]
    ids = next(batches(log.transaction, log.uid, wanted), [])
    matches, skipped = [], 0
    # A session whose key is damaged is named when its own turn comes.
    readable = opened_past_damage(log, [events[each] for each in ids], lambda *_: None)
    for each, details in zip(ids, readable, strict=True):
        event, kind = events[each], events[each].header.kind
        skipped += sum(map(has_unreadable_part, serialized_in(kind, details)))
        match = applies(event, details) and first_match_in(matcher, partial(look, kind, details))
        if match:
            facts = {key: details.get(key) for key in ("actor", "reason")}
            facts |= {"version": event.version, "time": times.to_datetime(event.header.time)}
            item = shown(kind, details)
            matches.append(_match(log, each, item, match, removed=False, where=kind, **facts))
    last = last if ids == wanted else -ids[-1]
    return matches, -last - 1 if last < log.head.version else None, skipped


def _match(log: Log, id: int, item: Details, match: Found, **facts: Any) -> Match:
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
