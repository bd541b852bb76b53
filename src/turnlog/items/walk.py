"""Finds the data in an item and takes it out, leaving an item that a model still accepts.

Search and redaction are one walk with two different edits, so each reaches what the other does.
Search also sees ids and tools' names, which redaction has to keep.
"""

from typing import Any

from turnlog.items import serialized
from turnlog.items.catalogue import FAMILIES
from turnlog.items.chat import TOKENS
from turnlog.items.files import as_a_file, text_in_file
from turnlog.items.parts import Item
from turnlog.items.shapes import (
    EXTRA,
    SERIALIZED_VALUE,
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
from turnlog.items.text import Edit, renamed, rewrite, with_numbers


class Walk:
    """Edits every text that is data. The result equals the argument if `edit` changes nothing.

    `replacement` stands for a block that cannot be changed in part, such as a signed one.
    """

    def __init__(self, edit: Edit, replacement: str) -> None:
        self._edit = edit
        self._replacement = replacement

    def item(self, item: Item) -> Item:
        edited: Item = self._value(item, FAMILIES.item)
        return edited

    def data(self, value: Any) -> Any:
        """Any JSON, with no structure to keep."""
        return self._value(value, EXTRA)

    def _text(self, text: str) -> str:
        """Edits one string of an item or of data."""
        return rewrite(text, self._edit)

    def _typed(self, text: str) -> str:
        """Edits the text of a date, an id or the like, which any change destroys."""
        return self._edit(text)

    def _field(self, name: str) -> str:
        """Edits a key that may be the name of a field, which its class needs as it is."""
        return name

    def _across(self, parts: list[str]) -> list[str]:
        """Edits what runs from one text part of a message into another."""
        return parts

    def _serialized(self, stored: str) -> str:
        return serialized.Editor(self._text, self._typed, self._field).edited(stored)

    def _see_link(self, link: str) -> None:
        """Is shown an id or a tool's name, which is never edited."""

    def _value(self, value: Any, rule: Rule) -> Any:
        rule = _chosen(rule, value)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(rule, Data) and rule.is_typed and isinstance(value, list):
            return [self._typed(e) if isinstance(e, str) else self.data(e) for e in value]
        if isinstance(rule, Data) and rule.keeps_numbers:
            left = with_numbers(value, self.data(value))
            is_cut = rule.blank is Put.NULLS and left == [] != value  # It spelt a text in tokens.
            return blank(value, rule, self._replacement) if is_cut else left
        if isinstance(rule, (Label, Verbatim, Number)) and rule.fits(value):
            if isinstance(rule, Verbatim) and rule.blank is Put.ITSELF and rule.is_searched:
                self._see_link(value)
            return self._serialized(value) if rule is SERIALIZED_VALUE else value
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, dict):
            return self._object(value, rule if isinstance(rule, Shape) else _NO_SHAPE)
        if isinstance(value, list):
            if any(self._text(text) != text for text in _spelt_by(value)):
                return []
            if not isinstance(rule, Many):
                return [self._value(each, EXTRA) for each in value]
            return [self._value(each, rule.each) for each in self._parts(value, rule.each)]
        if (edited := self._edit(str(value))) == str(value):
            return value
        return 0 if isinstance(rule, Number) else edited

    def _object(self, value: Item, shape: Shape) -> Any:
        value = self._text_file(value) if shape.may_be_text else value
        edited: Item = {}
        for key, each in value.items():
            name = key if key in shape.fields else renamed(key, self._text, value, edited)
            if name is not None:
                edited[name] = self._value(each, shape.fields.get(key, EXTRA))
        if (shape.whole or shape.echoes) and edited != value:
            if shape.whole:
                return blank(value, shape, self._replacement)
            echoes = (key for key in shape.echoes if edited.get(key))
            edited |= {key: {} if isinstance(edited[key], dict) else [] for key in echoes}
        return edited

    def _text_file(self, file: Item) -> Item:
        """Edits the content of a file that says it is text, as a framework may send it as such."""
        if (text := text_in_file(file)) is None or (edited := self._text(text)) == text:
            return file
        return file | {"data": as_a_file(edited)}

    def _parts(self, members: list[Any], rule: Rule) -> list[Any]:
        """Returns the members of a list, with the text that runs across its text parts edited."""
        if len(members) < 2:
            return members
        texts = {n: t for n, each in enumerate(members) if (t := _text_of(each, rule)) is not None}
        if len(texts) < 2:
            return members
        edited = list(members)
        for (n, old), new in zip(texts.items(), self._across([*texts.values()]), strict=True):
            if new != old:
                key = _text_key(members[n], rule)
                edited[n] = _without_tokens(members[n]) | {key: new} if key else new
        return edited


def _text_of(member: Any, rule: Rule) -> str | None:
    """Returns the text of a list's member, if that is a text part."""
    text = member.get(key) if (key := _text_key(member, rule)) else member
    return text if isinstance(text, str) else None


def _text_key(member: Any, rule: Rule) -> str | None:
    if isinstance(shape := _chosen(rule, member), Shape) and isinstance(member, dict):
        return (
            "text" if shape.tag in ("type", "text") and "text" in shape.fields else shape.text_key
        )
    return None


def _without_tokens(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_tokens(each) for key, each in value.items()}
    return [] if isinstance(value, list) and _spelt_by(value) else value


def _spelt_by(members: list[Any]) -> list[str]:
    """Returns the text that a list of tokens spells, by its strings and by its bytes."""
    keys = TOKENS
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


def blank(value: Any, rule: Rule, replacement: str) -> Any:
    """Only the structure of `value`, or `Put.NOTHING` if it is to be left out."""
    if value is None:
        return None
    match _chosen(rule, value):
        case Label() as label:
            return value if label.fits(value) else label.values[0]
        case Verbatim(blank=Put.ITSELF) as link:
            return value if link.fits(value) else replacement
        case Number() as number:
            return value if number.is_a_time and number.fits(value) else 0
        case Data(blank=Put.NULLS):
            return [None] * len(value) if isinstance(value, list) else []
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
