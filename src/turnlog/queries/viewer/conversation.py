"""A page of a session's list. At a version, what that event added and removed is marked."""

from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Literal

from msgspec.structs import replace

from turnlog.errors import TamperError, what_is_wrong
from turnlog.format import spans
from turnlog.format.events import Splice
from turnlog.format.head import Head
from turnlog.log.log import Log
from turnlog.log.past import At, head_at
from turnlog.queries.viewer.catalogue import Shown
from turnlog.queries.viewer.messages import messages, removals
from turnlog.queries.viewer.salvage import each_or_none
from turnlog.queries.viewer.timeline import shown_event, without_details
from turnlog.results import Event
from turnlog.sessions import read, transcript
from turnlog.sessions.runs import reading

# In a transcript, each summary gives way to what it covered.
Mode = Literal["marked", "plain", "transcript"]

ROWS = 60
_CONTEXT = 3  # rows shown before a change
_CALLS_BEFORE = 20  # rows before a page, in which its results look for their calls


def page(
    log: Log, at: At | None, first: int | None, item: int | None, mode: Mode = "marked"
) -> Shown:
    """Returns a page of a conversation.

    Without `first`, the page is the one that has `item`, or the change, or else the start.
    """
    if isinstance(at, int) and at > log.head.version:
        raise ValueError(f"This conversation has only {log.head.version:,} events.")
    try:
        head = head_at(log, at)
        if mode == "transcript":
            parts = transcript.opener(log)(head)
            head = replace(head, parts=[*parts], count=spans.size(parts))
        return _page(log, head, mode == "marked" and isinstance(at, int), first, item)
    except TamperError as error:
        version = at if isinstance(at, int) else log.head.version
        return {"version": version, "first": 0, "total": 0, "damage": what_is_wrong(error)}


class _Rows:
    """The list, with the items that its last event removed put back where they were."""

    def __init__(self, log: Log, head: Head, splice: Splice | None) -> None:
        self._log, self._head = log, head
        self.start = splice.start if splice else head.count
        before, after = (
            (spans.ids(s) for s in (splice.removed, splice.added)) if splice else ([], [])
        )
        stayed = set(before).intersection(after)
        self.removed = [each for each in before if each not in stayed]
        self.marks = {each: "added" for each in after if each not in stayed}
        self.marks |= dict.fromkeys(self.removed, "removed")
        self.total = head.count + len(self.removed)

    def ids(self, first: int, stop: int) -> list[int]:
        start, gap = self.start, len(self.removed)
        return [
            *self._listed(first, min(stop, start)),
            *self.removed[max(first - start, 0) : max(stop - start, 0)],
            *self._listed(max(first - gap, start), min(stop, self.total) - gap),
        ]

    def _listed(self, start: int, stop: int) -> list[int]:
        return self._log.ids(start, stop, self._head) if start < stop else []


def _page(log: Log, head: Head, marked: bool, first: int | None, item: int | None) -> Shown:
    shown: Shown = {"version": head.version, "first": 0, "total": 0}
    shown |= {"has_summaries": "compact" in head.counts, "was_copied": _was_copied(log)}
    [event] = log.events_at([head.version]) if marked and head.version else [None]
    if event:
        [public] = each_or_none(partial(read.public_events, log), [event])
        shown["event"] = shown_event(public) if public else without_details(event)
    if log.head.erased:
        return shown
    rows = _Rows(log, head, event.header.splice if event else None)
    redacted = set(event.header.replaced if event else ())
    if first is None:
        place = rows.start if event and event.header.splice else rows.total if event else 0
        if sought := redacted if item is None else {item}:
            places = (n for n, each in enumerate(rows.ids(0, rows.total)) if each in sought)
            place = next(places, place)
        first = 0 if place + _CONTEXT < ROWS else min(place - _CONTEXT, rows.total - ROWS)
    first = max(min(first, rows.total - 1), 0)
    ids = rows.ids(first, first + ROWS)
    found = messages(log, ids, rows.ids(max(first - _CALLS_BEFORE, 0), first))
    later = removals(log, head, [each for each in ids if rows.marks.get(each) != "removed"])
    notes = approvals_and_guardrails(log, found)
    for message in found:
        message["notes"] = notes[message["id"]]
        change = "redacted" if message["id"] in redacted else rows.marks.get(message["id"])
        message |= {"change": change, "gone": change == "removed" or message["id"] in later}
        message["removal"] = shown["event"] if change == "removed" else later.get(message["id"])
    return shown | {"first": first, "total": rows.total, "messages": found, "page_size": ROWS}


def _was_copied(log: Log) -> bool:
    """True if a fork or an import began the session, so that its messages are older than its first
    event.
    """
    [first] = each_or_none(lambda some: log.details(log.events_at(some)), [1])
    return bool(first and {"source_rows", "origin"} & first.keys())


_NOTED = {"approval_asked", "approval_given", "approval_refused", "guardrail", "tool_error"}


def approvals_and_guardrails(log: Log, messages: Sequence[Shown]) -> dict[int, list[Shown]]:
    """Returns the steps to note on each message.

    A guardrail that stopped a whole run is noted on the user's message.
    """
    found: dict[int, list[Shown]] = {message["id"]: [] for message in messages}
    with suppress(TamperError):  # The timeline marks the event.
        firsts = log.versions("run") if "step" in log.head.counts else []
        runs: dict[int, list[Event]] = {}
        for message in messages:
            if not (run := bisect_right(firsts, message.get("version", 0))):
                continue
            if run not in runs:
                runs[run] = [read.public_event(*e) for e in reading.records(log, firsts[run - 1])]
            if message["version"] < runs[run][-1].version:
                found[message["id"]] = [shown_event(e) for e in runs[run] if _concerns(e, message)]
    return found


def _concerns(event: Event, message: Shown) -> bool:
    if event.details.get("step") not in _NOTED:
        return False
    if call_id := event.details.get("call_id"):
        return any(part["kind"] == "call" and part["id"] == call_id for part in message["parts"])
    return bool(message["speaker"] == "user")
