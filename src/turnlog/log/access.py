"""Puts on record who read a session, and who was refused. The records are in the admin log."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from turnlog.errors import ReadOnlyError, TamperError, TurnlogError
from turnlog.format import times
from turnlog.format.events import StoredEvent
from turnlog.format.framing import integer
from turnlog.log.admin import lasting_actor, opened, record_about
from turnlog.log.append import Terms
from turnlog.log.backend import Backend
from turnlog.log.log import Details, Log
from turnlog.log.open import open_admin_log, open_by_uid
from turnlog.log.stored_policy import masked_act
from turnlog.runtime.calls import BLOCKING, Call, Waiter, run_blocking
from turnlog.storage.transaction import Transaction

logger = logging.getLogger("turnlog")

FOLDED_FOR = 600_000_000  # microseconds
# So many different records of one session are compared in that time. Further reads are recorded
# each time, and further refusals not at all.
_SLOTS = 20
_STRANGERS_A_MINUTE = 60
_REMEMBERED = 10_000


class Reading(NamedTuple):
    """Who reads a session, and for what purpose."""

    actor: str | None
    purpose: str | None


async def record_read(
    backend: Backend, waiter: Waiter, reader: Reading, uid: bytes, what: str | None = None
) -> None:
    """Puts a read on record.

    The caller shows nothing unless this returns. An empty `uid` is the whole store.
    """
    recent, key, now = backend.access.recent_reads, (reader, uid, what), times.now()
    if 0 <= now - recent.get(key, 0) < FOLDED_FOR:
        return
    details = {"what": what, "actor": reader.actor, "reason": reader.purpose or None}
    try:
        recorded = await waiter.wait(_recording(backend, "view", uid, details))
    except ReadOnlyError:
        return go_unrecorded(backend)
    if len(recent) >= _REMEMBERED:
        recent.clear()
    recent[key] = recorded


def record_read_now(backend: Backend, reader: Reading, uid: bytes, what: str | None = None) -> None:
    run_blocking(record_read(backend, BLOCKING, reader, uid, what))


def record_reads_now(backend: Backend, reader: Reading | None, uids: Iterable[str]) -> None:
    """Puts on record a read of each session that a list is about to show, if it has a reader."""
    for uid in dict.fromkeys(uids):
        if reader:
            record_read_now(backend, reader, bytes.fromhex(uid))


def record_export(backend: Backend, terms: Terms, uid: bytes, details: Details) -> None:
    """Records the export of a session, or of the store if `uid` is empty. These are not folded."""

    def job(transaction: Transaction) -> None:
        append_export(open_admin_log(backend, transaction), terms, uid, details)

    try:
        backend.database.write([backend.admin.lookup], job)
    except ReadOnlyError:
        go_unrecorded(backend)


def append_export(admin: Log, terms: Terms, uid: bytes, details: Details, **header: Any) -> None:
    actor = _actor(admin.backend, admin.transaction, uid, terms.actor)
    said = {**details, "actor": actor, "reason": terms.reason}
    record_about(admin, uid, "export", said, **header)


def go_unrecorded(backend: Backend) -> None:
    if not backend.access.is_unrecorded:
        logger.warning("The store is read-only, so reads of it are not recorded.")
    backend.access.is_unrecorded = True


async def record_refusal(
    backend: Backend,
    waiter: Waiter,
    terms: Terms,
    uid: bytes,
    call: str,
    cause: str,
    subject: str | None = None,
) -> None:
    """Puts a refused call on record.

    `subject` is who asked for someone else's session. The refusal stands whatever happens.
    """
    is_a_stranger = subject is not None or call in ("read", "write")
    if is_a_stranger and not _has_room(backend):
        return
    actor = None if terms.actor == subject else terms.actor
    details: Details = {"call": call, "cause": cause, "subject": subject}
    details |= {"actor": actor, "reason": terms.reason}
    try:
        await waiter.wait(_recording(backend, "refusal", uid, details))
    except ReadOnlyError:
        pass
    except TurnlogError as error:
        logger.error("A refusal could not be put on record: %s", error)


def record_refusal_now(
    backend: Backend, terms: Terms, uid: bytes, call: str, cause: str, subject: str | None = None
) -> None:
    run_blocking(record_refusal(backend, BLOCKING, terms, uid, call, cause, subject))


def _has_room(backend: Backend) -> bool:
    """True if another stranger's refusal may be recorded.

    Anyone who guesses ids causes these, so they are limited.
    """
    access, minute = backend.access, times.now() // 60_000_000
    if access.minute != minute:
        access.minute, access.strangers = minute, 0
    access.strangers += 1
    access.missed += access.strangers > _STRANGERS_A_MINUTE
    return access.strangers <= _STRANGERS_A_MINUTE


def _recording(backend: Backend, kind: str, uid: bytes, details: Details) -> Call:
    job: Callable[[Transaction], int] = partial(_record_once, backend, kind, uid, details)
    return backend.database.write_call([backend.admin.lookup], job)


def _record_once(
    backend: Backend, kind: str, uid: bytes, details: Details, transaction: Transaction
) -> int:
    """Returns the time of the record, which may be an earlier one that says the same."""
    admin, now = open_admin_log(backend, transaction), times.now()
    details = {**details, "actor": _actor(backend, transaction, uid, details["actor"])}
    details = masked_act(admin, kind, details)  # as the earlier records have them
    said, period = {k: v for k, v in details.items() if v is not None}, now // FOLDED_FOR
    current = list(_in_slots(admin, kind, uid, period))
    earlier = [*_in_slots(admin, kind, uid, period - 1), *current]
    for event, stored in zip(earlier, opened(admin, earlier), strict=True):
        is_same = said == {k: v for k, v in stored.items() if k in details}
        if is_same and 0 <= now - event.header.time < FOLDED_FOR:
            return event.header.time
    access, is_refusal = backend.access, kind == "refusal"
    if is_refusal and len(current) == _SLOTS:
        access.missed += 1
        return now
    if is_refusal and access.missed:
        said["missed"] = access.missed
        transaction.after_commit.append(partial(setattr, access, "missed", 0))
    slot = _slot(admin, kind, uid, period, len(current)) if len(current) < _SLOTS else b""
    record_about(admin, uid, kind, said, "subject", operation=slot)
    return now


def _actor(backend: Backend, transaction: Transaction, uid: bytes, actor: str | None) -> str | None:
    with suppress(TamperError):  # A read of what is left of a damaged session is recorded too.
        if uid and actor:
            return lasting_actor(open_by_uid(backend, transaction, uid), actor)
    return actor


def _in_slots(admin: Log, kind: str, uid: bytes, period: int) -> Iterator[StoredEvent]:
    for number in range(_SLOTS):
        if not (filed := admin.events_filed_under(_slot(admin, kind, uid, period, number))):
            return
        yield filed[0]


def _slot(admin: Log, kind: str, uid: bytes, period: int, number: int) -> bytes:
    """Returns the key under which a read or a refusal is filed.

    It holds nothing of the record, as a hash would let a key holder guess at the purpose.
    """
    return admin.keyring.lookup(b"slot", kind.encode(), uid, integer(period), integer(number))
