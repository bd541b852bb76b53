"""What a session does under the SDK's `OpenAIResponsesCompactionSession`.

Without these hooks the wrapper caches the list, and replaces it with a clear and an add. A check
that cannot tell what the wrapper is doing refuses.
"""

from __future__ import annotations

import sys
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from turnlog.adapters.openai import private
from turnlog.adapters.openai.features import sdk_is_loaded
from turnlog.adapters.openai.frames import is_called_from
from turnlog.adapters.openai.memory import warn_once
from turnlog.adapters.openai.private import WrappersCall
from turnlog.adapters.openai.seen import in_a_run, seen_by_model
from turnlog.errors import ConflictError
from turnlog.sessions.budget import Budget
from turnlog.sessions.excerpts import Excerpt, read_newest, summarize
from turnlog.sessions.handle import SessionCore

if TYPE_CHECKING:
    from agents import SessionSettings

_last_excerpt: ContextVar[tuple[WrapperHooks, Excerpt] | None] = ContextVar("excerpt", default=None)
_ALL_ITEMS = 2_147_483_647  # the limit of the wrapper's last read before it replaces the list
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
    _may_be_replaced = False

    def __init__(self, core: SessionCore, settings: SessionSettings | None, budget: Budget) -> None:
        self._core, self._budget = core, budget
        self.settings = settings

    def before_read(self, reader: object, limit: int | None, *, by_default: bool) -> None:
        """`by_default` means that the limit is that of the settings."""
        if _is_supported() and by_default:
            private.report_window(reader, limit)
        self._may_be_replaced = limit == _ALL_ITEMS

    def before_hook(self, call: WrappersCall | None) -> None:
        private.SDKS_WRAPPER.require()
        if call is None:
            warn_once(self._core, _CALL_IS_HIDDEN)

    async def read_items(
        self, call: WrappersCall | None, limit: int | None
    ) -> tuple[list[Any], bool]:
        """The stored list, whatever the settings' limit. Having this turns the SDK's cache off."""
        excerpt = await self._core.read(lambda log: read_newest(log, limit))
        self._checked = None
        if call is None and in_a_run() and not excerpt.head.redactions:
            self._servers_copy = _UNKNOWN_COPY  # In a run, the wrapper checks the copy itself.
        elif call is None or not call.automatic:
            await self._check_servers_copy(self._core, call, excerpt)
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
        self, core: SessionCore, call: WrappersCall | None, excerpt: Excerpt
    ) -> None:
        """Called by hand, the wrapper has the server summarise a copy that may be out of date."""
        if call and (call.automatic or call.mode == "input"):
            return
        limit = self.settings.limit if self.settings else None
        if (
            self._servers_copy not in (None, (excerpt.uid, excerpt.head.changed_version))
            or excerpt.head.redactions
            or (limit is not None and limit < excerpt.head.count)
            or await self._budget_hides_items(core, excerpt)
        ):
            raise ConflictError(
                "The server's copy of the conversation differs from the stored one. "
                + ('Compact with "compaction_mode": "input".' if call else _MODE_IS_HIDDEN)
            )

    async def _budget_hides_items(self, core: SessionCore, excerpt: Excerpt) -> bool:
        if self._budget.max_tokens is None:
            return False
        return len(await self._budget.window(core, None, 0)) < excerpt.head.count

    async def _check_coverage(
        self, core: SessionCore, call: WrappersCall | None, excerpt: Excerpt
    ) -> None:
        """Behind a proxy, the wrapper by hand summarises the budget's window and replaces all."""
        by_hand = not (call.automatic if call else in_a_run())
        if by_hand and await self._budget_hides_items(core, excerpt):
            raise ConflictError(
                "The summary may lack the items that max_tokens hides, so it was not stored. "
                "Give OpenAIResponsesCompactionSession the Turnlog session itself."
            )

    async def _check_replacement(self, core: SessionCore, call: WrappersCall | None) -> Excerpt:
        """Behind a proxy, this may be the first that we hear of the wrapper's summary."""
        checked, self._checked = self._checked, None
        excerpt = await core.read(lambda log: read_newest(log, None))
        if checked is None:
            if call or excerpt.head.redactions:
                await self._check_servers_copy(core, call, excerpt)
            await self._check_coverage(core, call, excerpt)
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

    async def check_clear(self, core: SessionCore) -> None:
        """Behind a proxy the wrapper misses our hooks, and clears the list to add its summary."""
        suspected, self._may_be_replaced = self._may_be_replaced, False
        if _is_supported():
            call = private.wrappers_call()
            if call.mode if call else suspected:
                self.before_hook(call)
                await self._check_replacement(core, call)
        elif suspected and sdk_is_loaded():
            private.SDKS_WRAPPER.require()

    async def replace_items(self, call: WrappersCall | None, items: list[Any]) -> bool:
        """A manual compaction. It raises rather than return False, which would bring a clear."""
        hooks, excerpt = _last_excerpt.get() or (None, None)
        if hooks is not self or excerpt is None or self._checked is None:
            excerpt = await self._check_replacement(self._core, call)
        self._checked, self._may_be_replaced = None, False
        await self._replace(excerpt, items)
        return True

    async def snapshot(self, call: WrappersCall | None, limit: int, **options: object) -> object:
        """An automatic compaction, which replaces the newest items."""
        excerpt = await self._core.read(lambda log: read_newest(log, limit))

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
        encoded = await self._core.encode_summary(summary)
        terms = self._core.own_terms()
        await self._core.write(lambda log: summarize(log, terms, excerpt, encoded, {}))


def _summarised_these(call: WrappersCall | None, items: list[Any]) -> bool:
    """Whether the wrapper's summary is of the list's newest items, and not of its own old copy."""
    if call is None or call.items is None:
        return False
    if private.are_encrypted(items):  # EncryptedSession turns the wrapper's cache off.
        return True
    return not call.items or private.for_the_api(items)[-len(call.items) :] == call.items


def _is_supported() -> bool:
    """Whether an SDK is loaded whose wrapper we can serve. If another's is calling, this raises.

    That wrapper may miss our hooks, so it is stopped at its first read, before it uploads anything.
    """
    if not sdk_is_loaded():
        return False
    if not private.SDKS_WRAPPER.missing:
        return True
    wrapper = getattr(sys.modules["agents"], "OpenAIResponsesCompactionSession", None)
    if wrapper is not None and is_called_from(wrapper.__module__):
        private.SDKS_WRAPPER.require()
    return False
