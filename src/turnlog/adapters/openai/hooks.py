"""What a session does for the Agents SDK, around the core's reads and writes."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from turnlog.adapters.openai import private
from turnlog.adapters.openai.compaction import Compaction
from turnlog.adapters.openai.compactors import Compactor, Summarize
from turnlog.adapters.openai.features import sdk_is_loaded
from turnlog.adapters.openai.resumed import check_resumed_write
from turnlog.adapters.openai.seen import Caller, unmasked
from turnlog.adapters.openai.settings import as_settings
from turnlog.adapters.openai.wrapper import WrapperHooks
from turnlog.log.append import Terms
from turnlog.log.log import Log
from turnlog.sessions import changes
from turnlog.sessions.budget import Budget
from turnlog.sessions.handle import SessionCore
from turnlog.sessions.writer_memory import WriterMemory

if TYPE_CHECKING:
    from agents import RunContextWrapper, SessionSettings


class _Run:
    """Stands for one run, and lives as long as its context."""


class Hooks:
    """`session` is the object that the SDK was given, and `core` waits as its caller does."""

    def __init__(
        self,
        core: SessionCore,
        settings: SessionSettings | dict[str, Any] | None,
        compactor: Compactor | Summarize | None,
        budget: Budget,
    ) -> None:
        self.compactor, self.budget = compactor, budget
        self.wrapper = WrapperHooks(core, as_settings(settings), budget)
        self._memories: WeakKeyDictionary[_Run, WriterMemory] = WeakKeyDictionary()
        self._compaction = None if compactor is None else Compaction(compactor)

    @property
    def settings(self) -> SessionSettings | None:
        return self.wrapper.settings

    @settings.setter
    def settings(self, value: SessionSettings | dict[str, Any] | None) -> None:
        self.wrapper.settings = as_settings(value)

    def before_read(self, session: Any, limit: int | None, at: object) -> int | None:
        """The limit that applies."""
        if self._compaction:
            self._compaction.check_the_sdk()  # The SDK may have been imported only now.
        settings = self.wrapper.settings if limit is None and at is None else None
        if settings:
            limit = settings.limit
        self.wrapper.before_read(session.get_items, limit, by_default=settings is not None)
        return limit

    def is_within_the_budget(self, limit: int | None, at: object) -> bool:
        """A caller's own `limit` overrides the budget, as the Runner's reads of the tail need.

        The Runner also passes the settings' limit as its own when it reads for the model.
        """
        if self.budget.max_tokens is None or at is not None:
            return False
        return limit is None or private.is_reading_for_the_model(limit)

    def is_read_by_runner(self, wrapper: object) -> bool:
        """Whether a read is. If that cannot be told, it is not."""
        return sdk_is_loaded() and isinstance(wrapper, sys.modules["agents"].RunContextWrapper)

    def core_for(self, core: SessionCore, wrapper: object) -> SessionCore:
        """Gives the calls of one run of the SDK's Runner a memory. Its context tells the run."""
        if wrapper is None or not self.is_read_by_runner(wrapper):
            return core
        # The context may be pickled, or be of a class that has no hash.
        run = vars(wrapper).setdefault("_turnlog_run", _Run())
        if run in self._memories and private.is_beginning_a_run():  # A context may serve several.
            del self._memories[run]
        return core.remembering(self._memories.setdefault(run, WriterMemory()))

    async def add(
        self, core: SessionCore, terms: Terms, added: Sequence[bytes], wrapper: object
    ) -> None:
        core = self.core_for(core, wrapper)
        state = private.resumed_state() if core.memory else None

        def job(log: Log) -> None:
            if state is not None:
                check_resumed_write(log, state, added)
            changes.add(log, terms, added)

        await core.write(job)

    async def as_the_sdk_expects(self, core: SessionCore, stored: list[Any]) -> list[Any]:
        """The Runner finds a write of its own by its items, and knows nothing of the mask."""
        if not core.backend.mask or not (wanted := private.items_looked_for()):
            return stored
        await core.encode(wanted)
        return unmasked(core, stored)

    def _caller(self, session: object, core: SessionCore) -> Caller:
        return Caller(session, core, self.settings, self.budget)

    async def after_add(
        self,
        session: object,
        core: SessionCore,
        added: Sequence[bytes],
        wrapper: RunContextWrapper[Any] | None,
    ) -> None:
        if self._compaction:
            await self._compaction.after_add(self._caller(session, core), added, wrapper)

    async def run_compaction(
        self,
        session: object,
        core: SessionCore,
        args: Mapping[str, Any],
        terms: Terms,
        wrapper: RunContextWrapper[Any] | None,
    ) -> None:
        if self._compaction:
            await self._compaction.run(self._caller(session, core), args, terms, wrapper)
