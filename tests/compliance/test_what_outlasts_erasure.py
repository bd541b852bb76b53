"""Kept actors, the anonymous subject, and the record of a person's erasures."""

from datetime import timedelta

import pytest

from support import said
from turnlog import HoldError

ERASURES = {
    "erase": lambda store, **options: store.erase("chat", **options),
    "erase_subject": lambda store, **options: store.erase_subject("customer-7", **options),
    "expire": lambda store, **options: store.expire(timedelta(0), **options),
}


@pytest.fixture(autouse=True)
def uid(store):
    chat = store.session("chat", subject="customer-7").sync
    for actor in ("customer-7", "staff-ann", "staff-ann", "guest", None, "staff-bo"):
        chat.add_items(said("text"), actor=actor, reason="about Jo")
    return chat.info().uid


def actors(store, uid):
    return [event.actor for event in store.events(uid)]


@pytest.mark.parametrize("call", ERASURES)
@pytest.mark.parametrize(
    "keep", [["staff-ann", "staff-bo"], lambda name: name.startswith("staff")], ids=["list", "test"]
)
@pytest.mark.parametrize("indexed", [False, True])
def test_staff_stay_on_their_events_and_nothing_else_does(place, store, uid, call, keep, indexed):
    if indexed:
        store.audit()
    ERASURES[call](store, keep_actors=keep, actor="officer")
    assert actors(store, uid) == [None, "staff-ann", "staff-ann", None, None, "staff-bo", "officer"]
    assert [event.version for event in store.audit(actor="staff-ann")] == [3, 2]
    assert store.audit(actor="guest") == []
    assert "Jo" not in repr(store.events(uid))
    assert b"staff" not in place.stored_bytes()
    assert store.verify().problems == []


def test_by_default_no_actor_stays(store, uid):
    store.erase("chat")
    assert set(actors(store, uid)) == {None}


def test_the_subject_is_never_kept_and_erases_without_a_name(store, uid):
    store.erase("chat", keep_actors=lambda name: True, actor="customer-7")
    store.reopen("chat", actor="customer-7")
    assert actors(store, uid)[::6] == [None, "(subject)"]
    assert "customer-7" not in repr(store.audit())


def test_a_hold_on_ones_own_forks_leaves_no_name(store):
    store.session("pinned", subject="customer-9").sync.add_items(said("hello"))
    store.hold("pinned", forks=True, actor="customer-9")
    store.release("pinned", actor="customer-9")
    store.erase_subject("customer-9")
    assert store.audit(actor="customer-9") == []
    assert [each.actor for each in store.audit(kind="hold_forks")] == ["(subject)"]


def test_someone_who_writes_during_the_erasure_is_judged_too(place, store, uid):
    late = ["staff-cy"]

    def is_staff(name):
        while late:
            place.open().session("chat").sync.add_items(said("late"), actor=late.pop())
        return name.startswith("staff")

    store.erase("chat", keep_actors=is_staff)
    assert actors(store, uid)[-2] == "staff-cy"


@pytest.mark.parametrize("bad", ["staff-ann", 5, [5], lambda name: 1 / 0])
def test_nothing_is_erased_if_the_actors_cannot_be_judged(store, bad):
    with pytest.raises((TypeError, ZeroDivisionError)):
        store.erase("chat", keep_actors=bad)
    assert store.session("chat").sync.count() == 6


def test_a_persons_erasures_say_what_went_and_what_was_kept(store, uid):
    for name, subject in [("held", "customer-7"), ("other", "customer-8")]:
        store.session(name, subject=subject).sync.add_items(said("text"))
    store.hold("held")
    store.erase("other")
    store.erase_subject("customer-7", actor="officer", reason="request 5")
    answer = store.erasures("customer-7")
    [erased], [kept] = answer.erased, answer.kept
    assert (erased.uid, erased.actor, erased.reason) == (uid, "officer", "request 5")
    assert erased.time == store.events(uid)[-1].time
    assert (kept.session_id, kept.cause, kept.reason) == ("held", "hold", "request 5")
    assert (store.erasures("nobody").erased, store.erasures("nobody").kept) == ([], [])
    store.release("held")
    store.expire(timedelta(0))
    answer = store.erasures("customer-7")
    assert (len(answer.erased), answer.kept) == (2, [])


def test_an_erased_quarantined_session_is_among_them(place, store, uid):
    place.tamper("DELETE FROM turnlog_contents WHERE id = 2")
    store.quarantine(uid)
    store.erase_subject("customer-7")
    assert [each.cause for each in store.erasures("customer-7").kept] == ["quarantined"]
    store.erase_quarantined(uid, force=True, actor="officer")
    answer = store.erasures("customer-7")
    assert ([(each.uid, each.actor) for each in answer.erased], answer.kept) == (
        [(uid, "officer")],
        [],
    )


def test_no_column_links_a_persons_erased_sessions(place, store):
    store.session("second", subject="customer-7").sync.add_items(said("a"), actor="customer-7")
    store.hold("second")
    with pytest.raises(HoldError):
        store.erase("second", actor="customer-7")
    store.release("second")
    store.audit()
    store.erase_subject("customer-7")
    store.audit()
    values = {each.uid: set() for each in store.erasures("customer-7").erased}
    for row in (row for rows in place.dump().values() for row in rows if "uid" in row):
        long = (v for v in row.values() if isinstance(v, bytes) and len(v) > 8 and any(v))
        values.get(row["uid"].hex(), set()).update(long)
    first, second = values.values()
    assert (bool(first), bool(second), first & second) == (True, True, set())
