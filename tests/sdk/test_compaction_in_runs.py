"""A compaction that is due happens, whether or not the Runner asks for it."""

import asyncio
import json
from contextlib import suppress
from functools import partial

import pytest
from agents import (
    Agent,
    MaxTurnsExceeded,
    OpenAIChatCompletionsModel,
    OpenAIResponsesCompactionSession,
    OpenAIResponsesModel,
    RunConfig,
    Runner,
    RunState,
)
from agents.extensions.memory import EncryptedSession
from openai import AsyncOpenAI, BadRequestError

from support import said
from support.agents import Forwarding, FourMethods, hide_secrets, refund, track
from support.mock_openai import ToolCall, sent
from support.runs import run
from turnlog import Compactor, OpenAICompactor, Store, generate_key

[SUMMARY] = said("So far.", role="system")
HIDING = RunConfig(call_model_input_filter=hide_secrets)
MODELS = {"responses": OpenAIResponsesModel, "chat": OpenAIChatCompletionsModel}
TRACK = ToolCall("track", {"order": "7"})


class Chat:
    """A real model class, and a new session object for each turn, as in a web application."""

    def __init__(self, store, model, streamed):
        self.store, self.streamed, self.covered = store, streamed, []
        self.agent = Agent(name="Support", model=model, tools=[track, refund])
        self.compactor = Compactor(self.summarize, trigger=3)
        self.proxy = lambda session: session

    async def summarize(self, items):
        self.covered.append(items)
        return [SUMMARY]

    def session(self, **options):
        return self.store.session("chat", compactor=self.compactor, **options)

    async def say(self, *inputs, **options):
        for each in inputs:
            session = self.proxy(self.session())
            result = await run(
                self.agent, each, session=session, streamed=self.streamed, runner=Runner, **options
            )
        return result

    def items(self):
        return self.session().sync.get_items()


@pytest.fixture(params=["responses", "responses streamed", "chat", "chat streamed"])
async def chat(request, api):
    kind, *streamed = request.param.split()
    async with AsyncOpenAI(max_retries=0) as client:
        with Store(":memory:", key=generate_key()) as store:
            yield Chat(store, MODELS[kind]("gpt-test", client), bool(streamed))


def after_a_question(first, then):
    return lambda body: first if sent(body)[-1].get("role") == "user" else then


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "turnlog"]


async def test_every_model_is_compacted_after_the_answer_that_makes_it_due(chat, api, caplog):
    await chat.say(*"abc")
    assert chat.items() == [SUMMARY]
    await chat.say(*"de")
    assert [len(items) for items in chat.covered] == [6, 5]
    assert (len(sent(api.model_requests[-1])), warnings(caplog)) == (4, [])


@pytest.mark.parametrize("call_id", [None, "the same each time"])
async def test_a_turn_with_tools_is_compacted_once_at_its_end(chat, api, call_id):
    api.respond = after_a_question(TRACK._replace(id=call_id), "In Leeds")
    chat.compactor = Compactor(chat.summarize, trigger=5)
    await chat.say(*"abcd")
    assert ([len(items) for items in chat.covered], chat.items()) == ([8, 9], [SUMMARY])


async def test_openais_compactor_serves_every_model_and_is_billed_to_the_run(chat, api):
    chat.compactor = OpenAICompactor(trigger=1)
    result = await chat.say("a")
    [request] = api.requests
    by_id = isinstance(chat.agent.model, OpenAIResponsesModel)
    assert request.get("previous_response_id") == ("resp_1" if by_id else None)
    assert result.context_wrapper.usage.total_tokens == 240


@pytest.mark.parametrize("end", ["tool", "max_turns", "handler", "error"])
async def test_runs_that_end_without_the_models_answer_are_compacted(chat, api, end):
    api.respond = after_a_question(TRACK, 400 if end == "error" else TRACK)
    options = {"max_turns": 2}
    if end == "tool":
        chat.agent.tool_use_behavior = "stop_on_first_tool"
    if end == "handler":
        options["error_handlers"] = {"max_turns": lambda data: "Sorry."}
    for text in "abcdefgh":
        before = len(chat.covered)
        with suppress(MaxTurnsExceeded, BadRequestError):
            await chat.say(text, **options)
        assert len(chat.covered) - before <= 1
    assert chat.items().count(SUMMARY) == 1
    assert not any(item in chat.items() for item in said(*"abcde"))
    for items in [*chat.covered, chat.items()]:
        kinds = [item.get("type") for item in items]
        assert kinds.count("function_call") == kinds.count("function_call_output")


async def test_what_a_filter_hid_is_not_uploaded_in_a_run_or_by_hand(chat):
    session = chat.session()
    chat.proxy = lambda _: session
    await session.add_items(said("SECRET"))
    await chat.say(*"abcd", run_config=HIDING)
    await session.run_compaction({"force": True})
    assert (len(chat.covered), chat.items()) == (2, [*said("SECRET"), SUMMARY])
    assert "SECRET" not in json.dumps(chat.covered)


async def test_a_final_tool_output_is_not_uploaded_before_a_filter_has_seen_it(chat, api, caplog):
    def mask(data):
        items = data.model_data.input
        data.model_data.input = [i | {"output": "?"} if "output" in i else i for i in items]
        return data.model_data

    api.respond, chat.agent.tool_use_behavior = lambda body: TRACK, "stop_on_first_tool"
    await chat.say(*"abcdefgh", run_config=RunConfig(call_model_input_filter=mask))
    [warning] = warnings(caplog)
    assert (chat.covered, "did not see" in warning) == ([], True)


async def test_a_paused_run_resumes_from_json_and_is_then_compacted(chat, api):
    api.respond = after_a_question(ToolCall("refund", {"order": "7"}), "Done")
    chat.compactor = Compactor(chat.summarize, trigger=1)
    paused = await chat.say("Refund it")
    assert chat.covered == []
    state = await RunState.from_json(chat.agent, paused.to_state().to_json())
    state.approve(state.get_interruptions()[0])
    await chat.say(state)
    assert ([len(items) for items in chat.covered], chat.items()) == ([4], [SUMMARY])


@pytest.mark.parametrize("in_tasks", [False, True])
async def test_a_failure_is_logged_once_a_turn_and_the_run_goes_on(chat, caplog, in_tasks):
    def fail(items):
        raise RuntimeError("SECRET")

    chat.compactor = Compactor(fail, trigger=1)
    if in_tasks:
        chat.proxy = partial(Forwarding, signatures=True)
    assert (await chat.say("a", "b")).final_output == "answer 2"
    failures = warnings(caplog)[in_tasks:]  # The first warning is then about the proxy.
    assert failures == ["Compaction was skipped and the history kept: RuntimeError"] * 2
    assert len(chat.items()) == 4


@pytest.mark.parametrize("proxy", [{"signatures": True}, {"tasks": False}], ids=str)
async def test_a_proxy_that_shows_the_run_is_no_obstacle(chat, caplog, proxy):
    chat.proxy, chat.compactor = partial(Forwarding, **proxy), Compactor(chat.summarize, trigger=1)
    await chat.session().add_items(said("SECRET"))
    await chat.say("a", "b", run_config=HIDING)
    assert [len(items) for items in chat.covered] == [2, 3]
    assert chat.items() == [*said("SECRET"), SUMMARY]
    expected = [True] if proxy.get("tasks", True) else []
    assert ["another task" in each for each in warnings(caplog)] == expected


@pytest.mark.parametrize(
    ("proxy", "cause"),
    [
        (Forwarding, "proxy"),
        (FourMethods, "proxy"),
        (partial(FourMethods, tasks=True), "proxy"),
        (lambda session: EncryptedSession("chat", session, "key"), "EncryptedSession"),
    ],
)
async def test_a_proxy_that_hides_the_run_gets_one_warning(chat, caplog, proxy, cause):
    chat.proxy = proxy
    await chat.say(*"abcd", run_config=RunConfig(session_settings={"limit": 4}))
    [warning] = warnings(caplog)
    assert (chat.covered, len(chat.items()), cause in warning) == ([], 8, True)


async def test_what_a_proxy_hides_is_not_taken_for_a_limits_doing(chat):
    class Hiding(Forwarding):
        async def get_items(self, limit=None, wrapper=None):
            return [i for i in await self._session.get_items(limit) if "SECRET" not in str(i)]

    chat.proxy = partial(Hiding, signatures=True, tasks=False)
    await chat.session().add_items(said("SECRET"))
    await chat.say(*"abc", run_config=RunConfig(session_settings={"limit": 50}))
    assert chat.items() == [*said("SECRET"), SUMMARY]


@pytest.mark.parametrize("chat", ["responses"], indirect=True)
async def test_a_compactor_that_the_sdks_wrapper_displaces_says_so(chat, caplog):
    chat.proxy = partial(OpenAIResponsesCompactionSession, "chat")
    await chat.say(*"abc")
    [warning] = warnings(caplog)
    assert (chat.covered, "OpenAIResponsesCompactionSession" in warning) == ([], True)


@pytest.mark.parametrize("chat", ["chat", "chat streamed"], indirect=True)
async def test_a_mode_that_needs_a_response_id_says_that_there_is_none(chat, api, caplog):
    chat.compactor = OpenAICompactor(trigger=1, mode="previous_response_id")
    await chat.say("a", "b")
    [warning] = warnings(caplog)
    assert (api.requests, "no response id" in warning) == ([], True)


async def test_a_write_whose_answer_was_lost_is_found_again_by_the_resumed_run(chat, api):
    api.respond = after_a_question(ToolCall("refund", {"order": "7"}), "Done")
    earlier = {"type": "function_call", "call_id": "1", "name": "track", "arguments": "{}"}
    output = {"type": "function_call_output", "call_id": "1", "output": ""}
    await chat.session().add_items([*said("x"), earlier, output])
    chat.compactor = Compactor(chat.summarize, trigger=1)
    state = (await chat.say("Refund it")).to_state()
    state.approve(state.get_interruptions()[0])

    class LosesTheAnswer(Forwarding):
        async def add_items(self, items, wrapper=None):
            await asyncio.create_task(self._session.add_items(items, wrapper=wrapper))
            raise TimeoutError

    chat.proxy = partial(LosesTheAnswer, signatures=True)
    with pytest.raises(TimeoutError):
        await chat.say(state)
    chat.proxy = lambda session: session
    assert (await chat.say(state)).final_output == "Done"
    transcript = [entry.item.get("type") for entry in await chat.session().transcript()]
    assert (chat.items()[0], transcript.count("function_call_output")) == (SUMMARY, 2)


async def test_adding_items_outside_a_run_compacts_nothing(store, caplog):
    session = store.session("chat", compactor=Compactor(lambda items: [SUMMARY], trigger=1))
    items = [*said("a"), *said("b", role="assistant")]
    await session.add_items(items)
    assert (await session.get_items(), warnings(caplog)) == (items, [])


async def test_what_encrypted_session_stored_is_not_compacted_by_hand(store):
    session = store.session("chat", compactor=lambda items: [SUMMARY])
    encrypted = EncryptedSession("chat", session, "key")
    await encrypted.add_items(said("a"))
    with pytest.raises(ValueError, match="EncryptedSession"):
        await encrypted.run_compaction({"force": True})
    assert await encrypted.get_items() == said("a")
