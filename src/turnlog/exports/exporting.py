"""Renders items and the audit trail as lines. All of it is safe to show on a terminal."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import msgspec

from turnlog.exports.pipeline import Assembled, ExportFormat, Spooled
from turnlog.format.lines import csv_header, csv_line, json_line
from turnlog.imports.shapes import is_conversation
from turnlog.log.log import description
from turnlog.log.pinned import PinnedLog
from turnlog.results import Event
from turnlog.sessions import read

_COLUMNS = ["session_id", "uid", *Event.__struct_fields__]


class ItemLines(ExportFormat):
    """JSON Lines that an import reads: a session a line, or the items of a lone session."""

    what = "items"

    def __init__(self, *, is_one_session: bool) -> None:
        self._is_one_session = is_one_session

    def render(self, session: PinnedLog) -> Sequence[Iterable[bytes]]:
        if session.head.erased:
            return []
        # One item a line, unless an import would take one for a conversation.
        if self._is_one_session and not any(map(is_conversation, _listed(session))):
            return [map(json_line, _listed(session))]
        return [_on_one_line(session)]

    def count(self, session: PinnedLog) -> int:
        return session.head.count


class EventLines(ExportFormat):
    """The events of each log without their items, as JSON Lines or CSV."""

    what = "events"

    def __init__(self, *, as_csv: bool) -> None:
        self._as_csv = as_csv

    def render(self, session: PinnedLog) -> Sequence[Iterable[bytes]]:
        rows = _event_rows(session)
        return [(csv_line(row.values()) if self._as_csv else json_line(row) for row in rows)]

    def count(self, session: PinnedLog) -> int:
        return session.head.version

    def assemble(self, spooled: Spooled) -> Assembled:
        size, lines = super().assemble(spooled)
        header = csv_header(_COLUMNS) if self._as_csv else b""
        return Assembled(len(header) + size, chain([header], lines))


def _listed(session: PinnedLog) -> Iterator[Any]:
    return (item for _, item in session.contents(session.listed_ids()))


def _description(session: PinnedLog) -> dict[str, Any]:
    """Returns the id, subject and metadata that the session had at its pinned version."""
    if session.head.erased:
        return {}
    details = session.read(lambda log: log.details_at(session.head.described_version))
    return description(session.uid, details)


def _on_one_line(session: PinnedLog) -> Iterator[bytes]:
    yield json_line({**_description(session), "items": []}).removesuffix(b"]}\n")
    for index, item in enumerate(_listed(session)):
        yield (b", " if index else b"") + json_line(item)[:-1]
    yield b"]}\n"


def _event_rows(session: PinnedLog) -> Iterator[dict[str, Any]]:
    place = {"session_id": _description(session).get("session_id"), "uid": session.uid.hex()}
    for page in session.event_pages():
        for event in session.read(partial(read.public_events, stored=page)):
            yield place | msgspec.structs.asdict(event)
