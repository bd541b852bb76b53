import pytest

from support import said
from turnlog import ConflictError


@pytest.fixture
def chat(store):
    """Three turns, each said by the customer and answered by the bot."""
    chat = store.session("chat", subject="customer-7").sync
    for number in "123":
        chat.add_items(said(f"q{number}"), actor="customer-7")
        chat.add_items(said(f"a{number}"), actor="bot")
    return chat


def texts(entries):
    return " ".join(entry.item["content"] for entry in entries)


def arrows(chat):
    return [(b.position, b.number, b.count) for b in chat.branches() if b.current]


@pytest.mark.parametrize(
    ("id", "keep", "listed"),
    [
        (5, False, "outer q3"),
        (4, False, "outer"),
        (3, True, "inner q2 a2"),
        (2, False, "inner"),
        (1, True, "q1 a1"),
        (0, False, ""),
    ],
)
def test_rewinding_undoes_just_the_summaries_that_cover_the_entry(chat, id, keep, listed):
    chat.compact(said("inner"), stop=2)
    before, version = chat.transcript(), chat.compact(said("outer"), stop=3)
    assert chat.rewind(id, keep=keep, actor="customer-7", reason="edit") == version + 1
    assert (texts(chat.entries()), chat.transcript()) == (listed, before[: id + keep])
    assert chat.transcript(1) == before[: id + keep][-1:]
    [event] = chat.events(version)
    assert (event.kind, event.actor, event.reason) == ("rewind", "customer-7", "edit")


def test_a_rewind_takes_the_usual_terms(chat):
    version = chat.rewind(4, expected_version=6, operation_id="edit-1")
    assert chat.rewind(4, operation_id="edit-1") == chat.rewind(3, keep=True) == version
    for terms in ({"expected_version": 6}, {"operation_id": "edit-1"}):
        with pytest.raises(ConflictError):
            chat.rewind(2, **terms)


def test_an_id_that_is_not_in_the_transcript_records_nothing(store, chat):
    chat.pop_item()
    version = chat.compact(said("summary"), stop=2)
    for wrong in (5, 6, 7, 10**30):
        with pytest.raises(ValueError, match="transcript has no entry"):
            chat.rewind(wrong)
    for arguments in ({"id": -1}, {"id": "1"}, {"id": True}, {"id": 1, "keep": "no"}):
        with pytest.raises((TypeError, ValueError), match=list(arguments)[-1]):
            chat.rewind(**arguments)
    with pytest.raises(ValueError, match="transcript has no entry"):
        store.session("new").sync.rewind(0)
    assert (chat.version(), len(store.sessions())) == (version, 1)


def test_every_line_can_be_reached_by_its_arrows(chat):
    assert chat.branches() == []
    for answer in ("b3", "c3"):
        chat.rewind(4, keep=True)
        chat.add_items(said(answer))
    assert arrows(chat) == [(5, 3, 3)]

    chat.revert(chat.branches()[1].version)
    chat.add_items(said("q4", "a4"))
    chat.compact(said("summary"))
    assert arrows(chat) == [(5, 2, 3)]
    chat.rewind(2)
    assert [(b.position, b.current) for b in chat.branches()] == [(2, False)]
    chat.add_items(said("r2"))
    assert arrows(chat) == [(2, 2, 2)]

    chat.revert(chat.branches()[0].version)
    assert (texts(chat.transcript()), arrows(chat)) == (
        "q1 a1 q2 a2 q3 b3 q4 a4",
        [(2, 1, 2), (5, 2, 3)],
    )
    ends = []
    for branch in chat.branches():
        line = chat.transcript(at=branch.version)
        assert line[branch.position].id == branch.id
        ends.append(texts(line[-1:]))
    assert ends == ["a4", "r2", "a3", "a4", "c3"]
    chat.clear_session()
    assert chat.branches() == []


def test_a_fork_says_where_it_and_its_entries_came_from(store, chat):
    chat.add_items(said("by nobody"))
    chat.describe(metadata={"title": "Parcel"})
    chat.compact(said("summary"), stop=2, actor="compactor")
    chat.redact("q2")
    first = chat.fork("first", metadata=True, actor="support").sync
    first.add_items(said("later"), actor="bot")
    second = first.fork("second").sync
    assert [(each.info().parent, each.info().metadata) for each in (chat, first, second)] == [
        (None, {"title": "Parcel"}),
        (chat.info().uid, {"title": "Parcel"}),
        (first.info().uid, {}),
    ]
    originals = [*chat.entries(), *first.entries(1)]
    assert [
        (e.original_time, e.original_actor, e.summary, e.redacted) for e in second.entries()
    ] == [(e.time, e.actor, e.id == 7, e.id == 2) for e in originals[:-1]] + [
        (originals[-1].time, "bot", False, False)
    ]
    assert first.events()[0].details.keys() == {"subject", "metadata", "origin"}
    assert store.verify()
