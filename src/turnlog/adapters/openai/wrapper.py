"""What a session does under the SDK's `OpenAIResponsesCompactionSession`.

Without these hooks the wrapper caches the list, and replaces it with a clear and an add. A check
that cannot tell what the wrapper is doing refuses.
"""

from __future__ import annotations

import sys
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from turnlog.adapters.openai import private
from turnlog.adapters.openai.features import is_called_from, sdk_is_loaded
from turnlog.adapters.openai.private import WrappersCall
from turnlog.adapters.openai.seen import in_a_run, seen_by_model, warn_once
from turnlog.errors import ConflictError
from turnlog.sessions.budget import Budget
from turnlog.sessions.excerpts import Excerpt, Summary
from turnlog.sessions.handle import SessionHandle

if TYPE_CHECKING:
    from agents import SessionSettings

_last_excerpt: ContextVar[tuple[WrapperHooks, Excerpt] | None] = ContextVar("excerpt", default=None)
_UNKNOWN_COPY = b"", -1
_MODE_IS_HIDDEN = (
    "A proxy hides whether OpenAIResponsesCompactionSession uses that copy. Give the wrapper the "
    'Turnlog session itself, and compact with "compaction_mode": "input".'
)
_CALL_IS_HIDDEN = (
    "A proxy hides what OpenAIResponsesCompactionSession is doing, so Turnlog refuses the "
    "summaries that it cannot check. Give the wrapper the Turnlog session itself."
)


class WrapperHooks:
    _servers_copy: tuple[bytes, int] | None = None  # its uid, and the last change that it has
    _checked: Excerpt | None = None  # what the wrapper last read for a compaction by hand
    may_be_replaced = False  # The last read was of the kind that comes before a replacement.

    def __init__(
        self, handle: SessionHandle, settings: SessionSettings | None, budget: Budget
    ) -> None:
        self._handle, self._budget = handle, budget
        self.settings = settings

    def before_hook(self, call: WrappersCall | None) -> None:
        private.SDKS_WRAPPER.require()
        if call is None:
            warn_once(self._handle, _CALL_IS_HIDDEN)

    async def read_items(
        self, call: WrappersCall | None, limit: int | None
    ) -> tuple[list[Any], bool]:
        """Reads the list, whatever the settings' limit. Having this turns the SDK's cache off."""
        excerpt = await self._handle.excerpt(limit)
        self._checked = None
        if call is None and in_a_run() and not excerpt.head.redactions:
            self._servers_copy = _UNKNOWN_COPY  # In a run, the wrapper checks the copy itself.
        elif call is None or not call.automatic:
            await self._check_servers_copy(self._handle, call, excerpt)
        elif call.mode:
            _, exact = seen_by_model(call.exchange, excerpt.items, ())
            state = excerpt.uid, excerpt.head.changed_version
            self._servers_copy = state if exact else _UNKNOWN_COPY
        positions = Excerpt(excerpt.uid, excerpt.head, excerpt.start, excerpt.ids, [])
        if call is None or not call.automatic:
            self._checked = positions
        # The SDK asks for a replacement in this same context, once its request has returned.
        _last_excerpt.set((self, positions))
        return excerpt.items, excerpt.start == 0

    async def _check_servers_copy(
        self, handle: SessionHandle, call: WrappersCall | None, excerpt: Excerpt
    ) -> None:
        """Raises if a compaction by hand would have the server summarise an outdated copy."""
        if call and (call.automatic or call.mode == "input"):
            return
        limit = self.settings.limit if self.settings else None
        if (
            self._servers_copy not in (None, (excerpt.uid, excerpt.head.changed_version))
            or excerpt.head.redactions
            or (limit is not None and limit < excerpt.head.count)
            or await self._budget_hides_items(handle, excerpt)
        ):
            raise ConflictError(
                "The server's copy of the conversation differs from the stored one. "
                + ('Compact with "compaction_mode": "input".' if call else _MODE_IS_HIDDEN)
            )

    async def _budget_hides_items(self, handle: SessionHandle, excerpt: Excerpt) -> bool:
        if self._budget.max_tokens is None:
            return False
        return len(await self._budget.window(handle, None, 0)) < excerpt.head.count

    async def _check_coverage(
        self, handle: SessionHandle, call: WrappersCall | None, excerpt: Excerpt
    ) -> None:
        """Raises if a summary of only the budget's window would replace the whole list."""
        by_hand = not (call.automatic if call else in_a_run())
        if by_hand and await self._budget_hides_items(handle, excerpt):
            raise ConflictError(
                "The summary may lack the items that max_tokens hides, so it was not stored. "
                "Give OpenAIResponsesCompactionSession the Turnlog session itself."
            )

    async def _check_replacement(self, handle: SessionHandle, call: WrappersCall | None) -> Excerpt:
        """Returns what the summary replaces, or raises if it may be stale or incomplete."""
        checked, self._checked = self._checked, None
        excerpt = await handle.excerpt(None)
        if checked is None:
            if call or excerpt.head.redactions:
                await self._check_servers_copy(handle, call, excerpt)
            await self._check_coverage(handle, call, excerpt)
            stale = bool(excerpt.head.redactions) and not _summarised_these(call, excerpt.items)
        else:
            stale = checked.head.changed_version != excerpt.head.changed_version
        if stale:
            raise ConflictError(
                "The summary may be of items that have since been redacted or changed, so it was "
                "not stored. Give a new OpenAIResponsesCompactionSession the Turnlog session "
                "itself, and compact again."
            )
        return checked or excerpt

    async def check_clear(self, handle: SessionHandle) -> None:
        """Checks a clear as a replacement, as a wrapper behind a proxy clears and then adds."""
        suspected, self.may_be_replaced = self.may_be_replaced, False
        if not sdk_is_loaded():
            return
        if not private.SDKS_WRAPPER.missing:
            call = private.wrappers_call()
            if call.mode if call else suspected:
                self.before_hook(call)
                await self._check_replacement(handle, call)
        elif suspected:
            private.SDKS_WRAPPER.require()
        else:
            refuse_if_it_is_calling()

    async def replace_items(self, call: WrappersCall | None, items: list[Any]) -> bool:
        """Stores a compaction by hand. It raises, as returning False would bring a clear."""
        hooks, excerpt = _last_excerpt.get() or (None, None)
        if hooks is not self or excerpt is None or self._checked is None:
            excerpt = await self._check_replacement(self._handle, call)
        self._checked, self.may_be_replaced = None, False
        await self._replace(excerpt, items)
        return True

    async def snapshot(self, call: WrappersCall | None, limit: int, **options: object) -> object:
        """Gives an automatic compaction the newest items, and a way to replace them."""
        excerpt = await self._handle.excerpt(limit)

        async def replace_suffix(start: int, output: list[Any]) -> bool:
            if not output:
                return False
            try:
                await self._replace(excerpt.part(start), output)
            except ConflictError:
                return False
            return True

        return private.snapshot(excerpt.items, excerpt.start == 0, replace_suffix)

    async def _replace(self, excerpt: Excerpt, summary: list[Any]) -> None:
        await self._handle.summarize(excerpt, Summary(summary), self._handle.own_terms())


def _summarised_these(call: WrappersCall | None, items: list[Any]) -> bool:
    """True if the wrapper's summary is of the list's newest items, and not of its own old copy."""
    if call is None or call.items is None:
        return False
    if private.are_encrypted(items):  # EncryptedSession turns the wrapper's cache off.
        return True
    return not call.items or private.for_the_api(items)[-len(call.items) :] == call.items


def refuse_if_it_is_calling() -> None:
    """Raises if the caller is the wrapper of an SDK that Turnlog cannot serve.

    That wrapper may miss our hooks, so it is stopped at its first read, before it uploads anything.
    """
    wrapper = getattr(sys.modules["agents"], "OpenAIResponsesCompactionSession", None)
    if wrapper is not None and is_called_from(wrapper.__module__):
        private.SDKS_WRAPPER.require()
