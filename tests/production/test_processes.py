import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import python, rounds, said
from turnlog.format import items


def test_a_store_that_was_opened_before_a_fork_works_in_the_children(place):
    code = """if True:
        import asyncio, os, sys, threading, turnlog, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
        store = turnlog.Store(sys.argv[1], key=sys.argv[2], seal_every=0.01)
        session, stop = store.session("chat"), threading.Event()

        async def write(who, times):
            await asyncio.gather(*(session.add_items([{"by": who}]) for _ in range(times)))
            assert await session.get_items()

        def keep_busy():
            waves = 0
            while not stop.is_set() or not waves:
                asyncio.run(write("parent", 5))
                waves += 1
            print(waves * 5)

        asyncio.run(write("first", 1))
        busy = threading.Thread(target=keep_busy)
        busy.start()
        children = []
        for child in "abcd":
            if (pid := os.fork()) == 0:
                asyncio.run(write(child, 10))
                store.seal()
                store.close()
                os._exit(0)
            children.append(pid)
        statuses = [os.waitpid(pid, 0)[1] for pid in children]
        stop.set()
        busy.join()
        assert statuses == [0] * 4
    """
    by_parent, store = int(python(code, place.url, place.key)), place.open()
    writers = [item["by"] for item in store.session("chat").sync.get_items()]
    assert sorted(writers) == sorted([*"abcd" * 10, "first", *["parent"] * by_parent])
    assert store.verify()


@pytest.mark.parametrize(
    ("times", "use"),
    [
        (rounds(1000, 10_000), "store.session(str(n)).sync.count()"),
        (rounds(200, 1000), "asyncio.run(store.session('chat').get_items())"),
        (rounds(100, 1000), "asyncio.run(Store(url, key=key).session('chat').set_items([{}]))"),
    ],
    ids=["handles", "event loops", "unclosed stores"],
)
def test_descriptors_threads_and_memory_stay_flat(place, times, use):
    code = f"""if True:
        import asyncio, gc, json, psutil, sys, threading, time
        from turnlog import Store
        url, key, times = sys.argv[1], sys.argv[2], int(sys.argv[3])
        store = Store(url, key=key, upkeep=False)  # Its first seal would start threads midway.
        store.session("chat").sync.add_items([{{}}])
        for phase in (times // 10, times):
            for n in range(phase):
                {use}
            time.sleep(0.1)
            counts = [psutil.Process().num_fds(), threading.active_count()]
            gc.collect()
            print(json.dumps([*counts, len(gc.get_objects())]))
    """
    warm, after = map(json.loads, python(code, place.url, place.key, times).splitlines())
    assert after[0] <= warm[0] + 2
    assert after[1] <= warm[1] + 1
    assert after[2] < warm[2] + times / 2  # Less than one object is left of each.


def test_a_store_still_works_in_a_thread_that_outlives_the_main_one(place):
    code = """if True:
        import asyncio, sys, threading, turnlog
        session = turnlog.Store(sys.argv[1], key=sys.argv[2], seal_every=3600).session("chat")
        asyncio.run(session.add_items([{}]))

        def later():
            threading.main_thread().join()
            asyncio.run(session.add_items([{}]))

        threading.Thread(target=later).start()
    """
    python(code, place.url, place.key)
    assert place.open().session("chat").sync.count() == 2


async def test_no_call_uses_the_database_on_the_loop_or_the_loops_executor(store, monkeypatch):
    loop, database, threads = asyncio.get_running_loop(), store._backend.database, set()
    loop.set_default_executor(executor := ThreadPoolExecutor(1))
    executor.shutdown()

    def noting(function):
        return lambda *arguments: threads.add(threading.current_thread()) or function(*arguments)

    monkeypatch.setattr(database._pool, "take", noting(database._pool.take))
    sessions = [store.session(str(number)) for number in range(200)]
    await asyncio.gather(*(each.add_items(said("a")) for each in sessions))
    await asyncio.gather(*(each.entries() for each in sessions))
    await sessions[0].set_items(said(*range(1000)))
    await sessions[0].redact("999")
    assert threading.current_thread() not in threads
    assert 0 < len(threads) <= 19


@pytest.mark.parametrize("long", [said("x" * 2**21), [{}] * 5000], ids=["large", "many"])
async def test_a_long_list_is_not_decoded_on_the_loop(session, monkeypatch, long):
    await session.add_items(long)
    threads = set()

    def noting(function):
        return lambda data: threads.add(threading.current_thread()) or function(data)

    for name in ("decode", "decode_short"):
        monkeypatch.setattr(items, name, noting(getattr(items, name)))
    assert await session.get_items() == long
    assert threads
    assert threading.current_thread() not in threads


def test_a_fork_waits_for_a_statement_that_is_under_way(place):
    code = """if True:
        import os, sys, threading, turnlog, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
        database = turnlog.Store(sys.argv[1], key=sys.argv[2])._backend.database
        for run in (database.read, lambda job: database.write([b"any lock"], job)):
            begun, forked = threading.Event(), threading.Event()
            job = lambda _: begun.set() or print(forked.wait(0.2))
            (running := threading.Thread(target=run, args=[job])).start()
            begun.wait()
            if os.fork() == 0:
                os._exit(0)
            forked.set()
            running.join()
            os.wait()
    """
    assert python(code, place.url, place.key).split() == ["False", "False"]


def test_a_fork_does_not_wait_for_postgres_to_answer(postgres_place):
    code = """if True:
        import os, sys, turnlog, warnings
        from turnlog.runtime import forking
        from turnlog.upkeep import background
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
        forking._LONGEST_WAIT_FOR_A_SERVER = background.AFTER_A_WRITE = 0.05
        store = turnlog.Store(sys.argv[1], key=sys.argv[2], timeout=3600)
        with store._backend.database._pool.engine.connect() as other:
            other.exec_driver_sql("BEGIN; LOCK turnlog_heads")
            waiting = "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = "
            waiting += "'turnlog_heads'::regclass"
            while not other.exec_driver_sql(waiting).all():
                pass
            if os.fork() == 0:
                store.session("chat").sync.add_items([{}])
                store.close()
                os._exit(0)
            other.exec_driver_sql("COMMIT")
        print(os.wait()[1], store.session("chat").sync.count(), bool(store.verify()))
    """
    assert python(code, postgres_place.url, postgres_place.key).split() == ["0", "1", "True"]
