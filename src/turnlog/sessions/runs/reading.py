"""Runs, model calls and paused runs, put together from their records.

A session has one run at a time, so a run's records are those between its beginning and the next.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from turnlog.errors import damaged
from turnlog.format import items, paging, times
from turnlog.format.events import StoredEvent, details_id
from turnlog.format.kinds import RECORD_KINDS
from turnlog.log.log import Details, Log
from turnlog.results import CallRecord, PendingCall, Run, Step, Usage
from turnlog.sessions.runs.references import resolve

Record = tuple[StoredEvent, Details]


class Pause(NamedTuple):
    """A paused run that can go on."""

    version: int
    agent: str  # that the run began with
    redactions: int  # how many the session had when this was read
    details: Details
    items: list[Any]  # those that its state refers to
    answers: list[tuple[int, list[Any]]]  # the run's calls, each with its output
    unfinished: list[Details]  # the steps that started tools which have not ended


def runs(log: Log, after: int, limit: int | None) -> list[Run]:
    bounds = [each for each in _bounds(log) if each[0] > after][:limit]
    return [_run(log, first, last) for first, last in bounds]


def model_calls(
    log: Log, item: int | None, run: int | None, after: int, limit: int | None
) -> list[CallRecord]:
    bounds = dict(_bounds(log))
    if run is not None and run not in bounds:
        raise ValueError(f"The session has no run {run}. Take the id from runs().")
    wanted = [e.version for e in log.events(kinds=["call"])] if item is None else _makers(log, item)
    wanted = [v for v in wanted if v > after and (run is None or run < v <= bounds[run])][:limit]
    if not wanted:
        return []
    firsts = list(bounds)

    def run_of(version: int) -> int:
        return firsts[bisect_right(firsts, version) - 1]

    calls: dict[int, Record] = {}
    replies: dict[int, Details] = {}
    chosen = set(wanted)
    for event, details in records(log, wanted[0], bounds[run_of(wanted[-1])]):
        if event.header.kind == "call" and event.version in chosen:
            calls[event.version] = event, details
        elif event.header.kind == "reply" and details["call"] in chosen:
            replies[details["call"]] = details
        elif event.header.kind == "run" and event.version not in bounds:
            raise damaged(f"event {event.version} is filed under another kind", log.uid)
    if len(calls) != len(wanted):
        raise damaged("its call events are not those that its head counts", log.uid)
    return [_call(log, run_of(v), *calls[v], replies.get(v, {})) for v in wanted]


def pending(log: Log) -> list[PendingCall]:
    details = _paused(log)
    return [
        PendingCall(arguments=_arguments(details["calls"][each.pop("index")]), **each)
        for each in details.get("pending", ())
    ]


def pause(log: Log) -> Pause | None:
    if not (details := _paused(log)):
        return None
    [start] = log.events(kinds=["run"], newest_first=True, limit=1)
    first, last = start.version, log.head.version
    answers, started = [], {}
    for event, each in records(log, first, last):
        if event.header.kind == "run" and event.version != first:
            raise damaged(f"event {event.version} is filed under another kind", log.uid)
        if event.header.kind == "reply":
            answers.append((each["call"], each.get("output", [])))
        elif each.get("step") == "tool_start" and "call_id" in each:
            started[each["call_id"]] = each
        elif each.get("step") in ("tool_end", "tool_error"):
            started.pop(each.get("call_id"), None)
    given, head = resolve(log, details)[0], log.head
    agent = log.details_at(first)["agent"]
    return Pause(head.paused, agent, head.redactions, details, given, answers, [*started.values()])


def arguments_of(paused: Pause, waiting: Details) -> str:
    return _arguments(paused.details["calls"][waiting["index"]])


def asked_before(log: Log) -> set[str]:
    """The tool calls that any run has paused for."""
    pauses = log.details([*log.events(kinds=["pause"])])
    return {each["call_id"] for details in pauses for each in details["pending"]}


def records(log: Log, first: int, last: int) -> Iterator[Record]:
    for batch in paging.batched(log.events(first - 1, last, kinds=RECORD_KINDS), paging.ROWS):
        yield from zip(batch, log.details(batch), strict=True)


def _paused(log: Log) -> Details:
    details = log.details_at(log.head.paused) if log.head.paused else {}
    return details if "state" in details else {}  # A redaction may have dropped it.


def _arguments(call: dict[str, Any]) -> str:
    given = next((call[key] for key in ("arguments", "input") if key in call), None)
    if isinstance(given, str):
        return given
    return items.encode(call.get("action") or call.get("operation") or call, "A call").decode()


def _bounds(log: Log) -> list[tuple[int, int]]:
    """Each run's first version, and the last that can be its own."""
    firsts = [event.version for event in log.events(kinds=["run"])]
    return list(zip(firsts, [*(v - 1 for v in firsts[1:]), log.head.version], strict=False))


def _makers(log: Log, item: int) -> Sequence[int]:
    if item >= log.head.next_id or item in log.replacement_ids():
        raise ValueError(f"The session has no item {item}. Take the id from an Entry or a Match.")
    [details] = log.details(log.origins([item]))
    return [call for made, call in details.get("made_by", ()) if made == item]


def _run(log: Log, first: int, last: int) -> Run:
    found = list(records(log, first, last))
    if [e.version for e, _ in found if e.header.kind == "run"] != [first]:
        raise damaged("its run events are not those that its head counts", log.uid)
    (start, facts), (end, ending) = found[0], found[-1]
    has_ended = end.header.kind in ("end", "pause")
    is_running = first <= log.head.claim <= last and log.head.is_claimed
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
