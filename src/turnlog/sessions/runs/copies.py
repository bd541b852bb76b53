"""Tells which parts of a run's records are copies of items that are to be destroyed.

A filter may have trimmed or reworded an item on its way to the model, so copies are known by what
they keep of it: the id of its tool call, or its opening words.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from turnlog.items import blank
from turnlog.items.display import speaker_and_text
from turnlog.items.matcher import Matcher
from turnlog.log.details import settled
from turnlog.log.log import Details

_OPENING = 40  # characters
_DISTINCTIVE = 12  # A shorter text is not taken as a sign by itself.
_NAMING_KEYS = {"type", "role", "name", "status", "id", "call_id"}


class Copies:
    """Blanks the copies of the `doomed` items. `made_by` gives the call that made an item."""

    def __init__(
        self, doomed: Mapping[int, Any], made_by: Mapping[int, int], replacement: str
    ) -> None:
        self._replacement = replacement
        self._answers = {(made_by.get(each), identity(item)) for each, item in doomed.items()}
        self._listed_calls = set(made_by.values())
        self._tool_items = {_tool_item(item) for item in doomed.values()} - {None}
        self._call_ids = {each[0] for each in self._tool_items if each}
        self._texts = [t for item in doomed.values() for t in _said(item) if t != replacement]
        self._openings = Matcher(re.compile("|".join(_patterns(self._texts)) or "(?!)"))
        self._nested: set[int] = set()  # calls that a doomed tool call made

    def without(self, version: int, details: Details) -> Details:
        """Returns a record without the copies. Records must come in the order of their versions."""
        if self._call_ids.intersection(details.get("within", ())):
            self._nested.add(version)
        whole = details.get("call", version) in self._nested
        new = dict(details)
        for key in details.keys() & {"copies", "calls", "output"}:
            new[key] = [
                blank(item, self._replacement) if whole or self._is_copy(item, details) else item
                for item in details[key]
            ]
        for key in details.keys() & {"text", "error"}:
            if details.get("call_id") in self._call_ids or self._quotes(details[key]):
                new[key] = self._replacement
        if isinstance(details.get("instructions"), str):
            for text in self._texts:
                if len(text) >= _DISTINCTIVE:
                    new["instructions"] = new["instructions"].replace(text, self._replacement)
        if "state" in details:
            new["texts"] = [self._replacement if self._quotes(t) else t for t in details["texts"]]
            is_doomed = any(call.get("call_id") in self._call_ids for call in details["calls"])
            if is_doomed and "state" not in settled(details, new):
                # The call had not ended, so the others may be those of an agent that it started.
                new["calls"] = [blank(call, self._replacement) for call in details["calls"]]
        return settled(details, new)

    def _is_copy(self, item: Any, details: Details) -> bool:
        if details.get("call") in self._listed_calls:  # It goes or stays with the session's item.
            return (details["call"], identity(item)) in self._answers
        if (tool_item := _tool_item(item)) is None:
            return self._quotes(item)
        whole = (text for text in self._texts if len(text) >= _DISTINCTIVE)
        said = "".join(_strings(item))
        return tool_item in self._tool_items or any(f in said for t in whole for f in _forms(t))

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


def identity(item: dict[str, Any]) -> tuple[object, ...]:
    """Returns what stays the same of a model's output on its way into the session."""
    return str(item.get("type")), str(item.get("call_id")), *speaker_and_text(item)


def _tool_item(item: Any) -> tuple[str, str] | None:
    return (str(item["call_id"]), str(item.get("type"))) if item.get("call_id") else None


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
