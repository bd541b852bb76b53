"""The text in a string as a person would read it, behind the escapes of JSON and of Python."""

import json
import re
from collections.abc import Callable, Collection, Container, Iterable
from itertools import chain, takewhile
from operator import eq
from typing import Any

Edit = Callable[[str], str]

_ESCAPE = r"""\\(?:[\\'"/bfnrt]|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U00(?:0[0-9a-f]|10)[0-9a-f]{4})"""
_ESCAPES = re.compile(rf"\\u[dD][89abAB][0-9a-fA-F]{{2}}\\u[dD][c-fC-F][0-9a-fA-F]{{2}}|{_ESCAPE}")
_PYTHONS_ESCAPE = re.compile(r"(?<!\\)(?:\\\\)*+\\['xU]")
_NUMBER = "-?[0-9][0-9.eE+-]*"
# The closing quote is optional, because tools' outputs are often cut short. An apostrophe in a
# word opens nothing, and neither does an inch mark, after which the next quote plainly opens.
_STRAY = r'(?<=\w)"[^"\\]*+(?<=[\s{\[(:,=])"'
_STRING = re.compile(
    rf"""(?P<bytes>(?<!\w)b)?(?:(?(bytes)|(?!{_STRAY}))"(?P<double>(?:[^"\\]++|\\.)*+)"?"""
    r"""|(?(bytes)|(?<!\w))'(?P<single>(?:[^'\\\n]++|\\.)*+)'?)""",
    re.DOTALL,
)
_WELL_ESCAPED = re.compile(rf"(?:[^\\]++|{_ESCAPE})*+(?:\\[xuU][0-9a-fA-F]*\W*)?")
_STRING_OR_NUMBER = re.compile(f"{_STRING.pattern}|{_NUMBER}")
_PLAIN_VALUE = re.compile(f'"([^"]*)"|({_NUMBER})')
_JSON_OPENINGS = "{", "[", '"'
_SUBSCRIPTS = {ord("0") + digit: 0x2080 + digit for digit in range(10)}
_MAX_QUOTINGS = 32  # Each quoting doubles the backslashes, so no encoder gets this far.


def rewrite(text: str, edit: Edit, quotings: int = 0) -> str:
    """Applies `edit` to the text, and to the quoted values in it, where escapes can hide a match.

    JSON stays JSON, and keeps its layout. No piece is edited twice if that would change it again.
    """
    edited = edit(text)
    is_json = _is_json(text)
    if quotings == _MAX_QUOTINGS or not (is_json or "\\" in text):
        return edited
    if edited == text and "\\" not in text:
        # Most JSON has no escape and no match, and testing its values in bulk is much faster.
        values = {string or number for string, number in _PLAIN_VALUE.findall(text)}
        if all(edit(each) == each and not _is_json(each) for each in values):
            return text

    # The text with its values rewritten, cut around those that the last edit has to leave out.
    stretches, left_out, done = [list[str]()], [], 0
    for match in (_STRING_OR_NUMBER if is_json else _STRING).finditer(text):
        if rewritten := _rewrite_value(match, edit, is_json, quotings):
            source, value = rewritten
            stretches[-1].append(text[done : match.start()])
            done = match.end()
            if edit(value) == value:
                stretches[-1].append(source)
            else:
                left_out.append(source)
                stretches.append([])
    if done:
        stretches[-1].append(text[done:])
        around = (edit(joined) if (joined := "".join(each)) else "" for each in stretches)
        edited = "".join(a + b for a, b in zip(around, [*left_out, ""], strict=True))
    if not is_json or edited == text or _is_json(edited):
        return edited
    return f'{{"redacted": {_quote(edited)}}}'  # The match took in JSON's own punctuation.


def shown_texts(texts: Collection[str]) -> set[str]:
    """Returns at least all that `rewrite` shows of these texts to an edit that changes nothing."""

    def note(each: str) -> str:
        found.add(each)
        return each

    found = set(texts)
    for text in texts:
        if "\\" in text:
            rewrite(text, note)
        elif text.lstrip()[:1] in _JSON_OPENINGS:
            values = set(chain.from_iterable(_PLAIN_VALUE.findall(text)))
            found.update(values, shown_texts([each for each in values if "[" in each]))
    return found


def _rewrite_value(
    match: re.Match[str], edit: Edit, in_json: bool, quotings: int
) -> tuple[str, str] | None:
    """Returns the new source of a string or a number, and the text that it stands for.

    None if it stays.
    """
    source, body = match[0], match["single"] if match["double"] is None else match["double"]
    if body is None:
        edited = edit(source)
        return None if edited == source else (_quote(edited), edited)
    if not in_json and not ("\\" in body and _WELL_ESCAPED.fullmatch(body)):
        return None
    value = unescaped(body)
    is_bytes = bool(match["bytes"]) and max(value, default="") <= "\xff"
    if is_bytes:
        value = value.encode("latin-1").decode(errors="surrogateescape")
    edited = rewrite(value, edit, quotings + 1)
    # A pattern for digits can match inside an escape, so that is written as its character.
    if edited == value and (not in_json or "\\u" not in body or _is_json(edit(source))):
        return None
    if is_bytes:
        quoted = repr(edited.encode(errors="surrogateescape"))
    elif match["double"] is None or _PYTHONS_ESCAPE.search(body):
        quoted = repr(edited)
    else:
        quoted = _quote(edited)
    return quoted if _is_closed(match) else quoted[:-1], edited


def _is_closed(string: re.Match[str]) -> bool:
    return string.end() > max(string.end("single"), string.end("double"))


def ends_within_quotes(line: str) -> bool:
    """True if the line breaks off in a quoted value."""
    return not all(map(_is_closed, _STRING.finditer(line)))


def edit_values(value: Any, edit: Edit) -> Any:
    """Returns JSON with `edit` applied to each string value as it stands. Keys stay."""
    if isinstance(value, dict):
        return {key: edit_values(each, edit) for key, each in value.items()}
    if isinstance(value, list):
        return [edit_values(each, edit) for each in value]
    return edit(value) if isinstance(value, str) else value


def with_numbers(old: Any, new: Any) -> Any:
    """Turns a number that was edited into 0 and not text, as a program goes on from the state."""
    if old == new:
        return new
    if isinstance(old, int | float) and isinstance(new, str):
        return type(old)()
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(with_numbers, old, new))
    if isinstance(old, dict) and isinstance(new, dict) and len(old) == len(new):
        return dict(zip(new, map(with_numbers, old.values(), new.values()), strict=True))
    return new


def shared_start(first: Iterable[object], second: Iterable[object]) -> int:
    """Counts the characters or items with which the two begin alike."""
    return sum(takewhile(bool, map(eq, first, second)))


def renamed(key: str, edit: Edit, old: Container[str], new: Collection[str]) -> str | None:
    """Returns the edited name of a key on its way from `old` to `new`.

    None if no name is free for it.
    """
    name = edit(key)
    if name != key and (name in old or name in new):
        name = numbered(name, len(new))
        if name in old or edit(name) != name:
            return None
    return name


def numbered(key: str, number: int) -> str:
    """Tells apart keys that are redacted alike, with digits that a pattern for digits leaves."""
    return key + str(number).translate(_SUBSCRIPTS)


def unescaped(text: str) -> str:
    """Returns the text with each escape of JSON or of Python turned into its character."""

    def character(match: re.Match[str]) -> str:
        if match[0][1] in "xU":
            return chr(int(match[0][2:], 16))
        return "'" if match[0] == "\\'" else str(json.loads(f'"{match[0]}"'))

    try:
        return str(json.loads(f'"{text}"', strict=False))
    except ValueError:
        return _ESCAPES.sub(character, text)


def _is_json(text: str) -> bool:
    if text.lstrip()[:1] not in _JSON_OPENINGS:
        return False
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
