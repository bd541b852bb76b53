"""Writes each log of a verified store again under another keyring.

Uids, versions, ids and times stay. Each ciphertext, digest, lookup and hash is new.
"""

import os
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from turnlog.format import items, paging
from turnlog.format.events import (
    ADMIN_UID,
    DIGEST_BYTES,
    Header,
    StoredEvent,
    encode_header,
    event_hash,
)
from turnlog.format.head import Head, apply, has_snapshot
from turnlog.format.kinds import PRIVATE
from turnlog.keys.ciphers import DataKey, new_key
from turnlog.keys.keyring import LOOKUP_BYTES
from turnlog.log import contents
from turnlog.log.admin import closed, private_parts
from turnlog.log.append import event_row, head_row, write_snapshots_and_pages
from turnlog.log.backend import Backend
from turnlog.log.log import Log
from turnlog.log.open import open_by_uid, quarantined_uids
from turnlog.proof.session_check import fingerprint
from turnlog.storage import audit_queries, copy_queries, queries
from turnlog.storage.query import Row
from turnlog.storage.transaction import Transaction


class Rewriting:
    def __init__(self, source: Backend, snapshot: Any, target: Backend) -> None:
        self._source, self._snapshot, self._target = source, snapshot, target
        self._keyring = target.keyrings.latest
        self._quarantined = quarantined_uids(source, snapshot)

    def run(self, tick: Callable[[int], None]) -> None:
        def states(after: bytes, limit: int) -> list[Row]:
            return self._snapshot.rows(copy_queries.STATES, after=after, limit=limit)  # type: ignore[no-any-return]

        database = self._target.database
        [(done,)] = database.read(lambda tx: tx.rows(copy_queries.LAST_UID)) or [(ADMIN_UID,)]
        for rows in paging.keyset(states, done, paging.SESSIONS):
            tick(database.write([], partial(self._sessions, rows)))
        # Last, as its notes go under the other sessions' new keys.
        admin = [row for row in states(b"", 1) if row[0] == ADMIN_UID]
        tick(database.write([], partial(self._sessions, admin)))

    def _sessions(self, rows: Sequence[Row], transaction: Transaction) -> int:
        events, keyring = 0, self._keyring
        for uid, *lookups, wrapped in (row[:5] for row in rows):
            if transaction.rows(audit_queries.SESSION_ROW, uid=uid):
                continue
            if uid in self._quarantined:  # Only its place among forks and erasures is kept.
                lookups, wrapped = [None, None, lookups[2]], None
            secret = new_key()
            stored = (
                uid,
                *map(self._lookup, lookups),
                wrapped and keyring.wrap_data_key(uid, secret),
            )
            row = dict(zip(copy_queries.SESSION_COLUMNS, stored, strict=True))
            transaction.write(queries.INSERT_SESSION, [row])
            if uid not in self._quarantined:
                old = open_by_uid(self._source, self._snapshot, uid)
                self._log(old, DataKey(secret, keyring.store_id, uid), transaction)
                events += old.head.version
        return events

    def _log(self, old: Log, key: DataKey, transaction: Transaction) -> None:
        uid, keyring, head = old.uid, self._keyring, Head()
        pages: dict[int, bytes] = {}
        for some in paging.batched(old.events(), paging.ROWS):
            in_use = keyring.audit_key(uid) if old.head.erased else key
            digests, rows = self._contents(old, some, in_use, transaction), []
            for event in some:
                header = self._header(event, digests, head.hash, key, transaction)
                record = encode_header(header)
                digest = event_hash(keyring.store_id, uid, event.version, record)
                new = StoredEvent(event.version, header, digest)
                head, made = apply(head, new, lambda wanted: [pages[p.number] for p in wanted])
                pages.update(made)
                snapshots = [head] * has_snapshot(head.version)
                write_snapshots_and_pages(transaction, keyring, uid, snapshots, made)
                rows.append(event_row(keyring, uid, new, record))
            transaction.write(queries.INSERT_EVENT, rows)
        transaction.write(queries.INSERT_HEAD, [head_row(keyring, uid, head)])

    def _contents(
        self, old: Log, events: Sequence[StoredEvent], key: DataKey, transaction: Transaction
    ) -> dict[int, bytes]:
        """Stores what these events stored, and returns the digests of what is still there."""
        if old.head.erased:
            events = [event for event in events if event.header.kind == "erase"]
        stored_by = {each: event for event in events for each in event.digests()}
        digests: dict[int, bytes] = {}
        for ids in contents.batches(self._snapshot, old.uid, list(stored_by)):
            stored = contents.get(self._snapshot, old.uid, ids)
            plaintexts = old.key.decrypt_all({at: data for at, data in stored.items() if data})
            if old.uid == ADMIN_UID or old.head.erased:
                for at, data in plaintexts.items():
                    plaintexts[at] = self._details(old, stored_by[at], at, data, transaction)
            ciphertexts = key.encrypt_all(plaintexts)
            digests.update(zip(ciphertexts, key.digests(ciphertexts, plaintexts), strict=True))
            by_version = groupby(ids, lambda at: stored_by[at].version)
            writes = (
                contents.put(old.uid, version, {at: ciphertexts.get(at) for at in its})
                for version, its in by_version
            )
            transaction.write_together(*writes)
        return digests

    def _details(
        self, old: Log, event: StoredEvent, at: int, data: bytes, transaction: Transaction
    ) -> bytes:
        """Renews the lookups and ciphertexts inside the details of an erasure or an act."""
        details = items.decode(data)
        if at >= 0:  # It replaces the details of an earlier event.
            [event] = old.events_at([-event.header.replaced[at - event.header.first_id]])
        if mark := details.get("subject_mark"):
            details["subject_mark"] = self._keyring.renewed_lookup(bytes.fromhex(mark)).hex()
        if PRIVATE in details:
            [private] = private_parts(old, [event], [details])
            new = Log(self._target, transaction, None)
            details = closed(new, event.header.target, details | private, private)
        return items.encode(details, "The event's details")

    def _header(
        self,
        event: StoredEvent,
        digests: dict[int, bytes],
        previous: bytes,
        key: DataKey,
        transaction: Transaction,
    ) -> Header:
        """Returns the new header. What was destroyed gets a random digest that nothing matches."""
        old = event.header
        new = [digests.get(each) or os.urandom(DIGEST_BYTES) for each in event.digests()]
        lookups = {
            name: self._lookup(getattr(old, name)) or b""
            for name in ("operation", "call", "lookup", "origin")
        }
        return replace(
            old,
            previous=previous,
            details=new.pop() if old.details else b"",
            items=b"".join(new),
            key=old.key and key.commitment,
            fingerprint=old.fingerprint
            and fingerprint(transaction, self._keyring, old.target, old.layout),
            statement=b"",  # It speaks of the old hashes and the old tree.
            **lookups,
        )

    def _lookup(self, old: bytes | None) -> bytes | None:
        """Renews each lookup in a value. A keyed record's `operation` has two, then its version."""
        if not old:
            return None
        parts = (old[at : at + LOOKUP_BYTES] for at in range(0, len(old), LOOKUP_BYTES))
        renewed = self._keyring.renewed_lookup
        return b"".join(renewed(part) if len(part) == LOOKUP_BYTES else part for part in parts)
