"""The steps of a run that change what a message means, such as the refusal of a tool call."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress

from turnlog.errors import TamperError
from turnlog.log.log import Log
from turnlog.queries.viewer.catalogue import Shown
from turnlog.queries.viewer.timeline import shown_event
from turnlog.results import Event
from turnlog.sessions import read
from turnlog.sessions.runs import reading

_NOTED = {"approval_asked", "approval_given", "approval_refused", "guardrail", "tool_error"}


def approvals_and_guardrails(log: Log, messages: Sequence[Shown]) -> dict[int, list[Shown]]:
    """By the message's id. A guardrail that stopped a whole run is noted on the user's message."""
    found: dict[int, list[Shown]] = {message["id"]: [] for message in messages}
    with suppress(TamperError):  # The timeline marks the event.
        firsts = [e.version for e in log.events(kinds=["run"])] if "step" in log.head.counts else []
        runs: dict[int, list[Event]] = {}
        for message in messages:
            if not (run := bisect_right(firsts, message.get("version", 0))):
                continue
            if run not in runs:
                last = firsts[run] - 1 if run < len(firsts) else log.head.version
                runs[run] = list(_records(log, firsts[run - 1], last))
            if message["version"] < runs[run][-1].version:
                found[message["id"]] = [shown_event(e) for e in runs[run] if _concerns(e, message)]
    return found


def _records(log: Log, first: int, last: int) -> Iterator[Event]:
    for event, details in reading.records(log, first, last):
        yield read.public_event(event, details)
        if event.header.kind == "end":
            return


def _concerns(event: Event, message: Shown) -> bool:
    if event.details.get("step") not in _NOTED:
        return False
    if call_id := event.details.get("call_id"):
        return any(part["kind"] == "call" and part["id"] == call_id for part in message["parts"])
    return bool(message["speaker"] == "user")
