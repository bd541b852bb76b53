"""`Store.audit`: who did what, across all sessions."""

from datetime import UTC, datetime, timedelta
from itertools import product
from random import Random

import pytest

from support import said
from turnlog import TamperError
from turnlog.format import paging

ACTORS, SUBJECTS = ["ann", "bo", None], ["customer-7", "customer-8"]


def brief(events):
    return [(event.kind, event.session_id, event.actor) for event in events]


def all_pages(store, size, **filters):
    found, after = [], None
    while page := store.audit(limit=size, after=after, **filters):
        assert len(page) <= size
        found, after = found + page, page[-1].cursor
    return found


def test_it_gives_what_was_written_a_moment_ago_newest_first(place, store):
    chat = place.open().session("chat", subject="customer-7", actor="bot").sync
    chat.add_items(said("a", "b"))
    chat.pop_item(actor="ann", reason="typo")
    store.set_retention(timedelta(0), actor="bo")
    retention, pop, add = store.audit()
    assert (retention.kind, retention.admin, retention.uid) == ("retention", True, None)
    assert (pop.actor, pop.reason, pop.removed, pop.version) == ("ann", "typo", 1, 2)
    assert (pop.session_id, pop.subject, pop.uid) == ("chat", "customer-7", chat.info().uid)
    assert (add.hash, add.time) == (chat.events()[0].hash, chat.events()[0].time)


@pytest.mark.parametrize("source", ["index", "tail", "both"])
def test_each_filter_agrees_with_a_loop_over_the_sessions(place, store, monkeypatch, source):
    monkeypatch.setattr(paging, "ROWS", 7)
    rng, truth = Random(0), []
    sessions = [store.session(n, subject=SUBJECTS[n % 2]).sync for n in range(5)]
    for step in range(60):
        session, actor = rng.choice(sessions), rng.choice(ACTORS)
        if session.count() and rng.random() < 0.3:
            session.pop_item(actor=actor)
        else:
            session.add_items(said(step), actor=actor)
        if source == "both" and step in (20, 40):
            store.audit() if step == 20 else store.seal()
    for number, session in enumerate(sessions):
        truth += [(e.time, str(number), SUBJECTS[number % 2], e) for e in session.events()]
    truth.sort(key=lambda each: each[0], reverse=True)
    reader = store if source == "index" else place.open(read_only=True)
    choices = {
        "actor": ["ann", "nobody"],
        "subject": ["customer-7"],
        "session_id": ["2"],
        "kind": ["pop"],
        "since": [truth[45][0]],
        "until": [truth[10][0]],
    }
    for values in product(*([None, *each] for each in choices.values())):
        asked = {key: value for key, value in zip(choices, values, strict=True) if value}
        expected = [
            event.hash
            for time, session_id, subject, event in truth
            if asked.get("actor", event.actor) == event.actor
            and asked.get("subject", subject) == subject
            and asked.get("session_id", session_id) == session_id
            and asked.get("kind", event.kind) == event.kind
            and asked.get("since", time) <= time
            and ("until" not in asked or time < asked["until"])
        ]
        assert [event.hash for event in all_pages(reader, 25, **asked)] == expected, asked


def test_events_of_one_instant_are_paged_without_loss(store, monkeypatch):
    monkeypatch.setattr("turnlog.format.times.now", lambda: 1_800_000_000_000_000)
    for name in range(12):
        store.session(name).sync.add_items(said("a"))
    assert sorted(int(event.session_id) for event in all_pages(store, 5)) == list(range(12))


def test_a_read_only_store_scans_its_tail_and_is_not_changed(place, store):
    store.session("chat", actor="bot").sync.add_items(said("a"))
    before = place.dump()
    assert brief(place.open(read_only=True).audit(actor="bot")) == [("add", "chat", "bot")]
    assert place.dump() == before


def test_it_shows_no_content(store, session):
    session.sync.add_items(said("SECRET"))
    session.sync.describe(metadata={"title": "SECRET"})
    assert [event.kind for event in store.audit()] == ["describe", "add"]
    assert "SECRET" not in repr(store.audit())


def test_an_erased_session_is_found_by_its_uid_with_no_name(store, session):
    session.sync.add_items(said("a"), actor="ann")
    uid = session.sync.info().uid
    store.audit()
    store.erase("chat", actor="bo")
    assert brief(store.audit(uid=uid)) == [("erase", None, "bo"), ("add", None, None)]
    assert store.audit(actor="ann") == []


def test_damage_is_an_error_unless_someone_is_there_to_be_told(place, store):
    for name in ("sound", "damaged"):
        store.session(name, actor="ann").sync.add_items(said("a"))
    uid = store.session("damaged").sync.info().uid
    place.tamper("DELETE FROM turnlog_contents WHERE uid = :uid", uid=bytes.fromhex(uid))
    with pytest.raises(TamperError, match=uid):
        store.audit(actor="ann")
    problems = []
    assert brief(store.audit(actor="ann", on_problem=problems.append)) == [("add", "sound", "ann")]
    assert [problem.uid for problem in problems] == [uid]
    assert len(store.audit(session_id="sound")) == 1
    store.quarantine(uid)
    assert brief(store.audit(actor="ann")) == [("add", "sound", "ann")]
    assert store.verify().problems == []


@pytest.mark.parametrize(
    "bad",
    [
        {"actor": None},
        {"subject": None},
        {"session_id": None},
        {"kind": "ad"},
        {"after": "page 2"},
        {"limit": -1},
        {"since": datetime.fromisoformat("2026-01-01")},
        {"since": "7d"},
        {"uid": "xyz"},
    ],
    ids=str,
)
def test_a_bad_question_is_refused(sqlite_place, bad):
    with pytest.raises((ValueError, TypeError), match=next(iter(bad))):
        sqlite_place.open().audit(**bad)


def test_times_far_away_are_no_error(store, session):
    session.sync.add_items(said("a"))
    first, last = datetime(1, 1, 2, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)
    assert len(store.audit(since=first, until=last)) == 1
    assert store.audit(since=last) == store.audit(until=first) == []
