"""A caller is interrupted, as by Ctrl-C or a task queue's time limit."""

import json
import signal
import sqlite3
import sys
from contextlib import contextmanager

import pytest

from support import python, rounds, said
from support.locks import writes_held_up
from turnlog import UnavailableError
from turnlog.storage.postgres.transaction import PostgresTransaction
from turnlog.storage.sqlite.transaction import SQLiteTransaction

ALARMS = """if True:
    import json, random, signal, sys, threading, turnlog, warnings
    warnings.filterwarnings("ignore", "coroutine .* was never awaited")  # interrupted at its start

    class TimeLimit(Exception):
        pass

    store = turnlog.Store(sys.argv[1], key=sys.argv[2])
    mine, *others = [store.session(name).sync for name in "abc"]
    acknowledged, stop = {name: [] for name in "abc"}, threading.Event()
    armed, raised, caught = False, 0, 0

    def swallowed(unraisable):  # by a finalizer, so no caller can catch it
        global raised
        if unraisable.exc_type is not TimeLimit:
            return sys.__unraisablehook__(unraisable)
        raised -= 1

    sys.unraisablehook = swallowed

    def alarm(*_):
        global armed, raised
        if armed:
            armed, raised = False, raised + 1
            raise TimeLimit

    def neighbour(session):
        for n in range(10**6):
            session.add_items([{"n": n}])
            acknowledged[session.session_id].append(n)
            if stop.wait(0.002):
                return

    signal.signal(signal.SIGALRM, alarm)
    threads = [threading.Thread(target=neighbour, args=[each]) for each in others]
    for thread in threads:
        thread.start()
    for n in range(int(sys.argv[3])):
        try:
            armed = True
            signal.setitimer(signal.ITIMER_REAL, 10 ** random.uniform(-5, -2))
            mine.add_items([{"n": n}])
            acknowledged["a"].append(n)
            mine.get_items(3)
            armed = False
        except TimeLimit:
            caught += 1
    signal.setitimer(signal.ITIMER_REAL, 0)  # As Python exits, an alarm would kill it.
    stop.set()
    for thread in threads:
        thread.join()
    store.close()
    print(json.dumps([acknowledged, raised, caught]))
"""


def test_alarms_repeat_no_write_and_reach_no_other_caller(place):
    printed = python(ALARMS, place.url, place.key, rounds(400, 20_000))
    (acknowledged, raised, caught), store = json.loads(printed), place.open()
    assert caught == raised > 20
    stored = {name: [item["n"] for item in store.session(name).sync.get_items()] for name in "abc"}
    assert stored["a"] == sorted(set(stored["a"]))
    assert set(acknowledged["a"]) <= set(stored["a"])
    assert (stored["b"], stored["c"]) == (acknowledged["b"], acknowledged["c"])
    assert store.verify()


@contextmanager
def interrupted_after(seconds):
    """The alarm repeats until it is caught, as Python swallows one that lands in a finalizer."""
    is_caught = False

    def interrupt(*_):
        if not is_caught and not isinstance(sys.exception(), KeyboardInterrupt):
            raise KeyboardInterrupt

    def unless_an_interrupt(unraisable):
        if unraisable.exc_type is not KeyboardInterrupt:
            report(unraisable)

    before, report = signal.signal(signal.SIGALRM, interrupt), sys.unraisablehook
    sys.unraisablehook = unless_an_interrupt
    signal.setitimer(signal.ITIMER_REAL, seconds, seconds)
    try:
        yield
    except KeyboardInterrupt:
        is_caught = True
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
        sys.unraisablehook = report
    assert is_caught


def test_an_alarm_that_a_finalizer_swallows_comes_again():
    class SlowToGo:
        def __del__(self):
            swallowed.append(True)
            signal.pause()

    swallowed = []
    with interrupted_after(0.01):
        SlowToGo()
        signal.pause()
    assert swallowed


@pytest.mark.parametrize("holder", ["this store", "another store"])
def test_ctrl_c_ends_a_wait_for_a_lock_and_the_write_never_lands(place, store, holder):
    session = store.session("chat").sync
    with writes_held_up(store if holder == "this store" else place.open()), interrupted_after(0.1):
        session.add_items(said("interrupted"))
    session.add_items(said("later"))
    assert session.get_items() == said("later")


def test_an_interrupt_in_a_verification_frees_its_snapshot(sqlite_place):
    store = sqlite_place.open(timeout=1)
    store.session("chat").sync.add_items(said("a"))
    with interrupted_after(0.1):
        store.verify(progress=lambda *_: signal.pause())
    store.session("chat").sync.add_items(said("b"))
    assert store.scrub()  # It would wait for a reader.


@pytest.mark.parametrize("lands", [True, False])
def test_the_database_says_whether_a_failed_commit_landed(session, monkeypatch, lands):
    session.sync.add_items(said("a"))

    def failing(commit):
        def call(self):
            monkeypatch.undo()
            if lands:
                commit(self)
            raise sqlite3.OperationalError("disk I/O error") if sqlite else UnavailableError("cut")

        return call

    sqlite = session._backend.database.system == "sqlite"
    kind = SQLiteTransaction if sqlite else PostgresTransaction
    monkeypatch.setattr(kind, "commit", failing(kind.commit))
    if lands:
        session.sync.add_items(said("b"))
    else:
        with pytest.raises(UnavailableError):
            session.sync.add_items(said("b"))
    assert session.sync.get_items() == (said("a", "b") if lands else said("a"))
