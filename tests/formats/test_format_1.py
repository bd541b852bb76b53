"""What users stored with version 0.1 must open, whole, in every later one. Never edit a sample."""

import io
import json
from datetime import timedelta
from pathlib import Path

import pytest

from support import said
from turnlog import ErasedError, HoldError, SubjectError, verify_bundle, verify_log

SAMPLE = Path(__file__).with_name("1")
KEYS = json.loads((SAMPLE / "keys.json").read_text())
CHECKPOINT = (SAMPLE / "checkpoint.txt").read_text("utf-8")


@pytest.fixture
def place(thaw):
    return thaw("1")


def test_format_1_reads_as_it_was_written(place):
    store = place.open(checkpoint=CHECKPOINT)
    chat = store.session("chat", subject="customer-7").sync
    first = [*said("card [redacted]", "é\0\ud800"), {"n": [float("inf"), 2**70]}]
    assert chat.get_items() == [*said("summary"), first[1]]
    assert chat.get_items(at=1) == first
    assert [entry.item for entry in chat.transcript()] == first[:2]
    assert (chat.info().metadata, chat.info().holds) == ({"title": "Parcel"}, ["case-4"])
    assert (chat.events()[1].actor, chat.events()[1].reason) == ("bot", "card [redacted]")
    assert store.session("fork").sync.get_items()[0] == said("card 4111")[0]
    assert store.session("regenerated").sync.get_items(at=98) == said(*range(49))
    assert [i.session_id for i in store.sessions(subject="customer-7")] == ["chat", "fork"]
    assert store.session("erased", subject="customer-8").sync.events()[-1].reason == "request 114"
    assert store.session("reopened").sync.info() is store.session("expired").sync.info() is None
    assert store.retention() == timedelta(days=30)
    assert {change.event.kind for change in store.feed()} == {
        *("add", "pop", "clear", "compact", "edit", "revert", "fork", "describe", "redact"),
        *("hold", "release", "erase", "export", "view", "quarantine", "reopen", "restore"),
        *("retention", "rotate", "scrub", "upgrade"),
    }
    for error, call in {
        ErasedError: store.session("erased").sync.get_items,
        HoldError: lambda: store.erase("chat"),
        SubjectError: store.session("chat", subject="customer-8").sync.get_items,
    }.items():
        with pytest.raises(error):
            call()


def test_format_1_verifies_rebuilds_alike_and_takes_more(place):
    store, before = place.open(checkpoint=CHECKPOINT), place.dump_to_compare()
    report = store.verify()
    assert (report.problems, len(report.quarantined)) == ([], 1)
    assert verify_log(place.url, checkpoint=CHECKPOINT, verifier_key=KEYS["verifier_key"])
    store.rebuild()
    assert place.dump_to_compare() | {"turnlog_audit": []} == before  # Format 1 had no audit index.
    chat = store.session("chat").sync
    chat.add_items(chat.get_items(at=1), operation_id="1")  # a repeat, which changes nothing
    chat.add_items(said("more"))
    assert chat.version() == 12
    assert store.verify(checkpoint=store.seal())


def test_a_format_1_bundle_verifies():
    report = verify_bundle(SAMPLE / "bundle.jsonl", KEYS["verifier_key"])
    assert (report.problems, report.session_id, report.version) == ([], "chat", 11)
    assert (report.complete, report.unchecked[0][:25]) == (False, "Completeness is unchecked")


def test_evidence_of_events_from_format_1_is_complete(place):
    store, file = place.open(), io.BytesIO()
    assert store.export_evidence(["chat", "erased"], file, checkpoint=CHECKPOINT).complete
    report = verify_bundle(io.BytesIO(file.getvalue()), store.verifier_key, checkpoint=CHECKPOINT)
    assert (report.problems, report.complete, report.sessions) == ([], True, 2)
    assert store.verify()
