"""Parses a long JSON text a piece at a time.

Its list of items need not fit in memory, and an item past the limit is measured and never loaded.
"""

import json
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from typing import Any

from turnlog.format import items
from turnlog.keys.spool import Spool

PIECE = 2**18  # characters
OVERSIZED: Any = object()  # stands for a value that is too large to be an item

Position = tuple[int, int]  # a line and a column, each from 1

_LONGEST_ESCAPE = 6  # bytes of text for one that is stored, as in \u0041
_BAD_BYTE = re.compile(r"[\udc80-\udcff]")
_SPACE = re.compile(r"[ \t\n\r]*")
_SCALAR = re.compile(r'[^ \t\n\r,:\[\]{}"]*')
# Runs are possessive, or a string that is cut at a piece's end would be backtracked through.
_IN_A_STRING = re.compile(r'[^"\\]*+(?:\\.[^"\\]*+)*', re.DOTALL)
_TO_A_BRACKET = re.compile(rf'[^"\[\]{{}}]*(?:"{_IN_A_STRING.pattern}"[^"\[\]{{}}]*)*', re.DOTALL)
_INDENT = re.compile(rb'[,:\[\]{}"]([ \t\n\r]+)')
_ASCII_ESCAPE = re.compile(rb"\\u00[2-7]")


class NotJsonError(ValueError):
    def __init__(self, what: str, position: Position) -> None:
        super().__init__(f"it is {what} (line {position[0]}, column {position[1]})")
        self._what, self._column = what, position[1]

    def within_its_line(self) -> str:
        return f"it is {self._what} (column {self._column})"


class Text:
    """A text in pieces, which can be read more than once."""

    def __init__(self, pieces: Iterable[str]) -> None:
        self._spool, self.size = Spool(), 0
        waiting = bytearray()
        for piece in pieces:
            waiting += (data := piece.encode("utf-8", "surrogatepass"))
            self.size += len(data)
            if len(waiting) >= PIECE:
                self._spool.append(bytes(waiting))
                waiting.clear()
        self._spool.append(bytes(waiting))

    def __iter__(self) -> Iterator[str]:
        return (piece.decode("utf-8", "surrogatepass") for piece in self._spool)

    def is_oversized(self, held: int = 0) -> bool:
        """True if it is too large for an item that has `held` other bytes."""
        room = items.MAX_ITEM_BYTES - held
        return self.size > room and is_oversized(self._spool, room)


class LongList:
    """Stands for a list, or an object with `keys`. Its members are parsed as they are read."""

    def __init__(self, keys: list[str] | None) -> None:
        self._keys, self._members = keys, Spool()

    def append(self, text: str | Text, start: Position) -> None:
        if isinstance(text, Text) and text.is_oversized():
            self._members.append(b"")
        else:
            load(whole := "".join(pieces_of(text)), start)
            self._members.append(whole.encode("utf-8", "surrogatepass"))

    def __iter__(self) -> Iterator[Any]:
        return (json.loads(each) if each else OVERSIZED for each in self._members)

    def whole(self) -> list[Any] | dict[str, Any]:
        if self._keys is None:
            return list(self)
        return _without_repeats(list(zip(self._keys, self, strict=True)))


def pieces_of(text: str | Iterable[str]) -> Iterable[str]:
    return [text] if isinstance(text, str) else text


def is_oversized(pieces: Iterable[bytes], limit: int) -> bool:
    """True if this JSON takes over `limit` bytes even without its indentation and escapes.

    It stops reading as soon as it knows. In doubt it says no, as an item is measured again later.
    """
    read = stored = 0
    for piece in pieces:
        count = piece.count
        # An escape takes 6 bytes, for 3 that are stored, or 2 below U+1000 and in a pair, or 1.
        saved = 3 * count(b"\\u") + sum(map(count, (b"\\u0", b"\\ud", b"\\uD", b"\\/")))
        saved += len(_ASCII_ESCAPE.findall(piece)) + sum(map(len, _INDENT.findall(piece)))
        read += len(piece)
        stored += len(piece) - saved - _LONGEST_ESCAPE  # One may be cut in two.
        if stored > limit or read > _LONGEST_ESCAPE * limit:
            return True
    return False


def load(text: str, start: Position) -> Any:
    """Parses a text that fits in memory, and that begins at `start` in its file."""
    if bad_byte := not text.isascii() and _BAD_BYTE.search(text):
        raise NotJsonError("not UTF-8", _moved(start, text[: bad_byte.start()]))
    try:
        return _decode(text)
    except json.JSONDecodeError as error:
        what = f"not JSON: {error.msg.removesuffix(' at')}"
        raise NotJsonError(what, _moved(start, text[: error.pos])) from None


def parse(pieces: Iterable[str], list_keys: Collection[str], start: Position = (1, 1)) -> Any:
    """Parses a long text. A list at the top, or a list or an object under one of `list_keys`
    there, comes back as a LongList. If all else is too large for an item, it returns OVERSIZED."""
    reader = _JsonScanner(pieces, start)
    if reader.peek() == "[":
        value: Any = reader.long_list()
    elif reader.peek() == "{":
        pairs = []
        for _ in reader.members("{", "}"):
            key = reader.key()
            is_long = key in list_keys and reader.peek() in ("[", "{")
            pairs.append((key, reader.long_list() if is_long else reader.value()))
            if reader.is_full:
                return OVERSIZED
        value = _without_repeats(pairs)
    else:
        value = reader.value()
    reader.end()
    return value


def check_list(text: str | Text, start: Position) -> None:
    """Raises NotJsonError unless the text divides into the entries of one list."""
    reader = _JsonScanner(pieces_of(text), start)
    for _ in reader.members("[", "]"):
        deque(reader.scan(), maxlen=0)
    reader.end()


def entries(text: str | Text, start: Position) -> Iterator[tuple[str | Text, Position]]:
    """Returns the text of each entry of a list, with the position at which it begins."""
    reader = _JsonScanner(pieces_of(text), start)
    return (reader.text() for _ in reader.members("[", "]"))


class _JsonScanner:
    def __init__(self, pieces: Iterable[str], start: Position) -> None:
        self._pieces, self._position = iter(pieces), start
        self._text, self._at = "", 0
        self._held = 0  # bytes that `key` and `value` have loaded, at least
        self.is_full = False  # `value` has met more than an item may hold.

    def peek(self) -> str:
        """Returns the next character that is not white space. It is empty at the end."""
        while True:
            self._take(_end(_SPACE, self._text, self._at))
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def end(self) -> None:
        if self.peek():
            raise self._fault("Extra data")

    def members(self, opening: str, closing: str) -> Iterator[None]:
        """Stops before each member of a list or an object, for the caller to read it."""
        self._expect(opening)
        if self.peek() != closing:
            yield
            while self.peek() == ",":
                self._expect(",")
                yield
        self._expect(closing)

    def key(self) -> str:
        if self.peek() != '"':
            raise self._fault("Expecting property name enclosed in double quotes")
        text, start = self.text()
        if isinstance(text, Text) and text.is_oversized():
            raise ValueError("a key in it is longer than an item may be")
        key: str = load("".join(pieces_of(text)), start)
        self._held += len(key)
        self._expect(":")
        return key

    def long_list(self) -> LongList:
        keys: list[str] | None = [] if self.peek() == "{" else None
        found = LongList(keys)
        for _ in self.members(*("[", "]") if keys is None else ("{", "}")):
            if keys is not None:
                keys.append(self.key())
            found.append(*self.text())
        return found

    def value(self) -> Any:
        """The next value, or OVERSIZED once all these together are too large for an item."""
        text, start = self.text()
        self.is_full |= self._held > items.MAX_ITEM_BYTES
        if self.is_full or (isinstance(text, Text) and text.is_oversized(self._held)):
            self.is_full = True
            return OVERSIZED
        whole = "".join(pieces_of(text))
        value = load(whole, start)
        self._held += len(value) if isinstance(value, str) else len(whole) // _LONGEST_ESCAPE
        return value

    def text(self) -> tuple[str | Text, Position]:
        """Returns the text of the next value, and its position."""
        self.peek()
        start, first, pieces = self._position, "", self.scan()
        for piece in pieces:
            if len(first := first + piece) > PIECE:
                return Text(chain([first], pieces)), start
        return first, start

    def scan(self) -> Iterator[str]:
        """Yields the pieces of the next value. It finds the end by brackets and quotes alone."""
        mark = self.peek()
        if mark in ("", ",", ":", "]", "}"):
            raise self._fault("Expecting value")
        if mark not in '"[{':
            yield self._take(_end(_SCALAR, self._text, self._at))
            while self._at == len(self._text) and self._read_more():
                yield self._take(_end(_SCALAR, self._text, self._at))
            return
        at, depth, in_a_string = self._at, 0, False
        while True:
            if mark in ("", "\\"):  # The piece ends here, or within an escape.
                yield self._take(at)
                if not self._read_more():
                    raise self._fault("It ends within a value")
                at = 0
            else:
                at += 1
                in_a_string ^= mark == '"'
                depth += (mark in "[{") - (mark in "]}")
                if not (depth or in_a_string):
                    yield self._take(at)
                    return
            at = _end(_IN_A_STRING if in_a_string else _TO_A_BRACKET, self._text, at)
            mark = self._text[at : at + 1]

    def _expect(self, mark: str) -> None:
        if self.peek() != mark:
            raise self._fault(f"Expecting {mark!r}")
        self._take(self._at + 1)

    def _fault(self, what: str) -> NotJsonError:
        return NotJsonError(f"not JSON: {what}", self._position)

    def _take(self, stop: int) -> str:
        if taken := self._text[self._at : stop]:
            self._at, self._position = stop, _moved(self._position, taken)
        return taken

    def _read_more(self) -> bool:
        if more := next(filter(None, self._pieces), ""):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)


def _end(pattern: re.Pattern[str], text: str, at: int) -> int:
    found = pattern.match(text, at)
    return found.end() if found else at


def _moved(position: Position, past: str) -> Position:
    line, column = position
    if "\n" in past:
        return line + past.count("\n"), len(past) - past.rindex("\n")
    return line, column + len(past)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError("an object in it has the same key twice, so one value would be lost")
    return found


_decode = json.JSONDecoder(object_pairs_hook=_without_repeats).decode
