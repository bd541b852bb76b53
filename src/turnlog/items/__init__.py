"""What is structure in each family of items, and the search and redaction that follow from it.

No SDK is imported.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from turnlog.items import serialized, walk
from turnlog.items.catalogue import CATALOGUE
from turnlog.items.matcher import Literal, Matcher
from turnlog.items.shapes import SERIALIZED, Shape
from turnlog.items.walk import Item, Walk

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


class Found(NamedTuple):
    """A match, in the text as a person would read it."""

    text: str
    start: int
    stop: int


class _FoundError(Exception):
    pass


class _Search(Walk):
    """Stops at the first match."""

    def __init__(self, matcher: Matcher) -> None:
        super().__init__(self._look_at, "")
        self._matcher = matcher

    def _look_at(self, text: str) -> str:
        for span in self._matcher.spans(text):
            raise _FoundError(Found(text, *span))
        return text

    def _see_link(self, link: str) -> None:
        self._look_at(link)

    def _field(self, name: str) -> str:
        return self._look_at(name) if self._matcher.is_clearly_in(name) else name

    def _across(self, parts: list[str]) -> list[str]:
        for span in self._matcher.spans_across(parts):
            self._look_at("".join(parts))
            raise _FoundError(Found("\n".join(parts), *span))
        return parts


def first_match(matcher: Matcher, item: Item) -> Found | None:
    return first_match_in(matcher, lambda search: search.item(item))


def first_match_in(matcher: Matcher, look: Callable[[Walk], object]) -> Found | None:
    """`look` shows the search each item and each piece of data."""
    try:
        look(_Search(matcher))
    except _FoundError as error:
        found: Found = error.args[0]
        return found
    return None


def texts_of(value: object) -> Iterator[str]:
    """Every string in an item or in data, with its keys and what its serialized values hold."""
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
    """The item with all its content gone."""
    blanked: Item = walk.blank(item, CATALOGUE.item, replacement)
    return blanked


def is_opaque_summary(item: Item) -> bool:
    """The model can read it and we cannot, so it has to be destroyed whole."""
    shape = CATALOGUE.item.choose(item)
    return isinstance(shape, Shape) and shape.opaque_summary


def has_unreadable_part(item: Item) -> bool:
    """True if it has a serialized value that search cannot read whole, such as binary data."""
    shape = isinstance(item.get(SERIALIZED), str) and CATALOGUE.item.choose(item)
    is_serialized = isinstance(shape, Shape) and SERIALIZED in shape.fields
    return is_serialized and not serialized.texts_in(item[SERIALIZED])[1]
