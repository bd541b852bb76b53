"""The audit index, which has a row for each sealed event, so that `Store.audit` can find it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from turnlog.errors import TamperError
from turnlog.format import items
from turnlog.format.events import StoredEvent
from turnlog.indexes.index import CheckedSession, Index, IndexCheck, Leaves, Loss
from turnlog.keys.keyring import Keyring
from turnlog.log.backend import Backend
from turnlog.log.log import Details
from turnlog.log.open import open_by_uid
from turnlog.storage import index_queries
from turnlog.storage.query import Row, Values
from turnlog.storage.transaction import Reader, Transaction

# In place of the kind, where the session was damaged or quarantined when its row was made.
UNREAD = "unread"
_NAMED_IN_A_SESSION = 10


class AuditRow(NamedTuple):
    time: int
    uid: bytes
    version: int
    kind: str
    about: bytes  # the session that an act concerns, or else the event's own log
    actor: bytes | None


def audit_row(keyring: Keyring | None, uid: bytes, event: StoredEvent, actor: Any) -> AuditRow:
    header = event.header
    lookup = keyring.actor_lookup(actor) if keyring else None
    return AuditRow(header.time, uid, event.version, header.kind, header.target or uid, lookup)


def rows_of_leaves(
    backend: Backend, transaction: Transaction, leaves: Leaves
) -> dict[int, AuditRow]:
    """Reads the events of these leaves, and returns the row for each position."""
    found = {}
    for uid, positions in leaves.items():
        try:
            log = open_by_uid(backend, transaction, uid)
            events = log.events_at(list(positions))
            rows = [
                audit_row(log.keyring, uid, event, details.get("actor"))
                for event, details in zip(events, log.details(events), strict=True)
            ]
        except TamperError:
            rows = [AuditRow(0, uid, version, UNREAD, uid, None) for version in positions]
        found.update({positions[row.version]: row for row in rows})
    return found


class AuditIndex(Index):
    name = "the audit index"
    table = index_queries.AUDIT

    def rows(self, backend: Backend, transaction: Transaction, leaves: Leaves) -> list[Values]:
        found = sorted(rows_of_leaves(backend, transaction, leaves).items())
        return [{"position": at, **row._asdict()} for at, row in found]

    def forget(self, transaction: Transaction, loss: Loss) -> None:
        """Clears the actors that are not kept. A redaction changes no actor."""
        if loss.kind != "redact":
            rows = transaction.rows(self.table.not_emptied, uid=loss.uid)
            gone = [{"at": at} for at, version in rows if not loss.kept_actors.details(version)]
            transaction.write(self.table.empty, gone)

    def check(self, session: CheckedSession) -> IndexCheck:
        return _AuditCheck(session)

    def check_table(self, reader: Reader, leaves: int, positions: range) -> list[str]:
        """Requires a row for every leaf up to the index's end."""
        first, last = positions.start, positions.stop - 1
        [(count,)] = reader.rows(index_queries.AUDIT_COUNT, first=first, last=last)
        end = self._end_within(reader, leaves)
        if end is None or count != len(range(first, min(last, end) + 1)):
            return ["its audit index has gaps, or rows that no sealed event accounts for"]
        return []


class _AuditCheck(IndexCheck):
    def __init__(self, session: CheckedSession) -> None:
        self._session, self._uid, self._keyring = session, session.uid, session.keyring
        self._unsettled: dict[int, object] = {}  # indexed actors, where a redaction took details
        self._wrong: list[int] = []
        self._lookups: dict[object, bytes | None] = {}

    def see(self, event: StoredEvent, details: bytes | None, row: Row | None) -> None:
        if row is None:
            return  # `check_table` reports the gap.
        sound, actor = row[1:-1] == audit_row(None, self._uid, event, None)[:-1], row[-1]
        if self._keyring and sound:
            if details:
                sound = actor == self._lookup(items.decode(details))
            elif not event.header.details:
                sound = actor is None
            elif self._session.key is None:
                sound = actor == self._lookup(self._session.details(event.version))
            else:
                self._unsettled[event.version] = actor
        if not sound and len(self._wrong) < _NAMED_IN_A_SESSION:
            self._wrong.append(event.version)

    def end(self) -> Iterator[tuple[int, str]]:
        for version, actor in self._unsettled.items():
            if actor != self._lookup(self._session.details(version)):
                self._wrong.append(version)
        return ((at, "its row in the audit index differs from the log") for at in self._wrong)

    def _lookup(self, details: Details) -> bytes | None:
        actor = details.get("actor")
        if self._keyring and actor not in self._lookups:
            self._lookups[actor] = self._keyring.actor_lookup(actor)
        return self._lookups[actor]
