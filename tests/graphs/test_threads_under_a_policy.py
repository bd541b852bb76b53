"""A checkpointer obeys the policy that another process has set."""

import pickle

import pytest
from langgraph.types import Command

from support.graphs import agent, answer, ask, chain, texts, thread
from turnlog import InvalidItemError, SubjectError
from turnlog.langgraph import TurnlogSaver

CARD = "4111 1111 1111 1111"


def test_a_thread_and_a_copy_of_an_older_one_are_masked(place, store, saver):
    graph = agent(saver)
    graph.invoke(ask(f"refund {CARD}", note=[CARD]), thread("old"))
    place.open().set_policy(masks=["cards"])
    saver.copy_thread("old", "copy")
    graph.invoke(ask(f"refund {CARD}", note=[CARD]), thread("new"))
    assert {each.session_id for each in store.search(CARD, everywhere=True)} == {"old"}
    for name in ("copy", "new"):
        state = graph.invoke(Command(resume="done"), thread(name))
        assert (texts(state["messages"])[0], state["note"]) == ("refund [card]", ["[card]"])


def test_a_new_thread_needs_a_required_subject(place, store, saver):
    place.open().set_policy(require_subject=True)
    graph = chain(saver, answer)
    with pytest.raises(SubjectError, match="turnlog_subject"):
        graph.invoke(ask("hello"), thread("nobody's"))
    graph.invoke(ask("hello"), thread("hers", turnlog_subject="ann"))
    assert [each.session_id for each in store.sessions()] == ["hers"]


def test_what_a_mask_cannot_read_is_refused_until_the_mask_is_taken_away(place, store):
    class OwnSerializer:
        def dumps_typed(self, value):
            return "own", pickle.dumps(value)

        def loads_typed(self, stored):
            return pickle.loads(stored[1])

    graph = chain(TurnlogSaver(store, serde=OwnSerializer()), answer)
    place.open().set_policy(masks=["cards"])
    with pytest.raises(InvalidItemError, match="cannot look into"):
        graph.invoke(ask("hello", note=1j), thread())
    place.open().set_policy(masks=[], force=True)
    assert graph.invoke(ask("hello", note=1j), thread())["note"] == 1j
