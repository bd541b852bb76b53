"""A mask for email addresses."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from turnlog.items.masking import replace_found
from turnlog.items.matcher import Span

# Thai, Lao, Korean, Japanese and Chinese put an address right beside a word.
_UNSPACED = "\u0e01-\u0eff\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3"
_ACCENT = "[\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff]"  # `\w` lacks these.
_LETTER = rf"(?:[^\W\d_{_UNSPACED}]|{_ACCENT})"
_SIGN = rf"(?:[^\W{_UNSPACED}]|{_ACCENT}|[-\u2010\u2011])"
_OPEN, _CLOSE = r" ?[\[({<] ?", r" ?[\])}>] ?"
_SPELT_DOT = rf"{_OPEN}(?:dot|\.){_CLOSE}| dot "
_AT = (
    rf"(?=[\s@\[({{<])(?:(?P<plain>(?<!\s)@(?!\s)|{_OPEN}(?:at|@){_CLOSE})"
    r"|(?P<spaced>\s{0,2}@\s{0,2})|(?P<word> at ))"
)
_DOT = rf"(?:\.|{_SPELT_DOT}|\s?\.\s{{0,2}}(?=(?-i:com|org|net|edu|gov)\b))"
# No top-level domain has one of these names, and `icon@2x.png` or `getty@tty1.service` does.
_FILE = (
    "png|jpe?g|gif|svg|webp|avif|ico|pdf|txt|csv|json|xml|html?|css|jsx?|tsx?|tgz|gz|service|timer"
)
# A version, as in `lib@1.2.Final`, is no domain.
_DOMAIN = (
    rf"(?!v?\d++\.\d)(?:(?:{_SIGN}{{1,63}}+{_DOT}){{1,8}}"
    rf"(?!(?:{_FILE})\b)(?:xn--[a-z\d-]{{2,59}}+|{_LETTER}{{2,24}}+)(?!\d|{_LETTER})"
    rf"|[{_UNSPACED}]{{1,63}}+\.(?:[a-z]{{2,24}}+|[{_UNSPACED}]{{2}}))"
)
# Another mask may have been at the name first.
_ATOM = rf"(?:{_SIGN}|\+|\[(?:card|iban|api_key)\])++"
_NAME = (
    rf"(?:(?![-+]){_ATOM}(?:(?:[.'\u2019]|{_SPELT_DOT}){_ATOM})*+\.?"
    rf'|[{_UNSPACED}]++|(?<!\w)"\w[\w .+-]{{0,62}}")\Z'
)
_LONGEST_NAME = 200  # An address may have 64 characters there, but a spelt one has more.

_COMMON_ENDING = (
    r"(?i)\b(?:com|org|net|edu|gov|info|biz|io|co|ai|eu|uk|de|fr|es|it|nl|be|ch|at|se|no|dk|fi|pl"
    r"|pt|ie|ru|us|ca|au|nz|in|jp|cn|kr|br|mx|za)\Z"
)
_PROVIDER = r"(?i)(?:gmail|googlemail|outlook|hotmail|yahoo|icloud|proton|protonmail|aol|gmx)\W"
# Before " @ example.com", these are words and not names.
_WORDS = (
    "a an the me us you him her it them is are was be in of on or and to from with like as not use "
    "look shop buy online available found more now here out up work works account address email"
)
_IN_A_URL = r"(?<!mailto)://(?:[^\s/@:]*:[^\s/@]*)?\Z"
_LOOK_BACK = 100  # characters


class _Patterns(NamedTuple):
    at: re.Pattern[str]
    domain: re.Pattern[str]
    name: re.Pattern[str]


@cache
def _patterns() -> _Patterns:
    """Compiles the patterns at their first use, as their ranges of letters make that slow."""
    return _Patterns(*(re.compile(each, re.IGNORECASE) for each in (_AT, _DOMAIN, _NAME)))


def mask_emails(text: str) -> str:
    """Replaces each email address with `[email]`.

    An address is a name, an `@` and a domain that ends in letters, in any script. It also finds
    these:

    - `ann [at] example [dot] com` and `ann(at)example.com`.
    - `ann @ example.com`, or a line break after the `@`, if the domain has a common ending and the
      name is no common English word such as `me`.
    - `ann at example dot com` and `ann at gmail.com`, on the same conditions, if a dot is spelt out
      or the domain is a large mail provider's.

    It leaves `root@localhost`, `icon@2x.png`, `react@18.2.0`, and a login in a URL or in
    `git@example.com:repo`. A login such as `ssh root@db.example.com` cannot be told from an
    address, and is masked. Of a name with a rare sign, such as `r&d@example.com`, the part up to
    that sign stays. A Chinese, Japanese, Korean or Thai name takes the letters of those scripts
    that come right before it.
    """
    return replace_found(text, _find, "[email]")


def _find(text: str) -> Iterator[Span]:
    patterns, done, last_sign = _patterns(), 0, 0
    for at in patterns.at.finditer(text):
        # No name holds an @, which keeps the searches for names apart.
        earliest, last_sign = max(done, last_sign, at.start() - _LONGEST_NAME), at.end()
        domain = patterns.domain.match(text, at.end())
        name = domain and patterns.name.search(text, earliest, at.start())
        if domain and name and _is_address(name, at, domain):
            done = domain.end()
            yield name.start(), done


def _is_address(name: re.Match[str], at: re.Match[str], domain: re.Match[str]) -> bool:
    if at["plain"]:
        return not _is_login(name, domain)
    if not name[0][0].isalpha() or name[0].endswith(".") or name[0].lower() in _WORDS.split():
        return False
    is_for_mail = re.match(_PROVIDER, domain[0]) or re.search(r"(?i)\Wdot\W", domain[0])
    is_a_mention = at[0].endswith("@") and name[0].isalpha()  # as in "follow @example.com"
    if (at["word"] or is_a_mention) and not is_for_mail:
        return False
    return bool(re.search(_COMMON_ENDING, domain[0]))


def _is_login(name: re.Match[str], domain: re.Match[str]) -> bool:
    """True for a user at a host, as in `https://app:secret@example.com` or `git@example.com:a`."""
    text, start = name.string, name.start()
    after = text[domain.end() : domain.end() + _LOOK_BACK]
    if re.match(r":[/~]", after) or (name[0] == "git" and after.startswith(":")):
        return True
    # In `smtp://ann@example.com:secret@host`, the user is an address.
    is_in_a_url = re.search(_IN_A_URL, text[max(start - _LOOK_BACK, 0) : start])
    return bool(is_in_a_url) and not re.match(r"(?::[^\s/@]*)?@", after)
