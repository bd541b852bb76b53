"""Tells Responses items from other APIs' messages, and gives those one form."""

import json
from contextlib import suppress
from typing import Any

from turnlog.items import responses
from turnlog.items.shapes import OneOf, Shape

Item = dict[str, Any]

_ROLES = ("user", "assistant", "system", "developer")
_TYPED_ITEMS = OneOf(*responses.FAMILY.items)
_PARTS = ("input_text", "input_image", "input_file", "output_text", "refusal")
_SAYING = {"content", "tool_calls", "function_call", "refusal", "audio"}
_SPEAKERS = {
    **{role: role for role in (*_ROLES, "tool", "function")},
    "human": "user",
    **dict.fromkeys(["ai", "gpt", "chatgpt", "bing", "bard", "model"], "assistant"),
    **dict.fromkeys(["observation", "function_response"], "tool"),
}


def is_responses_item(item: Item) -> bool:
    kind, content = item.get("type"), item.get("content")
    if "role" not in item or kind not in (None, "message"):
        return isinstance(_TYPED_ITEMS.choose(item), Shape)
    # With no type and any other key, the SDK's Chat Completions model does not know a message.
    if item["role"] not in _ROLES or not (
        kind or item.keys() <= {"role", "content", "phase", "status"}
    ):
        return False
    if isinstance(content, list):
        return all(isinstance(part, dict) and part.get("type") in _PARTS for part in content)
    return isinstance(content, str)


def as_message(item: Item) -> Item | None:
    """In the form of Chat Completions, with any API's parts. None if its shape is unknown."""
    match item:
        case {"lc": 1, "id": [*_, str(name)], "kwargs": dict(fields)}:
            return _from_langchain(name, fields)
        case {"type": str(name), "data": dict(fields)}:
            return _from_langchain(name, fields)
        case {"type": str(name), "content": _} if name != "message":
            return _from_langchain(name, item)
        case {"from": str(speaker), "value": value, **rest}:
            return _from_sharegpt(speaker, value, rest)
    return _spoken(item.get("role"), item)


def _spoken(speaker: Any, fields: Item) -> Item | None:
    role = _SPEAKERS.get(str(speaker).lower())
    readable = isinstance(fields.get("content"), str | list | None) or role in ("tool", "function")
    return {**fields, "role": role} if role and readable and fields.keys() & _SAYING else None


def _from_langchain(name: str, fields: Item) -> Item | None:
    speaker = name.removesuffix("Chunk").removesuffix("Message").lower()
    rest = dict(fields)
    extra = rest.pop("additional_kwargs", None)
    calls = [
        call
        for key in ("tool_calls", "invalid_tool_calls")
        for call in as_list(rest.pop(key, None))
    ]
    message = {**(extra if isinstance(extra, dict) else {}), **rest}
    if calls:  # LangChain repeats them in the provider's own form.
        message |= {"tool_calls": calls, "function_call": None, "tool_call_chunks": None}
        if isinstance(content := message.get("content"), list):
            message["content"] = [part for part in content if not is_call(part)]
    if message.get("status") == "success":
        del message["status"]
    return _spoken(fields.get("role") if speaker == "chat" else speaker, message)


def _from_sharegpt(speaker: str, value: Any, rest: Item) -> Item | None:
    if speaker != "function_call":
        return _spoken(speaker, {**rest, "content": value})
    with suppress(TypeError, ValueError, RecursionError):
        value = json.loads(value)
    if isinstance(value, str):
        return {**rest, "role": "assistant", "content": value}
    return {**rest, "role": "assistant", "tool_calls": as_list(value)}


def is_call(part: Any) -> bool:
    calls = "tool_use", "tool_call", "function_call"
    return isinstance(part, dict) and str(part.get("type")).endswith(calls)


def is_result(part: Any) -> bool:
    return isinstance(part, dict) and str(part.get("type")).endswith("tool_result")


def is_empty(part: Any) -> bool:
    return not part or (isinstance(part, dict) and part.get("text") == "")


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
