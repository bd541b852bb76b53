"""A conversation as a source gives it."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

import msgspec

from turnlog.errors import InvalidItemError
from turnlog.format import items
from turnlog.imports.long_json import OVERSIZED
from turnlog.imports.notices import Notices
from turnlog.items.masks import Mask
from turnlog.keys.spool import Spool


class SourceRow(msgspec.Struct, frozen=True, array_like=True, gc=False):
    key: int | float | str  # differs from row to row, and is the same on each run
    place: str  # for messages, such as "line 7"
    item: bytes
    time: datetime | None
    expired: bool


class Conversation(msgspec.Struct):
    """With any `faults`, none of it is imported."""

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
        """It shares this one's faults and notices."""
        return msgspec.structs.replace(self, count=0, expired=0, _rows=Spool(), _last_key=None)

    def mask(self, mask: Mask) -> None:
        masked = Spool()
        for row in self.rows():
            masked.append(_encode_row(msgspec.structs.replace(row, item=mask.encoded(row.item))))
        self._rows, self.metadata = masked, mask.data(self.metadata)

    def rows(self) -> Iterator[SourceRow]:
        """From the first, each time that it is called."""
        return map(_decode_row, self._rows)


def too_large(what: str = "the item") -> str:
    return f"{what} is past the limit of {items.MAX_ITEM_BYTES >> 20} MiB"


_encode_row = msgspec.msgpack.Encoder().encode
_decode_row = msgspec.msgpack.Decoder(SourceRow).decode
