"""What makes a summary, and when."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, get_args

import msgspec

from turnlog import arguments
from turnlog.adapters.openai import private
from turnlog.items.turns import worth_compacting
from turnlog.sessions.excerpts import Summary
from turnlog.sessions.handle import SessionHandle

if TYPE_CHECKING:
    from agents import RunContextWrapper
    from openai import AsyncOpenAI, OpenAI

Summarize = Callable[[list[Any]], Iterable[object] | Awaitable[Iterable[object]]]
Trigger = int | Callable[[list[Any]], bool]
Mode = Literal["auto", "previous_response_id", "input"]

_DEFAULT_TRIGGER = 10
_REFUSALS = (400, 403, 404, 405, 409, 410, 422, 501)  # HTTP statuses that a retry would not change


class CompactionRequest(msgspec.Struct, frozen=True):
    items: list[Any]
    mode: str | None  # as the caller asked
    response_id: str | None  # of a stored response that is known to cover just `items`
    unchecked_response_id: str | None  # of one that nothing speaks against
    wrapper: RunContextWrapper[Any] | None
    handle: SessionHandle


class _KeepNoResponses(set[object]):
    """The providers that have refused one of a store's response ids."""


class Compactor:
    """A Compactor writes summaries with `summarize`, a sync or async function from items to items.

    - `trigger` is how many items make compaction due, not counting user messages and earlier
      compactions. It can also be a function of the items that returns a bool.
    - `trigger_tokens` is how many tokens make compaction due, by the session's `count_tokens` or
      else by Turnlog's estimate. At least half of them must lie outside earlier summaries, so that
      a long summary is not compacted on every turn. With both triggers, either is enough. With
      neither, `trigger` is 10.
    - `keep_turns` is how many of the last turns stay as they are.

    Compaction starts at the next turn or summary after an item that a filter hid. Only what the
    model saw is compacted if a run has a limit together with a filter or a proxy, or if a proxy
    runs the session's methods in another task or thread. `max_tokens` counts as a limit.

    The turns around an unanswered call share one summary, and the waiting turn is stored again
    ahead of it, while `transcript` keeps the original order. Calls and results are recognised in
    the shapes of Responses, Chat Completions, Anthropic, Gemini, Bedrock and Vercel's AI SDK.
    """

    _feature = private.COMPACTOR
    _needs_a_response_id = False

    def __init__(
        self,
        summarize: Summarize,
        *,
        trigger: Trigger | None = None,
        trigger_tokens: int | None = None,
        keep_turns: int = 0,
    ) -> None:
        if not callable(summarize):
            raise TypeError("A compactor is an OpenAICompactor, or a function from items to items.")
        self._function = summarize
        if trigger is None and trigger_tokens is None:
            trigger = _DEFAULT_TRIGGER
        self._trigger = (
            trigger if callable(trigger) else arguments.optional_natural(trigger, "trigger")
        )
        self._trigger_tokens = arguments.optional_positive(trigger_tokens, "trigger_tokens")
        self._keep_turns = arguments.natural(keep_turns, "keep_turns")

    def _is_due(self, items: list[Any]) -> bool:
        if callable(self._trigger):
            return bool(self._trigger(items))
        return self._trigger is not None and worth_compacting(items) >= self._trigger

    async def _summarize(self, request: CompactionRequest) -> Summary:
        return Summary(await request.handle.call(partial(self._function, request.items)))


class OpenAICompactor(Compactor):
    """An OpenAICompactor writes summaries with OpenAI's `responses.compact`.

    - `client` is an `OpenAI` or `AsyncOpenAI`. The default is the SDK's default client, or else a
      new one.
    - `mode="input"` uploads the items, and `"previous_response_id"` has the provider summarise its
      own copy. `"auto"` uses that copy only if the response was stored and the model saw exactly
      the stored list. If the provider refuses the id, `"auto"` uploads the items, and goes on doing
      so for that endpoint and model until the store is opened again.
    - The triggers and `keep_turns` are as for `Compactor`.

    The request's usage is added to the run's, and the `compact` event has its model and usage.
    """

    _feature = private.OPENAI_COMPACTOR

    def __init__(
        self,
        client: OpenAI | AsyncOpenAI | None = None,
        model: str = "gpt-6-luna",
        *,
        mode: Mode = "auto",
        trigger: Trigger | None = None,
        trigger_tokens: int | None = None,
        keep_turns: int = 0,
    ) -> None:
        super().__init__(
            list, trigger=trigger, trigger_tokens=trigger_tokens, keep_turns=keep_turns
        )
        self._client = client
        self._model = arguments.text(model, "model")
        self._mode = _checked_mode(mode)
        self._needs_a_response_id = mode == "previous_response_id"
        if self._needs_a_response_id and keep_turns:
            raise ValueError("previous_response_id summarises every turn, so none can be kept.")

    async def _summarize(self, request: CompactionRequest) -> Summary:
        self._feature.require()  # It uses the SDK even if the application does not.
        mode = _checked_mode(request.mode or self._mode)
        reply = None if mode == "input" else await self._by_response_id(request, mode)
        mode = "input" if reply is None else "previous_response_id"
        if reply is None:
            source = {"input": private.for_the_api(request.items)}
            reply = await request.handle.call(partial(self._request, source))
        counts = None
        if usage := getattr(reply, "usage", None):
            counts = usage.model_dump(mode="json", exclude_unset=True, warnings=False)
            if request.wrapper is not None:
                private.add_usage(request.wrapper, usage)
        summary = private.cleaned_summary(reply.output or [])
        return Summary(summary, model=self._model, mode=mode, usage=counts)

    async def _by_response_id(self, request: CompactionRequest, mode: str) -> Any:
        """Returns the reply, or None if the mode is "auto" and the server's copy cannot be used."""
        provider = str(getattr(self._client, "base_url", "")), self._model
        response_id = request.response_id
        if mode == "auto":
            if not response_id or provider in request.handle.per_store(_KeepNoResponses):
                return None
        elif not (response_id := response_id or request.unchecked_response_id):
            raise ValueError(
                "previous_response_id needs the id of a stored response that saw just the "
                'items to be compacted. Use the mode "auto" or "input".'
            )
        try:
            source = {"previous_response_id": response_id}
            return await request.handle.call(partial(self._request, source))
        except Exception as error:
            if mode != "auto" or getattr(error, "status_code", None) not in _REFUSALS:
                raise
            request.handle.per_store(_KeepNoResponses).add(provider)
            return None

    def _request(self, source: dict[str, Any]) -> Any:
        """Returns the reply, or an awaitable of it. This runs off the event loop."""
        from openai import AsyncOpenAI, OpenAI

        client = self._client or private.default_client()
        if client is None:
            with OpenAI(api_key=private.default_key()) as own:
                return own.responses.compact(model=self._model, **source)
        # An async client's pooled connection would outlive its event loop, and fail the next call.
        headers = {"Connection": "close"} if isinstance(client, AsyncOpenAI) else None
        return client.responses.compact(model=self._model, extra_headers=headers, **source)


def _checked_mode(mode: str) -> str:
    if mode not in get_args(Mode):
        raise ValueError(f"The compaction mode must be one of {get_args(Mode)}.")
    return mode
