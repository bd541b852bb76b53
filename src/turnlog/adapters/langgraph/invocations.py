"""Records each invocation of a graph as a run: its tools, its interrupts and its end.

LangGraph tells a checkpointer of none of these. But its loop asks for the thread's checkpoint
before anything runs, so that call finds the loop on the stack and adds handlers to its callbacks.
"""

from __future__ import annotations

import sys
import weakref
from types import FrameType
from typing import Any, NamedTuple
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langgraph.errors import GraphBubbleUp, GraphDrained, GraphInterrupt
from langgraph.pregel import Pregel
from langgraph.pregel._loop import PregelLoop
from langgraph.types import Command, Interrupt
from msgspec.structs import replace

from turnlog import arguments
from turnlog.adapters.http.destinations import Destination, destinations, graph_config
from turnlog.results import PendingCall
from turnlog.sessions.handle import SessionHandle, run_blocking
from turnlog.sessions.recorder import ModelRequest, Recorder, RunTerms, StepKind, as_text

_LABELS = "turnlog_labels"
_INTERRUPT = "__interrupt__"
_BREAKPOINT = "checkpoint:"  # begins the id of a pause that asks nothing


class _RunningTool(NamedTuple):
    agent: str
    name: str | None
    call_id: str | None
    namespace: str  # of the task that runs it


class Invocation(Destination):
    """One call of a graph, with those of its subgraphs."""

    def __init__(self, handle: SessionHandle, loop: Any, name: str, actor: str | None) -> None:
        labels = arguments.labels(loop.config["configurable"].get(_LABELS))
        around = next((e.recorder for e in destinations() if e.recorder.handle.is_on(handle)), None)
        if around:
            actor, labels = actor or around.terms.actor, around.terms.labels | labels
        super().__init__(Recorder(handle, name, RunTerms(actor, labels, goes_on_late=True)))
        self._loop, self.tools = weakref.ref(loop), dict[UUID, _RunningTool]()
        # Another thread's invocation may be around this one, and must not get this one's tools.
        inherited = [e for e in loop.manager.inheritable_handlers if not isinstance(e, _Tools)]
        loop.manager.inheritable_handlers = [*inherited, _Tools(self)]
        loop.manager.handlers = [*loop.manager.handlers, _Ending(self)]

    def as_its_own(self, request: ModelRequest) -> ModelRequest:
        metadata = graph_config().get("metadata") or {}
        namespace, tools = _namespace(metadata), list(self.tools.values())
        within = [e.call_id for e in tools if e.call_id and namespace.startswith(e.namespace)]
        return replace(request, agent=self.agent_in(metadata), within=within)

    def agent_in(self, metadata: dict[str, Any]) -> str:
        return str(metadata.get("lc_agent_name") or self.recorder.agent)

    async def note_answers(self, handle: SessionHandle) -> None:
        """Notes a step for each interrupt that the graph's input answers."""
        given = getattr(self._loop(), "input", ...)
        if given is not None and not isinstance(given, Command):
            return
        answer, waiting = given and given.resume, await handle.pending()
        answers = dict.fromkeys(e.call_id for e in waiting if e.call_id.startswith(_BREAKPOINT))
        if isinstance(answer, dict) and any(each.call_id in answer for each in waiting):
            answers |= answer
        elif answer is not None:
            answers |= {next((e.call_id for e in waiting if e.call_id not in answers), ""): answer}
        names = {each.call_id: each.tool for each in waiting}
        for call_id, value in answers.items():
            decided: StepKind = "approval_given" if value else "approval_refused"
            self.recorder.step(
                decided if isinstance(value, bool) else "approval_answered",
                agent=self.recorder.agent,
                name=names.get(call_id),
                call_id=call_id or None,
                text=as_text(value),
                actor=self.recorder.terms.actor,
            )

    def end(self, error: BaseException | None) -> None:
        """Blocks, and records the end. An invocation that stored nothing leaves no record."""
        recorder, loop = self.recorder.blocking, self._loop()
        for run_id in list(self.tools):
            self.tool_ends(run_id, error or "It had not ended when the graph stopped.")
        is_waiting = isinstance(error, GraphInterrupt) or (not error and loop.status != "done")  # type: ignore[union-attr]
        if recorder.id is None and not is_waiting:
            recorder.abandon()
        elif is_waiting:
            waiting = _waiting(loop, recorder.agent)
            for each in waiting:
                facts = {"agent": each.agent, "name": each.tool, "call_id": each.call_id}
                recorder.step("approval_asked", **facts, text=each.arguments)
            run_blocking(recorder.end_waiting(waiting))
        elif isinstance(error, GraphBubbleUp):
            run_blocking(
                recorder.end("cancelled" if isinstance(error, GraphDrained) else "completed")
            )
        else:
            run_blocking(recorder.end_after(error, self.credentials))

    def tool_ends(self, run_id: UUID, error: object = None) -> None:
        if tool := self.tools.pop(run_id, None):
            kind: StepKind = "tool_end" if error is None else "tool_error"
            text = self.credentials.explain(error)
            self.recorder.step(
                kind, agent=tool.agent, name=tool.name, call_id=tool.call_id, text=text
            )


def loop_that_is_starting(thread: str) -> tuple[Any, str] | None:
    """Returns the loop that is reading its first checkpoint, and the name of its graph."""
    frame: FrameType | None = sys._getframe(1)
    loop = None
    while frame:
        function = frame.f_code.co_name
        if function in ("__enter__", "__aenter__", "stream", "astream"):
            owner = frame.f_locals.get("self")
            if loop is None and isinstance(owner, PregelLoop):
                loop = owner
            elif isinstance(owner, Pregel):
                is_it = loop and str(loop.config["configurable"].get("thread_id")) == thread
                return (
                    (loop, loop.config.get("run_name") or owner.get_name())
                    if loop and is_it
                    else None
                )
        frame = frame.f_back
    return None


def _waiting(loop: Any, agent: str) -> list[PendingCall]:
    """Returns the interrupts that have no answer, or else the breakpoint that the graph is at."""
    names = {task_id: task.name for task_id, task in loop.tasks.items()}
    unanswered, found = loop._pending_interrupts(), {}
    for task_id, channel, value in loop.checkpoint_pending_writes:
        for each in value if channel == _INTERRUPT and isinstance(value, list | tuple) else ():
            if isinstance(each, Interrupt) and each.id in unanswered:
                asked = as_text(each.value, quoted=True) or "null"
                found[each.id] = names.get(task_id, ""), asked
    found = found or {_BREAKPOINT + loop.checkpoint["id"]: (", ".join(names.values()), "null")}
    return [
        PendingCall(call_id=call_id, tool=name, arguments=asked, agent=agent)
        for call_id, (name, asked) in found.items()
    ]


def _namespace(metadata: dict[str, Any]) -> str:
    return str(metadata.get("langgraph_checkpoint_ns", ""))


class _Handler(BaseCallbackHandler):
    """Its methods block. In an async graph, LangChain calls them on a thread."""

    ignore_llm = ignore_chat_model = ignore_retriever = ignore_retry = True
    ignore_custom_event = True

    def __init__(self, invocation: Invocation) -> None:
        self._invocation = invocation


class _Ending(_Handler):
    def on_chain_end(self, outputs: Any, **facts: Any) -> None:
        self._invocation.end(None)

    def on_chain_error(self, error: BaseException, **facts: Any) -> None:
        self._invocation.end(error)


class _Tools(_Handler):
    raise_error = True  # A tool runs only once its start is on record.
    ignore_chain = True

    def on_tool_start(self, serialized: Any, input_str: str, *, run_id: UUID, **facts: Any) -> None:
        invocation, metadata = self._invocation, facts.get("metadata") or {}
        agent, name = invocation.agent_in(metadata), (serialized or {}).get("name")
        call_id, given = facts.get("tool_call_id"), facts.get("inputs")
        text = input_str if given is None else as_text(given)
        recorder = invocation.recorder.blocking
        run_blocking(recorder.start_tool(agent=agent, name=name, call_id=call_id, text=text))
        invocation.tools[run_id] = _RunningTool(agent, name, call_id, _namespace(metadata))

    def on_tool_end(self, output: Any, *, run_id: UUID, **facts: Any) -> None:
        has_failed = getattr(output, "status", None) == "error"
        self._invocation.tool_ends(run_id, as_text(output.content) if has_failed else None)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **facts: Any) -> None:
        if isinstance(error, GraphInterrupt):  # It waits, and will start again.
            self._invocation.tools.pop(run_id, None)
        else:
            self._invocation.tool_ends(run_id, None if isinstance(error, GraphBubbleUp) else error)
