"""The index of runs changes no answer, holds nothing readable, and goes with what is destroyed."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import said
from support.by_hand import as_found, as_in_the_logs, record
from turnlog import IncompleteError, Store, generate_key
from turnlog.format import paging
from turnlog.format.runs import RunFacts
from turnlog.indexes import registry
from turnlog.indexes.runs import RunIndex
from turnlog.log.log import Log
from turnlog.proof import slices
from turnlog.proof.seal import seal


@pytest.fixture
def uid(store):
    """That of the session with two runs whose label is a secret."""
    for name in ("chat", "other", "chat"):
        record(store.session(name).sync, labels={"for": f"secret of {name}"})
    store.seal()
    return bytes.fromhex(store.session("chat").sync.info().uid)


def summaries(place, uid):
    rows = place.sql("SELECT summary FROM turnlog_runs WHERE uid = :uid", uid=uid)
    return [summary for (summary,) in rows if summary]


_STEPS = ["begin", "begin with a claim", "call", "tool", "end", "add", "seal", "fill", "redact"]


@given(st.lists(st.tuples(st.sampled_from(_STEPS), st.integers(0, 5)), min_size=10, max_size=40))
def test_overlapping_and_late_records_add_up_alike_however_far_the_index_is(steps):
    with (
        pytest.MonkeyPatch.context() as patch,
        Store(":memory:", key=generate_key(), upkeep=False) as store,
    ):
        patch.setattr(paging, "ROWS", 3)
        chat, begun, open_runs = store.session("chat").sync, [], []
        for step, number in steps:
            if step.startswith("begin") and not (open_runs and "claim" in step):
                run = chat.record(labels={"n": f"x{number}"}, claim="claim" in step)
                begun.append(run.__enter__())
                open_runs.append(run)
            elif step == "call" and begun:
                with begun[number % len(begun)].call(model="m", input="Hi") as call:
                    call.answer({"usage": {"input_tokens": number, "output_tokens": 1}})
            elif step == "tool" and begun:
                with begun[number % len(begun)].tool(f"tool {number}"):
                    pass
            elif step == "end" and open_runs:
                open_runs.pop().__exit__(None, None, None)
            elif step == "add":
                chat.add_items(said(number))
            elif step == "seal":
                seal(store._backend)
            elif step == "fill":
                next(registry.filling(store._backend, [RunIndex()]), None)
            elif step == "redact":
                chat.redact(f"x{number}")
            expected = as_in_the_logs(store)
            assert as_found(store) == expected
        while open_runs:
            open_runs.pop().__exit__(None, None, None)
        assert store.verify().problems == []
        store.seal()
        assert (as_found(store), store.verify().problems) == (as_in_the_logs(store), [])


def test_it_is_filled_by_upkeep_and_then_spares_the_logs(place, store, monkeypatch):
    record(store.session("chat").sync, "secret-model", labels={"for": "secret"})
    assert place.sql("SELECT * FROM turnlog_runs") == []
    store.upkeep()
    assert b"secret" not in place.stored_bytes()
    monkeypatch.delattr(Log, "events")
    assert [run.models for run in store.runs()] == [["secret-model"]]


def test_a_redaction_empties_it_and_an_old_row_brings_nothing_back(place, store, uid):
    before = place.dump()["turnlog_runs"]
    store.session("chat").sync.redact("secret")
    assert summaries(place, uid) == []
    for _ in range(2):
        labels = [each.group["label:for"] for each in store.usage("label:for")]
        assert labels == ["[redacted] of chat", "secret of other"]
        store.seal()
        assert len(summaries(place, uid)) == 2
        place.restore({"turnlog_runs": before})
    assert [problem.uid for problem in store.verify().problems] == [uid.hex()] * 2


def test_an_erasure_takes_its_runs_out(place, store, uid):
    store.erase("chat")
    assert (summaries(place, uid), [run.session_id for run in store.runs()]) == ([], ["other"])
    store.seal()
    assert (summaries(place, uid), store.verify().problems) == ([], [])


def test_an_altered_row_changes_no_answer_and_a_missing_one_fails_verify(place, store, uid):
    truth = store.runs()
    place.tamper("UPDATE turnlog_runs SET summary = uid WHERE uid = :uid", uid=uid)
    assert (store.runs(), len(store.verify().problems)) == (truth, 2)
    store.rebuild("chat")
    place.tamper("DELETE FROM turnlog_runs WHERE uid = :uid AND run = 1", uid=uid)
    [problem] = store.verify().problems
    assert (problem.session_id, "index of runs" in problem.what) == ("chat", True)
    store.rebuild()
    assert (store.runs(), store.verify().problems) == (truth, [])


@pytest.mark.parametrize("indexed", ["before", "after"])
def test_a_damaged_session_is_named_until_it_is_quarantined(place, store, indexed):
    for name in ("chat", "other"):
        record(store.session(name).sync)
    uid = store.session("chat").sync.info().uid
    store.seal() if indexed == "before" else seal(store._backend)
    place.tamper("UPDATE turnlog_heads SET state = uid WHERE uid = :uid", uid=bytes.fromhex(uid))
    store.seal()
    with pytest.raises(IncompleteError) as raised:
        store.usage()
    assert ([p.uid for p in raised.value.problems], raised.value.results[0].runs) == ([uid], 1)
    store.quarantine(uid)
    assert ([run.session_id for run in store.runs()], store.verify().problems) == (["other"], [])


@pytest.mark.parametrize("loss", ["erase", "redact"])
def test_rows_that_were_made_before_a_loss_are_not_stored_after_it(place, store, monkeypatch, loss):
    def meddling(*arguments):
        found = rows(*arguments)
        if waiting:
            waiting.pop()()
        return found

    record(store.session("chat").sync, labels={"for": "secret"})
    seal(store._backend)
    other, rows = place.open(), RunIndex.rows
    waiting = [lambda: other.erase("chat") if loss == "erase" else other.redact("secret")]
    monkeypatch.setattr(RunIndex, "rows", meddling)
    monkeypatch.setattr(paging, "ROWS", 8)  # Its own event is in a later batch.
    next(registry.filling(store._backend, [RunIndex()]))
    assert (waiting, place.sql("SELECT * FROM turnlog_runs")) == ([], [])


@pytest.mark.parametrize("claim", [False, True])
def test_a_long_run_is_not_read_again_for_each_fill(sqlite_place, monkeypatch, claim):
    store, taken, take = sqlite_place.open(), [], RunFacts.take
    monkeypatch.setattr(RunFacts, "take", lambda *given: (taken.append(1), take(*given)))
    with store.session("chat").sync.record(claim=claim) as run:
        for number in range(20):
            with run.tool(f"tool {number}"):
                store.seal()
    store.seal()
    assert (len(taken), len(store.runs()[0].tools), store.verify().problems) == (42, 20, [])


@pytest.mark.parametrize("meddling", ["fill", "redact", "erase"])
def test_a_check_in_slices_raises_no_alarm_beside_other_work(place, store, monkeypatch, meddling):
    def meddle(done, total):
        if meddling == "fill":
            record(chat)
            other.seal()
        elif done == version and waiting:  # The log is replayed, and the indexes come next.
            waiting.pop()()

    monkeypatch.setattr(paging, "ROWS", 5)
    other = place.open()
    for _ in range(2):
        record(chat := other.session("chat").sync, text="secret")
    other.seal()
    uid, version = bytes.fromhex(chat.info().uid), chat.version()
    waiting = [lambda: other.redact("secret") if meddling == "redact" else other.erase("chat")]
    readings, check = [], slices._check
    monkeypatch.setattr(slices, "_check", lambda *given: readings.append(1) or check(*given))
    assert slices.check_log(store._backend, uid, meddle) == []
    assert len(readings) == (1 if meddling == "fill" else 2)
