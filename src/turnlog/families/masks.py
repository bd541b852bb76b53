"""Masks, which change each text on its way into the store, and one for card numbers."""

import inspect
import re
from collections.abc import Callable, Iterator, Sequence

from turnlog.families import editing
from turnlog.format import items

_CARD = "[card]"
# Digits, and up to four spaces, dashes or dots of any kind between two of them.
_GAP = r"[\s._\-\xad\xb7\u200b-\u200d\u2010-\u2015\u2060\u2212\ufeff\uff0d]"
_RUN = re.compile(rf"\d(?:{_GAP}{{0,4}}\d){{12,}}")
# The first digits and the lengths that card networks use. Dates and timestamps have others.
_ISSUED = re.compile(r"1\d{14}|2[2-7]\d{14,17}|3\d{13,18}|[456]\d{12,18}|[89]\d{15}")
_DECIMAL = re.compile(r"\d{1,12}\.\d+")


class Mask:
    def __init__(self, function: Callable[[str], str]) -> None:
        if not callable(function) or inspect.iscoroutinefunction(function):
            raise TypeError("mask must be a function from a str to a str, and not async.")

        def edit(text: str) -> str:
            if not isinstance(masked := function(text), str):
                raise TypeError(
                    f"mask must return a str, not {type(masked).__name__}. Nothing was stored."
                )
            return masked

        walk = editing(edit, "[masked]")
        self.item, self.data = walk.item, walk.data

    def encoded(self, data: bytes) -> bytes:
        """An item that it leaves alone keeps its bytes."""
        item = items.decode(data)
        return data if (masked := self.item(item)) == item else items.encode(masked, "An item")


def mask_cards(text: str) -> str:
    """Replaces each card number that passes the Luhn check with `[card]`, however it is spaced."""
    return _RUN.sub(_without_cards, text)


def _without_cards(run: re.Match[str]) -> str:
    """Other numbers may stand right beside a card's, so each row of groups is tried."""
    text, kept, done = run[0], "", 0
    if _DECIMAL.fullmatch(text):
        return text
    for start, stop in _cards(list(re.finditer(r"\d+", text))):
        if start >= done:
            kept += text[done:start] + _CARD
        done = max(done, stop)
    return kept + text[done:]


def _cards(groups: Sequence[re.Match[str]]) -> Iterator[tuple[int, int]]:
    for index, first in enumerate(groups):
        digits = ""
        for last in groups[index : index + 19]:
            if len(digits) + len(last[0]) > 19:
                break
            digits += "".join(str(int(digit)) for digit in last[0])  # of any script
            if _ISSUED.fullmatch(digits) and _passes_luhn(digits):
                yield first.start(), last.end()


def _passes_luhn(digits: str) -> bool:
    doubled = (sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    return (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0
