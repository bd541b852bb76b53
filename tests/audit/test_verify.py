import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import said
from support.forging import Forger
from turnlog import FormatError, Store, TamperError, generate_key, verify_log
from turnlog.format import times
from turnlog.format.checkpoints import Signer


@pytest.fixture
def checkpoint(store):
    for name in ("a", "b"):
        for number in range(4):
            store.session(name).sync.add_items(said(number))
        store.session(name).sync.pop_item()
    return store.seal()


def uid_of(store, name):
    return bytes.fromhex(store.session(name).sync.info().uid)


def test_an_untouched_store_passes_and_reports_progress(store, checkpoint):
    store.session("a").sync.add_items(said("later"))
    steps = []
    report = store.verify(checkpoint=checkpoint, progress=lambda *step: steps.append(step))
    assert (bool(report), report.problems, report.sessions, report.events) == (True, [], 2, 11)
    assert report.unchecked == ["1 event is newer than the checkpoint, and could be cut unseen."]
    assert steps[-1] == (11, 11)


def test_a_new_store_passes(store):
    assert store.verify()
    assert store.verify(checkpoint=store.seal())


def test_it_carries_on_after_a_problem_and_checks_removed_items(place, store, checkpoint):
    uid = uid_of(store, "a")
    place.tamper("UPDATE turnlog_events SET mac = uid WHERE version = 2 AND uid = :uid", uid=uid)
    place.tamper("UPDATE turnlog_contents SET ciphertext = uid WHERE id = 3")
    found = sorted((p.session_id, p.version, p.what) for p in store.verify().problems)
    assert found == [
        ("a", 2, "the event was altered, or belongs elsewhere"),
        ("a", 4, "item 3 was altered"),
        ("b", 4, "item 3 was altered"),
    ]
    assert [problem.session_id for problem in store.verify("b").problems] == ["b"]


def test_another_stores_checkpoint_does_not_pass(place, store, checkpoint):
    with Store(":memory:", key=generate_key()) as other:
        foreign, foreign_key = other.seal(), other.verifier_key
    assert "not signed by this store" in store.verify(checkpoint=foreign).problems[0].what
    assert not verify_log(place.url, checkpoint=foreign, verifier_key=foreign_key)
    with pytest.raises(TamperError, match="not signed by this store"):
        place.open(checkpoint=foreign)
    with pytest.raises(FormatError):
        store.verify(checkpoint="checkpoint.txt")


def test_a_wrong_verifier_key_is_one_problem(place, store, checkpoint):
    with Store(":memory:", key=generate_key()) as other:
        foreign, foreign_key = other.seal(), other.verifier_key
    namesake = str(Signer(store.verifier_key.split("+")[0], bytes(32)).verifier)
    for given, key, blamed in [
        (checkpoint, foreign_key, "verifier key is the wrong one"),
        (checkpoint, namesake, "verifier key is the wrong one"),
        (foreign, foreign_key, "verifier key is that of another store"),
        (foreign, store.verifier_key, "checkpoint was not signed by this store"),
    ]:
        report = verify_log(place.url, checkpoint=given, verifier_key=key)
        assert not report
        assert [blamed in problem.what for problem in report.problems] == [True]


@pytest.mark.parametrize(
    ("sql", "blamed"),
    [
        ("UPDATE turnlog_store SET store_id = :other", "its id"),
        ("UPDATE turnlog_checkpoint SET note = note || ' '", "its stored checkpoint"),
        ("UPDATE turnlog_checkpoint SET note = ' ' || note", "its stored checkpoint"),
    ],
)
def test_the_right_verifier_key_is_not_blamed_for_damage(place, store, checkpoint, sql, blamed):
    key = store.verifier_key
    place.tamper(sql, other=bytes(16))
    [problem] = verify_log(place.url, checkpoint=checkpoint, verifier_key=key).problems
    assert problem.what.startswith(blamed)


@pytest.mark.parametrize("act", ["erase", "redact", "reopen"])
def test_sealing_settles_an_honest_event_that_was_not_sealed(place, store, checkpoint, act):
    if act == "reopen":
        store.erase("a", reason="asked for")
        store.seal()
    before = place.dump()
    if act == "redact":
        store.session("a").sync.redact("2")
    else:
        getattr(store, act)("a", reason="asked for")
    # As if the process had died before it could seal.
    after = Forger(place.dump())
    for name in ("turnlog_leaves", "turnlog_nodes", "turnlog_checkpoint"):
        after.dump[name] = before[name]
    for head in after.dump["turnlog_heads"]:
        head["sealed"] = len(after.rows("leaves", head["uid"]))
    place.restore(after.dump)

    proof = {"checkpoint": checkpoint, "verifier_key": store.verifier_key}
    assert "sealing and verifying again" in verify_log(place.url, **proof).problems[-1].what
    assert place.open().verify(checkpoint=checkpoint)
    place.open().seal()
    assert verify_log(place.url, **proof).problems == []


def test_an_unsealed_event_may_account_for_what_was_never_sealed(place, store, checkpoint):
    uid = uid_of(store, "a")
    store.session("a").sync.add_items(said("not sealed"))
    forger = Forger(place.dump())
    forger.content(uid, 4)["ciphertext"] = None
    forger.append(uid, "redact", replaced=[4], items=forger.store_content(uid, 5))
    place.restore(forger.dump)
    assert verify_log(place.url, checkpoint=checkpoint, verifier_key=store.verifier_key)


def test_times_in_the_future_are_named_and_are_no_damage(sqlite_place, monkeypatch):
    store, now = sqlite_place.open(), times.now()
    session = store.session("a").sync
    session.add_items(said("first"))
    for ahead in (times.TOLERANCE // 2, 3650 * 86_400 * 10**6):
        with monkeypatch.context() as patch:
            patch.setattr(times, "now", lambda ahead=ahead: now + ahead)
            session.add_items(said("under a fast clock"))
    proof = {"checkpoint": store.seal(), "verifier_key": store.verifier_key}
    for report in (store.verify(), store.verify("a"), verify_log(sqlite_place.url, **proof)):
        [note] = [note for note in report.unchecked if "future" in note]
        assert report.ok
        assert f"{session.info().uid}, version 3," in note
        assert session.events()[2].time.isoformat() in note


def test_a_time_that_steps_back_is_named_and_such_notes_are_bounded(place, store, checkpoint):
    forger, uid = Forger(place.dump()), uid_of(store, "a")
    time = forger.head(uid).time
    forger.append(uid, "add", time=time - 1)
    for _ in range(200):
        forger.append(uid, "add", time=2**62)  # beyond any calendar
    place.restore(forger.dump)
    report = verify_log(place.url, checkpoint=checkpoint, verifier_key=store.verifier_key)
    first, *others, last = [note for note in report.unchecked if "wrong clock" in note]
    assert report.ok
    assert f"{uid.hex()}, version 5, is dated {times.to_datetime(time).isoformat()}" in first
    assert "later than the event that follows" in first
    assert ["future" in note for note in others] == [True] * 4
    assert last.startswith("196 more")


def test_a_checkpoint_never_opens_a_new_store(kind, new_place, checkpoint):
    with pytest.raises(TamperError, match="its store is gone"):
        new_place(kind).open(checkpoint=checkpoint)


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE turnlog_contents SET ciphertext = uid WHERE id = 3",
        "UPDATE turnlog_contents SET ciphertext = NULL WHERE id = 3",
        "UPDATE turnlog_sessions SET data_key = NULL",
        "UPDATE turnlog_events SET header = mac WHERE version = 5",
        "UPDATE turnlog_events SET version = 6 WHERE version = 5",
        "DELETE FROM turnlog_events WHERE version = 3",
        "UPDATE turnlog_leaves SET hash = uid WHERE position = 1",
    ],
)
def test_an_auditor_needs_no_master_key(place, store, checkpoint, sql):
    proof = {"checkpoint": checkpoint, "verifier_key": store.verifier_key}
    report = verify_log(place.url, **proof)
    assert (report.ok, report.events) == (True, 10)
    assert "MACs" in report.unchecked[0]
    place.tamper(sql)
    assert {problem.uid for problem in verify_log(place.url, **proof).problems} - {None}


def test_writers_and_sealers_raise_no_false_alarm(place, store, checkpoint):
    stop = threading.Event()

    def busy(name):
        other = place.open()
        while not stop.wait(0.002):
            other.session(name).sync.add_items(said("x", "y"))
            other.session(name).sync.pop_item()
            other.seal()

    with ThreadPoolExecutor() as pool:
        running = [pool.submit(busy, name) for name in "ac"]
        try:
            sizes = set()
            while len(sizes) < 10 and not any(each.done() for each in running):
                report = store.verify(checkpoint=checkpoint)
                assert report.problems == []
                sizes.add(report.events)
        finally:
            stop.set()
    assert [each.exception() for each in running] == [None, None]


def test_an_index_that_sqlite_has_lost_rows_of_is_reported(sqlite_place):
    with sqlite_place.open() as store:
        store.session("chat").sync.add_items(said("hello"))
    [(definition,)] = sqlite_place.sql(f"SELECT sql FROM sqlite_master WHERE {_OF_KINDS}")
    sqlite_place.script(_REDEFINE.format(definition.replace("'", "''") + " AND 0"))
    with sqlite_place.open() as store:
        store.hold("chat")
    sqlite_place.script(_REDEFINE.format(definition.replace("'", "''")))
    assert "turnlog_events corrupt" in str(sqlite_place.open().verify().problems)
    sqlite_place.script("REINDEX")
    assert sqlite_place.open().verify()


_OF_KINDS = "name = 'turnlog_events_kind'"
_REDEFINE = f"PRAGMA writable_schema = ON; UPDATE sqlite_master SET sql = '{{}}' WHERE {_OF_KINDS}"
