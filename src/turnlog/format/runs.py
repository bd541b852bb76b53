"""Which run a record belongs to, and the facts of a run that its records add up to.

A run with a claim has the session to itself, so its records are those between its beginning and the
next such run's. Runs with no claim may overlap, so each of their records names its run. So does a
record that comes after its run's end, and a `late` event stands before it.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import astuple

from turnlog.format import times
from turnlog.format.events import StoredEvent
from turnlog.format.head import LONGEST_CLAIM_SECONDS, Head
from turnlog.format.kinds import KINDS, RUN_KINDS
from turnlog.results import UNREPORTED, Usage

RunRecord = tuple[StoredEvent, dict[str, Any]]  # with its details

OUTCOMES = "running", "completed", "paused", "guardrail", "failed", "cancelled", "lost"

# Two of these are shorter than a lookup, so a copy under new keys leaves them as they are.
_VERSION_BYTES = 7
_PADDED_TO = 128  # bytes
_USAGE_KEYS = "usage", "usageMetadata"
_OTHER_UNITS = re.compile(r'(_1h_|audio|image|web_search)\w*": [1-9]|"(AUDIO|IMAGE|VIDEO)"')


def run_mark(run: int, version: int) -> bytes:
    """Returns the `operation` that names a run in the header of one of its records."""
    return run.to_bytes(_VERSION_BYTES) + version.to_bytes(_VERSION_BYTES)


def marked_run(event: StoredEvent) -> int:
    """Returns the id of the run that a record names, or 0 if it was written under a claim."""
    mark = event.header.operation
    return int.from_bytes(mark[:_VERSION_BYTES]) if len(mark) == 2 * _VERSION_BYTES else 0


def with_their_runs(
    events: Iterable[StoredEvent], claimed: int = 0
) -> Iterator[tuple[int, StoredEvent]]:
    """Yields each record among consecutive events, after the id of its run.

    `claimed` is the run that had the claim before them. With 0, its records are left out.
    """
    for event in events:
        if (kind := event.header.kind) in RUN_KINDS:
            if not (run := marked_run(event)):
                run = event.version if kind == "run" else claimed
                claimed = 0 if kind == "end" else run
            if run:
                yield run, event


def usage_in(reply: dict[str, Any]) -> Usage | None:
    """Returns a reply's usage. Format 2 stored one with no tokens if none were reported."""
    counts = reply.get("usage", {})
    return Usage(**counts) if counts.keys() - {"requests"} else None


class CallFacts(msgspec.Struct, array_like=True, gc=False):
    """What it takes to count and to price one model call."""

    id: int
    seconds: int  # since 1970
    agent: Any
    model: Any  # that was asked for, or if none was, the one that answered
    endpoint: Any
    response_model: Any = None  # if it differs
    service_tier: Any = None
    counts: tuple[Any, ...] | None = None  # the fields of its Usage, if the provider reported any
    # The answer's own account of its usage, if that has units with prices of their own.
    itemized: dict[str, Any] | None = None

    def usage(self) -> Usage:
        return usage_of(self.counts) if self.counts else UNREPORTED


def usage_of(counts: Iterable[int]) -> Usage:
    return Usage(**dict(zip(Usage.__struct_fields__, counts, strict=True)))


class RunFacts(msgspec.Struct, array_like=True, gc=False):
    """A run with none of its content."""

    id: int
    agent: Any
    started: int
    stopped: int = 0  # the time of its end, or of its last record so far
    version: int = 0  # of its last record
    claim: int = 0  # the version at which it last took the session, if it ever did
    ending: str = ""  # its outcome, once it has ended or paused
    labels: dict[str, Any] = {}
    calls: list[CallFacts] = []
    tools: list[Any] = []
    failed_tools: list[Any] = []
    unrecorded: int = 0  # how often a step said that calls are missing from its record

    def outcome(self, head: Head) -> str:
        if self.ending:
            return self.ending
        if self.claim:
            return "running" if head.is_claimed and head.claim == self.claim else "lost"
        # With no claim, only its silence shows that its process has died.
        is_silent = times.now() - self.stopped >= LONGEST_CLAIM_SECONDS * 1_000_000
        return "lost" if is_silent else "running"

    def ended(self) -> datetime | None:
        return times.to_datetime(self.stopped) if self.ending else None

    def usage(self) -> Usage:
        return sum(map(CallFacts.usage, self.calls), Usage())

    def missing_calls(self) -> int:
        """Returns how many calls its record may lack.

        A run with none at all probably used a client that does not record, unless it was stopped.
        """
        return self.unrecorded or int(not self.calls and self.ending != "guardrail")

    def take(self, event: StoredEvent, details: dict[str, Any]) -> None:
        """Adds the run's next record."""
        kind, is_marked, self.version = event.header.kind, marked_run(event), event.version
        if not (is_marked and (self.claim or self.ending)):  # If it is, it came after the end.
            self.stopped = event.header.time
            self.ending = "paused" if kind == "pause" else details.get("outcome", "")
            if KINDS[kind].claim == "takes" and not is_marked:
                self.claim = event.version
        self.labels.update(details.get("labels", {}))
        if kind == "call":
            model, seconds = details.get("asked", details["model"]), event.header.time // 1_000_000
            about = details["agent"], model, details.get("endpoint")
            self.calls.append(CallFacts(event.version, seconds, *about))
        elif kind == "reply":
            self._take_reply(details)
        elif kind == "step":
            self._take_step(details["step"], details.get("name"))

    def _take_reply(self, reply: dict[str, Any]) -> None:
        if call := next((each for each in reversed(self.calls) if each.id == reply["call"]), None):
            usage, model, response = usage_in(reply), reply.get("model"), reply.get("response")
            call.model, call.counts = call.model or model or "", astuple(usage) if usage else None
            call.response_model = None if model == call.model else model
            if isinstance(response, dict):
                tier = response.get("service_tier")
                call.service_tier = tier if isinstance(tier, str) else None
                account = {key: response[key] for key in _USAGE_KEYS if key in response}
                call.itemized = account if _OTHER_UNITS.search(json.dumps(account)) else None

    def _take_step(self, step: str, name: str | None) -> None:
        self.unrecorded += step == "unrecorded"
        if name is not None and step.startswith(("tool_", "approval_")) and name not in self.tools:
            self.tools.append(name)
        if name is not None and step == "tool_error" and name not in self.failed_tools:
            self.failed_tools.append(name)


def facts_of(
    records: Iterable[tuple[int, RunRecord]], begun: Mapping[int, RunFacts] | None = None
) -> dict[int, RunFacts]:
    """Adds up runs by id, on top of those that have `begun`. Each record is after its run's id."""
    found = dict(begun or {})
    for run, (event, details) in records:
        if run not in found:
            started = min(details.get("at", event.header.time), event.header.time)
            found[run] = RunFacts(run, details.get("agent"), started)
        found[run].take(event, details)
    return found


def encode_facts(facts: RunFacts) -> bytes:
    """Returns JSON that is padded, so that its size says little of the names in it."""
    data = json.dumps(msgspec.to_builtins(facts), separators=(",", ":")).encode()
    return data + b" " * (-len(data) % _PADDED_TO)


def decode_facts(data: bytes) -> RunFacts:
    try:
        return _decode(data)
    except msgspec.DecodeError:  # NaN, the infinities and lone surrogates
        return msgspec.convert(json.loads(data), RunFacts)


_decode = msgspec.json.Decoder(RunFacts).decode
