"""The families of items, put together.

To add a family, declare it in a module of its own and list it in `_FAMILIES`.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

from turnlog.items import anthropic, chat, langchain, responses
from turnlog.items.shapes import (
    SERIALIZED,
    SERIALIZED_VALUE,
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

_FAMILIES = (responses.FAMILY, chat.FAMILY, anthropic.FAMILY, langchain.FAMILY)


def _message(
    roles: str, fields: Mapping[str, Rule], parts: Sequence[Shape], blank: Literal["each", "text"]
) -> Shape:
    return Shape(
        {**fields, "role": label(roles), "content": Many(OneOf(*parts), blank)},
        tag="role",
        needs={"content": Put.REPLACEMENT},
    )


CATALOGUE = Catalogue(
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
        typed(SERIALIZED, {SERIALIZED: SERIALIZED_VALUE}),
        # An unknown type or role may be newer than we are, so what it leaves is valid input.
        *(Shape({key: TEXT}, tag=key, blank=responses.NOTE) for key in ("type", "role")),
        otherwise=Data({"content": Put.REPLACEMENT}),
    ),
    tokens=chat.TOKENS,
)
