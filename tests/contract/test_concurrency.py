import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import python, said
from support.locks import writes_held_up
from turnlog import ClosedError, ConflictError, Store, TamperError, UnavailableError


async def test_concurrent_batches_stay_whole(place, store):
    handles = [store.session("chat"), place.open().session("chat")]
    await asyncio.gather(*(handles[n % 2].add_items(said(n, n, n)) for n in range(60)))
    texts = [int(item["content"]) for item in await handles[0].get_items()]
    assert texts[::3] == texts[1::3] == texts[2::3]
    assert sorted(texts[::3]) == list(range(60))
    assert len(await handles[1].events()) == 60


def test_parallel_pops_never_get_the_same_item(place, session):
    session.sync.add_items(said(*range(80)))
    handles = [place.open().session("chat").sync for _ in range(4)]
    with ThreadPoolExecutor(8) as pool:
        popped = list(pool.map(lambda n: handles[n % 4].pop_item(), range(90)))
    assert sorted(int(item["content"]) for item in popped if item) == list(range(80))


def test_first_writers_in_several_processes_share_one_store_and_session(place):
    code = """if True:
        import sys, turnlog
        session = turnlog.Store(sys.argv[1], key=sys.argv[2]).session("chat").sync
        for n in range(10):
            session.add_items([{"by": sys.argv[3], "n": n}])
    """
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda by: python(code, place.url, place.key, by), "abcd"))
    items = place.open().session("chat").sync.get_items()
    for by in "abcd":
        assert [item["n"] for item in items if item["by"] == by] == list(range(10))


async def test_one_of_many_writers_with_the_same_expectation_wins(session):
    writes = [session.add_items(said(n), expected_version=0) for n in range(10)]
    outcomes = await asyncio.gather(*writes, return_exceptions=True)
    assert sorted(type(each).__name__ for each in outcomes) == ["ConflictError"] * 9 + ["NoneType"]


async def test_a_failing_write_does_not_fail_those_that_wait_with_it(place, store):
    await place.open().session("broken").add_items(said("unreadable"))
    place.tamper("DELETE FROM turnlog_contents WHERE id = 0")
    with writes_held_up(store):
        outcomes = asyncio.gather(
            store.session("chat").add_items(said("a")),
            store.session("broken").pop_item(),  # fails after it has written
            store.session("chat").add_items(said("no"), expected_version=9),
            store.session("other").add_items(said("b")),
            return_exceptions=True,
        )
        await asyncio.sleep(0.05)
    assert list(map(type, await outcomes)) == [type(None), TamperError, ConflictError, type(None)]
    assert await store.session("chat").get_items() == said("a")
    assert await store.session("other").get_items() == said("b")
    assert await store.session("broken").version() == 1


async def test_writes_that_wait_on_sqlite_share_one_commit(sqlite_place):
    store, statements = sqlite_place.open(), []
    store._backend.database.read(lambda tx: tx.connection.set_trace_callback(statements.append))
    with writes_held_up(store):
        writes = asyncio.gather(*(store.session(str(n)).add_items(said(n)) for n in range(64)))
        await asyncio.sleep(0)
    await writes
    assert statements.count("COMMIT") == 2  # the one that held them up, and theirs


async def test_a_cancelled_write_settles_before_it_raises(store, session):
    with writes_held_up(store):
        write = asyncio.create_task(session.add_items(said("a")))
        for _ in range(3):
            await asyncio.sleep(0.01)
            write.cancel()
        await asyncio.sleep(0.01)
        assert not write.done()
    with pytest.raises(asyncio.CancelledError):
        await write
    assert await session.get_items() == said("a")


async def test_a_write_that_is_cancelled_as_it_ends_raises_and_is_there(store, session):
    with writes_held_up(store):
        write = asyncio.create_task(session.add_items(said("a")))
        await asyncio.sleep(0)
    while not session.sync.version():  # The loop does not run, so the task has not heard.
        pass
    write.cancel()
    await asyncio.wait([write], timeout=30)
    assert write.cancelled()
    assert await session.get_items() == said("a")


async def test_reads_go_on_while_a_write_waits(store, session):
    await session.add_items(said("a"))
    with writes_held_up(store):
        assert await session.get_items() == said("a")


async def test_on_postgres_no_session_waits_for_another(postgres_place):
    store = postgres_place.open(timeout=0.1)
    with writes_held_up(store):
        await store.session("other").add_items(said("a"))
        with pytest.raises(UnavailableError, match=r"more than 0\.1 s"):
            await store.session("chat").add_items(said("b"))
    assert await store.session("chat").version() == 0


async def test_on_postgres_a_queue_on_one_session_takes_one_thread(postgres_place):
    store = postgres_place.open()
    with writes_held_up(store):
        writes = asyncio.gather(*(store.session("chat").add_items(said(n)) for n in range(40)))
        await asyncio.sleep(0)
        await store.session("other").add_items(said("a"))
        assert await store.session("chat").count() == 0
    await writes
    assert await store.session("chat").get_items() == said(*range(40))


async def test_on_postgres_a_read_does_not_wait_for_ever(postgres_place):
    session = postgres_place.open(timeout=0.1).session("chat")
    with postgres_place.engine.begin() as connection:
        connection.exec_driver_sql("LOCK TABLE turnlog_heads")
        with pytest.raises(UnavailableError, match="held a lock"):
            await session.get_items()


def test_closing_waits_for_a_blocking_write(store):
    closer = threading.Thread(target=store.close)
    with writes_held_up(store):
        closer.start()
        closer.join(0.1)
        assert closer.is_alive()
    closer.join()


def test_one_handle_serves_many_threads_and_loops(session):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: asyncio.run(session.add_items(said(n))), range(20)))
    assert asyncio.run(session.count()) == 20


async def test_a_memory_store_serves_concurrent_callers():
    with Store(":memory:", key=bytes(range(32))) as store:
        session = store.session("chat")
        calls = [(session.add_items(said(n)), session.get_items()) for n in range(50)]
        results = await asyncio.gather(*(call for pair in calls for call in pair))
        assert all(items == said(*range(len(items))) for items in results[1::2])
        assert await session.count() == 50


async def test_closing_finishes_the_writes_that_have_started(place, store):
    writes = asyncio.gather(*(store.session("chat").add_items(said(n)) for n in range(20)))
    await asyncio.sleep(0)
    store.close()
    await writes
    assert await place.open().session("chat").count() == 20


async def test_a_closed_store_says_so(store, session):
    store.close()
    store.close()
    for call in (session.get_items(), session.add_items([]), session.pop_item()):
        with pytest.raises(ClosedError, match="closed"):
            await call
    for call in (session.sync.count, store.rebuild, lambda: store.session("x")):
        with pytest.raises(ClosedError):
            call()


def test_connections_that_died_while_idle_are_replaced(postgres_place):
    postgres_place.url += "&application_name=idle_victim"
    session = postgres_place.open().session("chat").sync
    for expected, call in ((None, lambda: session.add_items(said("a"))), (1, session.count)):
        assert postgres_place.sql(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
            "WHERE application_name = 'idle_victim'"
        )
        assert call() == expected
