"""Closes the connections of clients that stall, which uvicorn would keep for ever."""

import asyncio

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

_TICK = 0.25
_PROGRESS_BYTES = 16 * 1024  # A client that trickles less than this has stalled too.
_SECONDS_TO_FINISH = 5  # what a client has left once the server is told to stop


def closing_stalled(timeout: float) -> type[asyncio.Protocol]:
    """An HTTP protocol for uvicorn. Only time spent waiting for the client counts."""

    class Connection(H11Protocol):
        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._patience, self._moved, self._unsent, self._stopping = timeout, 0, 0, False
            self._watch = self.loop.call_later(_TICK, self._check)

        def connection_lost(self, exc: Exception | None) -> None:
            self._watch.cancel()
            super().connection_lost(exc)

        def data_received(self, data: bytes) -> None:
            self._moved += len(data)
            super().data_received(data)

        def on_response_complete(self) -> None:
            self._start_afresh()
            super().on_response_complete()

        def shutdown(self) -> None:
            self._patience, self._stopping = min(self._patience, _SECONDS_TO_FINISH), True
            super().shutdown()

        def _start_afresh(self) -> None:
            if not self._stopping:
                self._patience, self._moved = timeout, 0

        def _check(self) -> None:
            unsent = self.transport.get_write_buffer_size()
            self._moved += max(self._unsent - unsent, 0)
            self._unsent = unsent
            owes_request = self.conn.their_state in (h11.IDLE, h11.SEND_BODY)
            if unsent or (owes_request and self.transport.is_reading()):
                # Ticks, and not the clock: a busy event loop is not the client's fault.
                self._patience -= _TICK
            if self._moved >= _PROGRESS_BYTES:
                self._start_afresh()
            if self._patience > 0:
                self._watch = self.loop.call_later(_TICK, self._check)
            else:
                self.transport.abort()  # `close` would wait for the client to read.

    return Connection
