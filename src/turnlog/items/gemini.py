"""The contents of Google's Gemini API, each a `role` with its `parts`."""

from turnlog.items.chat import message_parts
from turnlog.items.parts import Item, Part, ReadContent, plain_block
from turnlog.items.shapes import (
    BASE64,
    ENCRYPTED,
    FLAG,
    ID,
    LINK,
    NUMBER,
    OBJECT,
    TEXT,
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
_ANY_PART: dict[str, Rule] = {"thought": FLAG, "thoughtSignature": ENCRYPTED}
_NAMED = each_of("name id", LINK)
_FILE = Shape({"data": BASE64, "fileUri": TEXT, **each_of("mimeType mime_type", ID)})

_PART = OneOf(
    typed("text", {"text": TEXT}),  # Vercel's AI SDK also calls a message's blocks its parts.
    Shape({"text": TEXT, **_ANY_PART}, tag="text"),
    *(
        Shape({key: Shape({**_NAMED, holder: OBJECT}), **_ANY_PART}, tag=key, ties=True)
        for key, holder in (("functionCall", "args"), ("functionResponse", "response"))
    ),
    *(
        Shape({key: _FILE, **_ANY_PART}, tag=key, blank=_NOTE, whole=True)
        for key in ("inlineData", "fileData")
    ),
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
    file = block.get("inlineData") or block.get("fileData")
    if isinstance(file, dict) and block.keys() <= {"inlineData", "fileData", *_ANY_PART}:
        kind = str(file.get("mimeType") or file.get("mime_type"))
        url = f"data:{kind};base64,{file['data']}" if "data" in file else file.get("fileUri")
        medium = next((each for each in ("image", "audio") if kind.startswith(each)), "file")
        return [plain_block({"type": medium, "url": url}, "")]
    return []


FAMILY = Family(
    items=[
        Shape(
            {"role": label("user model"), "parts": Many(_PART, "each"), CHUNKS: Many(NUMBER)},
            tag="role",
            needs={"parts": [_NOTE]},
        )
    ],
    parts=_parts,
    block_parts=_block_parts,
)
