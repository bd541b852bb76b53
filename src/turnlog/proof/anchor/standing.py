"""Compares a database with one of its store's ledgers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from turnlog.errors import TamperError, UnavailableError
from turnlog.format.checkpoints import Checkpoint
from turnlog.format.kinds import KINDS
from turnlog.format.ledger import LedgerAct, LedgerEntry
from turnlog.log.backend import Backend
from turnlog.proof.anchor.acts import lacking, lost_with_their_sessions, with_joined_holds
from turnlog.proof.anchor.ledger import Ledger
from turnlog.proof.tree import Tree
from turnlog.storage.transaction import Transaction

Read = Callable[[Callable[[Transaction], Any]], Any]  # runs a job on a new snapshot


class Standing(NamedTuple):
    """How a database stood to a ledger at one moment."""

    number: int = 0  # of the ledger's newest entry
    held: LedgerEntry | None = None  # the newest entry whose checkpoint the database extends
    lacked: tuple[LedgerEntry, ...] = ()  # those after it, oldest first
    missing: tuple[LedgerAct, ...] = ()  # of their acts, those that matter here
    foreign: tuple[LedgerAct, ...] = ()  # those of them that another database made, maybe a copy
    declined: tuple[LedgerAct, ...] = ()  # that database's acts which would take a protection away
    lost: tuple[LedgerAct, ...] = ()  # its own erasures and holds, of sessions that it never had
    altered: str | None = None  # says which entry could not be read
    is_damaged: bool = False  # The database's tree is, so it extends no checkpoint.

    @property
    def is_behind(self) -> bool:
        return bool(self.missing or (self.lacked and not self.is_damaged))

    @property
    def newest(self) -> LedgerEntry | None:
        return self.lacked[-1] if self.lacked else self.held

    @property
    def was_replaced(self) -> bool:
        """True if the store went on with another anchor, which this database does not know of."""
        return self.is_behind and bool(self.lacked) and self.lacked[-1].is_last


def compare(backend: Backend, ledger: Ledger, end: int, read: Read) -> Standing:
    """Goes back through a ledger until it meets an entry that the database holds.

    Each entry is read before the snapshot that it is held to, or another process's newer entry
    would look like a rollback.
    """
    standing, lacked = Standing(end), []
    for number in range(standing.number, 0, -1):
        try:
            entry = ledger.entry(number)
        except TamperError as error:
            standing = standing._replace(altered=str(error))
            continue
        is_held = None if standing.is_damaged else read(partial(extends, backend, entry.signed))
        if is_held:
            standing = standing._replace(held=entry)
            break
        standing = standing._replace(is_damaged=is_held is None)
        lacked.append(entry)
    return standing._replace(lacked=tuple(reversed(lacked)))


def with_acts(
    backend: Backend,
    standing: Standing,
    own: Sequence[LedgerEntry],
    foreign: Sequence[LedgerEntry],
    read: Read,
) -> Standing:
    """Adds the acts that the database lacks, of its own history's entries and of another's."""

    def lifts(later: LedgerAct, act: LedgerAct) -> bool:
        is_alike = (later.uid, later.subject, later.name) == (act.uid, act.subject, act.name)
        return is_alike and later.kind == KINDS[act.kind].lifted_by

    ours, acts = ([act for entry in each for act in entry.acts] for each in (own, [*own, *foreign]))
    missing = read(lambda transaction: lacking(backend, transaction, acts)) if acts else []
    hashes = {act.hash for act in ours}
    others = [act for act in missing if act.hash not in hashes]
    releases = {n: act for n, act in enumerate(others) if KINDS[act.kind].hold == "lifted"}
    taken = [
        act
        for n, act in enumerate(others)
        if not (n in releases or act.settings)
        and not (act.name and any(m > n and lifts(each, act) for m, each in releases.items()))
    ]
    missing = [*(act for act in missing if act.hash in hashes), *taken]
    return standing._replace(
        missing=tuple(read(partial(with_joined_holds, missing))) if missing else (),
        lost=tuple(read(partial(lost_with_their_sessions, ours))) if ours else (),
        foreign=tuple(taken),
        declined=tuple(act for n, act in enumerate(others) if n in releases or act.settings),
    )


def extends(backend: Backend, checkpoint: Checkpoint, transaction: Transaction) -> bool | None:
    """True if the stored tree extends a checkpoint. None if the tree is too damaged to tell."""
    try:
        tree = Tree(transaction, backend.keyrings.latest.signer.verifier)
        tree.frontier()
    except TamperError:
        return None
    try:
        tree.check_extends(checkpoint)
    except (TamperError, UnavailableError):  # The second is a standby that lags.
        return False
    return True
