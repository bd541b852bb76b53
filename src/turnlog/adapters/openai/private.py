"""Every use of the Agents SDK's private names, which may change in any of its releases.

Each name is declared under the feature that relies on it, and that feature refuses to work if the
installed SDK lacks the name. To use another, add a line to its feature. The tests then rename it.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakValueDictionary

from turnlog.adapters.openai.features import (
    Defined,
    Feature,
    Frame,
    Used,
    caught_by_caller,
    locals_in_tracebacks,
    locals_of,
    locals_of_caller,
)
from turnlog.items.parts import plain_text

if TYPE_CHECKING:
    from agents import Agent, Model, ModelProvider, RunConfig, RunState, ToolApprovalItem
    from openai import AsyncOpenAI

_CLIENTS = "agents.models._openai_shared"
_DISPATCH = "agents.models._run_context"
_ITEMS = "agents.run_internal.items"
_PROVIDERS = "agents.run_internal.model_provider_lifecycle"
_TURNS = "agents.run_internal.turn_preparation"
_LOOP = "agents.run_internal.run_loop"
_SAVING = "agents.run_internal.session_persistence"
_SESSION = "agents.memory.session"
_TOOLS = "agents.run_internal.tool_execution"
_WRAPPER = "agents.memory.openai_responses_compaction_session"

_WHAT_THE_MODEL_SAW = (
    Used(_SAVING, "_session_compaction_model_exchange"),
    Defined(_ITEMS, "digest_input_item"),
    Defined(_ITEMS, "apply_reasoning_item_id_policy"),
)
COMPACTOR = Feature(
    "A session's compactor",
    *_WHAT_THE_MODEL_SAW,
    Used(_SAVING, "_session_compaction_is_automatic"),
    Used(_SAVING, "_session_compaction_completed"),
    Frame(_SAVING, "save_result_to_session", ("session", "compaction_wrapper")),
    Frame(_SAVING, "save_result_to_session", ("response_id", "has_local_tool_outputs")),
    Frame(_SAVING, "resume_pending_session_write", ("session", "wrapper", "pending")),
    Used(_SAVING, "response_id", "resume_pending_session_write"),
    Used(_SAVING, "has_local_tool_outputs", "resume_pending_session_write"),
    Defined(_ITEMS, "deduplicate_input_items_preferring_latest"),
    Used("agents.extensions.memory.encrypt_session", "__enc__"),
)
OPENAI_COMPACTOR = Feature(
    "OpenAICompactor",
    *COMPACTOR.names,
    Defined(_ITEMS, "normalize_input_items_for_api"),
    Defined(_WRAPPER, "_normalize_compaction_output_items"),
    Defined(_WRAPPER, "_strip_orphaned_assistant_ids"),
    Defined("agents.usage", "_response_usage_to_usage"),
    Defined(_CLIENTS, "get_default_openai_client"),
    Defined(_CLIENTS, "get_default_openai_key"),
)
SDKS_WRAPPER = Feature(
    "OpenAIResponsesCompactionSession over a Turnlog session",
    *_WHAT_THE_MODEL_SAW,
    Used(_WRAPPER, "_read_compaction_items"),
    Used(_WRAPPER, "_atomic_replace_items"),
    Used(_WRAPPER, "_get_compaction_snapshot"),
    Defined(_SESSION, "_CompactionSnapshot"),
    Frame(_WRAPPER, "_run_compaction_locked", ("resolved_mode", "is_automatic")),
    Frame(_WRAPPER, "_run_compaction_locked", ("wrapper", "session_items")),
    Frame(_WRAPPER, "_defer_compaction"),
    Frame(_WRAPPER, "_restore_underlying_session_items"),
    Defined(_ITEMS, "normalize_input_items_for_api"),
    Defined(_SESSION, "_current_history_window"),
    Defined(_SESSION, "_HistoryWindow.reader"),
    Defined(_SESSION, "_HistoryWindow.limit"),
)
RUNNER = Feature(
    "turnlog.Runner",
    Frame(_TURNS, "get_model", ("agent", "run_config")),
    Frame(_LOOP, "get_new_response", ("session", "run_config", "public_agent")),
    Frame(_LOOP, "run_single_turn_streamed", ("session", "run_config", "public_agent")),
    Defined("agents.usage", "_span_usage_scopes"),
    Frame("agents.tool", "_on_handled_error", ("function_tool", "error", "context")),
    Defined(_PROVIDERS, "_normalize_run_config_for_runner"),
    Defined(_PROVIDERS, "_close_runner_owned_model_provider"),
    Defined("agents.run", "AgentRunner"),
    Defined("agents.lifecycle", "RunHooksBase"),
    Defined("agents.models.openai_responses", "Converter"),
    Used("agents.result", "_check_errors"),
    Used("agents.result", "_stored_exception"),
    Used("agents.run_state", "_find_nested_approval_state"),
    Used("agents.run_state", "_context"),
    Used("agents.agent", "_agent_instance"),
    Used("agents.models.openai_responses", "_client"),
    Defined(_DISPATCH, "take_model_dispatch"),
    Defined(_DISPATCH, "defer_model_dispatch"),
    Defined("agents.models._persistent_reasoning", "configure_request"),
    Used("agents.items", "_ordered_output"),
    Frame("agents.models.openai_responses", "_fetch_response", ("response",)),
    Used("agents.models.openai_responses", "_prompt_owns_model"),
    Defined("agents.models.fake_id", "FAKE_RESPONSES_ID"),
    Defined("agents.tool", "_DEFAULT_FAILURE_HANDLED_ATTR"),
    Defined("agents.mcp._compat", "result_is_error"),
    Frame("agents.mcp.util", "invoke_mcp_tool", ("context", "result", "tool_output")),
    Frame("agents.run_internal.tool_actions", "execute", ("action",)),
    Frame(_TOOLS, "_invoke_tool_and_run_post_invoke", ("real_result", "output_guardrail_result")),
    Frame(_TOOLS, "_run_single_tool", ("self", "tool_context", "result", "e")),
    Used(_TOOLS, "tool_input_guardrail_results"),
    Used(_TOOLS, "tool_output_guardrail_results"),
    Frame(_TOOLS, "_execute_tool_output_guardrails", ("real_result",)),
    Defined(_DISPATCH, "get_model_run_owner"),
    Used(_TOOLS, "is_rejection"),
    Frame(_LOOP, "check", ("guard_input",)),
    Frame(_LOOP, "check_pending_input", ("pending",)),
)
# Nothing requires these. Without the first a run is slower. Without the last, redacting one call of
# an agent destroys the records of its parallel calls too. Without the others a run with a limit
# compacts only what the model saw, or goes by that limit and not by `max_tokens`.
HINTS = Feature(
    "Hints",
    Frame(_SESSION, "is_openai_responses_compaction_aware_session"),
    Frame("agents.run", "_run_impl", ("run_config", "starting_agent")),
    Frame(_LOOP, "start_streaming", ("run_config", "starting_agent")),
    Used("agents.handoffs", "_agent_ref"),
    Frame(_SAVING, "prepare_input_with_session", ("resolved_settings",)),
    Frame(_LOOP, "get_new_response", ("context_wrapper",)),
)
# Nor these. Without them, a mask makes the SDK refuse to take back or to resume a write, and the
# SDK's own Runner may go on from a RunState with text that has been destroyed.
COMPARISONS = Feature(
    "Comparisons",
    Frame(_SAVING, "rewind_session_items", ("items",)),
    Frame(_SAVING, "resume_pending_session_write", ("pending", "run_state")),
)

# What the SDK's wrapper looks for on a session, and the function that looks for `run_compaction`.
READ_HOOK = "_read_compaction_items"
REPLACE_HOOK = "_atomic_replace_items"
SNAPSHOT_HOOK = "_get_compaction_snapshot"
ASKS_FOR_RUN_COMPACTION = "is_openai_responses_compaction_aware_session"

Exchange = tuple[Sequence[str], Any]  # digests of a model call's items, and the reasoning id policy


class WrappersCall(NamedTuple):
    """What `OpenAIResponsesCompactionSession` is doing."""

    mode: str | None  # None while it decides whether to compact later, or undoes a failure
    automatic: bool = True
    exchange: Exchange | None = None
    items: list[Any] | None = None  # what it has summarised, once it has


def wrappers_call() -> WrappersCall | None:
    harmless = "_defer_compaction", "_restore_underlying_session_items"
    for function, names in locals_of("_run_compaction_locked", *harmless):
        if function in harmless:
            return WrappersCall(None)
        if "resolved_mode" in names and "is_automatic" in names:
            exchange = last_exchange(names.get("wrapper"))
            mode, automatic = names["resolved_mode"], names["is_automatic"]
            return WrappersCall(mode, automatic, exchange, names.get("session_items"))
    return None


def snapshot(items: list[Any], complete: bool, replace_suffix: Any) -> object:
    from agents.memory.session import _CompactionSnapshot

    return _CompactionSnapshot(items, complete, replace_suffix)


def report_window(reader: object, limit: int | None) -> None:
    """Tells the Runner of a limit behind a wrapper, so that it drops orphaned tool outputs."""
    from agents.memory.session import _current_history_window

    window = _current_history_window.get()
    if window is not None and window.reader == reader:
        window.reader, window.limit = None, limit


def is_reading_for_the_model(limit: int) -> bool:
    """True if the Runner is reading a run's history, and `limit` is that of its settings."""
    calls = locals_of("prepare_input_with_session")
    return any(
        getattr(names.get("resolved_settings"), "limit", None) == limit for _, names in calls
    )


def is_beginning_a_run() -> bool:
    """True if the Runner is reading the history that a new run begins with."""
    return any(locals_of("prepare_input_with_session"))


def items_looked_for() -> list[Any]:
    """Returns the items that the Runner has stored and is reading in order to find, if any."""
    for function, names in locals_of("rewind_session_items", "resume_pending_session_write"):
        write = names if function == "rewind_session_items" else names.get("pending") or {}
        return list(write.get("items", ()))
    return []


def resumed_state() -> Any:
    """Returns the RunState of a resumed run, if the Runner is storing what that did first."""
    writes = locals_of("resume_pending_session_write")
    return next((names.get("run_state") for _, names in writes), None)


class RunnersWrite(NamedTuple):
    """The write that the Runner is making."""

    session: object
    wrapper: Any
    ends_a_response: bool  # It has a response id, and no tool's output.
    resumable: bool


def runners_write() -> RunnersWrite | None:
    for function, names in locals_of("save_result_to_session", "resume_pending_session_write"):
        resumable = function == "resume_pending_session_write"
        write = names.get("pending", {}) if resumable else names
        if "session" not in names or not {"response_id", "has_local_tool_outputs"} <= write.keys():
            break
        wrapper = names.get("wrapper" if resumable else "compaction_wrapper")
        ends_a_response = bool(write["response_id"]) and not write["has_local_tool_outputs"]
        return RunnersWrite(names["session"], wrapper, ends_a_response, resumable)
    return None


def runs_setup() -> tuple[RunConfig, Agent[Any]] | None:
    """Returns the run's configuration, and its first agent."""
    from agents import Agent, RunConfig

    for _, names in locals_of():
        config, start = names.get("run_config"), names.get("starting_agent")
        if isinstance(config, RunConfig) and isinstance(start, Agent):
            return config, start
    return None


def target_of(handoff: object) -> object:
    """Returns the agent that a handoff leads to, or the handoff itself if it does not tell."""
    reference = getattr(handoff, "_agent_ref", None)
    return reference() if reference else handoff


def last_exchange(wrapper: object) -> Exchange | None:
    return getattr(wrapper, "_session_compaction_model_exchange", None)


def is_flagged_automatic(wrapper: object) -> bool:
    return getattr(wrapper, "_session_compaction_is_automatic", False)


def mark_compacted(wrapper: Any) -> None:
    if wrapper is not None:
        wrapper._session_compaction_completed = True


def are_encrypted(items: Sequence[Any]) -> bool:
    """True if the SDK's EncryptedSession stored them."""
    return any("__enc__" in item for item in items)


def digests_of(item: Any, policy: Any) -> Iterator[str | None]:
    """Yields an item's digests in an exchange: as it is stored, and as a policy would send it."""
    from agents.run_internal.items import apply_reasoning_item_id_policy, digest_input_item

    yield digest_input_item(item)
    if policy:
        yield digest_input_item(apply_reasoning_item_id_policy([item], policy)[0])


def without_repeats(items: list[Any]) -> list[Any]:
    from agents.run_internal.items import deduplicate_input_items_preferring_latest

    return deduplicate_input_items_preferring_latest(items)


def for_the_api(items: list[Any]) -> list[Any]:
    from agents.run_internal.items import normalize_input_items_for_api

    return normalize_input_items_for_api(items)


def cleaned_summary(output: list[Any]) -> list[Any]:
    from agents.memory.openai_responses_compaction_session import (
        _normalize_compaction_output_items,
        _strip_orphaned_assistant_ids,
    )

    return _strip_orphaned_assistant_ids(_normalize_compaction_output_items(output))


def add_usage(wrapper: Any, usage: object) -> None:
    from agents.usage import _response_usage_to_usage

    wrapper.usage.add(_response_usage_to_usage(usage))


def default_client() -> AsyncOpenAI | None:
    from agents.models._openai_shared import get_default_openai_client

    return get_default_openai_client()


def default_key() -> str | None:
    from agents.models._openai_shared import get_default_openai_key

    return get_default_openai_key()


def agent_in_need_of_a_model() -> Agent[Any] | None:
    """Returns the agent that the SDK's `get_model` picks for, if that has called our caller."""
    names = locals_of_caller(_TURNS, "get_model", depth=2)
    return names["agent"] if names else None


def picked_model(agent: Agent[Any], config: RunConfig) -> Model:
    from agents.run_internal.turn_preparation import get_model

    return get_model(agent, config)


def pass_on_dispatch(proxy: object, model: Model) -> None:
    """Gives the model the callback that the SDK left for its proxy, to hear when a request goes."""
    from agents.models._run_context import defer_model_dispatch, take_model_dispatch

    if callback := take_model_dispatch(proxy):
        defer_model_dispatch(model, callback)


def add_implied_tools(tools: list[Any], settings: Any, input: Any) -> None:
    """Adds the hosted clock that the Responses model adds for persistent reasoning."""
    from agents import UserError
    from agents.models._persistent_reasoning import configure_request

    with suppress(UserError):  # The model raises it too, and that is recorded.
        configure_request(settings, None, input, tools, set())


def whole_output(response: Any) -> list[Any]:
    """Returns the output with the provider's configuration updates, which `output` leaves out."""
    return list(response._ordered_output())


def context_of_the_turn() -> Any:
    """Returns the context of the SDK's innermost run. That of an agent as a tool has its call."""
    contexts = (names["context_wrapper"] for _, names in locals_of() if "context_wrapper" in names)
    return next(contexts, None)


def is_model_left_to_the_prompt(model: object, prompt: object) -> bool:
    owns = getattr(model, "_prompt_owns_model", None)
    return bool(owns and owns(prompt))


def real_id(response_id: str | None) -> str | None:
    """Returns None for the id that the SDK makes up for an answer of another API."""
    from agents.models.fake_id import FAKE_RESPONSES_ID

    return None if response_id == FAKE_RESPONSES_ID else response_id


def overheard(model: Model, heard: list[Any]) -> Model:
    """Returns the same model, which adds the provider's own answer to `heard`.

    The SDK drops that answer's model, and from other APIs its id.
    """
    if not hasattr(type(model), "_fetch_response"):
        return model
    twin: Any = object.__new__(_overhearing_class(type(model)))
    twin.__dict__, twin.turnlog_heard = vars(model), heard
    return twin  # type: ignore[no-any-return]


def refused_answer(error: BaseException) -> list[Any]:
    """Returns a list with the provider's answer, if the SDK took that for a failure."""
    fetches = locals_in_tracebacks([error], "_fetch_response")
    return [names["response"] for _, names in fetches if "response" in names]


@cache
def _overhearing_class(base: Any) -> type:
    # An override would change what the SDK does, as it asks whether a class has one.
    def attribute(model: Any, name: str) -> Any:
        found = base.__getattribute__(model, name)

        async def fetch(*args: Any, **kwargs: Any) -> Any:
            model.turnlog_heard.append(answer := await found(*args, **kwargs))
            return answer

        return fetch if name == "_fetch_response" else found

    members = {"__slots__": ("turnlog_heard",), "__getattribute__": attribute}
    return type(base.__name__, (base,), members | {"__module__": base.__module__})


def watch_for_a_timeout(context: Any) -> None:
    """Lets `has_timed_out` tell. The SDK gives the model a text, and tells no hook."""
    context.__class__ = _timed_context_class(type(context))  # type: ignore[arg-type]
    context.turnlog_resets = 0


def has_timed_out(context: object) -> bool:
    """The SDK resets a flag before it invokes a tool, and again unless the tool times out."""
    return getattr(context, "turnlog_resets", None) == 1


@cache
def _timed_context_class(base: Any) -> type:
    from agents.tool import _DEFAULT_FAILURE_HANDLED_ATTR

    def set_attribute(context: Any, name: str, value: object) -> None:
        if name == _DEFAULT_FAILURE_HANDLED_ATTR and not value:
            context.turnlog_resets = getattr(context, "turnlog_resets", 0) + 1
        base.__setattr__(context, name, value)

    return type(base.__name__, (base,), {"__setattr__": set_attribute})


def call_that_is_starting() -> Any:
    """Returns the model's call of the tool that the SDK is about to run, if that is no function."""
    runs = (each for _, names in locals_of("execute") for each in names.values())
    return next((each.tool_call for each in runs if hasattr(each, "tool_call")), None)


def output_that_a_guardrail_replaced() -> list[Any]:
    """Returns a list with the tool's own output, if the SDK is ending a tool with another."""
    for _, names in locals_of("_invoke_tool_and_run_post_invoke"):
        return [names["real_result"]] * names["output_guardrail_result"].is_rejection
    return []


class FinishedCall(NamedTuple):
    """A call of a function tool that the SDK has dealt with."""

    context: Any
    outcome: object  # what the model is given, or the error that is raised
    input_checks: list[Any]  # the results of the guardrails of all the calls of that answer
    output_checks: list[Any]


def call_that_has_finished() -> FinishedCall | None:
    """Returns that call, if the SDK has called our caller just after it."""
    names = locals_of_caller(_TOOLS, "_run_single_tool", depth=2) or {}
    if "result" not in names and "e" not in names:
        return None
    calls, outcome = names["self"], names.get("e", names.get("result"))
    checks = calls.tool_input_guardrail_results, calls.tool_output_guardrail_results
    return FinishedCall(names["tool_context"], outcome, *checks)


def output_that_was_stopped(error: object) -> object:
    """Returns the tool's output for which a guardrail raised the error."""
    checks = locals_in_tracebacks([error], "_execute_tool_output_guardrails")
    return next((names["real_result"] for _, names in checks), None)


def is_within_a_model_call() -> bool:
    """True if the SDK is calling a model, also from a task in which its stack cannot be seen."""
    from agents.models._run_context import get_model_run_owner

    return get_model_run_owner() is not None


def later_input_that_was_checked(errors: Sequence[object]) -> list[Any] | None:
    """Returns the live input or the handoff's that a guardrail stopped. None for a run's first."""
    for function, names in locals_in_tracebacks(errors, "check", "check_pending_input"):
        found: list[Any] | None = names.get("guard_input" if function == "check" else "pending")
        return found
    return None


class Turn(NamedTuple):
    """The turn of a run that the SDK is at."""

    session: object
    config: RunConfig
    agent: str


def current_turn() -> Turn | None:
    for _, names in locals_of("get_new_response", "run_single_turn_streamed"):
        return Turn(names["session"], names["run_config"], names["public_agent"].name)
    return None


class _Listening(WeakValueDictionary[int, Any]):
    def __init__(self, tell: Callable[[], None]) -> None:
        super().__init__()
        self._tell = tell

    def get(self, key: int, default: Any = None) -> Any:
        self._tell()
        return super().get(key, default)


@contextmanager
def told_of_usage(tell: Callable[[], None]) -> Iterator[None]:
    """Calls `tell` whenever a run of the SDK within the block counts a model's usage.

    That includes runs that have none of our hooks or configuration.
    """
    from agents.usage import _span_usage_scopes

    token = _span_usage_scopes.set((*_span_usage_scopes.get(), _Listening(tell)))
    try:
        yield
    finally:
        _span_usage_scopes.reset(token)


def failure_for_the_model() -> tuple[Any, Any, object] | None:
    """Returns the tool unless it is an MCP server's, its own context if it has one, and its error.

    None unless the SDK has called our caller while it turns that error into the tool's output.
    """
    from agents import ApplyPatchTool, ComputerTool, CustomTool, ShellTool
    from agents.mcp._compat import result_is_error

    if names := locals_of_caller("agents.tool", "_on_handled_error", depth=2):
        return names["function_tool"], names["context"], names["error"]
    if (names := locals_of_caller("agents.mcp.util", "invoke_mcp_tool", depth=2)) and (
        "tool_output" in names and result_is_error(names["result"])
    ):
        return None, names["context"], plain_text(names["tool_output"])
    if caught := caught_by_caller("agents.run_internal.tool_actions", depth=2):
        error, values = caught
        for each in values:
            tool = getattr(each, "computer_tool", each)
            if isinstance(tool, ApplyPatchTool | ComputerTool | CustomTool | ShellTool):
                return tool, None, error
    return None


def run_config(given: Any) -> tuple[RunConfig, bool]:
    """Returns a RunConfig, and whether its model provider is this run's own to close."""
    from agents.run_internal.model_provider_lifecycle import _normalize_run_config_for_runner

    return _normalize_run_config_for_runner(given)


async def close_provider(provider: ModelProvider) -> None:
    from agents.run_internal.model_provider_lifecycle import _close_runner_owned_model_provider

    await _close_runner_owned_model_provider(provider)


def run_on_the_sdks_loop(run: Callable[[], Awaitable[Any]]) -> Any:
    """Runs on the loop that `run_sync` keeps for this thread, to which clients are tied."""
    from agents.run import AgentRunner

    class Delegating(AgentRunner):
        async def run(self, *args: Any, **kwargs: Any) -> Any:
            return await run()

    return Delegating().run_sync(None, "")  # type: ignore[arg-type]


def are_run_hooks(hooks: object) -> bool:
    from agents.lifecycle import RunHooksBase

    return isinstance(hooks, RunHooksBase)


def as_responses_tools(tools: list[Any], handoffs: list[Any], **options: Any) -> list[Any]:
    from agents.models.openai_responses import Converter

    return Converter.convert_tools(tools, handoffs, **options).tools


def streams_error(result: Any) -> BaseException | None:
    """Returns what the stream raises and its task does not, such as an input guardrail's error."""
    result._check_errors()
    error: BaseException | None = result._stored_exception
    return error


def decision(state: RunState[Any], waiting: ToolApprovalItem) -> bool | None:
    owner, item = state._find_nested_approval_state(waiting) or (state, waiting)
    assert owner._context
    return owner._context.get_approval_status(
        item.tool_name or "",
        item.call_id or "",
        tool_namespace=item.tool_namespace,
        existing_pending=item,
    )


def agent_behind(tool: object) -> str | None:
    agent: Agent[Any] | None = getattr(tool, "_agent_instance", None)
    return agent.name if agent else None


def client_of(model: object) -> object:
    """Returns what has the model's `base_url` and `api_key`."""
    return getattr(model, "_client", None) or model
