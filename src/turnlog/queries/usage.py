"""Adds up the tokens and the cost of runs, by model, day, agent, subject or a label."""

from collections.abc import Callable, Sequence
from datetime import date, datetime, tzinfo
from functools import cache
from typing import Any

from msgspec.structs import astuple

from turnlog.format.runs import CallFacts, RunFacts, usage_of
from turnlog.format.values import as_typed
from turnlog.log.backend import Backend
from turnlog.log.log import Log
from turnlog.log.scan import OnProblem
from turnlog.queries.prices import PriceList, rounded
from turnlog.queries.run_question import RunQuestion
from turnlog.queries.runs import StoreRuns, ask
from turnlog.results import UNREPORTED, Total

_Key = Callable[[Log, RunFacts, CallFacts | None], Any]  # With no call, it is that of the run.

_LABEL = "label:"
_QUARTER_HOUR = 900  # seconds. No zone's day begins within one.
_UNREPORTED = astuple(UNREPORTED)
_ADDED_AT_ONCE = 1000


class _Sum:
    """The running total of one group."""

    __slots__ = ("cost", "counts", "last_run", "runs", "unpriced")

    def __init__(self) -> None:
        self.counts = [(0,) * len(_UNREPORTED)]  # to be added up, which is faster in bulk
        self.last_run: RunFacts | None = None
        self.cost, self.runs, self.unpriced = 0.0, 0, 0

    def add_up(self) -> tuple[int, ...]:
        self.counts = [tuple(map(sum, zip(*self.counts, strict=True)))]
        return self.counts[0]


def usage(
    backend: Backend,
    question: RunQuestion,
    prices: PriceList,
    by: Sequence[str],
    zone: tzinfo | None,
    on_problem: OnProblem | None,
) -> list[Total]:
    """Returns a total for each group that has a run, in the order of the groups' values."""

    def group_of(log: Log, run: RunFacts, call: CallFacts | None, sums: dict[Any, _Sum]) -> _Sum:
        group = tuple([key(log, run, call) for key in keys])
        found = sums.get(group) or sums.setdefault(group, _Sum())
        if found.last_run is not run:
            found.last_run, found.runs = run, found.runs + 1
        return found

    def add(log: Log, run: RunFacts, sums: dict[Any, _Sum]) -> None:
        calls = question.calls_of(run)
        for call in calls:
            total, cost = group_of(log, run, call, sums), prices.cost(call)
            total.counts.append(call.counts or _UNREPORTED)
            if cost is None:
                total.unpriced += 1
            else:
                total.cost += cost
            if len(total.counts) > _ADDED_AT_ONCE:
                total.add_up()
        if run.unrecorded or not calls:
            group_of(log, run, None, sums).unpriced += run.unrecorded

    def read(runs: StoreRuns) -> list[Total]:
        sums: dict[Any, _Sum] = {}
        for log, run in runs.chosen():
            runs.unless_damaged(log, add, log, run, sums)
        return [_total(dict(zip(by, group, strict=True)), sums[group]) for group in _sorted(sums)]

    if len(set(by)) < len(by):
        raise ValueError("by names one thing twice.")
    keys = [_key(name, zone) for name in by]
    return ask(backend, question, read, on_problem)


def _key(name: str, zone: tzinfo | None) -> _Key:
    @cache
    def day(quarter: int) -> date:
        return datetime.fromtimestamp(quarter * _QUARTER_HOUR, zone).date()

    def label(log: Log, run: RunFacts, call: CallFacts | None) -> str | None:
        value = run.labels.get(name.removeprefix(_LABEL))
        return None if value is None else as_typed(value)

    keys: dict[str, _Key] = {
        "model": lambda log, run, call: (call and call.model) or None,
        "day": lambda log, run, call: day(run.started // (_QUARTER_HOUR * 1_000_000)),
        "agent": lambda log, run, call: (call or run).agent,
        "subject": lambda log, run, call: log.description().get("subject"),
    }
    if name not in keys and not name.startswith(_LABEL):
        raise ValueError(
            f"Totals go by {', '.join(keys)} or a label, and not by {name!r}. "
            f"For a label, write {_LABEL}{name}."
        )
    return keys.get(name, label)


def _sorted(sums: dict[Any, _Sum]) -> list[tuple[Any, ...]]:
    """Returns the groups in order. One that lacks a value comes after those that have one."""
    return sorted(sums, key=lambda group: [(each is None, str(each)) for each in group])


def _total(group: dict[str, Any], found: _Sum) -> Total:
    return Total(
        group=group,
        runs=found.runs,
        usage=usage_of(found.add_up()),
        cost=None if found.unpriced else rounded(found.cost),
        known_cost=rounded(found.cost),
        unpriced_calls=found.unpriced,
    )
