"""Appends one event, with its content and its new head. Every write goes through here."""

import os
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from turnlog.format import items, times
from turnlog.format.events import (
    ADMIN_UID,
    Header,
    Splice,
    StoredEvent,
    details_id,
    encode_header,
    event_hash,
)
from turnlog.format.head import apply, has_snapshot
from turnlog.format.kinds import KINDS
from turnlog.format.versions import EVENT_FORMAT, needs_upgrade
from turnlog.keys.data_key import DataKey
from turnlog.keys.primitives import new_key
from turnlog.log import records
from turnlog.log.log import Log, description
from turnlog.storage import queries


class Draft(msgspec.Struct, gc=False):
    """An event before it has its place in the log. `items` take the next free ids."""

    kind: str
    splice: Splice | None = None
    items: Sequence[bytes] = ()
    details: dict[str, Any] = {}
    header: dict[str, Any] = {}  # values for the header's optional fields
    claimed_until: int = 0  # for an event that takes the claim


def append(log: Log, draft: Draft) -> StoredEvent:
    before, keyring, transaction, kind = log.head, log.keyring, log.transaction, KINDS[draft.kind]
    assert kind.changes_list or not draft.splice
    if transaction.format < kind.store_format:
        raise needs_upgrade(f"An event of the kind {draft.kind!r}", kind.store_format)
    if log.memory:
        draft.items = log.memory.items(log, draft.items)
        draft.details = log.memory.details(log, draft.kind, draft.details)
    session_rows = [] if log.row else [_new_session(log, draft)]
    uid, version = log.uid, before.version + 1

    # The content is encrypted, and the header commits to it.
    plaintexts = dict(enumerate(draft.items, before.next_id))
    if draft.details:
        plaintexts[details_id(version)] = items.encode(draft.details, "The event's details")
    ciphertexts = log.key.encrypt_all(plaintexts)
    digests = log.key.digests(ciphertexts, plaintexts)
    details_digest = digests.pop() if draft.details else b""
    header = Header(  # by position, which is faster
        EVENT_FORMAT,
        draft.kind,
        times.next_in_log(before.created, before.time),
        before.hash,
        b"" if ciphertexts else os.urandom(8),
        draft.splice,
        before.next_id,
        b"".join(digests),
        details_digest,
        store_format=transaction.format,
        **draft.header,
    )
    record = encode_header(header)
    event = StoredEvent(version, header, event_hash(keyring.store_id, uid, version, record))

    # The event gives the new head, and all of it is stored together.
    head, pages = apply(before, event, log.load_pages)
    if draft.claimed_until:
        head = replace(head, claimed_until=draft.claimed_until)
    head_row = records.head_row(keyring, uid, head)
    event_row = records.event_row(keyring, uid, event, record)
    content_rows = [
        {"uid": uid, "id": content_id, "version": version, "ciphertext": ciphertext}
        for content_id, ciphertext in ciphertexts.items()
    ]
    transaction.evidence = queries.HOLDS_EVENT, event_row
    transaction.write_together(
        (queries.INSERT_SESSION, session_rows),
        (queries.UPDATE_HEAD if log.row else queries.INSERT_HEAD, [head_row]),
        (queries.INSERT_EVENT, [event_row]),
        (queries.INSERT_CONTENT, content_rows),
    )
    snapshots = [replace(head, claimed_until=0)] if has_snapshot(version) else []
    if pages or snapshots:
        records.write_history_aids(transaction, keyring, uid, snapshots, pages)

    # The log moves on, and so does the cache once this has committed.
    wrapped_key = log.row[1] if log.row else session_rows[0]["data_key"]
    log.row, log.head = (uid, wrapped_key, head_row["state"], version), head
    log.ancestors += (head.hash,)
    if log.memory:
        log.memory.note(log, plaintexts.items())
    if details_digest and not header.describes and draft.kind != "state":  # Those are read next.
        del plaintexts[details_id(version)]
    log.fresh.update(plaintexts)
    return event


def _new_session(log: Log, draft: Draft) -> dict[str, Any]:
    """Gives the log a uid and a key, makes `draft` a first event, and returns the session's row."""
    ref, secret = log.ref, new_key()
    log.uid = ADMIN_UID if ref.session_id is None else os.urandom(16)
    log.key = DataKey(secret, log.keyring.store_id, log.uid)
    subject = {} if ref.subject is None else {"subject": ref.subject}
    draft.details = {"session_id": ref.session_id, **subject, **draft.details}
    draft.header.update(describes=True, lookup=ref.lookup, key=log.key.commitment)
    return {
        "uid": log.uid,
        "name": ref.lookup,
        "subject": log.keyring.subject_lookup(description(log.uid, draft.details).get("subject")),
        "origin": draft.header.get("origin"),
        "data_key": log.keyring.wrap_data_key(log.uid, secret),
    }
