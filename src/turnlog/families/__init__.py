"""What is structure in each family of items, and the search and redaction that follow from it.

To add a family, declare it in a module of its own and list it in `_FAMILIES`. No SDK is imported.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from turnlog.families import anthropic, chat, langchain, responses, walk
from turnlog.families.shapes import (
    ENCRYPTED,
    SERIALIZED,
    TEXT,
    Catalogue,
    Data,
    Many,
    OneOf,
    Put,
    Rule,
    Shape,
    label,
    typed,
)
from turnlog.families.walk import Item

_FAMILIES = (responses.FAMILY, chat.FAMILY, anthropic.FAMILY, langchain.FAMILY)


def _message(
    roles: str, fields: Mapping[str, Rule], parts: Sequence[Shape], blank: Literal["each", "text"]
) -> Shape:
    return Shape(
        {**fields, "role": label(roles), "content": Many(OneOf(*parts), blank)},
        tag="role",
        needs={"content": Put.REPLACEMENT},
    )


_CATALOGUE = Catalogue(
    item=OneOf(
        *(shape for family in _FAMILIES for shape in family.items),
        _message(
            "user system developer",
            {key: rule for family in _FAMILIES for key, rule in family.input_fields.items()},
            [part for family in _FAMILIES for part in family.input_parts],
            blank="text",
        ),
        _message(
            "assistant",
            {key: rule for family in _FAMILIES for key, rule in family.assistant_fields.items()},
            [part for family in _FAMILIES for part in family.assistant_parts],
            blank="each",
        ),
        typed(SERIALIZED, {SERIALIZED: ENCRYPTED}),
        # An unknown type or role may be newer than we are, so what it leaves is valid input.
        *(Shape({key: TEXT}, tag=key, blank=responses.NOTE) for key in ("type", "role")),
        otherwise=Data({"content": Put.REPLACEMENT}),
    ),
    tokens=chat.TOKENS,
)


class Redactor(walk.Walk):
    """`item` and `data` return a value equal to their argument if nothing matches."""

    def __init__(self, pattern: re.Pattern[str], replacement: str) -> None:
        super().__init__(_CATALOGUE, walk.replacing(pattern, replacement), replacement)


def editing(edit: Callable[[str], str], replacement: str) -> walk.Walk:
    """`replacement` stands for a signed block, which cannot be changed in part."""
    return walk.Walk(_CATALOGUE, edit, replacement)


def first_match(pattern: re.Pattern[str], item: Item) -> re.Match[str] | None:
    return first_match_in(pattern, lambda search: search.item(item))


def first_match_in(
    pattern: re.Pattern[str], look: Callable[[walk.Walk], object]
) -> re.Match[str] | None:
    """`look` shows the search each item and each piece of data."""
    return walk.first_match(_CATALOGUE, pattern, look)


def blank(item: Item, replacement: str) -> Item:
    """The item with all its content gone."""
    blanked: Item = walk.blank(item, _CATALOGUE.item, replacement)
    return blanked


def is_opaque_summary(item: Item) -> bool:
    """The model can read it and we cannot, so it has to be destroyed whole."""
    shape = _CATALOGUE.item.choose(item)
    return isinstance(shape, Shape) and shape.opaque_summary


def has_serialized_part(item: Item) -> bool:
    """Search and redaction cannot look into that part, so it has to be destroyed whole."""
    shape = SERIALIZED in item and _CATALOGUE.item.choose(item)
    return isinstance(shape, Shape) and SERIALIZED in shape.fields
