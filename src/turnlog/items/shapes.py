"""The terms in which a family of items declares its structure. All else in an item is data.

Each rule says which values in its place are structure, and what `blank` leaves there. A value
that does not fit its rule is data, and so is a key that its shape does not declare.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Literal

from turnlog.items.parts import Item, Part, ReadContent


class Put(Enum):
    """Stands in a rule's `blank` for what is not known until an item is blanked."""

    REPLACEMENT = auto()
    NOTHING = auto()
    ITSELF = auto()
    NULLS = auto()  # as many as the list had members


@dataclass(frozen=True)
class Data:
    """Content. Only the key above it is structure."""

    blank: Any
    is_typed: bool = False  # It lists the texts of dates and the like, which masks leave alone.
    keeps_numbers: bool = False  # A program goes on from it, so an edited number becomes 0.


@dataclass(frozen=True)
class Label:
    """One of a few known values. Blanking turns any other value into the first."""

    values: tuple[str | bool, ...]

    def fits(self, value: Any) -> bool:
        return value in self.values


@dataclass(frozen=True)
class Verbatim:
    """A string that is useless once edited, such as an id or base64, if it has this form."""

    form: re.Pattern[str]
    blank: Any
    is_searched: bool = True  # Search finds it if it outlasts blanking, as an id does.

    def fits(self, value: Any) -> bool:
        return isinstance(value, str) and self.form.fullmatch(value) is not None


@dataclass(frozen=True)
class Number:
    """A position, size or score. A longer number might be a phone's or a card's, and is data."""

    is_a_time: bool = False  # It counts the seconds since 1970, and blanking leaves it.

    def fits(self, value: Any) -> bool:
        return isinstance(value, int | float) and abs(value) < 10 ** (10 if self.is_a_time else 7)


@dataclass(frozen=True)
class Many:
    """A list. Blanking leaves it empty, blanks each member, or leaves the replacement as text.

    A list with a member that `ties` two items together is never turned into text.
    """

    each: "Rule"
    blank: Literal["empty", "each", "text"] = "empty"


@dataclass(frozen=True)
class Shape:
    """An object, and the rule for each of its keys."""

    fields: Mapping[str, "Rule"]
    tag: str | None = None  # The field by which `OneOf` knows this shape.
    blank: Any = Put.ITSELF  # What stands in for it, unless it is blanked field by field.
    needs: Mapping[str, Any] = field(default_factory=dict)  # Blanking fills these if they are null.
    echoes: tuple[str, ...] = ()  # Fields that repeat its text, and are emptied if it changes.
    whole: bool = False  # It would be refused if edited, so a match blanks all of it.
    ties: bool = False  # It is a call or a result, which another item refers to.
    opaque_summary: bool = False
    may_be_text: bool = False  # It is a file in base64 under `data`, read if its type is text.
    text_key: str | None = None  # It is a text part of a message, with its text under this key.


class OneOf:
    """An object of one of several shapes. Any other value follows the rule `otherwise`."""

    def __init__(self, *shapes: Shape, otherwise: "Rule | None" = None) -> None:
        self.otherwise = otherwise or EXTRA
        self._by_label: dict[str, dict[str | bool, list[Shape]]] = {}
        self._unlabelled: list[Shape] = []
        for shape in shapes:
            if shape.tag and isinstance(rule := shape.fields[shape.tag], Label):
                for value in rule.values:
                    self._by_label.setdefault(shape.tag, {}).setdefault(value, []).append(shape)
            else:
                self._unlabelled.append(shape)

    def choose(self, value: Any) -> "Rule":
        """Returns the value's rule. Of shapes with one label, that with most of its keys wins."""
        if not isinstance(value, dict):
            return self.otherwise
        for tag, by_label in self._by_label.items():
            if isinstance(label := value.get(tag), str) and (shapes := by_label.get(label)):
                if len(shapes) == 1:
                    return shapes[0]
                return max(shapes, key=lambda shape: len(shape.fields.keys() & value.keys()))
        return next((each for each in self._unlabelled if _has_tag(each, value)), self.otherwise)


def _has_tag(shape: Shape, value: dict[str, Any]) -> bool:
    if shape.tag is None:
        return True
    rule = shape.fields[shape.tag]
    return rule.fits(value.get(shape.tag)) if isinstance(rule, Verbatim) else shape.tag in value


Rule = Data | Label | Verbatim | Number | Many | Shape | OneOf


@dataclass(frozen=True)
class Tokens:
    """The keys of an object that holds one token of a text, wherever a list of them lies."""

    text: str
    utf8: str
    score: str


@dataclass(frozen=True)
class Family:
    """One API's items: how to recognise them, what is structure in them, and their parts.

    An item is the family's if one of `items` has its tag. `parts` reads it, and may yield nothing
    for an item that is only data. The other fields are for an API that shares the common message,
    with `role` and `content`. `block_parts` returns nothing for a block that is not the family's,
    and leaves a part's speaker empty if that is the message's.

    `public` returns an item without what is the application's own, such as its instructions.
    `summary_in` says what kind of summary of earlier messages a framework has put in an item.
    """

    items: Sequence[Shape] = ()
    parts: Callable[[Item, ReadContent], Iterable[Part]] | None = None
    input_fields: Mapping[str, Rule] = field(default_factory=dict)
    input_blocks: Sequence[Shape] = ()
    assistant_fields: Mapping[str, Rule] = field(default_factory=dict)
    assistant_blocks: Sequence[Shape] = ()
    block_parts: Callable[[Item], list[Part]] | None = None
    public: Callable[[Item], Item] = lambda item: item
    summary_in: Callable[[Item], Literal["readable", "opaque"] | None] = lambda item: None


def label(words: str) -> Label:
    return Label(tuple(words.split()))


def each_of(keys: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(keys.split(), rule)


def typed(types: str, fields: Mapping[str, Rule] | None = None, **options: Any) -> Shape:
    """Returns a shape that is known by its `type`."""
    return Shape({"type": label(types), **(fields or {})}, tag="type", **options)


TEXT = Data(Put.REPLACEMENT)
JSON_TEXT = Data("{}")
OBJECT = Data({})
LIST = Data([])
OPTIONAL = Data(None)
EXTRA = Data(Put.NOTHING)
STATE = Data({}, keeps_numbers=True)
NUMBER = Number()
FLAG = Label((False, True))
# Applications choose their own tool names and call ids, and both ends have to stay equal.
LINK = Verbatim(re.compile(".*", re.DOTALL), Put.ITSELF)
ID = Verbatim(re.compile(r"[\w.:/-]*", re.ASCII), Put.ITSELF)
# One of a framework's own words, of which each release has more.
WORD = Verbatim(re.compile(r"[A-Za-z][\w.-]{0,60}", re.ASCII), Put.ITSELF, is_searched=False)
# A time or a duration in ISO 8601.
TIME = Verbatim(
    re.compile(r"\d{4}-\d\d-\d\dT[\d:.+Z-]+|-?P[\d.YMDTHS]+"), Put.ITSELF, is_searched=False
)
URL_SAFE_BASE64 = Verbatim(re.compile(r"[\w+/=\r\n-]*", re.ASCII), Put.NOTHING)
ENCRYPTED = Verbatim(re.compile(r"[\w+/=.:\n-]*", re.ASCII), Put.NOTHING)
BASE64 = Verbatim(
    re.compile(r"(data:[\w.+/-]*(;[\w-]+=[\w-]+)*;base64,)?[A-Za-z0-9+/=\r\n]*", re.ASCII),
    Put.NOTHING,
)
# The key, in any item, of what JSON cannot hold. A framework's serializer wrote it.
SERIALIZED = "serialized"
SERIALIZED_VALUE = Verbatim(ENCRYPTED.form, Put.NOTHING)
