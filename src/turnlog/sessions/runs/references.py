"""Works out how a record can refer to its input, so that it stores only what is new.

An entry is found among the session's items, or among the copies that an earlier record has. The
references themselves would grow with the conversation too, so a record shares those of an earlier
one. `inputs.py` reads them.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from turnlog.format import items
from turnlog.format.events import details_id
from turnlog.items import continued
from turnlog.log.log import Details, Log
from turnlog.sessions.read import nearby_ids
from turnlog.sessions.runs.inputs import InputPart, Inputs, Place

_MANY_PARTS = 8  # With fewer, a record shares none.
_SLICE_SAVES = 3  # parts, at the least
# So many bytes of earlier records are looked through, and a few more for each that is not found.
# A history is thus copied again only after several times its size was stored.
_LOOKED_BACK, _PER_MISSING_BYTE, _PER_RECORD = 4096, 8, 256
_OPENING = 200  # bytes, by which a copy is taken to be of the same conversation


def refer(log: Log, given: Sequence[bytes], likely: int = 0) -> Details:
    """Returns the keys that stand for `given` in the next event.

    `likely` is the version of a record with a similar input, which is tried before the last calls.
    """
    ids = _among_the_items(log, given)
    earlier = _EarlierInputs(log, {e for e, found in zip(given, ids, strict=True) if found is None})
    listed = [(0, each) for each in ids if each is not None]
    if earlier.missing or len(_as_parts(listed)) >= _MANY_PARTS:
        earlier.look_back(likely)
    version, copies, places = log.head.version + 1, list[Any](), list[Place]()
    for entry, item_id in zip(given, ids, strict=True):
        if item_id is not None:
            places.append((0, item_id))
            continue
        if entry not in earlier.known:
            kept, texts = earlier.extended.get(entry, ([], []))
            item, own = items.decode(entry), list(kept)
            for text in texts:
                first = continued.with_text(item, text)
                copies.append(continued.piece(item, text, own[-1]) if own else first)
                own.append((version, len(copies) - 1))
            if not own:
                own.append((version, len(copies)))
                copies.append(item)
            earlier.known[entry] = own
        places += earlier.known[entry]
    found: Details = {"input": _as_parts(places), **({"copies": copies} if copies else {})}
    if earlier.base and len(found["input"]) >= _MANY_PARTS:
        found |= earlier.sharing(places)
    return found


class _EarlierInputs:
    """Looks for the `missing` entries in the inputs of earlier records."""

    def __init__(self, log: Log, missing: set[bytes]) -> None:
        self._log, self._inputs, self.missing = log, Inputs(log, ()), missing
        self.known: dict[bytes, list[Place]] = {}
        # For a text that has grown: the pieces that it keeps, and the texts of its other pieces.
        self.extended: dict[bytes, tuple[list[Place], list[str]]] = {}
        self.base = 0  # the record that had the most
        self._most_found = -1

    def look_back(self, likely: int) -> None:
        calls = (event.version for event in self._log.events(kinds=["call"], newest_first=True))
        spent, (budget, openings, has_long) = 0, self._wanted()
        for version in chain([likely] if likely else (), calls):
            [data] = self._log.contents([details_id(version)])
            details = items.decode(data)
            copies = details.get("copies", [])
            is_related = (
                any(each[:_OPENING] in openings for each in items.encode_each(copies))
                or (has_long and any(map(continued.is_piece, copies)))
                or (not self.base and ("number" in details or len(details["input"]) > 1))
            )
            if is_related or version == likely:
                self._look_in(version)
                budget, openings, has_long = self._wanted()
            if (spent := spent + len(data) + _PER_RECORD) > budget:
                return

    def sharing(self, places: list[Place]) -> Details:
        """Returns the parts for `places`, with slices of an earlier input.

        Records are numbered, and each builds on the one that has its number without the lowest
        bit. So reading one takes a few records and not all, and each has a few parts of its own.
        """
        base, number = self.base, self._number(self.base) + 1
        while self._number(base) > number & (number - 1):
            if not (lower := [-s for s, _, _ in self._inputs.parts[base] if s < 0]):
                break
            base = lower[0]
        return {"input": [*_sliced(places, base, self._inputs.places(base))], "number": number}

    def _number(self, version: int) -> int:
        number: int = self._log.details_at(version).get("number", 0)
        return number

    def _wanted(self) -> tuple[int, set[bytes], bool]:
        sizes = list(map(len, self.missing))
        has_long = max(sizes, default=0) >= continued.SHARED_AT_LEAST
        budget = _LOOKED_BACK + _PER_MISSING_BYTE * sum(sizes)
        return budget, {each[:_OPENING] for each in self.missing}, has_long

    def _look_in(self, version: int) -> None:
        self._inputs.load(self._log, [version])
        places = self._inputs.places(version)
        entries, before = self._inputs.entries(places), len(self.missing)
        groups: list[list[int]] = []  # of indexes, for each message and its pieces
        for index, entry in enumerate(entries):
            if groups and entry.startswith(continued.ENCODED_OPENING):
                groups[-1].append(index)
            else:
                groups.append([index])
        left = []
        for group in groups:
            entry = entries[group[0]]
            if len(group) > 1:
                pieces = items.decode_items([entries[each] for each in group])
                entry = items.encode(continued.whole(pieces), "A copy")
            # An item that is equal to a copy could be destroyed without it.
            if places[group[0]][0] and entry in self.missing:
                self.known[entry] = [places[each] for each in group]
                self.missing.remove(entry)
            elif places[group[0]][0] and len(entry) >= continued.SHARED_AT_LEAST:
                left.append((entry, group))
        growing = {entry[:_OPENING]: group for entry, group in left if entry not in self.known}
        for entry in [each for each in self.missing if each[:_OPENING] in growing]:
            group = growing[entry[:_OPENING]]
            self._extend(entry, [places[each] for each in group], [entries[e] for e in group])
        if (count := before - len(self.missing)) > self._most_found:
            self.base, self._most_found = version, count

    def _extend(self, entry: bytes, places: list[Place], pieces: list[bytes]) -> None:
        """Notes how `entry` continues the message with these pieces, if it does."""
        item, old = items.decode(entry), items.decode_items(pieces)
        text, texts = continued.text_of(item), [continued.text_of(each) or "" for each in old]
        is_alike = text and texts[0] and continued.with_text(item, texts[0]) == old[0]
        if text and is_alike and (found := continued.cut(text, texts)):
            self.extended[entry] = places[: found[0]], found[1]
            self.missing.remove(entry)


def _as_parts(places: Sequence[Place]) -> list[InputPart]:
    parts: list[InputPart] = []
    for source, index in places:
        if parts and parts[-1][0] == source and parts[-1][2] == index:
            parts[-1][2] += 1
        else:
            parts.append([source, index, index + 1])
    return parts


def _sliced(places: list[Place], base: int, theirs: list[Place]) -> Iterator[InputPart]:
    """Yields the parts for `places`, with a slice for each stretch that the record `base` has."""
    first = {place: index for index, place in reversed([*enumerate(theirs)])}
    done = own = 0  # From `own` on, places wait to be yielded as they are.
    while done < len(places):
        start, count = first.get(places[done], len(theirs)), 0
        most = min(len(places) - done, len(theirs) - start)
        while count < most and places[done + count] == theirs[start + count]:
            count += 1
        if len(_as_parts(places[done : done + count])) >= _SLICE_SAVES:
            yield from _as_parts(places[own:done])
            yield [-base, start, start + count]
            own = done + count
        done += max(count, 1)
    yield from _as_parts(places[own:])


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
