"""Records each run of a pydantic-ai agent in the session of its conversation."""

import re
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from typing import Any

from pydantic_ai import AgentRunResult, DeferredToolRequests, RunContext
from pydantic_ai.capabilities import AbstractCapability, WrapRunHandler
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred
from pydantic_ai.messages import ModelMessage, ToolCallPart, ToolReturnPart

from turnlog.adapters.frameworks import FrameworkRun, as_agent
from turnlog.adapters.http.destinations import RunningTool, open_destination
from turnlog.adapters.pydantic_ai import records
from turnlog.errors import ConflictError
from turnlog.results import PendingCall
from turnlog.sessions.conversations import (
    Conversation,
    ConversationHandle,
    Given,
    Traced,
    Values,
    WrongSubjectError,
)

Scope = str | Callable[[RunContext[Any]], str | None] | None

_GENERATED_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f-]{21}")  # a UUID of version 7


class RunRecording(AbstractCapability[Any]):
    """Each run has a copy of its own. An agent that a tool calls is part of that tool's run."""

    def __init__(
        self,
        open_conversation: Callable[[str, str | None], ConversationHandle],
        scope: Scope,
        labels: dict[str, Any],
    ) -> None:
        self._open, self._scope, self._labels = open_conversation, scope, labels
        self._run: FrameworkRun | None = None
        self._waiting: dict[str, PendingCall] = {}

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    async def for_run(self, ctx: RunContext[Any]) -> "RunRecording":
        return copy(self)

    async def wrap_run(
        self, ctx: RunContext[Any], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        scope = self._scope(ctx) if callable(self._scope) else self._scope
        if around := _run_of_its_tool(ctx, scope):
            self._run = around
            with as_agent(_name(ctx)):
                return await handler()
        handle = self._open(str(ctx.conversation_id), scope)
        await _begin(handle, list(ctx.messages))
        self._waiting = {each.call_id: each for each in await handle.session.pending()}
        self._run = run = FrameworkRun(handle.session, _name(ctx), self._labels)
        try:
            with run.active():
                result = await handler()
        except BaseException as error:
            self._note_answers(run, ctx.messages)
            _trace(ctx.messages, handle)
            await run.end(error)
            raise
        self._note_answers(run, result.all_messages())
        _trace(result.all_messages(), handle)
        await run.end(None, list(_asked(result.output, _name(ctx))))
        return result

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, args: Any, handler: Any, **_: Any
    ) -> Any:
        assert self._run
        if waited := self._waiting.pop(call.tool_call_id, None):
            self._run.note_answer(waited, ctx.tool_call_approved or None)
        tool = RunningTool(self._run, _name(ctx), call.tool_name, call.tool_call_id)
        await tool.start(call.args_as_json_str())
        try:
            result = await handler(args)
        except (ApprovalRequired, CallDeferred):
            tool.leave()
            raise
        except BaseException as error:
            tool.end(error)
            raise
        tool.end()
        return result

    def _note_answers(self, run: FrameworkRun, messages: Sequence[ModelMessage]) -> None:
        """Notes the answers to calls that waited, for which no tool has run."""
        parts = (
            (part for each in reversed(messages) for part in each.parts) if self._waiting else ()
        )
        for part in parts:
            if isinstance(part, ToolReturnPart) and part.tool_call_id in self._waiting:
                waited = self._waiting.pop(part.tool_call_id)
                run.note_answer(waited, False if part.outcome == "denied" else None)


def _run_of_its_tool(ctx: RunContext[Any], scope: str | None) -> FrameworkRun | None:
    """Returns the run whose tool calls this agent, unless the agent has its own conversation."""
    around = open_destination()
    if not isinstance(around, FrameworkRun) or not around.is_in_a_tool or ctx.messages:
        return None
    outer, name = around.recorder.handle, str(ctx.conversation_id)
    is_unnamed = name == outer.session_id or _GENERATED_ID.fullmatch(name)
    return around if is_unnamed and scope in (None, outer.owner) else None


def _trace(messages: Sequence[ModelMessage], handle: ConversationHandle) -> None:
    """Hands the run's handle on to a first save, which has no revision to show it what has gone."""
    name = handle.session.session_id
    if messages and messages[-1].conversation_id == name:
        messages[-1].conversation_id = Traced(name, handle)


async def _begin(handle: ConversationHandle, history: list[ModelMessage]) -> None:
    """Takes the session, and sees that the run's calls do not store a destroyed history again."""

    def recall(found: Conversation) -> bool:
        found.recall(lambda: records.as_items(history), _identity)
        return found.exists

    name = handle.session.session_id
    try:
        if await handle.view(recall):
            return
        if any(each.conversation_id == name for each in history):
            raise ConflictError(
                "The store lacks its history, so it may have been deleted. The run did not begin; "
                "load the conversation again, or save it first."
            )
        await handle.change(lambda found: found.save(Values()), Given())
    except (ConflictError, WrongSubjectError) as error:
        raise records.conflict(name, error) from error


def _identity(item: dict[str, Any]) -> str:
    times = [each.get("timestamp") for each in (item, *item.get("parts", ()))]
    return repr((item.get("kind"), item.get("run_id"), times))


def _asked(output: object, agent: str) -> Iterator[PendingCall]:
    for call in (
        (*output.approvals, *output.calls) if isinstance(output, DeferredToolRequests) else ()
    ):
        arguments = call.args_as_json_str()
        yield PendingCall(
            call_id=call.tool_call_id, tool=call.tool_name, arguments=arguments, agent=agent
        )


def _name(ctx: RunContext[Any]) -> str:
    return (ctx.agent and ctx.agent.name) or "assistant"
