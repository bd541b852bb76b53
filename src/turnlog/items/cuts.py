"""Works out what a redaction cut from the content before and after it, and cuts the same again.

The pattern of a redaction is stored nowhere, so this is how a writer that still has the old
content keeps it out of the store.
"""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from itertools import groupby, islice
from typing import Any

from turnlog.items import REPLACEMENT, Redactor
from turnlog.items.matcher import Matcher, Span
from turnlog.items.serialized import texts_in
from turnlog.items.shapes import SERIALIZED
from turnlog.items.text import shared_start, unescaped

_TOKEN = re.compile(r"[A-Za-z]+|\S")
_SHORT = 3  # characters. A whole text such as "no" or "2" turns up elsewhere by chance.
_DISTINCTIVE = 8  # characters. So does a shorter value in a block that was emptied whole.
_OPENING, _LONG_OPENING = 40, 200  # characters
_TOKENS_KEPT = 2000  # of one piece. A text that has them all is taken to have the rest too.
_TRIMMED = re.compile(r"\s*(?:\Z|\.\.\.|\u2026)")


class Cuts(Redactor):
    """`changes` are contents before and after. A string that is still `stored` is left alone."""

    def __init__(self, changes: Iterable[tuple[object, object]], stored: Container[str]) -> None:
        self._stored = stored
        pairs = {pair for change in changes for pair in _changed_texts(*change)}
        self._redacted = {old: new for old, new in pairs if len(old) > _SHORT or old.isalpha()}
        pieces = {form for pair in pairs for each in _pieces(*pair) for form in _forms(each)}
        super().__init__(_Pieces(pieces), REPLACEMENT)

    def _text(self, text: str) -> str:
        if text in self._stored:
            return text
        return self._redacted[text] if text in self._redacted else super()._text(text)


class _Pieces(Matcher):
    """Finds any of many texts, whatever their white space, in time that is in step with the text.

    It also finds a long one's opening, if that is several words or the text was trimmed there.
    """

    def __init__(self, pieces: Iterable[str]) -> None:
        super().__init__(_TOKEN)
        self._next: dict[tuple[int, str], int] = {}  # a tree of tokens, whose root is 0
        self._rest: dict[int, int] = {}  # where a piece ends, how many more characters it has
        for piece in pieces:
            node = stop = 0
            for token in islice(_TOKEN.finditer(piece), _TOKENS_KEPT):
                node = self._next.setdefault((node, token[0]), len(self._next) + 1)
                stop = token.end()
            self._rest[node] = len(piece.rstrip()) - stop

    def spans(self, text: str) -> Iterator[Span]:
        done = 0
        for first in _TOKEN.finditer(text) if self._next else ():
            may_begin = first.start() >= done and (0, first[0]) in self._next
            if may_begin and (stop := self._end_of_piece(text, first.start())):
                yield first.start(), (done := stop)

    def _end_of_piece(self, text: str, start: int) -> int:
        node, agreed, whole = 0, start, 0
        for token in _TOKEN.finditer(text, start):
            if not (node := self._next.get((node, token[0]), 0)):
                break
            agreed = token.end()
            if node in self._rest and not _is_in_a_number(text, start, agreed):
                whole = min(agreed + self._rest[node], len(text))
        is_quoted = agreed - start >= _OPENING and (
            agreed - start >= _LONG_OPENING
            or " " in text[start:agreed]
            or _TRIMMED.match(text, agreed)
        )
        return max(whole, agreed) if is_quoted else whole


def _is_in_a_number(text: str, start: int, stop: int) -> bool:
    """True for a few digits that have another beside them."""
    is_short = stop - start < _DISTINCTIVE and text[start:stop].isdigit()
    return is_short and bool(re.search(r"\d", text[start - 1 : start] + text[stop : stop + 1]))


def _changed_texts(old: object, new: object) -> Iterator[tuple[str, str]]:
    """Pairs each text that changed with what it became."""
    if old == new:
        return
    if isinstance(old, str) and isinstance(new, str):
        yield old, new
        if old.lstrip().startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                values = json.loads(old), new if new == REPLACEMENT else json.loads(new)
                yield from _changed_texts(*values)
    elif isinstance(old, int | float) and not isinstance(old, bool):
        yield str(old), REPLACEMENT
    elif isinstance(old, list) and isinstance(new, list):
        if len(old) == len(new):
            for pair in zip(old, new, strict=True):
                yield from _changed_texts(*pair)
        else:
            yield from _emptied(old)
    elif isinstance(old, dict) and isinstance(new, dict):
        yield from _changed_members(old, new)
    else:
        yield from _emptied(old)


def _changed_members(old: dict[str, Any], new: dict[str, Any]) -> Iterator[tuple[str, str]]:
    neighbours = zip(old, new, strict=True) if len(old) == len(new) else ()
    renamed = {was: key for was, key in neighbours if was not in new and key not in old}
    yield from (pair for pair in renamed.items() if REPLACEMENT in pair[1])
    for key, before in old.items():
        after = new.get(renamed.get(key, key))
        if key == SERIALIZED and isinstance(before, str):
            before, after = (texts_in(each)[0] if each else None for each in (before, after))
        if after is None:
            yield from _emptied(before)
        else:
            yield from _changed_texts(before, after)


def _emptied(value: object) -> Iterator[tuple[str, str]]:
    """Yields the distinctive values of something that was taken out whole, without its keys."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _emptied(each)
    elif isinstance(value, str | int) and len(str(value)) >= _DISTINCTIVE:
        yield str(value), REPLACEMENT


def _pieces(old: str, new: str) -> Iterator[str]:
    """Each piece that `old` lost, with and without its escapes."""
    for start, stop in _lost(old, new) if len(old.strip()) > _SHORT else ():
        if re.search(r"\w", old[start:stop]):
            yield old[start:stop]
            # It is found token by token, so a piece of a word is also sought as that word.
            while start and _TOKEN.fullmatch(old, start - 1, start + 1):
                start -= 1
            while stop < len(old) and _TOKEN.fullmatch(old, stop - 1, stop + 1):
                stop += 1
            yield old[start:stop]
    if (plain := unescaped(old)) != old:
        yield from _pieces(plain, unescaped(new))


def _forms(piece: str) -> set[str]:
    """Returns the ways of writing a piece that the redaction may have matched too."""
    if len(piece) > _LONG_OPENING:
        return {piece}
    # A short name in small letters is often an everyday word.
    small = piece.lower() if " " in piece or len(piece) >= _DISTINCTIVE else piece
    cases = piece, small, piece.upper(), piece.title()
    return {piece, *(unicodedata.normalize(to, each) for each in cases for to in ("NFC", "NFD"))}


def _lost(old: str, new: str) -> list[Span]:
    """Where the pieces were. If that cannot be told, where the words are that became fewer."""
    if REPLACEMENT in new and (gaps := _gaps(old, new.split(REPLACEMENT))):
        return gaps
    start = shared_start(old, new)
    stop = len(new) - shared_start(old[start:][::-1], new[start:][::-1])
    middle = new[start:stop]
    if middle and middle not in old:
        # What has changed begins and ends with the replacement.
        sizes = range(1, min(len(middle), _LONG_OPENING) + 1)
        replacement = next((middle[:n] for n in sizes if middle.endswith(middle[:n])), middle)
        if gaps := _gaps(old, [new[:start], *middle.split(replacement), new[stop:]]):
            return gaps
    elif not middle:
        return [(start, len(old) - (len(new) - stop))]
    fewer = Counter(re.findall(r"\w+", old)) - Counter(re.findall(r"\w+", new))
    runs = groupby(re.finditer(r"\w+", old), lambda word: word[0] in fewer)
    lost = [[word.span() for word in words] for is_lost, words in runs if is_lost]
    alone = [(start, stop) for words in lost for start, stop in words if stop - start > _SHORT]
    return [(words[0][0], words[-1][1]) for words in lost] + alone


def _gaps(old: str, kept: list[str]) -> list[Span] | None:
    """What lies between the `kept` pieces in `old`. None unless they fit in just one way."""
    first, *inner, last = kept
    if not old.startswith(first) or not old.endswith(last):
        return None
    # A literal leaves gaps that are all alike.
    size = (len(old) - sum(map(len, kept))) // (len(kept) - 1)
    if size > 0 and old[len(first) : len(first) + size].join(kept) == old:
        return [(len(first), len(first) + size)]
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
