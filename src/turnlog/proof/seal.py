"""Gives each committed event its position in the tree, and signs a checkpoint."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from turnlog.errors import TamperError, TurnlogError, damaged, what_is_wrong
from turnlog.format import merkle, paging
from turnlog.format.checkpoints import Checkpoint
from turnlog.format.events import ADMIN_UID, StoredEvent
from turnlog.format.head import Head
from turnlog.log.backend import Backend
from turnlog.log.log import Log
from turnlog.proof.tree import as_stored, push, trusted_tree
from turnlog.results import Problem, Progress
from turnlog.storage import audit_queries as queries
from turnlog.storage import locks
from turnlog.storage.query import Row
from turnlog.storage.transaction import Transaction

logger = logging.getLogger("turnlog")


class _SealedBatch(NamedTuple):
    checkpoint: Checkpoint
    sealed: int
    problems: list[Problem]
    resume_at: bytes | None


def seal(
    backend: Backend,
    progress: Progress | None = None,
    on_problem: Callable[[Problem], object] | None = None,
    only: Sequence[bytes] | None = None,
) -> Checkpoint:
    """Seals at least all that was committed before the call, or just the logs `only`."""
    database = backend.database
    checkpoint = None if only else database.read_isolated(partial(_up_to_date, backend))
    start, sealed = None if checkpoint else b"", 0
    while start is not None:
        batch = database.write([locks.SEAL], partial(_seal_from, backend, start, only))
        backend.checkpoints.trust(checkpoint := batch.checkpoint)
        start, sealed = batch.resume_at, sealed + batch.sealed
        for problem in batch.problems:
            logger.warning("Sealed only up to the damage: %s", problem)
            if on_problem:
                on_problem(problem)
        if progress:
            progress(sealed, None)
    assert checkpoint
    backend.checkpoints.trust(checkpoint)
    if backend.witnessing:
        backend.witnessing.ask(backend, checkpoint)
    backend.checkpoints.hand_over()
    return checkpoint


def seal_within(
    backend: Backend, transaction: Transaction, only: Sequence[bytes] | None = None
) -> None:
    """Seals in the caller's transaction, which holds `locks.SEAL`."""
    start: bytes | None = b""
    while start is not None:
        batch = _seal_from(backend, start, only, transaction)
        start = batch.resume_at
    transaction.after_commit.append(partial(backend.checkpoints.trust, batch.checkpoint))


def seal_act(backend: Backend, uid: bytes) -> str:
    """Seals and anchors a hold or a setting. It raises if damage to the log `uid` prevents that."""
    problems: list[Problem] = []
    checkpoint = seal(backend, on_problem=problems.append)
    backend.anchor.keep_up(backend)
    for problem in problems:
        if problem.uid == uid.hex():
            raise damaged(f"the change was recorded, but cannot be sealed, as {problem.what}", uid)
    return str(checkpoint)


def seal_destruction(backend: Backend, uids: Sequence[bytes]) -> str | None:
    """Seals and anchors these logs at once, as until then their old rows could be put back unseen.

    If that fails, the destruction stands, so it logs the failure and returns None.
    """
    problems: list[Problem] = []
    try:
        checkpoint = seal(backend, on_problem=problems.append, only=uids)
    except TurnlogError as error:
        cause: object = error
    else:
        backend.anchor.keep_up(backend)
        unsealed = {uid.hex() for uid in uids} & {problem.uid for problem in problems}
        if not unsealed:
            return str(checkpoint)
        cause = f"The log of session {min(unsealed)} is damaged."
    logger.error("The change was made, but is not sealed yet. Seal again. %s", cause)
    return None


def covering(checkpoints: Sequence[str | None]) -> str | None:
    """Returns the checkpoint that covers a destruction in several parts, if each was sealed."""
    return checkpoints[-1] if checkpoints and all(checkpoints) else None


def _up_to_date(backend: Backend, transaction: Transaction) -> Checkpoint | None:
    """Returns the stored checkpoint if nothing is unsealed, so that pollers take no lock."""
    if transaction.rows(queries.UNSEALED, start=b"", limit=1):
        return None
    tree = trusted_tree(backend, transaction)
    tree.frontier()
    return tree.checkpoint


def _seal_from(
    backend: Backend, start: bytes, only: Sequence[bytes] | None, transaction: Transaction
) -> _SealedBatch:
    tree, signer = trusted_tree(backend, transaction), backend.keyrings.latest.signer
    frontier = tree.frontier()
    origin = tree.checkpoint.origin if tree.checkpoint else signer.verifier.name
    sessions, resume_at = unsealed(transaction, start, only)
    leaves: list[tuple[int, bytes, int, bytes]] = []
    reached, problems = {}, []
    for row in sessions:
        uid, version, time = row[0], row[4] or 0, 0
        try:
            for event in new_events(backend, transaction, row):
                # The admin log comes first and whole, so a restore precedes any signature.
                if len(leaves) >= paging.ROWS and uid != ADMIN_UID:
                    resume_at = uid
                    break
                if event.header.kind == "restore":
                    origin = f"{signer.verifier.name}/{event.hash[:8].hex()}"
                time = max(time, event.header.time)  # A clock's time can step back.
                leaves.append((time, uid, event.version, event.hash))
                reached[uid] = version = event.version
        except TamperError as error:
            what = what_is_wrong(error)
            place = uid.hex() if isinstance(uid, bytes) else None
            at = version + 1 if isinstance(version, int) else None
            problems.append(Problem(uid=place, version=at, session_id=None, what=what))
        if resume_at == uid:
            break

    leaf_rows, node_rows = [], []
    for _, uid, version, digest in sorted(leaves):
        node_rows += push(frontier, merkle.event_leaf(uid, version, digest))
        position = frontier.size
        leaf_rows.append({"position": position, "uid": uid, "version": version, "hash": digest})
    checkpoint = tree.checkpoint
    if leaves or not checkpoint:
        checkpoint = signer.sign(origin, frontier.size, frontier.root())
        transaction.write(queries.INSERT_LEAF, leaf_rows)
        transaction.write(queries.INSERT_NODE, node_rows)
        transaction.write(queries.DELETE_CHECKPOINT, [{}])
        stored = {"size": checkpoint.size, "note": as_stored(checkpoint, transaction)}
        transaction.write(queries.INSERT_CHECKPOINT, [stored])
        # Last, as a writer of one of these sessions now waits for the commit.
        marks = [{"of": uid, "sealed": version} for uid, version in reached.items()]
        transaction.write(queries.MARK_SEALED, marks)
    return _SealedBatch(checkpoint, len(leaves), problems, resume_at)


def unsealed(
    transaction: Transaction, start: bytes, only: Sequence[bytes] | None
) -> tuple[list[Row], bytes | None]:
    """Returns the logs with new events from the uid `start` on, and where to look for more."""
    if only is not None:
        uids = sorted(uid for uid in {ADMIN_UID, *only} if uid >= start)
        return [
            row for uid in uids for row in transaction.rows(queries.SEALING_STATE, uid=uid)
        ], None
    rows = transaction.rows(queries.UNSEALED, start=start, limit=paging.ROWS)
    return rows, _successor(rows[-1][0]) if len(rows) == paging.ROWS else None


def every_unsealed(transaction: Transaction) -> Iterator[Row]:
    """Yields every log that has new events."""
    start: bytes | None = b""
    while start is not None:
        logs, start = unsealed(transaction, start, None)
        yield from logs


def new_events(backend: Backend, transaction: Transaction, row: Row) -> Iterator[StoredEvent]:
    uid, head_version, marked, last_version, sealed, previous = row
    log = Log(backend, transaction, (uid,))
    numbers = head_version, marked, last_version or 0, sealed or 0
    if not isinstance(uid, bytes) or not all(isinstance(each, int) for each in numbers):
        raise damaged("its head or its last event is malformed")
    if marked != (sealed or 0):
        raise damaged("its head and the sealed tree differ on what is sealed", uid)
    return log.events(
        Head(version=marked, hash=previous or b""), max(head_version, last_version or 0)
    )


def _successor(uid: object) -> bytes:
    return uid + b"\0" if isinstance(uid, bytes) else b"\0"
