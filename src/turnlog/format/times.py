"""Times are stored as whole microseconds since 1970, which no database rounds or shifts."""

import re
import time
from datetime import UTC, datetime, timedelta

# Clocks that differ by more than this, in microseconds, are not both right.
TOLERANCE = 300_000_000

HOUR = 3_600_000_000
DAY = 24 * HOUR

_FIRST_STORE = 1_735_689_600_000_000  # 2025. A clock that says less has lost its time.

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)

# `fromisoformat` alone reads 14.30 as 14:00:00.3, and the offset in 2026-03-01+02:00 as an hour.
_ISO = re.compile(
    r"""(?P<date> \d{4}-\d\d-\d\d | \d{8} | \d{4}-W\d\d-\d )
    (?: (?: T | \s+ )
        (?P<clock> \d\d (?: :\d\d (?: :\d\d (?:[.,]\d+)? )? )?
                 | (?<=T) \d{4} (?: \d\d (?:[.,]\d+)? )? )
        # After an hour alone, as in 09-12, a number need not be an offset.
        (?: \s* (?P<utc> Z | UTC )
          | (?<![T\s]\d\d) \s* (?P<offset> [+-] (?:0\d|1[0-4]) (?: :?[0-5]\d )? ) )?
    )?""",
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)


def now() -> int:
    return time.time_ns() // 1000


def is_future(microseconds: int) -> bool:
    return microseconds > now() + TOLERANCE


def next_in_log(first: int, last: int) -> int:
    """Returns the time for a new event, in a log whose first and last events have these.

    It is never before `last`, unless that is the wrong one of the two clocks. If the log began
    before now, it has jumped ahead since. If it all lies ahead, only a wide gap tells.
    """
    time = now()
    if last > time >= _FIRST_STORE and last - time > (TOLERANCE if first <= time else DAY):
        return time
    return max(time, last)


def parse(text: str) -> datetime:
    """Reads an ISO date or time that has only one meaning. It is naive if it names no zone."""
    if not (match := _ISO.fullmatch(text)):
        raise ValueError("It is not a date or a time such as 2026-03-01T14:30Z.")
    zone = "Z" if match["utc"] else match["offset"] or ""
    return datetime.fromisoformat(f"{match['date'].upper()}T{match['clock'] or '00'}{zone}")


def in_words(age: timedelta) -> str:
    """Writes a length of time, with no hours if it is a whole number of days."""
    return str(age).removesuffix(", 0:00:00")


def to_datetime(microseconds: int) -> datetime:
    return _EPOCH + microseconds * _MICROSECOND


def from_datetime(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def since(microseconds: int) -> timedelta:
    return (now() - microseconds) * _MICROSECOND
