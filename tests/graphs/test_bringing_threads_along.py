import re

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from support import ROOT
from support.graphs import Delta, Plain, agent, answer, ask, chain, texts, thread

CHAT = thread()


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("state", [Plain, Delta])  # SqliteSaver cannot store a transcript.
def test_the_documented_recipe_copies_a_paused_thread(store, saver, state, nested):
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

    page, names = (ROOT / "docs/langgraph.md").read_text(), {}
    exec(re.search(r"^def bring_along.*?(?=^```)", page, re.DOTALL | re.MULTILINE)[0], names)
    with SqliteSaver.from_conn_string(":memory:") as old:
        for text in ("find parcel", "hello", "refund parcel"):
            graph(old).invoke(ask(text), CHAT)
        names["bring_along"]("chat", old, saver, subject="ann")
        assert list(go_on(graph(saver))) == list(go_on(graph(old)))
    assert store.session("chat").sync.info().subject == "ann"
    assert store.verify().problems == []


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
