from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import pytest

from support import said
from turnlog import ErasedError, HoldError, TamperError
from turnlog.format import times

DESTRUCTIONS = {
    "erase": lambda store: store.erase("chat"),
    "dry run": lambda store: store.erase("chat", dry_run=True),
    "redact": lambda store: store.session("chat").sync.redact("text"),
    "redact_item": lambda store: store.session("chat").sync.redact_item(0),
}
GUARDS = {
    "hold": lambda store: store.hold("chat", "SECRET case"),
    "retention": lambda store: store.set_retention(timedelta(days=1)),
}


@pytest.fixture(autouse=True)
def chat(store):
    store.session("chat", subject="customer-7").sync.add_items(said("text"))


@pytest.mark.parametrize("cause", GUARDS)
def test_a_guard_blocks_every_destruction_and_is_sealed_at_once(place, store, cause):
    checkpoint = GUARDS[cause](store)
    assert store.verify(checkpoint=checkpoint).unchecked == []
    chat = store.session("chat").sync
    before = chat.events(), chat.get_items()
    for destroy in DESTRUCTIONS.values():
        with pytest.raises(HoldError, match=cause) as raised:
            destroy(store)
        assert "SECRET" not in str(raised.value)
    for result in (store.erase_subject("customer-7"), store.expire(timedelta(0))):
        assert (result.erased, [kept.cause for kept in result.kept]) == ([], [cause])
    assert (chat.events(), place.open().session("chat").sync.get_items()) == before
    assert b"SECRET" not in place.stored_bytes()
    store.session("chat").sync.clear_session()  # It destroys nothing.


def test_a_session_is_held_while_any_hold_remains(store, session):
    for name in ("tax", "tax", "default"):
        store.hold("chat", name)
    store.release("chat")
    store.release("chat", "never held")
    assert session.sync.info().holds == store.sessions()[0].holds == ["tax"]
    with pytest.raises(HoldError):
        store.erase("chat")
    store.release("chat", "tax")
    assert [event.kind for event in session.sync.events()][1:] == ["hold"] * 2 + ["release"] * 2
    assert store.erase("chat").erased
    with pytest.raises(ValueError, match="No session"):
        store.hold("typo")


def test_retention_ends_with_age_and_is_lowered_only_by_force(store, monkeypatch):
    assert store.retention() is None
    store.set_retention(timedelta(days=2))
    with pytest.raises(HoldError, match="force=True"):
        store.set_retention(timedelta(days=1))
    store.set_retention(timedelta(days=1), force=True, actor="counsel")
    assert store.retention() == timedelta(days=1)
    later = times.now() + 86_401 * 10**6
    monkeypatch.setattr(times, "now", lambda: later)
    assert store.session("chat").sync.get_items() == said("text")  # Nothing expires unasked.
    assert store.session("chat").sync.redact("text").items == 1
    assert store.erase("chat").erased


@pytest.mark.parametrize("guard", GUARDS.values(), ids=GUARDS)
@pytest.mark.parametrize(
    "tables",
    [
        ["heads"],
        ["events"],
        ["sessions"],
        ["sessions", "heads", "events", "contents"],
        ["sessions", "heads", "events", "contents", "leaves"],
    ],
    ids="+".join,
)
def test_no_guard_is_lifted_by_putting_rows_back(place, store, guard, tables):
    store.seal()
    before = place.dump()
    guard(store)
    place.restore({f"turnlog_{name}": before[f"turnlog_{name}"] for name in tables})
    fresh = place.open()
    with suppress(TamperError):
        fresh.rebuild()
    for destroy in DESTRUCTIONS.values():
        with pytest.raises((HoldError, TamperError)):
            destroy(fresh)
    with suppress(TamperError):
        fresh.expire(timedelta(0))
    assert place.sql("SELECT count(ciphertext) FROM turnlog_contents WHERE id = 0") == [(1,)]


def test_a_store_that_saw_the_hold_is_not_fooled_by_a_whole_rollback(place, store):
    before = place.dump()
    store.hold("chat")
    place.restore(before)
    with pytest.raises(TamperError):
        store.erase("chat")


def test_a_hold_and_an_erasure_never_both_succeed(place, store):
    other = place.open()
    with ThreadPoolExecutor() as pool:
        for name in map(str, range(15)):
            store.session(name).sync.add_items(said("text"))
            race = pool.submit(store.hold, name), pool.submit(other.erase, name)
            holding, erasing = (each.exception() for each in race)
            assert (holding is None) != (erasing is None)
            assert isinstance(holding, ErasedError) or isinstance(erasing, HoldError)


@pytest.mark.parametrize(
    "sql",
    ["UPDATE turnlog_events SET kind = 'add'", "DELETE FROM turnlog_events WHERE version = 2"],
)
def test_a_quarantine_does_not_lift_a_hold(place, store, session, sql):
    uid = session.sync.info().uid
    store.hold("chat")
    place.tamper(sql)
    store.quarantine(uid)
    with pytest.raises(HoldError):
        store.erase_quarantined(uid)
