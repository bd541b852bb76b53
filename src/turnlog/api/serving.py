"""What the server and the command need of a store beyond the public methods."""

from typing import Any

from turnlog import arguments
from turnlog.api.session import Session
from turnlog.api.store import Store
from turnlog.api.tenants import Tenants
from turnlog.log.backend import Backend
from turnlog.log.log import Log
from turnlog.log.past import At, head_at
from turnlog.results import Entry
from turnlog.runtime.waiting import ON_THE_LOOP
from turnlog.sessions import changes, read
from turnlog.sessions.entries import transcript


async def items_with_version(
    session: Session, limit: int | None, offset: int, at: At | None
) -> tuple[list[Any], int]:
    limit, offset, at = arguments.page(limit, offset, at)
    version, items = await session._core.show(lambda log: read.page(log, limit, offset, at), at)
    return items(), version


async def transcript_with_version(
    session: Session, limit: int | None, offset: int, at: At | None
) -> tuple[list[Entry], int]:
    def job(log: Log) -> tuple[list[Entry], int]:
        version = head_at(log, at).version
        return transcript(log, limit, offset, version), version

    limit, offset, at = arguments.page(limit, offset, at)
    return await session._core.show(job, at)


async def use_up_operation_id(session: Session, **terms: Any) -> int:
    """For a change that is empty. It records an event that only keeps the id."""
    checked = await session._core.terms(**terms)
    return await session._core.write(lambda log: changes.nothing(log, checked))


def open_tenant(tenants: Tenants, name: str) -> Store | None:
    """The tenant's store, if that takes no I/O."""
    return tenants._if_open(name)


async def check_key(store: Store) -> None:
    """Raises if the store is a tenant's, and its key is revoked. It holds no thread to wait."""
    if (database := store._open().database).lease:
        await ON_THE_LOOP.wait(database.lease_call())


def backend_of(store: Store) -> Backend:
    return store._open()


def count_previews_as_attempts(store: Store) -> None:
    """The command shows a dry run before it acts, and stops there if that is refused."""
    store._open().access.records_previews = True


def has_unrecorded_reads(store: Store) -> bool:
    return store._backend.access.is_unrecorded
