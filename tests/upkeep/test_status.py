"""`status` fails only if a person is needed, names the remedy, and changes nothing."""

import json
from datetime import timedelta

import pytest

from support import said
from support.attesters import serving
from support.bundle_vectors import cosigner
from support.clocks import Clocks
from support.shell import run, values
from support.upkeep import found, unsealed, write
from turnlog import Store, Tenants, UnavailableError, generate_key
from turnlog.keys.providers import LocalKey


@pytest.fixture
def store(place, tmp_path):
    return place.open(anchor=tmp_path / "anchor")


@pytest.fixture
def shell(sqlite_place, monkeypatch, no_settings_from_the_environment):
    monkeypatch.setenv("TURNLOG_DB", sqlite_place.url)
    monkeypatch.setenv("TURNLOG_KEY", sqlite_place.key)
    return sqlite_place


def test_a_healthy_store_passes_and_is_left_as_it_is(place, store):
    assert store.status()
    write(store, "a", "b").erase("a")
    store.session("nobody's").sync.add_items(said("x"))
    before, status = place.dump(), store.status()
    assert status
    assert (status.unscrubbed, status.without_subject, status.overdue) == (1, 1, 0)
    assert found(store, "note") - {"anchor"} == {"sealing", "verifying", "scrub", "subjects"}
    assert all(each.remedy for each in status.findings if each.level != "ok")
    assert place.dump() == before
    store.upkeep()
    assert store.status().unscrubbed == 1
    assert store.scrub()
    assert store.status().unscrubbed == 0


def test_work_that_nobody_does_becomes_a_problem(store, clock):
    write(store).upkeep()
    write(store, "a", "a")
    clock(minutes=5)
    status = store.status()
    assert (bool(status), status.unsealed, round(status.unsealed_age / 60)) == (False, 2, 5)
    assert found(store) == {"sealing"}
    store.seal()
    clock(days=8)
    assert found(store) == {"verifying"}
    store.upkeep()
    assert store.status()


def test_the_policy_decides_about_subjects_and_expiry(sqlite_place, clock):
    store = sqlite_place.open()
    store.session("nobody's").sync.add_items(said("x"))
    store.set_policy(require_subject=True, expire_after=timedelta(hours=1), force=True)
    assert found(store) == {"subjects"}
    clock(hours=49)
    assert found(store) == {"subjects", "expiry"}
    assert store.upkeep().expired == 1
    assert store.status()


@pytest.mark.parametrize("kept_by", ["session", "subject", "forks", "retention"])
def test_a_session_is_overdue_only_a_day_after_it_was_let_go(sqlite_place, monkeypatch, kept_by):
    clocks, store = Clocks(monkeypatch), write(sqlite_place.open())
    store.session("chat").sync.fork("copy")
    store.set_policy(expire_after=timedelta(days=1), force=True)
    keep, let_go, kept = {
        "session": (lambda: store.hold("chat"), lambda: store.release("chat"), 1),
        "subject": (lambda: store.hold_subject("ann"), lambda: store.release_subject("ann"), 2),
        "forks": (lambda: store.hold("chat", forks=True), lambda: store.release("chat"), 2),
        "retention": (
            lambda: store.set_retention(timedelta(days=99)),
            lambda: store.set_retention(timedelta(hours=1), force=True),
            3,
        ),
    }[kept_by]
    store.session("nobody's").sync.add_items(said("x"))
    keep()
    clocks.wait(days=40)
    let_go()
    clocks.wait(hours=23)
    assert store.status().overdue == 3 - kept
    clocks.wait(hours=2)
    assert store.status().overdue == 3


def test_a_backup_is_not_late(sqlite_place, tmp_path, clock):
    write(sqlite_place.open()).copy_to(tmp_path / "backup.db", backup=True)
    clock(days=30)
    with Store(tmp_path / "backup.db", key=sqlite_place.key) as backup:
        assert backup.status()
        assert "database" in found(backup, "note")


def test_a_key_service_that_is_away_is_reported(sqlite_place):
    class Service(LocalKey):
        error = None

        def unwrap(self, wrapped, context):
            if self.error:
                raise self.error
            return super().unwrap(wrapped, context)

    store = write(sqlite_place.open(key=(service := Service(bytes(range(32))))))
    for service.error in (UnavailableError("It is down."), OSError("SECRET")):
        assert found(store) == {"key"}
        assert "SECRET" not in str(store.status())


def test_any_process_knows_of_a_witnesss_absence_and_alarm(sqlite_place, clock):
    witness, cosign = cosigner("w.example", 1)
    replies = [(500, b"")]

    def answer(request):
        body = request.decode().split("\n\n")[1]
        return replies[-1] or (200, cosign(f"{body}\n\n", time=1_700_000_000).encode())

    with serving(answer) as url:
        store, other = write(sqlite_place.open(witnesses={witness: url})), sqlite_place.open()
        assert store.witness().absent
        assert "witnesses" in found(other, "note")
        clock(hours=1)
        assert found(other) == {"witnesses"}
        replies.append((409, b"999\n"))
        assert store.witness().alarms
        assert any("another history" in each.what for each in other.status().findings)
        replies.append(None)
        assert store.witness()
        assert other.status()


def test_the_commands_report_and_exit_accordingly(shell, clock):
    write(shell.open())
    assert "OK: nothing needs a person." in run("status")
    clock(minutes=5)
    assert "turnlog upkeep" in run("status", 1)
    assert "Sealed 1 event." in run("upkeep")
    assert values("status")[0]["ok"]
    shell.tamper("DELETE FROM turnlog_contents")
    assert "Damage was found" in run("upkeep", 3)
    assert "turnlog quarantine" in run("status", 3)


def test_other_commands_seal_only_if_they_wrote(shell):
    write(shell.open())
    run("ls"), run("status"), run("verify")
    assert unsealed(shell)
    run("fork chat copy")
    assert not unsealed(shell)
    assert not shell.sql("SELECT 1 FROM turnlog_state WHERE name = 'upkeep'")


def test_the_commands_go_through_all_tenants_past_one_that_fails(shell, tmp_path):
    keys = {"a": generate_key(), "b": shell.key}
    with Tenants(tmp_path / "all", key=keys.get, upkeep=False) as tenants:
        write(tenants.create("a")), write(tenants.create("b"))
    where = f"--db {tmp_path / 'all'} --all-tenants"
    assert "b: Sealed 1 event." in run(f"upkeep {where}", 1)
    lines = map(json.loads, run(f"status {where} --json", 1).splitlines())
    assert [(each["tenant"], each["ok"]) for each in lines] == [("a", False), ("b", True)]


def test_both_commands_take_a_renamed_tenant_for_damage_and_say_to_put_it_back(shell, tmp_path):
    with Tenants(folder := tmp_path / "all", key=shell.key) as tenants:
        tenants.create("a")
    (folder / "turnlog_t_a.db").rename(folder / "turnlog_t_b.db")
    assert "Put it back." in run(f"upkeep --db {folder} --all-tenants", 3)
    [finding] = json.loads(run(f"status --db {folder} --all-tenants --json", 3))["findings"]
    assert "Put it back." in finding["remedy"]
