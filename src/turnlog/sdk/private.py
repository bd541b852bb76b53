"""Every use of the Agents SDK's private names, which may change in any of its releases.

Where evidence is missing, native compaction uploads and discards the least. The check of the
wrapper's mode cannot do so without failing runs, so only its tests show if the SDK has changed.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeVar, cast

from turnlog.errors import ConflictError
from turnlog.handle import Handle
from turnlog.history.reading import Reading, read_newest, summarize

if TYPE_CHECKING:
    from agents import SessionSettings
    from openai import AsyncOpenAI

F = TypeVar("F", bound=Callable[..., Any])

_last_reading: ContextVar[tuple[Handle, Reading] | None] = ContextVar("reading", default=None)


class WrapperHooks(Handle):
    """What `OpenAIResponsesCompactionSession` looks for. Without it, it clears and then adds."""

    _after_last_response: tuple[bytes, int] | None = None  # the uid, and the list's last change

    async def _read_compaction_items(self, limit: int | None) -> tuple[list[Any], bool]:
        """The stored list, whatever the settings' limit. Having this turns the SDK's cache off."""
        reading = await self._read(partial(read_newest, limit))
        self._check_servers_copy(reading)
        # The SDK asks for a replacement in this same context, once its request has returned.
        _last_reading.set(
            (self, Reading(reading.uid, reading.head, reading.start, reading.ids, []))
        )
        return reading.items, reading.start == 0

    def _check_servers_copy(self, reading: Reading) -> None:
        """Called by hand, the wrapper has the server summarise a copy that may be out of date."""
        names = next(_locals_of("_run_compaction_locked"), None)
        state = reading.uid, reading.head.changed_version
        if names is None:  # It is only deciding whether to compact later.
            return
        if names.get("is_automatic"):
            self._after_last_response = state
        elif names.get("resolved_mode") != "input":
            limit = self._settings.limit if self._settings else None
            if (
                self._after_last_response not in (None, state)
                or reading.head.redactions
                or (limit is not None and limit < reading.head.count)
            ):
                raise ConflictError(
                    "The server's copy of the conversation differs from the stored one. "
                    'Compact with "compaction_mode": "input".'
                )

    async def _atomic_replace_items(self, items: list[Any]) -> bool:
        """A manual compaction. It raises rather than return False, which would bring a clear."""
        handle, reading = _last_reading.get() or (None, None)
        if handle is not self or reading is None:
            reading = await self._read(partial(read_newest, None))
        await self._replace(reading, items)
        return True

    async def _get_compaction_snapshot(self, limit: int, *, prune_prefix: object = None) -> Any:
        from agents.memory.session import _CompactionSnapshot

        reading = await self._read(partial(read_newest, limit))

        async def replace_suffix(start: int, output: list[Any]) -> bool:
            if not output:
                return False
            try:
                await self._replace(reading.part(start), output)
            except ConflictError:
                return False
            return True

        return _CompactionSnapshot(reading.items, reading.start == 0, replace_suffix)

    async def _replace(self, reading: Reading, summary: list[Any]) -> None:
        encoded = await self._encoded_summary(summary)
        await self._write(partial(summarize, self._terms(), reading, encoded, {}))


def report_window(reader: object, limit: int | None) -> None:
    """Tells the Runner of a limit behind a wrapper, so that it drops orphaned tool outputs."""
    variable = getattr(sys.modules.get("agents.memory.session"), "_current_history_window", None)
    window = variable.get() if variable else None
    if window is not None and window.reader == reader:
        window.reader, window.limit = None, limit


def hidden_without_a_compactor(method: F) -> F:
    """The Runner hashes the whole history for each model call if it finds `run_compaction`."""

    class Descriptor:
        def __get__(self, session: Any, owner: type) -> Any:
            if session is not None and session._compaction is None:
                asker = sys._getframe(1).f_code.co_name
                if asker == "is_openai_responses_compaction_aware_session":
                    return None
            return method.__get__(session, owner)

    return cast(F, Descriptor())


def is_automatic(wrapper: object) -> bool:
    """Whether the Runner itself is calling. Without its flag, any call within a run counts."""
    return wrapper is not None and getattr(
        wrapper, "_session_compaction_is_automatic", any(_run_configs())
    )


def mark_compacted(wrapper: Any) -> None:
    if wrapper is not None:
        wrapper._session_compaction_completed = True


def seen_by_model(wrapper: object, items: Sequence[Any], skip: Collection[int]) -> tuple[int, bool]:
    """The index from which the model saw every item, and whether it saw just these items."""
    from agents.run_internal.items import apply_reasoning_item_id_policy, digest_input_item

    digests, policy = getattr(wrapper, "_session_compaction_model_exchange", ((), None))
    remaining = reversed(digests)
    for index in reversed(range(len(items))):
        forms = {digest_input_item(items[index])}
        if policy and items[index].get("type") == "reasoning":
            forms.add(digest_input_item(apply_reasoning_item_id_policy([items[index]], policy)[0]))
        if index not in skip and not any(digest in forms for digest in remaining):
            return index + 1, False
    return 0, not skip and len(digests) == len(items)


def only_a_limit_hides_items(settings: SessionSettings | None) -> bool:
    """A filter never sees what a limit cut off, so only the run's setup shows if there is one."""
    for config, agents in _run_configs():
        limits = [each.limit for each in (settings, config.session_settings) if each]
        filters = [
            config.call_model_input_filter,
            config.session_input_callback,
            config.handoff_input_filter,
            config.nest_handoff_history,
            *_handoff_filters(agents),
        ]
        return any(limit is not None for limit in limits) and not any(filters)
    return False


def _run_configs() -> Iterator[tuple[Any, list[Any]]]:
    """The configuration and the first agent of the run that this call is part of."""
    from agents import Agent, RunConfig

    for names in _locals_of():
        config, start = names.get("run_config"), names.get("starting_agent")
        if isinstance(config, RunConfig) and isinstance(start, Agent):
            yield config, [start]


def _locals_of(function: str | None = None) -> Iterator[Mapping[str, Any]]:
    """The variables of the SDK's functions that are waiting for this call, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame:
        in_sdk = frame.f_globals.get("__name__", "").startswith("agents.")
        if in_sdk and function in (None, frame.f_code.co_name):
            yield frame.f_locals
        frame = frame.f_back


def _handoff_filters(agents: list[Any]) -> Iterator[object]:
    for agent in agents:  # It grows, to all the agents that handoffs reach.
        for handoff in agent.handoffs:
            yield getattr(handoff, "input_filter", None)
            yield getattr(handoff, "nest_handoff_history", None)
            reference = getattr(handoff, "_agent_ref", None)
            following = reference() if reference else handoff
            if not hasattr(following, "handoffs"):
                yield True  # It leads somewhere unknown.
            elif not any(following is known for known in agents):
                agents.append(following)


def for_the_api(items: list[Any]) -> list[Any]:
    from agents.run_internal.items import normalize_input_items_for_api

    return normalize_input_items_for_api(items)


def cleaned_summary(output: list[Any]) -> list[Any]:
    from agents.memory import openai_responses_compaction_session as sdk

    return sdk._strip_orphaned_assistant_ids(sdk._normalize_compaction_output_items(output))


def add_usage(wrapper: Any, usage: object) -> None:
    from agents.usage import _response_usage_to_usage

    wrapper.usage.add(_response_usage_to_usage(usage))


def default_client() -> AsyncOpenAI | None:
    from agents.models._openai_shared import get_default_openai_client

    return get_default_openai_client()


def default_key() -> str | None:
    from agents.models._openai_shared import get_default_openai_key

    return get_default_openai_key()
