"""Streams as servers other than the mock send them."""

from turnlog.wire import streams


def chunk(index=0, finish=None, **delta):
    return {"id": "c1", "choices": [{"index": index, "delta": delta, "finish_reason": finish}]}


def call(name=None, arguments="", **more):
    return {"function": {"name": name, "arguments": arguments}, **more}


def test_choices_are_kept_apart_and_a_limit_of_tokens_is_no_cut():
    filtered = {"id": "", "choices": [], "prompt_filter_results": [1]}  # Azure's first
    chunks = [filtered, chunk(1, content="B"), chunk(role="assistant", content="A", refusal=None)]
    chunks += [chunk(role="assistant", content="a", reasoning_content="Hm"), chunk(1, "stop")]
    assert not streams.chat(chunks).is_complete
    answer, is_complete = streams.chat([*chunks, chunk(0, "length"), chunk(0)])
    assert (answer["id"], answer["prompt_filter_results"], is_complete) == ("c1", [1], True)
    assert [each["message"] for each in answer["choices"]] == [
        {"role": "assistant", "content": "Aa", "refusal": None, "reasoning_content": "Hm"},
        {"role": "assistant", "content": "B"},
    ]


def test_tool_calls_are_told_apart_by_index_or_else_by_id():
    by_index = [call("a", "{", index=0, id="1"), call("b", "[", index=1, id="2")]
    by_index += [call(None, "}", index=0), call("b", "]", index=1, id="2")]
    by_id = [call("a", "{", id="1"), call(None, "}"), call("b", "[]", id="2")]
    for deltas in (by_index, by_id):
        answer, _ = streams.chat(chunk(tool_calls=[each]) for each in deltas)
        assert answer["choices"][0]["message"]["tool_calls"] == [
            call("a", "{}", id="1"),
            call("b", "[]", id="2"),
        ]


def test_thinking_citations_and_cut_arguments_of_anthropic():
    def delta(index, **fields):
        return {"type": "content_block_delta", "index": index, "delta": {"type": "any", **fields}}

    blocks = {"thinking": ""}, {"text": "", "citations": None}, {"input": {}}
    events = [
        {"type": "content_block_start", "index": n, "content_block": b}
        for n, b in enumerate(blocks)
    ]
    events += [delta(0, thinking="H"), delta(0, thinking="m"), delta(0, signature="sig")]
    events += [
        delta(1, citation={"n": 1}),
        delta(1, citation={"n": 2}),
        delta(2, partial_json='{"a'),
    ]
    answer, is_complete = streams.anthropic([*events, {"type": "error", "error": "Overloaded"}])
    assert (answer["error"], is_complete) == ("Overloaded", False)
    assert answer["content"] == [
        {"thinking": "Hm", "signature": "sig"},
        {"text": "", "citations": [{"n": 1}, {"n": 2}]},
        {"input": '{"a'},
    ]


def test_geminis_thoughts_and_signatures_keep_their_parts():
    parts = [{"text": each, "thought": True} for each in "Hm"]
    parts += [{"text": "A"}, {"text": "", "thoughtSignature": "sig"}, {"text": "B"}]
    answer, _ = streams.gemini({"candidates": [{"content": {"parts": [each]}}]} for each in parts)
    assert answer["candidates"][0]["content"]["parts"] == [
        {"text": "Hm", "thought": True},
        {"text": "A", "thoughtSignature": "sig"},
        {"text": "B"},
    ]
    assert streams.gemini([{"promptFeedback": {"blockReason": "SAFETY"}}]).is_complete


def test_a_response_whose_last_event_has_no_output_takes_its_items():
    done = {"type": "response.output_item.done", "output_index": 0, "item": {"type": "reasoning"}}
    last = {"type": "response.completed", "response": {"id": "r", "output": []}}
    assert streams.responses([done, last]) == ({"id": "r", "output": [done["item"]]}, True)
