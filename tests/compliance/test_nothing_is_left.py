import json
from random import Random
from typing import get_args

import pytest
from openai.types.chat import ChatCompletionMessageParam
from openai.types.responses import ResponseInputItemParam

from support.typed_items import MARKER, build

ODD_ITEMS = [
    {"type": "error", "message": "failed", "detail": f"{MARKER} was refused"},
    {"type": "function_call_output", "call_id": "call_1", "output": "", "status": MARKER},
    {"type": "web_search_call", "id": "ws_1", MARKER: True},
    {"role": MARKER, "content": "hello"},
]


@pytest.mark.parametrize("whole_items", [False, True])
def test_what_search_finds_is_destroyed_in_every_kind_of_item(store, session, whole_items):
    kinds = get_args(ResponseInputItemParam) + get_args(ChatCompletionMessageParam)
    items = [build(kind, Random(1)) for kind in kinds] + ODD_ITEMS
    marked = [index for index, item in enumerate(items) if "Smith" in json.dumps(item)]
    session.sync.add_items(items)
    assert [match.id for match in store.search(MARKER)] == marked

    if whole_items:
        for item_id in marked:
            session.sync.redact_item(item_id)
    else:
        session.sync.redact(MARKER)

    left = session.sync.get_items(at=1)
    assert "Smith" not in json.dumps(left)
    assert list(store.search(MARKER)) == []
    assert [item.get("call_id") for item in left] == [item.get("call_id") for item in items]
    assert store.verify()
