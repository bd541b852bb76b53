"""Lets a store that was opened before `os.fork` work in the child, as under gunicorn --preload."""

import math
import os
import threading
import time
from collections.abc import Callable
from typing import TypeVar
from weakref import WeakSet

T = TypeVar("T")

_POLL_SECONDS = 0.002
_LONGEST_CLOSURE = 0.5  # at first: it doubles whenever a fork has to try again
_LONGEST_WAIT_FOR_A_SERVER = 1.0
_LONGEST_INTERRUPTED_VISIT = 5.0


class ForkAware:
    """A child inherits locks that may be held, connections in use, and none of the threads."""

    def watch_forks(self) -> None:
        _watching.add(self)

    def before_fork(self) -> None:
        """Called once no other thread holds up the fork."""

    def after_fork_in_child(self) -> None:
        pass

    def resume_in_child(self) -> None:
        """Called once every object has new locks, so a thread may start here."""


class _Gate:
    """No fork happens while a thread is inside. A driver's locks would stay held in the child."""

    def __init__(self) -> None:
        # By thread, a token for this visit and the time until which a fork waits for it.
        self._inside: dict[int, tuple[object, float]] = {}
        self._closed = False

    def __enter__(self) -> None:
        self.enter(math.inf)

    def enter(self, seconds: float) -> None:
        """Begins a visit that holds up a fork for at most so many seconds."""
        thread = threading.get_ident()
        while True:
            # Before the flag is read, so that whoever sets it waits.
            self._inside[thread] = object(), time.monotonic() + seconds
            if not self._closed:
                return
            del self._inside[thread]
            time.sleep(_POLL_SECONDS)

    def __exit__(self, *exception: object) -> None:
        self._inside.pop(threading.get_ident(), None)

    def unless_closed(self, work: Callable[[], T]) -> T | None:
        """Runs a moment's work inside, for a caller that must not wait and may be interrupted."""
        thread, now, inside = threading.get_ident(), time.monotonic(), self._inside
        if thread in inside and now < inside[thread][1]:
            return None  # Leaving would end that visit too.
        try:
            inside[thread] = object(), now + _LONGEST_INTERRUPTED_VISIT
            return None if self._closed else work()
        finally:
            inside.pop(thread, None)

    def close(self) -> None:
        """It stays open while long work is inside, so that only the fork waits for that."""
        longest = _LONGEST_CLOSURE
        while True:
            earlier = self._others()
            while earlier & self._others():
                time.sleep(_POLL_SECONDS)
            self._closed, deadline = True, time.monotonic() + longest
            while time.monotonic() < deadline:
                if not self._others():
                    return
                time.sleep(_POLL_SECONDS)
            self._closed, longest = False, 2 * longest

    def open(self, *, in_child: bool) -> None:
        if in_child:
            self._inside.clear()
        self._closed = False

    def _others(self) -> set[object]:
        me, now, inside = threading.get_ident(), time.monotonic(), self._inside.copy()
        return {visit for thread, (visit, until) in inside.items() if thread != me and now < until}


class _BriefVisit:
    """Holds up a fork only for a moment, for work that may be waiting for a server.

    A child abandons the connection, and a thread that waits on it holds no lock of the process.
    """

    def __enter__(self) -> None:
        between_forks.enter(_LONGEST_WAIT_FOR_A_SERVER)

    def __exit__(self, *exception: object) -> None:
        between_forks.__exit__()


between_forks = _Gate()
briefly_between_forks = _BriefVisit()

_watching: WeakSet[ForkAware] = WeakSet()
_told: list[ForkAware] = []


def _before() -> None:
    between_forks.close()
    _told[:] = _watching
    for each in _told:
        each.before_fork()


def _after_in_parent() -> None:
    between_forks.open(in_child=False)
    _told.clear()


def _after_in_child() -> None:
    between_forks.open(in_child=True)
    for each in _told:
        each.after_fork_in_child()
    for each in _told:
        each.resume_in_child()
    _told.clear()


if hasattr(os, "register_at_fork"):
    _one_at_a_time = threading.Lock()
    os.register_at_fork(
        before=_before, after_in_parent=_after_in_parent, after_in_child=_after_in_child
    )
    # Hooks for before run last first, and those for after in order, so this surrounds the others.
    os.register_at_fork(
        before=_one_at_a_time.acquire,
        after_in_parent=_one_at_a_time.release,
        after_in_child=_one_at_a_time.release,
    )
