"""Which legal holds are in force: on a session, on a subject, and on a session's forks."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from turnlog.format.events import StoredEvent
from turnlog.log.admin import admin_log
from turnlog.log.backend import Backend
from turnlog.log.fork import descendants
from turnlog.log.log import Log
from turnlog.storage.transaction import Transaction

Placed = tuple[StoredEvent, dict[str, Any]]


class Holds:
    """As one transaction sees them. To rely on the answer, it holds the admin log's lock."""

    def __init__(self, backend: Backend, transaction: Transaction) -> None:
        self._backend, self._transaction = backend, transaction

    def names(self, log: Log) -> list[str]:
        """Of all the holds that cover a session."""
        names = {details["name"] for _, details in on_the_session(log)}
        if not log.head.erased:
            names.update(self.of_subject(log.description().get("subject")))
            if "fork" in log.head.counts and self.on_forks:
                names.update(self.inherited(next(log.events(1, 1)).header.origin))
        return sorted(names)

    def of_subject(self, subject: str | None) -> list[str]:
        return self._by_subject.get(subject, [])

    def inherited(self, origin: bytes) -> list[str]:
        """Those that cover a fork with this origin."""
        return self._by_origin.get(origin, [])

    @cached_property
    def on_subjects(self) -> list[Placed]:
        return list(_in_force(self._admin, "hold_subject", "release_subject"))

    @cached_property
    def on_forks(self) -> list[Placed]:
        return list(_in_force(self._admin, "hold_forks", "release_forks"))

    @cached_property
    def _admin(self) -> Log:
        return admin_log(self._backend, self._transaction)

    @cached_property
    def _by_subject(self) -> dict[str | None, list[str]]:
        found = defaultdict(list)
        for _, details in self.on_subjects:
            found[details["subject"]].append(details["name"])
        return found

    @cached_property
    def _by_origin(self) -> dict[bytes, list[str]]:
        found = defaultdict(list)
        for event, details in self.on_forks:
            root = event.header.target
            for uid in (root, *descendants(self._backend, self._transaction, [root])):
                found[self._admin.keyring.origin_lookup(uid)].append(details["name"])
        return found


def on_the_session(log: Log) -> Iterator[Placed]:
    return _in_force(log, "hold", "release")


def _in_force(log: Log, placing: str, lifting: str) -> Iterator[Placed]:
    """A name is only ever held when it is free, and released when it is held."""
    if log.head.counts.get(placing, 0) == log.head.counts.get(lifting, 0):
        return
    events = log.events_of_kind(placing) + log.events_of_kind(lifting)
    events.sort(key=lambda event: event.version)
    last = {
        (event.header.target, details.get("subject"), details["name"]): (event, details)
        for event, details in zip(events, log.details(events), strict=True)
        # An erasure takes a session's names of holds, and the subject of one that was lifted.
        if "name" in details and ("subject" in details or placing != "hold_subject")
    }
    yield from (each for each in last.values() if each[0].header.kind == placing)
