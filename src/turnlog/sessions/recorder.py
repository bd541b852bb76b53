"""Records one run in its session: its model calls, its steps, and how it ends.

Every adapter records through a `Recorder`, and `open_run.py` does the writing.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import partial
from typing import Any, Literal

import msgspec
from msgspec.structs import asdict, replace

from turnlog.errors import ConflictError, InvalidItemError
from turnlog.format import items, times
from turnlog.format.events import details_id
from turnlog.log.backend import Backend
from turnlog.log.log import Details, Log
from turnlog.log.policy import Masking
from turnlog.results import PendingCall, Usage
from turnlog.runtime.calls import BLOCKING, ON_THE_LOOP, Waiter, run_blocking
from turnlog.sessions.handle import SessionHandle
from turnlog.sessions.open_run import KEEPER, Claim, OpenRun, RunTerms, given
from turnlog.sessions.runs import pauses
from turnlog.sessions.runs.active import active_runs
from turnlog.sessions.runs.calls import ModelAddress
from turnlog.sessions.runs.pauses import Pause, PausedState, WaitingCall
from turnlog.sessions.runs.references import refer
from turnlog.sessions.runs.resuming import Resumption
from turnlog.wire.credentials import Credentials

__all__ = ["Claim", "ModelAddress", "ModelReply", "ModelRequest", "Recorder", "RunTerms"]

StepKind = Literal[
    "tool_start",
    "tool_end",
    "tool_error",
    "handoff",
    "guardrail",
    "approval_asked",
    "approval_given",
    "approval_refused",
    "approval_answered",
    "unrecorded",
]
RunOutcome = Literal["completed", "failed", "cancelled", "guardrail"]

# A call's setup is looked for in a few of the last calls, and back to the same agent's last.
_CALLS_LOOKED_BACK, _CALLS_LOOKED_BACK_AT_MOST = 4, 50
_FOREIGN = "This agent has a session of its own, or may have, so its input and output are left out."
_LONGEST_ERROR_NAME = 60


class ModelRequest(msgspec.Struct, frozen=True, kw_only=True):
    """What a model is about to be sent. It must hold no credentials."""

    agent: str
    model: ModelAddress
    input: Sequence[object]
    instructions: str | None = None
    tools: Sequence[object] = ()
    settings: dict[str, Any] = {}
    streamed: bool = False
    asked: str | None = None  # the model in the request, if the framework has another name
    api: str | None = None
    form: dict[str, Any] | None = None  # how its parts make up its body, if that is known
    partial: str | None = None  # says what the model saw that the record lacks
    within: Sequence[object] = ()  # the ids of the tool calls that it may be made for
    is_foreign: bool = False  # Its conversation is another session's, so none of it is stored.


class ModelReply(msgspec.Struct, frozen=True, kw_only=True):
    """What came of a request. A stream that was cut has both `output` and `error`."""

    output: Sequence[dict[str, Any]] | None = None
    response: dict[str, Any] | None = None  # the answer without its output
    echoes: Sequence[str] | None = None  # keys that it had too, with the request's values
    usage: Usage | None = None
    response_id: str | None = None
    model: str | None = None
    error: str | None = None


class Recorder:
    """Records one run on a handle. On `blocking`, no coroutine suspends.

    The run begins with `begin`, or with its first write. If another run has the session's claim, it
    waits for as long as its terms say, and then raises ConflictError. Runs with no claim may
    overlap.
    """

    def __init__(
        self,
        handle: SessionHandle,
        agent: str,
        terms: RunTerms | None = None,
        resuming: Resumption | None = None,
    ) -> None:
        terms = terms or RunTerms()
        if resuming and not terms.claim:
            raise ValueError("Only a run with a claim can be resumed, or a tool could run twice.")
        terms = terms._replace(actor=handle.own_terms(terms.actor).actor)
        self._run = OpenRun(handle, agent, terms, resuming)
        self.agent, self.terms = agent, terms
        self.handle = self._run.handle.waiting(ON_THE_LOOP)
        self.begins_by_itself = self._run.begins_by_itself
        self._foreign_calls: set[int] = set()

    @property
    def blocking(self) -> Recorder:
        """The same run, whose coroutines block instead of suspending."""
        twin = copy(self)
        twin.handle = self.handle.blocking
        return twin

    @property
    def id(self) -> int | None:
        """The run's id, once its beginning is stored."""
        return self._run.id

    @property
    def has_ended(self) -> bool:
        return self._run.has_ended

    @property
    def is_ending(self) -> bool:
        """True once it was told to end, though that may not be stored yet."""
        return self._run.is_ending

    def activate(self) -> None:
        """Makes the session's writes the run's, here and in the tasks that begin here."""
        active_runs.set({**active_runs.get(), self._run.ref.lookup: self._run})

    def deactivate(self) -> None:
        """Undoes `activate`. A generator may call it in another context."""
        runs, lookup = dict(active_runs.get()), self._run.ref.lookup
        if runs.get(lookup) is self._run:
            del runs[lookup]
            active_runs.set(runs | ({lookup: self._run.outer} if self._run.outer else {}))

    @contextmanager
    def active(self) -> Iterator[None]:
        """Activates the run for the length of a block."""
        token = active_runs.set(active_runs.get())
        self.activate()
        try:
            yield
        finally:
            active_runs.reset(token)

    async def begin(self) -> None:
        """Records the beginning and takes the claim, unless that is done."""
        await self._run.begin(self._waiter)

    async def call(self, request: ModelRequest) -> int:
        """Commits a request that is about to be sent, and returns the call's id."""
        if request.is_foreign:
            request = replace(request, input=[], form=None, partial=_FOREIGN)
        call = await self.handle.under_masks(partial(self._call, request))
        if request.is_foreign:
            self._foreign_calls.add(call)
        self._run.unanswered.add(call)
        self._hold_if_ended()
        return call

    async def _call(self, request: ModelRequest, masking: Masking) -> int:
        run = self._run
        sent = await self.handle.encode(request.input)
        encoded = await self.handle.mask_items(sent, are_history=True)
        keys = ("tools", "settings") if request.form else ("instructions", "tools", "settings")
        setup = {key: getattr(request, key) for key in keys}
        kept = await self._masked("setup", setup)
        pieces = {key: items.encode({key: value}, f"The {key}") for key, value in kept.items()}
        facts = {"agent": request.agent, "streamed": request.streamed, **request.model._asdict()}
        facts |= {key: getattr(request, key) for key in ("asked", "api", "form", "partial")}
        facts = given(facts) | ({"within": list(request.within)} if request.within else {})
        facts |= {"masked": True} if encoded != sent or kept is not setup else {}

        def job(log: Log) -> int:
            run.announce_if_late(log)
            stored = self._store_setup(log, request.agent, pieces)
            left = log.without_destroyed_text(encoded)
            details = {**facts, "setup": stored, **refer(log, left)}
            details |= {} if left == encoded else {"redacted": True}
            return run.append(log, "call", details, masked_with=masking).version

        return await run.write(self._waiter, job, masking)

    def _store_setup(self, log: Log, agent: str, pieces: dict[str, bytes]) -> dict[str, int]:
        """Returns the version of a `setup` event for each piece, and appends those that are new.

        It compares contents, as a hash of them would outlive a redaction.
        """
        found: dict[str, int] = {}
        calls = log.events(kinds=["call"], newest_first=True, limit=_CALLS_LOOKED_BACK_AT_MOST)
        has_met_agent = False
        for count, event in enumerate(calls, 1):
            call = log.details_at(event.version)
            for key in pieces.keys() - found.keys() & call["setup"].keys():
                if log.contents([details_id(call["setup"][key])]) == [pieces[key]]:
                    found[key] = call["setup"][key]
            has_met_agent |= call["agent"] == agent
            if len(found) == len(pieces) or (has_met_agent and count >= _CALLS_LOOKED_BACK):
                break
        return {
            key: found.get(key) or self._run.append(log, "setup", items.decode(piece)).version
            for key, piece in pieces.items()
        }

    def reply(self, call: int, reply: ModelReply) -> None:
        """Notes what came of a call. It neither waits nor raises, and takes no lock."""
        if call in self._foreign_calls:  # Its answer goes into that session. An error may quote it.
            error = reply.error and reply.error.partition(":")[0][:_LONGEST_ERROR_NAME]
            reply = replace(reply, output=None, response=None, echoes=None, error=error)
        counts = reply.usage and {key: n for key, n in asdict(reply.usage).items() if n}
        facts = {"call": call, "at": times.now(), "usage": counts}
        try:
            self._run.note("reply", asdict(reply) | facts)
        except InvalidItemError as error:
            lost = replace(reply, output=None, response=None, echoes=None, error=str(error))
            self._run.note("reply", asdict(lost) | facts)
        self._run.unanswered.discard(call)

    def step(
        self,
        kind: StepKind,
        *,
        agent: str | None = None,
        name: str | None = None,
        call_id: str | None = None,
        text: str | None = None,
        actor: str | None = None,
        reason: str | None = None,
    ) -> None:
        """Notes a step. It does not wait, and takes no lock."""
        facts = {"step": kind, "at": times.now(), "agent": agent, "name": name, "call_id": call_id}
        self._run.note("step", facts | {"text": text, "actor": actor, "reason": reason})

    def answer(self, approved: bool | None, **facts: str | None) -> None:
        """Notes the actor's answer to what a run waited for. None is neither a yes nor a no."""
        yes_or_no: StepKind = "approval_given" if approved else "approval_refused"
        kind: StepKind = "approval_answered" if approved is None else yes_or_no
        self.step(kind, **facts, actor=self.terms.actor)

    async def start_tool(self, **facts: str | None) -> None:
        """Commits the step with which a tool starts. If it raises, the tool must not run."""
        step = {"step": "tool_start", "at": times.now(), **facts}
        masked = await self._masked("step", given(step))
        await self._run.write(self._waiter, lambda log: self._run.append(log, "step", masked))

    async def flush_if_ended(self) -> None:
        """Commits what was noted after the run's end, as no other commit would. It never raises."""
        if self._run.has_ended and self._run.has_notes:
            await self._write_or_put_off()

    async def pause(self, state: PausedState, earlier: Pause | None = None) -> None:
        """Stores the run's state and gives up the claim. If it raises, the run has not ended.

        `earlier` is the pause that the run went on from, if `state` has all its calls and texts.
        """
        if not self._run.takes_the_claim:
            raise ValueError("Only a run with a claim can pause, or a tool could run twice.")
        if not await self.handle.under_masks(partial(self._pause, state, earlier)):
            await self.handle.under_masks(partial(self._pause, state, None))

    async def _pause(self, state: PausedState, earlier: Pause | None, masking: Masking) -> bool:
        """Returns False if a redaction has changed the earlier pause."""
        encoded = await self.handle.encode(state.items)
        encoded = await self.handle.mask_items(encoded, are_history=True)
        masked = await self._masked("pause", state.details(earlier))
        if "void" in masked:
            raise InvalidItemError(
                "The store's mask changes the arguments of a tool call that needs approval, so "
                "the run cannot wait for one, and the tool has not run. Give the tool a reference "
                "to that data in place of the data, or narrow the mask."
            )

        def job(log: Log) -> bool:
            if earlier and earlier.redactions != log.head.redactions:
                return False
            if "void" in (left := self._run.memory.details(log, "pause", masked)):
                raise ConflictError(
                    "A tool call that needs approval has text that was redacted during this run, "
                    "so the run cannot wait for one, and the tool has not run. Begin a new run."
                )
            kept = log.without_destroyed_text(encoded)
            self._run.append(
                log, "pause", left | refer(log, kept, earlier.version if earlier else 0)
            )
            return True

        return await self._run.write(self._waiter, job, masking)

    def hold(self) -> None:
        """Has the run looked after until it has ended, so that it may be ended without `waits`."""
        KEEPER.hold(self._run)

    async def end(self, outcome: RunOutcome, error: str | None = None, waits: bool = True) -> None:
        """Records the end and gives up the claim. What the mask refuses is left out.

        It does not raise. If the database is away, the end is written when it is back.
        Unless it `waits`, it takes no lock, so a finalizer may call it on a run that is held.
        """
        await self._finish("end", _ending(outcome, error), waits)

    async def end_after(self, error: BaseException | None, credentials: Credentials) -> None:
        """Records the end of a run that raised `error`, or nothing.

        A generator may be closed by the garbage collector, on any thread, so that does not wait.
        """
        waits = not isinstance(error, GeneratorExit)
        await self.end(_outcome_of(error), credentials.explain(error), waits)

    def end_if_begun(self, error: BaseException | None, credentials: Credentials) -> None:
        """Leaves no record of a run that has stored nothing, unless a write still begins it."""
        self.abandon()
        self._run.end_if_begun(_ending(_outcome_of(error), credentials.explain(error)))

    async def end_waiting(self, waiting: Sequence[PendingCall], waits: bool) -> None:
        """Ends a run with no claim as paused. Its framework has saved the state by itself."""
        for each in waiting:
            facts = {"agent": each.agent, "name": each.tool, "call_id": each.call_id}
            self.step("approval_asked", **facts, text=each.arguments)
        calls = [
            {"type": "function_call", "call_id": each.call_id, "arguments": each.arguments}
            for each in waiting
        ]
        listed = [WaitingCall(e.call_id, e.tool, e.agent, n) for n, e in enumerate(waiting)]
        await self._finish("pause", {"calls": calls, "pending": pauses.listed(listed)}, waits)

    async def _finish(self, kind: str, details: Details, waits: bool) -> None:
        run = self._run
        if run.has_to_begin:
            return
        run.note(kind, details)
        if waits:
            await self._write_or_put_off()

    async def _write_or_put_off(self) -> None:
        self.hold()
        try:
            await self._run.write_quietly(self._waiter)
        except Exception as error:
            self._run.put_off(error)

    def abandon(self) -> None:
        """Stops renewing the claim and writing in the background. The run will read as lost."""
        self._run.is_ending = True
        KEEPER.drop(self._run)

    @property
    def _waiter(self) -> Waiter:
        return self.handle.waiter

    def _hold_if_ended(self) -> None:
        if self._run.terms.goes_on_late and self._run.is_ending:
            KEEPER.hold(self._run)

    async def _masked(self, kind: str, details: Details) -> Details:
        if self.handle.has_a_mask:
            details = await self.handle.call(partial(self._run.mask, kind, details))
        return details


def _outcome_of(error: BaseException | None) -> RunOutcome:
    if error is None:
        return "completed"
    return "failed" if isinstance(error, Exception) else "cancelled"


def _ending(outcome: RunOutcome, error: str | None) -> Details:
    return {"outcome": outcome, "error": error if outcome == "failed" else None}


def as_text(value: object, *, quoted: bool = False) -> str | None:
    """Returns the text of a step. Any other value becomes JSON, and with `quoted` a text too."""

    def plain(each: Any) -> Any:
        return each.model_dump(mode="json") if hasattr(each, "model_dump") else str(each)

    if value is None or (isinstance(value, str) and not quoted):
        return value
    try:
        builtins = msgspec.to_builtins(value, enc_hook=plain, str_keys=True)
    except (TypeError, ValueError, RecursionError):
        builtins = str(value)
    return json.dumps(builtins, ensure_ascii=False)


def write_last_notes(is_closing: Callable[[Backend], bool]) -> None:
    """Blocks, and commits what runs have noted in the stores that are about to close."""
    for run in KEEPER.runs():
        if run.has_notes and is_closing(run.handle.backend):
            try:
                run_blocking(run.write_quietly(BLOCKING))
            except Exception as error:
                run.give_up(error)
