"""A mask for API keys, access tokens and private keys."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from turnlog.items.masking import replace_found
from turnlog.items.matcher import Span

# How the keys begin that have 20 or more letters, digits, hyphens and underscores after that.
_PREFIXES = [
    "[sS]k-",  # OpenAI, Anthropic, OpenRouter and DeepSeek. A phone makes the first a capital.
    "gsk_|xai-|pplx-|hf_|r8_|nvapi-",  # Groq, xAI, Perplexity, Hugging Face, Replicate, NVIDIA
    "lsv2_|pcsk_|tvly-",  # LangSmith, Pinecone, Tavily
    r"AIza|GOCSPX-|ya29\.(?:c\.)?",  # Google
    "gh[pousr]_|github_pat_|gl(?:pat|dt|rt|ptt)-|npm_|pypi-(?=AgE)",
    "[sr]k_(?=live_|test_)|whsec_|shp(?:at|ca|pa|ss)_",  # Stripe, Shopify
    r"xox[abeprs]-|xapp-|(?<=hooks\.slack\.com/services/)T\w{8,12}/B\w{8,12}/",  # Slack
    r"SG\.[\w-]{22}\.|do[opr]_v1_|hv[bs]\.",  # SendGrid, DigitalOcean, Vault
]
# Keys whose whole form is known.
_FORMS = [
    r"A[KS]IA[A-Z0-9]{16}",  # the id of an AWS key
    r"(?:SK|dapi)[0-9a-f]{32}",  # Twilio, Databricks
    r"(?:bot)?[0-9]{8,10}:AA[\w-]{33}",  # Telegram
    r"eyJ[\w-]{8,}+\.[\w-]*+(?:\.[\w-]{8,}+){1,3}",  # a JSON Web Token
]
_PRIVATE_KEY = (
    r"-----BEGIN [A-Z ]{0,12}PRIVATE KEY(?: BLOCK)?-----(?:\s*+[\w+/=]{16,}+)++"
    r"(?:(?:\s*+[\w+/=]++){0,2}\s*+-----END [A-Z ]{1,32}-----)?"
)
# Deep inside base64, such as an image's, any prefix turns up by chance.
_START = r"(?<![A-Za-z0-9])(?<![\w-]{24})(?<![A-Za-z0-9+/]{64})"
_NAME = (
    r"(?i:api[-_ ]?(?:key|token)|(?:access|secret|account|subscription)[-_ ]?key|secret"
    r"|(?:access|auth|bot|refresh|session|private)[-_ ]?token)|(?<=[A-Z])(?<!PAGE|NEXT)_TOKEN"
)
_GIVEN_AS = r"""(?:["'`*]{1,2}\]?)?(?:\s{0,8}(?:=>|[:=>])|\ is:?\s|\s)[\s*]{0,8}["'`]?"""
_SCHEME = r"""(?i:\bbearer|authorization["']?:\s?["']?(?:basic|token))(?:\s{1,3}|\+)"""
_VALUE = r"(?P<value>[\w+/~-]++(?:\.[\w+/~-]++)*+={0,2})(?P<call>[(\[])?"
_NEXT_LINE = r"[ \t]?\r?\n[ \t>]{0,8}+(?P<rest>[\w-]{4,}+)(?![@=:(/]|[.+']\w)"
# Each of these is common in random text, and a name in a program seldom has three in all.
_ODDITIES = [
    "[0-9][A-Za-z]",
    "[a-z][A-Z]{2}",
    "[A-Z]{2}[a-z]",
    "[A-Z][a-z](?![a-z])",
    "(?i)[b-df-hj-np-tv-xz]{5}",
]
_UUID = "(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_SHORTEST_AFTER_A_PREFIX, _SHORTEST_AFTER_A_NAME = 20, 16


class _Patterns(NamedTuple):
    known: re.Pattern[str]
    named: re.Pattern[str]
    next_line: re.Pattern[str]


@cache
def _patterns() -> _Patterns:
    """Compiles the patterns at their first use."""
    prefixed = rf"(?:{'|'.join(_PREFIXES)})(?P<body>[\w-]++)"
    known = rf"{_START}(?:{prefixed}|(?:{'|'.join(_FORMS)})(?![A-Za-z0-9]))|{_PRIVATE_KEY}"
    named = rf"(?=[AaBbPpRrSs_])(?:(?:{_NAME}){_GIVEN_AS}|{_SCHEME})(?=[\w+/~.-]{{16}}){_VALUE}"
    return _Patterns(*(re.compile(each, re.ASCII) for each in (known, named, _NEXT_LINE)))


def mask_api_keys(text: str) -> str:
    """Replaces each API key with `[api_key]`.

    It finds these:

    - The keys and tokens of OpenAI, Anthropic, OpenRouter, DeepSeek, Google, Groq, xAI, Perplexity,
      Hugging Face, Replicate, NVIDIA, LangSmith, Pinecone, Tavily, GitHub, GitLab, npm, PyPI,
      Stripe, Shopify, Slack, SendGrid, Twilio, Telegram, Databricks, DigitalOcean and Vault, and
      the ids of AWS keys. It knows them by how they begin.
    - JSON Web Tokens, and private keys in PEM.
    - A value of 16 characters or more that looks random, after a name such as `api_key=`,
      `"client_secret":`, `GITHUB_TOKEN=`, `my API key is` or `Bearer`.

    It leaves passwords, and a key with no known beginning and no name before it, which cannot be
    told from a hash or an id. The name has to be in the same text. That holds for a tool's
    arguments in a JSON string, but not for a key and its value in a dictionary, such as metadata.
    Most keys that wrap onto further lines are masked whole, but a line that is very short or in one
    letter case stays.
    """
    return replace_found(text, _find, "[api_key]")


def _find(text: str) -> Iterator[Span]:
    patterns, stop = _patterns(), 0
    while found := patterns.known.search(text, stop):
        if not found["body"]:
            stop = found.end()
            yield found.span()
            continue
        rest, stop = _wrapped_rest(text, found.end())
        body = found["body"] + rest
        if len(body) >= _SHORTEST_AFTER_A_PREFIX and (
            re.search("[A-Za-z0-9]{20}", body) or _is_random(body)
        ):
            yield found.start(), stop
    for found in patterns.named.finditer(text):
        value = found["value"]
        if len(value) >= _SHORTEST_AFTER_A_NAME and not found["call"] and _is_random(value):
            yield found.span("value")


def _wrapped_rest(text: str, stop: int) -> tuple[str, int]:
    """Returns what the next lines add to a key that ends a line at `stop`, and where that ends."""
    patterns, lines = _patterns(), list[str]()
    while line := patterns.next_line.match(text, stop):
        rest = line["rest"]
        is_of_one_case = rest in (rest.lower(), rest.upper())  # as a hash or an IBAN is
        goes_on = lines and len(rest) <= len(lines[-1]) and not re.fullmatch("[A-Z][a-z]+", rest)
        is_another = patterns.known.match(text, line.start("rest"))
        if is_of_one_case or is_another or not (goes_on or _is_random(rest)):
            break
        lines.append(rest)
        stop = line.end()
    return "".join(lines), stop


def _is_random(text: str) -> bool:
    """True if letters, capitals and digits are mixed in a way that words and names are not."""
    oddities = sum(len(re.findall(each, text)) for each in _ODDITIES)
    long_runs = re.findall("[A-Za-z0-9]{16,}", text)
    return (
        oddities >= 3
        or any(not run.isalpha() and not run.isdigit() for run in long_runs)
        or bool(re.fullmatch(_UUID, text))
    )
