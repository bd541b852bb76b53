"""Takes a graph's values apart, so that redaction reaches their text and spares their structure.

What is left of a value is its node: null or a string for itself, a number for that member of the
record's `values`, or a list whose first member says what it stands for.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from datetime import date, datetime, timedelta
from decimal import Decimal
from itertools import chain, islice, zip_longest
from typing import Any
from uuid import UUID

import msgspec
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.types import Interrupt, Overwrite, Send

from turnlog.adapters.langgraph.messages import (
    deserialize,
    from_item,
    from_short_forms,
    is_json,
    is_message,
    serialize,
    to_items,
    to_short_form,
)
from turnlog.format import items
from turnlog.items.langchain import LIST_MEMBERS
from turnlog.items.shapes import SERIALIZED
from turnlog.items.text import numbered
from turnlog.sessions.states.reading import SavedRecord, StateContent

Node = Any

_OF_ITEMS = "messages", "message", "items", "item", "short forms", "short form"
_MEMBERS = "members"
# A longer list is stored as items, so that the next checkpoint can refer to what it shares.
_BYTES_IN_AN_ITEM, _OBJECTS_IN_A_SHORT_LIST = 1024, 8
_INPUT = "__start__"
# How the names of the channels begin in which LangGraph keeps track of its nodes.
_WIRING = "branch:to:", "join:", "__error_source_node__"
_AS_TEXT = {each.__name__.lower(): each for each in (date, datetime, timedelta, Decimal, UUID)}


class Packer:
    """Gathers the parts of one record."""

    def __init__(self, serde: SerializerProtocol, messages_key: str) -> None:
        self._serde, self._messages_key = serde, messages_key
        self.lists: list[list[bytes]] = []
        self.values: list[Any] = []
        self.typed: list[int] = []  # which of `values` are the texts of dates and the like
        self.serialized: list[dict[str, str]] = []
        self._awaits_a_reducer = False

    def content(self, labels: dict[str, Any] | None = None) -> StateContent:
        """Returns all that has been packed so far."""
        return StateContent(self.lists, self.values, labels, self.serialized, self.typed)

    def channel(self, name: str, value: Any, *, is_a_write: bool = False) -> Node:
        if name.startswith(_WIRING):
            return self._wiring(value)
        self._awaits_a_reducer = is_a_write or name == _INPUT
        return self._fields(value) if name == _INPUT else self.node(value, name)

    def _wiring(self, value: Any) -> Node:
        """Packs names of nodes and flags as structure, as the graph needs them unredacted."""
        if type(value) is str:
            return value
        if type(value) is bool:
            return ["flag", value]
        if type(value) in (set, list, tuple):
            return ["set" if type(value) is set else "list", *map(self._wiring, value)]
        return self.node(value)

    def node(self, value: Any, name: str | None = None) -> Node:
        """Packs a value. `name` is the channel or field that it is the value of."""
        if value is None:
            return None
        if is_message(value):
            return self._list("message", to_items(self._serde, [value]))
        if _are_messages(value):
            return self.messages(value)
        if is_json(value):
            return self._json(value, name)
        if isinstance(value, list) or type(value) is tuple:
            if len(value) > _OBJECTS_IN_A_SHORT_LIST:
                return self._members(value, name)
            return ["list", *(self.node(each, name) for each in value)]
        if isinstance(value, dict):
            return ["dict", *([self.node(k), self.node(each)] for k, each in value.items())]
        if type(value) is Send:
            return ["send", value.node, self._fields(value.arg), self.node(value.timeout)]
        if type(value) is Interrupt:
            return ["interrupt", value.id, self.node(value.value), self.node(value.response_schema)]
        if type(value) is Overwrite:
            return ["overwrite", self.node(value.value, name)]
        if type(value) is _DeltaSnapshot:
            return ["snapshot", self.node(value.value, name)]
        if type(value) in _AS_TEXT.values():
            tag, text = type(value).__name__.lower(), msgspec.to_builtins(value)
            if str(_from_text(tag, text)) == str(value):
                self.typed.append(self._json(text, None))
                return [tag, self.typed[-1]]
        if isinstance(value, BaseException):  # as LangGraph's serializer does
            return self.node(repr(value))
        # A state that is a model or a dataclass would otherwise hide and repeat its messages.
        fields = getattr(value, "__dict__", {}).items()
        if lists := {k: v for k, v in fields if _are_messages(v) or _is_a_long_json_list(v)}:
            vars(rest := copy(value)).update({key: [] for key in lists})
            if self._loads_unchanged(rest, value):
                return ["object", self._serialized(rest), self._fields(lists)]
        return self._serialized(value)

    def _loads_unchanged(self, rest: Any, whole: Any) -> bool:
        """True if `rest` loads as it is. Its class's code may need the messages that it lacks."""

        def loaded(value: Any) -> Any:
            return deserialize(self._serde, serialize(self._serde, value))

        if isinstance(found := loaded(rest), dict):  # That code failed, or the class is refused.
            return isinstance(loaded(whole), dict)
        with suppress(TypeError, ValueError):  # It has no fields, or holds an array.
            return bool(vars(found) == vars(rest))
        return False

    def _serialized(self, value: Any) -> Node:
        self.serialized.append({"type": SERIALIZED, SERIALIZED: serialize(self._serde, value)})
        return [SERIALIZED, len(self.serialized) - 1]

    def messages(self, value: Sequence[Any]) -> Node:
        return self._list("messages", to_items(self._serde, value))

    def _json(self, value: Any, name: str | None) -> Node:
        if name == self._messages_key and value:
            dicts, plural = (value, "s") if isinstance(value, list) else ([value], "")
            if all(isinstance(each, dict) for each in dicts):
                # Stored as the reducer will make them, so that they are not stored a second time.
                if self._awaits_a_reducer and (found := from_short_forms(dicts)):
                    encoded = to_items(self._serde, found[0])
                    return [*self._list(f"short form{plural}", encoded), found[1]]
                return self._list(f"item{plural}", items.encode_items(dicts))
        if not _has_a_long_list(value):
            return self._value(value)
        if isinstance(value, dict):
            return ["dict", *([self._value(k), self._json(v, None)] for k, v in value.items())]
        return self._members(value, name)

    def _value(self, value: Any) -> int:
        # A copy, as the graph may change the value while the write waits.
        self.values.append(items.decode(_encode({"": value}))[""])
        return len(self.values) - 1

    def _members(self, members: Sequence[Any], name: str | None) -> Node:
        """Packs a long list. Where its items end depends only on what comes before."""
        encoded: list[bytes] = []
        rest: list[Any] = []
        size = 0
        for each in members:
            is_an_item = name == self._messages_key and isinstance(each, dict)
            if is_plain := not is_an_item and is_json(each) and not _has_a_long_list(each):
                rest.append(each)
                size += len(repr(each))
            if rest and (size >= _BYTES_IN_AN_ITEM or not is_plain):
                encoded.append(_encode({"type": LIST_MEMBERS, _MEMBERS: rest}))
                rest, size = [], 0
            if not is_plain:
                encoded += self._member(each, name)
        return [*self._list(_MEMBERS, encoded), self._value(rest)]

    def _member(self, value: Any, name: str | None) -> list[bytes]:
        """Packs one member as a record of its own: an item with its node, and then its items."""
        own = Packer(self._serde, self._messages_key)
        own._awaits_a_reducer = self._awaits_a_reducer
        form = [own.node(value, name), list(map(len, own.lists)), len(own.serialized)]
        first = {"type": LIST_MEMBERS, _MEMBERS: own.values, "form": json.dumps(form)}
        if own.typed:
            first["typed"] = [e if n in own.typed else None for n, e in enumerate(own.values)]
            first[_MEMBERS] = [None if n in own.typed else e for n, e in enumerate(own.values)]
        return [_encode(first), *chain(*own.lists), *map(_encode, own.serialized)]

    def _fields(self, value: Any) -> Node:
        """Packs the input of a graph or a node. Its keys and its calls' ids stay as structure."""
        if isinstance(value, list) and value and all(map(_is_tool_call, value)):
            return ["list", *map(self._fields, value)]
        if not isinstance(value, dict) or not all(isinstance(key, str) for key in value):
            return self.node(value)
        kept = ("id", "name", "type") if _is_tool_call(value) else ("__type",)

        def field(key: str, each: Any) -> Node:
            if key in kept and isinstance(each, str):
                return each
            return self._fields(each) if _is_tool_call(each) else self.node(each, key)

        return [
            "dict",
            *([k if k.isidentifier() else self.node(k), field(k, v)] for k, v in value.items()),
        ]

    def _list(self, tag: str, encoded: list[bytes]) -> Node:
        self.lists.append(encoded)
        return [tag, len(self.lists) - 1]


def _from_text(tag: str, text: str) -> Any:
    """Parses a date or the like. None if a redaction has left a text that is no longer one."""
    with suppress(msgspec.ValidationError):
        return msgspec.convert(text, _AS_TEXT[tag])
    return None


def _are_messages(value: Any) -> bool:
    is_list = isinstance(value, list) or type(value) is tuple
    return is_list and bool(value) and all(map(is_message, value))


def _has_a_long_list(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_has_a_long_list, value.values()))
    if not isinstance(value, list | tuple) or not value:
        return False
    return len(repr(value)) >= _BYTES_IN_AN_ITEM if value[1:] else _has_a_long_list(value[0])


def _is_a_long_json_list(value: Any) -> bool:
    """True only if it comes back as it is, as its class does not get to convert it."""
    is_long = type(value) is list and is_json(value) and _has_a_long_list(value)
    return is_long and items.decode(_encode({"": value}))[""] == value


def _encode(item: dict[str, Any]) -> bytes:
    return items.encode(item, "A value of the graph")


def _is_tool_call(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(t := value.get("type"), str) and t == "tool_call"


def messages_in(node: Node, contents: Callable[[int], Sequence[bytes]]) -> Iterator[bytes]:
    """Yields the items of a list of messages. `contents` gives each of the record's lists."""
    match node:
        case [str(tag), int(index), *_] if tag in _OF_ITEMS:
            yield from contents(index)
        case ["members", index, _]:
            for part in _parts_of_a_list(contents(index)):
                if isinstance(part, _Member):
                    yield from messages_in(part.node, part.contents)
        case ["list" | "overwrite" | "snapshot", *members]:
            for each in members:
                yield from messages_in(each, contents)


def lists_under(node: Node) -> Iterator[int]:
    """Yields the indexes of all the lists that it takes to unpack a node."""
    match node:
        case [str(tag), int(index), *_] if tag in (*_OF_ITEMS, _MEMBERS):
            yield index
        case ["dict", *pairs]:
            for key, each in pairs:
                yield from (*lists_under(key), *lists_under(each))
        case [_, *children]:
            for each in children:
                yield from lists_under(each)


class _Member:
    """The record of one member of a long list. It takes its items from those that follow."""

    def __init__(self, first: dict[str, Any], following: Iterator[bytes]) -> None:
        self.node, lengths, objects = json.loads(first["form"])
        self.contents = [list(islice(following, each)) for each in lengths].__getitem__
        pairs = zip_longest(first[_MEMBERS], first.get("typed", ()))
        values = [plain if typed is None else typed for plain, typed in pairs]
        self.texts = StateContent(
            (), values, None, items.decode_items([*islice(following, objects)])
        )


class Packed:
    """A value as it was read. It is unpacked on the thread that uses it."""

    def __init__(self, record: SavedRecord | _Member, node: Node) -> None:
        self._node, self._texts = node, record.texts
        self._lists = {index: record.contents(index) for index in lists_under(node)}

    def as_stored(self) -> list[object]:
        """Returns the texts of its record, and its items."""
        return [self._texts.details(), *map(items.decode_items, self._lists.values())]

    @property
    def is_destroyed(self) -> bool:
        return self._is_lost(self._node)

    def _is_lost(self, node: Node) -> bool:
        match node:
            case ["serialized", index]:
                return SERIALIZED not in self._texts.serialized[index]
            case [str(tag), index] if tag in _AS_TEXT:
                return _from_text(tag, self._texts.values[index]) is None
        return False

    def _cannot_run(self, argument: Node) -> bool:
        match argument:
            case ["object", rest, _]:
                return self._is_lost(rest)
            case ["dict", *pairs]:
                # `__type` marks a tool call with the state beside it. The call needs its answer.
                is_a_call = any(key == "__type" for key, _ in pairs)
                return not is_a_call and any(self._is_lost(each) for _, each in pairs)
        return self._is_lost(argument)

    def unpack(self, serde: SerializerProtocol) -> Any:
        def value(node: Node) -> Any:
            match node:
                case None | str():
                    return node
                case int():
                    return self._texts.values[node]
                case [str(tag), index, *roles] if tag in _OF_ITEMS:
                    found = items.decode_items(self._lists[index])
                    if tag.startswith("message"):
                        found = [from_item(serde, each) for each in found]
                    elif roles:
                        found = [to_short_form(each, *roles) for each in found]
                    return found if tag.endswith("s") else found[0]
                case ["members", index, rest]:
                    return [*_members_in(serde, self._lists[index]), *(value(rest) or ())]
                case [str(tag), index] if tag in _AS_TEXT:
                    return _from_text(tag, value(index))
                case ["list", *members]:  # Members that are left keep their positions.
                    return [] if all(map(self._is_lost, members)) else list(map(value, members))
                case ["set", *members]:
                    return set(map(value, members))
                case ["flag", flag]:
                    return flag
                case ["dict", *pairs]:
                    left = (pair for pair in pairs if not any(map(self._is_lost, pair)))
                    return _as_dict((_hashable(value(key)), value(each)) for key, each in left)
                case ["send", name, argument, _] if self._cannot_run(argument):
                    # LangGraph skips a Send to an unknown node. Taking it out would give its
                    # position, and so its task's id and writes, to the next one.
                    return Send(f"{name} (its argument was redacted)", None)
                case ["send", name, argument, timeout]:
                    return Send(name, value(argument), timeout=value(timeout))
                case ["interrupt", name, question, schema]:
                    return Interrupt(value(question), name, response_schema=value(schema))
                case ["object", rest, fields]:
                    whole = value(rest)  # or a dict, if the serializer refuses its class
                    whole = {} if whole is None else whole
                    (whole if isinstance(whole, dict) else vars(whole)).update(value(fields))
                    return whole
                case ["overwrite", inner]:
                    return Overwrite(value(inner))
                case ["snapshot", inner]:
                    return _DeltaSnapshot(value(inner))
            text = self._texts.serialized[node[1]].get(SERIALIZED)
            return text and deserialize(serde, text)

        return value(self._node)


def _parts_of_a_list(stored: Iterable[bytes]) -> Iterator[_Member | list[Any]]:
    """Yields each member that is a record of its own, and each stretch of plain members."""
    encoded = iter(stored)
    for item in map(items.decode, encoded):
        yield _Member(item, encoded) if "form" in item else item[_MEMBERS]


def _members_in(serde: SerializerProtocol, stored: Iterable[bytes]) -> Iterator[Any]:
    for part in _parts_of_a_list(stored):
        if isinstance(part, _Member):
            yield Packed(part, part.node).unpack(serde)
        else:
            yield from part


def _as_dict(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """Numbers the keys that a redaction or a mask has made equal, so that no entry is lost."""
    found: dict[Any, Any] = {}
    for key, each in pairs:
        found[numbered(key, len(found)) if isinstance(key, str) and key in found else key] = each
    return found


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, key)) if isinstance(key, list) else key
