import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import said
from support.sites import Site, anchor_findings, anchor_problem, texts
from turnlog import ConflictError, Store, TamperError, UnavailableError, generate_key
from turnlog.format import paging
from turnlog.proof.anchor import anchor, findings, shelves

KEY = generate_key()


def is_well(store):
    return (store.verify().problems, anchor_problem(store)) == ([], "")


def make(path, **options):
    with Store(path, key=KEY, **options) as store:
        store.session("chat").sync.add_items(said("hello"))


def test_an_act_that_a_crash_kept_from_the_anchor_gets_there_later(site, monkeypatch):
    site.add("chat")
    site.store.seal()
    backup = site.back_up()
    with monkeypatch.context() as patched:
        patched.setattr(anchor.StoreAnchor, "keep_up", lambda *_, **__: None)
        site.store.erase("chat")
        site.close()
    assert site.open().verify()
    assert anchor_findings(site.store)[0][0] == "note"  # It may be on its way.
    monkeypatch.setattr(findings, "_SECONDS_TO_ARRIVE", 0)
    assert "lacks an erasure" in anchor_problem(site.store)
    site.store.upkeep()
    assert is_well(site.store)
    with pytest.raises(TamperError, match="withheld"):
        texts(site.restore(backup), "chat")


def test_several_hosts_share_one_ledger(site):
    def work(host):
        store = site.place.open()
        for number in range(4):
            store.session(name := f"{host}-{number}").sync.add_items(said("hello"))
            store.erase(name)
            assert store.verify().problems == []

    with ThreadPoolExecutor(3) as hosts:
        list(hosts.map(work, range(3)))
    entries = site.entries()
    assert [each["number"] for each in entries] == list(range(1, len(entries) + 1))
    assert len([act for each in entries for act in each.get("acts", ())]) == 12
    assert is_well(site.store)


@pytest.mark.parametrize("new_keys", [False, True])
@pytest.mark.parametrize("is_named", [False, True])
def test_a_store_that_moves_takes_its_protection_along(tmp_path, new_keys, is_named):
    (old := tmp_path / "old").mkdir()
    make(old / "store.db", anchor=tmp_path / "anchor" if is_named else None)
    key, moved = generate_key() if new_keys else KEY, tmp_path / "moved.db"
    with Store(old / "store.db", key=KEY) as source:
        source.copy_to(moved, key=key, new_keys=new_keys)
        shutil.copy(moved, tmp_path / "backup")
        with Store(moved, key=key) as store:
            store.erase("chat")
            assert is_well(store)
        assert is_well(source)
        if not new_keys:
            with pytest.raises(TamperError, match="withheld"):
                texts(source, "chat")
    shutil.rmtree(old)
    with Store(moved, key=key) as store:
        assert is_well(store)
    shutil.copy(tmp_path / "backup", moved)
    with Store(moved, key=key) as store, pytest.raises(TamperError, match="withheld"):
        texts(store, "chat")


def test_a_move_between_the_two_databases_keeps_the_anchor(sqlite_site, postgres_place):
    sqlite_site.add("chat")
    sqlite_site.store.copy_to(postgres_place.url)
    moved = postgres_place.open(key=sqlite_site.place.key)
    moved.erase("chat")
    assert sqlite_site.entries()[-1]["acts"][0]["kind"] == "erase"
    assert is_well(moved)


def test_a_move_can_be_given_up(tmp_path):
    make(tmp_path / "store.db")
    with Store(tmp_path / "store.db", key=KEY) as source:
        source.copy_to(tmp_path / "moved.db")
        with Store(tmp_path / "moved.db", key=KEY) as moved:
            moved.erase("chat")
        (tmp_path / "moved.db").unlink()
        assert [each.kind for each in source.record_restore().repeated] == ["erase"]
        shutil.rmtree(tmp_path / "moved.db.anchor")
        assert is_well(source)


def test_a_source_that_is_made_live_again_leaves_the_moved_store_alone(sqlite_site, tmp_path):
    sqlite_site.add("chat")
    sqlite_site.store.hold("chat")
    sqlite_site.store.copy_to(tmp_path / "moved.db")
    sqlite_site.store.record_restore()
    sqlite_site.store.release("chat")
    sqlite_site.store.erase("chat")
    with Store(tmp_path / "moved.db", key=sqlite_site.place.key) as moved:
        assert (texts(moved, "chat"), is_well(moved)) == (["words of chat"], True)
    assert is_well(sqlite_site.store)


def test_a_rotation_changes_nothing(sqlite_site):
    sqlite_site.add("chat")
    sqlite_site.store.hold("chat")
    sqlite_site.open(key=[KEY, sqlite_site.place.key]).rotate_key()
    assert is_well(sqlite_site.open(key=KEY))


def test_a_file_that_is_deleted_and_made_anew_is_a_new_store(tmp_path):
    for _ in range(2):
        make(tmp_path / "store.db")
        with Store(tmp_path / "store.db", key=KEY) as store:
            assert is_well(store)
            store.erase("chat")
        (tmp_path / "store.db").unlink()


@pytest.mark.parametrize("how", ["rename the file", "rename the folder", "copy the folder"])
def test_a_store_can_be_renamed_or_carried_off_with_its_anchor(tmp_path, how):
    (old := tmp_path / "old").mkdir()
    make(old / "store.db")
    path = tmp_path / "new" / "store.db"
    if how == "rename the file":
        path = (old / "store.db").rename(old / "renamed.db")
    else:
        (shutil.copytree if how == "copy the folder" else shutil.move)(old, path.parent)
    shutil.copy(path, tmp_path / "backup")
    with Store(path, key=KEY) as store:
        store.erase("chat")
        assert is_well(store)
    shutil.copy(tmp_path / "backup", path)
    with Store(path, key=KEY) as store, pytest.raises(TamperError, match="withheld"):
        texts(store, "chat")
    if how == "copy the folder":
        with Store(old / "store.db", key=KEY) as original:
            assert (texts(original, "chat"), is_well(original)) == (["hello"], True)


def test_the_store_goes_on_while_the_anchor_is_away_and_then_catches_up(site, monkeypatch):
    monkeypatch.setattr(paging, "ROWS", 2)  # so that it takes several entries
    for name in "abcde":
        site.add(name)
    site.store.seal()
    backup, away = site.back_up(), site.anchor.rename(site.anchor.with_name("away"))
    for name in "abcde":
        assert site.open().erase(name).checkpoint
    assert "does not have this store's entries" in anchor_problem(site.store)
    assert "not checked" in site.store.verify().unchecked[0]
    away.rename(site.anchor)
    site.store.upkeep()
    assert is_well(site.store)
    assert len(site.restore(backup).record_restore().repeated) == 5


@pytest.mark.parametrize("which", [0, -1])
def test_an_altered_entry_is_reported_until_a_new_anchor_is_named(sqlite_site, tmp_path, which):
    for name in "abc":
        sqlite_site.add(name)
        sqlite_site.store.erase(name)
    path, data = list(sqlite_site.files().items())[which]
    path.write_bytes(data.replace(b'"erase"', b'"reopen"'))
    [problem] = sqlite_site.open().verify().problems
    assert f"{path.name} is gone or altered" in problem.what
    assert is_well(sqlite_site.open(anchor=tmp_path / "another"))


def test_a_store_goes_over_to_another_anchor_and_an_old_backup_learns_of_it(site, tmp_path):
    site.add("first")
    site.add("second")
    site.store.seal()
    backup = site.back_up()
    site.store.erase("first")
    site.open(anchor=tmp_path / "next").erase("second")
    assert is_well(site.open(anchor=None))
    assert [each.kind for each in site.store.admin_events()] == ["anchor"]
    with pytest.raises(ConflictError, match="went on with another anchor"):
        site.restore(backup, anchor=None).record_restore()
    assert len(site.open(anchor=tmp_path / "next").record_restore().repeated) == 2
    assert (site.open(anchor=None).sessions(), is_well(site.store)) == ([], True)


@pytest.mark.parametrize("other", ["empty", False])
def test_naming_another_anchor_does_not_undo_an_erasure(sqlite_site, tmp_path, other):
    sqlite_site.add("chat")
    sqlite_site.store.seal()
    backup = sqlite_site.back_up()
    sqlite_site.store.erase("chat")
    store = sqlite_site.restore(backup, anchor=other and tmp_path / other)
    with pytest.raises(TamperError, match="withheld"):
        texts(store, "chat")
    assert len(store.record_restore().repeated) == 1
    assert is_well(sqlite_site.open(anchor=None))


@pytest.mark.parametrize("detach", [False, True])
def test_a_new_anchor_does_not_stand_in_for_one_that_is_away_unless_forced(
    sqlite_site, tmp_path, detach
):
    sqlite_site.add("chat")
    sqlite_site.store.seal()
    sqlite_site.anchor.rename(sqlite_site.anchor.with_name("away"))
    store = sqlite_site.open(anchor=tmp_path / "new")
    assert "does not have this store's entries" in anchor_problem(store)
    with pytest.raises(UnavailableError, match="force=True"):
        store.record_restore(detach=detach)
    store.record_restore(detach=detach, force=True)
    assert is_well(sqlite_site.open(anchor=None))
    assert str(tmp_path / "new") in str(anchor_findings(sqlite_site.store))


def test_a_running_process_follows_a_change_of_anchor(sqlite_site, tmp_path):
    sqlite_site.add("chat")
    sqlite_site.store.hold("chat")
    sqlite_site.place.open(anchor=tmp_path / "next").close()
    files = sqlite_site.files()
    sqlite_site.store.release("chat")
    assert sqlite_site.files() == files
    assert str(tmp_path / "next") in str(anchor_findings(sqlite_site.place.open()))


def test_an_anchor_that_is_named_on_a_store_that_is_behind_is_remembered(site):
    site.add("chat")
    backup = site.back_up() | {"turnlog_state": []}  # as from before it had an anchor
    site.store.erase("chat")
    site.restore(backup)
    with pytest.raises(TamperError, match="withheld"):
        texts(site.open(anchor=None), "chat")


def test_status_clears_once_another_process_has_caught_the_anchor_up(sqlite_site):
    sqlite_site.add("chat")
    sqlite_site.store.seal()
    away = sqlite_site.anchor.rename(sqlite_site.anchor.with_name("away"))
    sqlite_site.store.erase("chat")
    away.rename(sqlite_site.anchor)
    assert anchor_problem(sqlite_site.store)
    sqlite_site.place.open().upkeep()
    assert is_well(sqlite_site.store)


def test_one_folder_may_have_another_path_on_each_host(sqlite_site, tmp_path):
    sqlite_site.add("chat")
    sqlite_site.store.seal()
    (tmp_path / "mounted").symlink_to(sqlite_site.anchor)
    other = sqlite_site.place.open(anchor=tmp_path / "mounted")
    other.hold("chat")
    sqlite_site.store.release("chat")
    assert (is_well(other), is_well(sqlite_site.store), other.admin_events()) == (True, True, [])


def test_checkpoints_go_hourly_at_close_and_with_each_act(sqlite_site, monkeypatch):
    def sizes():
        return [int(each["checkpoint"].split("\n")[1]) for each in sqlite_site.entries()]

    def write():
        sqlite_site.add("chat")
        sqlite_site.store.seal()

    write()
    write()
    assert sizes() == [1]
    with monkeypatch.context() as patched:
        patched.setattr(anchor, "CHECKPOINT_EVERY", 0)
        write()
    sqlite_site.store.hold("chat")
    write()
    assert sizes() == [1, 3, 4]
    sqlite_site.open().close()
    assert sizes() == [1, 3, 4, 5]


def test_opening_reads_as_little_however_many_entries_there_are(sqlite_site, monkeypatch):
    def reads():
        sqlite_site.close()
        asked.clear()
        sqlite_site.open()
        return len(asked)

    asked, get = [], shelves.Folder.get
    monkeypatch.setattr(shelves.Folder, "get", lambda *a: asked.append(a) or get(*a))
    sqlite_site.add("chat")
    sqlite_site.store.hold("chat")
    at_first = reads()
    for number in range(20):
        sqlite_site.store.hold("chat", str(number))
    assert reads() == at_first == 2


def test_the_default_anchor_is_beside_the_file_and_status_notes_the_shared_disk(tmp_path):
    make(tmp_path / "store.db")
    with Store(tmp_path / "store.db", key=KEY) as store:
        assert [level for level, _ in anchor_findings(store)] == ["ok", "note"]
        assert "shares the database's disk" in anchor_findings(store)[1][1]
    assert len(list((tmp_path / "store.db.anchor").glob("*/*.jsonl"))) == 1


def test_the_environment_names_an_anchor_and_the_store_remembers_it(place, tmp_path, monkeypatch):
    site = Site(place, tmp_path / "from the environment")
    monkeypatch.setenv("TURNLOG_ANCHOR", str(site.anchor))
    site.open(anchor=None)
    monkeypatch.delenv("TURNLOG_ANCHOR")
    site.open(anchor=None)
    site.add("chat")
    site.store.erase("chat")
    assert len(site.entries()) == 1
    assert b"environment" not in place.stored_bytes()


@pytest.mark.parametrize(
    "given", ["", " ", "s3:/bucket", "s3://", "https://example.com/a", 7, True]
)
def test_a_location_that_is_no_folder_or_bucket_is_refused(tmp_path, given):
    with pytest.raises((ValueError, TypeError), match="s3://"):
        Store(tmp_path / "store.db", key=KEY, anchor=given)
    assert list(tmp_path.iterdir()) == []
