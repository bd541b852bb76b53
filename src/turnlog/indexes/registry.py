"""The list of indexes, through which the rest of Turnlog reaches them all."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial

from turnlog.format import paging
from turnlog.indexes.index import Index, Loss, by_session
from turnlog.log.backend import Backend
from turnlog.storage import audit_queries, index_queries, locks
from turnlog.storage.query import Row, Values, rows_among
from turnlog.storage.transaction import Transaction

_INDEXES: list[Index] = []


def register(index: Index) -> None:
    """Adds an index. A store that exists already needs a migration to get its table."""
    index.table.join_the_schema()
    _INDEXES.append(index)


def registered() -> tuple[Index, ...]:
    return tuple(_INDEXES)


def filling(
    backend: Backend, only: Sequence[Index] | None = None, *, gives_way: bool = False
) -> Iterator[int]:
    """Brings the indexes up to the sealed tree, and yields how many events they have taken in.

    Each batch is a transaction of its own, so the caller can stop after any, and no write or seal
    waits for the whole. The indexes take turns, so that a caller who stops early starves none.
    With `gives_way`, it leaves an index to another process that it finds at the same work.
    """
    if backend.missing.withholds_any:  # Their rows would say for good that they were unreadable.
        return
    behind, done = deque(only or _INDEXES), 0
    while behind:
        index = behind.popleft()
        added = _add_a_batch(backend, index)
        if added == index.batch_size or (added is None and not gives_way):
            behind.append(index)
        if added != 0:
            yield (done := done + (added or 0))


def _add_a_batch(backend: Backend, index: Index) -> int | None:
    """Returns how many leaves the index took in, or None if the store changed in the meantime.

    The rows are made with no lock held, as writers on SQLite would wait for all that reading.
    """

    def basis(transaction: Transaction, limit: int) -> tuple[list[Row], list[Row]]:
        """Returns the next leaves, and what a loss in any of their sessions would change."""
        page = {"after": index.position(transaction), "limit": limit}
        leaves = transaction.rows(audit_queries.LEAVES_AFTER, **page)
        return leaves, rows_among(transaction.rows, index_queries.LOSSES, [*by_session(leaves)])

    def read(transaction: Transaction) -> tuple[list[Row], list[Row], list[Values]]:
        leaves, losses = basis(transaction, index.batch_size)
        return (
            leaves,
            losses,
            index.rows(backend, transaction, by_session(leaves)) if leaves else [],
        )

    def write(transaction: Transaction) -> int | None:
        if basis(transaction, len(leaves)) != (leaves, losses):
            return None
        transaction.write(index.table.put, rows)
        return len(leaves)

    leaves, losses, rows = backend.database.read_isolated(read)
    return backend.database.write([locks.INDEX], write) if leaves else 0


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

    def rebuild(index: Index, transaction: Transaction) -> None:
        def page(after: int, limit: int) -> list[Row]:
            bounds = {"after": after, "last": end, "limit": limit}
            return transaction.rows(index_queries.LEAVES_OF_SESSION, uid=uid, **bounds)

        end = index.position(transaction)
        transaction.write(index.table.delete_session, [{"uid": uid}])
        for leaves in paging.keyset(page, 0, paging.ROWS, lambda leaf: leaf[2]):
            transaction.write(index.table.put, index.rows(backend, transaction, by_session(leaves)))

    for index in () if backend.missing.withholds(uid) else _INDEXES:
        backend.database.write([locks.INDEX], partial(rebuild, index))
