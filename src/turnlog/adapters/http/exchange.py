"""One request to a model over HTTP, from its record to that of its answer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import httpx2
from msgspec.structs import replace

from turnlog.adapters.http.bodies import CallBodies
from turnlog.adapters.http.destinations import Destination
from turnlog.errors import InvalidItemError
from turnlog.format import items
from turnlog.sessions.recorder import ModelReply, Recorder
from turnlog.wire.apis import Api
from turnlog.wire.streams import CUT

_DONE = "[DONE]"  # the last event of a Chat Completions stream, after which its reader closes it


class Exchange:
    """Records a request when it is made, and its answer once that has arrived or was cut."""

    def __init__(
        self, request: httpx2.Request, api: Api, model: str | None, destination: Destination
    ) -> None:
        self._api, self._credentials = api, destination.credentials
        self._credentials.note_headers(request.headers)
        body = _json_in(b"".join(_decoded(request.headers, [request.content])))
        if not isinstance(body, dict):
            raise InvalidItemError(
                "The body of this request to a model is not a JSON object, so it cannot be "
                "recorded, and was not sent."
            )
        self._bodies = CallBodies(body, destination.recorder.agent, model, self._credentials)
        described, url = self._bodies.request, self._credentials.leave_out(str(request.url), "url")
        described = replace(
            described,
            api=api.name,
            model=described.model._replace(endpoint=url),
            streamed=described.streamed or ":stream" in request.url.path,
        )
        self._request = destination.as_its_own(described)
        self._chunks: list[bytes] = []
        self._status, self._headers = 0, httpx2.Headers()
        self._unanswered: list[int] = []  # the call's id. Whoever takes it records the answer.

    async def record_request(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._unanswered.append(await recorder.call(self._request))

    def note_head(self, response: httpx2.Response) -> None:
        """Notes the status, and the body if it has been read already."""
        self._status = response.status_code
        self._credentials.note_headers(response.request.headers)  # with those of `auth=`
        try:
            self._chunks.append(response.content)
        except httpx2.ResponseNotRead:
            self._headers = response.headers

    def note_chunk(self, chunk: bytes) -> bool:
        """Notes a piece of the body as it was sent. True if the reader will ask for no more."""
        self._chunks.append(chunk)
        return b"".join(self._chunks[-2:]).rstrip().endswith(f"\ndata: {_DONE}".encode())

    async def finish(self) -> None:
        """Notes the answer. If the run has ended, no later commit would take it, so this does."""
        self.note_answer()
        await self._recorder.flush_if_ended()

    def note_answer(self, error: BaseException | None = None) -> None:
        """Notes what has arrived, unless that is done. A finalizer may call it."""
        try:
            call = self._unanswered.pop()
        except IndexError:
            return
        try:
            reply = self._reply(error)
        except Exception as cause:  # If this raised, the client would send the request again.
            reply = ModelReply(error=f"The answer could not be read: {type(cause).__name__}.")
        self._chunks.clear()
        self._recorder.reply(call, reply)

    def _reply(self, error: BaseException | None) -> ModelReply:
        explain, chunks = self._credentials.explain, list[bytes]()
        with suppress(httpx2.DecodingError):  # What came before a cut can still be read.
            chunks.extend(_decoded(self._headers, self._chunks))
        data = b"".join(chunks)
        if not self._status:
            return ModelReply(error=explain(error))
        if not httpx2.codes.is_success(self._status):
            text = self._credentials.scrub(data.decode(errors="replace"))
            failure, answer = f"HTTP {self._status}: {text}".strip(": "), _json_in(text.encode())
            if isinstance(answer, dict):
                return self._bodies.reply(answer, failure)
            return ModelReply(error=explain(failure))
        if isinstance(answer := _json_in(data), dict):
            return self._bodies.reply(answer, error)
        # Gemini streams a JSON array, unless it is asked for events.
        events = answer if isinstance(answer, list) else [*_events_in(data)]
        if not events:
            unread = f"The answer is not JSON: {data.decode(errors='replace')}" if data else CUT
            return ModelReply(error=explain(error or unread))
        answer, is_complete = self._api.assemble(e for e in events if isinstance(e, dict))
        reply = self._bodies.reply(answer, error)
        if is_complete:
            return reply
        # The counts of a stream that was cut are those of its beginning.
        return replace(reply, usage=None, error=reply.error or CUT)


def _decoded(headers: httpx2.Headers, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yields a body without its content encoding, such as gzip."""
    encoding = {"content-encoding": headers.get("content-encoding", "identity")}
    return httpx2.Response(200, headers=encoding, content=iter(chunks)).iter_bytes()


def _events_in(data: bytes) -> Iterator[Any]:
    """Yields the JSON of each event. The last may lack its empty line, or have been cut."""
    headers = {"content-type": "text/event-stream"}
    request = httpx2.Request("POST", "/")
    response = httpx2.Response(200, headers=headers, content=data + b"\n\n", request=request)
    for event in httpx2.EventSource(response, max_event_size=None):
        if (value := _json_in(event.data.encode())) is not None:
            yield value


def _json_in(data: bytes) -> Any:
    try:
        return items.decode(data)
    except (ValueError, RecursionError):
        return None
