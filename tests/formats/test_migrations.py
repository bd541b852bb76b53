import asyncio
import io
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import psycopg
import pytest
from click.testing import CliRunner

from support import rounds, said
from support.locks import locks_held, writes_held_up
from support.release_1 import RefusedError
from turnlog import UnavailableError, Upgrade, schema_sql, verify_bundle, verify_log
from turnlog.cli.main import main
from turnlog.storage import locks

OLD_CALLS = [
    "chat.add_items([{}])",
    "store.session('new').sync.add_items([{}])",
    "chat.redact('4111')",
    "store.seal()",
    "store.rotate_key()",
    "store.erase('chat')",
    "store.erase_subject('s')",
    "store.expire(timedelta(0))",
    "store.hold('chat')",
    "store.rebuild()",
    "store.record_restore()",
    "opened()",
]


def run_as_a_dba(place):
    if place.is_sqlite:
        with closing(sqlite3.connect(place.path)) as connection:
            connection.executescript(schema_sql("sqlite", upgrade=True))
    else:
        with psycopg.connect(place.url, autocommit=True) as connection:
            connection.execute(schema_sql(upgrade=True))


@pytest.mark.parametrize("by", ["method", "dba"])
def test_afterwards_a_running_process_of_release_1_changes_nothing(place, old, by):
    place.open().upgrade() if by == "method" else run_as_a_dba(place)
    before = place.dump()
    for call in OLD_CALLS:
        with pytest.raises(RefusedError, match=r"format 2"):
            old(call)
        assert place.dump() == before, call
    store = place.open()
    store.session("chat").sync.add_items(said("new"))
    store.rotate_key()
    store.rebuild()
    assert store.erase("chat").checkpoint
    assert (store.format, store.verify().problems) == (2, [])


def test_no_event_is_rewritten_and_old_proof_stays_valid(place, old, tmp_path):
    old(f"store.export_evidence('chat', {str(tmp_path / 'old.jsonl')!r})")
    checkpoint, events, store = old("store.seal()"), place.dump()["turnlog_events"], place.open()
    assert store.upgrade(actor="operator") == Upgrade(old_format=1, new_format=2)
    assert store.upgrade() == Upgrade(old_format=2, new_format=2)
    assert [row for row in place.dump()["turnlog_events"] if row["kind"] != "upgrade"] == events
    act = store.admin_events()[-1]
    assert (act.kind, act.actor, act.details) == ("upgrade", "operator", {"from": 1, "to": 2})
    chat = store.session("chat").sync
    chat.add_items(said("new"))
    chat.redact("4111")
    assert chat.get_items(at=1) == said("card [redacted]") * 60
    store.export_evidence("chat", bundle := io.BytesIO())
    assert store.verify(checkpoint=checkpoint).problems == []
    assert verify_log(place.url, checkpoint=checkpoint, verifier_key=store.verifier_key)
    for file in (tmp_path / "old.jsonl", io.BytesIO(bundle.getvalue())):
        assert verify_bundle(file, store.verifier_key)


def test_release_1_never_serves_from_its_cache_what_was_redacted_after_the_upgrade(place, old):
    assert "4111" in str(old("chat.get_items()"))
    store = place.open()
    store.upgrade()
    store.session("chat").sync.redact("4111")
    with pytest.raises(RefusedError):
        old("chat.get_items()")


async def test_this_codes_writers_go_on_through_an_upgrade(place, old):
    sessions = [place.open().session("chat") for _ in range(2)]

    async def write(session):
        for number in range(40):
            await session.add_items(said(number))

    await asyncio.gather(*map(write, sessions), asyncio.to_thread(place.open().upgrade))
    await write(sessions[0])
    assert await sessions[1].count() == 60 + 120
    assert place.open().verify().problems == []


def test_a_kill_at_any_statement_leaves_one_format_or_the_other(place, old):
    code = """if True:
        import os, sys, turnlog
        from turnlog.log import upgrade
        statements, nth = upgrade.upgrade_statements, int(sys.argv[3])

        def until_killed(dialect):
            yield from statements(dialect)[:nth]
            os.kill(os.getpid(), 9)

        upgrade.upgrade_statements = until_killed
        turnlog.Store(sys.argv[1], key=sys.argv[2]).upgrade()
    """
    for nth in rounds([2, 99], range(1, 12)):
        command = [sys.executable, "-c", code, place.url, place.key, str(nth)]
        assert subprocess.run(command, env=os.environ).returncode == -signal.SIGKILL
        old("opened().session('chat').sync.add_items([{}])")
    assert place.open().upgrade().old_format == 1
    assert place.open().verify().problems == []


def test_the_command_upgrades_once(place, old):
    def upgrade():
        environment = {"TURNLOG_DB": place.url, "TURNLOG_KEY": place.key}
        return CliRunner().invoke(main, ["upgrade"], env=environment).output

    assert "from format 1 to format 2" in upgrade()
    assert "already in format 2" in upgrade()


def test_stores_in_different_schemas_share_no_lock(new_place):
    first, second = (new_place("postgres").open(timeout=0.2) for _ in range(2))
    second.session("chat").sync.add_items(said("a"))
    with locks_held(first, second._backend.ref("chat").lookup, locks.SEAL):
        second.session("chat").sync.add_items(said("b"))
        assert second.seal()


def test_a_store_that_was_open_through_an_upgrade_waits_for_the_new_locks(place, old):
    earlier, upgrading = place.open(timeout=0.1), place.open()
    upgrading.upgrade()
    with writes_held_up(place.open()), pytest.raises(UnavailableError):
        earlier.session("chat").sync.pop_item()
