"""The code of earlier releases, from git, each in a process of its own."""

import io
import json
import os
import subprocess
import sys
import tarfile
from contextlib import contextmanager

from support import ROOT, require

COMMITS = {
    1: "27fe2804bac84f1e34fa0a47b8f1a63d381a3cf0",
    2: "afb8e9dffdc3a8b7353e722a9de67e2a4921086b",
}

_EVALUATE = """if True:
    import io, json, sys, threading, turnlog
    from datetime import timedelta
    assert turnlog.__file__.startswith(sys.argv[1])
    stores = []
    def opened(**options):
        stores.append(turnlog.Store(url, key=key, **options))
        return stores[-1]
    for line in sys.stdin:
        try:
            *statements, expression = json.loads(line).split("; ")
            exec("; ".join(statements))
            print(json.dumps([eval(expression), None], default=repr), flush=True)
        except Exception as error:
            print(json.dumps([None, f"{type(error).__name__}: {error}"]), flush=True)
"""


class RefusedError(Exception):
    pass


class Release:
    """Call it to run statements in that process. The last one's value is returned."""

    def __init__(self, process):
        self._process = process

    def __call__(self, code):
        print(json.dumps(code), file=self._process.stdin, flush=True)
        value, error = json.loads(self._process.stdout.readline())
        if error:
            raise RefusedError(error)
        return value

    @contextmanager
    def at(self, place):
        """Makes `opened()` there give a Store on `place`, and closes those stores afterwards."""
        self(f"url, key = {place.url!r}, {place.key!r}; 0")
        try:
            yield self
        finally:
            self.close_stores()

    def close_stores(self):
        self("[stores.pop().close() for _ in range(len(stores))]")


@contextmanager
def running(number, folder):
    archive = subprocess.run(
        ["git", "archive", COMMITS[number], "src/turnlog"], cwd=ROOT, capture_output=True
    )
    require(archive.returncode == 0, "needs git, and the repository's whole history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    source = str(folder / "src")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", _EVALUATE, source]
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": source}, **pipes) as process:
        try:
            yield Release(process)
        finally:
            process.kill()
