"""A long message in pieces, so that a record stores only what the message has gained.

A summary at a handoff, or a prompt that holds a transcript, repeats the one before it and adds a
few lines. The message keeps the first piece of its text, and each other piece is an item.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Any

from turnlog.items.parts import INTERNAL_SPEAKERS, Item, Part, ReadContent
from turnlog.items.shapes import NUMBER, TEXT, Family, Many, label, typed

SHARED_AT_LEAST = 500  # characters, for a text to be cut

ENCODED_OPENING = b'{"type":"$continued",'

_TYPE = "$continued"
_SPEAKERS = "user assistant model system developer"


def is_piece(item: Any) -> bool:
    return isinstance(item, dict) and item.get("type") == _TYPE


def piece(message: Item, text: str, follows: Sequence[int]) -> Item:
    """Returns a later piece of a message. `follows` is where the piece before it is stored."""
    return {"type": _TYPE, "speaker": message["role"], "text": text, "follows": list(follows)}


def text_of(item: Any) -> str | None:
    """Returns the text that a message or a piece ends with, if it may be continued."""
    if is_piece(item):
        text = item.get("text")
    elif isinstance(item, dict) and item.get("role") in _SPEAKERS.split():
        text = item.get("content", item.get("parts"))
        if isinstance(text, list) and text and isinstance(text[-1], dict):
            text = text[-1].get("text")
    else:
        return None
    return text if isinstance(text, str) else None


def with_text(item: Item, text: str) -> Item:
    """Returns the item with another text in place of its `text_of`."""
    key = "text" if is_piece(item) else "content" if "content" in item else "parts"
    if isinstance(item[key], str):
        return item | {key: text}
    return item | {key: [*item[key][:-1], item[key][-1] | {"text": text}]}


def cut(text: str, earlier: Sequence[str]) -> tuple[int, list[str]] | None:
    """Returns how many of an earlier text's pieces `text` begins with, and its other pieces.

    None if the two share too little. A piece ends with a line, so no escape is cut in two.
    """
    count = done = 0
    while count < len(earlier) and earlier[count][-1:] == "\n":
        if not text.startswith(earlier[count], done):
            break
        count, done = count + 1, done + len(earlier[count])
    rest = text[done:]
    lines = zip(rest.split("\n")[:-1], "".join(earlier[count:]).split("\n"), strict=False)
    shared = sum(len(new) + 1 for new, _ in takewhile(lambda pair: pair[0] == pair[1], lines))
    if done + shared < SHARED_AT_LEAST:
        return None
    return count, [each for each in (rest[:shared], rest[shared:]) if each]


def joined(entries: Iterable[Any]) -> Iterator[list[Any]]:
    """Groups each item with the pieces that continue it."""
    group: list[Any] = []
    for entry in entries:
        if group and not (is_piece(entry) and text_of(group[0]) is not None):
            yield group
            group = []
        group.append(entry)
    if group:
        yield group


def whole(group: Sequence[Any]) -> Any:
    """Returns the item that one of those groups stands for."""
    if len(group) == 1:
        return group[0]
    return with_text(group[0], "".join(text_of(each) or "" for each in group))


def _parts(item: Item, _: ReadContent) -> list[Part]:
    speaker = "assistant" if item.get("speaker") == "model" else str(item.get("speaker"))
    return [Part("speech", speaker, item.get("text"), is_internal=speaker in INTERNAL_SPEAKERS)]


FAMILY = Family(
    items=[typed(_TYPE, {"speaker": label(_SPEAKERS), "text": TEXT, "follows": Many(NUMBER)})],
    parts=_parts,
)
