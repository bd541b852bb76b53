"""One call of the SDK's Runner, from its claim to its last record."""

from __future__ import annotations

import asyncio
import inspect
import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import agents
from agents import Agent, RunConfig, RunContextWrapper, RunHooks, RunResultStreaming, RunState

from turnlog.adapters.http.destinations import with_what_is_around
from turnlog.adapters.openai import private
from turnlog.adapters.openai.runs import models, observer
from turnlog.adapters.openai.runs.guardrails import STOPS
from turnlog.adapters.openai.runs.observer import Observer, RecordingHooks
from turnlog.adapters.openai.runs.state import as_kept, put_together, taken_apart
from turnlog.adapters.openai.runs.tools import as_pending
from turnlog.errors import InvalidItemError
from turnlog.sessions.handle import SessionHandle
from turnlog.sessions.recorder import RunTerms, as_text
from turnlog.sessions.runs.pauses import Pause, PausedState
from turnlog.sessions.runs.resuming import Decisions, RedactedMeanwhileError, Resumption
from turnlog.wire.credentials import Credentials

logger = logging.getLogger("turnlog")

_OPTIONS = inspect.signature(agents.Runner.run).parameters.keys() - {"starting_agent", "input"}


class Running:
    """One call of the Runner. With no `handle`, or that of a run under way, it is nested."""

    def __init__(
        self,
        handle: SessionHandle | None,
        agent: Agent[Any],
        input: Any,
        options: dict[str, Any],
        terms: RunTerms,
        pause: Pause | None = None,
    ) -> None:
        models.check_the_sdk()
        self._agent, self._input = agent, input
        if unknown := options.keys() - _OPTIONS:  # before a paused run is claimed
            raise TypeError(f"The Runner takes no argument {min(unknown)!r}.")
        config, theirs = options.get("run_config"), options.get("hooks") or RunHooks()
        if not private.are_run_hooks(theirs):
            raise TypeError(f"hooks must be RunHooks, not {type(theirs).__name__}.")
        config, self._owns_provider = private.run_config(config)
        self._config = models.recording(config, observer.current)
        outer = observer.under_way_on(handle) if handle else observer.innermost()
        self._is_nested = outer is not None
        if outer:
            self._run = outer
        else:
            assert handle
            context = options.get("context")
            context = (
                context if isinstance(context, RunContextWrapper) else RunContextWrapper(context)
            )
            terms = terms._replace(labels=_labels(config) | terms.labels)
            terms = with_what_is_around(terms, handle)
            actor = handle.own_terms(terms.actor, context=context).actor
            terms = terms._replace(actor=actor)
            is_resumed = isinstance(input, RunState) and terms.claim
            resuming = _resumption(input, pause) if is_resumed else None
            self._run = Observer(handle, agent.name, terms, resuming)
        blockable = None if isinstance(input, RunState) else input
        self._hooks = RecordingHooks(self._run, theirs, agent.name, blockable)
        self._options: dict[str, Any] = options | {"run_config": self._config, "hooks": self._hooks}

    async def run(self) -> Any:
        with self._run.active():
            try:
                await self._run.recorder.begin()
                result = await agents.Runner.run(self._agent, self._input, **self._options)
            except BaseException as error:
                await self._end(getattr(error, "run_data", None), error)
                raise
            await self._end(result, None)
            return result

    def run_sync(self) -> Any:
        return private.run_on_the_sdks_loop(self.run)

    def run_streamed(self) -> RunResultStreaming:
        with self._run.active():
            result = agents.Runner.run_streamed(self._agent, self._input, **self._options)
            loop = result.run_loop_task
            assert loop
            result.run_loop_task = _Ending(loop, self._follow(result, loop))
        return result

    async def claim_and_stream(self) -> RunResultStreaming:
        try:
            await self._run.recorder.begin()
            return self.run_streamed()
        except BaseException as error:
            await self._end(None, error)
            raise

    async def _follow(self, result: RunResultStreaming, loop: asyncio.Task[Any]) -> None:
        try:
            await loop
        except BaseException as error:
            await self._end(result, private.streams_error(result) or error, error)
            raise
        failure = private.streams_error(result)
        waits = result.interruptions or result.checkpoint_reason
        stopped = not (failure or self._hooks.has_output or waits)
        await self._end(result, asyncio.CancelledError() if stopped else failure)

    async def _end(self, outcome: Any, error: BaseException | None, cause: object = None) -> None:
        """Records how the run ended. Only a pause raises if it cannot be recorded.

        `cause` is what the task of a stream raised, which may differ from what the stream does.
        """
        run, is_paused = self._run, error is None and bool(outcome.interruptions)
        recorder, hooks, earlier = run.recorder, self._hooks, run.last_pause
        try:
            run.tools.note_decisions()
            run.guardrails.note_an_agents([error, cause], hooks.agent, hooks.input, hooks.output)
            if is_paused and not (self._is_nested or recorder.terms.claim):
                return await recorder.end_waiting([*map(as_pending, outcome.interruptions)], True)
            for each in outcome.interruptions if is_paused else ():
                run.tools.note_approval("approval_asked", each, None)
            if self._is_nested:
                return
            if error:
                run.tools.all_fail(error)
            if is_paused:
                await recorder.pause(_paused_state(outcome, run), earlier)
            elif isinstance(error, STOPS):
                await recorder.end("guardrail")
            else:
                await recorder.end_after(error, run.credentials)
        except Exception as failure:
            if is_paused:
                await recorder.end_after(failure, run.credentials)
                raise
            logger.warning("A run's end was not recorded, so it reads as lost: %s", failure)
        finally:
            if not self._is_nested:
                recorder.abandon()
            if self._owns_provider:
                await private.close_provider(self._config.model_provider)
        if error and run.failure and error.__cause__ is run.failure:
            raise run.failure from None  # The SDK has taken it for the tool's own.


class _Ending(asyncio.Task[None]):
    """Stands for a stream's own task, and outlasts it until the run's end is on record."""

    def __init__(self, loop: asyncio.Task[Any], following: Any) -> None:
        super().__init__(following)
        self._followed = loop

    def cancel(self, msg: Any = None) -> bool:
        return self._followed.cancel(msg)


async def resume(
    handle: SessionHandle,
    agent: Agent[Any],
    decisions: Decisions,
    messages: Mapping[str, str | None],
    options: dict[str, Any],
    terms: RunTerms,
    stream: bool,
) -> Any:
    while True:
        pause = await handle.pause_for(decisions)
        state = await _load(agent, pause, options.get("context"))
        for waiting in state.get_interruptions():
            if decisions.get(call_id := str(waiting.call_id)):
                state.approve(waiting)
            elif call_id in decisions:
                state.reject(waiting, rejection_message=messages.get(call_id))
        running = Running(handle, agent, state, options, terms, pause)
        with suppress(RedactedMeanwhileError):
            return await (running.claim_and_stream() if stream else running.run())


async def _load(agent: Agent[Any], pause: Pause, context: Any) -> RunState[Any]:
    if isinstance(context, RunContextWrapper):
        context = context.context
    saved = put_together(pause.state)
    try:
        return await RunState.from_json(agent, saved, context_override=context)
    except agents.UserError as error:
        raise agents.UserError(
            f"{error}. Pass the agent that the run began with, {pause.agent!r}, and its handoffs."
        ) from error


def _resumption(state: RunState[Any], pause: Pause | None) -> Resumption:
    """Returns the decisions in a state that was loaded from `pause`, or else kept by the caller."""
    decisions = {str(e.call_id): private.decision(state, e) for e in state.get_interruptions()}
    return Resumption(decisions, pause, None if pause else as_kept(state))


def _paused_state(result: Any, run: Observer) -> PausedState:
    if run.waits_within_another_session():
        raise InvalidItemError(
            "An agent that is used as a tool has a session of its own, so the run cannot wait for "
            "its approval: the paused state would copy that session's history into this one. The "
            "tool has not run. Give that agent no session, or run it with turnlog.Runner."
        )
    earlier = run.last_pause and run.last_pause.state
    return taken_apart(result, run.credentials, earlier)


def _labels(config: RunConfig) -> dict[str, Any]:
    """Returns the labels that the SDK has for a run, in its configuration or a trace around it."""
    trace = agents.get_current_trace()
    traced = (trace and trace.export()) or {}
    found: dict[str, Any] = {**(traced.get("metadata") or {}), **(config.trace_metadata or {})}
    for key in ("workflow_name", "group_id"):
        named = (getattr(config, key), traced.get(key), found.get(key))
        found[key] = next(
            (each for each in named if each and each != getattr(RunConfig, key)), None
        )
    plain = {k: v if isinstance(v, int | float) else as_text(v) for k, v in found.items()}
    labels: dict[str, Any] = Credentials().leave_out(plain)
    return {key: value for key, value in labels.items() if value is not None}
