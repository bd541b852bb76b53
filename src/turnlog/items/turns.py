"""Finds where a conversation may be cut, from the parts of its items."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from turnlog.items import is_opaque_summary
from turnlog.items.catalogue import parts
from turnlog.items.display import role_in
from turnlog.items.parts import Item as Item
from turnlog.items.parts import Part


def starts_turn(item: Item) -> bool:
    """True for a user's message, unless it carries a tool's result."""
    return _starts_turn(parts(item))


def has_result(item: Item) -> bool:
    """True if the item holds the result of a call that it, or another item, has made."""
    return any(map(_is_result, parts(item)))


def is_reasoning(item: Item) -> bool:
    """True for an item that is only reasoning, which has to stay with what follows it."""
    return all(part.kind == "reasoning" for part in parts(item))


def calls_made(item: Item) -> list[str]:
    """Returns the ids of the item's calls that wait for a result."""
    return [str(part.call_id) for part in parts(item) if _is_call(part)]


def calls_answered(item: Item) -> list[str]:
    """Returns the ids of the calls without which a model would refuse the item's results."""
    results = (part for part in parts(item) if part.kind == "result")
    return [str(part.call_id) for part in results if part.pairing == "required"]


def worth_compacting(items: Sequence[Item]) -> int:
    """Counts the items as the SDK does: all but user messages and earlier compactions."""
    return sum(not starts_turn(item) and not is_opaque_summary(item) for item in items)


class Turns:
    """The turns of a list of items, and which of its tool calls have their results."""

    def __init__(self, items: Sequence[Item]) -> None:
        self._items = items
        read = list(map(parts, items))
        self._starts = [index for index, found in enumerate(read) if _starts_turn(found)]
        self._pairs, unanswered = _pair_calls(read)
        self._tool_items = {index for pair in self._pairs for index in pair} | unanswered
        self._inside_pairs = {cut for call, end in self._pairs for cut in range(call + 1, end + 1)}
        self.last_start = self._starts[-1] if self._starts else 0
        self.pending = any(index >= self.last_start for index in unanswered)
        # The Runner leaves these out of the model's input.
        self.orphans = self._with_companions(unanswered)
        # A call with no result may yet be approved, so its turn stays as it is.
        self._waiting = self._with_companions(
            {index for call in unanswered for index in self._turn_up_to(call)}
        )

    def previous_turn_has_no_answer(self) -> bool:
        """True if the run before the last turn stopped at a tool call or at its result."""
        index = self.last_start
        while index > 0 and starts_turn(self._items[index]):
            index -= 1
        return index < self.last_start and index in self._tool_items

    def to_compact(
        self, earliest: int, latest: int, keep_turns: int, summaries: Collection[int] = ()
    ) -> list[int]:
        """Returns the positions that a summary may cover, without turns that wait for a result.

        The range lies within `earliest:latest`, and starts at a turn or at one of `summaries`.
        """
        items = self._items
        if keep_turns:
            enough = keep_turns <= len(self._starts)
            latest = min(latest, self._starts[-keep_turns] if enough else 0)
        cuts = [
            cut
            for cut in (0, *summaries, *self._starts, len(items))
            if earliest <= cut <= latest
            and cut not in self._inside_pairs
            and not self._follows_reasoning(cut)
        ]
        span = range(min(cuts, default=0), max(cuts, default=0))
        covered = [index for index in span if index not in self._waiting]
        # Questions alone are not worth moving a waiting turn for.
        last = max((index for index in covered if not starts_turn(items[index])), default=span.stop)
        stop = min((index for index in self._waiting if index > last), default=span.stop)
        return [index for index in covered if index < stop]

    def _follows_reasoning(self, index: int) -> bool:
        return index > 0 and is_reasoning(self._items[index - 1])

    def _turn_up_to(self, call: int) -> Iterator[int]:
        """Yields the call's turn, up to the last call or result that came with it."""
        turn = bisect_right(self._starts, call)
        stop = call + 1
        while stop in self._tool_items:
            stop += 1
        # What lies between an earlier call and its late result came from other turns.
        between = {each for start, end in self._pairs if end < call for each in range(start, end)}
        for index in range(self._starts[turn - 1] if turn else 0, stop):
            if index in self._tool_items or index not in between:
                yield index

    def _with_companions(self, indexes: set[int]) -> set[int]:
        """Adds the other half of each pair, and the reasoning that leads up to each item."""
        companions = defaultdict(list)
        for call, result in self._pairs:
            companions[call].append(result)
            companions[result].append(call)
        found, unvisited = set(), list(indexes)
        while unvisited:
            index = unvisited.pop()
            if index not in found:
                found.add(index)
                unvisited += companions[index]
                if self._follows_reasoning(index):
                    unvisited.append(index - 1)
        return found


def _pair_calls(read: Sequence[list[Part]]) -> tuple[list[tuple[int, int]], set[int]]:
    """Returns the positions of calls with their results, and of calls with none. Ids can repeat."""
    waiting: dict[str | None, list[int]] = defaultdict(list)
    pairs = []
    for index, found in enumerate(read):
        for part in found:
            if _is_call(part):
                waiting[part.call_id].append(index)
            elif _is_result(part) and (calls := waiting[part.call_id]):
                pairs.append((calls.pop(), index))
    return pairs, {index for calls in waiting.values() for index in calls}


def _starts_turn(found: list[Part]) -> bool:
    return role_in(found) == "user" and not any(map(_is_result, found))


def _is_call(part: Part) -> bool:
    return part.kind == "call" and part.pairing == "required"


def _is_result(part: Part) -> bool:
    return part.kind == "result" and part.pairing != "none"
