"""Tells the time that expiry goes by, which one wrong clock cannot move far ahead.

On PostgreSQL the server's clock is the second witness. A SQLite store has one host, so it keeps
its last reading of that host's clock, and does not count a long step that nothing confirms.
"""

import os
import time
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from turnlog.errors import TamperError
from turnlog.format import times
from turnlog.keys.keyring import Keyring
from turnlog.log import state
from turnlog.storage import policy_queries
from turnlog.storage.fence import POLICY_ROW
from turnlog.storage.transaction import Transaction

# In microseconds. A daily job on a host that restarts may miss a run, and still count in full.
LONGEST_UNCONFIRMED_STEP = 50 * times.HOUR
# A gap up to this long, across a restart, is counted once the clock has gone on for as long again.
LONGEST_COUNTED_GAP = 35 * times.DAY


class Clock(NamedTuple):
    """One reading of the time, with the gaps before it that do not count."""

    now: int
    gaps: tuple[tuple[int, int, bool], ...] = ()  # oldest first: from, to, and if it may yet count
    boot: str = ""  # names the start of the host that `ticks` count from
    ticks: int = 0
    set_back: int = 0  # by how much the clock is behind the earlier readings

    def ago(self, span: int) -> int:
        """Returns the time since which `span` has passed, apart from the gaps."""
        moment = self.now
        for start, end, _ in reversed(self.gaps):
            if moment - span >= end:
                break
            moment, span = start, span - (moment - end)
        return moment - span

    def carried_on(self) -> int:
        """Returns the time that it is at least, by this reading and the host's monotonic clock."""
        return self.now + (max(_ticks() - self.ticks, 0) if self.boot == _boot() else 0)


def server_time(transaction: Transaction) -> int | None:
    """Returns the database server's time, or None on SQLite."""
    if transaction.writing:
        return transaction.server_time
    found: int | None = transaction.rows(policy_queries.SERVER_TIME)[0][0]
    return found


def read_clock(transaction: Transaction, last: Clock | None) -> Clock:
    """Returns the time that both witnesses have reached. `last` is the previous reading."""
    now, server = times.now(), server_time(transaction)
    if server is not None:
        return Clock(min(now, server))
    gaps, reached = (list(last.gaps), last.carried_on()) if last else ([], now)
    # If the clock was put right, that undoes its step.
    while gaps and (gaps[-1][1] > now or reached - now > gaps[-1][1] - gaps[-1][0] - times.HOUR):
        start, end, _ = gaps.pop()
        reached -= end - start

    def stays(start: int, end: int, may_count: bool) -> bool:
        is_counted = may_count and end - start <= min(now - end + times.HOUR, LONGEST_COUNTED_GAP)
        return end - start > LONGEST_UNCONFIRMED_STEP and not is_counted

    is_same_boot = bool(last and last.boot == _boot())
    set_back = max(reached + (last.set_back if last and is_same_boot else 0) - now, 0)
    left = tuple(gap for gap in [*gaps, (reached, now, not is_same_boot)] if stays(*gap))
    return Clock(now, left, _boot(), _ticks(), set_back)


def later_time(transaction: Transaction, last: Clock | None) -> int | None:
    """Returns the second witness's time if this host's clock is behind it, and otherwise None."""
    witness = server_time(transaction) or (last.carried_on() + last.set_back if last else 0)
    return witness if times.is_future(witness) else None


def last_reading(keyring: Keyring, transaction: Transaction) -> Clock | None:
    """Returns the stored reading. None if there is none, or if it was altered."""
    with suppress(TamperError):
        if stored := state.get(keyring, transaction, POLICY_ROW):
            stored["gaps"] = tuple(map(tuple, stored["gaps"]))
            return Clock(**stored)
    return None


def keep_reading(keyring: Keyring, transaction: Transaction, reading: Clock) -> None:
    """Stores a reading, which makes every process read the policy again at its next write.

    The caller holds the admin log's lock.
    """
    state.put(keyring, transaction, POLICY_ROW, reading._asdict())
    transaction.policy_mark = os.urandom(16)  # for the writes that share this transaction


def _ticks() -> int:
    return int(time.monotonic() * 1_000_000)


@cache
def _boot() -> str:
    """Names this start of the host, or else the host, as its ticks only fall at a restart."""
    try:
        name = Path("/proc/sys/kernel/random/boot_id").read_bytes()
    except OSError:
        import platform

        name = platform.node().encode()
    return sha256(name).hexdigest()[:16]
