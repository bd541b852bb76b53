"""Events are described in one table, which the JavaScript follows."""

import re

import pytest

import kinds_table
from turnlog.format.kinds import KINDS, describe, in_a_line


def test_the_javascript_tables_are_fresh():
    for path, text in kinds_table.files().items():
        assert path.read_text() == text, "Run scripts/kinds_table.py."


def test_the_independent_verifier_accepts_exactly_the_declared_kinds():
    source = (kinds_table.SOURCE / "turnlog-js/verifier/verify.js").read_text()
    [listed] = re.findall(r"const KINDS = new Set\((.*?)\.split", source, re.DOTALL)
    assert sorted(re.findall(r"\w+", listed)) == sorted(KINDS)


def test_no_two_kinds_share_a_title():
    assert len({kind.title for kind in KINDS.values()}) == len(KINDS)


@pytest.mark.parametrize("kind", KINDS)
def test_an_event_whose_details_were_erased_still_has_a_title(kind):
    title, says = describe(kind, {})
    assert (bool(title), says, in_a_line(kind, {})) == (True, "", title)


@pytest.mark.parametrize(
    ("kind", "details", "words"),
    [
        ("add", {"source_rows": [1]}, ("Messages were imported", "")),
        ("hold", {"name": "case-4"}, ("A legal hold was placed", "case-4")),
        ("step", {"step": "tool_error", "name": "track"}, ("A tool failed", "track")),
        ("setup", {"tools": []}, ("The model's tools were set", "")),
        (
            "describe",
            {"metadata": {"title": "Late", "tags": [1]}},
            ("Its description was changed", "title: Late, tags: [1]"),
        ),
        (
            "refusal",
            {"call": "erase_subject", "cause": "hold"},
            ("An erasure was refused", "It is under a legal hold. The call was erase_subject."),
        ),
    ],
)
def test_the_details_make_the_words_exact(kind, details, words):
    assert describe(kind, details) == words


def test_a_saved_state_that_removes_messages_is_told_as_an_edit():
    assert describe("state", {"key": ["", "7"]}, removes=True) == ("Messages were edited", "")
