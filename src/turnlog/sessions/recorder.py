"""Records one run in its session: its model calls, its steps, and how it ends.

What must be durable before the run goes on is written at once. The rest is noted, and shares the
run's next commit. `Recorder` is what an adapter calls, and `_OpenRun` does the writing.
"""

from __future__ import annotations

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from functools import partial
from itertools import takewhile
from operator import attrgetter
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec
from msgspec.structs import asdict

from turnlog.errors import ClosedError, ConflictError, InvalidItemError
from turnlog.format import items, times
from turnlog.format.events import StoredEvent, details_id
from turnlog.format.kinds import without_content
from turnlog.log.append import Draft, append, extend_claim
from turnlog.log.details import edited
from turnlog.log.log import Details, Log
from turnlog.log.open import write_call
from turnlog.log.policy import Masking
from turnlog.log.stored_policy import check_masks, in_force
from turnlog.results import Usage
from turnlog.runtime.calls import BLOCKING, ON_THE_LOOP, Waiter, run_blocking
from turnlog.sessions.handle import SessionHandle
from turnlog.sessions.runs import claims, reading
from turnlog.sessions.runs.active import ActiveRun, active_runs
from turnlog.sessions.runs.copies import identity
from turnlog.sessions.runs.reading import ModelAddress, Pause, PausedState
from turnlog.sessions.runs.references import refer
from turnlog.sessions.runs.resuming import Resumption, pause_to_resume
from turnlog.sessions.writer_memory import WriterMemory

T = TypeVar("T")
StepKind = Literal["tool_start", "tool_end", "tool_error", "handoff", "approval_asked", "guardrail"]
RunOutcome = Literal["completed", "failed", "cancelled", "guardrail"]

_POLL_SECONDS = 0.05
_LONGEST_DEFERRAL = 200_000  # microseconds
_CALLS_LOOKED_BACK = 50  # for the same agent's last call


class Claim(NamedTuple):
    """Asks to keep other runs out. If the process dies, the session is free after `seconds`."""

    seconds: float = claims.DEFAULT_SECONDS


class ModelRequest(msgspec.Struct, frozen=True, kw_only=True):
    """What a model is about to be sent. It must hold no credentials."""

    agent: str
    model: ModelAddress
    input: Sequence[object]
    instructions: str | None = None
    tools: Sequence[object] = ()
    settings: dict[str, Any] = {}
    streamed: bool = False
    partial: str | None = None  # says what the model saw that the record lacks
    within: Sequence[object] = ()  # the ids of the tool calls that it may be made for


class ModelReply(msgspec.Struct, frozen=True, kw_only=True):
    """What came of a request. A stream that was cut has both `output` and `error`."""

    output: Sequence[dict[str, Any]] | None = None
    usage: Usage | None = None
    response_id: str | None = None
    error: str | None = None


class Recorder:
    """Records one run on a handle. `sync` has the methods that wait, for blocking code.

    The run begins with `begin`, or with its first use of the session. If another run has the
    session's claim, it waits for up to `wait` seconds, and then raises ConflictError.

    Runs with no `claim` may overlap, and cannot pause. `observer` is for the adapter's own use.
    """

    def __init__(
        self,
        handle: SessionHandle,
        agent: str,
        *,
        actor: str | None = None,
        claim: Claim | None = None,
        wait: float = 0,
        resuming: Resumption | None = None,
        observer: object = None,
    ) -> None:
        if resuming and not claim:
            raise ValueError("Only a run with a claim can be resumed, or a tool could run twice.")
        actor = handle.own_terms(actor).actor
        self._run = _OpenRun(handle, agent, actor, claim, wait, resuming, observer)
        self.handle = self._run.handle.waiting(ON_THE_LOOP)

    @property
    def sync(self) -> BlockingRecorder:
        twin = copy(self)
        twin.handle = self.handle.blocking
        return BlockingRecorder(twin)

    @property
    def has_ended(self) -> bool:
        return self._run.has_ended

    @contextmanager
    def active(self) -> Iterator[None]:
        """Makes the session's writes the run's, here and in the tasks that begin here."""
        others = {key: run for key, run in active_runs.get().items() if run is not self._run}
        token = active_runs.set({**others, self._run.ref.lookup: self._run})
        try:
            yield
        finally:
            active_runs.reset(token)

    async def begin(self) -> None:
        """Records the beginning and takes the claim, unless that is done."""
        await self._run.begin(self.handle.waiter)

    async def call(self, request: ModelRequest) -> int:
        """Commits a request that is about to be sent, and returns the call's id."""
        return await self.handle.under_masks(partial(self._call, request))

    async def _call(self, request: ModelRequest, masking: Masking) -> int:
        run = self._run
        sent = await self.handle.encode(request.input)
        encoded = await self.handle.mask_items(sent, are_history=True)
        setup = {key: getattr(request, key) for key in ("instructions", "tools", "settings")}
        kept = await self._masked("setup", setup)
        pieces = {key: items.encode({key: value}, f"The {key}") for key, value in kept.items()}
        facts = {"agent": request.agent, "streamed": request.streamed}
        facts |= _given(request.model._asdict()) | _given({"partial": request.partial})
        facts |= {"within": list(request.within)} if request.within else {}
        facts |= {"masked": True} if encoded != sent or kept is not setup else {}

        def job(log: Log) -> int:
            recent = _recent_calls(log, request.agent)
            stored = {key: run.store_once(log, key, piece, recent) for key, piece in pieces.items()}
            earlier = recent[-1] if recent and recent[-1][1]["agent"] == request.agent else None
            left = log.without_destroyed_text(encoded)
            details = {**facts, "setup": stored, **refer(log, left, earlier)}
            details |= {} if left == encoded else {"redacted": True}
            return run.append(log, "call", details, masked_with=masking).version

        return await self._write(job, masking)

    def reply(self, call: int, reply: ModelReply) -> None:
        """Notes what came of a call. It does not wait."""
        counts = reply.usage and {key: n for key, n in asdict(reply.usage).items() if n}
        self._run.note("reply", {"call": call, **asdict(reply), "usage": counts})

    def step(
        self,
        kind: StepKind,
        *,
        agent: str | None = None,
        name: str | None = None,
        call_id: str | None = None,
        text: str | None = None,
    ) -> None:
        """Notes a step. It does not wait, so `flush` before a tool acts."""
        facts = {"step": kind, "agent": agent, "name": name, "call_id": call_id, "text": text}
        self._run.note("step", facts)

    async def flush(self) -> None:
        """Commits what was noted, or raises if the run may not go on."""
        await self._write(lambda log: None)

    async def pause(self, state: PausedState) -> None:
        """Stores the run's state and gives up the claim. If it raises, the run has not ended."""
        if not self._run.takes_the_claim:
            raise ValueError("Only a run with a claim can pause, or a tool could run twice.")
        await self.handle.under_masks(partial(self._pause, state))

    async def _pause(self, state: PausedState, masking: Masking) -> None:
        encoded = await self.handle.encode(state.items)
        encoded = await self.handle.mask_items(encoded, are_history=True)
        masked = await self._masked("pause", state.details())
        if "state" not in masked:
            raise InvalidItemError(
                "The store's mask changes the arguments of a tool call that needs approval, so "
                "the run cannot wait for one, and the tool has not run. Give the tool a reference "
                "to that data in place of the data, or narrow the mask."
            )

        def job(log: Log) -> None:
            if "state" not in (left := self._run.memory.details(log, "pause", masked)):
                raise ConflictError(
                    "A tool call that needs approval has text that was redacted during this run, "
                    "so the run cannot wait for one, and the tool has not run. Begin a new run."
                )
            self._run.finish(log, "pause", left | refer(log, log.without_destroyed_text(encoded)))

        await self._write(job, masking)

    async def end(self, outcome: RunOutcome, error: str | None = None) -> None:
        """Records the end and gives up the claim. What the mask refuses is left out."""
        if not self._run.has_begun:
            return
        details: Details = {"outcome": outcome}
        if outcome == "failed":
            with suppress(Exception):
                details = await self._masked("end", {**details, "error": error})
        with suppress(Exception):
            await self._run.prepare_write(self.handle.waiter)
        try:
            await self._write(lambda log: self._run.finish(log, "end", details))
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Stops renewing the claim and writing in the background. The run will read as lost."""
        claims.KEEPER.drop(self._run)

    async def _masked(self, kind: str, details: Details) -> Details:
        if self.handle.has_a_mask:
            details = await self.handle.call(partial(self._run.mask, kind, details))
        return details

    async def _write(self, job: Callable[[Log], T], masked_with: Masking | None = None) -> T:
        def after_the_notes(log: Log) -> T:
            if masked_with:
                check_masks(log, masked_with)
            log.memory = self._run.memory  # The caller may be within another run.
            self._run.catch_up(log)
            return job(log)

        await self._run.prepare_write(self.handle.waiter)
        return await self.handle.write(after_the_notes)


class BlockingRecorder:
    """`Recorder.sync`: the same run, for blocking code. It needs no event loop."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.active, self.reply, self.step = recorder.active, recorder.reply, recorder.step

    def begin(self) -> None:
        run_blocking(self._recorder.begin())

    def call(self, request: ModelRequest) -> int:
        return run_blocking(self._recorder.call(request))

    def flush(self) -> None:
        run_blocking(self._recorder.flush())

    def pause(self, state: PausedState) -> None:
        run_blocking(self._recorder.pause(state))

    def end(self, outcome: RunOutcome, error: str | None = None) -> None:
        run_blocking(self._recorder.end(outcome, error))


def active_observers() -> dict[bytes, object]:
    """Returns the `observer` of each run that this task is part of, by lookup, outermost first."""
    runs = active_runs.get().items()
    return {lookup: run.observer for lookup, run in runs if isinstance(run, _OpenRun)}


class _BusyError(ConflictError):
    """Another run has the session's claim."""


class _Note(msgspec.Struct, eq=False):
    """A record that waits for the run's next commit."""

    kind: str
    details: Details
    is_masked: bool = False
    masked_with: Masking | None = None
    event: StoredEvent | None = None  # once a transaction has taken it, which may yet fail


class _OpenRun(ActiveRun):
    """The state of one run, which its recorders, the session's writes and the keeper all share."""

    def __init__(
        self,
        handle: SessionHandle,
        agent: str,
        actor: str | None,
        claim: Claim | None,
        wait: float,
        resuming: Resumption | None,
        observer: object,
    ) -> None:
        self.memory, self.observer = WriterMemory(), observer
        self.handle, self.ref = handle.remembering(self.memory), handle.ref
        self.has_begun = self.has_ended = self._is_anchored = False
        self.takes_the_claim = claim is not None
        self._agent, self._actor, self._resuming = agent, actor, resuming
        self._claim_for = int(claim.seconds * 1_000_000) if claim else 0
        self._wait, self._deadline = wait, 0.0
        self._refusal: Exception | None = None
        # Its first and last events, once a transaction has taken them, which may yet fail.
        self._first: StoredEvent | None = None
        self._last: StoredEvent | None = None
        self._uid = b""
        self._renewed, self._catching_up = 0, False
        self._notes: deque[_Note] = deque()
        self._masking = threading.Lock()
        self._mask_error: Exception | None = None  # that the run has yet to raise
        self._answers: dict[object, int] = {}  # the call that gave each item of output

    # Beginning

    async def begin(self, waiter: Waiter) -> None:
        """Records the beginning. If several tasks try at once, the first write does so."""
        if self._refusal:
            raise self._refusal
        handle = self.handle.waiting(waiter)
        self._deadline = self._deadline or time.monotonic() + self._wait
        token = active_runs.set({})
        try:
            while not self.has_begun:
                try:
                    await handle.write(self._record_beginning)
                except _BusyError as error:
                    await self._wait_until_free(handle, error)
            if self._first and self._first.header.kind == "resume" and not self._is_anchored:
                # Before the tool runs, or a restore would let the approval be used again.
                backend = handle.backend
                await waiter.call(partial(backend.anchor.send_act, backend, self._uid))
                self._is_anchored = True
        except Exception as error:
            self._refusal = error
            raise
        finally:
            active_runs.reset(token)

    async def _wait_until_free(self, handle: SessionHandle, busy: _BusyError) -> None:
        while (nap := min(self._deadline - time.monotonic(), _POLL_SECONDS)) > 0:
            if handle.waiter is BLOCKING:
                time.sleep(nap)
            else:
                await asyncio.sleep(nap)
            if self.has_begun or not await handle.read(lambda log: log.head.is_claimed):
                return
        raise ConflictError(str(busy)) from None

    def _record_beginning(self, log: Log) -> None:
        now = times.now()
        if not (self.has_begun or _holds(log, self._first)):
            if self._refusal:
                raise self._refusal
            pause = pause_to_resume(log, self._resuming) if self._resuming else None
            if log.head.is_claimed:
                raise _BusyError(
                    "Another run has this session, so this one did not begin. Try again when that "
                    "has ended, or pass wait=True. If its process died, its claim runs out in "
                    f"{(log.head.claimed_until - now) / 1e6:.0f} s."
                )
            self._first, who = None, _given({"actor": self._actor})
            kind, details = ("resume", who) if pause else ("run", {"agent": self._agent, **who})
            self._first = self.append(log, kind, details, self._claim_for and now + self._claim_for)
            self._uid, self._renewed = log.uid, now
            if pause:
                self._go_on_from(log, pause)

        def begun() -> None:
            if not self.has_begun:
                self.has_begun = True
                claims.KEEPER.keep(self)

        log.transaction.after_commit.append(begun)

    def _go_on_from(self, log: Log, pause: Pause) -> None:
        """Records the decisions, and takes over what the run knew before its pause."""
        assert self._resuming
        waiting = {each.call_id: each for each in pause.state.waiting}
        for call_id, approved in self._resuming.decisions.items():
            if approved is not None:
                call = waiting[call_id]
                step = {"step": "approval_given" if approved else "approval_refused"}
                facts = {"at": times.now(), "agent": call.agent, "name": call.tool}
                facts |= {"call_id": call_id, "text": pause.state.arguments_of(call)}
                self.append(log, "step", _given({**step, **facts, "actor": self._actor}))
        for call_version, output in pause.answers:
            self._note_answers(call_version, output)
        if self._resuming.on_resume:
            self._resuming.on_resume(pause)

    # Notes, and masking them

    def note(self, kind: str, details: Details) -> None:
        note = _Note(kind, _plain({**_given(details), "at": times.now()}))
        if not self.handle.has_a_mask:
            self._make_ready(note, note.details)
        self._notes.append(note)

    async def prepare_write(self, waiter: Waiter) -> None:
        if not self.has_begun:
            await self.begin(waiter)
        if not all(note.is_masked for note in list(self._notes)):
            await waiter.call(self._mask_notes)
        if error := self._mask_error:
            self._mask_error = None
            raise error

    def mask(self, kind: str, details: Details) -> Details:
        """Blocks, and masks a record. It returns the same object if the mask changes nothing."""
        handle = self.handle
        if not (mask := handle.backend.policy.mask):
            return details
        mask = mask.sparing(lambda: map(items.decode, handle.stored_items(0)))
        masked = edited(kind, plain := _plain(details), mask.item, mask.data)
        return details if masked == plain else masked

    def _mask_notes(self) -> None:
        with self._masking:
            for note in [each for each in list(self._notes) if not each.is_masked]:
                note.masked_with = self.handle.backend.policy.last.masking
                try:
                    self._make_ready(note, self.mask(note.kind, note.details))
                except Exception as error:
                    self._mask_error = error
                    self._make_ready(note, without_content(note.kind, note.details))

    def _make_ready(self, note: _Note, details: Details) -> None:
        if "output" in details:
            self._note_answers(details["call"], details["output"])
        note.details, note.is_masked = details, True

    def _note_answers(self, call: int, output: Sequence[dict[str, Any]]) -> None:
        self._answers.update((key, call) for item in output for key in _keys(item))

    # Writing, on the store's threads

    def append(
        self,
        log: Log,
        kind: str,
        details: Details,
        claimed_until: int = 0,
        masked_with: Masking | None = None,
    ) -> StoredEvent:
        """Appends one record. If the run has no claim, the record's header names the run."""
        draft, version = Draft(kind, details=details), log.head.version + 1
        draft.claimed_until, draft.masked_with = claimed_until, masked_with
        if not self.takes_the_claim:
            run = self._first.version if self._first else version
            draft.header["operation"] = reading.run_mark(run, version)
        return append(log, draft)

    def store_once(
        self, log: Log, key: str, piece: bytes, recent: Sequence[tuple[int, Details]]
    ) -> int:
        """Returns the version of a `setup` event that holds `piece`, and appends one if need be.

        It compares contents, as a hash of them would outlive a redaction.
        """
        versions: dict[int, None] = {call["setup"][key]: None for _, call in reversed(recent)}
        for version in versions:
            if log.contents([details_id(version)]) == [piece]:
                return version
        return self.append(log, "setup", items.decode(piece)).version

    def finish(self, log: Log, kind: str, details: Details) -> None:
        """Appends the run's last record, which gives up its claim if it has one."""
        self._last = self.append(log, kind, details)

        def ended() -> None:
            self.has_ended = True
            claims.KEEPER.drop(self)

        log.transaction.after_commit.append(ended)

    def catch_up(self, log: Log) -> None:
        """Checks that the run may still write, and appends its notes."""
        if refusal := self._why_it_may_not_write(log):
            claims.KEEPER.drop(self)
            raise ConflictError(refusal)
        notes = list(takewhile(attrgetter("is_masked"), list(self._notes)))
        for note in notes:
            if not _holds(log, note.event):
                masking = in_force(log.backend, log.transaction).masking
                # Not left to `append`, as an answer is matched with its item in its masked form.
                if (mask := masking.named) and note.masked_with is not masking:
                    self._make_ready(note, edited(note.kind, note.details, mask.item, mask.data))
                note.event = self.append(log, note.kind, note.details, masked_with=masking)

        def forget() -> None:
            while self._notes and self._notes[0] in notes:
                self._notes.popleft()

        log.transaction.after_commit.append(forget)

    def _why_it_may_not_write(self, log: Log) -> str | None:
        assert self._first
        if not self.takes_the_claim:
            if not _holds(log, self._first) or _holds(log, self._last):
                return (
                    "This run has ended, or its session was replaced, so it writes nothing more. "
                    "Begin a new run."
                )
        elif (log.uid, log.head.claim) != (self._uid, self._first.version) or (
            not log.head.is_claimed
        ):
            return (
                "This run has lost its claim on the session, so it writes nothing more. The claim "
                "was not renewed in time, or the run has ended. Begin a new run."
            )
        return None

    def before_write(self, log: Log) -> None:
        if self._applies_to(log):
            self.catch_up(log)

    def annotate(self, log: Log, draft: Draft) -> None:
        if draft.kind == "add" and self._answers and self._applies_to(log):
            keys = (_keys(items.decode(item)) for item in draft.items)
            calls = (self._answers.get(exact) or self._answers.get(alike) for exact, alike in keys)
            if made := [[n, call] for n, call in enumerate(calls, log.head.next_id) if call]:
                draft.details["made_by"] = made

    def _applies_to(self, log: Log) -> bool:
        return self.has_begun and not self.has_ended and log.ref.lookup == self.ref.lookup

    # In the background

    def tick(self) -> None:
        """Starts a write if the claim is due for renewal, or a note has waited too long."""
        now, oldest = times.now(), next(iter(list(self._notes)), None)
        renews = self.takes_the_claim and not 0 <= now - self._renewed < self._claim_for // 3
        is_due = renews or (oldest and now - oldest.details["at"] > _LONGEST_DEFERRAL)
        if oldest and is_due and not oldest.is_masked and not self._masking.locked():
            masking = self.handle.backend.database.task_call(self._mask_notes)
            with suppress(ClosedError):  # A later tick writes them.
                masking.submit(masking)
        if self._catching_up or not (renews or (is_due and oldest and oldest.is_masked)):
            return

        def job(log: Log) -> None:
            self.catch_up(log)
            if self.takes_the_claim:
                extend_claim(log, (started := times.now()) + self._claim_for)
                log.transaction.after_commit.append(lambda: setattr(self, "_renewed", started))

        # If this fails, the next tick tries again, and the run's own next write raises.
        call = write_call(self.handle.backend, self.ref, job, self.memory)
        call.notify = lambda: setattr(self, "_catching_up", False)
        self._catching_up = True
        with suppress(ClosedError):
            call.submit(call)


def _holds(log: Log, event: StoredEvent | None) -> bool:
    return event is not None and log.holds_event(event.version, event.hash)


def _given(details: Details) -> Details:
    return {key: value for key, value in details.items() if value is not None}


def _plain(details: Details) -> Details:
    """Returns a copy that holds only JSON."""
    plain: Details = items.decode(items.encode(details, "The record of a run"))
    return plain


def _keys(item: dict[str, Any]) -> tuple[object, object]:
    """Returns an answer's key with its id, and the one without, as the session may not get the id.

    The id tells it from an equal answer of another agent.
    """
    alike = identity(item)
    return (alike, str(item.get("encrypted_content") or item.get("id"))), alike


def _recent_calls(log: Log, agent: str) -> list[tuple[int, Details]]:
    """Returns the newest calls first, as far back as this agent's last."""
    found: list[tuple[int, Details]] = []
    for event in log.events(kinds=["call"], newest_first=True, limit=_CALLS_LOOKED_BACK):
        found.append((event.version, log.details_at(event.version)))
        if found[-1][1]["agent"] == agent:
            break
    return found
