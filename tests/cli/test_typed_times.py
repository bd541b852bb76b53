"""A typed time or period is read as it was meant, or refused."""

import time
from datetime import UTC, date, datetime, timedelta

import click
import pytest

from support.shell import run
from turnlog.cli.values import Age, Moment, Time
from turnlog.format import times


@pytest.fixture(autouse=True)
def in_berlin(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def read(kind, text):
    return kind().convert(text, None, None)


@pytest.mark.parametrize("kind", [Moment, Time])
@pytest.mark.parametrize(
    ("text", "in_utc"),
    [
        ("2026-03-01", "2026-02-28 23:00"),
        ("20260301", "2026-02-28 23:00"),
        ("2026-W09-7", "2026-02-28 23:00"),
        ("2026-07-01 14", "2026-07-01 12:00"),
        (" 2026-03-01  14:30 ", "2026-03-01 13:30"),
        ("20260301T143005Z", "2026-03-01 14:30:05"),
        ("2026-03-01t14:30:05,25z", "2026-03-01 14:30:05.25"),
        ("2026-03-01 14:30 UTC", "2026-03-01 14:30"),
        ("2026-03-01 14:30:00 -0500", "2026-03-01 19:30"),
        ("2026-03-01T14:30+05:45", "2026-03-01 08:45"),
        ("2026-03-01 14:30+02", "2026-03-01 12:30"),
        ("2026-10-25 02:30+01:00", "2026-10-25 01:30"),
    ],
)
def test_a_clear_time_is_read(kind, text, in_utc):
    assert read(kind, text) == datetime.fromisoformat(f"{in_utc}Z")


@pytest.mark.parametrize("kind", [Moment, Time])
@pytest.mark.parametrize(
    "text",
    [
        *("14.30", "14:30", "01.03.2026", "03/01/2026", "2026-03", "2026-02-30", "ago", ""),
        *(f"2026-03-01{rest}" for rest in ("+02:00", "-05:00", " -05:00", "+02", "-14", "Z")),
        *(f"2026-03-01 {clock}" for clock in ("14.30", "14,30", "14.30.00", "14:30.5", "14h30")),
        *(f"2026-03-01 {clock}" for clock in ("09-12", "14-30", "2:30 pm", "2026", "14:30 EST")),
        *(f"2026-03-01T14:30{zone}" for zone in (" 02:00", "+02:75", "-15:00", " UTC+2", "+2")),
        *("2026-03-29 02:30", "2026-10-25 02:30"),  # skipped, and shown twice
        *("1y6m ago", "6m2d ago", "6M ago", "1.5y ago", "6mo ago", "5000y ago"),
    ],
)
def test_an_unclear_time_is_refused(kind, text):
    with pytest.raises(click.BadParameter):
        read(kind, text)


@pytest.mark.parametrize(
    ("now", "text", "expected"),
    [
        ("2028-03-01 12:00", "1y", "2027-03-01 12:00"),
        ("2027-03-01 12:00", "1y", "2026-03-01 12:00"),
        ("2028-02-29 12:00", "7 years 1 day", "2021-02-27 12:00"),
        ("2028-02-29 12:00", "30m", "2028-02-29 11:30"),
    ],
)
def test_an_age_goes_back_by_the_calendar(monkeypatch, now, text, expected):
    monkeypatch.setattr(
        times, "now", lambda: times.from_datetime(datetime.fromisoformat(f"{now}Z"))
    )
    moment = datetime.fromisoformat(expected).replace(tzinfo=UTC)
    assert read(Time, text) == read(Time, f"{text} ago") == read(Moment, f"{text} ago") == moment


@pytest.mark.parametrize("years", [*range(1, 13), 30, 75, 100])
def test_years_are_the_longest_that_so_many_calendar_years_can_be(years):
    def length(start):
        first_of_the_month = date(start.year + years, start.month, 1)
        return first_of_the_month + timedelta(start.day - 1) - start

    starts = (date(1999, 1, 1) + timedelta(days) for days in range(40 * 366))
    assert read(Age, f"{years}y") == max(map(length, starts))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0", timedelta(0)),
        ("6min", timedelta(minutes=6)),
        ("1h30m", timedelta(minutes=90)),
        ("2m30s", timedelta(seconds=150)),
        ("1.5d", timedelta(hours=36)),
        ("0.125d", timedelta(hours=3)),
        ("2 weeks 1 day", timedelta(days=15)),
        ("1y184d", timedelta(days=550)),
    ],
)
def test_a_clear_period_is_read(text, expected):
    assert read(Age, text) == expected


@pytest.mark.parametrize(
    "text",
    ["6m", "1y6m", "1y 6 m 2h", "6m15d", "6m1d1h", "6M", "0.5y", "2.557d", "2,557d", "1d1d", "90"],
)
def test_an_unclear_period_is_refused(text):
    with pytest.raises(click.BadParameter):
        read(Age, text)


@pytest.mark.usefixtures("shell")
def test_six_m_neither_expires_everything_nor_protects_nothing(place):
    before = place.dump()
    for line in ("expire 6m --reason old --yes", "retention 6m", "audit --since 1y6m"):
        assert "minutes or months" in run(line, 2)
    assert place.dump() == before
