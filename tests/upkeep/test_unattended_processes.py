"""Upkeep in real processes: beside destruction, killed at any moment, and in the server."""

import json
import random
import signal
import subprocess
import sys
import time
from urllib.request import urlopen

from support import rounds
from support.upkeep import found, unsealed, write

# Upkeep runs without a pause, and reads every log as it does a long one.
BUSY = """if True:
    import itertools, sys, turnlog
    from turnlog.format import paging
    from turnlog.proof import session_rows
    from turnlog.upkeep import background, jobs, verifying
    background.AFTER_A_WRITE = background.IDLE = background.UNFINISHED = 0.005
    jobs.SHORTEST_PAUSE, jobs.PAUSE_RATIO, verifying.VERIFY_EVERY = 0, 0.1, 0.01
    paging.ROWS, session_rows._HELD_ROWS = 7, 25
    store = turnlog.Store(sys.argv[1], key=sys.argv[2])
    for number in itertools.count():
        session = store.session(f"{sys.argv[3]}-{number // 10}", subject="ann").sync
        session.add_items([{"text": f"secret {number}"}])
        if number % 10 == 6:
            session.redact("secret")
        if number % 20 == 9:
            store.erase(session.session_id)
            print(flush=True)
"""


def test_processes_that_are_killed_leave_no_false_alarm_and_nothing_undone(place, tmp_path):
    store = place.open(anchor=tmp_path / "anchor")
    for turn in range(rounds(1, 20)):
        commands = [[sys.executable, "-c", BUSY, place.url, place.key, f"{turn}{n}"] for n in "ab"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        children = [subprocess.Popen(command, **pipes) for command in commands]
        for child in children:
            assert child.stdout.readline()
        for child in children:
            time.sleep(random.uniform(0, 0.3))
            child.kill()
        assert [child.communicate()[1] for child in children] == [b"", b""]
        assert not store.upkeep().problems
        assert (found(store), unsealed(place)) == (set(), 0)
    assert store.verify()


def test_the_server_seals_when_it_is_told_to_stop(sqlite_place, monkeypatch):
    monkeypatch.setenv("TURNLOG_KEY", sqlite_place.key)
    store = sqlite_place.open()
    command = [sys.executable, "-m", "turnlog", "serve", "--db", sqlite_place.url, "--port", "0"]
    with subprocess.Popen([*command, "--json"], stdout=subprocess.PIPE) as server:
        try:
            with urlopen(json.loads(server.stdout.readline())["url"] + "/healthz"):
                write(store)
        finally:
            server.send_signal(signal.SIGTERM)
    assert not unsealed(sqlite_place)
