"""One write under a wrong clock does not misdate those after it."""

from datetime import UTC, datetime, timedelta

import pytest

from support import said
from turnlog.format import times

TEN_YEARS = timedelta(days=3650)


@pytest.fixture
def clock(monkeypatch):
    """Sets how far the clock is off."""
    now = times.now

    def set_off_by(error):
        monkeypatch.setattr(times, "now", lambda: now() + error // timedelta(microseconds=1))

    return set_off_by


@pytest.mark.parametrize("wrong", [[0], [1], [4], [3, 4, 5, 6, 7, 8, 9, 10], [2, 9]], ids=str)
def test_later_writes_are_dated_and_found_by_their_own_time(store, clock, wrong, small_structures):
    session, moments = store.session("chat").sync, {}
    for number in range(17):
        clock(TEN_YEARS if number in wrong else timedelta(0))
        session.add_items(said(number))
        if number not in wrong:
            moments[number + 1] = datetime.now(UTC)
    assert {count: session.count(at=moment) for count, moment in moments.items()} == {
        count: count for count in moments
    }
    assert session.events()[-1].time <= moments[17]
    assert session.info().created <= session.info().updated <= moments[17]
    assert [change.event.version for change in store.feed()] == list(range(1, 18))
    assert store.verify()
    assert [each.session_id for each in store.expire(timedelta(0)).erased] == ["chat"]


def test_the_admin_log_recovers_too(store, clock):
    clock(TEN_YEARS)
    store.set_retention(timedelta(1))
    clock(timedelta(0))
    store.set_retention(timedelta(2))
    assert store.admin_events()[-1].time <= datetime.now(UTC)


def test_expiry_names_a_session_that_is_dated_in_the_future(store, clock):
    clock(TEN_YEARS)
    store.session("chat").sync.add_items(said("a"))
    clock(timedelta(0))
    result = store.expire(timedelta(0))
    assert (result.erased, [(k.session_id, k.cause) for k in result.kept]) == (
        [],
        [("chat", "future")],
    )


def test_a_store_that_was_idle_for_years_takes_a_write(session, clock):
    session.sync.add_items(said("a"))
    clock(TEN_YEARS)
    session.sync.add_items(said("b"))
    first, second = session.sync.events()
    assert second.time - first.time >= TEN_YEARS


@pytest.mark.parametrize("error", [timedelta(seconds=5), timedelta(hours=3), TEN_YEARS])
def test_times_do_not_follow_a_clock_that_falls_behind_the_whole_log(session, clock, error):
    session.sync.add_items(said("a"))
    clock(-error)
    session.sync.add_items(said("b"))
    first, second = session.sync.events()
    assert second.time == first.time
