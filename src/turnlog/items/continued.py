"""A long message in pieces, so that a record stores only what the message has gained.

A summary at a handoff, or a prompt that holds a transcript, repeats the one before it and adds to
its end. The message keeps the first piece of its text, and each other piece is an item.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from turnlog.items.parts import INTERNAL_SPEAKERS, Item, Part, ReadContent
from turnlog.items.shapes import NUMBER, TEXT, Family, Many, label, typed
from turnlog.items.text import ends_within_quotes, shared_start

SHARED_AT_LEAST = 500  # characters, for a text to be cut

ENCODED_OPENING = b'{"type":"$continued",'

TYPE = "$continued"
_SPEAKERS = "user assistant model system developer"


def is_piece(item: Any) -> bool:
    return isinstance(item, dict) and item.get("type") == TYPE


def piece(message: Item, text: str, follows: Sequence[int]) -> Item:
    """Returns a later piece of a message. `follows` is where the piece before it is stored."""
    return {
        "type": TYPE,
        "speaker": message.get("role", "user"),
        "text": text,
        "follows": list(follows),
    }


def text_of(item: Any) -> str | None:
    """Returns the text that a message or a piece ends with, if it may be continued."""
    if is_piece(item):
        text = item.get("text")
    elif isinstance(item, dict) and item.get("role", item.get("type", "user")) in _SPEAKERS.split():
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

    None if the two share too little.
    """
    ends = [0]
    for each in earlier:
        if not text.startswith(each, ends[-1]):
            break
        ends.append(ends[-1] + len(each))
    rest = "".join(earlier[len(ends) - 1 :])
    same = shared_start(islice(text, ends[-1], None), rest)
    shared = _last_seam(text, ends[-1] + same)
    if shared < SHARED_AT_LEAST:
        return None
    count = bisect_right(ends, shared) - 1
    while count and _last_seam(text, ends[count]) != ends[count]:
        count -= 1
    return count, [each for each in (text[ends[count] : shared], text[shared:]) if each]


def _last_seam(text: str, stop: int) -> int:
    """Returns the last place up to `stop` at which a text may be cut.

    That is between words and outside quotes, or else after a line, as a piece that began within a
    quoted value would hide what its escapes stand for.
    """
    line = text.rfind("\n", 0, stop) + 1
    while stop > line and not (text[stop - 1] == " " or text[stop : stop + 1] in " ,\n"):
        stop -= 1
    return line if ends_within_quotes(text[line:stop]) or text[stop - 1 : stop] == "\\" else stop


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
    items=[typed(TYPE, {"speaker": label(_SPEAKERS), "text": TEXT, "follows": Many(NUMBER)})],
    parts=_parts,
)
