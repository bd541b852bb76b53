"""Exports items, and the audit trail. All that it writes is safe to show on a terminal."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from typing import IO, Any, TypeVar

import msgspec

from turnlog.errors import ConflictError
from turnlog.format import items
from turnlog.format.events import ADMIN_UID
from turnlog.imports.shapes import is_conversation
from turnlog.items.text import printable
from turnlog.log.admin import admin_log, inspect_unless_quarantined
from turnlog.log.backend import Backend
from turnlog.log.log import EVENTS_AT_ONCE, Log, batches
from turnlog.log.open import find_log, inspect_uid
from turnlog.queries.listing import all_uids
from turnlog.results import AuditEvent, Event, Exported, Progress
from turnlog.sessions import read
from turnlog.storage.transaction import Transaction

T = TypeVar("T")

_COLUMNS = ["session_id", "uid", *Event.__struct_fields__]
AUDIT_COLUMNS = [
    *("time", "kind", "actor", "session_id", "subject", "reason", "details", "added", "removed"),
    *("uid", "admin", "version", "hash"),
]
_ITEMS_AT_ONCE = 1000


def export_items(
    backend: Backend, file: IO[bytes], only: bytes, progress: Progress | None
) -> Exported:
    tally = _Tally(backend, progress)
    for uid in [only] if only else all_uids(backend):
        if listed := tally.read(uid, lambda log: None if log.head.erased else _PinnedList(log)):
            # One item a line, unless one would be taken for a conversation.
            if only and not any(is_conversation(items.decode(item)) for item in listed):
                file.writelines(json_line(items.decode(item)) for item in listed)
            else:
                file.writelines(_on_one_line(listed))
            tally.count(listed.head.count)
    return tally.result()


class _PinnedList:
    """A session's items at one version. Each batch is a read of its own, so none lasts long."""

    def __init__(self, log: Log) -> None:
        self._backend, self._uid = log.backend, log.uid
        self.head, self.description = log.head, log.description()
        self._first = self._batch(log, 0)

    def __iter__(self) -> Iterator[bytes]:
        yield from self._first
        done = len(self._first)
        while done < self.head.count:
            batch = self._backend.database.read(partial(self._later_batch, done))
            yield from batch
            done += len(batch)
            del batch  # before the next one is read

    def _later_batch(self, start: int, transaction: Transaction) -> list[bytes]:
        log = inspect_uid(self._backend, transaction, self._uid)
        if log.head.erased or log.head.redactions != self.head.redactions:
            what = "erased" if log.head.erased else "redacted"
        elif not read.descends_from(log, self.head):
            what = "put back to an earlier state"
        else:
            return self._batch(log, start)
        raise ConflictError(
            f"The session with uid {self._uid.hex()} was {what} while it was being exported, so "
            "nothing was exported. Export again."
        )

    def _batch(self, log: Log, start: int) -> list[bytes]:
        ids = log.ids(start, start + _ITEMS_AT_ONCE, self.head)
        return log.contents(next(batches(log.transaction, log.uid, ids), []), keep=False)


def _on_one_line(listed: _PinnedList) -> Iterator[bytes]:
    """What `json_line` gives for the whole conversation, in pieces."""
    yield json_line({**listed.description, "items": []}).removesuffix(b"]}\n")
    for index, item in enumerate(listed):
        yield (b", " if index else b"") + json_line(items.decode(item))[:-1]
    yield b"]}\n"


def export_events(
    backend: Backend, file: IO[bytes], only: bytes, as_csv: bool, progress: Progress | None
) -> Exported:
    def page(after: int, log: Log) -> list[dict[str, Any]]:
        place = {"session_id": log.description().get("session_id"), "uid": log.uid.hex()}
        return [place | msgspec.structs.asdict(e) for e in read.events(log, after, EVENTS_AT_ONCE)]

    if as_csv:
        file.write(csv_header(_COLUMNS))
    tally = _Tally(backend, progress)
    for uid in [only] if only else _with_admin_log(backend):
        done = 0
        while rows := tally.read(uid, partial(page, done)):
            file.writelines(csv_line(row.values()) if as_csv else json_line(row) for row in rows)
            done += len(rows)
        tally.count(done, is_session=uid != ADMIN_UID and done > 0)
    return tally.result()


def json_line(value: Any) -> bytes:
    """ASCII only, so that no control character gets through."""
    return _encode_json(value).replace("\x7f", "\\u007f").encode() + b"\n"


def _plain(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    return value.isoformat()


_encode_json = json.JSONEncoder(default=_plain).encode


def csv_header(columns: list[str]) -> bytes:
    return b"\xef\xbb\xbf" + csv_line(columns)  # Excel needs the mark to read UTF-8.


def csv_line(values: Any) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerow(map(_cell, values))
    return text.getvalue().encode()


def audit_csv_line(event: AuditEvent) -> bytes:
    return csv_line(getattr(event, column) for column in AUDIT_COLUMNS)


def _cell(value: Any) -> str:
    if isinstance(value, dict | datetime):
        value = json_line(value).decode().strip('"\n')
    text = printable("" if value is None else str(value))
    # A spreadsheet would run these as formulas. Some split cells at semicolons too.
    return re.sub(r"""(^|;)(?=[\s"]*[=+\-@＝＋－＠])""", r"\1'", text)  # noqa: RUF001


class _Tally:
    def __init__(self, backend: Backend, progress: Progress | None) -> None:
        self._backend = backend
        self._progress = progress
        self._sessions = self._records = 0
        self._quarantined: list[str] = []

    def read(self, uid: bytes, job: Callable[[Log], T]) -> T | None:
        def attempt(transaction: Transaction) -> tuple[bool, T | None]:
            log = inspect_unless_quarantined(self._backend, transaction, uid)
            return log is None, None if log is None else job(log)

        quarantined, result = self._backend.database.read(attempt)
        if quarantined:
            self._quarantined.append(uid.hex())
        return result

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
    uid = backend.database.read(lambda tx: find_log(backend, tx, ref, erased_too=erased_too).uid)
    if not uid:
        raise ValueError("No session has this id.")
    return uid


def _with_admin_log(backend: Backend) -> Iterator[bytes]:
    yield from all_uids(backend)
    if backend.database.read(lambda transaction: admin_log(backend, transaction).row):
        yield ADMIN_UID
