"""Goes through many contents of a session, with no connection held between two batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

from turnlog.format import items
from turnlog.log.log import Log, batches

Read = Callable[[Callable[[Log], Any]], Any]  # runs a job on the session's log


def decoded_contents(read: Read, ids: Iterable[int], at_once: int) -> Iterator[tuple[int, Any]]:
    """Each with its id. A read takes at most `at_once` of them, and fewer if they are large."""

    def first_batch(wanted: Sequence[int], log: Log) -> list[bytes]:
        return log.contents(next(batches(log.transaction, log.uid, wanted)), keep=False)

    coming, waiting = iter(ids), list[int]()
    while waiting := [*waiting, *islice(coming, at_once - len(waiting))]:
        found = read(partial(first_batch, waiting))
        yield from zip(waiting[: len(found)], map(items.decode, found), strict=True)
        waiting = waiting[len(found) :]
