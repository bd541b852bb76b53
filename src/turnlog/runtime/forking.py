"""Lets a store that was opened before `os.fork` work in the child, as under gunicorn --preload."""

import os
import threading
import time
from weakref import WeakSet

_POLL_SECONDS = 0.002
_LONGEST_CLOSURE = 0.5  # at first: it doubles whenever a fork has to try again


class ForkAware:
    """A child inherits locks that may be held, connections in use, and none of the threads."""

    def watch_forks(self) -> None:
        _watching.add(self)

    def before_fork(self) -> None:
        """Called once no other thread is inside `between_forks`."""

    def after_fork_in_child(self) -> None:
        pass

    def resume_in_child(self) -> None:
        """Called once every object has new locks, so a thread may start here."""


class _Gate:
    """No fork happens while a thread is inside. A driver's locks would stay held in the child."""

    def __init__(self) -> None:
        self._inside: dict[int, object] = {}  # by thread, a token for this visit
        self._closed = False

    def __enter__(self) -> None:
        thread = threading.get_ident()
        self._inside[thread] = object()  # before the flag is read, so that whoever sets it waits
        while self._closed:
            del self._inside[thread]
            time.sleep(_POLL_SECONDS)
            self._inside[thread] = object()

    def __exit__(self, *exception: object) -> None:
        self._inside.pop(threading.get_ident(), None)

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
        me = threading.get_ident()
        return {visit for thread, visit in self._inside.copy().items() if thread != me}


between_forks = _Gate()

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
