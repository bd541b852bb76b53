"""Each family's items come apart into the same kinds of parts."""

import json

import pytest

from turnlog.items import turns
from turnlog.items.catalogue import parts
from turnlog.items.display import is_internal, speaker_and_text

USE = {"type": "tool_use", "id": "1", "name": "f", "input": {"city": "Leeds"}}
RESULT = {"type": "tool_result", "tool_use_id": "1", "content": "Rain"}
OUTPUT = {"type": "function_call_output", "call_id": "1", "output": "Rain"}
CALL = {"type": "function_call", "call_id": "1", "name": "f", "arguments": '{"city": "Leeds"}'}
PAIRS = {
    "Responses": (CALL, OUTPUT),
    "Chat Completions": (
        {"role": "assistant", "tool_calls": [{"id": "1", "function": CALL}]},
        {"role": "tool", "tool_call_id": "1", "content": "Rain"},
    ),
    "Anthropic": ({"role": "assistant", "content": [USE]}, {"role": "user", "content": [RESULT]}),
    "LangChain": (
        {
            "type": "ai",
            "content": [USE],
            "tool_calls": [{"id": "1", "name": "f", "args": USE["input"]}],
        },
        {"type": "tool", "tool_call_id": "1", "content": "Rain"},
    ),
}


@pytest.mark.parametrize(("call", "result"), PAIRS.values(), ids=PAIRS)
def test_a_call_and_its_result_read_alike_in_every_family(call, result):
    assert (turns.calls_made(call), turns.calls_answered(result)) == (["1"], ["1"])
    assert speaker_and_text(call)[1] == 'f({"city": "Leeds"})'
    assert speaker_and_text(result)[1] == "Rain"
    assert not turns.starts_turn(result)


def test_a_tool_that_the_provider_ran_waits_for_nothing():
    item = {"type": "mcp_call", "id": "1", "name": "f", "arguments": "{}", "output": "Rain"}
    assert [part.kind for part in parts(item)] == ["call", "result"]
    assert (turns.calls_made(item), turns.has_result(item)) == ([], False)


@pytest.mark.parametrize(
    "block",
    [
        USE | {"input": {"type": "image", "caption": "Smith"}},
        RESULT | {"content": [{"type": "text", "text": "a", "citations": [{"title": "Smith"}]}]},
        {"type": "thinking", "thinking": "a", "note": "Smith"},
        {"type": "reasoning", "reasoning": "Smith", "summary": [{"type": "text", "text": "a"}]},
        {"type": "web_search_call", "action": {"query": "a"}, "results": [{"title": "Smith"}]},
        {"type": "image_generation_call", "result": "Ann Smith"},
        {"functionCall": {"name": "f", "args": {}}, "thought": "Smith"},
        {"type": "newer", "words": "Smith"},
    ],
    ids=json.dumps,
)
def test_the_text_by_which_copies_are_known_drops_no_content(block):
    listed = [{"id": "1", "name": "f", "args": {}}]
    for item in ({"role": "assistant"}, {"type": "ai", "tool_calls": listed}):
        assert "Smith" in speaker_and_text(item | {"content": [block]})[1]


@pytest.mark.parametrize(
    "item", [CALL, OUTPUT, {"type": "reasoning", "summary": []}, {"role": "user", "content": "a"}]
)
def test_what_an_sdk_adds_to_an_item_does_not_change_its_text(item):
    added = {"id": "x", "status": "completed", "provider_data": {"model": "m"}}
    assert speaker_and_text(item | added) == speaker_and_text(item)


def test_instructions_and_tool_definitions_are_internal():
    internal = [
        {"role": "system", "content": "a"},
        {"role": "developer", "content": [RESULT]},
        {"type": "system", "content": "a"},
        {"type": "mcp_list_tools", "tools": []},
        {"type": "tool_search_output", "call_id": "1", "tools": []},
        {"type": "additional_tools", "tools": []},
    ]
    assert all(part.is_internal for item in internal for part in parts(item))
    assert not any(is_internal(item) for pair in PAIRS.values() for item in pair)


def test_the_result_of_a_tool_that_failed_is_an_error():
    failed = [
        OUTPUT | {"output": "An error occurred while running the tool. Please try again."},
        {"role": "user", "content": [RESULT | {"is_error": True}]},
        {"role": "assistant", "content": [RESULT | {"content": {"type": "tool_result_error"}}]},
        {"type": "tool", "tool_call_id": "1", "content": "a", "status": "error"},
        {"type": "mcp_call", "name": "f", "arguments": "{}", "error": "It is down."},
    ]
    assert [parts(item)[-1].is_error for item in failed] == [True] * len(failed)
    assert not any(part.is_error for _, result in PAIRS.values() for part in parts(result))
