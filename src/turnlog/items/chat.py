"""OpenAI's Chat Completions messages, and the fields that LiteLLM adds to them."""

from typing import Any

from msgspec.structs import replace

from turnlog.items.anthropic import CACHE_CONTROL, THINKING
from turnlog.items.parts import (
    INTERNAL_SPEAKERS,
    Item,
    Part,
    ReadContent,
    as_list,
    call,
    result,
)
from turnlog.items.shapes import (
    BASE64,
    EXTRA,
    ID,
    JSON_TEXT,
    LINK,
    NUMBER,
    TEXT,
    Family,
    Many,
    OneOf,
    Put,
    Rule,
    Shape,
    Tokens,
    each_of,
    label,
    typed,
)

TOKENS = Tokens(text="token", utf8="bytes", score="logprob")
_TOKEN: dict[str, Rule] = {"token": TEXT, "bytes": Many(NUMBER), "logprob": NUMBER}
LOGPROBS = Many(Shape({**_TOKEN, "top_logprobs": Many(Shape(_TOKEN))}))
BREAKPOINT = Shape({"mode": label("explicit"), "ttl": label("30m 12h")}, blank=Put.NOTHING)
DETAIL = label("auto low high original")

_CACHING: dict[str, Rule] = {"prompt_cache_breakpoint": BREAKPOINT, "cache_control": CACHE_CONTROL}
_TEXT = typed("text", {"text": TEXT, **_CACHING})


def _media(kind: str, source: dict[str, Rule]) -> Shape:
    stand_in = {"type": "text", "text": Put.REPLACEMENT}
    fields: dict[str, Rule] = {kind: OneOf(Shape(source), otherwise=BASE64), **_CACHING}
    return typed(kind, fields, blank=stand_in, whole=True)


_BLOCKS = (
    _TEXT,
    _media("image_url", {"url": BASE64, "detail": DETAIL}),
    _media("input_audio", {"data": BASE64, "format": label("wav mp3")}),
    _media("file", {"file_data": BASE64, "file_id": TEXT, "filename": TEXT}),
)
_FUNCTION = Shape({"name": LINK, "arguments": JSON_TEXT})
_CALL = Shape(
    {
        "type": label("function custom"),
        "id": LINK,
        "index": NUMBER,
        "function": _FUNCTION,
        "custom": Shape({"name": LINK, "input": TEXT}),
    }
)
_CITATION = Shape({**each_of("start_index end_index", NUMBER), **each_of("title url", TEXT)})

_READ_KEYS = "type", "role", "parts", "refusal", "function_call"


def message_parts(item: Item, role: str, read_content: ReadContent) -> list[Part]:
    """Reads the message that most APIs share, whose content may have any family's blocks."""
    found = list(read_content([item.get(key) for key in ("content", "parts", "refusal")], role))
    if role in ("tool", "function") and not any(map(_is_paired, found)):
        output = replace(result(item, item.get("tool_call_id")), block=None)
        found = [
            replace(output, content=item.get("content")),
            *read_content(item.get("parts"), role),
        ]
    if listed := item.get("tool_calls") or item.get("function_call"):
        found = _with_calls(found, as_list(listed))
    if "content" not in item and "tool_calls" not in item:
        rest = {key: value for key, value in item.items() if key not in _READ_KEYS}
        found += [Part("data", role, rest, "")] if rest else []
    if not any(part.kind == "speech" for part in found):
        found.insert(0, Part("speech", role))
    return [replace(p, is_internal=True) for p in found] if role in INTERNAL_SPEAKERS else found


def _is_paired(part: Part) -> bool:
    return part.kind in ("call", "result") and part.pairing == "required"


def _with_calls(found: list[Part], listed: list[Any]) -> list[Part]:
    """Adds a message's `tool_calls`. Each takes the place of a block that repeats it."""
    blocks = {p.call_id: n for n, p in enumerate(found) if p.kind == "call" and p.block}
    found = list(found)
    for each in listed:
        if not isinstance(each, dict):
            found.append(Part("data", "assistant", each, ""))
            continue
        inner = (each[key] for key in ("function", "custom") if isinstance(each.get(key), dict))
        new = call(next(inner, each), each.get("id"))
        if (index := blocks.pop(new.call_id, None)) is None:
            found.append(new)
        else:
            found[index] = replace(new, block=found[index].block)
    return found


FAMILY = Family(
    items=[
        Shape(
            {
                "role": label("tool function"),
                **each_of("tool_call_id name", LINK),
                "content": Many(OneOf(*_BLOCKS), "text"),
            },
            tag="role",
            needs={"content": Put.REPLACEMENT},
        )
    ],
    parts=lambda item, read_content: message_parts(item, item["role"], read_content),
    input_fields={"name": EXTRA},  # A person's, whereas in a tool's message it is the tool's.
    input_blocks=_BLOCKS,
    assistant_fields={
        **each_of("name refusal reasoning_content", EXTRA),
        "tool_calls": Many(_CALL, "each"),
        "function_call": _FUNCTION,
        "audio": Shape({"id": ID, "data": BASE64, "transcript": TEXT}, blank=Put.NOTHING),
        "annotations": Many(typed("url_citation", {"url_citation": _CITATION})),
        "logprobs": OneOf(
            Shape(each_of("content refusal", LOGPROBS), blank=Put.NOTHING), otherwise=LOGPROBS
        ),
        "thinking_blocks": Many(OneOf(*THINKING)),
    },
    assistant_blocks=_BLOCKS,
)
