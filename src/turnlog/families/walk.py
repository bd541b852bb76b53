"""Finds the data in an item and takes it out, leaving an item that a model still accepts.

Search and redaction are one walk with two different edits, so each reaches what the other does.
Search also sees ids and tools' names, which redaction has to keep.
"""

import re
from collections.abc import Callable
from typing import Any

from turnlog.families.shapes import (
    EXTRA,
    Catalogue,
    Data,
    Label,
    Many,
    Number,
    OneOf,
    Put,
    Rule,
    Shape,
    Verbatim,
)
from turnlog.families.text import Edit, rewrite

Item = dict[str, Any]

_SUBSCRIPTS = {ord("0") + digit: 0x2080 + digit for digit in range(10)}


class Walk:
    """Edits every text that is data. The result equals the argument if `edit` changes nothing."""

    def __init__(self, catalogue: Catalogue, edit: Edit, replacement: str) -> None:
        self._catalogue = catalogue
        self._edit = edit
        self._replacement = replacement

    def _see_link(self, link: str) -> None:
        """An id or a tool's name, which is never edited."""

    def item(self, item: Item) -> Item:
        edited: Item = self._value(item, self._catalogue.item)
        return edited

    def data(self, value: Any) -> Any:
        """Any JSON, with no structure to keep."""
        return self._value(value, EXTRA)

    def _value(self, value: Any, rule: Rule) -> Any:
        rule = _chosen(rule, value)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(rule, (Label, Verbatim, Number)) and rule.fits(value):
            if isinstance(rule, Verbatim) and rule.blank is Put.ITSELF:
                self._see_link(value)
            return value
        if isinstance(value, str):
            return rewrite(value, self._edit)
        if isinstance(value, dict):
            return self._object(value, rule if isinstance(rule, Shape) else _NO_SHAPE)
        if isinstance(value, list):
            if any(rewrite(text, self._edit) != text for text in self._spelt_by(value)):
                return []
            member = rule.each if isinstance(rule, Many) else EXTRA
            return [self._value(each, member) for each in value]
        if (edited := self._edit(str(value))) == str(value):
            return value
        return 0 if isinstance(rule, Number) else edited

    def _object(self, value: Item, shape: Shape) -> Any:
        edited: Item = {}
        for key, each in value.items():
            name = key if key in shape.fields else rewrite(key, self._edit)
            if name != key and (name in value or name in edited):
                # Keys that are redacted alike are numbered, in digits that `\d` does not match.
                name += str(len(edited)).translate(_SUBSCRIPTS)
                if name in value or self._edit(name) != name:
                    continue
            edited[name] = self._value(each, shape.fields.get(key, EXTRA))
        if (shape.whole or shape.echoes) and edited != value:
            if shape.whole:
                return blank(value, shape, self._replacement)
            edited |= {key: [] for key in shape.echoes if edited.get(key)}
        return edited

    def _spelt_by(self, members: list[Any]) -> list[str]:
        """The text that a list of tokens spells, by its strings and by its bytes."""
        keys = self._catalogue.tokens
        tokens = [
            each
            for each in members
            if isinstance(each, dict)
            and keys.text in each
            and (keys.score in each or keys.utf8 in each)
        ]
        if not tokens:
            return []
        codes = (
            code
            for each in tokens
            if isinstance(each.get(keys.utf8), list)
            for code in each[keys.utf8]
            if isinstance(code, int) and 0 <= code < 256
        )
        strings = (each[keys.text] for each in tokens if isinstance(each[keys.text], str))
        return ["".join(strings), bytes(codes).decode(errors="replace")]


_NO_SHAPE = Shape({})


def replacing(pattern: re.Pattern[str], replacement: str) -> Edit:
    def replace(match: re.Match[str]) -> str:
        # A match inside an earlier replacement is left, so that a repeat changes nothing.
        reach = len(replacement) - len(match[0])
        around = match.string[max(match.start() - reach, 0) : match.end() + reach]
        is_earlier = reach >= 0 and replacement in around
        return match[0] if is_earlier or not match[0] else replacement

    return lambda text: pattern.sub(replace, text)


class _Found(Exception):
    def __init__(self, match: re.Match[str]) -> None:
        self.match = match


class _Search(Walk):
    def _see_link(self, link: str) -> None:
        self._edit(link)


def first_match(
    catalogue: Catalogue, pattern: re.Pattern[str], look: Callable[[Walk], object]
) -> re.Match[str] | None:
    def stop_at_a_match(text: str) -> str:
        if match := pattern.search(text):
            raise _Found(match)
        return text

    try:
        look(_Search(catalogue, stop_at_a_match, ""))
    except _Found as found:
        return found.match
    return None


def blank(value: Any, rule: Rule, replacement: str) -> Any:
    """Only the structure of `value`, or `Put.NOTHING` if it is to be left out."""
    if value is None:
        return None
    match _chosen(rule, value):
        case Label() as label:
            return value if label.fits(value) else label.values[0]
        case Verbatim(blank=Put.ITSELF) as link:
            return value if link.fits(value) else replacement
        case Number():
            return 0
        case Many() as many:
            return _blank_list(value, many, replacement)
        case Shape(blank=Put.ITSELF) as shape:
            return _blank_fields(value, shape, replacement)
        case Data(blank=stand_in) | Verbatim(blank=stand_in) | Shape(blank=stand_in):
            return _filled(stand_in, replacement)


def _blank_fields(value: Any, shape: Shape, replacement: str) -> Any:
    if not isinstance(value, dict):
        return Put.NOTHING
    declared = (key for key in value if key in shape.fields)
    fields = {key: blank(value[key], shape.fields[key], replacement) for key in declared}
    kept = {key: each for key, each in fields.items() if each is not Put.NOTHING}
    missing = {key: each for key, each in shape.needs.items() if kept.get(key) is None}
    return kept | _filled(missing, replacement)


def _blank_list(value: Any, many: Many, replacement: str) -> Any:
    if many.blank == "empty" or (many.blank == "each" and value == []):
        return []
    if not isinstance(value, list):
        return replacement
    rules = (_chosen(many.each, each) for each in value)
    if many.blank == "text" and not any(isinstance(rule, Shape) and rule.ties for rule in rules):
        return replacement
    members = (blank(each, many.each, replacement) for each in value)
    return [each for each in members if each is not Put.NOTHING] or replacement


def _filled(stand_in: Any, replacement: str) -> Any:
    if isinstance(stand_in, dict):
        return {key: _filled(each, replacement) for key, each in stand_in.items()}
    if isinstance(stand_in, list):
        return [_filled(each, replacement) for each in stand_in]
    return replacement if stand_in is Put.REPLACEMENT else stand_in


def _chosen(rule: Rule, value: Any) -> Rule:
    while isinstance(rule, OneOf):
        rule = rule.choose(value)
    return rule
