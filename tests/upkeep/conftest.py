from datetime import timedelta

import pytest

from turnlog.format import times
from turnlog.upkeep import background, jobs


@pytest.fixture
def quickly(monkeypatch):
    """Shortens the intervals of the background."""
    for name in ("AFTER_A_WRITE", "LOOK_FOR_UNSEALED", "UNFINISHED"):
        monkeypatch.setattr(background, name, 0.02)
    monkeypatch.setattr(background, "IDLE", 0.05)
    monkeypatch.setattr(jobs, "SHORTEST_PAUSE", 0)
    monkeypatch.setattr(jobs, "PAUSE_RATIO", 0.1)


@pytest.fixture
def clock(monkeypatch):
    """Sets how far the clock is ahead."""
    now = times.now

    def set_ahead_by(**span):
        ahead = timedelta(**span) // timedelta(microseconds=1)
        monkeypatch.setattr(times, "now", lambda: now() + ahead)

    return set_ahead_by
