"""A mask for international bank account numbers."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from turnlog.items.masking import replace_found
from turnlog.items.matcher import Span

# Each country, and what follows its check digits: so many digits (n), or letters or digits (c).
# These are the countries of SWIFT's IBAN registry, release 101, and Iran.
_COUNTRIES = (
    "AD8n12c AE19n AL8n16c AT16n AZ24c BA16n BE12n BG4c6n8c BH18c BI23n BR23n2c BY4c4n16c CH5n12c "
    "CR18n CY8n16c CZ20n DE18n DJ23n DK14n DO4c20n EE16n EG25n ES20n FI14n FK2c12n FO14n "
    "FR10n11c2n GB4c14n GE2c16n GI19c GL14n GR7n16c GT24c HN4c20n HR17n HU24n IE4c14n IL19n "
    "IQ4c15n IR22n IS22n IT1c10n12c JO4c4n18c KW26c KZ3n13c LB4n20c LC28c LI5n12c LT16n LU3n13c "
    "LV17c LY21n MC10n11c2n MD20c ME18n MK3n10c2n MN16n MR23n MT4c5n18c MU4c19n3c NI4c20n NL4c10n "
    "NO11n OM3n16c PK20c PL24n PS25c PT21n QA25c RO20c RS18n RU14n15c SA2n18c SC4c20n3c SD14n "
    "SE20n SI15n SK20n SM1c10n12c SO19n ST21n SV4c20n TL19n TN20n TR6n16c UA6n19c VA18n VG4c16n "
    "XK16n YE4c4n18c"
)
ACCOUNTS = {
    each[:2]: "".join(kind * int(count) for count, kind in re.findall(r"(\d+)(.)", each[2:]))
    for each in _COUNTRIES.split()
}
_SIGN = r"[A-Za-z\d]"
# A + is a space in a URL, and a > begins a quoted line of an email.
_GAP = r"\s{0,12}+(?:[-\u2010-\u2015\u2212.\xb7_/+>]\s{0,3}+)?+"
_START = re.compile(
    rf"(?:(?<!{_SIGN})|(?<=(?i:iban)))(?P<country>[A-Za-z]{{2}})(?P<gap>[\s+-]?)\d\d"
)
_LABEL_BEFORE = re.compile(r"(?i:(?<!\[)iban).{0,24}\Z", re.DOTALL)
_GROUP_AFTER = re.compile(rf"[\s+-]{_SIGN}{{4}}")
_WORDS = re.compile("[Aa]t|[Bb]e|[Nn]o")  # whose IBANs are about as long as a card's number
_LOOK_BACK = 28  # characters


class Candidate(NamedTuple):
    """What has a country's code, length and layout, whether or not its check digits are right."""

    start: int
    stop: int
    is_valid: bool
    is_sure: bool  # It is no word before some other number, so no card is looked for in it.


def mask_ibans(text: str) -> str:
    """Replaces each IBAN with `[iban]`.

    A number counts if it has its country's length and layout, and the right check digits. The
    countries are those of SWIFT's IBAN registry, release 101, and Iran. The number may be in any
    letter case and in any groups, with spaces, hyphens, dots or line breaks between them.

    It leaves a mistyped IBAN, a national account number and a BIC. Some countries' codes are also
    words, as in `order no 9386011117947`. So a code in small letters, or `NO`, with a space after
    it counts only if the check digits stand apart too, or the word IBAN comes just before. Of other
    numbers that have a country's code, length and layout, one in 97 is masked.
    """
    return replace_found(text, _find, "[iban]")


def _find(text: str) -> Iterator[Span]:
    return ((each.start, each.stop) for each in candidates(text) if each.is_valid)


def candidates(text: str) -> Iterator[Candidate]:
    """Yields what is written as an IBAN, in the order of the starts."""
    for start in _START.finditer(text):
        layout = ACCOUNTS.get(start["country"].upper())
        if layout and (rest := _account(layout).match(text, start.end())):
            groups = re.findall(f"{_SIGN}+", text[start.start() : rest.end()])
            if _begins_an_iban(start) and _is_typed_as_one(text, start.start(), rest.end(), groups):
                is_valid = _has_its_check_digits("".join(groups))
                is_sure = not start["gap"] or (is_valid and not _WORDS.fullmatch(start["country"]))
                yield Candidate(start.start(), rest.end(), is_valid, is_sure)


@cache
def _account(layout: str) -> re.Pattern[str]:
    signs = {"c": _SIGN, "n": r"\d"}
    runs = (f"(?:{_GAP}{signs[run[0]]}){{{len(run)}}}" for run in re.findall("c+|n+", layout))
    return re.compile(f"{''.join(runs)}(?!{_SIGN})")


def _begins_an_iban(start: re.Match[str]) -> bool:
    """False for a word before a number, as in "order no 1234567890123"."""
    text, country = start.string, start["country"]
    return bool(
        not start["gap"]
        or (country.isupper() and country != "NO")
        or _GROUP_AFTER.match(text, start.end())
        or _LABEL_BEFORE.search(text, max(start.start() - _LOOK_BACK, 0), start.start())
    )


def _is_typed_as_one(text: str, start: int, stop: int, groups: list[str]) -> bool:
    """False for words, as in "KW12 ist die ...", and for a piece of base64."""
    plain = "".join(groups)
    is_in_fours = all(len(group) == 4 for group in groups[:-1])
    is_mostly_digits = 2 * sum(map(str.isdecimal, plain)) >= len(plain)
    is_of_one_case = plain.isupper() or plain[1:] == plain[1:].lower()
    is_in_base64 = re.fullmatch("[-_+/]{2}", text[start - 1 : start] + text[stop : stop + 1])
    return (is_in_fours or is_mostly_digits) and (is_of_one_case or not is_in_base64)


def _has_its_check_digits(plain: str) -> bool:
    return int("".join(str(int(each, 36)) for each in plain[4:] + plain[:4])) % 97 == 1
