import enum
import json
import uuid
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from openai.types.responses import ResponseFunctionToolCall
from pydantic import BaseModel

from support import said
from turnlog import InvalidItemError
from turnlog.format import items as codec


class Role(enum.StrEnum):
    USER = "user"


class Text(str):
    pass


def nested(depth):
    item = {}
    for _ in range(depth - 1):
        item = {"in": item}
    return item


def circular():
    item = {}
    item["self"] = item
    return item


async def test_odd_items_come_back_as_json_gives_them(place, session):
    odd = [
        {},
        {"role": Role.USER, "content": Text("a\0b\ud800")},
        {"n": [float("nan"), float("inf"), -0.0, 10**40], 7: (1, 2)},
        {"z": 1, "a": 2},
        nested(200),
        {"braces in text": "{[" * 500},
    ]
    await session.add_items(odd)
    expected = repr(json.loads(json.dumps(odd)))
    assert repr(await session.get_items()) == expected
    assert repr(await place.open().session("chat").get_items()) == expected


async def test_models_keep_their_defaults_and_gain_no_nulls(session):
    class Message(BaseModel):
        role: str = "user"
        content: str
        name: str | None = None
        status: str | None = None

    call = {"type": "function_call", "name": "f", "arguments": "{}", "call_id": "1"}
    await session.add_items([Message(content="hi", status=None), ResponseFunctionToolCall(**call)])
    assert await session.get_items() == [{"role": "user", "content": "hi", "status": None}, call]


async def test_stored_items_share_nothing_with_the_caller(session):
    item = {"content": ["a"]}
    await session.add_items([item])
    item["content"].append("changed after the write")
    (await session.get_items())[0]["content"].append("changed after the read")
    assert await session.get_items() == [{"content": ["a"]}]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ("secret", "is a str, not a JSON object"),
        (None, "is a NoneType, not a JSON object"),
        ([{"a": "secret"}], "is a list, not a JSON object"),
        ({"a": b"secret"}, "type bytes"),
        ({"a": {"secret"}}, "type set"),
        ({"a": datetime.now(UTC)}, "type datetime"),
        ({"a": Decimal(1)}, "type Decimal"),
        ({"a": uuid.uuid4()}, "type UUID"),
        ({("secret",): 1}, "keys must be"),
        (circular(), "Circular"),
        (nested(201), "limit of 200"),
        (nested(5000), "limit of 200"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_one_bad_item_refuses_the_whole_batch(session, bad, message):
    with pytest.raises(InvalidItemError, match=rf"items\[1\] .*{message}") as raised:
        await session.add_items([*said("fine"), bad])
    assert "secret" not in str(raised.value)
    assert await session.version() == 0


@pytest.mark.parametrize("items", [{"role": "user"}, {}, "hello", "", b"x", None, 5])
async def test_items_must_be_a_list(session, items):
    with pytest.raises(InvalidItemError, match="must be a list"):
        await session.add_items(items)


def test_the_largest_item_is_read_back_and_a_larger_one_is_refused(place, session):
    largest = {"a": "x" * (64 * 2**20 - len('{"a":""}'))}
    with pytest.raises(InvalidItemError, match="limit of 64 MiB"):
        session.sync.add_items([{"a": largest["a"] + "x"}])
    with pytest.raises(InvalidItemError, match="at most 256 MiB"):
        session.sync.add_items([largest] * 4 + [{}])
    session.sync.add_items([largest])
    assert place.open().session("chat").sync.get_items() == [largest]


async def test_a_call_with_too_many_items_is_refused(session, monkeypatch):
    monkeypatch.setattr(codec, "MAX_CALL_ITEMS", 3)
    await session.add_items([{}] * 3)
    with pytest.raises(InvalidItemError, match="3 items"):
        await session.add_items([{}] * 4)


async def test_a_large_batch_keeps_its_order(place, session):
    await session.add_items(item for item in said(*range(3000)))
    assert await place.open().session("chat").get_items() == said(*range(3000))
