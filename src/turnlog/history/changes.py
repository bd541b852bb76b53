"""The changes to a list. Each is one splice, recorded as one event."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import count, takewhile
from operator import eq
from typing import Any, TypeVar

from turnlog.errors import ConflictError
from turnlog.history.append import Draft
from turnlog.history.log import Log
from turnlog.history.past import At, head_at
from turnlog.history.terms import Terms, record
from turnlog.model import items, spans, times
from turnlog.model.events import Splice, StoredEvent

T = TypeVar("T")


def add(terms: Terms, new: Sequence[bytes], log: Log) -> None:
    end = log.head.count
    record(log, terms, lambda: replacing(log, "add", end, end, new), ("add",), new)


def pop(terms: Terms, log: Log) -> Any:
    end = log.head.count
    event = record(log, terms, lambda: replacing(log, "pop", max(end - 1, 0), end), ("pop",))
    if event is None or event.header.splice is None:
        return None
    # An item that cannot be read fails the transaction, so it is never dropped unseen.
    return items.decode(log.contents(spans.ids(event.header.splice.removed))[0])


def clear(terms: Terms, log: Log) -> None:
    record(log, terms, lambda: replacing(log, "clear", 0, log.head.count), ("clear",))


def replace(
    kind: str, terms: Terms, new: Sequence[bytes], start: int, stop: int | None, log: Log
) -> int:
    def plan() -> Draft | None:
        end = log.head.count if stop is None else stop
        if not start <= end <= log.head.count:
            raise ValueError(
                f"The range {start}:{'' if stop is None else stop} does not lie within the "
                f"session's {log.head.count} items. Nothing was recorded."
            )
        if kind == "edit" and end - start == len(new) and log.contents(log.ids(start, end)) == new:
            return None
        return replacing(log, kind, start, end, new)

    return version_after(log, record(log, terms, plan, (kind, start, stop), new))


def set_items(terms: Terms, wanted: Sequence[bytes], log: Log) -> int:
    def plan() -> Draft | None:
        ids = log.all_ids(log.head)
        stored = log.contents(ids)
        start, old, new = _differing_middle(stored, wanted)
        # Passing over items that repeat often keeps a long comparison from taking quadratic time.
        matcher = SequenceMatcher(None, old, new, autojunk=len(old) * len(new) > 10**6)
        kept = {
            new_index + step: ids[start + old_index + step]
            for old_index, new_index, size in matcher.get_matching_blocks()
            for step in range(size)
        }
        fresh_ids = count(log.head.next_id)
        added = [kept[index] if index in kept else next(fresh_ids) for index in range(len(new))]
        fresh = [item for index, item in enumerate(new) if index not in kept]
        kind = "add" if start == len(ids) else "edit"
        return _splicing(kind, start, ids[start : start + len(old)], added, fresh)

    return version_after(log, record(log, terms, plan, ("set_items",), wanted, _list_after))


def replace_suffix(terms: Terms, expected: Sequence[bytes], new: Sequence[bytes], log: Log) -> int:
    def plan() -> Draft | None:
        end = log.head.count
        start = end - len(expected)
        if start < 0 or not all(map(items.same_item, log.contents(log.ids(start, end)), expected)):
            raise ConflictError("The list does not end with the expected items. Read it again.")
        return replacing(log, "edit" if expected else "add", start, end, new)

    def removed_and_stored(log: Log, event: StoredEvent) -> list[int]:
        return [
            *spans.ids(event.header.splice.removed if event.header.splice else ()),
            *event.item_ids,
        ]

    call, given = ("replace_suffix", len(expected)), [*expected, *new]
    return version_after(log, record(log, terms, plan, call, given, removed_and_stored))


def revert(terms: Terms, to: At, log: Log) -> int:
    def plan() -> Draft | None:
        earlier = head_at(log, to)
        draft = _splicing("revert", *_differing_middle(*map(log.all_ids, (log.head, earlier))))
        if draft:
            draft.details["to"] = earlier.version
        return draft

    call = ("revert", to if isinstance(to, int) else {"time": times.from_datetime(to)})
    return version_after(log, record(log, terms, plan, call))


def _list_after(log: Log, event: StoredEvent) -> list[int]:
    return log.all_ids(head_at(log, event.version))


def _differing_middle(old: Sequence[T], new: Sequence[T]) -> tuple[int, Sequence[T], Sequence[T]]:
    """Where the two first differ, and what is left of each without their common ends."""
    start = sum(takewhile(bool, map(eq, old, new)))
    old, new = old[start:], new[start:]
    tail = sum(takewhile(bool, map(eq, reversed(old), reversed(new))))
    return start, old[: len(old) - tail], new[: len(new) - tail]


def _splicing(
    kind: str, start: int, removed: Sequence[int], added: Sequence[int], new: Sequence[bytes] = ()
) -> Draft | None:
    if not removed and not added:
        return None
    return Draft(kind, Splice(start, spans.from_ids(removed), spans.from_ids(added)), new)


def replacing(
    log: Log, kind: str, start: int, stop: int, new: Sequence[bytes] = ()
) -> Draft | None:
    """Puts `new` in place of positions `start:stop`. None if that changes nothing."""
    if start == stop and not new:
        return None
    removed = log.spans(start, stop) if start < stop else []
    added = [(log.head.next_id, log.head.next_id + len(new))] if new else []
    return Draft(kind, Splice(start, removed, added), new)


def version_after(log: Log, event: StoredEvent | None) -> int:
    return event.version if event else log.head.version
