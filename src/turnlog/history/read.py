"""Reads of a session's items and events."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any

from turnlog.history.log import EVENTS_AT_ONCE, Log
from turnlog.history.past import At, head_at
from turnlog.model import items, spans, times
from turnlog.model.events import StoredEvent
from turnlog.results import Event


def window(count: int, limit: int | None, offset: int) -> tuple[int, int]:
    """The positions of the `limit` items before the `offset` newest."""
    stop = max(count - offset, 0)
    return (0 if limit is None else min(max(stop - limit, 0), stop)), stop


def page(
    limit: int | None, offset: int, at: At | None, log: Log
) -> tuple[int, Callable[[], list[Any]]]:
    """The version that was read, and what gives its items."""
    head = head_at(log, at)
    encoded = log.contents(log.ids(*window(head.count, limit, offset), head))
    # Objects cost least on the thread that uses them. In a burst, that would hold up its loop.
    if not log.backend.database.has_a_backlog() and items.is_short(encoded):
        return head.version, partial(items.decode_short, encoded)
    return head.version, items.decode_items(encoded).copy


def events(after: int, limit: int | None, log: Log) -> list[Event]:
    last = log.head.version if limit is None else min(log.head.version, after + limit)
    stored = log.events(after + 1, last)
    found: list[Event] = []
    while batch := list(islice(stored, EVENTS_AT_ONCE)):
        found += public_events(log, batch)
    return found


def public_events(log: Log, stored: Sequence[StoredEvent]) -> list[Event]:
    return list(map(public_event, stored, log.details(stored)))


def public_event(event: StoredEvent, details: dict[str, Any]) -> Event:
    splice = event.header.splice
    for private in ("session_id", "subject_mark"):
        details.pop(private, None)
    if event.header.target:
        details["uid"] = event.header.target.hex()
    return Event(
        version=event.version,
        kind=event.header.kind,
        time=times.to_datetime(event.header.time),
        actor=details.pop("actor", None),
        reason=details.pop("reason", None),
        details=details,
        start=splice.start if splice else None,
        added=spans.size(splice.added) if splice else 0,
        removed=spans.size(splice.removed) if splice else 0,
        hash=event.hash.hex(),
    )
