import operator
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypedDict
from uuid import uuid4

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, Overwrite, Send, interrupt

from support import ROOT, python, said
from support.graphs import STATES, Delta, Plain, agent, answer, ask, chain, texts, thread
from turnlog import ConflictError, TamperError
from turnlog.langgraph import TurnlogSaver

CHAT = thread()


def listed(store, name="chat"):
    return texts(store.session(name).sync.get_items())


def story(graph, durability):
    """Yields after each thing that it does to the thread."""

    def run(given, config=CHAT):
        return graph.invoke(given, config, durability=durability)

    yield run(ask("hello"))
    early = graph.get_state(CHAT).config
    yield run(ask("find parcel", note={"a": [1, None]}))
    yield run(ask("refund parcel"))
    yield run(Command(resume="refunded"))
    first, second, *_ = graph.get_state(CHAT).values["messages"]
    yield graph.update_state(CHAT, {"messages": [HumanMessage("hullo", id=first.id)]})
    yield graph.update_state(CHAT, {"messages": [RemoveMessage(second.id)]})
    yield run(ask("and then"))
    yield run(ask("another way"), early)
    yield run({"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), HumanMessage("afresh")]})
    yield run({"messages": Overwrite([HumanMessage("overwritten", id="o")])})
    yield run(None, [*graph.get_state_history(CHAT)][-2].config)


def seen(snapshot):
    values = snapshot.values | {"messages": texts(snapshot.values.get("messages", ()))}
    questions = [each.value for each in snapshot.interrupts]
    return values, snapshot.next, snapshot.metadata, questions


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("state", STATES)
def test_a_graph_does_what_it_does_in_memory_and_the_list_follows(store, saver, state, durability):
    ours, theirs = agent(saver, state), agent(InMemorySaver(), state)
    for _ in zip(story(ours, durability), story(theirs, durability), strict=True):
        assert seen(ours.get_state(CHAT)) == seen(theirs.get_state(CHAT))
        assert listed(store) == texts(theirs.get_state(CHAT).values["messages"])
    saver.copy_thread("chat", "copy")
    expected = list(map(seen, theirs.get_state_history(CHAT)))
    for name in ("chat", "copy"):
        assert list(map(seen, ours.get_state_history(thread(name)))) == expected
    assert listed(store, "copy") == listed(store)
    assert store.verify().problems == []


@pytest.mark.parametrize("state", STATES)
async def test_an_async_graph_pauses_and_goes_on(kind, new_place, state):
    store = new_place(kind).open()
    graph = agent(TurnlogSaver(store), state)
    await graph.ainvoke(ask("refund parcel"), CHAT)
    assert (await graph.aget_state(CHAT)).interrupts[0].value == {"refund": "parcel"}
    result = await graph.ainvoke(Command(resume="refunded"), CHAT)
    expected = ["refund parcel", "", "refunded parcel", "answer 3"]
    assert texts(result["messages"]) == listed(store) == expected
    assert len([each async for each in graph.aget_state_history(CHAT, limit=2)]) == 2


def test_another_process_resumes_with_no_agents_sdk(kind, new_place):
    place = new_place(kind)
    graph = agent(TurnlogSaver(place.open()))
    graph.invoke(ask("refund parcel"), CHAT)
    code = """
import sys
sys.modules["agents"] = sys.modules["openai"] = None
sys.path.append(sys.argv[1])
from langgraph.types import Command
from support.graphs import agent, thread
from turnlog import Store
from turnlog.langgraph import TurnlogSaver
with Store(sys.argv[2]) as store:
    agent(TurnlogSaver(store)).invoke(Command(resume="agreed"), thread())
"""
    python(code, ROOT / "tests", place.url, env=os.environ | {"TURNLOG_KEY": place.key})
    expected = ["refund parcel", "", "agreed parcel", "answer 3", "thanks", "answer 5"]
    assert texts(graph.invoke(ask("thanks"), CHAT)["messages"]) == expected


def test_stores_that_run_one_thread_at_once_lose_no_checkpoint(kind, new_place):
    place = new_place(kind)
    stores = [place.open() for _ in range(3)]

    def talk(store):
        graph = chain(TurnlogSaver(store), answer)
        for _ in range(4):
            graph.invoke(ask(uuid4().hex), CHAT)

    with ThreadPoolExecutor() as pool:
        list(pool.map(talk, stores))
    history = list(chain(TurnlogSaver(stores[0]), answer).get_state_history(CHAT))
    assert len(history) == 3 * 4 * 3
    assert listed(stores[1]) == texts(history[0].values["messages"])
    assert stores[2].verify().problems == []


@pytest.mark.parametrize("own_memory", [None, True])
def test_subgraphs_pause_and_store_no_message_again(place, store, saver, own_memory):
    graph = chain(saver, agent(own_memory), answer)
    for turn in range(6):
        graph.invoke(ask(f"refund parcel-{turn}"), CHAT)
        inner = graph.get_state(CHAT, subgraphs=True).tasks[0].state
        assert inner.values["messages"][-1].tool_calls[0]["args"] == {"what": f"parcel-{turn}"}
        result = graph.invoke(Command(resume="refunded"), CHAT)
    assert listed(store) == texts(result["messages"])
    assert len(result["messages"]) == 30
    assert place.sql("SELECT count(*) FROM turnlog_contents WHERE id >= 0") == [(30,)]


def test_parallel_branches_keep_their_order_and_finished_ones_do_not_run_again(store, saver):
    ran = []

    def branch(given):
        ran.append(given["n"])
        said = interrupt("go on?") if given["n"] == 3 else given["n"]
        return {"messages": [AIMessage(f"branch {said}")]}

    builder = StateGraph(Plain).add_node("branch", branch)
    builder.add_conditional_edges(
        START, lambda s: [Send("branch", {"n": n, **s}) for n in range(9)]
    )
    graph = builder.compile(checkpointer=saver)
    graph.invoke(ask("fan out"), CHAT)
    graph.invoke(Command(resume=3), CHAT)
    assert sorted(ran) == sorted([*range(9), 3])
    assert listed(store) == ["fan out", *(f"branch {n}" for n in range(9))]
    assert len(list(store.search("fan out"))) == 1


def test_the_functional_api_remembers_tasks_and_the_previous_value(saver):
    @task
    def double(number):
        return 2 * number

    @entrypoint(checkpointer=saver)
    def total(number, *, previous=None):
        return (previous or 0) + double(number).result() + interrupt("more?")

    for expected in (7, 14):
        total.invoke(3, CHAT)
        assert total.invoke(Command(resume=1), CHAT) == expected


def test_plain_dicts_are_the_list_even_if_they_repeat_or_change_places(store):
    class State(TypedDict):
        history: Annotated[list, operator.add]

    saver = TurnlogSaver(store, messages_key="history")
    graph = chain(saver, lambda _: {"history": said("ok", role="assistant")}, state=State)
    for _ in range(2):
        history = graph.invoke({"history": said("yes")}, CHAT)["history"]
    session = store.session("chat").sync
    assert session.get_items() == history
    version = session.version()
    graph.update_state(CHAT, {"history": Overwrite(history[::-1])})
    assert session.get_items() == history[::-1]
    assert len({entry.id for entry in session.entries()}) == 4
    assert session.diff(version).added


@pytest.mark.parametrize("state", STATES)
def test_a_question_is_stored_once_in_whatever_form_it_comes(store, saver, state):
    forms = ["<0>", [("user", "<1>")], said("<2>"), said("<3>")[0], [HumanMessage("<4>")]]
    for number, form in enumerate([*forms, [("human", "<5>"), HumanMessage("and"), "more"]]):
        chain(saver, answer, state=state).invoke({"messages": form}, CHAT)
        assert len(list(store.search(f"<{number}>"))) == 1


def test_a_message_changed_in_place_is_stored_as_changed(store, saver):
    def shout(state):
        state["messages"][0].content = "HELLO"
        return answer(state)

    chain(saver, answer, shout).invoke(ask("hello"), CHAT, durability="sync")
    assert listed(store) == ["HELLO", "answer 1", "answer 2"]


def test_a_turn_takes_no_more_room_late_than_early(place, saver):
    def ponder(state):  # It leaves a gap in the ids of the list.
        return {"note": AIMessage(uuid4().hex)}

    graph, sizes = chain(saver, chain(None, ponder, answer)), []
    for _ in range(3):
        for _ in range(12):
            graph.invoke(ask("hello"), CHAT)
        sizes += place.sql("SELECT sum(length(ciphertext)) FROM turnlog_contents")[0]
    assert sizes[2] - sizes[1] < 1.03 * (sizes[1] - sizes[0])


def test_an_unchanged_value_is_stored_once(store, saver):
    graph = chain(saver, answer)
    graph.invoke(ask("hello", note="a long document"), CHAT)
    before = len(list(store.search("a long document")))
    graph.invoke(ask("again"), CHAT)
    assert len(list(store.search("a long document"))) == before
    assert graph.get_state(CHAT).values["note"] == "a long document"


def test_the_list_and_the_graph_cannot_be_made_to_disagree(store, saver):
    graph = chain(saver, answer)
    graph.invoke(ask("hello"), CHAT)
    with pytest.raises(ConflictError, match="update_state"):
        store.session("chat").sync.pop_item()
    store.session("other").sync.add_items(said("from another framework"))
    with pytest.raises(ConflictError, match="id of its own"):
        graph.invoke(ask("hello"), thread("other"))
    assert listed(store, "other") == ["from another framework"]


@pytest.mark.parametrize("hidden", ["state", "result"])
def test_a_record_taken_out_of_the_index_is_an_error_and_not_a_shorter_thread(place, saver, hidden):
    graph = chain(saver, answer, state=Delta)
    graph.invoke(ask("hello"), CHAT)
    place.tamper("UPDATE turnlog_events SET operation = NULL WHERE kind = :kind", kind=hidden)
    with pytest.raises(TamperError):
        graph.get_state(CHAT)
    assert place.open().verify().problems


def test_listing_filters_and_goes_through_all_threads(store, saver):
    graph = chain(saver, answer)
    store.session("no graph").sync.add_items(said("hello"))
    for _ in range(8):
        graph.invoke(ask("hello"), thread("a", team="red"))
    graph.invoke(ask("hello"), thread(7, team="blue"))
    assert len(list(saver.list(None))) == 27
    blue = list(saver.list(None, filter={"team": "blue", "source": "loop"}))
    assert [each.config["configurable"]["thread_id"] for each in blue] == ["7", "7"]
    assert [each.config for each in saver.list(blue[1].config)] == [blue[1].config]
    assert len(list(saver.list(thread("a"), limit=22))) == 22


def test_bad_arguments_are_named(saver):
    with pytest.raises(TypeError, match="Store"):
        TurnlogSaver("chats.db")
    with pytest.raises(ValueError, match="thread_id"):
        saver.get_tuple({"configurable": {}})
    with pytest.raises(TypeError, match="turnlog_subject"):
        saver.get_tuple(thread(turnlog_subject=["ann"]))
    with pytest.raises(TypeError, match="list of ids"):
        saver.prune("chat", strategy="delete")
    with pytest.raises(ValueError, match="strategy"):
        saver.prune(["chat"], strategy="all")
