"""The policy expires idle sessions, a day after it says so, and never for one wrong clock."""

from datetime import timedelta

import pytest

from support import said
from support.clocks import Clocks
from support.sites import Site
from turnlog import HoldError
from turnlog.compliance import policy
from turnlog.format import paging

DAY, MONTH, YEARS = timedelta(days=1), timedelta(days=30), timedelta(days=3650)


@pytest.fixture
def clocks(monkeypatch):
    return Clocks(monkeypatch)


@pytest.fixture
def store(place, clocks):
    return place.open(upkeep=False)


on_sqlite = pytest.mark.parametrize("kind", ["sqlite"])


def write(store, *names, **options):
    for name in names:
        store.session(name, **options).sync.add_items(said("a"))


def expired(store, limit=None):
    store.seal()
    result = policy.expire_due(store._backend, limit)
    return [each.session_id for each in result.erased] if result else []


def overdue(store):
    return policy.overdue(store._backend)


def test_an_expiry_needs_force_counts_its_sessions_and_waits_a_day(store, clocks):
    write(store, "old", "older", "held")
    store.hold("held")
    clocks.wait(days=40)
    write(store, "new")
    with pytest.raises(HoldError, match=r"would erase 2 session.*force=True"):
        store.set_policy(expire_after=MONTH)
    assert store.policy().expire_after is None
    result = store.set_policy(expire_after=MONTH, force=True)
    assert (result.would_erase, result.expire_after, result.until_then) == (2, MONTH, None)
    assert abs(result.takes_effect - store.admin_events()[-1].time - DAY) < timedelta(seconds=30)
    clocks.wait(hours=23)
    store.set_policy(masks=["cards"], expire_after=MONTH)  # It does not begin the day again.
    assert expired(store) == []
    clocks.wait(hours=2)
    assert store.policy().takes_effect is None
    assert expired(store) == ["old", "older"]
    write(store, "old")  # Its id is free.
    assert store.verify()


def test_the_longer_age_holds_while_a_shorter_one_waits(store, clocks):
    store.set_policy(expire_after=3 * MONTH, force=True)
    for name, days in (("oldest", 40), ("old", 55)):
        write(store, name)
        clocks.wait(days=days)
    with pytest.raises(HoldError):
        store.set_policy(expire_after=MONTH)
    assert store.set_policy(expire_after=MONTH, force=True).until_then == 3 * MONTH
    assert expired(store) == ["oldest"]
    clocks.wait(hours=25)
    assert expired(store) == ["old"]


def test_a_longer_age_holds_at_once_even_for_a_call_under_way(store, clocks, monkeypatch):
    store.set_policy(expire_after=MONTH, force=True)
    write(store, "old")
    clocks.wait(days=40)
    erase = policy._erase

    def lengthening(*arguments, dry_run):
        if not dry_run:
            assert store.set_policy(expire_after=2 * MONTH).takes_effect is None
        return erase(*arguments, dry_run=dry_run)

    monkeypatch.setattr(policy, "_erase", lengthening)
    assert expired(store) == []
    clocks.wait(days=21)
    assert expired(store) == ["old"]


def test_a_description_keeps_a_session_and_a_redaction_does_not(store, clocks):
    store.set_policy(expire_after=MONTH, force=True)
    write(store, "described", "redacted")
    clocks.wait(days=20)
    store.session("described").sync.describe(update={"title": "b"})
    store.session("redacted").sync.redact("a")
    clocks.wait(days=11)
    assert expired(store) == ["redacted"]


def test_it_never_passes_the_minimum_retention(store, clocks):
    store.set_retention(2 * MONTH, allow=["expire"])
    store.set_policy(expire_after=MONTH, force=True)
    write(store, "old")
    clocks.wait(days=59)
    assert (expired(store), overdue(store)) == ([], 0)
    clocks.wait(days=2)
    assert expired(store) == ["old"]


def test_held_sessions_are_passed_once_and_expire_when_released(store, clocks, monkeypatch):
    monkeypatch.setattr(paging, "SESSIONS", 3)
    monkeypatch.setattr(policy, "_EXAMINED_FOR_A_COUNT", 2)
    store.set_policy(expire_after=MONTH, force=True)
    write(store, *"abcd", subject="ann")
    write(store, *"efghij")
    store.hold_subject("ann")
    store.hold("g")
    clocks.wait(days=32)
    assert expired(store, limit=1) == ["e"]
    assert overdue(store) == 4
    assert [expired(store, limit=3), expired(store, limit=3)] == [[*"fhi"], ["j"]]
    assert (policy.expire_due(store._backend), overdue(store)) == (None, 0)
    store.release("g")
    assert expired(store) == ["g"]
    store.release_subject("ann")
    assert overdue(store) == 0
    clocks.wait(hours=25)
    assert overdue(store) > 0
    assert expired(store) == [*"abcd"]


def test_a_session_is_overdue_only_after_a_day(store, clocks):
    store.set_policy(expire_after=MONTH, force=True)
    write(store, "old", "held")
    store.hold("held")
    clocks.wait(days=30, hours=23)
    assert overdue(store) == 0
    clocks.wait(hours=2)
    assert overdue(store) == 1


@on_sqlite
def test_a_damaged_session_is_kept_and_holds_up_no_other(place, store, clocks):
    store.set_policy(expire_after=MONTH, force=True)
    write(store, "damaged", "old")
    uid = bytes.fromhex(store.session("damaged").sync.info().uid)
    place.tamper("UPDATE turnlog_heads SET state = x'00' WHERE uid = :uid", uid=uid)
    clocks.wait(days=32)
    result = policy.expire_due(store._backend)
    assert [each.session_id for each in result.erased] == ["old"]
    assert ([each.cause for each in result.kept], overdue(store)) == (["damaged"], 0)


@on_sqlite
def test_a_session_that_is_only_listed_as_old_is_kept(place, store, clocks):
    store.set_policy(expire_after=MONTH, force=True)
    clocks.wait(days=2)
    write(store, "new")
    place.tamper("UPDATE turnlog_heads SET time = 1 WHERE time IS NOT NULL")
    assert expired(store) == []


@pytest.mark.parametrize("error", [3 * DAY, 40 * DAY, YEARS], ids=str)
def test_a_clock_that_is_ahead_expires_nothing_and_cuts_no_delay(store, clocks, error):
    write(store, "old")
    clocks.wait(days=40)
    write(store, "new")
    store.set_policy(expire_after=MONTH, force=True)
    clocks.host_is_off_by = error
    assert [expired(store), expired(store)] == [[], []]
    clocks.wait(hours=25)
    assert expired(store) == ["old"]
    clocks.host_is_off_by = timedelta(0)
    clocks.wait(days=28)
    assert expired(store) == []
    clocks.wait(days=2)
    assert expired(store) == ["new"]


@pytest.mark.parametrize("error", [2 * DAY, 40 * DAY, YEARS], ids=str)
def test_a_session_written_under_a_slow_clock_has_its_full_time(place, store, clocks, error):
    store.set_policy(expire_after=MONTH, force=True)
    clocks.wait(days=5)
    clocks.host_is_off_by = -error
    write(place.open(upkeep=False), "chat")
    clocks.host_is_off_by = timedelta(0)
    assert store.session("chat").sync.events()[0].details == {}
    clocks.wait(days=29)
    assert expired(store) == []
    clocks.wait(days=2)
    assert expired(store) == ["chat"]


def test_a_slow_clock_that_upkeep_has_read_takes_no_time_from_a_session(store, clocks):
    store.set_policy(expire_after=MONTH, force=True)
    clocks.wait(days=5)
    clocks.host_is_off_by = -14 * DAY
    for _ in range(2):
        assert expired(store) == []
        clocks.wait(hours=2)
    write(store, "chat")
    clocks.host_is_off_by = timedelta(0)
    while not expired(store):
        clocks.wait(days=2)
    assert 30 <= clocks.passed.days - 5 <= 32


def test_a_clock_that_jumps_and_stays_ahead_takes_no_time_from_a_session(store, clocks):
    store.set_policy(expire_after=2 * MONTH, force=True)
    write(store, "chat")
    clocks.host_is_off_by = MONTH
    while not expired(store):
        clocks.wait(days=7)
    assert clocks.passed.days == 63


def test_a_policy_set_under_a_slow_clock_waits_its_day(store, clocks):
    write(store, "old")
    clocks.wait(days=40)
    clocks.host_is_off_by = -3 * DAY
    store.set_policy(expire_after=MONTH, force=True)
    clocks.host_is_off_by = timedelta(0)
    assert expired(store) == []
    clocks.wait(hours=25)
    assert expired(store) == ["old"]


def test_a_policy_set_under_a_fast_clock_can_be_set_again(store, clocks):
    write(store, "old")
    clocks.wait(days=40)
    clocks.host_is_off_by = YEARS
    store.set_policy(expire_after=MONTH, force=True)
    clocks.host_is_off_by = timedelta(0)
    store.set_policy(expire_after=MONTH, force=True)
    clocks.wait(hours=25)
    assert expired(store) == ["old"]


@pytest.mark.parametrize("kind", ["postgres"])
def test_a_server_whose_clock_is_ahead_expires_nothing(store, clocks):
    store.set_policy(expire_after=MONTH, force=True)
    write(store, "new")
    clocks.server_is_off_by = YEARS
    assert expired(store) == []


@on_sqlite
@pytest.mark.parametrize(("every", "day"), [(1, 31), (7, 42)])
def test_a_job_on_a_host_that_restarts_each_time_expires(store, clocks, every, day):
    store.set_policy(expire_after=MONTH + DAY / 2, force=True)
    write(store, "old")
    while not expired(store) and clocks.passed < 2 * MONTH:
        clocks.wait(days=every)
        clocks.restart_the_host()
    assert clocks.passed.days == day


@on_sqlite
def test_time_that_does_not_count_is_reported(place, store, clocks, caplog):
    store.set_policy(expire_after=MONTH, force=True)
    write(store, "chat")
    for error in (YEARS, 2 * YEARS):
        clocks.host_is_off_by = error
        assert (expired(store), overdue(store)) == ([], 1)
        assert abs(policy.uncounted_time(store._backend) - error) < DAY
    assert "nothing confirms" in caplog.text
    place.tamper("DELETE FROM turnlog_state WHERE name = 'policy'")
    assert expired(store) == []


def test_upkeep_expires_and_status_says_when_it_has_not(store, clocks):
    def is_late():
        return any(f.part == "expiry" and f.level == "problem" for f in store.status().findings)

    store.set_policy(expire_after=MONTH, force=True)
    write(store, "old")
    clocks.wait(days=32)
    assert is_late()
    assert (store.upkeep().expired, store.sessions(), is_late()) == (1, [], False)


@pytest.mark.parametrize("trouble", ["away", "altered"])
def test_nothing_expires_while_the_anchor_cannot_show_a_lost_hold(
    sqlite_place, tmp_path, clocks, trouble
):
    site = Site(sqlite_place, tmp_path / "anchor")
    site.open(upkeep=False).set_policy(expire_after=MONTH, force=True)
    write(site.store, "held", "idle")
    backup = site.back_up()
    site.store.hold("held")
    site.restore(backup, upkeep=False).close()
    clocks.wait(days=31)
    newest, data = max(site.files().items())
    if trouble == "away":
        newest.parent.rename(tmp_path / "away")
    else:
        newest.write_bytes(b"")
    assert (site.open(upkeep=False).upkeep().expired, len(site.store.sessions())) == (0, 2)
    if trouble == "away":
        (tmp_path / "away").rename(newest.parent)
    newest.write_bytes(data)
    site.open(upkeep=False).record_restore()
    assert expired(site.store) == ["idle"]


@pytest.mark.parametrize("in_the_backup", [10 * DAY, MONTH])
@pytest.mark.parametrize("between", [YEARS, None])
def test_a_change_that_was_still_waiting_waits_after_a_restore(
    sqlite_place, tmp_path, clocks, in_the_backup, between
):
    site = Site(sqlite_place, tmp_path / "anchor")
    site.open(upkeep=False).set_policy(expire_after=in_the_backup, force=True)
    write(site.store, "chat")
    backup = site.back_up()
    site.store.set_policy(expire_after=between, force=True)
    clocks.wait(days=35)
    site.store.set_policy(expire_after=20 * DAY, force=True)
    site.restore(backup, upkeep=False).record_restore()
    assert (site.store.policy().until_then, expired(site.store)) == (between, [])
    clocks.wait(hours=25)
    assert expired(site.store) == ["chat"]
