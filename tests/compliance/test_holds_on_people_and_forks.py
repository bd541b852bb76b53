from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from support import said
from turnlog import HoldError, TamperError
from turnlog.format import times


def begin(store, name, subject="customer-7"):
    session = store.session(name, subject=subject).sync
    session.add_items(said("text"))
    return session


def assert_held(store, name):
    session = store.session(name).sync
    for destroy in (
        store.erase,
        lambda _: session.redact("text"),
        lambda _: session.redact_item(0),
    ):
        with pytest.raises(HoldError):
            destroy(name)
    for result in (store.expire(timedelta(0), dry_run=True), store.redact("text", dry_run=True)):
        assert (name, "hold") in [(each.session_id, each.cause) for each in result.kept]


def test_a_hold_on_a_subject_covers_their_sessions_and_later_ones(place, store):
    begin(store, "before")
    begin(store, "other", "customer-8")
    place.open().hold_subject("customer-7", "case 1")
    assert begin(store, "after").info().holds == ["case 1"]
    for name in ("before", "after"):
        assert_held(store, name)
    assert store.erase_subject("customer-7").erased == []
    assert store.erase("other").erased
    assert b"customer" not in place.stored_bytes()
    store.release_subject("customer-7", "case 1")
    assert len(store.erase_subject("customer-7").erased) == 2
    assert "customer-7" not in repr(store.admin_events())
    assert store.verify().problems == []


def test_the_admin_log_is_nobodys_even_if_its_first_act_names_a_subject(store):
    store.hold_subject("customer-7")
    store.release_subject("customer-7")
    assert store.sessions(subject="customer-7") == store.erase_subject("customer-7").erased == []
    assert [event.kind for event in store.admin_events()][:2] == ["hold_subject", "release_subject"]
    assert store.verify().problems == []


def test_a_session_cannot_slip_out_by_changing_its_subject(store):
    session = begin(store, "chat")
    store.hold_subject("customer-7")
    with pytest.raises(HoldError):
        store.session("chat").sync.describe(subject="customer-8")
    session.describe(metadata={"title": "still allowed"})
    store.release("chat")
    assert_held(store, "chat")


def test_a_hold_on_forks_covers_later_ones_and_theirs(store):
    chat = begin(store, "chat")
    chat.fork("before")
    begin(store, "unrelated").fork("its fork")
    store.hold("chat", "case 1", forks=True)
    chat.fork("after").sync.fork("grandchild")
    for name in ("chat", "before", "after", "grandchild"):
        assert_held(store, name)
    assert store.session("grandchild").sync.info().holds == ["case 1"]
    assert store.erase("its fork").erased
    store.release("chat", "case 1")
    assert len(store.erase("chat", forks=True).erased) == 4


def test_a_fork_of_an_erased_fork_is_covered(store):
    begin(store, "chat").fork("middle").sync.fork("last")
    store.erase("middle")
    store.hold("chat", forks=True)
    assert_held(store, "last")


@pytest.mark.parametrize("column", ["subject", "origin"])
def test_changing_how_a_session_is_filed_lifts_no_hold(place, store, column):
    begin(store, "chat").fork("fork")
    store.hold_subject("customer-7") if column == "subject" else store.hold("chat", forks=True)
    place.tamper(f"UPDATE turnlog_sessions SET {column} = NULL")
    with pytest.raises((HoldError, TamperError)):
        place.open().erase("fork")


def test_a_quarantine_lifts_no_hold_on_a_subject(place, store):
    uid = begin(store, "chat").info().uid
    store.hold_subject("customer-7")
    place.tamper("DELETE FROM turnlog_contents WHERE uid = :uid", uid=bytes.fromhex(uid))
    store.quarantine(uid)
    with pytest.raises(HoldError):
        store.erase_quarantined(uid, force=True)


def test_all_holds_in_force_are_listed(store):
    for name in ("a", "b", "c"):
        begin(store, name, None)
        store.hold(name, f"on {name}", forks=name == "b", actor="ann", reason="lawsuit")
    for subject in ("customer-7", "customer-8"):
        store.hold_subject(subject, "case 1", actor="ann", reason="lawsuit")
    store.release("c", "on c")
    store.release_subject("customer-8", "case 1")
    holds = list(store.holds())
    assert {(h.name, h.subject, h.session_id, h.forks) for h in holds} == {
        ("case 1", "customer-7", None, False),
        ("on a", None, "a", False),
        ("on b", None, "b", True),
    }
    assert [(hold.actor, hold.reason) for hold in holds] == [("ann", "lawsuit")] * 3


@pytest.mark.parametrize("wide", ["subject", "forks"])
@pytest.mark.parametrize("rival", ["erase", "erase_subject", "expire", "describe"])
def test_once_a_hold_has_returned_nothing_that_it_covers_is_lost(place, store, wide, rival):
    other = place.open()
    rivals = {
        "erase": lambda name: other.erase(f"fork {name}"),
        "erase_subject": other.erase_subject,
        "expire": lambda name: other.expire(timedelta(0)),
        "describe": lambda name: other.session(f"fork {name}").sync.describe(subject="nobody"),
    }

    def state(name):
        return store.events(uids[name])[-1].hash

    def hold(name):
        store.hold_subject(name) if wide == "subject" else store.hold(name, forks=True)
        return state(name)

    uids = {}
    with ThreadPoolExecutor() as pool:
        for name in map(str, range(6)):
            begin(store, name, None).fork(f"fork {name}").sync.describe(subject=name)
            uids[name] = store.session(f"fork {name}").sync.info().uid
            held, raced = pool.submit(hold, name), pool.submit(rivals[rival], name)
            assert isinstance(raced.exception(), HoldError | None)
            if not held.exception() and (wide, rival) != ("forks", "describe"):
                assert state(name) == held.result()
    assert store.verify().problems == []


def test_a_lifted_hold_that_is_half_forgotten_is_not_in_force(store, monkeypatch):
    store.set_retention(timedelta(hours=1))
    for subject in ("customer-7", "customer-8"):
        store.hold_subject(subject)
    later = times.now() + 2 * 3600 * 10**6
    monkeypatch.setattr(times, "now", lambda: later)
    store.release_subject("customer-7")
    assert [each.cause for each in store.erase_subject("customer-7").kept] == ["retention"]
    assert [hold.subject for hold in store.holds()] == ["customer-8"]


def test_a_hold_on_forks_outlasts_the_loss_of_its_sessions_key(place, store):
    uid = (chat := begin(store, "chat")).info().uid
    chat.fork("fork")
    store.hold("chat", "case 1", forks=True)
    broken = {"uid": bytes.fromhex(uid), "key": b"broken"}
    place.tamper("UPDATE turnlog_sessions SET data_key = :key WHERE uid = :uid", **broken)
    store.quarantine(uid)
    assert [(hold.name, hold.uid) for hold in store.holds()] == [("case 1", uid)]
    for erase in (lambda: store.erase("fork"), lambda: store.erase_quarantined(uid)):
        with pytest.raises(HoldError):
            erase()
    store.erase_quarantined(uid, force=True, actor="counsel")
    assert store.audit(kind="release_forks")[0].actor == "counsel"
    assert store.erase("fork").erased
