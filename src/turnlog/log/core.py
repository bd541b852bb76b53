"""One session as any framework uses it: who it is, and running a read or a write on its log."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any, TypeVar

from turnlog.errors import UnavailableError
from turnlog.format import times
from turnlog.format.items import encode_each
from turnlog.log import arguments
from turnlog.log.access import Reader, record_read, record_refusal
from turnlog.log.backend import Backend
from turnlog.log.find import WrongSubjectError, find_log
from turnlog.log.log import Log
from turnlog.log.past import At
from turnlog.log.refs import Owner
from turnlog.log.write import Terms, active_runs
from turnlog.runtime.waiting import BLOCKING, ON_THE_LOOP, Waiter
from turnlog.storage.transaction import Transaction

T = TypeVar("T")
Actor = str | Callable[[Any], str | None]  # A function is given the framework's run context.

_ENCODED_AT_ONCE = 100  # Between such runs, the event loop gets its turn.
_UNMASKED_KEPT = 200
_RECENT = 60_000_000  # microseconds


class SessionCore:
    waiter: Waiter = ON_THE_LOOP

    def __init__(
        self,
        backend: Backend,
        session_id: str | int,
        owner: Owner,
        actor: Actor | None,
        purpose: str | None = None,
    ) -> None:
        self.backend = backend
        self.purpose = backend.masked(arguments.optional_text(purpose, "purpose"))
        # The newest items that the mask changed, by what it made of them. A framework that
        # compares its own items with the stored ones has to be shown these.
        self.unmasked: dict[bytes, bytes] = {}
        self.owner: Owner = ... if owner is ... else arguments.optional_name(owner, "subject")
        self.actor = actor if callable(actor) else arguments.optional_text(actor, "actor")
        self.point_at(session_id)

    def point_at(self, session_id: str | int) -> None:
        self.ref = self.backend.ref(arguments.session_id(session_id), self.owner)

    def terms(
        self,
        actor: str | None = None,
        reason: str | None = None,
        expected_version: int | None = None,
        operation_id: str | None = None,
        context: object = None,
    ) -> Terms:
        if actor is None and not callable(self.actor):
            actor = self.actor
        elif actor is None and callable(self.actor) and context is not None:
            actor = self.actor(context)
        return Terms(
            None if actor is None else arguments.text(actor, "actor"),
            None if reason is None else self.backend.masked(arguments.text(reason, "reason")),
            None
            if expected_version is None
            else arguments.natural(expected_version, "expected_version"),
            None if operation_id is None else arguments.name(operation_id, "operation_id"),
            active_runs.get().get(self.ref.lookup),
        )

    async def encode(self, items: Iterable[object], *, masked: bool = True) -> list[bytes]:
        """On the caller's thread, where a generator finds its context and its thread's state."""
        encoded: list[bytes] = []
        for item in encode_each(items):
            encoded.append(self.mask(item) if masked and self.backend.mask else item)
            if not len(encoded) % _ENCODED_AT_ONCE:
                await self.waiter.pause()
        return encoded

    def mask(self, item: bytes) -> bytes:
        masked = self.backend.mask.encoded(item) if self.backend.mask else item
        if masked != item:
            self.unmasked[masked] = item
            for oldest in list(self.unmasked)[:-_UNMASKED_KEPT]:
                self.unmasked.pop(oldest, None)
        return masked

    async def encode_summary(self, items: Iterable[object]) -> list[bytes]:
        if summary := await self.encode(items):
            return summary
        raise ValueError("A summary needs at least one item. Nothing was recorded.")

    async def read(
        self, job: Callable[[Log], T], *moments: At | None, erased_too: bool = False
    ) -> T:
        """`job` runs on one of the store's threads. `moments` are those that it reads at."""
        backend, ref, database = self.backend, self.ref, self.backend.database
        database.check_open()
        if (run := active_runs.get().get(ref.lookup)) and not run.has_begun:
            await run.begin()
        for moment in moments:
            # An event is stamped before it commits, so a read at a recent time waits for it.
            if isinstance(moment, datetime) and times.from_datetime(moment) > times.now() - _RECENT:
                with suppress(UnavailableError):  # A read-only copy has no writer.
                    await self.waiter.wait(database.write_call([ref.lookup], lambda _: None))
                break

        def find_and_read(transaction: Transaction) -> T:
            return job(find_log(backend, transaction, ref, erased_too=erased_too))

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
            reader = Reader(self.terms().actor, self.purpose)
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
        if (run := active_runs.get().get(ref.lookup)) and not run.has_begun:
            await run.begin()

        def find_and_write(transaction: Transaction) -> T:
            return job(find_log(backend, transaction, ref))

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
        terms = Terms(self.terms().actor, self.purpose or None)
        await record_refusal(
            self.backend, self.waiter, terms, error.uid, call, "subject", self.ref.subject
        )


class BlockingCore(SessionCore):
    """Shares all its state with a SessionCore. Its coroutines block, and so never suspend."""

    waiter = BLOCKING

    def __init__(self, core: SessionCore) -> None:
        self.__dict__ = core.__dict__
