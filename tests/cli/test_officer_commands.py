"""The commands for questions about the whole store."""

import csv
import getpass
import io
import json
import sqlite3
import zipfile
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from support import said
from support.shell import run, values

pytestmark = pytest.mark.usefixtures("shell")


def test_audit_filters_and_prints_text_json_and_csv(session):
    session.sync.clear_session(actor="=cmd()", reason="\x1b[2J@SUM(1)")
    assert [event["kind"] for event in values("audit")] == ["clear", "pop", "add"]
    assert [event["kind"] for event in values("audit --actor bot --since 7d --limit 1")] == ["pop"]
    assert values("audit --until 7d") == values("audit --subject nobody") == []
    assert "pop  chat  v2  -1  by bot\n    typo" in run("audit --kind pop --session chat")
    assert "\x1b" not in run("audit")
    rows = list(csv.DictReader(io.StringIO(run("audit --csv").lstrip("\ufeff"))))
    assert [(row["kind"], row["actor"]) for row in rows][:2] == [
        ("clear", "'=cmd()"),
        ("pop", "bot"),
    ]
    for bad in ("--since 5", "--since yesterday", "--kind ad", "--csv --json"):
        run(f"audit {bad}", 2)
    assert "no session" in run("audit --session typo", 1)
    assert "start of that day" in run("audit --since 2026-03-03 --until 2026-03-03", 2)


def test_audit_shows_what_it_can_of_a_damaged_store(place, store):
    store.session("other").sync.add_items(said("a"))
    uid = store.session("other").sync.info().uid
    place.tamper("DELETE FROM turnlog_contents WHERE uid = :uid", uid=bytes.fromhex(uid))
    shown = run("audit", 3)
    assert "pop  chat" in shown
    assert f"damage in session {uid}" in shown


def test_lists_and_searches_name_the_sessions_that_they_leave_out(place, store):
    other = store.session("other", subject="customer-8").sync
    other.add_items(said("needle"))
    uid = other.info().uid
    place.tamper("DELETE FROM turnlog_heads WHERE uid = :uid", uid=bytes.fromhex(uid))
    notes = partial(run, stream="stderr")
    assert "other is not listed, because it is damaged" in run("ls", 3)
    assert "chat  " in run("ls", 3)
    assert "other" not in notes("ls --subject customer-7")
    store.quarantine(uid)
    assert "other is not listed, because it is quarantined" in notes("ls --subject customer-8")
    for line in ("grep needle", "blame needle", "grep needle --subject customer-8"):
        assert notes(line).endswith(
            "other was not searched, because it is quarantined.\n"
            "No matches in what could be searched.\n"
        )
    for line in ("grep needle --subject customer-7", "grep needle --session chat"):
        assert notes(line) == "No matches.\n"
    store.erase_quarantined(uid, force=True)
    assert notes("grep needle") == "No matches.\n"


def test_blame_says_who_wrote_and_who_removed(session):
    session.sync.compact(said("summary"), actor="compactor")
    removed, summarised = run("blame draft"), run("blame 4111")
    assert "written in v1" in removed
    assert "removed in v2 (pop)" in removed
    assert removed.endswith("by bot\n        typo\n")
    assert "summarised in v3" in summarised
    assert values("blame draft")[0]["removed_by"]["reason"] == "typo"


READS = ["show chat", "log chat", "diff chat 0", "grep -E .", "blame draft", "runs chat"]
READS += ["calls chat", "export chat", "export", "export --subject customer-7 -o out.zip"]


@pytest.mark.parametrize("line", READS)
def test_a_command_that_shows_content_is_on_record(line):
    run(f"{line} --reason 'ticket 12'")
    [event] = values("audit --kind view --session chat")
    assert (event["actor"], event["reason"]) == (getpass.getuser(), "ticket 12")


@pytest.mark.parametrize("line", READS)
@pytest.mark.parametrize("how", ["--read-only", "--db 'file:copy.db?mode=ro'"])
def test_on_a_read_only_copy_it_works_changes_nothing_and_says_so(place, line, how, monkeypatch):
    with closing(sqlite3.connect(place.path)) as database:
        database.execute("VACUUM INTO 'copy.db'")
    monkeypatch.setenv("TURNLOG_DB", "copy.db")
    before = Path("copy.db").read_bytes()
    assert "nothing was recorded" in run(f"{line} {how}", stream="stderr")
    assert len(values(f"audit {how}")) == 2
    assert [file.read_bytes() for file in Path().glob("copy.db*")] == [before]


def test_grep_finds_what_only_a_title_or_a_reason_holds(session):
    session.sync.describe(metadata={"title": "about 5555"})
    assert "about 5555" in run("grep 5555")
    assert "(pop)" in run("grep typo --reason 'find typo'")
    assert "The admin log has" in run("redact chat typo --reason x -y", stream="stderr")


def test_the_whole_store_is_redacted_only_when_asked_in_so_many_words(store):
    for name in ("second", "held"):
        store.session(name).sync.add_items(said("my 4111"))
    store.hold("held")
    assert "--whole-store" in run("redact 4111 --reason pci -y", 1)
    assert "--whole-store" in run("redact --reason pci -y", 2)
    assert "Would redact 1 item" in run("redact --subject customer-7 4111 --dry-run")
    done = run("redact --whole-store --reason pci", 1, input="4111\ny\n")
    assert "Redacted 2 items" in done
    assert "Kept held: hold." in done
    assert [match["session_id"] for match in values("grep 4111")] == ["held"]


def test_a_person_is_held_exported_and_erased(store):
    run("hold --subject customer-7 --name case-1 --reason lawsuit --actor ann")
    run("hold chat --forks --name case-2")
    assert [(hold["name"], hold["forks"]) for hold in values("holds")] == [
        ("case-1", False),
        ("case-2", True),
    ]
    assert "case-2  on session chat and its forks" in run("holds")
    assert "hold_subject  subject customer-7  by ann  Legal hold placed: case-1" in run("audit")
    refused = run("erase --subject customer-7 --reason request -y", 1)
    assert refused == "Nothing can be erased.\nKept chat: hold.\n"
    assert "kept (hold)  chat" in run("erasures customer-7")
    assert "has no hold 'case-1'" in run("release chat --name case-1", 1)
    run("release --subject customer-7 --name case-1")
    run("release chat --name case-2")
    run("export --subject customer-7 -o out.zip")
    with zipfile.ZipFile("out.zip") as archive:
        assert len(json.loads(archive.read("data.json"))["sessions"][0]["items"]) == 2
    run("erase --subject customer-7 --keep-actor bot --reason request -y")
    [answer] = values("erasures customer-7")
    assert ([each["reason"] for each in answer["erased"]], answer["kept"]) == (["request"], [])
    assert len(values("audit --actor bot")) == 2


def test_retention_names_the_calls_that_may_pass_it():
    assert values("retention 7y --allow redact")[0]["allow"] == ["redact"]
    assert "The minimum retention is 2557 days. " in run("retention")
    assert "is 2557 days. These may pass it, with a reason: redact." in run("audit")
    assert "--force" in run("retention 7y --allow erase", 1)
    assert "retention" in run("erase chat --reason asked -y", 1)
    assert values("audit --kind refusal")[0]["details"]["cause"] == "retention"
    assert "Redacted 1 item" in run("redact chat 4111 --reason pci -y")


def test_an_id_in_place_of_a_uid_is_told_where_uids_are_printed():
    assert "`turnlog ls --json` print" in run("quarantine chat", 1)


@pytest.mark.parametrize(
    "line",
    [
        "ls",
        "audit",
        "grep 4111",
        "hold",
        "export -o out.zip",
    ],
)
def test_a_mistyped_subject_does_not_pass_for_a_person_with_no_data(line):
    mistyped = run(f"{line} --subject 'customer-7 '", stream="stderr")
    assert "No session has the subject 'customer-7 '." in mistyped
    Path("out.zip").unlink(missing_ok=True)
    assert "No session has" not in run(f"{line} --subject customer-7", stream="stderr")


def test_importing_a_folder_says_that_it_is_one():
    Path("exports").mkdir()
    assert "is a folder" in run("import exports", 1)
