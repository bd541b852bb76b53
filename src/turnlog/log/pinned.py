"""Reads a session at one version in short reads, so that long work holds no connection."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from turnlog.errors import ConflictError
from turnlog.format import items, paging, spans
from turnlog.format.events import StoredEvent, details_id
from turnlog.format.head import Head
from turnlog.format.spans import Page
from turnlog.log import contents
from turnlog.log.backend import Backend
from turnlog.log.log import Details, Log
from turnlog.log.open import read_by_uid

T = TypeVar("T")
Read = Callable[[Callable[[Log], Any]], Any]  # runs a job on the session's log


class ChangedError(ConflictError):
    """What was read before must not be mixed with what would be read now."""


def check_is_whole(log: Log, uid: bytes, head: Head) -> Log:
    """Returns `log`, or raises ChangedError unless it still holds all that `uid` held at `head`."""
    if log.uid != uid or log.head.erased != head.erased:
        what = "erased"
    elif log.head.redactions != head.redactions:
        what = "redacted"
    elif not log.descends_from(head):
        what = "put back to an earlier state"
    else:
        return log
    raise ChangedError(
        f"The session with uid {uid.hex()} was {what} while it was being read, so the call gave "
        "nothing. Try again."
    )


class PinnedLog:
    """A session as it was when `log` was opened.

    Later writes leave that version as it is. An erasure, a redaction or a restore does not, and
    each read then raises ChangedError.
    """

    def __init__(self, log: Log, read: Read | None = None) -> None:
        """Pins the log's head.

        `read` gives each job its log. By default, that is a read of its own by the uid.
        """
        self.uid, self.head = log.uid, log.head
        self._read = read or partial(read_by_uid, log.backend, log.uid)

    def check(self, log: Log) -> Log:
        """Returns `log`, or raises ChangedError if it no longer holds the pinned version whole."""
        return check_is_whole(log, self.uid, self.head)

    def read(self, job: Callable[[Log], T]) -> T:
        """Runs `job` in one short read. Its log may have gone on past `self.head`."""
        result: T = self._read(lambda log: job(self.check(log)))
        return result

    def in_batches(
        self, ids: Iterable[int], job: Callable[[Log, list[int]], Iterable[T]]
    ) -> Iterator[T]:
        """Yields what `job` gives for each batch of ids whose contents fit in memory."""

        def first_batch(wanted: Sequence[int], log: Log) -> tuple[int, list[T]]:
            batch = next(contents.batches(log.transaction, log.uid, wanted))
            return len(batch), list(job(log, batch))

        coming, waiting = iter(ids), list[int]()
        while waiting := [*waiting, *islice(coming, paging.ROWS - len(waiting))]:
            done, found = self.read(partial(first_batch, waiting))
            yield from found
            del waiting[:done], found  # before the next batch is read

    def contents(self, ids: Iterable[int]) -> Iterator[tuple[int, Any]]:
        """Yields each id with its item or details, decoded."""

        def read(log: Log, batch: list[int]) -> Iterable[tuple[int, bytes]]:
            return zip(batch, log.contents(batch, keep=False), strict=True)

        return ((each, items.decode(data)) for each, data in self.in_batches(ids, read))

    def stored_ids(self, start: int = 0) -> Iterator[int]:
        """Yields the id of every item that was ever stored, from `start` on."""
        replacements = self.read(Log.replacement_ids) if self.head.redactions else ()
        return (each for each in range(start, self.head.next_id) if each not in replacements)

    def listed_ids(self) -> list[int]:
        """Returns the ids of the list."""

        def load(pages: Sequence[Page]) -> list[bytes]:
            return self.read(lambda log: log.load_pages(pages))

        return spans.ids(spans.flatten(self.head.parts, load))

    def event_pages(self, after: int = 0, until: int | None = None) -> Iterator[list[StoredEvent]]:
        """Yields the events after a version, a page at a time and chained across the pages."""

        last = self.head.version if until is None else until

        def page(start: int | Head, size: int) -> list[StoredEvent]:
            return self.read(lambda log: list(log.events(start, last, limit=size)))

        def as_head(event: StoredEvent) -> Head:
            return Head(version=event.version, hash=event.hash)

        pages = paging.keyset(page, after, paging.ROWS, as_head)
        return map(list, pages if after < last else ())

    def details(
        self, after: int = 0, until: int | None = None
    ) -> Iterator[tuple[StoredEvent, Details]]:
        """Yields each event after a version that has details, with those."""
        for page in self.event_pages(after, until):
            events = {details_id(event.version): event for event in page if event.header.details}
            yield from ((events[each], details) for each, details in self.contents(events))


def pin(backend: Backend, uid: bytes) -> PinnedLog:
    """Pins a session at its present version."""
    return read_by_uid(backend, uid, PinnedLog)
