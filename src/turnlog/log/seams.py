"""Finds a text that runs from one piece of a long message into the next.

The pieces may lie in different records, so no walk through one record would see it.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache, partial
from typing import NamedTuple

from turnlog.items import TextMatch, continued
from turnlog.items.matcher import Matcher, Span
from turnlog.log.log import Details

Share = tuple[int, Span]  # the index of a piece among a record's copies, and a part of its text
_Piece = tuple[int, int, str]  # the version of its record, its index there, and its text

_REACH = 2000  # characters before a piece, beside the length of a literal
_RECORDS_KEPT = 64


class SeamMatch(NamedTuple):
    match: TextMatch
    shares: list[tuple[int, Share]]  # each with the version of its record


class Seams:
    """The seams of one session's records. `read` gives the details at a version."""

    def __init__(self, read: Callable[[int], Details]) -> None:
        # With no reference to this object, as a cycle would keep a dropped store open.
        self._piece = cache(partial(_read_piece, lru_cache(_RECORDS_KEPT)(read)))

    def matches(self, matcher: Matcher, version: int, details: Details) -> Iterator[SeamMatch]:
        """Yields each match that begins before one of a record's pieces, and runs into it."""
        for pieces in self.joined(version, details, _REACH + 2 * matcher.length):
            text = "".join(piece for _, _, piece in pieces)
            seam = len(text) - len(pieces[-1][2])
            for start, stop in matcher.spans(text):
                if start < seam < stop:
                    yield SeamMatch(TextMatch(text, start, stop), [*_shares(pieces, start, stop)])

    def joined(
        self, version: int, details: Details, reach: int, size: Callable[[str], int] = len
    ) -> Iterator[list[_Piece]]:
        """Yields each of a record's pieces, after those before it whose sizes make up `reach`."""
        for index, each in enumerate(details.get("copies", ())):
            if continued.is_piece(each):
                text, follows = self._piece(version, index)
                pieces, left = [(version, index, text)], reach
                while left > 0 and len(follows) == 2:
                    earlier, at = follows
                    text, follows = self._piece(earlier, at)
                    pieces.append((earlier, at, text))
                    left -= size(text)
                yield pieces[::-1]


def _read_piece(read: Callable[[int], Details], version: int, index: int) -> tuple[str, list[int]]:
    """Returns a piece's text, and the place of the one before it if there is one.

    An application's own item can look like a piece, and name any place.
    """
    copies = read(version).get("copies", ())
    piece = copies[index] if index < len(copies) else None
    match piece.get("follows") if piece and continued.is_piece(piece) else None:
        case [int(earlier), int(at)] if earlier > 0 <= at and (earlier, at) < (version, index):
            return continued.text_of(piece) or "", [earlier, at]
    return continued.text_of(piece) or "", []


def _shares(pieces: Iterable[_Piece], start: int, stop: int) -> Iterator[tuple[int, Share]]:
    for version, index, text in pieces:
        if start < len(text) and stop > 0:
            yield version, (index, (max(start, 0), min(stop, len(text))))
        start, stop = start - len(text), stop - len(text)


def without_shares(details: Details, shares: Iterable[Share], replacement: str) -> Details:
    """Returns a record with the replacement in place of its shares of such matches."""
    copies, cut_from = list(details["copies"]), dict[int, int]()
    for index, (start, stop) in sorted(shares, key=lambda each: each[1][1], reverse=True):
        text, limit = continued.text_of(copies[index]) or "", cut_from.get(index)
        if limit is None or stop <= limit:
            copies[index] = continued.with_text(
                copies[index], text[:start] + replacement + text[stop:]
            )
        elif start < limit:  # It overlaps a share that is gone.
            copies[index] = continued.with_text(copies[index], text[:start] + text[limit:])
        cut_from[index] = start if limit is None else min(start, limit)
    return details | {"copies": copies}
