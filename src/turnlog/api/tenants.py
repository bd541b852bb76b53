"""A store for each tenant, with one pool, one set of threads and one cache between them."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from datetime import timedelta
from functools import partial
from typing import Literal, Self

from turnlog import arguments
from turnlog.api.store import Store, TenantsBase
from turnlog.api.telemetry import measured
from turnlog.compliance.guards import Act
from turnlog.errors import ConflictError, NoStoreError, NoTenantError, WrongKeyError, no_tenant
from turnlog.items.masks import Mask
from turnlog.keys.master import Key, master_keys
from turnlog.keys.providers import KeyProvider
from turnlog.log.append import Terms
from turnlog.log.backend import RECHECK_SECONDS, Backend
from turnlog.log.cache import Memory
from turnlog.log.checkpoints import Checkpoints
from turnlog.log.store_row import store_row
from turnlog.log.stored_policy import masked_now
from turnlog.log.upgrade import migrate_on_opening
from turnlog.proof.anchor.anchor import StoreAnchor
from turnlog.proof.anchor.shelves import Shelves, checked_location
from turnlog.proof.witnesses.attesters import attesters
from turnlog.proof.witnesses.witnessing import Line, Witnessing
from turnlog.results import Destroyed
from turnlog.runtime.forking import ForkAware
from turnlog.sessions.recorder import write_last_notes
from turnlog.storage.connect import Location
from turnlog.storage.database import Database
from turnlog.storage.fence import COPYING
from turnlog.storage.store_state import stored_fence
from turnlog.storage.tenancy import tenancy
from turnlog.upkeep.background import Upkeep

Keys = Key | Sequence[Key]
_KEPT_OPEN = 5000  # A store that has dropped out still works for whoever has it.


class Tenants(TenantsBase, ForkAware):
    """A Tenants keeps a store for each tenant, by name.

    It is blocking, thread-safe and a context manager. `tenants[name]` gives a tenant's `Store`, and
    `name in tenants` says whether there is one. Its arguments are as for a `Store`, with these
    differences:

    - `database` is a PostgreSQL database, or a folder for SQLite files.
    - `key` may also be a function from a tenant's name to its key.
    - `on_checkpoint` is given the tenant's name and the checkpoint, and `on_alarm` its name and the
      message.
    - `recheck_every` is the time after which a tenant's key is checked again. During that check its
      calls wait for up to `timeout`, and other tenants go on. If the key is revoked, even a call
      that is under way raises the service's error, and the tenant's cached text is dropped.

    A tenant's store stays open until the `Tenants` is closed. Its first use reads the database and
    unwraps the key, so async code may prefer a thread for that. A store that was not made as a
    tenant is refused until you copy it in.

    All tenants share at most 19 connections to PostgreSQL, or 48 idle ones to SQLite. They also
    share 32 threads for `store.aio`, and 32 for sessions.

    A tenant has upkeep when it is opened, and from a write until that work is done. An open one
    whose policy expires sessions is looked at four times an hour. The gauges add up all tenants and
    name none. `status.ok` is 0 if any has a problem, and `status.age` is that of the oldest
    figures. A tenant's gauges are renewed after a write, and every 1 to 15 minutes while they show
    a problem, so `status.age` grows while a tenant is idle.
    """

    def __init__(
        self,
        database: Location,
        *,
        key: Keys | Callable[[str], Keys] | None = None,
        timeout: float = 30,
        upkeep: bool = True,
        recheck_every: float | timedelta = RECHECK_SECONDS,
        seal_every: float | timedelta | None = None,
        on_checkpoint: Callable[[str, str], object] | None = None,
        cache_bytes: int = 64 * 2**20,
        mask: Callable[[str], str] | None = None,
        witnesses: Mapping[str, str] | None = None,
        tsa_url: str | None = None,
        on_alarm: Callable[[str, str], object] | None = None,
        anchor: str | os.PathLike[str] | Literal[False] | None = None,
    ) -> None:
        self._anchor, self._shelves = checked_location(anchor), Shelves()
        if callable(key) and not isinstance(key, KeyProvider):
            self._key_of = arguments.blocking_function(key, "key")
        else:
            masters = master_keys(key)
            self._key_of = lambda name: masters
        self._recheck = arguments.interval(recheck_every, "recheck_every")
        seconds = None if seal_every is None else arguments.interval(seal_every, "seal_every")
        upkeep = arguments.flag(upkeep, "upkeep")
        self._on_checkpoint = on_checkpoint and arguments.blocking_function(
            on_checkpoint, "on_checkpoint"
        )
        self._lines = [Line(each) for each in attesters(witnesses, tsa_url)]
        self._on_alarm = on_alarm and arguments.blocking_function(on_alarm, "on_alarm")
        self._memory = Memory(arguments.natural(cache_bytes, "cache_bytes"))
        self._mask = None if mask is None else Mask(mask)
        self._place = tenancy(database, arguments.timeout(timeout))
        self._stores: OrderedDict[str, Store] = OrderedDict()
        self.after_fork_in_child()
        self.watch_forks()
        self._upkeep = Upkeep(is_on=upkeep, seal_every=seconds, lines=self._lines, measure=measured)

    def after_fork_in_child(self) -> None:
        self._lock = threading.Lock()

    def create(self, name: str) -> Store:
        """Makes a tenant and returns its `Store`. A name that is in use is a `ConflictError`.

        A name may take 53 characters, where each byte that is not a small letter, a digit or a
        hyphen counts as three. On PostgreSQL the call needs `CREATE` on the database, unless a DBA
        has run `turnlog schema --schema turnlog_t_NAME --role app`.
        """
        if name in self:
            raise ConflictError("A tenant with this name exists. `tenants[name]` opens it.")
        masters = self._masters(name)  # A missing key leaves nothing behind.
        database, checkpoints = self._connect(name, create=True), Checkpoints(None, None, 0)
        Backend(database, lambda: masters, checkpoints, create=True, memory=Memory(0))
        return self[name]

    def __getitem__(self, name: str) -> Store:
        """Returns a tenant's Store. The first use opens it as `Store` does; others do no I/O."""
        if store := self._if_open(name):
            return store
        store = Store._around(self._backend(name, self._connect(name, create=False)), self._upkeep)
        store._backend.recheck_key_every(self._recheck)
        self._upkeep.watch(store._backend)
        with self._lock:
            self._stores[name] = store
            if len(self._stores) > _KEPT_OPEN:
                self._stores.popitem(last=False)
        return store

    def __contains__(self, name: str) -> bool:
        try:
            with closing(self._connect(name, create=False)) as database:
                return database.read(store_row) is not None
        except NoTenantError:
            return False

    def __iter__(self) -> Iterator[str]:
        return iter(self.list())

    def destroy(
        self,
        name: str,
        *,
        dry_run: bool = False,
        actor: str | None = None,
        reason: str | None = None,
    ) -> Destroyed:
        """Removes a tenant's keyring and all its rows, and returns a signed statement of that.

        On PostgreSQL it needs to own the schema and its tables. If it is cut off, call it again. If
        that raises `NoTenantError`, the tenant is gone and its statement is lost.

        A tenant that has moved out keeps its holds and minimum retention. To lift them, stop
        whatever still uses the old tenant, and call `record_restore()` on it so that it takes
        writes. The moved store keeps its own.
        """
        from turnlog.compliance.destroy import destroy

        reason = arguments.reason(reason)
        actor = arguments.actor(actor)
        database = self._connect(name, create=False)
        if database.system == "sqlite" and database.read_format() is None:
            database.drop()  # An earlier call was cut off before it removed the empty file.
            raise no_tenant()
        if (fence := database.read_as_stored(stored_fence)) and fence.state == COPYING:
            database.passes = fence
        database.read_only = dry_run and database.awaits_upgrade  # so that it is not migrated
        backend = self._backend(name, database)
        terms = Terms(actor, reason and masked_now(backend, reason))  # The statement has it too.
        result = destroy(backend, name, Act("destroy", terms, dry_run))
        with self._lock:
            store = None if dry_run else self._stores.pop(name, None)
        if store:
            store._backend.cache.clear()
            store._backend.database.let_go()
        return result

    def close(self) -> None:
        """Finishes the transactions that are under way, then closes every tenant's store."""
        try:
            write_last_notes(lambda backend: backend.cache.memory is self._memory)
            self._upkeep.close()
        finally:
            self._place.close()
            self._memory.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _if_open(self, name: str) -> Store | None:
        self._place.check_open()
        with self._lock:
            store = self._stores.get(arguments.name(name, "A tenant's name"))
            if not store or store._backend.is_gone:
                return None
            self._stores.move_to_end(name)
            return store

    def _masters(self, name: str) -> list[KeyProvider]:
        if (key := self._key_of(name)) is None:  # It must not fall back to TURNLOG_KEY.
            raise WrongKeyError("The key function returned None for this tenant.")
        return master_keys(key)

    def _connect(self, name: str, *, create: bool) -> Database:
        self._place.check_open()
        return self._place.connect(arguments.name(name, "A tenant's name"), create=create)

    def _backend(self, name: str, database: Database) -> Backend:
        on_checkpoint = self._on_checkpoint and partial(self._on_checkpoint, name)
        try:
            backend = Backend(
                database,
                partial(self._masters, name),
                Checkpoints(None, on_checkpoint, database.timeout),
                create=False,
                memory=self._memory,
                mask=self._mask,
            )
        except NoStoreError:
            raise no_tenant() from None
        migrate_on_opening(backend)
        StoreAnchor(backend, self._anchor, self._shelves)
        if self._lines:
            on_alarm = self._on_alarm and partial(self._on_alarm, name)
            backend.witnessing = Witnessing(backend, self._lines, on_alarm)
        return backend

    def list(self) -> list[str]:
        """Returns the names of all tenants, sorted."""
        return self._place.names()
