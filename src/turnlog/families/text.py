"""Patterns, and the text in a string as a person would read it."""

import json
import re
from collections.abc import Callable

Pattern = str | re.Pattern[str]
Edit = Callable[[str], str]

# The closing quote is optional, because tools' outputs are often cut short.
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+(?P<closed>")?', re.DOTALL)
_NUMBER = "-?[0-9][0-9.eE+-]*"
_STRING_OR_NUMBER = re.compile(f"{_STRING.pattern}|{_NUMBER}", re.DOTALL)
_PLAIN_VALUE = re.compile(f'"([^"]*)"|({_NUMBER})')
_MAX_QUOTINGS = 32  # Each quoting doubles the backslashes, so no encoder gets this far.


def compile_pattern(pattern: object) -> re.Pattern[str]:
    """A string is literal."""
    compiled = re.compile(re.escape(pattern)) if isinstance(pattern, str) else pattern
    if not isinstance(compiled, re.Pattern) or not isinstance(compiled.pattern, str):
        raise TypeError("pattern must be a str, or a regular expression compiled from one.")
    if not compiled.pattern:
        raise ValueError("pattern is empty, so it would match everything.")
    return compiled


def rewrite(text: str, edit: Edit, quotings: int = 0) -> str:
    """Applies `edit` to the text, and to the JSON values in it, where escapes can hide a match.

    JSON stays JSON, and keeps its layout.
    """

    def rewrite_value(match: re.Match[str]) -> str:
        source = match[0]
        if source[0] != '"':
            edited = edit(source)
            return source if edited == source else _quote(edited)
        if "\\" not in source and not is_json:
            return source
        try:
            value = json.loads(source if match["closed"] else f'{source}"', strict=False)
        except ValueError:
            return source
        edited = rewrite(value, edit, quotings + 1)
        # A pattern for digits can match inside an escape, so that is written as its character.
        if edited == value and ("\\u" not in source or _is_json(edit(source)) or not is_json):
            return source
        return _quote(edited) if match["closed"] else _quote(edited)[:-1]

    edited = edit(text)
    if quotings == _MAX_QUOTINGS:
        return edited
    is_json = _is_json(text)
    if not is_json:
        return _STRING.sub(rewrite_value, edited) if "\\" in edited else edited
    if edited == text and "\\" not in text:
        # Most JSON has no escape and no match, and testing its values in bulk is much faster.
        values = {string or number for string, number in _PLAIN_VALUE.findall(text)}
        if all(edit(each) == each and not _is_json(each) for each in values):
            return text
    by_value = _STRING_OR_NUMBER.sub(rewrite_value, text)
    if by_value != text:
        edited = edit(by_value)
    if edited == by_value or _is_json(edited):
        return edited
    return f'{{"redacted": {_quote(edited)}}}'  # The match took in JSON's own punctuation.


def _is_json(text: str) -> bool:
    if text.lstrip()[:1] not in ("{", "[", '"'):
        return False
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def printable(text: str) -> str:
    """With control characters, lone surrogates and changes of direction spelt out as escapes."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


_UNPRINTABLE = re.compile(r"[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
