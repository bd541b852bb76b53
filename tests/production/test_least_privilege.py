import asyncio
import io
import os
import shutil
import socket
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager
from datetime import timedelta

import psycopg
import pytest
from click.testing import CliRunner

from support import releases, require, said
from throwaway_postgres import free_port, unprivileged
from turnlog import FormatError, Store, Tenants, UnavailableError, generate_key, schema_sql
from turnlog.cli.main import main


@contextmanager
def pgbouncer(cluster):
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    require(program, "needs the `pgbouncer` program")
    port, folder = free_port(), cluster.folder
    (folder / "users").write_text('"app" "password"\n')
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\npostgres = host=127.0.0.1 port={cluster.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = scram-sha-256\nauth_file = users\n"
        "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
    )
    user = unprivileged(*folder.iterdir())
    with subprocess.Popen([program, "-q", "pgbouncer.ini"], cwd=folder, **user) as process:
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.02)
            yield f"postgresql://app:password@127.0.0.1:{port}/postgres"
        finally:
            process.kill()


async def test_everything_works_through_pgbouncer_in_a_schema_with_only_the_grants(cluster):
    sql = CliRunner().invoke(main, ["schema", "--schema", "chat log", "--role", "app"]).stdout
    with psycopg.connect(cluster.url, autocommit=True) as dba:
        dba.execute("CREATE ROLE app LOGIN PASSWORD 'password'")
        dba.execute('ALTER ROLE app SET search_path = "chat log"')
        dba.execute(sql)
    with pgbouncer(cluster) as url, Store(url, key=generate_key(), create=False) as store:
        sessions = [store.session(str(number), subject=str(number % 2)) for number in range(12)]
        for size in (1, 2, 40) * 4:
            await asyncio.gather(*(each.add_items(said(*["text"] * size)) for each in sessions))
            await asyncio.gather(*(each.pop_item() for each in sessions))
        assert await asyncio.gather(*(each.count() for each in sessions)) == [160] * 12
        await sessions[0].redact("text")
        await sessions[0].describe(subject="other")
        await sessions[1].fork("copy", at=3)
        checkpoint = store.hold("2")
        store.set_retention(timedelta(0))
        store.erase_subject("1")
        store.reopen("1")
        store.rotate_key()
        store.rebuild()
        store.export_evidence("0", io.BytesIO())
        assert len(store.expire(timedelta(0)).erased) == 5
        assert store.feed()
        assert store.verify(checkpoint=checkpoint)
        with pytest.raises(UnavailableError, match="owner"):
            store.scrub()
        with psycopg.connect(url, autocommit=True) as app:
            for sql in (
                "DELETE FROM turnlog_events",
                "CREATE TABLE more ()",
                "DROP TABLE turnlog_leaves",
            ):
                with pytest.raises(psycopg.errors.InsufficientPrivilege):
                    app.execute(sql)


@pytest.mark.parametrize("number", [1, 2])
def test_a_dba_migrates_for_a_role_that_cannot_and_its_grants_still_serve(
    cluster, tmp_path, number
):
    with (
        releases.running(number, tmp_path) as old,
        psycopg.connect(cluster.url, autocommit=True) as dba,
    ):
        dba.execute("CREATE ROLE app LOGIN PASSWORD 'password'")
        dba.execute("ALTER ROLE app SET search_path = chats")
        dba.execute(old("turnlog.schema_sql(schema='chats', role='app')"))
        with (
            pgbouncer(cluster) as url,
            Store(url, key=generate_key(), create=False, anchor=tmp_path / "anchor") as store,
        ):
            chat = store.session("chat", actor="ann").sync
            with pytest.raises(FormatError, match="turnlog schema --upgrade"):
                chat.add_items(said("a"))
            with pytest.raises(UnavailableError, match=r"owner.*turnlog schema --upgrade"):
                store.upgrade()
            dba.execute(schema_sql(schema="chats", upgrade=True))
            chat.add_items(said("a"))
            store.seal()
            assert [event.kind for event in store.audit(actor="ann")] == ["add"]
            store.erase("chat")
            store.rebuild()
            store.copy_to(tmp_path / "moved.db")
            assert store.verify(checkpoint=store.record_restore())


def test_a_role_that_owns_its_tables_owns_those_that_a_dba_adds(cluster, tmp_path):
    key = generate_key()
    with releases.running(1, tmp_path) as old, psycopg.connect(cluster.url, autocommit=True) as dba:
        dba.execute("CREATE ROLE app LOGIN PASSWORD 'password'")
        dba.execute("CREATE SCHEMA app AUTHORIZATION app")
        with pgbouncer(cluster) as url:
            old(f"turnlog.Store({url!r}, key={key!r}).close()")
            dba.execute(schema_sql(schema="app", upgrade=True))
            with Store(url, key=key) as store:
                store.session("chat").sync.add_items(said("a"))
                store.erase("chat")
                assert store.scrub()


def test_the_sql_for_sqlite_makes_a_store_too(tmp_path):
    with closing(sqlite3.connect(tmp_path / "chats.db")) as connection:
        connection.executescript(schema_sql("sqlite"))
    key = generate_key()
    for count in (1, 2):
        with Store(tmp_path / "chats.db", key=key, create=False) as store:
            store.session("chat").sync.add_items(said("a"))
            assert store.verify().events == count


async def test_tenants_work_through_pgbouncer_and_need_only_the_right_to_create(cluster, tmp_path):
    key = generate_key()
    with psycopg.connect(cluster.url, autocommit=True) as dba:
        dba.execute("CREATE ROLE app LOGIN PASSWORD 'password'")
        with pgbouncer(cluster) as url, Tenants(url, key=key) as tenants:
            with pytest.raises(UnavailableError, match="permission denied"):
                tenants.create("a")
            dba.execute("GRANT CREATE ON DATABASE postgres TO app")
            chats = {name: tenants.create(name).session("chat") for name in "abcdef"}
            for size in (1, 40):
                await asyncio.gather(*(c.add_items(said(*[n] * size)) for n, c in chats.items()))
            for name, chat in chats.items():
                assert await chat.get_items() == said(*[name] * 41)
            tenants["a"].copy_to(tenants, tenant="copy", new_keys=True)
            assert tenants.destroy("a").sessions == len(tenants["copy"].sessions()) == 1
