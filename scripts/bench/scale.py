"""A store of 1,000,000 events against one of 100,000: how time and memory grow."""

import compileall
import json
import random
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import median

import turnlog
from bench.corpus import Item, Talks, endless
from bench.measure import Trial, interleaved, microseconds, print_table
from bench.stores import KEY, Databases, each_kind, fill
from turnlog import Store

# In a process of its own, so that its peak memory is its own.
_ALONE = """
import json, resource, sys, time, turnlog
with turnlog.Store(sys.argv[1], key=sys.argv[2], upkeep=False) as store:
    start = time.perf_counter()
    assert getattr(store, sys.argv[3])(**json.loads(sys.argv[4]))
    seconds = time.perf_counter() - start
try:  # Linux counts the parent's memory in ru_maxrss.
    [peak] = [int(line.split()[1]) for line in open("/proc/self/status") if "VmHWM" in line]
except OSError:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
print(json.dumps([seconds, peak * 1024 / 1e6]))
"""
_COLD_START = """
import os, sys, turnlog
assert turnlog.Store(sys.argv[1], key=sys.argv[2]).session("7").sync.get_items()
os._exit(0)  # Taking the interpreter down is no part of it.
"""
SIZES = 10_000, 100_000  # sessions of 10 events
_SESSIONS_FOR_JOBS = 30_000


async def run(talks: Talks, folder: Path, postgres: str | None, rounds: int) -> None:
    compileall.compile_dir(Path(turnlog.__file__).parent, quiet=1)  # as installing it does
    for databases in each_kind(folder, postgres):
        source = endless(talks)
        rows = [["", "seconds", "each second", "peak MB"]]
        cases: dict[str, dict[str, Trial]] = defaultdict(dict)
        for sessions in SIZES:
            url, store = filled(databases, source, sessions, events=10)
            events, start = sessions * 10, time.perf_counter()
            store.seal()
            seconds = time.perf_counter() - start
            rows.append(
                [f"seal {events:,} events", f"{seconds:.1f}", f"{events / seconds:,.0f}", ""]
            )
            rows.append(_alone(f"verify {events:,} events", url, "verify", events))
            rows.append(
                _alone(f"rotate {sessions:,} sessions of 20 items", url, "rotate_key", sessions)
            )
            for name, trial in _trials(
                databases.store(url, cache_bytes=0), url, source, sessions
            ).items():
                cases[name][f"{events:,} events, µs"] = trial
        url, _ = filled(databases, source, SIZES[1], events=1)
        rows.append(_alone(f"rotate {SIZES[1]:,} sessions of 2 items", url, "rotate_key", SIZES[1]))
        print_table(f"Long work on {databases.name}, with 2 items an event", rows)

        rows = [["", *cases["add 4 items"], "ratio"]]
        for name, trials in cases.items():
            calls = {"seal 100 new events": 5, "cold start": 1}.get(name, 200)
            small, large = (await interleaved(trials, rounds, calls)).values()
            rows.append([name, microseconds(small), microseconds(large), f"{large / small:.2f}"])
        print_table(f"Calls on {databases.name}, on random sessions and with no cache", rows)


async def jobs(talks: Talks, folder: Path, postgres: str | None, rounds: int) -> None:
    """`verify` with one job against two, taking turns."""
    compileall.compile_dir(Path(turnlog.__file__).parent, quiet=1)
    rows = [["", "1 job, s", "2 jobs, s", "times as fast", "caller's peak MB"]]
    for databases in each_kind(folder, postgres):
        url, store = filled(databases, endless(talks), _SESSIONS_FOR_JOBS, events=10)
        store.seal()
        runs = [
            [measured_alone(url, "verify", jobs=n) for n in (1, 2)] for _ in range(min(rounds, 3))
        ]
        one, two = (median(run[n][0] for run in runs) for n in (0, 1))
        peak = max(run[1][1] for run in runs)
        label = f"{_SESSIONS_FOR_JOBS * 10:,} events on {databases.name}"
        rows.append([label, f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}", f"{peak:.0f}"])
    print_table("Verifying on two cores", rows)


def _trials(store: Store, url: str, source: Iterator[Item], sessions: int) -> dict[str, Trial]:
    rng = random.Random(0)

    def anyone() -> str:
        return str(rng.randrange(sessions))

    async def seal() -> None:
        store.seal()

    async def cold_start() -> None:
        subprocess.run([sys.executable, "-c", _COLD_START, url, KEY], check=True)

    return {
        "seal 100 new events": Trial(
            seal, lambda: fill(store, ((anyone(), [next(source)]) for _ in range(100)))
        ),
        "last 20": Trial(lambda: store.session(anyone()).get_items(20)),
        "add 4 items": Trial(lambda: store.session(anyone()).add_items(list(islice(source, 4)))),
        "cold start": Trial(cold_start),
    }


def filled(
    databases: Databases, source: Iterator[Item], sessions: int, events: int
) -> tuple[str, Store]:
    url = databases.url()
    store = databases.store(url)
    fill(store, ((str(n), list(islice(source, 2))) for n in range(sessions) for _ in range(events)))
    return url, store


def measured_alone(url: str, method: str, **options: object) -> list[float]:
    """Seconds, and the peak megabytes of the calling process."""
    command = [sys.executable, "-c", _ALONE, url, KEY, method, json.dumps(options)]
    return list(json.loads(subprocess.check_output(command)))


def _alone(label: str, url: str, method: str, count: int) -> list[str]:
    seconds, megabytes = measured_alone(url, method)
    return [label, f"{seconds:.1f}", f"{count / seconds:,.0f}", f"{megabytes:.0f}"]
