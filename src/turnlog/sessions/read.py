"""Reads of a session's items and events."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from turnlog.format import items, kinds, paging, spans, times
from turnlog.format.events import StoredEvent
from turnlog.format.head import Head
from turnlog.log.admin import opened
from turnlog.log.backend import Backend, SessionRef
from turnlog.log.log import Log
from turnlog.log.open import NotCachedError, open_from_cache
from turnlog.log.past import At, head_at
from turnlog.results import Event
from turnlog.sessions.writer_memory import WriterMemory

_NEARBY = 64  # items, beside a few for each one that is looked for


def is_compaction(event: StoredEvent) -> bool:
    """True if the items that the event stored are a summary."""
    return event.header.kind == "compact"


def was_compacted(head: Head) -> bool:
    return "compact" in head.counts


def is_a_fork(head: Head) -> bool:
    return "fork" in head.counts


def window(count: int, limit: int | None, offset: int) -> tuple[int, int]:
    """Returns the positions of the `limit` items before the `offset` newest."""
    stop = max(count - offset, 0)
    return (0 if limit is None else min(max(stop - limit, 0), stop)), stop


def page(
    log: Log, limit: int | None, offset: int, at: At | None
) -> tuple[int, Callable[[], list[Any]]]:
    """Reads a page of the list. Returns the version, and a function that gives the items."""
    head = head_to_show(log, limit, offset, at)
    encoded = log.contents(log.ids(*window(head.count, limit, offset), head))
    # Objects cost least on the thread that uses them. In a burst, that would hold up its loop.
    if not log.backend.database.has_a_backlog() and items.is_short(encoded):
        return head.version, partial(items.decode_short, encoded)
    return head.version, items.decode_items(encoded).copy


def warm_page(
    backend: Backend, ref: SessionRef, memory: WriterMemory | None, limit: int | None, offset: int
) -> list[Any] | None:
    """Returns a short page of the present list with no thread and no waiting, or else None."""
    try:
        log = open_from_cache(backend, ref)
        start, stop = window(log.head.count, limit, offset)
        if stop - start > items.SHORT_ITEMS:
            return None
        encoded = log.contents(ids := log.ids(start, stop))
    except NotCachedError:
        return None
    if not items.is_short(encoded):
        return None
    if memory and ids and not memory.queue(log, zip(ids, encoded, strict=True)):
        return None
    head_to_show(log, limit, offset, None)
    return items.decode_short(encoded)


def head_to_show(log: Log, limit: int | None, offset: int, at: At | None) -> Head:
    """Returns the head at a version, and notes for `set_items` when a whole list is given out."""
    if limit is None and not offset:
        log.ref.seen_redactions = log.head.redactions
    return head_at(log, at)


def nearby_ids(log: Log, count: int) -> list[int]:
    """Returns the part of the list in which to look for `count` items, a few times as long."""
    start = max(log.head.count - 4 * count - _NEARBY, 0)
    # A token budget keeps the list's opening, however far back that is.
    return log.ids(0, min(count, start)) + log.ids(start, log.head.count)


def newest_ids(log: Log, count: int) -> set[int]:
    """Returns the ids stored last, listed or not, among which to look for `count` items."""
    ids = range(max(log.head.next_id - 2 * count - _NEARBY, 0), log.head.next_id)
    return set(ids) - log.replacement_ids()


def events(log: Log, after: int, limit: int | None) -> list[Event]:
    """Returns the events after a version, as users see them."""
    batches = paging.batched(log.events(after, limit=limit), paging.ROWS)
    return [event for batch in batches for event in public_events(log, batch)]


def public_events(log: Log, stored: Sequence[StoredEvent]) -> list[Event]:
    return list(map(public_event, stored, opened(log, stored)))


def public_event(event: StoredEvent, details: dict[str, Any]) -> Event:
    splice = event.header.splice
    details = kinds.shown(event.header.kind, details)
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


def check_is_an_item(log: Log, item_id: int) -> None:
    """Raises ValueError unless the session has ever stored an item with this id."""
    if item_id >= log.head.next_id or item_id in log.replacement_ids():
        raise ValueError(
            f"The session has no item {item_id}. Take the id from an Entry or a Match."
        )
