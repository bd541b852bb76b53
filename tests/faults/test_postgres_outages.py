import resource
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count, product

import psycopg
import pytest
from sqlalchemy import create_engine, make_url

import throwaway_postgres
from support import eventually, rounds, said
from support.proxy import proxy_to
from turnlog import Store, TamperError, Tenants, UnavailableError, generate_key
from turnlog.storage.urls import postgres_url, to_url


@pytest.mark.parametrize(
    ("marker", "when"),
    [(b"BEGIN", "unanswered"), (b"new-row", "sent")]
    + [(b"COMMIT\0", when) for when in ("unsent", "sent", "unanswered", "late")],
)
def test_a_cut_connection_neither_loses_nor_repeats_a_write(postgres_place, marker, when):
    url = make_url(postgres_place.url)
    with proxy_to(url.host, url.port or 5432) as proxy:
        through = url.set(host="127.0.0.1", port=proxy.server_address[1])
        with Store(
            through.update_query_dict({"sslmode": "disable"}), key=postgres_place.key
        ) as store:
            proxy.when = when

            def cut(call, kind):
                proxy.marker = kind if marker == b"new-row" else marker
                return call()

            for number in range(times := rounds(2, 50)):
                session = store.session(str(number)).sync
                cut(lambda: session.add_items(said("a", "b", "c")), b"add")  # noqa: B023
                assert cut(session.pop_item, b"pop") == said("c")[0]
                assert (session.get_items(), session.version()) == (said("a", "b"), 2)
                checkpoint = cut(store.seal, b"turnlog/")
            assert proxy.cuts == 3 * times
            assert store.verify(checkpoint=checkpoint).events == len(store.feed()) == 2 * times
            assert store.verify(checkpoint=checkpoint)


@contextmanager
def writers(store):
    """Yields a function that waits until each of them has written again."""
    stop, acknowledged = threading.Event(), {name: [] for name in "abc"}

    def write(name):
        for number in count():
            try:
                store.session(name).sync.add_items(said(number, number))
                acknowledged[name].append(number)
            except UnavailableError as error:
                if "not known" in str(error):
                    raise
            if stop.wait(0.002):
                return

    def wait_for_writes():
        goals = {name: len(numbers) + 5 for name, numbers in acknowledged.items()}
        deadline = time.monotonic() + 60
        while any(len(acknowledged[name]) < goal for name, goal in goals.items()):
            assert time.monotonic() < deadline
            time.sleep(0.01)

    with ThreadPoolExecutor(3) as pool:
        running = [pool.submit(write, name) for name in acknowledged]
        try:
            wait_for_writes()
            yield wait_for_writes
        finally:
            stop.set()
    assert [each.exception() for each in running] == [None] * 3
    for name, numbers in acknowledged.items():
        assert store.session(name).sync.get_items() == said(*sorted(numbers * 2))
    assert store.verify()
    print(f"{sum(map(len, acknowledged.values()))} acknowledged writes")


def test_a_server_that_crashes_and_restarts(cluster):
    with Store(cluster.url, key=generate_key()) as store, writers(store) as wait_for_writes:
        for _ in range(rounds(1, 20)):
            cluster.crash()
            cluster.start()
            wait_for_writes()


def test_a_server_that_runs_out_of_room(cluster):
    cluster.crash()
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (17 * 2**20, usual[1]))  # just over a WAL segment
    try:
        cluster.start()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    with Store(cluster.url, key=generate_key(), cache_bytes=0) as store:
        session, acknowledged, refusals = store.session("chat").sync, [], []
        for number in range(24):
            items = said(number, "x" * 2**20, number)
            try:
                session.add_items(items)
                acknowledged += items
            except UnavailableError as error:
                refusals.append(str(error))
        assert acknowledged
        assert refusals
        assert all("could not extend file" in refusal for refusal in refusals)
        assert session.get_items() == acknowledged
        cluster.crash()
        cluster.start()
        session.add_items(items)
        assert session.get_items() == acknowledged + items
        assert store.verify()


@pytest.mark.parametrize("attempt", range(rounds(1, 5)))
def test_a_synchronous_standby_takes_over(cluster, attempt):
    with throwaway_postgres.cluster(durable=False, standby_of=cluster) as standby:
        with psycopg.connect(cluster.url, autocommit=True) as connection:
            connection.execute("ALTER SYSTEM SET synchronous_standby_names = '*'")
            connection.execute("SELECT pg_reload_conf()")
            while not connection.execute(
                "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"
            ).fetchall():
                time.sleep(0.02)
        # The standby comes first, so the store has to look for the server that can write.
        url = standby.url.removesuffix("/postgres") + f",127.0.0.1:{cluster.port}/postgres"
        with Store(url, key=generate_key()) as store, writers(store) as wait_for_writes:
            checkpoint = store.seal()
            cluster.crash()
            standby.run("pg_ctl", "promote", "--wait")
            wait_for_writes()
            assert store.verify(checkpoint=checkpoint)


def test_a_failover_that_loses_erasures_brings_no_tenants_session_back(cluster, tmp_path):
    names, key = ["acme", "globex"], generate_key()
    options = {"key": key, "anchor": tmp_path / "anchor", "upkeep": False}
    with throwaway_postgres.cluster(durable=False, standby_of=cluster) as standby:
        url = standby.url.removesuffix("/postgres") + f",127.0.0.1:{cluster.port}/postgres"
        # This Engine replaces a dead connection by itself.
        engine = create_engine(postgres_url(to_url(url), 30), pool_pre_ping=True)
        with Tenants(url, **options) as tenants, Tenants(engine, **options) as pinging:
            for name, chat in product(names, ["erased", "stays"]):
                store = tenants[name] if name in tenants else tenants.create(name)
                store.session(chat).sync.add_items(said(chat))
                assert pinging[name].session(chat).sync.count() == 1
            eventually(lambda: _sessions_on(standby, names[-1]) == 2)
            standby.run("pg_ctl", "promote", "--wait")  # It hears of nothing more.
            with Tenants(cluster.url, key=key) as another_host:
                for name in names:
                    another_host[name].erase("erased")
            cluster.crash()
            for running, name in product([tenants, pinging], names):
                with pytest.raises(TamperError, match="withheld"):
                    running[name].session("erased").sync.get_items()
                assert running[name].session("stays").sync.get_items() == said("stays")
            with Store(standby.url, key=key, tenant="acme") as operator:
                assert [each.kind for each in operator.record_restore().repeated] == ["erase"]
            assert tenants["acme"].hold("stays")
            assert tenants["acme"].verify()
        engine.dispose()


def _sessions_on(server, tenant):
    count = f"SELECT count(*) FROM turnlog_t_{tenant}.turnlog_sessions"
    with psycopg.connect(server.url) as connection, suppress(psycopg.errors.UndefinedTable):
        return connection.execute(count).fetchone()[0]
