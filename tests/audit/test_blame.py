"""A match says who wrote the text and who removed it, wherever it is."""

import pytest

from support import said

REMOVALS = {
    "pop": lambda s, **who: s.pop_item(**who),
    "clear": lambda s, **who: s.clear_session(**who),
    "compact": lambda s, **who: s.compact(said("summary"), **who),
    "edit": lambda s, **who: s.edit(said("other"), start=1, stop=2, **who),
    "revert": lambda s, **who: s.revert(1, **who),
    "rewind": lambda s, **who: s.rewind(1, **who),
}


@pytest.fixture
def chat(session):
    session.sync.add_items(said("hello"))
    session.sync.add_items(said("the promise"), actor="bot", reason="answer")
    return session.sync


@pytest.mark.parametrize("how", REMOVALS)
def test_removed_by_is_the_event_that_took_it_off_the_list(store, chat, how):
    assert next(store.search("promise")).removed_by is None
    REMOVALS[how](chat, actor="ann", reason="wrong")
    chat.add_items(said("later"))
    [match] = store.search("promise")
    assert (match.actor, match.reason, match.removed) == ("bot", "answer", True)
    assert match.removed_by == chat.events()[2]
    assert (match.removed_by.kind, match.removed_by.actor) == (how, "ann")


def test_an_item_that_came_back_is_blamed_on_its_last_removal(store, chat):
    chat.pop_item(actor="ann")
    chat.revert(2)
    assert next(store.search("promise")).removed_by is None
    chat.clear_session(actor="bo")
    assert next(store.search("promise")).removed_by.actor == "bo"


def test_a_fork_names_who_first_said_it(store, chat):
    chat.fork("copy", actor="ann")
    [match] = store.search("promise", session_id="copy")
    assert (match.actor, match.original_actor) == ("ann", "bot")


def test_everywhere_reaches_titles_and_reasons(store, chat):
    chat.describe(metadata={"title": "card 4111"})
    chat.pop_item(reason="had 4111")
    store.session("chat", purpose="about 4111").sync.get_items()
    store.scrub(reason="after 4111")
    store.session("gone").sync.add_items(said("a"))
    store.erase("gone", reason="for 4111")
    assert list(store.search("4111")) == []
    found = {(m.where, m.text) for m in store.search("4111", everywhere=True)}
    own = {("describe", "card 4111"), ("pop", "had 4111"), ("view", "about 4111")}
    assert found == own | {("scrub", "after 4111"), ("erase", "for 4111")}
    narrowed = store.search("4111", everywhere=True, session_id="chat")
    assert {(match.where, match.text) for match in narrowed} == own


@pytest.mark.parametrize("how", ["clear", "rewind"])
def test_a_summarised_item_is_removed_by_whoever_removes_its_summary(store, chat, how):
    for _ in range(2):
        chat.compact(said("summary"), actor="bot")
    assert next(store.search("promise")).removed_by == chat.events()[2]
    REMOVALS[how](chat, actor="ann")
    assert next(store.search("promise")).removed_by.actor == "ann"
