"""Renders the answer to an access request: all about one subject, as JSON and as a page."""

import io
import json
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from hashlib import sha256
from itertools import chain
from typing import Any

from turnlog.errors import damaged
from turnlog.exports.choosing import Choice
from turnlog.exports.error_texts import LEFT_OUT, failed_calls, without_errors
from turnlog.exports.graph_state import channels
from turnlog.exports.pages import render_page
from turnlog.exports.pipeline import Assembled, ExportFormat, Spooled
from turnlog.format import items, kinds, times
from turnlog.format.events import StoredEvent
from turnlog.format.lines import json_line
from turnlog.items.display import is_internal, speaker_and_text
from turnlog.keys.spool import Spool
from turnlog.log.backend import Backend
from turnlog.log.holds import Holds
from turnlog.log.log import Log
from turnlog.log.notes import opened
from turnlog.log.pinned import PinnedLog
from turnlog.queries.audit import Question, whole_answer
from turnlog.results import Event, Problem
from turnlog.sessions import read
from turnlog.sessions.entries import provenance
from turnlog.sessions.removals import Removals

Record = dict[str, Any]

_DATA, _PAGE = 0, 1  # the parts of a session
_WITHHELD = {"withheld": "instructions or tool definitions"}
_ERRORS = "__error__"  # the channel to which LangGraph writes the exception of a node
_INTERNAL_KINDS = "setup", "hold", "release"
# Of an event's details, what is about the person. A key that a later kind adds is not shown.
_THEIR_DETAILS = {"metadata", "text", "agent", "model", "step", "name", "outcome", "to"}


class AccessArchive(ExportFormat):
    """A zip archive of `data.json` and `index.html`, which hold the same."""

    what, parts, quotes_admin_log = "subject", 2, True

    def __init__(self, backend: Backend, choice: Choice, subject: str, internal: bool) -> None:
        self._backend, self._choice = backend, choice
        self._subject, self._internal, self._time = subject, internal, datetime.now(UTC)
        self._withheld: set[bytes] = set()  # digests of the instructions that were left out
        self._failed_calls: set[str] = set()  # of the session that is being read
        self._item_count = 0  # of that session

    def render(self, session: PinnedLog) -> Sequence[Iterable[bytes]]:
        if not self._internal:
            self._failed_calls = session.read(failed_calls)
        section = render_page(
            "access_session.html",
            session=self._session(session),
            spoken=_spoken,
            title=_title,
            indented=partial(json.dumps, ensure_ascii=False, indent=2),
        )
        return [_json(self._session(session)), section]

    def count(self, session: PinnedLog) -> int:
        return self._item_count

    def assemble(self, spooled: Spooled) -> Assembled:
        top, is_empty = self._top(), not any(spooled.uids())

        def data() -> Iterator[bytes]:
            yield json_line({**top, "sessions": []}).removesuffix(b"]}\n")
            for index, pieces in enumerate(spooled.part(_DATA)):
                yield b",\n" if index else b"\n"
                yield from pieces
            yield b"\n]}"

        opening = render_page("access_top.html", **top, is_empty=is_empty, title=_title)
        page = chain(opening, chain.from_iterable(spooled.part(_PAGE)))
        archive = Spool(spooled.folder)
        with io.BufferedWriter(_ToSpool(archive)) as file, zipfile.ZipFile(file, "w") as zipped:
            for name, pieces in (("data.json", data()), ("index.html", page)):
                member = zipfile.ZipInfo(name)
                # The size only has to say whether the member needs ZIP64.
                member.compress_type, member.file_size = zipfile.ZIP_DEFLATED, spooled.size
                with zipped.open(member, "w") as written:
                    written.writelines(pieces)
        return Assembled(archive.size, archive)

    def _top(self) -> Record:
        """Returns all that the archive holds beside its sessions."""
        backend, subject = self._backend, self._subject
        top: Record = {
            "subject": subject,
            "exported": self._time,
            "includes_internal": self._internal,
            "unreadable_sessions": self._choice.left_out,
            "erased_sessions": [self._act(each) for each in self._choice.erased],
        }
        if self._internal:
            top["holds"] = backend.database.read(lambda tx: Holds(backend, tx).of_subject(subject))
        return top

    def _session(self, pinned: PinnedLog) -> Record:
        """Returns what the archive holds of a session. Its long lists are read as they are used."""

        def note_lost_reads(problem: Problem) -> None:
            self._choice.problems.add(bytes.fromhex(problem.uid or ""), damaged(problem.what))

        description = pinned.read(Log.description)
        question = Question(uid=pinned.uid, kind="view", until=times.from_datetime(self._time))
        return {
            "session_id": description["session_id"],
            "created": times.to_datetime(pinned.head.created),
            "metadata": description.get("metadata", {}),
            "items": self._items(pinned),
            "events": self._events(pinned),
            "reads": map(self._act, whole_answer(self._backend, question, note_lost_reads)),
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

        removals, self._item_count = Removals(), 0
        for found in pinned.in_batches(pinned.stored_ids(), batch):
            self._item_count += 1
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
        """Returns the item as the archive may show it.

        A summary in a system message is about the person, unless it only repeats such a message.
        """
        if self._internal:
            return item
        if not is_internal(item):
            shown = without_errors(item, self._failed_calls)
            return {"withheld": "the text of an error"} if shown is None else shown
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
        """Returns the name, if the archive may show it."""
        return name if self._internal or name in (self._subject, kinds.THE_SUBJECT) else None


class _ToSpool(io.RawIOBase):
    def __init__(self, spool: Spool) -> None:
        self._spool = spool

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._spool.append(bytes(data))
        return len(data)


def _spoken(item: Record) -> tuple[str, str]:
    return ("left out", item["withheld"]) if [*item] == ["withheld"] else speaker_and_text(item)


def _title(kind: str) -> str:
    return kinds.TITLES.get(kind, kind)


def _json(value: Any) -> Iterator[bytes]:
    """Yields a value as JSON, with an iterator as a list that is read a member at a time."""
    if isinstance(value, Iterator):
        yield b"["
        for index, each in enumerate(value):
            yield b",\n" if index else b"\n"
            yield from _json(each)
        yield b"\n]"
    elif isinstance(value, dict) and any(isinstance(each, Iterator) for each in value.values()):
        for index, (key, each) in enumerate(value.items()):
            yield f'{", " if index else "{"}"{key}": '.encode()
            yield from _json(each)
        yield b"}"
    else:
        yield json_line(value).rstrip(b"\n")
