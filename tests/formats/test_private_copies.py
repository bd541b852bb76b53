"""An old SQLite file that must not change is read through a private migrated copy."""

import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from support import eventually, python, require, said
from support.releases import RefusedError
from support.shell import run
from turnlog import ErasedError, FormatError, ReadOnlyError, Store, Tenants, verify_log
from turnlog.format.versions import STORE_FORMAT


def files(place):
    return {path.name: path.read_bytes() for path in Path(place.path).parent.glob("*.db*")}


@pytest.fixture
def backup(running, new_place):
    """A backup that release 2 made with `copy_to`."""
    source, place = new_place("sqlite"), new_place("sqlite")
    old, place.key = running(2, source), source.key
    old(f"store.copy_to({place.url!r}, backup=True)")
    old.close_stores()
    return place


def test_reading_a_sample_leaves_its_bytes_as_they_were(frozen, sample, tmp_path):
    place = frozen(sample)
    before, copy = files(place), tmp_path / "copy.sqlite"
    for database, read_only in ((place.url, True), (f"file:{place.path}?mode=ro", False)):
        options = {"key": place.key, "checkpoint": place.checkpoint, "read_only": read_only}
        with Store(database, **options) as store:
            chat = store.session("chat", purpose="audit").sync
            with ThreadPoolExecutor(4) as pool:
                firsts = pool.map(lambda _, chat=chat: chat.get_items()[:1], range(8))
                assert list(firsts) == [said("summary")] * 8
            assert (store.format, store.verify().problems) == (place.format, [])
            assert store.audit(kind="redact")
            for write in (chat.pop_item, store.upgrade, store.record_restore, store.scrub):
                with pytest.raises(ReadOnlyError):
                    write()
            if read_only:
                store.copy_to(copy, backup=True)
    assert verify_log(place.url, checkpoint=place.checkpoint, verifier_key=place.verifier_key)
    with Store(copy, key=place.key, checkpoint=place.checkpoint) as store:
        assert (store.format, store.verify().problems) == (STORE_FORMAT, [])
    # SQLite leaves these two beside any file that it has opened with mode=ro.
    assert {n: b for n, b in files(place).items() if n[-4:] not in ("-wal", "-shm")} == before


def test_a_file_that_its_user_cannot_write_is_read(frozen):
    code = """if True:
        import os, shutil, sys, tempfile, turnlog
        turnlog.Store(":memory:", key=sys.argv[2]).verify()  # Imports come before the rights go.
        with tempfile.TemporaryDirectory() as folder:
            path = shutil.copy(sys.argv[1], folder)
            os.chmod(path, 0o444), os.chmod(folder, 0o555)
            if not (child := os.fork()):
                if os.getuid() == 0:
                    os.setuid(65534)
                with turnlog.Store(path, key=sys.argv[2]) as store:
                    print(store.format, store.verify().ok, flush=True)
                os._exit(0)
            os.waitpid(child, 0)
            with open(path, "rb") as read, open(sys.argv[1], "rb") as original:
                print(len(os.listdir(folder)), read.read() == original.read())
    """
    place = frozen("1")
    assert python(code, place.path, place.key).split() == ["1", "True", "1", "True"]


def test_reading_commands_change_nothing_and_say_so(frozen, monkeypatch, tmp_path):
    place = frozen("2")
    monkeypatch.setenv("TURNLOG_KEY", place.key)
    monkeypatch.setenv("TURNLOG_DB", place.url)
    (tmp_path / "out").mkdir()
    before = files(place)
    for command in (
        *("ls", "show chat", "log chat", "diff chat 1", "grep card", "blame card", "runs resumed"),
        *("audit", "admin-log", "feed", "erasures customer-8", "holds", "retention", "verify"),
        *("verifier-key", "export chat", "redact early store --dry-run"),
        f"export chat --format evidence -o {tmp_path}/out/case.jsonl",
        f"copy {tmp_path}/out/backup.db --backup",
    ):
        assert "private copy and records nothing" in run(command, stream="stderr"), command
        assert files(place) == before, command
    assert "was migrated" in run("seal", stream="stderr")
    assert place.sql("SELECT format FROM turnlog_store") == [(STORE_FORMAT,)]


def test_a_destroying_command_migrates_only_once_it_is_confirmed(frozen, monkeypatch):
    place = frozen("2")
    monkeypatch.setenv("TURNLOG_KEY", place.key)
    monkeypatch.setenv("TURNLOG_DB", place.url)
    before = files(place)
    run("redact early store", 2)
    run("erase nobody --reason request", 1)
    assert "Go on?" in run("redact early store --reason request", 1, input="n\n")
    assert files(place) == before
    assert "Redacted" in run("redact early store --reason request", input="y\n")
    assert place.sql("SELECT format FROM turnlog_store") == [(STORE_FORMAT,)]
    assert list(place.open().search("store", session_id="early")) == []


def test_an_old_backup_changes_only_when_it_is_made_the_live_store(backup):
    before = files(backup)
    store = backup.open()
    chat = store.session("chat").sync
    assert (store.format, chat.count(), store.verify().problems) == (2, 60, [])
    for write in (chat.pop_item, store.seal, store.upgrade):
        with pytest.raises(ReadOnlyError, match="is a backup"):
            write()
    assert files(backup) == before
    checkpoint = store.record_restore(actor="operator")
    chat.add_items(said("live"))
    assert [event.kind for event in store.admin_events()][-2:] == ["restore", "upgrade"]
    assert backup.open().session("chat").sync.count() == 61
    assert (store.format, store.verify(checkpoint=checkpoint).problems) == (STORE_FORMAT, [])


def test_a_store_that_has_moved_is_not_restored_under_a_running_release_2(running, new_place):
    place = new_place("sqlite")
    old = running(2, place)
    old(f"store.copy_to({new_place('sqlite').url!r}); chat.count()")
    store = place.open(timeout=0.2)
    with pytest.raises(FormatError, match="has the file open"):
        store.record_restore()
    assert (store.format, store.session("chat").sync.count(), old("chat.count()")) == (2, 60, 60)
    old.close_stores()
    assert store.verify(checkpoint=store.record_restore())


def test_an_old_backup_on_postgres_is_upgraded_and_stays_a_backup(running, new_place):
    source, place = new_place("sqlite"), new_place("postgres")
    running(2, source)(f"store.copy_to({place.url!r}, backup=True)")
    store, events = place.open(key=source.key, anchor=False), place.dump()["turnlog_events"]
    assert store.upgrade().old_format == 2
    with pytest.raises(ReadOnlyError, match="is a backup"):
        store.session("chat").sync.pop_item()
    assert place.dump()["turnlog_events"] == events
    assert store.verify(checkpoint=store.record_restore())


def test_a_tenant_that_release_2_fenced_can_be_destroyed(running, sqlite_place, tmp_path):
    old, folder = running(2, sqlite_place), tmp_path / "tenants"
    old(f"store.copy_to({str(folder)!r}, tenant='backup', backup=True)")
    with pytest.raises(RefusedError, match="ZeroDivisionError"):
        old(f"store.copy_to({str(folder)!r}, tenant='unfinished', progress=lambda *_: 1 / 0)")
    with Tenants(folder, key=sqlite_place.key) as tenants:
        for name in ("backup", "unfinished"):
            assert tenants.destroy(name).statement
    assert list(folder.iterdir()) == []


def test_a_reader_follows_an_old_store_that_is_still_in_use(running, sqlite_place):
    def is_erased():
        with suppress(ErasedError):
            return not chat.get_items()
        return True

    old = running(2, sqlite_place)
    chat = sqlite_place.open(read_only=True).session("chat").sync
    assert len(chat.get_items()) == 60
    old("store.erase('chat')")
    eventually(is_erased)
    old.close_stores()
    assert sqlite_place.open().format == STORE_FORMAT  # The reader is not in the way.


def test_the_copy_is_private_nameless_and_not_held_in_memory(frozen, tmp_path):
    code = """if True:
        import resource, sys, turnlog
        peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        store = turnlog.Store(sys.argv[1], key=sys.argv[2], read_only=True)
        before = peak()
        print(store.verify().ok, peak() - before, flush=True)
        input()
    """
    require(sys.platform == "linux", "needs /proc")
    place, folder = frozen("2"), tmp_path / "temporary"
    folder.mkdir()
    place.script("CREATE TABLE padding (n);" + "INSERT INTO padding VALUES (zeroblob(1e6));" * 60)
    command = [sys.executable, "-c", code, place.url, place.key]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(folder)}, **options) as child:
        try:
            is_sound, grown = child.stdout.readline().split()
            opened = Path(f"/proc/{child.pid}/fd").iterdir()
            copies = [each.stat() for each in opened if str(folder) in os.readlink(each)]
        finally:
            child.kill()
    assert (is_sound, int(grown) < 25) == ("True", True)
    assert max(copy.st_size for copy in copies) > 50e6
    assert {(stat.S_IMODE(copy.st_mode), copy.st_nlink) for copy in copies} == {(0o600, 0)}
    assert list(folder.iterdir()) == []
