"""A list that a graph appends to is stored once, in whichever channel and however it is copied."""

import operator
import os
import zipfile
from datetime import UTC, datetime
from typing import Annotated, TypedDict

import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from support.graphs import answer, ask, chain, thread
from turnlog.langgraph import TurnlogSaver
from turnlog.log.log import Log

CHAT = thread()
MEMBERS = {
    "texts": lambda text: text,
    "numbers": lambda text: [int(text[:8], 16), 0.5, None],
    "documents": Document,
    "dated": lambda text: {"at": datetime(2027, 1, 1, tzinfo=UTC), "text": text},
    "nested": lambda text: {"seen": AIMessage(text, id=text[:20]), "texts": [text] * 3},
    "messages": lambda text: AIMessage(text, id=text[:20]),
}


class State(TypedDict):
    messages: Annotated[list, operator.add]
    added: Annotated[list, operator.add]
    replaced: list
    nested: dict


def appending(saver, member, channel="added", in_a_subgraph=False):
    def node(state):
        new = [member(len(state["messages"]))]
        changes = {
            "added": new,
            "replaced": state.get("replaced", []) + new,
            "nested": {"log": state.get("nested", {}).get("log", []) + new, "n": 1},
        }
        return {channel: changes[channel], "messages": [] if in_a_subgraph else [AIMessage("ok")]}

    return chain(saver, chain(None, node, state=Inner) if in_a_subgraph else node, state=State)


class Inner(TypedDict):
    messages: list
    replaced: list


def stored_bytes(place):
    return place.sql("SELECT sum(length(ciphertext)) FROM turnlog_contents")[0][0]


@pytest.mark.parametrize(
    ("kind", "channel", "in_a_subgraph"),
    [
        *((kind, "added", False) for kind in MEMBERS),
        ("texts", "replaced", False),
        ("texts", "nested", False),
        ("documents", "replaced", True),
    ],
)
def test_the_store_grows_in_step(place, saver, kind, channel, in_a_subgraph):
    def member(_):
        return MEMBERS[kind](os.urandom(400).hex())

    graph, sizes = appending(saver, member, channel, in_a_subgraph), []
    for _ in range(3):
        for _ in range(25):
            state = graph.invoke({} if in_a_subgraph and sizes else {"messages": []}, CHAT)
        sizes.append(stored_bytes(place))
    assert sizes[2] - sizes[1] < 1.15 * (sizes[1] - sizes[0])
    assert graph.get_state(CHAT).values == state
    assert len(state[channel]["log"] if channel == "nested" else state[channel]) == 75


@pytest.mark.parametrize("kind", MEMBERS)
def test_every_checkpoint_is_as_in_memory_also_in_a_copy(store, saver, kind):
    def history(saver, name="chat"):
        return [each.values.get("added") for each in graph(saver).get_state_history(thread(name))]

    def graph(saver):
        return appending(saver, lambda number: MEMBERS[kind](f"{number:08}" * 50))

    other = InMemorySaver()
    for each in (saver, other):
        for _ in range(30):
            graph(each).invoke({"messages": []}, CHAT)
        graph(each).invoke({"messages": []}, [*graph(each).get_state_history(CHAT)][30].config)
    saver.copy_thread("chat", "copy")
    assert history(saver) == history(saver, "copy") == history(other)
    assert store.verify().problems == []


@pytest.mark.parametrize("kind", ["texts", "documents", "dated"])
def test_redaction_reaches_every_member_also_in_a_copy(store, saver, kind):
    graph = appending(saver, lambda number: MEMBERS[kind](f"{number} Mill Lane " + "x" * 300))
    for _ in range(20):
        graph.invoke({"messages": []}, CHAT)
    saver.copy_thread("chat", "copy")
    assert store.session("chat").sync.redact("Mill Lane").kept == []
    assert list(store.search("Mill Lane")) == []
    added = graph.invoke({"messages": []}, thread("copy"))["added"]
    assert added[:20] == [MEMBERS[kind](f"{n} [redacted] " + "x" * 300) for n in range(20)]


def test_destroying_a_message_reaches_a_list_that_quotes_it(store, saver):
    secret = "My password is correct horse battery."
    graph = appending(saver, lambda _: f"They said: {secret}" + "x" * 600)
    for _ in range(4):
        graph.invoke({"messages": [AIMessage(secret, id="m")]}, CHAT)
    store.session("chat").sync.redact_item(0)
    assert list(store.search("correct horse")) == []


def test_a_number_that_is_redacted_in_a_long_list_stays_a_number(store, saver):
    graph = appending(saver, lambda _: 0)
    graph.update_state(CHAT, {"added": [5551234, *range(1000, 1400)]})
    store.session("chat").sync.redact("5551234")
    assert graph.get_state(CHAT).values["added"] == [0, *range(1000, 1400)]


def test_a_copy_keeps_who_wrote_each_message_and_when(store, saver):
    for name in ("ann", "bob"):
        chain(saver, answer).invoke(ask("hello"), thread(turnlog_actor=name))
    saver.copy_thread("chat", "copy")
    saver.copy_thread("copy", "copy of the copy")
    said = [(each.actor, each.time) for each in store.session("chat").sync.entries()]
    assert [actor for actor, _ in said] == ["ann", "ann", "bob", "bob"]
    for name in ("copy", "copy of the copy"):
        entries = store.session(name).sync.entries()
        assert [(each.original_actor, each.original_time) for each in entries] == said


def test_a_copy_never_spells_out_a_checkpoints_list(place, monkeypatch):
    saver, spelt, ids = TurnlogSaver(place.open()), [], Log.ids
    for _ in range(30):
        chain(saver, answer).invoke(ask("hello"), CHAT)
    monkeypatch.setattr(Log, "ids", lambda *given: spelt.extend(found := ids(*given)) or found)
    saver.copy_thread("chat", "copy")
    assert len(spelt) <= 60
    assert len(chain(saver, answer).get_state(thread("copy")).values["messages"]) == 60


class Diary(BaseModel):
    lines: list


@pytest.mark.parametrize("shape", ["messages", "model", "within a list"])
def test_a_list_in_any_other_place_grows_the_store_in_step(place, saver, shape):
    def node(state):
        lines.append(os.urandom(400).hex())
        held = Diary(lines=[*lines]) if shape == "model" else [{"steps": [*lines]}]
        return {"messages": [AIMessage(lines[-1])]} if shape == "messages" else {"replaced": held}

    graph, lines, sizes = chain(saver, node, state=State), [], []
    for _ in range(3):
        for _ in range(25):
            graph.invoke({"messages": [["user", "hello " * 50]]}, CHAT)
        sizes.append(stored_bytes(place))
    assert sizes[2] - sizes[1] < 1.15 * (sizes[1] - sizes[0])
    assert place.open().session("chat").sync.info().count == (75 if shape == "messages" else 0)
    assert all(each in repr(graph.get_state(CHAT).values) for each in lines)


def test_a_message_within_a_member_is_still_a_message(store, saver, tmp_path):
    asked = AIMessage("", tool_calls=[{"name": "pay", "args": {"to": 12345678}, "id": "c"}])
    graph = appending(saver, lambda n: {"n": n, "seen": [SystemMessage("SECRET-RULES"), asked]})
    for _ in range(12):
        graph.invoke({"messages": []}, thread(turnlog_subject="ann"))
    store.export_subject("ann", tmp_path / "out.zip")
    with zipfile.ZipFile(tmp_path / "out.zip") as archive:
        data = archive.read("data.json").decode()
    assert ("list_members" in data, "SECRET-RULES" in data, "msgpack:" in data) == (
        True,
        False,
        False,
    )
    store.session("chat").sync.redact_item(next(store.search("12345678")).id)
    assert list(store.search("12345678")) == []


def test_keys_that_a_mask_makes_equal_keep_their_lists(store, saver):
    store.set_policy(masks=["emails"])
    lists = {f"{name}@example.com": [name * 400] * 2 for name in "abc"}
    (graph := appending(saver, str)).update_state(CHAT, {"nested": lists})
    assert [*graph.get_state(CHAT).values["nested"].values()] == [*lists.values()]


def test_destroying_a_part_of_a_list_moves_no_other_member(store, saver):
    (graph := appending(saver, str)).update_state(CHAT, {"added": [*range(1000, 1400)]})
    store.session("chat").sync.redact_item(0)
    assert graph.get_state(CHAT).values["added"] == [None] * 256 + [*range(1256, 1400)]


def test_destroying_one_member_leaves_the_others_and_nothing_of_it(store, saver):
    def member(number):
        at = datetime(2027, 1, 1, tzinfo=UTC)
        return {"status": "open", "at": at, "phone": 5550000 + number, "rows": [0.5] * 400}

    (graph := appending(saver, str)).update_state(CHAT, {"added": [*map(member, range(12))]})
    store.session("chat").sync.redact_item(
        min(each.id for each in store.search("5550003") if each.id >= 0)
    )
    added = graph.get_state(CHAT).values["added"]
    assert added[:3] + added[4:] == [member(n) for n in range(12) if n != 3]
    assert "555" not in repr(added[3])


def test_a_message_that_a_member_only_quotes_is_not_in_the_sessions_list(store, saver):
    quoting = [{"about": AIMessage(str(n))} for n in range(9)]
    appending(saver, str).update_state(CHAT, {"messages": [*quoting, AIMessage("said")]})
    assert [each["content"] for each in store.session("chat").sync.get_items()] == ["said"]
