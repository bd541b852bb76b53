"""Finds where other texts quote the items that are to be destroyed."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from turnlog.items import Redactor
from turnlog.items.catalogue import parts
from turnlog.items.display import speaker_and_text
from turnlog.items.files import text_in_file
from turnlog.items.matcher import Matcher, Span
from turnlog.items.parts import Item
from turnlog.items.text import edit_values, shared_start

_OPENING = 40  # characters
_DISTINCTIVE = 12  # A shorter text is not taken as a sign by itself.
_ESCAPE_OR_WORD = re.compile(r"\\[nrt]|(\w+)")
_NAMING_KEYS = {"type", "role", "name", "status", "id", "call_id", "speaker"}


class Quotations(Matcher):
    """Matches each distinctive text of the items, from its opening for as far as it is quoted."""

    def __init__(self, doomed: Iterable[Item], replacement: str) -> None:
        texts = {text for item in doomed for text in _said(item)} - {replacement}
        self._texts = [text for text in texts if len(text) >= _DISTINCTIVE]
        self._forms = [form for text in self._texts for form in _forms(text)]
        super().__init__(_any_of(re.escape(form[:_OPENING]) for form in self._forms))
        self.length = max(map(len, self._forms), default=0)
        short = (form for text in texts if len(text) < _DISTINCTIVE for form in _forms(text))
        self._words = Matcher(_any_of(map(_as_a_word, short)))
        whole = Matcher(_any_of(map(re.escape, self._forms)))
        self._replacement = replacement
        self.cut_whole, self.cut = (Redactor(each, replacement).item for each in (whole, self))
        self.cut_words = Redactor(self._words, replacement).item

    def spans(self, text: str) -> Iterator[Span]:
        done = 0
        for start, _ in super().spans(text):
            if start >= done:
                done = max(_end_of_quotation(text, start, form) for form in self._forms)
                yield start, done

    def are_in(self, value: Any) -> bool:
        """True if a value has a distinctive text's opening, or is a shortened form of one."""
        return any(self.is_in(each) or self._is_a_part(each) for each in _strings(value))

    def is_a_shortened_form(self, item: Item) -> bool:
        return self._is_a_part(speaker_and_text(item)[1])

    def has_a_short_text(self, value: Any) -> bool:
        return any(map(self._words.is_in, _strings(value)))

    def cut_from_values(self, value: Any) -> Any:
        """Returns data without the distinctive texts. Its keys stay."""
        return edit_values(value, lambda text: self.replace(text, self._replacement))

    def _is_a_part(self, string: str) -> bool:
        opening = string[:_OPENING].rstrip(". …")
        return len(opening) >= _DISTINCTIVE and any(opening in text for text in self._texts)


def without_quotations(doomed: Iterable[Any], replacement: str) -> Callable[[str], str]:
    """Returns an edit that removes the items' texts. A short one counts only as a whole value."""
    said = {text for item in doomed for text in (*_said(item), *_parsed_arguments(item))}
    texts = sorted(said - {replacement}, key=len, reverse=True)

    def edit(value: str) -> str:
        for text in texts:
            if len(text) >= _DISTINCTIVE or value.strip() == text:
                value = value.replace(text, replacement)
        return value

    return edit


def _end_of_quotation(text: str, start: int, quoted: str) -> int:
    """Returns how far `text` follows `quoted`. What stands between their words may differ."""
    stop = start + shared_start(text[start : start + len(quoted)], quoted)
    if stop - start < min(len(quoted), _OPENING) or stop - start == len(quoted):
        return stop
    for ours, theirs in zip(_words(text, start), _words(quoted, 0), strict=False):
        if not theirs[0].startswith(ours[0]):
            break
        stop = max(stop, ours.end())
    return stop


def _words(text: str, start: int) -> Iterator[re.Match[str]]:
    return (each for each in _ESCAPE_OR_WORD.finditer(text, start) if each[1])


def _said(item: Any) -> Iterator[str]:
    """Yields an item's texts, and a piece of each file that it holds."""
    shown = speaker_and_text(item)[1]
    # pydantic-ai repeats the agent's instructions in each request, so they are not this item's.
    for string in _strings({key: each for key, each in item.items() if key != "instructions"}):
        if string.strip() and string in shown:
            yield string.strip()
        elif len(string) >= 3 * _OPENING:
            yield string[len(string) // 2 :][:_OPENING]
    yield from filter(None, map(str.strip, _text_files(item)))


def _text_files(value: Any) -> Iterator[str]:
    """Yields the text of each file that is one, which a framework may send to a model as text."""
    if isinstance(value, dict):
        yield text_in_file(value) or ""
    for each in (
        value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    ):
        yield from _text_files(each)


def _parsed_arguments(item: Item) -> Iterator[str]:
    """Yields the texts within the JSON of a tool call, which a framework may keep apart."""
    for part in parts(item):
        if part.kind == "call" and isinstance(part.content, str):
            with suppress(ValueError, RecursionError):
                yield from filter(str.strip, _strings(json.loads(part.content)))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _strings([each for key, each in value.items() if key not in _NAMING_KEYS])
    elif isinstance(value, list):
        for each in value:
            yield from _strings(each)


def _as_a_word(text: str) -> str:
    """Thai, Chinese and Japanese have no spaces, so their letters do not make a word longer."""
    letter = r"[^\W\u0e00-\u0eff\u2e80-\u9fff]" if len(text) > 1 else r"\w"
    return f"(?<!{letter}){re.escape(text)}(?!{letter})"


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(sorted(set(patterns), key=len, reverse=True)) or "(?!)")


def _forms(text: str) -> set[str]:
    """Returns the text as it is, as it stands inside JSON, and inside JSON within JSON."""
    forms = {text}
    for _ in range(2):
        forms |= {json.dumps(f, ensure_ascii=only)[1:-1] for f in forms for only in (False, True)}
    return forms
