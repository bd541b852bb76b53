"""A request to a model, and its answer, as they are recorded."""

from typing import Any, NamedTuple

from agents import (
    AgentOutputSchemaBase,
    FunctionTool,
    Handoff,
    Model,
    ModelSettings,
    Tool,
    UserError,
)

from turnlog.adapters.openai import private
from turnlog.adapters.openai.runs.credentials import Credentials
from turnlog.results import Usage
from turnlog.sessions.recorder import ModelReply, ModelRequest
from turnlog.sessions.runs.reading import ModelAddress

SERVER_SIDE = "previous_response_id", "conversation_id", "conversation", "prompt"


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
    request: ModelArguments, agent: str, address: ModelAddress, credentials: Credentials
) -> ModelRequest:
    """Returns a request as it is recorded, with no credentials."""
    model, given = address.model, request.input
    settings = credentials.leave_out(request.model_settings)
    settings.pop("retry", None)  # The Runner acts on it, and each attempt is a call.
    for key in SERVER_SIDE:
        if value := getattr(request, key, None):
            settings[key] = credentials.leave_out(value)
    if (schema := request.output_schema) and not schema.is_plain_text():
        strict = schema.is_strict_json_schema()
        settings["output_schema"] = {"schema": schema.json_schema(), "strict": strict}
    lacks = [f"what the provider keeps under {key}" for key in server_side(settings)]
    try:
        tools = _tools(request, model)
    except UserError:  # Another kind of model may take what the Responses API does not.
        tools = [_plain(tool) for tool in request.tools] + _tools(request._replace(tools=[]), model)
        if not all(isinstance(tool, FunctionTool) for tool in request.tools):
            lacks.append("the definitions of tools that are not functions")
    private.add_implied_tools(tools, request.model_settings, request.input)
    return ModelRequest(
        agent=agent,
        model=address,
        input=[{"role": "user", "content": given}] if isinstance(given, str) else given,
        instructions=request.system_instructions,
        # A function's parameters may well be called `token`, and hold no credential.
        tools=[t if t["type"] in _DEFINED_HERE else credentials.leave_out(t) for t in tools],
        settings=settings,
        partial=f"The record lacks {', and '.join(lacks)}." if lacks else None,
    )


def server_side(settings: dict[str, Any]) -> list[str]:
    places = settings, settings.get("extra_args"), settings.get("extra_body")
    return [key for key in SERVER_SIDE if any(isinstance(p, dict) and p.get(key) for p in places)]


def answer(output: list[Any], usage: Any, response_id: str | None) -> ModelReply:
    """Returns a reply as it is recorded. `usage` may be the SDK's or the API's."""
    counts = {"requests": 1}
    for owner, names in (
        (usage, ("input_tokens", "output_tokens", "total_tokens")),
        (getattr(usage, "input_tokens_details", None), ("cached_tokens",)),
        (getattr(usage, "output_tokens_details", None), ("reasoning_tokens",)),
    ):
        counts |= {name: count for name in names if (count := getattr(owner, name, 0))}
    options = {"mode": "json", "exclude_unset": True, "by_alias": True, "warnings": False}
    items = [each if isinstance(each, dict) else each.model_dump(**options) for each in output]
    return ModelReply(output=items, usage=Usage(**counts), response_id=response_id)


_DEFINED_HERE = "function", "namespace", "custom"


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
