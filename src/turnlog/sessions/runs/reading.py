"""Puts runs, model calls and paused runs together from their records.

A run with a claim has the session to itself, so its records are those between its beginning and the
next such run's. Runs with no claim may overlap, so each of their records names its run.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from turnlog.errors import damaged
from turnlog.format import items, paging, times
from turnlog.format.events import StoredEvent, details_id
from turnlog.format.head import LONGEST_CLAIM_SECONDS
from turnlog.format.kinds import KINDS, RECORD_KINDS
from turnlog.log.log import Details, Log
from turnlog.results import CallRecord, PendingCall, Run, Step, Usage
from turnlog.sessions.runs.references import resolve

RunRecord = tuple[StoredEvent, Details]

# Two of these are shorter than a lookup, so a copy under new keys leaves them as they are.
_VERSION_BYTES = 7


class ModelAddress(NamedTuple):
    """Which model a request goes to."""

    model: str
    model_class: str  # of the client that sends it
    endpoint: str | None = None
    named: str | None = None  # the name that the model was asked for by


class WaitingCall(NamedTuple):
    """A tool call that waits for approval."""

    call_id: str
    tool: str
    agent: str
    call_index: int  # into `PausedState.calls`


class PausedState(NamedTuple):
    """A framework's state at a pause, taken apart so that redaction reaches all of its text."""

    structure: dict[str, Any]  # holds no text, and refers to the next three by index
    items: list[Any]
    calls: list[Any]
    texts: list[Any]
    waiting: list[WaitingCall]
    guardrails: list[int]  # how many results of each kind of guardrail the run has had

    def details(self) -> Details:
        """Returns the details of its `pause` event, apart from the items."""
        keys = "call_id", "tool", "agent", "index"
        pending = [dict(zip(keys, each, strict=True)) for each in self.waiting]
        stored = {"state": self.structure, "calls": self.calls, "texts": self.texts}
        return stored | {"pending": pending, "guardrails": self.guardrails}

    def arguments_of(self, waiting: WaitingCall) -> str:
        return _arguments(self.calls[waiting.call_index])


class StartedTool(NamedTuple):
    agent: str | None
    name: str | None
    call_id: str | None


class Pause(NamedTuple):
    """A paused run that can go on."""

    version: int
    agent: str  # that the run began with
    redactions: int  # how many the session had when this was read
    state: PausedState
    answers: list[tuple[int, list[Any]]]  # the run's calls, each with its output
    unfinished: list[StartedTool]


def run_mark(run: int, version: int) -> bytes:
    """Returns the `operation` that names an unclaimed run in the header of one of its records."""
    return run.to_bytes(_VERSION_BYTES) + version.to_bytes(_VERSION_BYTES)


def marked_run(event: StoredEvent) -> int:
    """Returns the id of the unclaimed run that a record belongs to, or 0 if its run had a claim."""
    mark = event.header.operation
    return int.from_bytes(mark[:_VERSION_BYTES]) if len(mark) == 2 * _VERSION_BYTES else 0


def runs(log: Log, after: int, limit: int | None) -> list[Run]:
    return [_run(log, first) for first in [v for v in log.versions("run") if v > after][:limit]]


def model_calls(
    log: Log, item: int | None, run: int | None, after: int, limit: int | None
) -> list[CallRecord]:
    firsts = log.versions("run")
    if run is not None and run not in firsts:
        raise ValueError(f"The session has no run {run}. Take the id from runs().")

    @cache
    def has_a_claim(first: int) -> bool:
        return not marked_run(_start(log, first))

    def run_of(call: StoredEvent) -> int:
        earlier = (firsts[index] for index in reversed(range(bisect_right(firsts, call.version))))
        if not (found := marked_run(call) or next(filter(has_a_claim, earlier), 0)):
            raise damaged("its run events are not those that its head counts", log.uid)
        return found

    versions = log.versions("call") if item is None else _makers(log, item)
    if run is not None:
        own = {event.version for event in _events_of_run(log, run)}
        versions = [each for each in versions if each in own]
    wanted = log.events_at([each for each in versions if each > after][:limit])
    if any(event.header.kind != "call" for event in wanted):
        raise damaged("its call events are not those that its head counts", log.uid)
    calls: dict[int, Details] = {}
    replies: dict[int, Details] = {}
    chosen, known = {event.version for event in wanted}, set(firsts)
    for event, details in _with_details(log, _until_their_runs_end(log, wanted)):
        if event.version in chosen:
            calls[event.version] = details
        elif event.header.kind == "reply" and details["call"] in chosen:
            replies[details["call"]] = details
        elif event.header.kind == "run" and event.version not in known:
            raise damaged(f"event {event.version} is filed under another kind", log.uid)
    return [_call(log, run_of(e), e, calls[e.version], replies.get(e.version, {})) for e in wanted]


def start_of_runs_at(log: Log, version: int) -> int:
    """Returns the version from which the records of the runs under way at `version` may lie."""
    starts = [event for event in log.events(kinds=["run"]) if event.version < version]
    under_way = {marked_run(start) for start in starts} - {0}
    if under_way:
        under_way -= {marked_run(end) for end in log.events(kinds=["end"]) if end.version < version}
    last_claimed = [start.version for start in starts if not marked_run(start)][-1:]
    return min([*under_way, *last_claimed, *(e.version for e in starts[-1:])], default=version)


def address_of(log: Log, call: int) -> ModelAddress:
    """Returns the model that a recorded call went to."""
    details = log.details_at(call)
    return ModelAddress(**{key: details[key] for key in ModelAddress._fields if key in details})


def pending(log: Log) -> list[PendingCall]:
    details = _paused(log)
    return [
        PendingCall(arguments=_arguments(details["calls"][each.pop("index")]), **each)
        for each in details.get("pending", ())
    ]


def pause(log: Log) -> Pause | None:
    """Returns the paused run, or None if there is none that can go on."""
    if not (details := _paused(log)):
        return None
    starts = log.events(kinds=["run"], newest_first=True)
    first = next((start.version for start in starts if not marked_run(start)), 0)
    found, answers, started = list(records(log, first)) if first else [], [], {}
    if log.head.paused not in (event.version for event, _ in found):
        raise damaged("its run events are not those that its head counts", log.uid)
    for event, each in found:
        if event.header.kind == "reply":
            answers.append((each["call"], each.get("output", [])))
        elif each.get("step") == "tool_start" and "call_id" in each:
            started[each["call_id"]] = StartedTool(*map(each.get, StartedTool._fields))
        elif each.get("step") in ("tool_end", "tool_error"):
            started.pop(each.get("call_id"), None)
    waiting = [
        WaitingCall(each["call_id"], each["tool"], each["agent"], each["index"])
        for each in details["pending"]
    ]
    parts = details["state"], resolve(log, details)[0], details["calls"], details["texts"]
    state, agent = (
        PausedState(*parts, waiting, details["guardrails"]),
        log.details_at(first)["agent"],
    )
    return Pause(log.head.paused, agent, log.head.redactions, state, answers, [*started.values()])


def asked_before(log: Log) -> set[str]:
    """Returns the ids of the tool calls that any run has paused for."""
    pauses = log.details([*log.events(kinds=["pause"])])
    return {each["call_id"] for details in pauses for each in details["pending"]}


def records(log: Log, first: int) -> Iterator[RunRecord]:
    """Yields the records of the run that begins at version `first`."""
    return _with_details(log, _events_of_run(log, first))


def _start(log: Log, first: int) -> StoredEvent:
    if (event := log.event(first)).header.kind != "run":
        raise damaged("its run events are not those that its head counts", log.uid)
    return event


def _events_of_run(log: Log, first: int) -> Iterator[StoredEvent]:
    start = _start(log, first)
    return (e for e in _until_their_runs_end(log, [start]) if marked_run(e) == marked_run(start))


def _until_their_runs_end(log: Log, given: Sequence[StoredEvent]) -> Iterator[StoredEvent]:
    """Yields all records from the first of `given` on, until the run of each of them has ended."""
    last_given = {marked_run(event): event.version for event in given}
    for event in (
        log.events(given[0].version - 1, log.head.version, kinds=RECORD_KINDS) if given else ()
    ):
        mark, kind = marked_run(event), event.header.kind
        # A run with a claim that was lost or left paused ends where the next such run begins.
        is_over = kind in ("run", "end") and last_given.get(mark, event.version) < event.version
        if is_over:
            del last_given[mark]
        if last_given or kind == "end":
            yield event
        if not last_given:
            return


def _with_details(log: Log, events: Iterable[StoredEvent]) -> Iterator[RunRecord]:
    for batch in paging.batched(events, paging.ROWS):
        yield from zip(batch, log.details(batch), strict=True)


def _paused(log: Log) -> Details:
    is_used = (log.uid, log.head.paused) in log.backend.missing.used_pauses
    details = log.details_at(log.head.paused) if log.head.paused and not is_used else {}
    return details if "state" in details else {}  # A redaction may have dropped it.


def _arguments(call: dict[str, Any]) -> str:
    given = next((call[key] for key in ("arguments", "input") if key in call), None)
    if isinstance(given, str):
        return given
    return items.encode(call.get("action") or call.get("operation") or call, "A call").decode()


def _makers(log: Log, item: int) -> Sequence[int]:
    if item >= log.head.next_id or item in log.replacement_ids():
        raise ValueError(f"The session has no item {item}. Take the id from an Entry or a Match.")
    [details] = log.details(log.origins([item]))
    return [call for made, call in details.get("made_by", ()) if made == item]


def _run(log: Log, first: int) -> Run:
    found = list(records(log, first))
    (start, facts), (end, ending) = found[0], found[-1]
    has_ended = KINDS[end.header.kind].claim in ("ends", "pauses")
    if marked_run(start):  # With no claim, only its silence shows that its process has died.
        is_running = times.now() - end.header.time < LONGEST_CLAIM_SECONDS * 1_000_000
    else:
        is_running = log.head.is_claimed and any(e.version == log.head.claim for e, _ in found)
    replies = [details for event, details in found if event.header.kind == "reply"]
    return Run(
        id=first,
        agent=facts["agent"],
        actor=facts.get("actor"),
        started=times.to_datetime(start.header.time),
        ended=times.to_datetime(end.header.time) if has_ended else None,
        outcome=ending.get(
            "outcome", "paused" if has_ended else "running" if is_running else "lost"
        ),
        error=ending.get("error") if has_ended else None,
        usage=sum((Usage(**reply.get("usage", {})) for reply in replies), Usage()),
        steps=[_step(*each) for each in found if each[0].header.kind in ("call", "step")],
    )


def _step(event: StoredEvent, details: Details) -> Step:
    return Step(
        kind=details.get("step", "model_call"),
        version=event.version,
        time=times.to_datetime(details.get("at", event.header.time)),
        agent=details.get("agent"),
        name=details.get("name", details.get("model")),
        call_id=details.get("call_id"),
        actor=details.get("actor"),
        text=details.get("text"),
    )


def _call(log: Log, run: int, event: StoredEvent, details: Details, reply: Details) -> CallRecord:
    given, sources = resolve(log, details)
    setup = {key: log.details_at(version)[key] for key, version in details["setup"].items()}
    sources += map(details_id, details["setup"].values())
    replaced = log.replacements(sources)
    return CallRecord(
        id=event.version,
        run=run,
        started=times.to_datetime(event.header.time),
        ended=times.to_datetime(reply["at"]) if reply else None,
        agent=details["agent"],
        model=details["model"],
        endpoint=details.get("endpoint"),
        streamed=details["streamed"],
        **setup,
        input=given,
        output=reply.get("output", []),
        usage=Usage(**reply["usage"]) if "usage" in reply else None,
        response_id=reply.get("response_id"),
        error=reply.get("error"),
        partial=details.get("partial"),
        masked=details.get("masked", False),
        # Ids only grow, so a replacement with a later id was made after the call.
        redacted=details.get("redacted", False)
        or any(replaced.get(each, -1) >= event.header.first_id for each in sources),
    )
