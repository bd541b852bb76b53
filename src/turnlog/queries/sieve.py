"""Uses the search index to pass over the sessions that cannot hold a literal."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from turnlog.errors import TamperError
from turnlog.format import paging
from turnlog.format.events import ADMIN_UID
from turnlog.indexes.search import stored_filter
from turnlog.items.matcher import Matcher
from turnlog.items.trigrams import LiteralTest
from turnlog.log.backend import Backend
from turnlog.log.open import open_by_uid
from turnlog.log.scan import Selection, session_rows
from turnlog.results import Progress
from turnlog.storage import index_queries
from turnlog.storage.transaction import Transaction

StoredHead = tuple[bytes, Any, Any]  # a uid, its head as it is stored, and its log's last version


class Sieve:
    """Rules out a session only by an authentic filter that covers all of its log."""

    def __init__(self, backend: Backend, matcher: Matcher) -> None:
        self._backend, self._losses = backend, backend.cache.losses
        # Whatever a restore withholds has to be reported as that.
        self._test = None if backend.missing.withholds_any else LiteralTest.of(matcher)
        self._passed_over = self._done = 0

    def narrowed(
        self, selection: Selection, progress: Progress | None
    ) -> tuple[Selection, Progress | None]:
        """Returns what to give `scan` in place of these. Progress counts all sessions."""

        def counting(done: int, total: int | None) -> None:
            self._done = done
            if progress:
                progress(done + self._passed_over, total)

        if not self._test or selection != Selection():
            return selection, progress
        return Selection(uids=self._all_that_may_hold_it(counting)), counting

    def may_hold_it(self, transaction: Transaction, heads: Sequence[StoredHead]) -> list[bytes]:
        """Returns the uids of those of these sessions that have to be read."""
        if not self._test:
            return [uid for uid, _, _ in heads]
        is_absent, cached = self._test.is_absent, self._backend.cache.filters
        unknown, found = [], []
        for uid, head, version in heads:
            known = cached.get(uid)
            if not known or known[0] != head or known[1] != version:
                unknown.append(uid)
            elif not is_absent(known[2]):
                found.append(uid)
        filters = self._filters(transaction, unknown)
        return found + [uid for uid in unknown if uid not in filters or not is_absent(filters[uid])]

    def _filters(self, transaction: Transaction, uids: Sequence[bytes]) -> dict[bytes, bytes]:
        """Reads the filters that are up to date, and caches them."""
        backend, found = self._backend, {}
        rows = session_rows(transaction, uids, index_queries.SESSIONS_WITH_TRIGRAMS)
        for uid, row in rows.items():
            with suppress(TamperError):  # The session is then read, and reported.
                if row[-1] is not None:
                    log = open_by_uid(backend, transaction, uid, row=row[:-1])
                    if stored := stored_filter(log.key, log.head, log.head.hash, row[-1]):
                        found[uid] = row[2], row[3], stored.bits
        backend.cache.replace_filters(uids, found, self._losses)
        return {uid: bits for uid, (_, _, bits) in found.items()}

    def _all_that_may_hold_it(self, progress: Progress) -> Iterator[bytes]:
        def page(after: bytes, transaction: Transaction) -> tuple[list[Any], list[bytes]]:
            heads = transaction.rows(index_queries.HEADS_AFTER, after=after, limit=paging.ROWS)
            return heads, sorted(self.may_hold_it(transaction, heads))

        after = ADMIN_UID
        while True:
            heads, found = self._backend.database.read_isolated(partial(page, after))
            if len(found) < len(heads):
                self._passed_over += len(heads) - len(found)
                progress(self._done, None)
            yield from found
            if len(heads) < paging.ROWS:
                return
            after = heads[-1][0]
