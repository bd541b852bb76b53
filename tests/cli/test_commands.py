import getpass
import json
import os
import pty
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from support import python, said
from support.shell import run, values
from turnlog import generate_key

PROGRAM = [sys.executable, "-m", "turnlog"]


pytestmark = pytest.mark.usefixtures("shell")


def test_from_a_new_key_to_checked_evidence(kind, new_place, monkeypatch):
    monkeypatch.delenv("TURNLOG_KEY")
    monkeypatch.setenv("TURNLOG_DB", new_place(kind).url)
    monkeypatch.setenv("TURNLOG_KEY_FILE", "key")
    run("keygen -o key")
    assert "exists" in run("keygen -o key", 1)
    lines = json.dumps({"session_id": "t", "items": said("card 4111", "b")})
    assert "Imported 2 items into 1 session" in run("import -", input=lines)
    assert run("grep 4111").startswith("t  #0 v1  card 4111")
    run("redact t --reason pci", input="4111\ny\n")
    assert f"redact  by {getpass.getuser()}\n    pci" in run("log t")
    for _ in range(2):
        run("seal -o checkpoint")
    assert "exists" in run("seal -o key", 1)
    assert "OK" in run("verify --checkpoint checkpoint")
    Path("public").write_text(run("verifier-key"), "utf-16")
    run("export t --format evidence -o case")
    assert "export" in run("admin-log")
    monkeypatch.delenv("TURNLOG_KEY_FILE")
    assert "OK" in run("verify --checkpoint checkpoint --verifier-key public")
    monkeypatch.delenv("TURNLOG_DB")
    assert "OK: session t up to version 2" in run("verify --bundle case --verifier-key public")
    Path("case").write_text(Path("case").read_text().replace("card", "cash"))
    assert "version 2: the text" in run("verify --bundle case --verifier-key public", 3)


def test_a_transcript_is_for_people(session):
    image = {"type": "input_image", "image_url": "data:image/png;base64," + "A" * 8000}
    session.sync.set_items(
        [
            {"role": "user", "content": [{"type": "input_text", "text": "Look"}, image]},
            {"type": "function_call", "name": "track", "arguments": '{"id": 7}'},
            {"type": "function_call_output", "output": "In\nLeeds"},
            {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]},
            {"any": "shape"},
        ]
    )
    assert [line.split("  #")[0].strip() for line in run("show chat").splitlines()] == [
        *("user", "Look", "[image: image/png, 6 kB]", "tool call", 'track({"id": 7})'),
        *("tool output", "In", "Leeds", "assistant", "f({})", "item", '{"any": "shape"}'),
    ]


def test_reading_and_changing_history():
    assert [entry["item"] for entry in values("show chat --at 1 --offset 1")] == said("card 4111")
    assert "-     draft" in run("diff chat 1")
    assert "(removed)" in run("grep -iE 'DRA.T' --subject customer-7")
    assert values("revert chat 1") == [{"version": 3}]
    assert values("fork chat copy --at 2")[0]["count"] == 1
    assert [info["session_id"] for info in values("ls --limit 1")] == ["copy"]
    assert "customer-7" in run("ls")
    assert [change["position"] for change in values("feed --after 2")][:2] == [3, 4]
    assert [event["kind"] for event in values("log chat --after 1 --limit 1")] == ["pop"]
    assert run("--json log chat") == run("log chat --json")
    assert run("export chat --format csv").count("\n") == 4


def test_times_say_how_they_were_read(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        local = run("show chat --at '2020-03-01 14:30'", stream="stderr")
        zoned = run("show chat --at 2020-03-01T14:30Z", stream="stderr")
    time.tzset()
    assert "2020-03-01 14:30:00+09:00, in local time" in local
    assert "2020-03-01 14:30:00+00:00." in zoned
    assert (len(values("show chat --at '2h ago'")), len(values("show chat --at now"))) == (0, 1)


@pytest.mark.parametrize(
    "line",
    [
        "erase chat",
        "erase --subject customer-7",
        "expire 0",
        "redact chat 4111",
        "redact chat --item 0",
    ],
)
def test_destruction_shows_its_plan_needs_a_reason_and_asks(place, line):
    before = place.dump()
    assert "needs --reason" in run(f"{line} --yes", 2)
    assert "Would" in run(f"{line} --dry-run")
    for answer in ("n\n", ""):
        assert "Would" in run(f"{line} --reason asked", 1, input=answer)
    assert place.dump() == before
    run(f"{line} --reason asked --actor dpo --yes")
    assert [values("feed")[-1]["event"][key] for key in ("actor", "reason")] == ["dpo", "asked"]
    assert run("grep 4111") == ""


def test_holds_retention_and_life_after_erasure():
    assert "case-4" in run("hold chat --name case-4") and "case-4" in run("ls")  # noqa: PT018
    assert "legal hold" in run("erase chat --reason x -y", 1)
    assert "Kept chat: hold" in run("erase --subject customer-7 --reason x -y", 1)
    assert "no hold 'default'" in run("release chat", 1)
    run("release chat --name case-4")
    assert "180 days" in run("retention 180d")
    assert "--force" in run("retention 0", 1)
    assert values("retention 0 --force") == values("retention") == [{"seconds": 0, "allow": []}]
    [erased] = values("erase chat --reason x -y")[0]["erased"]
    assert "turnlog reopen" in run("show chat", 1)
    run("reopen chat")
    assert "erase" in run(f"log --uid {erased['uid']}")
    assert "backups" in run("scrub")


def test_damage_and_the_ways_on(place):
    place.tamper("DELETE FROM turnlog_heads")
    assert "turnlog verify" in run("show chat", 3)
    assert "Rebuilt 1 session" in run("rebuild chat")
    place.tamper("UPDATE turnlog_events SET mac = uid WHERE version = 2")
    assert "up to the damage" in run("seal", 3)
    [problem] = json.loads(run("verify --json", 3))["problems"]
    run(f"quarantine {problem['uid']}")
    assert "Quarantined" in run("verify")
    assert "Left out" in run("export", stream="stderr")
    run(f"erase --quarantined {problem['uid']} --force --reason x -y")
    assert run("record-restore") == run("seal")


def test_rotation(place):
    Path("new").write_text(run("keygen"))
    Path("old").write_text(place.key)
    assert "Rewrapped 1 session" in run("rotate-key --key-file new --key-file old")
    run("ls", 4)
    assert "chat" in run("--key-file new ls")


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("ls --db typo.db", 1, "no store at"),
        ("import typo.jsonl --db new.db", 1, "no file 'typo.jsonl'"),
        ("show typo", 1, "no session 'typo'"),
        ("verify typo", 1, "no session 'typo'"),
        ("erase typo --reason x -y", 1, "no session 'typo'"),
        ("show chat --at 9", 1, "no version 9"),
        ("show chat --at tuesday", 2, "not a version"),
        ("show chat --limit -1", 2, "range"),
        ("expire 6M --dry-run", 2, "not an age"),
        ("grep -E '('", 2, "not a regular expression"),
        ("export -o nowhere/out", 1, "does not exist"),
        ("verify --checkpoint typo.txt", 2, "does not exist"),
        ("verify --verifier-key a+b", 2, "needs --bundle"),
        ("ls --key-file typo.key", 4, "cannot be read"),
        ("ls --key secret", 2, "No such option"),
    ],
)
def test_a_mistake_gets_a_message_and_makes_no_file(tmp_path, line, code, message):
    before = set(tmp_path.iterdir())
    assert message in run(line, code)
    assert set(tmp_path.iterdir()) == before


def test_a_wrong_key_exits_with_4(monkeypatch):
    monkeypatch.setenv("TURNLOG_KEY", generate_key())
    assert "does not open" in run("init", 4)


def on_a_terminal(*arguments, **environment):
    ours, theirs = pty.openpty()
    options = {"stdout": theirs, "stderr": theirs, "env": os.environ | environment}
    with subprocess.Popen([*PROGRAM, *arguments], **options):
        os.close(theirs)
        chunks = []
        with suppress(OSError), open(ours, "rb", 0) as terminal:
            while chunk := terminal.read(4096):
                chunks.append(chunk)
    return b"".join(chunks).decode()


def test_stored_text_takes_no_effect_on_a_terminal(store):
    hostile = "\x1b]0;title\x07\x9b2J\r\u202e[bold]x[/bold]"
    session = store.session(hostile, subject=hostile, actor=hostile).sync
    session.add_items([{"role": hostile, "content": hostile + "\ud800"}], reason=hostile)
    session.describe(metadata={hostile: hostile})
    store.hold(hostile, hostile)
    for arguments in (
        ["ls"],
        ["show", hostile],
        ["log", hostile],
        ["diff", hostile, "0"],
        ["feed"],
        ["grep", "title"],
    ):
        shown = on_a_terminal(*arguments, NO_COLOR="1").replace("\r\n", "")
        assert shown.isprintable()
        assert "[bold]x[/bold]" in shown


def test_colour_and_progress_are_for_terminals_only():
    assert "\x1b[31m" in on_a_terminal("diff", "chat", "1")
    assert "Events" in on_a_terminal("verify", TERM="xterm")
    assert "\x1b" not in run("diff chat 1") + run("verify", stream="output")


@pytest.mark.parametrize("line", ["show chat", "export", "export chat --format evidence"])
def test_a_reader_may_stop_early(session, line):
    session.sync.add_items(said("x" * 1000) * 1000)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*PROGRAM, *line.split()], **pipes) as process:
        assert process.stdout.read(10)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_an_import_goes_on_when_nobody_reads_its_complaints(store):
    Path("mixed.jsonl").write_text('{"items": [5]}\n' * 3000 + '{"items": [{}]}')
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([*PROGRAM, "import", "mixed.jsonl"], **pipes) as process:
        assert b"line 1" in process.stdout.readline()
        process.stdout.close()
    assert (process.returncode, store.session("mixed-3001").sync.count()) == (1, 1)


def test_the_source_is_never_made_the_store(place):
    assert "file of its own" in run(f"import {place.path}", 1)


def test_the_feed_can_be_followed(session):
    with subprocess.Popen([*PROGRAM, "feed", "-f", "--json"], stdout=subprocess.PIPE) as process:
        try:
            for position in (1, 2, 3, 4):
                assert json.loads(process.stdout.readline())["position"] == position
                session.sync.add_items(said("more")) if position > 1 else None
        finally:
            process.kill()


def test_help_loads_neither_the_sdk_nor_a_driver():
    code = """if True:
        import sys, turnlog.cli.main as cli
        cli.main(["--help"], standalone_mode=False)
        print(*sys.modules)
    """
    loaded = set(python(code).split())
    assert "click" in loaded
    assert not {"agents", "openai", "sqlite3", "psycopg", "fastapi"} & loaded


def test_sessions_are_matched_and_erased_with_their_forks():
    run("fork chat Copy")
    assert [each["session_id"] for each in values("ls --match cOP")] == ["Copy"]
    assert "Erased 2 sessions" in run("erase chat --forks --reason asked -y")


def test_a_second_import_says_that_it_gave_subjects():
    Path("items.json").write_text('[{"role": "user", "content": "Hello"}]')
    assert "given one" not in run("import items.json --session old")
    assert "were given one" in run("import items.json --session old --subject ann")
