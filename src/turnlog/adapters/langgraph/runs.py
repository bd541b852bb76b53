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

# LangGraph leaves keys with this prefix out of what it stores and streams.
_RUN, _RUNTIME = "__pregel_turnlog", "__pregel_runtime"

# `update_state` is no run, and only its context ties its writes to its read.
_last_read: ContextVar[tuple[bytes, int]] = ContextVar("turnlog_last_read", default=(b"", 0))


class Run:
    def __init__(self, core: SessionCore, control: object) -> None:
        self.core = core
        self.control = control  # LangGraph's, which a run shares with its subgraphs. None outside.
        self.read_at: int | None = None  # the session's next id when the run first read it
        self.uid = b""  # of the first session that it found under the thread's id
        self.last: dict[str, int] = {}  # by namespace, the version of the checkpoint it last had
        if control is None and _last_read.get()[0] == core.ref.lookup:
            self.read_at = _last_read.get()[1]

    def note_read(self, next_id: int) -> None:
        if self.control is None:
            _last_read.set((self.core.ref.lookup, next_id))
        elif self.read_at is None:
            self.read_at = next_id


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
