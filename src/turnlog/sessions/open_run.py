"""Writes the records of one run that is under way.

What must be durable before the run goes on is written at once. The rest is noted, and shares the
run's next commit, or is written in the background if none comes soon.
"""

from __future__ import annotations

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import takewhile
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import msgspec

from turnlog.errors import ClosedError, ConflictError, ReadOnlyError, UnavailableError, safe_to_log
from turnlog.format import items, times
from turnlog.format.events import StoredEvent
from turnlog.format.kinds import KINDS, without_content
from turnlog.format.runs import run_mark
from turnlog.log.append import Draft, append, extend_claim
from turnlog.log.details import edited
from turnlog.log.log import Details, Log
from turnlog.log.open import write_call
from turnlog.log.policy import Masking
from turnlog.log.stored_policy import check_masks, in_force
from turnlog.runtime.calls import BLOCKING, Waiter
from turnlog.sessions.handle import SessionHandle
from turnlog.sessions.runs.active import ActiveRun, active_runs
from turnlog.sessions.runs.keeper import Keeper
from turnlog.sessions.runs.likeness import Answers
from turnlog.sessions.runs.pauses import Pause
from turnlog.sessions.runs.resuming import Resumption, pause_to_resume
from turnlog.sessions.writer_memory import WriterMemory

logger = logging.getLogger("turnlog")

T = TypeVar("T")

_POLL_SECONDS = 0.05
_LONGEST_DEFERRAL = 200_000  # microseconds


class Claim(NamedTuple):
    """Asks to keep other runs out. If the process dies, the session is free after `seconds`."""

    seconds: float = 30


class RunTerms(NamedTuple):
    """Who begins a run, and how it shares its session."""

    actor: str | None = None
    labels: dict[str, Any] = {}  # noqa: RUF012
    claim: Claim | None = None
    wait: float = 0  # seconds, for another run's claim to end
    reason: str | None = None  # for the decisions that it resumes with
    goes_on_late: bool = False  # It takes calls and steps after its end, as from a lazy stream.


class _BusyError(ConflictError):
    """Another run has the session's claim."""


class _Note(msgspec.Struct, eq=False):
    """A record that waits for the run's next commit."""

    kind: str
    details: Details
    made: int
    is_masked: bool = False
    masked_with: Masking | None = None
    event: StoredEvent | None = None  # once a transaction has taken it, which may yet fail


class OpenRun(ActiveRun):
    """The state of one run, which its recorders, the session's writes and the keeper all share."""

    def __init__(
        self, handle: SessionHandle, agent: str, terms: RunTerms, resuming: Resumption | None
    ) -> None:
        self.memory = handle.memory or WriterMemory()
        self.handle, self.ref = handle.remembering(self.memory), handle.ref
        self.agent, self.terms, self.resuming = agent, terms, resuming
        self.has_begun = self.is_ending = self.has_ended = self._is_anchored = False
        self.takes_the_claim = terms.claim is not None
        # With no claim and no wait, its beginning shares its first commit.
        self.begins_by_itself = self.takes_the_claim or terms.wait > 0
        self.unanswered: set[int] = set()  # calls
        self.outer = active_runs.get().get(self.ref.lookup)
        self._written = given({"labels": terms.labels or None, "reason": terms.reason})
        self._is_written_masked = not self._written
        self._claim_for = int(terms.claim.seconds * 1_000_000) if terms.claim else 0
        self._made, self._deadline = times.now(), 0.0
        self._refusal: Exception | None = None
        # These events are known once a transaction has taken them, which may yet fail.
        self._first: StoredEvent | None = None
        self._last: StoredEvent | None = None
        self._last_late = b""  # the hash of the last record after its end
        self._uid = b""
        self._renewed, self._catching_up = 0, False
        self._notes: deque[_Note] = deque()
        self._end_if_begun: list[Details] = []  # Whoever takes it notes it.
        self._masking = threading.Lock()
        self._mask_error: Exception | None = None  # that the run has yet to raise
        self._answers = Answers()

    @property
    def id(self) -> int | None:
        return self._first.version if self._first and self.has_begun else None

    @property
    def has_notes(self) -> bool:
        return bool(self._notes)

    @property
    def is_settled(self) -> bool:
        return self.has_ended and not (self.unanswered or self._notes)

    # Beginning

    async def begin(self, waiter: Waiter) -> None:
        """Records the beginning. If several tasks try at once, the first write does so."""
        if self._refusal:
            raise self._refusal
        handle = self.handle.waiting(waiter)
        self._deadline = self._deadline or time.monotonic() + self.terms.wait
        token = active_runs.set({})
        try:
            await self._prepare_beginning(handle)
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

    async def _prepare_beginning(self, handle: SessionHandle) -> None:
        """Masks the labels, and frees a claim whose run has left its end to the background."""
        if not self.has_begun:
            await write_notes_on(handle, _is_giving_up_a_claim)
        if not self._is_written_masked:
            masked = {key: await handle.masked(each) for key, each in self._written.items()}
            if not self._is_written_masked:
                self._written, self._is_written_masked = masked, True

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
            pause = pause_to_resume(log, self.resuming) if self.resuming else None
            if self._is_kept_out(log):
                raise _BusyError(
                    "Another run has this session, so this one did not begin. Try again when that "
                    "has ended, or pass wait=True. If its process died, its claim runs out in "
                    f"{(log.head.claimed_until - now) / 1e6:.0f} s."
                )
            self._first, details = None, given({"actor": self.terms.actor}) | self._written
            if not pause:
                details = {"agent": self.agent, **details}
                details |= {} if self.begins_by_itself else {"at": self._made}
            until = self._claim_for and now + self._claim_for
            self._first = self.append(log, "resume" if pause else "run", details, until)
            self._uid, self._renewed = log.uid, now
            if pause:
                self._go_on_from(log, pause)

        def begun() -> None:
            if not self.has_begun:
                self.has_begun = True
                KEEPER.keep(self)
                self._take_the_end()

        log.transaction.after_commit.append(begun)

    def end_if_begun(self, details: Details) -> None:
        """Keeps an end for the case that a write which is under way still begins the run."""
        self._end_if_begun.append(details)
        if self.has_begun:
            self._take_the_end()

    def _take_the_end(self) -> None:
        with suppress(IndexError):
            self.note("end", self._end_if_begun.pop())
            KEEPER.hold(self)

    def _is_kept_out(self, log: Log) -> bool:
        outer = None if self.takes_the_claim else self.outer
        return log.head.is_claimed and not (
            isinstance(outer, OpenRun) and outer.holds_the_claim(log)
        )

    def holds_the_claim(self, log: Log) -> bool:
        """True if the session's claim is that of this run, or of one that this is within."""
        if self._first and (log.uid, log.head.claim) == (self._uid, self._first.version):
            return True
        return isinstance(self.outer, OpenRun) and self.outer.holds_the_claim(log)

    def _go_on_from(self, log: Log, pause: Pause) -> None:
        """Records the decisions, and takes over what the run knew before its pause."""
        assert self.resuming
        waiting = {each.call_id: each for each in pause.state.waiting}
        for call_id, approved in self.resuming.decisions.items():
            if approved is not None:
                call = waiting[call_id]
                step = {"step": "approval_given" if approved else "approval_refused"}
                facts = {"at": times.now(), "agent": call.agent, "name": call.tool}
                facts |= {"call_id": call_id, "text": pause.state.arguments_of(call)}
                facts |= {"actor": self.terms.actor, "reason": self._written.get("reason")}
                self.append(log, "step", given(step | facts))
        for call_version, output in pause.answers:
            self._answers.note(call_version, output)
        if self.resuming.on_resume:
            self.resuming.on_resume(pause)

    # Notes, and masking them

    def note(self, kind: str, details: Details) -> None:
        """Queues a record. It takes no lock, so a finalizer may call it."""
        note = _Note(kind, plain(given(details)), times.now())
        if not self.handle.has_a_mask:
            self._make_ready(note, note.details)
        self._notes.append(note)
        self.is_ending |= KINDS[kind].claim in ("ends", "pauses")

    async def prepare_write(self, waiter: Waiter) -> None:
        if self.has_to_begin:
            await self.begin(waiter)
        await self._prepare_notes(waiter)
        if error := self._mask_error:
            self._mask_error = None
            raise error

    async def _prepare_notes(self, waiter: Waiter) -> None:
        await self._prepare_beginning(self.handle.waiting(waiter))
        if not all(note.is_masked for note in list(self._notes)):
            await waiter.call(self._mask_notes)

    def mask(self, kind: str, details: Details) -> Details:
        """Blocks, and masks a record. It returns the same object if the mask changes nothing."""
        handle = self.handle
        if not (mask := handle.backend.policy.mask):
            return details
        mask = mask.sparing(lambda: map(items.decode, handle.stored_items(0)))
        masked = edited(kind, unmasked := plain(details), mask.item, mask.data)
        return details if masked == unmasked else masked

    def _mask_notes(self) -> None:
        with self._masking:
            for note in [each for each in list(self._notes) if not each.is_masked]:
                note.masked_with = self.handle.backend.policy.last.masking
                try:
                    self._make_ready(note, self.mask(note.kind, note.details))
                except Exception as error:
                    self._mask_error = error
                    emptied = without_content(note.kind, note.details)
                    self._make_ready(note, emptied | _NOTHING_WAITS.get(note.kind, {}))

    def _make_ready(self, note: _Note, details: Details) -> None:
        if "output" in details:
            self._answers.note(details["call"], details["output"], details.get("response_id"))
        note.details, note.is_masked = details, True

    # Writing, on the store's threads

    async def write(
        self, waiter: Waiter, job: Callable[[Log], T], masked_with: Masking | None = None
    ) -> T:
        """Commits the notes, and what `job` appends after them."""

        def after_the_notes(log: Log) -> T:
            if masked_with:
                check_masks(log, masked_with)
            log.memory = self.memory  # The caller may be within another run.
            self.catch_up(log)
            return job(log)

        await self.prepare_write(waiter)
        return await self.handle.waiting(waiter).write(after_the_notes)

    async def write_quietly(self, waiter: Waiter) -> None:
        """Commits the notes. If a mask refused one, the run's next write raises that error."""
        await self._prepare_notes(waiter)
        await waiter.wait(write_call(self.handle.backend, self.ref, self.catch_up, self.memory))

    def append(
        self,
        log: Log,
        kind: str,
        details: Details,
        claimed_until: int = 0,
        masked_with: Masking | None = None,
    ) -> StoredEvent:
        """Appends one record. If the run has no claim, the record's header names the run."""
        is_late = self.announce_if_late(log)
        draft = Draft(kind, details=details, claimed_until=claimed_until, masked_with=masked_with)
        if is_late or not self.takes_the_claim:
            draft.header["operation"] = self._mark(log)
        event = append(log, draft)
        if is_late:
            self._last_late = event.hash
        elif KINDS[kind].claim in ("ends", "pauses"):
            self._last = event
            log.transaction.after_commit.append(self._note_the_end)
        return event

    def announce_if_late(self, log: Log) -> bool:
        """Returns True if the run has ended, and then sees that its next record can be found."""
        if not _holds(log, self._last):
            return False
        if log.head.hash != self._last_late:
            self._last_late = append(log, Draft("late", header={"operation": self._mark(log)})).hash
        return True

    def _mark(self, log: Log) -> bytes:
        version = log.head.version + 1
        return run_mark(self._first.version if self._first else version, version)

    def _note_the_end(self) -> None:
        self.has_ended = True
        KEEPER.drop(self, held_too=not self.terms.goes_on_late)

    def catch_up(self, log: Log) -> None:
        """Begins the run if need be, checks that it may still write, and appends its notes."""
        if not self.has_begun:
            try:
                self._record_beginning(log)
            except _BusyError as error:
                raise ConflictError(str(error)) from None
        if refusal := self._why_it_may_not_write(log):
            KEEPER.drop(self)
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
        if self.terms.goes_on_late and _holds(log, self._last):
            return None
        if not self.takes_the_claim:
            if not _holds(log, self._first):
                return (
                    "The session was quarantined during this run, or lost in a restore, so the run "
                    "writes nothing more. Begin a new run."
                )
            if _holds(log, self._last):
                return "This run has ended, so it writes nothing more. Begin a new run."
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
        is_said = draft.kind == "add" or KINDS[draft.kind].of_saved_state
        if is_said and self._answers and self._applies_to(log):
            calls = self._answers.makers_of(items.decode_items(draft.items))
            if made := [[n, call] for n, call in enumerate(calls, log.head.next_id) if call]:
                draft.details["made_by"] = made

    def _applies_to(self, log: Log) -> bool:
        may_begin = not self.begins_by_itself and self._is_written_masked
        may_write = self.has_begun or (may_begin and not self._is_kept_out(log))
        is_open = may_write and not self.has_ended
        return is_open and log.ref.lookup == self.ref.lookup

    # In the background

    def tick(self) -> None:
        """Starts a write if the claim is due for renewal, or a note has waited too long."""
        now, oldest = times.now(), next(iter(list(self._notes)), None)
        has_a_claim = self.takes_the_claim and not self.has_ended
        renews = has_a_claim and not 0 <= now - self._renewed < self._claim_for // 3
        has_waited = oldest and self.has_begun and now - oldest.made > _LONGEST_DEFERRAL
        is_due = renews or has_waited or (oldest and self.is_ending)
        if oldest and is_due and not oldest.is_masked and not self._masking.locked():
            masking = self.handle.backend.database.task_call(self._mask_notes)
            masking.notify = lambda: None
            try:  # A later tick writes them.
                masking.submit(masking)
            except ClosedError as error:
                self.give_up(error)
        if self._catching_up or not (renews or (is_due and oldest and oldest.is_masked)):
            return

        def job(log: Log) -> None:
            self.catch_up(log)
            if self.takes_the_claim and not _holds(log, self._last):
                extend_claim(log, (started := times.now()) + self._claim_for)
                log.transaction.after_commit.append(lambda: setattr(self, "_renewed", started))

        def done() -> None:
            self._catching_up = False
            # If the database was away, the next tick tries again. The run's own next write raises.
            if isinstance(call.error, Exception) and not _may_pass(call.error):
                self.give_up(call.error)

        call = write_call(self.handle.backend, self.ref, job, self.memory)
        call.notify, self._catching_up = done, True
        try:
            call.submit(call)
        except ClosedError as error:
            self.give_up(error)

    def give_up(self, error: Exception) -> None:
        """Stops writing in the background, and says so if no later call of the run would raise."""
        KEEPER.drop(self)
        if self._notes and self.is_ending:
            if not self.has_begun:
                lost = "A run was not recorded"
            elif self.has_ended:
                lost = "A run's last records were not stored"
            else:
                lost = "A run's end was not recorded, so it reads as lost"
            logger.warning("%s: %s", lost, safe_to_log(error))

    def put_off(self, error: Exception) -> None:
        """Leaves the run's end to the background, if it may still be written there."""
        if self.takes_the_claim or not self.has_begun or not _may_pass(error):
            return self.give_up(error)
        logger.warning("A run's last records wait until the database is back: %s", error)


KEEPER = Keeper[OpenRun]()

_NOTHING_WAITS: dict[str, Details] = {"pause": {"pending": [], "calls": []}}


async def write_notes_on(
    handle: SessionHandle, only: Callable[[OpenRun], bool] = lambda run: True
) -> None:
    """Commits what this process's runs have noted on a session, so that the next call sees it."""
    for run in KEEPER.runs():
        if run.has_notes and only(run) and run.handle.is_on(handle):
            with suppress(Exception):  # The run hears of it at its own next write.
                await run.write_quietly(handle.waiter)


def _is_giving_up_a_claim(run: OpenRun) -> bool:
    return run.takes_the_claim and run.has_begun and run.is_ending


def _may_pass(error: Exception) -> bool:
    return isinstance(error, UnavailableError) and not isinstance(error, ReadOnlyError)


def _holds(log: Log, event: StoredEvent | None) -> bool:
    return event is not None and log.follows(event)


def given(details: Details) -> Details:
    return {key: value for key, value in details.items() if value is not None}


def plain(details: Details) -> Details:
    """Returns a copy that holds only JSON."""
    copied: Details = items.decode(items.encode(details, "The record of a run"))
    return copied
