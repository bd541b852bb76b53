"""Latency and throughput with many sessions at once, and the room that conversations take."""

import asyncio
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from agents import SQLiteSession
from agents.extensions.memory import EncryptedSession

from bench.corpus import Item, Talks, endless
from bench.measure import print_table
from bench.peers import Opener, contenders
from turnlog import Store, generate_key

_TURNS_A_ROUND = 512


async def run(talks: Talks, folder: Path, postgres: str | None, rounds: int) -> None:
    async for database, _, openers in contenders(folder, postgres):
        rows = [["sessions", "", "p50, ms", "p99, ms", "turns a second"]]
        for at_once in (1, 16, 256):
            latencies, rates = defaultdict(list), defaultdict(list)
            crowds = {
                name: [f(f"{at_once}-{n}") for n in range(at_once)] for name, f in openers.items()
            }
            for round_number in range(rounds + 1):
                for name, crowd in crowds.items():
                    start = time.perf_counter()
                    times = await _turns(crowd, endless(talks))
                    if round_number:  # The first warms up.
                        rates[name].append(len(times) / (time.perf_counter() - start))
                        latencies[name] += times
            for name, times in latencies.items():
                cuts = statistics.quantiles(times, n=100)
                figures = f"{cuts[49] * 1e3:.2f}", f"{cuts[98] * 1e3:.2f}"
                rows.append(
                    [str(at_once), name, *figures, f"{statistics.median(rates[name]):,.0f}"]
                )
        print_table(f"A turn reads the last 20 items and adds 4, on {database}", rows)


async def _turns(crowd: Sequence[Any], source: Iterator[Item]) -> list[float]:
    times = []

    async def converse(session: Any) -> None:
        for _ in range(_TURNS_A_ROUND // len(crowd)):
            start = time.perf_counter()
            await session.get_items(limit=20)
            await session.add_items(list(islice(source, 4)))
            times.append(time.perf_counter() - start)

    await asyncio.gather(*map(converse, crowd))
    return times


async def disk(talks: Talks, folder: Path, postgres: str | None, rounds: int) -> None:
    key = generate_key()

    async def add_by_turns(opener: Opener, number: int) -> None:
        session, talk = opener(f"conversation-{number}"), talks[number]
        starts = sorted({0, *(n for n, item in enumerate(talk) if item.get("role") == "user")})
        for start, stop in zip(starts, [*starts[1:], len(talk)], strict=True):
            await session.add_items(talk[start:stop])

    with Store(folder / "ours.db", key=key) as store:
        for number in range(len(talks)):
            await add_by_turns(store.session, number)
        store.seal()
    for number in range(len(talks)):
        with closing(SQLiteSession(f"conversation-{number}", folder / "theirs.db")) as plain:
            await add_by_turns(lambda name: EncryptedSession(name, plain, key), number)
    ours, theirs = ((folder / name).stat().st_size for name in ("ours.db", "theirs.db"))
    row = [f"{ours:,}", f"{theirs:,}", f"{ours / theirs:.2f}"]
    header = ["Turnlog, sealed", "EncryptedSession", "ratio"]
    print_table("Bytes on disk, added a turn at a time", [header, row])
