"""Moves a store to a new master key and a new wrapping key, online and resumably.

While it runs, the old keyring stays under the old master key and the next one is under the new.
So the new master key never guards the old wrapping key, which could open erased keys in backups.
"""

from functools import partial

from turnlog.errors import damaged
from turnlog.format import paging
from turnlog.keys.keyring import is_under
from turnlog.log.admin import record_act, targets_of
from turnlog.log.append import Terms
from turnlog.log.backend import Backend
from turnlog.results import Progress, Rotation
from turnlog.storage import locks, queries
from turnlog.storage.query import Row
from turnlog.storage.transaction import Transaction


def rotate_key(backend: Backend, terms: Terms, progress: Progress | None) -> Rotation:
    database, rewrapped = backend.database, 0
    while True:
        row, keyring = database.read(backend.keyrings.with_row)
        resumed = row[2] is not None
        if not resumed:
            following = keyring.successor().lock(backend.keyrings.masters[0])
            database.write([locks.ROTATION, locks.KEYRING], partial(_begin, row, following))
            row, keyring = database.read(backend.keyrings.with_row)
        after: bytes | None = b""
        stuck: list[bytes] = []
        while after is not None:
            after, done, failed = database.write([locks.ROTATION], partial(_rewrap, backend, after))
            rewrapped, stuck = rewrapped + done, stuck + failed
            if progress:
                progress(rewrapped, None)
        finish = partial(_finish, backend, terms, row, stuck)
        database.write([locks.ROTATION, backend.admin.lookup], finish)
        store_id, current, unfinished = database.read(backend.keyrings.with_row)[0]
        # If not, that finished an earlier rotation, to a key that is no longer the first.
        if unfinished is None and is_under(backend.keyrings.masters[0], store_id, current):
            return Rotation(sessions=rewrapped, resumed=resumed)


def _begin(row: Row, following: bytes, transaction: Transaction) -> None:
    if transaction.rows(queries.STORE) == [row]:
        transaction.write(queries.SET_KEYRINGS, [{"keyring": row[1], "next_keyring": following}])


def _rewrap(
    backend: Backend, after: bytes, transaction: Transaction
) -> tuple[bytes | None, int, list[bytes]]:
    """Rewraps a page of keys. Returns where to go on, how many it did, and which do not open."""
    keyring = backend.keyrings.stored(transaction)
    rows = transaction.rows(queries.DATA_KEYS, after=after, limit=paging.ROWS)
    changes, stuck = [], []
    for uid, old in rows:
        if not keyring.is_current(old):
            if secret := keyring.unwrap(uid, old):
                changes.append({"of": uid, "old": old, "new": keyring.wrap_data_key(uid, secret)})
            else:
                stuck.append(uid)
    # Only where the old value still stands, so that a key erased meanwhile is not written back.
    transaction.write(queries.REWRAP_KEY, changes)
    sessions = sum(any(change["of"]) for change in changes)  # The admin log's uid is all zeros.
    return rows[-1][0] if len(rows) == paging.ROWS else None, sessions, stuck


def _finish(
    backend: Backend, terms: Terms, row: Row, stuck: list[bytes], transaction: Transaction
) -> None:
    if row[2] is None or transaction.rows(queries.STORE) != [row]:
        return  # Another process finished it, or put the tenant's name in the keyrings.
    for uid in set(stuck) - targets_of(backend, transaction, "quarantine"):
        # The old wrapping key is the only hope of opening a copy of that key from a backup.
        raise damaged("its data key does not open, so the rotation was left unfinished", uid)
    record_act(backend, transaction, terms, "rotate")
    transaction.destroys = True  # the old keyring, and the keys that it wrapped
    transaction.write(queries.SET_KEYRINGS, [{"keyring": row[2], "next_keyring": None}])
