"""A record names its input by reference: ids of the session's items, and copies of any others.

A part is `[0, start, stop]` for a span of ids, or `[version, start, stop]` for a slice of the
`copies` in that event's details. A record with a `base` begins with so many of an earlier record's
parts, so that its size does not grow with the conversation.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from turnlog.format import items
from turnlog.format.events import details_id
from turnlog.items.cuts import shared_start
from turnlog.log.log import Details, Log
from turnlog.sessions.read import nearby_ids

InputPart = list[int]
Place = tuple[int, int]  # a part's first number, and one index

_SHARED_AT_LEAST, _OWN_AT_MOST = 8, 32  # parts, for a base to be used


def refer(log: Log, given: Sequence[bytes], earlier: tuple[int, Details] | None = None) -> Details:
    """Returns the keys that stand for `given` in the next event. `earlier` is a similar record."""
    ids = _among_the_items(log, given)
    known = _copies_in(log, earlier[1]) if earlier and None in ids else {}
    copies: list[Any] = []
    parts: list[InputPart] = []
    for item, item_id in zip(given, ids, strict=True):
        if item_id is None and item not in known:
            known[item] = log.head.version + 1, len(copies)
            copies.append(items.decode(item))
        source, index = known[item] if item_id is None else (0, item_id)
        if parts and parts[-1][0] == source and parts[-1][2] == index:
            parts[-1][2] += 1
        else:
            parts.append([source, index, index + 1])
    found: Details = {"input": parts, **({"copies": copies} if copies else {})}
    if earlier and len(parts) >= _SHARED_AT_LEAST:
        base = earlier[1].get("base", earlier)[0]
        shared = shared_start(parts, log.details_at(base)["input"])
        if shared >= _SHARED_AT_LEAST and len(parts) - shared <= _OWN_AT_MOST:
            found |= {"base": [base, shared], "input": parts[shared:]}
    return found


def resolve(log: Log, details: Details) -> tuple[list[Any], list[int]]:
    """Returns a record's input, and the ids of the contents that they were read from."""
    places = list(_places(log, details))
    ids = [index for source, index in places if not source]
    stored = iter(items.decode_items(log.contents(ids)))
    copies = {source: log.details_at(source)["copies"] for source in {s for s, _ in places} - {0}}
    found = [copies[source][index] if source else next(stored) for source, index in places]
    return found, [*ids, *map(details_id, copies)]


def _places(log: Log, details: Details) -> Iterator[Place]:
    base, shared = details.get("base", (0, 0))
    parts = log.details_at(base)["input"][:shared] if base else []
    for source, start, stop in parts + details["input"]:
        yield from ((source, index) for index in range(start, stop))


def _copies_in(log: Log, details: Details) -> dict[bytes, Place]:
    places = [place for place in _places(log, details) if place[0]]
    copies = {source: log.details_at(source)["copies"] for source in {s for s, _ in places}}
    return {items.encode(copies[s][index], "A copy"): (s, index) for s, index in places}


def _among_the_items(log: Log, given: Sequence[bytes]) -> Sequence[int | None]:
    """Finds the id of an equal item for each of `given`, among the newest few times as many."""
    count = log.head.count
    ids = log.ids(max(count - len(given), 0), count)
    if log.contents(ids) == given:
        return ids
    ids = nearby_ids(log, len(given))
    positions = defaultdict(list)
    for position, item in enumerate(log.contents(ids)):
        positions[item].append(position)
    found: list[int | None] = []
    following = len(ids)
    for item in reversed(given):  # Of equal items, the nearest before the one that follows it.
        if equal := positions.get(item):
            following = equal[bisect_left(equal, following) - 1]
        found.append(ids[following] if equal else None)
    return found[::-1]
