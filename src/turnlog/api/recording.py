"""Recording from any stack: the HTTP clients, and the run that `Session.record` gives."""

from __future__ import annotations

import json
import sys
from collections.abc import Coroutine, Iterable, Mapping
from types import FrameType
from typing import TYPE_CHECKING, Any, Literal, Self

import msgspec
from msgspec.structs import replace

from turnlog import arguments
from turnlog.adapters.http.bodies import CallBodies
from turnlog.adapters.http.destinations import Destination, RunningTool, Scope, ToolRun
from turnlog.errors import InvalidItemError
from turnlog.format import items
from turnlog.results import Usage
from turnlog.runtime.calls import run_blocking
from turnlog.sessions.handle import SessionHandle
from turnlog.sessions.recorder import ModelReply, Recorder, RunTerms, as_text

if TYPE_CHECKING:
    import httpx2

Unrecorded = Literal["refuse", "send"]


def http_client(*, unrecorded: Unrecorded = "refuse", **options: Any) -> httpx2.Client:
    """Returns an httpx2 client that records each request to a model in the run that makes it.

    A request that belongs to no run raises `NoSessionError`. With `unrecorded="send"`, it is sent.
    The other options are those of `httpx2.Client`. See docs/runs.md.

    It records a POST whose path has one of these endings, and the call's `api` says which:

    - `responses` is `/responses`.
    - `chat` is `/chat/completions`.
    - `anthropic` is `/v1/messages`, or for an Anthropic model on Vertex AI `:rawPredict` or
      `:streamRawPredict`.
    - `gemini` is `:generateContent` or `:streamGenerateContent`.

    Batches, counts of tokens and Gemini's Interactions are not recorded. The requests of `replay`
    and of a compactor need no run. An answer is stored with the run's next commit, or within a
    third of a second. The timeout is ten minutes.
    """
    from turnlog.adapters.http.clients import RecordingClient

    return RecordingClient(None, _sends(unrecorded), **options)


def async_http_client(*, unrecorded: Unrecorded = "refuse", **options: Any) -> httpx2.AsyncClient:
    """Returns the same as `http_client`, for async code.

    In pydantic-ai, `OpenAIProvider`, `AnthropicProvider` and `GoogleProvider` take this client.
    """
    from turnlog.adapters.http.clients import AsyncRecordingClient

    return AsyncRecordingClient(None, _sends(unrecorded), **options)


def _sends(unrecorded: object) -> bool:
    if unrecorded not in ("refuse", "send"):
        raise ValueError('unrecorded must be "refuse" or "send".')
    return unrecorded == "send"


class _Block:
    """A context manager for both `with` and `async with`, which can be entered once."""

    _was_entered = False

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def __enter__(self) -> Self:
        run_blocking(self._enter_once(self._recorder.blocking, sys._getframe(1)))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        run_blocking(self._exit(self._recorder.blocking, error))

    async def __aenter__(self) -> Self:
        await self._enter_once(self._recorder, sys._getframe(1))
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._exit(self._recorder, error)

    def _enter_once(self, recorder: Recorder, owner: FrameType) -> Coroutine[Any, Any, None]:
        if self._was_entered:
            raise RuntimeError("This block has been entered before. Make a new one for each use.")
        self._was_entered = True
        return self._enter(recorder, owner)

    async def _enter(self, recorder: Recorder, owner: FrameType) -> None:
        raise NotImplementedError

    async def _exit(self, recorder: Recorder, error: BaseException | None) -> None:
        raise NotImplementedError


class Recording(_Block):
    """A Recording is a run for `with` or `async with`. Get one from `Session.record`.

    Within its block, the calls of the recording clients belong to it.
    """

    def __init__(self, recorder: Recorder) -> None:
        super().__init__(recorder)
        self._destination = ToolRun(recorder)

    @property
    def id(self) -> int | None:
        """Gives the run's id in `Session.runs`, or `None` until something of it is stored."""
        return self._recorder.id

    def http_client(self, **options: Any) -> httpx2.Client:
        """Returns a client that records in this run from any thread, and after its block too.

        Close the client when you are done. The options are those of `httpx2.Client`.
        """
        from turnlog.adapters.http.clients import RecordingClient

        return RecordingClient(self._begun(), False, **options)

    def async_http_client(self, **options: Any) -> httpx2.AsyncClient:
        """Returns the same as `http_client`, for async code."""
        from turnlog.adapters.http.clients import AsyncRecordingClient

        return AsyncRecordingClient(self._begun(), False, **options)

    def call(
        self,
        request: Mapping[str, Any] | str | bytes | None = None,
        *,
        model: str | None = None,
        **fields: Any,
    ) -> RecordedCall:
        """Returns a block that records a call by hand. Send the request within it.

        Give the request's body as `request`, or its fields, such as `messages` or `input`, `system`
        or `instructions`, and `tools`. Binary data is stored as base64.
        """
        named = {} if model is None or request is not None else {"model": model}
        body = _as_object({} if request is None else request, "The request")
        body |= _as_object(named | fields, "The request")
        model = arguments.optional_text(model, "model") or body.get("modelId")
        return RecordedCall(self._begun(), body, model if isinstance(model, str) else None)

    def tool(
        self, name: str, arguments: object = None, *, call_id: str | None = None
    ) -> RecordedTool:
        """Returns a block that records a tool's start and its end. Run the tool within it.

        `call_id` is the id that the model gave the tool call.
        """
        return RecordedTool(self._begun(), name, arguments, call_id)

    def _begun(self) -> Destination:
        if not self._was_entered:
            raise RuntimeError("The run has not begun. Write `with session.record() as run:`.")
        return self._destination

    async def _enter(self, recorder: Recorder, owner: FrameType) -> None:
        try:
            if recorder.begins_by_itself:
                await recorder.begin()
        except BaseException:  # A write that is cancelled has still taken the claim.
            await recorder.end("cancelled")
            raise
        recorder.hold()
        self._scope = Scope(self._destination, owner)
        self._scope.enter()
        recorder.activate()

    async def _exit(self, recorder: Recorder, error: BaseException | None) -> None:
        self._scope.leave()
        recorder.deactivate()
        await recorder.end_after(error, self._destination.credentials)


class Runs:
    """Where the runs of a conversation are recorded, whose list a framework keeps by itself.

    Given this as its `session`, `turnlog.Runner` neither reads the list nor keeps other runs out.
    """

    def __init__(self, handle: SessionHandle) -> None:
        self._core = handle

    def record(
        self, agent: str = "assistant", *, labels: Mapping[str, str | int | float] | None = None
    ) -> Recording:
        """Returns a run for `with` or `async with`, as `Session.record` does."""
        terms = RunTerms(labels=arguments.labels(labels), goes_on_late=True)
        return Recording(Recorder(self._core, arguments.name(agent, "agent"), terms))


class RecordedCall(_Block):
    """A RecordedCall is a block that records a call by hand. Get one from `Recording.call`.

    Use it in `with` or `async with`. Its request is on record when the block begins.
    """

    def __init__(self, destination: Destination, body: dict[str, Any], model: str | None) -> None:
        super().__init__(destination.recorder)
        self._destination, self._reply = destination, ModelReply()
        self._bodies = CallBodies(body, self._recorder.agent, model, destination.credentials)

    def answer(
        self,
        response: object = None,
        *,
        output: str | Iterable[object] | None = None,
        usage: Usage | None = None,
    ) -> None:
        """Gives the record the model's whole `response`, or only its `output` and `usage`.

        `output` is a text or a list of items. For a model whose API is unknown, give the parts, as
        in `run.call(model="local", instructions="Be brief.", input=messages)` and
        `call.answer(output="It is in Leeds.", usage=Usage(input_tokens=9, output_tokens=5))`.
        """
        reply = ModelReply()
        if response is not None:
            if output is not None:
                raise TypeError("Give the whole response or its output, and not both.")
            reply = self._bodies.reply(_as_object(response, "The response"))
        elif isinstance(output, str):
            reply = ModelReply(output=[{"role": "assistant", "content": output}])
        elif output is not None:
            reply = ModelReply(output=items.decode_items(items.encode_items(output)))
        if not isinstance(usage, Usage | None):
            raise TypeError(f"usage must be a turnlog.Usage, not {type(usage).__name__}.")
        if usage:
            total = usage.total_tokens or usage.input_tokens + usage.output_tokens
            reply = replace(reply, usage=replace(usage, requests=1, total_tokens=total))
        self._reply = reply

    async def _enter(self, recorder: Recorder, owner: FrameType) -> None:
        self._id = await recorder.call(self._destination.as_its_own(self._bodies.request))

    async def _exit(self, recorder: Recorder, error: BaseException | None) -> None:
        cause = self._destination.credentials.explain(error) or self._reply.error
        recorder.reply(self._id, replace(self._reply, error=cause))
        if not isinstance(error, GeneratorExit):
            await recorder.flush_if_ended()


class RecordedTool(_Block):
    """A RecordedTool is a block that records a tool by hand. Get one from `Recording.tool`.

    Use it in `with` or `async with`. The tool's start is on record when the block begins.
    """

    def __init__(self, run: Destination, name: str, given: object, call_id: str | None) -> None:
        super().__init__(run.recorder)
        call_id, name = arguments.optional_text(call_id, "call_id"), arguments.name(name, "name")
        self._tool = RunningTool(run, run.recorder.agent, name, call_id)
        self._arguments = as_text(given)

    async def _enter(self, recorder: Recorder, owner: FrameType) -> None:
        await self._tool.start(self._arguments, recorder)

    async def _exit(self, recorder: Recorder, error: BaseException | None) -> None:
        self._tool.end(error)
        if not isinstance(error, GeneratorExit):
            await recorder.flush_if_ended()


def _as_object(value: object, label: str) -> dict[str, Any]:
    """Returns a body as it would be sent, with any binary data in base64."""

    def dumped(each: Any) -> Any:
        if hasattr(each, "model_dump"):
            return each.model_dump(mode="json", by_alias=True, exclude_unset=True)
        if isinstance(each, Mapping):
            return dict(each)
        raise TypeError(f"it holds a value of type {type(each).__name__}")

    try:
        if isinstance(value, str | bytes):
            value = json.loads(value)
        found = msgspec.to_builtins(value, enc_hook=dumped)
    except (TypeError, ValueError) as error:
        raise InvalidItemError(f"{label} is not JSON: {error}. Nothing was recorded.") from None
    body: dict[str, Any] = items.decode(items.encode(found, label))
    return body
