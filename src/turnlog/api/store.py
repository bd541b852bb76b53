"""The store: one database, one keyring, any number of sessions."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import ExitStack
from datetime import timedelta
from functools import partial, wraps
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar

from turnlog import arguments
from turnlog.adapters.openai.compactors import Compactor, Summarize
from turnlog.api.session import Session
from turnlog.api.store_audit import AuditMethods
from turnlog.api.store_compliance import ComplianceMethods
from turnlog.api.store_copy import CopyMethods
from turnlog.api.store_holds import HoldMethods
from turnlog.api.store_proof import ProofMethods
from turnlog.api.store_transfer import TransferMethods
from turnlog.api.telemetry import all_observed
from turnlog.errors import NoStoreError, TamperError, UnavailableError, damaged, no_tenant
from turnlog.format.checkpoints import Checkpoint
from turnlog.items.masks import Mask
from turnlog.keys.master import Key, master_keys
from turnlog.log.backend import RECHECK_SECONDS, Backend
from turnlog.log.cache import Memory
from turnlog.log.checkpoints import Checkpoints
from turnlog.log.scan import OnProblem
from turnlog.log.upgrade import migrate_on_opening, upgrade
from turnlog.proof.tree import standby_lags, trusted_tree
from turnlog.proof.witnesses.attesters import attesters
from turnlog.proof.witnesses.witnessing import Line, Witnessing, finish
from turnlog.queries.listing import recent_sessions
from turnlog.results import (
    SessionInfo,
    Upgrade,
)
from turnlog.runtime.errands import run_errand
from turnlog.sessions.budget import Budget, CountTokens
from turnlog.sessions.handle import SessionCore
from turnlog.storage.connect import Location
from turnlog.storage.store_state import MALFORMED
from turnlog.storage.tenancy import open_database
from turnlog.upkeep.sealing import BackgroundSealing

if TYPE_CHECKING:
    from agents import RunContextWrapper, SessionSettings

T = TypeVar("T")
P = ParamSpec("P")

_END: Any = object()


@all_observed
class Store(
    AuditMethods, ProofMethods, ComplianceMethods, HoldMethods, TransferMethods, CopyMethods
):
    """Blocking and thread-safe. One for each process is the normal use."""

    _migrates_on_opening = True

    def __init__(
        self,
        database: Location,
        *,
        key: Key | Sequence[Key] | None = None,
        create: bool = True,
        checkpoint: str | None = None,
        timeout: float = 30,
        seal_every: float | timedelta | None = None,
        on_checkpoint: Callable[[str], object] | None = None,
        cache_bytes: int = 64 * 2**20,
        mask: Callable[[str], str] | None = None,
        read_only: bool = False,
        tenant: str | None = None,
        witnesses: Mapping[str, str] | None = None,
        tsa_url: str | None = None,
        on_alarm: Callable[[str], object] | None = None,
    ) -> None:
        masters = master_keys(key)
        cache_bytes = arguments.natural(cache_bytes, "cache_bytes")
        timeout, tenant = arguments.timeout(timeout), arguments.optional_name(tenant, "tenant")
        seconds = None if seal_every is None else arguments.interval(seal_every, "seal_every")
        if on_checkpoint is not None and (
            not callable(on_checkpoint) or inspect.iscoroutinefunction(on_checkpoint)
        ):
            raise TypeError("on_checkpoint must be a blocking function that takes the checkpoint.")
        supplied = None if checkpoint is None else Checkpoint.parse(checkpoint)
        masking = None if mask is None else Mask(mask)
        if arguments.flag(read_only, "read_only") and seconds:
            raise ValueError("A store that is read_only cannot seal, so leave seal_every out.")
        lines = [Line(each) for each in attesters(witnesses, tsa_url)]
        if read_only and lines:
            raise ValueError("A store that is read_only cannot seal, so it cannot be witnessed.")
        if on_alarm is not None:
            arguments.blocking_function(on_alarm, "on_alarm")
        create = create and not (supplied or read_only or tenant is not None)
        opened = None
        with ExitStack() as on_failure:
            try:
                opened = open_database(
                    database, tenant, create=create, timeout=timeout, read_only=read_only
                )
                on_failure.callback(opened.close)
                opened.read_only = read_only
                checkpoints = Checkpoints(supplied, on_checkpoint, opened.timeout)
                self._backend = Backend(
                    opened,
                    lambda: masters,
                    checkpoints,
                    create=create,
                    memory=Memory(cache_bytes),
                    mask=masking,
                )
            except NoStoreError as error:
                if supplied and opened and opened.read(lambda tx: tx.is_standby()):
                    raise UnavailableError(standby_lags(0, supplied)) from None
                if supplied:
                    raise TamperError(
                        f"A checkpoint was given, but its store is gone. {error}"
                    ) from None
                if tenant:
                    raise no_tenant() from None
                raise
            if supplied:
                opened.read_as_stored(partial(trusted_tree, self._backend))
            if self._migrates_on_opening:
                migrate_on_opening(self._backend)
            if tenant is not None:
                self._backend.recheck_key_every(RECHECK_SECONDS)
            if lines:
                self._backend.witnessing = Witnessing(self._backend, lines, on_alarm)
            on_failure.pop_all()
        self._lines = lines
        self._background = BackgroundSealing(self._backend, seconds) if seconds else None
        # Sessions hold the backend, so sealing goes on for as long as any of them is in use.
        self._backend.keep_alive += filter(None, [self._background])

    @classmethod
    def _around(cls, backend: Backend) -> Self:
        store = cls.__new__(cls)
        store._backend, store._background, store._lines = backend, None, []
        return store

    def session(
        self,
        session_id: str | int,
        *,
        subject: str | EllipsisType | None = ...,
        actor: str | Callable[[RunContextWrapper[Any]], str | None] | None = None,
        session_settings: SessionSettings | dict[str, Any] | None = None,
        compactor: Compactor | Summarize | None = None,
        max_tokens: int | None = None,
        count_tokens: CountTokens | None = None,
        purpose: str | None = None,
    ) -> Session:
        """A handle on a session, whether or not it exists yet. This does no I/O.

        With a `subject`, it opens only that subject's session, and with None only one that has no
        subject. With a `purpose`, what is read through it is on record as read, by `actor`.
        """
        core = SessionCore(self._open(), session_id, subject, actor, purpose)
        return Session(core, session_settings, compactor, Budget(max_tokens, count_tokens))

    @property
    def aio(self) -> AsyncStore:
        """The same methods, as coroutines and async iterators."""
        return AsyncStore(self)

    def sessions(
        self,
        *,
        subject: str | EllipsisType = ...,
        match: str | None = None,
        limit: int = 100,
        after: str | None = None,
        on_problem: OnProblem | None = None,
    ) -> list[SessionInfo]:
        """A page of sessions, last updated first. `after` is the previous page's last cursor.

        `match` is a part of the id, the subject or the title, in any letter case. If it meets a
        damaged session, it raises IncompleteError with the page, unless `on_problem` is told.
        """
        return recent_sessions(
            self._open(),
            arguments.left_out_or_name(subject, "subject"),
            arguments.optional_text(match, "match"),
            arguments.natural(limit, "limit"),
            arguments.optional_text(after, "after"),
            on_problem,
        )

    @property
    def format(self) -> int:
        """The number of the format that the store is in."""
        stored = self._open().database.read_format()
        if stored is None:
            raise damaged(MALFORMED)
        return stored

    def upgrade(self, *, actor: str | None = None, reason: str | None = None) -> Upgrade:
        """Migrates the store to the current format, in which no older version can write to it."""
        return upgrade(self._open(), self._terms(actor, reason))

    def close(self) -> None:
        """Finishes the transactions that are under way, then closes. Idempotent.

        A store from a `Tenants` stays open until that is closed.
        """
        if self._backend.database.is_shared:
            return
        if self._background:
            self._background.stop()
        finish(self._lines)
        self._backend.database.close()
        self._backend.cache.memory.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _plain(method: Callable[Concatenate[Store, P], T]) -> Callable[Concatenate[AsyncStore, P], T]:
    @wraps(method)
    def call(self: AsyncStore, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return method(self._store, *args, **kwargs)

    return call


def _awaited(
    method: Callable[Concatenate[Store, P], T], *, writes: bool = True
) -> Callable[Concatenate[AsyncStore, P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(self: AsyncStore, /, *args: P.args, **kwargs: P.kwargs) -> T:
        _refuse_coroutine_functions(kwargs)
        return await self._run(partial(method, self._store, *args, **kwargs), writes=writes)

    return call


def _iterated(
    method: Callable[Concatenate[Store, P], Iterator[T]],
) -> Callable[Concatenate[AsyncStore, P], AsyncIterator[T]]:
    @wraps(method)
    async def call(self: AsyncStore, /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        _refuse_coroutine_functions(kwargs)
        results = await self._run(partial(method, self._store, *args, **kwargs), writes=False)
        while (result := await self._run(lambda: next(results, _END), writes=False)) is not _END:
            yield result

    return call


def _refuse_coroutine_functions(options: Mapping[str, object]) -> None:
    for name, value in options.items():
        if inspect.iscoroutinefunction(value):
            raise TypeError(f"{name} is called on another thread, so it must not be async.")


class AsyncStore:
    """`Store.aio`: the store's methods, as coroutines and async iterators.

    Each runs the blocking method on a thread that sessions' calls do not use.
    """

    def __init__(self, store: Store) -> None:
        self._store = store

    async def _run(self, work: Callable[[], T], *, writes: bool) -> T:
        return await run_errand(self._store._open().database.store_job_call, work, writes=writes)

    @property
    def verifier_key(self) -> str:
        return self._store.verifier_key

    async def format(self) -> int:
        """Returns the number of the format that the store is in."""
        return await self._run(lambda: self._store.format, writes=False)

    async def close(self) -> None:
        """Finishes the calls that are under way, then closes the store."""
        await asyncio.to_thread(self._store.close)  # It waits for the store's own threads.

    session = _plain(Store.session)

    sessions = _awaited(Store.sessions, writes=False)
    audit = _awaited(Store.audit)
    search = _iterated(Store.search)
    events = _awaited(Store.events, writes=False)
    admin_events = _awaited(Store.admin_events, writes=False)
    upgrade = _awaited(Store.upgrade)

    seal = _awaited(Store.seal)
    witness = _awaited(Store.witness)
    feed = _awaited(Store.feed)
    verify = _awaited(Store.verify, writes=False)
    export_evidence = _awaited(Store.export_evidence)
    quarantine = _awaited(Store.quarantine)
    record_restore = _awaited(Store.record_restore)
    rebuild = _awaited(Store.rebuild)

    erase = _awaited(Store.erase)
    erase_subject = _awaited(Store.erase_subject)
    expire = _awaited(Store.expire)
    erase_quarantined = _awaited(Store.erase_quarantined)
    reopen = _awaited(Store.reopen)
    erasures = _awaited(Store.erasures, writes=False)
    redact = _awaited(Store.redact)

    hold = _awaited(Store.hold)
    release = _awaited(Store.release)
    hold_subject = _awaited(Store.hold_subject)
    release_subject = _awaited(Store.release_subject)
    holds = _iterated(Store.holds)
    set_retention = _awaited(Store.set_retention)
    retention = _awaited(Store.retention, writes=False)
    retention_allows = _awaited(Store.retention_allows, writes=False)
    scrub = _awaited(Store.scrub)
    rotate_key = _awaited(Store.rotate_key)

    export_items = _awaited(Store.export_items)
    export_events = _awaited(Store.export_events)
    export_subject = _awaited(Store.export_subject)
    copy_to = _awaited(Store.copy_to)
    import_from = _awaited(Store.import_from)
