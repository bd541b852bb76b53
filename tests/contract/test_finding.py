import asyncio
import json
import re
import tracemalloc

import pytest

import turnlog
from support import said
from turnlog import TamperError
from turnlog.format import paging, times


def test_sessions_come_last_updated_first_in_pages(store):
    for name in "abcdeb":
        store.session(name).sync.add_items(said(name))
    first = store.sessions(limit=3)
    rest = store.sessions(after=first[-1].cursor)
    assert [info.session_id for info in first + rest] == list("bedca")
    assert first[0] == store.session("b").sync.info()
    with pytest.raises(ValueError, match="cursor"):
        store.sessions(after="b")


def test_paging_loses_no_session_among_equal_times(store, monkeypatch):
    monkeypatch.setattr(times, "now", lambda: 1000)
    for number in range(7):
        store.session(str(number)).sync.add_items(said(number))
    seen = store.sessions(limit=2)
    while more := store.sessions(limit=2, after=seen[-1].cursor):
        seen += more
    assert sorted(info.session_id for info in seen) == list("0123456")


def test_a_filter_of_none_never_means_everyone(store):
    for call in (
        lambda: store.sessions(subject=None),
        lambda: store.search("a", subject=None),
        lambda: store.search("a", session_id=None),
    ):
        with pytest.raises(ValueError, match="is None"):
            call()


def test_a_forged_subject_hint_shows_nobody_elses_session(place, store):
    store.session("a", subject="mine").sync.add_items(said("text"))
    [(mine,)] = place.sql("SELECT subject FROM turnlog_sessions")
    store.session("b", subject="theirs").sync.add_items(said("text"))
    place.tamper("UPDATE turnlog_sessions SET subject = :mine", mine=mine)
    with pytest.raises(TamperError):
        store.sessions(subject="mine")
    assert [match.session_id for match in store.search("text", subject="mine")] == ["a"]


def test_search_finds_removed_items_and_filters(store):
    session = store.session("a", subject="customer-7").sync
    session.add_items(said("parcel 1", "nothing", "parcel 2"))
    session.pop_item()
    store.session("b").sync.add_items(said("my parcel"))

    def found(pattern, **filters):
        return sorted((m.session_id, m.id, m.removed) for m in store.search(pattern, **filters))

    assert found("parcel") == [("a", 0, False), ("a", 2, True), ("b", 0, False)]
    assert found("parcel", subject="customer-7") == [("a", 0, False), ("a", 2, True)]
    assert found("parcel", session_id="b") == [("b", 0, False)]
    assert found("parcel", session_id="b", subject="customer-7") == []
    assert (
        found("parcel", session_id="none")
        == found("parcel .")
        == found("content")
        == found("user")
        == []
    )
    [match] = store.search(re.compile(r"MY \w+", re.IGNORECASE))
    assert match.text[match.start : match.stop] == "my parcel"


@pytest.mark.parametrize("needle", ["Zoë", 'say "hi"', "a\nb", "4111"])
def test_search_reads_through_json_escapes(store, session, needle):
    arguments = json.dumps({"notes": ["Zoë", 'say "hi"', "a\nb"]})
    session.sync.add_items([{"arguments": arguments, "card": 4111}])
    assert len(list(store.search(needle))) == 1


def test_search_holds_one_batch_at_a_time(sqlite_place):
    store = sqlite_place.open(cache_bytes=0)
    store.session("chat").sync.add_items(said("x" * 2**20) * 100)
    tracemalloc.start()
    try:
        assert sum(1 for _ in store.search("xx")) == 100
        assert tracemalloc.get_traced_memory()[1] < 50 * 2**20
    finally:
        tracemalloc.stop()


def test_match_finds_part_of_an_id_a_subject_or_a_title_in_any_case(store, monkeypatch):
    monkeypatch.setattr(paging, "SESSIONS", 2)
    store.session("STRASSE-1").sync.add_items(said("a"))
    store.session("b", subject="Hauptstraße").sync.add_items(said("a"))
    store.session("c").sync.describe(metadata={"title": 5, "note": "strasse"})
    store.session("d").sync.add_items(said("strasse"))
    store.session("e", subject="ana").sync.describe(metadata={"title": "Café an der Straße"})

    def found(match, **options):
        return [each.session_id for each in store.sessions(match=match, **options)]

    assert found("straße") == ["e", "b", "STRASSE-1"]
    assert found("CAFE\u0301") == found("strasse", subject="ana") == ["e"]
    assert (found("%"), found("."), len(found(""))) == ([], [], 5)
    [first] = store.sessions(match="strasse", limit=1)
    assert found("strasse", limit=1, after=first.cursor) == ["b"]
    with pytest.raises(TypeError, match="match must be a str"):
        found(5)


async def test_writers_that_update_different_keys_lose_none(store):
    chat = store.session("chat")
    await chat.describe(metadata={"title": "Old", "pinned": True})
    await asyncio.gather(*(store.session("chat").describe(update={f"k{n}": n}) for n in range(9)))
    version = await chat.describe(update={"title": None}, remove=["pinned", "absent"])
    assert (await chat.info()).metadata == {"title": None, **{f"k{n}": n for n in range(9)}}
    assert await chat.describe(update={"k1": 1}, remove=["pinned"]) == version


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"remove": "title"}, "list of keys"),
        ({"remove": [1]}, "must be a str"),
        ({"update": ["title"]}, "update"),
        ({"update": {"a": 1}, "remove": ["a"]}, "in both"),
        ({"metadata": {}, "update": {"a": 1}}, "replaces every key"),
    ],
)
def test_an_unclear_change_to_metadata_records_nothing(store, options, message):
    with pytest.raises((TypeError, ValueError, turnlog.InvalidItemError), match=message):
        store.session("chat").sync.describe(**options)
    assert store.sessions() == []
