"""Search, runs and totals through their indexes, against going through every session."""

import heapq
import re
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from unittest.mock import patch

from sqlalchemy import NullPool, create_engine

from bench.corpus import Talks
from bench.measure import Trial, interleaved, print_table
from bench.recorded_store import MODELS, RUNS_IN_A_SESSION, code_of, fill_with_runs
from bench.stores import KEY, Databases, each_kind
from turnlog import ModelCall, Store
from turnlog.indexes import registry
from turnlog.items.trigrams import LiteralTest
from turnlog.proof.seal import seal
from turnlog.queries import search

SESSIONS, FEW_SESSIONS = 20_000, 200
_REGEX = re.compile(r"\b\d{3}-\d{2}-\d{4}\b")
_PRICES = dict.fromkeys(MODELS, (2e-6, 8e-6))  # for the loops, which so spend nothing on prices
_IN_A_NEW_PROCESS = """
import sys, time
from turnlog import Store
began = time.perf_counter()
with Store(sys.argv[1], key=sys.stdin.read(), upkeep=False) as store:
    assert list(store.search(sys.argv[2]))
    print(time.perf_counter() - began)
"""


async def run(talks: Talks, folder: Path, postgres: str | None, rounds: int) -> None:
    for databases in each_kind(folder, postgres):
        store = databases.store(url := databases.url())
        fill_with_runs(store, talks, SESSIONS)
        _fill_the_indexes(databases, store, url)
        _search(databases, store, url, rounds)
        _runs(databases, store, rounds)
        fill_with_runs(small := databases.store(), talks, FEW_SESSIONS)
        small.seal()
        trials = {"few": Trial(small.aio.runs), "many": Trial(store.aio.runs)}
        few, many = (await interleaved(trials, rounds, 5)).values()
        print(f"\nA first page of runs takes {few * 1e3:.1f} ms among 1,000 runs, and", end=" ")
        print(f"{many * 1e3:.1f} ms among {SESSIONS * RUNS_IN_A_SESSION:,}.")


def _fill_the_indexes(databases: Databases, store: Store, url: str) -> None:
    rows = [["", "seconds", "more disk"], ["sealing", f"{_seconds(seal, store._backend):.0f}", ""]]
    for index in registry.registered():
        before = _bytes_in(url)
        spent = _seconds(list, registry.filling(store._backend, [index]))
        rows.append([index.name, f"{spent:.0f}", f"{_bytes_in(url) / before - 1:.1%}"])
    print_table(f"Filling the indexes of {_bytes_in(url) / 1e6:,.0f} MB on {databases.name}", rows)


def _bytes_in(url: str) -> int:
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=NullPool)
    with engine.connect() as connection:
        sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        if not url.startswith("sqlite"):
            sql = (
                "SELECT sum(pg_total_relation_size(oid)) FROM pg_class "
                "WHERE relkind = 'r' AND relnamespace = current_schema()::regnamespace"
            )
        return int(connection.exec_driver_sql(sql).scalar_one())


def _search(databases: Databases, store: Store, url: str, rounds: int) -> None:
    def matches(pattern: Any) -> list[Any]:
        return list(store.search(pattern))

    def in_a_new_process(code: str) -> float:
        command = [sys.executable, "-c", _IN_A_NEW_PROCESS, url, code]
        return float(subprocess.check_output(command, input=KEY, text=True))

    codes = [code_of(SESSIONS * number // rounds) for number in range(rounds)]
    with _plain_scan():
        literal, regex = _seconds(matches, codes[0]), _seconds(matches, _REGEX)
    cold = statistics.median(map(in_a_new_process, codes))
    assert matches(codes[0])
    warm = statistics.median(_seconds(matches, code) for code in codes)
    rows = [
        ("a rare literal, in a new process", literal, cold),
        ("a rare literal, warm", literal, warm),
        ("a regular expression", regex, _seconds(matches, _REGEX)),
    ]
    _print_ratios(f"Search among {SESSIONS:,} sessions on {databases.name}", rows)


@contextmanager
def _plain_scan() -> Iterator[None]:
    """Has a search walk through every content of every session, as version 0.2 did."""
    with (
        patch.object(LiteralTest, "of", lambda _: None),
        patch.object(search, "Glance", lambda _: None),
    ):
        yield


def _runs(databases: Databases, store: Store, rounds: int) -> None:
    since = datetime.now(UTC) - timedelta(days=7)

    def costliest() -> object:
        costs = Counter[tuple[str, int]]()
        for session_id, call in _all_calls(store):
            costs[session_id, call.run] += _cost(call) if call.started >= since else 0
        return heapq.nlargest(10, costs, key=costs.__getitem__)

    def totals() -> object:
        costs = Counter[object]()
        for _, call in _all_calls(store):
            costs[call.model, call.started.date()] += _cost(call)
        return costs

    def median(ask: Callable[..., object], **options: Any) -> float:
        return statistics.median(_seconds(lambda: ask(**options)) for _ in range(rounds))

    of_a_week, of_all, by = _seconds(costliest), _seconds(totals), ["model", "day"]
    rows = [
        (
            "a week's ten costliest",
            of_a_week,
            median(store.runs, since=since, order="cost", limit=10),
        ),
        ("a week's totals by model and day", of_all, median(store.usage, since=since, by=by)),
        ("all ten weeks' totals", of_all, median(store.usage, by=by)),
    ]
    _print_ratios(f"Among {SESSIONS * RUNS_IN_A_SESSION:,} runs on {databases.name}", rows)


def _all_calls(store: Store) -> Iterator[tuple[str, ModelCall]]:
    after = None
    while page := store.sessions(limit=1000, after=after):
        for info in page:
            for call in store.session(info.session_id).sync.model_calls():
                yield info.session_id, call
        after = page[-1].cursor


def _cost(call: ModelCall) -> Any:
    for_input, for_output = _PRICES[call.model]
    return (
        call.usage and call.usage.input_tokens * for_input + call.usage.output_tokens * for_output
    )


def _seconds(function: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


def _print_ratios(title: str, rows: list[tuple[str, float, float]]) -> None:
    cells = [[name, f"{old:.1f}", f"{new:.3f}", f"{old / new:,.1f}"] for name, old, new in rows]
    print_table(title, [["", "every session, s", "now, s", "times faster"], *cells])
