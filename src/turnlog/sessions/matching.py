"""Which items two lists share, in order, found in near-linear time whatever the lists hold."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from operator import eq
from typing import TypeVar

from turnlog.items.text import shared_start

T = TypeVar("T")
Pair = tuple[int, int]  # an index into the old list, and one into the new

_ROUNDS = 3  # Each round looks again at the gaps that the one before it left.
_RUN_LENGTHS = (4, 32)


def differing_middle(old: Sequence[T], new: Sequence[T]) -> tuple[int, Sequence[T], Sequence[T]]:
    """Where the two first differ, and what is left of each without their common ends."""
    start = shared_start(old, new)
    old, new = old[start:], new[start:]
    tail = shared_start(reversed(old), reversed(new))
    return start, old[: len(old) - tail], new[: len(new) - tail]


def matches(old: Sequence[Hashable], new: Sequence[Hashable]) -> Iterator[Pair]:
    """Pairs of equal items, rising in both lists. If no item repeats, no more can be paired."""
    numbers: dict[Hashable, int] = {}
    before, after = ([numbers.setdefault(x, len(numbers)) for x in each] for each in (old, new))
    return _matches(before, after, 0, 0, _ROUNDS)


def _matches(
    old: Sequence[int], new: Sequence[int], old_at: int, new_at: int, rounds: int
) -> Iterator[Pair]:
    start, old_middle, new_middle = differing_middle(old, new)
    yield from ((old_at + step, new_at + step) for step in range(start))
    old_stop, new_stop = start + len(old_middle), start + len(new_middle)
    if rounds and (anchors := _anchors(old_middle, new_middle)):
        i = j = start
        for next_i, next_j in [*((start + a, start + b) for a, b in anchors), (old_stop, new_stop)]:
            if i < next_i and j < next_j:
                gap = old[i:next_i], new[j:next_j]
                yield from _matches(*gap, old_at + i, new_at + j, rounds - 1)
            if next_i < old_stop:
                yield old_at + next_i, new_at + next_j
            i, j = next_i + 1, next_j + 1
    for step in range(len(old) - old_stop):
        yield old_at + old_stop + step, new_at + new_stop + step


def _anchors(old: Sequence[int], new: Sequence[int]) -> list[Pair]:
    pairs = _nth_with_nth(old, new)
    best = _longest_rising(pairs)
    if len(best) == len(pairs):
        return best
    # Once one copy of an item is gone, the later copies pair up wrongly. The other ways to pair
    # them are by position, and by the runs that they start, which repeat less.
    in_place = [(index, index) for index, same in enumerate(map(eq, old, new)) if same]
    best = max(in_place, best, key=len)
    for length in _RUN_LENGTHS:
        found = _longest_rising(_nth_with_nth(_runs(old, length), _runs(new, length)))
        best = max(best, found, key=len)
    return best


def _runs(values: Sequence[int], length: int) -> list[Pair]:
    """Each item with a hash of the run that it starts. A collision still pairs equal items."""
    runs = zip(*(islice(values, step, None) for step in range(length)), strict=False)
    return list(zip(values, map(hash, runs), strict=False))


def _nth_with_nth(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[Pair]:
    """Pairs each value's first copies, then its second copies, and so on, in the new order."""
    places = defaultdict(list)
    for index in reversed(range(len(old))):
        places[old[index]].append(index)
    return [(left.pop(), index) for index, value in enumerate(new) if (left := places.get(value))]


def _longest_rising(pairs: Sequence[Pair]) -> list[Pair]:
    """Returns the longest subsequence that rises in the old list too."""
    ends: list[int] = []  # for each length, the lowest old index that such a subsequence ends at
    ranks = []
    for old_index, _ in pairs:
        ranks.append(rank := bisect_left(ends, old_index))
        ends[rank : rank + 1] = [old_index]
    found: list[Pair] = []
    for pair, rank in zip(reversed(pairs), reversed(ranks), strict=True):
        if rank == len(ends) - len(found) - 1:
            found.append(pair)
    return found[::-1]
