"""Databases that are read-only, copied, shared with other programs or in other encodings."""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner
from sqlalchemy import Pool, event, make_url

import throwaway_postgres
from support import python, said
from turnlog import Store, UnavailableError, generate_key, verify_log
from turnlog.cli.main import main


def files(folder):
    """The -shm file is only an index of the WAL, which every reader updates."""
    return {each.name: each.read_bytes() for each in folder.iterdir() if "-shm" not in each.name}


def back_up(path, copy, how):
    with closing(sqlite3.connect(path)) as source:
        if how == "vacuum":
            source.execute("VACUUM INTO ?", [str(copy)])
        elif how == "backup":
            with closing(sqlite3.connect(copy)) as target:
                source.backup(target)
        else:  # in another process, as closing the file here would unlock it
            for suffix in ("", "-wal"):
                code = "import shutil, sys; shutil.copy(*sys.argv[1:])"
                python(code, f"{path}{suffix}", f"{copy}{suffix}")


@pytest.mark.parametrize("how", ["vacuum", "backup", "files"])
def test_verifying_a_backup_changes_no_file(sqlite_place, tmp_path_factory, how):
    store, folder = sqlite_place.open(), tmp_path_factory.mktemp("backups")
    store.session("chat").sync.add_items(said("a"))
    checkpoint, copy = store.seal(), folder / "copy.db"
    back_up(sqlite_place.path, copy, how)
    before = files(folder)
    assert verify_log(copy, checkpoint=checkpoint, verifier_key=store.verifier_key).events == 1
    result = CliRunner().invoke(
        main, ["verify", "--db", copy], env={"TURNLOG_KEY": sqlite_place.key}
    )
    assert "OK: 1 event" in result.output
    if how != "files":
        with Store(copy, key=sqlite_place.key) as opened:
            assert opened.verify().events == 1
    assert files(folder) == before


@pytest.mark.parametrize("how", ["vacuum", "backup"])
def test_a_backup_in_a_read_only_folder_verifies(sqlite_place, how):
    code = """if True:
        import os, sys, turnlog
        turnlog.Store(":memory:", key=sys.argv[2]).verify()
        if os.geteuid() == 0:  # Root may write to anything.
            os.setuid(65534)
        with turnlog.Store(sys.argv[1], key=sys.argv[2]) as store:
            print(store.verify().ok, store.session("chat").sync.count())
    """
    sqlite_place.open().session("chat").sync.add_items(said("a"))
    folder = Path(tempfile.mkdtemp())
    try:
        back_up(sqlite_place.path, folder / "copy.db", how)
        (folder / "copy.db").chmod(0o666)
        folder.chmod(0o555)
        assert python(code, folder / "copy.db", sqlite_place.key) == "True 1\n"
    finally:
        folder.chmod(0o700)
        shutil.rmtree(folder)


def test_the_wal_shrinks_after_a_long_read(sqlite_place):
    session = sqlite_place.open().session("chat").sync
    with closing(sqlite3.connect(sqlite_place.path)) as reader:
        reader.executescript("BEGIN; SELECT * FROM turnlog_store")
        session.add_items(said("x" * 2**20) * 30)
    assert os.path.getsize(f"{sqlite_place.path}-wal") > 30 * 2**20
    for _ in range(2):
        session.add_items(said("a"))
    assert os.path.getsize(f"{sqlite_place.path}-wal") <= 20 * 2**20


def test_a_scrub_beside_a_lasting_reader_says_why_it_cannot_finish(sqlite_place):
    store = sqlite_place.open(timeout=0.1)
    store.session("chat").sync.add_items(said("a"))
    with closing(sqlite3.connect(sqlite_place.path)) as reader:
        reader.executescript("BEGIN; SELECT * FROM turnlog_store")
        with pytest.raises(UnavailableError, match=r"read transaction open.*Litestream"):
            store.scrub()
    assert store.admin_events() == []
    assert store.scrub()


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1", "EUC_JP"])
def test_a_postgres_database_in_any_encoding_works(postgres_server, encoding):
    options = f"ENCODING '{encoding}' TEMPLATE template0 LOCALE 'C'"
    with throwaway_postgres.database(postgres_server, options) as text:
        url = make_url(text)
        with Store(url, key=generate_key()) as store:
            store.session("ча́т").sync.add_items(said("é 日本 🙂"))
            assert store.session("ча́т").sync.get_items() == said("é 日本 🙂")
            checkpoint = store.seal()
            assert store.seal() == checkpoint
            assert verify_log(url, checkpoint=checkpoint, verifier_key=store.verifier_key)


def test_a_write_to_a_read_only_server_tries_one_new_connection(postgres_place):
    postgres_place.open().close()
    postgres_place.url += "+-cdefault_transaction_read_only%3Don"
    session, opened = postgres_place.open().session("chat").sync, []

    def count(*_):
        opened.append(True)

    event.listen(Pool, "connect", count)
    try:
        with pytest.raises(UnavailableError, match="read-only"):
            session.add_items(said("a"))
    finally:
        event.remove(Pool, "connect", count)
    assert len(opened) == 1


async def test_an_integer_id_and_close_work_as_in_sqlite_session(store):
    session = store.session(5551234)
    await session.add_items(said("a"))
    session.close()
    assert (session.session_id, await store.session("5551234").count()) == ("5551234", 1)
    assert [match.id for match in store.search("a", session_id=5551234)] == [0]
    assert store.erase(5551234).erased
    with pytest.raises(TypeError, match="not bool"):
        store.session(True)
