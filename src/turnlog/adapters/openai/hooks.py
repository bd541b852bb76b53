"""What a session does for the Agents SDK, around the handle's reads and writes."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from types import MethodType
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from turnlog.adapters.openai import private
from turnlog.adapters.openai.compaction import Compaction
from turnlog.adapters.openai.compactors import Compactor, Summarize
from turnlog.adapters.openai.features import sdk_is_loaded
from turnlog.adapters.openai.seen import Caller, conversation_in
from turnlog.adapters.openai.wrapper import WrapperHooks, refuse_if_it_is_calling
from turnlog.sessions.budget import Budget
from turnlog.sessions.handle import SessionHandle, Terms
from turnlog.sessions.writer_memory import WriterMemory

if TYPE_CHECKING:
    from agents import RunContextWrapper, SessionSettings

C = TypeVar("C", bound=type)
HooksOf = Callable[[Any], "SessionHooks"]

_ALL_ITEMS = 2_147_483_647  # the limit of the SDK's wrapper's last read before it replaces the list


class _RunToken:
    """Stands for one run, and lives as long as its context."""


class SessionHooks:
    """The SDK's side of one session: its settings, its budget, its compactor and its runs.

    `session` is the object that the SDK was given, and `handle` waits as its caller does.
    """

    def __init__(
        self,
        handle: SessionHandle,
        settings: SessionSettings | dict[str, Any] | None,
        compactor: Compactor | Summarize | None,
        budget: Budget,
    ) -> None:
        self.compactor, self.budget = compactor, budget
        self.wrapper = WrapperHooks(handle, as_settings(settings), budget)
        self._memories: WeakKeyDictionary[_RunToken, WriterMemory] = WeakKeyDictionary()
        self._compaction = None if compactor is None else Compaction(compactor)

    @property
    def settings(self) -> SessionSettings | None:
        return self.wrapper.settings

    @settings.setter
    def settings(self, value: SessionSettings | dict[str, Any] | None) -> None:
        self.wrapper.settings = as_settings(value)

    def before_read(self, session: Any, limit: int | None, at: object) -> tuple[int | None, bool]:
        """Returns the limit that applies to a read, and whether the token budget does too."""
        if self._compaction:
            self._compaction.check_the_sdk()  # The SDK may have been imported only now.
        # A caller's own limit overrides the budget, as the Runner's reads of the tail need. But
        # the Runner also passes the settings' limit as its own when it reads for the model.
        has_a_budget = self.budget.max_tokens is not None and at is None
        budgeted = has_a_budget and (limit is None or private.is_reading_for_the_model(limit))
        if settings := self.wrapper.settings if limit is None and at is None else None:
            limit = settings.limit
        if sdk_is_loaded():
            if private.SDKS_WRAPPER.missing:
                refuse_if_it_is_calling()
            elif settings:
                private.report_window(session.get_items, limit)
        self.wrapper.may_be_replaced = limit == _ALL_ITEMS
        return limit, budgeted

    def handle_of_run(self, handle: SessionHandle, wrapper: object) -> SessionHandle | None:
        """Returns the handle with the memory of the Runner's run whose context is `wrapper`.

        None if the call is not the Runner's, or if that cannot be told.
        """
        if not (sdk_is_loaded() and isinstance(wrapper, sys.modules["agents"].RunContextWrapper)):
            return None
        # The context may be pickled, or be of a class that has no hash.
        run = vars(wrapper).setdefault("_turnlog_run", _RunToken())
        if run in self._memories and private.is_beginning_a_run():  # A context may serve several.
            del self._memories[run]
        return handle.remembering(self._memories.setdefault(run, WriterMemory()))

    async def add(
        self,
        session: object,
        handle: SessionHandle,
        items: Iterable[object],
        terms: Terms,
        wrapper: RunContextWrapper[Any] | None,
    ) -> None:
        """Adds items that may be a run's, and then compacts if that is due."""
        of_run = self.handle_of_run(handle, wrapper)
        state = private.resumed_state() if of_run else None
        resumed_from = None if state is None else partial(conversation_in, state)
        added = await (of_run or handle).add(items, terms, resumed_from)
        if self._compaction:
            await self._compaction.after_add(self._caller(session, handle), added, wrapper)

    async def as_the_sdk_expects(self, handle: SessionHandle, stored: list[Any]) -> list[Any]:
        """Returns items unmasked if the Runner is looking for a write of its own among them."""
        if not (wanted := private.items_looked_for()) or not await handle.finds_a_mask():
            return stored
        await handle.mask_items(await handle.encode(wanted))
        return handle.unmasked(stored)

    async def run_compaction(
        self,
        session: object,
        handle: SessionHandle,
        args: Mapping[str, Any],
        terms: Terms,
        wrapper: RunContextWrapper[Any] | None,
    ) -> None:
        if self._compaction:
            await self._compaction.run(self._caller(session, handle), args, terms, wrapper)

    def _caller(self, session: object, handle: SessionHandle) -> Caller:
        return Caller(session, handle, self.settings, self.budget)


def as_settings(value: SessionSettings | dict[str, Any] | None) -> SessionSettings | None:
    """Returns None or a real SessionSettings, as the Runner crashes on a dict."""
    if value is None:
        return None
    try:
        from agents import SessionSettings
    except ImportError as error:
        raise ImportError(
            "session_settings needs the OpenAI Agents SDK. Install Turnlog with its `agents` "
            "extra, or pass limit= to get_items."
        ) from error
    return value if isinstance(value, SessionSettings) else SessionSettings().resolve(value)


def with_the_sdks_hooks(hooks_of: HooksOf) -> Callable[[C], C]:
    """Gives a session's class what the SDK looks for on a session, beyond its four methods.

    It goes outside any decorator that wraps the methods.
    """

    def decorate(front: C) -> C:
        setattr(front, private.READ_HOOK, _WrapperHook(WrapperHooks.read_items, hooks_of))
        setattr(front, private.REPLACE_HOOK, _WrapperHook(WrapperHooks.replace_items, hooks_of))
        setattr(front, private.SNAPSHOT_HOOK, _WrapperHook(WrapperHooks.snapshot, hooks_of))
        # Before each call, the SDK looks for `wrapper` in the signatures of all four.
        for name in ("get_items", "add_items", "pop_item", "clear_session"):
            vars(front)[name].__signature__ = inspect.signature(vars(front)[name])
        hidden = _HiddenWithoutACompactor(vars(front)["run_compaction"], hooks_of)
        front.run_compaction = hidden  # type: ignore[attr-defined]
        return front

    return decorate


class _WrapperHook:
    """Gives a hook the wrapper's call, as it was when the wrapper looked the hook up.

    A proxy may run the hook in another task, but the look-up happens in the wrapper's own. The SDK
    looks some hooks up on the session, and some on its class.
    """

    def __init__(self, hook: Callable[..., Awaitable[Any]], hooks_of: HooksOf) -> None:
        self._hook, self._hooks_of = hook, hooks_of

    def __get__(self, session: object, owner: type) -> Any:
        unused = [private.wrappers_call()]  # A proxy may keep the method, so it serves one call.

        async def method(session: object, *args: Any, **kwargs: Any) -> Any:
            call = (unused.pop() if unused else None) or private.wrappers_call()
            hooks = self._hooks_of(session).wrapper
            hooks.before_hook(call)
            return await self._hook(hooks, call, *args, **kwargs)

        return method if session is None else MethodType(method, session)


class _HiddenWithoutACompactor:
    """Hides `run_compaction` from the Runner, which would hash the history for each model call."""

    def __init__(self, method: Any, hooks_of: HooksOf) -> None:
        self._method, self._hooks_of = method, hooks_of

    def __get__(self, session: object, owner: type) -> Any:
        if session is not None and self._hooks_of(session).compactor is None:
            asker = sys._getframe(1).f_code.co_name
            if asker == private.ASKS_FOR_RUN_COMPACTION:
                return None
        return self._method.__get__(session, owner)
