"""LangChain's messages as items, and whatever JSON cannot hold as LangGraph serializes it."""

import marshal
from base64 import b64decode, b64encode
from collections.abc import Sequence
from enum import Enum
from operator import eq
from typing import Any

import msgspec
from langchain_core import messages as lc
from langgraph.checkpoint.serde.base import SerializerProtocol

from turnlog.adapters.langgraph.models import mend, with_dataclasses
from turnlog.errors import InvalidItemError
from turnlog.format import items
from turnlog.items.shapes import SERIALIZED

# Each class comes before those that it derives from.
_CLASSES: dict[str, type[lc.BaseMessage]] = {
    each.model_fields["type"].default: each
    for each in (
        lc.AIMessageChunk,
        lc.ChatMessageChunk,
        lc.FunctionMessageChunk,
        lc.HumanMessageChunk,
        lc.SystemMessageChunk,
        lc.ToolMessageChunk,
        lc.AIMessage,
        lc.ChatMessage,
        lc.FunctionMessage,
        lc.HumanMessage,
        lc.RemoveMessage,
        lc.SystemMessage,
        lc.ToolMessage,
    )
}
_FIELDS = {cls: frozenset(cls.model_fields) for cls in _CLASSES.values()}
_TYPES = {"user": "human", "assistant": "ai", "human": "human", "ai": "ai", "system": "system"}
_SCALARS = frozenset([str, int, float, bool, type(None)])
_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder().decode


def is_message(value: Any) -> bool:
    """True for a LangChain message. It goes by the class, as Pydantic makes `isinstance` slow."""
    return not _FIELDS.keys().isdisjoint(type(value).__mro__)


def is_json(value: Any) -> bool:
    """True if JSON holds the value. A tuple counts, as LangGraph too gives it back as a list."""
    if type(value) in _SCALARS:
        return True
    if isinstance(value, dict):
        return all(type(key) is str and is_json(each) for key, each in value.items())
    if isinstance(value, list) or type(value) is tuple:
        return all(map(is_json, value))
    return isinstance(value, str) and not isinstance(value, Enum)


def serialize(serde: SerializerProtocol, value: Any) -> str:
    name, data = serde.dumps_typed(value)
    if name.startswith("pickle"):
        raise InvalidItemError(
            f"A value of type {type(value).__name__} could only be pickled, which Turnlog never "
            "does. Nothing was stored; convert that value first."
        )
    return f"{name}:{b64encode(data).decode()}"


def deserialize(serde: SerializerProtocol, text: str) -> Any:
    name, _, data = text.rpartition(":")
    value = serde.loads_typed((name, packed := b64decode(data)))
    mend(value := with_dataclasses(value, packed) if name == "msgpack" else value)
    return value


def to_items(serde: SerializerProtocol, messages: Sequence[lc.BaseMessage]) -> list[bytes]:
    """Encodes messages as items. It tries them all at once, as every checkpoint has them all."""
    return _if_plain(messages) or [
        (_if_plain([each]) or [items.encode(_split(serde, each), "A message")])[0]
        for each in messages
    ]


def _if_plain(messages: Sequence[lc.BaseMessage]) -> list[bytes]:
    """Encodes the messages if JSON gives each of them back as it is, and otherwise none."""
    if not all(map(_is_standard, messages)):
        return []
    fields = [each.__dict__ for each in messages]
    try:
        marshal.dumps(fields, 2)  # only to refuse an enum, which can equal its value in JSON
        encoded = list(map(_encode, fields))
        return encoded if all(map(eq, map(_decode, encoded), fields)) else []
    except (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError):
        return []


def _is_standard(message: lc.BaseMessage) -> bool:
    return type(message) in _FIELDS and not message.__pydantic_extra__


def _split(serde: SerializerProtocol, message: lc.BaseMessage) -> dict[str, Any]:
    """Returns an item with the fields that JSON holds, and the class and the rest serialized."""
    fields = message.__dict__ | (message.__pydantic_extra__ or {})
    item = {key: each for key, each in fields.items() if is_json(each) and key != SERIALIZED}
    if _is_standard(message) and len(item) == len(fields):
        return item
    item["type"] = next(name for name, each in _CLASSES.items() if isinstance(message, each))
    emptied: dict[str, Any] = {
        key: type(each)() if isinstance(each, dict | list) else ""
        for key, each in item.items()
        if key not in ("type", "status") and isinstance(each, str | dict | list)
    }
    return item | {SERIALIZED: serialize(serde, message.model_copy(update=emptied))}


def from_item(serde: SerializerProtocol, item: dict[str, Any]) -> lc.BaseMessage:
    """Builds a message with no validation, which would change it or refuse a redacted one."""
    cls = _CLASSES[item["type"]]
    if SERIALIZED in item:
        rest = deserialize(serde, item.pop(SERIALIZED))
        if isinstance(rest, lc.BaseMessage):  # A serializer that refuses its class gives a dict.
            cls, item["type"] = type(rest), rest.type
        item = dict(rest) | item
    elif item.keys() == _FIELDS[cls]:
        # Pydantic's way to restore a model's state is many times faster than `model_construct`.
        message = cls.__new__(cls)
        state = {"__dict__": item, "__pydantic_fields_set__": set(item)}
        message.__setstate__(state | {"__pydantic_extra__": {}, "__pydantic_private__": None})
        return message
    return cls.model_construct(**{"content": "", **item})


def from_short_forms(
    dicts: list[dict[str, Any]],
) -> tuple[list[lc.BaseMessage], dict[str, str]] | None:
    """Returns the messages that these stand for, and the role that they give each type.

    None unless each has just a role, a text and an id, so that `to_short_form` gives it back.
    """
    messages, roles = [], dict[str, str]()
    for each in dicts:
        kind = _TYPES.get(str(each.get("role")))
        if not kind or each.keys() != {"role", "content", "id"}:
            return None
        is_text = isinstance(each["content"], str) and isinstance(each["id"], str) and each["id"]
        if not is_text or roles.setdefault(kind, each["role"]) != each["role"]:
            return None
        messages.append(_CLASSES[kind](content=each["content"], id=each["id"]))
    return messages, roles


def to_short_form(item: dict[str, Any], roles: dict[str, str]) -> dict[str, Any]:
    return {"role": roles[item["type"]], "content": item.get("content"), "id": item["id"]}
