"""The handle on one session, through which the public API and every adapter reach it.

It has the list and the saved states, and `recorder.py` records a run on it. Each method is a
coroutine, written once: on `handle.blocking` none of them suspends, and `run_blocking` gives the
result.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from copy import copy
from datetime import datetime
from functools import cache, partial
from threading import Event
from typing import Any, Self, TypeVar
from weakref import WeakKeyDictionary

from turnlog import arguments
from turnlog.errors import InvalidItemError, UnavailableError
from turnlog.format import times
from turnlog.format.events import ADMIN_UID
from turnlog.format.items import decode, decode_items, encode, encode_each
from turnlog.items.masks import Mask
from turnlog.log.access import Reading, record_read, record_refusal
from turnlog.log.append import Terms
from turnlog.log.backend import Backend, Owner
from turnlog.log.log import Details, Log
from turnlog.log.open import WrongSubjectError, belongs_to, read_call, read_now, write_call
from turnlog.log.past import At
from turnlog.log.policy import Masking
from turnlog.log.scan import Selection, scan, stop_at_damage
from turnlog.log.stored_policy import MasksChangedError, check_masks, in_force, mask_for_acts
from turnlog.results import Branch, Entry, PendingCall, SessionInfo
from turnlog.runtime.calls import BLOCKING, ON_THE_LOOP, Waiter, run_blocking
from turnlog.sessions import annotations as annotating
from turnlog.sessions import branches, changes, describe, entries, excerpts, read
from turnlog.sessions.describe import info
from turnlog.sessions.excerpts import Excerpt
from turnlog.sessions.fork import fork
from turnlog.sessions.runs import pauses, resuming
from turnlog.sessions.runs.active import active_runs
from turnlog.sessions.states.copying import copy_states
from turnlog.sessions.states.reading import SavedStates, StateContent
from turnlog.sessions.states.writing import StateWriter, masked_content
from turnlog.sessions.writer_memory import WriterMemory

__all__ = ["Owner", "SessionHandle", "StoreHandle", "Terms", "run_blocking"]

T = TypeVar("T")
Actor = str | Callable[[Any], str | None]  # A function is given the framework's run context.

_ENCODED_AT_ONCE = 100  # items, after which the event loop may do other work
_UNMASKED_KEPT = 200
_RECENT = 60_000_000  # microseconds

_per_store: WeakKeyDictionary[Backend, dict[type, Any]] = WeakKeyDictionary()


class SessionHandle:
    """Reads and changes one session, whether or not that exists yet. Making one does no I/O."""

    waiter: Waiter = ON_THE_LOOP
    memory: WriterMemory | None = None

    def __init__(
        self,
        backend: Backend,
        session_id: str | int,
        owner: Owner,
        actor: Actor | None,
        purpose: str | None = None,
    ) -> None:
        self.backend = backend
        self.purpose = arguments.reason(purpose, "purpose")
        self.owner: Owner = ... if owner is ... else arguments.optional_name(owner, "subject")
        self.actor = actor if callable(actor) else arguments.actor(actor)
        self._unmasked: dict[bytes, bytes] = {}  # the newest items that the mask changed
        self.point_at(session_id)

    # Which session this is, and other handles on it

    def point_at(self, session_id: str | int) -> None:
        self.ref = self.backend.ref(arguments.session_id(session_id), self.owner)

    @property
    def session_id(self) -> str:
        return str(self.ref.session_id)

    @property
    def lookup(self) -> bytes:
        """The keyed hash of the id. Handles on one session have the same."""
        return self.ref.lookup

    def is_on(self, other: SessionHandle) -> bool:
        """True if both are on the same session of the same open store."""
        return self.backend is other.backend and self.lookup == other.lookup

    @property
    def seen_uid(self) -> bytes:
        """The session that had the id at this handle's last call. Empty if none has had it."""
        return self.ref.seen_uid

    @property
    def has_a_mask(self) -> bool:
        """As of the last write. `finds_a_mask` asks the database."""
        return self.backend.policy.mask is not None

    @property
    def blocking(self) -> SessionHandle:
        """The same handle, whose coroutines block instead of suspending."""
        return self.waiting(BLOCKING)

    def waiting(self, waiter: Waiter) -> SessionHandle:
        """Returns a handle that shares all its state with this one, and waits with `waiter`."""
        if waiter is self.waiter:
            return self
        twin = object.__new__(_BlockingHandle if waiter is BLOCKING else SessionHandle)
        twin.__dict__ = self.__dict__
        return twin

    def like_this(self, session_id: str | int, seen_uid: bytes = b"") -> SessionHandle:
        """Returns a new handle with the same subject, actor and purpose."""
        other = SessionHandle(self.backend, session_id, self.owner, self.actor, self.purpose)
        other.ref.seen_uid = seen_uid
        return other

    def remembering(self, memory: WriterMemory) -> Self:
        """Returns the handle for a writer that may outlast a redaction. See `WriterMemory`."""
        other = copy(self)
        other.memory = memory
        return other

    def per_store(self, kind: type[T]) -> T:
        """Returns the store's one instance of `kind`, for what has to outlast a handle."""
        instances = _per_store.setdefault(self.backend, {})
        found: T = instances[kind] if kind in instances else instances.setdefault(kind, kind())
        return found

    # Who makes a change, why, and on what condition

    def own_terms(self, actor: str | None = None, context: object = None) -> Terms:
        """Returns the terms of a change that has no more than an actor."""
        if actor is not None:
            actor = arguments.actor(actor)
        elif not callable(self.actor):
            actor = self.actor
        elif context is not None:
            actor = arguments.actor(self.actor(context))
        return Terms(actor, run=active_runs.get().get(self.ref.lookup))

    async def terms(
        self,
        actor: str | None = None,
        reason: str | None = None,
        expected_version: int | None = None,
        operation_id: str | None = None,
        context: object = None,
    ) -> Terms:
        """Checks what a caller gave with a change, and masks the reason."""
        own = self.own_terms(actor, context)
        if reason is None and expected_version is None and operation_id is None:
            return own
        version = arguments.optional_natural(expected_version, "expected_version")
        operation = arguments.optional_name(operation_id, "operation_id")
        reason = await self.masked(arguments.reason(reason))
        return Terms(own.actor, reason, version, operation, own.run)

    # Reading the list

    async def items(
        self, limit: int | None = None, offset: int = 0, at: At | None = None, *, shown: bool = True
    ) -> list[Any]:
        """Returns the `limit` items before the `offset` newest, oldest first.

        Unless they are `shown` to someone, the read is not put on record under the purpose.
        """
        backend, is_on_record = self.backend, shown and self.purpose is not None
        run = active_runs.get().get(self.ref.lookup)
        may_be_warm = at is None and not is_on_record and not (run and run.has_to_begin)
        if may_be_warm and self.waiter.may_go_on():
            backend.database.check_open()
            memory = run.memory if run else self.memory
            if (found := read.warm_page(backend, self.ref, memory, limit, offset)) is not None:
                return found
        reading = self.show if is_on_record else self.read
        _, decoded = await reading(partial(read.page, limit=limit, offset=offset, at=at), at)
        return decoded()

    async def entries(
        self, limit: int | None = None, offset: int = 0, at: At | None = None
    ) -> list[Entry]:
        """Returns the same items as `items`, each with its id and its origin."""
        return await self.show(lambda log: entries.entries(log, limit, offset, at), at)

    async def excerpt(self, limit: int | None = None) -> Excerpt:
        """Returns the newest items, in the form that `summarize` can replace."""
        return await self.read(lambda log: excerpts.read_newest(log, limit))

    async def summaries_in(self, excerpt: Excerpt) -> list[int]:
        """Returns the indexes of the excerpt's items that a compaction stored."""
        return await self.read(
            lambda log: excerpts.summaries_among(log, excerpt.ids) if log.uid == excerpt.uid else []
        )

    async def branches(self) -> list[Branch]:
        return await self.read(branches.branches)

    async def info(self) -> SessionInfo | None:
        """Returns the session in brief, or None if it does not exist."""
        name = self.session_id
        return await self.read(lambda log: info(log, name) if log.row else None, erased_too=True)

    # Changing the list. An `int` that is returned is the session's version afterwards.

    async def add(
        self,
        items: Iterable[object],
        terms: Terms,
        resumed_from: Callable[[], list[Any]] | None = None,
    ) -> list[bytes]:
        """Appends all of `items` or none, and returns them encoded and masked.

        If the writer goes on from a state that the application kept, `resumed_from` gives that
        state's copy of the conversation.
        """
        given = await self.encode(items)

        async def attempt(masking: Masking) -> list[bytes]:
            encoded = await self.mask_items(given) if masking.mask else given

            def job(log: Log) -> None:
                if resumed_from:
                    check_masks(log, masking)
                    resuming.check_resumed_write(log, resumed_from, encoded)
                changes.add(log, terms.under(masking), encoded)

            await self.write(job)
            return encoded

        return await self.under_masks(attempt)

    async def pop(self, terms: Terms) -> Any:
        """Takes the newest item off the list and returns it, or None if the list is empty."""
        await self.note_read()
        return await self.write(lambda log: changes.pop(log, terms))

    async def clear(self, terms: Terms) -> None:
        await self.write(lambda log: changes.clear(log, terms))

    async def edit(
        self, items: Iterable[object], start: int, stop: int | None, terms: Terms
    ) -> int:
        """Replaces positions `start:stop` with `items`."""
        given = await self.encode(items)
        return await self._replace("edit", given, start, stop, terms)

    async def compact(
        self, summary: Iterable[object], start: int, stop: int | None, terms: Terms
    ) -> int:
        """Replaces positions `start:stop` with a summary of them."""
        given = await self._encode_summary(summary)
        return await self._replace("compact", given, start, stop, terms)

    async def _replace(
        self, kind: str, given: list[bytes], start: int, stop: int | None, terms: Terms
    ) -> int:
        async def attempt(masking: Masking) -> int:
            new, masked = await self.mask_items(given, anywhere=True), terms.under(masking)
            return await self.write(
                lambda log: changes.replace(log, masked, kind, new, start, stop)
            )

        return await self.under_masks(attempt)

    async def summarize(
        self,
        excerpt: Excerpt,
        summary: excerpts.Summary,
        terms: Terms,
        on_commit: Callable[[], None] | None = None,
    ) -> None:
        """Replaces the excerpt with its summary, or raises ConflictError if its items changed.

        `on_commit` is called even if the caller is cancelled while it waits.
        """
        kept = await self.encode(summary.kept)  # They are stored already, so get no mask.
        given = await self._encode_summary(summary.items)

        async def attempt(masking: Masking) -> None:
            encoded = kept + await self.mask_items(given, anywhere=True)

            def job(log: Log) -> None:
                excerpts.summarize(log, terms.under(masking), excerpt, encoded, summary.details())
                if on_commit:
                    log.transaction.after_commit.append(on_commit)

            await self.write(job)

        await self.under_masks(attempt)

    async def set_items(self, items: Iterable[object], terms: Terms) -> int:
        """Makes the list equal `items`, and stores only the difference."""
        ref, given = self.ref, await self.encode(items)

        async def attempt(masking: Masking) -> int:
            wanted = await self.mask_items(given, anywhere=True, are_history=True)
            masked = terms.under(masking)
            return await self.run(lambda: changes.set_items(self.backend, ref, masked, wanted))

        return await self.under_masks(attempt)

    async def replace_suffix(
        self, expected: Iterable[object], items: Iterable[object], terms: Terms
    ) -> int:
        """Replaces the newest items with `items`, if they are the `expected` ones."""
        old, new = await self.encode(expected), await self.encode(items)

        async def attempt(masking: Masking) -> int:
            lists = old, await self.mask_items(old), await self.mask_items(new)
            masked = terms.under(masking)
            return await self.write(lambda log: changes.replace_suffix(log, masked, *lists))

        return await self.under_masks(attempt)

    async def revert(self, to: At, terms: Terms) -> int:
        """Brings back the list of an earlier version or time."""
        return await self.write(lambda log: changes.revert(log, terms, to))

    async def rewind(self, item_id: int, keep: bool, terms: Terms) -> int:
        """Cuts back to before an entry of the transcript, or with `keep` to just after it."""
        return await self.write(lambda log: branches.rewind(log, terms, item_id, keep))

    async def fork(
        self, target: SessionHandle, at: At | None, metadata: bool, terms: Terms
    ) -> None:
        """Copies the list, and the metadata if asked to, into a session that does not exist yet."""
        ref = target.ref
        await self.note_read()
        await self.write(lambda log: fork(log, terms, ref, at, metadata), ref.lookup)

    async def describe(self, wanted: describe.Changes, terms: Terms) -> int:
        """Changes the subject or the metadata."""
        # A new subject could take the session into or out of a hold, which is in the admin log.
        locks = [self.backend.admin.lookup] if "subject" in wanted.replaced else []

        async def attempt(masking: Masking) -> int:
            new, masked = wanted, terms.under(masking)
            if masking.mask:
                work = partial(
                    describe.masked_changes, self.backend, self.ref, wanted, masking.mask
                )
                new = await self.waiter.call(work)
            job = partial(describe.describe, terms=masked, changes=new, on_held=is_held.set)
            return await self.write(job, *locks)

        is_held = Event()
        version = await self.under_masks(attempt)
        if is_held.is_set():
            await self.waiter.call(partial(self.backend.anchor.send_act, self.backend, ADMIN_UID))
        return version

    async def annotate(self, item_id: int, said: Details, terms: Terms) -> int:
        """Attaches an annotation to an item, and returns the version of its event."""

        async def attempt(masking: Masking) -> int:
            mask, masked = masking.mask, terms.under(masking)
            texts = await self.waiter.call(partial(annotating.masked, said, mask)) if mask else said
            return await self.write(lambda log: annotating.annotate(log, masked, item_id, texts))

        return await self.under_masks(attempt)

    # Saved states. A job runs on one of the store's threads, and may run more than once.

    async def read_states(self, job: Callable[[SavedStates], T]) -> T:
        return await self.read(lambda log: job(SavedStates(log)))

    async def write_states(self, job: Callable[[StateWriter], T], terms: Terms) -> T:
        """Runs `job` under the session's lock, and commits all that it saves or nothing."""

        def after_the_runs_notes(log: Log) -> T:
            if terms.run:  # They would take the version that a state works out for itself.
                terms.run.before_write(log)
            return job(StateWriter(log, terms))

        return await self.write(after_the_runs_notes)

    async def copy_states(self, target: SessionHandle, terms: Terms) -> None:
        """Makes a fork that has all the saved states too."""
        ref = target.ref
        await self.write(lambda log: copy_states(log, terms, ref), ref.lookup)

    async def save_state(
        self,
        content: StateContent,
        earlier: Callable[[SavedStates], Iterable[object]],
        job: Callable[[StateWriter, StateContent], T],
        terms: Terms,
    ) -> T:
        """Masks `content` off the event loop, and gives it to a job that `write_states` runs.

        `earlier` gives the stored values that it may repeat, which are not masked a second time.
        """

        async def attempt(masking: Masking) -> T:
            mask = masking.mask
            masked = await self._mask_state(mask, content, earlier) if mask else content
            return await self.write_states(lambda states: job(states, masked), terms.under(masking))

        return await self.under_masks(attempt)

    async def _mask_state(
        self, mask: Mask, content: StateContent, earlier: Callable[[SavedStates], Iterable[object]]
    ) -> StateContent:
        stored = await self.read_states(lambda states: states.pool(content).ids)
        once = mask.sparing(
            lambda: [*map(decode, stored), *run_blocking(self.blocking.read_states(earlier))]
        )
        masked: StateContent = await self.waiter.call(
            partial(masked_content, content, once, stored)
        )
        return masked

    # Runs

    async def pause_for(self, decisions: resuming.Decisions) -> pauses.Pause:
        """Returns the paused run that waits for these decisions, or raises if there is none."""
        return await self.read(lambda log: resuming.pause_for(log, decisions))

    async def pending(self) -> list[PendingCall]:
        """Returns what paused runs wait for. The read is not put on record."""
        return await self.read(pauses.pending)

    # Encoding and masking

    async def call(self, function: Callable[[], Any]) -> Any:
        """Runs the application's function, blocking or async, without holding up an event loop."""
        return await self.waiter.call(function)

    async def under_masks(self, attempt: Callable[[Masking], Awaitable[T]]) -> T:
        """Runs `attempt`, which masks and writes, and again if its write finds other masks."""
        while True:
            masking = self.backend.policy.last.masking
            try:
                return await attempt(masking)
            except MasksChangedError:
                pass
            except InvalidItemError:  # A mask that refuses the content may have been taken away.
                if not masking.named or await self._masks_now() is masking:
                    raise

    async def finds_a_mask(self) -> bool:
        """Reads the policy, and returns True if a write would be masked now."""
        return (await self._masks_now()).mask is not None

    async def _masks_now(self) -> Masking:
        call = self.backend.database.read_call(lambda tx: in_force(self.backend, tx).masking)
        masking: Masking = await self.waiter.wait(call)
        return masking

    async def replacement(self, text: str) -> str:
        """Checks and masks what a redaction is to put in, off the event loop."""
        masked = await self.masked(arguments.text(text, "replacement"))
        # A blocking read would hold one of the loop's threads while a tenant's key is awaited.
        call = self.backend.database.read_call(partial(mask_for_acts, self.backend))
        if mask := await self.waiter.wait(call):
            masked = await self.waiter.call(partial(mask.data, masked))
        return masked

    async def masked(self, data: T) -> T:
        """Applies the own mask to a reason or a purpose, off the event loop."""
        if not (data and self.backend.policy.own):
            return data
        masked: T = await self.waiter.call(partial(self.backend.policy.masked, data))
        return masked

    async def encode(self, items: Iterable[object]) -> list[bytes]:
        """Encodes items on the caller's thread, where a generator finds its context and state."""
        encoded: list[bytes] = []
        for item in encode_each(items):
            encoded.append(item)
            if not len(encoded) % _ENCODED_AT_ONCE:
                await self.waiter.pause()
        return encoded

    async def _encode_summary(self, items: Iterable[object]) -> list[bytes]:
        if summary := await self.encode(items):
            return summary
        raise ValueError("A summary needs at least one item. Nothing was recorded.")

    async def mask_items(
        self, given: list[bytes], *, anywhere: bool = False, are_history: bool = False
    ) -> list[bytes]:
        """Masks items off the event loop. A text that is stored is not masked a second time.

        Such a text is looked for among the newest items, or with `anywhere` in the whole list.
        With `are_history`, an item that equals a stored one stands for it, and is left as it is.
        """
        if not (mask := self.backend.policy.mask) or not given:
            return given

        def work() -> list[bytes]:
            stored = cache(partial(self.stored_items, None if anywhere else len(given)))
            once = mask.sparing(lambda: decode_items(stored()))
            history = set(stored() if are_history else ())
            return [each if each in history else once.encoded(each) for each in given]

        masked: list[bytes] = await self.waiter.call(work)
        self._unmasked.update(pair for pair in zip(masked, given, strict=True) if len({*pair}) > 1)
        for oldest in list(self._unmasked)[:-_UNMASKED_KEPT]:
            self._unmasked.pop(oldest, None)
        return masked

    def unmasked(self, stored: list[Any]) -> list[Any]:
        """Returns items as this handle was given them, as far as it remembers.

        It is for a framework that compares its own items with the stored ones.
        """
        if not self._unmasked:
            return stored
        found = (self._unmasked.get(encode(item, "An item")) for item in stored)
        return [decode(data) if data else item for item, data in zip(stored, found, strict=True)]

    def stored_items(self, count: int | None) -> list[bytes]:
        """Blocks, and reads the stored items that so many given ones may repeat, or the list."""

        def job(log: Log) -> list[bytes]:
            reach = log.head.count if count is None else count
            ids = {*read.nearby_ids(log, reach), *read.newest_ids(log, count or 0)}
            return log.contents(sorted(ids))

        with suppress(WrongSubjectError):  # The write that follows is refused, and on record.
            return read_now(self.backend, self.ref, job)
        return []

    # Jobs on the log. Adapters use the methods above, and none of these.

    async def read(
        self, job: Callable[[Log], T], *moments: At | None, erased_too: bool = False
    ) -> T:
        """Runs `job` on one of the store's threads. `moments` are those that it reads at."""
        backend, ref, database = self.backend, self.ref, self.backend.database
        database.check_open()
        if (run := active_runs.get().get(ref.lookup)) and run.has_to_begin:
            await run.begin(self.waiter)
        for moment in moments:
            # An event is stamped before it commits, so a read at a recent time waits for it.
            if isinstance(moment, datetime) and times.from_datetime(moment) > times.now() - _RECENT:
                with suppress(UnavailableError):  # A read-only copy has no writer.
                    await self.waiter.wait(database.write_call([ref.lookup], lambda _: None))
                break
        call = read_call(backend, ref, job, run.memory if run else self.memory, erased_too)
        try:
            result: T = await self.waiter.wait(call)
        except WrongSubjectError as error:
            await self._record_refusal("read", error)
            raise
        return result

    async def show(
        self, job: Callable[[Log], T], *moments: At | None, erased_too: bool = False
    ) -> T:
        """Reads content. With a purpose, it returns only once the read is on record."""
        if self.purpose is None:
            return await self.read(job, *moments, erased_too=erased_too)
        uid, result = await self.read(
            lambda log: (log.uid, job(log)), *moments, erased_too=erased_too
        )
        if uid:
            reader = Reading(self.own_terms().actor, await self.masked(self.purpose))
            await record_read(self.backend, self.waiter, reader, uid)
        return result

    async def note_read(self) -> None:
        """Puts a read on record, for a call that hands out content in some other way."""
        if self.purpose is not None:
            await self.show(lambda log: None)

    async def write(self, job: Callable[[Log], T], *also_lock: bytes) -> T:
        """Runs `job` on one of the store's threads, under the session's lock, and commits."""
        backend, ref = self.backend, self.ref
        backend.database.check_open()
        if run := active_runs.get().get(ref.lookup):
            await run.prepare_write(self.waiter)
        call = write_call(backend, ref, job, run.memory if run else self.memory, also_lock)
        try:
            result: T = await self.waiter.wait(call)
        except WrongSubjectError as error:
            await self._record_refusal("write", error)
            raise
        return result

    async def run(self, work: Callable[[], T]) -> T:
        """Runs blocking work of several steps, which reads, computes and then writes."""
        self.backend.database.check_open()
        try:
            result: T = await self.waiter.run(self.backend.database.task_call(work))
        except WrongSubjectError as error:
            await self._record_refusal("write", error)
            raise
        return result

    async def _record_refusal(self, call: str, error: WrongSubjectError) -> None:
        terms = Terms(self.own_terms().actor, await self.masked(self.purpose or None))
        await record_refusal(
            self.backend, self.waiter, terms, error.uid, call, "subject", self.ref.subject
        )


class _BlockingHandle(SessionHandle):
    waiter = BLOCKING


# Blocks, erases a session and frees its id. Erasure lies above this package, so api/ supplies it.
Erase = Callable[[SessionHandle, Terms], object]


class StoreHandle:
    """A store as an adapter sees it, which opens, lists and erases its sessions."""

    def __init__(self, backend: Backend, erase: Erase, waiter: Waiter = ON_THE_LOOP) -> None:
        self._backend, self._erase, self._waiter = backend, erase, waiter

    @property
    def blocking(self) -> StoreHandle:
        """The same store, whose coroutines and handles block instead of suspending."""
        return StoreHandle(self._backend, self._erase, BLOCKING)

    def open(
        self, session_id: str | int, owner: Owner = ..., actor: Actor | None = None
    ) -> SessionHandle:
        """Returns a handle. An `owner` is the subject that the session must have, or None."""
        return self.waiting(SessionHandle(self._backend, session_id, owner, actor))

    def waiting(self, handle: SessionHandle) -> SessionHandle:
        """Returns the handle, blocking if this is and otherwise not."""
        return handle.waiting(self._waiter)

    def holds(self, handle: SessionHandle) -> bool:
        """True if the handle is on a session of this store."""
        return handle.backend is self._backend

    async def scan(self, owner: Owner, job: Callable[[Log], T | None]) -> list[T]:
        """Returns what `job` gives for each session of an owner, or with `...` of the store."""

        def if_theirs(log: Log) -> T | None:
            is_theirs = not log.head.erased and (owner is ... or belongs_to(log, owner))
            return job(log) if is_theirs else None

        return await self._scan(Selection(None if owner is ... else owner), if_theirs)

    async def erased_lookups(self) -> set[bytes]:
        """Returns the `lookup` that each erased session had, also if its id is free again."""
        return set(await self._scan(Selection(state="without_key"), lambda log: log.head.lookup))

    async def _scan(self, selection: Selection, job: Callable[[Log], T | None]) -> list[T]:
        backend = self._backend
        backend.database.check_open()
        call = backend.database.task_call(lambda: [*scan(backend, selection, job, stop_at_damage)])
        found: list[T] = await self._waiter.run(call)
        return found

    async def with_saved_states(self, owner: Owner = ...) -> list[SessionHandle]:
        """Returns a handle on each session that has saved states. It goes through the store."""

        def its_id(log: Log) -> str | None:
            return log.description()["session_id"] if log.head.follows_a_saved_state else None

        return [self.open(session_id, owner) for session_id in await self.scan(owner, its_id)]

    async def erase(self, handle: SessionHandle, terms: Terms) -> None:
        """Erases a session and frees its id. Under a legal hold, it raises HoldError."""
        await handle.run(partial(self._erase, handle, terms))
