"""Reads items with their origin: entries, transcripts, differences and removals."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

from turnlog.format import items, spans, times
from turnlog.format.events import StoredEvent
from turnlog.log.log import Details, Log
from turnlog.log.past import At, head_at
from turnlog.results import Diff, Entry, Event
from turnlog.sessions.read import head_to_show, is_a_fork, is_compaction, public_events, window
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


class Removals:
    """Finds the removals of one session's items. It reads each event once, however it is used."""

    def __init__(self) -> None:
        self._scanned = 0
        self._versions: dict[int, int] = {}  # by the id of each item that is off the list
        self._summaries: dict[int, range] = {}  # their ids, by the version of each compaction

    def of(self, log: Log, ids: Iterable[int]) -> dict[int, Event]:
        for event in log.events(self._scanned):
            if splice := event.header.splice:
                self._versions.update(dict.fromkeys(spans.ids(splice.removed), event.version))
                for item_id in spans.ids(splice.added) if self._versions else ():
                    self._versions.pop(item_id, None)
            if is_compaction(event):
                self._summaries[event.version] = event.item_ids
            self._scanned = event.version
        versions = {each: self._removal(each) for each in ids if each in self._versions}
        events = public_events(log, log.events_at(sorted({*versions.values()})))
        by_version = {event.version: event for event in events}
        return {item_id: by_version[version] for item_id, version in versions.items()}

    def _removal(self, item_id: int) -> int:
        """Returns the version that removed an item, or for a summarised one its summary."""
        first = version = self._versions[item_id]
        while summary := self._summaries.get(version):
            if not all(each in self._versions for each in summary):
                return first
            version = max(self._versions[each] for each in summary)
        return version
