"""Turns what the SDK does with a run's tools into steps: starts, ends, failures and approvals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from agents import Agent, FunctionTool, HostedMCPTool, ToolApprovalItem

from turnlog.adapters.openai import private
from turnlog.results import PendingCall
from turnlog.sessions.recorder import Recorder, StepKind
from turnlog.sessions.runs.pauses import StartedTool, arguments_of
from turnlog.wire.credentials import Credentials

_CALL_TYPES = {"shell": "shell_call", "apply_patch": "apply_patch_call"}
_UNSEEN = "This agent has a run_config of its own, so its model calls were not recorded."


class _Undecided(NamedTuple):
    """A tool call whose approval a callback may decide. The SDK tells no hook of that."""

    item: ToolApprovalItem
    context: Any


class ToolSteps:
    """The tools of one run. A running function tool is known by its call's id."""

    def __init__(self, recorder: Recorder, credentials: Credentials) -> None:
        self._recorder, self._credentials = recorder, credentials
        self.running: dict[object, StartedTool] = {}
        self.had_calls: set[object] = set()  # the tool calls within which a model was called
        self._agents_run_by: dict[object, str | None] = {}
        self._undecided: list[_Undecided] = []

    async def starts(self, context: Any, agent: Agent[Any], tool: Any, call: Any) -> None:
        """Commits a tool's start. `call` is the model's call of a tool that is no function."""
        self.note_decisions()
        call_id = _call_id(context, tool)
        text = call_id and context.tool_arguments
        if not call_id and call:
            call_id, text = as_item(call).get("call_id"), arguments_of(as_item(call))
        started, key = StartedTool(agent.name, tool.name, call_id), key_of(context, tool)
        await self._recorder.start_tool(**started._asdict(), text=text)
        self.running[key] = started
        self._undecided = [each for each in self._undecided if each.item.call_id != call_id]
        if isinstance(tool, FunctionTool):
            if name := private.agent_behind(tool):
                self._agents_run_by[key] = name
            if tool.timeout_seconds is not None:
                private.watch_for_a_timeout(context)

    def fails(self, tool: Any, context: Any, error: object) -> None:
        """Notes a failure that the SDK turns into the tool's output. An MCP tool is None."""
        name, agent = tool.name if tool else context.tool_name, getattr(context, "agent", None)
        call_id = _call_id(context, tool) if tool else context.tool_call_id
        key = key_of(context, tool) if tool else call_id
        self.ends(key, error, StartedTool(agent and agent.name, name, call_id))

    def ends(self, key: object, error: object = None, tool: StartedTool | None = None) -> None:
        """Notes a tool's end. `tool` stands in for one whose start we were not told of."""
        is_unseen = self._agents_run_by.pop(key, None) and key not in self.had_calls
        if tool := self.running.pop(key, tool):
            text = self._credentials.explain(error) or (_UNSEEN if is_unseen else None)
            kind: StepKind = "tool_end" if error is None else "tool_error"
            self._recorder.step(kind, **tool._asdict(), text=text)

    def all_fail(self, error: BaseException) -> None:
        for key in list(self.running):
            self.ends(key, error)

    def runs_an_agent(self, tool_call: str | None) -> bool:
        return tool_call in self._agents_run_by

    def calls_around(self, tool_call: str | None, agent: str) -> list[object]:
        """Returns the tool call that a model is called in, or else all that it may be."""
        runners = [key for key, name in self._agents_run_by.items() if name == agent]
        found = runners or [key for key in self.running if isinstance(key, str)]
        self.had_calls.update(found := [tool_call] if tool_call in self.running else found)
        return found

    def expect_decisions(
        self, agent: Agent[Any], context: Any, tools: Sequence[Any], output: Sequence[Any]
    ) -> None:
        """Remembers the calls in an answer whose tools have a callback for their approval."""
        for tool in tools if context else ():
            if getattr(tool, "on_approval", None) or getattr(tool, "on_approval_request", None):
                for call in (each for each in output if _is_call_of(tool, each)):
                    item = ToolApprovalItem(agent, call, tool_name=call.get("name") or tool.name)
                    self._undecided.append(_Undecided(item, context))

    def note_decisions(self) -> None:
        """Notes the approvals that callbacks have decided by now."""
        for each in list(self._undecided):
            (item, context), name = each, each.item.tool_name or ""
            call_id = str(item.call_id)
            approved = context.get_approval_status(
                name, call_id, existing_pending=item, current_invocation=item
            )
            if approved is not None:
                self._undecided.remove(each)
                reason = context.get_rejection_message(name, call_id, existing_pending=item)
                self.note_approval(
                    "approval_given" if approved else "approval_refused", item, reason
                )

    def note_approval(self, kind: StepKind, item: ToolApprovalItem, reason: str | None) -> None:
        facts = {"agent": item.agent.name, "name": item.name, "call_id": item.call_id}
        self._recorder.step(kind, **facts, text=arguments_of(as_item(item.raw_item)), reason=reason)


def as_pending(item: ToolApprovalItem) -> PendingCall:
    facts = {"call_id": str(item.call_id), "tool": str(item.name), "agent": item.agent.name}
    return PendingCall(arguments=arguments_of(as_item(item.raw_item)), **facts)


def key_of(context: Any, tool: Any) -> object:
    """Identifies a running tool. Only function tools run beside another call of themselves."""
    return (isinstance(tool, FunctionTool) and _call_id(context, tool)) or id(tool)


def as_item(value: Any) -> dict[str, Any]:
    """Returns an item or an event of the SDK as JSON."""
    options = {"mode": "json", "exclude_unset": True, "by_alias": True, "warnings": False}
    return value if isinstance(value, dict) else dict(value.model_dump(**options))


def _call_id(context: Any, tool: Any) -> str | None:
    """Returns the tool's call id. Some tools get the run's context, which may be another's."""
    return context.tool_call_id if getattr(context, "tool_name", None) == tool.name else None


def _is_call_of(tool: Any, item: dict[str, Any]) -> bool:
    if isinstance(tool, HostedMCPTool):
        is_its = item.get("server_label") == tool.tool_config["server_label"]
        return is_its and item.get("type") == "mcp_approval_request"
    if item.get("type") == "custom_tool_call":
        return bool(item.get("name") == tool.name and item.get("call_id"))
    return item.get("type") == _CALL_TYPES.get(tool.type) and bool(item.get("call_id"))
