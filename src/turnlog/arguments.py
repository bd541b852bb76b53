"""Checks of the public methods' arguments, made before any work starts."""

import inspect
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from types import EllipsisType
from typing import Any, Literal, TypedDict

from turnlog.format import times

MAX_NAME_CHARACTERS = 1024
MAX_REASON_CHARACTERS = 65_536

_LARGEST = 2**62  # past any real count or version, and within both databases' integers

KeepActors = Iterable[str] | Callable[[str], bool]
Prices = Mapping[str, Mapping[str, float]]  # by model, what a million tokens of each kind cost


class RunFilters(TypedDict, total=False):
    """The keywords that choose runs. A run has to pass all that are given."""

    since: datetime | None
    until: datetime | None
    subject: str
    agent: str | None
    model: str | None
    outcome: str | None
    tool: str | None
    failed_tool: str | Literal[True] | None  # True stands for any tool.
    labels: Mapping[str, str | int | float] | None
    annotation: str | None
    value: str | int | float | None


def text(value: object, label: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{label} must be a str, not {type(value).__name__}.")
    return value


def optional_text(value: object, label: str) -> str | None:
    return None if value is None else text(value, label)


def _limited(value: object, label: str, most: int) -> str:
    if len(checked := text(value, label)) > most:
        raise ValueError(f"{label} has {len(checked):,} characters, past the limit of {most:,}.")
    return checked


def actor(value: object, label: str = "actor") -> str | None:
    return None if value is None else _limited(value, label, MAX_NAME_CHARACTERS)


def reason(value: object, label: str = "reason") -> str | None:
    """Checks a reason or a purpose."""
    return None if value is None else _limited(value, label, MAX_REASON_CHARACTERS)


def name(value: object, label: str) -> str:
    """Checks a session id, a subject, or another string that things are found by."""
    checked = _limited(value, label, MAX_NAME_CHARACTERS)
    try:
        return checked.encode().decode()  # a plain str, also for a subclass such as an enum
    except UnicodeEncodeError:
        raise ValueError(f"{label} holds a lone surrogate, so it is not valid Unicode.") from None


def session_id(value: object) -> str:
    """Checks a session id. An integer stands for its digits, as it does in `SQLiteSession`."""
    is_integer = isinstance(value, int) and not isinstance(value, bool)
    return name(int.__repr__(value) if is_integer else value, "session_id")


def optional_session_id(value: object) -> str | None:
    return None if value is None else session_id(value)


def left_out_or_session_id(value: str | int | EllipsisType) -> str | None:
    return left_out_or_name(session_id(value) if isinstance(value, int) else value, "session_id")


def optional_name(value: object, label: str) -> str | None:
    return None if value is None else name(value, label)


def labels(value: object) -> dict[str, Any]:
    """Checks a run's labels, which map names to texts, numbers and flags."""
    if not isinstance(value, Mapping | None):
        raise TypeError(f"labels must be a dict, not {type(value).__name__}.")
    checked = {name(key, "A label's name"): each for key, each in (value or {}).items()}
    for key, each in checked.items():
        if not isinstance(each, str | int | float):
            kind = type(each).__name__
            raise TypeError(f"The label {key!r} must be a str, a number or a bool, not {kind}.")
    return checked


def wait(value: object) -> float:
    """Checks how long a run may wait for its session, and returns it in seconds."""
    if not isinstance(value, int | float) or not value >= 0:
        raise ValueError("wait must be True, False or a number of seconds.")
    return math.inf if value is True else value


def integer(value: Any, label: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{label} must be an int, not {type(value).__name__}.")
    return min(operator.index(value), _LARGEST)


def flag(value: object, label: str) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{label} must be True or False, not {type(value).__name__}.")
    return value


def natural(value: object, label: str) -> int:
    number = integer(value, label)
    if number < 0:
        raise ValueError(f"{label} must not be negative.")
    return number


def jobs(value: object) -> int:
    number = integer(value, "jobs")
    if number < 1:
        raise ValueError("jobs must be 1 or more. It is the number of cores to use.")
    return number


def optional_natural(value: object, label: str) -> int | None:
    return None if value is None else natural(value, label)


def optional_positive(value: object, label: str) -> int | None:
    if value is not None and integer(value, label) < 1:
        raise ValueError(f"{label} must be 1 or more, or None.")
    return optional_natural(value, label)


def limit(value: object) -> int | None:
    """Checks a limit. One below 0 means 0, as it does in the Agents SDK."""
    return None if value is None else max(integer(value, "limit"), 0)


def page(
    count: object, offset: object, at: object
) -> tuple[int | None, int, int | datetime | None]:
    return limit(count), natural(offset, "offset"), optional_moment(at, "at")


def moment(value: object, label: str) -> int | datetime:
    """Checks a version or a time."""
    if isinstance(value, datetime):
        if value.utcoffset() is None:
            raise ValueError(f"{label} has no time zone. Pass an aware datetime, such as in UTC.")
        return value
    if not hasattr(value, "__index__"):
        raise TypeError(f"{label} must be a version or a datetime, not {type(value).__name__}.")
    return natural(value, label)


def optional_moment(value: object, label: str) -> int | datetime | None:
    return None if value is None else moment(value, label)


def optional_time(value: object, label: str) -> int | None:
    if value is None:
        return None
    if not isinstance(value, datetime):
        raise TypeError(f"{label} must be a datetime, not {type(value).__name__}.")
    moment(value, label)
    return times.from_datetime(value)


def blocking_function(value: Any, label: str) -> Callable[..., Any]:
    if not callable(value) or inspect.iscoroutinefunction(value):
        raise TypeError(f"{label} must be a blocking function, and not async.")
    function: Callable[..., Any] = value
    return function


def left_out_or_name(value: str | EllipsisType, label: str) -> str | None:
    """None is refused, so that a missing user id never stands for everyone."""
    if value is None:
        raise ValueError(f"{label} is None. Pass a value, or leave the argument out.")
    return None if value is ... else name(value, label)


def uid(value: object) -> bytes:
    if not re.fullmatch(r"[0-9a-fA-F]{32}", digits := text(value, "uid")):
        raise ValueError(
            "uid must be 32 hex digits, as in SessionInfo.uid. It is not a session id."
        )
    return bytes.fromhex(digits)


def interval(value: object, label: str) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if not isinstance(seconds, int | float) or not 0 < seconds < 2**31:
        raise ValueError(f"{label} must be a positive number of seconds, or a timedelta.")
    return seconds


def age(value: object, label: str) -> timedelta:
    if not isinstance(value, timedelta):
        raise TypeError(f"{label} must be a timedelta, not {type(value).__name__}.")
    if not timedelta(0) <= value <= timedelta(days=365_000):
        raise ValueError(f"{label} must be between zero and a thousand years.")
    return value


def timeout(value: object) -> float:
    if not isinstance(value, int | float) or not value >= 0:
        raise ValueError("timeout must be a number of seconds, and not negative.")
    return min(value, 2_000_000)  # Both databases take milliseconds as a 32-bit integer.
