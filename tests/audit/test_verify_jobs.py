"""Verifying on several cores. The tamper matrix also holds its reports to those of one job."""

import os
import signal
import subprocess
import sys
import threading

import psutil
import pytest
from click.testing import CliRunner

from support import said
from support.forging import Forger
from turnlog import FormatError, Store, UnavailableError, verify_log
from turnlog.cli.main import main
from turnlog.format.versions import NewerFormatError, check_known
from turnlog.proof import session_rows
from turnlog.runtime.processes import Processes

SESSIONS = 30


def helpers(parent=None):
    children = psutil.Process(parent).children()
    return [child for child in children if is_a_helper(child)]


def is_a_helper(process):
    try:
        return "turnlog.runtime.processes" in " ".join(process.cmdline())
    except psutil.NoSuchProcess:
        return False


def fill(store):
    for number in range(SESSIONS):
        for text in "ab":
            store.session(number).sync.add_items(said(text))
    return store.seal()


@pytest.fixture(autouse=True)
def small_groups(monkeypatch):
    """So that the caller and its helpers each get some sessions."""
    monkeypatch.setattr(session_rows, "_GROUP_ROWS", 20)
    before = set(threading.enumerate())
    yield
    assert helpers() == []
    assert not [each for each in set(threading.enumerate()) - before if "Executor" in each.name]


@pytest.fixture
def sqlite_store(sqlite_place):
    store = sqlite_place.open()
    fill(store)
    return store


def test_the_report_and_the_progress_are_those_of_one_job(place, store, monkeypatch):
    monkeypatch.setattr(session_rows, "_HELD_ROWS", 30)
    for number in range(10):
        store.session("too long to hold").sync.add_items(said(number))
    checkpoint = fill(store)
    uids = [bytes.fromhex(store.session(number).sync.info().uid) for number in range(SESSIONS)]
    place.tamper("UPDATE turnlog_contents SET ciphertext = uid WHERE id = 1")
    store.quarantine(min(uids).hex())
    forger = Forger(place.dump())
    forger.append(sorted(uids)[1], "add", time=2**62)
    place.restore(forger.dump)

    steps = []
    report = store.verify(checkpoint=checkpoint, jobs=3, progress=lambda *step: steps.append(step))
    assert report == store.verify(checkpoint=checkpoint)
    assert len({problem.uid for problem in report.problems}) == SESSIONS
    assert report.quarantined == [min(uids).hex()]
    assert steps == sorted(steps)
    assert len(steps) > SESSIONS
    assert steps[-1] == (report.events, report.events)
    proof = {"checkpoint": checkpoint, "verifier_key": store.verifier_key}
    report = verify_log(place.url, **proof, jobs=2)
    assert report == verify_log(place.url, **proof)
    assert any("in the future" in note for note in report.unchecked)


def test_what_others_do_meanwhile_raises_no_alarm_and_hides_no_damage(place, store):
    place.without_an_anchor()
    store.record_restore()  # The admin log gives a first step before any session is read.
    checkpoint, other = fill(store), place.open()
    uid = bytes.fromhex(store.session(0).sync.info().uid)
    place.tamper("DELETE FROM turnlog_heads WHERE uid = :uid", uid=uid)
    before, waiting = store.verify(checkpoint=checkpoint), list(range(1, SESSIONS))

    def meddle(*step):
        while waiting:
            number = waiting.pop()
            other.session(number).sync.add_items(said("later"))
            if number % 3 == 2:
                other.erase(number, reason="asked for")
            elif number % 3 == 0:
                other.session(number).sync.redact("later")
            if not waiting:
                other.rebuild()
                other.seal()

    report = store.verify(checkpoint=checkpoint, jobs=2, progress=meddle)
    assert not waiting
    assert [problem.uid for problem in report.problems] == [uid.hex()]
    assert report == before
    assert store.verify(checkpoint=checkpoint)


def test_a_helper_is_given_no_key_and_opens_no_database(sqlite_place, sqlite_store, monkeypatch):
    monkeypatch.setenv("TURNLOG_KEY", sqlite_place.key)
    monkeypatch.setenv("THE_APPLICATIONS_KEY", sqlite_place.key)
    seen = {}

    def look(*step):
        for helper in helpers():
            seen[helper.pid] = f"{helper.cmdline()} {helper.environ()} {helper.open_files()}"

    assert sqlite_store.verify(jobs=2, progress=look)
    [visible] = seen.values()
    assert sqlite_place.key not in visible
    assert sqlite_place.path not in visible


def test_a_helper_that_dies_is_an_error_and_never_a_report(sqlite_store, monkeypatch):
    submit = Processes.submit

    def submit_and_kill(*arguments):
        future = submit(*arguments)
        for helper in helpers():
            helper.kill()
        return future

    monkeypatch.setattr(Processes, "submit", submit_and_kill)
    with pytest.raises(UnavailableError, match="helper process ended on signal 9"):
        sqlite_store.verify(jobs=2)
    assert sqlite_store.verify()


@pytest.mark.parametrize("executable", ["", "no-such-python"])
def test_a_helper_that_cannot_start_says_so(sqlite_store, monkeypatch, executable):
    monkeypatch.setattr(sys, "executable", executable)
    with pytest.raises(UnavailableError, match=r"cannot start.*use one job"):
        sqlite_store.verify(jobs=2)


def test_an_error_in_a_helper_reaches_the_caller_as_it_is():
    with Processes(1) as alone, pytest.raises(FormatError) as here:
        alone.submit(check_known, 99)
    with Processes(2) as processes:
        assert processes.submit(os.getpid).result() != os.getpid()
        with pytest.raises(NewerFormatError) as there:
            processes.submit(check_known, 99).result()
    assert str(there.value) == str(here.value)


UNGUARDED = """
import signal, sys, time, turnlog

def pause(done, total):
    if done == total:
        print("paused", flush=True)
        time.sleep(60)

signal.signal(signal.SIGINT, signal.default_int_handler)
print("started", flush=True)
with turnlog.Store(sys.argv[1]) as store:
    try:
        store.verify(jobs=2, progress=pause)
    except KeyboardInterrupt:
        print("interrupted", store.verify().ok)
"""


@pytest.mark.parametrize(
    ("ending", "printed"), [(signal.SIGINT, "interrupted True\n"), (signal.SIGKILL, "")]
)
def test_a_script_needs_no_main_guard_and_leaves_no_helper_behind(
    sqlite_place, sqlite_store, tmp_path, ending, printed
):
    (tmp_path / "script.py").write_text(UNGUARDED)
    with subprocess.Popen(
        [sys.executable, tmp_path / "script.py", sqlite_place.url],
        env={**os.environ, "TURNLOG_KEY": sqlite_place.key},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as script:
        assert [script.stdout.readline() for _ in range(2)] == ["started\n", "paused\n"]
        assert len(helpers(script.pid)) == 1
        os.killpg(script.pid, ending)  # as a terminal does
        # The helper shares the script's stderr, so this also waits for its end.
        assert script.communicate(timeout=30) == (printed, "")


@pytest.mark.parametrize("jobs", [0, -1, 1.5, "2", True, None])
def test_bad_jobs_are_refused(sqlite_place, jobs):
    store = sqlite_place.open()
    with pytest.raises((TypeError, ValueError), match="jobs must be"):
        store.verify(jobs=jobs)
    with pytest.raises((TypeError, ValueError), match="jobs must be"):
        verify_log(
            sqlite_place.url, checkpoint=store.seal(), verifier_key=store.verifier_key, jobs=jobs
        )


def test_the_command_takes_jobs(sqlite_place, sqlite_store, tmp_path, monkeypatch):
    def run(*options):
        line = ["verify", "--db", sqlite_place.url, *options]
        return CliRunner().invoke(main, line, env={"TURNLOG_KEY": sqlite_place.key}).output

    (tmp_path / "checkpoint").write_bytes(sqlite_store.seal().encode())
    proof = "--checkpoint", tmp_path / "checkpoint", "--verifier-key", sqlite_store.verifier_key
    assert f"OK: 60 events in {SESSIONS} sessions" in run("--jobs", "2")
    assert "Invalid value for '--jobs'" in run("--jobs", "0")
    monkeypatch.setattr(sys, "executable", "")
    assert "helper process cannot start" in run("--jobs", "2")
    assert "helper process cannot start" in run("--jobs", "2", *proof)


def test_a_store_in_memory_takes_jobs(sqlite_place):
    with Store(":memory:", key=sqlite_place.key) as store:
        report = store.verify(checkpoint=fill(store), jobs=2)
    assert (report.ok, report.sessions) == (True, SESSIONS)
