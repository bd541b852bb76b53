"""The list of indexes, through which the rest of Turnlog reaches them all."""

from collections.abc import Iterator, Sequence
from functools import partial

from turnlog.format import paging
from turnlog.indexes.index import Index, Loss, by_session
from turnlog.log.backend import Backend
from turnlog.storage import audit_queries, index_queries, locks
from turnlog.storage.query import Row
from turnlog.storage.transaction import Transaction

_INDEXES: list[Index] = []


def register(index: Index) -> None:
    """Adds an index. A store that exists already needs a migration to get its table."""
    index.table.join_the_schema()
    _INDEXES.append(index)


def registered() -> tuple[Index, ...]:
    return tuple(_INDEXES)


def filling(backend: Backend, only: Sequence[Index] | None = None) -> Iterator[int]:
    """Brings the indexes up to the sealed tree, and yields how many events they have taken in.

    Each batch is a transaction of its own, so the caller can stop after any, and no write or seal
    waits for the whole. The indexes take turns, so that a caller who stops early starves none.
    """

    def next_leaves(index: Index, limit: int, transaction: Transaction) -> list[Row]:
        after = index.position(transaction)
        return transaction.rows(audit_queries.LEAVES_AFTER, after=after, limit=limit)

    def add(index: Index, transaction: Transaction) -> int:
        leaves = next_leaves(index, paging.ROWS, transaction)
        index.add(backend, transaction, by_session(leaves))
        return len(leaves)

    database, done = backend.database, 0
    if backend.missing.withholds_any:  # Their rows would say for good that they were unreadable.
        return
    behind = [each for each in only or _INDEXES if database.read(partial(next_leaves, each, 1))]
    while behind:
        added = {each: database.write([locks.INDEX], partial(add, each)) for each in behind}
        behind = [each for each in behind if added[each] == paging.ROWS]
        yield (done := done + sum(added.values()))


def fill(backend: Backend) -> None:
    """Brings every index up to the sealed tree."""
    for _ in filling(backend):
        pass


def forget(transaction: Transaction, loss: Loss) -> None:
    """Takes what a session has lost out of every index.

    The caller is the transaction that destroys it. It holds `locks.INDEX`, so that no batch that
    was read before the loss is written after it.
    """
    for index in _INDEXES:
        index.forget(transaction, loss)


def rebuild_all(backend: Backend) -> None:
    """Empties every index and fills it again."""

    def empty(transaction: Transaction) -> None:
        for index in _INDEXES:
            transaction.write(index.table.delete_all, [{}])

    backend.database.write([locks.INDEX], empty)
    fill(backend)


def rebuild_session(backend: Backend, uid: bytes) -> None:
    """Makes one session's rows again in every index."""

    def rebuild_page(index: Index, after: int, limit: int) -> list[Row]:
        def job(transaction: Transaction) -> list[Row]:
            page = {"after": after, "last": index.position(transaction), "limit": limit}
            leaves = transaction.rows(index_queries.LEAVES_OF_SESSION, uid=uid, **page)
            index.rebuild(backend, transaction, by_session(leaves))
            return leaves

        return backend.database.write([locks.INDEX], job)

    for index in () if backend.missing.withholds(uid) else _INDEXES:
        for _ in paging.keyset(partial(rebuild_page, index), 0, paging.ROWS, lambda leaf: leaf[2]):
            pass
