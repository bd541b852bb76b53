"""Interleaved timing, peak memory, and the tables that report it."""

import gc
import inspect
import statistics
import time
import tracemalloc
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple


class Trial(NamedTuple):
    run: Callable[[], Awaitable[Any]]
    before: Callable[[], Any] | None = None  # not timed


async def interleaved(
    trials: Mapping[str, Trial], rounds: int, calls: int, turns: int = 1
) -> dict[str, float]:
    """Seconds a call for each trial: the median over the rounds of each round's mean.

    In a round, each trial has `turns` turns of `calls` calls. Short turns let all of them meet the
    same state of a shared machine, and long rounds take in rare costs, such as a checkpoint.
    """
    spent = {name: [0.0] * (rounds + 1) for name in trials}
    order = list(trials)
    for turn in range((rounds + 1) * turns):
        for name in order:
            gc.collect()
            for _ in range(calls):
                if (before := trials[name].before) and inspect.isawaitable(pending := before()):
                    await pending
                start = time.perf_counter()
                await trials[name].run()
                spent[name][turn // turns] += time.perf_counter() - start
        order = [*order[1:], order[0]]
    # The first round warms up.
    return {name: statistics.median(each[1:]) / (calls * turns) for name, each in spent.items()}


def peak_bytes(call: Callable[[], object]) -> int:
    """The most that Python held during the call, on any thread, beyond what it held before."""
    gc.collect()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def print_table(title: str, rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print(f"\n{title}\n")
    for row in (rows[0], ["-" * width for width in widths], *rows[1:]):
        print("| " + " | ".join(map(str.ljust, row, widths)) + " |", flush=True)


def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.0f}"
