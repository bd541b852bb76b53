"""A real agent of each framework keeps its conversation, and its runs are on record."""

import asyncio
import io
import json

import pytest

import turnlog
from support import ROOT, apps, python
from support.by_hand import as_found, as_in_the_logs
from support.manual import examples, run_example


@pytest.fixture
def place(kind, new_place):
    return new_place(kind)


def steps(run):
    return [(each.kind, each.name) for each in run.steps if each.kind != "model_call"]


async def test_calls_and_tools_land_in_the_conversations_session(app, store, chat, provider):
    await asyncio.gather(app.say("ann", "chat", "find parcel"), app.say("bob", "other", "hello"))
    await app.say("ann", "chat", "thanks")
    expected = ["find parcel", "That is done.", "thanks", "Noted: thanks"]
    assert await app.texts("ann", "chat") == expected
    first, second = chat.runs()
    assert (first.agent, first.outcome, second.outcome) == ("support", "completed", "completed")
    assert steps(first) == [("tool_start", "find"), ("tool_end", "find")]
    calls = chat.model_calls()
    assert (len(calls), len(provider.received)) == (3, 4)
    assert "hello" not in json.dumps([each.input for each in calls])
    answer = next(each for each in chat.entries() if "That is done." in json.dumps(each.item))
    assert [each.id for each in chat.model_calls(item=answer.id)] == [calls[1].id]
    assert chat.info().subject == "ann"
    chat.annotate(answer.id, "thumbs", "down")
    assert store.export_evals(io.BytesIO(), value="down").records == 1
    store.seal()
    assert as_found(store) == as_in_the_logs(store)
    assert [run.id for run in store.runs(tool="find")] == [first.id]
    assert store.verify().problems == []


@pytest.mark.parametrize("approved", [False, True])
async def test_a_tool_waits_for_its_approval(app, framework, store, chat, approved):
    await app.say("ann", "chat", "refund A1")
    assert apps.REFUNDS == []
    waiting = [(each.tool, json.loads(each.arguments)) for each in chat.pending()]
    assert [(each.tool, json.loads(each.arguments)) for each in store.pending()] == waiting
    await app.decide("ann", "chat", approved)
    assert store.pending() == []
    assert ["A1"] * approved == apps.REFUNDS
    assert (await app.texts("ann", "chat"))[-1] == "That is done."
    if framework != "chatkit":  # Its browser decides, and the thread's item says how.
        assert (waiting, chat.pending()) == ([("refund", {"what": "A1"})], [])
        first, second = chat.runs()
        assert (first.outcome, steps(first)) == ("paused", [("approval_asked", "refund")])
        ran = ["approval_given", "tool_start", "tool_end"] if approved else ["approval_refused"]
        assert steps(second) == [(each, "refund") for each in ran]


RESTARTED = """
import asyncio, sys, warnings
sys.path.insert(0, sys.argv[1])
warnings.simplefilter("ignore")
import agents, turnlog
from support import apps

async def main():
    agents.set_tracing_disabled(True)
    async with turnlog.async_http_client() as http:
        for name, app in apps.APPS.items():
            await app(store, http).decide("ann", name, True)

with turnlog.Store(sys.argv[2], key=sys.argv[3]) as store:
    asyncio.run(main())
print(*apps.REFUNDS)
"""


async def test_another_process_goes_on_from_a_pause(sqlite_place, provider, async_http):
    store = sqlite_place.open()
    made = {name: app(store, async_http) for name, app in apps.APPS.items()}
    for name, app in made.items():
        await app.say("ann", name, f"refund {name}")
    assert python(RESTARTED, ROOT / "tests", sqlite_place.url, sqlite_place.key).split() == [*made]
    for name, app in made.items():
        assert await app.texts("ann", name) == [f"refund {name}", "That is done."]


async def test_two_writers_lose_no_turn_that_they_were_told_is_stored(
    app, framework, place, async_http
):
    from google.adk.errors import StaleSessionError
    from pydantic_ai.conversation_store import ConversationConflict

    other = apps.APPS[framework](place.open(), async_http)
    await app.say("ann", "chat", "hello")
    questions = {"one": app, "two": other}
    turns = (each.say("ann", "chat", text) for text, each in questions.items())
    outcomes = await asyncio.gather(*turns, return_exceptions=True)
    errors = [each for each in outcomes if isinstance(each, Exception)]
    assert all(isinstance(each, ConversationConflict | StaleSessionError) for each in errors)
    assert len(errors) <= (framework != "chatkit")
    texts = await app.texts("ann", "chat")
    stored = [text for text, each in zip(questions, outcomes, strict=True) if each not in errors]
    assert all(texts.count(each) == 1 for each in stored)
    answers = [each for each in texts if each not in ("hello", *questions)]
    assert len(answers) == 1 + len(stored)
    assert place.open().verify().problems == []


async def test_a_tool_that_raises_is_a_failed_step(app, framework, store, chat):
    if framework == "chatkit":  # The Agents SDK tells the model.
        await app.say("ann", "chat", "find nothing")
    else:
        with pytest.raises(LookupError):
            await app.say("ann", "chat", "find nothing")
    [run] = chat.runs()
    assert steps(run) == [("tool_start", "find"), ("tool_error", "find")]
    assert run.outcome == ("completed" if framework == "chatkit" else "failed")
    await app.delete("ann", "chat")
    assert store.sessions() == []


@pytest.mark.parametrize("framework", ["adk"])
async def test_the_reader_of_adks_events_is_outside_the_run(app, chat, async_http, provider):
    events = app.events("ann", "chat", text="find parcel")
    await anext(events)
    with pytest.raises(turnlog.NoSessionError):
        await async_http.post(f"{provider.url}/v1/responses", json={"model": "m", "input": "x"})
    await events.aclose()
    assert [each.outcome for each in chat.runs()] == ["cancelled"]


@pytest.mark.parametrize("framework", ["pydantic-ai"])
async def test_a_streamed_run_and_an_agent_in_a_tool_are_one_run(app, store, chat):
    from pydantic_ai import Agent, Conversation

    recording = app.kept.recording(scope=lambda context: context.user_id, labels={"prompt": "v7"})
    inner = Agent(app.agent.model, name="inner", capabilities=[recording])
    outer = Agent(app.agent.model, name="outer", capabilities=[recording])

    @outer.tool_plain
    async def find(what: str) -> str:
        return (await inner.run(f"about {what}")).output

    options = {"conversation": Conversation(conversation_id="chat"), "user_id": "ann"}
    async with outer.run_stream("find parcel", **options) as stream:
        assert await stream.get_output() == "That is done."
    [run] = chat.runs()
    assert (run.outcome, run.labels, run.usage.requests) == ("completed", {"prompt": "v7"}, 3)
    assert [each.agent for each in chat.model_calls()] == ["outer", "inner", "outer"]
    assert [each.subject for each in store.sessions()] == ["ann"]


@pytest.mark.parametrize("framework", ["adk"])
async def test_adks_buffer_and_its_sub_agents_are_recorded(app, chat):
    from google.adk.sessions import BufferedSessionService
    from google.adk.workflow import Workflow

    buffered = BufferedSessionService(app.kept)
    root = Workflow(name="root", edges=[("START", app.agent)])
    options = {"app_name": "shop", "session_service": buffered, "auto_create_session": True}
    app.runner = type(app.runner)(node=root, **options)
    await app.say("ann", "chat", "find parcel")
    await buffered.close()
    assert await app.texts("ann", "chat") == ["find parcel", "That is done."]
    assert [each.agent for each in (*chat.runs(), *chat.model_calls())] == [
        "root",
        "support",
        "support",
    ]


async def test_the_manuals_lines_run_and_record_every_call(provider, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TURNLOG_KEY", turnlog.generate_key())
    names, (*lines, erasing) = {}, examples(page := ROOT / "docs/frameworks.md")
    for code in lines:
        await run_example(code, page, names)
    sessions = (names["store"].session(e.session_id).sync for e in names["store"].sessions())
    assert [len(each.model_calls()) for each in sessions] == [1] * 5
    await run_example(erasing, page, names)
