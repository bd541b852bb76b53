"""HTTP clients that record each request to a model before they send it.

They are subclasses, as a transport of our own would switch off the proxies of the environment.
"""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator, Iterator
from functools import cache
from typing import Any

import httpx2

from turnlog.adapters.http.destinations import Destination, destination_of
from turnlog.adapters.http.exchange import Exchange
from turnlog.errors import NoSessionError, TurnlogError
from turnlog.sessions.handle import run_blocking
from turnlog.wire.apis import Api, api_at

# As the providers' SDKs set up their own clients. Google's would take httpx's 5 seconds.
_DEFAULTS = {
    "timeout": httpx2.Timeout(600, connect=5),
    "limits": httpx2.Limits(max_connections=1000, max_keepalive_connections=100),
    "follow_redirects": True,
}


class _Recording:
    """What the two clients share. `bound` is the run that takes all the requests."""

    def __init__(self, bound: Destination | None, sends_unrecorded: bool, **options: Any) -> None:
        super().__init__(**_DEFAULTS | options)
        self._bound, self._sends_unrecorded = bound, sends_unrecorded

    async def _record(
        self, request: httpx2.Request, api: Api, model: str | None, blocks: bool
    ) -> Exchange | None:
        """Commits the request, and returns None if it is to be sent unrecorded."""
        try:
            try:
                destination = destination_of(request.content, self._bound)
            except NoSessionError:
                if self._sends_unrecorded:
                    return None
                raise
            if destination is None:
                return None
            recorder = destination.recorder
            exchange = Exchange(request, api, model, destination)
            await exchange.record_request(recorder.blocking if blocks else recorder)
        except TurnlogError as error:
            _let_past_anthropic(error, api)
            raise
        return exchange


class RecordingClient(_Recording, httpx2.Client):
    def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        exchange = None
        if found := _api_of(request):
            request.read()
            exchange = run_blocking(self._record(request, *found, blocks=True))
        if exchange is None:
            return super().send(request, **options)
        try:
            response = super().send(request, **options)
        except BaseException as error:
            exchange.note_answer(error)
            raise
        exchange.note_head(response)
        if response.is_closed:
            run_blocking(exchange.finish())
        else:
            response.stream = _Stream(response.stream, exchange)
        return response


class AsyncRecordingClient(_Recording, httpx2.AsyncClient):
    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        exchange = None
        if found := _api_of(request):
            await request.aread()
            exchange = await self._record(request, *found, blocks=False)
        if exchange is None:
            return await super().send(request, **options)
        try:
            response = await super().send(request, **options)
        except BaseException as error:
            exchange.note_answer(error)
            raise
        exchange.note_head(response)
        if response.is_closed:
            await exchange.finish()
        else:
            response.stream = _AsyncStream(response.stream, exchange)
        return response


class _Watched:
    """A body that is passed on as it arrives, and recorded when it ends or is dropped."""

    def __init__(self, stream: Any, exchange: Exchange) -> None:
        self._stream, self._exchange = stream, exchange

    @property
    def elapsed(self) -> Any:
        return self._stream.elapsed

    def __del__(self) -> None:
        self._exchange.note_answer()


class _Stream(_Watched, httpx2.SyncByteStream):
    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self._stream:
                if self._exchange.note_chunk(chunk):
                    run_blocking(self._exchange.finish())
                yield chunk
        except BaseException as error:
            self._exchange.note_answer(None if isinstance(error, GeneratorExit) else error)
            raise
        run_blocking(self._exchange.finish())

    def close(self) -> None:
        self._exchange.note_answer()
        self._stream.close()


class _AsyncStream(_Watched, httpx2.AsyncByteStream):
    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks = aiter(self._stream)
        try:
            async for chunk in chunks:
                if self._exchange.note_chunk(chunk):
                    await self._exchange.finish()
                yield chunk
        except BaseException as error:
            self._exchange.note_answer(None if isinstance(error, GeneratorExit) else error)
            raise
        finally:
            if close := getattr(chunks, "aclose", None):
                await close()
        await self._exchange.finish()

    async def aclose(self) -> None:
        self._exchange.note_answer()
        await self._stream.aclose()


def _api_of(request: httpx2.Request) -> tuple[Api, str | None] | None:
    return api_at(request.url.path) if request.method == "POST" else None


def _let_past_anthropic(error: TurnlogError, api: Api) -> None:
    """Makes the error one of Anthropic's too, or its SDK would retry and then hide it."""
    base = getattr(sys.modules.get("anthropic"), "AnthropicError", None)
    if api.name == "anthropic" and base and not isinstance(error, base):
        ours: Any = type(error)
        error.__class__ = _of_both(ours, base)


@cache
def _of_both(ours: type[TurnlogError], theirs: type[Exception]) -> type[TurnlogError]:
    members = {"__module__": ours.__module__, "__reduce__": lambda error: (ours, error.args)}
    return type(ours.__name__, (ours, theirs), members)
