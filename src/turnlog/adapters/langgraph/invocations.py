"""Records each invocation of a graph as a run: its tools, its interrupts and its end.

LangGraph tells a checkpointer of none of these. But its loop asks for the thread's checkpoint
before anything runs, so that call finds the loop on the stack and adds handlers to its callbacks.
"""

from __future__ import annotations

import re
import sys
import weakref
from collections.abc import Iterable
from contextlib import suppress
from types import FrameType
from typing import Any, NamedTuple
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.errors import GraphBubbleUp, GraphDrained, GraphInterrupt
from langgraph.pregel import Pregel
from langgraph.pregel._task_status import read_task_statuses
from langgraph.types import Command
from msgspec.structs import replace

from turnlog import arguments
from turnlog.adapters.http.destinations import Destination, graph_config, with_what_is_around
from turnlog.results import PendingCall
from turnlog.sessions.handle import SessionHandle, run_blocking
from turnlog.sessions.recorder import (
    ModelRequest,
    Recorder,
    RunOutcome,
    RunTerms,
    StepKind,
    as_text,
)

_LABELS = "turnlog_labels"
_INTERRUPT_ID = re.compile("[0-9a-f]{32}")
_OF_A_LOOP = "tick", "put_writes"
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
        terms = with_what_is_around(RunTerms(actor, labels, goes_on_late=True), handle)
        super().__init__(Recorder(handle, name, terms))
        self.recorder.hold()
        self._unplaced: list[object] = []  # an answer for which no interrupt is known to wait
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

    async def note_answers(self, handle: SessionHandle, saved: CheckpointTuple) -> None:
        """Notes a step for each interrupt of the `saved` checkpoint that the input answers."""
        given = getattr(self._loop(), "input", ...)
        if given is not None and not isinstance(given, Command):
            return
        names = {each.call_id: each.tool for each in await handle.pending()}
        if (call_id := _BREAKPOINT + saved.checkpoint["id"]) in names:
            self._note_answer(None, call_id, names[call_id])
        answer, waiting = given and given.resume, _unanswered(saved.pending_writes or ())
        if isinstance(answer, dict) and all(_INTERRUPT_ID.fullmatch(str(key)) for key in answer):
            for call_id in (each for each in answer if each in waiting):
                self._note_answer(answer[call_id], call_id, names.get(call_id))
        elif answer is not None and len(waiting) == 1:
            [call_id] = waiting
            self._note_answer(answer, call_id, names.get(call_id))
        elif answer is not None:
            self._unplaced.append(answer)

    def note_an_answer_was_taken(self) -> None:
        """Notes the answer that a task has taken although it had not asked, as after an update."""
        with suppress(IndexError):
            self._note_answer(self._unplaced.pop(), None, None)

    def _note_answer(self, answer: object, call_id: str | None, node: str | None) -> None:
        facts = {"agent": self.recorder.agent, "name": node, "call_id": call_id}
        self.recorder.answer(_is_approved(answer), **facts, text=as_text(answer))

    def end(self, error: BaseException | None) -> None:
        """Blocks, and records the end. An invocation that stored nothing leaves no record."""
        recorder, loop = self.recorder.blocking, self._loop()
        for run_id in list(self.tools):
            self.tool_ends(run_id, error or "It had not ended when the graph stopped.")
        has_failed = isinstance(error, Exception) and not isinstance(error, GraphBubbleUp)
        # The reader of a stream may well leave it at the interrupt.
        is_at_a_stop = error is None or isinstance(error, GraphInterrupt)
        waiting = _waiting(loop, recorder.agent, is_at_a_stop) if loop and not has_failed else []
        if waiting:
            run_blocking(recorder.end_waiting(waiting, not isinstance(error, GeneratorExit)))
        elif recorder.id is None and not isinstance(error, GeneratorExit):
            recorder.end_if_begun(error, self.credentials)
        elif isinstance(error, GraphBubbleUp):
            outcome: RunOutcome = "cancelled" if isinstance(error, GraphDrained) else "completed"
            run_blocking(recorder.end(outcome))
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
    """Returns the loop that is reading its first checkpoint, and the name of its graph.

    If it finds none, the graph runs all the same, and recording clients refuse its requests.
    """
    frame: FrameType | None = sys._getframe(1)
    loop: Any = None
    while frame:
        function = frame.f_code.co_name
        if function in ("__enter__", "__aenter__") and loop is None:
            owner = frame.f_locals.get("self")
            loop = owner if all(hasattr(type(owner), name) for name in _OF_A_LOOP) else None
        elif function in ("stream", "astream") and isinstance(frame.f_locals.get("self"), Pregel):
            if loop is None or str(loop.config["configurable"].get("thread_id")) != thread:
                return None
            return loop, loop.config.get("run_name") or frame.f_locals["self"].get_name()
        frame = frame.f_back
    return None


def _waiting(loop: Any, agent: str, is_at_a_stop: bool) -> list[PendingCall]:
    """Returns the interrupts that have no answer, or else the breakpoint that the graph is at."""
    names = {task_id: task.name for task_id, task in getattr(loop, "tasks", {}).items()}
    writes = getattr(loop, "checkpoint_pending_writes", ())  # A cancelled loop may have none yet.
    found = {
        call_id: (names.get(task_id, ""), as_text(asked, quoted=True) or "null")
        for call_id, (task_id, asked) in _unanswered(writes).items()
    }
    if is_at_a_stop and names and not found:
        found = {_BREAKPOINT + loop.checkpoint["id"]: (", ".join(names.values()), "null")}
    return [
        PendingCall(call_id=call_id, tool=name, arguments=asked, agent=agent)
        for call_id, (name, asked) in found.items()
    ]


def _unanswered(writes: Iterable[tuple[str, str, Any]]) -> dict[str, tuple[str, object]]:
    """Returns the task and the question of each interrupt that waits, by its id."""
    return {
        each.id: (task_id, each.value)
        for task_id, status in read_task_statuses(list(writes)).items()
        for each in status.pending_interrupts
    }


def _is_approved(answer: object) -> bool | None:
    """Tells a yes from a no where that is certain, as in LangChain's middleware."""
    match answer:
        case {"decisions": [_, *_] as decisions}:
            kinds = {str(each.get("type")) if isinstance(each, dict) else "" for each in decisions}
            answer = (
                True if kinds <= {"approve", "edit"} else False if kinds == {"reject"} else None
            )
    return answer if isinstance(answer, bool) else None


def _namespace(metadata: dict[str, Any]) -> str:
    return str(metadata.get("langgraph_checkpoint_ns", ""))


class _Handler(BaseCallbackHandler):
    """Its methods block. In an async graph, LangChain calls them on a thread."""

    ignore_llm = ignore_chat_model = ignore_retriever = ignore_retry = True
    ignore_custom_event = True

    def __init__(self, invocation: Invocation) -> None:
        self.invocation = invocation


class _Ending(_Handler):
    def on_chain_end(self, outputs: Any, **facts: Any) -> None:
        self.invocation.end(None)

    def on_chain_error(self, error: BaseException, **facts: Any) -> None:
        self.invocation.end(error)


class _Tools(_Handler):
    raise_error = True  # A tool runs only once its start is on record.
    ignore_chain = True

    def on_tool_start(self, serialized: Any, input_str: str, *, run_id: UUID, **facts: Any) -> None:
        invocation, metadata = self.invocation, facts.get("metadata") or {}
        agent, name = invocation.agent_in(metadata), (serialized or {}).get("name")
        call_id, given = facts.get("tool_call_id"), facts.get("inputs")
        text = input_str if given is None else as_text(given)
        recorder = invocation.recorder.blocking
        run_blocking(recorder.start_tool(agent=agent, name=name, call_id=call_id, text=text))
        invocation.tools[run_id] = _RunningTool(agent, name, call_id, _namespace(metadata))

    def on_tool_end(self, output: Any, *, run_id: UUID, **facts: Any) -> None:
        has_failed = isinstance(output, ToolMessage) and output.status == "error"
        self.invocation.tool_ends(run_id, as_text(output.content) if has_failed else None)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **facts: Any) -> None:
        if isinstance(error, GraphInterrupt):  # It waits, and will start again.
            self.invocation.tools.pop(run_id, None)
        else:
            self.invocation.tool_ends(run_id, None if isinstance(error, GraphBubbleUp) else error)
