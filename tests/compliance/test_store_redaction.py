"""One text, destroyed in every session."""

from datetime import timedelta

import pytest

from support import said
from turnlog import HoldError

CARD = "4111111111111111"


@pytest.fixture(autouse=True)
def pasted(store):
    for name, subject in [("a", "customer-7"), ("b", "customer-7"), ("c", "customer-8")]:
        store.session(name, subject=subject).sync.add_items(said(f"card {CARD}", "thanks"))
    store.session("clean").sync.add_items(said("hello"))


def places(store):
    return {(match.session_id, match.where) for match in store.search(CARD, everywhere=True)}


def test_it_reaches_every_session_fork_title_and_reason(store):
    store.session("a").sync.fork("fork")
    store.session("b").sync.describe(metadata={"title": CARD})
    store.session("c").sync.pop_item(reason=CARD)
    store.session("clean", purpose=f"find {CARD}").sync.get_items()
    store.scrub(reason=CARD)
    before, seen = places(store), []
    preview = store.redact(CARD, dry_run=True)
    assert (preview.items, preview.events, places(store)) == (4, 4, before)
    result = store.redact(CARD, reason=f"{CARD} leaked", progress=lambda n, _: seen.append(n))
    assert (result.redacted, result.kept, places(store)) == (preview.redacted, [], set())
    assert {each.session_id for each in result.redacted} == {"a", "b", "c", "fork", None}
    assert store.session("fork").sync.get_items() == said("card [redacted]", "thanks")
    assert (store.session("clean").sync.version(), seen) == (1, [1, 2, 3, 4, 5])
    assert store.audit(kind="view")[0].reason == "find [redacted]"
    assert store.verify(checkpoint=result.checkpoint).problems == []


def test_a_redacted_purpose_still_goes_with_erasure(store):
    store.session("a", purpose=f"Jo lost {CARD}").sync.get_items()
    store.redact(CARD)
    store.erase("a")
    assert "Jo" not in repr(store.admin_events())
    assert store.verify().problems == []


def test_with_a_subject_it_leaves_other_people_alone(store):
    store.session("a").sync.fork("given away")
    store.session("given away").sync.describe(subject="customer-8")
    result = store.redact(CARD, subject="customer-7")
    assert (result.items, result.forks) == (2, ["given away"])
    assert places(store) == {("c", "item"), ("given away", "item")}
    with pytest.raises(ValueError, match="subject"):
        store.redact(CARD, subject=None)


def test_it_goes_on_past_what_it_may_not_or_cannot_change_and_lists_it(place, store):
    store.session("a", purpose=CARD).sync.get_items()
    for name in ("a", "clean"):
        store.hold(name)
    damaged = store.session("b").sync.info().uid
    place.tamper("DELETE FROM turnlog_contents WHERE uid = :u AND id = 1", u=bytes.fromhex(damaged))
    result = place.open().redact(CARD)
    assert {(each.session_id, each.cause) for each in result.kept} == {
        ("a", "hold"),
        ("b", "damaged"),
    }
    assert [each.session_id for each in result.redacted] == ["c"]
    assert store.audit(kind="view", session_id="a")[0].reason == CARD


def test_a_quarantine_lifts_no_hold_on_the_records_of_a_sessions_reads(place, store):
    store.session("a", purpose=CARD).sync.get_items()
    store.hold("a")
    uid = store.session("a").sync.info().uid
    place.tamper("DELETE FROM turnlog_contents WHERE uid = :u AND id = 1", u=bytes.fromhex(uid))
    store.quarantine(uid, reason=CARD)
    assert [(each.uid, each.cause) for each in store.redact(CARD).kept] == [(uid, "quarantined")]
    assert [each.reason for each in store.admin_events()] == [CARD, CARD]
    store.erase_quarantined(uid, force=True)
    assert store.redact(CARD).kept == list(store.search(CARD, everywhere=True)) == []


def test_the_reason_of_an_erasure_is_listed_as_out_of_reach(store):
    store.erase("c", reason=f"held {CARD}")
    assert [each.cause for each in store.redact(CARD).kept] == ["erased"]


def test_it_can_be_run_again_after_it_was_cut_off(store):
    def interrupt(done, total):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        store.redact(CARD, progress=interrupt)
    assert 0 < len(places(store)) == store.redact(CARD).items < 3
    assert (store.redact(CARD).redacted, len(store.audit(kind="redact"))) == ([], 3)


def test_a_fork_made_during_it_is_reached(store):
    def fork_all(done, total):
        for name in "abc" if done == 1 else "":
            store.session(name).sync.fork(f"fork of {name}")

    store.redact(CARD, progress=fork_all)
    assert places(store) == set()


def test_retention_lets_only_the_named_calls_pass_and_only_with_a_reason(store):
    store.set_retention(timedelta(days=2555), allow=["redact", "erase_subject"])
    assert {each.cause for each in store.redact(CARD).kept} == {"retention"}
    with pytest.raises(HoldError, match="if you give a reason"):
        store.session("a").sync.redact(CARD, reason=" ")
    store.hold("c")
    result = store.redact(CARD, reason="PCI")
    assert (result.items, [each.cause for each in result.kept]) == (2, ["hold"])
    for refused in (store.erase, lambda n, **why: store.session(n).sync.redact_item(1, **why)):
        with pytest.raises(HoldError, match="retention"):
            refused("a", reason="asked for")
    assert store.expire(timedelta(0), reason="old").erased == []
    assert len(store.erase_subject("customer-7", reason="asked for").erased) == 2
    assert [event.details["passed_retention"] for event in store.audit(kind="erase")] == [True] * 2


def test_letting_more_calls_pass_needs_force(store):
    year = timedelta(days=365)
    store.set_retention(year, allow=["redact"])
    with pytest.raises(HoldError, match="force"):
        store.set_retention(2 * year, allow=["redact", "erase"])
    with pytest.raises(ValueError, match="'delete'"):
        store.set_retention(year, allow=["delete"], force=True)
    with pytest.raises(TypeError, match="list"):
        store.set_retention(year, allow="redact")
    store.set_retention(year, allow=["redact", "erase"], force=True, actor="ann")
    assert store.retention_allows() == store.audit(actor="ann")[0].details["allow"]
    assert store.retention_allows() == ["erase", "redact"]
    store.set_retention(year)
    assert store.retention_allows() == []


def at_the_first_session(store, change):
    """Returns a `progress` that changes a session which has been listed, but not yet redacted."""
    uids = {store.session(name).sync.info().uid: name for name in "abc"}
    uid = max(uids)
    return uid, lambda done, total: done == 1 and change(uids[uid], uid)


def test_a_session_that_is_quarantined_while_it_runs_is_listed(place, store):
    def quarantine(name, uid):
        place.tamper("DELETE FROM turnlog_heads WHERE uid = :u", u=bytes.fromhex(uid))
        store.quarantine(uid)

    uid, progress = at_the_first_session(store, quarantine)
    result = store.redact(CARD, progress=progress)
    assert (result.items, [(e.uid, e.cause) for e in result.kept]) == (2, [(uid, "quarantined")])


def test_the_reason_of_an_erasure_made_while_it_runs_is_listed(store):
    uid, progress = at_the_first_session(store, lambda name, _: store.erase(name, reason=CARD))
    result = store.redact(CARD, progress=progress)
    assert (result.items, [(e.uid, e.cause) for e in result.kept]) == (2, [(uid, "erased")])


def test_a_session_that_cannot_be_found_by_its_id_is_listed(place, store):
    uid = store.session("b").sync.info().uid
    place.tamper("UPDATE turnlog_sessions SET name = NULL WHERE uid = :u", u=bytes.fromhex(uid))
    assert [(each.uid, each.cause) for each in store.redact(CARD).kept] == [(uid, "damaged")]


def test_a_damaged_erased_session_is_listed_as_it_may_be_the_subjects(place, store):
    store.session("a").sync.fork("fork")
    store.session("fork").sync.describe(subject="customer-9")
    [erased] = store.erase("a").erased
    assert store.redact(CARD, subject="customer-7", dry_run=True).forks == ["fork"]
    place.tamper("DELETE FROM turnlog_heads WHERE uid = :u", u=bytes.fromhex(erased.uid))
    result = store.redact(CARD, subject="customer-7")
    assert [(each.uid, each.cause) for each in result.kept] == [(erased.uid, "damaged")]
    assert [each.session_id for each in result.redacted] == ["b"]
