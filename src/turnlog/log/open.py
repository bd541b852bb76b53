"""Finds a session's log, checks its head, and connects it to the cache."""

from turnlog.errors import ErasedError, SubjectError, TamperError, damaged
from turnlog.keys.data_key import DataKey
from turnlog.keys.keyring import Keyring
from turnlog.log import records
from turnlog.log.backend import Backend
from turnlog.log.cache import Known
from turnlog.log.log import Log
from turnlog.log.refs import SessionRef
from turnlog.storage import locks, queries
from turnlog.storage.query import Row
from turnlog.storage.transaction import Transaction


class WrongSubjectError(SubjectError):
    def __init__(self, message: str, uid: bytes = b"") -> None:
        super().__init__(message)
        self.uid = uid  # for the record of the refusal


def find_log(
    backend: Backend, transaction: Transaction, ref: SessionRef, *, erased_too: bool = False
) -> Log:
    rows = transaction.rows(queries.SESSION_BY_NAME, name=ref.lookup)
    log = Log(backend, transaction, rows[0] if rows else None)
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


def erased_subject_lookup(keyring: Keyring, uid: bytes, subject: str) -> str:
    """Stands for the subject in an erase event. It links no two sessions."""
    return keyring.lookup(b"erased-subject", uid, subject.encode(errors="surrogatepass")).hex()


def belongs_to(log: Log, subject: str | None) -> bool:
    """Whether the session has this subject, or for None whether it has none."""
    if log.head.erased:
        [details] = log.details(list(log.events(log.head.version, log.head.version)))
        mark = None if subject is None else erased_subject_lookup(log.keyring, log.uid, subject)
        return details.get("subject_mark") == mark
    return log.description().get("subject") == subject


def _erased_log_seen_before(log: Log, ref: SessionRef) -> Log | None:
    """A late writer must not revive a conversation, or write into its successor."""
    for row in log.transaction.rows(queries.SESSION_BY_UID, uid=ref.seen_uid):
        if row[1] is None and row[2] is not None:
            return inspect_log(log.backend, log.transaction, row)
    return None


def inspect_log(backend: Backend, transaction: Transaction, row: Row) -> Log:
    """For work across many sessions, which would only flush the cache."""
    log = Log(backend, transaction, row)
    _authenticate(log, row)
    return log


def log_of_uid(backend: Backend, transaction: Transaction, uid: bytes) -> Log:
    """For a uid that the user gave."""
    for row in transaction.rows(queries.SESSION_BY_UID, uid=uid):
        return inspect_log(backend, transaction, row)
    raise ValueError("No session has this uid.")


def inspect_uid(backend: Backend, transaction: Transaction, uid: bytes) -> Log:
    for row in transaction.rows(queries.SESSION_BY_UID, uid=uid):
        return inspect_log(backend, transaction, row)
    raise damaged("its row in turnlog_sessions is missing", uid)


def _authenticate(log: Log, row: Row) -> None:
    uid, wrapped_key, state, last_version = row
    if not isinstance(uid, bytes):
        raise damaged("the uid of a session is malformed")
    head = records.authentic_state(log.keyring, records.HEAD, uid, state)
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
    """After a restore or a failover, the same ids can come to mean other items."""
    if log.head.erased or known.head.redactions != log.head.redactions:
        log.backend.cache.forget(known.head.lookup)  # at once, as the call may go on to raise
        return False
    if known.head.version >= log.head.version:
        return known.head.hash == log.head.hash
    mac = log.keyring.event_mac(known.head.hash)
    return bool(log.rows(queries.HOLDS_EVENT, version=known.head.version, mac=mac))
