"""Verifies a store with a checkpoint and the verifier key alone, as an auditor does."""

from collections.abc import Iterable

from turnlog import arguments
from turnlog.errors import FormatError
from turnlog.format.checkpoints import Checkpoint, Verifier, key_name
from turnlog.log.store_row import store_row
from turnlog.proof import tree
from turnlog.proof.replay import Scope
from turnlog.proof.tree_check import unsigned_leaves
from turnlog.proof.verify import StoreCheck
from turnlog.proof.witnesses.trust import Trust
from turnlog.results import Progress, Report, store_problem
from turnlog.storage.connect import Location
from turnlog.storage.tenancy import open_database
from turnlog.storage.transaction import Reader


def verify_log(
    database: Location,
    *,
    checkpoint: str,
    verifier_key: str,
    tenant: str | None = None,
    progress: Progress | None = None,
    jobs: int = 1,
    witnesses: Iterable[str] | None = None,
    quorum: int | None = None,
    tsa_certificate: str | bytes | None = None,
) -> Report:
    """Checks a store's chains, digests and sealed tree, with no master key.

    It changes nothing, so a SQLite file in an older format is checked in a private migrated copy.
    `jobs`, `witnesses`, `quorum` and `tsa_certificate` are as for `Store.verify`.

    It needs only `SELECT`. It trusts an event only if your checkpoint or the database's covers it.
    So it fails if sealed content, a data key, a session's name or a head is gone, and only an
    unsealed erasure, redaction, reopening or quarantine accounts for that.
    """
    supplied, verifier = Checkpoint.parse(checkpoint), Verifier.parse(verifier_key)
    jobs, trust = arguments.jobs(jobs), Trust(witnesses, quorum, tsa_certificate)
    opened = open_database(
        database,
        arguments.optional_name(tenant, "tenant"),
        create=False,
        timeout=30,
        read_only=True,
    )
    try:
        opened.reads_a_copy = opened.system == "sqlite"
        opened.read_format()
        with opened.snapshot() as snapshot:
            return _verify_log(snapshot, supplied, verifier, progress, jobs, trust)
    finally:
        opened.close()


def _verify_log(
    transaction: Reader,
    checkpoint: Checkpoint,
    verifier: Verifier,
    progress: Progress | None,
    jobs: int,
    trust: Trust,
) -> Report:
    row = store_row(transaction)
    if row is None:
        if transaction.is_standby() and verifier.has_signed(checkpoint.note):
            return _stopped_by(tree.standby_lags(0, checkpoint))
        raise FormatError("The database holds no Turnlog store. Check its path or URL.")
    if mismatch := _key_mismatch(transaction, row[0], verifier, checkpoint):
        return _stopped_by(mismatch)
    scope = Scope(row[0], None, unsigned_leaves(transaction, verifier, checkpoint))
    check = StoreCheck(transaction, scope, progress, jobs, trust)
    check.unchecked.append("Without the master key, MACs and keys were not checked.")
    return check.run(verifier, checkpoint)


def _key_mismatch(
    transaction: Reader, store_id: bytes, verifier: Verifier, supplied: Checkpoint
) -> str | None:
    """Why this key cannot check this store, if it cannot. Every other check would then fail too."""
    stored = tree.unchecked_checkpoint(transaction)
    names_the_store = verifier.name == key_name(store_id)
    if stored and verifier.has_signed(stored.note):
        return None if names_the_store else "its id is not the one that it was sealed under"
    if not verifier.signatures_in(supplied.note):
        if names_the_store and not stored:
            return None  # Nothing shows whether the key or the checkpoint is at fault.
        return (
            "the verifier key is the wrong one: it signed neither the checkpoint nor this store. "
            "Use this store's verifier key."
        )
    if not names_the_store:
        return (
            "the verifier key is that of another store, and so is the checkpoint. Check the "
            "database's path or URL. If that is right, the store was replaced."
        )
    return None


def _stopped_by(what: str) -> Report:
    return Report(
        ok=False,
        problems=[store_problem(what)],
        unchecked=["Nothing else was checked."],
        quarantined=[],
        sessions=0,
        events=0,
    )
