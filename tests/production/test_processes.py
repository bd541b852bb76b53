import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import python, rounds, said
from turnlog import handle
from turnlog.model import items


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
        (10_000, "store.session(str(n)).sync.count()"),
        (1000, "asyncio.run(store.session('chat').get_items())"),
        (1000, "asyncio.run(Store(url, key=key).session('chat').set_items([{}]))"),
    ],
    ids=["handles", "event loops", "unclosed stores"],
)
def test_descriptors_threads_and_memory_stay_flat(place, times, use):
    code = f"""if True:
        import asyncio, gc, json, psutil, sys, threading, time
        from turnlog import Store
        url, key, times = sys.argv[1], sys.argv[2], int(sys.argv[3])
        store = Store(url, key=key)
        store.session("chat").sync.add_items([{{}}])
        for phase in (times // 10, times):
            for n in range(phase):
                {use}
            time.sleep(0.1)
            counts = [psutil.Process().num_fds(), threading.active_count()]
            gc.collect()
            print(json.dumps([*counts, len(gc.get_objects())]))
    """
    if "Store(" in use:
        times = rounds(100, times)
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

    monkeypatch.setattr(database, "_connect", noting(database._connect))
    sessions = [store.session(str(number)) for number in range(200)]
    await asyncio.gather(*(each.add_items(said("a")) for each in sessions))
    await asyncio.gather(*(each.entries() for each in sessions))
    monkeypatch.setattr(handle, "encode_items", noting(handle.encode_items))
    await sessions[0].add_items(said(*range(1000)))
    await sessions[0].compact(said(*range(1000)))
    assert threading.current_thread() not in threads
    assert 0 < len(threads) <= 10


async def test_only_a_short_list_that_is_read_alone_is_decoded_on_the_loop(store, monkeypatch):
    short, large, many = map(store.session, ("short", "large", "many"))
    await short.add_items(said("a"))
    await large.add_items(said("x" * 2**21))
    await many.add_items([{}] * 5000)
    threads = set()

    def noting(function):
        return lambda data: threads.add(threading.current_thread()) or function(data)

    for name in ("decode", "decode_short"):
        monkeypatch.setattr(items, name, noting(getattr(items, name)))

    async def decoded_on_the_loop(session, count):
        threads.clear()
        assert len(await session.get_items()) == count
        assert threads
        return threading.current_thread() in threads

    assert await decoded_on_the_loop(short, 1)
    assert not await decoded_on_the_loop(large, 1)
    assert not await decoded_on_the_loop(many, 5000)
    release = threading.Event()
    store._backend.database.start(release.wait, lambda *outcome: None)
    try:
        assert not await decoded_on_the_loop(short, 1)
    finally:
        release.set()
