import pytest

from support import said
from turnlog import ConflictError, ErasedError
from turnlog.sessions import changes


@pytest.fixture
def chat(session):
    session.sync.add_items(said(*"abc"))
    return session.sync


@pytest.fixture
def while_comparing(monkeypatch):
    """Runs an act between the read and the write. It would wait in vain for a lock held there."""

    def arrange(act):
        matches = changes.matches

        def late_matches(old, new):
            monkeypatch.setattr(changes, "matches", matches)
            act()
            return matches(old, new)

        monkeypatch.setattr(changes, "matches", late_matches)

    return arrange


@pytest.mark.parametrize(
    ("act", "ids"),
    [
        (lambda other: other.add_items(said("z")), [0, 4, 1, 2]),
        (lambda other: other.pop_item(), [0, 3, 1, 4]),
        (lambda other: other.clear_session(), [3, 4, 5, 6]),
        (lambda other: other.compact(said("summary"), stop=2), [4, 5, 6, 2]),
        (lambda other: other.describe(metadata={"a": 1}), [0, 3, 1, 2]),
    ],
)
def test_a_write_meanwhile_leaves_the_list_as_wanted(place, chat, while_comparing, act, ids):
    other = place.open(timeout=2)
    while_comparing(lambda: act(other.session("chat").sync))
    assert chat.set_items(said(*"aXbc")) == 3
    assert chat.get_items() == said(*"aXbc")
    assert [entry.id for entry in chat.entries()] == ids
    assert other.verify().ok


def test_text_that_is_redacted_meanwhile_is_not_stored_again(place, chat, while_comparing):
    other = place.open(timeout=2)
    while_comparing(lambda: other.session("chat").sync.redact("b"))
    with pytest.raises(ConflictError, match="redacted"):
        chat.set_items(said(*"aXbc"))
    assert chat.get_items() == said("a", "[redacted]", "c")


def test_a_list_from_before_a_redaction_is_refused_by_its_version(chat):
    history = chat.get_items(at=(version := chat.version()))
    chat.redact("b")
    with pytest.raises(ConflictError):
        chat.set_items(history + said("d"), expected_version=version)


def test_ids_are_not_kept_from_a_log_that_was_put_back(place, chat, while_comparing):
    backup = place.dump()
    chat.add_items(said("d"))

    def restore_and_diverge():
        place.restore(backup)
        chat.add_items(said("not d"))
        chat.add_items(said("e"))

    while_comparing(restore_and_diverge)
    chat.set_items(said(*"abcd"))
    assert chat.get_items() == said(*"abcd")


def test_a_session_erased_meanwhile_is_not_written_again(store, chat, while_comparing):
    while_comparing(lambda: (store.erase("chat"), store.reopen("chat")))
    with pytest.raises(ErasedError):
        chat.set_items(said(*"abcd"))
    assert store.sessions() == []


def test_the_expected_version_is_checked_at_the_write(chat, while_comparing):
    while_comparing(lambda: chat.add_items(said("z")))
    with pytest.raises(ConflictError, match="changed after version 1"):
        chat.set_items(said("a"), expected_version=1)
    assert chat.get_items() == said(*"abcz")


def test_a_repeat_that_overtakes_the_call_is_stored_once(chat, while_comparing):
    while_comparing(lambda: chat.set_items(said(*"abX"), operation_id="once"))
    assert chat.set_items(said(*"abX"), operation_id="once") == chat.version() == 2


def test_a_repeated_item_between_changed_ones_is_kept_in_a_long_list(session):
    for name in ("old", "new"):
        session.sync.set_items(said(*(text for n in range(600) for text in (f"{name} {n}", "ok"))))
    assert [entry.id for entry in session.sync.entries()][1::2] == list(range(1, 1200, 2))


@pytest.mark.parametrize("read", ["get_items", "entries", "transcript"])
def test_a_list_from_before_a_redaction_is_refused_until_it_is_read_again(store, chat, read):
    getattr(chat, read)()
    store.redact("a")
    for _ in range(2):
        getattr(chat, read)(1)
        with pytest.raises(ConflictError, match="redacted since"):
            chat.set_items(said(*"abcd"))
    getattr(chat, read)()
    chat.set_items(said("[redacted]", *"bcd"))
    store.redact("d")
    with pytest.raises(ConflictError, match="redacted since"):
        chat.set_items(said("[redacted]", *"bcde"))
    assert chat.get_items() == said("[redacted]", "b", "c", "[redacted]")
