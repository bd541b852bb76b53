"""Stores against aics-witness and `openssl ts`."""

import base64
import json
import shutil
import sys
from datetime import UTC, datetime, timedelta

import pytest

from support import ROOT, eventually, said
from support.attesters import Authority, serving
from support.shell import run, values
from turnlog import FormatError, Store, Tenants, UnavailableError, generate_key, verify_log
from turnlog.copies.mirror import Mirror
from turnlog.format.checkpoints import Checkpoint
from turnlog.proof.witnesses.trust import Trust, check_attestations
from turnlog.proof.witnesses.witnessing import attested


def write(store, *texts):
    for text in texts:
        store.session("chat").sync.add_items(said(text))


def sizes(place):
    return [size for (size,) in place.sql("SELECT size FROM turnlog_attestations ORDER BY size")]


def problems(report):
    return " ".join(problem.what for problem in report.problems)


def test_a_checkpoint_existed_by_a_time_according_to_these(place, witnessed, one, two, tsa):
    store = witnessed(place, one, two, tsa_url=tsa.url)
    start = datetime.now(UTC) - timedelta(seconds=1)
    for count in (0, 1, 2, 0, 17, 20):  # so that the proofs have many shapes
        write(store, *range(count))
        result = store.witness()
        assert (result.absent, result.alarms, result.checkpoint.count("\n— ")) == ([], [], 3)
    trust = {"witnesses": [one.key, two.key], "tsa_certificate": tsa.certificate}
    plain = store.seal()
    for report in (
        store.verify(**trust),
        store.verify("chat", checkpoint=result.checkpoint, **trust),
        verify_log(place.url, checkpoint=plain, verifier_key=store.verifier_key, **trust),
    ):
        assert report.problems == []
        assert start <= report.existed_by <= datetime.now(UTC)
        assert {(each.kind, each.by, each.size) for each in report.attestations} == {
            ("witness", "one.example", 40),
            ("witness", "two.example", 40),
            ("timestamp", "CN=Clock", 40),
        }
    unaided = store.verify()
    assert (unaided.ok, unaided.existed_by, unaided.attestations) == (True, None, [])
    assert "2 cosignatures prove nothing" in " ".join(unaided.unchecked)


def test_openssl_accepts_the_token_and_another_root_does_not(sqlite_place, tsa, tmp_path):
    store = sqlite_place.open(tsa_url=tsa.url)
    write(store, "a")
    result = store.witness()
    (tmp_path / "body").write_text(result.checkpoint.split("\n\n")[0] + "\n")
    (tmp_path / "token").write_bytes(*result.timestamps)
    checked = tsa.openssl(f"ts -verify -data {tmp_path}/body -in {tmp_path}/token -CAfile root.pem")
    assert b"Verification: OK" in checked
    impostor = Authority(tmp_path, "Clock").certificate
    assert "no timestamp" in problems(store.verify(tsa_certificate=impostor))
    assert store.verify(tsa_certificate=impostor + tsa.signer + tsa.certificate).existed_by
    with pytest.raises(ValueError, match="not a root"):
        store.verify(tsa_certificate=tsa.signer)
    write(store, "b")
    later = Checkpoint.parse(store.seal())
    found = check_attestations(later, result.timestamps, Trust(tsa_certificate=tsa.certificate))
    assert "for something else" in problems(found)


def test_a_bogus_cosignature_fails_or_is_remarked_on(sqlite_place, witnessed, one):
    store = witnessed(sqlite_place, one)
    write(store, "a")
    text, signature = store.witness().checkpoint.rsplit(" ", 1)
    backdated = bytearray(base64.b64decode(signature))
    backdated[8] -= 1
    bogus = f"{text} {base64.b64encode(backdated).decode()}\n"
    report = store.verify(checkpoint=bogus, witnesses=[one.key])
    assert ("one.example is not valid" in problems(report), report.existed_by) == (True, None)
    sqlite_place.sql("DELETE FROM turnlog_attestations")
    assert "1 cosignature proves nothing" in store.verify(checkpoint=bogus).unchecked[-1]
    sqlite_place.sql("UPDATE turnlog_checkpoint SET note = :note", note=bogus)
    assert "1 cosignature proves nothing" in store.verify().unchecked[-1]
    assert store.witness()


def test_a_slow_witness_holds_up_nothing_and_is_caught_up(sqlite_place, witnessed, one, two):
    store, keys = witnessed(sqlite_place, one, two), [one.key, two.key]
    write(store, "a")
    early = store.witness().checkpoint
    with two.frozen():
        for text in "bcd":
            write(store, text)
            checkpoint = store.seal()
        eventually(lambda: 4 in sizes(sqlite_place))
        assert "two.example: it did not answer" in store.witness(wait=0.2).absent[-1]
        assert "quorum is 2" in problems(store.verify(checkpoint=checkpoint, witnesses=keys))
        report = store.verify(checkpoint=checkpoint, witnesses=keys, quorum=1)
        assert (report.ok, report.unchecked) == (
            True,
            ["The quorum was reached without two.example."],
        )
        assert "cover the first 1 of the 4" in store.verify(witnesses=keys).unchecked[-1]
        assert {a.size for a in store.verify(checkpoint=early, witnesses=keys).attestations} == {1}
    eventually(lambda: store.verify(checkpoint=checkpoint, witnesses=keys))


def test_an_absent_authority_is_logged_once_and_asked_again(sqlite_place, tsa, caplog):
    refused, is_up = [], False

    def answer(query):
        return tsa.answer(query) if is_up else refused.append(query) or (503, b"")

    with serving(answer) as url:
        store = sqlite_place.open(tsa_url=url, seal_every=0.01)
        eventually(lambda: len(refused) > 2)
        assert ["status 503" in record.message for record in caplog.records] == [True]
        is_up = True
        eventually(lambda: store.verify(tsa_certificate=tsa.certificate))


def test_a_rollback_or_a_rewrite_is_an_alarm_and_a_restore_is_not(place, witnessed, one):
    place.without_an_anchor()
    store = witnessed(place, one)
    write(store, "a")
    store.witness()
    backup = place.dump()
    write(store, "b", "c")
    store.witness()
    store.close()
    place.restore(backup)
    alarms = []
    store = place.open(witnesses={one.key: one.url}, on_alarm=alarms.append)
    store.seal()
    eventually(lambda: alarms)
    assert "it has seen 3 events, and the store has 1" in alarms[0]
    for texts in ("xy", "z"):  # as long as the witness's history, and then longer
        write(store, *texts)
        assert "first 3 events are not this store's" in store.witness().alarms[0]
    assert len(alarms) == 1
    assert "another history" in problems(store.verify())

    origin = store.record_restore().split("\n")[0]
    result = store.witness()
    assert (result.alarms, origin in result.absent[0]) == ([], True)
    assert store.verify().problems == []
    one.learn(store.verifier_key, origin)
    assert store.verify(checkpoint=store.witness().checkpoint, witnesses=[one.key])


def test_a_witness_that_another_process_took_further_is_no_alarm(sqlite_place, witnessed, one):
    slow, quick = witnessed(sqlite_place, one), sqlite_place.open(witnesses={one.key: one.url})
    write(slow, "a")
    overtaken = Checkpoint.parse(sqlite_place.open().seal())
    write(quick, "b")
    assert quick.witness()
    assert attested(slow._backend, overtaken) == (overtaken, [], [], [])
    assert slow.verify(checkpoint=str(overtaken), witnesses=[one.key]).existed_by


def test_they_move_with_a_copy_and_a_successor_starts_afresh(place, new_place, witnessed, one, tsa):
    backup, moved, successor = (new_place("sqlite") for _ in range(3))
    backup.key = moved.key = place.key
    options = {"witnesses": {one.key: one.url}, "tsa_url": tsa.url}
    trust = {"witnesses": [one.key], "tsa_certificate": tsa.certificate}
    store = witnessed(place, one, tsa_url=tsa.url)
    write(store, "a")
    checkpoint = store.witness().checkpoint
    before = store.verify(checkpoint=checkpoint, **trust).attestations
    store.copy_to(backup.url, backup=True)
    store.copy_to(moved.url)
    store = moved.open(**options)
    write(store, "b")
    assert store.witness()
    for copy in (store, backup.open(**options)):
        report = copy.verify(checkpoint=checkpoint, **trust)
        assert (report.ok, report.attestations) == (True, before)
    newest = Checkpoint.parse(checkpoint)
    assert len(attested(copy._backend, newest).tokens) == 1
    assert copy.verify()  # The backup lags behind the witness, and has raised no alarm.

    store.copy_to(successor.url, key=successor.key, new_keys=True)
    assert sizes(successor) == []
    store = witnessed(successor, one, tsa_url=tsa.url)
    assert not store.verify(**trust)
    assert store.verify(checkpoint=store.witness().checkpoint, **trust)


def test_a_later_pass_of_a_copy_takes_an_answer_that_came_late(sqlite_place, new_place, tsa):
    store, other = sqlite_place.open(tsa_url=tsa.url), new_place("sqlite")
    for text in "ab":
        write(store, text)
        store.witness()
    dump = sqlite_place.dump()
    other.open()
    other.restore({**dump, "turnlog_attestations": dump["turnlog_attestations"][1:]})
    with store._backend.database.snapshot() as snapshot:
        target = other.open(key=sqlite_place.key)._backend.database
        Mirror(snapshot, target, lambda events: None).run([])
    assert sizes(other) == [1, 2]


def test_each_tenant_is_witnessed_and_closing_waits_for_it(tmp_path, one):
    key, witnesses = generate_key(), {one.key: one.url}
    with Tenants(tmp_path, key=key, witnesses=witnesses, seal_every=3600) as tenants:
        one.learn(tenants.create("known").verifier_key)
        write(tenants.create("unknown"), "a")
        write(tenants["known"], "a")
    with Tenants(tmp_path, key=key) as tenants:
        assert [tenants[name].verify(witnesses=witnesses).ok for name in tenants] == [True, False]


def test_the_commands(sqlite_place, one, two, tsa, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TURNLOG_DB", sqlite_place.url)
    monkeypatch.setenv("TURNLOG_KEY", sqlite_place.key)
    store = sqlite_place.open()
    one.learn(store.verifier_key)
    backup = sqlite_place.dump()
    write(store, "a", "b")
    (tmp_path / "one.key").write_text(one.key + "\n")
    seal = f"seal --witness one.key {one.url} --witness {two.key} {two.url} --tsa-url {tsa.url}"
    assert "two.example: it does not know" in run(f"{seal} -o kept", stream="stderr")
    [printed] = values(seal)
    assert (len(printed["timestamps"]), len(printed["absent"])) == (1, 1)
    verify = f"verify --checkpoint kept --witness one.key --witness {two.key}"
    assert "no cosignature by two.example" in run(verify, 3)
    assert values(f"{verify} --quorum 1")[0]["attestations"][0]["by"] == "one.example"
    for key in ("", f"--verifier-key {store.verifier_key}"):
        output = run(f"{verify} --quorum 1 --tsa-certificate {tsa.path} {key}")
        for words in ("first 2 events existed by 2", "one.example (witness)", "Clock (timestamp)"):
            assert words in output
    kept = (tmp_path / "kept").read_text()
    sqlite_place.restore(backup)
    assert "another history" in run(f"{seal} -o kept", 3)
    assert (tmp_path / "kept").read_text() == kept
    write(sqlite_place.open(), "c")
    export = f"export chat --format evidence -o bundle --witness one.key {one.url}"
    noted = run(f"{export} --witness {two.key} {two.url}", 3, stream="stderr")
    assert "one.example has cosigned another history" in noted
    assert "two.example: it does not know" in noted
    assert "complete" in run(f"verify --bundle bundle --verifier-key {store.verifier_key}")


def test_options_that_make_no_sense_are_refused(sqlite_place, one, monkeypatch):
    store = sqlite_place.open()
    for error, words, options in [
        (TypeError, "dict", {"witnesses": [one.key]}),
        (FormatError, "witness's key", {"witnesses": {store.verifier_key: one.url}}),
        (ValueError, "http", {"witnesses": {one.key: "witness"}}),
        (ValueError, "no user", {"tsa_url": one.url.replace("//", "//me:secret@")}),
        (ValueError, "read_only", {"tsa_url": one.url, "read_only": True}),
        (TypeError, "on_alarm", {"on_alarm": "page me"}),
    ]:
        with pytest.raises(error, match=words):
            sqlite_place.open(**options)
    for error, words, options in [
        (TypeError, "list", {"witnesses": one.key}),
        (ValueError, "twice", {"witnesses": [one.key, one.key + "\n"]}),
        (ValueError, "quorum", {"witnesses": [one.key], "quorum": 2}),
        (ValueError, "quorum", {"witnesses": [one.key], "quorum": 0}),
        (FormatError, "PEM", {"tsa_certificate": "root.pem"}),
    ]:
        with pytest.raises(error, match=words):
            store.verify(**options)
    with pytest.raises(ValueError, match="no witnesses"):
        store.witness()
    monkeypatch.setitem(sys.modules, "rfc3161_client", None)
    with pytest.raises(UnavailableError, match="`timestamps` extra"):
        sqlite_place.open(tsa_url=one.url)


def test_a_migrated_store_can_be_witnessed(tmp_path, one):
    frozen = ROOT / "tests/formats/1"
    path = shutil.copy(frozen / "store.sqlite", tmp_path)
    key = json.loads((frozen / "keys.json").read_text())["test_key"]
    with Store(path, key=key) as store:
        assert "quorum" in problems(store.verify(witnesses=[one.key]))
        one.learn(store.verifier_key, store.seal().split("\n")[0])
    with Store(path, key=key, witnesses={one.key: one.url}) as store:
        assert store.witness()
        kept = (frozen / "checkpoint.txt").read_text()
        assert store.verify(checkpoint=kept, witnesses=[one.key]).existed_by
