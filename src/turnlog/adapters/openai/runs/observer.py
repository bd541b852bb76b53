"""Turns what the SDK tells of a run into its records."""

from __future__ import annotations

import asyncio
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from agents import (
    Agent,
    FunctionTool,
    InputGuardrailTripwireTriggered,
    OpenAIResponsesCompactionSession,
    OutputGuardrailTripwireTriggered,
    RunHooks,
    ToolInputGuardrailTripwireTriggered,
    ToolOutputGuardrailTripwireTriggered,
)
from msgspec.structs import replace
from pydantic_core import to_jsonable_python

from turnlog.adapters.openai import private
from turnlog.adapters.openai.runs.credentials import Credentials
from turnlog.adapters.openai.runs.models import RecordedModel
from turnlog.adapters.openai.runs.replay import remember
from turnlog.adapters.openai.runs.requests import ModelArguments, address_of, describe
from turnlog.sessions.handle import SessionHandle
from turnlog.sessions.recorder import Claim, ModelReply, Recorder, StepKind, active_observers
from turnlog.sessions.runs.reading import Pause, StartedTool
from turnlog.sessions.runs.resuming import Resumption

_TOOL_RESULTS = "tool_input_guardrail_results", "tool_output_guardrail_results"
_LONGEST_ERROR = 10_000
_UNSEEN = "This agent has a run_config of its own, so its model calls were not recorded."
_FOREIGN = "This agent has a session of its own, so its input and output are not recorded here."


class RunOptions(NamedTuple):
    """The arguments that `turnlog.Runner` takes beyond those of the SDK's."""

    actor: str | None
    wait: float
    claim: Claim


class Observer:
    """One run, with the runs that are nested in it."""

    def __init__(
        self, handle: SessionHandle, agent: str, options: RunOptions, resuming: Resumption | None
    ) -> None:
        self.recorder = Recorder(
            handle,
            agent,
            actor=options.actor,
            claim=options.claim,
            wait=options.wait,
            resuming=resuming and resuming._replace(on_resume=self._go_on_from),
            observer=self,
        )
        self.results_before_pause = [0, 0]  # of the tools' guardrails
        self.credentials = Credentials()
        self.failure: Exception | None = None  # of a record that had to be written
        self.calls: Counter[str] = Counter()  # that were recorded, by agent
        self._running: dict[object, StartedTool] = {}
        self._agents_run_by: dict[object, str | None] = {}
        self._had_calls: set[object] = set()
        self._guarded: dict[int, list[Any]] = {}  # tool calls that await a guardrail, by its id
        self._foreign: dict[int, list[object]] = {}  # calls on another session, with their tools
        self._tools: dict[int, list[Any]] = {}  # of calls that have no answer yet

    async def asking(self, model: RecordedModel, request: ModelArguments, streamed: bool) -> int:
        """Records a request that is about to be sent, and returns the call's id."""
        name, address = model.agent.name, address_of(model.real, self.credentials, model.named)
        described = describe(request, name, address, self.credentials)
        remember(self.recorder.handle, address, model.real)
        within = self._tool_calls_around(model)
        self._had_calls.update(within)
        if is_foreign := not self._is_its_session(model.session):
            described = replace(described, input=[], partial=_FOREIGN)
        call = await self.recorder.call(replace(described, streamed=streamed, within=within))
        if is_foreign:
            self._foreign[call] = within
        self.calls[name] += 1
        self._tools[call] = request.tools
        return call

    def answered(self, call: int, reply: ModelReply, error: object = None) -> None:
        if call in self._foreign:  # The answer goes into that session, and an error may quote it.
            reply = replace(reply, output=None)
            error = type(error).__name__ if isinstance(error, Exception) else error and "It failed."
        self.recorder.reply(call, replace(reply, error=self.explain(error)))
        for tool in self._tools.pop(call):
            for guardrail in getattr(tool, "tool_input_guardrails", None) or ():
                calls = [each for each in reply.output or () if each.get("name") == tool.name]
                self._guarded.setdefault(id(guardrail), []).extend(calls)

    async def tool_starts(self, context: Any, agent: Agent[Any], tool: Any) -> None:
        key = _key(context, tool)
        started = StartedTool(agent.name, tool.name, _call_id(context, tool))
        text = started.call_id and context.tool_arguments
        self.recorder.step("tool_start", **started._asdict(), text=text)
        try:
            await self.recorder.flush()  # A tool acts only on record, and only within the claim.
        except Exception as error:
            self.failure = error
            raise
        self._running[key] = started
        if isinstance(tool, FunctionTool) and (name := private.agent_behind(tool)):
            self._agents_run_by[key] = name
        for calls in self._guarded.values():
            calls[:] = [each for each in calls if each.get("call_id") != key]

    def waits_within_another_session(self) -> bool:
        """True if a tool that has not ended runs an agent on a session of its own."""
        return any(key in self._running for within in self._foreign.values() for key in within)

    def _go_on_from(self, pause: Pause) -> None:
        """Takes over the tools whose agents have paused, as those do not start again."""
        self._running = {each.call_id: each for each in pause.unfinished}
        self.results_before_pause = pause.state.guardrails

    def tool_fails(self, tool: Any, context: Any, error: BaseException) -> None:
        agent = getattr(context, "agent", None)
        unseen = StartedTool(agent and agent.name, tool.name, _call_id(context, tool))
        self.tool_ends(_key(context, tool), error, unseen)

    def tool_ends(self, key: object, error: object = None, tool: StartedTool | None = None) -> None:
        """Notes a tool's end. `tool` stands in for one whose start we were not told of."""
        is_unseen = self._agents_run_by.pop(key, None) and key not in self._had_calls
        if tool := self._running.pop(key, tool):
            text = self.explain(error) or (_UNSEEN if is_unseen else None)
            kind: StepKind = "tool_end" if error is None else "tool_error"
            self.recorder.step(kind, **tool._asdict(), text=text)

    def tools_fail(self, error: BaseException) -> None:
        for key in list(self._running):
            self.tool_ends(key, error)

    def guardrails_trip(
        self, outcome: Any, error: object, hooks: RecordingHooks, seen: list[int]
    ) -> bool:
        """Notes each that tripped past the `seen` results. True if one stopped the run."""
        tripped = [
            each
            for results, skip in zip(_tool_results(outcome), seen, strict=True)
            for each in results[skip:]
            if each.output.behavior["type"] == "reject_content"
        ]
        stops = ToolInputGuardrailTripwireTriggered, ToolOutputGuardrailTripwireTriggered
        for each in [*tripped, *([error] if isinstance(error, stops) else [])]:
            call = (self._guarded.get(id(each.guardrail)) or [{}]).pop(0)
            facts = {"call_id": call.get("call_id"), "text": call.get("arguments")}
            self.recorder.step(
                "guardrail", agent=hooks.agent, name=each.guardrail.get_name(), **facts
            )
        if isinstance(error, InputGuardrailTripwireTriggered | OutputGuardrailTripwireTriggered):
            result = error.guardrail_result
            blocked = hooks.output if hasattr(result, "agent_output") else hooks.input
            text = blocked if isinstance(blocked, str | None) else _as_json(blocked)
            self.recorder.step(
                "guardrail", agent=hooks.agent, name=result.guardrail.get_name(), text=text
            )
            return True
        return isinstance(error, stops)

    def explain(self, error: object) -> str | None:
        if isinstance(error, asyncio.CancelledError | GeneratorExit):
            return "It was cancelled."
        text = f"{type(error).__name__}: {error}" if isinstance(error, BaseException) else error
        return None if text is None else self.credentials.scrub(str(text))[:_LONGEST_ERROR]

    def _is_its_session(self, session: object) -> bool:
        theirs = getattr(unwrapped(session), "_core", None)
        return session is None or getattr(theirs, "lookup", None) == self.recorder.handle.lookup

    def _tool_calls_around(self, model: RecordedModel) -> list[object]:
        """Returns the tool call that the model is called in, or else all that it may be."""
        if model.tool_call in self._running:
            return [model.tool_call]
        runners = [key for key, agent in self._agents_run_by.items() if agent == model.agent.name]
        return runners or [key for key in self._running if isinstance(key, str)]


def unwrapped(session: object) -> object:
    is_wrapped = isinstance(session, OpenAIResponsesCompactionSession)
    return getattr(session, "underlying_session", None) if is_wrapped else session


def innermost() -> Observer | None:
    """Returns the run that a new one is nested in."""
    return next((run for run in _active() if not run.recorder.has_ended), None)


def under_way_on(handle: SessionHandle) -> Observer | None:
    """Returns the run on this session that a new one is nested in."""
    run = active_observers().get(handle.lookup)
    return run if isinstance(run, Observer) and not run.recorder.has_ended else None


def current() -> Observer | None:
    """Returns the run that this task is part of. If that has ended, it refuses the task's calls."""
    return next(_active(), None)


def _active() -> Iterator[Observer]:
    return (run for run in reversed(active_observers().values()) if isinstance(run, Observer))


def count_tool_results(outcome: Any) -> list[int]:
    return list(map(len, _tool_results(outcome)))


class RecordingHooks(RunHooks[Any]):
    """The hooks of one call of the Runner, which also pass each call to the application's own."""

    def __init__(self, run: Observer, theirs: RunHooks[Any], agent: str, input: object) -> None:
        self._run, self._theirs = run, theirs
        self.agent, self.input = agent, input
        self.output: object = None
        self.has_output = False
        self._calls_before: int | None = None
        for name in dir(RunHooks):
            if name.startswith("on_") and name not in vars(RecordingHooks):
                setattr(self, name, getattr(theirs, name))

    async def on_llm_start(
        self, context: Any, agent: Agent[Any], system_prompt: str | None, input_items: Any
    ) -> None:
        await self._theirs.on_llm_start(context, agent, system_prompt, input_items)
        self._calls_before = self._run.calls[agent.name]

    async def on_llm_end(self, context: Any, agent: Agent[Any], response: Any) -> None:
        """Stops a run whose answer came past the proxy, before the SDK acts on it or stores it."""
        await self._theirs.on_llm_end(context, agent, response)
        # A resumed run may be told of an answer from before its pause, which has no start here.
        if self._calls_before == self._run.calls[agent.name]:
            raise private.RUNNER.refusal(
                f"made a model call for the agent {agent.name!r} that could not be recorded"
            )

    async def on_agent_end(self, context: Any, agent: Agent[Any], output: Any) -> None:
        self.agent, self.output, self.has_output = agent.name, output, True
        await self._theirs.on_agent_end(context, agent, output)

    async def on_handoff(self, context: Any, from_agent: Agent[Any], to_agent: Agent[Any]) -> None:
        await self._theirs.on_handoff(context=context, from_agent=from_agent, to_agent=to_agent)
        self.agent = to_agent.name
        self._run.recorder.step("handoff", agent=from_agent.name, name=to_agent.name)

    async def on_tool_start(self, context: Any, agent: Agent[Any], tool: Any) -> None:
        await self._theirs.on_tool_start(context, agent, tool)
        await self._run.tool_starts(context, agent, tool)

    async def on_tool_end(self, context: Any, agent: Agent[Any], tool: Any, result: Any) -> None:
        self._run.tool_ends(_key(context, tool))
        await self._theirs.on_tool_end(context, agent, tool, result)


def _call_id(context: Any, tool: Any) -> str | None:
    """Returns the tool's call id. Some tools get the run's context, which may be another's."""
    return context.tool_call_id if getattr(context, "tool_name", None) == tool.name else None


def _key(context: Any, tool: Any) -> object:
    """Identifies a running tool. Only function tools run beside another call of themselves."""
    return (isinstance(tool, FunctionTool) and _call_id(context, tool)) or id(tool)


def _tool_results(outcome: Any) -> list[list[Any]]:
    return [getattr(outcome, name, []) for name in _TOOL_RESULTS]


def _as_json(value: object) -> str:
    return json.dumps(to_jsonable_python(value, fallback=str), ensure_ascii=False)
