"""Makes Responses items of other APIs' messages, so that the Runner can go on from them.

What a row becomes depends only on the rows before it, so a source that has grown converts to a
longer list with the same start.
"""

import re
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import Any

from turnlog.format import items
from turnlog.imports import parts
from turnlog.imports.conversation import Conversation
from turnlog.imports.messages import (
    Item,
    as_list,
    as_message,
    is_call,
    is_empty,
    is_responses_item,
    is_result,
)
from turnlog.imports.notices import quoted
from turnlog.imports.parts import Warn

_CARRIED = {
    *("role", "type", "content", "refusal", "audio"),
    *("tool_calls", "function_call", "tool_call_id"),
}
_LONGEST_ID, _LONGEST_NAME = 40, 64  # that OpenAI takes
_CONVERT = "Import again with --convert (convert=True)"


def review(conversation: Conversation) -> None:
    """Warns of each item that is about to be stored as it is, and is not a Responses item."""
    if conversation.system:
        conversation.warn(f"System prompts were kept only as metadata. {_CONVERT}")
    for row in conversation.rows():
        if not is_responses_item(item := items.decode(row.item)):
            foreign = f"The Runner cannot go on from messages in another API's form. {_CONVERT}"
            conversation.warn(foreign if as_message(item) else _unknown(item), row.place)


def converted(source: Conversation) -> Conversation:
    result, calls = source.without_rows(), _Calls()
    if prompt := parts.content("system", as_list(source.system), result.warn):
        result.add("system", source.place, {"role": "system", "content": prompt})
    for row in source.rows():
        warn = partial(result.warn, place=row.place)
        for number, item in enumerate(_items(items.decode(row.item), calls, warn)):
            key = f"{row.key}+{number}" if number else row.key
            result.add(key, row.place, item, row.time, row.expired)
    if calls.unanswered:
        what = "Tool calls with no output are stored, but the Runner does not send them"
        result.warn(what, count=calls.unanswered)
    return result


def _unknown(item: Item) -> str:
    key = next((key for key in ("type", "role", "from") if key in item), None)
    shape = f"with {key} {quoted(item[key])}" if key else "with no type or role"
    return f"Unknown items {shape} were stored as they are, and the Runner may refuse them"


def _items(item: Item, calls: "_Calls", warn: Warn) -> Iterator[Item]:
    if is_responses_item(item):
        yield calls.passing(item)
    elif message := as_message(item):
        yield from _of_message(message, calls, warn)
    else:
        warn(_unknown(item))
        yield calls.passing(item)


def _of_message(message: Item, calls: "_Calls", warn: Warn) -> Iterator[Item]:
    role, content = message["role"], message.get("content")
    is_output = role in ("tool", "function")
    for key, value in message.items():
        if value and key not in _CARRIED and not (is_output and key == "name"):
            warn(f"Left out: the field {quoted(key)}")
    if is_output:
        yield from calls.output(message.get("tool_call_id"), message.get("name"), content, warn)
        return
    blocks = [*as_list(content), *as_list(message.get("refusal"))]
    if audio := message.get("audio"):  # a spoken answer, whose transcript may be the content too
        transcript = audio.get("transcript") if isinstance(audio, dict) else None
        blocks = [each for each in blocks if each and each != transcript]
        blocks.append({"type": "audio", "transcript": transcript})
    for is_tool_use, run in groupby(blocks, lambda block: is_call(block) or is_result(block)):
        if is_tool_use:
            yield from (item for block in run for item in _of_tool_block(block, calls, warn))
        elif said := parts.content(role, list(run), warn):
            yield calls.passing({"role": role, "content": said})
    requests = [*as_list(message.get("tool_calls")), *as_list(message.get("function_call"))]
    for request in requests:
        yield from calls.call(request, warn)
    if not requests and all(map(is_empty, blocks)):
        warn("Left out: empty messages")


def _of_tool_block(block: Item, calls: "_Calls", warn: Warn) -> Iterator[Item]:
    if is_call(block):
        return calls.call(block, warn)
    if block.get("is_error"):
        warn("Left out: the field `is_error`")
    return calls.output(block.get("tool_use_id"), block.get("name"), block.get("content"), warn)


class _Calls:
    """Gives each call an id of its own, as the Runner sends only one call for an id.

    Chat Completions also wants each output to follow its call, with no message between them.
    """

    def __init__(self) -> None:
        self.unanswered = 0
        self._ids: set[str] = set()
        self._open: list[tuple[Any, Item]] = []  # each with its id in the source
        self._interrupted: dict[str, Item] = {}
        self._answering = False

    def call(self, request: Any, warn: Warn) -> Iterator[Item]:
        match request:
            case {"function": {"name": str()} as fields} | {"custom": {"name": str()} as fields}:
                pass
            case {"name": str()}:
                fields = request
            case _:
                warn("Left out: tool calls with no name")
                return
        arguments = parts.as_text(fields.get("arguments") or fields.get("args"))
        if not arguments:
            given = fields.get("input") or {}
            arguments = parts.as_text(given if isinstance(given, dict) else {"input": given})
        name = re.sub(r"[^\w-]", "_", fields["name"], flags=re.ASCII)[:_LONGEST_NAME] or "tool"
        if name != fields["name"]:
            warn("Tool names that OpenAI would refuse were respelled")
        source_id = request.get("call_id") or request.get("id")
        call_id = self._free_id(source_id)
        if source_id and call_id != source_id:
            warn("Tool calls whose id was used before, or is too long, got a new id")
        item = {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}
        yield self._opened(source_id, item)

    def output(self, source_id: Any, name: Any, value: Any, warn: Warn) -> Iterator[Item]:
        if (index := self._find(source_id, name)) is None:
            if earlier := self._interrupted.pop(str(source_id), None):
                warn("Tool calls were repeated before an output that came late")
                self.unanswered -= 1
            else:
                warn("Tool outputs with no call were given a call with no arguments")
            request = earlier or {"name": str(name or "tool")}
            yield from self.call({**request, "call_id": None}, warn)
            index = -1
        call_id, output = self._closed(index)["call_id"], parts.output(value, warn)
        yield {"type": "function_call_output", "call_id": call_id, "output": output}

    def passing(self, item: Item) -> Item:
        """Takes note of an item that is stored as it is."""
        if item.get("type") == "function_call" and "call_id" in item:
            self._opened(item["call_id"], item)
        elif item.get("type") == "function_call_output":
            if (index := self._find(item.get("call_id"), None)) is not None:
                self._closed(index)
            elif self._interrupted.pop(str(item.get("call_id")), None):
                self.unanswered -= 1
        elif "role" in item:
            self._interrupt()
        return item

    def _find(self, source_id: Any, name: Any) -> int | None:
        """An output with no id answers the first open call of its name, or else the first."""
        if source_id:
            return next((n for n, each in enumerate(self._open) if each[0] == source_id), None)
        named = (n for n, (_, call) in enumerate(self._open) if call.get("name") == name)
        return next(named, 0 if self._open else None)

    def _free_id(self, wanted: Any) -> str:
        number = len(self._ids)
        while (
            not isinstance(wanted, str) or not 0 < len(wanted) <= _LONGEST_ID or wanted in self._ids
        ):
            number += 1
            wanted = f"call_imported_{number}"
        return wanted

    def _opened(self, source_id: Any, call: Item) -> Item:
        if self._answering:
            self._interrupt()
        self._ids.add(str(call["call_id"]))
        self._open.append((source_id, call))
        self.unanswered += 1
        return call

    def _closed(self, index: int) -> Item:
        self.unanswered -= 1
        self._answering = True
        return self._open.pop(index)[1]

    def _interrupt(self) -> None:
        self._interrupted |= {str(source_id): call for source_id, call in self._open if source_id}
        self._open, self._answering = [], False
