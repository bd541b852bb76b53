"""Writes and reads the admin log, which holds store-wide acts and names sessions by uid only.

The private part of an act is encrypted under the key of the session that it concerns, so erasing
that session destroys it and changes no event.
"""

from base64 import b64decode, b64encode
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

from turnlog.errors import TamperError
from turnlog.format import items
from turnlog.format.events import StoredEvent
from turnlog.format.kinds import PRIVATE, THE_SUBJECT
from turnlog.keys.ciphers import DataKey
from turnlog.log.append import Draft, Terms, append, record
from turnlog.log.backend import Backend
from turnlog.log.log import Details, Log
from turnlog.log.open import belongs_to, open_admin_log
from turnlog.log.stored_policy import masked_act
from turnlog.storage import queries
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
    stored = closed(admin, target, masked_act(admin, kind, given), ("reason", *private))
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


def closed(admin: Log, target: bytes, details: Details, keys: Collection[str]) -> Details:
    """Returns the details with `keys` made private.

    Those are dropped if the target has been erased.
    """
    private = {key: details[key] for key in keys if key in details}
    public = {name: each for name, each in details.items() if name != PRIVATE}
    if not target or not private:
        return public
    public = {name: each for name, each in public.items() if name not in private}
    if (key := _key_of(admin, target)) is None:
        return public
    note = b64encode(key.encrypt_note(items.encode(private, "The event's details"))).decode()
    return public | {PRIVATE: note}


def private_parts(
    admin: Log, events: Sequence[StoredEvent], details: Sequence[Details]
) -> list[Details]:
    """Returns each act's private part, which is empty if there is none or its key is gone."""
    pairs = [(e.header.target, each.get(PRIVATE)) for e, each in zip(events, details, strict=True)]
    keys = {target: _key_of(admin, target) for target in {t for t, note in pairs if note}}
    return [
        items.decode(key.decrypt_note(b64decode(note))) if note and (key := keys[target]) else {}
        for target, note in pairs
    ]


def opened(log: Log, events: Sequence[StoredEvent]) -> list[Details]:
    """Returns the events' details together with their private parts."""
    details = log.details(events)
    if not any(PRIVATE in each for each in details):
        return details
    return [a | b for a, b in zip(details, private_parts(log, events, details), strict=True)]


def opened_past_damage(
    log: Log, events: Sequence[StoredEvent], note: Callable[[bytes, TamperError], object]
) -> list[Details]:
    """Returns the same as `opened`.

    An act whose target's key is damaged lacks its private part, and is noted.
    """
    with suppress(TamperError):
        return opened(log, events)
    found = log.details(events)
    for event, details in zip(events, found, strict=True):
        try:
            details |= private_parts(log, [event], [details])[0]
        except TamperError as error:
            note(event.header.target, error)
    return found


def lasting_actor(target: Log, actor: str | None) -> str | None:
    """Returns the name for an event that outlasts the erasure of `target`."""
    return THE_SUBJECT if actor is not None and belongs_to(target, actor) else actor


def _key_of(admin: Log, uid: bytes) -> DataKey | None:
    if admin.backend.missing.withholds(uid):
        return None
    for _, wrapped, head, _ in admin.transaction.rows(queries.SESSION_BY_UID, uid=uid):
        if wrapped is not None:
            try:
                return admin.backend.keyrings.stored(admin.transaction).data_key(uid, wrapped)
            except TamperError:
                if head is not None:  # A quarantined session has none, and may have a broken key.
                    raise
    return None
