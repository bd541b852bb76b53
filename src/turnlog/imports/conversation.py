"""A conversation as a source gives it, with the faults and the warnings that it meets."""

import logging
import re
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

import msgspec

from turnlog.errors import InvalidItemError
from turnlog.format import items
from turnlog.imports.long_json import OVERSIZED
from turnlog.items.masks import Mask
from turnlog.keys.spool import Spool
from turnlog.results import ImportNotice

Warn = Callable[[str], None]

logger = logging.getLogger("turnlog")

_MOST_KINDS = 100  # A source can name any number of fields and types.


class Notices:
    """An import's warnings, added up by what they say."""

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
        """Logs each warning, without its id or place, as those may name a person."""
        for each in self.all():
            logger.warning("Import: %s (%d in all).", each.what, each.count)


class SourceRow(msgspec.Struct, frozen=True, array_like=True, gc=False):
    key: int | float | str  # differs from row to row, and is the same on each run
    place: str  # for messages, such as "line 7"
    item: bytes
    time: datetime | None
    expired: bool


class Conversation(msgspec.Struct):
    """The rows of one conversation. With any `faults`, none of it is imported."""

    session_id: Any
    place: str
    subject: Any = None
    metadata: dict[str, Any] = {}
    faults: list[tuple[str, str]] = []  # a place, and what is wrong there
    notices: Notices = msgspec.field(default_factory=Notices)
    branch_of: str | None = None  # the id that a branch has in the source
    system: Any = None  # a system prompt that stands beside the messages
    needs_converting: bool = False  # An export's messages are of no use as they are.
    count: int = 0
    expired: int = 0
    _rows: Spool = msgspec.field(default_factory=Spool)
    _last_key: Any = None

    def add(
        self, key: Any, place: str, item: Any, time: datetime | None = None, expired: bool = False
    ) -> None:
        self.count += 1
        self.expired += expired
        if not isinstance(key, int | float | str):
            self.faults.append((place, "its position is neither a number nor a text"))
            return
        if key == self._last_key:
            self.faults.append((self.place, "two of its rows have the same position"))
        self._last_key = key
        if item is OVERSIZED:
            self.faults.append((place, too_large()))
            return
        try:
            row = SourceRow(key, place, items.encode(item, "the item"), time, expired)
        except InvalidItemError as error:
            self.faults.append((place, str(error).partition(". Nothing")[0]))
        else:
            self._rows.append(_encode_row(row))

    def warn(self, what: str, place: str | None = None, count: int = 1) -> None:
        self.notices.add(what, count, None, place or self.place)

    def without_rows(self) -> "Conversation":
        """Returns an empty copy, which shares this one's faults and notices."""
        return msgspec.structs.replace(self, count=0, expired=0, _rows=Spool(), _last_key=None)

    def masked(self, mask: Mask) -> "Conversation":
        """Returns a masked copy, which shares this one's faults and notices."""
        masked = Spool()
        for row in self.rows():
            masked.append(_encode_row(msgspec.structs.replace(row, item=mask.encoded(row.item))))
        return msgspec.structs.replace(self, _rows=masked, metadata=mask.data(self.metadata))

    def rows(self) -> Iterator[SourceRow]:
        """Yields the rows from the first, each time that it is called."""
        return map(_decode_row, self._rows)


def quoted(name: Any) -> str:
    """Quotes a name from the source, unless it looks like content, which no message may hold."""
    is_name = isinstance(name, str) and re.fullmatch(r"[A-Za-z_][\w.-]{0,49}", name, re.ASCII)
    return f"`{name}`" if is_name else "(unnamed)"


def too_large(what: str = "the item") -> str:
    return f"{what} is past the limit of {items.MAX_ITEM_BYTES >> 20} MiB"


_encode_row = msgspec.msgpack.Encoder().encode
_decode_row = msgspec.msgpack.Decoder(SourceRow).decode
