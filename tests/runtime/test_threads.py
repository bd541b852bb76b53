"""The store's own threads, and the gate that keeps `os.fork` away from them."""

import _thread
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from turnlog import ClosedError
from turnlog.runtime import forking
from turnlog.runtime.workers import Workers, wait_until_idle


@pytest.fixture
def workers():
    workers = Workers(3)
    yield workers
    workers.dismiss()


def test_tasks_run_side_by_side_on_no_more_threads_than_allowed(workers):
    together, release, threads = threading.Barrier(3), threading.Event(), set()

    def task():
        threads.add(threading.get_ident())
        release.wait(20)
        together.wait(20)

    for _ in range(6):
        workers.submit(task)
    release.set()
    wait_until_idle(workers)
    assert len(threads) == 3


def test_dismissed_threads_take_no_task(workers):
    workers.dismiss()
    with pytest.raises(ClosedError):
        workers.submit(lambda: None)


def failing_to_start(monkeypatch, message):
    def start(*_):
        raise RuntimeError(message)

    monkeypatch.setattr(_thread, "start_new_thread", start)


def test_the_caller_does_the_work_if_no_thread_can_start(workers, monkeypatch):
    failing_to_start(monkeypatch, "can't start new thread")
    threads = []
    workers.submit(lambda: threads.append(threading.current_thread()))
    assert threads == [threading.current_thread()]


def test_an_interrupt_while_a_thread_starts_is_raised_and_does_not_stall_closing(
    workers, monkeypatch
):
    ran = threading.Event()
    with monkeypatch.context() as patch:
        failing_to_start(patch, "time limit")
        with pytest.raises(RuntimeError, match="time limit"):
            workers.submit(ran.set)
    assert not workers.is_idle()
    assert ran.wait(20)


def test_a_fork_waits_for_whoever_is_inside_the_gate_and_keeps_others_out():
    gate = type(forking.between_forks)()

    def pass_through():
        with gate:
            pass

    with ThreadPoolExecutor(1) as thread:
        with gate:
            closing = thread.submit(gate.close)
            assert wait([closing], 0.05).not_done
        closing.result(20)
        passing = thread.submit(pass_through)
        kept_out = wait([passing], 0.05).not_done
        gate.open(in_child=False)
        assert kept_out
