"""Finds the records of a run, and puts the run together from them.

A run with a claim has the session to itself, so its records are those between its beginning and the
next such run's. Runs with no claim may overlap, so each of their records names its run. So does a
record that comes after its run's end, and a `late` event stands before it.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import takewhile

from turnlog.errors import damaged
from turnlog.format import paging, times
from turnlog.format.events import StoredEvent
from turnlog.format.head import LONGEST_CLAIM_SECONDS
from turnlog.format.kinds import KINDS, RECORD_KINDS
from turnlog.log.log import Details, Log
from turnlog.results import UNREPORTED, Run, Step, Usage

RunRecord = tuple[StoredEvent, Details]

# Two of these are shorter than a lookup, so a copy under new keys leaves them as they are.
_VERSION_BYTES = 7


def run_mark(run: int, version: int) -> bytes:
    """Returns the `operation` that names a run in the header of one of its records."""
    return run.to_bytes(_VERSION_BYTES) + version.to_bytes(_VERSION_BYTES)


def marked_run(event: StoredEvent) -> int:
    """Returns the id of the run that a record names, or 0 if it was written under a claim."""
    mark = event.header.operation
    return int.from_bytes(mark[:_VERSION_BYTES]) if len(mark) == 2 * _VERSION_BYTES else 0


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


def with_details(log: Log, events: Iterable[StoredEvent]) -> Iterator[RunRecord]:
    for batch in paging.batched(events, paging.ROWS):
        yield from zip(batch, log.details(batch), strict=True)


def usage_in(reply: Details) -> Usage | None:
    """Returns a reply's usage. Format 2 stored one with no tokens if none were reported."""
    counts = reply.get("usage", {})
    return Usage(**counts) if counts.keys() - {"requests"} else None


def _run(log: Log, first: int, late: Sequence[StoredEvent]) -> Run:
    found = list(records(log, first))
    (start, facts), (end, ending) = found[0], found[-1]
    has_ended = KINDS[end.header.kind].claim in ("ends", "pauses")
    if marked_run(start):  # With no claim, only its silence shows that its process has died.
        is_running = times.now() - end.header.time < LONGEST_CLAIM_SECONDS * 1_000_000
    else:
        is_running = log.head.is_claimed and any(e.version == log.head.claim for e, _ in found)
    found += with_details(log, late)
    used = {each["call"]: usage_in(each) for event, each in found if event.header.kind == "reply"}
    calls = (event.version for event, _ in found if event.header.kind == "call")
    return Run(
        id=first,
        agent=facts["agent"],
        actor=facts.get("actor"),
        labels={k: v for _, details in found for k, v in details.get("labels", {}).items()},
        started=times.to_datetime(min(facts.get("at", start.header.time), start.header.time)),
        ended=times.to_datetime(end.header.time) if has_ended else None,
        outcome=ending.get(
            "outcome", "paused" if has_ended else "running" if is_running else "lost"
        ),
        error=ending.get("error") if has_ended else None,
        usage=sum((used.get(call) or UNREPORTED for call in calls), Usage()),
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
