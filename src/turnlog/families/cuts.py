"""Works out what a redaction cut from the content before and after it, and cuts the same again.

The pattern of a redaction is stored nowhere, so this is how a writer that still has the old
content keeps it out of the store.
"""

import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from itertools import takewhile
from operator import eq
from typing import Any

from turnlog.families import REPLACEMENT, Redactor, texts_of
from turnlog.families.matcher import Matcher, Span
from turnlog.families.serialized import texts_in
from turnlog.families.shapes import SERIALIZED
from turnlog.families.text import unescaped

_DISTINCTIVE = 12  # characters. A shorter text may be there by chance, as a part of a word.
_OPENING, _LONGEST = 40, 1000  # A longer text is known by its opening, also if it was trimmed.
_LETTER = re.compile("[A-Za-z0-9]")


class Cuts(Redactor):
    """`changes` are contents before and after. A string that is still `stored` is left alone."""

    def __init__(self, changes: Iterable[tuple[object, object]], stored: Container[str]) -> None:
        self._stored = stored
        self._redacted = dict(pair for change in changes for pair in _changed_texts(*change))
        patterns = {each for pair in self._redacted.items() for each in _patterns(*pair)}
        regex = "|".join(sorted(patterns, key=len, reverse=True)) or "(?!)"
        super().__init__(Matcher(re.compile(regex, re.DOTALL)), REPLACEMENT)

    def _text(self, text: str) -> str:
        if text in self._stored:
            return text
        return self._redacted[text] if text in self._redacted else super()._text(text)


def _changed_texts(old: object, new: object) -> Iterator[tuple[str, str]]:
    """Pairs each text that changed with what it became."""
    if old == new:
        return
    if isinstance(old, str) and isinstance(new, str):
        yield old, new
    elif isinstance(old, int | float):
        yield str(old), REPLACEMENT
    elif isinstance(old, list) and isinstance(new, list):
        if len(old) == len(new):  # Otherwise it only repeated a text, as log probabilities do.
            for pair in zip(old, new, strict=True):
                yield from _changed_texts(*pair)
    elif isinstance(old, dict) and isinstance(new, dict):
        keys = zip(old, new, strict=True) if len(old) == len(new) else ((k, k) for k in new)
        for before, after in keys:
            values: tuple[Any, ...] = old.get(before), new[after]
            if before not in new and after not in old:
                yield before, after
            if before == SERIALIZED and all(isinstance(each, str) for each in values):
                values = tuple(texts_in(each)[0] for each in values)
            if before == after or before not in new:
                yield from _changed_texts(*values)
    else:
        yield from ((each, REPLACEMENT) for each in texts_of(old) if len(each) >= _DISTINCTIVE)


def _patterns(old: str, new: str) -> Iterator[str]:
    """A regular expression for each piece that `old` lost, with and without its escapes."""
    for start, stop in _lost(old, new):
        piece = old[start:stop]
        if not re.search(r"\w", piece):
            continue
        if len(piece) > _OPENING:
            yield _loosely(piece[:_OPENING]) + ".*"
        if len(piece) <= _LONGEST:
            is_short, letter = len(piece) < _DISTINCTIVE, _LETTER.pattern
            before = is_short and not _LETTER.match(old[start - 1 : start])
            after = is_short and not _LETTER.match(old, stop)
            yield f"(?<!{letter})" * before + _loosely(piece) + f"(?!{letter})" * after
    if (plain := unescaped(old)) != old:
        yield from _patterns(plain, unescaped(new))


def _loosely(text: str) -> str:
    return r"\s+".join(map(re.escape, text.split()))


def _lost(old: str, new: str) -> list[Span]:
    """Where the pieces were. If that cannot be told, where the words are that became fewer."""
    if REPLACEMENT in new and (gaps := _gaps(old, new.split(REPLACEMENT))):
        return gaps
    start = _shared_start(old, new)
    stop = len(new) - _shared_start(old[start:][::-1], new[start:][::-1])
    middle = new[start:stop]
    if middle and middle not in old:
        # What has changed begins and ends with the replacement.
        sizes = range(1, min(len(middle), _LONGEST) + 1)
        replacement = next((middle[:n] for n in sizes if middle.endswith(middle[:n])), middle)
        if gaps := _gaps(old, [new[:start], *middle.split(replacement), new[stop:]]):
            return gaps
    elif not middle:
        return [(start, len(old) - (len(new) - stop))]
    fewer = Counter(re.findall(r"\w+", old)) - Counter(re.findall(r"\w+", new))
    return [word.span() for word in re.finditer(r"\w+", old) if word[0] in fewer]


def _shared_start(first: str, second: str) -> int:
    return sum(takewhile(bool, map(eq, first, second)))


def _gaps(old: str, kept: list[str]) -> list[Span] | None:
    """What lies between the `kept` pieces in `old`. None unless they fit in just one way."""
    first, *inner, last = kept
    if not old.startswith(first) or not old.endswith(last):
        return None
    inner, start, end = [*filter(None, inner)], len(first), len(old) - len(last)
    gaps = []
    for piece in inner:
        if (found := old.find(piece, start + 1, end - 1)) < 0:
            return None
        gaps.append((start, found))
        start = found + len(piece)
    stop = end
    for piece, (_, found) in zip(inner[::-1], gaps[::-1], strict=True):
        if (stop := old.rfind(piece, 0, stop - 1)) != found:
            return None
    return [*gaps, (start, end)]
