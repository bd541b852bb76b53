"""Each story runs on SQLiteSession and on Turnlog, and the model must not see a difference."""

import asyncio
import warnings
from contextlib import ExitStack, closing

import pytest
from agents import Agent, RunConfig, Runner, RunState, SessionSettings, SQLiteSession
from agents.testing import ScriptedModel

from support import said
from support.agents import call, refund, reply, talk, track


class Stage:
    def __init__(self, open_session):
        self._open, self.sessions, self.model = open_session, {}, ScriptedModel()

    def session(self, name="chat", **options):
        self.sessions[name] = self._open(name, **options)
        return self.sessions[name]

    def agent(self, *steps, name="Support", **options):
        self.model.extend(steps)
        return Agent(name=name, model=self.model, tools=[track, refund], **options)


def one_loop(stage):
    agent, session = stage.agent(reply("1"), reply("2")), stage.session()

    async def converse():
        await Runner.run(agent, "Hi", session=session)
        await Runner.run(agent, "Again", session=session)

    asyncio.run(converse())


def a_loop_for_each_call(stage):
    talk(stage.agent(*map(reply, "123")), stage.session(), "a", "b\0\ud800", "c")


def run_sync(stage):
    agent, session = stage.agent(reply("1"), reply("2")), stage.session()
    with asyncio.Runner(), warnings.catch_warnings():  # provides the thread's loop, and closes it
        # The SDK warns of this in a second run, whatever the session.
        warnings.filterwarnings("ignore", ".* after loop.shutdown_asyncgens", ResourceWarning)
        Runner.run_sync(agent, "Hi", session=session)
        Runner.run_sync(agent, "Again", session=session)


def run_streamed(stage):
    agent, session = stage.agent(call("track", order="7"), reply("1"), reply("2")), stage.session()

    async def converse():
        for text in ("Where is it?", "Thanks"):
            assert [
                e async for e in Runner.run_streamed(agent, text, session=session).stream_events()
            ]

    asyncio.run(converse())


def tool_calls(stage):
    agent = stage.agent(call("track", order="7"), reply("1"), reply("2"))
    talk(agent, stage.session(), "Where is it?", "Thanks")


def a_handoff(stage):
    billing = stage.agent(call("transfer_to_billing"), reply("1"), reply("2"), name="billing")
    session = stage.session()
    [result] = talk(stage.agent(handoffs=[billing]), session, "My invoice")
    assert result.last_agent is billing
    talk(billing, session, "Thanks")


def two_agents_share_a_session(stage):
    talk(stage.agent(reply("1")), stage.session(), "Hi")
    talk(stage.agent(reply("2"), name="Billing"), stage.session(), "And you?")


def separate_users(stage):
    agent = stage.agent(*map(reply, "1234"))
    for user in "abab":
        talk(agent, stage.session(user), f"I am {user}")


def list_input_with_an_image(stage):
    image = {"type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "low"}
    message = {"role": "user", "content": [{"type": "input_text", "text": "Broken"}, image]}
    talk(stage.agent(reply("1"), reply("2")), stage.session(), [message], "Well?")


def a_session_input_callback(stage):
    config = RunConfig(session_input_callback=lambda history, new: history[-1:] + new)
    talk(stage.agent(*map(reply, "123")), stage.session(), *"abc", run_config=config)


def a_limit_on_the_run(stage):
    agent = stage.agent(call("track", order="7"), reply("1"), reply("2"))
    config = RunConfig(session_settings=SessionSettings(limit=2))
    talk(agent, stage.session(), "a", "b", run_config=config)


def a_limit_on_the_session(stage):
    agent = stage.agent(call("track", order="7"), reply("1"), reply("2"))
    talk(agent, stage.session(session_settings={"limit": 2}), "a", "b")


def an_approval_pause_and_its_resume(stage):
    agent = stage.agent(call("refund", order="7"), reply("1"), reply("2"))
    [paused] = talk(agent, stage.session(), "Refund it")
    state = asyncio.run(RunState.from_string(agent, paused.to_state().to_string()))
    [request] = state.get_interruptions()
    state.approve(request)
    talk(agent, stage.session(), state, "Thanks")


def a_corrective_system_message(stage):
    agent, session = stage.agent(reply("1"), reply("2")), stage.session()
    talk(agent, session, "a")
    asyncio.run(session.add_items(said("The price was wrong.", role="system")))
    talk(agent, session, "b")


def undo_by_pop(stage):
    agent, session = stage.agent(*map(reply, "123")), stage.session()
    talk(agent, session, "a", "mistake")
    assert [asyncio.run(session.pop_item())["role"] for _ in range(2)] == ["assistant", "user"]
    talk(agent, session, "b")


def play(story, open_session):
    stage = Stage(open_session)
    story(stage)
    assert stage.model.remaining_steps == 0
    stored = {name: asyncio.run(each.get_items(1000)) for name, each in stage.sessions.items()}
    return [each.input for each in stage.model.calls], stored


@pytest.mark.parametrize(
    "story",
    [
        one_loop,
        a_loop_for_each_call,
        run_sync,
        run_streamed,
        tool_calls,
        a_handoff,
        two_agents_share_a_session,
        separate_users,
        list_input_with_an_image,
        a_session_input_callback,
        a_limit_on_the_run,
        a_limit_on_the_session,
        an_approval_pause_and_its_resume,
        a_corrective_system_message,
        undo_by_pop,
    ],
)
def test_the_model_receives_what_it_would_with_sqlitesession(story, store, tmp_path):
    with ExitStack() as stack:

        def peer(name, **options):
            return stack.enter_context(closing(SQLiteSession(name, tmp_path / "sdk.db", **options)))

        inputs, stored = play(story, peer)
    assert len(inputs[-1]) > 1  # The story does depend on its history.
    assert play(story, store.session) == (inputs, stored)


async def test_the_runners_own_writes_carry_the_apps_user(store):
    session = store.session("chat", actor=lambda wrapper: wrapper.context["user"])
    agent = Stage(None).agent(call("track", order="7"), reply("1"))
    await Runner.run(agent, "Hi", session=session, context={"user": "customer-7"})
    assert {event.actor for event in await session.events()} == {"customer-7"}
