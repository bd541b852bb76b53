"""Decides when a store is migrated, and puts the migration on record.

A migration must not surprise a running deployment or rewrite a backup. So opening a store migrates
only a live SQLite file that nobody else has open. Every other store waits for `upgrade`.

A tenant's keyring gets its name in the same transaction. A DBA's SQL has no key, so after that the
first opening for writing names it.
"""

import logging
import random
import time
import weakref
from contextlib import suppress
from functools import partial
from typing import Any

from turnlog.errors import (
    ConflictError,
    FormatError,
    ReadOnlyError,
    TamperError,
    UnavailableError,
)
from turnlog.format.versions import STORE_FORMAT
from turnlog.log.admin import record_act
from turnlog.log.append import Terms
from turnlog.log.backend import Backend
from turnlog.log.naming import NAMED, Naming, check_was_never_named, lacks_name, prepare_naming
from turnlog.results import Upgrade
from turnlog.storage import locks, queries
from turnlog.storage.database import Database, InUseError, Job
from turnlog.storage.fence import COPYING
from turnlog.storage.store_state import stored_fence
from turnlog.storage.transaction import Transaction

logger = logging.getLogger("turnlog")

# Processes of this release hold an old file only for moments, so any that stays longer is not one.
_SECONDS_FOR_OTHERS_TO_LEAVE = 3
_LONGEST_PAUSE = 0.5


def upgrade(backend: Backend, terms: Terms) -> Upgrade:
    """Migrates the store, whoever else has it open."""

    def finish(transaction: Transaction, old: int) -> int:
        if old < STORE_FORMAT and backend.database.system == "sqlite":
            _refuse_if_fenced(transaction)  # It can be read as it is, so it stays as it is.
        _record(backend, terms, naming, transaction, old)
        return old

    naming = None if backend.database.read_as_stored(stored_fence) else prepare_naming(backend)
    old = backend.database.migrate(_locks(backend), finish)
    return Upgrade(old_format=old, new_format=STORE_FORMAT)


def migrate_on_opening(backend: Backend) -> None:
    """Migrates an old SQLite file, and puts a tenant's name into a keyring that lacks it.

    Call it once the key and any checkpoint have been checked. If the file is in use, or the
    database is PostgreSQL, the store's calls are refused until someone upgrades it.
    """
    database = backend.database
    if database.awaits_upgrade and database.system == "sqlite":
        _migrate_file(backend)
    if lacks_name(backend) and (database.reads_a_copy or not database.awaits_upgrade):
        database.read(partial(check_was_never_named, backend))
        if not database.awaits_upgrade and not database.read(stored_fence):
            _name(backend)


def _name(backend: Backend) -> None:
    """Names a tenant that is in the current format already, unless it cannot be written to."""
    if naming := _naming_if_possible(backend):
        with suppress(ReadOnlyError):
            job = partial(_record, backend, Terms(), naming, old=STORE_FORMAT)
            backend.database.write(_locks(backend), job)


def _naming_if_possible(backend: Backend) -> Naming | None:
    """Returns None if the key service will not encrypt, as a role that only reads may not."""
    try:
        return prepare_naming(backend)
    except UnavailableError as error:
        logger.warning("A tenant's name could not be put into its keyring yet: %s", error)
        return None


def _migrate_file(backend: Backend) -> None:
    """Migrates an old SQLite file, or reads it through a private copy if it must not change."""
    database = backend.database
    try:
        if fence := database.read_as_stored(stored_fence):
            raise fence.refusal()
        _migrate_alone(backend, _refuse_if_fenced)
        logger.info("The store was migrated to format %s as it was opened.", STORE_FORMAT)
    except InUseError:
        logger.warning("The store is in an older format and in use, so it awaits an upgrade.")
    except ReadOnlyError:
        database.reads_a_copy = True
        # A proxy, as a cycle would keep a dropped store's files open.
        database.migrate_with = partial(_migrate_with, weakref.proxy(backend))


def migrate_destination(target: Database) -> None:
    """Migrates a copy's destination, if it has old tables that are empty or an unfinished copy."""

    def check_is_free(transaction: Transaction, old: int = 0) -> None:
        fence = stored_fence(transaction)
        if fence.state != COPYING if fence else transaction.rows(queries.ANY_EVENT)[0][0]:
            raise ConflictError(
                "The destination already holds a store, in an older format. Name an empty one."
            )

    target.read_format()
    if target.awaits_upgrade:
        target.read_as_stored(check_is_free)
        target.migrate([], check_is_free)


def _migrate_with(backend: Backend, job: Job[Any]) -> Any:
    """Runs a write that passes the fence, such as `record_restore`, together with the migration."""
    try:
        return _migrate_alone(backend, job)
    except InUseError:
        raise FormatError(
            "The store is in an older format, and this call has to migrate it. Nothing was "
            "changed, as something else has the file open. Close that, and try again."
        ) from None


def _migrate_alone(backend: Backend, job: Job[Any]) -> Any:
    """Migrates and runs `job` in one transaction, once no other connection has the file open."""

    def finish(transaction: Transaction, old: int) -> Any:
        result = job(transaction)
        _record(backend, Terms(), naming, transaction, old)
        return result

    naming = _naming_if_possible(backend)
    database, pause = backend.database, 0.02
    deadline = time.monotonic() + min(database.timeout, _SECONDS_FOR_OTHERS_TO_LEAVE)
    while True:
        try:
            return database.migrate([locks.ALONE] * database.awaits_upgrade, finish)
        except InUseError:
            time.sleep(random.uniform(0, pause))
            pause = min(2 * pause, _LONGEST_PAUSE)
            database.read_format()  # Another process may have migrated it.
            if database.awaits_upgrade and time.monotonic() >= deadline:
                raise


def _refuse_if_fenced(transaction: Transaction) -> None:
    if transaction.fence:
        raise transaction.fence.refusal()


def _locks(backend: Backend) -> list[bytes]:
    return [backend.admin.lookup, *[locks.ROTATION] * lacks_name(backend)]


def _record(
    backend: Backend, terms: Terms, naming: Naming | None, transaction: Transaction, old: int
) -> None:
    """Names the keyring and appends the migration to the admin log, unless the store is fenced."""
    if naming and not naming.is_due(transaction):
        naming = None
    if (old == STORE_FORMAT and not naming) or stored_fence(transaction):
        return
    details, writes = {"from": old, "to": STORE_FORMAT}, transaction.writes
    if naming:
        check_was_never_named(backend, transaction)
        details[NAMED] = True
    try:
        record_act(backend, transaction, terms, "upgrade", details)
    except TamperError as error:
        if transaction.writes != writes or backend.is_gone:
            raise
        # Only a migrated store can be rebuilt, so damage must not stop the migration.
        logger.error("The store's migration could not be put on record: %s", error)
    if naming:
        naming.write(backend, transaction)
