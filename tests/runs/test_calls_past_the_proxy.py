"""An SDK that gets a model without the recording proxy never gives a run that lacks its calls."""

import pytest
from agents import RunHooks
from agents.run_internal import run_loop, turn_preparation

from support import said
from support.mock_openai import ToolCall
from support.runs import run, script, steps, support
from turnlog import Runner, UnsupportedSdkError
from turnlog.adapters.openai.runs import models


def the_agents_own(agent, run_config):
    return agent.model


async def test_an_sdk_that_picks_models_another_way_is_refused_before_any_request(
    api, model, streamed, chat, monkeypatch
):
    monkeypatch.setattr(turn_preparation, "get_model", the_agents_own)
    models.check_the_sdk.cache_clear()
    with pytest.raises(UnsupportedSdkError, match="picks its models"):
        await run(support(model), "Hello", session=chat, streamed=streamed)
    assert (api.model_requests, await chat.events()) == ([], [])


@pytest.mark.parametrize("answer", ["Yes.", ToolCall("track", {"order": "A1"})])
@pytest.mark.parametrize("recorded", [0, 1])
async def test_an_answer_to_an_unrecorded_call_stops_the_run(
    api, model, streamed, chat, monkeypatch, answer, recorded
):
    def get_model(agent, run_config):
        is_past = len(api.model_requests) >= recorded
        return (the_agents_own if is_past else turn_preparation.get_model)(agent, run_config)

    monkeypatch.setattr(run_loop, "get_model", get_model)
    script(api, *[ToolCall("track", {"order": "A0"})] * recorded, answer)
    with pytest.raises(UnsupportedSdkError, match="'Support' that could not be recorded"):
        await run(support(model), "Hello", session=chat, streamed=streamed)
    [stopped], items = await chat.runs(), await chat.get_items()
    assert (stopped.outcome, len(api.model_requests)) == ("failed", recorded + 1)
    assert stopped.error.startswith("UnsupportedSdkError")
    assert steps(stopped) == [("tool_start", "track"), ("tool_end", "track")] * recorded
    assert (items[:1], len(items)) == (said("Hello"), 1 + 2 * recorded)


async def test_the_applications_hooks_still_hear_of_each_call(api, model, streamed, chat):
    heard = []

    class Listening(RunHooks):
        async def on_llm_start(self, context, agent, system_prompt, input_items):
            heard.append(len(input_items))

        async def on_llm_end(self, context, agent, response):
            heard.append(response.response_id)

    script(api, ToolCall("refund", {"order": "7"}, "call_r"))
    agent = support(model, [])
    await run(agent, "Hello", session=chat, streamed=streamed, hooks=Listening())
    await Runner.resume(agent, session=chat, approve=["call_r"], hooks=Listening())
    assert heard == [1, "resp_1", 3, "resp_2"]
