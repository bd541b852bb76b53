"""The admin log: store-wide acts, in a log like any other. It names sessions by uid only."""

from typing import Any

from turnlog.errors import TamperError
from turnlog.format.events import ADMIN_UID
from turnlog.log.append import Draft, append
from turnlog.log.backend import Backend
from turnlog.log.log import Log
from turnlog.log.notes import closed
from turnlog.log.open import find_log, inspect_log, inspect_uid
from turnlog.log.write import Terms, record
from turnlog.storage import queries
from turnlog.storage.transaction import Transaction


def admin_log(backend: Backend, transaction: Transaction) -> Log:
    return find_log(backend, transaction, backend.admin)


def record_act(
    backend: Backend,
    transaction: Transaction,
    terms: Terms,
    kind: str,
    details: dict[str, Any] | None = None,
    **header: Any,
) -> None:
    """The caller holds the lock `backend.admin.lookup`."""
    draft = Draft(kind, details=dict(details or {}), header=header)
    record(admin_log(backend, transaction), terms, draft)


def record_about(
    admin: Log, target: bytes, kind: str, details: dict[str, Any], *private: str, **header: Any
) -> None:
    """Its reason, and the details named in `private`, go when `target` is erased."""
    given = {key: value for key, value in details.items() if value is not None}
    is_as_of_old = kind == "export" and admin.transaction.format < 2  # Version 0.1 reads these.
    stored = given if is_as_of_old else closed(admin, target, given, ("reason", *private))
    append(admin, Draft(kind, details=stored, header={"target": target, **header}))


def record_alone(
    backend: Backend, terms: Terms, kind: str, details: dict[str, Any] | None = None, **header: Any
) -> None:
    backend.database.write(
        [backend.admin.lookup], lambda tx: record_act(backend, tx, terms, kind, details, **header)
    )


def targets_of(backend: Backend, transaction: Transaction, kind: str) -> set[bytes]:
    """The uids that acts of this kind name."""
    return {event.header.target for event in admin_log(backend, transaction).events_of_kind(kind)}


def quarantined_in(backend: Backend, snapshot: Any) -> set[bytes]:
    """As `targets_of`, for a Snapshot, which has no commit that would fill the cache."""
    rows = snapshot.rows(queries.SESSION_BY_UID, uid=ADMIN_UID)
    logs = [inspect_log(backend, snapshot, row) for row in rows]
    return {event.header.target for log in logs for event in log.events_of_kind("quarantine")}


def inspect_unless_quarantined(
    backend: Backend, transaction: Transaction, uid: bytes
) -> Log | None:
    try:
        return inspect_uid(backend, transaction, uid)
    except TamperError:  # A quarantined session has no head.
        if uid in targets_of(backend, transaction, "quarantine"):
            return None
        raise
