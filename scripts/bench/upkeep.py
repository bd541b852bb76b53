"""What `status` and a slice of verifying take in a large store and in a small one."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from bench.corpus import Talks, endless
from bench.measure import print_table
from bench.stores import each_kind, fill
from turnlog.proof.slices import check_slice

SIZES = 1000, 100_000  # sessions of 10 events


async def run(talks: Talks, folder: Path, postgres: str | None, rounds: int) -> None:
    def milliseconds(call: Callable[[], object]) -> float:
        def once() -> float:
            start = time.perf_counter()
            call()
            return (time.perf_counter() - start) * 1000

        return median(once() for _ in range(rounds))

    for databases in each_kind(folder, postgres):
        source, times = endless(talks), dict[str, list[float]]()
        for sessions in SIZES:
            store = databases.store(anchor=folder / "anchor")
            fill(store, ((str(n), [next(source)]) for n in range(sessions) for _ in range(10)))
            times.setdefault("status, all unsealed", []).append(milliseconds(store.status))
            store.seal()
            times.setdefault("status, all sealed", []).append(milliseconds(store.status))
            for part, cursor in {"sessions": "80", "tree": "4000", "indexes": "4000"}.items():
                check = partial(check_slice, store._backend, part, cursor, lambda *_: None)
                times.setdefault(f"a slice of the {part}", []).append(milliseconds(check))
        rows = [["", *(f"{size * 10:,} events, ms" for size in SIZES), "ratio"]]
        rows += [[name, f"{a:.1f}", f"{b:.1f}", f"{b / a:.1f}"] for name, (a, b) in times.items()]
        print_table(f"Status and upkeep on {databases.name}", rows)
