"""Reads times, ages and files as people type them."""

import math
import os
import re
from calendar import monthrange
from datetime import datetime, timedelta
from typing import Any

import click

from turnlog.api import serving
from turnlog.cli.output import note
from turnlog.format import times

_MINUTE, _HOUR, _DAY, _YEAR = 60, 3600, 86_400, 365 * 86_400
_SECONDS = {
    **dict.fromkeys(["s", "sec", "second"], 1),
    **dict.fromkeys(["m", "min", "minute"], _MINUTE),
    **dict.fromkeys(["h", "hr", "hour"], _HOUR),
    **dict.fromkeys(["d", "day"], _DAY),
    **dict.fromkeys(["w", "week"], 7 * _DAY),
    **dict.fromkeys(["y", "year"], _YEAR),
}
_AMOUNT = r"([0-9]{1,9}(?:\.[0-9]+)?)\s*([a-z]+)\s*"


class _UnclearError(ValueError):
    """The text has more than one reading. The message says how to write each."""


def _age(text: str, *, lone_m: bool) -> tuple[int, timedelta] | None:
    """Reads an age as calendar years and the rest. With `lone_m`, a plain 30m is minutes."""
    if not re.fullmatch(f"(?:{_AMOUNT})+", text):  # in lower case, as 6M could well be months
        return (0, timedelta(0)) if text == "0" else None
    parts = re.findall(_AMOUNT, text)
    sizes = [_SECONDS.get(unit.removesuffix("s") if unit[2:] else unit, 0) for _, unit in parts]
    if not all(sizes):
        return None
    is_minutes = _YEAR not in sizes and ({1, _HOUR} & {*sizes} or (lone_m and not parts[1:]))
    if any(unit == "m" for _, unit in parts) and not is_minutes:
        raise _UnclearError(
            "m could be minutes or months. Write min for minutes, and give months in days, "
            "such as 184d for six."
        )
    if sizes != sorted(set(sizes), reverse=True):
        raise _UnclearError("give each unit once, and the largest first.")
    if any(re.fullmatch(r"[1-9][0-9]{0,2}\.[0-9]{3}", amount) for amount, _ in parts):
        raise _UnclearError("the dot could be a decimal point or mark thousands. Leave it out.")
    amounts = {size: float(amount) for size, (amount, _) in zip(sizes, parts, strict=True)}
    if sum(size * amount for size, amount in amounts.items()) >= 999 * _YEAR:
        return None
    if (years := amounts.pop(_YEAR, 0)) % 1:
        raise _UnclearError("give a part of a year in days, such as 1y184d for a year and a half.")
    return int(years), timedelta(seconds=sum(size * amount for size, amount in amounts.items()))


class Age(click.ParamType):  # type: ignore[type-arg]  # not generic in click 8.1
    """A period for which data is kept. Years take their longest, so nothing is destroyed early."""

    name = "age"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            age = _age(value.strip(), lone_m=False)
        except _UnclearError as error:
            self.fail(f"{value!r} is unclear: {error}")
        if age is None:
            self.fail(f"{value!r} is not an age such as 90d. The units are s, min, h, d, w and y.")
        years, rest = age
        return timedelta(days=365 * years + math.ceil(years / 4)) + rest


class Moment(click.ParamType):  # type: ignore[type-arg]  # not generic in click 8.1
    name = "version|time"
    _expected = (
        "a version, a time such as 2026-03-01T14:30 or 2026-03-01T14:30Z, "
        "or an age such as '2h ago'"
    )

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        text = value.strip()
        if re.fullmatch(r"v?[0-9]{1,18}", text) and not re.fullmatch(r"20\d\d[01]\d[0-3]\d", text):
            return int(text.removeprefix("v"))
        return self._time(text, text[:-3] if text.endswith("ago") else "")

    def _time(self, text: str, as_age: str) -> datetime:
        """Reads a time or an age, and tells the user how it read it."""
        try:
            age = _age("0" if text == "now" else as_age.strip(), lone_m=True)
            given = _ago(*age) if age else times.parse(text)
            moment = given.astimezone() if age else given if given.tzinfo else _local(given)
        except _UnclearError as error:
            self.fail(f"{text!r} is unclear: {error}")
        except (ValueError, OverflowError, OSError):
            self.fail(f"{text!r} is not {self._expected}.")
        zone = "" if given.tzinfo else ", in local time"
        note(f"Read {text!r} as {moment.isoformat(' ')}{zone}.", dim=True)
        return moment


class Time(Moment):
    """A moment that cannot be a version, so an age needs no "ago"."""

    name = "time|age"
    _expected = "a time such as 2026-03-01T14:30, or an age such as 7d"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return self._time(text := value.strip(), text.removesuffix("ago"))


def _ago(years: int, rest: timedelta) -> datetime:
    """Returns the time so long ago. Years keep the date, but a leap day becomes the 28th."""
    now = times.to_datetime(times.now())
    year = now.year - years
    return now.replace(year, day=min(now.day, monthrange(year, now.month)[1])) - rest


def _local(naive: datetime) -> datetime:
    if (moment := naive.astimezone()) != naive.replace(fold=1).astimezone():
        raise _UnclearError(
            "local clocks skipped that time, or showed it twice. Give the time with its offset, "
            "as in 2026-03-01T14:30+01:00."
        )
    return moment


class TextFile(click.Path):
    """Gives the file's text, and refuses a file that has none."""

    def __init__(self) -> None:
        super().__init__(exists=True, dir_okay=False)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path = os.fsdecode(super().convert(value, param, ctx))
        text = serving.read_text_file(path)
        if not text.strip():
            self.fail(f"The file {path!r} is empty.", param, ctx)
        return text


class TextOrFile(click.ParamType):  # type: ignore[type-arg]  # not generic in click 8.1
    name = "key|file"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not value.strip():
            self.fail("It is empty. Give the key, or a file that holds it.", param, ctx)
        is_key = "+" in value and not os.path.isfile(value)
        return value if is_key else TextFile().convert(value, param, ctx)


def pattern_of(text: str, is_regex: bool) -> str | re.Pattern[str]:
    try:
        return re.compile(text) if is_regex else text
    except (re.error, OverflowError) as error:
        raise click.UsageError(f"The pattern is not a regular expression: {error}.") from None


def check_period(since: datetime | None, until: datetime | None) -> None:
    if since and until and since >= until:
        raise click.UsageError(
            "--until must be later than --since. A date alone means the start of that day."
        )


def given(**filters: Any) -> dict[str, Any]:
    """Drops the filters that are None, which the methods refuse lest it stand for everyone."""
    return {name: value for name, value in filters.items() if value is not None}
