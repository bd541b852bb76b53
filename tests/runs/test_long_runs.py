"""Live input and persistent reasoning work as they do under the SDK's own Runner."""

import asyncio

import agents
import pytest
from agents import (
    MaxTurnsExceeded,
    ModelSettings,
    OpenAIResponsesModel,
    RunConfig,
    RunInputQueue,
    UserError,
)

from support import mock_openai, said
from support.mock_openai import ToolCall
from support.runs import run, script, support
from turnlog import Runner

PERSISTENT = ModelSettings(
    reasoning=OpenAIResponsesModel.persistent_reasoning_update()["reasoning"]
)
EXPIRED = "reasoning_deadline_exceeded"
CHECKPOINT = {"status": "incomplete", "incomplete_details": {"reason": EXPIRED}, "output": []}
RUNNERS = pytest.mark.parametrize("runner", [agents.Runner, Runner], ids=["sdk", "turnlog"])


def alter_responses(monkeypatch, change):
    usual = mock_openai.response

    def response(*call):
        return change(usual(*call))

    def events(*call):
        whole = response(*call)
        return [{"type": f"response.{whole['status']}", "response": whole, "sequence_number": 0}]

    monkeypatch.setitem(mock_openai.REPLIES, ("/v1/responses", False), response)
    monkeypatch.setitem(mock_openai.REPLIES, ("/v1/responses", True), events)


@RUNNERS
async def test_a_steered_request_counts_as_a_turn(api, model, streamed, chat, runner):
    queue, loop = RunInputQueue(), asyncio.get_running_loop()
    api.handle_error = lambda *_: None  # The client has gone when it answers.

    async def steer():
        queue.steer("No, A2.")
        await asyncio.sleep(0.01)

    def respond(body):
        if len(api.model_requests) < 4:
            asyncio.run_coroutine_threadsafe(steer(), loop).result(30)
        return "late"

    api.respond = respond
    options = {"run_config": RunConfig(input_queue=queue), "max_turns": 2, "runner": runner}
    with pytest.raises(MaxTurnsExceeded):
        await run(support(model), "A1?", session=chat, streamed=streamed, **options)
    sent = [body["input"] for body in api.model_requests]
    assert sent == [said("A1?"), said("A1?", "No, A2.")]
    assert [call.input for call in await chat.model_calls()] == sent * (runner is Runner)


async def test_queued_input_and_a_nested_agents_calls_are_recorded(api, model, streamed, chat):
    queue = RunInputQueue()
    queue.add_input("And A2?")
    script(api, ToolCall("billing", {"input": "Is A1 paid?"}))
    agent = support(model, tools=[support(model, name="Billing").as_tool("billing", "")])
    await run(
        agent, "A1?", session=chat, streamed=streamed, run_config=RunConfig(input_queue=queue)
    )
    calls = await chat.model_calls()
    assert [call.input for call in calls] == [body["input"] for body in api.model_requests]
    assert (calls[1].agent, calls[-1].input[-1:]) == ("Billing", said("And A2?"))


async def test_a_checkpoint_is_recorded_with_the_clock_that_was_sent(
    api, model, streamed, chat, monkeypatch
):
    alter_responses(monkeypatch, lambda response: response | CHECKPOINT)
    agent = support(model, model_settings=PERSISTENT)
    result = await run(agent, "Think.", session=chat, streamed=streamed)
    [call], [body], [recorded] = await chat.model_calls(), api.model_requests, await chat.runs()
    assert (result.checkpoint_reason, recorded.outcome) == (EXPIRED, "completed")
    assert (call.tools, call.settings["reasoning"]) == (body["tools"], body["reasoning"])
    assert {"type": "clock"} in call.tools


@RUNNERS
async def test_a_checkpoint_is_not_resumed_without_a_deadline(
    api, model, chat, runner, monkeypatch
):
    """The SDK looks for this check on the model's class."""
    alter_responses(monkeypatch, lambda response: response | CHECKPOINT)
    agent = support(model, model_settings=PERSISTENT)
    state = (await run(agent, "Think.", session=chat, runner=runner)).to_state()
    state.add_input("Go on.")
    agent.model_settings = ModelSettings()
    with pytest.raises(UserError, match="deadline"):
        await run(agent, state, session=chat, runner=runner)
    assert len(api.model_requests) == 1


async def test_a_configuration_update_is_part_of_the_recorded_output(
    api, model, streamed, chat, monkeypatch
):
    update = {"type": "configuration_update", "id": "cu_1", "text": {"format": {"type": "text"}}}
    alter_responses(monkeypatch, lambda each: each | {"output": [update, *each["output"]]})
    await run(support(model), "Hello", session=chat, streamed=streamed)
    [call] = await chat.model_calls()
    assert [item["type"] for item in call.output] == ["configuration_update", "message"]
