"""Finds events that were dated by a wrong clock. That is worth a note, but it is not damage."""

from turnlog.format import times

_NAMED_IN_A_SESSION = 5
_NAMED_IN_ALL = 50


class ClockCheck:
    """Sees the events of one log, in order."""

    def __init__(self) -> None:
        self.count = 0
        self.named: list[tuple[int, int, str]] = []  # a version, its time, and what is odd
        self._latest = times.now() + times.TOLERANCE
        self._before: tuple[int, int] | None = None

    def see(self, version: int, time: int) -> None:
        if self._before and time < self._before[1] <= self._latest:
            self._found(*self._before, "later than the event that follows it")
        if time > self._latest:
            self._found(version, time, "in the future")
        self._before = version, time

    def _found(self, version: int, time: int, oddity: str) -> None:
        self.count += 1
        if len(self.named) < _NAMED_IN_A_SESSION:
            self.named.append((version, time, oddity))


class ClockNotes:
    """Gathers the findings of many logs into a bounded number of notes."""

    def __init__(self) -> None:
        self._count = 0
        self._notes: list[str] = []

    def add(self, uid: bytes, check: ClockCheck) -> None:
        self._count += check.count
        self._notes += [
            f"Session {uid.hex()}, version {version}, is dated {_as_text(time)}, which is "
            f"{oddity}. This points to a wrong clock, not to tampering."
            for version, time, oddity in check.named[: _NAMED_IN_ALL - len(self._notes)]
        ]

    def notes(self) -> list[str]:
        if more := self._count - len(self._notes):
            return [*self._notes, f"{more:,} more events were dated by a wrong clock."]
        return self._notes


def _as_text(time: int) -> str:
    try:
        return times.to_datetime(time).isoformat()
    except OverflowError:
        return f"{time:,} microseconds from 1970"
