"""Reads a store's format and its fence, whichever format its tables are in."""

from turnlog.errors import damaged
from turnlog.format import versions
from turnlog.storage import queries, schema
from turnlog.storage.fence import STATE, Fence, as_fence
from turnlog.storage.transaction import Reader

MALFORMED = "the row that holds its keyring is malformed"


def stored_format(transaction: Reader) -> int | None:
    """Returns the store's format, or None if there is no store, not even one with no keyring yet.

    It raises FormatError if the format is that of a newer release.
    """
    if not transaction.has_table(schema.store.name):
        return None
    formats = [number for (number,) in transaction.rows(queries.STORE_FORMATS)]
    if not formats:
        return None
    versions.check_known(max(formats))
    if len(formats) > 1 or formats[0] < 1:
        raise damaged(MALFORMED)
    return int(formats[0])


def stored_fence(transaction: Reader) -> Fence | None:
    """Returns the store's fence, if it has one. Format 1 has no table for it."""
    rows = transaction.rows(STATE) if (stored_format(transaction) or 0) > 1 else []
    return as_fence(rows[0]) if rows else None
