"""A mask for the numbers of payment cards."""

import re
from collections.abc import Iterator
from functools import cache

from turnlog.items import ibans
from turnlog.items.masking import replace_found
from turnlog.items.matcher import Span

_BLANK = "[ \xa0\u2000-\u200f\u202f\u205f\u2060\u3000]"
_DASH = "[-\xad\u2010-\u2015\u2212\uff0d]"
_SEPARATORS = [
    re.compile(each)
    for each in (f"{_BLANK}{{1,3}}|{_BLANK}?\r?\n", f"{_BLANK}?{_DASH}{_BLANK}?", "[.\xb7]")
]
_SEPARATOR = "|".join(each.pattern for each in _SEPARATORS)
# The sizes of the groups in which cards are printed or typed. The first that gives a card wins.
_GROUPINGS = [
    list(map(int, each.split("-")))
    for each in re.findall(
        r"\S+",
        "4-4-4-4-3 4-4-4-4 4-4-4-4-2 4-4-4-4-1 4-6-5 4-6-4 4-5-6 4-4-4-3 4-4-4-2 4-4-4-1 4-4-5 "
        "4-3-3-3 6-13 13 14 15 16 17 18 19",
    )
]
# Each network's first digits, and the lengths that it issues.
_NETWORKS = [
    (re.compile(start), lengths)
    for start, lengths in (
        ("4", (13, 16, 19)),  # Visa
        ("5[1-5]|222[1-9]|22[3-9]|2[3-6]|27[01]|2720", (16,)),  # Mastercard
        ("3[47]|1|2131", (15,)),  # American Express, UATP and old cards of JCB
        ("30[0-5]|3095|3[689]", (14, 16, 19)),  # Diners Club
        ("6011|64[4-9]|65|62|81|35|220[0-4]", (16, 17, 18, 19)),  # Discover, UnionPay, JCB, Mir
        ("5018|5020|5038|5893|6304|6759|676[1-3]", range(13, 20)),  # Maestro
        ("5[06-8]|6|82|8600|9704|9792|9860", (16, 18, 19)),  # its other ranges, national networks
    )
]
_GROUPS = re.compile(rf"\d{{4,19}}+(?!\d)(?:(?:{_SEPARATOR})\d{{1,13}}+(?!\d)){{0,4}}")
_WORD = r"[A-Za-z\d]"  # Other scripts put a number right beside a word.
_CANDIDATE = rf"(?<!{_WORD})(?=\d{{4}}(?:(?:{_SEPARATOR})?\d){{9}})\d"
_IN_A_QUERY = re.compile(r"(?<=\w=)[^\s&]++")
_MONTH, _YEAR = "(?:0[1-9]|1[0-2])", r"(?:20)?[23]\d"
_EXPIRY = rf"(?:{_MONTH}[-/.]?{_YEAR}|20[23]\d(?:[-/]{_MONTH})?)"
_EXPIRY_BEFORE = re.compile(rf"(?<![\d]){_EXPIRY}(?:{_SEPARATOR})\Z")
_EXPIRY_AFTER = re.compile(rf"(?:{_SEPARATOR}){_EXPIRY}(?!{_WORD})")
_CURRENCY = r"(?:[$\xa3\xa5\u20a0-\u20bf]|[A-Z]{3}\b)"
_LABEL_BEFORE = re.compile(rf"(?i:card|visa|amex|discover|maestro|\b(?:cc|pan))(?:{_DASH}|_)\Z")
# What makes a number a part of a longer one, for numbers with spaces in them and for the others.
_JOINED_BEFORE = {
    True: re.compile(rf"(?<![\d/:.,-])\d{{4}}{_BLANK}{{1,3}}\Z"),
    False: re.compile(rf"(?:{_WORD}(?:{_DASH}|_)|\d\.|(?<!\w)\+)\Z"),
}
_JOINED_AFTER = {
    True: re.compile(rf"{_BLANK}{{1,3}}\d{{4}}(?![/:.,-]?\d|{_BLANK}?{_CURRENCY})"),
    False: re.compile(rf"(?:{_DASH}|_){_WORD}|\.(?!0\b)\d"),
}
_LOOK_BACK = 12  # characters


@cache
def _candidates() -> re.Pattern[str]:
    """Compiles the pattern at its first use, as that is slow."""
    return re.compile(_CANDIDATE)


def mask_cards(text: str) -> str:
    """Replaces each card number with `[card]`.

    A number counts if it is grouped as cards are, with one kind of separator or none, has a length
    that its network uses, and passes the Luhn check. It may wrap once onto the next line.

    It leaves a number that is part of a longer identifier, such as an IBAN. It also leaves a
    mistyped number, an expiry date and a security code. Any other number that meets all the rules
    is masked, which can happen to a bare barcode, or to four numbers of four digits in a row.

    All four named masks read through the escapes of URLs, HTML, JSON and Markdown, and through
    full-width and invisible characters. None decodes base64. Their time grows in step with the
    text. Masking a text again changes nothing, and values that stand apart give the same result in
    any order of the masks.
    """
    return replace_found(text, _find, "[card]")


def _find(text: str) -> Iterator[Span]:
    if "+" in text:  # In a URL's query, it stands for a space.
        text = _IN_A_QUERY.sub(lambda value: re.sub(r"(?<=\w)\+", " ", value[0]), text)
    if not (starts := [found.start() for found in _candidates().finditer(text)]):
        return
    accounts, done = [each for each in ibans.candidates(text) if each.is_sure][::-1], 0
    for start in starts:
        while accounts and accounts[-1].start < start:
            done = max(done, accounts.pop().stop)
        if start >= done and (stop := _end_of_card(text, start, done)):
            done = stop
            yield start, stop


def _end_of_card(text: str, start: int, done: int) -> int | None:
    """Where the card that begins at `start` ends. `done` is the end of the last card or IBAN."""
    if not (number := _card_at(text, start)):
        return None
    stop = start + len(number)
    is_spaced = bool(re.fullmatch(rf"\d+(?:(?:\s|{_BLANK})+\d+)+", number))
    before = text, max(start - _LOOK_BACK, done), start
    if _JOINED_BEFORE[is_spaced].search(*before) and not (
        _EXPIRY_BEFORE.search(*before) or _LABEL_BEFORE.search(*before)
    ):
        return None
    if (joined := _JOINED_AFTER[is_spaced].match(text, stop)) and not (
        _EXPIRY_AFTER.match(text, stop) or (is_spaced and _card_at(text, joined.end() - 4))
    ):
        return None
    return stop


def _card_at(text: str, start: int) -> str | None:
    found = _GROUPS.match(text, start)
    pieces = re.split(r"(\D+)", found[0]) if found else []
    sizes = list(map(len, pieces[::2]))
    for grouping in _GROUPINGS:
        if sizes[: len(grouping)] == grouping:
            own = pieces[: 2 * len(grouping) - 1]
            number = "".join(own)
            is_whole = not re.match(_WORD, text[start + len(number) : start + len(number) + 1])
            if is_whole and _are_of_one_kind(own[1::2]) and _is_issued("".join(own[::2])):
                return number
    return None


def _are_of_one_kind(separators: list[str]) -> bool:
    """A line may wrap once inside a card. More breaks than that make a column of numbers."""
    breaks = sum("\n" in each for each in separators)
    is_wrapped = breaks == 1 and len(separators) > 1
    return (is_wrapped or not breaks) and any(
        all(map(kind.fullmatch, separators)) for kind in _SEPARATORS
    )


def _is_issued(number: str) -> bool:
    digits = str(int(number)).zfill(len(number))  # from any script
    doubled = (sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    return any(len(digits) in lengths and start.match(digits) for start, lengths in _NETWORKS) and (
        (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0
    )
