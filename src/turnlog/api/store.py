"""The store: one database, one keyring, any number of sessions."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Self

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
from turnlog.errors import NoStoreError, TamperError, UnavailableError, no_tenant
from turnlog.format.checkpoints import Checkpoint
from turnlog.items.masks import Mask
from turnlog.keys.master import Key, master_keys
from turnlog.log.backend import RECHECK_SECONDS, Backend
from turnlog.log.cache import Memory
from turnlog.log.checkpoints import Checkpoints
from turnlog.log.scan import OnProblem
from turnlog.log.store_row import stored_format
from turnlog.log.upgrade import upgrade
from turnlog.proof.tree import standby_lags, trusted_tree
from turnlog.proof.witnesses.attesters import attesters
from turnlog.proof.witnesses.witnessing import Line, Witnessing, finish
from turnlog.queries.listing import recent_sessions
from turnlog.results import (
    SessionInfo,
    Upgrade,
)
from turnlog.sessions.budget import Budget, CountTokens
from turnlog.sessions.handle import SessionCore
from turnlog.storage.connect import Location
from turnlog.storage.tenancy import open_database
from turnlog.upkeep.sealing import BackgroundSealing

if TYPE_CHECKING:
    from agents import RunContextWrapper, SessionSettings

    from turnlog.api.async_store import AsyncStore


@all_observed
class Store(
    AuditMethods, ProofMethods, ComplianceMethods, HoldMethods, TransferMethods, CopyMethods
):
    """Blocking and thread-safe. One for each process is the normal use."""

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
                opened.read(partial(trusted_tree, self._backend))
            if tenant is not None:
                self._backend.recheck_key_every(RECHECK_SECONDS)
            if lines:
                self._backend.witnessing = Witnessing(self._backend, lines, on_alarm)
            on_failure.pop_all()
        self._background = BackgroundSealing(self._backend, seconds) if seconds else None
        # Sessions hold the backend, so sealing goes on for as long as any of them is in use.
        self._backend.companions += filter(None, [self._background])

    @classmethod
    def _around(cls, backend: Backend) -> Self:
        store = cls.__new__(cls)
        store._backend, store._background = backend, None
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
        from turnlog.api.async_store import AsyncStore  # It is made from this class.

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
        database = self._open().database
        return database.follow_format(database.read(stored_format))

    def upgrade(self, *, actor: str | None = None, reason: str | None = None) -> Upgrade:
        """Takes the store to the current format, which older versions of Turnlog cannot use."""
        return upgrade(self._open(), self._terms(actor, reason))

    def close(self) -> None:
        """Finishes the transactions that are under way, then closes. Idempotent.

        A store from a `Tenants` stays open until that is closed.
        """
        if self._backend.database.is_shared:
            return
        if self._background:
            self._background.stop()
        if self._backend.witnessing:
            finish(self._backend.witnessing.lines)
        self._backend.database.close()
        self._backend.cache.memory.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
