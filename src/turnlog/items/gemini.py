"""The contents of Google's Gemini API, each a `role` with its `parts`."""

from turnlog.items.chat import message_parts
from turnlog.items.parts import Item, Part, ReadContent, file_block, plain_block
from turnlog.items.shapes import (
    ENCRYPTED,
    FLAG,
    ID,
    LINK,
    NUMBER,
    OBJECT,
    TEXT,
    URL_SAFE_BASE64,
    Family,
    Many,
    OneOf,
    Put,
    Rule,
    Shape,
    each_of,
    label,
    typed,
)

CHUNKS = "$chunks"  # in a record: the lengths of the chunks that a message was sent in

_NOTE = {"text": Put.REPLACEMENT}
_ANY_PART: dict[str, Rule] = {
    "thought": FLAG,
    **each_of("thoughtSignature thought_signature", ENCRYPTED),
}
_FILE = Shape(
    {
        "data": URL_SAFE_BASE64,
        **each_of("fileUri file_uri", TEXT),
        **each_of("mimeType mime_type", ID),
    },
    may_be_text=True,
)
_FILE_KEYS = "inlineData", "fileData", "inline_data", "file_data"
_FILES = [Shape({key: _FILE, **_ANY_PART}, tag=key, blank=_NOTE, whole=True) for key in _FILE_KEYS]


def part_rule(arguments: Rule = OBJECT, response: Rule = OBJECT) -> OneOf:
    """Returns the rule for a part, as the API spells its keys or as Python's client does."""
    named = each_of("name id", LINK)
    tools = {
        **each_of("functionCall function_call", Shape({**named, "args": arguments})),
        **each_of(
            "functionResponse function_response",
            Shape({**named, "response": response, "parts": Many(OneOf(*_FILES))}),
        ),
    }
    return OneOf(
        typed("text", {"text": TEXT}),  # Vercel's AI SDK also calls a message's blocks its parts.
        Shape({"text": TEXT, **_ANY_PART}, tag="text"),
        *(Shape({key: each, **_ANY_PART}, tag=key, ties=True) for key, each in tools.items()),
        *_FILES,
        Shape({}, blank=_NOTE),
    )


def _parts(item: Item, read_content: ReadContent) -> list[Part]:
    role, said = item["role"], {key: each for key, each in item.items() if key != CHUNKS}
    return message_parts(said, "assistant" if role == "model" else role, read_content)


def _block_parts(block: Item) -> list[Part]:
    """Reads a text or a file that has no `type`. Bedrock's texts have that form too."""
    if "type" in block:
        return []
    if isinstance(block.get("text"), str) and block.keys() <= {"text", *_ANY_PART}:
        if block.get("thought"):
            return [Part("reasoning", "assistant", block["text"])]
        return [Part("speech", "", block["text"])]
    file = next((block[key] for key in _FILE_KEYS if key in block), None)
    if isinstance(file, dict) and block.keys() <= {*_FILE_KEYS, *_ANY_PART}:
        kind = str(file.get("mimeType") or file.get("mime_type"))
        url = file.get("fileUri") or file.get("file_uri")
        return [plain_block(file_block(kind, file.get("data"), url), "")]
    return []


FAMILY = Family(
    items=[
        Shape(
            {"role": label("user model"), "parts": Many(part_rule(), "each"), CHUNKS: Many(NUMBER)},
            tag="role",
            needs={"parts": [_NOTE]},
        )
    ],
    parts=_parts,
    block_parts=_block_parts,
)
