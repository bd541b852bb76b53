"""What users stored with version 0.2 must open, whole, in every later one. Never edit a sample."""

import json
import shutil
from pathlib import Path

import pytest

from support import said, samples
from turnlog import HoldError, Tenants, verify_bundle, verify_log, verify_statement

SAMPLE = Path(__file__).with_name("2")
KEYS = json.loads((SAMPLE / "keys.json").read_text())
OLD = SAMPLE.with_name("1")
TRUSTED = {"witnesses": [KEYS["witness_key"]], "tsa_certificate": KEYS["tsa_certificate"]}
KINDS = """add pop clear compact edit revert rewind fork describe redact hold release erase
    run setup call reply step pause resume end state result prune
    export view refusal hold_subject release_subject hold_forks release_forks quarantine
    move arrive succeed reopen restore retention rotate scrub upgrade"""


@pytest.fixture
def place(thaw):
    return thaw("2")


@pytest.fixture
def store(place):
    return place.open(checkpoint=KEYS["checkpoint"])


@pytest.fixture
def upgraded(thaw):
    return thaw("upgraded").open(checkpoint=KEYS["upgraded_checkpoint"])


def test_the_samples_have_every_kind_of_event(store, upgraded):
    found = {change.event.kind for each in (store, upgraded) for change in each.feed()}
    assert found == {*KINDS.split()}


def test_sessions_and_acts_read_as_they_were_written(store):
    chat = store.session("chat", subject="customer-7").sync
    first = [*said("card [redacted]", "é\0\ud800"), {"n": [float("inf"), 2**70]}]
    assert (chat.get_items(), chat.get_items(at=1)) == ([*said("summary"), first[1]], first)
    assert (chat.info().metadata, chat.info().holds) == ({"title": "Parcel"}, ["case-4"])
    assert store.session("early").sync.get_items() == said("from the first store")
    assert store.session("regenerated").sync.get_items(at=98) == said(*range(49))
    assert store.session("rewound").sync.get_items() == said("kept")
    assert {(hold.name, hold.subject, hold.forks) for hold in store.holds()} == {
        ("case-4", None, False),
        ("inquiry", "customer-9", False),
        ("inquiry", None, True),
    }
    assert [(e.kind, e.reason) for e in store.audit(actor="ann")] == [("view", "ticket 5")]
    assert [each.reason for each in store.erasures("customer-9").kept] == ["request 115"]
    assert {each.reason for each in store.erasures("customer-8").erased} == {"request 114"}
    assert (store.retention().days, store.retention_allows()) == (30, ["redact"])
    with pytest.raises(HoldError):
        store.erase("rewound")


async def test_runs_read_as_they_were_recorded_and_go_on(store):
    await samples.check_runs_go_on(store)


def test_a_thread_loads_and_goes_on(store):
    samples.check_thread_goes_on(store)


def test_it_verifies_and_rebuilds_alike(place, store):
    before, report = place.dump_to_compare(), store.verify(**TRUSTED)
    assert (report.problems, len(report.quarantined), len(report.attestations)) == ([], 1, 2)
    public = {key: KEYS[key] for key in ("checkpoint", "verifier_key")}
    assert verify_log(place.url, **public, **TRUSTED).existed_by == report.existed_by
    store.rebuild()
    after = place.dump_to_compare()
    del before["turnlog_audit"], after["turnlog_audit"]  # It cannot be filled from a quarantine.
    assert after == before
    assert store.verify(checkpoint=store.seal())


def test_an_upgraded_store_holds_both_formats(upgraded):
    chat = upgraded.session("chat").sync
    assert chat.get_items()[::2] == said("summary", "after the upgrade")
    chat.add_items(said("more"))
    assert upgraded.verify()
    assert upgraded.verify(checkpoint=(OLD / "checkpoint.txt").read_text("utf-8"))


def test_its_evidence_verifies():
    key, kept = KEYS["verifier_key"], KEYS["earlier_checkpoint"]
    bundle = verify_bundle(SAMPLE / "bundle.jsonl", key, checkpoint=kept, **TRUSTED)
    page = verify_bundle(SAMPLE / "evidence.html", key, **TRUSTED)
    for report, sessions in ((bundle, 4), (page, 1)):
        assert (report.problems, report.complete, report.sessions) == ([], True, sessions)
        assert report.existed_by


def test_its_tenants_open_and_a_statement_of_destruction_verifies(tmp_path):
    folder = shutil.copytree(SAMPLE / "tenants", tmp_path / "tenants")
    with Tenants(folder, key=KEYS["test_key"]) as tenants:
        assert tenants.list() == ["Acme é"]
        assert tenants["Acme é"].session("chat").sync.get_items() == said("of a tenant")
    destroyed = verify_statement(KEYS["statement"], KEYS["statement_key"])
    assert (destroyed.tenant, destroyed.reason) == ("gone", "contract ended")


def test_a_call_that_shares_parts_with_its_base_has_its_whole_input(sqlite_place, monkeypatch):
    """No call of the samples has so many parts that it shares any."""
    chat = sqlite_place.open().session("chat").sync
    chat.add_items(said("a", "b", "c"))
    stored = {"input": [[0, 0, 1], [0, 2, 3], [0, 1, 2]]}
    monkeypatch.setattr("turnlog.sessions.recorder.refer", lambda *_: stored)
    for _ in range(2):
        with chat.record() as run, run.call(model="m", input=[]):
            stored = {"base": [chat.model_calls()[0].id, 2], "input": [[0, 0, 1]]}
    assert [call.input for call in chat.model_calls()] == [said(*"acb"), said(*"aca")]
