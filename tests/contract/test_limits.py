"""What is stored beside the items has stated limits."""

import pytest

from support import said

USES = {
    "a call's actor": (1024, lambda store, text: add(store.session("chat"), actor=text)),
    "a session's actor": (1024, lambda store, text: add(store.session("chat", actor=text))),
    "an actor from a function": (
        1024,
        lambda store, text: add(store.session("chat", actor=str), wrapper=text),
    ),
    "an officer": (1024, lambda store, text: store.hold("chat", actor=text)),
    "a reason": (65_536, lambda store, text: add(store.session("chat"), reason=text)),
    "an erasure's reason": (65_536, lambda store, text: store.erase("chat", reason=text)),
    "a purpose": (
        65_536,
        lambda store, text: store.session("chat", purpose=text).sync.get_items(),
    ),
}


def add(session, **terms):
    session.sync.add_items(said("hello"), **terms)


@pytest.fixture
def place(sqlite_place):
    return sqlite_place


@pytest.mark.parametrize("use", USES)
def test_a_text_is_taken_up_to_its_limit_and_refused_past_it(place, store, session, use):
    limit, call = USES[use]
    add(session)
    before = place.dump()
    with pytest.raises(ValueError, match=f"{limit:,}"):
        call(store, "x" * (limit + 1))
    assert place.dump() == before
    call(store, "x" * limit)
    assert place.dump() != before


def test_metadata_is_refused_past_a_mebibyte_also_if_it_grows_in_steps(session):
    half = "x" * 2**19
    with pytest.raises(ValueError, match="1 MiB"):
        session.sync.describe(metadata={"a": half, "b": half})
    session.sync.describe(metadata={"a": half})
    with pytest.raises(ValueError, match="1 MiB"):
        session.sync.describe(update={"b": half})
    assert session.sync.info().metadata == {"a": half}
