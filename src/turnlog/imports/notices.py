"""An import's warnings, added up by what they say."""

import logging
import re
from typing import Any

import msgspec

from turnlog.results import ImportNotice

logger = logging.getLogger("turnlog")

_MOST_KINDS = 100  # A source can name any number of fields and types.


class Notices:
    def __init__(self) -> None:
        self._by_what: dict[str, ImportNotice] = {}

    def add(self, what: str, count: int, session_id: str | None, place: str) -> None:
        if what not in self._by_what and len(self._by_what) >= _MOST_KINDS:
            what = "Warnings of yet other kinds"
        if first := self._by_what.get(what):
            self._by_what[what] = msgspec.structs.replace(first, count=first.count + count)
        else:
            notice = ImportNotice(what=what, count=count, session_id=session_id, place=place)
            self._by_what[what] = notice

    def include(self, other: "Notices", session_id: str | None) -> None:
        for each in other.all():
            self.add(each.what, each.count, session_id, each.place)

    def all(self) -> tuple[ImportNotice, ...]:
        return tuple(self._by_what.values())

    def log(self) -> None:
        """With no id or place, as those may name a person."""
        for each in self.all():
            logger.warning("Import: %s (%d in all).", each.what, each.count)


def quoted(name: Any) -> str:
    """A name from the source, unless it looks like content, which no message may hold."""
    is_name = isinstance(name, str) and re.fullmatch(r"[A-Za-z_][\w.-]{0,49}", name, re.ASCII)
    return f"`{name}`" if is_name else "(unnamed)"
