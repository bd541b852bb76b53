"""How much is taken at a time, how to go through a long result, and the cursors that users get."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")

SESSIONS = 100  # opened or changed in one transaction, which writers on SQLite may wait for
ROWS = 1000  # events, items or other rows in one statement
BYTES = 8 * 2**20  # of content that is held in memory

_CURSOR_PARTS = {int: r"(-?[0-9]{1,18})", bytes: r"([0-9a-f]{32})"}


def batched(values: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yields lists of `size` values, and takes no value before its list is asked for."""
    remaining = iter(values)
    while batch := list(islice(remaining, size)):
        yield batch


def keyset(
    fetch: Callable[[Any, int], Sequence[T]],
    start: Any,
    size: int,
    key: Callable[[Any], Any] = lambda row: row[0],
) -> Iterator[Sequence[T]]:
    """Yields pages from `fetch(after, size)`, each after the last key of the page before."""
    while page := fetch(start, size):
        yield page
        if len(page) < size:
            return
        start = key(page[-1])


def encode_cursor(*place: int | bytes) -> str:
    """Writes a place in a list, made of numbers and uids, as text."""
    return "-".join(part.hex() if isinstance(part, bytes) else str(int(part)) for part in place)


def decode_cursor(cursor: str, types: Sequence[type], owner: str) -> tuple[Any, ...]:
    """Reads a cursor whose parts have these types. `owner` is the result that gave it."""
    if not (match := re.fullmatch("-".join(_CURSOR_PARTS[each] for each in types), cursor)):
        raise ValueError(f"after must be the `cursor` of {owner}.")
    parts = zip(types, match.groups(), strict=True)
    return tuple(int(text) if kind is int else bytes.fromhex(text) for kind, text in parts)
