"""The newest whole turns that fit a number of tokens."""

import inspect
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from turnlog import arguments
from turnlog.format import items
from turnlog.items import is_opaque_summary, turns
from turnlog.items.display import role_of
from turnlog.items.parts import Item
from turnlog.items.tokens import estimate
from turnlog.log.log import Log
from turnlog.log.pinned import ChangedError, PinnedLog, Read
from turnlog.runtime.calls import run_blocking
from turnlog.sessions.excerpts import summaries_among
from turnlog.sessions.handle import SessionHandle

CountTokens = Callable[[Any], int]

_FIRST_READ, _LONGEST_READ = 32, 256  # items
_REACH = 1000  # how many items before a tool's output its call is looked for


class Budget:
    def __init__(self, max_tokens: int | None, count_tokens: CountTokens | None) -> None:
        self.max_tokens = arguments.optional_positive(max_tokens, "max_tokens")
        if count_tokens is not None and (
            not callable(count_tokens) or inspect.iscoroutinefunction(count_tokens)
        ):
            raise TypeError("count_tokens must be a function from an item to an int, not async.")
        self._count = estimate if count_tokens is None else count_tokens

    def tokens(self, counted: Iterable[Item]) -> int:
        """Counts the items' tokens. It may be slow, so it is not for the event loop."""
        label = "What count_tokens returns"
        return sum(arguments.natural(self._count(item), label) for item in counted)

    async def window(self, handle: SessionHandle, limit: int | None, offset: int) -> list[Any]:
        """Returns the list's opening, its newest turn, and as many more as fit both bounds."""
        if self._count is estimate:
            return await handle.read(
                lambda log: self._fill(_List(log, offset, lambda job: job(log)), limit)
            )

        # The application's counter holds no connection: it runs between short reads.
        def read(job: Callable[[Log], None]) -> None:
            run_blocking(handle.blocking.read(job))

        while True:
            with suppress(ChangedError):
                listed = await handle.read(lambda log: _List(log, offset, read))
                window: list[Item] = await handle.call(partial(self._fill, listed, limit))
                return window

    def _fill(self, listed: "_List", limit: int | None) -> list[Item]:
        first = len(listed.opening)
        room = (self.max_tokens or math.inf) - self.tokens(listed.opening)
        start = None  # of the turns that are given
        earliest_call = listed.stop
        for position in reversed(range(first, listed.stop)):
            room -= self.tokens([listed.item(position)])
            too_many = limit is not None and first + listed.stop - position > limit
            if start is not None and (room < 0 or too_many):
                return listed.cut_at(start)
            calls = [call for call in listed.calls(position) if call is not None and call >= first]
            earliest_call = min([earliest_call, *calls])
            if position <= earliest_call and listed.starts_turn(position):
                start = position
        return [listed.item(position) for position in range(listed.stop)]


class _List:
    """One version of a list up to `stop`: its opening, and the rest as it is asked for."""

    def __init__(self, log: Log, offset: int, read: Read) -> None:
        self._head, self._pinned = log.head, PinnedLog(log, read)
        self._items: dict[int, Item] = {}
        self._summaries: set[int] = set()  # positions
        self._calls: dict[str, set[int]] = defaultdict(set)  # positions, by what outputs call them
        self.stop = self._read_from = max(log.head.count - offset, 0)
        self._read_earlier(log)
        self.opening: list[Item] = []
        for position in range(self.stop):
            if position not in self._items:
                self._read(log, position, min(2 * position + 2, self._read_from))
            item = self._items[position]
            is_standing = role_of(item) in ("system", "developer") or is_opaque_summary(item)
            if not (is_standing or position in self._summaries):
                break
            self.opening.append(item)
        while self.opening and turns.is_reasoning(self.opening[-1]):
            self.opening.pop()

    def item(self, position: int) -> Item:
        while position not in self._items:
            self._pinned.read(self._read_earlier)
        return self._items[position]

    def starts_turn(self, position: int) -> bool:
        """True if a turn begins here. A summary past the opening counts as a turn of its own."""
        is_summary = position in self._summaries
        if not position or not (is_summary or turns.starts_turn(self._items[position])):
            return False
        if turns.is_reasoning(self.item(position - 1)):
            return False
        return not (is_summary and position - 1 in self._summaries)

    def calls(self, output: int) -> list[int | None]:
        """Returns the position of each call that the item at `output` answers, or None."""
        return [self._call(key, output) for key in turns.calls_answered(self._items[output])]

    def cut_at(self, start: int) -> list[Item]:
        """Returns the opening and the items from `start` on, with no call or output left alone.

        A model would refuse one. It may be an output whose call is out of reach, or a waiting call
        that a summary moved.
        """
        newest = [self._items[at] for at in range(start, self.stop) if None not in self.calls(at)]
        holds_calls = any(map(turns.calls_made, self.opening))
        parted = turns.Turns(self.opening + newest).orphans if holds_calls else ()
        return [item for at, item in enumerate(self.opening) if at not in parted] + newest

    def _call(self, key: str, output: int) -> int | None:
        reach = max(output - _REACH, 0)
        while True:
            call = max((at for at in self._calls[key] if at <= output), default=None)
            if self._read_from <= max(call or 0, reach):
                in_reach = call is not None and not len(self.opening) <= call < reach
                return call if in_reach else None
            self._pinned.read(self._read_earlier)

    def _read_earlier(self, log: Log) -> None:
        stop = self._read_from
        start = max(stop - min(max(self.stop - stop, _FIRST_READ), _LONGEST_READ), 0)
        self._read(log, start, stop)
        self._read_from = start

    def _read(self, log: Log, start: int, stop: int) -> None:
        ids = log.ids(start, stop, self._head)
        self._summaries.update(start + index for index in summaries_among(log, ids))
        for position, item in enumerate(items.decode_items(log.contents(ids)), start):
            self._items[position] = item
            for key in turns.calls_made(item):
                self._calls[key].add(position)
