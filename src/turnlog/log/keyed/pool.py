"""Gives each item that a record refers to an id: that of an equal stored item, or a new one."""

from collections.abc import Sequence

from turnlog.format import items
from turnlog.log.log import Log
from turnlog.log.matching import matches, shared_start

_RECENT = 64  # items, beside twice as many as the record has


class Pool:
    """It looks in the list, among `near` and among the newest items, so never through the log.

    `size` is how many items the record has. `read_at` is the session's next id when the writer
    read the items that it holds in memory.
    """

    def __init__(self, log: Log, near: Sequence[int], size: int, read_at: int | None) -> None:
        self._log, head = log, log.head
        self.listed = log.all_ids(head)
        self.new: list[bytes] = []
        recent = range(max(head.next_id - _RECENT - 2 * size, 0), head.next_id)
        ids = sorted({*recent, *near}.difference(self.listed, log.replacement_ids())) + self.listed
        stored = log.contents(ids)
        self.ids = dict(zip(stored, ids, strict=True))
        self._stored_list = stored[len(ids) - len(self.listed) :]
        self._placed_list: tuple[Sequence[bytes], list[int]] = (), []
        self._redacted: dict[str, bytes] = {}  # since the writer read them, by their foreign ids
        if head.redactions and read_at is not None:
            replaced = log.replacements(ids)
            for each, item in zip(ids, stored, strict=True):
                if replaced.get(each, -1) >= read_at and (name := foreign_id(item)):
                    self._redacted[name] = item

    def place(self, given: Sequence[bytes]) -> list[int]:
        if given == self._placed_list[0]:
            return self._placed_list[1]
        return [self.ids[e] if e in self.ids else self._add(e) for e in self._as_redacted(given)]

    def place_list(self, given: Sequence[bytes]) -> list[int]:
        """For the session's list, which holds no id twice and never reorders those it keeps."""
        wanted = self._as_redacted(given)
        start = shared_start(self._stored_list, wanted)
        pairs = matches(self._stored_list[start:], wanted[start:])
        kept = {new: self.listed[start + old] for old, new in pairs}
        taken, ids = set(self.listed), self.listed[:start]
        for index, item in enumerate(wanted[start:]):
            if (item_id := kept.get(index)) is None:
                if (item_id := self.ids.get(item)) is None or item_id in taken:
                    item_id = self._add(item)
                taken.add(item_id)
            ids.append(item_id)
        self._placed_list = given, ids
        return ids

    def _add(self, item: bytes) -> int:
        self.ids[item] = self._log.head.next_id + len(self.new)
        self.new.append(items.within_limits(item, "A message"))
        return self.ids[item]

    def _as_redacted(self, given: Sequence[bytes]) -> Sequence[bytes]:
        """A writer that still holds the old text must not bring it back."""
        if not self._redacted:
            return given
        return [self._redacted.get(foreign_id(item) or "", item) for item in given]


def foreign_id(item: bytes) -> str | None:
    name = items.decode(item).get("id")
    return name if isinstance(name, str) and name else None
