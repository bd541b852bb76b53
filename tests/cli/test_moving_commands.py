import json
import shutil
import zipfile
from pathlib import Path

import pytest

from support import ROOT, said
from support.shell import run, values

pytestmark = pytest.mark.usefixtures("shell")


def test_import_warns_on_stderr_and_takes_its_own_advice():
    message = {"type": "human", "data": {"content": "Hi"}}
    Path("a.json").write_text(json.dumps({"session_id": "ann:1", "messages": [message]}))
    assert "--convert (convert=True) (1 in all" in run("import a.json", stream="stderr")
    assert values("import a.json")[0]["warnings"][0]["place"] == "line 1, item 1"
    assert run("import a.json --convert --subject-from '^(.*):'", stream="stderr") == ""
    assert json.loads(run("export ann:1")) == {"role": "user", "content": "Hi"}
    assert [each["session_id"] for each in values("ls --subject ann")] == ["ann:1"]


def test_export_says_what_it_leaves_out():
    note = run("export -o all.jsonl", stream="stderr")
    assert "leaves out earlier versions, times, actors, runs, holds and erased sessions" in note
    assert "turnlog copy DESTINATION" in note


def test_importing_a_store_points_to_copy_and_leaves_its_destination_free(place):
    assert "turnlog copy DESTINATION" in run(f"import {place.path} --db new.db", 1)
    assert not Path("new.db").exists()


@pytest.mark.parametrize("option", ["", "--session s"])
def test_importing_evidence_points_to_verify(option):
    run("export chat --format evidence -o case.jsonl")
    assert "turnlog verify --bundle" in run(f"import case.jsonl {option}", 1)


def test_a_backup_of_format_1_says_that_it_is_no_way_back(monkeypatch):
    assert "older versions" not in run("copy new-backup.db --backup")
    sample = ROOT / "tests/formats/1"
    shutil.copyfile(sample / "store.sqlite", "old.db")
    monkeypatch.setenv("TURNLOG_KEY", json.loads((sample / "keys.json").read_text())["test_key"])
    assert "older versions cannot open it" in run("copy old-backup.db --backup --db old.db")


def test_import_names_a_bad_entry_and_goes_on():
    Path("a.json").write_text(json.dumps([None, {"session_id": "good", "items": said("a")}]))
    assert "Not imported: entry 1" in run("import a.json", 1)
    assert [json.loads(run("export good"))] == said("a")


def test_import_brings_back_an_erased_conversation_only_on_request(store):
    run("export -o all.jsonl")
    store.erase("chat")
    store.reopen("chat")
    assert "session 'chat': it was erased here" in run("import all.jsonl", 1)
    assert values("ls") == []
    assert values("import all.jsonl --include-erased")[0]["sessions"] == 1


def test_an_access_export_names_a_damaged_session_and_holds_the_others(place, store):
    place.tamper("DELETE FROM turnlog_contents WHERE id = 0")
    damaged = store.session("chat").sync.info().uid
    store.session("good", subject="customer-7").sync.add_items(said("a"))
    assert damaged in run("export --subject customer-7 -o out.zip", 3)
    with zipfile.ZipFile("out.zip") as archive:
        data = json.loads(archive.read("data.json"))
    assert [each["session_id"] for each in data["sessions"]] == ["good"]


@pytest.mark.parametrize("what", ["", "chat", "chat --format evidence", "chat --format html"])
def test_an_export_that_fails_writes_nothing_and_is_not_on_record(place, store, what):
    place.tamper("DELETE FROM turnlog_contents WHERE id = 0")
    assert run(f"export {what}", 3).startswith("Error: ")
    assert [event for event in store.admin_events() if event.kind == "export"] == []
