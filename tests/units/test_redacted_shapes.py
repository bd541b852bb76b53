import copy
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types.chat import ChatCompletionMessageParam
from openai.types.responses import ResponseInputItemParam
from pydantic import TypeAdapter

from support.strategies import json_values
from support.typed_items import objects
from turnlog.items import Redactor, blank, first_match
from turnlog.items.matcher import matcher_for

IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,4111", "detail": "low"}
CITATION = {"type": "url_citation", "url": "u", "title": "4111", "start_index": 1, "end_index": 2}
TEXT = {"type": "output_text", "text": "4111", "annotations": [CITATION], "logprobs": []}
IDS = {"id": "id_1", "call_id": "call_1", "status": "completed"}
CHAT_CALL = {"id": "call_1", "type": "function", "function": {"name": "f1", "arguments": "[4111]"}}
ITEMS = [
    {"role": "user", "content": "4111"},
    {"role": "user", "content": [{**IMAGE, "image_url": "https://example.com/4111.png"}]},
    {"type": "message", "role": "assistant", "id": "m1", "status": "completed", "content": [TEXT]},
    {"type": "function_call", "name": "f1", "arguments": '{"card": 4111}', **IDS},
    {"type": "function_call_output", "output": [{"type": "input_text", "text": "4111"}], **IDS},
    {"type": "custom_tool_call", "name": "f1", "input": "4111", "call_id": "call_1"},
    {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "4111"}]},
    {"type": "mcp_call", "id": "m1", "name": "f1", "server_label": "s1", "arguments": '["4111"]'},
    {
        "type": "web_search_call",
        "action": {"type": "search", "query": "4111"},
        "id": "w1",
        "status": "completed",
    },
    {
        "type": "computer_call",
        "action": {"type": "type", "text": "4111"},
        "pending_safety_checks": [],
        **IDS,
    },
    {"type": "shell_call", "action": {"commands": ["echo 4111"]}, **IDS},
    {"role": "assistant", "content": None, "tool_calls": [CHAT_CALL]},
    {"role": "tool", "tool_call_id": "call_1", "content": "4111"},
]
API = TypeAdapter(ResponseInputItemParam | ChatCompletionMessageParam)


def matched(found):
    return found.text[found.start : found.stop]


def redacted(item, pattern):
    return Redactor(matcher_for(pattern), "[redacted]").item(item)


def links(item):
    return re.findall(r'"(?:type|role|id|call_id|tool_call_id|name)": "\w+1"', json.dumps(item))


@pytest.mark.parametrize("item", ITEMS, ids=lambda item: item.get("type") or item["role"])
def test_what_is_left_is_an_item_that_the_api_accepts(item):
    API.validate_python(item)
    for left in (redacted(item, re.compile(r"\d+")), blank(item, "[redacted]")):
        API.validate_python(left)
        assert "4111" not in json.dumps(left)
        assert sorted(links(left)) == sorted(links(item))
        for holder in (left, *(call["function"] for call in left.get("tool_calls", []))):
            json.loads(holder.get("arguments", "{}"))


@pytest.mark.parametrize(
    ("arguments", "pattern", "expected"),
    [
        ('{ "a":"x 4111" }', "4111", '{ "a":"x [redacted]" }'),
        ('{"a": 4111}', "4111", '{"a": "[redacted]"}'),
        ('{"a": "Zo\\u00eb"}', "Zoë", '{"a": "[redacted]"}'),
        ('{"a": "{\\"b\\": \\"x\\\\\\"y\\"}"}', 'x"y', '{"a": "{\\"b\\": \\"[redacted]\\"}"}'),
        ('{"a": "b"}', '"a": "b"', '{"redacted": "{[redacted]}"}'),
        ('{"a": "line\\nbreak"}', "nbreak", '{"redacted": "{\\"a\\": \\"line\\\\[redacted]\\"}"}'),
    ],
)
def test_arguments_stay_json(arguments, pattern, expected):
    assert (
        redacted({"type": "function_call", "arguments": arguments}, pattern)["arguments"]
        == expected
    )


def test_image_data_is_not_text_and_log_probabilities_are():
    message = {"role": "user", "content": [IMAGE, {**TEXT, "logprobs": [{"token": "41"}]}]}
    image, text = redacted(message, "4111")["content"]
    assert (image, text["logprobs"]) == (IMAGE, [])


def test_a_persons_name_and_an_applications_own_fields_are_content():
    item = {"role": "user", "name": "Smith", "customer": {"id": "Smith", "type": "Smith"}}
    assert "Smith" not in json.dumps(redacted(item, "Smith"))


@pytest.mark.parametrize(
    "action",
    [
        {"type": "click", "button": "left", "x": 1000, "y": 1000},
        {"type": "scroll", "x": 1, "y": 1, "scroll_x": 1000, "scroll_y": 1000},
        {"type": "drag", "path": [{"x": 1000, "y": 1000}]},
    ],
)
def test_the_apis_own_numbers_stay_numbers(action):
    item = {"type": "computer_call", "action": action, "pending_safety_checks": [], **IDS}
    assert redacted(item, re.compile(r"\d{4}")) == item
    API.validate_python(blank(item, "[redacted]"))


def test_only_a_tools_name_is_kept():
    customer = {"type": "customer", "name": "Smith", "id": "Smith"}
    for item in (
        {"type": "human", "name": "Smith"},
        {"type": "x_call_output", "output": [customer]},
    ):
        assert "Smith" not in json.dumps([redacted(item, "Smith"), blank(item, "")])


def test_keys_that_are_redacted_alike_both_keep_their_values():
    assert list(redacted({"41": "a", "42": "b"}, re.compile(r"4\d")).values()) == ["a", "b"]


@settings(max_examples=300)
@given(
    json_values, st.sampled_from(["4111", "Zoë", 'a"b', "red"]), st.integers(0, 2), st.booleans()
)
def test_the_text_is_gone_however_it_was_wrapped(noise, secret, depth, as_key):
    value = {f"x{secret}y": noise} if as_key else [noise, f"x{secret}y"]
    for _ in range(depth):
        value = json.dumps(value)
    left = redacted({"type": "function_call_output", "output": value}, secret)
    assert first_match(matcher_for(f"x{secret}y"), left) is None
    assert json.dumps(redacted(left, secret)) == json.dumps(left)


def tokens(*pieces):
    return [
        {
            "token": each.decode(errors="replace"),
            "bytes": [*each],
            "logprob": -0.1,
            "top_logprobs": [],
        }
        for each in pieces
    ]


ZOE = tokens(b"Z", b"o\xc3", b"\xab")


@pytest.mark.parametrize(
    "item",
    [
        {"role": "assistant", "content": [{**TEXT, "logprobs": ZOE}]},
        {"role": "assistant", "content": [{**TEXT, "providerData": {"logprobs": ZOE}}]},
        {"role": "assistant", "content": "", "logprobs": {"content": tokens(b"Zo", "ë".encode())}},
        {"type": "trace", "choices": [{"scores": ZOE}]},
    ],
)
def test_a_text_that_is_split_over_tokens_is_found_and_removed(item):
    assert matched(first_match(matcher_for("Zoë"), item)) == "Zoë"
    for left in (redacted(item, "Zoë"), blank(item, "#")):
        assert "token" not in json.dumps(left)


@pytest.mark.parametrize(
    "text",
    [
        '{"a": "Zo\\u00eb", "a": 1}',
        '{"a": "Zo\\u00eb',
        'The tool said {"a": "Zo\\u00eb"}',
        '{"a": 1}\n{"a": "Zo\\u00eb"}',
        "[" * 5000 + '"Zo\\u00eb"' + "]" * 5000,
    ],
    ids=["repeated key", "cut short", "in a sentence", "two lines", "deep"],
)
def test_escapes_hide_nothing_in_json_that_does_not_parse_whole(text):
    item = {"role": "user", "content": text}
    assert first_match(matcher_for("Zoë"), item)
    assert redacted(item, "Zoë")["content"] == text.replace("Zo\\u00eb", "[redacted]")


def test_digits_in_an_escape_do_not_spoil_the_arguments():
    item = {"type": "function_call", "arguments": '{"a": "it\\u2019s", "pin": 4111}'}
    left = json.loads(redacted(item, re.compile(r"\d{4}"))["arguments"])
    assert left == {"a": "it\u2019s", "pin": "[redacted]"}


def test_a_long_number_is_content_even_where_the_api_has_a_number():
    item = {"type": "shell_call", "action": {"commands": [], "timeout_ms": 4111111111111111}}
    assert first_match(matcher_for("4111"), item)
    assert redacted(item, "4111")["action"]["timeout_ms"] == 0


def test_a_link_is_structure_only_where_the_shape_has_one():
    item = {"role": "user", "content": "", "call_id": "Smith", "id": "Smith@example.com"}
    assert "Smith" not in json.dumps([redacted(item, "Smith"), blank(item, "#")])


def test_an_unknown_item_is_all_content():
    item = {"type": "Smith", "id": "Smith", "status": "Smith", "Smith": 1}
    assert "Smith" not in json.dumps(redacted(item, "Smith"))
    assert blank(item, "#") == {"role": "assistant", "content": "#"}
    assert blank({"Smith": 1}, "#") == {"content": "#"}


def test_anthropic_calls_keep_their_results_and_edited_thinking_is_not_sent_back():
    use = {"type": "tool_use", "id": "toolu_1", "name": "f1", "input": {"id": 4111}}
    thinking = {"type": "thinking", "thinking": "Card 4111", "signature": "Eu1="}
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "41"}}
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": [image]}
    call, answer = (
        {"role": "assistant", "content": [thinking, use]},
        {"role": "user", "content": [result]},
    )
    note = {"type": "text", "text": "[redacted]"}
    digits = re.compile(r"\d+")
    assert redacted(call, digits)["content"] == [note, {**use, "input": {"id": "[redacted]"}}]
    assert redacted(answer, digits) == answer
    assert blank(call, "[redacted]")["content"] == [note, {**use, "input": {}}]
    assert blank(answer, "#")["content"] == [{**result, "content": "#"}]


def test_javascript_calls_keep_their_results():
    links = {"callId": "call_1", "name": "f1", "status": "completed"}
    result = {"type": "function_call_result", **links, "output": {"type": "text", "text": "4111"}}
    expected = {**result, "output": {"type": "text", "text": "[redacted]"}}
    assert redacted(result, re.compile(r"\d+")) == blank(result, "[redacted]") == expected
    request = {"type": "mcp_approval_request", "id": "r1", "name": "f1", "server_label": "s1"}
    hosted = {"type": "hosted_tool_call", "name": "f1"}
    item = {**hosted, "providerData": {**request, "arguments": "[4111]"}}
    assert blank(item, "#") == {**hosted, "providerData": {**request, "arguments": "{}"}}


@settings(max_examples=300)
@given(st.sampled_from(ITEMS), st.data(), json_values, st.sampled_from([r"\d", "[a-z]{2}", r"\\"]))
def test_any_json_in_any_field_is_searched_as_it_is_redacted(item, data, value, pattern):
    item = copy.deepcopy(item)
    holder = data.draw(st.sampled_from(list(objects(item))))
    holder[data.draw(st.sampled_from([*holder, "extra"]))] = value
    pattern = re.compile(pattern)
    left = Redactor(matcher_for(pattern), "#").item(item)
    if left != item:
        assert first_match(matcher_for(pattern), item)
    # Search also sees ids and tools' names, which even blanking keeps. And JSON that a match
    # broke is put in a wrapper, which has a key and escapes of its own.
    if match := first_match(matcher_for(pattern), left):
        kept = json.dumps(blank(item, "#"))
        assert json.dumps(match.text) in kept or '{"redacted": ' in match.text
    json.dumps(blank(item, "#"))


@pytest.mark.parametrize("arguments", ['{"a": 4111}', '{"a": "4111"}', '{"a": "[4111]"}'])
def test_an_anchored_pattern_matches_a_whole_value_inside_json(arguments):
    item = {"type": "function_call", "arguments": arguments}
    assert first_match(matcher_for(re.compile("^4111$")), item)
    assert "4111" not in redacted(item, re.compile("^4111$"))["arguments"]
