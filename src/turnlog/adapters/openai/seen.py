"""What can be told of the run that is storing items, and of what its model saw.

If we cannot tell what the model saw, we compact as little as possible.
"""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from turnlog.adapters.openai import private
from turnlog.adapters.openai.private import Exchange
from turnlog.sessions.budget import Budget
from turnlog.sessions.handle import SessionHandle

if TYPE_CHECKING:
    from agents import SessionSettings


logger = logging.getLogger("turnlog")


class _Warnings(set[str]):
    """Those that a store has given. Applications make a new session for each request."""


def warn_once(handle: SessionHandle, message: str) -> None:
    """Logs a warning about something that cannot be told, once for each store."""
    if message not in (given := handle.per_store(_Warnings)):
        given.add(message)
        logger.warning("%s", message)


class Caller(NamedTuple):
    session: object  # the object that the SDK was given
    handle: SessionHandle
    settings: SessionSettings | None
    budget: Budget


class SeenRun(NamedTuple):
    """The run that is storing items. A field is None if it cannot be told."""

    wrapper: Any
    exchange: Exchange | None  # its last model call
    will_ask: bool | None = None  # whether it calls `run_compaction` after this write
    can_ask: bool | None = None  # whether its session has `run_compaction`
    resumable: bool | None = None  # whether a resumed run may look for this write
    under_the_sdks_wrapper: bool = False
    may_filter: bool = True
    has_a_limit: bool | None = None


def current_run(caller: Caller, wrapper: object) -> SeenRun:
    from agents import OpenAIResponsesCompactionSession

    write = private.runners_write()
    if write is None:
        return SeenRun(wrapper, private.last_exchange(wrapper))
    wrapper = wrapper or write.wrapper
    can_ask = callable(getattr(write.session, "run_compaction", None))
    may_filter, has_a_limit = _filter_and_limit(caller)
    return SeenRun(
        wrapper,
        private.last_exchange(wrapper),
        will_ask=can_ask and write.ends_a_response,
        can_ask=can_ask,
        resumable=write.resumable,
        under_the_sdks_wrapper=isinstance(write.session, OpenAIResponsesCompactionSession),
        may_filter=may_filter or write.session is not caller.session,  # A proxy can hide items too.
        has_a_limit=has_a_limit,
    )


def saved_form(state: Any) -> dict[str, Any]:
    """Returns a RunState as JSON, without its context, and with its input as a list of items."""
    saved: dict[str, Any] = state.to_json(context_serializer=lambda _: {})
    if isinstance(given := saved["original_input"], str):
        saved["original_input"] = [{"role": "user", "content": given}]
    return saved


def conversation_in(state: Any) -> list[Any]:
    """Returns a RunState's own copy of the conversation."""
    saved = saved_form(state)
    return [*saved["original_input"], *(each["raw_item"] for each in saved["generated_items"])]


def is_automatic(args: Mapping[str, Any], wrapper: object) -> bool:
    """True if the Runner is calling. A proxy can lose its flag, so its arguments count too."""
    as_the_runners = args.keys() - {"store"} == {"response_id", "force"} and not args["force"]
    return private.is_flagged_automatic(wrapper) or as_the_runners


def is_behind_a_proxy(run: SeenRun, last_added: dict[str, Any]) -> bool:
    """True if a proxy is why a run shows no model call. It may also be yet to make one."""
    if run.can_ask is not None:
        return not run.can_ask
    return in_a_run() and (run.wrapper is None or last_added.get("role") == "assistant")


def in_a_run() -> bool:
    """True within a run. It goes by spans, which follow a call into another task."""
    from agents.tracing import get_current_span

    span = get_current_span()
    return span is not None and span.span_data.type in ("task", "agent", "turn")


def note_try(run: SeenRun, uid: bytes, turn_id: int) -> None:
    """Notes a compaction on the run, as a session can serve several runs at once."""
    vars(run.wrapper).setdefault("_turnlog_compactions", {})[uid] = run.exchange, turn_id


def has_tried(run: SeenRun, uid: bytes, turn_id: int) -> bool:
    """True if the run has had its compaction for this model call or this turn."""
    exchange, tried = getattr(run.wrapper, "_turnlog_compactions", {}).get(uid, (None, None))
    return exchange is run.exchange or tried == turn_id


def seen_by_model(
    exchange: Exchange | None,
    items: Sequence[Any],
    skip: Collection[int],
    originals: Sequence[Any] = (),
) -> tuple[int, bool]:
    """Returns the index from which the model saw every item, and whether it saw just these.

    It may have seen some of them before the mask did, as `originals`.
    """
    digests, policy = exchange or ((), None)
    remaining, is_as_stored = reversed(digests), True
    for index in reversed(range(len(items))):
        item = items[index]
        forms = set(private.digests_of(item, policy if item.get("type") == "reasoning" else None))
        if originals and originals[index] is not item:
            forms.update(private.digests_of(originals[index], policy))
            is_as_stored = False
        if index not in skip and not any(digest in forms for digest in remaining):
            return index + 1, False
    return 0, is_as_stored and not skip and len(digests) == len(items)


def is_the_models_answer(exchange: Exchange | None, item: Any) -> bool:
    digests, policy = exchange or ((), None)
    return seen_by_model((digests[-1:], policy), [item], ())[1]


def hid_nothing_on_purpose(run: SeenRun, items: list[Any]) -> bool:
    """True if a limit, or ids that repeat, explain the items that the model did not see."""
    if run.may_filter:
        return False
    return run.has_a_limit or len(private.without_repeats(items)) < len(items)


def _filter_and_limit(caller: Caller) -> tuple[bool, bool | None]:
    """Tells from the run's setup whether it may have a filter, and whether it has a limit."""
    setup = private.runs_setup()
    if setup is None:
        return True, None
    config, start = setup
    limits = [each.limit for each in (caller.settings, config.session_settings) if each]
    limits.append(caller.budget.max_tokens)
    filters = [
        config.call_model_input_filter,
        config.session_input_callback,
        config.handoff_input_filter,
        config.nest_handoff_history,
        *_handoff_filters([start]),
    ]
    return any(filters), any(limit is not None for limit in limits)


def _handoff_filters(agents: list[Any]) -> Iterator[object]:
    for agent in agents:  # It grows, to all the agents that handoffs reach.
        for handoff in agent.handoffs:
            yield getattr(handoff, "input_filter", None)
            yield getattr(handoff, "nest_handoff_history", None)
            following = private.target_of(handoff)
            if not hasattr(following, "handoffs"):
                yield True  # It leads somewhere unknown.
            elif not any(following is known for known in agents):
                agents.append(following)
