"""Works out what an evidence page shows to people. Its templates hold the words and the HTML."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from turnlog.exports.pages import render_page
from turnlog.format import kinds, paging, times
from turnlog.format.bundle import NOT_RECORDED, REDACTED, RESTORED
from turnlog.format.checkpoints import Checkpoint, Verifier
from turnlog.format.events import StoredEvent, details_id
from turnlog.format.kept_actors import KeptActors
from turnlog.format.spans import Span, span_with
from turnlog.items.display import speaker_and_text
from turnlog.log.log import Details, Log
from turnlog.log.past import head_at
from turnlog.log.pinned import PinnedLog
from turnlog.results import Covered, Evidence
from turnlog.sessions.runs.inputs import parts_of

# These keys of the details are shown in words.
_IN_WORDS = {"actor", "reason", "copies", "calls", "output", "instructions", "text", "at", "call"}
_ITEM_LISTS = {"copies": "copy", "calls": "waiting call", "output": "output"}


class _PageAct(NamedTuple):
    put_in: str | None  # what is said of an item that it added
    version: int
    time: datetime
    actor: str | None


class _PageItem(NamedTuple):
    id: int
    speaker: str
    text: str
    origin: _PageAct | None  # unless it was simply added
    was_summary: bool  # in the session that this one is a fork of
    was_redacted: bool  # there too
    redactions: Sequence[_PageAct]


class _PageRequest(NamedTuple):
    """What a model saw, by reference. Each call in full would make the page grow quadratically."""

    setup: Sequence[tuple[str, int]]  # each with the version that holds it
    input: Sequence[Sequence[int]]  # its parts, as they are stored


class _PageChange(NamedTuple):
    act: _PageAct
    title: str
    reason: str | None
    redactions: Sequence[_PageAct]  # of its details
    replaced: Sequence[int]
    removed: Sequence[Span]
    added: Sequence[Span]
    seen: _PageRequest | None
    reply_to: int | None
    texts: Iterable[tuple[str, str, str]]  # each a speaker, a text and a note
    facts: Sequence[tuple[str, str]]
    gone: Iterable[_PageItem]  # those of its items that the conversation does not show


def top(evidence: Evidence, verifier_key: str) -> Iterator[bytes]:
    """Yields all that comes between the embedded bundle and the sessions."""
    checkpoint = Checkpoint.parse_exact(evidence.checkpoint)
    is_restored = checkpoint.origin != Verifier.parse(verifier_key).name
    witnesses = [
        (name, times.to_datetime(int.from_bytes(signature[4:12]) * 10**6))  # after the key's id
        for name, signature in checkpoint.note.signatures[1:]
    ]
    return render_page(
        "evidence_top.html",
        evidence=evidence,
        size=checkpoint.size,
        not_recorded=None if evidence.recorded else NOT_RECORDED.format(checkpoint.size),
        restored=RESTORED if is_restored else None,
        witnesses=witnesses,
        verifier_key=verifier_key,
    )


def section(covered: Covered, pinned: PinnedLog, tick: Callable[[int], None]) -> Iterator[bytes]:
    """Yields a session's conversation and changes. `tick` is told how many events were shown."""
    story = pinned.read(partial(_SessionStory, covered.version, pinned))
    yield from render_page(
        "evidence_session.html",
        covered=covered,
        is_erased=story.is_erased,
        redacted=REDACTED.format(story.redacted) if story.redacted else None,
        conversation=story.conversation(),
        changes=story.changes(tick),
    )


class _SessionStory:
    """Reads one session up to a version, a batch at a time."""

    def __init__(self, version: int, pinned: PinnedLog, log: Log) -> None:
        head = head_at(log, version)
        self._pinned, self._last, self.is_erased = pinned, version, log.head.erased
        self._list = [] if self.is_erased else log.spans(0, head.count, head)
        self._listed = sorted(self._list)
        self._redactions: dict[int, list[_PageAct]] = {}  # by the id of what they replaced
        for event in () if self.is_erased else log.events(until=head, kinds=["redact"]):
            for each in event.header.replaced:
                self._redactions.setdefault(each, []).append(_act(event, {}))
        [first] = log.details(log.events_at([1]))  # A fork's marks are in its first event.
        self._summaries = set(first.get("summaries", ()))
        self._inherited = set(first.get("redacted", ()))
        self.redacted = len(self._inherited.union(self._redactions))
        [erasure] = log.details(log.events_at([version])) if self.is_erased else [{}]
        self._erasure, self._kept = erasure, KeptActors(erasure.get("kept_actors", ()))

    def conversation(self) -> Iterator[_PageItem]:
        ids = (item_id for span in self._list for item_id in range(*span))
        for some in paging.batched(ids, paging.ROWS):
            origins = self._pinned.read(partial(_origins, some))
            for (item_id, item), origin in zip(self._pinned.contents(some), origins, strict=True):
                yield self._item(item_id, item, origin)

    def changes(self, tick: Callable[[int], None]) -> Iterator[_PageChange]:
        """Yields each event. The caller reads all of one's `gone` before it asks for the next."""
        for events in self._pinned.event_pages(until=self._last):
            contents = self._pinned.contents(
                each for event in events for each in self._shown_ids(event)
            )
            for event in events:
                ids = self._shown_ids(event)
                details = next(contents)[1] if ids and ids[0] < 0 else self._lasting(event.version)
                gone = islice(contents, sum(each >= 0 for each in ids))
                yield self._change(event, details, (self._item(*each, None) for each in gone))
            tick(len(events))

    def _shown_ids(self, event: StoredEvent) -> list[int]:
        """Returns the id of its details, and of its items that the conversation does not show."""
        if self.is_erased:
            return []
        stored = () if event.header.replaced else event.item_ids
        gone = [each for each in stored if not span_with(self._listed, each)]
        return [details_id(event.version)] * bool(event.header.details) + gone

    def _lasting(self, version: int) -> Details:
        """Returns what an erasure has left of an event's details."""
        return self._erasure if version == self._last else self._kept.details(version)

    def _change(
        self, event: StoredEvent, details: Details, gone: Iterable[_PageItem]
    ) -> _PageChange:
        kind, splice = event.header.kind, event.header.splice
        return _PageChange(
            act=_act(event, details),
            title=kinds.describe(kind, details, _removes(event)).title,
            reason=details.get("reason"),
            redactions=self._redactions.get(details_id(event.version), ()),
            replaced=event.header.replaced,
            removed=splice.removed if splice else (),
            added=splice.added if splice else (),
            seen=self._request(details) if kind == "call" and "input" in details else None,
            reply_to=details.get("call") if kind == "reply" else None,
            texts=_texts(details),
            facts=[
                (key, json.dumps(value, ensure_ascii=False))
                for key, value in kinds.shown(kind, details).items()
                if key not in _IN_WORDS
            ],
            gone=gone,
        )

    def _request(self, call: Details) -> _PageRequest:
        parts = self._pinned.read(partial(parts_of, details=call)) if "base" in call else None
        return _PageRequest([*call.get("setup", {}).items()], parts or call["input"])

    def _item(self, item_id: int, item: Any, origin: _PageAct | None) -> _PageItem:
        return _PageItem(
            item_id,
            *_spoken(item),
            origin,
            was_summary=item_id in self._summaries,
            was_redacted=item_id in self._inherited,
            redactions=self._redactions.get(item_id, ()),
        )


def _origins(ids: list[int], log: Log) -> list[_PageAct | None]:
    """Returns the change that put in each item, or None for one that was simply added."""
    events = log.origins(ids)
    distinct = {each.version: each for each in events}.values()
    changes = [each for each in distinct if not kinds.only_adds(each.header.kind, _removes(each))]
    acts = {act.version: act for act in map(_act, changes, log.details(changes))}
    return [acts.get(event.version) for event in events]


def _removes(event: StoredEvent) -> bool:
    return bool(event.header.splice and event.header.splice.removed)


def _act(event: StoredEvent, details: Details) -> _PageAct:
    time = times.to_datetime(event.header.time)
    kind = kinds.KINDS[kinds.shown_as(event.header.kind, _removes(event))]
    return _PageAct(kind.put_in, event.version, time, details.get("actor"))


def _texts(details: Details) -> Iterator[tuple[str, str, str]]:
    for key in ("instructions", "text"):
        if details.get(key):
            yield key, str(details[key]), ""
    for key, label in _ITEM_LISTS.items():
        for number, item in enumerate(details.get(key) or ()):
            yield *_spoken(item), f"{label} {number}"


def _spoken(item: Any) -> tuple[str, str]:
    return speaker_and_text(item) if isinstance(item, dict) else ("item", str(item))
