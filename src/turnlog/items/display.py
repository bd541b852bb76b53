"""An item as a person would like to read it."""

import json
from typing import Any

from turnlog.items import is_opaque_summary
from turnlog.items.langchain import role_of


def speaker_and_text(item: dict[str, Any]) -> tuple[str, str]:
    kind, role = item.get("type"), role_of(item)
    if is_opaque_summary(item):
        return "summary", "[encrypted by the model's provider]"
    if role and ("content" in item or "tool_calls" in item):
        calls = item.get("tool_calls")
        lines = [
            plain_text(item.get("content")),
            *map(_call, calls if isinstance(calls, list) else ()),
        ]
        return str(role), "\n".join(filter(None, lines))
    if kind == "reasoning":
        return "reasoning", plain_text(
            item.get("content") or item.get("summary")
        ) or "[not readable]"
    if "name" in item and ("arguments" in item or "input" in item):
        return "tool call", "\n".join(filter(None, [_call(item), plain_text(item.get("output"))]))
    if str(kind).endswith("_output") and "output" in item:
        return "tool output", plain_text(item["output"])
    if kind == "image_generation_call":
        return "tool call", "[generated image]"
    return str(kind or role or "item"), _json({key: item[key] for key in item if key != "type"})


def _call(call: Any) -> str:
    call = call.get("function", call) if isinstance(call, dict) else call
    if not isinstance(call, dict):
        return _json(call)
    given = call.get("arguments", call.get("input", call.get("args")))
    return f"{call.get('name')}({plain_text(given)})"


def plain_text(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list):
        return "\n".join(map(plain_text, content))
    if isinstance(content, dict):
        kind = str(content.get("type"))
        for medium in ("image", "screenshot", "audio", "file"):
            if medium in kind:
                return _media_note(medium, content)
        for key in ("text", "refusal"):
            if "type" in content and isinstance(content.get(key), str):
                return str(content[key])
    return _json(content)


def _media_note(medium: str, part: dict[str, Any]) -> str:
    inner = next((value for value in part.values() if isinstance(value, dict)), part)
    keys = "filename", "image_url", "file_url", "url", "file_id", "format"
    source = next((str(inner[key]) for key in keys if inner.get(key)), "")
    if source.startswith("data:"):
        source = f"{source[5:].partition(';')[0][:40]}, {len(source) * 3 // 4000:,} kB"
    return f"[{medium}: {source[:200]}]" if source else f"[{medium}]"


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
