"""A page of a session's events, in the form in which the viewer shows them."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from msgspec.structs import asdict

from turnlog.format import kinds, paging
from turnlog.format.events import StoredEvent
from turnlog.format.kinds import RECORD_KINDS
from turnlog.items.matcher import typed
from turnlog.log.log import Log
from turnlog.queries.viewer.catalogue import Shown
from turnlog.queries.viewer.salvage import each_or_none
from turnlog.results import Event
from turnlog.sessions import read

EVENTS = 100
EDITS = "edits"  # as a kind to filter by: all that is neither an addition nor a run's record


class Filter(NamedTuple):
    kind: str | None
    actor: str | None  # a part of the name, in any letter case

    def passes_header(self, event: StoredEvent) -> bool:
        kind, splice = event.header.kind, event.header.splice
        removes = bool(splice and splice.removed)
        if self.kind == EDITS:
            return removes or (kind != "add" and kind not in RECORD_KINDS)
        return self.kind in (None, kind, kinds.shown_as(kind, removes))

    def passes_actor(self, event: Event) -> bool:
        actor = typed(self.actor or "")
        return actor is None or actor.is_in(event.actor or "")


def shown_event(event: Event) -> Shown:
    kind, details = event.kind, event.details
    title, says = kinds.describe(kind, details, removes=event.removed > 0)
    return {key: value for key, value in asdict(event).items() if key != "details"} | {
        "title": title,
        "says": says,
        "text": details.get("error") or details.get("text"),
        "step": details.get("step"),
        "is_record": kind in RECORD_KINDS,
    }


def without_details(event: StoredEvent) -> Shown:
    """Shows an event whose details are damaged, from its header alone."""
    return shown_event(read.public_event(event, {})) | {"damaged": True}


def page(log: Log, wanted: Filter, after: int | None, before: int | None, around: int) -> Shown:
    """Returns the events after or before a version, or else those on both sides of `around`."""
    last = log.head.version
    if after is None and before is None:
        after, before, size = around, around + 1, EVENTS // 2
    else:
        size = EVENTS
    ahead = range(0) if after is None else range(after + 1, last + 1)
    behind = range(0) if before is None else range(min(before - 1, last), 0, -1)
    later, earlier = (
        list(islice(_matching(log, wanted, each), size + 1)) for each in (ahead, behind)
    )
    return {
        "events": [*reversed(earlier[:size]), *later[:size]],
        "has_earlier": len(earlier) > size,
        "has_later": len(later) > size,
    }


def _matching(log: Log, wanted: Filter, versions: range) -> Iterator[Shown]:
    """Yields the events that pass. One that cannot be read passes, as it may be the one sought."""
    at_once = paging.ROWS if any(wanted) else EVENTS + 1
    for start in range(0, len(versions), at_once):
        some = versions[start : start + at_once]
        stored = dict(zip(some, each_or_none(log.events_at, some), strict=True))
        kept = [v for v, event in stored.items() if event is None or wanted.passes_header(event)]
        sound = [event for version in kept if (event := stored[version])]
        public = _by_version(each_or_none(partial(read.public_events, log), sound))
        for version in kept:
            if version in public:
                if wanted.passes_actor(public[version]):
                    yield shown_event(public[version])
            elif header := stored[version]:
                yield without_details(header)
            else:
                yield {"version": version, "title": "This event cannot be read", "damaged": True}


def _by_version(events: Sequence[Event | None]) -> dict[int, Event]:
    return {event.version: event for event in events if event}
