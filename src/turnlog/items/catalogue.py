"""The registry of families, which finds the structure and the parts of any item.

To add a family, declare it in a module of its own and register it at the end of this file.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from msgspec.structs import replace

from turnlog.items import (
    adk,
    anthropic,
    chat,
    chatkit,
    continued,
    gemini,
    langchain,
    other_apis,
    pydantic_ai,
    responses,
)
from turnlog.items.parts import Item, Part, plain_block
from turnlog.items.shapes import (
    SERIALIZED,
    SERIALIZED_VALUE,
    TEXT,
    Data,
    Family,
    Many,
    OneOf,
    Put,
    Rule,
    Shape,
    label,
    typed,
)


class Registry:
    """The families that are known. `item` is the rule for the structure of any item."""

    def __init__(self) -> None:
        self._use(())

    def register(self, *families: Family) -> None:
        self._use((*self._families, *families))

    def unregister(self, family: Family) -> None:
        self._use([each for each in self._families if each is not family])

    def of(self, item: Item) -> Family:
        """Returns an item's family. LangChain's also takes shared messages and unknown items."""
        return self._by_shape.get(id(self.item.choose(item)), langchain.FAMILY)

    def parts(self, item: Item) -> list[Part]:
        """Returns what an item says, in order. Any JSON object has at least one part."""
        read = self.of(item).parts or langchain.parts
        if found := list(read(item, self._content_parts)):
            return found
        rest = {key: value for key, value in item.items() if key != "type"}
        return [Part("data", "record", rest, str(item.get("type") or ""))]

    def _content_parts(self, content: Any, speaker: str) -> Iterator[Part]:
        if isinstance(content, list):
            for each in content:
                yield from self._content_parts(each, speaker)
        elif content is not None:
            for read in self._block_readers if isinstance(content, dict) else ():
                if found := read(content):
                    yield from (p if p.speaker else replace(p, speaker=speaker) for p in found)
                    return
            yield plain_block(content, speaker)

    def _use(self, families: Sequence[Family]) -> None:
        self._families = families
        self._by_shape = {id(shape): each for each in families for shape in each.items}
        self._block_readers = [each.block_parts for each in families if each.block_parts]
        self.item = _any_item(families)


def _any_item(families: Sequence[Family]) -> OneOf:
    return OneOf(
        *(shape for family in families for shape in family.items),
        _message(
            "user system developer",
            {key: rule for family in families for key, rule in family.input_fields.items()},
            [block for family in families for block in family.input_blocks],
            blank="text",
        ),
        _message(
            "assistant",
            {key: rule for family in families for key, rule in family.assistant_fields.items()},
            [block for family in families for block in family.assistant_blocks],
            blank="each",
        ),
        typed(SERIALIZED, {SERIALIZED: SERIALIZED_VALUE}),
        # An unknown type or role may be newer than we are, so what it leaves is valid input.
        *(Shape({key: TEXT}, tag=key, blank=responses.NOTE) for key in ("type", "role")),
        otherwise=Data({"content": Put.REPLACEMENT}),
    )


def _message(
    roles: str, fields: Mapping[str, Rule], blocks: Sequence[Shape], blank: Literal["each", "text"]
) -> Shape:
    return Shape(
        {**fields, "role": label(roles), "content": Many(OneOf(*blocks), blank)},
        tag="role",
        needs={"content": Put.REPLACEMENT},
    )


FAMILIES = Registry()
FAMILIES.register(
    responses.FAMILY,
    chat.FAMILY,
    anthropic.FAMILY,
    gemini.FAMILY,
    langchain.FAMILY,
    other_apis.FAMILY,
    continued.FAMILY,
    chatkit.FAMILY,
    pydantic_ai.FAMILY,
    adk.FAMILY,
    langchain.GRAPH_VALUES,
)
parts = FAMILIES.parts
