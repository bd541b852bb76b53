"""Shares calls of pure functions between the caller's thread and helper processes.

`multiprocessing` would either fork a process that has threads, or run the user's main module
again. A helper is a new interpreter that imports only Turnlog. Calls and their results go through
its pipes and nowhere else, so arguments may hold secrets.
"""

import gc
import io
import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any, Self, TypeVar, cast

from turnlog.errors import UnavailableError
from turnlog.runtime.forking import between_forks

T = TypeVar("T")

_BACKLOG = 4  # calls for each helper: enough to last while the caller runs one itself
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_READY = b"turnlog is ready\n"
# What an interpreter needs in order to start. Any other variable might hold a key.
_INHERITED = ("PYTHON", "PATH", "HOME", "LANG", "LC_", "LD_", "DYLD_", "OPENSSL_", "SYSTEMROOT")


class Processes:
    """Keeps up to `jobs` processes busy, and the caller's is one of them."""

    def __init__(self, jobs: int) -> None:
        self._most = min(jobs - 1, os.cpu_count() or 1)
        self._helpers: list[_Helper] = []
        self._owner = os.getpid()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if os.getpid() == self._owner:  # A forked child leaves its parent's helpers alone.
            for helper in self._helpers:
                helper.end()

    def submit(self, function: Callable[..., T], *arguments: object) -> Future[T]:
        """If every helper has enough to do, the call runs here and now."""
        helper = min(self._helpers, key=_Helper.backlog, default=None)
        if helper and helper.backlog() < _BACKLOG:
            return helper.submit(function, arguments)
        if len(self._helpers) < self._most:
            self._helpers.append(_Helper())
            return self._helpers[-1].submit(function, arguments)
        return finished(function(*arguments))


def finished(result: T) -> Future[T]:
    future = Future[T]()
    future.set_result(result)
    return future


class _Helper:
    def __init__(self) -> None:
        if not sys.executable or getattr(sys, "frozen", False):
            raise _failed("cannot start, as this program has no Python interpreter to run")
        try:
            with between_forks:
                self._process = subprocess.Popen(
                    [sys.executable, "-B", "-P", "-c", _START, *map(str, sys.path)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    env={n: value for n, value in os.environ.items() if n.startswith(_INHERITED)},
                    start_new_session=True,  # Ctrl-C is for the caller, which then ends this.
                )
        except OSError as error:
            raise _failed(f"cannot start ({error})") from None
        self._calls = cast(IO[bytes], self._process.stdin)
        self._replies = cast(IO[bytes], self._process.stdout)
        # A thread for each pipe, so that a full one never blocks the caller or the other pipe.
        self._sender, self._receiver = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._unanswered: deque[Future[Any]] = deque()
        self._ready = False

    def backlog(self) -> int:
        while self._unanswered and self._unanswered[0].done():
            self._unanswered.popleft()
        return len(self._unanswered)

    def submit(self, function: Callable[..., T], arguments: tuple[object, ...]) -> Future[T]:
        call = io.BytesIO()
        pickler = pickle.Pickler(call)
        pickler.fast = True  # Arguments hold no cycles, and looking for them doubles the time.
        pickler.dump((function, arguments))
        self._sender.submit(self._send, call.getvalue())
        self._unanswered.append(self._receiver.submit(self._receive))
        return self._unanswered[-1]

    def end(self) -> None:
        """It has written nothing anywhere, so there is nothing for it to finish."""
        self._process.kill()
        self._process.wait()
        for threads in (self._sender, self._receiver):
            threads.shutdown(cancel_futures=True)
        self._replies.close()
        with suppress(OSError):
            self._calls.close()

    def _send(self, call: bytes) -> None:
        """If the helper is gone, `_receive` says so."""
        self._calls.write(call)
        self._calls.flush()

    def _receive(self) -> Any:
        while not self._ready and (line := self._replies.readline()):
            self._ready = line.endswith(_READY)  # A sitecustomize module may print first.
        try:
            error_type, value = pickle.load(self._replies)
        except (EOFError, pickle.UnpicklingError):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
            self._process.kill()
            status = self._process.wait()
            how = f"on signal {-status}" if status < 0 else f"with status {status}"
            raise _failed(f"ended {how} before its work was done") from None
        if error_type:
            raise error_type.__new__(error_type, *value)  # `__init__` may take other arguments.
        return value


def serve() -> None:
    """A helper's life. It ends when its caller does, as the pipes then close."""
    gc.freeze()  # so that no collection goes through all that was imported
    with suppress(EOFError, pickle.UnpicklingError, BrokenPipeError), open(1, "wb") as replies:
        replies.write(_READY)
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            try:
                pickle.dump((None, function(*arguments)), replies)
            except Exception as error:
                pickle.dump((type(error), error.args), replies)
            replies.flush()


def _failed(what: str) -> UnavailableError:
    return UnavailableError(f"A helper process {what}. Try again, or use one job.")
