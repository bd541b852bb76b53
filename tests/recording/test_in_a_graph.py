"""A graph on TurnlogSaver records its runs with no other code."""

import asyncio
import io
import json
import zipfile
from types import SimpleNamespace
from uuid import uuid4

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from support import eventually, said
from support.clients import APIS, as_json
from support.graphs import agent, answer, ask, chain, find, refund, thread
from support.mock_openai import ToolCall
from support.runs import all_stored, steps
from turnlog import NoSessionError, UnavailableError
from turnlog.langgraph import TurnlogSaver
from turnlog.sessions.open_run import KEEPER

CHAT = thread(turnlog_subject="ann", turnlog_actor="ann")


def model_for(api, http, async_http):
    clients = {"http_client": http, "http_async_client": async_http, "max_retries": 0}
    if api == "gemini":
        from google import genai
        from langchain_google_genai import ChatGoogleGenerativeAI

        model = ChatGoogleGenerativeAI(model="gemini-3-flash")
        options = {"httpx_client": http, "httpx_async_client": async_http}
        model.client = genai.Client(http_options=options)
        return model
    if api == "anthropic":
        from langchain_anthropic import ChatAnthropic

        return ChatAnthropic(model="claude", **clients)
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(
        model="gpt", use_responses_api=api == "responses", stream_usage=True, **clients
    )


@pytest.fixture(params=APIS)
def any_model(request, provider, http, async_http):
    return model_for(request.param, http, async_http)


@pytest.fixture
def model(provider, http, async_http):
    return model_for("chat", http, async_http)


@pytest.fixture
def saver(local):
    return TurnlogSaver(local)


def script(provider, *answers):
    left = iter(answers)
    provider.respond = lambda body: next(left, f"This is answer {len(provider.received)}.")


async def invoke(graph, given, config, how):
    if how == "blocking":
        graph.invoke(given, config)
    elif how == "async":
        await graph.ainvoke(given, config)
    elif how == "at exit":
        graph.invoke(given, config, durability="exit")
    else:
        assert [each async for each in graph.astream(given, config, stream_mode="messages")]


HOW = pytest.mark.parametrize("how", ["blocking", "async", "streamed", "at exit"])


@HOW
async def test_each_invocation_is_a_run_with_its_calls_and_tools(
    provider, any_model, saver, chat, how
):
    script(provider, ToolCall("find", {"what": "A1"}), "Yes.", "Yes.")
    graph = create_agent(
        any_model, [find], system_prompt="Be kind.", name="clerk", checkpointer=saver
    )
    for text in ("Where is A1?", "Really?"):
        await invoke(graph, ask(text), thread(turnlog_actor="ann", turnlog_labels={"v": 7}), how)
    calls, (first, second) = await chat._like_this("chat").model_calls(), await chat.runs()
    assert [call.request for call in calls] == provider.received
    assert [call.response for call in calls] == provider.answered
    assert (first.agent, first.actor, first.labels, first.outcome) == (
        "clerk",
        "ann",
        {"v": 7},
        "completed",
    )
    assert [step.kind for step in first.steps] == [
        "model_call",
        "tool_start",
        "tool_end",
        "model_call",
    ]
    assert (first.steps[1].name, first.steps[1].text) == ("find", '{"what": "A1"}')
    assert [call.run for call in calls] == [first.id, first.id, second.id]
    made = [await chat.model_calls(item=entry.id) for entry in await chat.entries()]
    assert made == [[], calls[:1], [], calls[1:2], [], calls[2:]]


@pytest.fixture
def chat(local):
    return local.session("chat")


@HOW
async def test_subgraphs_and_raw_clients_record_in_the_thread(
    provider, model, chat_client, saver, local, how
):
    def raw(state):
        chat_client.ask("raw")

    inner = create_agent(model, name="inner")

    @tool
    def delegate(question: str) -> str:
        """Asks a colleague."""
        return inner.invoke(ask(question))["messages"][-1].content

    script(provider, "Noted.", ToolCall("delegate", {"question": "Is A1 paid?"}))
    graph, name = chain(saver, raw, create_agent(model, [delegate], name="outer")), uuid4()
    await invoke(graph, ask("Hello"), thread(name), how)
    calls, [run] = (
        await local.session(str(name)).model_calls(),
        await local.session(str(name)).runs(),
    )
    assert [call.request for call in calls] == provider.received
    assert [call.agent for call in calls] == ["LangGraph", "outer", "inner", "outer"]
    assert steps(run) == [("tool_start", "delegate"), ("tool_end", "delegate")]
    await local.session(str(name)).redact_item((await local.session(str(name)).entries())[1].id)
    nested = (await local.session(str(name)).model_calls())[2]
    assert ("A1" in as_json(nested.request), "answer 3" in as_json(nested.response)) == (
        False,
        False,
    )


def test_a_graph_on_another_checkpointer_has_no_session(provider, model):
    with pytest.raises(NoSessionError):
        create_agent(model, checkpointer=InMemorySaver()).invoke(ask("Hi"), CHAT)
    assert provider.received == []


def test_a_graph_and_a_block_each_keep_what_is_inside_them(
    provider, model, chat_client, saver, local, chat
):
    theirs = create_agent(model, [find], checkpointer=saver)

    def node(state):
        with local.session("block").record():
            chat_client.ask("in the block")
        theirs.invoke(ask("in the other thread"), thread("other"))
        chat_client.ask("in the node")

    script(provider, "a", ToolCall("find", {"what": "theirs"}))
    with chat.record(labels={"v": 7}, claim=True):
        chain(saver, node).invoke(ask("Hello"), thread())
    counts = [len(local.session(name).sync.model_calls()) for name in ("block", "other", "chat")]
    block, invocation = chat.sync.runs()
    assert (counts, block.steps, steps(invocation), invocation.labels) == (
        [1, 2, 1],
        [],
        [],
        {"v": 7},
    )


@HOW
async def test_an_interrupt_waits_and_its_answer_has_its_actor(saver, chat, how):
    graph = agent(saver)
    await invoke(graph, ask("refund A1"), CHAT, how)
    [waiting] = await chat.pending()
    assert waiting.call_id == graph.get_state(CHAT).interrupts[0].id
    assert (waiting.tool, json.loads(waiting.arguments)) == ("tools", {"refund": "A1"})
    with chat.record("titler"):
        assert await chat.pending() == [waiting]
    await invoke(graph, Command(resume="refunded"), thread(turnlog_actor="boss"), how)
    first, _, second = await chat.runs()
    assert (first.outcome, second.outcome, await chat.pending()) == ("paused", "completed", [])
    assert steps(first) == [("tool_start", "refund"), ("approval_asked", "tools")]
    given = second.steps[0]
    assert (given.kind, given.actor, given.text) == ("approval_answered", "boss", "refunded")
    assert (given.call_id, steps(second)[1:]) == (
        waiting.call_id,
        [("tool_start", "refund"), ("tool_end", "refund")],
    )


def test_interrupts_in_subgraphs_are_answered_one_by_one(saver, chat):
    builder = StateGraph(MessagesState)
    for name in "ab":
        builder.add_node(name, chain(None, lambda state, name=name: {"note": interrupt(name)}))
        builder.add_edge(START, name)
    graph = builder.compile(checkpointer=saver)
    graph.invoke(ask("Go"), CHAT)
    first, second = sorted(chat.sync.pending(), key=lambda each: each.tool)
    assert (first.arguments, second.arguments) == ('"a"', '"b"')
    with pytest.raises(RuntimeError, match="multiple pending"):
        graph.invoke(Command(resume=True), CHAT)
    graph.invoke(Command(resume={second.call_id: True}), CHAT)
    assert chat.sync.pending() == [first]
    graph.invoke(Command(resume={first.call_id: False}), CHAT)
    answers = [
        (step.kind, step.name) for run in chat.sync.runs() for step in run.steps if step.actor
    ]
    assert (answers, chat.sync.pending()) == (
        [("approval_given", "b"), ("approval_refused", "a")],
        [],
    )


@pytest.mark.parametrize("then", ["go on", "update", "new input"])
def test_a_breakpoint_waits_until_the_thread_goes_on(saver, chat, then):
    graph = agent(saver)
    graph.invoke(ask("find A1"), CHAT, interrupt_before=["tools"])
    assert [each.tool for each in chat.sync.pending()] == ["tools"]
    if then == "update":
        graph.update_state(CHAT, {"note": "changed"})
    else:
        graph.invoke(None if then == "go on" else ask("Hello"), CHAT)
    answers = [
        step.actor for run in chat.sync.runs() for step in run.steps if "answered" in step.kind
    ]
    assert (chat.sync.pending(), answers) == ([], ["ann"] * (then == "go on"))


async def test_an_interrupt_is_reached_by_redaction_and_the_access_export(saver, local, chat):
    agent(saver).invoke(ask("refund Quokka"), CHAT)
    local.export_subject("ann", archive := io.BytesIO())
    assert b"approval_asked" in zipfile.ZipFile(archive).read("data.json")
    await chat.redact("Quokka")
    assert json.loads((await chat.pending())[0].arguments) == {"refund": "[redacted]"}
    assert ("Quokka" in await all_stored(chat), local.verify().ok) == (False, True)


def test_how_an_invocation_ends_is_its_outcome(saver, chat):
    @tool
    def broken() -> str:
        """Fails."""
        raise KeyError("gone")

    with pytest.raises(KeyError):
        chain(saver, lambda state: broken.invoke({})).invoke(ask("a"), CHAT)
    with pytest.raises(GraphRecursionError):
        chain(saver, answer, answer, answer).invoke(ask("b"), CHAT | {"recursion_limit": 1})
    stream = chain(saver, answer, answer).stream(ask("c"), CHAT)
    next(stream), stream.close()
    chain(saver, answer).get_state(CHAT), chain(saver, answer).update_state(CHAT, ask("d"))
    runs = chat.sync.runs()
    assert [each.outcome for each in runs] == ["failed", "failed", "cancelled"]
    assert (runs[0].steps[-1].kind, runs[0].steps[-1].text) == ("tool_error", "KeyError: 'gone'")


def test_a_tool_does_not_run_unless_its_start_is_on_record(sqlite_place):
    saver, ran = TurnlogSaver(sqlite_place.open(timeout=0.05)), []

    def node(state):
        with sqlite_place.engine.connect() as other:
            other.exec_driver_sql("BEGIN IMMEDIATE")
            tool(lambda: ran.append(1), description="Acts.").invoke({})

    with pytest.raises(UnavailableError):
        chain(saver, node).invoke(ask("Go"), CHAT, durability="sync")
    assert ran == []


def test_a_copy_of_a_thread_has_no_calls(provider, model, saver, local):
    create_agent(model, [refund], checkpointer=saver).invoke({"messages": said("Hi")}, CHAT)
    saver.copy_thread("chat", "copy")
    copy = local.session("copy").sync
    assert (copy.runs(), copy.model_calls(item=copy.entries()[-1].id)) == ([], [])


def asking(*questions):
    return [lambda state, each=each: {"note": interrupt(each)} for each in questions]


def answers_in(run):
    return [(step.kind, step.text) for step in run.steps if step.actor]


def test_an_answer_that_no_interrupt_takes_is_no_step(saver, chat):
    graph = chain(saver, *asking("first?", "second?"))
    first = graph.invoke(ask("Go"), CHAT)["__interrupt__"][0].id
    for given in (True, {first: True}, False, True):
        graph.invoke(Command(resume=given), CHAT)
    assert list(map(answers_in, chat.sync.runs())) == [
        [],
        [("approval_given", "true")],
        [],
        [("approval_refused", "false")],
        [],
    ]


def test_an_answer_after_an_update_is_a_step(saver, chat):
    graph = chain(saver, *asking("Sure?"))
    graph.invoke(ask("Go"), CHAT)
    graph.update_state(CHAT, {"note": "changed"}, as_node=START)
    graph.invoke(Command(resume=True), CHAT)
    assert answers_in(chat.sync.runs()[-1]) == [("approval_given", "true")]


@pytest.mark.parametrize(
    ("decision", "kind"), [("approve", "approval_given"), ("reject", "approval_refused")]
)
def test_a_decision_for_langchains_middleware_is_a_yes_or_a_no(
    provider, model, saver, chat, decision, kind
):
    script(provider, ToolCall("find", {"what": "A1"}))
    asks = HumanInTheLoopMiddleware({"find": True})
    graph = create_agent(model, [find], middleware=[asks], checkpointer=saver)
    graph.invoke(ask("Where is A1?"), CHAT)
    graph.invoke(Command(resume={"decisions": [{"type": decision}]}), CHAT)
    assert [each for each, _ in answers_in(chat.sync.runs()[-1])] == [kind]


def test_an_interrupt_waits_when_the_reader_leaves_the_stream_at_it(saver, chat):
    for update in (stream := chain(saver, *asking("Sure?")).stream(ask("Go"), CHAT)):
        if "__interrupt__" in update:
            stream.close()
    assert [each.arguments for each in chat.sync.pending()] == ['"Sure?"']


def test_a_breakpoint_after_the_last_node_is_no_pause(saver, chat):
    chain(saver, answer).invoke(ask("Go"), CHAT, interrupt_after="*")
    assert (chat.sync.runs()[0].outcome, chat.sync.pending()) == ("completed", [])


def test_a_result_that_only_looks_like_an_error_is_none(saver, chat):
    declined = tool("pay", description="Pays.")(lambda: SimpleNamespace(status="error"))
    chain(saver, lambda state: {"note": declined.invoke({}).status}).invoke(ask("Go"), CHAT)
    assert steps(chat.sync.runs()[0]) == [("tool_start", "pay"), ("tool_end", "pay")]


async def test_an_invocation_that_is_cancelled_at_once_is_let_go(saver, chat, caplog):
    graph = chain(saver, answer)
    await graph.ainvoke(ask("Hello"), CHAT)
    for delay in range(30):
        task = asyncio.create_task(graph.ainvoke(ask("Hello"), CHAT))
        for _ in range(delay):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
    assert "AttributeError" not in caplog.text
    # A write that was under way can still begin a run, which then ends in the background.
    eventually(lambda: {run.outcome for run in chat.sync.runs()} <= {"completed", "cancelled"})
    eventually(lambda: not any(run.handle.is_on(chat._core) for run in KEEPER.runs()))
