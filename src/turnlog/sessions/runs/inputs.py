"""Reads the inputs of records, which are stored by reference.

An input is a list of parts. `[0, start, stop]` is a span of the session's ids. `[version, start,
stop]` is a slice of the `copies` in that event's details, and `[-version, start, stop]` is a slice
of that event's own input.
"""

from collections.abc import Iterable
from itertools import islice, repeat
from typing import Any

from turnlog.format import items, paging
from turnlog.format.events import details_id
from turnlog.items import continued
from turnlog.log.log import Details, Log

InputPart = list[int]
Place = tuple[int, int]  # 0 and an item's id, or a version and an index into its copies


class Inputs:
    """The inputs of some records. It holds each entry once, however many of them have it."""

    def __init__(self, log: Log, versions: Iterable[int]) -> None:
        self.parts: dict[int, list[InputPart]] = {}
        self._stored: dict[Place, bytes] = {}
        self._followed: set[int] = set()  # the records whose entries are all here
        self.load(log, versions)

    def load(self, log: Log, versions: Iterable[int]) -> None:
        """Reads what the inputs of these records refer to."""
        wanted, parts = set(versions), list[InputPart]()
        while wanted := wanted - self._followed:
            self._followed |= wanted
            self._read(log, wanted)
            new = [part for version in wanted for part in self.parts[version]]
            wanted = {-source for source, _, _ in new if source < 0}
            parts += new
        self._read(log, {source for source, _, _ in parts if source > 0})
        ids, done = [], 0
        for _, start, stop in sorted(part for part in parts if not part[0]):
            ids += [each for each in range(max(start, done), stop) if (0, each) not in self._stored]
            done = max(done, stop)
        self._stored.update(zip(zip(repeat(0), ids), log.contents(ids), strict=True))

    def places(self, version: int) -> list[Place]:
        """Returns where each entry of a record's input is stored."""
        found: list[Place] = []
        bases = {-s: self.places(-s) for s in {part[0] for part in self.parts[version]} if s < 0}
        for source, start, stop in self.parts[version]:
            if source < 0:
                found += bases[-source][start:stop]
            else:
                found += zip(repeat(source), range(start, stop))
        return found

    def entries(self, places: Iterable[Place]) -> list[bytes]:
        return [self._stored[place] for place in places]

    def items(self, version: int, start: int = 0, stop: int | None = None) -> list[Any]:
        """Returns a record's input, or a slice of it, as new objects."""
        entries = self.entries(self.places(version))
        decoded = items.decode_items(entries) if stop is None else map(items.decode, entries)
        return [continued.whole(each) for each in islice(continued.joined(decoded), start, stop)]

    def sources(self, version: int) -> set[int]:
        """Returns the ids of the contents that a record's input is read from."""
        return {details_id(source) if source else index for source, index in self.places(version)}

    def _read(self, log: Log, versions: set[int]) -> None:
        for batch in paging.batched(sorted(versions - self.parts.keys()), paging.ROWS):
            found = items.decode_items(log.contents([details_id(each) for each in batch]))
            for version, details in zip(batch, found, strict=True):
                self.parts[version] = parts_of(log, details)
                copies = items.encode_each(details.get("copies", []))
                self._stored.update(((version, n), each) for n, each in enumerate(copies))


def parts_of(log: Log, details: Details) -> list[InputPart]:
    """Returns the parts of a record's input. In format 2, some could be those of its `base`."""
    base, shared = details.get("base", (0, 0))
    first: list[InputPart] = log.details_at(base)["input"][:shared] if base else []
    return [*first, *details.get("input", ())]
