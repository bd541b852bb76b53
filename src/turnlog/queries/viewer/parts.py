"""An item as the parts of a chat: speech, images, tool calls, their results, and reasoning."""

import json
import re
from collections.abc import Iterator
from typing import Any

from turnlog.items import is_opaque_summary
from turnlog.items.display import plain_text
from turnlog.items.langchain import role_of

Part = dict[str, Any]  # Each has a `kind` and a `text`. A tool's has a `name` and an `id`.

_IMAGE = re.compile(r"data:image/(png|jpe?g|gif|webp|avif|bmp);base64,")
_STRUCTURE = {"type", "id", "call_id", "callId", "status", "name", "providerData"}
_ARGUMENTS = "arguments", "input", "args", "action", "operation"
_CALL_IDS = "call_id", "callId", "tool_call_id", "tool_use_id", "id"


def speaker_and_parts(item: dict[str, Any]) -> tuple[str, list[Part]]:
    role = role_of(item)
    if is_opaque_summary(item):
        return "summary", [_part("note", "Only the model's provider can read this summary.")]
    if role in ("tool", "function"):
        return "tool", list(_result(item, item.get("content")))
    if role:
        parts = [*_content(item.get("content")), *_content(item.get("refusal"))]
        calls = item.get("tool_calls") or item.get("function_call") or []
        made = {part["id"] for part in parts if part["kind"] == "call"} - {None}
        for call in calls if isinstance(calls, list) else [calls]:
            parts += [part for part in _call(call) if part.get("id") not in made]
        if not parts and "content" not in item:
            parts = [
                _part("data", outline({k: v for k, v in item.items() if k != "role"}), name="")
            ]
    else:
        parts = list(_block(item))
    kinds = {part["kind"] for part in parts}
    if kinds and kinds <= {"result", "image"} and "result" in kinds:
        return "tool", parts
    return str(role or ("assistant" if kinds & {"call", "reasoning"} else "record")), parts


def outline(value: Any) -> str:
    """Data as indented lines. So is a text that holds JSON, with its numbers as they are spelt."""
    try:
        if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
            value = json.loads(value, parse_int=str, parse_float=str, object_pairs_hook=tuple)
        return "\n".join(_lines(value))
    except (ValueError, RecursionError):
        return plain_text(value)


def _lines(value: Any) -> Iterator[str]:
    """A tuple holds an object's pairs, as a dict would drop one of two equal keys."""
    if not isinstance(value, dict | list | tuple) or not value:
        yield from (value if isinstance(value, str) else _scalar(value)).split("\n")
    elif isinstance(value, list):
        for each in value:
            yield from (f"{'  ' if n else '• '}{line}" for n, line in enumerate(_lines(each)))
    else:
        for key, each in value.items() if isinstance(value, dict) else value:
            first, *more = lines = list(_lines(each))
            if more or (each and isinstance(each, dict | list | tuple)):
                yield from (f"{key}:", *(f"  {line}" for line in lines))
            else:
                yield f"{key}: {first}"


def _scalar(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return str(value) if isinstance(value, int | float) else "(none)"


def _content(content: Any) -> Iterator[Part]:
    if isinstance(content, list):
        for each in content:
            yield from _content(each)
    elif isinstance(content, dict):
        yield from _block(content)
    elif content is not None and content != "":
        yield _part("text", plain_text(content))


def _block(block: dict[str, Any]) -> Iterator[Part]:
    """A part of a message, or an item that has no role."""
    kind = str(block.get("type", ""))
    if kind in ("reasoning", "thinking", "redacted_thinking"):
        keys = "content", "summary", "thinking", "reasoning", "rawContent"
        text = plain_text(next(filter(None, map(block.get, keys)), None))
        yield _part("reasoning", text or "The model's provider did not disclose it.")
    elif kind.endswith(("_output", "_result")):
        yield from _result(block, block.get("output", block.get("content", _rest(block))))
    elif kind.endswith(("_call", "tool_use")) or ("name" in block and "arguments" in block):
        yield from _call(block)
    elif any(medium in kind for medium in ("image", "screenshot", "audio", "file")):
        source = "audio" not in kind and _image(block, "file" not in kind)
        yield _part("image", "", source=source) if source else _part("note", plain_text(block))
    elif kind and any(isinstance(block.get(key), str) for key in ("text", "refusal")):
        yield _part("text", plain_text(block))
    else:
        yield _part("data", outline(block), name=kind)


def _call(call: Any) -> Iterator[Part]:
    if not isinstance(call, dict):
        yield _part("data", outline(call), name="")
        return
    inner = next((call[k] for k in ("function", "custom") if isinstance(call.get(k), dict)), call)
    name = inner.get("name") or str(call.get("type", "")).removesuffix("_call").replace("_", " ")
    image = _image(call, True) if call.get("type") == "image_generation_call" else None
    rest = {
        k: v for k, v in _rest(inner).items() if k != "output" and not (image and k == "result")
    }
    given = next((inner[key] for key in _ARGUMENTS if key in inner), rest)
    yield _part("call", outline(given), name=str(name), id=_call_id(call))
    if image:
        yield _part("image", "", source=image)
    elif call.get("output") is not None:
        yield from _result(call, call["output"])


def _result(holder: dict[str, Any], output: Any) -> Iterator[Part]:
    is_block = [isinstance(each, dict) and "type" in each for each in _as_list(output)]
    parts = list(_content(output)) if is_block and all(is_block) else [_part("text", output)]
    text = "\n".join(outline(part["text"]) for part in parts if part["kind"] != "image")
    name = holder.get("name")
    yield _part("result", text, name=name if isinstance(name, str) else None, id=_call_id(holder))
    yield from (part for part in parts if part["kind"] == "image")


def _image(block: dict[str, Any], may_be_bare: bool) -> str | None:
    """Only one that is stored. A browser finds the format of bare base64 by itself."""
    for holder in (block, *(each for each in block.values() if isinstance(each, dict))):
        for key, value in holder.items():
            if isinstance(value, str) and _IMAGE.match(value):
                return value
            if may_be_bare and key in ("data", "base64", "result") and isinstance(value, str):
                return f"data:image/png;base64,{value}" if value else None
    return None


def _call_id(holder: dict[str, Any]) -> str | None:
    return next((holder[key] for key in _CALL_IDS if isinstance(holder.get(key), str)), None)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _rest(block: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in block.items() if key not in _STRUCTURE}


def _part(kind: str, text: Any, **more: Any) -> Part:
    return {"kind": kind, "text": text, **more}
