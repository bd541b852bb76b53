import os
import pty
import re
import select
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx2
import pytest

from support import ROOT, python

RUN_THE_DEMO = "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')"
DEMO = ROOT / "scripts/demo.py"
QUESTION = r"Open the viewer on this store\? \[Y/n\] "


def test_the_demo_tells_its_story(tmp_path, monkeypatch):
    monkeypatch.setenv("TURNLOG_ANCHOR", str(tmp_path / "a-real-anchor"))
    output = python(RUN_THE_DEMO, DEMO, stdin=subprocess.DEVNULL)
    assert "gpt-4.1 had the instructions 'Never guess.' and 3 items" in output
    assert "stored: Charge [card]." in output
    assert "ticket-981: 8,520 tokens, $0.0" in output
    assert "a thumbs-down from customer-7" in output
    assert "The restored store lists only ['ticket-981'].\nIts status is ok: False" in output
    assert "repeats: erase ticket-982\nIts status is ok: True" in output
    assert "of ticket-981, ok: True\nThe whole store verifies too: True" in output
    assert "'Leeds depot' occurs 0 times" in output
    assert "verify says: the event is missing" in output
    assert "Run `make demo` in a terminal" in output
    assert list(tmp_path.iterdir()) == []


class Terminal:
    def __init__(self, descriptor):
        self.descriptor, self.shown = descriptor, ""

    def type(self, keys):
        os.write(self.descriptor, keys.encode())

    def read(self):
        """Reads what comes next, and returns false once every program has left the terminal."""
        assert select.select([self.descriptor], [], [], 120)[0], self.shown
        with suppress(OSError):
            self.shown += (chunk := os.read(self.descriptor, 4096)).decode()
            return bool(chunk)
        return False

    def wait_for(self, pattern):
        while not (match := re.search(pattern, self.shown)):
            assert self.read(), self.shown
        return match


@contextmanager
def demo_at_its_question(folder):
    """Yields the demo's terminal, and then checks that the demo ends well and leaves nothing."""
    ours, theirs = pty.openpty()
    # The terminal has to be the demo's own, or Ctrl-C sends no signal.
    code = (
        "import os, signal; os.login_tty(0);"
        f"signal.signal(signal.SIGINT, signal.default_int_handler); {RUN_THE_DEMO}"
    )
    environment = os.environ | {"TMPDIR": str(folder), "NO_COLOR": "1"}
    with subprocess.Popen(
        [sys.executable, "-c", code, DEMO], stdin=theirs, env=environment
    ) as demo:
        os.close(theirs)
        try:
            terminal = Terminal(ours)
            terminal.wait_for(QUESTION)
            yield terminal
            while terminal.read():
                pass
            assert demo.wait() == 0, terminal.shown
        finally:
            if demo.poll() is None:
                os.killpg(demo.pid, signal.SIGKILL)
            os.close(ours)
    assert not re.search("Traceback|Aborted", terminal.shown)
    assert list(folder.iterdir()) == []


def test_the_demo_serves_its_store_until_ctrl_c(tmp_path):
    with demo_at_its_question(tmp_path) as terminal:
        terminal.type("\n")
        link = terminal.wait_for(r"(http://127\.0\.0\.1:(\d+))/#token=(\S+)\s")
        url, port, token = link.groups()
        headers = {"Authorization": f"Bearer {token}"}
        with httpx2.Client(base_url=url, headers=headers, trust_env=False, timeout=60) as client:
            assert "Turnlog" in client.get("/").text
            listed = client.get("/v1/sessions").text
        assert "ticket-981" in listed
        assert "ticket-982" not in listed
        terminal.type("\x03")
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(port)))


@pytest.mark.parametrize("keys", ["n\n", "\x04"], ids=["no", "ctrl-d"])
def test_the_viewer_can_be_declined(keys, tmp_path):
    with demo_at_its_question(tmp_path) as terminal:
        terminal.type(keys)
    assert "Serving" not in terminal.shown
