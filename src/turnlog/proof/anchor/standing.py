"""Compares a database with one of its store's ledgers."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from turnlog.errors import TamperError, UnavailableError
from turnlog.format.checkpoints import Checkpoint
from turnlog.format.ledger import LedgerAct, LedgerEntry
from turnlog.log.backend import Backend
from turnlog.proof.anchor.acts import lacking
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
        return self.is_behind and self.lacked[-1].is_last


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
    acts = [act for entry in reversed(lacked) for act in entry.acts]
    missing = read(lambda transaction: lacking(backend, transaction, acts)) if acts else ()
    return standing._replace(lacked=tuple(reversed(lacked)), missing=tuple(missing))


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
