"""Gives objects their types back, after a redaction or a mask has made them invalid.

LangGraph then loads a dataclass as a dict. It builds a Pydantic model without validation, which
leaves each nested model as a dict.
"""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import msgspec
from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError

from turnlog.items.serialized import DATACLASS


def with_dataclasses(value: Any, data: bytes) -> Any:
    """Builds each dataclass in MessagePack `data` that was loaded into `value` as a dict."""
    if not _holds_a_dict(value):  # This spares decoding `data` a second time.
        return value
    try:
        return _rebuilt(value, msgspec.msgpack.decode(data))
    except (AttributeError, TypeError, msgspec.MsgspecError):  # It stays as LangGraph loaded it.
        return value


def _holds_a_dict(value: Any) -> bool:
    """True if there is a dict in any place that `_rebuilt` would look at."""
    if is_dataclass(value) and not isinstance(value, type):
        return any(_holds_a_dict(getattr(value, each.name, None)) for each in fields(value))
    return isinstance(value, dict) or (isinstance(value, list) and any(map(_holds_a_dict, value)))


def _rebuilt(value: Any, written: Any) -> Any:
    if isinstance(written, list) and isinstance(value, list) and len(written) == len(value):
        value[:] = map(_rebuilt, value, written)
    elif isinstance(written, dict) and isinstance(value, dict):
        value |= {key: _rebuilt(value[key], written[key]) for key in written.keys() & value.keys()}
    elif isinstance(written, msgspec.msgpack.Ext) and written.code == DATACLASS:
        module, name, given = msgspec.msgpack.decode(written.data)
        # Nothing is imported and none of the class's code runs, so no allowlist is got round.
        cls = getattr(sys.modules.get(module), name, None)
        if (
            isinstance(cls, type)
            and is_dataclass(cls)
            and {f.name for f in fields(cls)} == {*given}
        ):
            found = value if isinstance(value, dict) else {k: getattr(value, k) for k in given}
            value = object.__new__(cls) if isinstance(value, dict) else value
            for key, each in _rebuilt(found, given).items():
                object.__setattr__(value, key, each)
    return value


def mend(value: Any) -> None:
    """Mends the models in a value that was just loaded, in place."""
    if isinstance(value, BaseModel):
        for name, field in type(value).model_fields.items():
            if _lacks_models(field.annotation, vars(value).get(name)):
                vars(value)[name] = _as_declared(field.annotation, vars(value)[name])
    if isinstance(value, BaseModel) or (is_dataclass(value) and hasattr(value, "__dict__")):
        value = vars(value)
    members = value.values() if isinstance(value, dict) else value
    for each in members if isinstance(value, dict | list | tuple) else ():
        mend(each)


def _lacks_models(annotation: Any, value: Any) -> bool:
    """True if a dict stands where only a model is declared."""
    if isinstance(value, list | tuple) and (member := _member(annotation, Sequence)):
        return any(_lacks_models(member, each) for each in value)
    if isinstance(value, dict) and (member := _member(annotation, Mapping)):
        return any(_lacks_models(member, each) for each in value.values())
    return isinstance(value, dict) and bool(_models(annotation))


def _as_declared(annotation: Any, value: Any) -> Any:
    with suppress(ValidationError, PydanticUserError):
        return TypeAdapter(annotation).validate_python(value)
    if isinstance(value, list | tuple) and (member := _member(annotation, Sequence)):
        return type(value)(_as_declared(member, each) for each in value)
    if isinstance(value, dict) and (member := _member(annotation, Mapping)):
        return {key: _as_declared(member, each) for key, each in value.items()}
    if isinstance(value, dict) and (models := _models(annotation)):
        nearest = max(models, key=lambda model: len(model.model_fields.keys() & value.keys()))
        return nearest.model_construct(**value)
    return value


def _choices(annotation: Any) -> list[Any]:
    """Returns the types that a union or an annotated type stands for."""
    is_plain = get_origin(annotation) not in (Union, UnionType, Annotated)
    return [annotation] if is_plain else [c for e in get_args(annotation) for c in _choices(e)]


def _is_a(annotation: Any, kind: type) -> bool:
    cls = get_origin(annotation) or annotation
    return isinstance(cls, type) and issubclass(cls, kind)


def _models(annotation: Any) -> list[type[BaseModel]]:
    choices = _choices(annotation)
    if any(each is Any or _is_a(each, Mapping) for each in choices):
        return []
    return [each for each in choices if _is_a(each, BaseModel)]


def _member(annotation: Any, container: type) -> Any:
    """Returns the declared type of a container's members or of a dict's values, or None."""
    found = (each for each in _choices(annotation) if get_args(each) and _is_a(each, container))
    arguments = get_args(next(found, None))
    return arguments[-1 if container is Mapping else 0] if arguments else None
