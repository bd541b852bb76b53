"""Small encrypted rows by name, for what a store has to remember and is no event.

They hold nothing of a conversation. A row can be deleted or put back to an earlier value unseen, so
whoever reads one has to be safe in both cases.
"""

from typing import Any

from turnlog.errors import TamperError, damaged
from turnlog.format import items
from turnlog.keys.ciphers import DataKey
from turnlog.keys.keyring import Keyring
from turnlog.storage import copy_queries, queries
from turnlog.storage.transaction import Reader, Transaction


def get(keyring: Keyring, transaction: Reader, name: str) -> dict[str, Any] | None:
    """Returns the row with this name, or None. It raises TamperError if the row was altered."""
    for (stored,) in transaction.rows(queries.STATE_BY_NAME, name=name):
        try:
            value: dict[str, Any] = items.decode(_key(keyring, name).decrypt_note(stored))
        except TamperError:
            raise damaged("a row of turnlog_state fails authentication") from None
        return value
    return None


def put(keyring: Keyring, transaction: Transaction, name: str, value: dict[str, Any]) -> None:
    """Stores a row in place of any that has its name. The caller holds a lock that guards it."""
    stored = _key(keyring, name).encrypt_note(items.encode(value, "The store's state"))
    transaction.write(copy_queries.PUT_STATE, [{"name": name, "value": stored}])


def check_all(keyring: Keyring, transaction: Reader) -> None:
    """Raises TamperError unless every row is authentic."""
    for (name,) in transaction.rows(queries.STATE_NAMES):
        if not isinstance(name, str):
            raise damaged("a row of turnlog_state is malformed")
        get(keyring, transaction, name)


def _key(keyring: Keyring, name: str) -> DataKey:
    return keyring.audit_key(b"state/" + name.encode(errors="replace"))
