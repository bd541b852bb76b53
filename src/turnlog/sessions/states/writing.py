"""Saves, prunes and copies records."""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from itertools import chain, count, groupby
from operator import itemgetter
from typing import Any

from turnlog.errors import ConflictError
from turnlog.format import spans
from turnlog.format.events import StoredEvent, details_id
from turnlog.format.framing import integer
from turnlog.format.kinds import KEYED_KINDS
from turnlog.format.spans import Span
from turnlog.keys.keyring import LOOKUP_BYTES
from turnlog.log.append import Draft, Terms, record
from turnlog.log.log import Details, Log
from turnlog.log.refs import SessionRef
from turnlog.sessions.changes import becoming
from turnlog.sessions.fork import fork
from turnlog.sessions.matching import shared_start
from turnlog.sessions.states.reading import MAIN_GROUP, Key, Record, list_at, prefix, pruned, states

_PLAIN_SPANS = 4  # Ids in more spans than this are given as a start of the list, where they are.


def save(
    log: Log,
    terms: Terms,
    kind: str,
    key: Key,
    details: Details,
    lists: Sequence[Sequence[int]],
    new: Sequence[bytes],
    listed: Sequence[int] | None = None,
) -> None:
    """`lists` are the ids that it refers to, `new` take the next free ids, and `listed` becomes
    the session's list."""
    if log.head.count and not log.head.follows_a_saved_state:
        raise ConflictError(
            "A session with this id holds items that no saved state accounts for, so they would "
            "be taken off its list. Nothing was recorded; use an id of its own for each thread. "
            "A fork has no saved states, so copy a thread with the checkpointer's copy_thread."
        )
    before, version = log.all_ids(log.head), log.head.version + 1
    after = before if listed is None else listed
    draft = becoming(log, kind, before, after, new) or Draft(kind, None, new)
    references = [_reference(ids, after, version) for ids in lists]
    given = {"key": list(key), **details, "lists": references}
    draft.details = {name: value for name, value in given.items() if value}
    draft.header["operation"] = prefix(log, *key) + integer(version)
    record(log, terms, draft)


def _reference(ids: Sequence[int], listed: Sequence[int], version: int) -> list[Any]:
    own = spans.from_ids(ids)
    if len(own) > _PLAIN_SPANS and (shared := shared_start(listed, ids)):
        return [version, shared, *map(list, spans.from_ids(ids[shared:]))]
    return [0, 0, *map(list, own)]


def prune(log: Log, terms: Terms, doomed: Collection[int]) -> None:
    """Hides the states at these versions. It destroys nothing."""
    if not doomed:
        return
    marked = [(span, True) for span in pruned(log)]
    marked += [((e.version, e.version + 1), e.version in doomed) for e in states(log, None)]
    rows = ([*row] for is_hidden, row in groupby(sorted(marked), itemgetter(1)) if is_hidden)
    hidden = [(row[0][0][0], row[-1][0][1]) for row in rows]
    newest = next((e.version for e in states(log, MAIN_GROUP) if e.version not in doomed), 0)
    _record_pruning(log, terms, hidden, list_at(log, newest))


def keep_newest(log: Log, terms: Terms) -> None:
    """Prunes all but the newest state of each group."""
    groups = {e.version: e.header.operation[:LOOKUP_BYTES] for e in states(log, None)}
    newest = {group: version for version, group in sorted(groups.items())}
    prune(log, terms, groups.keys() - newest.values())


def _record_pruning(log: Log, terms: Terms, hidden: Sequence[Span], listed: Sequence[int]) -> None:
    draft = becoming(log, "prune", log.all_ids(log.head), listed) or Draft("prune")
    draft.details = {"number": log.head.counts.get("prune", 0) + 1, "versions": hidden}
    record(log, terms, draft)


def copy(source: Log, terms: Terms, ref: SessionRef) -> None:
    """Makes a fork that has all of the records. The caller holds the locks of both."""
    if not source.head.follows_a_saved_state:
        return
    events, records, stored = _to_copy(source, source.head.version)
    new_ids = _numbered(stored)
    log = fork(source, terms, ref, None, metadata=False, later=list(new_ids))
    versions, first = [event.version for event in events], log.head.version + 1
    listed: list[int] = []

    def moved(version: int) -> int:
        return first + bisect_left(versions, version)

    for event, old, lacking in zip(events, records, stored, strict=True):
        details = old.details
        if splice := event.header.splice:
            stop = splice.start + spans.size(splice.removed)
            listed[splice.start : stop] = [new_ids[each] for each in spans.ids(splice.added)]
        if event.header.kind == "prune":
            hidden = [(moved(start), moved(stop)) for start, stop in details["versions"]]
            _record_pruning(log, terms, hidden, listed)
            continue
        lists = [[new_ids[each] for each in ids] for ids in _referred(old)]
        left_out = "session_id", "subject", "actor", "reason"
        own = {name: value for name, value in details.items() if name not in left_out}
        own["uses"] = list(map(moved, details.get("uses", ())))
        new = source.contents(lacking, keep=False)
        save(log, terms, event.header.kind, old.key, own, lists, new, listed)


def copied_ids(source: Log, version: int) -> dict[int, int]:
    """For each item and record, the id that it has in a copy that was made at `version`."""
    events, _, stored = _to_copy(source, version)
    # The copy's first event is its fork.
    records = {details_id(event.version): details_id(n) for n, event in enumerate(events, 2)}
    return _numbered(stored) | records


def _to_copy(source: Log, version: int) -> tuple[list[StoredEvent], list[Record], list[list[int]]]:
    """The events and records up to `version`, and the items that each will store in a copy."""
    events = list(source.events(until=version, kinds=KEYED_KINDS))
    records = [Record(source, event.version) for event in events]
    stored, seen = list[list[int]](), set[int]()
    for event, old, details in zip(events, records, source.details(events), strict=True):
        old.details = details
        added = spans.ids(event.header.splice.added) if event.header.splice else []
        # A record may also use an item that the session stored before it had any records.
        stored.append(sorted({*event.item_ids, *added}.union(*_referred(old)) - seen))
        seen.update(stored[-1])
    return events, records, stored


def _numbered(stored: list[list[int]]) -> dict[int, int]:
    return dict(zip(chain(*stored), count()))


def _referred(saved: Record) -> list[list[int]]:
    return [saved.ids(n) for n in range(len(saved.details.get("lists", ())))]
