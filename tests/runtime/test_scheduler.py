import gc
import threading
import weakref

from support import eventually, python
from turnlog.runtime.scheduler import BackgroundTask


def test_a_slow_task_delays_no_other():
    release, ticks = threading.Event(), []
    slow = BackgroundTask(lambda: release.wait() and None)
    quick = BackgroundTask(lambda: ticks.append(1) or 0.001)
    slow.schedule()
    quick.schedule()
    eventually(lambda: len(ticks) > 5)
    assert not slow.wait(0)
    release.set()
    quick.stop()
    assert (slow.wait(30), quick.wait(30)) == (True, True)


def test_a_task_that_is_scheduled_while_it_runs_runs_once_more_and_never_twice_at_once():
    release, seen = threading.Event(), []

    def work():
        seen.append("in")
        release.wait()
        seen.append("out")

    task = BackgroundTask(work)
    task.schedule()
    eventually(lambda: seen)
    task.schedule()
    task.schedule()
    release.set()
    assert task.wait(30)
    assert seen == ["in", "out", "in", "out"]


def test_a_stopped_task_does_not_start():
    ran = []
    task = BackgroundTask(lambda: ran.append(1))
    task.schedule(600)
    task.stop()
    task.schedule()
    assert (task.wait(30), ran) == (True, [])


def test_the_schedule_keeps_no_task_alive():
    task = BackgroundTask(lambda: 600)
    task.schedule(600)
    reference = weakref.ref(task)
    del task
    gc.collect()
    assert reference() is None


def test_a_failure_is_logged_without_its_message_and_tried_again(caplog):
    attempts = []

    def work():
        attempts.append(1)
        if len(attempts) == 1:
            raise ValueError("a secret")

    task = BackgroundTask(work)
    task.schedule()
    assert (task.wait(30), len(attempts)) == (True, 2)
    assert ("ValueError" in caplog.text, "secret" in caplog.text) == (True, False)


def test_a_task_goes_on_in_a_forked_child_and_holds_up_no_exit():
    printed = python("""if True:
        import os, threading, warnings
        from turnlog.runtime.scheduler import BackgroundTask
        warnings.simplefilter("ignore")
        parent, running, ran_in_child = os.getpid(), threading.Event(), threading.Event()
        def work():
            if os.getpid() == parent:
                running.set()
                threading.Event().wait()
            ran_in_child.set()
        task = BackgroundTask(work)
        task.schedule()
        running.wait()
        if os.fork() == 0:
            os._exit(7 if ran_in_child.wait(30) else 1)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """)
    assert printed == "7\n"


def test_work_goes_on_after_the_process_had_no_thread_to_spare(monkeypatch, caplog):
    runs, start = [], threading.Thread.start

    def fail_once(thread):
        monkeypatch.setattr(threading.Thread, "start", start)
        raise RuntimeError("can't start new thread")

    def work():
        runs.append(1)
        if len(runs) == 1:
            monkeypatch.setattr(threading.Thread, "start", fail_once)
            return 0.01

    task = BackgroundTask(work)
    task.schedule()
    assert (task.wait(30), len(runs), "is late" in caplog.text) == (True, 2, True)


def test_a_wait_ends_when_a_task_that_was_stopped_while_it_ran_asks_to_run_again():
    running, release = threading.Event(), threading.Event()
    task = BackgroundTask(lambda: running.set() or (release.wait() and 600))
    task.schedule()
    running.wait()
    task.stop()
    (timer := threading.Timer(0.05, release.set)).start()
    assert task.wait()
    timer.join()
