"""Gives each item that a record refers to an id: that of an equal stored item, or a new one."""

from collections.abc import Sequence

from turnlog.format import items
from turnlog.log.log import Log
from turnlog.sessions.matching import matches, shared_start
from turnlog.sessions.read import newest_ids


class Pool:
    """It looks in the list, among `near` and among the newest items, so never through the log.

    `size` is how many items the record has.
    """

    def __init__(self, log: Log, near: Sequence[int], size: int) -> None:
        self._log, head = log, log.head
        self.listed = log.all_ids(head)
        self.new: list[bytes] = []
        ids = sorted(newest_ids(log, size).union(near).difference(self.listed)) + self.listed
        stored = log.contents(ids)
        self.ids = dict(zip(stored, ids, strict=True))
        self._stored_list = stored[len(ids) - len(self.listed) :]
        self._placed_list: tuple[Sequence[bytes], list[int]] = (), []

    def place(self, given: Sequence[bytes]) -> list[int]:
        if given == self._placed_list[0]:
            return self._placed_list[1]
        left = self._log.without_destroyed_text(given)
        return [self.ids[each] if each in self.ids else self._add(each) for each in left]

    def place_list(self, given: Sequence[bytes]) -> list[int]:
        """For the session's list, which holds no id twice and never reorders those it keeps."""
        wanted = self._log.without_destroyed_text(given)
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
