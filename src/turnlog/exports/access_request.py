"""Answers an access request: all that is held about one subject, as JSON and as a page."""

import zipfile
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from functools import partial
from hashlib import sha256
from itertools import chain
from typing import Any, TypeVar

from turnlog.errors import ConflictError, QuarantinedError, TamperError, damaged
from turnlog.exports import subject_page
from turnlog.exports.error_texts import LEFT_OUT, failed_calls, without_errors
from turnlog.exports.graph_state import channels
from turnlog.exports.pipeline import Outbox
from turnlog.format import items, kinds, times
from turnlog.format.events import StoredEvent
from turnlog.format.head import Head
from turnlog.format.lines import json_line
from turnlog.items.display import speaker_and_text
from turnlog.items.langchain import role_of
from turnlog.keys.spool import Spool
from turnlog.log.access import record_exports
from turnlog.log.append import Terms
from turnlog.log.backend import Backend
from turnlog.log.holds import Holds
from turnlog.log.log import Log
from turnlog.log.notes import opened
from turnlog.log.pinned import PinnedLog, pin
from turnlog.log.scan import Problems, Selection, scan
from turnlog.queries.audit import Question, whole_answer
from turnlog.queries.erasures import erasures
from turnlog.results import Event, Exported, Problem, Progress
from turnlog.sessions import read
from turnlog.sessions.entries import provenance
from turnlog.sessions.removals import Removals
from turnlog.storage import queries
from turnlog.storage.transaction import Transaction

T = TypeVar("T")
Record = dict[str, Any]

_WITHHELD = {"withheld": "instructions or tool definitions"}
_ERRORS = "__error__"  # the channel to which LangGraph writes the exception of a node
_INTERNAL_KINDS = "setup", "hold", "release"
# Of an event's details, what is about the person. A key that a later kind adds is not shown.
_THEIR_DETAILS = {
    "metadata",
    "text",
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
    outbox: Outbox,
    internal: bool,
    progress: Progress | None,
    problems: Problems,
) -> Exported:
    archive = _Archive(backend, subject, internal, problems)
    data, sections = outbox.spool(), outbox.spool()
    exported: list[bytes] = []
    records = 0
    for done, uid in enumerate(archive.uids):
        if progress:
            progress(done, len(archive.uids))
        try:
            its_data, its_section, count = archive.rendered(uid, outbox)
        except TamperError as error:
            archive.leave_out(uid, error)
            continue
        data.extend(chain([b",\n" if exported else b"\n"], its_data))
        sections.extend(its_section)
        exported.append(uid)
        records += count
    if progress and archive.uids:
        progress(len(archive.uids), len(archive.uids))
    top = archive.top()
    start = json_line({**top, "sessions": []}).removesuffix(b"]}\n")
    members = {
        "data.json": (start, data, b"\n]}"),
        "index.html": (b"".join(_encoded(subject_page.top(top, not exported))), sections, b""),
    }
    uids = [*exported, *(bytes.fromhex(each.uid) for each in archive.erased)]

    def record() -> None:
        for uid in exported:
            archive.check_unchanged(uid)
        record_exports(backend, terms, uids, {"what": "subject"})

    with outbox.held_back(record) as draft, zipfile.ZipFile(draft, "w") as zipped:
        for name, (before, middle, after) in members.items():
            member = zipfile.ZipInfo(name)
            member.compress_type, member.file_size = zipfile.ZIP_DEFLATED, len(before) + middle.size
            with zipped.open(member, "w") as opened:
                opened.writelines(chain([before], middle, [after]))
    return Exported(sessions=len(exported), records=records, quarantined=archive.quarantined)


class _Archive:
    """What the archive holds. The long lists of a session are iterators, which read in batches."""

    def __init__(self, backend: Backend, subject: str, internal: bool, problems: Problems) -> None:
        self._backend, self._subject, self._internal = backend, subject, internal
        self._problems, self._time = problems, datetime.now(UTC)
        self.erased = erasures(backend, subject, None, self._note_damaged_erasure).erased
        self.quarantined = problems.quarantined
        self._damaged = self._records = 0
        self._withheld: set[bytes] = set()
        self._failed_calls: set[str] = set()  # of the session that is being read
        self._pinned: dict[bytes, PinnedLog] = {}
        begun = scan(backend, Selection(subject), self._created, self.leave_out)
        self.uids = [uid for _, uid in sorted(begun)]

    def top(self) -> Record:
        """All but the sessions."""
        return {
            "subject": self._subject,
            "exported": self._time,
            "includes_internal": self._internal,
            "unreadable_sessions": len(self.quarantined) + self._damaged,
            "erased_sessions": [self._act(each) for each in self.erased],
            **({"holds": self._backend.database.read(self._holds)} if self._internal else {}),
        }

    def rendered(self, uid: bytes, outbox: Outbox) -> tuple[Spool, Spool, int]:
        """A session as JSON and as a section of the page, and the number of its items."""
        data, section = outbox.spool(), outbox.spool()
        self._pinned[uid] = pin(self._backend, uid)  # Both forms end at the same version.
        if not self._internal:
            self._failed_calls = self._read(uid, failed_calls)
        for spool, render in ((data, _json), (section, subject_page.section)):
            self._records = 0
            spool.extend(_encoded(render(self._session(uid, self._pinned[uid].head))))
        return data, section, self._records

    def check_unchanged(self, uid: bytes) -> None:
        """Raises ConflictError if the archive may hold text that has been destroyed since."""
        self._read(uid, lambda log: None)

    def leave_out(self, uid: bytes, error: TamperError) -> None:
        self._damaged += not isinstance(error, QuarantinedError)
        self._problems.add(uid, error)

    def _note_damaged_erasure(self, uid: bytes, _: TamperError) -> None:
        what = "it has no key and cannot be read, so nothing shows whether it was this subject's"
        self._problems.add(uid, damaged(what, uid))

    def _note_lost_reads(self, problem: Problem) -> None:
        self._problems.add(bytes.fromhex(problem.uid or ""), damaged(problem.what))

    def _holds(self, transaction: Transaction) -> list[str]:
        return Holds(self._backend, transaction).of_subject(self._subject)

    def _created(self, log: Log) -> tuple[int, bytes]:
        return self._theirs(log).head.created, log.uid

    def _theirs(self, log: Log) -> Log:
        if log.description().get("subject") == self._subject:
            return log
        filed = log.rows(queries.OF_SUBJECT, subject=log.keyring.subject_lookup(self._subject))
        if any(uid == log.uid for uid, _ in filed):
            raise damaged("it is filed under another subject", log.uid)
        raise _changed(log.uid, "was erased or changed its subject")

    def _read(self, uid: bytes, job: Callable[[Log], T]) -> T:
        return self._pinned[uid].read(lambda log: job(self._theirs(log)))

    def _session(self, uid: bytes, head: Head) -> Record:
        description = self._read(uid, lambda log: log.description())
        question = Question(uid=uid, kind="view", until=times.from_datetime(self._time))
        reads = whole_answer(self._backend, question, self._note_lost_reads)
        return {
            "session_id": description["session_id"],
            "created": times.to_datetime(head.created),
            "metadata": description.get("metadata", {}),
            "items": self._items(self._pinned[uid]),
            "events": self._events(self._pinned[uid]),
            "reads": map(self._act, reads),
        }

    def _items(self, pinned: PinnedLog) -> Iterator[Record]:
        def batch(log: Log, ids: list[int]) -> list[Record]:
            stored = map(items.decode, log.contents(ids, keep=False))
            removed_by = removals.of(log, ids)
            return [
                {
                    "id": each,
                    "time": facts["original_time"] or facts["time"],
                    "actor": self._actor(facts["original_actor"] or facts["actor"]),
                    "summary": facts["summary"],
                    "redacted": facts["redacted"],
                    "removed_by": self._act(removed_by[each]) if each in removed_by else None,
                    "item": self._item(item, facts["summary"]),
                }
                for each, item, facts in zip(ids, stored, provenance(log, ids), strict=True)
            ]

        removals = Removals()
        for found in pinned.in_batches(pinned.stored_ids(), batch):
            self._records += 1
            yield found

    def _events(self, pinned: PinnedLog) -> Iterator[Record]:
        def batch(stored: list[StoredEvent], log: Log) -> list[tuple[Event, Record]]:
            pairs = zip(stored, opened(log, stored), strict=True)
            return [(read.public_event(event, details), details) for event, details in pairs]

        for page in pinned.event_pages():
            for event, stored in pinned.read(partial(batch, page)):
                if self._internal or event.kind not in _INTERNAL_KINDS:
                    yield self._act(event) | {"details": self._details(event, stored)}

    def _details(self, event: Event, stored: Record) -> Record:
        lists = kinds.KINDS[event.kind].items
        state = channels(stored) if event.kind in kinds.KEYED_KINDS else []
        if not self._internal:
            state = [
                each | {"value": LEFT_OUT} if each["channel"] == _ERRORS else each for each in state
            ]
        named = {"channels": state} if state else {}
        if event.kind in kinds.KEYED_KINDS and not self._internal:
            return named
        is_an_error = event.details.get("step") == "tool_error"
        theirs = _THEIR_DETAILS - {"text"} if is_an_error else _THEIR_DETAILS
        return named | {
            key: list(map(self._item, value)) if key in lists else value
            for key, value in event.details.items()
            # These two would name someone else, or another's session.
            if key not in ("subject", "origin")
            and (self._internal or key in theirs or key in lists)
        }

    def _item(self, item: Record, is_summary: bool = False) -> Record:
        """A summary in a system message is about them, unless it only repeats such a message."""
        is_internal = role_of(item) in ("system", "developer") or item.get("type") in (
            "mcp_list_tools",
            "tool_search_output",
            "additional_tools",
        )
        if self._internal:
            return item
        if not is_internal:
            shown: Record = without_errors(item, self._failed_calls)
            return shown
        digest = sha256(repr(speaker_and_text(item)).encode()).digest()
        if is_summary and digest not in self._withheld:
            return item
        self._withheld.add(digest)
        return _WITHHELD

    def _act(self, act: Any) -> Record:
        actor = self._actor(act.actor)
        return {
            "kind": getattr(act, "kind", "erase"),
            "time": act.time,
            "actor": actor,
            "reason": act.reason if self._internal or actor is not None else None,
        }

    def _actor(self, name: str | None) -> str | None:
        """The name, if the archive may show it."""
        return name if self._internal or name in (self._subject, kinds.THE_SUBJECT) else None


def _changed(uid: bytes, how: str) -> ConflictError:
    return ConflictError(
        f"The session with uid {uid.hex()} {how} during the export, so nothing was exported. "
        "Export again."
    )


def _encoded(texts: Iterable[str]) -> Iterator[bytes]:
    return (text.encode(errors="replace") for text in texts)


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
