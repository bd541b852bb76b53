"""Takes the body of a request apart for its record, and puts it together again."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from turnlog.items.display import speaker_and_text
from turnlog.items.parts import INTERNAL_SPEAKERS, Item
from turnlog.wire import chunks

# Says under which key of the body each part was, and in which shape. It holds no content.
Form = dict[str, Any]

SERVER_SIDE = "previous_response_id", "conversation_id", "conversation", "prompt", "cachedContent"

_INPUT_KEYS = "input", "messages", "contents"
_TEXT_KEYS = "prompt", "inputText", "inputs", "message"  # of models that are recorded by hand
_INSTRUCTION_KEYS = "instructions", "system", "systemInstruction", "system_instruction"


class RequestParts(NamedTuple):
    model: str | None
    input: list[Item]  # begins with the messages that hold the instructions
    tools: list[Item]
    settings: dict[str, Any]  # all the rest of the body
    form: Form


def taken_apart(body: dict[str, Any]) -> RequestParts:
    """Returns a body's parts. A value in an unknown shape stays among the settings."""
    rest, form = dict(body), Form()
    given: list[Item] = []
    keys = [key for key in _INPUT_KEYS if _is_input(rest.get(key))]
    keys += [key for key in _TEXT_KEYS if isinstance(rest.get(key), str)]
    for key in keys[:1]:
        form["input"], value = key, rest.pop(key)
        if isinstance(value, str):
            given, form["single"] = [{"role": "user", "content": value}], "text"
        elif isinstance(value, dict):
            given, form["single"] = [value], "item"
        else:
            given = list(chunks.merged(value))
    if name := next((key for key in _INSTRUCTION_KEYS if rest.get(key) is not None), None):
        value = rest.pop(name)
        form |= {"instructions": name, "lead": 1}
        if isinstance(value, dict) and value.get("role", "user") in ("user", "system", "model"):
            form["role"] = value.get("role")
            given = [value | {"role": "system"}, *given]
        else:
            given = [{"role": "system", "content": value}, *given]
    elif form.get("input") == "messages":
        others = (n for n, each in enumerate(given) if each.get("role") not in INTERNAL_SPEAKERS)
        form["lead"] = next(others, len(given))
    model = tools = None
    if isinstance(rest.get("model"), str):
        form["model"], model = "model", rest.pop("model")
    if _are_items(rest.get("tools")):
        form["tools"], tools = "tools", rest.pop("tools")
    elif isinstance(config := rest.get("toolConfig"), dict) and _are_items(config.get("tools")):
        form["tools"], tools = "toolConfig", config["tools"]  # Bedrock's
        rest["toolConfig"] = {key: each for key, each in config.items() if key != "tools"}
    return RequestParts(model, given, tools or [], rest, form)


def put_together(parts: RequestParts) -> dict[str, Any]:
    """Returns the body that the parts were taken from."""
    form, given, body = parts.form, list(chunks.as_sent(parts.input)), dict(parts.settings)
    if "model" in form:
        body = {"model": parts.model, **body}
    if "instructions" in form:
        first, *given = given
        if "role" in form:
            own = {key: value for key, value in first.items() if key != "role"}
            body[form["instructions"]] = own | ({"role": form["role"]} if form["role"] else {})
        else:
            body[form["instructions"]] = first.get("content")
    if form.get("single") == "text":
        body[form["input"]] = given[0].get("content")
    elif "input" in form:
        body[form["input"]] = given[0] if "single" in form else given
    if form.get("tools") == "toolConfig":
        return body | {"toolConfig": body.get("toolConfig", {}) | {"tools": parts.tools}}
    return body | ({"tools": parts.tools} if "tools" in form else {})


def instructions_in(lead: Sequence[Item | None]) -> str | None:
    """Returns the text of the messages that hold a request's instructions."""
    return "\n".join(speaker_and_text(each)[1] for each in lead if each) if lead else None


def kept_by_the_provider(settings: dict[str, Any], given: Sequence[object]) -> list[str]:
    """Names what the model is shown that the request only refers to."""
    places = settings, settings.get("extra_args"), settings.get("extra_body")
    keys = [key for key in SERVER_SIDE if any(isinstance(p, dict) and p.get(key) for p in places)]
    return keys + ["item_reference"] * any(map(_is_a_reference, given))


def model_in(body: bytes) -> str | None:
    """Returns the model that an encoded body names, if it can be read and names one."""
    with suppress(ValueError, AttributeError):
        return str(json.loads(body).get("model") or "") or None
    return None


def note_of_what_is_lacking(
    settings: dict[str, Any], given: Sequence[object], more: Sequence[str]
) -> str | None:
    """Says that a record lacks what the provider keeps, and `more`."""
    kept = (f"what the provider keeps under {key}" for key in kept_by_the_provider(settings, given))
    lacks = [*kept, *more]
    return f"The record lacks {', and '.join(lacks)}." if lacks else None


def _is_a_reference(item: object) -> bool:
    return isinstance(item, dict) and (item.get("type") == "item_reference" or [*item] == ["id"])


def _is_input(value: object) -> bool:
    return isinstance(value, str | dict) or _are_items(value)


def _are_items(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)
