"""Turns what the SDK tells of a run into its records."""

from __future__ import annotations

from collections import Counter
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from agents import Agent, OpenAIResponsesCompactionSession, RunHooks
from msgspec.structs import replace

from turnlog.adapters.http.destinations import Destination, destinations, open_destination, scope
from turnlog.adapters.openai import private
from turnlog.adapters.openai.runs.guardrails import GuardrailSteps
from turnlog.adapters.openai.runs.models import RecordedModel
from turnlog.adapters.openai.runs.replay import remember
from turnlog.adapters.openai.runs.requests import ModelArguments, address_of, describe
from turnlog.adapters.openai.runs.tools import ToolSteps, key_of
from turnlog.sessions.handle import SessionHandle
from turnlog.sessions.recorder import ModelReply, ModelRequest, Recorder, RunTerms
from turnlog.sessions.runs.pauses import Pause
from turnlog.sessions.runs.resuming import Resumption

_UNRECORDED = (
    "The SDK's own Runner ran this agent within the run, as for a guardrail or a sandbox's memory, "
    "so its model calls were not recorded. A client from turnlog.async_http_client() records them."
)


class Observer(Destination):
    """One run, with the runs that are nested in it."""

    def __init__(
        self, handle: SessionHandle, agent: str, terms: RunTerms, resuming: Resumption | None
    ) -> None:
        resuming = resuming and resuming._replace(on_resume=self._go_on_from)
        super().__init__(Recorder(handle, agent, terms, resuming))
        self.tools = ToolSteps(self.recorder, self.credentials)
        self.guardrails = GuardrailSteps(self.recorder)
        self.last_pause: Pause | None = None  # that it went on from
        self.failure: Exception | None = None  # of a record that had to be written
        self.calls: Counter[str] = Counter()  # that were recorded, by agent
        self._foreign_within: list[object] = []  # tool calls that ran an agent on another session
        self._asked: dict[int, tuple[RecordedModel, list[Any]]] = {}  # calls with no answer yet
        self._accounted_for: list[private.Turn] = []  # of runs that have no recording proxy

    @contextmanager
    def active(self) -> Iterator[None]:
        """Makes the session's writes and the clients' requests the run's."""
        with self.recorder.active(), scope(self), private.told_of_usage(self._note_if_unrecorded):
            yield

    async def asking(self, model: RecordedModel, request: ModelArguments, streamed: bool) -> int:
        """Records a request that is about to be sent, and returns the call's id."""
        self.tools.note_decisions()
        name, address = model.agent.name, address_of(model.real, self.credentials, model.named)
        described = describe(request, name, model.real, address, self.credentials)
        remember(self.recorder.handle, address, model.real)
        placed = self._placed(replace(described, streamed=streamed), model.context, model.turn)
        call = await self.recorder.call(placed)
        self.calls[name] += 1
        self._asked[call] = model, [] if placed.is_foreign else request.tools
        return call

    def answered(self, call: int, reply: ModelReply, error: object = None) -> None:
        self.recorder.reply(call, replace(reply, error=self.credentials.explain(error)))
        model, tools = self._asked.pop(call)
        self.tools.expect_decisions(model.agent, model.context, tools, reply.output or ())

    def tool_fails(self, tool: Any, context: Any, error: object) -> None:
        if agent := private.agent_behind(tool):  # Its guardrails' errors reach only the tool.
            self.guardrails.note_an_agents([error], agent, context.tool_arguments, None)
        self.tools.fails(tool, context, error)

    def tool_call_finishes(self, finished: private.FinishedCall) -> None:
        self.guardrails.note_a_tools(finished)

    def as_its_own(self, request: ModelRequest) -> ModelRequest:
        """Places a request that the Runner has not recorded, such as one of a tool's own."""
        turn = private.current_turn()
        placed = self._placed(request, private.context_of_the_turn(), turn)
        if turn:
            self._account_for(turn)
            return replace(placed, agent=turn.agent)
        if private.is_within_a_model_call():  # With a timeout, its session cannot be seen.
            placed = replace(placed, is_foreign=True)
        agents = {self.tools.running[key].agent for key in placed.within} - {None}
        return replace(placed, agent=str(agents.pop())) if len(agents) == 1 else placed

    def _note_if_unrecorded(self) -> None:
        """Notes a step if an answer has just come to a run whose calls nothing records."""
        if (turn := private.current_turn()) and not hasattr(turn.config, "is_recording"):
            is_of_a_tool = self.tools.runs_an_agent(_tool_call(private.context_of_the_turn()))
            if self._account_for(turn) and not is_of_a_tool:  # Its last step says so.
                self.recorder.step("unrecorded", agent=turn.agent, text=_UNRECORDED)

    def _account_for(self, turn: private.Turn) -> bool:
        """Remembers a turn's agent and run, and returns True if they are new."""
        if any(e.config is turn.config and e.agent == turn.agent for e in self._accounted_for):
            return False
        self._accounted_for.append(turn)
        return True

    def _is_its_session(self, session: object) -> bool:
        theirs = getattr(unwrapped(session), "_core", None)
        return session is None or getattr(theirs, "lookup", None) == self.recorder.handle.lookup

    def waits_within_another_session(self) -> bool:
        """True if a tool that has not ended runs an agent on a session of its own."""
        return any(key in self.tools.running for key in self._foreign_within)

    def _placed(
        self, request: ModelRequest, context: object, turn: private.Turn | None
    ) -> ModelRequest:
        within = self.tools.calls_around(_tool_call(context), request.agent)
        if is_foreign := not self._is_its_session(turn and turn.session):
            self._foreign_within += within
        return replace(request, within=within, is_foreign=is_foreign)

    def _go_on_from(self, pause: Pause) -> None:
        """Takes over the tools whose agents have paused, as those do not start again."""
        self.tools.running = {each.call_id: each for each in pause.unfinished}
        self.last_pause = pause


def _tool_call(context: object) -> str | None:
    return getattr(context, "tool_call_id", None)


def unwrapped(session: object) -> object:
    is_wrapped = isinstance(session, OpenAIResponsesCompactionSession)
    return getattr(session, "underlying_session", None) if is_wrapped else session


def innermost() -> Observer | None:
    """Returns the run that a new one is nested in."""
    inner = open_destination()
    run = next((run for run in _active() if not run.recorder.has_ended), None)
    is_hidden = run and inner and not inner.recorder.handle.is_on(run.recorder.handle)
    return None if is_hidden else run


def under_way_on(handle: SessionHandle) -> Observer | None:
    """Returns the run on this session that a new one is nested in."""
    run = next((run for run in _active() if run.recorder.handle.lookup == handle.lookup), None)
    return run if run and not run.recorder.has_ended else None


def current() -> Observer | None:
    """Returns the run that this task is part of. If that has ended, it refuses the task's calls."""
    return next(_active(), None)


def _active() -> Iterator[Observer]:
    return (each for each in destinations() if isinstance(each, Observer))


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
        self._run.tools.note_decisions()
        self._run.recorder.step("handoff", agent=from_agent.name, name=to_agent.name)

    # The SDK runs a hook in a task of its own, so these two look at its stack before it does.

    @property
    def on_tool_start(self) -> Any:
        return partial(self._tool_starts, private.call_that_is_starting())

    def on_tool_end(
        self, context: Any, agent: Agent[Any], tool: Any, result: Any
    ) -> Coroutine[Any, Any, None]:
        run, failure = self._run, None
        if private.has_timed_out(context):
            failure = f"It timed out after {tool.timeout_seconds:g} seconds."
        if replaced := private.output_that_a_guardrail_replaced():
            run.guardrails.replaces_output(_tool_call(context), replaced[0])
        run.tools.ends(key_of(context, tool), failure)
        return self._theirs.on_tool_end(context, agent, tool, result)

    async def _tool_starts(self, call: Any, context: Any, agent: Agent[Any], tool: Any) -> None:
        await self._theirs.on_tool_start(context, agent, tool)
        try:  # A tool acts only on record, and only within the claim.
            await self._run.tools.starts(context, agent, tool, call)
        except Exception as error:
            self._run.failure = error
            raise
