"""Stores for the benchmarks to fill."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import count, groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import throwaway_postgres
from bench.corpus import Item
from turnlog import Store, generate_key
from turnlog.format.items import encode_items
from turnlog.log.append import Terms
from turnlog.log.open import open_by_id
from turnlog.sessions import changes
from turnlog.storage.transaction import Transaction

KEY = generate_key()


class Databases:
    """Makes empty databases of one kind."""

    def __init__(self, folder: Path, postgres: str | None, stack: ExitStack) -> None:
        self.name = "PostgreSQL" if postgres else "SQLite"
        self._folder, self._postgres, self._stack = folder, postgres, stack
        self._numbers = count()

    def url(self) -> str:
        if self._postgres:
            return self._stack.enter_context(throwaway_postgres.schema(self._postgres))[0]
        return f"sqlite:///{self._folder}/{next(self._numbers)}.db"

    def store(self, url: str | None = None, **options: Any) -> Store:
        """Opens a store with no upkeep, which would seal what a benchmark is about to seal."""
        options = {"key": KEY, "upkeep": False, **options}
        return self._stack.enter_context(Store(url or self.url(), **options))


def each_kind(folder: Path, postgres: str | None) -> Iterator[Databases]:
    for server in dict.fromkeys([None, postgres]):
        with ExitStack() as stack:
            yield Databases(folder, server, stack)


def fill(
    store: Store, writes: Iterable[tuple[str, Sequence[Item] | None]], actor: str | None = None
) -> None:
    """Adds items to sessions, or pops for None, as calls would but with many to a transaction."""
    backend, pending = store._backend, iter(writes)

    def job(batch: Sequence[tuple[str, Any]], transaction: Transaction) -> None:
        for session_id, of_session in groupby(batch, itemgetter(0)):
            terms = Terms(actor)
            log = open_by_id(backend, transaction, backend.ref(session_id))
            for _, items in of_session:
                changes.add(log, terms, encode_items(items)) if items else changes.pop(log, terms)

    while batch := list(islice(pending, 1000)):
        backend.database.write([], partial(job, batch))
