"""`Store.aio`: each method runs the blocking one on a thread that sessions' calls do not use."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from turnlog.api.store import Store
from turnlog.runtime.errands import run_errand

T = TypeVar("T")
P = ParamSpec("P")

_END: Any = object()


def _plain(method: Callable[Concatenate[Store, P], T]) -> Callable[Concatenate[AsyncStore, P], T]:
    @wraps(method)
    def call(self: AsyncStore, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return method(self._store, *args, **kwargs)

    return call


def _awaited(
    method: Callable[Concatenate[Store, P], T], *, writes: bool = True
) -> Callable[Concatenate[AsyncStore, P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(self: AsyncStore, /, *args: P.args, **kwargs: P.kwargs) -> T:
        _refuse_coroutine_functions(kwargs)
        return await self._run(partial(method, self._store, *args, **kwargs), writes=writes)

    return call


def _iterated(
    method: Callable[Concatenate[Store, P], Iterator[T]],
) -> Callable[Concatenate[AsyncStore, P], AsyncIterator[T]]:
    @wraps(method)
    async def call(self: AsyncStore, /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        _refuse_coroutine_functions(kwargs)
        results = await self._run(partial(method, self._store, *args, **kwargs), writes=False)
        while (result := await self._run(lambda: next(results, _END), writes=False)) is not _END:
            yield result

    return call


def _refuse_coroutine_functions(options: Mapping[str, object]) -> None:
    for name, value in options.items():
        if inspect.iscoroutinefunction(value):
            raise TypeError(f"{name} is called on another thread, so it must not be async.")


class AsyncStore:
    """`Store.aio`: the store's methods, as coroutines and async iterators."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def _run(self, work: Callable[[], T], *, writes: bool) -> T:
        return await run_errand(self._store._open().database.errand_call, work, writes=writes)

    @property
    def verifier_key(self) -> str:
        return self._store.verifier_key

    async def format(self) -> int:
        """The number of the format that the store is in."""
        return await self._run(lambda: self._store.format, writes=False)

    async def close(self) -> None:
        """Finishes the calls that are under way, then closes the store."""
        await asyncio.to_thread(self._store.close)  # It waits for the store's own threads.

    session = _plain(Store.session)

    sessions = _awaited(Store.sessions, writes=False)
    audit = _awaited(Store.audit)
    search = _iterated(Store.search)
    events = _awaited(Store.events, writes=False)
    admin_events = _awaited(Store.admin_events, writes=False)
    upgrade = _awaited(Store.upgrade)

    seal = _awaited(Store.seal)
    witness = _awaited(Store.witness)
    feed = _awaited(Store.feed)
    verify = _awaited(Store.verify, writes=False)
    export_evidence = _awaited(Store.export_evidence)
    quarantine = _awaited(Store.quarantine)
    record_restore = _awaited(Store.record_restore)
    rebuild = _awaited(Store.rebuild)

    erase = _awaited(Store.erase)
    erase_subject = _awaited(Store.erase_subject)
    expire = _awaited(Store.expire)
    erase_quarantined = _awaited(Store.erase_quarantined)
    reopen = _awaited(Store.reopen)
    erasures = _awaited(Store.erasures, writes=False)
    redact = _awaited(Store.redact)

    hold = _awaited(Store.hold)
    release = _awaited(Store.release)
    hold_subject = _awaited(Store.hold_subject)
    release_subject = _awaited(Store.release_subject)
    holds = _iterated(Store.holds)
    set_retention = _awaited(Store.set_retention)
    retention = _awaited(Store.retention, writes=False)
    retention_allows = _awaited(Store.retention_allows, writes=False)
    scrub = _awaited(Store.scrub)
    rotate_key = _awaited(Store.rotate_key)

    export_items = _awaited(Store.export_items)
    export_events = _awaited(Store.export_events)
    export_subject = _awaited(Store.export_subject)
    copy_to = _awaited(Store.copy_to)
    import_from = _awaited(Store.import_from)
