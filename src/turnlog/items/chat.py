"""OpenAI's Chat Completions messages, and the fields that LiteLLM adds to them."""

from turnlog.items.anthropic import CACHE_CONTROL, THINKING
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


_PARTS = (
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

FAMILY = Family(
    items=[
        Shape(
            {
                "role": label("tool function"),
                **each_of("tool_call_id name", LINK),
                "content": Many(OneOf(*_PARTS), "text"),
            },
            tag="role",
            needs={"content": Put.REPLACEMENT},
        )
    ],
    input_fields={"name": EXTRA},  # A person's, whereas in a tool's message it is the tool's.
    input_parts=_PARTS,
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
    assistant_parts=_PARTS,
)
