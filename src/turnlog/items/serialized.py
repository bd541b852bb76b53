"""Edits the text in a value that LangGraph's serializer wrote, without loading any class.

The serializer writes MessagePack. An object is an extension that holds its class's module and
name, its arguments, and perhaps the name of a method.
"""

from base64 import b64decode, b64encode
from collections.abc import Callable
from datetime import date, time
from typing import Any, NamedTuple
from uuid import UUID

import msgspec

from turnlog.items.langchain import MESSAGE_TYPES
from turnlog.items.text import Edit, renamed

_OF_ONE_VALUE, DATACLASS, _MODELS = 0, 2, (4, 5)  # The last are of Pydantic 1 and 2.
_OBJECTS, _SNAPSHOT = range(6), 7
_LINKS = "type", "id", "tool_call_id", "status"
# By a dict's `type`, a key that tells LangChain's dict from a user's, and the keys whose values
# LangChain needs as they are.
_KEPT: dict[object, tuple[str, tuple[str, ...]]] = {
    **dict.fromkeys(MESSAGE_TYPES, ("additional_kwargs", _LINKS)),
    "tool_call": ("args", (*_LINKS, "name")),
    "Document": ("page_content", ("type",)),
}


class _Typed(NamedTuple):
    """A class that would not load with a piece cut out of its argument."""

    shown: Callable[[Any], object]
    stand_in: Any


_TYPED = {
    "uuid.UUID": _Typed(UUID, "0" * 32),
    "decimal.Decimal": _Typed(str, "0"),
    "datetime.date": _Typed(lambda parts: date(*parts), [1970, 1, 1]),
    "datetime.datetime": _Typed(str, "1970-01-01T00:00:00+00:00"),
    "datetime.time": _Typed(lambda parts: time(parts["hour"], parts["minute"]), {}),
    **{f"ipaddress.IPv4{k}": _Typed(str, "0.0.0.0") for k in ("Address", "Interface", "Network")},
    **{f"ipaddress.IPv6{k}": _Typed(str, "::") for k in ("Address", "Interface", "Network")},
}
_MALFORMED = (
    TypeError,
    ValueError,
    LookupError,
    AttributeError,
    RecursionError,
    msgspec.MsgspecError,
)
_WITHOUT_TEXT = "datetime.timedelta", "datetime.timezone", "zoneinfo.ZoneInfo"


class Editor:
    """Edits serialized values. `text` is for strings, and `typed` for dates, ids and the like.

    `field` is for a key that may name a field: inside a model, nested models are written as dicts.
    """

    def __init__(self, text: Edit, typed: Edit, field: Edit) -> None:
        self._text, self._typed, self._field = text, typed, field
        self._models_entered = 0
        self.has_read_all = True

    def edited(self, stored: str) -> str:
        """`stored` is a format's name, a colon and base64. It is returned if nothing changes."""
        name, _, encoded = stored.rpartition(":")
        try:
            data = b64decode(encoded)
        except ValueError:
            data = None
        if data is None or not is_known_format(stored):
            self.has_read_all = False
            return stored
        new = self._packed(data, self._value) if name == "msgpack" else self._value(data)
        return stored if new == data else f"{name}:{b64encode(new).decode()}"

    def _packed(self, data: bytes, edit: Callable[[Any], Any]) -> bytes:
        try:
            value = msgspec.msgpack.decode(data)
            new = _encode(edit(value))
        except _MALFORMED:
            self.has_read_all = False
            return data
        return data if new in (data, _encode(value)) else new

    def _value(self, value: Any) -> Any:
        match value:
            case None | bool():
                return value
            case str():
                return self._text(value)
            case int() | float():  # A program goes on from the value, so a number stays one.
                return value if self._text(str(value)) == str(value) else type(value)()
            case list() | tuple():
                return type(value)(map(self._value, value))
            case dict():
                return self._dict(value, has_fields=False)
            case bytes():
                try:
                    text = value.decode()
                except UnicodeDecodeError:
                    text = "\0"
                if "\0" not in text:
                    return self._text(text).encode(errors="replace")
            case msgspec.msgpack.Ext(code=code) if code in (*_OBJECTS, _SNAPSHOT):
                edit = self._value if code == _SNAPSHOT else lambda parts: self._object(code, parts)
                return msgspec.msgpack.Ext(code, self._packed(bytes(value.data), edit))
        self.has_read_all = False
        return value

    def _dict(self, value: dict[Any, Any], has_fields: bool) -> dict[Any, Any]:
        mark, kept = _KEPT.get(str(value.get("type")), ("", ()))
        kept = kept if mark in value else ()
        edited: dict[Any, Any] = {}
        for key, each in value.items():
            if not isinstance(key, str):
                name = self._value(key)
            elif (has_fields or kept) and key.isidentifier():
                name = key
            else:
                may_be_a_field = self._models_entered and key.isidentifier() and key.islower()
                name = renamed(key, self._field if may_be_a_field else self._text, value, edited)
            if name is not None or key is None:
                edited[name] = each if key in kept else self._value(each)
        return edited

    def _object(self, code: int, parts: Any) -> Any:
        match parts:
            case [str(module), str(name), given, *method]:
                return [module, name, self._arguments(code, f"{module}.{name}", given), *method]
        self.has_read_all = False
        return parts

    def _arguments(self, code: int, cls: str, given: Any) -> Any:
        if cls in _WITHOUT_TEXT:
            return given
        if cls.startswith("pathlib."):
            path = "/".join(given).replace("//", "/", 1)
            return given if (edited := self._text(path)) == path else [edited]
        if typed := _TYPED.get(cls):
            shown = str(typed.shown(given)) if given else ""
            return given if self._typed(shown) == shown else typed.stand_in
        if code == _OF_ONE_VALUE and isinstance(given, str) and "Secret" not in cls:
            return self._field(given)  # an enum's member, which is lost with any change
        if code in (DATACLASS, *_MODELS) and isinstance(given, dict):
            self._models_entered += code in _MODELS
            fields = self._dict(given, has_fields=True)
            self._models_entered -= code in _MODELS
            return fields
        return self._value(given)


def is_known_format(stored: str) -> bool:
    return stored.startswith(("msgpack:", "bytes:", "bytearray:"))


def texts_in(stored: str) -> tuple[list[str], bool]:
    """Returns the texts of a serialized value in order, and whether all of it could be read."""
    found: list[str] = []

    def note(text: str) -> str:
        found.append(text)
        return text

    (editor := Editor(note, note, note)).edited(stored)
    return found, editor.has_read_all


_encode = msgspec.msgpack.encode
