"""Feedback, scores and notes are events on items, which all that reaches content reaches."""

import io
import json
import zipfile
from datetime import UTC, datetime, timedelta

import pytest

from support import said
from support.runs import CARD
from turnlog import ConflictError, ErasedError, verify_bundle
from turnlog.format import paging


@pytest.fixture
def chat(store):
    session = store.session("chat", subject="ann", actor="ann").sync
    session.add_items([*said("Where is my parcel?"), *said("It has left Leeds.", role="assistant")])
    return session


def brief(found):
    return [(each.id, each.name, each.value, each.comment, each.actor) for each in found]


def test_an_annotation_changes_neither_the_list_nor_the_sessions_place(store, chat, clocks):
    store.session("later").sync.add_items(said("a"))
    items, listed = chat.get_items(), [(each.uid, each.updated) for each in store.sessions()]
    clocks.wait(days=2)
    assert chat.annotate(1, "thumbs", "down", "It has not.") == 2
    assert [(each.uid, each.updated) for each in store.sessions()] == listed
    assert (chat.get_items(), chat.events()[-1].kind) == (items, "annotate")
    assert len(store.expire(timedelta(days=1), dry_run=True).erased) == 2
    chat.add_items(said("Hello?"), expected_version=1)
    assert brief(chat.annotations()) == [(1, "thumbs", "down", "It has not.", "ann")]
    assert chat.fork("fork").sync.annotations() == []


def test_the_store_finds_them_by_name_value_time_and_subject(store, chat, monkeypatch):
    monkeypatch.setattr(paging, "ROWS", 2)
    other = store.session("other", subject="bob").sync
    other.add_items(said("a"))
    chat.annotate(1, "thumbs", "down")
    other.annotate(0, "score", 1)
    store.seal()
    middle = datetime.now(UTC)
    chat.pop_item()
    chat.annotate(1, "thumbs", "up")
    chat.annotate(1, "thumbs", "down", actor="lead")
    other.annotate(0, "score", True)

    def values(**filters):
        return [each.value for each in store.annotations(**filters)]

    assert values() == [True, "down", "up", 1, "down"]
    assert [each.latest for each in store.annotations()] == [True, True, True, False, False]
    assert (values(name="thumbs", value="down"), values(subject="bob")) == (["down"] * 2, [True, 1])
    assert (values(since=middle, name="thumbs"), values(until=middle)) == (
        ["down", "up"],
        [1, "down"],
    )
    assert [type(each) for each in values(value=1) + values(value="true")] == [int, bool]
    [first] = store.annotations(name="score", limit=1)
    assert values(name="score", after=first.cursor) == [1]
    assert store.annotations(subject="ann")[::-1] == chat.annotations()
    store.annotations(name="score", purpose="review", actor="qa")
    assert [each.session_id for each in store.audit(kind="view")] == ["other"]


def test_a_votes_size_does_not_give_it_away(place, chat):
    for value in ("up", "down", True, 10):
        chat.annotate(1, "thumbs", value)
    assert len(set(place.sql("SELECT length(ciphertext) FROM turnlog_contents WHERE id < -1"))) == 1


def test_bad_input_stores_nothing(store, chat):
    for given, error, words in [
        ((2, "thumbs", "up"), ValueError, "no item 2"),
        ((-1, "thumbs", "up"), ValueError, "negative"),
        ((0, " ", "up"), ValueError, "name is empty"),
        ((0, "score", float("nan")), ValueError, "finite"),
        ((0, "score", None), TypeError, "value must be"),
        ((0, "note", "x" * 70_000), ValueError, "past the limit"),
        ((0, "note", "x", 7), TypeError, "comment must be"),
    ]:
        with pytest.raises(error, match=words):
            chat.annotate(*given)
    with pytest.raises(ValueError, match="no item 0"):
        store.session("none").sync.annotate(0, "thumbs", "up")
    assert (chat.version(), len(store.sessions())) == (1, 1)


def test_a_repeat_with_an_operation_id_is_stored_once(chat):
    assert [chat.annotate(1, "thumbs", "up", operation_id="1") for _ in range(2)] == [2, 2]
    with pytest.raises(ConflictError, match="another change"):
        chat.annotate(1, "thumbs", "down", operation_id="1")


def test_they_are_encrypted_masked_searched_redacted_proved_and_erased(place, store, chat):
    store.set_policy(masks=["cards"])
    chat.annotate(1, "note", "Ask Priya", f"Priya has the card {CARD}", actor="lead")
    chat.annotate(1, "score", 0.4111111111111111)
    store.seal()
    assert b"Priya" not in place.stored_bytes()
    assert "Priya" not in repr([store.feed(), store.audit()])
    assert [(each.where, each.id) for each in store.search("Priya")] == [("annotate", -2)]
    assert store.redact("Priya").events == 1
    note, score = store.annotations()[::-1]
    assert (note.value, note.redacted, score.value) == ("Ask [redacted]", True, 0.4111111111111111)
    assert not {"Priya", CARD} & set(note.comment.split())
    store.export_evidence("chat", bundle := io.BytesIO())
    bundle.seek(0)
    assert verify_bundle(bundle, verifier_key=store.verifier_key)
    store.erase("chat")
    assert (store.annotations(), store.verify().problems) == ([], [])
    with pytest.raises(ErasedError):
        chat.annotate(1, "thumbs", "up")


def test_destroying_an_item_takes_its_comments_and_its_quotations(chat):
    chat.add_items(said("My diagnosis is a rare kind of sickle cell disease."))
    chat.annotate(2, "thumbs", "down", "She speaks of her illness.")
    chat.annotate(0, "note", 'Said "My diagnosis is a rare kind of sickle cell disease."', "Kept")
    chat.annotate(2, "note", "It is a blood disorder")
    chat.redact_item(2)
    assert brief(chat.annotations()) == [
        (2, "thumbs", "down", "[redacted]", "ann"),
        (0, "note", 'Said "[redacted]"', "Kept", "ann"),
        (2, "note", "[redacted]", None, "ann"),
    ]
    chat.redact_item(-chat.annotations()[0].version)
    assert chat.annotations(name="thumbs") == []


@pytest.mark.parametrize("internal", [False, True])
def test_an_access_export_has_only_those_that_the_person_made(store, chat, internal):
    chat.annotate(1, "thumbs", "down", "HER-OWN")
    chat.annotate(1, "note", "STAFF-NOTE", actor="lead")
    chat.annotate(1, "note", "STAFF-TEAM", actor="team/ann")
    store.session("chat").sync.annotate(1, "NOBODYS", 1)
    store.export_subject("ann", file := io.BytesIO(), include_internal=internal)
    with zipfile.ZipFile(file) as archive:
        data, page = archive.read("data.json").decode(), archive.read("index.html").decode()
    kinds = [each["kind"] for each in json.loads(data)["sessions"][0]["events"]]
    assert kinds.count("annotate") == (4 if internal else 1)
    for text in (data, page):
        assert ["HER-OWN" in text, "STAFF" in text, "NOBODYS" in text] == [True, internal, internal]
