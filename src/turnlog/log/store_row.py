"""Finds the store in a database, or makes one."""

from turnlog.errors import NoStoreError, damaged
from turnlog.format import versions
from turnlog.keys.keyring import Keyring
from turnlog.log.keyrings import Masters
from turnlog.storage import locks, queries, schema
from turnlog.storage.database import Database
from turnlog.storage.fence import Fence, as_fence, state_query
from turnlog.storage.query import Row
from turnlog.storage.transaction import Reader, Transaction

_MALFORMED = "the row that holds its keyring is malformed"


def open_store_row(database: Database, masters: Masters, *, create: bool, fresh: bool) -> Row:
    """If `fresh` is false, it never initialises empty tables."""
    row = database.read(store_row)
    if row is None and not create and not (fresh and database.read(_awaits_keyring)):
        row = database.read(store_row)  # Another process may just have given it one.
        if row is None:
            raise NoStoreError(
                "The database holds no Turnlog store. Check its path or URL, or open it once "
                "with create=True."
            )
    if row is None:
        keyring = Keyring.generate()
        new_row = keyring.store_id, keyring.lock(masters()[0]), None
        row = database.write([locks.SETUP], lambda transaction: create_store(transaction, new_row))
    return row


def stored_format(transaction: Reader) -> int | None:
    """None if there is no store, not even one that awaits its keyring."""
    if not transaction.has_table(schema.store.name):
        return None
    formats = [number for (number,) in transaction.rows(queries.STORE_FORMATS)]
    if not formats:
        return None
    versions.check_known(max(formats))
    if len(formats) > 1 or formats[0] < 1:
        raise damaged(_MALFORMED)
    return int(formats[0])


def stored_fence(transaction: Reader) -> Fence | None:
    rows = transaction.rows(state_query(2)) if (stored_format(transaction) or 0) > 1 else []
    return as_fence(rows[0]) if rows else None


def store_row(transaction: Reader) -> Row | None:
    """The store's id, its keyring, and the next keyring during a rotation."""
    has_events = transaction.has_table(schema.events.name)
    if stored_format(transaction) is None or _awaits_keyring(transaction):
        # A new keyring would make every session look empty.
        if has_events and transaction.rows(queries.ANY_EVENT)[0][0]:
            raise damaged("it has events, but its keyring is gone")
        return None
    row = transaction.rows(queries.STORE)[0]
    if not isinstance(row[0], bytes):
        raise damaged(_MALFORMED)
    return row


def _awaits_keyring(transaction: Reader) -> bool:
    """Whether `schema_sql` made the tables, and nobody has opened them yet."""
    made = transaction.has_table(schema.store.name)
    return made and transaction.rows(queries.STORE) == [(b"", b"", None)]


def create_store(transaction: Transaction, new_row: Row) -> Row:
    if row := store_row(transaction):  # Another process came first.
        return row
    if not transaction.has_table(schema.store.name):
        transaction.change_schema(schema.creation_statements(transaction.dialect))
    values = dict(zip(("store_id", "keyring", "next_keyring"), new_row, strict=True))
    query = queries.FILL_STORE if _awaits_keyring(transaction) else queries.INSERT_STORE
    transaction.write(query, [{"format": versions.STORE_FORMAT, **values}])
    return new_row
