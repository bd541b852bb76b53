"""Takes a store to the current format, in one transaction."""

from turnlog.errors import UnavailableError
from turnlog.format.versions import STORE_FORMAT
from turnlog.log.admin import record_act
from turnlog.log.append import Terms
from turnlog.log.backend import Backend
from turnlog.results import Upgrade
from turnlog.storage.migrations import upgrade_statements
from turnlog.storage.transaction import Transaction


def upgrade(backend: Backend, terms: Terms) -> Upgrade:
    def job(transaction: Transaction) -> int:
        old = transaction.format
        if old < STORE_FORMAT:
            backend.keyrings.stored(transaction)  # It is still the store that was opened.
            transaction.change_schema(upgrade_statements(transaction.dialect))
            transaction.format = STORE_FORMAT
            record_act(backend, transaction, terms, "upgrade", {"from": old, "to": STORE_FORMAT})
        return old

    try:
        old = backend.database.write([backend.admin.lookup], job)
    except UnavailableError as error:
        if backend.database.system == "sqlite":
            raise
        raise UnavailableError(
            f"{error} An upgrade needs the tables' owner. `turnlog schema --upgrade` prints its "
            "SQL for a DBA."
        ) from None
    return Upgrade(old_format=old, new_format=STORE_FORMAT)
