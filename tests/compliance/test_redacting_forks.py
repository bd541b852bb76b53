"""A redaction reaches the copies in a session's forks, and says where it could not."""

import pytest

from support import said, shell
from turnlog import HoldError

SECRET = "4 Mill Lane"
ACTS = {
    "text": lambda session, **options: session.redact(SECRET, **options),
    "item": lambda session, **options: session.redact_item(1, **options),
}


@pytest.fixture(params=ACTS)
def act(request):
    return ACTS[request.param]


@pytest.fixture
def chat(store):
    chat = store.session("chat", subject="ann").sync
    chat.add_items(said("gone", SECRET, "fine"))
    chat.edit([], start=0, stop=1)  # so that a copy has another id than its original
    return chat


def holders(store):
    return sorted({match.session_id for match in store.search(SECRET, everywhere=True)})


def causes(result):
    return [(each.session_id, each.cause) for each in result.kept]


def test_it_reaches_forks_and_theirs(place, store, chat, act):
    grandchild = chat.fork("child").sync.fork("grandchild").sync
    chat.fork("early", at=0)
    before = place.dump()
    planned = act(chat, dry_run=True)
    assert place.dump() == before
    result = act(chat)
    for each in (planned, result):
        reached = [(fork.session_id, fork.items) for fork in each.redacted]
        assert (each.items, reached, each.kept) == (1, [("child", 1), ("grandchild", 1)], [])
    assert (holders(store), grandchild.get_items()) == ([], said("[redacted]", "fine"))
    assert store.verify(checkpoint=result.checkpoint)


def test_it_leaves_the_origin_the_siblings_and_what_a_fork_added(store, chat, act):
    chat.edit(said("first"), start=0, stop=0)
    child, _ = chat.fork("child").sync, chat.fork("sibling")
    (grandchild := child.fork("grandchild").sync).add_items(said(SECRET))
    act(child)
    assert holders(store) == ["chat", "grandchild", "sibling"]
    assert grandchild.get_items() == said("first", "[redacted]", "fine", SECRET)


def test_a_summary_of_a_copy_goes_too(store, chat, act):
    chat.fork("child").sync.compact(said(f"Lives at {SECRET}.", role="system"))
    store.session("child").sync.fork("grandchild")
    act(chat)
    assert holders(store) == []


def test_a_held_fork_is_kept_until_it_is_released(store, chat, act):
    chat.fork("held").sync.fork("free")
    store.hold("held")
    assert (causes(act(chat)), holders(store)) == ([("held", "hold")], ["held"])
    store.release("held")
    assert (causes(act(chat)), holders(store)) == ([], [])


def test_a_fork_of_another_subject_is_kept(store, chat, act):
    chat.fork("passed on").sync.describe(subject="bo")
    chat.fork("no copy", at=0).sync.describe(subject="bo")
    assert (causes(act(chat)), holders(store)) == ([("passed on", "subject")], ["passed on"])


def test_a_hold_on_the_session_itself_leaves_its_forks_alone(store, chat, act):
    chat.fork("child")
    store.hold("chat")
    with pytest.raises(HoldError):
        act(chat)
    assert holders(store) == ["chat", "child"]


def test_it_passes_through_a_fork_that_was_erased(store, chat, act):
    chat.fork("child").sync.fork("grandchild")
    store.erase("child")
    assert (causes(act(chat)), holders(store)) == ([], [])


def test_a_damaged_fork_is_named_and_stops_no_other(place, store, chat, act):
    uid = chat.fork("damaged").sync.info().uid
    sound = chat.fork("sound").sync
    place.tamper("DELETE FROM turnlog_contents WHERE uid = :uid", uid=bytes.fromhex(uid))
    result = act(place.open().session("chat").sync)
    assert [(each.uid, each.cause) for each in result.kept] == [(uid, "damaged")]
    assert sound.get_items() == said("[redacted]", "fine")


@pytest.fixture
def terminal(place, monkeypatch):
    monkeypatch.setenv("TURNLOG_DB", place.url)
    monkeypatch.setenv("TURNLOG_KEY", place.key)


@pytest.mark.parametrize(
    "command",
    [
        "redact chat Mill",
        "redact chat --item 1",
        "redact --subject ann Mill",
        "erase --subject ann",
    ],
)
def test_the_command_fails_for_as_long_as_a_fork_has_the_text(store, chat, terminal, command):
    chat.fork("passed on").sync.describe(subject="bo")
    for _ in range(2):
        assert "passed on" in shell.run(f"{command} --yes --reason asked", code=1)
    store.erase("passed on")
    shell.run(f"{command} --yes --reason asked")
    assert holders(store) == []


def test_a_subjects_redaction_names_a_fork_that_outlived_their_erasure(store, chat):
    chat.fork("passed on").sync.describe(subject="bo")
    store.erase_subject("ann")
    assert causes(store.redact(SECRET, subject="ann")) == [("passed on", "subject")]


@pytest.mark.parametrize("command", ["erase --subject Ann", "redact --subject Ann Mill"])
def test_the_command_fails_for_a_subject_that_nobody_ever_had(chat, terminal, command):
    assert "No session has the subject 'Ann'" in shell.run(
        f"{command} --yes --reason asked", code=1
    )


def test_a_repeated_erasure_and_a_hold_during_expiry_are_no_failure(store, chat, terminal):
    store.session("held").sync.add_items(said("text"))
    store.hold("held")
    for command in ["erase --subject ann", "erase chat", "expire 0s"] * 2:
        shell.run(f"{command} --yes --reason asked")
    assert [each.session_id for each in store.sessions()] == ["held"]
