"""What the named masks share: finding values behind escapes, and putting a label in their place."""

import html
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable
from urllib.parse import unquote

from turnlog.items.matcher import Span

Find = Callable[[str], Iterable[Span]]

# A label can lay a value beside it bare. Hostile text must not make that go on and on.
_MOST_ROUNDS = 4
_WIDE = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_DISGUISE = re.compile(
    r"(?=[%&\\\xad\u200b-\u206f\ufeff])(?:"
    r"(?P<invisible>[\xad\u200b-\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]++)"
    # Encoders leave letters and digits alone, so "100%4111" holds no escape.
    r"|(?P<percent>(?i:%(?:25){0,3}[c-f][0-9a-f](?:%(?:25){0,3}[89ab][0-9a-f]){1,3}"
    r"|%(?:25){0,3}(?:0[9ad]|2[0-9a-f]|3[a-f]|[46]0|[57][b-f])))"
    r"|(?P<entity>&(?:amp;)?(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z]{2,8});)"
    r"|(?<!\\)\\++(?P<escape>[nrt]|[-_.@/+\"']|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2})"
    r")"
)
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}


def replace_found(text: str, find: Find, label: str) -> str:
    """Puts `label` in place of what `find` finds in the text, as it reads and as it is written."""
    for _ in range(_MOST_ROUNDS):
        reading = _Reading(text)
        spans = [reading.as_written(span) for span in find(reading.text)]
        if not spans and reading.text != text:  # What looked like an escape may be none.
            spans = list(find(text))
        if not spans:
            break
        pieces, done = list[str](), 0
        for start, stop in sorted(spans):
            pieces += (text[done:start], label) if start >= done else ()
            done = max(done, stop)
        text = "".join([*pieces, text[done:]])
    return text


class _Reading:
    """A text with the escapes of URLs, HTML, JSON and Markdown undone, and nothing invisible."""

    def __init__(self, written: str) -> None:
        self._places = [0]  # in `text`: its start, and the end of each escape
        self._shifts = [0]  # how much further on the written text is from each place
        self._gaps: dict[int, int] = {}  # how many invisible characters stood before a place
        plain = _DISGUISE.sub(self._undone, written)
        self.text = plain if plain.isascii() else plain.translate(_WIDE)

    def as_written(self, span: Span) -> Span:
        start, stop = (each + self._shifts[bisect_right(self._places, each) - 1] for each in span)
        return start, stop - self._gaps.get(span[1], 0)

    def _undone(self, found: re.Match[str]) -> str:
        meant = _meaning(found)
        if len(meant) > 1:
            return found[0]
        place = found.start() - self._shifts[-1] + len(meant)
        self._places.append(place)
        self._shifts.append(found.end() - place)
        if not meant:
            self._gaps[place] = self._gaps.get(place, 0) + len(found[0])
        return meant


def _meaning(found: re.Match[str]) -> str:
    """Returns the character that an escape stands for, nothing if that is invisible, or more."""
    if found["percent"]:
        meant = unquote(re.sub("%(?:25)+(?=[0-9a-fA-F]{2})", "%", found[0]))
    elif found["entity"]:
        meant = html.unescape(found[0].replace("&amp;", "&", 1) if found[0] != "&amp;" else "&")
    elif escape := found["escape"]:
        meant = chr(int(escape[1:], 16)) if len(escape) > 1 else _CONTROLS.get(escape, escape)
    else:
        return ""
    return "" if (again := _DISGUISE.fullmatch(meant)) and again["invisible"] else meant
