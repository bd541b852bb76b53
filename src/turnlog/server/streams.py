"""Long work as a stream of JSON lines. It stops when its reader has gone."""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.responses import StreamingResponse

from turnlog.format.lines import json_line
from turnlog.server.replies import ERRORS, error_body

logger = logging.getLogger("turnlog")

_PROGRESS_EVERY = 0.1  # seconds


class _AbandonedError(Exception):
    pass


class Teller:
    """Sends messages from the thread that does the work."""

    def __init__(self) -> None:
        self.lines: asyncio.Queue[bytes | None] = asyncio.Queue()
        self.abandoned = threading.Event()
        self._loop, self._last_progress = asyncio.get_running_loop(), 0.0

    def __call__(self, **message: Any) -> None:
        if self.abandoned.is_set():
            raise _AbandonedError
        if "progress" in message:
            if time.monotonic() - self._last_progress < _PROGRESS_EVERY:
                return
            self._last_progress = time.monotonic()
        self.send(json_line(message))

    def progress(self, done: int, total: int | None) -> None:
        self(progress={"done": done, "total": total})

    def send(self, line: bytes | None) -> None:
        self._loop.call_soon_threadsafe(self.lines.put_nowait, line)


def streamed(work: Callable[[Teller], Any]) -> StreamingResponse:
    """The last line has `result` or `error`. A stream with neither was cut off."""

    def run(tell: Teller) -> None:
        try:
            with suppress(_AbandonedError):
                tell(result=work(tell))
        except tuple(ERRORS) as error:
            tell.send(json_line({"error": error_body(error)[1]}))
        except Exception:
            logger.exception("A request of the viewer failed.")
        finally:
            tell.send(None)

    async def lines() -> AsyncIterator[bytes]:
        tell = Teller()
        working = asyncio.create_task(run_in_threadpool(run, tell))
        try:
            while line := await tell.lines.get():
                yield line
            await working
        finally:
            tell.abandoned.set()

    unbuffered = {"x-accel-buffering": "no"}  # nginx would hold the progress back.
    return StreamingResponse(lines(), headers=unbuffered, media_type="application/x-ndjson")
