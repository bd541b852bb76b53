"""Moves time on for every clock that expiry asks, or sets one of them wrong."""

from datetime import timedelta

from turnlog.format import times
from turnlog.log import clock

_MICROSECOND = timedelta(microseconds=1)


class Clocks:
    """`host_is_off_by` and `server_is_off_by` may be set to any timedelta."""

    def __init__(self, monkeypatch):
        self.passed = self.host_is_off_by = self.server_is_off_by = timedelta(0)
        self._restarts = 0
        now, ticks, server_time = times.now, clock._ticks, clock.server_time

        def moved(time, error):
            return time and time + (self.passed + error) // _MICROSECOND

        monkeypatch.setattr(times, "now", lambda: moved(now(), self.host_is_off_by))
        monkeypatch.setattr(clock, "_ticks", lambda: moved(ticks(), timedelta(0)))
        monkeypatch.setattr(clock, "_boot", lambda: f"boot {self._restarts}")
        monkeypatch.setattr(
            clock, "server_time", lambda tx: moved(server_time(tx), self.server_is_off_by)
        )

    def wait(self, **length):
        self.passed += timedelta(**length)

    def restart_the_host(self):
        self._restarts += 1
