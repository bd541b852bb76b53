from contextlib import nullcontext
from datetime import UTC, datetime

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command, interrupt

from support.graphs import STATES, Delta, Transcript, agent, answer, ask, chain, texts, thread
from turnlog import ConflictError
from turnlog.langgraph import TurnlogSaver

CHAT = thread()


def another_saver(state):
    if state is Transcript:  # SqliteSaver cannot store a transcript.
        return nullcontext(InMemorySaver())
    return SqliteSaver.from_conn_string(":memory:")


@pytest.fixture
def old():
    """Another checkpointer, with a thread each for Ann and Bob."""
    with SqliteSaver.from_conn_string(":memory:") as made:
        for name in ("ann", "bob"):
            chain(made, answer).invoke(
                ask("I live in Mill Lane"), thread(name, turnlog_subject=name)
            )
        yield made


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("state", STATES)
def test_a_paused_thread_goes_on_as_it_would_have(store, saver, state, nested):
    def graph(checkpointer):
        if nested:
            return chain(checkpointer, agent(None, state), state=state)
        return agent(checkpointer, state)

    def go_on(graph):
        history = list(graph.get_state_history(CHAT))
        yield [texts(each.values.get("messages", ())) for each in history]
        yield texts(graph.invoke(Command(resume="done"), CHAT)["messages"])
        yield texts(graph.invoke(ask("more"), CHAT)["messages"])
        yield texts(graph.invoke(ask("a branch"), history[-3].config)["messages"])

    with another_saver(state) as old:
        for text in ("find parcel", "hello", "refund parcel"):
            graph(old).invoke(ask(text), CHAT)
            before = datetime.now(UTC)
            assert saver.import_from(old, subject={"chat": "ann"}.get).threads == 1
        session = store.session("chat").sync
        version, first = session.info().version, session.entries()[0]
        assert (saver.import_from(old).checkpoints, session.info().version) == (0, version)
        assert first.original_time < first.time < before
        assert list(go_on(graph(saver))) == list(go_on(graph(old)))
    assert session.info().subject == "ann"
    assert store.verify().problems == []


async def test_an_async_checkpointers_threads_keep_their_subjects(store, saver):
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    async with AsyncSqliteSaver.from_conn_string(":memory:") as old:
        for name in ("ann", "bob"):
            await chain(old, answer).ainvoke(ask("hello"), thread(name, turnlog_subject=name))
        assert (await saver.aimport_from(old, ["bob"])).threads == 1
        with pytest.raises(ValueError, match="no thread 'cid'"):
            await saver.aimport_from(old, ["cid"])
    assert [(each.session_id, each.subject) for each in store.sessions()] == [("bob", "bob")]


def test_an_import_that_was_cut_off_is_finished_by_the_next(saver, old, monkeypatch):
    from turnlog.adapters.langgraph.threads import GraphThreads

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(GraphThreads, "put_writes", lambda *_: 1 / 0) or saver.import_from(old)
    saver.import_from(old)
    for name in ("ann", "bob"):
        ours, theirs = ([e.pending_writes for e in s.list(thread(name))] for s in (saver, old))
        assert ours == theirs


def test_a_second_import_brings_nothing_back_that_was_destroyed(store, saver, old):
    saver.import_from(old)
    saver.delete_thread("ann")
    store.session("bob").sync.redact("Mill Lane")
    assert saver.import_from(old).erased == ["ann"]
    chain(old, answer).invoke(ask("more"), thread("bob"))
    with pytest.raises(ConflictError, match="'bob': It has been redacted"):
        saver.import_from(old)
    assert list(store.search("Mill Lane")) == []
    assert saver.import_from(old, ["ann"], deleted_too=True).threads == 1


def test_a_thread_that_has_gone_on_here_is_not_put_back(saver, old):
    saver.import_from(old)
    chain(saver, answer).invoke(ask("new"), thread("ann"))
    assert saver.import_from(old).threads == 0
    for name in ("ann", "bob"):
        chain(old, answer).invoke(ask("old"), thread(name))
    with pytest.raises(ConflictError, match="'ann': Turnlog has other checkpoints"):
        saver.import_from(old)
    states = (chain(saver, answer).get_state(thread(name)) for name in ("ann", "bob"))
    assert [each.values["messages"][-2].content for each in states] == ["new", "old"]


def test_a_second_import_has_the_answers_given_since_and_a_forgotten_subject(store, saver):
    def asking(state):
        return {"messages": [("assistant", "".join(interrupt(n) for n in range(3)))]}

    chain(old := InMemorySaver(), asking).invoke(ask("hello"), CHAT)
    for given, subject in (("a", None), ("b", lambda _: "ann")):
        chain(old, asking).invoke(Command(resume=given), CHAT)
        saver.import_from(old, subject=subject)
    assert texts(chain(saver, asking).invoke(Command(resume="c"), CHAT)["messages"])[-1] == "abc"
    assert store.session("chat").sync.info().subject == "ann"


def test_a_thread_that_cannot_be_imported_is_named_and_stops_no_other(store, saver, new_place):
    old = TurnlogSaver(new_place("sqlite").open())
    for name, subject in (("nobodys", None), ("pruned", "ann"), ("whole", "ann")):
        chain(old, answer, state=Delta).invoke(ask("hello"), thread(name, turnlog_subject=subject))
    old.prune(["pruned"])
    store.set_policy(require_subject=True)
    with pytest.raises(ConflictError, match=r"'nobodys': It needs a subject.* 'pruned': Its delta"):
        saver.import_from(old, ["nobodys", "pruned", "whole"])
    assert [each.session_id for each in store.sessions()] == ["whole"]


def test_a_version_in_an_unknown_form_is_named(saver):
    saver.put(CHAT, empty_checkpoint() | {"channel_versions": {"note": "b"}}, {"step": 0}, {})
    with pytest.raises(ValueError, match="channel version 'b'"):
        chain(saver, answer).invoke(ask("hello"), CHAT)


def test_checkpoints_of_all_namespaces_are_listed_by_descending_id(saver):
    ids = [f"{n:02}" for n in range(45)]
    for namespace, names in (("inner", ids[1::2]), ("", ids[::2])):
        for name in names:
            saver.put(thread(checkpoint_ns=namespace), empty_checkpoint() | {"id": name}, {}, {})

    def listed(**options):
        return [each.checkpoint["id"] for each in saver.list(CHAT, **options)]

    assert listed() == ids[::-1]
    assert listed(before=thread(checkpoint_id="10"), limit=3) == ["09", "08", "07"]
