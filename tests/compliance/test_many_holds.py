"""Holds cost the same however many there are, and what is remembered of them is never stale."""

import random
from datetime import timedelta

import pytest

from support import rounds, said
from turnlog import HoldError, TamperError
from turnlog.storage.sqlite.transaction import SQLiteTransaction


@pytest.fixture
def growth(new_place, monkeypatch):
    """How many times more statements and rows a job takes at eight times the size."""
    work, rows = [], SQLiteTransaction.rows

    def counting(self, query, **values):
        found = rows(self, query, **values)
        work.append(1 + len(found))
        return found

    monkeypatch.setattr(SQLiteTransaction, "rows", counting)

    def measure(prepare, job):
        totals = []
        for count in rounds((12, 96), (25, 200)):
            place = new_place("sqlite")
            prepare(place.open(), count)
            store = place.open()
            work.clear()
            job(store, count)
            totals.append(sum(work))
        return totals[1] / totals[0]

    return measure


def begin(store, *names):
    for name in names:
        store.session(name).sync.add_items(said("text"))


def holds_on(store, name):
    return store.session(name).sync.info().holds


@pytest.mark.parametrize(
    "place_one",
    [
        lambda store, n: store.hold_subject(f"customer-{n}"),
        lambda store, n: store.hold_subject("customer", f"case {n}"),
        lambda store, n: store.hold(n, forks=True),
        lambda store, n: store.hold(0, f"case {n}"),
        lambda store, n: (store.hold(n, forks=True), n % 2 and store.release(n)),
    ],
    ids=["subjects", "one subject", "forks", "one session", "with releases"],
)
def test_placing_holds_grows_in_step_with_their_number(growth, place_one):
    def job(store, count):
        for n in range(count):
            place_one(store, n)

    # Each placement is sealed, which costs the logarithm of the store's size.
    assert growth(lambda store, count: begin(store, *range(count)), job) < 12


@pytest.mark.parametrize("shape", ["star", "chain", "chain with erased links"])
@pytest.mark.parametrize("held", ["nothing", "this family", "another family"])
def test_checking_each_of_a_family_grows_in_step_with_its_size(growth, shape, held):
    def prepare(store, count):
        begin(store, 0, "other")
        for n in range(1, count):
            store.session(0 if shape == "star" else n - 1).sync.fork(n)
            store.session("other").sync.fork(f"other {n}")
        if "erased" in shape:
            for n in range(1, count, 2):
                store.erase(n)
        if held != "nothing":
            store.hold(0 if held == "this family" else "other", forks=True)

    def job(store, count):
        for n in random.Random(1).sample(range(0, count, 2), count // 2):
            assert holds_on(store, n) == ["default"] * (held == "this family")

    assert growth(prepare, job) < 12


@pytest.mark.parametrize("shape", ["star", "chain"])
@pytest.mark.parametrize("where", ["session", "store", "held store"])
def test_redaction_among_forks_grows_in_step_with_their_number(growth, shape, where):
    def prepare(store, count):
        begin(store, 0)
        for n in range(1, count):
            store.session(0 if shape == "star" else n - 1).sync.fork(n)
        if where == "held store":
            store.hold(0, forks=True)

    def job(store, count):
        result = (store.session(0).sync if where == "session" else store).redact("text")
        assert len(result.redacted) + len(result.kept) == count - (where == "session")

    assert growth(prepare, job) < 12


def test_inherited_holds_are_those_of_a_plain_family_tree(place, store):
    other, choose = place.open(), random.Random(2)
    begin(store, 0, 1)
    parents, held, live = {0: None, 1: None}, set(), [0, 1]

    def expected(n):
        return set() if n is None else expected(parents[n]) | {f"on {n}" for _ in held & {n}}

    for new in range(2, 90):
        writer, n, act = choose.choice([store, other]), choose.choice(live[-6:]), choose.random()
        if act < 0.55:
            writer.session(n).sync.fork(new)
            parents[new] = n
            live.append(new)
        elif act < 0.75 and len(held) < 2:
            writer.hold(n := choose.choice(live), f"on {n}", forks=True)
            held.add(n)
        elif act < 0.85 and held:
            writer.release(n := held.pop(), f"on {n}")
        elif expected(n):
            with pytest.raises(HoldError):
                writer.erase(n)
        elif len(live) > 2:
            writer.erase(n)
            live.remove(n)
        listed = {int(each.session_id): set(each.holds) for each in store.sessions()}
        assert listed == {n: expected(n) for n in live}
    assert len(live) < len(parents)


def test_a_damaged_ancestor_lifts_no_hold(place, store):
    begin(store, "chat")
    middle = store.session("chat").sync.fork("middle").sync
    middle.fork("last")
    store.hold("chat", forks=True)
    place.tamper("DELETE FROM turnlog_heads WHERE uid = :uid", uid=bytes.fromhex(middle.info().uid))
    with pytest.raises(HoldError):
        place.open().erase("last")


def test_holds_follow_a_restore_to_another_history_of_the_same_length(place, store):
    for name in ("ann", "bo"):
        store.session(name, subject=name).sync.add_items(said("text"))
    store.hold_subject("someone else")
    backup, reader = place.dump(), place.open()
    store.hold_subject("ann")
    assert holds_on(reader, "ann") == ["default"]
    place.restore(backup)
    place.open().hold_subject("bo")
    assert (holds_on(reader, "ann"), holds_on(reader, "bo")) == ([], ["default"])


def test_a_hold_that_was_deleted_before_it_was_read_stops_destruction(place, store):
    store.session("chat", subject="ann").sync.add_items(said("text"))
    store.hold_subject("someone else")
    assert holds_on(store, "chat") == []
    place.open().hold_subject("ann")
    place.open().set_retention(timedelta(0), allow=["erase"])
    place.tamper("DELETE FROM turnlog_events WHERE kind = 'hold_subject' AND version = 2")
    with pytest.raises(TamperError):
        store.erase("chat")


def test_no_hold_of_an_erased_session_stays_in_memory(store):
    begin(store, "chat")
    store.hold("chat", "SECRET")
    store.release("chat", "SECRET")
    assert "SECRET" in repr(vars(store._backend.cache))
    store.erase("chat")
    assert "SECRET" not in repr(vars(store._backend.cache))
