"""Reads, searches and redacts an item of any family.

No SDK is imported.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from turnlog.items import serialized, walk
from turnlog.items.catalogue import FAMILIES
from turnlog.items.matcher import Literal, Matcher
from turnlog.items.parts import Item
from turnlog.items.shapes import SERIALIZED, Shape
from turnlog.items.walk import Walk

REPLACEMENT = "[redacted]"  # unless the caller gives another


class Redactor(Walk):
    """Replaces each match. `item` and `data` return an equal value if nothing matches."""

    def __init__(self, matcher: Matcher, replacement: str) -> None:
        super().__init__(partial(matcher.replace, replacement=replacement), replacement)
        self._matcher = matcher
        self.has_left_an_id = False  # An id or a tool's name has the text as whole words.

    def _see_link(self, link: str) -> None:
        # A regex, or a part of a word, would be found in most ids by chance.
        if isinstance(self._matcher, Literal):
            self.has_left_an_id |= self._matcher.is_a_word_of(link, "_-")

    def _field(self, name: str) -> str:
        return self._edit(name) if self._matcher.is_clearly_in(name) else name

    def _across(self, parts: list[str]) -> list[str]:
        return self._matcher.replace_across(parts, self._replacement)


class TextMatch(NamedTuple):
    """A match, in the text as a person would read it."""

    text: str
    start: int
    stop: int


class _FoundError(Exception):
    pass


class _FirstMatch(Walk):
    """Stops at the first match."""

    def __init__(self, matcher: Matcher) -> None:
        super().__init__(self._look_at, "")
        self._matcher = matcher

    def _look_at(self, text: str) -> str:
        for span in self._matcher.spans(text):
            raise _FoundError(TextMatch(text, *span))
        return text

    def _see_link(self, link: str) -> None:
        self._look_at(link)

    def _field(self, name: str) -> str:
        return self._look_at(name) if self._matcher.is_clearly_in(name) else name

    def _across(self, parts: list[str]) -> list[str]:
        for span in self._matcher.spans_across(parts):
            self._look_at("".join(parts))
            raise _FoundError(TextMatch("\n".join(parts), *span))
        return parts


def first_match(matcher: Matcher, item: Item) -> TextMatch | None:
    return first_match_in(matcher, lambda search: search.item(item))


def first_match_in(matcher: Matcher, look: Callable[[Walk], object]) -> TextMatch | None:
    """Returns the first match in the items and data that `look` passes to the walk."""
    try:
        look(_FirstMatch(matcher))
    except _FoundError as error:
        found: TextMatch = error.args[0]
        return found
    return None


def texts_of(value: object) -> Iterator[str]:
    """Yields every string of an item or of data, with its keys and its serialized values' texts."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for each in value:
            yield from texts_of(each)
    elif isinstance(value, dict):
        for key, each in value.items():
            yield key
            is_serialized = key == SERIALIZED and isinstance(each, str)
            yield from serialized.texts_in(each)[0] if is_serialized else texts_of(each)


def blank(item: Item, replacement: str) -> Item:
    """Returns the item with all its content gone."""
    blanked: Item = walk.blank(item, FAMILIES.item, replacement)
    return blanked


def is_opaque_summary(item: Item) -> bool:
    """True for a summary that only the model can read, which has to be destroyed whole."""
    shape = FAMILIES.item.choose(item)
    is_declared = isinstance(shape, Shape) and shape.opaque_summary
    return is_declared or FAMILIES.of(item).summary_in(item) == "opaque"


def has_unreadable_part(item: Item) -> bool:
    """True if it has a serialized value that search cannot read whole, such as binary data."""
    shape = isinstance(item.get(SERIALIZED), str) and FAMILIES.item.choose(item)
    is_serialized = isinstance(shape, Shape) and SERIALIZED in shape.fields
    return is_serialized and not serialized.texts_in(item[SERIALIZED])[1]
