"""A graph still has in memory what was destroyed while it ran."""

from datetime import timedelta

import pytest
from langchain_core.messages import AIMessage
from langgraph.types import Command, interrupt

from support.graphs import STATES, agent, answer, ask, chain, texts, thread
from turnlog import ConflictError, ErasedError, SubjectError

CHAT = thread()


def quoting(state):
    said = state["messages"][0].content
    return {"messages": [AIMessage(f"You said: {said}")], "note": {"heard": [said]}}


@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("how", ["text", "item"])
def test_later_steps_do_not_store_redacted_text(store, saver, state, durability, how):
    def redact(_):
        session = store.session("chat").sync
        session.redact("Mill Lane") if how == "text" else session.redact_item(0)

    chain(saver, answer, state=state).invoke(ask("I live in Mill Lane"), CHAT)
    graph = chain(saver, redact, quoting, state=state)
    graph.invoke(ask("Where do I live?"), CHAT, durability=durability)
    assert list(store.search("Mill Lane", everywhere=True)) == []
    left = "I live in [redacted]" if how == "text" else "[redacted]"
    assert texts(graph.get_state(CHAT).values["messages"])[-1] == f"You said: {left}"
    assert store.verify()


def test_a_later_run_may_store_the_same_text(store, saver):
    graph = chain(saver, answer)
    graph.invoke(ask("Mill Lane"), CHAT)
    store.session("chat").sync.redact("Mill Lane")
    graph.invoke(ask("Mill Lane"), CHAT)
    assert texts(store.session("chat").sync.get_items())[::2] == ["[redacted]", "Mill Lane"]


def test_a_snapshot_from_before_a_redaction_does_not_write_the_text_back(store, saver):
    graph = chain(saver, answer)
    graph.invoke(ask("I live in Mill Lane", note="Mill Lane"), CHAT)
    snapshot = graph.get_state(CHAT)
    store.redact("Mill Lane")
    graph.update_state(snapshot.config, snapshot.values)
    assert list(store.search("Mill Lane", everywhere=True)) == []
    graph.update_state(CHAT, {"note": "Back in Mill Lane"})
    assert graph.get_state(CHAT).values["note"] == "Back in Mill Lane"


DESTROY = {
    "expired": lambda store: store.expire(timedelta(0)),
    "erased": lambda store: store.erase("chat"),
    "reopened": lambda store: (store.erase("chat"), store.reopen("chat")),
}


@pytest.mark.parametrize("how", DESTROY)
@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_run_does_not_bring_its_thread_back(store, saver, how, durability):
    chain(saver, answer).invoke(ask("Mill Lane"), CHAT)
    graph = chain(saver, lambda _: DESTROY[how](store) and None, quoting)
    with pytest.raises((ConflictError, ErasedError)):
        graph.invoke(ask("Where do I live?"), CHAT, durability=durability)
    assert store.sessions() == []


@pytest.mark.parametrize("how", ["expired", "reopened"])
@pytest.mark.parametrize("by_id", [False, True])
def test_a_late_resume_does_not_bring_its_thread_back(store, saver, how, by_id):
    ran = []
    graph = chain(saver, lambda _: ran.append(interrupt("Refund?")))
    [waiting] = graph.invoke(ask("Mill Lane"), CHAT)["__interrupt__"]
    DESTROY[how](store)
    with pytest.raises(ConflictError, match="nothing to resume"):
        graph.invoke(Command(resume={waiting.id: "Yes"} if by_id else "Yes"), CHAT)
    assert (ran, store.sessions()) == ([], [])


def test_no_subject_in_the_config_opens_only_a_thread_without_one(store, saver):
    graph = agent(saver)
    graph.invoke(ask("hello"), thread(turnlog_subject="ann"))
    for call in (graph.get_state, lambda config: graph.invoke(ask("mine now"), config)):
        with pytest.raises(SubjectError):
            call(thread(turnlog_subject=None))
    assert list(saver.list({"configurable": {"turnlog_subject": None}})) == []
    assert len(graph.get_state(CHAT).values["messages"]) == 2
    assert len(graph.invoke(ask("hello"), thread("new", turnlog_subject=None))["messages"]) == 2
