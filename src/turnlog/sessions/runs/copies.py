"""Tells which parts of a run's records are copies of items that are to be destroyed.

A filter may have trimmed or reworded an item on its way to the model, and a client may have given
it another shape. So copies are known by what they keep of it: the id of its tool call, what it
says, or its opening words.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from turnlog.items import blank
from turnlog.items.display import is_internal, speaker_and_text
from turnlog.items.matcher import Matcher
from turnlog.items.walk import Walk
from turnlog.log.details import settled
from turnlog.log.log import Details
from turnlog.sessions.runs.likeness import identity, marks, tool_ids

_OPENING = 40  # characters
_DISTINCTIVE = 12  # A shorter text is not taken as a sign by itself.
_NAMING_KEYS = {"type", "role", "name", "status", "id", "call_id", "speaker"}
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
        self._marks = {mark for item in doomed.values() for mark in marks(item)}
        self._spared = {hash(mark) for item in others for mark in marks(item)}
        self._tool_ids = {mark for item in doomed.values() for mark in tool_ids(item)}
        self._call_ids = {name for _, name in self._tool_ids}
        self._texts = [t for item in doomed.values() for t in _said(item) if t != replacement]
        self._openings = Matcher(re.compile("|".join(_patterns(self._texts)) or "(?!)"))
        self._cut = Walk(without_quotations(doomed.values(), replacement), replacement)
        self._nested: set[int] = set()  # calls that a doomed tool call made

    def without(self, version: int, details: Details) -> Details:
        """Returns a record without the copies. Records must come in the order of their versions."""
        if self._call_ids.intersection(details.get("within", ())):
            self._nested.add(version)
        whole = details.get("call", version) in self._nested
        new = dict(details)
        for key in details.keys() & {"copies", "calls", "output"}:
            new[key] = [self._item(item, details, whole) for item in details[key]]
        for key in details.keys() & {"text", "error"}:
            if details.get("call_id") in self._call_ids or self._quotes(details[key]):
                new[key] = self._replacement
        for key in details.keys() & {"instructions", "settings", "response"}:
            new[key] = self._cut.data(details[key])
        if "response" in new and "output" not in new and new.get("error") != details.get("error"):
            new["response"] = {}  # It is the body that the error quotes.
        if "state" in details:
            new["texts"] = [self._replacement if self._quotes(t) else t for t in details["texts"]]
            is_doomed = any(call.get("call_id") in self._call_ids for call in details["calls"])
            is_nested = _NESTED_STATE in json.dumps(details["state"])
            if is_doomed and is_nested and "void" in settled(details, new):
                # The call had not ended, so the rest may be that of an agent which it started.
                for key in details.keys() & {"copies", "calls"}:
                    new[key] = [blank(each, self._replacement) for each in details[key]]
                del new["state"], new["texts"]
        return settled(details, new)

    def without_earlier(self, details: Details) -> Details:
        """Returns a record from before the items were stored, without its copies of them.

        A request may have been sent before its messages were stored, and later ones refer to it.
        """
        new = dict(details)
        for key in details.keys() & {"copies", "output"}:
            if details.get("call") not in self._listed_calls:
                new[key] = [
                    blank(item, self._replacement) if self._is_the_same(item) else item
                    for item in details[key]
                ]
        return settled(details, new)

    def _item(self, item: Any, details: Details, whole: bool) -> Any:
        if is_internal(item) and not self._is_the_same(item):  # Other calls share instructions.
            return self._cut.item(item)
        return blank(item, self._replacement) if whole or self._is_copy(item, details) else item

    def _is_the_same(self, item: Any) -> bool:
        """True if the item says what a doomed one does. An id tells equal tool calls apart."""
        if ids := tool_ids(item):
            is_another = all(hash(each) in self._spared for each in ids)
            if is_another or not self._tool_ids.isdisjoint(ids):
                said = [each for each in marks(item) if each[0] == "text"]
                return not (self._tool_ids.isdisjoint(ids) and self._marks.isdisjoint(said))
        return not self._marks.isdisjoint(marks(item))

    def _is_copy(self, item: Any, details: Details) -> bool:
        own, call = marks(item), details.get("call")
        if call in self._listed_calls:  # It goes or stays with the session's item.
            if any((call, key) in self._answers for key in (identity(item), *own)):
                return True
            if call not in self._makers:
                return False
        elif self._is_the_same(item):
            return True
        ids = tool_ids(item)
        telling = [*ids, *(each for each in own if each[0] == "text")] if ids else own
        if telling and all(hash(each) in self._spared for each in telling):
            return False
        if not ids or len(telling) > len(ids):
            return self._quotes(item)
        whole = (text for text in self._texts if len(text) >= _DISTINCTIVE)
        said = "".join(_strings(item))
        return any(form in said for text in whole for form in _forms(text))

    def _quotes(self, value: Any) -> bool:
        for string in _strings(value):
            opening = string[:_OPENING].rstrip(". …")
            if self._openings.is_in(string) or (
                len(opening) >= _DISTINCTIVE and any(opening in text for text in self._texts)
            ):
                return True
        return False


def without_quotations(doomed: Iterable[Any], replacement: str) -> Callable[[str], str]:
    """Returns an edit that removes the items' texts. A short one counts only as a whole value."""
    said = {text for item in doomed for text in _said(item)}
    texts = sorted(said - {replacement}, key=len, reverse=True)

    def edit(value: str) -> str:
        for text in texts:
            if len(text) >= _DISTINCTIVE or value.strip() == text:
                value = value.replace(text, replacement)
        return value

    return edit


def _said(item: Any) -> Iterator[str]:
    """Yields an item's texts, and a piece of each file that it holds."""
    shown = speaker_and_text(item)[1]
    for string in _strings(item):
        if string.strip() and string in shown:
            yield string.strip()
        elif len(string) >= 3 * _OPENING:
            yield string[len(string) // 2 :][:_OPENING]


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _strings([each for key, each in value.items() if key not in _NAMING_KEYS])
    elif isinstance(value, list):
        for each in value:
            yield from _strings(each)


def _patterns(texts: Iterable[str]) -> Iterator[str]:
    for text in texts:
        for form in _forms(text[:_OPENING]):
            yield (
                re.escape(form) if len(text) >= _DISTINCTIVE else rf"(?<!\w){re.escape(form)}(?!\w)"
            )


def _forms(text: str) -> set[str]:
    """Returns the text as it is, as it stands inside JSON, and inside JSON within JSON."""
    forms = {text}
    for _ in range(2):
        forms |= {json.dumps(f, ensure_ascii=only)[1:-1] for f in forms for only in (False, True)}
    return forms
