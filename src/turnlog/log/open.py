"""Opens a log: a session's by its id or its uid, or the admin log. Its head is checked first."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from turnlog.errors import (
    ErasedError,
    QuarantinedError,
    SubjectError,
    TamperError,
    WithheldError,
    damaged,
    what_is_wrong,
)
from turnlog.format.events import ADMIN_UID, StoredEvent
from turnlog.format.head import Head, apply
from turnlog.keys.ciphers import DataKey
from turnlog.keys.keyring import Keyring
from turnlog.log.backend import Backend, SessionRef
from turnlog.log.cache import Known
from turnlog.log.log import HEAD, ContentWatcher, Log, authentic_event, authentic_state
from turnlog.runtime.calls import Call
from turnlog.storage import audit_queries, locks, queries
from turnlog.storage.query import Row
from turnlog.storage.snapshot import Snapshot
from turnlog.storage.transaction import Transaction

T = TypeVar("T")

_LAST = 2**62


class WrongSubjectError(SubjectError):
    def __init__(self, message: str, uid: bytes = b"") -> None:
        super().__init__(message)
        self.uid = uid  # for the record of the refusal


class NoSessionError(TamperError):
    """No session has this uid. That is damage, unless a user gave the uid."""


class NotCachedError(Exception):
    """The cache alone cannot answer, so the job has to run on the store's threads."""


class _NoTransaction:
    """Stands in for the transaction of a log that may use only what is cached."""

    def rows(self, query: object, **values: object) -> list[Row]:
        raise NotCachedError


_NO_TRANSACTION = cast(Transaction, _NoTransaction())


def open_by_id(
    backend: Backend, transaction: Transaction, ref: SessionRef, *, erased_too: bool = False
) -> Log:
    """Opens the session that has an id, through the cache. One that is not there yet is empty."""
    rows = transaction.rows(queries.SESSION_BY_NAME, name=ref.lookup)
    if rows and ref.is_visible and not ref.is_visible(transaction, rows[0][0]):
        rows = []
    log = Log(backend, transaction, rows[0] if rows else None)
    if rows:
        _check_is_served(backend, rows[0])
    known = backend.cache.get(ref.lookup, log.uid)
    if not rows:
        transaction.share(locks.KEYRING)
        log.keyring = backend.keyrings.stored(transaction)
    elif known and known.row == log.row:
        log.head, log.key, log.known = known.head, known.key, known.contents
        log.ancestors = (log.head.hash,)
    else:
        _authenticate(log, rows[0])
        if log.head.lookup != ref.lookup:
            raise damaged("it is filed under the id of another session", log.uid)
        if known and _still_holds(log, known):
            log.known, log.ancestors = known.contents, (known.head.hash,)
        log.ancestors += (log.head.hash,)
    if ref.seen_uid not in (log.uid, b""):
        log = _erased_log_seen_before(log, ref) or log
    log.ref = ref

    def remember() -> None:
        ref.seen_uid = log.uid or ref.seen_uid
        if log.row and (log.fresh or not known or known.row != log.row) and not log.head.erased:
            backend.cache.remember(log.row, log.head, log.key, log.fresh, log.ancestors)

    transaction.after_commit.append(remember)
    if log.row and ref.owner is not ... and not belongs_to(log, ref.owner):
        raise WrongSubjectError(
            "The session exists and does not belong to this handle's subject. "
            "Check the session id and the subject."
            + " With subject=None, only a session that has no subject opens."
            * (ref.owner is None),
            log.uid,
        )
    if log.head.erased and not erased_too:
        raise ErasedError(
            "The session was erased. To use its id again, call Store.reopen() and get a new handle."
        )
    return log


def open_from_cache(backend: Backend, ref: SessionRef) -> Log:
    """Opens a session on the caller's thread, if the database says at once that it is as cached.

    Otherwise it raises NotCachedError, and so does the log for whatever the cache lacks.
    """
    known = backend.cache.peek(ref.lookup)
    if (
        not known
        or ref.is_visible
        or ref.seen_uid not in (known.row[0], b"")
        or backend.database.rows_at_once(queries.SESSION_BY_NAME, ref.lookup) != [known.row]
        or backend.missing.withholds(known.row[0])
    ):
        raise NotCachedError
    log = Log(backend, _NO_TRANSACTION, known.row)
    log.ref, log.head, log.key, log.known = ref, known.head, known.key, known.contents
    if ref.owner is not ... and not belongs_to(log, ref.owner):
        raise NotCachedError  # The refusal goes on record.
    ref.seen_uid = log.uid
    return log


def open_admin_log(backend: Backend, transaction: Transaction) -> Log:
    """Opens the log of store-wide acts."""
    return open_by_id(backend, transaction, backend.admin)


def open_by_uid(
    backend: Backend,
    transaction: Transaction,
    uid: bytes,
    *,
    salvage: bool = False,
    row: Row | None = None,
) -> Log:
    """Opens any log past the cache, which work on many sessions would only flush.

    At damage it raises TamperError, or QuarantinedError if that damage is on record. With
    `salvage` it gives the log up to its last sound event instead, and `Log.damage` says why.
    `row` spares a statement if the caller has fetched it.
    """
    row = row or next(iter(transaction.rows(queries.SESSION_BY_UID, uid=uid)), None)
    if row:
        _check_is_served(backend, row)
    log = Log(backend, transaction, row or (uid, None, None, None))
    try:
        if row is None:
            has_other_rows = any(transaction.rows(audit_queries.COUNTS, uid=uid)[0])
            kind = TamperError if has_other_rows else NoSessionError
            raise damaged("its row in turnlog_sessions is missing", uid, kind)
        _authenticate(log, row)
    except TamperError as error:
        if salvage and not isinstance(error, NoSessionError):
            return _salvaged(log, what_is_wrong(error))
        if uid != ADMIN_UID and uid in quarantined_uids(backend, transaction):
            raise QuarantinedError(uid, has_key=bool(row and row[1] is not None)) from None
        raise
    return log


def read_by_uid(backend: Backend, uid: bytes, job: Callable[[Log], T]) -> T:
    """Runs `job` on one log, in a read of its own."""
    return backend.database.read(lambda transaction: job(open_by_uid(backend, transaction, uid)))


def quarantined_uids(backend: Backend, transaction: Transaction | Snapshot) -> set[bytes]:
    """Returns the sessions that are in quarantine. With the admin log damaged, none is known."""
    with suppress(TamperError):
        admin = open_by_uid(backend, cast(Transaction, transaction), ADMIN_UID)
        return {event.header.target for event in admin.events(kinds=["quarantine"])}
    return set()


def erased_subject_lookup(keyring: Keyring, uid: bytes, subject: str) -> str:
    """Stands for the subject in an erase event. It links no two sessions."""
    return keyring.lookup(b"erased-subject", uid, subject.encode(errors="surrogatepass")).hex()


def belongs_to(log: Log, subject: str | None) -> bool:
    """Whether the session has this subject, or for None whether it has none."""
    if log.head.erased:
        [details] = log.details([log.event(log.head.version)])
        mark = None if subject is None else erased_subject_lookup(log.keyring, log.uid, subject)
        return details.get("subject_mark") == mark
    return log.description().get("subject") == subject


def _erased_log_seen_before(log: Log, ref: SessionRef) -> Log | None:
    """Returns the erased session that this id used to mean, so that a late writer neither revives
    it nor writes into its successor.
    """
    for row in log.transaction.rows(queries.SESSION_BY_UID, uid=ref.seen_uid):
        if row[1] is None and row[2] is not None:
            return open_by_uid(log.backend, log.transaction, ref.seen_uid, row=row)
    return None


def _check_is_served(backend: Backend, row: Row) -> None:
    """Raises if the session still has its key, although the anchor says that it lost content."""
    if backend.missing.withholds(row[0]) and row[1] is not None:
        raise WithheldError(row[0])


def _authenticate(log: Log, row: Row) -> None:
    uid, wrapped_key, state, last_version = row
    if not isinstance(uid, bytes):
        raise damaged("the uid of a session is malformed")
    head = authentic_state(log.keyring, HEAD, uid, state)
    if head is None:
        raise damaged("its head is missing or fails its MAC", uid)
    if head.version != last_version:
        raise damaged(f"its head is at version {head.version}, where its log does not end", uid)
    if head.erased and wrapped_key is not None:
        raise damaged("its data key is there, though it was erased", uid)
    log.head = head
    log.key = log.keyring.audit_key(uid) if head.erased else _data_key(log, wrapped_key)


def _data_key(log: Log, wrapped: object) -> DataKey:
    try:
        return log.keyring.data_key(log.uid, wrapped)
    except TamperError:  # A rotation may have changed the keyring, or since then the row.
        log.keyring = log.backend.keyrings.stored(log.transaction)
        wrapped = log.rows(queries.SESSION_BY_UID)[0][1]
        return log.keyring.data_key(log.uid, wrapped)


def _still_holds(log: Log, known: Known) -> bool:
    """True if the cached content is still that of this log.

    After a restore or a failover, the same ids can come to mean other items.
    """
    if log.head.erased or known.head.redactions != log.head.redactions:
        log.backend.cache.forget(known.head.lookup)  # at once, as the call may go on to raise
        return False
    if known.head.version >= log.head.version:
        return known.head.hash == log.head.hash
    mac = log.keyring.event_mac(known.head.hash)
    return bool(log.rows(queries.HOLDS_EVENT, version=known.head.version, mac=mac))


def _salvaged(log: Log, damage: str) -> Log:
    """Replays a log whose head cannot be used, as far as its events are sound."""
    assert log.row
    log.damage, log.head = damage, Head()
    log.keyring = log.backend.keyrings.stored(log.transaction)  # It may have been rotated.
    with suppress(TamperError):  # The end of the log is a missing event too.
        for event in log.events(until=_LAST):
            log.head, _ = apply(log.head, event, log.load_pages)
    # What was destroyed after the damage is gone from the versions before it too.
    for event in _past_the_damage(log, "redact"):
        replaced = dict(zip(event.header.replaced, event.item_ids, strict=True))
        log.head = replace(log.head, recent_replacements=log.head.recent_replacements | replaced)
    for event in _past_the_damage(log, "erase"):
        log.head, _ = apply(log.head, event, log.load_pages)
    log.key = log.keyring.audit_key(log.uid)  # It opens nothing but an erasure's details.
    if not log.head.erased:
        with suppress(TamperError):
            log.key = log.keyring.data_key(log.uid, log.row[1])
    return log


def _past_the_damage(log: Log, kind: str) -> list[StoredEvent]:
    """Returns the sound events of one kind that come after the head of a salvaged log."""
    found = []
    for row in reversed(log.rows(queries.EVENTS_OF_KIND, kind=kind, version=_LAST, limit=_LAST)):
        with suppress(TamperError):
            found.append(authentic_event(log.keyring, log.uid, row))
    return [e for e in found if e.header.kind == kind and e.version > log.head.version]


def read_call(
    backend: Backend,
    ref: SessionRef,
    job: Callable[[Log], Any],
    memory: ContentWatcher | None = None,
    erased_too: bool = False,
) -> Call:
    """Returns a read for a Waiter. The job runs on one of the store's threads."""

    def open_and_read(transaction: Transaction) -> Any:
        log = open_by_id(backend, transaction, ref, erased_too=erased_too)
        log.memory = memory
        return job(log)

    return backend.database.read_call(open_and_read, isolated=ref.is_visible is not None)


def write_call(
    backend: Backend,
    ref: SessionRef,
    job: Callable[[Log], Any],
    memory: ContentWatcher | None = None,
    also_lock: Sequence[bytes] = (),
) -> Call:
    """Returns a write for a Waiter. The job runs under the session's lock, maybe more than once."""

    def open_and_write(transaction: Transaction) -> Any:
        log = open_by_id(backend, transaction, ref)
        log.memory = memory
        return job(log)

    return backend.database.write_call([ref.lookup, *also_lock], open_and_write)


def read_now(backend: Backend, ref: SessionRef, job: Callable[[Log], T]) -> T:
    """Runs a read, and blocks until it is done."""
    return backend.database.read(lambda transaction: job(open_by_id(backend, transaction, ref)))


def write_now(backend: Backend, ref: SessionRef, job: Callable[[Log], T]) -> T:
    """Runs a write, and blocks until it is committed."""
    return backend.database.write(
        [ref.lookup], lambda transaction: job(open_by_id(backend, transaction, ref))
    )
