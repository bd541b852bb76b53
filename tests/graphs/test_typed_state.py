"""Search, redaction and masks reach into a graph's typed state, which still loads afterwards."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import pytest
from langchain_core.documents import Document
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import BaseModel, Field

from support.graphs import answer, ask, chain, thread
from turnlog import InvalidItemError, mask_cards
from turnlog.langgraph import TurnlogSaver

CHAT, CARD = thread(), "4111 1111 1111 1111"


@dataclass(frozen=True)
class Address:
    street: str
    number: int = 4


class Pair(NamedTuple):
    text: str
    count: int


class Person(BaseModel):
    name: str
    home: Address | None = None


class Code(BaseModel):
    digits: str = Field(pattern=r"^[\d ]+$")


class Wallet(BaseModel):
    owner: Person
    code: Code
    heirs: Sequence[Person] = ()
    friends: Mapping[str, Person] | None = None


@dataclass(frozen=True)
class Checked:
    digits: str
    others: list

    def __post_init__(self):
        int(self.digits.replace(" ", ""))


class Stage(Enum):
    PLANNED = "planned"


VALUES = {
    "model": lambda text: Person(name=text),
    "dataclass": Address,
    "nested": lambda text: Person(name="Ann", home=Address(text)),
    "set": lambda text: {text, "other"},
    "named tuple": lambda text: Pair(text, 1),
    "document": lambda text: [Document(f"On {text}.", metadata={"source": text})],
    "like a message": lambda text: Pair({"type": "chat", "id": text}, 1),
    "number keys": lambda text: {7: text},
    "bytes": lambda text: text.encode(),
}


def stored(graph):
    values = graph.get_state(CHAT).values
    return values["note"], values["messages"][0].artifact


def expected(value):
    """As LangGraph's own saver gives it back, which turns an artifact's objects into dicts."""
    return stored(begin(InMemorySaver(), value))


def begin(saver, value):
    graph, result = chain(saver, answer), ToolMessage("done", tool_call_id="1", artifact=value)
    graph.invoke({"messages": [result], "note": value}, CHAT)
    return graph


@pytest.mark.parametrize("kind", VALUES)
def test_a_text_is_found_and_redacted_and_the_object_loads(store, saver, kind):
    graph = begin(saver, VALUES[kind]("José O\u2019Neil"))
    assert {match.id >= 0 for match in store.search("José O'Neil", everywhere=True)} == {
        True,
        False,
    }
    result = store.session("chat").sync.redact("José O'Neil")
    assert (result.unsearched, result.kept) == ([], [])
    assert stored(graph) == expected(VALUES[kind]("[redacted]"))
    assert "Neil" not in repr([*saver.list(CHAT)])
    assert graph.invoke(ask("again"), CHAT)["note"] == VALUES[kind]("[redacted]")
    assert store.verify()


@pytest.mark.parametrize("kind", VALUES)
def test_a_mask_reaches_it(place, kind):
    graph = begin(TurnlogSaver(place.open(mask=mask_cards)), VALUES[kind](CARD))
    assert stored(graph) == expected(VALUES[kind]("[card]"))


@pytest.mark.parametrize("text", ["Address", "home", "tree", "test_typed_state", "validate"])
def test_the_names_of_classes_and_fields_are_left(store, saver, text):
    graph = begin(saver, value := Person(name="Ann", home=Address("Mill Lane")))
    store.session("chat").sync.redact(text)
    assert stored(graph)[0] == value


def test_a_key_inside_a_model_is_data_unless_the_match_may_be_chance(store, saver):
    graph = begin(saver, Document("", metadata={"ann_notes": 1, "Anna": 2, "planned": 3}))
    store.session("chat").sync.redact("ann", ignore_case=True, replacement="x")
    assert stored(graph)[0].metadata == {"x_notes": 1, "xa": 2, "planned": 3}
    store.session("chat").sync.redact("planne", replacement="x")
    assert "xd" in stored(graph)[0].metadata


def test_a_model_that_a_redaction_makes_invalid_keeps_its_types(store, saver):
    ann = Person(name="Ann")
    graph = begin(saver, Wallet(owner=ann, code=Code(digits=CARD), heirs=[ann], friends={"a": ann}))
    store.session("chat").sync.redact(CARD)
    wallet, _ = stored(graph)
    assert (wallet.owner, wallet.heirs, wallet.friends) == (ann, [ann], {"a": ann})
    assert wallet.code.digits == "[redacted]"


@pytest.mark.parametrize("by", ["redaction", "mask"])
def test_a_dataclass_that_refuses_the_new_text_still_loads(place, by):
    store = place.open(mask=mask_cards if by == "mask" else None)
    graph = begin(TurnlogSaver(store), Checked("1", [Checked(CARD, [Checked(CARD, [])])]))
    store.redact(CARD, replacement="[card]")
    [outer] = graph.invoke(ask("again"), CHAT)["note"].others
    assert (outer.digits, outer.others[0].digits) == ("[card]", "[card]")


def test_an_enum_is_lost_only_if_the_text_is_a_word_of_its_value(store, saver):
    graph, session = begin(saver, Stage.PLANNED), store.session("chat").sync
    session.redact("ann")
    assert stored(graph)[0] is Stage.PLANNED
    session.redact("planned")
    assert "planned" not in repr([*saver.list(CHAT)]).lower()


def test_a_forks_copy_of_the_state_is_reached(store, saver):
    graph = begin(saver, Address("Mill Lane"))
    saver.copy_thread("chat", "copy")
    assert [each.session_id for each in store.session("chat").sync.redact("Mill").redacted] == [
        "copy"
    ]
    assert graph.get_state(thread("copy")).values["note"] == Address("[redacted] Lane")
    assert list(store.search("Mill", everywhere=True)) == []


def test_a_mask_refuses_what_it_cannot_look_into(place):
    class Reversing(JsonPlusSerializer):
        def dumps_typed(self, value):
            return "reversed", super().dumps_typed(value)[1][::-1]

    saver = TurnlogSaver(place.open(mask=mask_cards), serde=Reversing())
    with pytest.raises(InvalidItemError, match="mask cannot look"):
        chain(saver, answer).invoke(ask("hello", note=Address(CARD)), CHAT)


@pytest.mark.parametrize("kind", ["dataclass", "plain"])
def test_a_value_goes_through_the_mask_once(place, kind):
    make = VALUES.get(kind, str)
    graph = chain(TurnlogSaver(place.open(mask=lambda text: text.replace("Ann", "Ann?"))), answer)
    graph.invoke(ask("hello", note=make("Ann")), CHAT)
    for _ in range(2):
        graph.invoke(ask("again"), CHAT)
    assert graph.get_state(CHAT).values["note"] == make("Ann?")
