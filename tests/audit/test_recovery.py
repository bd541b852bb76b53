"""The ways on after damage, and after a deliberate restore."""

import pytest

from support import said
from turnlog import TamperError, verify_log

OF_DAMAGED = "uid = :uid"


@pytest.fixture
def uid(store):
    for name in ("damaged", "sound"):
        for number in range(4):
            store.session(name).sync.add_items(said(number))
    store.seal()
    store.session("damaged").sync.add_items(said("not sealed"))
    return store.session("damaged").sync.info().uid


@pytest.mark.parametrize(
    "damage",
    [
        ["DELETE FROM turnlog_events WHERE version > 2 AND"],
        ["UPDATE turnlog_events SET mac = uid WHERE version = 5 AND"],
        ["UPDATE turnlog_sessions SET data_key = uid WHERE"],
        ["DELETE FROM turnlog_heads WHERE"],
        [
            f"DELETE FROM turnlog_{name} WHERE"
            for name in ("events", "contents", "heads", "sessions")
        ],
    ],
)
def test_work_goes_on_after_a_quarantine_and_new_damage_stands_out(place, store, uid, damage):
    for sql in damage:
        place.tamper(f"{sql} {OF_DAMAGED}", uid=bytes.fromhex(uid))
    assert {problem.uid for problem in store.verify().problems} == {uid}
    contents = place.dump()["turnlog_contents"]

    store.quarantine(uid, actor="operator", reason="incident 12")
    assert all(row in place.dump()["turnlog_contents"] for row in contents)
    [event] = store.admin_events()
    assert (event.kind, event.actor, event.details["uid"]) == ("quarantine", "operator", uid)
    assert event.details["problems"]
    store.session("damaged").sync.add_items(said("a fresh start"))
    assert store.session("damaged").sync.version() == 1
    assert store.rebuild().sessions == len(store.sessions()) == 2
    assert [match.session_id for match in store.search("3")] == ["sound"]
    feed, checkpoint = store.feed(), store.seal(on_problem=pytest.fail)
    assert [change.position for change in feed] == list(range(1, len(feed) + 1))
    report = store.verify(checkpoint=checkpoint)
    assert (report.problems, report.quarantined) == ([], [uid])
    assert verify_log(place.url, checkpoint=checkpoint, verifier_key=store.verifier_key)

    row = {"uid": bytes.fromhex(uid)}
    place.tamper("INSERT INTO turnlog_pages VALUES (:uid, 0, :uid)", **row)
    assert [problem.uid for problem in store.verify().problems] == [uid]


def test_only_a_damaged_session_can_be_quarantined(store, uid):
    for bad, message in ((uid, "not damaged"), ("ab" * 16, "No session"), ("damaged", "hex")):
        with pytest.raises(ValueError, match=message):
            store.quarantine(bad)
    assert store.admin_events() == []


def test_a_recorded_restore_starts_a_new_origin_each_time(place, store, uid):
    place.without_an_anchor()
    from_before = store.seal()
    backup = place.dump()
    store.session("sound").sync.add_items(said("lost"))
    lost = store.seal()
    origins = {lost.split("\n")[0]}
    for _ in range(2):
        place.restore(backup)
        checkpoint = store.record_restore(actor="operator", reason="disk failure")
        origins.add(checkpoint.split("\n")[0])
    assert len(origins) == 3

    reopened = place.open(checkpoint=checkpoint)
    reopened.session("sound").sync.add_items(said("new"))
    assert reopened.feed()[-1].origin == checkpoint.split("\n")[0]
    assert reopened.verifier_key == store.verifier_key
    assert reopened.verify()
    assert reopened.verify(checkpoint=from_before)
    assert [event.kind for event in reopened.admin_events()] == ["restore"]
    with pytest.raises(TamperError, match="record_restore"):
        place.open(checkpoint=lost)


def test_damage_to_the_tree_and_to_a_session_do_not_block_each_others_cure(place, store, uid):
    for number in range(16):
        store.session("sound").sync.add_items(said(number))
    store.seal()
    place.tamper("DELETE FROM turnlog_nodes")
    place.tamper("DELETE FROM turnlog_contents WHERE id = 0 AND uid = :u", u=bytes.fromhex(uid))
    with pytest.raises(TamperError):
        store.rebuild()
    store.quarantine(uid)
    assert store.verify()


def test_a_quarantined_session_cannot_vanish_unseen(place, store, session):
    session.sync.add_items(said("never sealed"))
    uid = session.sync.info().uid
    place.tamper("UPDATE turnlog_events SET mac = uid")
    store.quarantine(uid)
    for table in ("sessions", "events", "contents"):
        place.tamper(f"DELETE FROM turnlog_{table} WHERE uid = :uid", uid=bytes.fromhex(uid))
    assert [problem.uid for problem in store.verify().problems] == [uid]
