"""Reads the facts of a session's runs from its records."""

from collections.abc import Iterable, Iterator

from turnlog.format import paging
from turnlog.format.events import StoredEvent
from turnlog.format.kinds import RUN_KINDS
from turnlog.format.runs import RunFacts, RunRecord, facts_of, marked_run, with_their_runs
from turnlog.log.log import Log


def with_details(log: Log, events: Iterable[StoredEvent]) -> Iterator[RunRecord]:
    for batch in paging.batched(events, paging.ROWS):
        yield from zip(batch, log.details(batch), strict=True)


def runs_changed(log: Log, after: int = 0, until: int | None = None) -> dict[int, RunFacts]:
    """Returns the runs that have a record after one version, by id, as they were at another."""
    if log.head.erased or "run" not in log.head.counts:
        return {}
    new, claimed = list(log.events(after, until, kinds=RUN_KINDS)), 0
    first = next((event for event in new if not marked_run(event)), None)
    if first and first.header.kind != "run":
        starts = log.events(0, after, kinds=["run"], newest_first=True)
        claimed = next((start.version for start in starts if not marked_run(start)), 0)
    changed = {run for run, _ in with_their_runs(new, claimed)}
    earlier = log.events(min(changed, default=after + 1) - 1, after)
    runs = {e.version: (run, e) for run, e in with_their_runs([*earlier, *new]) if run in changed}
    records = with_details(log, (event for _, event in runs.values()))
    return facts_of((runs[record[0].version][0], record) for record in records)
