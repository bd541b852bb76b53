"""`timeout` bounds every wait, and one session does not stall another."""

import asyncio
import contextvars
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from support import python, said
from support.locks import writes_held_up
from support.sdk_names import needs_a_compactor
from turnlog import Compactor, Store, UnavailableError, generate_key
from turnlog.compliance import searches
from turnlog.keys.providers import LocalKey


@pytest.mark.parametrize("holder", ["this store", "another store"])
async def test_every_write_behind_a_lock_ends_at_the_timeout(place, holder):
    store = place.open(timeout=0.1)
    session = store.session("chat")
    with writes_held_up(store if holder == "this store" else place.open()):
        writes = [session.add_items(said(n)) for n in range(30)]
        for outcome in await asyncio.gather(*writes, return_exceptions=True):
            assert isinstance(outcome, UnavailableError)
            assert "more than 0.1 s" in str(outcome)
        with pytest.raises(UnavailableError, match=r"more than 0\.1 s"):
            session.sync.add_items(said("blocking"))
    await session.add_items(said("later"))
    assert await session.get_items() == said("later")


async def test_on_postgres_many_locked_sessions_hold_up_no_other(postgres_place):
    store, names = postgres_place.open(timeout=50), [str(n) for n in range(40)]
    with writes_held_up(postgres_place.open(), *names):
        writes = [asyncio.create_task(store.session(name).add_items(said(name))) for name in names]
        await asyncio.sleep(0.05)
        await store.session("other").add_items(said("a"))
        assert not any(write.done() for write in writes)
    await asyncio.gather(*writes)
    assert store.verify().events == 41


def test_on_postgres_a_read_through_a_borrowed_engine_ends_at_the_timeout(postgres_place):
    engine = postgres_place.engine
    with Store(engine, key=postgres_place.key, timeout=0.1) as store, engine.begin() as connection:
        connection.exec_driver_sql("LOCK TABLE turnlog_heads")
        with pytest.raises(UnavailableError, match="held a lock"):
            store.session("chat").sync.get_items()


def test_greenlets_share_a_session(place):
    code = """if True:
        from gevent import monkey; monkey.patch_all()
        import gevent, sys, turnlog
        stores = [turnlog.Store(sys.argv[1], key=sys.argv[2], timeout=10) for _ in range(2)]
        adds = [gevent.spawn(each.session("chat").sync.add_items, [{}]) for each in stores * 10]
        gevent.joinall(adds, raise_error=True)
        print(stores[0].session("chat").sync.count())
        stores[0].close()
    """
    assert python(code, place.url, place.key) == "20\n"


async def test_the_loop_rests_while_a_write_outlives_an_anyio_deadline(store, session, monkeypatch):
    async def write():
        with anyio.move_on_after(0.01):
            await session.add_items(said("a"))

    loop, turns = asyncio.get_running_loop(), []
    with writes_held_up(store):
        task = asyncio.create_task(write())
        while not task.cancelling():
            await asyncio.sleep(0.01)
        run_once = loop._run_once
        monkeypatch.setattr(loop, "_run_once", lambda: turns.append(run_once()))
        await asyncio.sleep(0.2)
        assert len(turns) < 20
    await task
    assert await session.get_items() == said("a")


@pytest.mark.parametrize("dry_run", [True, False])
def test_others_write_while_a_redaction_searches(place, monkeypatch, dry_run):
    store = place.open(timeout=1)
    session, added, me = store.session("chat").sync, [], threading.current_thread()
    session.add_items(said("secret"))

    def while_searching(item):
        if threading.current_thread() is me:
            added.append(f"secret {len(added)}")
            session.add_items(said(added[-1]))  # in every pass, so only the lock can end it

    monkeypatch.setattr(searches, "is_opaque_summary", while_searching)
    result = session.redact(re.compile(r"secret( \d+)?"), dry_run=dry_run)
    assert added
    if not dry_run:
        assert result.items == len(added) + 1
        assert session.get_items() == said("[redacted]") * result.items


def test_redactions_at_once_each_take_effect(session):
    session.sync.add_items(said(*["one two three four"] * 50))
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda word: session.sync.redact(word, replacement="-"),
                ["one", "two", "three", "four"],
            )
        )
    assert session.sync.get_items() == said(*["- - - -"] * 50)


def test_a_key_service_is_not_called_under_the_write_lock(place):
    class Service(LocalKey):
        def unwrap(self, wrapped, context):
            if elsewhere:
                elsewhere[0].session("new").sync.add_items(said("meanwhile"))
            return super().unwrap(wrapped, context)

    elsewhere, old, new = [], generate_key(), bytes(range(32))
    store = place.open(key=[old, Service(new)])
    other = place.open(key=[new, old], timeout=1)
    other.rotate_key()
    elsewhere.append(other)
    store.session("new").sync.add_items(said("mine"))
    elsewhere.clear()
    assert store.session("new").sync.get_items() == said("meanwhile", "mine")


def test_a_fork_does_not_wait_for_a_verification(place):
    code = """if True:
        import os, sys, threading, turnlog, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
        store = turnlog.Store(sys.argv[1], key=sys.argv[2])
        session, reports = store.session("chat").sync, []
        begun, forked = threading.Event(), threading.Event()
        session.add_items([{}])
        progress = lambda *_: begun.set() or forked.wait()
        verifying = threading.Thread(target=lambda: reports.append(store.verify(progress=progress)))
        verifying.start()
        begun.wait()
        if (pid := os.fork()) == 0:
            session.add_items([{}])
            assert store.verify().events == 2
            store.close()
            os._exit(0)
        assert os.waitpid(pid, 0)[1] == 0
        session.add_items([{}])
        forked.set()
        verifying.join()
        print(reports[0].ok, reports[0].events, store.verify().ok, session.count())
    """
    assert python(code, place.url, place.key) == "True 1 True 3\n"


def test_a_slow_on_checkpoint_holds_up_another_seal_only_until_the_timeout(place, caplog):
    called, release = threading.Event(), threading.Event()
    store = place.open(timeout=0.1, on_checkpoint=lambda _: called.set() or release.wait(30))
    store.session("chat").sync.add_items(said("a"))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(store.seal)
        called.wait(30)
        assert store.hold("chat").split("\n")[1] == "2"
        release.set()
    assert "on_checkpoint has not returned" in caplog.text


@pytest.mark.parametrize("count", [1, 250])
async def test_a_generator_runs_in_its_callers_context_and_thread(session, count):
    user = contextvars.ContextVar("user", default="nobody")
    user.set("customer-7")
    await session.add_items({"by": user.get(), "on": threading.get_ident()} for _ in range(count))
    assert await session.get_items() == [{"by": "customer-7", "on": threading.get_ident()}] * count


@needs_a_compactor
def test_async_calls_inside_a_blocking_compaction_are_still_async(store):
    async def meanwhile():
        with writes_held_up(store, "other"):
            write = asyncio.create_task(store.session("other").add_items(said("b")))
            await asyncio.sleep(0.02)
            assert not write.done()
        await write
        return said("summary")

    session = store.session("chat", compactor=Compactor(lambda _: asyncio.run(meanwhile()))).sync
    session.add_items(said("a"))
    session.run_compaction({"force": True})
    assert session.get_items() == said("summary")
