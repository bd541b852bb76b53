"""Exports items, and the audit trail. All that it writes is safe to show on a terminal."""

from collections.abc import Iterable, Iterator
from functools import partial
from operator import attrgetter
from typing import IO, Any, TypeVar

import msgspec

from turnlog.errors import TamperError
from turnlog.format.events import ADMIN_UID
from turnlog.format.lines import csv_header, csv_line, json_line
from turnlog.imports.shapes import is_conversation
from turnlog.log.backend import Backend
from turnlog.log.log import Details
from turnlog.log.open import open_admin_log, open_by_id, read_by_uid
from turnlog.log.pinned import PinnedLog
from turnlog.log.scan import Selection, scan, selected_uids, stop_at_damage
from turnlog.results import Event, Exported, Progress
from turnlog.sessions import read

T = TypeVar("T")

_COLUMNS = ["session_id", "uid", *Event.__struct_fields__]


def export_items(
    backend: Backend, file: IO[bytes], only: bytes, progress: Progress | None
) -> Exported:
    tally = _Tally(backend, progress)
    for pinned, description in tally.sessions([only] if only else None):
        if pinned.head.erased:
            continue
        # One item a line, unless one would be taken for a conversation.
        if only and not any(map(is_conversation, _listed(pinned))):
            file.writelines(map(json_line, _listed(pinned)))
        else:
            file.write(json_line({**description, "items": []}).removesuffix(b"]}\n"))
            for index, item in enumerate(_listed(pinned)):
                file.write((b", " if index else b"") + json_line(item)[:-1])
            file.write(b"]}\n")
        tally.count(pinned.head.count)
    return tally.result()


def _listed(pinned: PinnedLog) -> Iterator[Any]:
    return (item for _, item in pinned.contents(pinned.listed_ids()))


def export_events(
    backend: Backend, file: IO[bytes], only: bytes, as_csv: bool, progress: Progress | None
) -> Exported:
    if as_csv:
        file.write(csv_header(_COLUMNS))
    tally = _Tally(backend, progress)
    for pinned, description in tally.sessions([only] if only else _with_admin_log(backend)):
        place = {"session_id": description.get("session_id"), "uid": pinned.uid.hex()}
        for page in pinned.event_pages():
            for event in pinned.read(partial(read.public_events, stored=page)):
                row = place | msgspec.structs.asdict(event)
                file.write(csv_line(row.values()) if as_csv else json_line(row))
        tally.count(pinned.head.version, is_session=pinned.uid != ADMIN_UID)
    return tally.result()


class _Tally:
    def __init__(self, backend: Backend, progress: Progress | None) -> None:
        self._backend = backend
        self._progress = progress
        self._sessions = self._records = 0
        self._quarantined: list[str] = []

    def sessions(self, uids: Iterable[bytes] | None) -> Iterator[tuple[PinnedLog, Details]]:
        """Yields each session with its description, and pins it only when its turn comes."""
        for uid in scan(self._backend, Selection(uids=uids), attrgetter("uid"), self._leave_out):
            yield read_by_uid(self._backend, uid, lambda log: (PinnedLog(log), log.description()))

    def _leave_out(self, uid: bytes, error: TamperError) -> None:
        stop_at_damage(uid, error)
        self._quarantined.append(uid.hex())

    def count(self, records: int, *, is_session: bool = True) -> None:
        self._sessions += is_session
        self._records += records
        if self._progress:
            self._progress(self._sessions, None)

    def result(self) -> Exported:
        return Exported(
            sessions=self._sessions, records=self._records, quarantined=self._quarantined
        )


def uid_of(backend: Backend, session_id: str, *, erased_too: bool) -> bytes:
    ref = backend.ref(session_id)
    uid = backend.database.read(lambda tx: open_by_id(backend, tx, ref, erased_too=erased_too).uid)
    if not uid:
        raise ValueError("No session has this id.")
    return uid


def _with_admin_log(backend: Backend) -> Iterator[bytes]:
    yield from selected_uids(backend, Selection())
    if backend.database.read(lambda transaction: open_admin_log(backend, transaction).row):
        yield ADMIN_UID
