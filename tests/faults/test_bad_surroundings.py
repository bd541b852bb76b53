import asyncio
import random
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from sqlalchemy import create_engine

from support import python, rounds, said
from turnlog import Store, UnavailableError, generate_key
from turnlog.storage.sqlite.wal import WalLock


@pytest.mark.parametrize("kilobytes", rounds([300], range(200, 3000, 280)))
def test_running_out_of_room_loses_nothing_and_work_goes_on_later(sqlite_place, kilobytes):
    code = """if True:
        import asyncio, resource, signal, sys, turnlog
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        session = turnlog.Store(sys.argv[1], key=sys.argv[2]).session("chat")
        _, most = resource.getrlimit(resource.RLIMIT_FSIZE)

        async def add(n):
            try:
                await session.add_items([{"n": n, "text": "x" * 20_000}] * 2)
                print(n)
            except turnlog.UnavailableError as error:
                assert "disk" in str(error)

        async def main():
            resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[3]) * 1000, most))
            for first in range(0, 100, 5):
                await asyncio.gather(*map(add, range(first, first + 5)))
            resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
            await add(100)

        asyncio.run(main())
    """
    printed = python(code, sqlite_place.url, sqlite_place.key, kilobytes)
    acknowledged, store = list(map(int, printed.split())), sqlite_place.open()
    assert len(acknowledged) < 100
    assert acknowledged[-1] == 100
    stored = [item["n"] for item in store.session("chat").sync.get_items()]
    assert stored == sorted(acknowledged * 2)
    assert store.verify()


async def test_one_write_that_does_not_fit_does_not_fail_those_that_do(sqlite_place):
    store = sqlite_place.open()
    store._backend.database.read(lambda tx: tx.connection.execute("PRAGMA max_page_count = 100"))
    writes = [store.session(str(size)).add_items(said("x" * size)) for size in (1, 10**6, 2)]
    first, large, last = await asyncio.gather(*writes, return_exceptions=True)
    assert (first, last) == (None, None)
    assert "disk is full" in str(large)
    assert store.verify().sessions == 2


def test_a_read_only_file_is_read_and_refuses_writes():
    code = """if True:
        import os, sys, turnlog
        turnlog.Store(":memory:", key=sys.argv[2]).session("warm").sync.add_items([{}])
        if os.geteuid() == 0:  # Root may write to anything.
            os.setuid(65534)
        session = turnlog.Store(sys.argv[1], key=sys.argv[2]).session("chat").sync
        try:
            session.pop_item()
        except turnlog.UnavailableError as error:
            print(error, session.get_items())
    """
    with tempfile.TemporaryDirectory() as folder:
        path, key = Path(folder, "chats.db"), generate_key()
        with Store(path, key=key) as store:
            store.session("chat").sync.add_items(said("a"))
        path.chmod(0o444)
        path.parent.chmod(0o1777)
        before, printed = path.read_bytes(), python(code, path, key)
        assert "readonly" in printed
        assert str(said("a")) in printed
        assert path.read_bytes() == before


def test_another_process_waits_for_the_checkpoint_as_well_as_the_commit(sqlite_place):
    session = sqlite_place.open(timeout=0.05).session("chat").sync
    other = WalLock(sqlite_place.path)
    assert other.acquire(0)
    with pytest.raises(UnavailableError, match=r"more than 0\.05 s"):
        session.add_items(said("a"))
    other.release()
    session.add_items(said("b"))
    assert session.get_items() == said("b")


@pytest.mark.parametrize("adds", [1, 60, 500], ids=["new", "grown", "reused"])
def test_the_files_that_a_crash_leaves_open_whole(sqlite_place, tmp_path, adds):
    session, items = sqlite_place.open().session("chat").sync, []
    for number in range(adds):
        items += said(number, "x" * 4000)
        session.add_items(items[-2:])
    session.clear_session()
    for suffix in ("", "-wal"):  # in another process, as closing the file here would unlock it
        copy = "import shutil, sys; shutil.copy(*sys.argv[1:])"
        python(copy, f"{sqlite_place.path}{suffix}", tmp_path / f"copy.db{suffix}")
    with Store(tmp_path / "copy.db", key=sqlite_place.key) as store:
        assert store.session("chat").sync.get_items(at=adds) == items
        assert store.verify().events == adds + 1
        assert store.verify()


def test_no_wal_is_made_for_an_application_that_turned_it_off(sqlite_place):
    engine = create_engine(sqlite_place.url)
    with Store(engine, key=sqlite_place.key) as store:
        session = store.session("chat").sync
        session.add_items(said("x" * 1_200_000))
        with engine.connect() as connection:
            assert connection.exec_driver_sql("PRAGMA journal_mode = DELETE").scalar() == "delete"
        session.add_items(said("a"))
        assert not Path(f"{sqlite_place.path}-wal").exists()
        assert store.verify().events == 2
    engine.dispose()


async def test_cancellation_at_any_moment_leaves_each_write_whole_or_absent(store, session):
    rng, acknowledged, cancelled = random.Random(0), set(), 0
    for number in range(rounds(150, 5000)):
        before = await session.count()
        tasks = [
            asyncio.create_task(call)
            for call in (session.add_items(said(number, number)), session.get_items(4))
        ]
        for _ in range(rng.choice([0, 1, 2, 5, 20, 100, 1000])):
            await asyncio.sleep(0)
        for task in tasks:
            cancelled += task.cancel()
        with suppress(asyncio.CancelledError):
            await tasks[0]
            acknowledged.add(str(number))
        settled = await session.count()
        await asyncio.wait(tasks)
        assert settled == await session.count() in (before, before + 2)  # Nothing lands later.
    texts = [item["content"] for item in await session.get_items()]
    assert texts[::2] == texts[1::2] == sorted(set(texts), key=int)
    assert cancelled
    assert acknowledged <= set(texts)
    assert store.verify()
    print(f"{cancelled} calls cancelled")
