"""Runs one more turn under both of the SDK's model classes, and checks each request."""

from contextlib import asynccontextmanager

from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, RunConfig, Runner
from openai import AsyncOpenAI
from openai.types import chat, responses
from openai.types.responses.response_input_item_param import FunctionCallOutput
from pydantic import TypeAdapter

from support import mock_openai

_MESSAGE = TypeAdapter(chat.ChatCompletionMessageParam)
_ITEMS = {
    None: TypeAdapter(responses.EasyInputMessageParam),
    "function_call": TypeAdapter(responses.ResponseFunctionToolCallParam),
    "function_call_output": TypeAdapter(FunctionCallOutput),
}


@asynccontextmanager
async def continuing():
    """Gives a function from a session to the items and the messages that the models were sent."""
    with mock_openai.serve() as mock:
        async with AsyncOpenAI(base_url=mock.url, api_key="none", max_retries=0) as client:

            async def sent(session, model):
                agent = Agent(name="helper", model=model("model", client))
                config = RunConfig(tracing_disabled=True)
                await Runner.run(agent, "Go on.", session=session, run_config=config)
                for _ in ("the answer", "the question"):
                    await session.pop_item()
                return mock_openai.sent(mock.model_requests.pop())[:-1]

            async def go_on(session):
                items = await sent(session, OpenAIResponsesModel)
                messages = await sent(session, OpenAIChatCompletionsModel)
                assert _checked_items(items) == _checked_messages(messages)
                return items, messages

            yield go_on


def _checked_items(items):
    for item in items:
        assert _whole(_ITEMS[item.get("type")].validate_python(item)) == item
    calls, outputs = (
        [item["call_id"] for item in items if item.get("type") == kind]
        for kind in ("function_call", "function_call_output")
    )
    assert sorted({*calls}) == sorted(calls) == sorted(outputs)
    return calls


def _checked_messages(messages):
    calls, waiting = [], []
    for message in messages:
        assert _whole(_MESSAGE.validate_python(message)) == message
        if message["role"] == "tool":
            waiting.remove(message["tool_call_id"])
        else:
            assert not waiting
            waiting = [call["id"] for call in message.get("tool_calls", ())]
            calls += waiting
    assert not waiting
    return calls


def _whole(value):
    """Pydantic checks the members of an Iterable only as they are read."""
    if isinstance(value, dict):
        return {key: _whole(each) for key, each in value.items()}
    return value if isinstance(value, str | None) else list(map(_whole, value))
