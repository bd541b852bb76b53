"""Turnlog against the Agents SDK's own sessions, at equal durability."""

import asyncio
import os
import sqlite3
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from agents import SQLiteSession
from agents.extensions.memory import EncryptedSession, SQLAlchemySession
from sqlalchemy import make_url
from sqlalchemy.ext.asyncio import create_async_engine

import throwaway_postgres
from bench import chart
from bench.corpus import Talks, endless
from bench.measure import Trial, interleaved, microseconds, print_table
from turnlog import Store, generate_key

Times = dict[str, dict[str, float]]  # by workload, then by contender
Opener = Callable[[str], Any]

ADD, LAST, ALL, COLD, BURST = WORKLOADS = (
    "add 4 items",
    "last 20 of 1,000",
    "all 1,000",
    "all 1,000, cold cache",
    "64 sessions add at once",
)
PLAIN, ENCRYPTED, ALCHEMY = "SQLiteSession", "EncryptedSession", "SQLAlchemySession on PostgreSQL"


async def run(talks: Talks, folder: Path, postgres: str | None, rounds: int) -> None:
    results = {
        database: await _compare(store, openers, talks, rounds)
        async for database, store, openers in contenders(folder, postgres)
    }
    spent, ratios = [["", *WORKLOADS]], [["against", *WORKLOADS]]
    by_peer = {}
    for database, times in results.items():
        for name in times[ADD]:
            label = f"Turnlog on {database}" if name == "Turnlog" else name
            spent.append([label, *(microseconds(times[load][name]) for load in WORKLOADS)])
            if name != "Turnlog":
                measured = [times[load][name] / times[load]["Turnlog"] for load in WORKLOADS]
                by_peer[name] = measured
                ratios.append([name, *(f"{ratio:.2f}" for ratio in measured)])
    if path := os.environ.get("TURNLOG_CHART"):
        Path(path).write_text(chart.svg(WORKLOADS, by_peer))
    print_table("Microseconds a call", spent)
    print_table("The peer's time over Turnlog's", ratios)


async def contenders(
    folder: Path, postgres: str | None
) -> AsyncIterator[tuple[str, Store, dict[str, Opener]]]:
    """For each database: Turnlog's store, and how to open a session of each contender."""
    async with AsyncExitStack() as stack:
        store = stack.enter_context(Store(folder / "turnlog.db", key=generate_key()))
        key = generate_key()

        def plain(name: str, file: str = "plain.db") -> SQLiteSession:
            return stack.enter_context(closing(SQLiteSession(name, folder / file)))

        def encrypted(name: str) -> EncryptedSession:
            return EncryptedSession(name, plain(name, "encrypted.db"), key, ttl=86_400)

        plain("probe")
        with closing(sqlite3.connect(folder / "plain.db")) as probe:
            # The peers take this build's default, and Turnlog always asks for FULL.
            if probe.execute("PRAGMA synchronous").fetchone()[0] < 2:
                print("This SQLite does not sync each commit by default, which favours the peers.")
        yield "SQLite", store, {PLAIN: plain, ENCRYPTED: encrypted, "Turnlog": store.session}
    if not postgres:
        return
    async with AsyncExitStack() as stack:
        url, schema = stack.enter_context(throwaway_postgres.schema(postgres))
        store = stack.enter_context(Store(url, key=generate_key()))
        engine = create_async_engine(
            make_url(postgres).set(drivername="postgresql+asyncpg"),
            connect_args={"server_settings": {"search_path": schema, "synchronous_commit": "on"}},
            pool_size=10,  # as many as Turnlog uses
            max_overflow=0,
        )
        stack.push_async_callback(engine.dispose)
        await SQLAlchemySession("setup", engine=engine, create_tables=True).get_items()
        alchemy = partial(SQLAlchemySession, engine=engine)
        yield "PostgreSQL", store, {ALCHEMY: alchemy, "Turnlog": store.session}


async def _compare(store: Store, openers: Mapping[str, Opener], talks: Talks, rounds: int) -> Times:
    trials: dict[str, dict[str, Trial]] = {workload: {} for workload in WORKLOADS}
    for name, opener in openers.items():
        chill = store._backend.cache.clear if name == "Turnlog" else None
        for workload, trial in (await _trials(opener, talks, chill)).items():
            trials[workload][name] = trial
    # Reads come first: beside a much longer session, PostgreSQL picks a poor plan for the peer.
    sizes = {LAST: (200, 2), ALL: (20, 2), COLD: (20, 1), ADD: (100, 4), BURST: (5, 1)}
    return {load: await interleaved(trials[load], rounds, *size) for load, size in sizes.items()}


async def _trials(
    opener: Opener, talks: Talks, chill: Callable[[], None] | None
) -> dict[str, Trial]:
    source = endless(talks)
    long, growing, crowd = opener("long"), opener("growing"), [opener(f"s{n}") for n in range(64)]
    history = list(islice(source, 1000))
    for start in range(0, 1000, 4):
        await long.add_items(history[start : start + 4])
    if await long.get_items() != history:
        raise SystemExit(f"{type(long).__name__} did not return what it was given.")

    async def burst() -> None:
        await asyncio.gather(*(each.add_items(list(islice(source, 4))) for each in crowd))

    return {
        ADD: Trial(lambda: growing.add_items(list(islice(source, 4)))),
        LAST: Trial(lambda: long.get_items(limit=20)),
        ALL: Trial(long.get_items),
        COLD: Trial(long.get_items, before=chill),
        BURST: Trial(burst),
    }
