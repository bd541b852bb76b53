"""Puts a tenant's name into a keyring of format 2, which has none."""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

from turnlog.errors import TamperError
from turnlog.keys.keyring import Keyring, renamed_row
from turnlog.log.backend import Backend
from turnlog.log.open import open_admin_log
from turnlog.storage import queries
from turnlog.storage.query import Row
from turnlog.storage.transaction import Transaction

NAMED = "named"  # in the details of the `upgrade` event that goes with a naming


class Naming(NamedTuple):
    """A store's row as it was read, and as it is with the name."""

    old_row: Row
    new_row: Row
    keyring: Keyring

    def is_due(self, transaction: Transaction) -> bool:
        """False if another process has changed the keyrings since they were read."""
        return transaction.rows(queries.STORE) == [self.old_row]

    def write(self, backend: Backend, transaction: Transaction) -> None:
        """Stores the named keyrings. The caller holds the lock `ROTATION`."""
        _, current, following = self.new_row
        transaction.write(queries.SET_KEYRINGS, [{"keyring": current, "next_keyring": following}])
        noting = partial(backend.keyrings.note_named, self.new_row, self.keyring)
        transaction.after_commit.append(noting)


def lacks_name(backend: Backend) -> bool:
    """True if the store was opened as a tenant, and its keyring does not say whose it is."""
    return backend.database.tenant is not None and backend.keyrings.latest.tenant is None


def prepare_naming(backend: Backend) -> Naming | None:
    """Wraps the keyrings with the name, if they need it. A key service is asked under no lock."""
    database = backend.database
    if database.read_only or not lacks_name(backend):
        return None
    row, keyring = database.read_as_stored(backend.keyrings.with_row)
    if keyring.tenant is not None:
        return None
    new_row = renamed_row(row, backend.keyrings.masters, database.tenant)
    return Naming(row, new_row, keyring.named(database.tenant))


def check_was_never_named(backend: Backend, transaction: Transaction) -> None:
    """Raises if a named keyring was replaced with the nameless one from an old backup."""
    upgrades = []
    with suppress(TamperError):  # `verify` reports that, and a tenant has to open to be mended.
        admin = open_admin_log(backend, transaction)
        upgrades = admin.details([*admin.events(kinds=["upgrade"])])
    was_named = any(NAMED in details for details in upgrades)
    if was_named and backend.keyrings.stored(transaction).tenant is None:
        raise TamperError(
            "The keyring under this tenant's name is older than the rest of its store, and does "
            "not say whose that is. It was replaced outside Turnlog. Restore a whole backup."
        )
