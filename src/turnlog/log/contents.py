"""Gets, puts, destroys and measures the ciphertexts of a session's items and details."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from turnlog.errors import damaged
from turnlog.format import paging
from turnlog.keys.ciphers import describe_content
from turnlog.storage import queries
from turnlog.storage.query import Query
from turnlog.storage.transaction import Reader, Transaction


def get(transaction: Reader, uid: bytes, ids: Sequence[int]) -> dict[int, bytes]:
    """Returns the ciphertexts of `ids`, in that order. A missing row is damage."""
    if not ids:
        return {}
    first, last = min(ids), max(ids)
    if last - first + 1 == len(ids):
        rows = transaction.rows(queries.CONTENT_RANGE, uid=uid, first=first, last=last)
    else:
        rows = transaction.rows(queries.CONTENTS_AMONG, uid=uid, numbers=ids)
    found: dict[int, bytes] = dict(rows)
    if list(found) == ids:
        return found
    try:
        return {content_id: found[content_id] for content_id in ids}
    except KeyError as error:
        raise damaged(f"{describe_content(error.args[0])} is missing", uid) from None


def between(transaction: Reader, uid: bytes, ids: Sequence[int]) -> dict[int, bytes]:
    """Returns the ciphertexts that there are from the first of `ids` to the last.

    It returns none if they would not fit in memory.
    """
    bounds = {"uid": uid, "first": min(ids), "last": max(ids)}
    [(size,)] = transaction.rows(queries.CONTENT_RANGE_SIZE, **bounds)
    rows = transaction.rows(queries.CONTENT_RANGE, **bounds) if (size or 0) <= paging.BYTES else ()
    return {content_id: data for content_id, data in rows if data is not None}


def put(
    uid: bytes, version: int, ciphertexts: Mapping[int, bytes | None]
) -> tuple[Query, list[dict[str, Any]]]:
    """Returns the write that stores an event's content, to be sent along with the event."""
    return queries.INSERT_CONTENT, [
        {"uid": uid, "id": content_id, "version": version, "ciphertext": ciphertext}
        for content_id, ciphertext in ciphertexts.items()
    ]


def destroy(transaction: Transaction, uid: bytes, ids: Iterable[int]) -> None:
    """Empties these ciphertexts. Their rows stay, and still name the events that stored them."""
    transaction.destroys = True
    transaction.write(queries.EMPTY_CONTENT, [{"of": uid, "at": each} for each in ids])


def destroy_all(transaction: Transaction, uid: bytes) -> None:
    """Deletes all of a session's ciphertexts, and the key that opens any copy of them."""
    transaction.destroys = True
    transaction.write(queries.DELETE_CONTENTS, [{"uid": uid}])
    transaction.write(queries.DESTROY_KEY, [{"of": uid}])


def versions(transaction: Reader, uid: bytes, ids: Sequence[int]) -> dict[int, int]:
    """Returns the version under which each id is filed. Only that event can confirm it."""
    rows = transaction.rows(queries.CONTENT_FACTS, uid=uid, numbers=ids)
    return {content_id: version for content_id, version, _ in rows if isinstance(version, int)}


def batches(transaction: Reader, uid: bytes, ids: Iterable[int]) -> Iterator[list[int]]:
    """Splits `ids` into batches whose contents are small enough to hold in memory."""
    for run in paging.batched(ids, paging.ROWS):
        rows = transaction.rows(queries.CONTENT_FACTS, uid=uid, numbers=run)
        sizes = {content_id: size or 0 for content_id, _, size in rows}
        batch: list[int] = []
        total = 0
        for content_id in run:
            if total > paging.BYTES:
                yield batch
                batch, total = [], 0
            batch.append(content_id)
            total += sizes.get(content_id, 0)
        yield batch
