"""Ties all the calls of one run of a graph to one handle on its thread.

A handle that has seen a session never writes to another under the same id. That is what keeps a
late write from bringing back a deleted thread, or from landing in its successor.
"""

from contextvars import ContextVar
from typing import Any
from weakref import WeakValueDictionary

from turnlog.log.backend import Backend
from turnlog.log.core import SessionCore
from turnlog.log.refs import Owner
from turnlog.log.writer_memory import WriterMemory

# LangGraph leaves keys with this prefix out of what it stores and streams.
_RUN, _RUNTIME = "__pregel_turnlog", "__pregel_runtime"

# `update_state` is no run, and only its context ties its writes to its read.
_last_read: ContextVar[tuple[bytes, WriterMemory] | None] = ContextVar("turnlog_read", default=None)


class Run:
    def __init__(self, core: SessionCore, control: object) -> None:
        self.core = core.remembering(WriterMemory())
        self.control = control  # LangGraph's, which a run shares with its subgraphs. None outside.
        self.uid = b""  # of the first session that it found under the thread's id
        self.resumes_nothing = False  # It was given Command(resume=...), and found no checkpoint.
        self.last: dict[str, int] = {}  # by namespace, the version of the checkpoint it last had

    def note_read(self) -> None:
        if self.control is None and self.core.memory:
            _last_read.set((self.core.ref.lookup, self.core.memory))

    def recall_read(self) -> None:
        """Outside a run, takes over what this context read last, as a write may be made from it."""
        last = _last_read.get()
        if self.control is None and last and last[0] == self.core.ref.lookup:
            self.core.memory = last[1]


class Runs:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._by_control: WeakValueDictionary[tuple[int, bytes], Run] = WeakValueDictionary()

    def of(self, configurable: dict[str, Any], owner: Owner) -> Run:
        """A run's `configurable` is LangGraph's own copy, and keeps the Run until the run ends."""
        thread = str(configurable["thread_id"])
        run: Run | None = configurable.get(_RUN)
        wanted = self._backend, thread, owner
        if run and (run.core.backend, run.core.ref.session_id, run.core.owner) == wanted:
            return run
        control = getattr(configurable.get(_RUNTIME), "control", None)
        new = Run(SessionCore(self._backend, thread, owner, None), control)
        if control is None:
            return new
        # A subgraph's config does not always come from the one that its parent read with.
        place = id(control), new.core.ref.lookup
        known = self._by_control.get(place) if configurable.get("checkpoint_ns") else None
        if known is None or known.core.owner != owner:
            known = self._by_control[place] = new
        configurable[_RUN] = known
        return known
