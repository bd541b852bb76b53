"""The Agents SDK's Runner, with each run on record in its session."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, overload

from turnlog import arguments
from turnlog.adapters.openai import private
from turnlog.api.recording import Runs
from turnlog.api.session import Session
from turnlog.format.head import LONGEST_CLAIM_SECONDS
from turnlog.sessions.handle import SessionHandle
from turnlog.sessions.recorder import Claim, RunTerms

if TYPE_CHECKING:
    from agents import Agent, RunResult, RunResultStreaming, RunState, TResponseInputItem

    from turnlog.adapters.openai.runs.running import Running

    Input = str | list[TResponseInputItem] | RunState[Any]

# What `agents.Runner.run_streamed` takes by position, after the input.
_POSITIONAL = (
    *("context", "max_turns", "hooks", "run_config", "previous_response_id"),
    *("auto_previous_response_id", "conversation_id", "session"),
)


class Runner:
    """The Runner runs an agent as `agents.Runner` does, and records the run in its session.

    Its methods take the Agents SDK's arguments, and these:

    - `session` is required, except inside another recorded run. It may be an
      `OpenAIResponsesCompactionSession` around a Turnlog session, and any other wrapper raises
      `TypeError`.
    - `actor` is who began the run, or who approves or rejects. The default is the session's
      `actor`.
    - `labels` is a dict of texts, numbers and flags, which is kept with the run. A run's labels
      also have the SDK's `workflow_name`, `group_id` and trace metadata, from the `RunConfig` or
      from a trace around the run.
    - `wait` is how many seconds to wait for another run on the session to end, or `True` for no
      limit. The default is not to wait. Runs that wait are not served in any order.
    - `claim_seconds` is how long a dead process keeps the session, from 1 to 3,600. The default is
      30.

    A run's claim on the session refuses only `rewind`, `revert` and other runs, apart from a
    `record` block or a graph within the run. A run whose claim has run out raises `ConflictError`
    at its next step, and writes nothing more.

    The SDK does not report the tools of an agent that is used as a tool, so they show only in that
    agent's model calls. If `as_tool` was given a `run_config`, the agent's calls are recorded only
    by a recording client. If it was given a `session`, its input and output are left out, as that
    session's erasure could not reach a copy, and a pause inside it raises `InvalidItemError`.

    A run of `agents.Runner` within the run, as in a guardrail, a tool or a sandbox agent's memory,
    leaves an `unrecorded` step, unless a recording client records its calls. A run of this Runner
    there becomes part of the outer run, if it has no session or the same one.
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
        """Streams a run as `agents.Runner.run_streamed` does, and records it.

        If another run has the session, it is the stream that raises the `ConflictError`.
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
        reject: Iterable[str] | Mapping[str, str | None] = (),
        reason: str | None = None,
        stream: bool = False,
        **options: Any,
    ) -> Any:
        """Goes on with the session's paused run, once. `agent` is the one that it began with.

        `approve` and `reject` have call ids from `Session.pending`. `reject` may map each call id
        to a message for the model, whereas `reason` is only for the record. The result is a
        `RunResult`, or with `stream` a `RunResultStreaming`.

        The run keeps its id, and its steps go on. If it can no longer be resumed, the call raises
        `ConflictError`, and `pending()` is empty. That also happens after `redact_item` of one of
        the run's pauses, or of a call whose own agent had paused earlier. Under the SDK's own
        Runner, a `RunState` that you kept stores nothing that was redacted, and raises if the
        conversation is gone.
        """
        messages = _messages(reject) if isinstance(reject, Mapping) else {}
        approved = _call_ids(approve, "approve")
        rejected = _call_ids(list(messages) if isinstance(reject, Mapping) else reject, "reject")
        if both := approved & rejected:
            raise ValueError(f"The call {min(both)!r} is both approved and rejected.")
        if not approved | rejected:
            raise ValueError("Pass approve= or reject= with call ids from session.pending().")
        own, handle = _own_options(options), _handle(options.get("session"))
        from turnlog.adapters.openai.runs.running import resume

        decisions = dict.fromkeys(approved, True) | dict.fromkeys(rejected, False)
        terms = own._replace(reason=arguments.reason(reason))
        return await resume(handle, agent, decisions, messages, options, terms, stream)


def _running(agent: Agent[Any], input: Input, options: dict[str, Any]) -> Running:
    own, session = _own_options(options), options.get("session")
    from turnlog.adapters.openai.runs.observer import innermost
    from turnlog.adapters.openai.runs.running import Running

    if isinstance(session, Runs):
        options["session"] = None
        return Running(session._core, agent, input, options, own._replace(claim=None))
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


def _own_options(options: dict[str, Any]) -> RunTerms:
    """Takes our own arguments out of `options`."""
    private.RUNNER.require()
    seconds = arguments.interval(options.pop("claim_seconds", Claim().seconds), "claim_seconds")
    if not 1 <= seconds <= LONGEST_CLAIM_SECONDS:
        raise ValueError(f"claim_seconds must be from 1 to {LONGEST_CLAIM_SECONDS}.")
    return RunTerms(
        arguments.actor(options.pop("actor", None)),
        arguments.labels(options.pop("labels", None)),
        Claim(seconds),
        arguments.wait(options.pop("wait", 0)),
    )


def _messages(reject: Mapping[str, str | None]) -> dict[str, str | None]:
    """Refuses a value such as False, which may be meant as "do not reject"."""
    if not all(isinstance(each, str | None) for each in reject.values()):
        raise TypeError(
            "reject must be a list of call ids, or map each to a message for the model. Nothing "
            "was decided."
        )
    return dict(reject)


def _call_ids(given: Iterable[str], label: str) -> set[str]:
    if isinstance(given, str):
        raise TypeError(f"{label} must be a list of call ids, not one str.")
    if hasattr(given, "keys"):  # Its values would be ignored, also one that says no.
        raise TypeError(
            f"{label} must be a list of call ids, not a mapping. Nothing was decided; list the "
            "calls that may run in approve=, and the others in reject=."
        )
    return {arguments.text(each, f"Each call id in {label}") for each in given}
