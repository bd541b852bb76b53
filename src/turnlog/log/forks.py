"""Finds the forks of a session, and the session that a fork came from."""

from collections.abc import Sequence

from turnlog.errors import TamperError
from turnlog.log.backend import Backend
from turnlog.log.log import Log
from turnlog.log.open import open_by_uid
from turnlog.storage import queries
from turnlog.storage.transaction import Transaction


def parent(log: Log) -> str | None:
    if "fork" not in log.head.counts or log.head.erased:
        return None
    uid: str | None = log.details([log.event(1)])[0].get("origin", {}).get("uid")
    return uid


def children(backend: Backend, uid: bytes, transaction: Transaction) -> dict[bytes, bytes | None]:
    """Returns the uid and lookup of each fork of one session, as the index has them."""
    rows = transaction.rows(queries.FORKS, origin=backend.keyrings.latest.origin_lookup(uid))
    return {fork: lookup for fork, lookup in rows if isinstance(fork, bytes)}


def descendants(
    backend: Backend, transaction: Transaction, uids: Sequence[bytes]
) -> dict[bytes, bytes | None]:
    """Returns the uid and lookup of each fork of `uids` and of theirs, as the index has them."""
    roots, pending, found = set(uids), list(uids), {}
    while pending:
        for uid, lookup in children(backend, pending.pop(), transaction).items():
            if uid not in found and uid not in roots:
                found[uid] = lookup
                pending.append(uid)
    return found


def live_forks(
    backend: Backend, transaction: Transaction, uids: Sequence[bytes]
) -> dict[bytes, str | None]:
    """Returns the other sessions that descend from `uids` and hold content, with their readable
    ids.
    """
    found: dict[bytes, str | None] = {}
    for uid in descendants(backend, transaction, uids):
        try:
            if not (log := open_by_uid(backend, transaction, uid)).head.erased:
                found[uid] = log.description()["session_id"]
        except TamperError:
            if any(row[1] for row in transaction.rows(queries.SESSION_BY_UID, uid=uid)):
                found[uid] = None
    return found


def forks_of(backend: Backend, transaction: Transaction, uids: Sequence[bytes]) -> list[str]:
    """Returns the ids of `live_forks`, with the uid for one that cannot be read."""
    forks = live_forks(backend, transaction, uids).items()
    return sorted(uid.hex() if name is None else name for uid, name in forks)
