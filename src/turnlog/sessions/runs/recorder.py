"""Writes one run's records, and keeps the run's other writes within its claim.

What must be durable before the run goes on is written at once. The rest is noted, and shares the
next commit of the run.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import takewhile
from operator import attrgetter
from typing import Any

import msgspec

from turnlog.errors import ClosedError, ConflictError, InvalidItemError
from turnlog.format import items, times
from turnlog.format.events import StoredEvent, details_id
from turnlog.format.kinds import without_content
from turnlog.items.display import speaker_and_text
from turnlog.log.append import Draft, append, extend_claim
from turnlog.log.details import edited
from turnlog.log.log import Details, Log
from turnlog.log.open import open_by_id
from turnlog.runtime.waiting import Waiter
from turnlog.sessions.handle import SessionCore, active_runs
from turnlog.sessions.runs import claims
from turnlog.sessions.runs.references import refer
from turnlog.sessions.writer_memory import WriterMemory
from turnlog.storage.transaction import Transaction

# Under the session's lock, gives the events that take the claim, or raises.
Opening = Callable[[Log], Sequence[Draft]]

_POLL_SECONDS = 0.05
_LONGEST_DEFERRAL = 200_000  # microseconds
_CALLS_LOOKED_BACK = 50  # for the same agent's last call


class _BusyError(ConflictError):
    pass


class _Note(msgspec.Struct, eq=False):
    kind: str
    details: Details
    is_masked: bool = False
    event: StoredEvent | None = None  # once a transaction has taken it, which may yet fail


class Recorder:
    def __init__(
        self, core: SessionCore, opening: Opening, wait: float, claim_seconds: float
    ) -> None:
        self.memory = WriterMemory()
        self.core, self._ref = core.remembering(self.memory), core.ref
        self.has_begun = self.has_ended = False
        self._opening, self._wait = opening, wait
        self._claim_for = int(claim_seconds * 1_000_000)
        self._claim = b"", 0  # the session's uid, and the version that took it
        self._renewed, self._catching_up = 0, False
        self._beginning = asyncio.Lock()
        self._refusal: Exception | None = None
        self._notes: deque[_Note] = deque()
        self._masking = threading.Lock()
        self._mask_error: Exception | None = None  # that the run has yet to raise
        self._answers: dict[object, int] = {}  # the call that gave each item of output

    @contextmanager
    def active(self) -> Iterator[None]:
        """Within this, and in tasks that begin within it, the session's writes are the run's."""
        others = {key: run for key, run in active_runs.get().items() if run is not self}
        token = active_runs.set({**others, self._ref.lookup: self})
        try:
            yield
        finally:
            active_runs.reset(token)

    async def begin(self) -> None:
        """Takes the claim, unless it has. A stream does so at its first use of the session."""
        async with self._beginning:
            if self._refusal:
                raise self._refusal
            token, deadline = active_runs.set({}), time.monotonic() + self._wait
            try:
                while not self.has_begun:
                    await self._try_to_begin(deadline)
            except Exception as error:
                self._refusal = error
                raise
            finally:
                active_runs.reset(token)

    async def prepare_write(self, waiter: Waiter) -> None:
        """Takes the claim, and masks the notes that the next write will store."""
        if not self.has_begun:
            await self.begin()
        if self.core.backend.mask and not all(note.is_masked for note in list(self._notes)):
            await waiter.call(self._mask_notes)
        if error := self._mask_error:
            self._mask_error = None
            raise error

    def note(self, kind: str, **details: Any) -> None:
        given = {key: value for key, value in details.items() if value is not None}
        note = _Note(kind, _plain({**given, "at": times.now()}))
        if not self.core.backend.mask:
            self._make_ready(note, note.details)
        self._notes.append(note)

    def note_answers(self, call: int, output: Sequence[dict[str, Any]]) -> None:
        """`output` is as it is stored."""
        self._answers.update((key, call) for item in output for key in _keys(item))

    async def flush(self) -> None:
        await self._write(lambda log: None)

    async def call(self, facts: Details, setup: Details, given: Sequence[object]) -> int:
        """Records a request, and returns its id. Each value in `setup` is stored once."""
        sent = await self.core.encode(given, masked=False)
        encoded = await self.core.mask_items(sent, are_history=True)
        kept = await self._masked("setup", setup)
        pieces = {key: items.encode({key: value}, f"The {key}") for key, value in kept.items()}
        if encoded != sent or kept is not setup:
            facts = {**facts, "masked": True}

        def job(log: Log) -> int:
            recent = _recent_calls(log, facts["agent"])
            stored = {key: _store_once(log, key, piece, recent) for key, piece in pieces.items()}
            earlier = recent[-1] if recent and recent[-1][1]["agent"] == facts["agent"] else None
            left = log.without_destroyed_text(encoded)
            details = {**facts, "setup": stored, **refer(log, left, earlier)}
            details |= {} if left == encoded else {"redacted": True}
            return append(log, Draft("call", details=details)).version

        call: int = await self._write(job)
        return call

    async def pause(self, details: Details, given: Sequence[object]) -> None:
        """Gives up the claim, and keeps the state that refers to `given`, or raises."""
        encoded = await self.core.encode(given, masked=False)
        encoded = await self.core.mask_items(encoded, are_history=True)
        masked = await self._masked("pause", details)
        if "state" not in masked:
            raise InvalidItemError(
                "The store's mask changes the arguments of a tool call that needs approval, so "
                "the run cannot wait for one, and the tool has not run. Give the tool a reference "
                "to that data in place of the data, or narrow the mask."
            )

        def draft(log: Log) -> Draft:
            if "state" not in (left := self.memory.details(log, "pause", masked)):
                raise ConflictError(
                    "A tool call that needs approval has text that was redacted during this run, "
                    "so the run cannot wait for one, and the tool has not run. Begin a new run."
                )
            return Draft("pause", details=left | refer(log, log.without_destroyed_text(encoded)))

        await self._give_up_claim(draft)

    async def end(self, outcome: str, error: str | None = None) -> None:
        """Gives up the claim. What the mask refuses is left out, so that the run still ends."""
        details: Details = {"outcome": outcome}
        if self.has_begun and outcome == "failed":
            with suppress(Exception):
                details = await self._masked("end", {**details, "error": error})
        if self.has_begun:
            with suppress(Exception):
                await self.prepare_write(self.core.waiter)
            await self._give_up_claim(lambda log: Draft("end", details=details))

    async def _give_up_claim(self, draft: Callable[[Log], Draft]) -> None:
        def job(log: Log) -> None:
            append(log, draft(log))
            log.transaction.after_commit.append(lambda: setattr(self, "has_ended", True))

        await self._write(job)

    async def _masked(self, kind: str, details: Details) -> Details:
        """Masks off the event loop. It gives the same object if the mask changes nothing."""
        if self.core.backend.mask:
            details = await self.core.waiter.call(partial(self._mask, kind, details))
        return details

    def _mask(self, kind: str, details: Details) -> Details:
        assert self.core.backend.mask
        mask = self.core.backend.mask.sparing(lambda: map(items.decode, self.core.stored_items(0)))
        masked = edited(kind, plain := _plain(details), mask.item, mask.data)
        return details if masked == plain else masked

    def _mask_notes(self) -> None:
        with self._masking:
            for note in [each for each in list(self._notes) if not each.is_masked]:
                try:
                    self._make_ready(note, self._mask(note.kind, note.details))
                except Exception as error:
                    self._mask_error = error
                    self._make_ready(note, without_content(note.kind, note.details))

    def _make_ready(self, note: _Note, details: Details) -> None:
        if note.kind == "reply":
            self.note_answers(details["call"], details.get("output", ()))
        note.details, note.is_masked = details, True

    def stop_renewing(self) -> None:
        claims.KEEPER.drop(self)

    # On the store's threads

    def before_write(self, log: Log) -> None:
        if self._applies_to(log):
            self._catch_up(log)

    def annotate(self, log: Log, draft: Draft) -> None:
        """Says which call made each item that the run adds."""
        if draft.kind == "add" and self._answers and self._applies_to(log):
            keys = (_keys(items.decode(item)) for item in draft.items)
            calls = (self._answers.get(exact) or self._answers.get(alike) for exact, alike in keys)
            if made := [[n, call] for n, call in enumerate(calls, log.head.next_id) if call]:
                draft.details["made_by"] = made

    def tick(self) -> None:
        now, oldest = times.now(), self._notes[0] if self._notes else None
        renews = not 0 <= now - self._renewed < self._claim_for // 3
        is_due = renews or (oldest and now - oldest.details["at"] > _LONGEST_DEFERRAL)
        if oldest and is_due and not oldest.is_masked and not self._masking.locked():
            masking = self.core.backend.database.task_call(self._mask_notes)
            with suppress(ClosedError):  # A later tick writes them.
                masking.submit(masking)
        if self._catching_up or not (renews or (is_due and oldest and oldest.is_masked)):
            return

        def job(transaction: Transaction) -> None:
            log = open_by_id(self.core.backend, transaction, self._ref)
            self._catch_up(log)
            extend_claim(log, (started := times.now()) + self._claim_for)
            transaction.after_commit.append(lambda: setattr(self, "_renewed", started))

        # If this fails, the next tick tries again, and the run's own next write raises.
        call = self.core.backend.database.write_call([self._ref.lookup], job)
        call.notify = lambda: setattr(self, "_catching_up", False)
        self._catching_up = True
        with suppress(ClosedError):
            call.submit(call)

    async def _try_to_begin(self, deadline: float) -> None:
        try:
            await self.core.write(self._take_claim)
        except _BusyError as error:
            while (left := deadline - time.monotonic()) > 0:
                await asyncio.sleep(min(left, _POLL_SECONDS))
                if not await self.core.read(lambda log: log.head.is_claimed):
                    return
            raise ConflictError(str(error)) from None

    def _take_claim(self, log: Log) -> None:
        (first, *others), now = self._opening(log), times.now()
        if log.head.is_claimed:
            raise _BusyError(
                "Another run has this session, so this one did not begin. Try again when that "
                "has ended, or pass wait=True. If its process died, its claim runs out in "
                f"{(log.head.claimed_until - now) / 1e6:.0f} s."
            )
        first.claimed_until = now + self._claim_for
        claim = append(log, first).version
        for draft in others:
            append(log, draft)

        def begun() -> None:
            self._claim, self._renewed, self.has_begun = (log.uid, claim), now, True
            claims.KEEPER.keep(self)

        log.transaction.after_commit.append(begun)

    async def _write(self, job: Callable[[Log], Any]) -> Any:
        await self.prepare_write(self.core.waiter)

        def within_the_claim(log: Log) -> Any:
            self._catch_up(log)
            return job(log)

        return await self.core.write(within_the_claim)

    def _applies_to(self, log: Log) -> bool:
        return self.has_begun and not self.has_ended and log.ref.lookup == self._ref.lookup

    def _catch_up(self, log: Log) -> None:
        """Checks the claim, and writes the notes."""
        if (log.uid, log.head.claim) != self._claim or not log.head.is_claimed:
            self.stop_renewing()
            raise ConflictError(
                "This run has lost its claim on the session, so it writes nothing more. The claim "
                "was not renewed in time, or the run has ended. Begin a new run."
            )
        notes = list(takewhile(attrgetter("is_masked"), list(self._notes)))
        for note in notes:
            if not (note.event and log.holds_event(note.event.version, note.event.hash)):
                note.event = append(log, Draft(note.kind, details=note.details))

        def forget() -> None:
            while self._notes and self._notes[0] in notes:
                self._notes.popleft()

        log.transaction.after_commit.append(forget)


def _plain(details: Details) -> Details:
    """A copy that holds only JSON."""
    copy: Details = items.decode(items.encode(details, "The record of a run"))
    return copy


def identity(item: dict[str, Any]) -> tuple[object, ...]:
    """What stays of a model's output on its way into the session."""
    return str(item.get("type")), str(item.get("call_id")), *speaker_and_text(item)


def _keys(item: dict[str, Any]) -> tuple[object, object]:
    """Its id tells it from an equal answer of another agent, but the session may not get the id."""
    alike = identity(item)
    return (alike, str(item.get("encrypted_content") or item.get("id"))), alike


def _recent_calls(log: Log, agent: str) -> list[tuple[int, Details]]:
    """Newest first, as far back as this agent's last."""
    found: list[tuple[int, Details]] = []
    for event in log.events(kinds=["call"], newest_first=True, limit=_CALLS_LOOKED_BACK):
        found.append((event.version, log.details_at(event.version)))
        if found[-1][1]["agent"] == agent:
            break
    return found


def _store_once(log: Log, key: str, piece: bytes, recent: Sequence[tuple[int, Details]]) -> int:
    """The version of an event that holds `piece`. No hash is kept: it would outlive redaction."""
    versions: dict[int, None] = {call["setup"][key]: None for _, call in reversed(recent)}
    for version in versions:
        if log.contents([details_id(version)]) == [piece]:
            return version
    return append(log, Draft("setup", details=items.decode(piece))).version
