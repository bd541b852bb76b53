"""Ties all the calls of one run of a graph to one handle on its thread.

A handle that has seen a session never writes to another under the same id. That is what keeps a
late write from bringing back a deleted thread, or from landing in its successor.
"""

from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from turnlog.adapters.http.destinations import GRAPH_RUN
from turnlog.adapters.langgraph.invocations import Invocation, loop_that_is_starting
from turnlog.sessions.handle import Owner, SessionHandle, StoreHandle
from turnlog.sessions.writer_memory import WriterMemory

_RUNTIME = "__pregel_runtime"


class _Reads(NamedTuple):
    lookup: bytes
    memory: WriterMemory
    has_written: bool


# `update_state` is no run, and only its context ties its writes to its reads.
_reads: ContextVar[_Reads | None] = ContextVar("turnlog_reads", default=None)


class GraphRun:
    def __init__(self, handle: SessionHandle, control: object) -> None:
        self.handle = handle.remembering(WriterMemory())
        self.control = control  # LangGraph's, which a run shares with its subgraphs. None outside.
        self.uid = b""  # of the first session that it found under the thread's id
        self.resumes_nothing = False  # It was given Command(resume=...), and found no checkpoint.
        self.last: dict[str, int] = {}  # by namespace, the version of the checkpoint it last had
        self.invocation: Invocation | None = None

    def begin_record(self, actor: str | None) -> Invocation | None:
        """Begins the record of an invocation, if the caller is the loop of a new one."""
        if self.control is None or (self.invocation and self.invocation.is_open):
            return None
        if not (found := loop_that_is_starting(self.handle.session_id)):
            return None
        self.invocation = Invocation(self.handle, *found, actor)
        found[0].config["configurable"][GRAPH_RUN] = self  # The saver may have been given a copy.
        return self.invocation

    def recorded(self) -> AbstractContextManager[None]:
        """Makes a block's writes those of the invocation, so that they carry its notes."""
        return self.invocation.recorder.active() if self.invocation else nullcontext()

    def recall_reads(self, is_to_write: bool) -> None:
        """Outside a run, takes over what this context has read since it last wrote.

        A write may be made from any of that, as when `update_state` is given a snapshot's values.
        """
        if self.control is not None or self.handle.memory is None:
            return
        last, lookup = _reads.get(), self.handle.lookup
        if last and last.lookup == lookup and (is_to_write or not last.has_written):
            self.handle.memory = last.memory
        _reads.set(_Reads(lookup, self.handle.memory, is_to_write))


class GraphRuns:
    def __init__(self, store: StoreHandle) -> None:
        self._store = store
        self._by_control: WeakValueDictionary[tuple[int, bytes], GraphRun] = WeakValueDictionary()

    def of(self, configurable: dict[str, Any], owner: Owner) -> GraphRun:
        """Returns a call's run. LangGraph's own copy of `configurable` keeps it until it ends."""
        thread = str(configurable["thread_id"])
        run: GraphRun | None = configurable.get(GRAPH_RUN)
        had = run and self._store.holds(run.handle) and (run.handle.session_id, run.handle.owner)
        if run and had == (thread, owner):
            return run
        control = getattr(configurable.get(_RUNTIME), "control", None)
        new = GraphRun(self._store.open(thread, owner), control)
        if control is None:
            return new
        # A subgraph's config does not always come from the one that its parent read with.
        place = id(control), new.handle.lookup
        known = self._by_control.get(place) if configurable.get("checkpoint_ns") else None
        if known is None or known.handle.owner != owner:
            known = self._by_control[place] = new
        configurable[GRAPH_RUN] = known
        return known
