"""Moves a store to another database, or backs it up, while it is in use.

The copy is behind a fence until it has been verified, and the source is fenced before that one
goes. So at no moment do both take writes.
"""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from turnlog.copies.anchoring import Handover
from turnlog.copies.mirror import Mirror
from turnlog.errors import ConflictError, FormatError, ReadOnlyError, TamperError
from turnlog.format.checkpoints import Checkpoint
from turnlog.keys.keyring import Keyring, renamed_row
from turnlog.keys.providers import KeyProvider
from turnlog.log.access import record_export
from turnlog.log.admin import record_act, targets_of
from turnlog.log.append import Terms
from turnlog.log.backend import Backend
from turnlog.log.cache import Memory
from turnlog.log.checkpoints import Checkpoints
from turnlog.log.open import open_admin_log, quarantined_uids
from turnlog.log.store_row import create_store, store_row
from turnlog.proof.seal import seal, seal_within
from turnlog.proof.tree import trusted_tree, unchecked_checkpoint
from turnlog.proof.verify import verify_sessions
from turnlog.results import Copied, Progress, Report
from turnlog.storage import audit_queries, copy_queries, fence, locks, queries
from turnlog.storage.database import Database
from turnlog.storage.fence import BACKUP, COPYING, MOVED, TOKEN_BYTES, Fence, taken_over
from turnlog.storage.query import Row
from turnlog.storage.store_state import stored_fence, stored_format
from turnlog.storage.transaction import Reader, Transaction

_FEW = 200  # changed sessions, which the last pass takes in while writers are stopped
_CATCH_UPS = 3


class Order(NamedTuple):
    """The options of one call of `copy_to`."""

    masters: Sequence[KeyProvider] | None  # the copy's, if not the source's
    backup: bool
    checkpoint: Checkpoint | None
    terms: Terms
    progress: Progress | None


class StoreCopy:
    """Has the steps that a plain copy and one under new keys share."""

    def __init__(
        self, source: Backend, target: Database, order: Order, *, new_keys: bool = False
    ) -> None:
        if target.in_memory:
            raise ValueError(
                "The destination is in memory, so the copy would be lost. Name a file."
            )
        self.source, self.target, self.order = source, target, order
        self.masters = order.masters or source.keyrings.masters
        self.source_fence = source.database.read(stored_fence)
        self._handover = Handover(source, target, backup=order.backup, new_keys=new_keys)
        self._done, passes = 0, 3 if new_keys else 2
        self._total = passes * source.database.read(lambda tx: tx.rows(audit_queries.TOTALS))[0][1]

    def open_target(self) -> Backend:
        checkpoints = Checkpoints(None, None, self.target.timeout)
        return Backend(
            self.target, lambda: self.masters, checkpoints, create=False, memory=Memory(0)
        )

    def tenant_of_copy(self, keyring: Keyring) -> str | None:
        """Returns the name for the copy's keyring: the destination's, or else the source's."""
        return self.target.tenant or self.source.database.tenant or keyring.tenant

    def has_arrived(self, kind: str) -> bool:
        """True if an earlier run moved the store here, and was cut off only at its very end."""

        def tokens(target: Backend, transaction: Transaction) -> list[str]:
            log = open_admin_log(target, transaction)
            return [details["token"] for details in log.details([*log.events(kinds=[kind])])]

        if not self.source_fence or not self.target.read(store_row):
            return False
        if self.target.read(stored_fence):
            return False
        target = self.open_target()
        return self.source_fence.token.hex() in self.target.read(partial(tokens, target))

    def check_may_move(self) -> None:
        """Raises unless the source can be fenced. Two live stores would sign different trees."""
        theirs = self.target.read(stored_fence)
        if self.source_fence and not (theirs and theirs.copy == self.source_fence.token):
            raise ReadOnlyError(
                f"{self.source_fence.refusal()} It can be copied only with backup=True."
            )
        try:
            self.source.database.write([locks.FENCE], lambda tx: tx.write(fence.PROBE, [{}]))
        except ReadOnlyError as error:
            raise ReadOnlyError(
                f"{error} A store that cannot be fenced can be copied only with backup=True."
            ) from None

    def claim_target(self, row: Row, token: bytes) -> Fence:
        """Gives an empty target this keyring and a fence. An unfinished copy keeps its own."""

        def job(transaction: Transaction) -> Fence:
            found, its_fence = store_row(transaction), stored_fence(transaction)
            if its_fence and its_fence.state == COPYING:
                return its_fence
            if found and (
                its_fence or found[0] == own_id or transaction.rows(queries.ANY_EVENT)[0][0]
            ):
                raise ConflictError(
                    "The destination already holds a store: the source, a finished copy or "
                    "another. Name an empty one."
                )
            create_store(transaction, row)
            set_store_row(row, transaction)
            transaction.write(audit_queries.DELETE_CHECKPOINT, [{}])
            transaction.write(fence.INSERT, [Fence(COPYING, token)._asdict()])
            return Fence(COPYING, token)

        own_id, target = self.source.database.store_id, self.target
        if found := target.read(store_row):  # so that its writers' locks are ours
            target.store_id = found[0]
            target.check_format(target.read(stored_format))
        try:
            target.passes = target.write([locks.SETUP, locks.FENCE], job)
        except TamperError:
            if target.is_gone:  # Another copy has replaced the keyring of the empty store.
                raise taken_over() from None
            raise
        target.check_format(target.read(stored_format))
        target.store_id = (target.read(store_row) or row)[0]
        return target.passes

    def take_over(self) -> None:
        """Marks the target's fence as this run's, so that any other run can write no more."""

        def job(transaction: Transaction) -> None:
            transaction.write(fence.DELETE, [{}])
            transaction.write(fence.INSERT, [ours._asdict()])

        assert self.target.passes
        ours = Fence(COPYING, self.target.passes.copy + os.urandom(8))
        self.target.write([locks.FENCE], job)
        self.target.passes = ours
        self._handover.prepare()

    def fence_source(self, token: bytes, transaction: Transaction) -> None:
        """Records the move, seals and fences the source. The caller holds `fencing_locks`."""
        if transaction.fence == Fence(MOVED, token):
            return
        if transaction.fence:
            raise transaction.fence.refusal()
        record_act(self.source, transaction, self.order.terms, "move", {"token": token.hex()})
        seal_within(self.source, transaction)
        self._handover.point_source_at_copy(transaction)
        transaction.write(fence.INSERT, [Fence(MOVED, token)._asdict()])

    def record_backup(self) -> None:
        record_export(self.source, self.order.terms, b"", {"what": "backup"})

    def finish(self, target: Backend, kind: str | None, details: dict[str, Any]) -> None:
        """Records the act `kind` in the target, and lifts its fence or marks it as a backup."""

        def job(transaction: Transaction) -> None:
            if kind:
                said = {"token": token.hex(), **details}
                record_act(target, transaction, self.order.terms, kind, said)
                seal_within(target, transaction)
            self._handover.give(target, transaction)
            transaction.write(fence.DELETE, [{}])
            transaction.write(fence.INSERT, [Fence(BACKUP, token)._asdict()] * self.order.backup)

        assert self.target.passes
        token = self.target.passes.copy
        self.target.write(fencing_locks(target), job)
        self.target.passes = None
        self._handover.end(target)
        self.source.checkpoints.hand_over()

    def verify_target(self, checkpoint: Checkpoint | None, only: Collection[bytes] | None) -> None:
        target = self.open_target()
        with self.target.snapshot() as snapshot:
            report = verify_sessions(target, only, checkpoint, self.ticker(), snapshot)
        # With no head, a session is copied afresh once the source has been mended.
        unsound = [{"uid": bytes.fromhex(each.uid)} for each in report.problems if each.uid]
        if unsound and self.target.store_id == self.source.database.store_id:
            self.target.write([], lambda tx: tx.write(queries.DELETE_HEAD, unsound))
        check_sound(report, "The copy")

    def result(self, **more: Any) -> Copied:
        def read(transaction: Transaction) -> Copied:
            sessions, events, *_ = transaction.rows(audit_queries.TOTALS)[0]
            checkpoint = unchecked_checkpoint(transaction)
            return Copied(
                sessions=sessions - bool(open_admin_log(target, transaction).row),
                events=events,
                checkpoint=str(checkpoint) if checkpoint else None,
                verifier_key=str(target.keyrings.latest.signer.verifier),
                backup=self.order.backup,
                quarantined=sorted(u.hex() for u in targets_of(target, transaction, "quarantine")),
                **more,
            )

        target = self.open_target()
        return self.target.read_isolated(read)

    def tick(self, events: int) -> None:
        """Reports progress. An event counts each time that it is copied or verified."""
        self._done += events
        if self.order.progress:
            self.order.progress(min(self._done, self._total), self._total)

    def ticker(self) -> Progress:
        start = self._done
        return lambda done, total: self.tick(start + done - self._done)

    def end_progress(self) -> None:
        """Reports the end of progress, as later calls would keep the source's writers waiting."""
        self.tick(self._total)
        self.order = self.order._replace(progress=None)


@contextmanager
def unless_taken_over(target: Database) -> Iterator[None]:
    """Blames what looks like damage on another run, if one has taken the target over."""
    try:
        yield
    except (TamperError, FormatError):
        if target.passes and target.read(stored_fence) != target.passes:
            raise taken_over() from None
        raise


def copy_store(source: Backend, target: Database, order: Order) -> Copied:
    """Copies the rows as they are, in passes, until the last is short enough to stop writers."""
    copy = StoreCopy(source, target, order)
    if not order.backup:
        if copy.has_arrived("arrive"):
            return copy.result()
        copy.check_may_move()
    with suppress(ReadOnlyError):
        seal(source)
    if order.checkpoint:
        source.database.read_isolated(partial(_check_extends, source, order.checkpoint))
    mode = b"B" if order.backup else b"M"
    token = copy.claim_target(
        source.database.read(partial(_store_row, copy)), mode + os.urandom(TOKEN_BYTES - 1)
    ).copy
    if target.store_id != source.database.store_id or not token.startswith(mode):
        raise ConflictError(
            "The destination holds an unfinished copy of another store, or one that began with "
            "other options. Repeat the call that began it, or copy to an empty database."
        )
    copy.take_over()

    _catch_up(copy, verify_all=True)
    for _ in range(_CATCH_UPS):
        if _catch_up(copy) <= _FEW:
            break
    copy.end_progress()
    if order.backup:
        copy.record_backup()  # before the last pass, so that the backup has its own record
    with suppress(ReadOnlyError):
        seal(source)
    if not order.backup:
        source.database.write(fencing_locks(source), partial(copy.fence_source, token))
    _catch_up(copy)
    copy.finish(copy.open_target(), None if order.backup else "arrive", {})
    return copy.result()


def _catch_up(copy: StoreCopy, *, verify_all: bool = False) -> int:
    """Makes the target equal to the source as it is now. Returns how many sessions had changed."""
    with copy.source.database.snapshot() as snapshot:
        copy.target.write([], partial(set_store_row, _store_row(copy, snapshot)))
        quarantined = quarantined_uids(copy.source, snapshot)
        changed = Mirror(snapshot, copy.target, copy.tick).run(quarantined)
    # One by one, a session takes about ten times as long as in bulk.
    verify_all |= len(changed) > max(_FEW, copy.target.read(_sessions) // 10)
    copy.verify_target(copy.order.checkpoint, None if verify_all else changed)
    return len(changed) - len(quarantined)


def _check_extends(source: Backend, checkpoint: Checkpoint, transaction: Transaction) -> None:
    trusted_tree(source, transaction).check_extends(checkpoint)


def _sessions(transaction: Transaction) -> int:
    return int(transaction.rows(copy_queries.SESSIONS)[0][0])


def _store_row(copy: StoreCopy, transaction: Reader) -> Row:
    """Returns the source's row of keyrings, under the copy's name and master key."""
    row, keyring = copy.source.keyrings.with_row(transaction)
    tenant = copy.tenant_of_copy(keyring)
    if copy.order.masters is not None:
        return row[0], keyring.named(tenant).lock(copy.masters[0]), None
    return row if tenant == keyring.tenant else renamed_row(row, copy.masters, tenant)


def set_store_row(row: Row, transaction: Transaction) -> None:
    values = dict(zip(("store_id", "keyring", "next_keyring"), row, strict=True))
    transaction.write(copy_queries.SET_STORE, [values])


def fencing_locks(backend: Backend) -> list[bytes]:
    return [locks.FENCE, backend.admin.lookup, locks.SEAL]


def check_sound(report: Report, what: str) -> None:
    if not report:
        raise TamperError(
            f"{what} does not verify, so the copy was not finished. Run `turnlog verify` on the "
            'source, and see "After damage" in the manual. If the source verifies and this fails '
            f"again, copy to an empty database. The first problem: {report.problems[0]}"
        )
