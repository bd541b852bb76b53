"""When the database runs a job again, and when it gives up."""

import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from support import said
from support.locks import writes_held_up
from turnlog import ClosedError, ConflictError, TamperError, UnavailableError
from turnlog.runtime.calls import ON_THE_LOOP, BlockedError
from turnlog.storage import queries
from turnlog.storage.database import DisconnectedError, OutsideTheLock


@pytest.fixture
def database(store):
    return store._backend.database


def failing(error, times):
    """A job that raises `error` at first, and then says how often it was run."""
    runs = []

    def job(transaction):
        runs.append(1)
        if len(runs) <= times:
            raise error
        return len(runs)

    return job


def read(database, job):
    return database.read(job)


def write(database, job):
    return database.write([b"any lock"], job)


@pytest.mark.parametrize(
    ("run", "error"),
    [(read, DisconnectedError()), (write, DisconnectedError()), (write, OutsideTheLock(list))],
)
def test_a_job_is_run_again_once_for_each_pooled_connection_but_not_for_ever(database, run, error):
    assert run(database, failing(error, 19)) == 20
    with pytest.raises(UnavailableError):
        run(database, failing(error, 100))


def test_a_blocked_read_is_run_again(database):
    assert database.read(failing(BlockedError(), 2)) == 3


def test_a_write_between_two_statements_of_a_read_is_not_called_damage(place, database):
    writer = place.open().session("chat").sync
    writer.add_items(said("a"))
    lookup = writer._session._core.ref.lookup

    def job(transaction):
        before = transaction.rows(queries.SESSION_BY_NAME, name=lookup)
        writer.add_items(said("b"))
        if transaction.rows(queries.SESSION_BY_NAME, name=lookup) != before:
            raise TamperError("They do not agree.")
        return "sound"

    assert database.read(job) == "sound"


async def test_a_refused_write_has_no_effects_and_its_group_is_run_once(sqlite_place):
    store, seen = sqlite_place.open(), []
    database = store._backend.database

    def submit(name):
        def job(transaction):
            seen.append(name)
            transaction.after_commit.append(lambda: seen.append(f"after {name}"))
            if name == "refused":
                raise ConflictError

        return ON_THE_LOOP.wait(database.write_call([b"any lock"], job))

    with writes_held_up(store):
        writes = asyncio.gather(*map(submit, ["a", "refused", "b"]), return_exceptions=True)
        await asyncio.sleep(0)
    assert list(map(type, await writes)) == [type(None), ConflictError, type(None)]
    assert seen == ["a", "refused", "b", "after a", "after b"]


async def test_a_write_that_needs_a_key_unlocked_is_not_refused_for_being_in_a_group(sqlite_place):
    store, unlocked = sqlite_place.open(), []
    jobs = failing(None, 0), failing(OutsideTheLock(lambda: unlocked.append(1)), 1)
    with writes_held_up(store):
        calls = [store._backend.database.write_call([b"any lock"], job) for job in jobs]
        writes = asyncio.gather(*map(ON_THE_LOOP.wait, calls))
        await asyncio.sleep(0)
    assert (await writes, unlocked) == ([2, 2], [1])


@pytest.mark.parametrize("outage", [2, 10**6], ids=["short", "long"])
def test_a_write_whose_commit_got_no_answer_is_never_repeated_on_a_guess(
    sqlite_place, monkeypatch, outage
):
    store = sqlite_place.open(timeout=20 if outage == 2 else 0)
    database, session = store._backend.database, store.session("chat").sync
    kind, ask, down = database.read(type), database._after_writers, failing(OSError(), outage)

    def unanswered(transaction, commit=kind.commit):
        patch.setattr(kind, "commit", commit)
        commit(transaction)
        raise DisconnectedError

    with monkeypatch.context() as patch:
        patch.setattr(kind, "commit", unanswered)
        patch.setattr(database, "_after_writers", lambda locks: down(None) and ask(locks))
        if outage == 2:
            session.add_items(said("a"))
        else:
            with pytest.raises(UnavailableError, match="not known whether"):
                session.add_items(said("a"))
    assert session.get_items() == said("a")


async def test_closing_lets_a_call_of_several_steps_take_them_all(store, database):
    def steps():
        begun.set()
        assert wait([closing], 0.1).not_done
        return database.read(lambda _: "read")

    begun = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        closing = thread.submit(lambda: begun.wait(20) and store.close())
        assert await ON_THE_LOOP.wait(database.task_call(steps)) == "read"
    closing.result()


def test_closing_waits_for_a_verification_on_another_thread(store, session):
    def progress(*_):
        if not closing:
            closing.append(thread.submit(store.close))
            assert wait(closing, 0.1).not_done

    session.sync.add_items(said("a"))
    closing = []
    with ThreadPoolExecutor(1) as thread:
        assert store.verify(progress=progress).events == 1
    closing[0].result()


def test_once_closing_waits_for_the_last_calls_it_takes_no_more(store, database):
    """Or a busy neighbour could keep it waiting for ever."""
    with ThreadPoolExecutor(1) as thread, writes_held_up(store):
        closing = thread.submit(store.close)
        with pytest.raises(ClosedError):  # noqa: PT012
            for _ in range(1000):
                wait([closing], 0.01)
                database.read(lambda _: None)
    closing.result()


async def test_closing_waits_for_all_the_writes_behind_another_stores_lock(place, store):
    elsewhere = place.open()
    with ThreadPoolExecutor(1) as thread, writes_held_up(elsewhere):
        writes = asyncio.gather(*(store.session("chat").add_items(said(n)) for n in range(30)))
        await asyncio.sleep(0)
        closing = thread.submit(store.close)
        assert wait([closing], 0.2).not_done
    assert elsewhere.session("chat").sync.get_items() == said(*range(30))
    await writes


def test_closing_ends_a_snapshot_that_its_own_thread_left_open(sqlite_place):
    store = sqlite_place.open()
    store.session("chat").sync.add_items(said("a"))
    snapshot = store._backend.database.snapshot()
    assert snapshot.rows(queries.STORE)
    assert os.path.exists(f"{sqlite_place.path}-wal")
    store.close()
    assert not os.path.exists(f"{sqlite_place.path}-wal")  # It goes with the last connection.
