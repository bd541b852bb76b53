"""Puts a recording proxy around each model that the SDK picks for a run.

The SDK has no public place for that: a provider is not asked for a model that an agent holds as an
instance, and hooks are told of no retry, no setting and no agent that is used as a tool. So the
run's configuration, which such agents inherit, answers the one function that picks the model.
Hooks are not told that a tool has failed or was blocked either, but the configuration is asked how
to trace that.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from copy import copy
from functools import cache, lru_cache
from itertools import product
from types import SimpleNamespace
from typing import Any, Protocol

from agents import Agent, Model, ModelResponse, OpenAIResponsesModel, RunConfig

from turnlog.adapters.http.destinations import Destination, Exemption, scope
from turnlog.adapters.openai import private
from turnlog.adapters.openai.runs.requests import ModelArguments, answer, answer_of
from turnlog.adapters.openai.runs.tools import as_item
from turnlog.sessions.recorder import ModelReply
from turnlog.wire import answers, requests, streams


class ModelListener(Protocol):
    async def asking(
        self, model: RecordedModel, request: ModelArguments, streamed: bool
    ) -> int: ...

    def answered(self, call: int, reply: ModelReply, error: object = None) -> None: ...

    def tool_fails(self, tool: Any, context: Any, error: object) -> None: ...

    def tool_call_finishes(self, finished: private.FinishedCall) -> None: ...


class RecordedModel:
    """Passes for the model in every way, as the SDK asks it more than `Model` declares."""

    def __init__(
        self, real: Model, named: str | None, agent: Agent[Any], run: ModelListener
    ) -> None:
        self.real, self.named, self.agent, self._run = real, named, agent, run
        self.context = private.context_of_the_turn()
        self.turn = private.current_turn()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.real)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        call = await self._run.asking(self, request := ModelArguments(*args, **kwargs), False)
        heard: list[Any] = []
        try:
            model = private.overheard(self.real, heard)
            private.pass_on_dispatch(self, model)
            with scope(_RecordedRequest(self.real, request)):
                response = await model.get_response(*args, **kwargs)
        except BaseException as error:
            self._run.answered(call, answer_of(None, heard or private.refused_answer(error)), error)
            raise
        self._run.answered(call, answer_of(response, heard))
        return response

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        call = await self._run.asking(self, request := ModelArguments(*args, **kwargs), True)
        heard, stream = _Stream(lambda *end: self._run.answered(call, *end)), None
        recorded = _RecordedRequest(self.real, request)
        try:
            private.pass_on_dispatch(self, self.real)
            events = aiter(stream := self.real.stream_response(*args, **kwargs))
            while True:
                with scope(recorded):  # Across a yield, it would apply to the stream's reader.
                    event = await anext(events, None)
                if event is None:
                    break
                heard.hear(event)
                yield event
        except BaseException as error:
            heard.end(error)
            raise
        finally:
            heard.end(streams.CUT)
            if close := getattr(stream, "aclose", None):
                await close()


class _RecordedRequest(Exemption):
    """Lets a recording client skip the request that the Runner has recorded, and its retries.

    That is the model's first. A model may ask another before it, such as a router.
    """

    def __init__(self, model: Model, request: ModelArguments) -> None:
        name, extra = getattr(model, "model", None), request.model_settings.extra_body
        is_named = isinstance(name, str) and not (isinstance(extra, dict) and "model" in extra)
        self._name = str(name) if is_named else None
        self._body: bytes | None = None

    def applies(self, body: bytes, otherwise: Destination | None) -> bool:
        if self._body is None:
            asked = self._name and requests.model_in(body)
            if self._name and asked and not self._name.endswith(asked):  # as in "openai/gpt-5"
                return False
            self._body = body
        return body == self._body


class _ProxyClass(type):
    """Forwards class attributes, as the SDK also looks for a model's checks on `type(model)`."""

    proxied: type

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.proxied, name)


@lru_cache
def _proxy_class(proxied: type) -> Any:
    return _ProxyClass(RecordedModel.__name__, (RecordedModel,), {"proxied": proxied})


def _proxy(real: Model, named: str | None, agent: Agent[Any], run: ModelListener) -> Any:
    proxied: type = type(real)
    return _proxy_class(proxied)(real, named, agent, run)


class _Stream:
    """What has been streamed so far, which a user may have read though the call then fails."""

    def __init__(self, on_end: Callable[[ModelReply, object], None]) -> None:
        self._on_end: Callable[[ModelReply, object], None] | None = on_end
        self._events: list[Any] = []

    def hear(self, event: Any) -> None:
        kind = getattr(event, "type", None)
        if kind in streams.RESPONSE_ENDS and event.response.output:
            self._events.clear()
        if hasattr(event, "model_dump"):
            self._events.append(event)
        if kind in (*streams.RESPONSE_ENDS, "error", "response.error"):
            self.end(None)

    def end(self, error: object) -> None:
        on_end, self._on_end = self._on_end, None
        if on_end:
            whole, _ = streams.responses(map(as_item, self._events))
            reply = answer(whole.get("output") or [], whole)
            on_end(reply, answers.error_of(whole) if error is None else error)


def recording(config: RunConfig, current: Callable[[], ModelListener | None]) -> RunConfig:
    """Returns a copy of `config` that differs only to the function that picks a model."""
    recorded = copy(config)
    base: Any = type(config)
    recorded.__class__ = _recording_class(base, current)
    return recorded


@cache
def check_the_sdk() -> None:
    """Refuses an SDK that has every name that we rely on, yet picks a model without the proxy."""
    unused: Any = object()
    model = OpenAIResponsesModel("probe", unused)
    provider: Any = SimpleNamespace(get_model=lambda name: model)
    config = recording(RunConfig(), lambda: unused)
    config.model_provider = provider
    choices: list[Model | str | None] = [None, "probe", model]
    for config.model, of_the_agent in product(choices, repeat=2):
        picked = private.picked_model(Agent("probe", model=of_the_agent), config)
        if getattr(picked, "real", None) is not model:
            raise private.RUNNER.refusal("picks its models in a way that cannot be recorded")


@cache
def _recording_class(base: Any, current: Callable[[], ModelListener | None]) -> type[RunConfig]:
    if getattr(base, "is_recording", False):
        return base  # type: ignore[no-any-return]

    def model(config: RunConfig) -> Any:
        own = vars(config)["model"]
        if (agent := private.agent_in_need_of_a_model()) and (run := current()):
            chosen = agent.model if own is None else own
            if isinstance(chosen, Model):
                return _proxy(chosen, None, agent, run)
        return own

    def model_provider(config: RunConfig) -> Any:
        own = vars(config)["model_provider"]
        if (agent := private.agent_in_need_of_a_model()) and (run := current()):
            return SimpleNamespace(
                get_model=lambda name: _proxy(own.get_model(name), name, agent, run)
            )
        return own

    def trace_include_sensitive_data(config: RunConfig) -> Any:
        if (failure := private.failure_for_the_model()) and (run := current()):
            run.tool_fails(*failure)
        elif (finished := private.call_that_has_finished()) and (run := current()):
            run.tool_call_finishes(finished)
        return vars(config)["trace_include_sensitive_data"]

    def field(get: Callable[[RunConfig], Any]) -> property:
        return property(get, lambda config, value: vars(config).update({get.__name__: value}))

    fields = {f.__name__: field(f) for f in (model, model_provider, trace_include_sensitive_data)}
    return type(base.__name__, (base,), {**fields, "is_recording": True})
