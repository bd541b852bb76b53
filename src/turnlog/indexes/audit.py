"""The audit index: a row for each sealed event, by which `Store.audit` finds it.

It is filled after sealing and in transactions of its own, so no write and no seal waits for it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from turnlog.errors import TamperError
from turnlog.format import paging
from turnlog.format.events import StoredEvent
from turnlog.format.kept_actors import KeptActors
from turnlog.keys.keyring import Keyring
from turnlog.log.backend import Backend
from turnlog.log.open import open_by_uid
from turnlog.storage import audit_queries, index_queries, locks
from turnlog.storage.query import Row
from turnlog.storage.transaction import Transaction

# In place of the kind, where the session was damaged or quarantined when its row was made.
UNREAD = "unread"


class IndexRow(NamedTuple):
    time: int
    uid: bytes
    version: int
    kind: str
    about: bytes  # the session that an act concerns, or else the event's own log
    actor: bytes | None


def index_row(keyring: Keyring | None, uid: bytes, event: StoredEvent, actor: Any) -> IndexRow:
    header = event.header
    lookup = keyring.actor_lookup(actor) if keyring else None
    return IndexRow(header.time, uid, event.version, header.kind, header.target or uid, lookup)


def rows_of_leaves(
    backend: Backend, transaction: Transaction, leaves: Sequence[Row]
) -> dict[int, IndexRow]:
    """By position."""
    by_uid: dict[bytes, dict[int, int]] = defaultdict(dict)
    for position, uid, version, _ in leaves:
        by_uid[uid][version] = position
    found = {}
    for uid, positions in by_uid.items():
        try:
            log = open_by_uid(backend, transaction, uid)
            events = log.events_at(list(positions))
            rows = [
                index_row(log.keyring, uid, event, details.get("actor"))
                for event, details in zip(events, log.details(events), strict=True)
            ]
        except TamperError:
            rows = [IndexRow(0, uid, version, UNREAD, uid, None) for version in positions]
        found.update({positions[row.version]: row for row in rows})
    return found


def index_end(transaction: Transaction) -> int:
    """The position up to which it is filled."""
    end: int = transaction.rows(index_queries.END)[0][0] or 0
    return end


def filling(backend: Backend) -> Iterator[int]:
    """Fills it a batch at a time, and yields how many events it has taken in."""

    def next_leaves(transaction: Transaction, limit: int = 1) -> list[Row]:
        after = index_end(transaction)
        return transaction.rows(audit_queries.LEAVES_AFTER, after=after, limit=limit)

    def job(transaction: Transaction) -> int:
        return _insert(backend, transaction, next_leaves(transaction, paging.ROWS))

    database, done = backend.database, 0
    more = bool(database.read(next_leaves))
    while more:
        done += (filled := database.write([locks.INDEX], job))
        more = filled == paging.ROWS
        yield done


def rebuild_index(backend: Backend, uid: bytes | None) -> None:
    """Makes the rows of one session again, or all rows."""

    def of_session(after: int, transaction: Transaction) -> list[Row]:
        page = {"after": after, "last": index_end(transaction), "limit": paging.ROWS}
        leaves = transaction.rows(index_queries.INDEXED_LEAVES, uid=uid, **page)
        transaction.write(index_queries.DELETE, [{"at": leaf[0]} for leaf in leaves])
        _insert(backend, transaction, leaves)
        return leaves

    database, after = backend.database, 0
    if uid is None:
        database.write([locks.INDEX], lambda tx: tx.write(index_queries.DELETE_ALL, [{}]))
        for _ in filling(backend):
            pass
        return
    while leaves := database.write([locks.INDEX], partial(of_session, after)):
        after = leaves[-1][2]


def clear_actors(transaction: Transaction, uid: bytes, kept: KeptActors | None = None) -> None:
    """The caller holds `locks.INDEX`."""
    rows = transaction.rows(index_queries.WITH_ACTORS, uid=uid)
    gone = [{"at": at} for at, version in rows if not (kept and kept.details(version))]
    transaction.write(index_queries.CLEAR_ACTOR, gone)


def _insert(backend: Backend, transaction: Transaction, leaves: Sequence[Row]) -> int:
    rows = sorted(rows_of_leaves(backend, transaction, leaves).items())
    transaction.write(index_queries.INSERT, [{"position": at, **r._asdict()} for at, r in rows])
    return len(leaves)
