"""The changes to a list. Each is one splice, recorded as one event."""

from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from turnlog.errors import ConflictError
from turnlog.format import items, spans, times
from turnlog.format.events import Splice, StoredEvent
from turnlog.format.head import Head
from turnlog.log.append import Draft, Terms, record
from turnlog.log.backend import Backend, SessionRef
from turnlog.log.log import Log
from turnlog.log.open import read_now, write_now
from turnlog.log.past import At, head_at
from turnlog.sessions.matching import differing_middle, matches
from turnlog.sessions.runs.active import ActiveRun
from turnlog.sessions.transcript import add_tally


def add(log: Log, terms: Terms, new: Sequence[bytes]) -> None:
    first = log.head.next_id
    splice = Splice(log.head.count, [], [(first, first + len(new))])
    record(log, terms, Draft("add", splice, new) if new else None, ("add",), new)


def nothing(log: Log, terms: Terms) -> int:
    """Changes no item, and uses up the operation id."""
    return version_after(log, record(log, terms, Draft("add"), ("nothing",)))


def pop(log: Log, terms: Terms) -> Any:
    end = log.head.count
    event = record(log, terms, lambda: replacing(log, "pop", max(end - 1, 0), end), ("pop",))
    if event is None or event.header.splice is None:
        return None
    # An item that cannot be read fails the transaction, so it is never dropped unseen.
    return items.decode(log.contents(spans.ids(event.header.splice.removed))[0])


def clear(log: Log, terms: Terms) -> None:
    record(log, terms, lambda: replacing(log, "clear", 0, log.head.count), ("clear",))


def cut_back(log: Log, terms: Terms, count: int) -> None:
    """Leaves the first `count` items, as a rewind does."""
    record(log, terms, lambda: replacing(log, "rewind", count, log.head.count))


def replace(
    log: Log, terms: Terms, kind: str, new: Sequence[bytes], start: int, stop: int | None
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


def replace_suffix(
    log: Log,
    terms: Terms,
    unmasked: Sequence[bytes],
    expected: Sequence[bytes],
    new: Sequence[bytes],
) -> int:
    """Replaces the newest items, each of which must equal its `expected` or `unmasked` form."""

    def is_expected(stored: bytes, *forms: bytes) -> bool:
        return any(items.same_item(stored, form) for form in forms)

    def plan() -> Draft | None:
        end = log.head.count
        start = end - len(expected)
        if start < 0 or not all(
            map(is_expected, log.contents(log.ids(start, end)), expected, unmasked)
        ):
            raise ConflictError("The list does not end with the expected items. Read it again.")
        return replacing(log, "edit" if expected else "add", start, end, new)

    def removed_and_stored(log: Log, event: StoredEvent) -> list[int]:
        return [
            *spans.ids(event.header.splice.removed if event.header.splice else ()),
            *event.item_ids,
        ]

    call, given = ("replace_suffix", len(expected)), [*expected, *new]
    return version_after(log, record(log, terms, plan, call, given, removed_and_stored))


class _Matched(NamedTuple):
    """For each wanted item, the id of an equal one in the list at `head`, if there is one."""

    head: Head
    ids: list[int | None]
    redactions: int  # how many the wanted items are known to be past


def set_items(backend: Backend, ref: SessionRef, terms: Terms, wanted: Sequence[bytes]) -> int:
    """Blocks, and makes the list equal `wanted`. It finds the difference outside the lock."""

    def read(log: Log) -> tuple[Head, list[int], list[bytes]]:
        ids = log.all_ids(log.head)
        return log.head, ids, log.contents(ids)

    head, ids, stored = read_now(backend, ref, read)
    seen = ref.seen_redactions if terms.expected_version is None else None
    matched = _Matched(head, [None] * len(wanted), head.redactions if seen is None else seen)
    for old_index, new_index in matches(stored, wanted):
        matched.ids[new_index] = ids[old_index]

    def list_after(log: Log, event: StoredEvent) -> list[int]:
        return log.all_ids(head_at(log, event.version))

    def write(log: Log) -> int:
        plan = partial(_difference, log, wanted, matched)
        return version_after(log, record(log, terms, plan, ("set_items",), wanted, list_after))

    version = write_now(backend, ref, write)
    ref.seen_redactions = matched.redactions
    return version


def _difference(log: Log, wanted: Sequence[bytes], matched: _Matched) -> Draft | None:
    """Drafts the change. What others have removed since the match is stored again."""
    if log.head.redactions != matched.redactions:
        raise ConflictError(
            "The session was redacted since its list was read, and these items may hold the "
            "destroyed text. Read it again and retry."
        )
    listed = log.all_ids(log.head)
    usable = set(listed) if log.descends_from(matched.head) else set()
    # No change reorders the items that it keeps, so the usable ones are still in order.
    fresh_ids = count(log.head.next_id)
    ids = [each if each in usable else next(fresh_ids) for each in matched.ids]
    fresh = [item for item, each in zip(wanted, matched.ids, strict=True) if each not in usable]
    return becoming(log, "add" if ids[: len(listed)] == listed else "edit", listed, ids, fresh)


def revert(log: Log, terms: Terms, to: At) -> int:
    def plan() -> Draft | None:
        refuse_during_a_run(log, terms)
        earlier = head_at(log, to)
        listed, ids = log.all_ids(log.head), log.all_ids(earlier)
        draft = becoming(log, "revert", listed, ids, same_list_as=earlier)
        if draft:
            draft.details["to"] = earlier.version
        return draft

    call = ("revert", to if isinstance(to, int) else {"time": times.from_datetime(to)})
    return version_after(log, record(log, terms, plan, call))


def refuse_during_a_run(log: Log, terms: Terms) -> None:
    """Raises if another run has the claim, as its answer would follow messages it never saw."""
    is_its_own = isinstance(terms.run, ActiveRun) and terms.run.takes_the_claim
    if log.head.is_claimed and not is_its_own:
        raise ConflictError("A run has this session. Try again when it has ended.")


def becoming(
    log: Log,
    kind: str,
    listed: Sequence[int],
    ids: Sequence[int],
    new: Sequence[bytes] = (),
    same_list_as: Head | None = None,
) -> Draft | None:
    """Drafts the change from the present list, `listed`, to `ids`. None if they are equal."""
    start, removed, added = differing_middle(listed, ids)
    if not removed and not added:
        return None
    draft = Draft(kind, Splice(start, spans.from_ids(removed), spans.from_ids(added)), new)
    add_tally(log, draft, same_list_as)
    return draft


def replacing(
    log: Log, kind: str, start: int, stop: int, new: Sequence[bytes] = ()
) -> Draft | None:
    """Drafts the change that puts `new` at positions `start:stop`. None if it is empty."""
    if start == stop and not new:
        return None
    removed = log.spans(start, stop) if start < stop else []
    added = [(log.head.next_id, log.head.next_id + len(new))] if new else []
    draft = Draft(kind, Splice(start, removed, added), new)
    add_tally(log, draft)
    return draft


def version_after(log: Log, event: StoredEvent | None) -> int:
    return event.version if event else log.head.version
