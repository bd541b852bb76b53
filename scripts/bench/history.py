"""What a long history costs: the time on a large session or store over that on a small one."""

import random
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any

from bench.corpus import Item, Talks, endless
from bench.measure import Trial, interleaved, microseconds, print_table
from bench.stores import Databases, each_kind, fill
from turnlog import Store
from turnlog.queries.viewer import conversation

SMALL, LARGE, REGENERATIONS, TARGET = 1000, 100_000, 5000, 2
BUDGET = 8000  # tokens


async def run(talks: Talks, folder: Path, postgres: str | None, rounds: int) -> None:
    for databases in each_kind(folder, postgres):
        rows = [["", "small, µs", "large, µs", "large over small"]]
        for name, (small, large) in (await _cases(databases, endless(talks))).items():
            trials = {"small": Trial(small), "large": Trial(large)}
            times = await interleaved(trials, rounds, 10 if "sessions()" in name else 50)
            ratio = times["large"] / times["small"]
            verdict = f"{ratio:.2f}{' !' if ratio > TARGET else ''}"
            rows.append([name, *map(microseconds, times.values()), verdict])
        print_table(f"{SMALL:,} against {LARGE:,} on {databases.name}, with no cache", rows)


Call = Callable[[], Awaitable[Any]]


async def _cases(databases: Databases, source: Iterator[Item]) -> dict[str, list[Call]]:
    cases: dict[str, list[Call]] = {}
    for size in (SMALL, LARGE):
        long, crowd = databases.store(cache_bytes=0), databases.store(cache_bytes=0)
        fill(long, (("long", [next(source)]) for _ in range(size)))
        fill(crowd, ((str(number), [next(source)]) for number in range(size)))
        for name, call in (await _calls(long, crowd, source, size)).items():
            cases.setdefault(name, []).append(call)

    store = databases.store(cache_bytes=0)
    rounds = (([next(source), next(source)], None) for _ in range(REGENERATIONS))
    fill(store, (("regenerated", items) for steps in rounds for items in steps))
    regenerated = store.session("regenerated")
    cases[f"append after {REGENERATIONS:,} regenerations"] = [
        cases["append"][0],
        lambda: regenerated.add_items([next(source)]),
    ]
    return cases


async def _calls(long: Store, crowd: Store, source: Iterator[Item], size: int) -> dict[str, Call]:
    rng, session = random.Random(0), long.session("long")
    estimated = long.session("long", max_tokens=BUDGET)
    counted = long.session("long", max_tokens=BUDGET, count_tokens=lambda item: len(str(item)) // 4)
    # A read at a time within the last minute also waits for writers, on both sides alike.
    times = [(await session.events(rng.randrange(20, size), 1))[0].time for _ in range(500)]

    async def first_page() -> None:
        crowd.sessions()

    return {
        "page of 20 at any offset": lambda: session.get_items(20, rng.randrange(size - 20)),
        "page of 20 at any version": lambda: session.get_items(20, at=rng.randrange(20, size)),
        "page of 20 at any time": lambda: session.get_items(20, at=rng.choice(times)),
        f"{BUDGET:,} tokens by the estimate": estimated.get_items,
        f"{BUDGET:,} tokens by a counter": counted.get_items,
        "20 events anywhere": lambda: session.events(rng.randrange(size - 20), 20),
        "first page of sessions()": first_page,
        "a page of the viewer": lambda: session._core.read(
            lambda log: conversation.page(log, rng.randrange(size), None, None)
        ),
        "append": lambda: session.add_items([next(source)]),
    }
