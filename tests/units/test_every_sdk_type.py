"""Items come from the `openai` package's own types, so a type that it adds is tried at once."""

import json
import re
from random import Random
from typing import get_args

import pytest
from openai.types.chat import ChatCompletionMessageParam
from openai.types.responses import ResponseInputItemParam

from support.typed_items import CIPHERTEXT, MARKER, build, objects, validate
from turnlog.items import Redactor, blank, first_match
from turnlog.items.matcher import matcher_for

APIS = ResponseInputItemParam, ChatCompletionMessageParam
KINDS = [kind for api in APIS for kind in get_args(api)]
LABELS = {"type", "role", "status", "detail", "phase", "button"}
SMITH = re.compile(MARKER)
pytestmark = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)


def examples(kind):
    for seed in range(30):
        validate(kind, item := build(kind, Random(seed)))
        yield item


def ties(item):
    """What makes the item what it is, and pairs it with another."""
    keys = "type", "role", "id", "call_id", "tool_call_id", "approval_request_id", "server_label"
    calls = [(call["id"], call[call["type"]]["name"]) for call in item.get("tool_calls", [])]
    tool = item.get("name") if item.get("name") == "link_1" else None
    return [item.get(key) for key in keys], tool, calls


def check_still_valid(kind, item, left):
    validate(kind, left)
    assert ties(left) == ties(item)
    for each in objects(left):
        if isinstance(each.get("arguments"), str):
            json.loads(each["arguments"])


def test_blanking_leaves_no_content_and_a_valid_item(kind):
    for item in examples(kind):
        left = blank(item, "[redacted]")
        assert "Smith" not in json.dumps(left)
        assert CIPHERTEXT not in json.dumps(left)
        assert blank(left, "[redacted]") == left
        if item.get("type") == "compaction":
            assert left == {"role": "assistant", "content": "[redacted]"}
        else:  # A list of parts may become a string, which is another member of the union.
            check_still_valid(next(api for api in APIS if kind in get_args(api)), item, left)


def test_redaction_removes_what_search_finds_and_leaves_a_valid_item(kind):
    redactor = Redactor(matcher_for(SMITH), "[redacted]")
    for item in examples(kind):
        left = redactor.item(item)
        assert (
            bool(first_match(matcher_for(SMITH), item))
            == ("Smith" in json.dumps(item))
            == (left != item)
        )
        assert "Smith" not in json.dumps(left)
        assert first_match(matcher_for(SMITH), left) is None
        assert redactor.item(left) == left
        check_still_valid(kind, item, left)


def test_a_pattern_that_matches_every_word_spares_the_structure(kind):
    redactor = Redactor(matcher_for(re.compile("[A-Za-z0-9]+")), "#")
    for item in examples(kind):
        check_still_valid(kind, item, redactor.item(item))


def test_text_in_the_place_of_structure_is_content(kind):
    for seed, item in enumerate(examples(kind)):
        random = Random(seed)
        holder = random.choice(list(objects(item)))
        key = random.choice(sorted(LABELS | {*holder}))
        if key in LABELS:
            holder[key] = "alice_jones"
        else:
            holder[key] = random.choice([{"alice_jones": 1}, [["alice_jones"]]])
        pattern = re.compile("alice_jones")
        assert first_match(matcher_for(pattern), item)
        assert "jones" not in json.dumps(
            [Redactor(matcher_for(pattern), "#").item(item), blank(item, "#")]
        )
