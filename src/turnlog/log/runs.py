"""Reads the facts of a session's runs from its records."""

from collections.abc import Callable, Collection, Iterable, Iterator

from turnlog.format import paging
from turnlog.format.events import StoredEvent
from turnlog.format.kinds import RUN_KINDS
from turnlog.format.runs import RunFacts, RunRecord, facts_of, marked_run, with_their_runs
from turnlog.log.log import Log
from turnlog.log.past import head_at


def with_details(log: Log, events: Iterable[StoredEvent]) -> Iterator[RunRecord]:
    for batch in paging.batched(events, paging.ROWS):
        yield from zip(batch, log.details(batch), strict=True)


def runs_changed(
    log: Log,
    after: int = 0,
    until: int | None = None,
    known: Callable[[Collection[int]], dict[int, RunFacts]] = lambda ids: {},
) -> dict[int, RunFacts]:
    """Returns the runs that have a record after one version, by id, as they were at another.

    `known` gives what it has of some runs as they were at `after`. The others are read whole.
    """
    if log.head.erased or "run" not in log.head.counts:
        return {}
    new, claimed = list(log.events(after, until, kinds=RUN_KINDS)), 0
    first = next((event for event in new if not marked_run(event)), None)
    if first and first.header.kind != "run":
        starts = log.events(until=head_at(log, after), kinds=["run"], newest_first=True)
        claimed = next((start.version for start in starts if not marked_run(start)), 0)
    records = list(with_their_runs(new, claimed))
    begun = {run for run, _ in records if run <= after}
    found = known(begun)
    if unknown := begun - found.keys():
        earlier = with_their_runs(log.events(min(unknown) - 1, after))
        records[:0] = (record for record in earlier if record[0] in unknown)
    detailed = with_details(log, (event for _, event in records))
    return facts_of(zip((run for run, _ in records), detailed, strict=True), found)
