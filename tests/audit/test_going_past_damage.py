"""A call that goes through many sessions gives the sound ones, names a damaged one, and fails."""

import json
from datetime import timedelta

import pytest

from support import said
from support.serving import answer, serving
from support.shell import run
from turnlog import IncompleteError, TamperError

NAMES = list("edcba")  # newest first
SOUND = list("edba")
ANYWHERE = {
    "head": "UPDATE turnlog_heads SET state = uid WHERE",
    "no head": "DELETE FROM turnlog_heads WHERE",
    "key": "UPDATE turnlog_sessions SET data_key = uid WHERE",
    "contents": "DELETE FROM turnlog_contents WHERE",
    "last event": "DELETE FROM turnlog_events WHERE kind = 'release' AND",
}
ON_SQLITE = {
    "head as text": "UPDATE turnlog_heads SET state = CAST(x'ff' AS TEXT) || state WHERE",
    "key as text": "UPDATE turnlog_sessions SET data_key = CAST(x'ff' AS TEXT) WHERE",
}
OF_THE_LIST = {
    "no row": "DELETE FROM turnlog_sessions WHERE",
    "no time": "UPDATE turnlog_heads SET time = NULL WHERE",
    "first in time": "UPDATE turnlog_heads SET time = -1 WHERE",
    "last in time": "UPDATE turnlog_heads SET time = 9223372036854775807 WHERE",
}
DAMAGE = ANYWHERE | ON_SQLITE | OF_THE_LIST
CASES = [("sqlite", each) for each in ANYWHERE | ON_SQLITE] + [("postgres", e) for e in ANYWHERE]
each_damage = pytest.mark.parametrize(("kind", "damage"), CASES, indirect=["kind"])


def fill(place):
    """Returns the uid of the session in the middle."""
    store = place.open()
    for name in reversed(NAMES):
        store.session(name, subject="ann").sync.add_items(said("text"))
        store.session(name, actor="bo", purpose="a look").sync.get_items()
        store.hold(name, "kept", forks=True)
        store.hold(name, "lifted")
        store.release(name, "lifted")
    return store.session("c").sync.info().uid


def spoil(place, uid, damage):
    place.tamper(f"{DAMAGE[damage]} uid = :uid", uid=bytes.fromhex(uid))


@pytest.fixture
def uid(place, damage):
    spoil(place, uid := fill(place), damage)
    return uid


def pages(read, place_of, after):
    """Pages as a caller does who catches the error. Gives the results and the uids named."""
    found, named = [], set()
    while True:
        try:
            page = read(after)
        except IncompleteError as error:
            page = error.results
            named |= {problem.uid for problem in error.problems}
        found += page
        if len(page) < 2:
            return found, named
        after = place_of(page[-1])


@pytest.mark.parametrize(
    ("kind", "damage"),
    CASES + [(kind, each) for kind in ("sqlite", "postgres") for each in OF_THE_LIST],
    indirect=["kind"],
)
def test_the_list(place, uid, damage):
    store = place.open()
    # Without its row, nothing says whose a session was.
    for only in ({}, {"match": "AN"}, {"subject": "ann"})[: 2 if damage == "no row" else 3]:
        found, named = pages(
            lambda after, only=only: store.sessions(limit=2, after=after, **only),
            lambda info: info.cursor,
            None,
        )
        assert ([info.session_id for info in found], named) == (SOUND, {uid})
        told = []
        assert store.sessions(on_problem=told.append, **only) == found
        assert [problem.uid for problem in told] == [uid]
    assert store.sessions(subject="someone else") == []


@each_damage
def test_the_feed(place, uid):
    store = place.open()
    found, named = pages(lambda after: store.feed(after, 2), lambda change: change.position, 0)
    assert named == {uid}
    assert [change.position for change in found] == list(range(1, 31))
    assert all(change.event for change in found if change.uid != uid)
    told = []
    assert store.feed(on_problem=told.append) == found
    assert [problem.uid for problem in told] == [uid]


@each_damage
def test_the_audit(place, uid):
    store = place.open()
    found, named = pages(lambda after: store.audit(limit=2, after=after), lambda e: e.cursor, None)
    assert named == {uid}
    assert [event.session_id for event in found if event.kind == "add"] == SOUND
    views = [(e.session_id, e.reason) for e in found if e.kind == "view" and e.uid != uid]
    assert views == [(name, "a look") for name in SOUND]


@each_damage
def test_the_holds(place, uid):
    store, found = place.open(), []
    with pytest.raises(IncompleteError, match=uid):
        found.extend(store.holds())
    assert {hold.session_id for hold in found if hold.uid != uid} == set(SOUND)
    assert [(hold.name, hold.forks) for hold in found if hold.uid == uid] == [("kept", True)]
    assert list(store.holds(on_problem=(told := []).append)) == found
    assert [problem.uid for problem in told] == [uid]


@each_damage
def test_the_commands(place, uid, monkeypatch):
    monkeypatch.setenv("TURNLOG_DB", place.url)
    monkeypatch.setenv("TURNLOG_KEY", place.key)
    for line in ("ls", "feed", "holds", "audit"):
        lines = run(f"{line} --json", 3).splitlines()
        printed = {json.loads(each)["session_id"] for each in lines if each.startswith("{")}
        assert printed >= set(SOUND)
        assert sum(f"damage in session {uid}" in each for each in lines) == 1
    run("hold --subject someone")
    run("release --subject someone")
    for name in SOUND:
        run(f"release {name} --name kept")
    assert "damaged" in run("expire 0 --reason old --yes", 3)
    assert place.open().sessions(on_problem=lambda problem: None) == []


@pytest.mark.parametrize("kind", ["sqlite"], indirect=True)
@pytest.mark.parametrize("damage", ["head", "head as text", "contents"])
def test_the_server_and_the_viewer(place, uid):
    with serving(place) as server:
        status, listed = server.call("/v1/sessions", limit=3)
        assert (status, listed["code"]) == (500, "tampered")
        assert [problem["uid"] for problem in listed["problems"]] == [uid]
        status, rest = server.call("/v1/sessions", after=listed["sessions"][-1]["cursor"])
        assert status == 200
        assert [each["session_id"] for each in listed["sessions"] + rest["sessions"]] == SOUND

        status, fed = server.call("/v1/feed")
        assert (status, [problem["uid"] for problem in fed["problems"]]) == (500, [uid])
        assert [event["position"] for event in fed["events"]] == list(range(1, 31))
        assert server.call("/v1/feed", after=30) == (200, {"events": []})

        status, shown = answer(server, "list")
        assert [row["id"] for row in shown["rows"] if not row["damage"]] == SOUND
        assert [row["uid"] for row in shown["rows"] if row["damage"]] == [uid]
        uids = ",".join(row["uid"] for row in shown["rows"])
        assert answer(server, "damaged", uids=uids) == (200, [uid])


@each_damage
def test_a_search(place, uid, monkeypatch):
    store, found, told = place.open(), [], []
    with pytest.raises(IncompleteError) as raised:
        found.extend(store.search("text", everywhere=True))
    assert sorted(each.session_id for each in found if each.uid != uid) == sorted(SOUND)
    assert list(store.search("text", everywhere=True, on_problem=told.append)) == found
    assert [each.uid for each in raised.value.problems] == [each.uid for each in told] == [uid]
    monkeypatch.setenv("TURNLOG_DB", place.url)
    monkeypatch.setenv("TURNLOG_KEY", place.key)
    assert uid in run("grep text", code=3)


@each_damage
def test_a_redaction_of_the_whole_store(place, uid):
    store = place.open()
    for name in SOUND:
        store.release(name, "kept")
    result = store.redact("text")
    assert sorted(each.session_id for each in result.redacted) == sorted(SOUND)
    assert [each.uid for each in result.kept] == [uid]


def test_the_feed_gives_a_damaged_sessions_sound_events(place):
    uid = fill(place)
    place.tamper("DELETE FROM turnlog_contents WHERE id = -3 AND uid = :u", u=bytes.fromhex(uid))
    its = [each for each in place.open().feed(on_problem=lambda problem: None) if each.uid == uid]
    assert [each.event and each.event.kind for each in its] == ["add", "hold", None, "release"]
    assert {each.session_id for each in its} == {"c"}


def test_the_feed_names_a_session_whose_events_cannot_be_sealed(place, store):
    for name in ("damaged", "sound"):
        store.session(name).sync.add_items(said("text"))
    uid = store.session("damaged").sync.info().uid
    place.tamper("UPDATE turnlog_events SET mac = uid WHERE uid = :uid", uid=bytes.fromhex(uid))
    with pytest.raises(IncompleteError, match=uid) as raised:
        store.feed()
    assert [change.session_id for change in raised.value.results] == ["sound"]
    store.quarantine(uid)
    assert [change.event.kind for change in store.feed()] == ["add", "quarantine"]
    assert [info.session_id for info in store.sessions()] == ["sound"]


def test_damage_to_the_admin_log_is_blamed_on_no_session(place):
    fill(place)
    place.tamper("DELETE FROM turnlog_events WHERE kind = 'hold_forks' AND version = 2")
    with pytest.raises(TamperError, match="0" * 32) as raised:
        place.open().sessions()
    assert not isinstance(raised.value, IncompleteError)


def test_a_name_that_is_not_even_text_stops_no_expiry(sqlite_place):
    store = sqlite_place.open()
    for name in ("damaged", "sound"):
        store.session(name).sync.add_items(said("text"))
    uid = store.session("damaged").sync.info().uid
    broken = "UPDATE turnlog_sessions SET name = CAST(x'ff' AS TEXT) WHERE uid = :uid"
    sqlite_place.tamper(broken, uid=bytes.fromhex(uid))
    result = store.expire(timedelta(0))
    assert [each.session_id for each in result.erased] == ["sound"]
    assert [(each.uid, each.cause) for each in result.kept] == [(uid, "damaged")]
