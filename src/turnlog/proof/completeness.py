"""Statements of completeness: sealing where some sessions end, and checking that it was true."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from turnlog.errors import damaged
from turnlog.format import merkle
from turnlog.format.bundle import StatementProof
from turnlog.format.checkpoints import Checkpoint
from turnlog.format.events import ADMIN_UID, StoredEvent
from turnlog.log.access import append_export
from turnlog.log.append import Terms
from turnlog.log.backend import Backend
from turnlog.log.open import open_admin_log
from turnlog.proof.seal import seal_within
from turnlog.proof.tree import Tree
from turnlog.storage import audit_queries
from turnlog.storage.transaction import Reader, Transaction


class End(NamedTuple):
    """A session's last leaf."""

    uid: bytes
    version: int
    hash: bytes
    position: int

    @property
    def data(self) -> bytes:
        return merkle.leaf_data(self.uid, self.version, self.hash)


def record_evidence(
    backend: Backend, transaction: Transaction, terms: Terms, ends: Sequence[End]
) -> tuple[Checkpoint, StatementProof]:
    """Puts the export on record. The last record states `ends`, and is sealed.

    The caller has held the admin log's lock and `locks.SEAL` since it read `ends`, so no other
    leaf comes between them and the statement, or after it in the checkpoint.
    """
    admin = open_admin_log(backend, transaction)
    for end in ends:
        statement = b"".join(each.data for each in ends) if end is ends[-1] else b""
        details = {"what": "evidence", "version": end.version}
        append_export(admin, terms, end.uid, details, statement=statement)
    seal_within(backend, transaction, only=[])
    tree = Tree(transaction, backend.keyrings.latest.signer.verifier)
    assert tree.checkpoint
    version, leaf = admin.head.version, (admin.head.version, admin.head.hash, tree.size)
    if admin.rows(audit_queries.LAST_LEAF) != [leaf]:
        raise damaged("its admin log cannot be sealed, so no evidence can be proved complete")
    proof = tree.inclusion_proof(tree.size, merkle.event_leaf(ADMIN_UID, version, admin.head.hash))
    return tree.checkpoint, StatementProof(version, admin.event(version).record, proof)


def false_statements(transaction: Reader, acts: Iterable[StoredEvent]) -> Iterator[tuple[int, str]]:
    """The version of each sealed statement that was not true at its place, and what is wrong."""
    for act in acts:
        if not (statement := act.header.statement):
            continue
        for (place,) in transaction.rows(
            audit_queries.POSITION, uid=ADMIN_UID, version=act.version
        ):
            for start in range(0, len(statement), merkle.LEAF_DATA_BYTES):
                data = statement[start : start + merkle.LEAF_DATA_BYTES]
                uid, version, digest = data[:16], int.from_bytes(data[16:24]), data[24:]
                found = transaction.rows(audit_queries.LAST_LEAF_BEFORE, uid=uid, position=place)
                if found != [(version, digest)]:
                    what = f"session {uid.hex()} did not end as it says, at version {version}"
                    yield act.version, f"a statement of completeness is false: {what}"
