"""Heads, snapshots and events on their way to and from rows, under the integrity key."""

from collections.abc import Sequence
from hmac import compare_digest
from typing import Any

from turnlog.errors import damaged
from turnlog.format.events import ADMIN_UID, StoredEvent, decode_header, event_hash
from turnlog.format.head import Head, decode_head, encode_head
from turnlog.keys.keyring import MAC_BYTES, Keyring
from turnlog.storage import queries
from turnlog.storage.query import Row
from turnlog.storage.transaction import Transaction

HEAD = b"head"
SNAPSHOT = b"snapshot"


def protect_state(keyring: Keyring, domain: bytes, uid: bytes, head: Head) -> bytes:
    data = encode_head(head)
    return keyring.mac(domain, uid, data) + data


def authentic_state(keyring: Keyring, domain: bytes, uid: bytes, state: Any) -> Head | None:
    if isinstance(state, bytes):
        data = state[MAC_BYTES:]
        if keyring.is_authentic(state[:MAC_BYTES], domain, uid, data):
            return decode_head(data)
    return None


def read_event(keyring: Keyring, uid: bytes, row: Row) -> StoredEvent:
    version, record, mac = row[:3]
    if isinstance(version, int) and isinstance(record, bytes):
        digest = event_hash(keyring.store_id, uid, version, record)
        if isinstance(mac, bytes) and compare_digest(mac, keyring.event_mac(digest)):
            return StoredEvent(version, decode_header(record), digest)
    raise damaged(f"event {version if isinstance(version, int) else '?'} fails its MAC", uid)


def event_row(keyring: Keyring, uid: bytes, event: StoredEvent, record: bytes) -> dict[str, Any]:
    return {
        "uid": uid,
        "version": event.version,
        "kind": event.header.kind,
        "operation": event.header.operation or None,
        "mac": keyring.event_mac(event.hash),
        "header": record,
    }


def listed_time(uid: bytes, head: Head) -> int | None:
    """None keeps a log out of the list of sessions."""
    return None if head.erased or uid == ADMIN_UID else head.updated


def head_row(keyring: Keyring, uid: bytes, head: Head) -> dict[str, Any]:
    return {
        "uid": uid,
        "of": uid,
        "version": head.version,
        "sealed": 0,
        "time": listed_time(uid, head),
        "state": protect_state(keyring, HEAD, uid, head),
    }


def write_history_aids(
    transaction: Transaction,
    keyring: Keyring,
    uid: bytes,
    snapshots: Sequence[Head],
    pages: dict[int, bytes],
) -> None:
    if pages:
        rows = [{"uid": uid, "number": number, "parts": parts} for number, parts in pages.items()]
        transaction.write(queries.INSERT_PAGE, rows)
    for head in snapshots:
        state = protect_state(keyring, SNAPSHOT, uid, head)
        row = {"uid": uid, "version": head.version, "time": head.time, "state": state}
        transaction.write(queries.INSERT_SNAPSHOT, [row])
