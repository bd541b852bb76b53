"""Checks a store's cosignatures and timestamps, and finds by when its events existed."""

from collections.abc import Iterator, Mapping

from turnlog.errors import TamperError
from turnlog.format import paging
from turnlog.format.checkpoints import Checkpoint, Verifier
from turnlog.keys.keyring import Keyring
from turnlog.proof.tree import Tree, unchecked_checkpoint
from turnlog.proof.tree_check import Rehash
from turnlog.proof.witnesses.rows import Stored, from_row
from turnlog.proof.witnesses.trust import Findings, Tally, Trust
from turnlog.results import store_problem
from turnlog.storage import attestation_queries as queries
from turnlog.storage.query import Row
from turnlog.storage.transaction import Reader

_DAMAGED = "a stored cosignature or timestamp is damaged, or is not of this tree"


def check_stored_attestations(
    transaction: Reader,
    keyring: Keyring | None,
    verifier: Verifier,
    supplied: Checkpoint | None,
    trust: Trust,
) -> Findings:
    """They must cover `supplied`. Without it, the findings are for as much as they do cover.

    An attestation of a later checkpoint counts, as the tree is checked to hold both.
    """
    # Of each attester, the earliest that covers `supplied`, or else its latest.
    chosen: dict[bytes, Stored] = {}
    latest, damage = None, None
    try:
        for found in _all(transaction, keyring, verifier):
            if found is None:
                damage = _DAMAGED
            elif not supplied:
                chosen[found.attester] = found
            elif found.checkpoint.size >= supplied.size:
                chosen.setdefault(found.attester, found)
        latest = unchecked_checkpoint(transaction)
    except TamperError:
        damage = "its cosignatures and timestamps cannot be checked, as a row cannot be read"

    def covering(size: int) -> Findings:
        tally = Tally(trust)
        for checkpoint in filter(None, (supplied, latest)):
            if checkpoint.size >= size:
                tally.add(checkpoint, [])
        for each in chosen.values():
            if each.checkpoint.size >= size:
                tally.add(each.checkpoint, each.tokens)
        return tally.findings()

    findings = covering(supplied.size if supplied else 0)
    if findings.existed_by and not supplied:
        for size in sorted({each.size for each in findings.attestations}, reverse=True):
            if (narrower := covering(size)).existed_by:
                findings = narrower
                break
        if latest and latest.size > size:
            findings.unchecked.append(
                f"The attestations cover the first {size:,} of the {latest.size:,} sealed events."
            )
    if damage:
        findings.problems.append(store_problem(damage))
    return findings


def _all(
    transaction: Reader, keyring: Keyring | None, verifier: Verifier
) -> Iterator[Stored | None]:
    """In order of size. None stands for a row that is not about a checkpoint of this tree."""
    [(unread,)] = transaction.rows(queries.COUNT)
    if not unread:
        return
    sizes = [size for (size,) in transaction.rows(queries.SIZES) if isinstance(size, int)]
    rehash = Rehash(transaction, set(sizes))
    for _ in rehash:
        pass
    for some in paging.batched(sizes, paging.SESSIONS):
        for row in transaction.rows(queries.BETWEEN, first=some[0], last=some[-1]):
            unread -= 1
            yield _if_sound(keyring, verifier, rehash.roots, row)
    yield from [None] * unread


def check_attestations_between(
    transaction: Reader, keyring: Keyring, tree: Tree, positions: range
) -> list[str]:
    """Checks those of the checkpoints that end at these positions, and any beyond the tree."""
    first = positions.start if positions.start > 1 else -(2**62)
    last = positions.stop - 1 if positions.stop <= tree.size else 2**62
    if not (rows := transaction.rows(queries.BETWEEN, first=first, last=last)):
        return []
    start = tree.frontier_at(positions.start - 1)
    rehash = Rehash(transaction, {row[0] for row in rows}, start, positions.stop - 1)
    for _ in rehash:
        pass
    verifier = keyring.signer.verifier
    return [] if all(_if_sound(keyring, verifier, rehash.roots, r) for r in rows) else [_DAMAGED]


def _if_sound(
    keyring: Keyring | None, verifier: Verifier, roots: Mapping[int, bytes], row: Row
) -> Stored | None:
    found = from_row(keyring, row)
    is_ours = found and verifier.has_signed(found.checkpoint.note)
    in_tree = found and roots.get(found.checkpoint.size) == found.checkpoint.root
    return found if is_ours and in_tree else None
