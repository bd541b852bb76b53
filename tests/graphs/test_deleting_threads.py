from concurrent.futures import ThreadPoolExecutor
from typing import TypedDict
from uuid import UUID, uuid4

import pytest
from langchain_core.messages import AIMessage
from langgraph.types import Command

from support.graphs import Delta, agent, answer, ask, chain, texts, thread
from turnlog import ConflictError, ErasedError, HoldError
from turnlog.langgraph import TurnlogSaver

CHAT = thread()


def test_deleting_erases_unless_there_is_a_hold_and_the_id_can_be_used_again(kind, new_place):
    store = new_place(kind).open()
    saver = TurnlogSaver(store)
    graph = chain(saver, answer)
    graph.invoke(ask("secret"), thread(turnlog_subject="ann"))
    store.hold("chat", "case-1")
    with pytest.raises(HoldError):
        saver.delete_thread("chat")
    with pytest.raises(HoldError):
        saver.prune(["chat"], strategy="delete")
    store.release("chat", "case-1")
    saver.delete_thread("chat", actor="officer", reason="asked")
    assert [(e.actor, e.reason) for e in store.erasures("ann").erased] == [("officer", "asked")]
    assert list(store.search("secret")) == []
    assert texts(graph.invoke(ask("new"), CHAT)["messages"]) == ["new", "answer 1"]
    assert store.verify().problems == []


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("name", ["chat", UUID(int=7)])
@pytest.mark.parametrize("is_reused", [False, True])
def test_a_run_that_outlives_its_thread_writes_nothing(place, store, durability, name, is_reused):
    config, elsewhere = thread(name), TurnlogSaver(place.open())

    def delete(state):
        elsewhere.delete_thread(name)
        return {"messages": [AIMessage("secret")]}

    def reuse(state):
        if is_reused:
            with ThreadPoolExecutor() as pool:  # outside this run's context
                pool.submit(chain(elsewhere, answer).invoke, ask("new"), config).result()

    saver = TurnlogSaver(store)
    chain(saver, answer).invoke(ask("secret"), config)
    graph = chain(saver, lambda s: (delete(s), reuse(s))[0], chain(True, answer), answer)
    with pytest.raises(ErasedError):
        graph.invoke(ask("secret"), config, durability=durability)
    assert list(store.search("secret")) == []
    assert texts(store.session(str(name)).sync.get_items()) == ["new", "answer 1"] * is_reused
    assert len(store.sessions()) == is_reused


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_run_does_not_bring_back_a_thread_that_was_quarantined(place, store, saver, durability):
    def quarantine(state):
        uid = store.session("chat").sync.info().uid
        place.tamper("DELETE FROM turnlog_contents WHERE id = 0")
        store.quarantine(uid)
        store.erase_quarantined(uid, force=True)

    chain(saver, answer).invoke(ask("secret"), CHAT)
    with pytest.raises(ConflictError, match="quarantined"):
        chain(saver, quarantine, answer).invoke(ask("more"), CHAT, durability=durability)
    assert store.sessions() == []
    assert texts(chain(saver, answer).invoke(ask("new"), CHAT)["messages"]) == ["new", "answer 1"]


def test_a_direct_write_after_a_deleted_checkpoint_is_refused(store, saver):
    chain(saver, answer).invoke(ask("secret"), CHAT)
    old = saver.get_tuple(CHAT)
    saver.delete_thread("chat")
    with pytest.raises(ConflictError, match="deleted"):
        saver.put_writes(old.config, [("note", "secret")], "task")
    with pytest.raises(ConflictError, match="deleted"):
        saver.put(old.parent_config, old.checkpoint, old.metadata, {})
    assert store.sessions() == []


def test_a_thread_that_the_store_erased_stays_closed_until_it_is_reopened(store, saver):
    graph = chain(saver, answer)
    graph.invoke(ask("secret"), thread(turnlog_subject="ann"))
    store.erase_subject("ann")
    with pytest.raises(ErasedError):
        graph.invoke(ask("again"), CHAT)
    assert list(saver.list(None)) == []
    store.reopen("chat")
    assert len(graph.invoke(ask("again"), CHAT)["messages"]) == 2


def test_pruning_hides_checkpoints_but_destroys_nothing_and_spares_delta_channels(store, saver):
    graph = agent(saver, Delta)
    for question in ("first", "second", "refund parcel"):
        graph.invoke(ask(question), CHAT)
        old = graph.get_state(CHAT).parent_config
        saver.prune(["chat"])
        assert len(list(saver.list(CHAT))) == 1
        assert saver.get_tuple(old) is None
    saver.copy_thread("chat", "copy")
    assert len(list(saver.list(thread("copy")))) == 1
    for config in (CHAT, thread("copy")):
        assert len(graph.invoke(Command(resume="refunded"), config)["messages"]) == 8
    assert texts(store.session("chat").sync.get_items(at=6)) == ["first", "answer 1"]
    assert store.verify().problems == []


def test_deleting_the_last_run_takes_the_list_back(store, saver):
    graph, run = chain(saver, answer), str(uuid4())
    graph.invoke(ask("kept"), CHAT)
    graph.invoke(ask("undone"), CHAT | {"metadata": {"run_id": run}})
    saver.delete_for_runs([run])
    assert texts(store.session("chat").sync.get_items()) == ["kept", "answer 1"]
    assert [match.removed_by.kind for match in store.search("undone")] == ["prune"]
    assert len(graph.invoke(ask("next"), CHAT)["messages"]) == 4


def test_a_copy_is_a_fork_that_erasure_finds(store, saver):
    chain(saver, answer).invoke(ask("secret"), thread(turnlog_subject="ann"))
    saver.copy_thread("chat", "copy")
    with pytest.raises(ConflictError, match="exists"):
        saver.copy_thread("chat", "copy")
    assert store.session("copy").sync.info().subject == "ann"
    assert len(store.erase("chat", forks=True).erased) == 2


def test_a_copy_has_the_items_that_a_thread_took_over_from_a_cleared_session(store, saver):
    class State(TypedDict):
        messages: list

    session, graph = store.session("chat").sync, chain(saver, lambda _: None, state=State)
    session.add_items(ask("hello")["messages"])
    session.clear_session()
    graph.invoke(ask("hello"), CHAT)
    saver.copy_thread("chat", "copy")
    assert graph.get_state(thread("copy")).values == ask("hello")
    assert store.verify().problems == []
