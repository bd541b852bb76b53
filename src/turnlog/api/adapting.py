"""Hands a store to an adapter, with what lies above the layer that adapters may import."""

from turnlog.api.store import Store
from turnlog.compliance.erase import erase
from turnlog.compliance.guards import Act
from turnlog.compliance.keeping import Keeper
from turnlog.log.append import Terms
from turnlog.sessions.handle import SessionHandle, StoreHandle


def store_handle(store: Store) -> StoreHandle:
    """Returns the handle through which an adapter opens, lists and erases sessions."""
    if not isinstance(store, Store):
        raise TypeError(f"store must be a turnlog.Store, not {type(store).__name__}.")
    return StoreHandle(store._open(), _erase)


def _erase(handle: SessionHandle, terms: Terms) -> None:
    act = Act("erase", terms, dry_run=False, frees=True)
    erase(handle.backend, handle.ref, act, Keeper(None), forks=False)
