"""A slip in naming an anchor hides no restore, and only what writes changes the anchor."""

import json
import shutil
from datetime import timedelta

import pytest

from support import ROOT, shell
from support.clocks import Clocks
from support.sites import anchor_findings, anchor_problem, texts
from turnlog import ConflictError, Store, TamperError


@pytest.fixture
def environment(site, monkeypatch):
    monkeypatch.setenv("TURNLOG_DB", site.place.url)
    monkeypatch.setenv("TURNLOG_KEY", site.place.key)


def restore_from_before_the_anchor(site):
    site.add("chat")
    site.store.seal()
    backup = site.back_up() | {"turnlog_state": []}
    site.store.erase("chat")
    site.close()
    site.place.restore(backup)


@pytest.mark.parametrize(
    "line",
    ["ls", "show chat", "policy", "erase chat --dry-run", "record-restore --dry-run", "verify"],
)
@pytest.mark.parametrize("other", ["none", "other"])
def test_a_command_that_only_reads_leaves_the_anchor(site, environment, tmp_path, line, other):
    site.add("chat")
    site.store.seal()
    shell.run(f"{line} --anchor {'none' if other == 'none' else tmp_path / other}")
    assert f"{str(site.anchor)!r} has every act" in anchor_findings(site.open(anchor=None))[0][1]
    assert not (tmp_path / "other").exists()


def test_a_command_that_writes_says_what_became_of_the_anchor(site, environment, tmp_path):
    site.add("chat")
    site.store.seal()
    assert "which the store remembers, and not" in shell.run(f"status --anchor {tmp_path}/next")
    said = shell.run(f"hold chat --anchor {tmp_path}/next", stream="stderr")
    assert said == f"The store's anchor is now '{tmp_path}/next'.\n"
    away = (tmp_path / "next").rename(tmp_path / "away")
    assert "The anchor is not up to date." in shell.run("release chat", stream="stderr")
    away.rename(tmp_path / "next")
    assert "now has no anchor" in shell.run("init --anchor none", stream="stderr")


def test_a_mistyped_anchor_is_refused_after_a_restore(site, environment, tmp_path):
    restore_from_before_the_anchor(site)
    before = site.place.dump()
    for line in ("record-restore --dry-run", "record-restore"):
        assert "has no entry of this store" in shell.run(f"{line} --anchor {tmp_path}/typo", 1)
    assert "has none of its entries" in shell.run(f"status --anchor {tmp_path}/typo", 1)
    assert (site.place.dump(), (tmp_path / "typo").exists()) == (before, False)
    assert "Repeated the erasure" in shell.run(
        f"record-restore --anchor {site.anchor}", 0, "stderr"
    )
    assert (site.open(anchor=None).sessions(), anchor_problem(site.store)) == ([], "")


def test_a_store_that_never_had_an_anchor_gets_one_with_force(site, environment, tmp_path):
    restore_from_before_the_anchor(site)
    shell.run(f"record-restore --force --anchor {tmp_path}/first")
    assert f"'{tmp_path}/first' has every act" in anchor_findings(site.open(anchor=None))[0][1]


def test_the_right_anchor_shows_the_restore_after_a_wrong_one_was_taken(site, tmp_path):
    restore_from_before_the_anchor(site)
    site.open(anchor=tmp_path / "typo")
    store = site.open(read_only=True)
    assert ("behind its anchor" in anchor_problem(store), store.verify().ok) == (True, False)


def test_a_backup_from_before_a_change_of_anchor_refuses_what_it_cannot_tell(site, tmp_path):
    for name in ("erased", "held"):
        site.add(name)
    site.store.seal()
    backup = site.back_up()
    site.open(anchor=tmp_path / "next").erase("erased")
    site.store.hold("held")
    store = site.restore(backup, anchor=None)
    for call in (lambda: texts(store, "erased"), lambda: store.erase("held")):
        with pytest.raises(TamperError, match="withheld"):
            call()
    assert texts(site.open(anchor=tmp_path / "next"), "held") == ["words of held"]


def test_such_a_backup_can_be_read_in_another_place_and_destroys_nothing(sqlite_site, tmp_path):
    sqlite_site.add("chat")
    sqlite_site.store.seal()
    sqlite_site.close()
    shutil.copy(sqlite_site.place.path, tmp_path / "backup.db")
    sqlite_site.open(anchor=tmp_path / "next").hold("chat")
    with Store(tmp_path / "backup.db", key=sqlite_site.place.key) as backup:
        assert texts(backup, "chat") == ["words of chat"]
        with pytest.raises(ConflictError, match="nothing here says what is under a legal hold"):
            backup.erase("chat")


@pytest.mark.parametrize("line", ["show chat", "init"])
def test_a_copy_of_the_anchor_does_not_hide_a_restore(site, environment, tmp_path, line):
    site.add("chat")
    site.store.seal()
    site.close()
    backup, mirror = site.back_up(), shutil.copytree(site.anchor, tmp_path / "mirror")
    shell.run(f"{line} --anchor {mirror}")
    site.open(anchor=None).erase("chat")
    assert (str(mirror) in anchor_findings(site.store)[0][1]) == (line == "init")
    with pytest.raises(TamperError, match="withheld"):
        texts(site.restore(backup, anchor=None), "chat")


def test_a_backup_of_version_0_2_learns_of_an_anchor_that_a_restore_named(tmp_path, monkeypatch):
    old, path = ROOT / "tests/formats/2", tmp_path / "store.db"
    monkeypatch.setenv("TURNLOG_KEY", json.loads((old / "keys.json").read_text())["test_key"])
    shutil.copy(old / "store.sqlite", path)
    said = shell.run(f"record-restore --db {path} --force --anchor {tmp_path}/named", 0, "stderr")
    assert f"The store's anchor is now '{tmp_path}/named'." in said
    shutil.copy(old / "store.sqlite", path)
    assert "went on with another anchor" in shell.run(f"record-restore --db {path}", 1)


def test_the_source_of_a_move_stays_readable_and_follows_a_named_anchor(sqlite_site, tmp_path):
    for name in ("erased", "stays"):
        sqlite_site.add(name)
    sqlite_site.store.copy_to(tmp_path / "moved.db")
    with Store(tmp_path / "moved.db", key=sqlite_site.place.key, anchor=tmp_path / "next") as moved:
        moved.erase("erased")
    assert texts(sqlite_site.open(anchor=None), "stays") == ["words of stays"]
    source = sqlite_site.open(anchor=tmp_path / "next")
    assert [each.session_id for each in source.sessions()] == ["stays"]
    assert [each.kind for each in source.record_restore().repeated] == ["erase"]


def test_status_passes_on_a_backup_from_before_a_change_of_anchor(
    sqlite_site, tmp_path, monkeypatch
):
    clocks = Clocks(monkeypatch)
    sqlite_site.store.set_policy(expire_after=timedelta(days=30), force=True)
    sqlite_site.add("chat")
    sqlite_site.store.copy_to(tmp_path / "backup.db", backup=True)
    sqlite_site.open(anchor=tmp_path / "next")
    clocks.wait(days=40)
    with Store(tmp_path / "backup.db", key=sqlite_site.place.key) as backup:
        assert [each for each in backup.status().findings if each.level == "problem"] == []
