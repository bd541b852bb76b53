"""Who read what, and who was refused."""

import io
import logging
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from support import said
from support.locks import locks_held
from turnlog import HoldError, SubjectError, UnavailableError
from turnlog.format import times
from turnlog.log import access


@pytest.fixture(autouse=True)
def chat(store):
    session = store.session("chat", subject="customer-7").sync
    session.add_items(said("hello"))
    return session


def views(store, **filters):
    return [(event.actor, event.reason) for event in store.audit(kind="view", **filters)]


def refusals(store):
    found = store.audit(kind="refusal")
    return [(event.details["call"], event.details["cause"], event.actor) for event in found]


READS = {
    "get_items": lambda s: s.get_items(),
    "entries": lambda s: s.entries(),
    "transcript": lambda s: s.transcript(),
    "events": lambda s: s.events(),
    "diff": lambda s: s.diff(0, 1),
    "runs": lambda s: s.runs(),
    "model_calls": lambda s: s.model_calls(),
    "pending": lambda s: s.pending(),
    "pop_item": lambda s: s.pop_item(),
    "fork": lambda s: s.fork("copy"),
}


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("kind", ["sqlite"], indirect=True)
def test_each_way_to_content_through_a_handle_with_a_purpose_is_on_record(store, read):
    READS[read](store.session("chat", actor="ann", purpose="ticket 12").sync)
    assert views(store, session_id="chat") == [("ann", "ticket 12")]


def test_a_record_changes_no_version_or_clock_and_other_reads_are_free(store, chat):
    before = chat.info()
    chat.get_items()
    assert views(store) == []
    store.session("chat", actor="ann", purpose="ticket 12").sync.get_items()
    store.session("missing", actor="ann", purpose="ticket 12").sync.get_items()
    assert (chat.info(), len(views(store))) == (before, 1)


def test_repeats_are_folded_across_processes_for_ten_minutes(place, store, monkeypatch):
    def read(actor="ann", purpose="ticket 12"):
        with place.open() as fresh:
            fresh.session("chat", actor=actor, purpose=purpose).sync.get_items()

    for options in ({}, {}, {"actor": "bo"}, {"purpose": "ticket 13"}, {}):
        read(**options)
    assert views(store) == [("ann", "ticket 13"), ("bo", "ticket 12"), ("ann", "ticket 12")]
    later = times.now() + access.FOLDED_FOR
    monkeypatch.setattr(times, "now", lambda: later)
    read()
    assert len(views(store)) == 4


def test_many_readers_of_one_session_are_all_on_record(store):
    for number in range(30):
        store.session("chat", actor=f"clerk-{number}", purpose="p").sync.get_items()
    assert len(views(store)) == 30


def test_a_search_of_the_store_is_on_record_for_what_it_showed_without_its_pattern(store):
    store.session("other").sync.add_items(said("goodbye"))
    assert len(list(store.search("hello", actor="ann", purpose="case 3"))) == 1
    assert views(store, session_id="chat") == [("ann", "case 3")]
    assert views(store, session_id="other") == []
    assert [event.uid for event in store.audit(kind="view")][-1] is None
    assert "hello" not in repr(store.admin_events())


def test_an_export_of_the_store_counts_as_a_read_of_the_sessions_that_it_held(store):
    store.export_items(io.BytesIO(), actor="ann", reason="backup")
    store.session("later").sync.add_items(said("a"))
    assert views(store, session_id="chat") == [("ann", "backup")]
    assert views(store, session_id="later") == []


def test_the_purpose_goes_with_erasure_and_the_reader_stays(place, store, chat):
    for actor in ("ann", "customer-7"):
        store.session("chat", actor=actor, purpose="complaint of Jo").sync.get_items()
    uid = chat.info().uid
    assert b"complaint" not in place.stored_bytes()
    store.erase("chat")
    assert views(store, uid=uid) == [("(subject)", None), ("ann", None)]
    assert list(store.search("complaint", everywhere=True)) == []
    assert store.verify().problems == []


def test_nothing_is_shown_if_the_record_cannot_be_written(place, store):
    impatient = place.open(timeout=0.2)
    reader = impatient.session("chat", actor="ann", purpose="ticket 12").sync
    with locks_held(store, store._backend.admin.lookup):
        with pytest.raises(UnavailableError):
            reader.get_items()
        with pytest.raises(UnavailableError):
            next(impatient.search("hello", purpose="case 3"))
    assert (reader.get_items(), views(store)) == (said("hello"), [("ann", "ticket 12")])


def test_a_read_only_store_shows_and_says_that_it_recorded_nothing(place, caplog):
    before, copy = place.dump(), place.open(read_only=True)
    with caplog.at_level(logging.WARNING, "turnlog"):
        assert copy.session("chat", purpose="ticket 12").sync.get_items() == said("hello")
        copy.export_items(io.BytesIO())
    assert [record.message for record in caplog.records] == [
        "The store is read-only, so reads of it are not recorded."
    ]
    with pytest.raises(UnavailableError, match="read-only"):
        copy.session("chat").sync.add_items(said("a"))
    assert place.dump() == before


def test_refused_erasures_are_on_record_and_dry_runs_are_not(store, chat):
    store.hold("chat")
    with pytest.raises(HoldError):
        store.erase("chat", actor="cy", dry_run=True)
    for _ in range(2):
        with pytest.raises(HoldError):
            store.erase("chat", actor="ann")
    store.release("chat")
    store.set_retention(timedelta(days=1))
    store.erase_subject("customer-7", actor="bo")
    with pytest.raises(HoldError):
        chat.redact("hello", actor="bo", reason="hello must go")
    assert refusals(store) == [
        ("redact", "retention", "bo"),
        ("erase_subject", "retention", "bo"),
        ("erase", "hold", "ann"),
    ]
    assert "hello" not in repr(store.admin_events())


@pytest.mark.parametrize("erased", ["customer-7", "customer-8"])
def test_the_wrong_subject_is_on_record_until_either_is_erased(store, erased):
    with pytest.raises(SubjectError):
        store.session("chat", subject="customer-8", actor="customer-8").sync.get_items()
    [refusal] = store.audit(kind="refusal", session_id="chat")
    assert (refusal.details["cause"], refusal.details["subject"]) == ("subject", "customer-8")
    store.erase_subject(erased)
    assert refusals(store) == [("read", "subject", None)]
    assert "customer-8" not in repr(store.admin_events())
    assert store.verify().problems == []


def test_a_flood_of_refusals_is_bounded_and_counted(store, monkeypatch):
    now = [times.now()]
    monkeypatch.setattr(times, "now", lambda: now[0])

    def intrude(number):
        with pytest.raises(SubjectError):
            store.session("chat", subject=f"stranger-{number}").sync.get_items()

    for number in range(200):
        intrude(number)
    assert len(refusals(store)) == 20
    now[0] += access.FOLDED_FOR
    intrude(200)
    assert store.audit(kind="refusal")[0].details["missed"] == 180


def test_readers_that_come_at_once_make_one_record_and_wait_for_it(store):
    def read(number):
        store.session("chat", actor=str(number // 8), purpose="p").sync.get_items()
        return len(store.admin_events())

    with ThreadPoolExecutor(8) as threads:
        assert min(threads.map(read, range(40))) >= 1
    assert len(store.admin_events()) == 5


def test_a_record_that_comes_after_the_erasure_has_no_purpose(store, chat):
    uid = bytes.fromhex(chat.info().uid)
    store.erase("chat")
    access.record_read_now(store._backend, access.Reading("ann", "complaint of Jo"), uid)
    assert views(store) == [("ann", None)]


def test_exports_can_be_asked_for_by_the_admin_logs_uid(store):
    store.export_items(io.BytesIO())
    assert len(store.audit(uid="0" * 32, kind="export")) == 1
