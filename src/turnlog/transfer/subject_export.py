"""Answers an access request: all that is held about one subject, as JSON and as a page."""

import zipfile
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from functools import partial
from hashlib import sha256
from typing import IO, Any, TypeVar

from turnlog.audit.removals import Removals
from turnlog.audit.trail import Question, whole_answer
from turnlog.compliance.erasures import erasures
from turnlog.errors import ConflictError
from turnlog.families.display import speaker_and_text
from turnlog.families.langchain import role_of
from turnlog.format import items, kinds, times
from turnlog.log import read
from turnlog.log.access import record_export
from turnlog.log.admin import inspect_unless_quarantined
from turnlog.log.backend import Backend
from turnlog.log.entries import provenance
from turnlog.log.find import inspect_uid
from turnlog.log.holds import Holds
from turnlog.log.listing import all_uids
from turnlog.log.log import Log, batches
from turnlog.log.notes import opened
from turnlog.log.write import Terms
from turnlog.results import Event, Exported, Progress
from turnlog.storage.transaction import Transaction
from turnlog.transfer.exporting import json_line
from turnlog.transfer.graph_state import channels
from turnlog.transfer.subject_page import page

T = TypeVar("T")
Record = dict[str, Any]

_AT_ONCE = 200
_WITHHELD = {"withheld": "instructions or tool definitions"}
_INTERNAL_KINDS = "setup", "hold", "release"
# Of an event's details, what is about the person. A key that a later kind adds is not shown.
_THEIR_DETAILS = {
    "metadata",
    "text",
    "error",
    "agent",
    "model",
    "step",
    "name",
    "outcome",
    "to",
}


def export_subject(
    backend: Backend,
    terms: Terms,
    subject: str,
    file: IO[bytes],
    internal: bool,
    progress: Progress | None,
) -> Exported:
    archive = _Archive(backend, subject, internal, progress)
    for uid in (*archive.uids, *(bytes.fromhex(each.uid) for each in archive.erased)):
        record_export(backend, terms, uid, {"what": "subject"})
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as zipped:
        # It is read twice, as a zip file takes one member at a time.
        for name, render in (("data.json", _json), ("index.html", page)):
            archive.records = 0
            with zipped.open(name, "w", force_zip64=True) as member:
                member.writelines(text.encode(errors="replace") for text in render(archive.tree()))
    return Exported(
        sessions=len(archive.uids), records=archive.records, quarantined=archive.quarantined
    )


class _Archive:
    """What is long in `tree` is an iterator, which reads a batch at a time."""

    def __init__(
        self, backend: Backend, subject: str, internal: bool, progress: Progress | None
    ) -> None:
        self._backend, self._subject, self._internal = backend, subject, internal
        self._progress, self._visits, self._time = progress, 0, datetime.now(UTC)
        self.erased = erasures(backend, subject, None).erased
        self.quarantined: list[str] = []
        self.records = 0
        self._withheld: set[bytes] = set()
        begun = {}
        for uid in all_uids(backend, subject):
            if (created := backend.database.read(partial(self._created, uid))) is None:
                self.quarantined.append(uid.hex())
            else:
                begun[uid] = created
        self.uids = sorted(begun, key=begun.__getitem__)

    def tree(self) -> Record:
        return {
            "subject": self._subject,
            "exported": self._time,
            "includes_internal": self._internal,
            "unreadable_sessions": len(self.quarantined),
            "erased_sessions": [self._act(each) for each in self.erased],
            **({"holds": self._backend.database.read(self._holds)} if self._internal else {}),
            "sessions": map(self._session, self.uids),
        }

    def _holds(self, transaction: Transaction) -> list[str]:
        return Holds(self._backend, transaction).of_subject(self._subject)

    def _created(self, uid: bytes, transaction: Transaction) -> int | None:
        log = inspect_unless_quarantined(self._backend, transaction, uid)
        return self._theirs(log).head.created if log else None

    def _theirs(self, log: Log) -> Log:
        if log.description().get("subject") != self._subject:
            raise ConflictError(
                f"The session with uid {log.uid.hex()} was erased or changed its subject during "
                "the export. Discard the export and make it again."
            )
        return log

    def _read(self, uid: bytes, job: Callable[[Log], T]) -> T:
        backend = self._backend
        return backend.database.read(lambda tx: job(self._theirs(inspect_uid(backend, tx, uid))))

    def _session(self, uid: bytes) -> Record:
        head, description = self._read(uid, lambda log: (log.head, log.description()))
        self._visits += 1
        if self._progress:
            self._progress(self._visits // 2, len(self.uids))
        reads = whole_answer(
            self._backend, Question(uid=uid, kind="view", until=times.from_datetime(self._time))
        )
        return {
            "session_id": description["session_id"],
            "created": times.to_datetime(head.created),
            "metadata": description.get("metadata", {}),
            "items": self._items(uid, head.next_id),
            "events": self._events(uid, head.version),
            "reads": map(self._act, reads) if self._backend.database.format > 1 else [],
        }

    def _items(self, uid: bytes, stop: int) -> Iterator[Record]:
        def batch(start: int, log: Log) -> tuple[list[Record], int]:
            run = next(batches(log.transaction, uid, range(start, min(start + _AT_ONCE, stop))))
            ids = sorted({*run} - log.replacement_ids())
            stored = map(items.decode, log.contents(ids, keep=False))
            removed_by = removals.of(log, ids)
            found = [
                {
                    "id": each,
                    "time": facts["original_time"] or facts["time"],
                    "actor": facts["original_actor"] or facts["actor"],
                    "summary": facts["summary"],
                    "redacted": facts["redacted"],
                    "removed_by": self._act(removed_by[each]) if each in removed_by else None,
                    "item": self._item(item, facts["summary"]),
                }
                for each, item, facts in zip(ids, stored, provenance(log, ids), strict=True)
            ]
            return found, run[-1] + 1

        removals, start = Removals(), 0
        while start < stop:
            found, start = self._read(uid, partial(batch, start))
            self.records += len(found)
            yield from found

    def _events(self, uid: bytes, last: int) -> Iterator[Record]:
        def batch(first: int, log: Log) -> list[tuple[Event, Record]]:
            stored = list(log.events(first, min(first + _AT_ONCE - 1, last)))
            pairs = zip(stored, opened(log, stored), strict=True)
            return [(read.public_event(event, details), details) for event, details in pairs]

        for first in range(1, last + 1, _AT_ONCE):
            for event, stored in self._read(uid, partial(batch, first)):
                if self._internal or event.kind not in _INTERNAL_KINDS:
                    yield self._act(event) | {"details": self._details(event, stored)}

    def _details(self, event: Event, stored: Record) -> Record:
        lists = kinds.KINDS[event.kind].items
        state = channels(stored) if event.kind in kinds.KEYED_KINDS else []
        named = {"channels": state} if state else {}
        if event.kind in kinds.KEYED_KINDS and not self._internal:
            return named
        return named | {
            key: list(map(self._item, value)) if key in lists else value
            for key, value in event.details.items()
            # These two would name someone else, or another's session.
            if key not in ("subject", "origin")
            and (self._internal or key in _THEIR_DETAILS or key in lists)
        }

    def _item(self, item: Record, is_summary: bool = False) -> Record:
        """A summary in a system message is about them, unless it only repeats such a message."""
        is_internal = role_of(item) in ("system", "developer") or item.get("type") in (
            "mcp_list_tools",
            "tool_search_output",
            "additional_tools",
        )
        if self._internal or not is_internal:
            return item
        digest = sha256(repr(speaker_and_text(item)).encode()).digest()
        if is_summary and digest not in self._withheld:
            return item
        self._withheld.add(digest)
        return _WITHHELD

    def _act(self, act: Any) -> Record:
        is_their_own = act.actor in (self._subject, kinds.THE_SUBJECT)
        return {
            "kind": getattr(act, "kind", "erase"),
            "time": act.time,
            "actor": act.actor,
            "reason": act.reason if self._internal or is_their_own else None,
        }


def _json(value: Any) -> Iterable[str]:
    if isinstance(value, Iterator):
        yield "["
        for index, each in enumerate(value):
            yield ",\n" if index else "\n"
            yield from _json(each)
        yield "\n]"
    elif isinstance(value, dict) and any(isinstance(each, Iterator) for each in value.values()):
        for index, (key, each) in enumerate(value.items()):
            yield f'{", " if index else "{"}"{key}": '
            yield from _json(each)
        yield "}"
    else:
        yield json_line(value).decode().rstrip("\n")
