"""Copies a list into a new session, which has a key and a log of its own."""

from collections.abc import Sequence
from typing import Any

from turnlog.errors import ConflictError, TamperError
from turnlog.format.events import Splice
from turnlog.log.append import Draft
from turnlog.log.backend import Backend
from turnlog.log.log import Log
from turnlog.log.open import find_log, inspect_uid
from turnlog.log.past import At, head_at
from turnlog.log.refs import SessionRef
from turnlog.log.write import Terms, record
from turnlog.sessions.entries import provenance
from turnlog.storage import queries
from turnlog.storage.transaction import Transaction


def fork(
    source: Log,
    terms: Terms,
    ref: SessionRef,
    at: At | None,
    metadata: bool,
    later: Sequence[int] | None = None,
) -> Log:
    """`ref` names the new session. The caller locks both.

    With `later` it starts empty, and the caller goes on to store those items in that order.
    """
    # With no subject, so that an id in use is a conflict whoever has it.
    copy = find_log(source.backend, source.transaction, SessionRef(ref.lookup, ref.session_id))
    copy.ref = ref
    if copy.row:
        raise ConflictError("A session with the new id exists. Fork to an id that is not in use.")
    head = head_at(source, at)
    ids = source.all_ids(head) if later is None else []
    contents = source.contents(ids)
    draft = Draft("fork", Splice(0, [], [(0, len(contents))] if contents else []), contents)
    if source.row:
        taken = ("subject", "metadata") if metadata else ("subject",)
        draft.details |= {key: each for key, each in source.description().items() if key in taken}
        draft.details |= _where_from(source, ids)
        if later:
            draft.details["redacted"] = _where_from(source, later)["redacted"]
        draft.details["origin"] = {"uid": source.uid.hex(), "version": head.version}
        draft.header["origin"] = source.keyring.origin_lookup(source.uid)
    record(copy, terms, draft)
    return copy


def _where_from(source: Log, ids: Sequence[int]) -> dict[str, Any]:
    """A copy of a copy keeps the time and the actor of the first."""
    facts = list(provenance(source, ids))
    forked = "fork" in source.head.counts
    return {
        "original_times": [(each["original_time"] or each["time"]).isoformat() for each in facts],
        "original_actors": [
            each["original_actor" if forked and each["version"] == 1 else "actor"] for each in facts
        ],
        "summaries": [index for index, each in enumerate(facts) if each["summary"]],
        "redacted": [index for index, each in enumerate(facts) if each["redacted"]],
    }


def children(backend: Backend, uid: bytes, transaction: Transaction) -> dict[bytes, bytes | None]:
    """The uid and lookup of each fork of one session, as the index has them."""
    rows = transaction.rows(queries.FORKS, origin=backend.keyrings.latest.origin_lookup(uid))
    return {fork: lookup for fork, lookup in rows if isinstance(fork, bytes)}


def descendants(
    backend: Backend, transaction: Transaction, uids: Sequence[bytes]
) -> dict[bytes, bytes | None]:
    """The uid and lookup of each fork of `uids`, and of their forks, as the index has them."""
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
    """The other sessions that descend from `uids` and hold content, with their readable ids."""
    found: dict[bytes, str | None] = {}
    for uid in descendants(backend, transaction, uids):
        try:
            if not (log := inspect_uid(backend, transaction, uid)).head.erased:
                found[uid] = log.description()["session_id"]
        except TamperError:
            if any(row[1] for row in transaction.rows(queries.SESSION_BY_UID, uid=uid)):
                found[uid] = None
    return found


def forks_of(backend: Backend, transaction: Transaction, uids: Sequence[bytes]) -> list[str]:
    """The ids of `live_forks`, with the uid for one that cannot be read."""
    forks = live_forks(backend, transaction, uids).items()
    return sorted(uid.hex() if name is None else name for uid, name in forks)
