"""Finds the run that a request to a model belongs to, from the context in which it is made.

A block of code opens a `Scope`, which the tasks and threads that copy its context inherit. A graph
opens none, and is found through LangChain's own context. The innermost of them wins.
"""

from __future__ import annotations

import asyncio
import inspect
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from itertools import count
from operator import attrgetter
from types import FrameType
from typing import Any
from weakref import WeakValueDictionary

from msgspec.structs import replace

from turnlog.errors import NoSessionError
from turnlog.sessions.handle import SessionHandle
from turnlog.sessions.recorder import ModelRequest, Recorder, RunTerms
from turnlog.wire.credentials import Credentials

# In a graph's `configurable`. LangGraph leaves keys with this prefix out of what it stores.
GRAPH_RUN = "__pregel_turnlog"

_GENERATORS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_USE_BOUND = "use a client from run.http_client() or run.async_http_client()"


class Destination:
    """A run that takes the calls of recording clients."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.credentials = Credentials()  # that its requests had, as its errors may quote them

    @property
    def is_open(self) -> bool:
        return not self.recorder.is_ending

    def as_its_own(self, request: ModelRequest) -> ModelRequest:
        """Returns the request with what only the run knows, such as the tool that makes it."""
        return request


class ToolRun(Destination):
    """A run whose adapter tells it of each tool, from the task in which that tool runs."""

    @property
    def is_in_a_tool(self) -> bool:
        return any(tool.run is self for tool in _tools.get())

    def as_its_own(self, request: ModelRequest) -> ModelRequest:
        own = (tool for tool in _tools.get() if tool.run is self)
        return replace(request, within=[tool.call_id for tool in own if tool.call_id])


class RunningTool:
    """One use of a tool. The requests that are made between its start and its end are its own."""

    def __init__(self, run: Destination, agent: str, name: str, call_id: str | None) -> None:
        self.run, self.call_id = run, call_id
        self._facts = {"agent": agent, "name": name, "call_id": call_id}

    async def start(self, arguments: str | None, recorder: Recorder | None = None) -> None:
        """Commits the start, with the run's recorder or its blocking twin. Then it may run."""
        await (recorder or self.run.recorder).start_tool(**self._facts, text=arguments)
        _tools.set((*_tools.get(), self))

    def leave(self) -> None:
        """Notes no end, as for a tool that waits for approval and will start again."""
        _tools.set(tuple(each for each in _tools.get() if each is not self))

    def end(self, error: object = None) -> None:
        self.leave()
        text = self.run.credentials.explain(error)
        self.run.recorder.step(
            "tool_end" if error is None else "tool_error", **self._facts, text=text
        )


class Exemption:
    """Lets requests go unrecorded, unless they would be recorded in the session `but_in`."""

    def __init__(self, but_in: SessionHandle | None = None) -> None:
        self._but_in = but_in

    def applies(self, body: bytes, otherwise: Destination | None) -> bool:
        if self._but_in is None or otherwise is None or not otherwise.is_open:
            return True
        return not otherwise.recorder.handle.is_on(self._but_in)


class Scope:
    """Gives the requests that are made within it to a destination, or exempts them."""

    def __init__(self, target: Destination | Exemption, owner: FrameType | None = None) -> None:
        """`owner` is the frame of the `with` statement, if that may be a generator's."""
        self.target, self.graph = target, _invocation()
        self.generator = _generator_of(owner)
        self.is_in_a_generator, self.home = self.generator is not None, _task_or_thread()
        self.around, self.number = _visible_scopes(), next(_numbers)

    def enter(self) -> None:
        _scopes.set((*(each for each in _scopes.get() if not each.is_left_behind), self))
        if self.generator:
            _of_generators[id(self.generator)] = self

    def leave(self) -> None:
        """Closes the scope. A generator may do so in another context than it entered in."""
        if self.generator:
            _of_generators.pop(id(self.generator), None)
            for each in self.around:
                if each.generator is self.generator:
                    _of_generators[id(self.generator)] = each
        self.generator = None
        if self in (scopes := _scopes.get()):
            _scopes.set(tuple(each for each in scopes if each is not self))

    @property
    def is_left_behind(self) -> bool:
        return self.is_in_a_generator and self.generator is None and self.home == _task_or_thread()


_scopes: ContextVar[tuple[Scope, ...]] = ContextVar("turnlog_scopes", default=())
# The innermost scope of each generator, by its frame, as its steps may run in other contexts.
_of_generators = WeakValueDictionary[int, Scope]()
_numbers = count()
_tools: ContextVar[tuple[RunningTool, ...]] = ContextVar("turnlog_tools", default=())


@contextmanager
def scope(target: Destination | Exemption) -> Iterator[None]:
    """Opens a scope for a block that does not yield."""
    (opened := Scope(target)).enter()
    try:
        yield
    finally:
        opened.leave()


def unrecorded(but_in: SessionHandle | None = None) -> AbstractContextManager[None]:
    """Opens a scope whose requests need no session."""
    return scope(Exemption(but_in))


def destinations() -> Iterator[Destination]:
    """Yields the runs whose scopes the caller is in, innermost first."""
    return (e.target for e in reversed(_visible_scopes()) if isinstance(e.target, Destination))


def open_destination() -> Destination | None:
    """Returns the innermost of those runs that has not begun to end."""
    return next((each for each in destinations() if each.is_open), None)


def destination_of(body: bytes, bound: Destination | None) -> Destination | None:
    """Returns where a request is to be recorded, or None if it is exempt.

    `bound` is the run that its client was made for. If it has nowhere to go, this raises.
    """
    graph, found, exemptions = _invocation(), None, list[Exemption]()
    visible = _visible_scopes()
    for each in reversed(visible):
        if graph and each.graph is not graph:  # The graph was invoked within it.
            break
        if isinstance(each.target, Destination):
            found = each
            break
        exemptions.append(each.target)
    destination = bound or (found.target if found else graph)
    assert not isinstance(destination, Exemption)
    if any(each.applies(body, destination) for each in exemptions):
        return None
    if bound:
        return bound
    if destination is None:
        raise NoSessionError(
            "This request to a model has no session to be recorded in, so it was not sent. Make it "
            "within `with session.record():`, under turnlog.Runner, or in a graph whose "
            "checkpointer is TurnlogSaver. A new thread, a generator, and a stream that is read "
            f'after its block are outside the block: {_USE_BOUND}. Pass unrecorded="send" to a '
            "client whose requests may go unrecorded."
        )
    if not destination.is_open:
        raise NoSessionError(
            "This request to a model comes from a task that has outlived its run, so it was not "
            f"sent. Wait for the task within the run's block, or {_USE_BOUND}."
        )
    if found and _may_be_anothers(found, visible):
        raise NoSessionError(
            "A generator has a session.record() block open beside another session's run, and this "
            "request to a model comes from a task that either may have started, so it was not "
            f"sent. In the generator, {_USE_BOUND}, and close it before other work goes on."
        )
    return destination


def _visible_scopes() -> list[Scope]:
    """Returns the scopes that apply to the caller, outermost first.

    What a generator sets in its context stays set while its caller has control. So its scope
    applies only while it runs, and then no scope does that was opened beside it.
    """
    scopes = list(_scopes.get())
    if not (_of_generators or any(each.is_in_a_generator for each in scopes)):
        return scopes
    stack, here = set(_frames()), _task_or_thread()
    stepped = filter(None, (_of_generators.get(id(frame)) for frame in stack))
    scopes = sorted({*scopes, *stepped}, key=attrgetter("number"))
    running = [each for each in scopes if each.generator in stack]
    return [
        each
        for each in scopes
        if not (each.is_in_a_generator and each.home == here and each not in running)
        and all(other is each or other in each.around or each in other.around for other in running)
    ]


def _may_be_anothers(found: Scope, visible: list[Scope]) -> bool:
    """True if the caller is a task that a generator may have started, or else its reader."""
    stack = set(_frames()) if any(each.generator for each in visible) else set()
    doubtful = [each for each in visible if each.generator and each.generator not in stack]
    if found in doubtful:
        rivals = [found.graph, *(each.target for each in visible)]
    else:
        rivals = [each.target for each in doubtful if each not in found.around]
    assert isinstance(found.target, Destination)
    handle = found.target.recorder.handle
    return any(
        isinstance(each, Destination) and each.is_open and not each.recorder.handle.is_on(handle)
        for each in rivals
    )


def _generator_of(frame: FrameType | None) -> FrameType | None:
    """Returns the frame if it is a generator's. A context manager's counts as its user's."""

    def is_contextlib(each: FrameType | None) -> bool:
        return each is not None and each.f_globals.get("__name__") == "contextlib"

    while frame:
        is_a_generator = bool(frame.f_code.co_flags & _GENERATORS)
        is_entering = frame.f_code.co_name in ("__enter__", "__aenter__") or is_contextlib(frame)
        if not (is_entering or (is_a_generator and is_contextlib(frame.f_back))):
            return frame if is_a_generator else None
        frame = frame.f_back
    return None


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame
        frame = frame.f_back


def _task_or_thread() -> int:
    with suppress(RuntimeError):
        return id(asyncio.current_task())
    return threading.get_ident()


def graph_config() -> dict[str, Any]:
    """Returns the config of the graph's node that the caller runs in, without importing a graph."""
    module = sys.modules.get("langchain_core.runnables.config")
    variable = getattr(module, "var_child_runnable_config", None)
    return (variable and variable.get()) or {}


def _invocation() -> Destination | None:
    """Returns the run of the graph that the caller is in.

    A graph with a thread of its own elsewhere has only the callbacks of the graph around it.
    """
    config = graph_config()
    handlers = getattr(config.get("callbacks"), "inheritable_handlers", ())
    holders = config.get("configurable", {}).get(GRAPH_RUN), *handlers
    found = (getattr(each, "invocation", None) for each in holders)
    return next((each for each in found if isinstance(each, Destination)), None)


def with_what_is_around(terms: RunTerms, handle: SessionHandle) -> RunTerms:
    """Returns a run's terms with the actor and the labels of a run around it on its session."""
    for each in destinations():
        if each.is_open and each.recorder.handle.is_on(handle):
            around = each.recorder.terms
            return terms._replace(
                actor=terms.actor or around.actor, labels=around.labels | terms.labels
            )
    return terms
