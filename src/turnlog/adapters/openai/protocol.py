"""Gives a session's class what the SDK looks for on a session, beyond its four methods."""

import inspect
import sys
from collections.abc import Awaitable, Callable
from types import MethodType
from typing import Any, TypeVar

from turnlog.adapters.openai import private
from turnlog.adapters.openai.hooks import Hooks
from turnlog.adapters.openai.wrapper import WrapperHooks

C = TypeVar("C", bound=type)
HooksOf = Callable[[Any], Hooks]


def with_the_sdks_hooks(hooks_of: HooksOf) -> Callable[[C], C]:
    """It goes outside any decorator that wraps the methods."""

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
    """The Runner hashes the whole history for each model call if it finds `run_compaction`."""

    def __init__(self, method: Any, hooks_of: HooksOf) -> None:
        self._method, self._hooks_of = method, hooks_of

    def __get__(self, session: object, owner: type) -> Any:
        if session is not None and self._hooks_of(session).compactor is None:
            asker = sys._getframe(1).f_code.co_name
            if asker == private.ASKS_FOR_RUN_COMPACTION:
                return None
        return self._method.__get__(session, owner)
