"""The index behind `Store.audit`: keyed, checked, rebuilt, and cleared by erasure."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support import eventually, said
from turnlog import TamperError
from turnlog.format import paging


@pytest.fixture
def filled(store):
    for name in ("one", "two"):
        for actor in ("operator-ann", "operator-bo"):
            store.session(name).sync.add_items(said("a"), actor=actor)
    return store.audit()


def indexed_actors(place):
    return place.sql("SELECT count(actor) FROM turnlog_audit")[0][0]


def test_actors_are_keyed_hashes(place, new_place, filled):
    other = new_place("sqlite")
    other.open().session("one").sync.add_items(said("a"), actor="operator-ann")
    other.open().audit()
    assert b"operator" not in place.stored_bytes()
    ours, theirs = (set(p.sql("SELECT actor FROM turnlog_audit")) for p in (place, other))
    assert (len(ours), len(theirs), ours & theirs) == (2, 1, set())


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE turnlog_audit SET actor = NULL WHERE position = 1",
        "UPDATE turnlog_audit SET kind = 'pop' WHERE position = 2",
        "UPDATE turnlog_audit SET time = 5 WHERE position = 2",
        "DELETE FROM turnlog_audit WHERE position = 2",
    ],
)
def test_verify_finds_a_row_that_hides_an_event_and_rebuild_mends_it(place, store, filled, change):
    place.tamper(change)
    assert "audit index" in store.verify().problems[0].what
    store.rebuild()
    assert (store.verify().problems, store.audit()) == ([], filled)


def test_a_row_cannot_blame_someone_else(place, store, filled):
    [(ann,)] = place.sql("SELECT DISTINCT actor FROM turnlog_audit WHERE version = 1")
    place.tamper("UPDATE turnlog_audit SET actor = :ann", ann=ann)
    with pytest.raises(TamperError, match="audit index"):
        store.audit(actor="operator-ann")


def test_filling_goes_on_where_it_was_cut_off(place, store, monkeypatch):
    monkeypatch.setattr(paging, "ROWS", 3)
    for number in range(10):
        store.session("chat").sync.add_items(said(number), actor="ann")

    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        store.audit(progress=interrupt)
    assert 0 < indexed_actors(place) < 10
    assert store.verify().problems == []
    assert len(store.audit(actor="ann")) == indexed_actors(place) == 10


def test_sealing_in_the_background_fills_it(place):
    place.open(seal_every=0.01).session("chat").sync.add_items(said("a"), actor="ann")
    eventually(lambda: indexed_actors(place))


def test_erasure_clears_its_actors_even_while_it_is_being_filled(place, store):
    other = place.open()
    with ThreadPoolExecutor() as pool:
        for name in range(15):
            for _ in range(3):
                store.session(name).sync.add_items(said("a"), actor="ann")
            for each in (pool.submit(other.audit), pool.submit(store.erase, name)):
                each.result()
    assert (store.audit(actor="ann"), indexed_actors(place)) == ([], 0)
    assert store.verify().problems == []


def test_verify_finds_an_actor_that_was_put_back_after_an_erasure(place, store, filled):
    before = place.dump()["turnlog_audit"]
    store.erase("one")
    place.restore({"turnlog_audit": before})
    assert "audit index" in store.verify().problems[0].what


def test_a_redacted_reason_leaves_its_event_in_the_index(store, session):
    session.sync.add_items(said("a"), actor="ann", reason="card 4111")
    store.audit()
    session.sync.redact("4111")
    assert [event.reason for event in store.audit(actor="ann")] == ["card [redacted]"]
    assert store.verify().problems == []
