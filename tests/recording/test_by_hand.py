import boto3
import pytest

from support import said
from turnlog import InvalidItemError, UnavailableError, Usage


def test_a_call_to_bedrock_has_its_request_output_and_usage(provider, chat):
    image = {"image": {"format": "png", "source": {"bytes": b"\x89PNG"}}}
    messages = [{"role": "user", "content": [{"text": "What is this?"}, image]}]
    request = {"modelId": "nova", "system": [{"text": "Be brief."}], "messages": messages}
    with chat.record() as run, run.call(request) as call:
        call.answer(boto3.client("bedrock-runtime").converse(**request))
    [call] = chat.sync.model_calls()
    assert call.request == provider.received[0] | {"modelId": "nova"}
    assert provider.answered[0].items() <= call.response.items()
    assert (call.model, call.instructions, call.usage.total_tokens) == ("nova", "Be brief.", 120)
    assert call.output == [provider.answered[0]["output"]["message"]]


async def test_a_call_may_be_given_in_parts(chat):
    async with chat.record() as run:
        async with run.call(model="m", instructions="Be.", input="Hi", api_key="sk-123456") as call:
            call.answer(output="Hello", usage=Usage(input_tokens=3, output_tokens=1))
        async with run.call(model="m", messages=said("Unanswered")):
            pass
    first, second = await chat.model_calls()
    assert (first.instructions, first.input, first.settings) == (
        "Be.",
        said("Hi"),
        {"api_key": "[omitted]"},
    )
    assert (first.output, second.usage) == (said("Hello", role="assistant"), None)
    total = (await chat.runs())[0].usage
    assert (total.total_tokens, total.requests, total.unreported_calls) == (4, 2, 1)


def test_an_exception_is_recorded_and_raised(chat):
    with (
        pytest.raises(KeyError),
        chat.record() as run,
        run.tool("ask", {"n": 1}, call_id="t1"),
        run.call(model="m", input="Hi"),
    ):
        raise KeyError("gone")
    [recorded], [call] = chat.sync.runs(), chat.sync.model_calls()
    assert [(step.kind, step.call_id, step.text) for step in recorded.steps] == [
        ("tool_start", "t1", '{"n": 1}'),
        ("model_call", None, None),
        ("tool_error", "t1", "KeyError: 'gone'"),
    ]
    assert (recorded.outcome, recorded.error, call.error) == ("failed", *["KeyError: 'gone'"] * 2)


def test_a_block_does_not_run_unless_it_is_on_record(sqlite_place):
    chat = sqlite_place.open(timeout=0.05).session("chat")
    with chat.record() as run, sqlite_place.engine.connect() as other:
        other.exec_driver_sql("BEGIN IMMEDIATE")
        for block in (run.tool("refund", "A1"), run.call(model="m", input="Hi")):
            with pytest.raises(UnavailableError), block:
                pytest.fail("It ran.")
    assert [run.steps for run in chat.sync.runs()] == [[]]


def test_mistakes_are_named(chat):
    for wrong, error in (({"labels": {"a": [1]}}, "label 'a'"), ({"agent": 7}, "agent must be")):
        with pytest.raises(TypeError, match=error):
            chat.record(**wrong)
    with pytest.raises(RuntimeError, match="has not begun"):
        chat.record().call(model="m")
    with chat.record() as run, pytest.raises(InvalidItemError, match="type object"):
        run.call(model="m", input=[{"content": object()}])
    with pytest.raises(RuntimeError, match="entered before"), run:
        pass
    assert [each.outcome for each in chat.sync.runs()] == ["completed"]
