"""Copying a large store, and using a thousand tenants."""

import threading
from itertools import count, islice
from pathlib import Path
from typing import Any

import psutil
from sqlalchemy import make_url

from bench.corpus import Talks, endless
from bench.measure import Trial, interleaved, microseconds, print_table
from bench.scale import SIZES, filled, measured_alone
from bench.stores import KEY, each_kind
from turnlog import Tenants

TENANTS = 1000


async def copy(talks: Talks, folder: Path, postgres: str | None, rounds: int) -> None:
    rows = [["", "seconds", "times a verify", "peak MB"]]
    kinds = each_kind(folder, postgres)
    url, store = filled(sqlite := next(kinds), endless(talks), SIZES[1], events=10)
    store.seal()
    verifying, _ = measured_alone(url, "verify")
    targets = [("SQLite", sqlite.url()), *([("PostgreSQL", postgres)] if postgres else [])]
    for name, target in targets:
        # Only the last can be a move.
        backup = target != targets[-1][1]
        seconds, peak = measured_alone(url, "copy_to", database=target, backup=backup)
        rows.append([f"to {name}", f"{seconds:.0f}", f"{seconds / verifying:.1f}", f"{peak:.0f}"])
    print_table(f"Copying {SIZES[1] * 10:,} events from SQLite", rows)


async def tenants(talks: Talks, folder: Path, postgres: str | None, rounds: int) -> None:
    source, process = endless(talks), psutil.Process()
    for databases in each_kind(folder, postgres):
        home = str(folder / "tenants") if databases.name == "SQLite" else str(postgres)
        threads, files = threading.active_count(), process.num_fds()
        with Tenants(home, key=KEY) as many:
            for number in range(TENANTS):
                await many.create(str(number)).session("chat").add_items(list(islice(source, 20)))
            port = make_url(postgres).port if postgres else None
            connections = [c for c in process.net_connections() if c.raddr and c.raddr[1] == port]
            print(f"\n{TENANTS:,} tenants on {databases.name} have {len(connections)} connections,")
            print(threading.active_count() - threads, "threads and", end=" ")
            print(process.num_fds() - files, "descriptors.")
            lone, idle, unopened = databases.store(), count(), count()
            await lone.session("chat").add_items(list(islice(source, 20)))
            with Tenants(home, key=KEY) as fresh:
                stores = {
                    "lone": lambda s=lone: s,
                    "recent": lambda: many["7"],
                    "idle": lambda n=idle: many[str(next(n) % TENANTS)],
                    "first use": lambda n=unopened: fresh[str(next(n))],
                }
                rows = [["", *(f"{name}, µs" for name in stores), "recent over lone"]]
                for name, call in {
                    "last 20": lambda chat: chat.get_items(20),
                    "add 4": lambda chat: chat.add_items(list(islice(source, 4))),
                }.items():
                    trials = {each: _trial(store, call) for each, store in stores.items()}
                    warm = {each: trials.pop(each) for each in ("lone", "recent")}
                    times = await interleaved(warm, rounds, 50, 4)
                    times |= await interleaved(trials, min(rounds, 9), 40)
                    ratio = f"{times['recent'] / times['lone']:.2f}"
                    rows.append([name, *map(microseconds, times.values()), ratio])
            print_table(f"A call on {databases.name}", rows)


def _trial(store: Any, call: Any) -> Trial:
    return Trial(lambda: call(store().session("chat")))
