"""Items made from an SDK's own TypedDicts, with a marker wherever an application's text can go."""

import json
import types
from collections import abc
from functools import cache, reduce
from operator import or_
from typing import Annotated, Literal, Required, Union, get_args, get_origin

from pydantic import TypeAdapter
from typing_extensions import TypedDict, get_type_hints, is_typeddict

MARKER = "Zoë_Smith"
# What ties items together, and what cannot be read. These are the only strings without a marker.
LINKS = {
    *("id", "call_id", "tool_call_id", "approval_request_id", "caller_id", "container_id"),
    *("server_label", "namespace", "tool_names", "allowed_tools", "vector_store_ids"),
    *("skill_id", "container"),
}
UNREADABLE = {"encrypted_content", "fingerprint"}
PROVIDERS_ID = "msg_" + "0a" * 24
CIPHERTEXT = "gAAAAB4111-x_y=="


@cache
def fields(kind):
    return get_type_hints(kind, include_extras=True)


def build(kind, random, key=None, owner=None):
    """A random value of the type `kind`, for the field `key` of the TypedDict `owner`."""
    origin, members = get_origin(kind), get_args(kind)
    if is_typeddict(kind):
        return {
            name: build(each, random, name, kind)
            for name, each in fields(kind).items()
            if get_origin(each) is Required or random.random() < 0.8
        }
    if origin in (Required, Annotated):
        return build(members[0], random, key, owner)
    if origin in (Union, types.UnionType):
        return build(random.choice(members), random, key, owner)
    if origin is Literal:
        return random.choice(members)
    if origin is dict or kind is object:
        return {f"{MARKER} key": MARKER, "type": MARKER, "id": MARKER, "status": MARKER}
    if origin is not None and issubclass(origin, abc.Iterable):
        return [build(members[0], random, key, owner) for _ in range(random.randint(1, 3))]
    if kind is str:
        return _string(key, owner, random)
    return {int: 41, float: 0.5, bool: True, types.NoneType: None}[kind]


def _string(key, owner, random):
    is_a_persons = "role" in fields(owner) and "Function" not in owner.__name__
    names_no_tool = is_a_persons or "Skill" in owner.__name__ or "Secret" in owner.__name__
    if key == "id":
        return PROVIDERS_ID
    if key in LINKS or (key == "name" and not names_no_tool):
        return "link_1"
    if key in UNREADABLE:
        return CIPHERTEXT
    if key == "arguments":
        return json.dumps({MARKER: [MARKER]})
    return random.choice([MARKER, f"To {MARKER}, hello", json.dumps({"to": MARKER})])


def objects(value):
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for each in value:
            yield from objects(each)


def validate(kind, item):
    """pydantic checks an `Iterable` lazily, so a union of them takes its first member on trust.

    Here each is turned into a list first.
    """
    _adapter(kind).validate_python(item, strict=True)


@cache
def _adapter(kind):
    return TypeAdapter(_eager(kind))


@cache
def _eager(kind):
    origin, members = get_origin(kind), get_args(kind)
    if is_typeddict(kind):
        eager = {name: _eager(each) for name, each in fields(kind).items()}
        return TypedDict(kind.__name__, eager, total=False)
    if origin is Required:
        return Required[_eager(members[0])]
    if origin is Annotated:
        return _eager(members[0])
    if origin in (Union, types.UnionType):
        return reduce(or_, map(_eager, members))
    if origin not in (None, Literal, dict) and issubclass(origin, abc.Iterable):
        return list[_eager(members[0])]
    return kind
