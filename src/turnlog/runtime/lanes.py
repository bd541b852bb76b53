"""Writes that need the same lock wait in a lane, in order, and take up one thread between them.

No thread waits long for a lock. A lane that is blocked takes turns with the other blocked ones, on
threads apart, so any number of locked sessions leave the writers free.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from copy import copy
from functools import partial

import msgspec

from turnlog.errors import UnavailableError
from turnlog.runtime.calls import BlockedError, Call
from turnlog.runtime.workers import Workers

# Commits a group and sets each write's outcome, or raises. It waits so many seconds for a lock.
Commit = Callable[[list[Call], float], None]
Report = Callable[[], None] | None

# In these times, each lane in the queue has had an attempt.
_FIRST_ROUND, _BLOCKED_ROUND = 0.05, 0.25


class UnknownOutcomeError(UnavailableError):
    """The commit may have landed, so its writes must not be run again."""


class _Lane(msgspec.Struct):
    name: object
    commit: Commit
    writes: deque[Call] = msgspec.field(default_factory=deque)
    blocked_since: float | None = None
    alone: int = 0  # how many writes go one by one, to find the one that failed their group


class Lanes:
    def __init__(
        self, writers: Workers, retriers: Workers, timeout: float, *, largest_group: int
    ) -> None:
        self._writers = writers
        self._retriers = retriers
        self._timeout = timeout
        self._largest_group = largest_group
        self._arrivals: deque[tuple[object, Call, Commit]] = deque()
        self._lanes: dict[object, _Lane] = {}
        self._lock = threading.Lock()

    def submit(self, name: object, write: Call, commit: Commit) -> None:
        """Takes no lock, as the caller may be interrupted."""
        self._arrivals.append((name, write, commit))
        self._writers.submit(self._sort_arrivals)

    def in_use(self) -> bool:
        return bool(self._lanes)

    def _sort_arrivals(self) -> Report:
        opened = []
        with self._lock:
            while self._arrivals:
                name, write, commit = self._arrivals.popleft()
                if name not in self._lanes:
                    opened.append(self._lanes.setdefault(name, _Lane(name, commit)))
                self._lanes[name].writes.append(write)
        for lane in opened[1:]:
            self._writers.submit(partial(self._serve, lane))
        return self._serve(opened[0]) if opened else None

    def _serve(self, lane: _Lane) -> Report:
        """Makes one attempt to commit the writes at the front of a lane."""
        group: list[Call] = []
        while lane.writes and len(group) < (1 if lane.alone else self._largest_group):
            write = lane.writes.popleft()
            write.fail_if_overdue()
            if write.taken.acquire(False):
                group.append(write)

        started, blocked = time.monotonic(), lane.blocked_since is not None
        threads = self._retriers if blocked else self._writers
        share = (_BLOCKED_ROUND if blocked else _FIRST_ROUND) / max(
            threads.unfinished / threads.most, 1
        )
        try:
            if group:
                lane.commit(group, max(min(share, self._timeout), 0.002))
            lane.blocked_since, ended = None if group else lane.blocked_since, group
        except BaseException as error:
            ended = self._failed(lane, group, error, started)
        lane.alone = max(lane.alone - len(ended), 0)

        with self._lock:
            if not lane.writes:
                del self._lanes[lane.name]
                return partial(_finish, ended)
        _finish(ended)
        threads = self._writers if lane.blocked_since is None else self._retriers
        threads.submit(partial(self._serve, lane))  # Other lanes go first.
        return None

    def _failed(
        self, lane: _Lane, group: list[Call], error: BaseException, started: float
    ) -> list[Call]:
        """Returns the writes that end with this error, and puts the others back."""
        ended = group
        if isinstance(error, BlockedError):
            since = lane.blocked_since = lane.blocked_since or started
            too_early = time.monotonic() - self._timeout
            # Those behind it have waited as long, and must not each have an attempt first.
            while lane.writes and max(lane.writes[0].made, since) <= too_early:
                if (write := lane.writes.popleft()).taken.acquire(False):
                    group.append(write)
            ended = [each for each in group if each.abandoned or max(each.made, since) <= too_early]
            error = UnavailableError(str(error))
        elif len(group) > 1 and not isinstance(error, UnknownOutcomeError):
            lane.alone, ended = len(group), []
        for write in reversed(group):
            if write in ended:
                write.error = copy(error) if len(group) > 1 else error
            else:
                write.error = None
                lane.writes.appendleft(write)
                write.taken.release()
        return ended


def _finish(writes: list[Call]) -> None:
    for write in writes:
        write.finish()
