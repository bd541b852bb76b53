"""Sends a recorded request again."""

from typing import Any

from agents import (
    AgentOutputSchemaBase,
    FunctionTool,
    Model,
    ModelResponse,
    ModelSettings,
    ModelTracing,
    MultiProvider,
    OpenAIProvider,
    UserError,
)
from openai import OpenAIError

from turnlog.adapters.openai.runs.requests import address_of
from turnlog.results import CallRecord
from turnlog.sessions.handle import SessionHandle
from turnlog.sessions.recorder import ModelAddress
from turnlog.wire.credentials import OMITTED, Credentials
from turnlog.wire.requests import SERVER_SIDE, kept_by_the_provider

_MODELS_KEPT = 256  # for each store


class _Models(dict[object, Model]):
    """Those that a store's calls went to. A record holds no client and no key to make one from."""


def remember(handle: SessionHandle, address: ModelAddress, model: Model) -> None:
    known, key = handle.per_store(_Models), (handle.lookup, _identity(address))
    known.pop(key, None)
    known[key] = model
    for oldest in list(known)[:-_MODELS_KEPT]:
        known.pop(oldest, None)


async def replay(
    handle: SessionHandle,
    call: CallRecord,
    address: ModelAddress,
    model: Model | str | None,
    drop: bool,
) -> ModelResponse:
    settings = _without_omitted(call.settings)
    tools = call.tools
    functions = [tool for tool in tools if _is_function(tool)]
    extras = [e for key in ("extra_args", "extra_body") if isinstance(e := settings.get(key), dict)]
    refused = [
        *(f"the tool {tool.get('type')}" for tool in tools if tool not in functions),
        *("tools in its extra settings" for extra in extras if extra.get("tools")),
        *kept_by_the_provider(settings, ()),
    ]
    if refused and not drop:
        raise ValueError(
            f"The request has {', '.join(refused)}, through which the provider could run a tool or "
            "change a conversation. Nothing was sent. Pass drop=True to send it without them."
        )
    for place in (settings, *extras):
        for key in (*SERVER_SIDE, "tools"):
            place.pop(key, None)
    choices = [None, "none", *(["auto", "required"] if functions else [])]
    if refused and settings.get("tool_choice") not in choices + [f["name"] for f in functions]:
        del settings["tool_choice"]
    schema = settings.pop("output_schema", None)
    try:
        model_settings = ModelSettings(**settings)
    except (TypeError, ValueError) as error:
        cause = "A redaction has altered them" if call.redacted else "This SDK does not take them"
        raise ValueError(
            f"The call's settings are not valid. {cause}. Nothing was sent."
        ) from error
    return await _model(handle, address, model).get_response(
        call.instructions,
        call.input,  # type: ignore[arg-type]
        model_settings,
        list(map(_function, functions)),
        _Schema(**schema) if schema else None,
        [],
        ModelTracing.DISABLED,
        previous_response_id=None,
        conversation_id=None,
        prompt=None,
    )


def _model(handle: SessionHandle, address: ModelAddress, given: Model | str | None) -> Model:
    if isinstance(given, Model):
        return given
    if isinstance(given, str):
        return MultiProvider().get_model(given)
    if given is not None:
        raise TypeError(f"model must be a name or a Model, not {type(given).__name__}.")
    if used := handle.per_store(_Models).get((handle.lookup, _identity(address))):
        return used
    try:
        if address.model_class in ("OpenAIResponsesModel", "OpenAIChatCompletionsModel"):
            provider = OpenAIProvider(use_responses="Responses" in address.model_class)
            model = provider.get_model(address.model)
        else:
            model = MultiProvider().get_model(address.named)
        if _identity(address_of(model, Credentials())) == _identity(address):
            return model
    except (UserError, OpenAIError):
        pass
    raise ValueError(
        f"The call went to {address.model} at {address.endpoint or 'an unknown address'}, "
        "which the SDK's default client does not reach. Nothing was sent. Pass model=."
    )


def _identity(address: ModelAddress) -> ModelAddress:
    return address._replace(named=None)


def _without_omitted(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_omitted(value) if isinstance(value, dict) else value
        for key, value in settings.items()
        if value != OMITTED
    }


def _is_function(tool: dict[str, Any]) -> bool:
    fields = {"name", "description", "parameters", "strict"}
    return tool.get("type") == "function" and fields <= tool.keys()


def _function(tool: dict[str, Any]) -> FunctionTool:
    async def never(context: object, arguments: str) -> None:
        raise AssertionError("A replay runs no tool.")

    function = FunctionTool(tool["name"], tool["description"], {}, never, strict_json_schema=False)
    # Set afterwards, as a new tool would rework a schema that is to be strict.
    function.params_json_schema, function.strict_json_schema = tool["parameters"], tool["strict"]
    function.output_json_schema = tool.get("output_schema")
    return function


class _Schema(AgentOutputSchemaBase):
    def __init__(self, schema: dict[str, Any], strict: bool) -> None:
        self._schema, self._strict = schema, strict

    def is_plain_text(self) -> bool:
        return False

    def name(self) -> str:
        return "final_output"

    def json_schema(self) -> dict[str, Any]:
        return self._schema

    def is_strict_json_schema(self) -> bool:
        return self._strict

    def validate_json(self, json_str: str) -> Any:
        raise AssertionError("A replay returns the response as it is.")
