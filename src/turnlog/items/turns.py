"""Where a conversation may be cut, whichever provider's shapes its items have."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, Literal

from turnlog.items.langchain import role_of

Item = dict[str, Any]
Step = tuple[Literal["call", "result"], object]  # with what pairs the two: an id, or a tool's name


def starts_turn(item: Item) -> bool:
    """A user message does, unless it carries a tool's result."""
    from_user = role_of(item) == "user" and item.get("type") in (None, "message", "human")
    return from_user and not has_result(item)


def has_result(item: Item) -> bool:
    return any(kind == "result" for kind, _ in _steps(item))


def is_reasoning(item: Item) -> bool:
    """Such an item has to stay with what follows it."""
    return item.get("type") == "reasoning"


def calls_made(item: Item) -> list[str]:
    return [str(key) for kind, key in _steps(item) if kind == "call"]


def calls_answered(item: Item) -> list[str]:
    """The output of a tool that the provider ran names no call, and has only an id of its own."""
    keys = (key for kind, key in _steps(item) if kind == "result")
    is_hosted = role_of(item) is None and item.get("call_id", item.get("callId")) is None
    return [str(key) for key in keys if not (is_hosted and key == item.get("id"))]


def worth_compacting(items: Sequence[Item]) -> int:
    """As the SDK counts them: all but user messages and earlier compactions."""
    return sum(not starts_turn(item) and item.get("type") != "compaction" for item in items)


class Turns:
    def __init__(self, items: Sequence[Item]) -> None:
        self._items = items
        self._starts = [index for index, item in enumerate(items) if starts_turn(item)]
        self._pairs, unanswered = _pair_calls(items)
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
        """Whether the run before the last turn stopped at a tool call or at its result."""
        index = self.last_start
        while index > 0 and starts_turn(self._items[index]):
            index -= 1
        return index < self.last_start and index in self._tool_items

    def to_compact(
        self, earliest: int, latest: int, keep_turns: int, summaries: Collection[int] = ()
    ) -> list[int]:
        """The positions that a summary may cover. It leaves out the turns that wait for a result.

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
        """The call's turn, up to the last call or result that came with it."""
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


def _pair_calls(items: Sequence[Item]) -> tuple[list[tuple[int, int]], set[int]]:
    """The positions of calls with their results, and of calls that have none. Ids can repeat."""
    waiting: dict[str, list[int]] = defaultdict(list)
    pairs = []
    for index, item in enumerate(items):
        for kind, key in _steps(item):
            calls = waiting[str(key)]
            if kind == "call":
                calls.append(index)
            elif calls:
                pairs.append((calls.pop(), index))
    return pairs, {index for calls in waiting.values() for index in calls}


def _steps(item: Item) -> Iterator[Step]:
    """The tool calls and results that an item holds."""
    kind, call_id = str(item.get("type")), item.get("call_id", item.get("callId"))
    if kind.endswith(("_output", "_result")):  # Responses
        yield "result", item.get("id") if call_id is None else call_id
    elif kind == "mcp_approval_response":
        yield "result", item.get("approval_request_id")
    elif kind == "mcp_approval_request":
        yield "call", item.get("id")
    elif call_id is not None:
        yield "call", call_id
    elif role_of(item) in ("tool", "function") and not any(_steps_in_parts(item)):
        yield "result", item.get("tool_call_id")  # Chat Completions
    else:
        for call in _objects(item.get("tool_calls")) or _objects([item.get("function_call")]):
            yield "call", call.get("id")
        yield from _steps_in_parts(item)


def _steps_in_parts(item: Item) -> Iterator[Step]:
    for part in _objects(item.get("content")) + _objects(item.get("parts")):
        kind = str(part.get("type"))
        if kind.endswith("tool_use") and not item.get("tool_calls"):  # Anthropic
            yield "call", part.get("id")
        elif kind.endswith("tool_result"):
            yield "result", part.get("tool_use_id")
        elif kind in ("tool-call", "tool-result"):  # Vercel's AI SDK
            yield "call" if kind == "tool-call" else "result", part.get("toolCallId")
        for field, (step, key) in _NESTED_STEPS.items():
            if isinstance(part.get(field), dict):
                yield step, part[field].get(key)


_NESTED_STEPS: dict[str, tuple[Literal["call", "result"], str]] = {
    "toolUse": ("call", "toolUseId"),  # Bedrock
    "toolResult": ("result", "toolUseId"),
    "functionCall": ("call", "name"),  # Gemini, whose ids are optional
    "functionResponse": ("result", "name"),
    "function_call": ("call", "name"),
    "function_response": ("result", "name"),
}


def _objects(value: object) -> list[Item]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
