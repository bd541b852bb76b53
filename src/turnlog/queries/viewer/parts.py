"""An item's parts in the form in which the viewer's pages show them."""

import json
from collections.abc import Iterator
from typing import Any

from turnlog.items.catalogue import parts
from turnlog.items.display import role_in
from turnlog.items.parts import Item, Part, as_list, plain_block, plain_text

ShownPart = dict[str, Any]  # Each has a `kind` and a `text`. A tool's has a `name` and an `id`.


def speaker_and_parts(item: Item) -> tuple[str, list[ShownPart]]:
    """Returns who speaks, and what to show. A message that only carries results is the tool's."""
    found = parts(item)
    shown = [each for part in found for each in _shown(part)]
    if {each["kind"] for each in shown} - {"image"} == {"result"}:
        return "tool", shown
    return role_in(found) or found[0].speaker, shown


def outline(value: Any) -> str:
    """Returns data, or a text that holds JSON, as indented lines. Numbers keep their spelling."""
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


def _shown(part: Part) -> Iterator[ShownPart]:
    match part.kind:
        case "speech":
            if text := plain_text(part.content):
                yield {"kind": "text", "text": text}
        case "reasoning":
            text = plain_text(part.content) or "The model's provider did not disclose it."
            yield {"kind": "reasoning", "text": text}
        case "media" if part.image:
            yield {"kind": "image", "text": "", "source": part.image}
        case "media" | "note":
            yield {"kind": "note", "text": plain_text(part.content)}
        case "call":
            text = outline(part.content)
            yield {"kind": "call", "text": text, "name": part.name, "id": part.call_id}
        case "result":
            blocks = _blocks_of(part)
            text = "\n".join(outline(each.content) for each in blocks if not each.image)
            yield {"kind": "result", "text": text, "name": part.name, "id": part.call_id}
            yield from (shown for each in blocks if each.image for shown in _shown(each))
        case "data" | "setting":
            yield {"kind": "data", "text": outline(part.content), "name": part.name}


def _blocks_of(result: Part) -> list[Part]:
    """Returns the texts and images of a result, or the result itself if it is any other data."""
    blocks = as_list(result.content)
    if blocks and all(isinstance(each, dict) and "type" in each for each in blocks):
        return [plain_block(each, result.speaker) for each in blocks]
    return [result]
