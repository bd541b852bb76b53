"""One session as any framework uses it: who it is, and running a read or a write on its log."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from copy import copy
from datetime import datetime
from functools import cache, partial
from types import MappingProxyType
from typing import Any, Protocol, Self, TypeVar

from turnlog import arguments
from turnlog.errors import UnavailableError
from turnlog.format import times
from turnlog.format.items import decode_items, encode_each
from turnlog.log.access import Reader, record_read, record_refusal
from turnlog.log.append import RunOfWrite, Terms
from turnlog.log.backend import Backend
from turnlog.log.log import Log
from turnlog.log.open import WrongSubjectError, open_by_id
from turnlog.log.past import At
from turnlog.log.refs import Owner
from turnlog.runtime.waiting import BLOCKING, ON_THE_LOOP, Waiter
from turnlog.sessions.read import nearby_ids, newest_ids
from turnlog.sessions.writer_memory import WriterMemory
from turnlog.storage.transaction import Transaction

T = TypeVar("T")
Actor = str | Callable[[Any], str | None]  # A function is given the framework's run context.

_ENCODED_AT_ONCE = 100  # Between such runs, the event loop gets its turn.
_UNMASKED_KEPT = 200
_RECENT = 60_000_000  # microseconds


class ActiveRun(RunOfWrite, Protocol):
    """A run that is being recorded, as the session's other reads and writes need it."""

    has_begun: bool
    memory: WriterMemory

    async def begin(self) -> None: ...

    async def prepare_write(self, waiter: Waiter) -> None: ...


# The runs that the calling task is part of, by their sessions' lookups, outermost first.
active_runs: ContextVar[Mapping[bytes, ActiveRun]] = ContextVar(
    "turnlog_runs", default=MappingProxyType({})
)


class SessionCore:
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
        # The newest items that the mask changed, by what it made of them. A framework that
        # compares its own items with the stored ones has to be shown these.
        self.unmasked: dict[bytes, bytes] = {}
        self.owner: Owner = ... if owner is ... else arguments.optional_name(owner, "subject")
        self.actor = actor if callable(actor) else arguments.actor(actor)
        self.point_at(session_id)

    def point_at(self, session_id: str | int) -> None:
        self.ref = self.backend.ref(arguments.session_id(session_id), self.owner)

    def remembering(self, memory: WriterMemory) -> Self:
        """The same handle, for the calls of a writer that may outlast a redaction."""
        other = copy(self)
        other.memory = memory
        return other

    def own_terms(self, actor: str | None = None, context: object = None) -> Terms:
        """The terms of a change that has no more than an actor."""
        if actor is None and not callable(self.actor):
            actor = self.actor
        elif actor is None and callable(self.actor) and context is not None:
            actor = self.actor(context)
        return Terms(arguments.actor(actor), run=active_runs.get().get(self.ref.lookup))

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

    async def masked(self, data: T) -> T:
        """Masks a reason or other plain data, off the event loop."""
        if not (data and self.backend.mask):
            return data
        masked: T = await self.waiter.call(partial(self.backend.masked, data))
        return masked

    async def encode(
        self, items: Iterable[object], *, masked: bool = True, anywhere: bool = False
    ) -> list[bytes]:
        """Encodes on the caller's thread, where a generator finds its context and its state."""
        encoded: list[bytes] = []
        for item in encode_each(items):
            encoded.append(item)
            if not len(encoded) % _ENCODED_AT_ONCE:
                await self.waiter.pause()
        if masked and self.backend.mask:
            return await self.mask_items(encoded, anywhere=anywhere)
        return encoded

    async def encode_summary(self, items: Iterable[object]) -> list[bytes]:
        if summary := await self.encode(items, anywhere=True):
            return summary
        raise ValueError("A summary needs at least one item. Nothing was recorded.")

    async def mask_items(
        self, given: list[bytes], *, anywhere: bool = False, are_history: bool = False
    ) -> list[bytes]:
        """Masks items off the event loop. A text that is stored is not masked a second time.

        Such a text is looked for among the newest items, or with `anywhere` in the whole list.
        With `are_history`, an item that equals a stored one stands for it, and is left as it is.
        """
        if not (mask := self.backend.mask) or not given:
            return given

        def work() -> list[bytes]:
            stored = cache(partial(self.stored_items, None if anywhere else len(given)))
            once = mask.sparing(lambda: decode_items(stored()))
            history = set(stored() if are_history else ())
            return [each if each in history else once.encoded(each) for each in given]

        masked: list[bytes] = await self.waiter.call(work)
        self.unmasked.update(pair for pair in zip(masked, given, strict=True) if len({*pair}) > 1)
        for oldest in list(self.unmasked)[:-_UNMASKED_KEPT]:
            self.unmasked.pop(oldest, None)
        return masked

    def stored_items(self, count: int | None) -> list[bytes]:
        """Blocks, and reads the stored items that so many given ones may repeat, or the list."""

        def job(transaction: Transaction) -> list[bytes]:
            log = open_by_id(self.backend, transaction, self.ref)
            reach = log.head.count if count is None else count
            ids = {*nearby_ids(log, reach), *newest_ids(log, count or 0)}
            return log.contents(sorted(ids))

        with suppress(WrongSubjectError):  # The write that follows is refused, and on record.
            return self.backend.database.read(job)
        return []

    async def read(
        self, job: Callable[[Log], T], *moments: At | None, erased_too: bool = False
    ) -> T:
        """`job` runs on one of the store's threads. `moments` are those that it reads at."""
        backend, ref, database = self.backend, self.ref, self.backend.database
        database.check_open()
        if (run := active_runs.get().get(ref.lookup)) and not run.has_begun:
            await run.begin()
        memory = run.memory if run else self.memory
        for moment in moments:
            # An event is stamped before it commits, so a read at a recent time waits for it.
            if isinstance(moment, datetime) and times.from_datetime(moment) > times.now() - _RECENT:
                with suppress(UnavailableError):  # A read-only copy has no writer.
                    await self.waiter.wait(database.write_call([ref.lookup], lambda _: None))
                break

        def find_and_read(transaction: Transaction) -> T:
            log = open_by_id(backend, transaction, ref, erased_too=erased_too)
            log.memory = memory
            return job(log)

        try:
            result: T = await self.waiter.wait(database.read_call(find_and_read))
        except WrongSubjectError as error:
            await self._record_refusal("read", error)
            raise
        return result

    async def show(
        self, job: Callable[[Log], T], *moments: At | None, erased_too: bool = False
    ) -> T:
        """As `read`, for content. With a purpose, it returns only once the read is on record."""
        if self.purpose is None:
            return await self.read(job, *moments, erased_too=erased_too)
        uid, result = await self.read(
            lambda log: (log.uid, job(log)), *moments, erased_too=erased_too
        )
        if uid:
            reader = Reader(self.own_terms().actor, await self.masked(self.purpose))
            await record_read(self.backend, self.waiter, reader, uid)
        return result

    async def note_read(self) -> None:
        """For a change that also hands content to its caller."""
        if self.purpose is not None:
            await self.show(lambda log: None)

    async def write(self, job: Callable[[Log], T], *also_lock: bytes) -> T:
        """`job` runs on one of the store's threads, under the session's lock, and is committed."""
        backend, ref, database = self.backend, self.ref, self.backend.database
        database.check_open()
        if run := active_runs.get().get(ref.lookup):
            await run.prepare_write(self.waiter)
        memory = run.memory if run else self.memory

        def find_and_write(transaction: Transaction) -> T:
            log = open_by_id(backend, transaction, ref)
            log.memory = memory
            return job(log)

        call = database.write_call([ref.lookup, *also_lock], find_and_write)
        try:
            result: T = await self.waiter.wait(call)
        except WrongSubjectError as error:
            await self._record_refusal("write", error)
            raise
        return result

    async def run(self, work: Callable[[], T]) -> T:
        """For blocking work of several steps, which reads, computes and then writes."""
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


class BlockingCore(SessionCore):
    """Shares all its state with a SessionCore. Its coroutines block, and so never suspend."""

    waiter = BLOCKING

    def __init__(self, core: SessionCore) -> None:
        self.__dict__ = core.__dict__
