import psycopg
import pytest
from click.testing import CliRunner

import throwaway_postgres
from support import eventually, said
from turnlog import Store, TamperError, UnavailableError, generate_key, verify_log
from turnlog.cli.main import main

LAGS = "standby that has not caught up"


def value(server, sql):
    with psycopg.connect(server.url, autocommit=True) as connection:
        return connection.execute(sql).fetchone()[0]


def wait_until(server, sql):
    eventually(lambda: value(server, sql), sql)


def pause(standby):
    value(standby, "SELECT pg_wal_replay_pause()")
    wait_until(standby, "SELECT pg_get_wal_replay_pause_state() = 'paused'")


def catch_up(standby, primary):
    position = value(primary, "SELECT pg_current_wal_flush_lsn()::text")
    value(standby, "SELECT pg_wal_replay_resume()")
    wait_until(standby, f"SELECT pg_last_wal_replay_lsn() >= '{position}'")


def test_a_lagging_standby_is_not_called_a_rollback(cluster, tmp_path):
    key = generate_key()
    with throwaway_postgres.cluster(durable=False, standby_of=cluster) as standby:
        pause(standby)
        with Store(cluster.url, key=key) as store:

            def write_and_seal():
                store.session("chat").sync.add_items(said("a"))
                return store.seal()

            def audit(checkpoint):
                return verify_log(standby.url, checkpoint=checkpoint, verifier_key=public)

            public, first = store.verifier_key, write_and_seal()
            [problem] = audit(first).problems  # Not even the tables have arrived.
            assert LAGS in problem.what
            catch_up(standby, cluster)
            pause(standby)
            second = write_and_seal()

            with Store(standby.url, key=key, checkpoint=first) as replica:
                assert replica.verify()
                for report in (replica.verify(checkpoint=second), audit(second)):
                    assert not report
                    assert [LAGS in problem.what for problem in report.problems] == [True]
            with pytest.raises(UnavailableError, match=LAGS):
                Store(standby.url, key=key, checkpoint=second)
            (tmp_path / "checkpoint").write_text(second, "utf-8")
            line = ["verify", "--db", standby.url, "--checkpoint", str(tmp_path / "checkpoint")]
            result = CliRunner().invoke(main, line, env={"TURNLOG_KEY": key})
            assert (result.exit_code, LAGS in result.output) == (3, True)

            catch_up(standby, cluster)
            assert audit(second)
            standby.run("pg_ctl", "promote", "--wait")
            with pytest.raises(TamperError, match="cut short"):
                Store(standby.url, key=key, checkpoint=write_and_seal())
