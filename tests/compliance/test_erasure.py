import io
from datetime import timedelta
from pathlib import Path

import pytest

from support import said
from turnlog import ErasedError, HoldError, SubjectError, TamperError, verify_bundle, verify_log
from turnlog.format import paging, times


@pytest.fixture
def checkpoint(store):
    for name, subject in {"a": "customer-7", "b": "customer-7", "c": "customer-8"}.items():
        session = store.session(name, subject=subject, actor="bot").sync
        session.add_items(said(f"SECRET {name}", "draft"), reason="SECRET")
        session.pop_item()
    return store.seal()


def ids(sessions):
    return sorted(each.session_id for each in sessions)


def test_no_path_gives_erased_content_and_the_proof_outlives_it(place, store, checkpoint):
    elsewhere = place.open().session("a").sync
    before = elsewhere.events()
    assert elsewhere.get_items()
    [erased] = store.erase("a", actor="dpo", reason="request 114").erased
    store.rebuild()

    for session in (elsewhere, store.session("a").sync):
        calls = [session.get_items, session.entries, session.transcript, session.count]
        calls += [lambda s=session: s.get_items(at=1), lambda s=session: s.diff(0, 1)]
        calls += [lambda s=session: s.fork("copy"), lambda s=session: s.add_items(said("late"))]
        for call in calls:
            with pytest.raises(ErasedError):
                call()
    *kept, last = elsewhere.events()
    assert [(e.version, e.kind, e.time, e.hash) for e in kept] == [
        (e.version, e.kind, e.time, e.hash) for e in before
    ]
    assert (last.kind, last.actor, last.reason, last.details) == ("erase", "dpo", "request 114", {})
    info = elsewhere.info()
    assert (info.uid, info.subject, info.count, info.version) == (erased.uid, None, 0, 3)
    assert ids(store.search("SECRET")) == ids(store.sessions()) == ["b", "c"]
    assert list(store.search("SECRET", session_id="a")) == []
    fed = [change for change in store.feed() if change.uid == erased.uid]
    assert {change.session_id for change in fed} == {None}
    bundle = io.BytesIO()
    store.export_evidence("a", bundle)
    assert "SECRET" not in repr([fed, store.events(erased.uid), bundle.getvalue()])

    assert verify_bundle(io.BytesIO(bundle.getvalue()), store.verifier_key)
    assert store.verify(checkpoint=checkpoint)
    assert verify_log(place.url, checkpoint=checkpoint, verifier_key=store.verifier_key)
    assert store.session("b").sync.get_items() == said("SECRET b")


def test_a_reopened_id_is_a_new_session_and_old_handles_stay_out(store, checkpoint):
    late = store.session("a").sync
    uid = late.info().uid
    with pytest.raises(ValueError, match="not erased"):
        store.reopen("a")
    store.erase("a")
    assert store.erase("a").erased == store.erase("never written").erased == []
    store.reopen("a", actor="dpo")
    for _ in range(2):  # before and after the id is in use again
        with pytest.raises(ErasedError):
            late.add_items(said("late"))
        store.session("a", subject="customer-9").sync.add_items(said("new"))
    assert late.info().uid == uid != store.session("a").sync.info().uid
    assert [(e.kind, e.details) for e in store.admin_events()] == [("reopen", {"uid": uid})]
    store.rebuild()
    assert store.verify(checkpoint=checkpoint)


def test_an_erased_session_still_answers_only_its_subject(store, checkpoint):
    store.erase("a")
    assert store.session("a", subject="customer-7").sync.info().version == 3
    with pytest.raises(SubjectError):
        store.session("a", subject="customer-8").sync.events()


def test_erasing_a_subject_says_what_it_left_and_which_forks_hold_copies(store, checkpoint):
    store.session("a").sync.fork("theirs too").sync.fork("passed on").sync.describe(subject="other")
    store.hold("b")
    planned = store.erase_subject("customer-7", dry_run=True)
    assert len(store.sessions()) == 5
    result = store.erase_subject("customer-7")
    for each in (planned, result):
        assert (ids(each.erased), each.forks) == (["a", "theirs too"], ["passed on"])
        assert [(k.session_id, k.cause) for k in each.kept] == [
            ("b", "hold"),
            ("passed on", "subject"),
        ]
    assert (planned.dry_run, result.dry_run) == (True, False)
    assert ids(store.sessions()) == ["b", "c", "passed on"]
    with pytest.raises(ValueError, match="is None"):
        store.erase_subject(None)


def test_a_forged_hint_erases_no_neighbour(place, store, checkpoint):
    lookup = store._backend.keyrings.latest.subject_lookup("customer-7")
    place.tamper("UPDATE turnlog_sessions SET subject = :lookup", lookup=lookup)
    assert ids(store.erase_subject("customer-7").erased) == ["a", "b"]


def test_expiry_goes_by_the_last_change_to_the_list(place, store, checkpoint, monkeypatch):
    monkeypatch.setattr(paging, "SESSIONS", 1)
    month_on = times.now() + 31 * 86_400 * 10**6
    monkeypatch.setattr(times, "now", lambda: month_on)
    store.session("a").sync.describe(metadata={"title": "no change to the list"})
    store.session("b").sync.add_items(said("still here"))
    store.hold("c")
    place.tamper("UPDATE turnlog_heads SET time = 0")
    before, steps = place.dump(), []
    assert ids(store.expire(timedelta(30), dry_run=True).erased) == ["a"]
    assert place.dump() == before
    result = store.expire(timedelta(30), progress=lambda done, total: steps.append(done))
    assert (ids(result.erased), ids(result.kept), steps) == (["a"], ["c"], [1, 2])
    store.session("a").sync.add_items(said("a new session"))
    store.rebuild()
    assert store.verify(checkpoint=checkpoint)
    with pytest.raises(TypeError, match="timedelta"):
        store.expire(30)


def test_a_damaged_session_is_reported_and_can_be_erased_after_quarantine(place, store, checkpoint):
    uid = store.session("a").sync.info().uid
    store.hold("a")
    place.tamper("DELETE FROM turnlog_heads WHERE uid = :uid", uid=bytes.fromhex(uid))
    assert [kept.cause for kept in store.erase_subject("customer-7").kept] == ["damaged"]
    with pytest.raises(ValueError, match="No quarantined"):
        store.erase_quarantined(uid)
    store.quarantine(uid)
    assert [kept.cause for kept in store.erase_subject("customer-7").kept] == ["quarantined"]
    with pytest.raises(HoldError):
        store.erase_quarantined(uid)
    store.erase_quarantined(uid, force=True)
    assert not [row for row in place.dump()["turnlog_contents"] if row["uid"].hex() == uid]
    assert store.erase_subject("customer-7").kept == []
    assert store.verify(checkpoint=checkpoint)


@pytest.mark.parametrize("table", ["turnlog_sessions", "turnlog_contents", "turnlog_heads"])
def test_putting_erased_rows_back_is_tampering(place, store, checkpoint, table):
    before = place.dump()
    store.erase("a")
    place.restore({table: before[table]})
    with pytest.raises((ErasedError, TamperError)):
        store.session("a").sync.get_items()
    assert not store.verify()


def raw_bytes(place):
    if place.is_sqlite:
        files = filter(Path.is_file, Path(place.path).parent.rglob("*"))
        return b"".join(path.read_bytes() for path in files)
    place.sql("CHECKPOINT")
    files = place.sql(
        "SELECT pg_read_binary_file(pg_relation_filepath(oid)) FROM pg_class "
        "WHERE relnamespace = current_schema()::regnamespace OR relname = 'pg_statistic'"
    )
    return b"".join(content for (content,) in files)


def test_a_scrub_leaves_no_destroyed_byte_in_the_files(place, store, checkpoint):
    for number in range(300):  # so that rows move between pages
        store.session("abc"[number % 3]).sync.add_items(said(f"card 4111 {'x' * number}"))
    place.sql("ANALYZE turnlog_contents")
    before = place.dump()
    store.erase("a")
    store.session("b").sync.redact("4111")
    stored = place.stored_bytes()
    gone = [row["data_key"] for row in before["turnlog_sessions"]]
    gone += [row["ciphertext"] for row in before["turnlog_contents"]]
    gone = [value[4:36] for value in gone if value not in stored]
    assert len(gone) > 200

    def lingering():
        raw = raw_bytes(place)
        return [value for value in gone if value in raw]

    assert place.is_sqlite or lingering()  # SQLite has overwritten nearly all of it by now.
    assert "backups" in " ".join(store.scrub(actor="dpo").unreached)
    assert lingering() == []
    assert store.admin_events()[-1].kind == "scrub"
    assert store.verify(checkpoint=checkpoint)
