import pytest
from agents import ModelSettings, OpenAIResponsesModel, WebSearchTool, set_default_openai_client
from agents.models import _openai_shared
from openai import AsyncOpenAI
from pydantic import BaseModel

from support.mock_openai import ToolCall
from support.runs import CARD, run, script, support


class Answer(BaseModel):
    text: str


async def test_a_replay_sends_the_same_request_and_changes_nothing(api, either_model, chat):
    settings = ModelSettings(temperature=0.2, tool_choice="track", parallel_tool_calls=True)
    options = {"model_settings": settings, "output_type": Answer}
    agent = support(either_model, handoffs=[support(either_model, name="Billing")], **options)
    script(api, ToolCall("track", {"order": "A1"}), '{"text": "a"}', ToolCall("refund", {}))
    await run(agent, "Where is A1?", session=chat)
    version = await chat.version()
    responses = [await call.replay() for call in chat.sync.model_calls()]
    assert api.model_requests[2:] == api.model_requests[:2]
    assert (responses[0].output[0].name, await chat.version()) == ("refund", version)


async def test_another_process_replays_only_to_where_the_call_went(
    api, client, model, sqlite_place, monkeypatch
):
    await run(support(model), "Hello", session=sqlite_place.open().session("chat"))
    [call] = await sqlite_place.open().session("chat").model_calls()
    monkeypatch.setattr(_openai_shared, "_default_openai_client", None)
    async with AsyncOpenAI(base_url=f"{api.url}/elsewhere") as elsewhere:
        set_default_openai_client(elsewhere, use_for_tracing=False)
        with pytest.raises(ValueError, match="Nothing was sent"):
            await call.replay()
    set_default_openai_client(client, use_for_tracing=False)
    await call.replay()
    await call.replay("gpt-5.1")
    await call.replay(model=OpenAIResponsesModel("o9", client))
    assert [body.pop("model") for body in api.model_requests] == ["gpt-4.1"] * 2 + ["gpt-5.1", "o9"]
    assert api.model_requests[1:] == api.model_requests[:-1]


@pytest.mark.parametrize(
    "risky",
    [
        {"tools": [WebSearchTool()], "model_settings": ModelSettings(tool_choice="required")},
        {"prompt": {"id": "pmpt_1"}},
        {"model_settings": ModelSettings(extra_body={"conversation": "conv_1"})},
        {"model_settings": ModelSettings(extra_body={"tools": [{"type": "web_search"}]})},
    ],
)
async def test_what_acts_on_the_server_is_refused_unless_dropped(api, model, chat, risky):
    await run(support(model, **{"tools": [], **risky}), "Hello", session=chat)
    [call] = await chat.model_calls()
    with pytest.raises(ValueError, match="drop=True"):
        await call.replay()
    await call.replay(drop=True)
    _, body = api.model_requests
    assert not any(map(body.get, ["tools", "tool_choice", "prompt", "conversation"]))


async def test_a_replay_says_that_the_input_was_redacted_and_does_not_send_it(api, model, chat):
    await run(support(model), f"My card is {CARD}", session=chat)
    [stale] = await chat.model_calls()
    await chat.redact(CARD)
    with pytest.warns(UserWarning, match="redacted since"):
        await stale.replay()
    assert api.model_requests[1]["input"][0]["content"] == "My card is [redacted]"


async def test_settings_that_a_redaction_spoilt_are_not_sent(api, model, chat):
    await run(support(model, model_settings=ModelSettings(max_tokens=1234)), "Hi", session=chat)
    await chat.redact("1234")
    [call] = await chat.model_calls()
    with pytest.warns(UserWarning, match="redacted"), pytest.raises(ValueError, match="altered"):
        await call.replay()
    assert len(api.model_requests) == 1
