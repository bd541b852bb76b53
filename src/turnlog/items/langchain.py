"""LangChain's messages, with the fields that they have in `model_dump`."""

from turnlog.items import anthropic, chat, responses
from turnlog.items.shapes import (
    BASE64,
    ID,
    LINK,
    NUMBER,
    OBJECT,
    SERIALIZED,
    SERIALIZED_VALUE,
    TEXT,
    Data,
    Family,
    Label,
    Many,
    OneOf,
    Put,
    Rule,
    Shape,
    each_of,
    label,
    typed,
)

_NOTE = {"type": "text", "text": Put.REPLACEMENT}
# A blanked message keeps all its fields, so that it is still the same item once it is loaded.
_OPTIONAL = Data(None)
_CALL: dict[str, Rule] = {**each_of("name id", LINK), "index": NUMBER}
_TOOL_CALL = typed("tool_call", {**_CALL, "args": OBJECT}, ties=True)
_PARTIAL_CALL = typed("invalid_tool_call tool_call_chunk", {**_CALL, **each_of("args error", TEXT)})
_MEDIA = typed(
    "image audio video file",
    {
        **each_of("base64 data", BASE64),
        **each_of("mime_type id", ID),
        **each_of("url file_id", TEXT),
        "source_type": label("base64 url id text"),
    },
    blank=_NOTE,
    whole=True,
)

# Content is made of LangChain's own blocks, or of those of the model's provider.
_PARTS = OneOf(
    *(
        part
        for family in (chat.FAMILY, anthropic.FAMILY, responses.FAMILY)
        for part in (*family.input_parts, *family.assistant_parts)
    ),
    *(item for item in responses.FAMILY.items if item.tag == "type"),
    typed("reasoning", {"reasoning": TEXT, "id": ID}, blank=_NOTE),
    _TOOL_CALL,
    _PARTIAL_CALL,
    _MEDIA,
)
_TOKEN_KINDS = Shape(each_of("audio cache_creation cache_read reasoning", NUMBER))
_USAGE = Shape(
    {
        **each_of("input_tokens output_tokens total_tokens", NUMBER),
        **each_of("input_token_details output_token_details", _TOKEN_KINDS),
    },
    blank=None,
)


def _message(types: str, fields: dict[str, Rule]) -> Shape:
    common: dict[str, Rule] = {
        "content": Many(_PARTS, "text"),
        "id": LINK,
        "name": _OPTIONAL,
        "additional_kwargs": Shape(chat.FAMILY.assistant_fields, blank={}),
        "response_metadata": OBJECT,
        SERIALIZED: SERIALIZED_VALUE,
    }
    return typed(types, common | fields, needs={"content": Put.REPLACEMENT})


FAMILY = Family(
    items=[
        _message("human system remove HumanMessageChunk SystemMessageChunk", {}),
        _message("chat ChatMessageChunk", {"role": label("user assistant system developer")}),
        _message(
            "ai AIMessageChunk",
            {
                "tool_calls": Many(_TOOL_CALL, "each"),
                **each_of("invalid_tool_calls tool_call_chunks", Many(_PARTIAL_CALL, "each")),
                "usage_metadata": _USAGE,
                "chunk_position": label("last"),
            },
        ),
        _message(
            "tool function ToolMessageChunk FunctionMessageChunk",
            {
                **each_of("tool_call_id name", LINK),
                "status": label("success error"),
                "artifact": _OPTIONAL,
            },
        ),
    ]
)

MESSAGE_TYPES = [
    each
    for shape in FAMILY.items
    if isinstance(types := shape.fields["type"], Label)
    for each in types.values
]
_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool"}


def role_of(item: dict[str, object]) -> object:
    """An item's role, or the one that a LangChain message's type stands for."""
    if "role" in item or "content" not in item:
        return item.get("role")
    return _ROLES.get(str(item.get("type")).removesuffix("MessageChunk").lower())
