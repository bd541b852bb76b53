"""Times, ages and files as people type them."""

import os
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import click

from turnlog.cli.output import note
from turnlog.storage.files import decode_text

_SECONDS = {
    **dict.fromkeys(["s", "sec", "second"], 1),
    **dict.fromkeys(["m", "min", "minute"], 60),
    **dict.fromkeys(["h", "hr", "hour"], 3600),
    **dict.fromkeys(["d", "day"], 86_400),
    **dict.fromkeys(["w", "week"], 7 * 86_400),
    **dict.fromkeys(["y", "year"], 365 * 86_400),
}
_AMOUNT = r"([0-9]{1,9}(?:\.[0-9]+)?)\s*([a-z]+)\s*"


def _age(text: str) -> timedelta | None:
    """Lower case only, as 6M could as well mean months."""
    if not re.fullmatch(f"(?:{_AMOUNT})+", text):
        return timedelta(0) if text == "0" else None
    seconds = 0.0
    for amount, unit in re.findall(_AMOUNT, text):
        if not (size := _SECONDS.get(unit.removesuffix("s") if len(unit) > 2 else unit)):
            return None
        seconds += float(amount) * size
    return timedelta(seconds=seconds) if seconds <= 1000 * _SECONDS["y"] else None


class Age(click.ParamType):  # type: ignore[type-arg]  # not generic in click 8.1
    name = "age"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        age = _age(value.strip())
        if age is None:
            self.fail(f"{value!r} is not an age such as 90d. The units are s, m, h, d, w and y.")
        return age


class Moment(click.ParamType):  # type: ignore[type-arg]  # not generic in click 8.1
    name = "version|time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        text = value.strip()
        if re.fullmatch(r"v?[0-9]{1,18}", text) and not re.fullmatch(r"20\d\d[01]\d[0-3]\d", text):
            return int(text.removeprefix("v"))
        age = _age("0" if text == "now" else text[:-3].strip() if text.endswith("ago") else "")
        try:
            given = datetime.now(UTC) - age if age is not None else _iso(text)
            moment = given.astimezone() if age is not None or not given.tzinfo else given
        except (ValueError, OverflowError, OSError):
            self.fail(
                f"{value!r} is not a version, a time such as 2026-03-01T14:30 or "
                "2026-03-01T14:30Z, or an age such as '2h ago'."
            )
        zone = "" if given.tzinfo else ", in local time"
        note(f"Read {text!r} as {moment.isoformat(' ')}{zone}.", dim=True)
        return moment


class Time(Moment):
    """Where no version could be meant, an age needs no "ago"."""

    name = "time|age"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        text = value.strip()
        with suppress(click.BadParameter):
            moment = super().convert(text if _age(text) is None else f"{text} ago", param, ctx)
            if isinstance(moment, datetime):
                return moment
        self.fail(f"{value!r} is not a time such as 2026-03-01T14:30, or an age such as 7d.")


def _iso(text: str) -> datetime:
    return datetime.fromisoformat(re.sub(r"\s*(z|UTC)$", "Z", text))


class TextFile(click.Path):
    """Gives the file's text, and refuses a file that has none."""

    def __init__(self) -> None:
        super().__init__(exists=True, dir_okay=False)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path = os.fsdecode(super().convert(value, param, ctx))
        text = decode_text(Path(path).read_bytes())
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


def given(**filters: Any) -> dict[str, Any]:
    """The methods refuse None for a filter, so that it never stands for everyone."""
    return {name: value for name, value in filters.items() if value is not None}
