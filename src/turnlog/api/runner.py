"""The Agents SDK's Runner, with each run on record in its session."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, overload

from turnlog import arguments
from turnlog.adapters.openai import private
from turnlog.api.session import Session
from turnlog.sessions.handle import SessionHandle
from turnlog.sessions.recorder import Claim
from turnlog.sessions.runs import claims

if TYPE_CHECKING:
    from agents import Agent, RunResult, RunResultStreaming, RunState, TResponseInputItem

    from turnlog.adapters.openai.runs.observer import RunOptions
    from turnlog.adapters.openai.runs.running import Running

    Input = str | list[TResponseInputItem] | RunState[Any]

# What `agents.Runner.run_streamed` takes by position, after the input.
_POSITIONAL = (
    *("context", "max_turns", "hooks", "run_config", "previous_response_id"),
    *("auto_previous_response_id", "conversation_id", "session"),
)


class Runner:
    """Takes the arguments of `agents.Runner`, and these:

    `actor` is who runs it, in place of the session's. `wait` is how many seconds to wait for
    another run on the session to end, or True. If this process dies, the session is free again
    after `claim_seconds`.
    """

    @classmethod
    async def run(cls, starting_agent: Agent[Any], input: Input, **options: Any) -> RunResult:
        """Runs an agent as `agents.Runner.run` does, and records the run."""
        result: RunResult = await _running(starting_agent, input, options).run()
        return result

    @classmethod
    def run_sync(cls, starting_agent: Agent[Any], input: Input, **options: Any) -> RunResult:
        """Runs an agent as `agents.Runner.run_sync` does, and records the run."""
        result: RunResult = _running(starting_agent, input, options).run_sync()
        return result

    @classmethod
    def run_streamed(
        cls, starting_agent: Agent[Any], input: Input, *args: Any, **options: Any
    ) -> RunResultStreaming:
        """Streams a run as `agents.Runner.run_streamed` does.

        A ConflictError comes from the stream.
        """
        options = dict(**dict(zip(_POSITIONAL[: len(args)], args, strict=True)), **options)
        return _running(starting_agent, input, options).run_streamed()

    @overload
    @classmethod
    async def resume(
        cls, agent: Agent[Any], *, stream: Literal[True], **options: Any
    ) -> RunResultStreaming: ...

    @overload
    @classmethod
    async def resume(
        cls, agent: Agent[Any], *, stream: Literal[False] = False, **options: Any
    ) -> RunResult: ...

    @classmethod
    async def resume(
        cls,
        agent: Agent[Any],
        *,
        approve: Iterable[str] = (),
        reject: Iterable[str] = (),
        stream: bool = False,
        **options: Any,
    ) -> Any:
        """Goes on with the session's paused run, once. `agent` is the one that it began with."""
        approved, rejected = _call_ids(approve, "approve"), _call_ids(reject, "reject")
        if both := approved & rejected:
            raise ValueError(f"The call {min(both)!r} is both approved and rejected.")
        if not approved | rejected:
            raise ValueError("Pass approve= or reject= with call ids from session.pending().")
        own, handle = _own_options(options), _handle(options.get("session"))
        from turnlog.adapters.openai.runs.running import resume

        decisions = dict.fromkeys(approved, True) | dict.fromkeys(rejected, False)
        return await resume(handle, agent, decisions, options, own, stream)


def _running(agent: Agent[Any], input: Input, options: dict[str, Any]) -> Running:
    own, session = _own_options(options), options.get("session")
    from turnlog.adapters.openai.runs.observer import innermost
    from turnlog.adapters.openai.runs.running import Running

    handle = None if session is None and innermost() else _handle(session)
    return Running(handle, agent, input, options, own)


def _handle(session: object) -> SessionHandle:
    from turnlog.adapters.openai.runs.observer import unwrapped

    found = unwrapped(session)
    if not isinstance(found, Session):
        raise TypeError(
            "turnlog.Runner records a run in its session, so it needs session=store.session(...), "
            "or an OpenAIResponsesCompactionSession around one. "
            f"It was given {'none' if found is None else type(found).__name__}."
        )
    return found._core


def _own_options(options: dict[str, Any]) -> RunOptions:
    """Takes our own arguments out of `options`."""
    private.RUNNER.require()
    from turnlog.adapters.openai.runs.observer import RunOptions

    wait = options.pop("wait", 0)
    if not isinstance(wait, int | float) or not wait >= 0:
        raise ValueError("wait must be True, False or a number of seconds.")
    seconds = arguments.interval(
        options.pop("claim_seconds", claims.DEFAULT_SECONDS), "claim_seconds"
    )
    if not claims.SHORTEST_SECONDS <= seconds <= claims.LONGEST_SECONDS:
        raise ValueError(
            f"claim_seconds must be from {claims.SHORTEST_SECONDS} to {claims.LONGEST_SECONDS}."
        )
    actor = arguments.actor(options.pop("actor", None))
    return RunOptions(actor, math.inf if wait is True else wait, Claim(seconds))


def _call_ids(given: Iterable[str], label: str) -> set[str]:
    if isinstance(given, str):
        raise TypeError(f"{label} must be a list of call ids, not one str.")
    if hasattr(given, "keys"):  # Its values would be ignored, also one that says no.
        raise TypeError(
            f"{label} must be a list of call ids, not a mapping. Nothing was decided; list the "
            "calls that may run in approve=, and the others in reject=."
        )
    return {arguments.text(each, f"Each call id in {label}") for each in given}
