"""Statements of completeness: sealing where some sessions end, and checking that it was true."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from turnlog.errors import damaged
from turnlog.format import merkle
from turnlog.format.bundle import StatementProof
from turnlog.format.checkpoints import Checkpoint
from turnlog.format.events import ADMIN_UID, StoredEvent
from turnlog.log.access import append_export
from turnlog.log.admin import admin_log
from turnlog.log.backend import Backend
from turnlog.log.write import Terms
from turnlog.proof.seal import seal_within
from turnlog.proof.tree import Tree
from turnlog.storage import audit_queries, queries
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
) -> tuple[Checkpoint, StatementProof | None]:
    """Puts the export on record. In format 2, the last record states `ends`, and is sealed.

    The caller has held the admin log's lock and `locks.SEAL` since it read `ends`, so no other
    leaf comes between them and the statement, or after it in the checkpoint.
    """
    admin, can_state = admin_log(backend, transaction), transaction.format > 1
    for end in ends:
        is_last = can_state and end is ends[-1]
        statement = b"".join(each.data for each in ends) if is_last else b""
        details = {"what": "evidence", "version": end.version}
        append_export(admin, terms, end.uid, details, statement=statement)
    if can_state:
        seal_within(backend, transaction, only=[])
    tree = Tree(transaction, backend.keyrings.latest.signer.verifier)
    assert tree.checkpoint
    if not can_state:
        return tree.checkpoint, None
    version, leaf = admin.head.version, (admin.head.version, admin.head.hash, tree.size)
    if admin.rows(audit_queries.LAST_LEAF) != [leaf]:
        raise damaged("its admin log cannot be sealed, so no evidence can be proved complete")
    [(_, record, *_)] = admin.rows(queries.EVENT_RANGE, first=version, last=version)
    proof = tree.inclusion_proof(tree.size, merkle.event_leaf(ADMIN_UID, version, admin.head.hash))
    return tree.checkpoint, StatementProof(version, record, proof)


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
