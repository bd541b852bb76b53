"""Parses a long JSON text a piece at a time, so that its list of items need not fit in memory."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from turnlog.transfer.spool import Spool

_NOT_SPACE = re.compile(r"[^ \t\n\r]")


class Text:
    """A text in pieces, which can be read more than once."""

    def __init__(self, pieces: Iterable[str]) -> None:
        self._spool = Spool()
        for piece in pieces:
            self._spool.append(piece.encode("utf-8", "surrogatepass"))

    def __iter__(self) -> Iterator[str]:
        return (piece.decode("utf-8", "surrogatepass") for piece in self._spool)


class LongList:
    """Stands for a list. Its elements are parsed again as they are read."""

    def __init__(self, elements: Iterable[str]) -> None:
        self._elements = Text(elements)

    def __iter__(self) -> Iterator[Any]:
        return map(json.loads, self._elements)


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError("an object in it has the same key twice, so one value would be lost")
    return found


def parse(pieces: Iterable[str], list_keys: Collection[str]) -> Any:
    """A list at the top, or there under one of `list_keys`, comes back as a LongList.

    A text that is not JSON raises ValueError, with no word of where.
    """
    reader = _Reader(pieces)
    if reader.peek() == "{":
        pairs = []
        for _ in reader.members("{", "}"):
            if not isinstance(key := reader.value()[0], str):
                raise ValueError("a key is not a string")
            reader.expect(":")
            pairs.append((key, reader.long_value() if key in list_keys else reader.value()[0]))
        value = without_repeats(pairs)
    else:
        value = reader.long_value()
    reader.expect("")
    return value


class _Reader:
    def __init__(self, pieces: Iterable[str]) -> None:
        self._pieces = iter(pieces)
        self._decode = json.JSONDecoder(object_pairs_hook=without_repeats).raw_decode
        self._text, self._at = "", 0

    def peek(self) -> str:
        """The next character that is not white space. It is empty at the end."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def expect(self, mark: str) -> None:
        if self.peek() != mark:
            raise ValueError("a mark is missing or out of place")
        self._at += len(mark)

    def members(self, opening: str, closing: str) -> Iterator[None]:
        """Stops before each member of a list or an object, for the caller to read it."""
        self.expect(opening)
        if self.peek() != closing:
            yield
            while self.peek() == ",":
                self.expect(",")
                yield
        self.expect(closing)

    def long_value(self) -> Any:
        if self.peek() == "[":
            return LongList(self.value()[1] for _ in self.members("[", "]"))
        return self.value()[0]

    def value(self) -> tuple[Any, str]:
        """The next value, and its text."""
        self.peek()
        while True:
            try:
                value, end = self._decode(self._text, self._at)
            except json.JSONDecodeError:
                if not self._read_more():
                    raise
                continue
            # A piece can end within a number, as after "1e+", and leave a shorter number.
            if end + 2 < len(self._text) or not self._read_more():
                start, self._at = self._at, end
                return value, self._text[start:end]

    def _read_more(self) -> bool:
        """Doubles what is unread, so that a long value is not parsed once for each piece."""
        unread, more, size = self._text[self._at :], [], 0
        for piece in self._pieces:
            more.append(piece)
            size += len(piece)
            if size > len(unread):
                break
        if more:
            self._text, self._at = "".join([unread, *more]), 0
        return bool(more)
