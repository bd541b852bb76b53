"""Several processes write to one PostgreSQL store for a while, with defaults and upkeep."""

import asyncio
import multiprocessing
import random
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from itertools import count, islice
from pathlib import Path
from threading import Barrier
from typing import NamedTuple

import psutil
import psycopg

import turnlog
from bench.corpus import Talks, endless
from bench.graphs import tables_size
from bench.measure import print_table
from bench.stores import KEY, Databases
from bench.turns import UNTRACED, instant_agent
from turnlog import Store

_SECONDS = 60
_PROCESSES, _AT_ONCE = 3, 8  # conversations in each process
_TURNS = 10  # of a conversation, after which a new one begins
_INDEXES = "audit", "runs", "search"


class _Load(NamedTuple):
    is_recorded: bool
    offered: int | None  # turns a second in all, or None for as many as are answered


_LOADS = _Load(False, 200), _Load(False, None), _Load(True, 40), _Load(True, None)


async def run(talks: Talks, folder: Path, postgres: str | None, rounds: int) -> None:
    if not postgres:
        return
    rows = [
        [
            *("turn", "offered", "turns a second", "p50, ms", "p99, ms"),
            *("oldest unsealed, median s", "at most, s", "not indexed at the end"),
            *("server's CPU a turn, ms", "disk a turn, KB"),
        ]
    ]
    for load in _LOADS:
        with ExitStack() as stack:
            rows.append(_measure(Databases(folder, postgres, stack), talks, load))
    print_table(f"{_PROCESSES} processes of {_AT_ONCE} conversations each, for {_SECONDS} s", rows)


def _measure(databases: Databases, talks: Talks, load: _Load) -> list[str]:
    url, context = databases.url(), multiprocessing.get_context("spawn")
    watcher, lags = databases.store(url), []
    with context.Manager() as manager, ProcessPoolExecutor(_PROCESSES, context) as pool:
        together = manager.Barrier(_PROCESSES + 1, timeout=3 * _SECONDS)
        jobs = [pool.submit(_process, url, KEY, talks, load, together) for _ in range(_PROCESSES)]
        together.wait()
        began, cpu, empty = time.monotonic(), _servers_cpu(url), tables_size(url)
        while time.monotonic() < began + _SECONDS:
            if (status := watcher.status()).unsealed is None:
                raise SystemExit(f"The sealing's lag could not be read: {status}")
            lags.append(status.unsealed_age or 0)
            time.sleep(1)
        behind = _not_indexed(url)
        together.wait()  # Only now may they close, which would catch up.
        cpu, spent = _servers_cpu(url) - cpu, time.monotonic() - began
        times = [seconds for job in jobs for seconds in job.result()]
    watcher.upkeep()
    if not (report := watcher.verify()) or report.events < len(times):
        raise SystemExit(f"The store does not verify, or lacks a turn: {report}")
    cuts, turns = statistics.quantiles(times, n=100), len(times)
    return [
        "recorded" if load.is_recorded else "plain",
        str(load.offered or "no limit"),
        f"{turns / spent:,.0f}",
        *(f"{cuts[each] * 1e3:.0f}" for each in (49, 98)),
        *(f"{each:.1f}" for each in (statistics.median(lags), max(lags))),
        f"{behind:.0%}",
        f"{cpu / turns * 1e3:.1f}",
        f"{(tables_size(url) - empty) / turns / 1e3:.1f}",
    ]


def _process(url: str, key: str, talks: Talks, load: _Load, together: Barrier) -> list[float]:
    """Returns how long each turn took, from the moment at which it was due."""
    source, agent, times = endless(talks), instant_agent(), []

    async def take_turn(session: turnlog.Session) -> None:
        if load.is_recorded:
            await turnlog.Runner.run(agent, "Where is it?", session=session, run_config=UNTRACED)
        else:
            await session.get_items(limit=20)
            await session.add_items(list(islice(source, 4)))

    async def converse(until: float) -> None:
        name = random.randbytes(8).hex()
        for number, due in zip(count(), _arrivals(load, until)):
            await asyncio.sleep(due - time.monotonic())
            await take_turn(store.session(f"{name}-{number // _TURNS}", subject=name))
            times.append(time.monotonic() - due)

    async def main() -> None:
        await take_turn(store.session(random.randbytes(8).hex()))  # It loads what a turn needs.
        together.wait()
        await asyncio.gather(*(converse(time.monotonic() + _SECONDS) for _ in range(_AT_ONCE)))

    with Store(url, key=key) as store:
        asyncio.run(main())
        together.wait()
    return times


def _arrivals(load: _Load, until: float) -> Iterator[float]:
    """Yields when one conversation's turns are due. A slow turn does not put off the next."""
    due = time.monotonic()
    while True:
        if load.offered:
            due += random.expovariate(load.offered / (_PROCESSES * _AT_ONCE))
        else:
            due = time.monotonic()
        if due > until:
            return
        yield due


def _servers_cpu(url: str) -> float:
    """Returns the seconds that the server's processes have used. It has to be on this host."""
    with psycopg.connect(url) as connection:
        server = psutil.Process(connection.info.backend_pid).parent()
        return sum(sum(each.cpu_times()[:4]) for each in (server, *server.children()))


def _not_indexed(url: str) -> float:
    """Returns the share of the sealed events that the slowest index has yet to take in."""
    with psycopg.connect(url) as connection:
        sealed, *indexed = (
            connection.execute(f"SELECT max(position) FROM turnlog_{table}").fetchall()[0][0] or 0
            for table in ("leaves", *_INDEXES)
        )
    return 1 - min(indexed) / sealed
