"""Reads around damage. All that it gives is still authenticated."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeVar

from turnlog.errors import TamperError
from turnlog.log.log import Log

K = TypeVar("K")
V = TypeVar("V")


def each_or_none(read: Callable[[Sequence[K]], Iterable[V]], keys: Sequence[K]) -> list[V | None]:
    """Returns what `read` gives for each key, and None for those that are damaged."""
    try:
        return list(read(keys)) if keys else []
    except TamperError:
        if len(keys) == 1:
            return [None]
    half = len(keys) // 2
    return each_or_none(read, keys[:half]) + each_or_none(read, keys[half:])


class WithGaps(Log):
    """The same log, in which a damaged item reads as null."""

    def __init__(self, log: Log) -> None:
        vars(self).update(vars(log))

    def contents(self, ids: Sequence[int], *, keep: bool = True) -> list[bytes]:
        read = partial(super().contents, keep=keep)
        if min(ids, default=0) < 0:  # Nothing can stand in for an event's details.
            return read(ids)
        return [each or b"null" for each in each_or_none(read, ids)]
