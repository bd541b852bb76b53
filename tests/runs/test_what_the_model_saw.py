import asyncio
import threading

import agents
import pytest
from agents import (
    ModelBehaviorError,
    ModelRetrySettings,
    ModelSettings,
    OpenAIProvider,
    RunConfig,
    SessionSettings,
    handoff,
)
from agents.extensions import ToolOutputTrimmer
from agents.extensions.handoff_filters import remove_all_tools
from agents.models import openai_responses
from agents.models.chatcmpl_converter import Converter
from openai import InternalServerError
from pydantic import BaseModel

from support import said
from support.mock_openai import Cut, ToolCall
from support.runs import finish, run, script, support
from turnlog import Runner, UnavailableError

TRACK = ToolCall("track", {"order": "A1"})
RETRY = ModelRetrySettings(max_retries=2, backoff={"initial_delay": 0}, policy=lambda _: True)


class Answer(BaseModel):
    text: str


def assert_as_sent(calls, bodies):
    assert len(calls) == len(bodies) > 0
    for call, body in zip(calls, bodies, strict=True):
        assert (call.model, call.streamed) == (body["model"], bool(body.get("stream")))
        if "input" in body:
            sent = body["input"], body.get("instructions"), body.get("tools", [])
            assert (call.input, call.instructions, call.tools) == sent
        else:
            system = [{"role": "system", "content": call.instructions}] * bool(call.instructions)
            assert system + Converter.items_to_messages(call.input) == body["messages"]
            names = [tool["function"]["name"] for tool in body.get("tools", [])]
            assert [tool["name"] for tool in call.tools] == names


def with_a_colleague(model, how):
    billing = support(model, name="Billing", instructions="Settle bills.")
    if how == "tool":
        return support(model, tools=[billing.as_tool("billing", "Asks billing.")])
    return support(model, handoffs=[handoff(billing, input_filter=how)])


TRANSFER = ToolCall("transfer_to_billing", {})
SCENES = {
    "tools": (support, [TRACK, "a", TRACK], {}),
    "limit": (support, [TRACK], {"session_settings": SessionSettings(limit=2)}),
    "callback": (support, [], {"session_input_callback": lambda old, new: old[-1:] + new}),
    "trimmer": (
        support,
        [TRACK, "a", TRACK, "b"],
        {"call_model_input_filter": ToolOutputTrimmer(recent_turns=1)},
    ),
    "handoff": (lambda model: with_a_colleague(model, None), ["a", TRANSFER, TRACK], {}),
    "handoff filter": (lambda m: with_a_colleague(m, remove_all_tools), [TRACK, TRANSFER], {}),
    "handoff summary": (
        lambda model: with_a_colleague(model, None),
        ["a", TRANSFER],
        {"nest_handoff_history": True},
    ),
    "agent as tool": (
        lambda model: with_a_colleague(model, "tool"),
        [ToolCall("billing", {"input": "Is A1 paid?"}), TRACK],
        {},
    ),
    "retry": (support, [500, "a", 500], {"model_settings": ModelSettings(retry=RETRY)}),
    "output type": (lambda model: support(model, output_type=Answer), ['{"text": "a"}'] * 3, {}),
}


async def play(api, agent, answers, session, config, **options):
    api.model_requests.clear()
    script(api, *answers)
    for text in ("Hello", "Where is A1?", "Hello"):
        result = await run(agent, text, session=session, run_config=RunConfig(**config), **options)
    return list(api.model_requests), result.final_output, await session.get_items(at=None)


@pytest.mark.parametrize("scene", SCENES)
async def test_the_provider_gets_the_same_requests_and_the_record_has_them(
    api, either_model, streamed, new_place, scene
):
    make, answers, config = SCENES[scene]
    plain, recorded = (new_place("sqlite").open().session("chat") for _ in range(2))
    agent = make(either_model)
    expected = await play(
        api, agent, answers, plain, config, streamed=streamed, runner=agents.Runner
    )
    assert await play(api, agent, answers, recorded, config, streamed=streamed) == expected
    assert_as_sent(await recorded.model_calls(), expected[0])
    assert [each.outcome for each in await recorded.runs()] == ["completed"] * 3


@pytest.mark.parametrize("name", [None, "gpt-5.1", "openai/gpt-5.1"])
@pytest.mark.parametrize("where", ["agent", "config", "instance in config"])
async def test_a_model_keeps_its_default_settings_and_its_cache_key(
    api, client, model, streamed, new_place, monkeypatch, name, where
):
    monkeypatch.setattr(openai_responses, "is_official_openai_client", lambda client: True)
    plain, recorded = (new_place("sqlite").open().session("chat") for _ in range(2))
    config = {"model_provider": agents.MultiProvider(openai_client=client)}
    config |= {} if where == "agent" else {"model": name if where == "config" else model}
    agent = support(name if where == "agent" else "gpt-5.2")
    expected = await play(api, agent, [], plain, config, streamed=streamed, runner=agents.Runner)
    assert await play(api, agent, [], recorded, config, streamed=streamed) == expected
    calls = await recorded.model_calls()
    assert_as_sent(calls, expected[0])
    assert calls[0].settings["extra_args"] == {
        "prompt_cache_key": expected[0][0]["prompt_cache_key"]
    }
    assert calls[0].settings.get("reasoning") == expected[0][0].get("reasoning")


async def test_an_answer_leads_to_the_call_that_made_it(api, either_model, streamed, session):
    script(api, "Yes.", TRACK, "Yes.")
    for text in ("One?", "Two?"):
        await run(support(either_model), text, session=session, streamed=streamed)
    await session.add_items([(await session.get_items())[1]])
    calls = await session.model_calls()
    made = [await session.model_calls(item=entry.id) for entry in await session.entries()]
    assert made == [[], calls[:1], [], calls[1:2], [], calls[2:], []]
    last = calls[-1]
    assert last.output[0]["content"][0]["text"] == "Yes."
    assert (last.agent, last.error, last.partial, last.redacted) == ("Support", None, None, False)
    assert (last.usage.total_tokens, last.endpoint) == (120, f"{api.url}/")
    first, second = await session.runs()
    assert (first.usage.total_tokens, second.usage.total_tokens) == (120, 240)
    assert await session.model_calls(run=second.id) == calls[1:]
    assert await session.model_calls(after=calls[0].id, limit=1) == calls[1:2]
    assert await session.runs(after=first.id) == [second]
    for wrong in ({"item": 99}, {"run": 2}):
        with pytest.raises(ValueError, match="has no"):
            await session.model_calls(**wrong)


async def test_a_nested_agents_calls_are_its_own(api, model, streamed, chat):
    script(api, ToolCall("billing", {"input": "Is A1 paid?"}))
    await run(with_a_colleague(model, "tool"), "Hello", session=chat, streamed=streamed)
    calls = await chat.model_calls()
    assert [call.agent for call in calls] == ["Support", "Billing", "Support"]
    assert calls[1].input == said("Is A1 paid?")


async def test_what_cannot_be_seen_is_named(api, model, chat):
    hidden = support(model, name="Billing").as_tool("billing", "", run_config=RunConfig())
    script(api, ToolCall("billing", {"input": "Is A1 paid?"}))
    await run(support(model, tools=[hidden], prompt={"id": "pmpt_1"}), "Hello", session=chat)
    [recorded] = await chat.runs()
    assert "were not recorded" in next(s.text for s in recorded.steps if s.kind == "tool_end")
    assert "prompt" in (await chat.model_calls())[0].partial


async def test_an_error_is_recorded_and_raised(api, either_model, streamed, chat):
    script(api, 500)
    with pytest.raises(InternalServerError):
        await run(support(either_model), "Hello", session=chat, streamed=streamed)
    [call], [recorded] = await chat.model_calls(), await chat.runs()
    assert_as_sent([call], api.model_requests)
    assert (recorded.outcome, call.output) == ("failed", [])
    assert call.error == recorded.error
    assert call.error.startswith("InternalServerError: Error code: 500")


async def test_a_cut_stream_keeps_what_the_user_was_shown(api, model, chat):
    script(api, Cut("Your refund is"))
    with pytest.raises(ModelBehaviorError):
        await run(support(model), "Hello", session=chat, streamed=True)
    [call], [recorded] = await chat.model_calls(), await chat.runs()
    assert (recorded.outcome, call.response_id) == ("failed", "resp_1")
    assert "ended before" in call.error
    assert call.output[0]["content"][0]["text"] == "Your refund is"


@pytest.mark.parametrize("how", ["task", "stream", "stream's reader"])
async def test_a_call_is_on_record_before_it_is_sent_and_can_be_cancelled(api, model, chat, how):
    arrived, release = threading.Event(), threading.Event()
    api.respond = lambda body: (arrived.set(), release.wait(30), "late")[2]
    api.handle_error = lambda *_: None  # The client has gone when it answers.
    if how == "task":
        task = asyncio.create_task(Runner.run(support(model), "Hello", session=chat))
    else:
        stream = Runner.run_streamed(support(model), "Hello", session=chat)
        task = asyncio.create_task(finish(stream))
    assert await asyncio.to_thread(arrived.wait, 30)
    [call], [recorded] = await chat.model_calls(), await chat.runs()
    assert (call.input, call.ended, recorded.outcome) == (said("Hello"), None, "running")
    stream.cancel() if how == "stream" else task.cancel()
    await asyncio.wait([task] if how == "task" else [task, stream.run_loop_task])
    release.set()
    [call], [recorded] = await chat.model_calls(), await chat.runs()
    assert (recorded.outcome, call.error) == ("cancelled", "It was cancelled.")


@pytest.mark.parametrize("turns", range(12))
async def test_a_stream_that_is_cancelled_at_once_leaves_the_session_free(model, chat, turns):
    stream = Runner.run_streamed(support(model), "Hello", session=chat)
    for _ in range(turns):
        await asyncio.sleep(0)
    stream.cancel()
    await finish(stream)
    assert [each.outcome for each in await chat.runs()] in ([], ["cancelled"])
    await run(support(model), "Again", session=chat)


async def test_a_call_that_cannot_be_recorded_is_not_sent(api, model, streamed, sqlite_place):
    session = sqlite_place.open(timeout=0.05).session("chat")
    with sqlite_place.engine.connect() as other:

        def lock_the_store(data):
            other.exec_driver_sql("BEGIN IMMEDIATE")
            return data.model_data

        config = RunConfig(call_model_input_filter=lock_the_store)
        with pytest.raises(UnavailableError):
            await run(support(model), "Hi", session=session, run_config=config, streamed=streamed)
    assert api.model_requests == []


async def test_what_repeats_is_stored_once(api, model, chat):
    """With a trimmer, each turn's input has one more item that the session does not hold."""
    config = RunConfig(call_model_input_filter=ToolOutputTrimmer(recent_turns=1))
    for number in range(60):
        script(api, ToolCall("track", {"order": f"A{number}"}))
        await run(support(model), "And now?", session=chat, run_config=config)
    assert_as_sent(await chat.model_calls(), api.model_requests)
    events = await chat.events()
    assert sum(event.kind == "setup" for event in events) == 3
    assert sum(len(event.details.get("copies", ())) for event in events) == 59
    calls = [event.version for event in events if event.kind == "call"]
    parts = await chat._core.read(lambda log: [len(log.details_at(v)["input"]) for v in calls])
    assert sum(parts[60:]) < 1.5 * sum(parts[:60])


def test_run_sync_records_too(api, chat):
    client = agents.models.openai_provider.AsyncOpenAI(default_headers={"Connection": "close"})
    config = RunConfig(model_provider=OpenAIProvider(openai_client=client))
    outputs = []

    def in_a_thread():
        agent = support("gpt-4.1")
        outputs.append(Runner.run_sync(agent, "Hello", session=chat, run_config=config))
        asyncio.get_event_loop().close()

    thread = threading.Thread(target=in_a_thread)
    thread.start()
    thread.join()
    assert outputs[0].final_output == "answer 1"
    assert_as_sent(chat.sync.model_calls(), api.model_requests)
