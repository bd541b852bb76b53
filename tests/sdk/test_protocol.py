import inspect
import subprocess
import sys

import agents.memory

from support import ROOT

PROGRAM = """
import agents.memory
import turnlog

ours = turnlog.Store(":memory:").session("chat")
theirs: agents.memory.Session = ours
count: int = ours.sync.count()
ours.sync.get_items(limit="ten")
"""


def test_a_session_is_an_sdk_session_at_run_time(session):
    assert isinstance(session, agents.memory.Session)


def test_the_signatures_that_the_sdk_inspects_are_ready_and_true(session):
    for name in ("get_items", "add_items", "pop_item", "clear_session"):
        method = getattr(session, name)
        assert method.__signature__ == inspect.signature(inspect.unwrap(method.__func__))
        for bound in (method, getattr(session.sync, name)):
            assert {"self", "wrapper"} & inspect.signature(bound).parameters.keys() == {"wrapper"}


def test_a_session_is_an_sdk_session_under_mypy_and_sync_is_typed():
    command = [sys.executable, "-m", "mypy", "--strict", "--config-file=", "-c", PROGRAM]
    output = subprocess.run(command, capture_output=True, text=True, cwd=ROOT).stdout
    [error] = [line for line in output.splitlines() if ": error:" in line]
    assert error.startswith('<string>:8: error: Argument "limit"')
