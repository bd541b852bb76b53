"""Tells which parts of a run's records are copies of items that are to be destroyed.

A client may have given an item another shape or merged it with its neighbour, and a filter may have
trimmed it. So copies are known by what they keep of it: the id of its tool call, what it says, or
its opening words.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from turnlog.items import blank
from turnlog.items.display import is_internal
from turnlog.items.gemini import CHUNKS
from turnlog.items.parts import Item
from turnlog.log.details import settled
from turnlog.log.log import Details
from turnlog.sessions.runs.likeness import (
    Mark,
    arguments_mark,
    blocks_of,
    identity,
    marks,
    telling_marks,
    tool_ids,
)
from turnlog.sessions.runs.quotations import Quotations
from turnlog.wire import chunks

_NESTED_STATE = '"agent_run_state"'  # the key in a paused state of an agent that a tool runs


class Copies:
    """Blanks the copies of the `doomed` items, and spares those of the session's `others`.

    `made_by` gives the call that made an item.
    """

    def __init__(
        self,
        doomed: Mapping[int, Any],
        others: Iterable[Any],
        made_by: Mapping[int, int],
        replacement: str,
    ) -> None:
        self._replacement = replacement
        self._answers = {
            (made_by.get(each), key)
            for each, item in doomed.items()
            for key in (identity(item), *marks(item))
        }
        self._listed_calls = set(made_by.values())
        self._makers = {call for call, _ in self._answers}
        self._marks = {mark for item in doomed.values() for mark in _all_marks(item)}
        self._spared = {hash(mark) for item in others for mark in _all_marks(item)}
        self._call_ids = {name for item in doomed.values() for _, name in tool_ids(item)}
        self.quotations = Quotations(doomed.values(), replacement)
        self._nested: set[int] = set()  # calls that a doomed tool call made

    def without(self, version: int, details: Details) -> Details:
        """Returns a record without the copies. Records must come in the order of their versions."""
        if self._call_ids.intersection(details.get("within", ())):
            self._nested.add(version)
        whole, new = details.get("call", version) in self._nested, dict(details)
        for key in details.keys() & {"copies", "calls", "output"}:
            new[key] = [
                self._blank(item)
                if whole and not is_internal(item)  # Other calls share the instructions.
                else self._item(item, details.get("call"), quotations_too=True)
                for item in details[key]
            ]
        for key in details.keys() & {"text", "error"}:
            if self._is_of_a_doomed_call(details) or self._quotes(details[key]):
                new[key] = self._replacement
        for key in details.keys() & {"instructions", "settings", "response"}:
            new[key] = self.quotations.cut_from_values(details[key])
        if "response" in new and "output" not in new and new.get("error") != details.get("error"):
            new["response"] = {}  # It is the body that the error quotes.
        if "state" in details:
            new["texts"] = [self._replacement if self._quotes(t) else t for t in details["texts"]]
            is_doomed = any(call.get("call_id") in self._call_ids for call in details["calls"])
            is_nested = _NESTED_STATE in json.dumps(details["state"])
            if is_doomed and is_nested and "void" in settled(details, new):
                # The call had not ended, so the rest may be that of an agent which it started.
                for key in details.keys() & {"copies", "calls"}:
                    new[key] = list(map(self._blank, details[key]))
                del new["state"], new["texts"]
        return settled(details, new)

    def without_equals(self, details: Details) -> Details:
        """Returns a record without what says the same as a doomed item. Quotations stay."""
        new = dict(details)
        for key in details.keys() & {"copies", "output"}:
            new[key] = [self._item(each, details.get("call"), False) for each in details[key]]
        return settled(details, new)

    def _item(self, item: Item, call: int | None, quotations_too: bool) -> Item:
        """Returns an item of a record. `call` is the call whose answer it is, if it is one."""
        if call in self._listed_calls:  # It goes or stays with the session's item.
            if any((call, key) in self._answers for key in (identity(item), *marks(item))):
                return self._blank(item)
            if call not in self._makers:
                return item
        own = telling_marks(item)
        if own and own <= self._marks:
            return self._blank(item)
        if own and all(hash(each) in self._spared for each in own):
            return item
        if CHUNKS in item:  # The session may have each chunk as an item.
            sent = list(chunks.as_sent([item]))
            if (left := [self._item(each, None, False) for each in sent]) != sent:
                merged, *more = chunks.merged(left)
                item = self._blank(item) if more else merged
        if blocks := blocks_of(item):
            left = [self._item(each, None, quotations_too) for each in blocks]
            return item if left == blocks else _of_blocks(item, left)
        if own & self._marks:
            return self._blank(item)
        return self._without_quotations(item) if quotations_too else item

    def _without_quotations(self, item: Item) -> Item:
        """Cuts out each text that is quoted whole. What has only a part of one is blanked."""
        found = self.quotations
        if is_internal(item):
            return self._blank(item) if found.is_a_shortened_form(item) else found.cut(item)
        left = found.cut_whole(item)
        if tool_ids(item):  # It is another call, which may well have some of the same arguments.
            return left
        return self._blank(item) if found.are_in(left) else found.cut_words(left)

    def _quotes(self, value: Any) -> bool:
        return self.quotations.are_in(value) or self.quotations.has_a_short_text(value)

    def _is_of_a_doomed_call(self, step: Details) -> bool:
        if "call_id" in step:
            return step["call_id"] in self._call_ids
        return arguments_mark(step.get("name"), step.get("text")) in self._marks

    def _blank(self, item: Item) -> Item:
        return blank(item, self._replacement)


def _all_marks(item: Item) -> set[Mark]:
    return {mark for each in (item, *blocks_of(item)) for mark in marks(each)}


def _of_blocks(item: Item, messages: list[Item]) -> Item:
    """Returns the item with the blocks of these messages, of which blanking left some as text."""
    key, blocks = "content" if "content" in item else "parts", []
    for old, message in zip(item[key], messages, strict=True):
        new = message.get(key, message.get("content"))
        if isinstance(new, list):
            blocks += new
        elif kind := isinstance(old, dict) and str(old.get("type", "")):
            blocks.append(
                {"type": "input_text" if kind.startswith("input_") else "text", "text": new}
            )
        else:
            blocks.append({"text": new} if isinstance(old, dict) else new)
    return item | {key: blocks}
