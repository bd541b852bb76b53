"""A Store's method for moving it to another database."""

from collections.abc import Sequence
from contextlib import closing

from turnlog import arguments
from turnlog.api.store_base import StoreBase, TenantsBase
from turnlog.api.telemetry import all_observed
from turnlog.copies.copying import Order, copy_store, unless_taken_over
from turnlog.copies.successor import make_successor
from turnlog.format.checkpoints import Checkpoint
from turnlog.keys.master import Key, master_keys
from turnlog.log.upgrade import migrate_destination
from turnlog.results import Copied, Progress
from turnlog.storage.connect import Location
from turnlog.storage.tenancy import open_database


@all_observed
class CopyMethods(StoreBase):
    def copy_to(
        self,
        database: Location | TenantsBase,
        *,
        tenant: str | None = None,
        key: Key | Sequence[Key] | None = None,
        backup: bool = False,
        new_keys: bool = False,
        checkpoint: str | None = None,
        actor: str | None = None,
        reason: str | None = None,
        progress: Progress | None = None,
    ) -> Copied:
        """Moves the store to an empty database. If it is cut off, call it again.

        Afterwards this one can only be read. With `backup`, it is the copy that can only be read.
        """
        source, tenant = self._open(), arguments.optional_name(tenant, "tenant")
        masters = None if key is None else master_keys(key)
        supplied = (
            source.checkpoints.supplied if checkpoint is None else Checkpoint.parse(checkpoint)
        )
        backup, terms = arguments.flag(backup, "backup"), self._terms(actor, reason)
        copy = make_successor if arguments.flag(new_keys, "new_keys") else copy_store
        if isinstance(database, StoreBase):
            raise TypeError(
                "database must be a path or a URL, not a Store. For a tenant, pass the Tenants "
                "and tenant=."
            )
        source.database.read(lambda _: None)  # If it awaits an upgrade, no destination is made.
        if isinstance(database, TenantsBase):
            if tenant is None or masters:
                raise ValueError("A copy to a Tenants needs tenant=, and takes its key from there.")
            masters, target = database._masters(tenant), database._connect(tenant, create=True)
        else:
            target = open_database(database, tenant, create=True, timeout=source.database.timeout)
        with closing(target), unless_taken_over(target):
            migrate_destination(target)
            return copy(source, target, Order(masters, backup, supplied, terms, progress))
