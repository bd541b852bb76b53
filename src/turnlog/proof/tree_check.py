"""Hashes the sealed tree again from its leaves: all of it, or a range."""

import math
from collections.abc import Generator, Iterator, Sequence

from turnlog.errors import TamperError, UnavailableError, what_is_wrong
from turnlog.format import paging
from turnlog.format.checkpoints import Checkpoint, Verifier
from turnlog.format.merkle import Frontier
from turnlog.proof import tree
from turnlog.storage import audit_queries as queries
from turnlog.storage.query import Row, Values
from turnlog.storage.transaction import Reader

_STRAYS = "the sealed tree has leaves or nodes that do not belong in it"


class Rehash:
    """Yields the tree's nodes a batch at a time, and notes its root at each of `sizes`.

    It goes on from `start`, and stops after the position `last`.
    """

    def __init__(
        self,
        transaction: Reader,
        sizes: set[int],
        start: Frontier | None = None,
        last: float = math.inf,
    ) -> None:
        self._transaction = transaction
        self._sizes, self._last = sizes, last
        self.frontier = start or Frontier()
        self.roots = {self.frontier.size: self.frontier.root()}
        self.first_gap: int | None = None

    def __iter__(self) -> Iterator[list[Values]]:
        for rows in _leaves_after(self._transaction, self.frontier.size):
            nodes: list[Values] = []
            for row in rows:
                if self.frontier.size >= self._last:
                    break
                if row[0] != self.frontier.size + 1:
                    self.first_gap = self.frontier.size + 1
                    return
                nodes += tree.push(self.frontier, tree.leaf_of(row))
                if row[0] in self._sizes:
                    self.roots[row[0]] = self.frontier.root()
            yield nodes
            if self.frontier.size >= self._last:
                return


def check_tree(
    transaction: Reader, verifier: Verifier, supplied: Checkpoint | None, totals: Row
) -> Iterator[list[str]]:
    """Yields what is wrong after each short step, so that other work can go on in between.

    If nothing is, a signed checkpoint covers every leaf. `totals` is a row of `TOTALS`.
    """
    problems, stored = [], None
    try:
        stored = tree.stored_checkpoint(transaction, verifier)
    except TamperError as error:
        problems.append(what_is_wrong(error))
    rehash = Rehash(transaction, {each.size for each in (stored, supplied) if each})
    try:
        problems += yield from _check_nodes(transaction, rehash, totals)
    except TamperError as error:
        problems.append(f"in the sealed tree, {what_is_wrong(error)}")
    if stored and rehash.roots.get(stored.size) != stored.root:
        problems.append("the sealed tree does not match the stored checkpoint")
    if supplied:
        try:
            tree.check_reaches(transaction, verifier, totals[-2], supplied)
        except (TamperError, UnavailableError) as error:
            problems.append(str(error))
        else:
            if rehash.roots.get(supplied.size) != supplied.root:
                problems.append(tree.diverges(supplied))
    yield problems


def check_positions(transaction: Reader, signed: tree.Tree, positions: range) -> list[str]:
    """Checks the leaves at these positions against the checkpoint, and the nodes against them."""
    frontier, made = signed.frontier_at(positions.start - 1), set[Row]()
    for row in signed.leaves(positions.start - 1, len(positions)):
        made.update(tuple(node.values()) for node in tree.push(frontier, tree.leaf_of(row)))
    bounds = {"first": positions.start, "last": positions.stop - 1}
    if made != set(transaction.rows(queries.NODE_RANGE, **bounds)):
        return ["the sealed tree has a node that differs from its leaves"]
    return [_STRAYS] if any(transaction.rows(queries.OUTSIDE_TREE, size=signed.size)[0]) else []


def unsigned_leaves(
    transaction: Reader, verifier: Verifier, supplied: Checkpoint | None
) -> dict[bytes, int]:
    """Returns each session's first version whose leaf is beyond every signed checkpoint."""
    checkpoints = filter(None, (tree.unchecked_checkpoint(transaction), supplied))
    after = max((each.size for each in checkpoints if verifier.has_signed(each.note)), default=0)
    first: dict[bytes, int] = {}
    for rows in _leaves_after(transaction, after):
        for _, uid, version, _ in rows:
            if isinstance(uid, bytes) and isinstance(version, int):
                first[uid] = min(version, first.get(uid, version))
    return first


def _leaves_after(transaction: Reader, position: int) -> Iterator[Sequence[Row]]:
    def page(after: int, limit: int) -> list[Row]:
        return transaction.rows(queries.LEAVES_AFTER, after=after, limit=limit)

    return paging.keyset(page, position, paging.ROWS)


def _check_nodes(
    transaction: Reader, rehash: Rehash, totals: Row
) -> Generator[list[str], None, list[str]]:
    made, differing = 0, None
    for nodes in rehash:
        made += len(nodes)
        if nodes and not differing:  # Every node above a difference differs too.
            bounds = {"first": nodes[0]["position"], "last": nodes[-1]["position"]}
            stored = set(transaction.rows(queries.NODE_RANGE, **bounds))
            differing = next((node for node in nodes if tuple(node.values()) not in stored), None)
        yield []
    if rehash.first_gap:
        return [f"position {rehash.first_gap} is missing from the sealed tree"]
    if differing:
        last = differing["position"]
        first = last - 2 ** differing["level"] + 1
        return [f"the sealed tree's node for positions {first} to {last} differs from its leaves"]
    if (rehash.frontier.size, made) != totals[-2:]:
        return [_STRAYS]
    return []
