"""The admin log: store-wide acts, in a log like any other. It names sessions by uid only."""

from typing import Any

from turnlog.log.append import Draft, Terms, append, record
from turnlog.log.backend import Backend
from turnlog.log.log import Log
from turnlog.log.notes import closed
from turnlog.log.open import open_admin_log
from turnlog.storage.transaction import Transaction


def record_act(
    backend: Backend,
    transaction: Transaction,
    terms: Terms,
    kind: str,
    details: dict[str, Any] | None = None,
    **header: Any,
) -> None:
    """Appends an act to the admin log. The caller holds the lock `backend.admin.lookup`."""
    draft = Draft(kind, details=dict(details or {}), header=header)
    record(open_admin_log(backend, transaction), terms, draft)


def record_about(
    admin: Log, target: bytes, kind: str, details: dict[str, Any], *private: str, **header: Any
) -> None:
    """Appends an act on one session. Erasing that session takes its reason and `private` keys."""
    given = {key: value for key, value in details.items() if value is not None}
    stored = closed(admin, target, given, ("reason", *private))
    append(admin, Draft(kind, details=stored, header={"target": target, **header}))


def record_alone(
    backend: Backend, terms: Terms, kind: str, details: dict[str, Any] | None = None, **header: Any
) -> None:
    backend.database.write(
        [backend.admin.lookup], lambda tx: record_act(backend, tx, terms, kind, details, **header)
    )


def targets_of(backend: Backend, transaction: Transaction, kind: str) -> set[bytes]:
    """Returns the uids that acts of this kind name."""
    return {
        event.header.target for event in open_admin_log(backend, transaction).events(kinds=[kind])
    }
