"""Records a change on its terms: who, why, against which version, and only once."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from types import MappingProxyType
from typing import Protocol

import msgspec

from turnlog.errors import ConflictError, damaged
from turnlog.format.events import StoredEvent
from turnlog.format.kinds import KEYED_KINDS
from turnlog.log import records
from turnlog.log.append import Draft, append
from turnlog.log.log import Log
from turnlog.log.writer_memory import WriterMemory
from turnlog.runtime.waiting import Waiter
from turnlog.storage import queries


class ActiveRun(Protocol):
    """A run that is being recorded, as the session's other writes need it."""

    has_begun: bool
    memory: WriterMemory

    async def begin(self) -> None: ...

    async def prepare_write(self, waiter: Waiter) -> None: ...

    def before_write(self, log: Log) -> None: ...

    def annotate(self, log: Log, draft: Draft) -> None: ...


# The runs that the calling task is part of, by their sessions' lookups, outermost first.
active_runs: ContextVar[Mapping[bytes, ActiveRun]] = ContextVar(
    "turnlog_runs", default=MappingProxyType({})
)


class Terms(msgspec.Struct, frozen=True, gc=False):
    actor: str | None = None
    reason: str | None = None
    expected_version: int | None = None
    operation_id: str | None = None
    run: ActiveRun | None = None


def _stored_ids(log: Log, event: StoredEvent) -> Sequence[int]:
    return event.item_ids


def record(
    log: Log,
    terms: Terms,
    plan: Draft | Callable[[], Draft | None] | None,
    call: tuple[object, ...] = (),
    given: Sequence[bytes] | None = None,
    ids_of_given: Callable[[Log, StoredEvent], Sequence[int]] = _stored_ids,
) -> StoredEvent | None:
    """Records what `plan` drafts, if anything. For a repeat, it returns the earlier event.

    `call` and `given` are the arguments and the items that tell a repeat from another use of the
    operation id. Items are compared with the stored ones: a hash of them would outlive redaction.
    """
    if terms.run:
        terms.run.before_write(log)
    lookups = {}
    if terms.operation_id is not None:
        name = log.keyring.first_lookup(b"session", str(log.ref.session_id).encode())
        parts = name, terms.operation_id.encode()
        lookups["operation"] = log.keyring.lookup(b"operation", *parts)
        lookups["call"] = log.keyring.lookup(b"call", *parts, msgspec.json.encode(call))
        if earlier := by_operation(log, lookups["operation"]):
            if earlier.header.call != lookups["call"] or (
                given is not None and not log.holds_items(ids_of_given(log, earlier), given)
            ):
                raise ConflictError(
                    f"This operation_id was used for another change, at version {earlier.version}. "
                    "Give each change an id of its own."
                )
            return earlier
    if terms.expected_version is not None:
        _check_version(log, terms.expected_version)
    draft = plan() if callable(plan) else plan
    if draft is None:
        return None
    if draft.splice and "state" in log.head.counts and draft.kind not in KEYED_KINDS:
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
    return append(log, draft)


def by_operation(log: Log, operation: bytes) -> StoredEvent | None:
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
