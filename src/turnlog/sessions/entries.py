"""Items with their origin: entries, transcripts and differences."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from turnlog.format import items, times
from turnlog.format.events import StoredEvent
from turnlog.log.log import Details, Log
from turnlog.log.past import At, head_at
from turnlog.results import Diff, Entry
from turnlog.sessions.read import head_to_show, is_a_fork, is_compaction, window
from turnlog.sessions.transcript import page as transcript_page


def entries(log: Log, limit: int | None, offset: int, at: At | None) -> list[Entry]:
    head = head_to_show(log, limit, offset, at)
    start, stop = window(head.count, limit, offset)
    return entries_by_position(log, dict(enumerate(log.ids(start, stop, head), start)))


def transcript(log: Log, limit: int | None, offset: int, at: At | None) -> list[Entry]:
    head = head_to_show(log, limit, offset, at)
    return entries_by_position(log, transcript_page(log, head, limit, offset))


def diff(log: Log, old: At, new: At | None) -> Diff:
    # No change reorders the items that it keeps, so the ids alone tell the whole difference.
    before, after = log.all_ids(head_at(log, old)), log.all_ids(head_at(log, new))
    kept = set(before).intersection(after)
    removed, added = (
        entries_by_position(
            log, {position: each for position, each in enumerate(ids) if each not in kept}
        )
        for ids in (before, after)
    )
    return Diff(added=added, removed=removed)


def entries_by_position(log: Log, ids_by_position: dict[int, int]) -> list[Entry]:
    ids = list(ids_by_position.values())
    found = items.decode_items(log.contents(ids))
    return [
        Entry(id=item_id, position=position, item=item, **facts)
        for position, item_id, item, facts in zip(
            ids_by_position, ids, found, provenance(log, ids), strict=True
        )
    ]


def provenance(log: Log, ids: Sequence[int]) -> Iterator[dict[str, Any]]:
    """Yields, for each item, the fields of an Entry that say where it came from."""
    return (facts for _, _, facts in sources(log, ids))


def sources(log: Log, ids: Sequence[int]) -> Iterator[tuple[StoredEvent, Details, dict[str, Any]]]:
    """Yields, for each item, the event that stored it, its details, and the `provenance`."""
    origins, replaced = log.origins(ids), log.replacements(ids)
    events = {event.version: event for event in origins}
    if is_a_fork(log.head) and log.head.follows_a_saved_state:  # Later events hold its copies.
        [events[1]] = log.events_at([1])
    details_of = dict(zip(events, log.details(list(events.values())), strict=True))
    first = details_of.get(1, {})  # A fork's marks are in its first event.
    summaries, redacted = set(first.get("summaries", ())), set(first.get("redacted", ()))
    for item_id, event in zip(ids, origins, strict=True):
        details, index = details_of[event.version], item_id - event.header.first_id
        time, actor = (
            details[key][index] if key in details else None
            for key in ("original_times", "original_actors")
        )
        facts = {
            "version": event.version,
            "time": times.to_datetime(event.header.time),
            "actor": details.get("actor"),
            "original_time": datetime.fromisoformat(time) if time else None,
            "original_actor": actor,
            "summary": is_compaction(event) or item_id in summaries,
            "redacted": item_id in replaced or item_id in redacted,
        }
        yield event, details, facts
