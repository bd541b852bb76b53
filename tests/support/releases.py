"""The code of the first release, from git, in a process of its own."""

import compileall
import io
import json
import os
import subprocess
import sys
import tarfile
from contextlib import contextmanager

from support import ROOT, require

COMMIT = "27fe2804bac84f1e34fa0a47b8f1a63d381a3cf0"

_EVALUATE = """if True:
    import io, json, sys, threading, turnlog
    from datetime import timedelta
    assert turnlog.__file__.startswith(sys.argv[3])
    def opened(**options):
        return turnlog.Store(sys.argv[1], key=sys.argv[2], **options)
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


def check_out(folder):
    archive = subprocess.run(
        ["git", "archive", COMMIT, "src/turnlog"], cwd=ROOT, capture_output=True
    )
    require(archive.returncode == 0, "needs git, and the repository's whole history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    compileall.compile_dir(folder, quiet=2)
    return str(folder / "src")


@contextmanager
def running(source, place):
    """Yields a function that evaluates Python there. `opened()` gives a Store on `place`."""
    command = [sys.executable, "-c", _EVALUATE, place.url, place.key, source]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": source}, **pipes) as process:

        def evaluate(code):
            print(json.dumps(code), file=process.stdin, flush=True)
            value, error = json.loads(process.stdout.readline())
            if error:
                raise RefusedError(error)
            return value

        try:
            yield evaluate
        finally:
            process.kill()
