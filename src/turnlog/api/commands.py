"""What the command needs to open a store, beyond the public API."""

from contextlib import closing, suppress
from typing import Any

from turnlog.api.store import Store
from turnlog.errors import FormatError, NoTenantError
from turnlog.keys.master import read_key_file
from turnlog.log import scan
from turnlog.queries.viewer.catalogue import consult
from turnlog.runtime.files import open_for_writing
from turnlog.storage.tenancy import has_tenants, is_sqlite, open_database

__all__ = [
    "StoreAsFound",
    "check_is_usable",
    "has_sessions",
    "has_tenants",
    "is_old_file",
    "open_for_writing",
    "read_key_file",
    "unlisted_sessions",
]


class StoreAsFound(Store):
    """A Store that does not migrate when it opens, so that `upgrade` can say who did."""

    _migrates_on_opening = False


def is_old_file(database: str, tenant: str | None) -> bool:
    """True if the store is a SQLite file in an older format. It changes nothing."""
    if is_sqlite(database):
        with suppress(FormatError, NoTenantError):  # Opening the store reports these.
            opened = open_database(database, tenant, create=False, timeout=30, read_only=True)
            with closing(opened):
                opened.read_format()
                return opened.awaits_upgrade
    return False


def check_is_usable(store: Store) -> None:
    """Raises FormatError if the store refuses its calls until it is upgraded."""
    store._open().database.read(lambda transaction: None)


def has_sessions(store: Store, subject: str) -> bool:
    """True if any session is filed under this subject."""
    return scan.has_sessions(store._open(), subject)


def unlisted_sessions(store: Store) -> list[dict[str, Any]]:
    """Describes the sessions that are in no list, because they are damaged or quarantined."""
    return consult(store._open(), lambda found: found.briefs(found.unlisted()))
