"""`turnlog policy` shows and changes the policy, which other commands obey."""

import json
from pathlib import Path

from support import said
from support.shell import run, values

CARD = "4111111111111111"


def test_it_changes_only_what_it_is_given(shell, place):
    assert "Masks: none." in run("policy")
    run("policy --mask cards,ibans --mask emails --require-subject --actor dpo")
    refusal = run("policy --expire-after 1h", code=1)
    assert "would erase 1 session" in refusal
    assert "--force" in refusal
    assert "erase 1 session" in run("policy --expire-after 1h --force")
    [shown] = values("policy")
    assert (shown["masks"], shown["expire_after"]) == (["cards", "emails", "ibans"], 3600)
    assert "takes effect" in run("policy")
    assert "policy  by dpo" in run("admin-log")
    assert "protection" in run("policy --no-masks", code=1)
    run("policy --no-masks --no-expiry --force")
    left = place.open().policy()
    assert (left.masks, left.require_subject, left.expire_after) == ([], True, None)


def test_mistakes_are_named(shell):
    assert "not one of" in run("policy --mask card", code=1)
    assert "not both" in run("policy --mask cards --no-masks", code=2)
    assert "not both" in run("policy --expire-after 1d --no-expiry", code=2)
    assert "more than zero" in run("policy --expire-after 0 --force", code=2)


def test_an_import_obeys_it(shell, place):
    run("policy --mask cards --require-subject")
    Path("new.json").write_text(json.dumps({"session_id": "new", "items": said(CARD)}))
    assert "--subject" in run("import new.json", code=1)
    run("import new.json --subject ann")
    assert place.open().session("new").sync.get_items() == said("[card]")
