"""Finds the store in a database, or makes one."""

from contextlib import suppress

from turnlog.errors import NoStoreError, ReadOnlyError, damaged
from turnlog.format import versions
from turnlog.keys.keyring import LONE, Keyring
from turnlog.log.keyrings import Masters
from turnlog.storage import locks, queries, schema
from turnlog.storage.database import Database
from turnlog.storage.query import Row
from turnlog.storage.store_state import MALFORMED, stored_format
from turnlog.storage.transaction import Reader, Transaction


def open_store_row(database: Database, masters: Masters, *, create: bool, fresh: bool) -> Row:
    """Returns the store's row, and makes the store if need be. With `fresh`, empty tables do."""
    read = database.read_as_stored
    row = read(store_row)
    if row is None and not create and not (fresh and read(_awaits_keyring)):
        row = read(store_row)  # Another process may just have given it one.
        if row is None:
            raise NoStoreError(
                "The database holds no Turnlog store. Check its path or URL, or open it once "
                "with create=True."
            )
    if row is None:
        keyring = Keyring.generate(database.tenant or LONE)
        new_row = keyring.store_id, keyring.lock(masters()[0]), None
        if (read(stored_format) or versions.STORE_FORMAT) < versions.STORE_FORMAT:
            # An older release's SQL made the tables, and nobody uses them yet.
            with suppress(ReadOnlyError):  # Unless this role owns them, they await a DBA.
                database.migrate([], lambda transaction, old: None)
        row = database.write([locks.SETUP], lambda transaction: create_store(transaction, new_row))
    return row


def store_row(transaction: Reader) -> Row | None:
    """Returns the store's id, its keyring, and the next keyring during a rotation."""
    has_events = transaction.has_table(schema.events.name)
    if stored_format(transaction) is None or _awaits_keyring(transaction):
        # A new keyring would make every session look empty.
        if has_events and transaction.rows(queries.ANY_EVENT)[0][0]:
            raise damaged("it has events, but its keyring is gone")
        return None
    row = transaction.rows(queries.STORE)[0]
    if not isinstance(row[0], bytes):
        raise damaged(MALFORMED)
    return row


def _awaits_keyring(transaction: Reader) -> bool:
    """True if `schema_sql` made the tables, and nobody has opened them yet."""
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
