"""What a session's methods stand on: its identity, its default terms, and running a job."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from turnlog import arguments, calls
from turnlog.errors import UnavailableError
from turnlog.history.backend import Backend
from turnlog.history.find import find_log
from turnlog.history.log import Log
from turnlog.history.past import At
from turnlog.history.target import Target
from turnlog.history.terms import Terms
from turnlog.model import times
from turnlog.model.items import encode_items
from turnlog.sdk.settings import as_settings

if TYPE_CHECKING:
    from agents import RunContextWrapper, SessionSettings

T = TypeVar("T")

_ENCODED_ON_THE_LOOP = 100  # For so few items, a hop would cost more than it saves.
_RECENT = 60_000_000  # microseconds

Actor = str | Callable[["RunContextWrapper[Any]"], str | None]


class Handle:
    def __init__(
        self,
        backend: Backend,
        session_id: str,
        subject: str | None,
        actor: Actor | None,
        session_settings: SessionSettings | dict[str, Any] | None,
    ) -> None:
        self._backend = backend
        self._subject = arguments.optional_name(subject, "subject")
        self._actor = actor if callable(actor) else arguments.optional_text(actor, "actor")
        self._target = self._target_of(session_id)
        self._settings = as_settings(session_settings)

    @property
    def session_id(self) -> str:
        return str(self._target.session_id)

    @session_id.setter
    def session_id(self, value: str) -> None:
        self._target = self._target_of(value)

    @property
    def session_settings(self) -> SessionSettings | None:
        return self._settings

    @session_settings.setter
    def session_settings(self, value: SessionSettings | None) -> None:
        self._settings = as_settings(value)

    def _target_of(self, session_id: str) -> Target:
        return self._backend.target(arguments.name(session_id, "session_id"), self._subject)

    def _terms(
        self,
        actor: str | None = None,
        reason: str | None = None,
        expected_version: int | None = None,
        operation_id: str | None = None,
        wrapper: RunContextWrapper[Any] | None = None,
    ) -> Terms:
        if actor is None:
            if not callable(self._actor):
                actor = self._actor
            elif wrapper is not None:
                actor = self._actor(wrapper)
        return Terms(
            self._target,
            arguments.optional_text(actor, "actor"),
            arguments.optional_text(reason, "reason"),
            arguments.optional_natural(expected_version, "expected_version"),
            arguments.optional_name(operation_id, "operation_id"),
        )

    async def _encoded(self, items: Iterable[object]) -> list[bytes]:
        if isinstance(items, list) and len(items) <= _ENCODED_ON_THE_LOOP:
            return encode_items(items)
        return await calls.compute(self._backend.database, partial(encode_items, items))

    async def _encoded_summary(self, items: Iterable[object]) -> list[bytes]:
        if summary := await self._encoded(items):
            return summary
        raise ValueError("A summary needs at least one item. Nothing was recorded.")

    def _read(self, job: Callable[[Log], T], *, erased_too: bool = False) -> Coroutine[Any, Any, T]:
        backend, target = self._backend, self._target
        return calls.read(
            backend.database, lambda tx: job(find_log(backend, tx, target, erased_too=erased_too))
        )

    def _read_at(self, job: Callable[[Log], T], *moments: At | None) -> Coroutine[Any, Any, T]:
        for moment in moments:
            if isinstance(moment, datetime) and times.from_datetime(moment) > times.now() - _RECENT:
                return self._read_after_writers(job)
        return self._read(job)

    async def _read_after_writers(self, job: Callable[[Log], T]) -> T:
        """An event is stamped before it commits, so a read at a recent time waits for it."""
        with suppress(UnavailableError):  # A read-only copy has no writer.
            await calls.write(self._backend.database, [self._target.name], lambda _: None)
        return await self._read(job)

    def _write(self, job: Callable[[Log], T], *also_lock: bytes) -> Coroutine[Any, Any, T]:
        backend, target = self._backend, self._target
        locks = [target.name, *also_lock]
        return calls.write(backend.database, locks, lambda tx: job(find_log(backend, tx, target)))
