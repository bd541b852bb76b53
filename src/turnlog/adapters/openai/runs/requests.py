"""A request to a model, and its answer, as they are recorded."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from agents import (
    AgentOutputSchemaBase,
    FunctionTool,
    Handoff,
    Model,
    ModelResponse,
    ModelSettings,
    Tool,
    UserError,
)
from pydantic_core import to_jsonable_python

from turnlog.adapters.openai import private
from turnlog.adapters.openai.runs.tools import as_item
from turnlog.sessions.recorder import ModelAddress, ModelReply, ModelRequest
from turnlog.wire import answers
from turnlog.wire.credentials import Credentials
from turnlog.wire.requests import SERVER_SIDE, note_of_what_is_lacking

_REPLACEABLE = "instructions", "input", "messages", "tools"  # by a request's extra settings


class ModelArguments(NamedTuple):
    """The arguments of `Model.get_response`, in their order."""

    system_instructions: str | None
    input: Any
    model_settings: ModelSettings
    tools: list[Tool]
    output_schema: AgentOutputSchemaBase | None
    handoffs: list[Handoff[Any, Any]]
    tracing: Any
    previous_response_id: str | None = None
    conversation_id: str | None = None
    prompt: Any = None


def address_of(model: Model, credentials: Credentials, named: str | None = None) -> ModelAddress:
    """Returns which model this is, and where its requests go."""
    client, name = private.client_of(model), getattr(model, "model", None)
    credentials.omit(getattr(client, "api_key", None))
    url, kind = getattr(client, "base_url", None), type(model).__name__
    endpoint = credentials.leave_out(str(url), "url") if url else None
    return ModelAddress(name if isinstance(name, str) else kind, kind, endpoint, named or None)


def describe(
    request: ModelArguments,
    agent: str,
    sender: Model,
    address: ModelAddress,
    credentials: Credentials,
) -> ModelRequest:
    """Returns a request as it is recorded, with no credentials."""
    model, given = address.model, request.input
    given = [{"role": "user", "content": given}] if isinstance(given, str) else given
    settings = credentials.leave_out(request.model_settings)
    settings.pop("retry", None)  # The Runner acts on it, and each attempt is a call.
    for key in SERVER_SIDE:
        if value := getattr(request, key, None):
            settings[key] = credentials.leave_out(value)
    if (schema := request.output_schema) and not schema.is_plain_text():
        strict = schema.is_strict_json_schema()
        settings["output_schema"] = {"schema": schema.json_schema(), "strict": strict}
    lacks: list[str] = []
    try:
        tools = _tools(request, model)
    except UserError:  # Another kind of model may take what the Responses API does not.
        tools = [_plain(tool) for tool in request.tools] + _tools(request._replace(tools=[]), model)
        if not all(isinstance(tool, FunctionTool) for tool in request.tools):
            lacks.append("the definitions of tools that are not functions")
    extra = {k: v for key in ("extra_args", "extra_body") for k, v in _object(settings.get(key))}
    lacks += [
        f"its final {key}, which its extra settings replace" for key in _REPLACEABLE if key in extra
    ]
    is_unnamed = private.is_model_left_to_the_prompt(sender, request.prompt)
    asked = str(extra.get("model", "" if is_unnamed else model))
    private.add_implied_tools(tools, request.model_settings, request.input)
    return ModelRequest(
        agent=agent,
        model=address,
        asked=asked if asked != model else None,
        input=credentials.leave_out_of_input(given),
        instructions=request.system_instructions,
        tools=credentials.leave_out_of_tools(tools),
        settings=settings,
        partial=note_of_what_is_lacking(settings, given, lacks),
    )


def answer(output: list[Any], provided: dict[str, Any]) -> ModelReply:
    """Returns a reply as it is recorded. `provided` has the answer's `id`, `model` and `usage`."""
    items = list(map(as_item, output))
    ids = (_provider_data(each).get("response_id") for each in items)
    return ModelReply(
        output=items,
        usage=answers.usage_of(provided),
        response_id=private.real_id(answers.id_of(provided)) or next(filter(None, ids), None),
        model=answers.model_of(provided),
    )


def answer_of(response: ModelResponse | None, heard: list[Any]) -> ModelReply:
    """Returns the reply of a call, which failed if it has no `response`.

    `heard` has the provider's own answer, if the model let that be seen.
    """
    own = as_item(heard[-1]) if heard and hasattr(heard[-1], "model_dump") else {}
    if response is None:
        return answer(own.get("output") or [], own) if own else ModelReply()
    counts = to_jsonable_python(replace(response.usage, request_usage_entries=[]), fallback=str)
    provided = {"id": response.response_id or own.get("id"), "model": own.get("model")}
    return answer(private.whole_output(response), provided | {"usage": counts})


def _provider_data(item: dict[str, Any]) -> dict[str, Any]:
    return dict(_object(item.get("provider_data")))


def _object(value: object) -> Iterable[tuple[str, Any]]:
    return value.items() if isinstance(value, dict) else ()


def _tools(request: ModelArguments, model: str) -> list[Any]:
    choice = request.model_settings.tool_choice
    return private.as_responses_tools(
        request.tools,
        request.handoffs,
        allow_opaque_tool_search_surface=bool(request.prompt),
        model=model,
        tool_choice=choice,
    )


def _plain(tool: Tool) -> dict[str, Any]:
    if not isinstance(tool, FunctionTool):
        return {"type": type(tool).__name__, "name": tool.name}
    return {
        "type": "function",
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.params_json_schema,
        "strict": tool.strict_json_schema,
    }
