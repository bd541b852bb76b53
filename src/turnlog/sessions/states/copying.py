"""Copies a session's saved states into a fork, in time that is in step with its log."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import chain, count, islice, pairwise
from typing import Any

from turnlog.format.events import Splice, StoredEvent, details_id
from turnlog.format.kinds import KEYED_KINDS, LATER_TIME
from turnlog.format.spans import Span
from turnlog.log.append import Draft, Terms, record
from turnlog.log.backend import SessionRef
from turnlog.log.log import Details, Log
from turnlog.sessions.fork import fork, where_from
from turnlog.sessions.states.reading import operation_of

_NOT_COPIED = "session_id", "subject", "actor", "reason", "made_by", LATER_TIME


class _Plan:
    """The records up to a version, and the ids that their items have in a copy.

    A copy numbers the items in the order in which its records first use them.
    """

    def __init__(self, source: Log, version: int) -> None:
        self.events = list(source.events(until=version, kinds=KEYED_KINDS))
        self.details = source.details(self.events)
        own = set(chain.from_iterable(event.item_ids for event in self.events))
        # A record may also use an item that the session stored before it had any records.
        unused = sorted(set(range(source.head.next_id)) - own)
        self.stored: list[list[int]] = []  # by each record of the copy
        for event, details in zip(self.events, self.details, strict=True):
            taken = []
            for start, stop in _own_spans(event, details):
                within = slice(bisect_left(unused, start), bisect_left(unused, stop))
                taken += unused[within]
                del unused[within]
            self.stored.append(sorted([*taken, *event.item_ids]))
        self.new_ids = dict(zip(chain(*self.stored), count()))
        self._breaks = sorted(
            old for old, new in self.new_ids.items() if self.new_ids.get(old - 1) != new - 1
        )
        self._versions = [event.version for event in self.events]

    def moved(self, version: int) -> int:
        """Returns a record's version in the copy, whose first event is its fork."""
        return 2 + bisect_left(self._versions, version)

    def spans(self, old: Iterable[Span]) -> list[Span]:
        found = []
        for start, stop in old:
            inner = self._breaks[
                bisect_right(self._breaks, start) : bisect_left(self._breaks, stop)
            ]
            pieces = pairwise([start, *inner, stop])
            found += [(self.new_ids[first], self.new_ids[end - 1] + 1) for first, end in pieces]
        return found

    def reference(self, base: Any, shared: int, *own: Span) -> list[Any]:
        if shared:
            base = self.moved(base) if isinstance(base, int) else [self.moved(base[0]), base[1]]
        return [base, shared, *map(list, self.spans(own))]


def copy_states(source: Log, terms: Terms, ref: SessionRef) -> None:
    """Makes a fork that has all of the records. The caller holds the locks of both."""
    if not source.head.follows_a_saved_state:
        return
    plan = _Plan(source, source.head.version)
    origins = where_from(source, list(plan.new_ids))
    log = fork(source, terms, ref, None, metadata=False, count=0, redacted=origins["redacted"])
    said = {key: iter(origins[key]) for key in ("original_times", "original_actors")}
    for event, old, stored in zip(plan.events, plan.details, plan.stored, strict=True):
        draft = Draft(event.header.kind, items=source.contents(stored, keep=False))
        # On PostgreSQL, each update of a row within one transaction is slower than the last.
        draft.is_followed = event is not plan.events[-1]
        if splice := event.header.splice:
            draft.splice = Splice(
                splice.start, plan.spans(splice.removed), plan.spans(splice.added)
            )
        new = {key: list(islice(each, len(stored))) for key, each in said.items()}
        new["lists"] = [plan.reference(*each) for each in old.get("lists", ())]
        new["uses"] = list(map(plan.moved, old.get("uses", ())))
        new["versions"] = [list(map(plan.moved, each)) for each in old.get("versions", ())]
        draft.details = {k: v for k, v in (old | new).items() if v and k not in _NOT_COPIED}
        if "key" in old:
            draft.header["operation"] = operation_of(log, old["key"], log.head.version + 1)
        record(log, terms, draft)


def copied_ids(source: Log, version: int) -> dict[int, int]:
    """Returns the id that each item and record has in a copy that was made at `version`."""
    plan = _Plan(source, version)
    records = {details_id(e.version): details_id(plan.moved(e.version)) for e in plan.events}
    return plan.new_ids | records


def _own_spans(event: StoredEvent, details: Details) -> list[Span]:
    """Returns the spans that a record names, apart from what it shares with an earlier one."""
    added = event.header.splice.added if event.header.splice else []
    return [*added, *(span for _, _, *own in details.get("lists", ()) for span in own)]
