"""Makes a store's successor under new keys, for when its keyring has leaked."""

from contextlib import suppress
from hashlib import sha256
from typing import Any

from turnlog.copies.copying import Order, StoreCopy, check_sound, fencing_locks
from turnlog.copies.rewriting import Rewriting
from turnlog.errors import ConflictError, ReadOnlyError
from turnlog.format.checkpoints import Checkpoint
from turnlog.format.kinds import where
from turnlog.indexes import registry
from turnlog.keys.keyring import is_under
from turnlog.log.backend import Backend
from turnlog.log.store_row import store_row
from turnlog.proof.seal import seal
from turnlog.proof.tree import unchecked_checkpoint
from turnlog.proof.verify import verify_sessions
from turnlog.results import Copied
from turnlog.storage import audit_queries, copy_queries
from turnlog.storage.database import Database
from turnlog.storage.fence import TOKEN_BYTES
from turnlog.storage.transaction import Reader, Transaction

# A backup may lack the newest messages, but no event that destroys or protects content.
_ACTS = where(lambda kind: kind.is_compliance_act)


def make_successor(source: Backend, target: Database, order: Order) -> Copied:
    """Verifies the source, writes it again under new keys, and fences it unless it is a backup."""

    def fence_if_unchanged(transaction: Transaction) -> None:
        if not transaction.fence:
            _check_unchanged(copy, token, transaction)
        copy.fence_source(token, transaction)

    copy = StoreCopy(source, target, order, new_keys=True)
    store_id, wrapped, _ = source.database.read(source.keyrings.with_row)[0]
    if order.masters is None and is_under(copy.masters[0], store_id, wrapped):
        raise ValueError(
            "A successor needs a master key of its own, as the source's may have leaked. Give one "
            "with key= (--to-key-file)."
        )
    has_arrived = not order.backup and copy.has_arrived("succeed")
    if not order.backup and not has_arrived:
        copy.check_may_move()
    with suppress(ReadOnlyError):
        seal(source)
    # On one snapshot, as whoever has the keyring could forge what is read after a check.
    with source.database.snapshot() as snapshot:
        check_sound(
            verify_sessions(source, None, order.checkpoint, copy.ticker(), snapshot), "The source"
        )
        unvouched, sessions = _unvouched(snapshot, order.checkpoint)
        found: dict[str, Any] = {"unvouched": unvouched, "unvouched_sessions": sessions}
        if has_arrived:
            return copy.result(**found)
        token, acts = _claim(copy, snapshot), _acts(snapshot)
        successor = copy.open_target()
        Rewriting(source, snapshot, successor).run(copy.tick)
    seal(successor)
    registry.fill(successor)
    copy.verify_target(None, None)
    copy.end_progress()
    if not order.backup:
        source.database.write(fencing_locks(source), fence_if_unchanged)
    elif source.database.read(_acts) != acts:
        raise ConflictError(
            "Something was redacted, erased or put under a hold or a retention while this backup "
            "ran, and the backup lacks that. It was not finished, and cannot be opened. Delete "
            "it, and copy again to an empty database."
        )
    last = source.database.read(unchecked_checkpoint)
    details = {
        "verifier_key": str(source.keyrings.latest.signer.verifier),
        "checkpoint": last and str(last),
        "vouched_by": order.checkpoint and str(order.checkpoint),
        "unvouched": unvouched,
    }
    copy.finish(successor, "succeed", details)
    if order.backup:
        copy.record_backup()
    return copy.result(**found)


def _claim(copy: StoreCopy, snapshot: Reader) -> bytes:
    """Gives the target new keys, unless an earlier run has. Returns the token of its fence."""
    keyring = copy.source.keyrings.stored(snapshot).renewed()
    row = keyring.store_id, keyring.named(copy.tenant_of_copy(keyring)).lock(copy.masters[0]), None
    token = copy.claim_target(row, _token(copy, keyring.store_id, snapshot)).copy
    store_id, wrapped, _ = copy.target.read(store_row) or row
    if store_id == copy.source.database.store_id or not is_under(
        copy.masters[0], store_id, wrapped
    ):
        raise ConflictError(
            "The destination holds an unfinished copy under other keys. Finish that with the "
            "options that it began with, or copy to an empty database."
        )
    if not copy.source_fence or copy.order.backup:  # Fencing it has added an event.
        _check_unchanged(copy, token, snapshot)
    copy.take_over()
    return token


def _token(copy: StoreCopy, store_id: bytes, transaction: Reader) -> bytes:
    """Returns a token that ties one successor to the source, and changes with each event there."""
    events = transaction.rows(audit_queries.TOTALS)[0][1]
    state = f"{copy.order.backup} {events} {unchecked_checkpoint(transaction)}".encode()
    return sha256(copy.source.database.store_id + store_id + state).digest()[:TOKEN_BYTES]


def _acts(transaction: Reader) -> dict[str, int]:
    """Counts the store's events of each kind in `_ACTS`."""
    return {kind: n for kind, n in transaction.rows(copy_queries.UNCOMMON_KINDS) if kind in _ACTS}


def _check_unchanged(copy: StoreCopy, token: bytes, transaction: Reader) -> None:
    if _token(copy, copy.target.store_id, transaction) != token:
        raise _changed()


def _changed() -> ConflictError:
    return ConflictError(
        "The source has changed since this copy began, or the destination holds another unfinished "
        "copy. Stop every writer, and copy again to an empty database."
    )


def _unvouched(transaction: Reader, checkpoint: Checkpoint | None) -> tuple[int, list[str]]:
    """Returns how many events the checkpoint does not cover, and the uids of their logs."""
    counts = transaction.rows(copy_queries.UNVOUCHED, size=checkpoint.size if checkpoint else 0)
    return sum(count for _, count in counts), sorted(uid.hex() for uid, _ in counts)
