"""The commands that ask about all sessions' runs, their cost and their annotations."""

import asyncio
import csv
import io
import json
from pathlib import Path

import pytest

from support.agents import call, support_agent
from support.by_hand import PRICES, record
from support.shell import run, values
from turnlog import Runner


@pytest.fixture(autouse=True)
def runs(shell, place):
    chat = place.open().session("chat").sync
    record(chat, "large", labels={"prompt": "=1+1\x1b[2J"}, tool="refund", fails=True)
    record(chat, labels={"prompt": 7})
    record(chat, "homemade", tokens=None)
    Path("prices.json").write_text(json.dumps(PRICES), "utf-16")


def test_runs_lists_all_sessions_runs_with_their_cost():
    lines = run("runs --order cost --prices prices.json").splitlines()
    assert [line.split()[-1] for line in lines] == ["COST", "0.020000", "0.002000", "unknown"]
    assert ("refund failed" in lines[1], "\x1b" in lines[1]) == (True, False)
    assert [each["models"] for each in values("runs --label prompt=7 --since 1h")] == [["small"]]
    assert len(values("runs --failed-tool refund --subject customer-7")) == 1
    assert [each["failed_tools"] for each in values("runs --any-tool-failed")] == [["refund"]]
    assert "of 1 call is unknown" in run("runs --prices prices.json", stream="stderr")
    assert len(values("runs chat --limit 2")) == 2


def test_a_run_with_no_recorded_call_is_not_said_to_have_used_no_tokens(place):
    with place.open().session("unrecorded").record():
        pass
    shown = run("runs unrecorded")
    assert (shown.count("no model call on record"), "token" in shown) == (2, False)


def test_usage_prints_a_table_or_csv_with_no_zero_for_what_is_unknown():
    assert "over 0.0220" in run("usage --prices prices.json")
    text = run("usage --by model,label:prompt --by day --csv --prices prices.json")
    rows = list(csv.DictReader(io.StringIO(text.lstrip("\ufeff"))))
    assert [(row["model"], row["input_tokens"], row["cost"]) for row in rows] == [
        ("homemade", "unknown", "unknown"),
        ("large", "1000", "0.02000000"),
        ("small", "1000", "0.00200000"),
    ]
    assert rows[1]["label:prompt"].startswith("'=1+1")


def test_pending_lists_what_waits_and_is_on_record(place):
    store = place.open()
    asyncio.run(
        Runner.run(support_agent(call("refund", order="A1")), "Hi", session=store.session("w"))
    )
    assert "A1" in run("runs --pending --actor lead")
    assert [each.session_id for each in store.audit(kind="view", actor="lead")] == ["w"]


def test_an_annotation_is_made_found_and_exported():
    run("annotate chat 3 score -1 --comment 'Too slow' --actor lead")
    run("annotate chat 0 ticket 1.10")
    assert [each["value"] for each in values("annotations chat")] == ["1.10", -1]
    assert "Too slow" in run("annotations --name score --value=-1 --since 1h")
    [line] = map(json.loads, run("export --format evals --annotation score=-1").splitlines())
    assert line["request"]["model"] == "large"
    assert [each["models"] for each in values("runs --annotation score=-1")] == [["large"]]
    assert [each["runs"] for each in values("usage --annotation score")] == [1]
    assert "Left out item 0 of chat" in run("export --format evals --value 1.10", stream="stderr")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("runs chat --model small", "With an ID"),
        ("runs --after 3", "goes with an ID"),
        ("runs --pending --tool refund", "the only filter"),
        ("runs --label prompt", "such as prompt=v7"),
        ("runs --label a=1 --label a=2", "each name once"),
        ("usage --since 1d --until 2d", "must be later"),
        ("usage --prices twice.json", "gives 'a' twice"),
        ("usage --prices list.json", "one JSON object"),
        ("export --model small", "go with --format evals"),
        ("export chat --format evals", "no ID"),
    ],
)
def test_options_that_are_not_clear_are_refused(line, words):
    Path("twice.json").write_text('{"a": {}, "a": {}}')
    Path("list.json").write_text("[]")
    assert words in run(line, code=2)
