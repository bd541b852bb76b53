"""Holds a session's head, snapshots, pages and look-ups to a replay of its log."""

from collections.abc import Callable, Container
from hashlib import sha256

from turnlog.audit.replay import Replay, Scope, Step
from turnlog.errors import TamperError, what_is_wrong
from turnlog.history import records
from turnlog.keys.keyring import MAC_BYTES
from turnlog.model.head import Head, encode_head, snapshots_until
from turnlog.storage import audit_queries, queries
from turnlog.storage.query import Row

_FINGERPRINT_ROWS = 50
_LOWEST_KEY = -(2**63)


def check_session(
    scope: Scope, uid: bytes, counts: Row, reopened: Container[bytes], tick: Callable[[int], None]
) -> Replay:
    replay = Replay(scope, uid)

    def on_step(step: Step) -> None:
        if replay.whole:
            _check_step(replay, step)
        tick(step.events)

    replay.run(counts, on_step)
    try:
        if replay.whole:
            _check_head(replay, counts)
            if replay.session_row:
                _check_lookups(replay, replay.session_row, reopened)
    except TamperError as error:
        replay.problem(None, what_is_wrong(error))
    return replay


def lookups(replay: Replay, reopened: Container[bytes]) -> dict[str, bytes | None]:
    """What the session's row should hold. `subject` takes a keyring to know."""
    assert replay.first
    assert replay.last
    keyring, subject = replay.scope.keyring, replay.description().get("subject")
    return {
        "name": None if replay.last.frees or replay.uid in reopened else replay.head.name,
        "subject": keyring.subject_lookup(str(subject))
        if keyring and subject is not None
        else None,
        "origin": replay.first.origin or None,
    }


def fingerprint(scope: Scope, uid: bytes) -> bytes:
    """A digest of all the session's rows, then whether its key opens. Rotation changes neither."""
    transaction, key_opens = scope.transaction, False
    digest = sha256(repr(transaction.rows(audit_queries.COUNTS, uid=uid)).encode())
    for *hints, wrapped in transaction.rows(audit_queries.SESSION_BYTES, uid=uid):
        digest.update(repr((hints, wrapped is None)).encode())
        key_opens = bool(scope.keyring and scope.keyring.unwrap(uid, wrapped))
    for query in audit_queries.ROWS_OF:
        after = _LOWEST_KEY
        while rows := transaction.rows(query, uid=uid, after=after, limit=_FINGERPRINT_ROWS):
            for row in rows:
                digest.update(repr(row).encode())
            after = rows[-1][0]
    return digest.digest() + bytes([key_opens])


def _check_step(replay: Replay, step: Step) -> None:
    if step.snapshots:
        versions = [head.version for head in step.snapshots]
        stored = {row[0]: row for row in replay.rows(audit_queries.SNAPSHOT_ROWS, numbers=versions)}
        for head in step.snapshots:
            _, time, state = stored.get(head.version, (None, None, None))
            if time != head.time or not _is_state(replay, records.SNAPSHOT, head, state):
                replay.problem(head.version, "the snapshot is missing, or differs from the log")
    if step.pages:
        rows = replay.rows(queries.PAGES_AMONG, numbers=step.pages)
        for number in sorted({number for number, _ in step.pages.items() - set(rows)}):
            replay.problem(None, f"page {number} of its list is missing, or differs from the log")


def _check_head(replay: Replay, counts: Row) -> None:
    head = replay.head
    *hints, state = next(iter(replay.rows(audit_queries.HEAD_ROW)), (None,))
    if not _is_state(replay, records.HEAD, head, state):
        keyring = replay.scope.keyring
        stored = keyring and records.authentic_state(keyring, records.HEAD, replay.uid, state)
        if stored and stored.version > head.version:
            replay.problem(head.version + 1, f"the log is cut: its head is at {stored.version}")
        else:
            replay.problem(head.version, "its head is missing, or differs from the log")
    elif hints != [head.version, replay.sealed, records.listed_time(replay.uid, head)]:
        replay.problem(head.version, "its head is filed under another version or time")
    if counts[4] > snapshots_until(head.version) or counts[5] > head.next_page:
        replay.problem(None, "it has snapshots or pages that no event accounts for")


def _check_lookups(replay: Replay, row: Row, reopened: Container[bytes]) -> None:
    for (column, expected), stored in zip(lookups(replay, reopened).items(), row, strict=False):
        if stored != expected and (
            column != "subject" or replay.head.erased or replay.description()
        ):
            replay.problem(None, f"it is filed under another {column}")


def _is_state(replay: Replay, domain: bytes, head: Head, state: object) -> bool:
    if keyring := replay.scope.keyring:
        return state == records.protect_state(keyring, domain, replay.uid, head)
    return isinstance(state, bytes) and state[MAC_BYTES:] == encode_head(head)
