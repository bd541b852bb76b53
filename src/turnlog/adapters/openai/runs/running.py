"""One call of the SDK's Runner, from its claim to its last record."""

from __future__ import annotations

import asyncio
import inspect
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import agents
from agents import Agent, RunContextWrapper, RunHooks, RunResultStreaming, RunState

from turnlog.adapters.openai import private
from turnlog.adapters.openai.runs import models, observer
from turnlog.adapters.openai.runs.kept_state import KeptState
from turnlog.adapters.openai.runs.observer import Hooks, Observer
from turnlog.adapters.openai.runs.state import Parts, put_together
from turnlog.errors import ConflictError, InvalidItemError
from turnlog.format import times
from turnlog.log.append import Draft
from turnlog.log.log import Details, Log
from turnlog.sessions.handle import SessionCore, active_runs
from turnlog.sessions.runs import reading

logger = logging.getLogger("turnlog")

Decisions = Mapping[str, bool | None]  # by call id. None leaves a call waiting.

_OPTIONS = inspect.signature(agents.Runner.run).parameters.keys() - {"starting_agent", "input"}
_NOT_PAUSED = (
    "No paused run waits for this decision. Someone else has resumed it, or it was voided by a "
    "newer run, a change to the list, or a redaction of a tool's arguments."
)


class RunOptions(NamedTuple):
    actor: str | None
    wait: float
    claim_seconds: float


class _RedactedMeanwhileError(Exception):
    pass


class Running:
    """With no `core`, or that of a run which this task is part of, it is nested in that run."""

    def __init__(
        self,
        core: SessionCore | None,
        agent: Agent[Any],
        input: Any,
        options: dict[str, Any],
        terms: RunOptions,
        pause: reading.Pause | None = None,
    ) -> None:
        models.check_the_sdk()
        self._agent, self._input, self._pause = agent, input, pause
        if unknown := options.keys() - _OPTIONS:  # before a paused run is claimed
            raise TypeError(f"The Runner takes no argument {min(unknown)!r}.")
        config, theirs = options.get("run_config"), options.get("hooks") or RunHooks()
        if not private.are_run_hooks(theirs):
            raise TypeError(f"hooks must be RunHooks, not {type(theirs).__name__}.")
        config, self._owns_provider = private.run_config(config)
        self._config = models.recording(config, observer.current)
        self._decisions = _decisions(input) if isinstance(input, RunState) else {}
        self._kept = KeptState(input) if isinstance(input, RunState) and not pause else None
        self._seen = [0, 0]

        outer = active_runs.get().get(core.ref.lookup) if core else observer.innermost()
        self._is_nested = isinstance(outer, Observer) and not outer.has_ended
        if isinstance(outer, Observer) and self._is_nested:
            self._run = outer
        else:
            assert core
            context = options.get("context")
            context = (
                context if isinstance(context, RunContextWrapper) else RunContextWrapper(context)
            )
            self._actor = core.own_terms(terms.actor, context=context).actor
            self._run = Observer(core, self._open, terms.wait, terms.claim_seconds)
        blockable = None if isinstance(input, RunState) else input
        self._hooks = Hooks(self._run, theirs, agent.name, blockable)
        self._options: dict[str, Any] = options | {"run_config": self._config, "hooks": self._hooks}

    async def run(self) -> Any:
        with self._run.active():
            try:
                await self._run.begin()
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
            await self._run.begin()
            return self.run_streamed()
        except BaseException as error:
            await self._end(None, error)
            raise

    async def _follow(self, result: RunResultStreaming, loop: asyncio.Task[Any]) -> None:
        try:
            await loop
        except BaseException as error:
            await self._end(result, private.streams_error(result) or error)
            raise
        failure = private.streams_error(result)
        waits = result.interruptions or getattr(result, "checkpoint_reason", None)
        stopped = not (failure or self._hooks.has_output or waits)
        await self._end(result, asyncio.CancelledError() if stopped else failure)

    def _open(self, log: Log) -> Sequence[Draft]:
        who = {} if self._actor is None else {"actor": self._actor}
        pause = reading.pause(log) if self._decisions else None
        waiting = {each["call_id"]: each for each in pause.details["pending"]} if pause else {}
        if self._pause and (pause is None or pause.version != self._pause.version):
            raise ConflictError(_NOT_PAUSED)
        if pause is None or waiting.keys() != self._decisions.keys():
            if self._decisions and reading.asked_before(log) & self._decisions.keys():
                raise ConflictError(_NOT_PAUSED)
            if self._kept:
                self._kept.check_against_list(log, self._decisions)
            return [Draft("run", details={"agent": self._agent.name, **who})]
        if self._pause and pause.redactions != self._pause.redactions:
            raise _RedactedMeanwhileError
        if self._kept:
            self._kept.check_against_pause(log, pause)
        self._seen = pause.details["guardrails"]
        self._run.tools_go_on(pause.unfinished)
        for call, output in pause.answers:
            self._run.note_answers(call, output)
        steps = [
            {"step": "approval_given" if approved else "approval_refused", "at": times.now()}
            | {"agent": waiting[call_id]["agent"], "name": waiting[call_id]["tool"]}
            | {"call_id": call_id, "text": reading.arguments_of(pause, waiting[call_id]), **who}
            for call_id, approved in self._decisions.items()
            if approved is not None
        ]
        return [Draft("resume", details=who), *(Draft("step", details=each) for each in steps)]

    async def _end(self, outcome: Any, error: BaseException | None) -> None:
        """A pause that cannot be recorded raises. Otherwise the run's own outcome matters more."""
        run, is_paused = self._run, error is None and bool(outcome.interruptions)
        try:
            was_stopped = run.guardrails_trip(outcome, error, self._hooks, self._seen)
            for each in outcome.interruptions if is_paused else ():
                facts = {"agent": each.agent.name, "name": each.name, "call_id": each.call_id}
                run.step("approval_asked", **facts, text=each.arguments)
            if self._is_nested:
                return
            if error:
                run.tools_fail(error)
            if is_paused:
                await run.pause(*_pause(outcome, run))
            elif isinstance(error, Exception) and not was_stopped:
                await run.end("failed", run.explain(error))
            else:
                await run.end("guardrail" if was_stopped else "cancelled" if error else "completed")
        except Exception as failure:
            if is_paused:
                with suppress(Exception):
                    await run.end("failed", run.explain(failure))
                raise
            logger.warning("A run's end was not recorded, so it reads as lost: %s", failure)
        finally:
            if not self._is_nested:
                run.stop_renewing()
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
    core: SessionCore,
    agent: Agent[Any],
    decisions: Decisions,
    options: dict[str, Any],
    terms: RunOptions,
    stream: bool,
) -> Any:
    while True:
        pause = await core.read(partial(_pause_for, decisions))
        state = await _load(agent, pause, options.get("context"))
        for waiting in state.get_interruptions():
            if waiting.call_id and waiting.call_id in decisions:
                (state.approve if decisions[waiting.call_id] else state.reject)(waiting)
        running = Running(core, agent, state, options, terms, pause)
        with suppress(_RedactedMeanwhileError):
            return await (running.claim_and_stream() if stream else running.run())


def _pause_for(decisions: Decisions, log: Log) -> reading.Pause:
    pause = reading.pause(log)
    waiting = [each["call_id"] for each in pause.details["pending"]] if pause else []
    for call_id, approved in decisions.items():
        if approved and waiting.count(call_id) > 1:
            raise ValueError(
                f"Several tool calls wait under the id {call_id!r}, and it would approve them all. "
                "Reject them, or decide each in the run's RunState. Nothing was recorded."
            )
    if pause and not (unknown := decisions.keys() - waiting):
        return pause
    if pause is None or unknown <= reading.asked_before(log):
        raise ConflictError(_NOT_PAUSED)
    raise ValueError(
        f"No tool call has the id {min(unknown)!r}. Take the ids from session.pending(). "
        "Nothing was recorded."
    )


async def _load(agent: Agent[Any], pause: reading.Pause, context: Any) -> RunState[Any]:
    if isinstance(context, RunContextWrapper):
        context = context.context
    saved = put_together(pause.details, pause.items)
    try:
        return await RunState.from_json(agent, saved, context_override=context)
    except agents.UserError as error:
        raise agents.UserError(
            f"{error}. Pass the agent that the run began with, {pause.agent!r}, and its handoffs."
        ) from error


def _decisions(state: RunState[Any]) -> Decisions:
    return {str(each.call_id): private.decision(state, each) for each in state.get_interruptions()}


def _pause(result: Any, run: Observer) -> tuple[Details, list[Any]]:
    if run.waits_within_another_session():
        raise InvalidItemError(
            "An agent that is used as a tool has a session of its own, so the run cannot wait for "
            "its approval: the paused state would copy that session's history into this one. The "
            "tool has not run. Give that agent no session, or run it with turnlog.Runner."
        )
    parts = Parts(result.to_state(), run.credentials)
    pending = [
        {"call_id": each.call_id, "tool": each.name, "agent": each.agent.name}
        | {"index": parts.index_of_call(each.call_id, each.arguments)}
        for each in result.interruptions
    ]
    details = {"state": parts.state, "calls": parts.calls, "texts": parts.texts, "pending": pending}
    return details | {"guardrails": observer.count_tool_results(result)}, parts.items
