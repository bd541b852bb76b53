"""Finds the records of a run, and puts the run together from them."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import takewhile

from turnlog.errors import damaged
from turnlog.format import times
from turnlog.format.events import StoredEvent
from turnlog.format.kinds import KINDS, RECORD_KINDS
from turnlog.format.runs import RunRecord, facts_of, marked_run
from turnlog.log.log import Details, Log
from turnlog.log.runs import with_details
from turnlog.results import Run, Step


def runs(log: Log, after: int, limit: int | None) -> list[Run]:
    firsts = [each for each in log.versions("run") if each > after][:limit]
    late: dict[int, list[StoredEvent]] = {each: [] for each in firsts}
    for event in late_events(log, late):
        late[marked_run(event)].append(event)
    return [_run(log, first, late[first]) for first in firsts]


def start_of_runs_at(log: Log, version: int) -> int:
    """Returns the version from which the records of the runs under way at `version` may lie."""
    starts = [event for event in log.events(kinds=["run"]) if event.version < version]
    under_way = {marked_run(start) for start in starts} - {0}
    if under_way:
        ends = log.events(kinds=["end", "pause"])
        under_way -= {marked_run(end) for end in ends if end.version < version}
    last_claimed = [start.version for start in starts if not marked_run(start)][-1:]
    return min([*under_way, *last_claimed, *(e.version for e in starts[-1:])], default=version)


def runs_that_led_to(log: Log, item_id: int) -> list[int]:
    """Returns the runs that may have made an item, if a framework stores items outside its runs."""
    if not log.head.has_values:
        return []
    [stored] = log.origins([item_id])
    before = stored.header.first_id and log.origins([stored.header.first_id - 1])[0].version
    earlier = [each for each in log.versions("run") if each < stored.version]
    return [each for each in earlier[:-1] if each > before] + earlier[-1:]


def records(log: Log, first: int) -> Iterator[RunRecord]:
    """Yields the records of the run that begins at version `first`, up to its end."""
    return with_details(log, _until_its_end(log, first))


def start_of(log: Log, first: int) -> StoredEvent:
    if (event := log.event(first)).header.kind != "run":
        raise damaged("its run events are not those that its head counts", log.uid)
    return event


def events_of_run(log: Log, first: int) -> list[StoredEvent]:
    return [*_until_its_end(log, first), *late_events(log, [first])]


def late_events(log: Log, of_runs: Collection[int]) -> Iterator[StoredEvent]:
    """Yields the records that these runs wrote after their ends."""
    for marker in log.events(kinds=["late"]):
        if (run := marked_run(marker)) in of_runs:
            yield from _while_of_run(log.events(marker.version), run)


def _while_of_run(events: Iterable[StoredEvent], run: int) -> Iterator[StoredEvent]:
    return takewhile(lambda each: marked_run(each) == run and each.header.kind != "late", events)


def _until_its_end(log: Log, first: int) -> Iterator[StoredEvent]:
    start = start_of(log, first)
    found = until_their_runs_end(log, [start])
    return (e for e in found if marked_run(e) == marked_run(start) and not _is_a_state(e))


def _is_a_state(event: StoredEvent) -> bool:
    return KINDS[event.header.kind].of_saved_state


def until_their_runs_end(log: Log, given: Sequence[StoredEvent]) -> Iterator[StoredEvent]:
    """Yields all records from the first of `given` on, until the run of each of them has ended."""
    last_given = {marked_run(event): event.version for event in given}
    for event in (
        log.events(given[0].version - 1, log.head.version, kinds=RECORD_KINDS) if given else ()
    ):
        mark, kind = marked_run(event), event.header.kind
        is_an_end = kind == "end" or (kind == "pause" and bool(mark))
        # A run with a claim that was lost or left paused ends where the next such run begins.
        if (is_an_end or kind == "run") and last_given.get(mark, event.version) < event.version:
            del last_given[mark]
        if last_given or is_an_end:
            yield event
        if not last_given:
            return


def _run(log: Log, first: int, late: Sequence[StoredEvent]) -> Run:
    own = list(records(log, first))
    found = [*own, *with_details(log, late)]
    [facts] = facts_of((first, record) for record in found).values()
    return Run(
        id=first,
        agent=facts.agent,
        actor=own[0][1].get("actor"),
        labels=facts.labels,
        started=times.to_datetime(facts.started),
        ended=facts.ended(),
        outcome=facts.outcome(log.head),
        error=own[-1][1].get("error") if facts.ending else None,
        usage=facts.usage(),
        steps=[_step(*each) for each in found if each[0].header.kind in ("call", "step")],
    )


def _step(event: StoredEvent, details: Details) -> Step:
    return Step(
        kind=details.get("step", "model_call"),
        version=event.version,
        time=times.to_datetime(details.get("at", event.header.time)),
        agent=details.get("agent"),
        name=details.get("name", details.get("asked", details.get("model"))),
        call_id=details.get("call_id"),
        actor=details.get("actor"),
        text=details.get("text"),
        reason=details.get("reason"),
    )
