"""Time travel: a session's head at an earlier version or time."""

from collections.abc import Iterable
from datetime import datetime

from turnlog.errors import damaged
from turnlog.format import times
from turnlog.format.events import StoredEvent
from turnlog.format.head import Head, apply
from turnlog.log.log import SNAPSHOT, Log, authentic_state
from turnlog.storage import queries
from turnlog.storage.query import Query

At = int | datetime

_NEVER = 2**62


def head_at(log: Log, at: At | None) -> Head:
    if at is None:
        return log.head
    if isinstance(at, datetime):
        return _at_time(log, times.from_datetime(at))
    if at > log.head.version:
        raise ValueError(f"There is no version {at}: the session is at version {log.head.version}.")
    if at == log.head.version:
        return log.head
    head = _snapshot(log, queries.SNAPSHOT_BY_VERSION, at, _NEVER) or Head()
    return _replay(log, head, log.events(head, at))


def _at_time(log: Log, time: int) -> Head:
    """Returns the head after the last event that is dated no later than `time`.

    An event from a clock that ran ahead can stand before that one, so the search does not end at
    the first later event. It ends at the next snapshot whose own time is sound.
    """
    if time >= log.head.time or log.head.version == 0:
        return log.head
    head = _snapshot(log, queries.SNAPSHOT_BY_TIME, log.head.version, time) or Head()
    last = log.head.version
    sound_until = min(log.head.time, times.now() + times.TOLERANCE)
    following = _snapshot(log, queries.NEXT_SNAPSHOT_BY_TIME, last, sound_until, after=max(time, 0))
    if following and following.time > time and following.version > head.version:
        last = following.version
    pending: list[StoredEvent] = []
    for event in log.events(head, last):
        pending.append(event)
        if event.header.time <= time:
            head, pending = _replay(log, head, pending), []
    return head


def _snapshot(log: Log, query: Query, version: int, time: int, **more: int) -> Head | None:
    """Returns the one that `query` finds, which is past neither `version` nor `time`."""
    for (state,) in log.rows(query, version=version, time=max(time, 0), **more):
        snapshot = authentic_state(log.keyring, SNAPSHOT, log.uid, state)
        if snapshot is None or snapshot.version > version or snapshot.time > time:
            raise damaged("one of its snapshots is altered or misplaced", log.uid)
        return snapshot
    return None


def _replay(log: Log, head: Head, events: Iterable[StoredEvent]) -> Head:
    for event in events:
        head, _ = apply(head, event, log.load_pages)  # Its pages were stored with the event.
    return head
