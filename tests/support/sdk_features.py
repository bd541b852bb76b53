"""Uses each feature that depends on the SDK. It works in full, or is refused and does no harm.

It scripts no model, so that it runs on an old version too.
"""

import asyncio
import os
from typing import NamedTuple

import agents
from agents import Agent, OpenAIResponsesCompactionSession, OpenAIResponsesModel, RunConfig, Runner
from openai import AsyncOpenAI

import turnlog
from support import mock_openai, runs, said
from support.agents import hide_secrets, track
from support.mock_openai import SUMMARY, ToolCall, sent
from turnlog import ConflictError, OpenAICompactor, Store, UnsupportedSdkError, generate_key

IS_OLD = [int(each) for each in agents.__version__.split(".")[:2]] < [0, 30]
BY_INPUT = {"force": True, "compaction_mode": "input"}


class Stage(NamedTuple):
    store: Store
    api: object
    client: AsyncOpenAI
    agent: Agent

    async def talk(self, session, *inputs, **options):
        """Every second turn is streamed."""
        for number, each in enumerate(inputs):
            if number % 2:
                run = Runner.run_streamed(self.agent, each, session=session, **options)
                assert [event async for event in run.stream_events()]
            else:
                await Runner.run(self.agent, each, session=session, **options)

    def wrap(self, session, **options):
        return OpenAIResponsesCompactionSession("chat", session, client=self.client, **options)


def one_tool_call_a_turn(body):
    return ToolCall("track", {"order": "7"}) if sent(body)[-1].get("role") == "user" else "In Leeds"


async def plain(stage):
    stage.api.respond = one_tool_call_a_turn
    session = stage.store.session("chat", actor=lambda wrapper: wrapper.context)
    await stage.talk(session, "a", "b", context="ann")
    assert len(sent(stage.api.model_requests[-1])) == 7
    assert {event.actor for event in await session.events()} == {"ann"}
    limited = stage.store.session("chat", session_settings={"limit": 1})
    await stage.talk(limited, "c")
    assert len(sent(stage.api.model_requests[-1])) == 4
    assert ((await limited.pop_item())["role"], await session.count()) == ("assistant", 11)
    await limited.clear_session()
    assert await session.get_items() == []


async def compactor(stage):
    """It runs, and is not given what a filter hid, even if a limit could explain that."""
    covered = []

    def summarize(items):
        covered.extend(items)
        return [SUMMARY]

    session = stage.store.session("chat", compactor=summarize, session_settings={"limit": 50})
    await session.add_items(said("SECRET"))
    stage.api.respond = one_tool_call_a_turn
    await stage.talk(session, *"abcd", run_config=RunConfig(call_model_input_filter=hide_secrets))
    assert (await session.get_items(), len(covered)) == ([*said("SECRET"), SUMMARY], 16)


async def openai_compactor(stage):
    session = stage.store.session("chat", compactor=OpenAICompactor(trigger=1, mode="input"))
    result = await Runner.run(stage.agent, "a", session=session)
    assert (await session.get_items(), result.context_wrapper.usage.requests) == ([SUMMARY], 2)


async def wrapper_keeps_an_append(stage):
    session = stage.store.session("chat")
    stage.api.during_request = lambda: session.sync.add_items(said("meanwhile"))
    await session.add_items(said("a"))
    await stage.wrap(session).run_compaction(BY_INPUT)
    assert await session.get_items() == [SUMMARY, *said("meanwhile")]
    await stage.talk(stage.wrap(session, should_trigger_compaction=lambda context: True), "b")
    assert await session.get_items() == [SUMMARY, *said("meanwhile")]
    assert len(stage.api.requests) == 2


async def wrapper_uploads_no_redacted_text(stage):
    session = stage.store.session("chat")
    wrapped = stage.wrap(session)
    await stage.talk(wrapped, "card 4111")
    await session.redact("4111")
    try:
        await wrapped.run_compaction({"force": True})
    except ConflictError:
        await wrapped.run_compaction(BY_INPUT)
    assert [request["input"][0] for request in stage.api.requests] == said("card [redacted]")


async def wrapper_shows_a_limit(stage):
    stage.api.respond = one_tool_call_a_turn
    await stage.talk(stage.wrap(stage.store.session("chat", session_settings={"limit": 2})), *"ab")
    assert [item.get("role") for item in sent(stage.api.model_requests[2])] == ["assistant", "user"]


async def recording_runner(stage):
    session, refunds = stage.store.session("chat"), []
    agent = runs.support(stage.agent.model, refunds)
    runs.script(stage.api, ToolCall("refund", {"order": "7"}, "call_r"))
    await runs.run(agent, "a", session=session, streamed=True)
    await turnlog.Runner.resume(agent, session=session, approve=["call_r"])
    calls, [run] = await session.model_calls(), await session.runs()
    assert [call.input for call in calls] == list(map(sent, stage.api.model_requests))
    assert (refunds, run.outcome, calls[0].endpoint) == (["7"], "completed", f"{stage.api.url}/")


# With the name of the feature's declaration in `turnlog.adapters.openai.private`.
USES = {
    plain: None,
    compactor: "COMPACTOR",
    openai_compactor: "OPENAI_COMPACTOR",
    wrapper_keeps_an_append: "SDKS_WRAPPER",
    wrapper_uploads_no_redacted_text: "SDKS_WRAPPER",
    wrapper_shows_a_limit: "SDKS_WRAPPER",
    recording_runner: "RUNNER",
}


async def outcome(use, api):
    """Gives "works", or the message of the refusal."""
    async with AsyncOpenAI(max_retries=0) as client:
        agent = Agent(name="Support", model=OpenAIResponsesModel("gpt-test", client), tools=[track])
        with Store(":memory:", key=generate_key()) as store:
            try:
                await use(Stage(store, api, client, agent))
            except UnsupportedSdkError as error:
                kinds = {event.kind for event in await store.session("chat").events()}
                assert (api.requests, api.model_requests, kinds - {"add"}) == ([], [], set())
                return str(error)
    return "works"


def outcomes():
    agents.set_tracing_disabled(True)
    for use in USES:
        with mock_openai.serve() as api:
            os.environ.update(OPENAI_BASE_URL=api.url, OPENAI_API_KEY="dummy")
            yield use.__name__, asyncio.run(outcome(use, api))
