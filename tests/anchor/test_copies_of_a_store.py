import json
import shutil
from datetime import timedelta

import pytest

from support import ROOT, said
from support.sites import anchor_problem, texts
from turnlog import ConflictError, Store, TamperError, Tenants, UnavailableError, generate_key

KEY = generate_key()


@pytest.fixture
def staging(site, kind, new_place):
    """A copy of all the rows, made when the original had nothing more to send."""
    site.add("chat")
    site.store.seal()
    site.close()
    copy = new_place(kind)
    copy.open(anchor=False).close()
    copy.key = site.place.key
    copy.restore(site.back_up())
    return copy


def is_untouched(site):
    store = site.open()
    store.upkeep()
    repeated = store.record_restore(dry_run=True).repeated
    return (texts(store, "chat"), repeated, store.verify().ok) == (["words of chat"], [], True)


@pytest.mark.parametrize("is_configured_alike", [False, True])
def test_a_copy_that_nobody_detached_adds_nothing(site, staging, is_configured_alike):
    files = site.files()
    with staging.open(anchor=site.anchor if is_configured_alike else None) as copy:
        copy.erase("chat")
        assert "--detach" in str(copy.status().findings)
        assert "is a copy" in anchor_problem(copy)
    assert site.files() == files
    assert is_untouched(site)


@pytest.mark.parametrize("is_configured_alike", [False, True])
def test_a_detached_copy_and_its_original_leave_each_other_alone(
    site, staging, is_configured_alike
):
    site.open()
    site.add("theirs")
    site.store.hold("chat")
    site.close()
    options, files = {"anchor": site.anchor if is_configured_alike else None}, site.files()
    with staging.open(**options) as copy:
        result = copy.record_restore(detach=True)
        assert (result.detached, [each.kind for each in result.repeated]) == (True, ["hold"])
        copy.release("chat")
    with staging.open(**options) as copy:
        copy.erase("chat")
    assert site.files() == files
    assert is_untouched(site)
    site.store.erase("theirs")
    copy = staging.open(**options)
    assert (copy.verify().ok, anchor_problem(copy)) == (True, "")


def test_a_copy_that_took_the_anchor_over_destroys_nothing_in_the_original_unasked(site, staging):
    with staging.open() as copy:
        copy.record_restore()
        [erased] = copy.erase("chat").erased
        copy.set_retention(timedelta(days=9))
    original = site.open()
    with pytest.raises(ConflictError, match="Another database with this anchor"):
        original.record_restore()
    spared = original.record_restore(keep=[erased.uid]).spared
    assert [each.kind for each in spared] == ["erase", "retention"]
    assert (texts(original, "chat"), original.retention()) == (["words of chat"], None)


def test_a_copy_that_once_had_no_anchor_does_not_come_to_own_the_originals(site, staging):
    staging.open(anchor=False).close()
    with staging.open(anchor=site.anchor) as copy:
        copy.erase("chat")
    assert is_untouched(site)


def test_a_copy_that_was_upgraded_first_destroys_nothing_in_the_original_unasked(tmp_path):
    old = ROOT / "tests/formats/2"
    options = {"key": json.loads((old / "keys.json").read_text())["test_key"]}
    options["anchor"] = tmp_path / "anchor"
    for name in ("staging.db", "live.db"):
        shutil.copy(old / "store.sqlite", tmp_path / name)
    with Store(tmp_path / "staging.db", **options) as staging:
        staging.session("early").sync.redact("first", reason="a trial")
    refusal = pytest.raises(ConflictError, match="Another database with this anchor")
    with Store(tmp_path / "live.db", **options) as live, refusal:
        live.record_restore()


def test_a_copy_that_gets_the_inode_of_a_replaced_file_is_still_a_copy(tmp_path):
    live, copy = tmp_path / "store.db", tmp_path / "copy.db"
    with Store(live, key=KEY, anchor=tmp_path / "anchor") as store:
        store.session("chat").sync.add_items(said("hello"))
    live.rename(copy)
    shutil.copy(copy, live)
    with Store(copy, key=KEY) as store:
        assert "is a copy" in anchor_problem(store)


@pytest.mark.parametrize("was_live", [False, True])
def test_a_backup_hears_of_another_that_went_on_beside_the_original(tmp_path, was_live):
    with Store(tmp_path / "store.db", key=KEY) as store:
        store.session("chat").sync.add_items(said("hello"))
    for name in ("first.db", "second.db"):
        shutil.copy(tmp_path / "store.db", tmp_path / name)
    with Store(tmp_path / "first.db", key=KEY) as first:
        first.record_restore()
        [erased] = first.erase("chat").erased
    with Store(tmp_path / "store.db", key=KEY) as original:
        assert (texts(original, "chat"), anchor_problem(original)) == (["hello"], "")
    with Store(tmp_path / "second.db", key=KEY) as second:
        assert (second.sessions(), bool(second.status())) == ([], False)
        with pytest.raises(ConflictError, match="If that one was the live store"):
            second.record_restore()
        second.record_restore(**{"force": True} if was_live else {"keep": [erased.uid]})
        assert (len(second.sessions()), anchor_problem(second)) == (not was_live, "")


def test_a_backup_withholds_what_was_erased_since_and_still_verifies(tmp_path):
    with Store(tmp_path / "store.db", key=KEY) as store:
        for name in ("erased", "stays"):
            store.session(name).sync.add_items(said(name))
        store.copy_to(tmp_path / "fenced.db", backup=True)
    shutil.copy(tmp_path / "store.db", tmp_path / "plain.db")
    with Store(tmp_path / "store.db", key=KEY) as store:
        store.erase("erased")
    files = sorted((tmp_path / "store.db.anchor").glob("*/*"))
    for name in ("fenced.db", "plain.db"):
        with Store(tmp_path / name, key=KEY) as backup:
            assert backup.verify()
            assert [each.session_id for each in backup.sessions()] == ["stays"]
            assert [each.kind for each in backup.record_restore(detach=True).repeated] == ["erase"]
            backup.erase("stays")
            assert anchor_problem(backup) == ""
    assert sorted((tmp_path / "store.db.anchor").glob("*/*")) == files


def test_status_fails_on_a_backup_that_has_taken_the_live_stores_place(tmp_path):
    with Store(tmp_path / "store.db", key=KEY) as store:
        store.session("chat").sync.add_items(said("hello"))
        store.copy_to(tmp_path / "backup.db", backup=True)
    shutil.copy(tmp_path / "backup.db", tmp_path / "store.db")
    for name, is_ok in (("backup.db", True), ("store.db", False)):
        with Store(tmp_path / name, key=KEY) as store:
            assert store.status().ok == is_ok


def test_a_store_that_is_behind_cannot_be_moved_away_from_its_anchor(sqlite_site, tmp_path):
    sqlite_site.add("chat")
    backup = sqlite_site.back_up()
    sqlite_site.store.erase("chat")
    store = sqlite_site.restore(backup)
    for options in ({}, {"new_keys": True, "backup": True, "key": KEY}):
        with pytest.raises(TamperError, match="behind its anchor"):
            store.copy_to(tmp_path / "copy.db", **options)
    store.copy_to(tmp_path / "evidence.db", backup=True)
    with Store(tmp_path / "evidence.db", key=sqlite_site.place.key) as copy:
        assert copy.sessions() == []


def test_a_tenant_that_is_made_from_a_backup_leaves_its_original_alone(tmp_path):
    with Tenants(tmp_path, key=KEY) as tenants:
        tenants.create("acme").session("chat").sync.add_items(said("hello"))
        tenants["acme"].copy_to(tenants, tenant="trial", backup=True)
        tenants["trial"].record_restore()
        tenants["trial"].erase("chat")
        assert (anchor_problem(tenants["acme"]), anchor_problem(tenants["trial"])) == ("", "")
        assert texts(tenants["acme"], "chat") == ["hello"]


def test_a_destroyed_tenant_does_not_come_back_with_a_restore(tmp_path):
    def tenants():
        return Tenants(tmp_path / "tenants", key=KEY, anchor=tmp_path / "anchor")

    file = tmp_path / "tenants" / "turnlog_t_acme.db"
    with tenants() as all_of_them:
        for name in ("acme", "globex"):
            all_of_them.create(name).session("chat").sync.add_items(said(name))
    shutil.copy(file, tmp_path / "backup")
    away = (tmp_path / "anchor").rename(tmp_path / "away")
    with tenants() as all_of_them:
        with pytest.raises(UnavailableError, match="nothing was destroyed"):
            all_of_them.destroy("acme")
        away.rename(tmp_path / "anchor")
        all_of_them.destroy("acme")
    shutil.copy(tmp_path / "backup", file)
    with tenants() as all_of_them:
        with pytest.raises(TamperError, match="withheld"):
            texts(all_of_them["acme"], "chat")
        assert [each.kind for each in all_of_them["acme"].record_restore().repeated] == ["erase"]
        assert texts(all_of_them["globex"], "chat") == ["globex"]
        all_of_them.destroy("acme")
        assert all_of_them.create("acme").verify()
