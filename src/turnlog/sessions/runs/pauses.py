"""A paused run as it is stored, and the calls that it waits to have approved.

A run that pauses again stores only what its state has gained since. A run with no claim, such as
that of a graph, keeps its state elsewhere, and its pause only lists what it waits for.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from turnlog.errors import damaged
from turnlog.format import items
from turnlog.format.events import StoredEvent
from turnlog.format.runs import RunRecord, marked_run
from turnlog.log.log import Details, Log
from turnlog.results import PendingCall
from turnlog.sessions.runs import reading
from turnlog.sessions.runs.inputs import Inputs
from turnlog.sessions.runs.patches import patch_for, patched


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

    def details(self, earlier: "Pause | None" = None) -> Details:
        """Returns the details of its `pause` event, apart from the items.

        Its `calls` and `texts` have to begin with those of the `earlier` pause, if one is given.
        """
        stored: Details = {"state": self.structure, "calls": self.calls, "texts": self.texts}
        known = len(earlier.state.calls) if earlier else 0
        if earlier:
            stored = {
                "after": earlier.version,
                "state": patch_for(earlier.state.structure, self.structure),
                "calls": self.calls[known:],
                "texts": self.texts[len(earlier.state.texts) :],
            }
        return stored | {"pending": listed(self.waiting, known)}

    def arguments_of(self, waiting: WaitingCall) -> str:
        return arguments_of(self.calls[waiting.call_index])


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


def listed(waiting: Sequence[WaitingCall], known: int = 0) -> list[Details]:
    """Returns the `pending` of a pause whose own calls follow so many `known` ones."""
    return [
        {
            "call_id": each.call_id,
            "tool": each.tool,
            "agent": each.agent,
            "index": each.call_index - known,
        }
        for each in waiting
    ]


def pending(log: Log) -> list[PendingCall]:
    return [call for _, call in pending_since(log)]


def pending_since(log: Log) -> list[tuple[int, PendingCall]]:
    """Returns the calls that wait, each after the time of its pause."""
    paused = [(log.event(log.head.paused), details) for details in _paused(log)[-1:]]
    return [
        (
            event.header.time,
            PendingCall(arguments=arguments_of(one["calls"][each.pop("index")]), **each),
        )
        for event, one in (*paused, *_waiting_with_no_claim(log))
        for each in one["pending"]
    ]


def pause(log: Log) -> Pause | None:
    """Returns the paused run, or None if there is none that can go on."""
    if not (chain := _paused(log)):
        return None
    starts = log.events(kinds=["run"], newest_first=True)
    first = next((start.version for start in starts if not marked_run(start)), 0)
    found, answers, started = list(reading.records(log, first)) if first else [], [], {}
    if log.head.paused not in (event.version for event, _ in found):
        raise damaged("its run events are not those that its head counts", log.uid)
    for event, each in found:
        if event.header.kind == "reply":
            answers.append((each["call"], each.get("output", [])))
        elif each.get("step") == "tool_start" and "call_id" in each:
            started[each["call_id"]] = StartedTool(*map(each.get, StartedTool._fields))
        elif each.get("step") in ("tool_end", "tool_error"):
            started.pop(each.get("call_id"), None)
    structure, last, version = None, chain[-1], log.head.paused
    for details in chain:
        structure = patched(structure, details["state"])
    calls, texts = ([each for d in chain for each in d[key]] for key in ("calls", "texts"))
    known = len(calls) - len(last["calls"])
    waiting = [
        WaitingCall(each["call_id"], each["tool"], each["agent"], known + each["index"])
        for each in last["pending"]
    ]
    given = Inputs(log, [version]).items(version)
    state = PausedState(structure or {}, given, calls, texts, waiting)
    agent = log.details_at(first)["agent"]
    return Pause(version, agent, log.head.redactions, state, answers, [*started.values()])


def asked_before(log: Log) -> set[str]:
    """Returns the ids of the tool calls that any run has paused for."""
    pauses = log.details([*log.events(kinds=["pause"])])
    return {each["call_id"] for details in pauses for each in details["pending"]}


def arguments_of(call: dict[str, Any]) -> str:
    """Returns the arguments of a tool call of any type, as JSON text."""
    given = next((call[key] for key in ("arguments", "input") if key in call), None)
    if isinstance(given, str):
        return given
    return items.encode(call.get("action") or call.get("operation") or call, "A call").decode()


def _paused(log: Log) -> list[Details]:
    """Returns the pause that can go on, after the earlier ones that it builds on."""
    is_used = (log.uid, log.head.paused) in log.backend.missing.used_pauses
    chain = [log.details_at(log.head.paused)] if log.head.paused and not is_used else []
    while chain and "after" in chain[-1]:
        chain.append(log.details_at(chain[-1]["after"]))
    # A redaction may have voided it, or dropped a state.
    is_whole = chain and "void" not in chain[0] and all("state" in each for each in chain)
    return chain[::-1] if is_whole else []


def _waiting_with_no_claim(log: Log) -> list[RunRecord]:
    """Returns the last pause of a run with no claim, without what has been answered since."""
    last = next(filter(marked_run, log.events(kinds=["pause"], newest_first=True)), None)
    if last is None:
        return []
    steps: list[StoredEvent] = []
    for event in log.events(last.version, kinds={"step", "state", "prune", "rewind", "revert"}):
        if event.header.kind != "step":  # The state that waited is no longer the newest.
            return []
        steps.append(event)
    answered = {each.get("call_id") for each in log.details(steps)}
    details = log.details_at(last.version)
    left = [each for each in details["pending"] if each["call_id"] not in answered]
    return [(last, details | {"pending": left})]
