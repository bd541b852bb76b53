"""The terms that a change is made on: who, why, against which version, and only once."""

from collections.abc import Callable, Sequence

import msgspec

from turnlog.errors import ConflictError, damaged
from turnlog.history import records
from turnlog.history.append import Draft, append
from turnlog.history.log import Log
from turnlog.history.target import Target
from turnlog.model.events import StoredEvent
from turnlog.storage import queries


class Terms(msgspec.Struct, frozen=True, gc=False):
    target: Target
    actor: str | None = None
    reason: str | None = None
    expected_version: int | None = None
    operation_id: str | None = None


def _stored_ids(log: Log, event: StoredEvent) -> Sequence[int]:
    return event.item_ids


def record(
    log: Log,
    terms: Terms,
    plan: Draft | Callable[[], Draft | None],
    call: tuple[object, ...] = (),
    given: Sequence[bytes] | None = None,
    ids_of_given: Callable[[Log, StoredEvent], Sequence[int]] = _stored_ids,
) -> StoredEvent | None:
    """Records what `plan` drafts, if anything. For a repeat, it returns the earlier event.

    `call` and `given` are the arguments and the items that tell a repeat from another use of the
    operation id. Items are compared with the stored ones: a hash of them would outlive redaction.
    """
    marks = {}
    if terms.operation_id is not None:
        parts = terms.target.name, terms.operation_id.encode()
        marks["operation"] = log.keyring.lookup(b"operation", *parts)
        marks["call"] = log.keyring.lookup(b"call", *parts, msgspec.json.encode(call))
        if earlier := _earlier(log, marks["operation"]):
            if earlier.header.call != marks["call"] or (
                given is not None and not log.holds_items(ids_of_given(log, earlier), given)
            ):
                raise ConflictError(
                    f"This operation_id was used for another change, at version {earlier.version}. "
                    "Give each change an id of its own."
                )
            return earlier
    if terms.expected_version is not None:
        _check_version(log, terms.expected_version)
    draft = plan if isinstance(plan, Draft) else plan()
    if draft is None:
        return None
    draft.header.update(marks)
    if terms.actor is not None:
        draft.details["actor"] = terms.actor
    if terms.reason is not None:
        draft.details["reason"] = terms.reason
    return append(log, terms.target, draft)


def _earlier(log: Log, operation: bytes) -> StoredEvent | None:
    for row in log.rows(queries.EVENT_BY_OPERATION, operation=operation):
        event = records.read_event(log.keyring, log.uid, row)
        if event.header.operation != operation:
            raise damaged(f"event {event.version} is filed under another operation id", log.uid)
        return event
    return None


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
