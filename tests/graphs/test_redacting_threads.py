import json
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import StrEnum
from fractions import Fraction
from typing import Annotated, Literal, TypedDict
from uuid import UUID

import pytest
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    ChatMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel, Field

from support import shell
from support.graphs import STATES, Plain, agent, answer, ask, chain, refund, texts, thread
from turnlog import InvalidItemError, mask_cards
from turnlog.langgraph import TurnlogSaver

CHAT = thread()


@dataclass
class Address:
    street: str


@dataclass
class Scan:
    image: bytes = b"\xff\0Mill Lane"


class Colour(StrEnum):
    RED = "red"


class Signed(HumanMessage):
    signer: str = ""


@dataclass
class Counted:
    messages: list
    count: int = 0

    def __post_init__(self):
        self.count = len(self.messages)


@dataclass
class Answered:
    messages: list

    def __post_init__(self):
        self.question = self.messages[-1].content


class NeverEmpty(BaseModel):
    messages: list[HumanMessage] = Field(min_length=1)
    address: Address


def test_values_come_back_as_they_were(place, saver):
    notes = [
        {"nested": [1, 2.5, True, None, "é\0\ud800"], "$": {"type": "human"}, "": ["messages", 0]},
        {1: b"\xff", (2, 3): {4}, "when": datetime(2030, 1, 1, tzinfo=UTC)},
        [Decimal("1.10"), Address("Mill Lane"), float("inf"), 2**70],
        Colour.RED,
        [
            SystemMessage("a", name="n", extra=1),
            ChatMessage("b", role="critic"),
            AIMessageChunk("c"),
        ],
        [ToolMessage("d", tool_call_id="1", artifact={"raw": b"\0"}), Signed("e", signer="Ann"), 5],
        ToolMessage("f", tool_call_id="2", artifact=[], status="error"),
        Counted([HumanMessage("g")]),
        Answered([HumanMessage("h")]),
        NeverEmpty(messages=[HumanMessage("i")], address=Address("Mill Lane")),
    ]
    reader = chain(TurnlogSaver(place.open()), answer)
    for note in notes:
        chain(saver, answer).invoke(ask("hello", note=note), CHAT)
        found = reader.get_state(CHAT).values["note"]
        assert (found, type(found)) == (note, type(note))


def test_an_enum_in_a_message_stays_an_enum(saver):
    graph = chain(saver, answer)
    graph.invoke({"messages": [ToolMessage("", tool_call_id="1", artifact=[Colour.RED])]}, CHAT)
    assert graph.get_state(CHAT).values["messages"][0].artifact[0] is Colour.RED


def test_a_message_too_deep_to_be_redacted_is_refused(store, saver):
    deep = ToolMessage("Mill Lane", tool_call_id="1", artifact=json.loads("[" * 201 + "]" * 201))
    with pytest.raises(InvalidItemError, match="A message is nested"):
        chain(saver, answer).invoke({"messages": [deep]}, CHAT)
    assert list(store.search("Mill Lane")) == []


class Model(BaseModel):
    messages: Annotated[list, add_messages]


def test_messages_in_a_state_that_is_a_model_are_stored_once_and_redacted(store, saver):
    inner = chain(None, lambda state: {"messages": [AIMessage(interrupt("?"))]}, state=Model)
    graph = chain(saver, inner, state=Model)
    graph.invoke(Model(messages=[HumanMessage("Mill Lane")]), CHAT)
    assert store.session("chat").sync.redact("Mill Lane").items == 1
    assert "Mill Lane" not in repr(checkpoints := [*saver.list(CHAT)])
    assert texts(checkpoints[-1].checkpoint["channel_values"]["__start__"].messages) == [
        "[redacted]"
    ]
    assert texts(graph.invoke(Command(resume="done"), CHAT)["messages"]) == ["[redacted]", "done"]


def test_nothing_is_pickled(store):
    saver = TurnlogSaver(store, serde=JsonPlusSerializer(pickle_fallback=True))
    with pytest.raises(InvalidItemError, match="Fraction could only be pickled"):
        chain(saver, answer).invoke(ask("hello", note=Fraction(1, 3)), CHAT)


@pytest.mark.parametrize("state", STATES)
def test_text_is_found_and_redacted_wherever_the_graph_keeps_it(store, saver, state):
    graph, config = agent(saver, state), thread(address="Mill Lane")
    graph.invoke(ask("find Mill Lane", note={"Mill Lane": ["at Mill Lane"]}), config)
    graph.invoke(ask("refund Mill Lane"), config)
    assert {match.where for match in store.search("Mill Lane")} >= {"state", "result"}
    session = store.session("chat").sync
    assert session.redact("Mill Lane").unsearched == []
    assert list(store.search("Mill Lane", everywhere=True)) == []
    assert "Mill Lane" not in repr([*saver.list(CHAT), *graph.get_state_history(CHAT)])
    assert graph.get_state(CHAT).interrupts[0].value == {"refund": "[redacted]"}
    version = session.version()
    assert graph.invoke(Command(resume="done"), CHAT)["messages"][-2].content == "done [redacted]"
    assert session.diff(version).removed == []
    assert store.verify().problems == []


@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("how", [r"\d+", r"(?s).", "each item and event"])
def test_after_any_redaction_the_graph_loads_and_goes_on(store, saver, state, how):
    graph, session = agent(saver, state), store.session("chat").sync
    graph.invoke(ask("find 12", note={"n": 5, "at": Address("x")}), CHAT)
    graph.invoke(ask("refund 34"), CHAT)
    if how == "each item and event":
        for each in [*(e.id for e in session.entries()), *range(-session.version(), 0)]:
            session.redact_item(each)
    else:
        session.redact(re.compile(how))
    version = session.version()
    assert len(list(graph.get_state_history(CHAT))) == 8
    graph.invoke(Command(resume="done"), CHAT)
    result = graph.invoke(ask("hello"), CHAT)
    assert [each.type for each in result["messages"]] == [
        *["human", "ai", "tool", "ai"] * 2,
        *["human", "ai"],
    ]
    assert result["messages"][6].tool_call_id == result["messages"][5].tool_calls[0]["id"]
    assert session.diff(version).removed == []


@pytest.mark.parametrize("defer", [False, True])
@pytest.mark.parametrize("how", ["all text", "each event"])
def test_joins_and_deferred_nodes_still_run_after_any_redaction(store, saver, how, defer):
    ran, session = [], store.session("chat").sync
    builder = StateGraph(Plain).add_sequence([("first", answer), ("second", answer)])
    builder.add_node("asks", lambda _: {"note": interrupt("?")}).add_edge("first", "asks")
    builder.add_node("joined", lambda _: ran.append("joined"), defer=defer)
    builder.add_node("last", lambda _: ran.append("last"), defer=True).add_edge("first", "last")
    builder.add_edge(START, "first").add_edge(["first", "second", "asks"], "joined")
    graph = builder.compile(checkpointer=saver)
    graph.invoke(ask("hello"), CHAT)
    if how == "all text":
        assert session.redact(re.compile(".")).unsearched == []
    else:
        for each in range(-session.version(), 0):
            session.redact_item(each)
    graph.invoke(Command(resume="done"), CHAT)
    assert sorted(ran) == ["joined", "last"]


def test_a_tool_call_that_was_sent_to_a_node_keeps_its_id(store, saver):
    builder = StateGraph(Plain).add_node("tools", ToolNode([refund]))
    call = {"type": "tool_call", "name": "refund", "args": {"what": "34"}, "id": "call_34"}
    builder.add_conditional_edges(START, lambda _: [Send("tools", [call])])
    graph = builder.compile(checkpointer=saver)
    graph.invoke(ask("hello"), CHAT)
    store.session("chat").sync.redact("34")
    last = graph.invoke(Command(resume="done"), CHAT)["messages"][-1]
    assert (last.tool_call_id, last.content) == ("call_34", "done [redacted]")


def test_binary_values_are_reported_as_kept_and_can_be_destroyed(store, saver):
    graph, session = chain(saver, answer), store.session("chat").sync
    result = ToolMessage("at Mill Lane", tool_call_id="1", artifact=Scan())
    graph.invoke({"messages": [result], "note": Scan()}, CHAT)
    redaction = session.redact("Mill Lane")
    assert graph.get_state(CHAT).values["messages"][0].content == "at [redacted]"
    assert graph.get_state(CHAT).values["note"] == Scan()
    assert [(each.session_id, each.cause) for each in redaction.kept] == [("chat", "unsearched")]
    assert min(redaction.unsearched) < 0 <= max(redaction.unsearched)
    for each in redaction.unsearched:
        session.redact_item(each)
    assert session.redact("Mill Lane").unsearched == []
    assert "Mill Lane" not in repr([*saver.list(CHAT)])
    assert len(graph.invoke(ask("hello"), CHAT)["messages"]) == 4


class Account(Model):
    plan: Literal["free", "gold"] = "free"
    balance: int = 0
    details: dict[str, Scan | bool] = {}
    home: Scan | None = None
    earlier: list[Scan] = []


def destroy_unsearched(session):
    for each in (unsearched := session.redact("Mill Lane").unsearched):
        session.redact_item(each)
    return unsearched


def test_destroying_serialized_values_keeps_the_values_beside_them(store, saver):
    graph, session = chain(saver, lambda _: {}, state=Account), store.session("chat").sync
    home, plain = Scan(), {"plan": "gold", "balance": 250}
    graph.invoke(
        ask("a", home=home, earlier=[home], details={"at": home, "ok": True}, **plain), CHAT
    )
    for each in destroy_unsearched(session):
        assert session.redact_item(each).events == 0
    assert "Mill Lane" not in repr([*saver.list(CHAT)])
    result = graph.invoke(ask("b"), CHAT)
    assert texts(result.pop("messages")) == ["a", "b"]
    assert result == plain | {"earlier": [], "details": {"ok": True}}


@pytest.mark.parametrize(
    "argument", [Scan(), {"at": Scan()}, Account(messages=[HumanMessage("a")], home=Scan())]
)
def test_a_task_whose_argument_is_destroyed_is_dropped_and_the_others_go_on(store, saver, argument):
    ran = []

    def work(given):
        ran.append(given if given == "quick" else (given, interrupt("?")))
        return {"turns": 1}

    builder = StateGraph(Plain).add_node("work", work)
    sends = [Send("work", each) for each in (argument, "quick", "slow")]
    graph = builder.add_conditional_edges(START, lambda _: sends).compile(checkpointer=saver)
    graph.invoke(ask("hello"), CHAT)
    destroy_unsearched(store.session("chat").sync)
    [waiting] = graph.get_state(CHAT).interrupts
    assert graph.invoke(Command(resume={waiting.id: "yes"}), CHAT)["turns"] == 2
    assert ran == ["quick", ("slow", "yes")]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (date(1980, 2, 29), "1980-02-29"),
        (datetime(1980, 2, 29, 1, 2, 3, 4, tzinfo=UTC), "1980-02-29"),
        (timedelta(days=-1234, microseconds=5), "1233"),
        (Decimal("1234.50"), "1234.50"),
        (UUID(int=0xABCDEF), "abcdef"),
    ],
)
def test_dates_amounts_and_uuids_are_searched_and_redacted(store, saver, value, text):
    graph, session = chain(saver, answer), store.session("chat").sync
    graph.invoke(ask("hello", note=value), CHAT)
    assert repr(graph.get_state(CHAT).values["note"]) == repr(value)
    assert session.redact("Mill Lane").unsearched == []
    assert session.redact(text).events == 3
    assert "note" not in graph.invoke(ask("again"), CHAT)


def test_the_command_gives_no_all_clear_over_binary_values(place, store, saver, monkeypatch):
    monkeypatch.setenv("TURNLOG_DB", place.url)
    monkeypatch.setenv("TURNLOG_KEY", place.key)
    result = ToolMessage("", tool_call_id="1", artifact=Scan())
    chain(saver, answer).invoke({"messages": [result], "note": Scan()}, CHAT)
    for command in ("grep Mill", "blame Mill", "grep answer"):
        assert "4 serialized values could not be searched" in shell.run(command, stream="stderr")
    for where in ("chat", "--whole-store"):
        said = shell.run(f"redact {where} Mill --dry-run", code=1)
        assert ("Nothing matches" in said, "may still be in 4 items" in said) == (False, True)
    destroy_unsearched(store.session("chat").sync)
    assert shell.run("grep Mill", stream="stderr") == "No matches.\n"
    assert shell.run("redact chat Mill --dry-run") == "Nothing matches.\n"


def test_redacting_a_message_reaches_its_copies_in_the_state(store, saver):
    graph = chain(saver, lambda state: {"note": f"said: {state['messages'][-1].content}"}, answer)
    graph.invoke(ask("I live in Mill Lane"), CHAT)
    session = store.session("chat").sync
    session.redact_item(session.entries()[0].id)
    assert list(store.search("Mill Lane")) == []
    assert texts(graph.get_state(CHAT).values["messages"]) == ["[redacted]", "answer 1"]


def test_a_run_does_not_write_back_what_was_redacted_while_it_ran(store, saver):
    def redact(state):
        store.session("chat").sync.redact("Mill Lane")

    chain(saver, answer).invoke(ask("Mill Lane", note="Mill Lane"), CHAT)
    inner = chain(None, lambda state: {"messages": state["messages"]}, state=MessagesState)
    graph = chain(saver, redact, lambda s: inner.invoke({"messages": s["messages"]}), answer)
    graph.invoke(ask("hello"), CHAT)
    assert list(store.search("Mill Lane")) == []
    first = graph.get_state(CHAT).values["messages"][0]
    graph = chain(saver, lambda _: {"messages": [HumanMessage("edited", id=first.id)]})
    graph.invoke(ask("a later run may edit it"), CHAT)
    assert store.session("chat").sync.get_items()[0]["content"] == "edited"


@pytest.mark.parametrize("is_async", [False, True])
async def test_an_update_does_not_write_back_what_was_redacted_meanwhile(store, saver, is_async):
    def reducer(old, new):
        if new == ["meanwhile"]:
            store.session("chat").sync.redact("Mill Lane")
        return add_messages(old, new)

    class State(TypedDict):
        messages: Annotated[list, reducer]

    async def update(*messages):
        if is_async:
            await graph.aupdate_state(CHAT, {"messages": [*messages]})
        else:
            graph.update_state(CHAT, {"messages": [*messages]})
        return texts(store.session("chat").sync.get_items())

    graph = chain(saver, lambda _: None, state=State)
    [first] = graph.invoke(ask("Mill Lane"), CHAT)["messages"]
    assert await update("meanwhile") == ["[redacted]", "meanwhile"]
    assert list(store.search("Mill Lane")) == []
    assert await update(HumanMessage("edited", id=first.id)) == ["edited", "meanwhile"]


def test_a_mask_covers_messages_values_and_interrupts(place):
    store, card = place.open(mask=mask_cards), "4111 1111 1111 1111"
    graph = agent(TurnlogSaver(store))
    graph.invoke(ask(f"refund {card}", note=[card]), thread(card=card))
    assert list(store.search("4111 1111", everywhere=True)) == []
    assert graph.invoke(Command(resume="done"), CHAT)["note"] == ["[card]"]


def test_a_mask_leaves_a_uuid_that_it_would_damage(place):
    graph = chain(TurnlogSaver(place.open(mask=lambda text: text.replace("4111", "*"))), answer)
    graph.invoke(ask("hello", note=(note := UUID("41111111-1111-1111-abcd-abcdefabcdef"))), CHAT)
    assert graph.get_state(CHAT).values["note"] == note


def test_a_message_goes_through_the_mask_once(place):
    store = place.open(mask=lambda text: text.replace("Ann", "Ann?"))
    graph = chain(TurnlogSaver(store), answer)
    for _ in range(3):
        graph.invoke(ask("Ann"), CHAT)
    assert texts(store.session("chat").sync.get_items())[::2] == ["Ann?"] * 3


def test_a_providers_blocks_stay_valid(store, saver):
    content = [
        {"type": "thinking", "thinking": "Mill Lane", "signature": "c2ln"},
        {"type": "tool_use", "id": "Mill Lane 1", "name": "find", "input": {"at": "Mill Lane"}},
        {"type": "image", "base64": "MillLane", "mime_type": "image/png"},
    ]
    graph = chain(saver, lambda _: {"messages": [AIMessage(content)]})
    graph.invoke(ask("hello"), CHAT)
    store.session("chat").sync.redact(re.compile("Mill ?Lane"))
    assert graph.get_state(CHAT).values["messages"][1].content == [
        {"type": "text", "text": "[redacted]"},
        content[1] | {"input": {"at": "[redacted]"}},
        content[2],
    ]
