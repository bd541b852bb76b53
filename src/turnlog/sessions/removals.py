"""Finds the event that took an item off the list."""

from collections.abc import Iterable

from turnlog.format import spans
from turnlog.log.log import Log
from turnlog.results import Event
from turnlog.sessions.read import is_compaction, public_events


class Removals:
    """Finds the removals of one session's items. It reads each event once, however it is used."""

    def __init__(self) -> None:
        self._scanned = 0
        self._versions: dict[int, int] = {}  # by the id of each item that is off the list
        self._summaries: dict[int, range] = {}  # their ids, by the version of each compaction

    def of(self, log: Log, ids: Iterable[int]) -> dict[int, Event]:
        for event in log.events(self._scanned):
            if splice := event.header.splice:
                self._versions.update(dict.fromkeys(spans.ids(splice.removed), event.version))
                for item_id in spans.ids(splice.added) if self._versions else ():
                    self._versions.pop(item_id, None)
            if is_compaction(event):
                self._summaries[event.version] = event.item_ids
            self._scanned = event.version
        versions = {each: self._removal(each) for each in ids if each in self._versions}
        events = public_events(log, log.events_at(sorted({*versions.values()})))
        by_version = {event.version: event for event in events}
        return {item_id: by_version[version] for item_id, version in versions.items()}

    def _removal(self, item_id: int) -> int:
        """Returns the version that removed an item, or for a summarised one its summary."""
        first = version = self._versions[item_id]
        while summary := self._summaries.get(version):
            if not all(each in self._versions for each in summary):
                return first
            version = max(self._versions[each] for each in summary)
        return version
