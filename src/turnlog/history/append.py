"""Appends one event, with its content and its new head. Every write goes through here."""

import os
from collections.abc import Sequence
from typing import Any

import msgspec

from turnlog.history import records
from turnlog.history.log import Log
from turnlog.history.target import Target
from turnlog.keys.data_key import DataKey
from turnlog.keys.primitives import new_key
from turnlog.model import items, times
from turnlog.model.events import (
    ADMIN_UID,
    Header,
    Splice,
    StoredEvent,
    details_id,
    encode_header,
    event_hash,
)
from turnlog.model.framing import FORMAT
from turnlog.model.head import apply, has_snapshot
from turnlog.storage import queries


class Draft(msgspec.Struct, gc=False):
    """An event before it has its place in the log. `items` take the next free ids."""

    kind: str
    splice: Splice | None = None
    items: Sequence[bytes] = ()
    details: dict[str, Any] = {}
    header: dict[str, Any] = {}  # values for the header's optional fields


def append(log: Log, target: Target, draft: Draft) -> StoredEvent:
    before, keyring, transaction = log.head, log.keyring, log.transaction
    wrapped_key = log.row[1] if log.row else _create_session(log, target, draft)
    uid, version = log.uid, before.version + 1

    plaintexts = dict(enumerate(draft.items, before.next_id))
    if draft.details:
        plaintexts[details_id(version)] = items.encode(draft.details, "The event's details")
    ciphertexts = log.key.encrypt_all(plaintexts)
    digests = log.key.digests(ciphertexts, plaintexts)
    details_digest = digests.pop() if draft.details else b""

    header = Header(  # by position, which is faster
        FORMAT,
        draft.kind,
        max(times.now(), before.time),
        before.hash,
        b"" if ciphertexts else os.urandom(8),
        draft.splice,
        before.next_id,
        b"".join(digests),
        details_digest,
        **draft.header,
    )
    record = encode_header(header)
    event = StoredEvent(version, header, event_hash(keyring.store_id, uid, version, record))
    head, pages = apply(before, event, log.load_pages)

    head_row = records.head_row(keyring, uid, head)
    event_row = {
        "uid": uid,
        "version": version,
        "kind": header.kind,
        "operation": header.operation or None,
        "mac": keyring.event_mac(event.hash),
        "header": record,
    }
    content_rows = [
        {"uid": uid, "id": content_id, "version": version, "ciphertext": ciphertext}
        for content_id, ciphertext in ciphertexts.items()
    ]
    transaction.evidence = queries.HOLDS_EVENT, event_row
    transaction.write(queries.UPDATE_HEAD if log.row else queries.INSERT_HEAD, [head_row])
    transaction.write(queries.INSERT_EVENT, [event_row])
    transaction.write(queries.INSERT_CONTENT, content_rows)
    snapshots = [head] if has_snapshot(version) else []
    if pages or snapshots:
        records.write_history_aids(transaction, keyring, uid, snapshots, pages)

    log.row, log.head = (uid, wrapped_key, head_row["state"], version), head
    log.ancestors += (head.hash,)
    if details_digest and not header.describes:
        del plaintexts[details_id(version)]
    log.fresh.update(plaintexts)
    return event


def _create_session(log: Log, target: Target, draft: Draft) -> bytes:
    """Gives the log a uid and a key, and makes `draft` a first event."""
    log.uid, secret = ADMIN_UID if target.session_id is None else os.urandom(16), new_key()
    log.key = DataKey(secret, log.keyring.store_id, log.uid)
    subject = {} if target.subject is None else {"subject": target.subject}
    draft.details = {"session_id": target.session_id, **subject, **draft.details}
    draft.header.update(describes=True, name=target.name, key=log.key.commitment)
    wrapped_key = log.keyring.wrap_data_key(log.uid, secret)
    row = {
        "uid": log.uid,
        "name": target.name,
        "subject": log.keyring.subject_lookup(draft.details.get("subject")),
        "origin": draft.header.get("origin"),
        "data_key": wrapped_key,
    }
    log.transaction.write(queries.INSERT_SESSION, [row])
    return wrapped_key
