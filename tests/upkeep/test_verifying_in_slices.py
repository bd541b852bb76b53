"""Slices find what `verify` finds, raise no false alarm, and forget what has been mended."""

import pytest

from support import said
from support.upkeep import found, write
from turnlog.format.events import ADMIN_UID
from turnlog.proof import session_rows, slices
from turnlog.storage.fence import POLICY_ROW
from turnlog.upkeep import jobs, notes, verifying

ALL = ["admin log", "tree", "indexes", "sessions"]
ITEM = "UPDATE turnlog_contents SET ciphertext = :bad WHERE id = 0"
DAMAGE = {
    "an item": ITEM,
    "a head": "DELETE FROM turnlog_heads WHERE last_version > 30",
    "the admin log": "UPDATE turnlog_events SET mac = :bad WHERE kind = 'reopen'",
    "a leaf": "UPDATE turnlog_leaves SET hash = :bad WHERE position = 20",
    "a node": "UPDATE turnlog_nodes SET hash = :bad WHERE position = 16",
    "a stray node": "INSERT INTO turnlog_nodes VALUES (999, 4, :bad)",
    "a gap in an index": "DELETE FROM turnlog_audit WHERE position = 30",
    "an indexed row": "UPDATE turnlog_audit SET kind = 'pop' WHERE position = 2",
    "an attestation": "INSERT INTO turnlog_attestations VALUES (20, :bad, :bad, NULL, :bad)",
    "a row of state": "INSERT INTO turnlog_state VALUES ('other', :bad)",
    "a row with no uid": "INSERT INTO turnlog_pages VALUES ('', 1, :bad)",
}


@pytest.fixture
def store(place, small_structures, monkeypatch):
    """It takes several slices of each part, and has a log that is too long to hold."""
    monkeypatch.setattr(slices, "SESSIONS_IN_A_SLICE", 2)
    monkeypatch.setattr(session_rows, "_HELD_ROWS", 40)
    store = write(place.open(), *"abcde", *["long"] * 33)
    store.erase("a"), store.reopen("a"), store.session("b").sync.redact("Mill")
    done = store.upkeep()
    assert (done.verified, done.problems) == (ALL, [])
    return store


def tamper(place, statement):
    place.tamper(statement, **({"bad": bytes(32)} if ":bad" in statement else {}))


@pytest.mark.parametrize("what", DAMAGE)
def test_damage_is_found_and_fails_status_in_any_process(place, store, what):
    tamper(place, DAMAGE[what])
    assert not store.verify()
    assert store.upkeep().problems
    assert "damage" in found(place.open(read_only=True))


def test_status_clears_once_the_damage_is_mended_or_quarantined(place, store):
    sound = place.dump()["turnlog_contents"]
    tamper(place, ITEM)
    assert store.upkeep().problems
    place.restore({"turnlog_contents": sound})
    assert "damage" not in found(store)

    tamper(place, DAMAGE["a head"]), tamper(place, DAMAGE["a node"])
    assert store.upkeep().problems
    store.rebuild()
    assert not notes.read(store._backend).damage

    uid = bytes.fromhex(store.session("c").sync.info().uid)
    place.tamper("DELETE FROM turnlog_contents WHERE uid = :uid", uid=uid)
    assert [each.uid for each in store.upkeep().problems] == [uid.hex()]
    store.quarantine(uid.hex())
    assert "damage" not in found(store)
    assert not store.upkeep().problems


@pytest.mark.parametrize("change", ["add", "redact", "erase", "rotate"])
def test_a_change_in_the_middle_of_a_long_log_is_no_alarm(store, change):
    session = store.session("long").sync
    uid = bytes.fromhex(session.info().uid)
    session.add_items(said("unsealed"))
    changes = {
        "add": lambda: (session.add_items(said("more")), store.seal()),
        "redact": lambda: session.redact("Mill"),
        "erase": lambda: store.erase("long"),
        "rotate": store.rotate_key,
    }
    once = [changes[change]]
    for log in (uid, ADMIN_UID):
        assert not slices.check_log(store._backend, log, lambda *_: once and once.pop()())
    assert not once


def test_turns_in_different_processes_go_on_from_each_other(place, store, clock, monkeypatch):
    monkeypatch.setattr(jobs, "TURN", 0)
    monkeypatch.setattr(jobs._Turn, "_pace", lambda *_: None)
    stores, turns = [store, place.open()], 0
    assert jobs.take_a_turn(store._backend) is None
    clock(hours=25)
    while jobs.take_a_turn(stores[turns % 2]._backend) is not None:
        turns += 1
    assert 8 < turns < 16
    assert not verifying.due_parts(notes.read(store._backend))


def test_no_damage_is_forgotten_past_the_most_that_is_kept(place, store, monkeypatch):
    monkeypatch.setattr(verifying, "MOST_DAMAGE", 1)
    tamper(place, ITEM)
    damaged = {each.uid for each in store.verify().problems}
    while problems := store.upkeep().problems:
        for each in problems:
            store.quarantine(each.uid)
            damaged.remove(each.uid)
    assert not damaged


def test_a_pass_that_was_left_midway_long_ago_is_followed_by_another(store, clock, monkeypatch):
    def leave_midway(known):
        known.under_way["sessions"] = notes.Pass(notes.times.now(), cursor="80")

    monkeypatch.setattr(jobs, "EXTRA_VERIFYING", 0)
    notes.update(store._backend, leave_midway)
    clock(days=8)
    write(store).seal()
    assert "verifying" in found(store)
    assert store.upkeep().verified == ALL
    assert "verifying" not in found(store) | found(store, "note")


@pytest.mark.parametrize("row", ["upkeep", "witnesses", "expiry", POLICY_ROW])
def test_an_altered_row_of_state_is_reported_until_a_rebuild(sqlite_place, row):
    store = write(sqlite_place.open())
    alter = f"INSERT OR REPLACE INTO turnlog_state VALUES ('{row}', :bad)"
    tamper(sqlite_place, alter)
    jobs.take_a_turn(store._backend)
    done = store.upkeep()
    assert (done.verified, bool(done.problems)) == (ALL, True)
    remedies = [each.remedy for each in store.status().findings if each.part == "damage"]
    assert "`turnlog rebuild` clears" in remedies[0]
    for _ in range(2):  # also if no upkeep has seen it
        store.rebuild()
        assert store.status()
        assert not store.upkeep().problems
        assert store.verify()
        tamper(sqlite_place, alter)


def test_a_pass_authenticates_each_reopening_once_and_sees_new_ones(store, monkeypatch):
    def reopen():
        write(store, "a").erase("a"), store.reopen("a")

    seen, authentic, cursor = [], slices.authentic_event, ""
    monkeypatch.setattr(slices, "authentic_event", lambda *a: seen.append(a[2][0]) or authentic(*a))
    for turn in range(100):
        problems, cursor = slices.check_slice(store._backend, "sessions", cursor, None)
        assert not problems
        if cursor is None:
            break
        if turn < 2:
            reopen(), reopen()
    assert len(seen) == len(set(seen)) == 5
