"""Finds the few contents in which a regular expression may match, without parsing the others.

It tries the expression on every string and number of their JSON, and on the values that those
strings quote. That takes in all that the walk shows a matcher, apart from what the walk decodes or
joins, and the contents that have any of that are never passed over.
"""

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping

from turnlog.items import continued
from turnlog.items.chat import TOKENS
from turnlog.items.files import MEDIA_TYPE_KEYS
from turnlog.items.matcher import Matcher
from turnlog.items.shapes import SERIALIZED
from turnlog.items.text import shown_texts

# The keys and types that the walk reads more into than their JSON shows.
_READ_FURTHER = frozenset([SERIALIZED, TOKENS.text, continued.TYPE, *MEDIA_TYPE_KEYS])
_NUMBER = re.compile(r"-?(?:[0-9][0-9.eE+-]*|Infinity)|NaN")
_MOST_TRACED = 50  # values with a match. If there are more, most contents have one.


class Glance:
    """Looks at one session's contents, a batch at a time. `matcher` must not be a literal."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._cleared: set[str] = set()  # the last batch's strings, which records of runs repeat

    def worth_a_walk(self, contents: Mapping[int, bytes]) -> set[int]:
        """Returns the ids of the contents that may have a match."""
        pieces = _without_escaped_quotes(b"".join(contents.values())).split('"')
        strings = set(pieces[1::2]) - self._cleared
        numbers = set(_NUMBER.findall(" ".join(set(pieces[::2]))))
        found = [*_those(self._has_a_string, strings)]
        self._cleared = strings.difference(found)
        sources = [*(f'"{each}"' for each in found), *_those(self._has_a_number, numbers)]
        if len(sources) > _MOST_TRACED:
            return set(contents)
        texts = {each: _without_escaped_quotes(data) for each, data in contents.items() if sources}
        return {each for each, text in texts.items() if any(source in text for source in sources)}

    def _has_a_string(self, sources: Collection[str]) -> bool:
        listed = '["' + '","'.join(sources) + '"]'
        texts = json.loads(listed.replace("\1", "\\").replace("\2", '"'))
        return not _READ_FURTHER.isdisjoint(texts) or self._matcher.is_in_any(shown_texts(texts))

    def _has_a_number(self, sources: Collection[str]) -> bool:
        return self._matcher.is_in_any(map(_as_python_has_it, sources))


def _those(test: Callable[[Collection[str]], bool], sources: Collection[str]) -> Iterable[str]:
    """Returns the sources that pass a test. Mostly none does, which one test of all finds out."""
    return (each for each in sources if test([each])) if sources and test(sources) else ()


def _without_escaped_quotes(data: bytes) -> str:
    """Returns JSON in which each quote opens or closes a string. No JSON has these controls."""
    return data.replace(b"\\\\", b"\\\1").replace(b'\\"', b"\\\2").decode()


def _as_python_has_it(number: str) -> str:
    return number if number.isdigit() else str(json.loads(number))
