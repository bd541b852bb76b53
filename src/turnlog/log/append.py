"""Writes one event. Every change goes through `record`, which checks its terms, and `append`.

`append` holds each event to the store's policy, so no writer can leave that out. A writer that has
masked its content outside the lock says with which masks, and is then spared a second pass.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self

import msgspec
from msgspec.structs import replace

from turnlog.errors import ConflictError, SubjectError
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
from turnlog.format.head import Head, apply, encode_head, has_snapshot
from turnlog.format.kinds import KINDS, LATER_TIME, SHARED, VALUES
from turnlog.format.versions import EVENT_FORMAT, LAYOUT
from turnlog.keys.ciphers import DataKey, new_key
from turnlog.keys.keyring import Keyring
from turnlog.log import clock, contents
from turnlog.log.details import edited
from turnlog.log.log import HEAD, SNAPSHOT, Log, description
from turnlog.log.policy import Masking
from turnlog.log.stored_policy import check_masks, in_force, masked_act
from turnlog.storage import queries
from turnlog.storage.transaction import Transaction


class OperationUsedError(ConflictError):
    """An operation id was used for another change."""

    @classmethod
    def at(cls, version: int) -> Self:
        return cls(
            f"This operation_id was used for another change, at version {version}. "
            "Give each change an id of its own."
        )


class Draft(msgspec.Struct, gc=False):
    """An event before it has its place in the log. `items` take the next free ids."""

    kind: str
    splice: Splice | None = None
    items: Sequence[bytes] = ()
    details: dict[str, Any] = {}
    header: dict[str, Any] = {}  # values for the header's optional fields
    claimed_until: int = 0  # for an event that takes the claim
    masked_with: Masking | None = None  # what all of it but its reason has been through
    is_followed: bool = False  # The job appends another after it, which then stores the head.


class RunOfWrite(Protocol):
    """The recorded run that a change is part of."""

    def before_write(self, log: Log) -> None:
        """Checks the run's claim, and appends the records that it has not written yet."""

    def annotate(self, log: Log, draft: Draft) -> None:
        """Adds to the draft which model call made each of its items."""


class Terms(msgspec.Struct, frozen=True, gc=False):
    """Who makes a change, why, and on what condition."""

    actor: str | None = None
    reason: str | None = None
    expected_version: int | None = None
    operation_id: str | None = None
    run: RunOfWrite | None = None
    masked_with: Masking | None = None  # If these are out of date, it raises MasksChangedError.

    def under(self, masking: Masking) -> "Terms":
        """Returns the terms for content that has been through these masks."""
        return replace(self, masked_with=masking)


def record(
    log: Log,
    terms: Terms,
    plan: Draft | Callable[[], Draft | None] | None,
    call: tuple[object, ...] = (),
    given: Sequence[bytes] | None = None,
    ids_of_given: Callable[[Log, StoredEvent], Sequence[int]] = lambda _, event: event.item_ids,
) -> StoredEvent | None:
    """Appends what `plan` drafts, if the terms allow it. A repeat returns the earlier event.

    `call` and `given` are the arguments and the items that tell a repeat from another use of the
    operation id. Items are compared with the stored ones: a hash of them would outlive redaction.
    """
    if terms.masked_with:
        check_masks(log, terms.masked_with)
    if terms.run:
        terms.run.before_write(log)
    lookups = {}
    if terms.operation_id is not None:
        name = log.keyring.original_lookup(b"session", str(log.ref.session_id).encode())
        parts = name, terms.operation_id.encode()
        lookups["operation"] = log.keyring.lookup(b"operation", *parts)
        lookups["call"] = log.keyring.lookup(b"call", *parts, msgspec.json.encode(call))
        for earlier in log.events_filed_under(lookups["operation"]):
            if earlier.header.call != lookups["call"] or (
                given is not None and not holds_given(log, ids_of_given(log, earlier), given)
            ):
                raise OperationUsedError.at(earlier.version)
            return earlier
    if terms.expected_version is not None:
        _check_version(log, terms.expected_version)
    draft = plan() if callable(plan) else plan
    if draft is None:
        return None
    if draft.splice and log.head.follows_a_saved_state and not KINDS[draft.kind].of_saved_state:
        raise ConflictError(
            "This session's list follows a framework's saved state, which would not see the "
            "change. The list is as it was; change it there, as with LangGraph's update_state."
        )
    if terms.run:
        terms.run.annotate(log, draft)
    draft.header.update(lookups)
    if terms.actor is not None:
        draft.details["actor"] = terms.actor
    if terms.reason is not None:
        draft.details["reason"] = terms.reason
    draft.masked_with = terms.masked_with
    return append(log, draft)


def holds_given(log: Log, ids: Sequence[int], given: Sequence[bytes]) -> bool:
    """True if `ids` are these masked items, even if they were stored before the policy's masks."""
    if log.holds_items(ids, given):
        return True
    mask = in_force(log.backend, log.transaction).masking.named
    return mask is not None and log.holds_items(ids, given, through=mask.encoded)


def append(log: Log, draft: Draft) -> StoredEvent:
    """Encrypts the draft's content, chains its event, applies it to the head and writes all."""
    before, keyring, transaction, kind = log.head, log.keyring, log.transaction, KINDS[draft.kind]
    assert kind.changes_list or not draft.splice
    if log.memory:
        draft.items = log.memory.items(log, draft.items)
        draft.details = log.memory.details(log, draft.kind, draft.details)
    _obey_policy(log, draft)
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
        layout=LAYOUT,
        **draft.header,
    )
    encoded = encode_header(header)
    event = StoredEvent(version, header, event_hash(keyring.store_id, uid, version, encoded))

    # The event gives the new head, and all of it is stored together.
    head, pages = apply(before, event, log.load_pages)
    if draft.claimed_until:
        head = replace(head, claimed_until=draft.claimed_until)
    new_head, new_event = head_row(keyring, uid, head), event_row(keyring, uid, event, encoded)
    heads = [] if draft.is_followed and log.row else [new_head]
    transaction.evidence = queries.HOLDS_EVENT, new_event
    transaction.write_together(
        (queries.INSERT_SESSION, session_rows),
        (queries.UPDATE_HEAD if log.row else queries.INSERT_HEAD, heads),
        (queries.INSERT_EVENT, [new_event]),
        contents.put(uid, version, ciphertexts),
    )
    snapshots = [replace(head, claimed_until=0)] if has_snapshot(version) else []
    if pages or snapshots:
        write_snapshots_and_pages(transaction, keyring, uid, snapshots, pages)

    # The log moves on, and so does the cache once this has committed.
    wrapped_key = log.row[1] if log.row else session_rows[0]["data_key"]
    log.row, log.head = (uid, wrapped_key, new_head["state"], version), head
    log.ancestors += (head.hash,)
    if log.memory:
        log.memory.note(log, plaintexts.items())
    if details_digest and not (header.describes or kind.is_read_next):
        del plaintexts[details_id(version)]
    log.fresh.update(plaintexts)
    return event


def extend_claim(log: Log, until: int) -> None:
    """Moves the end of a run's claim. It is the one change to a head that is not an event."""
    assert log.row
    log.head = replace(log.head, claimed_until=until)
    row = head_row(log.keyring, log.uid, log.head)
    log.transaction.write(queries.UPDATE_HEAD, [row])
    log.row = (*log.row[:2], row["state"], log.head.version)


def file_under_subject(log: Log, subject: str) -> None:
    """Lets the session be found by a new subject. The caller records the event that gives it."""
    lookup = log.keyring.subject_lookup(subject)
    log.transaction.write(queries.SET_SUBJECT, [{"of": log.uid, "subject": lookup}])


def later_time_in(details: dict[str, Any]) -> int:
    """Returns when an event was written if its writer's clock was behind, and otherwise 0."""
    noted: int = details.get(LATER_TIME, 0)
    return 0 if times.is_future(noted) else noted  # Then it was the other clock that was wrong.


def _obey_policy(log: Log, draft: Draft) -> None:
    """Masks what its writer has not, and refuses to leave a session without a required subject."""
    kind = KINDS[draft.kind]
    if kind.of_store or kind.is_compliance_act or kind.hold:
        # A redaction's items are what was stored before, and it may destroy nothing else in them.
        draft.details = masked_act(log, draft.kind, draft.details)
        return
    _, rules, masking, reading = in_force(log.backend, log.transaction)
    is_nobodys = draft.kind == SHARED and log.ref.subject is None
    has_a_subject = log.row or draft.details.get("subject", log.ref.subject)
    if rules.require_subject and not (has_a_subject or is_nobodys):
        raise _no_subject(draft.kind)
    is_emptied = draft.kind == "describe" and draft.details.get("subject") == ""
    if rules.require_subject and is_emptied and log.description().get("subject") != "":
        raise SubjectError(
            "The store's policy requires a subject, and an empty one is none. Nothing was recorded."
        )
    if (mask := masking.named) and draft.masked_with is not masking:
        draft.items = [mask.encoded(item) for item in draft.items]
        draft.details = edited(draft.kind, draft.details, mask.item, mask.data)
    elif mask and "reason" in draft.details:
        draft.details["reason"] = mask.data(draft.details["reason"])
    # A setup is compared whole with the next one, and the call that follows it has the time.
    may_expire = rules.expire_after is not None and draft.kind != "setup"
    if may_expire and (later := clock.later_time(log.transaction, reading)):
        draft.details = draft.details | {LATER_TIME: later}


def _no_subject(kind: str) -> SubjectError:
    remedy = "Pass subject= to store.session(), or subject in a request to the server."
    if kind == "fork":
        remedy = "A fork has the subject of its source, so give that one with describe(subject=)."
    elif kind in (VALUES, SHARED):
        remedy = "Give pydantic-ai a scope, and ADK a user_id that is not empty."
    elif KINDS[kind].of_saved_state:
        remedy = "Put turnlog_subject, or the saver's own subject_key, in the run's configurable."
    elif kind == "run":
        remedy = (
            "Pass subject= to store.session(), or put turnlog_subject in a graph's configurable."
        )
    return SubjectError(
        f"The store's policy requires a subject for a new session. Nothing was recorded. {remedy}"
    )


def _check_version(log: Log, expected: int) -> None:
    if expected > log.head.version:
        raise ConflictError(
            f"There is no version {expected}: the session is at version {log.head.version}. "
            "Read it again and retry."
        )
    if expected < log.head.changed_version:
        raise ConflictError(
            f"The list changed after version {expected}, last at version "
            f"{log.head.changed_version}. Read it again and retry."
        )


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
    """Returns a session's place in the list of sessions, or None if it has none."""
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


def write_snapshots_and_pages(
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


def protect_state(keyring: Keyring, domain: bytes, uid: bytes, head: Head) -> bytes:
    """Encodes a head or a snapshot, behind its MAC."""
    data = encode_head(head)
    return keyring.mac(domain, uid, data) + data
