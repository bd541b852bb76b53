import asyncio
import gc
import queue
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import python, said
from turnlog import Store, TamperError
from turnlog.format import paging
from turnlog.proof.tree import trusted_tree
from turnlog.sessions import changes


def size(checkpoint):
    return int(checkpoint.split("\n")[1])


def add(store, name, times=1):
    for number in range(times):
        store.session(name).sync.add_items(said(number))


def test_sealing_goes_in_batches_and_repeats_nothing(store, small_structures, monkeypatch):
    monkeypatch.setattr(paging, "ROWS", 2)
    for name, times in {"a": 20, "b": 1, "c": 7, "d": 1, "e": 1}.items():
        add(store, name, times)
    steps = []
    checkpoint = store.seal(progress=lambda done, total: steps.append(done))
    assert (size(checkpoint), steps[-1], store.seal()) == (30, 30, checkpoint)
    assert len(steps) > 4
    assert store.verify(checkpoint=checkpoint)


def test_every_earlier_checkpoint_still_opens_the_store(place, store):
    checkpoints = []
    for times in (0, 1, 2, 13, 1, 15, 3):
        add(store, "a", times)
        checkpoints.append(store.seal())
    for checkpoint in checkpoints:
        assert place.open(checkpoint=checkpoint).verify()


def test_sealers_in_several_processes_sign_one_history(place, store):
    code = """if True:
        import sys, turnlog
        store = turnlog.Store(sys.argv[1], key=sys.argv[2])
        for n in range(15):
            store.session(str(n % 4)).sync.add_items([{}])
            print(store.seal().encode().hex())
    """
    with ThreadPoolExecutor() as pool:
        printed = " ".join(pool.map(lambda _: python(code, place.url, place.key), range(3)))
    for checkpoint in set(printed.split()):
        assert store.verify(checkpoint=bytes.fromhex(checkpoint).decode())
    assert len(store.feed()) == 45


def test_a_damaged_session_is_sealed_up_to_the_damage_and_stops_no_other(place, store, caplog):
    add(store, "damaged", 5)
    add(store, "sound", 2)
    place.tamper("UPDATE turnlog_events SET mac = uid WHERE version = 4")
    problems = []
    assert size(store.seal(on_problem=problems.append)) == 5
    uid = store.session("damaged").sync.info().uid
    assert [(problem.uid, problem.version) for problem in problems] == [(uid, 4)]
    assert uid in caplog.text


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE turnlog_leaves SET hash = uid WHERE position = 18",
        "DELETE FROM turnlog_leaves WHERE position = 18",
        "UPDATE turnlog_nodes SET hash = (SELECT uid FROM turnlog_leaves WHERE position = 1)",
        "DELETE FROM turnlog_checkpoint",
    ],
)
def test_a_tree_that_contradicts_the_stored_checkpoint_is_not_signed(place, store, sql):
    add(store, "a", 18)
    store.seal()
    add(store, "a")
    place.tamper(sql)
    before = place.dump()
    with pytest.raises(TamperError):
        place.open().seal()
    assert place.dump() == before


def test_rebuild_mends_the_nodes_of_the_tree(place, store):
    add(store, "a", 40)
    checkpoint = store.seal()
    place.tamper("DELETE FROM turnlog_nodes")
    store.rebuild()
    assert store.verify(checkpoint=checkpoint)


def test_a_history_that_contradicts_a_known_checkpoint_is_not_signed(place, store):
    add(store, "a")
    backup = place.dump()
    add(store, "a")
    told = place.open(checkpoint=store.seal())
    place.restore(backup)
    add(store, "a", 2)
    for sealer in (store, told):
        with pytest.raises(TamperError, match="record_restore"):
            sealer.seal()
    place.open().seal()  # It knows no better.
    with pytest.raises(TamperError, match="history was changed"):
        told.seal()


def test_the_background_hands_over_each_checkpoint_and_a_last_one(place, caplog):
    handed, failures = queue.Queue(), [OSError("The bucket is down.")]

    def keep(checkpoint):
        if failures:
            raise failures.pop()
        handed.put(size(checkpoint))

    store = place.open(seal_every=0.01, on_checkpoint=keep)
    assert handed.get(timeout=30) == 0
    assert "bucket is down" in caplog.text
    add(store, "a")
    assert handed.get(timeout=30) == 1
    store.close()
    with place.open(seal_every=3600, on_checkpoint=keep) as store:
        add(store, "a")
    assert list(handed.queue) == [2]


def test_background_sealing_ends_with_the_last_use_of_its_store(sqlite_place):
    store = Store(sqlite_place.url, key=sqlite_place.key, seal_every=3600)
    task, session = weakref.ref(store._upkeep._sealing.task), store.session("a")
    del store
    gc.collect()
    assert not task().is_stopped
    del session
    gc.collect()
    assert task() is None


def test_the_feed_pages_through_every_event(store):
    store.session("a", actor="bot").sync.add_items(said("x"), reason="first")
    add(store, "b")
    add(store, "a")
    feed = store.feed()
    assert [(c.position, c.session_id, c.event.version) for c in feed] == [
        (1, "a", 1),
        (2, "b", 1),
        (3, "a", 2),
    ]
    assert feed[0].event == store.events(feed[0].uid)[0] == store.session("a").sync.events()[0]
    assert feed[0].origin == store.seal().split("\n")[0]
    assert (store.feed(1, 1), store.feed(3)) == (feed[1:2], [])
    with pytest.raises(ValueError, match="After a restore"):
        store.feed(4)


def test_the_feed_does_not_pass_on_a_reordered_tree(place, store):
    add(store, "a", 20)
    store.seal()
    for old, new in ((1, 99), (2, 1), (99, 2)):
        place.tamper(f"UPDATE turnlog_leaves SET position = {new} WHERE position = {old}")
    with pytest.raises(TamperError):
        store.feed(limit=5)


@pytest.mark.parametrize("rolls_back", [False, True])
def test_a_slow_writer_on_postgres_leaves_no_gap(postgres_place, rolls_back):
    store = postgres_place.open()
    slow, written, finish = store.session("slow"), threading.Event(), threading.Event()
    add(store, "slow")
    fed = store.feed()

    def write(log):
        changes.add(log, slow._core.own_terms(), [b"{}"])
        written.set()
        assert finish.wait(30)
        if rolls_back:
            raise InterruptedError

    with ThreadPoolExecutor() as pool:
        pool.submit(asyncio.run, slow._core.write(write))
        assert written.wait(30)
        add(store, "quick")
        fed += store.feed(len(fed))
        finish.set()
    add(store, "quick")
    fed += store.feed(len(fed))
    late = [] if rolls_back else [("slow", 2)]
    assert [(c.session_id, c.event.version) for c in fed] == [
        ("slow", 1),
        ("quick", 1),
        *late,
        ("quick", 2),
    ]
    assert [change.position for change in fed] == list(range(1, len(fed) + 1))


def test_a_follower_gets_each_event_once_under_concurrent_writers(place, store):
    fed = []
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(add, place.open(), name, 40) for name in "aabc"]
        while not all(writer.done() for writer in writers):
            fed += store.feed(len(fed), 7)
    fed += store.feed(len(fed))
    for name, total in {"a": 80, "b": 40, "c": 40}.items():
        assert [c.event.version for c in fed if c.session_id == name] == list(range(1, total + 1))


def test_a_seal_during_a_snapshot_is_no_alarm_to_that_snapshot(store):
    def job(transaction):
        before = trusted_tree(store._backend, transaction).size
        add(store, "b")
        store.seal()
        return before, trusted_tree(store._backend, transaction).size

    add(store, "a")
    store.seal()
    before, after = store._backend.database.read_isolated(job)
    assert before == after > 0
