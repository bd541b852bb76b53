"""The part of an evidence page that people read. It loads nothing, and runs nothing."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from html import escape
from itertools import islice
from typing import Any

from turnlog.exports.pages import as_name, as_time
from turnlog.format import kinds, paging, times
from turnlog.format.bundle import REDACTED, RESTORED
from turnlog.format.checkpoints import Checkpoint, Verifier
from turnlog.format.events import StoredEvent, details_id
from turnlog.format.kept_actors import KeptActors
from turnlog.format.kinds import TITLES
from turnlog.format.spans import Span, span_with
from turnlog.items.display import speaker_and_text
from turnlog.log.log import Details, Log
from turnlog.log.past import head_at
from turnlog.log.pinned import PinnedLog
from turnlog.results import Covered, Evidence

_TOP = """<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Evidence from Turnlog</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; max-width: 48rem; margin: 2rem auto; padding: 0 1rem }
* { overflow-wrap: anywhere }
h2 { border-top: 2px solid; padding-top: 1rem; margin-top: 3rem }
h2, h3, h4, .note { break-after: avoid }
h4 { margin: 1.25rem 0 0 }
p { margin: .4rem 0 }
.warning { border: 2px solid; padding: .25rem 1rem }
.note { color: #444; font-size: .875em; font-weight: normal }
.item { border-left: 3px solid #999; padding-left: .75rem; margin: .75rem 0 }
.item p { margin: 0 }
.mark { border: 1px solid; padding: 0 .4rem; background: #fff3d1; font-size: .875em }
.text, pre { white-space: pre-wrap; overflow: hidden }
pre { font-size: .8em; border: 1px solid #999; padding: .5rem }
@media print {
  body { font-size: 11pt; max-width: none; margin: 0 }
  h2.session { break-before: page; border: 0; margin-top: 0 }
  a { color: inherit; text-decoration: none }
}
</style>
<h1>Evidence from Turnlog</h1>
<div class="warning">
<p><b>Only the bundle that is embedded in this file is proved. What you read here is not:</b>
anyone can edit a page, and a printout has no bundle.</p>
<p>For a view that can be trusted, open this file in Turnlog's verifier, which is the page
<code>verifier/index.html</code> of its JavaScript package. It shows the conversation from the bytes
that it has checked. Get the verifier and the store's verifier key from a source that you trust, and
not from this file. The command <code>turnlog verify --bundle FILE --verifier-key KEY</code> checks
the bundle too.</p>
</div>
"""
# These keys of the details are shown in words.
_IN_WORDS = {"actor", "reason", "copies", "calls", "output", "instructions", "text", "at", "call"}
_PUT_IN = {
    "edit": "Put in by an edit",
    "compact": "Put in by a summary",
    "fork": "Copied from another conversation",
}
_SETUPS = "instructions", "tools", "settings"
_WHOSE_WORDING = "Its wording may be the operator's."


def opening(evidence: Evidence, verifier_key: str) -> Iterator[str]:
    checkpoint = Checkpoint.parse_exact(evidence.checkpoint)
    yield _TOP
    if checkpoint.origin != Verifier.parse(verifier_key).name:
        yield f'<p class="mark">{RESTORED}</p>\n'
    yield "<h2>What is in this file</h2>\n<ul>\n"
    for each in evidence.covers:
        yield f'<li><a href="#s{each.uid}">{_title(each)}</a>, up to version {each.version}</li>\n'
    yield (
        "</ul>\n<h2>What the bundle proves</h2>\n"
        "<p><b>Nothing was altered.</b> Each change is tied to the one before it, and the store "
        f"signed a checkpoint of its first {checkpoint.size:,} events, which include these. If a "
        "word in the bundle is changed, or a change is removed or moved, the check fails. Text "
        "can be missing only where a recorded redaction or erasure destroyed it. A redaction puts "
        "the operator's wording in its place, and each such place is marked below.</p>\n"
    )
    yield (
        "<p><b>Nothing was cut off.</b> The checkpoint's last event is the store's statement of "
        f"where each of these sessions ended at the export, at {as_time(evidence.exported_at)}. "
        "They may have gone on since, and the store may hold other sessions.</p>\n"
        if evidence.exported_at
        else "<p><b>It does not prove that nothing was cut off.</b> The store could not record "
        "where these sessions ended, or when they were exported, so they may have had later "
        "events.</p>\n"
    )
    yield (
        "<p><b>Times and names are the store's own word.</b> The bundle proves that they were "
        "recorded, and not that they are true. Whoever holds the store's keys could also write a "
        "new history. A checkpoint that you kept from earlier would show that.</p>\n"
    )
    yield from _attestations(checkpoint, evidence.timestamps)
    yield (
        "<p>The checkpoint:</p>\n"
        f"<pre>{escape(evidence.checkpoint)}</pre>\n"
        "<p>The verifier key that this file claims, to compare with yours:</p>\n"
        f"<pre>{escape(verifier_key)}</pre>\n"
    )


def _attestations(checkpoint: Checkpoint, timestamps: int) -> Iterator[str]:
    cosignatures = checkpoint.note.signatures[1:]
    if not cosignatures and not timestamps:
        yield "<p><b>Nobody outside the store has signed the checkpoint.</b></p>\n"
        return
    yield (
        "<p><b>Others have signed the checkpoint.</b> According to them, all of this existed by "
        "the time that they signed. To check that, give the verifier their keys, which you get "
        "from them.</p>\n<ul>\n"
    )
    for name, signature in cosignatures:
        time = times.to_datetime(int.from_bytes(signature[4:12]) * 10**6)  # after the key's id
        yield f"<li>The witness {as_name(name)}, at {as_time(time)}</li>\n"
    if timestamps:
        yield (
            "<li>A timestamp authority. Given its certificate, <code>turnlog verify</code> checks "
            "its timestamp and prints the time.</li>\n"
        )
    yield "</ul>\n"


def session(covered: Covered, pinned: PinnedLog, tick: Callable[[int], None]) -> Iterator[str]:
    page = pinned.read(partial(_Session, covered, pinned))
    yield f'<h2 class="session" id="s{covered.uid}">{_title(covered)}</h2>\n'
    yield f'<p class="note">Its uid is {covered.uid}.</p>\n'
    if page.redacted:
        yield f'<p class="mark">{REDACTED.format(page.redacted)}</p>\n'
    yield f"<h3>The conversation at version {covered.version}</h3>\n"
    yield from page.conversation()
    yield "<h3>Every change</h3>\n"
    for events in pinned.event_pages(until=covered.version):
        yield from page.changes(events)
        tick(len(events))


class _Session:
    def __init__(self, covered: Covered, pinned: PinnedLog, log: Log) -> None:
        head = head_at(log, covered.version)
        self._uid, self._pinned, self._last = covered.uid, pinned, covered.version
        self._is_erased = log.head.erased
        self._list = log.spans(0, head.count, head)
        self._listed = sorted(self._list)
        self._redactions: dict[int, list[tuple[int, int]]] = {}  # each one's version and time
        for event in () if self._is_erased else log.events(until=head, kinds=["redact"]):
            for each in event.header.replaced:
                self._redactions.setdefault(each, []).append((event.version, event.header.time))
        [first] = log.details(log.events_at([1]))  # A fork's marks are in its first event.
        self._summaries = set(first.get("summaries", ()))
        self._inherited = set(first.get("redacted", ()))
        self.redacted = len(self._inherited.union(self._redactions))
        [erasure] = log.details(log.events_at([self._last])) if self._is_erased else [{}]
        self._erasure, self._kept = erasure, KeptActors(erasure.get("kept_actors", ()))

    def conversation(self) -> Iterator[str]:
        if self._is_erased or not self._list:
            yield "<p>It was erased.</p>\n" if self._is_erased else "<p>It is empty.</p>\n"
            return
        ids = (item_id for span in self._list for item_id in range(*span))
        for some in paging.batched(ids, paging.ROWS):
            origins = self._pinned.read(partial(self._origins, some))
            for (item_id, item), origin in zip(self._pinned.contents(some), origins, strict=True):
                yield self._item(item_id, item, origin)

    def _origins(self, ids: list[int], log: Log) -> list[str]:
        """For each item, a mark that says how it came in, unless it was simply added."""
        events = log.origins(ids)
        changes = list({each.version: each for each in events if not _only_adds(each)}.values())
        marks = {
            event.version: _mark(
                f"{_PUT_IN.get(event.header.kind, 'Put in by a change')} in "
                f"{self._dated(event.version, event.header.time)}{_by(details)}."
            )
            for event, details in zip(changes, log.details(changes), strict=True)
        }
        return [marks.get(event.version, "") for event in events]

    def changes(self, events: list[StoredEvent]) -> Iterator[str]:
        contents = self._pinned.contents(
            each for event in events for each in self._shown_ids(event)
        )
        for event in events:
            ids = self._shown_ids(event)
            details = next(contents)[1] if ids and ids[0] < 0 else self._lasting(event.version)
            yield from self._change(event, details)
            for item_id, item in islice(contents, sum(each >= 0 for each in ids)):
                yield self._item(item_id, item, "", "no longer in the conversation")

    def _shown_ids(self, event: StoredEvent) -> list[int]:
        """Its details, and those of its items that the conversation does not show."""
        if self._is_erased:
            return []
        stored = () if event.header.replaced else event.item_ids
        gone = [each for each in stored if not span_with(self._listed, each)]
        return [details_id(event.version)] * bool(event.header.details) + gone

    def _lasting(self, version: int) -> Details:
        return self._erasure if version == self._last else self._kept.details(version)

    def _change(self, event: StoredEvent, details: Details) -> Iterator[str]:
        kind, splice = event.header.kind, event.header.splice
        title = TITLES.get(kind, kind)
        if kind == "setup" and (keys := [key for key in _SETUPS if key in details]):
            title = f"The model's {keys[0]} were set"
        own = details_id(event.version)
        yield (
            f'<h4 id="s{self._uid}-v{event.version}">{event.version}. {title}</h4>\n'
            f'<p class="note">{as_time(times.to_datetime(event.header.time))}{_by(details)}.</p>\n'
            f"{self._marks(own, 'This record was redacted')}"
        )
        held = self._marks(own, "The record that holds this was redacted")
        if details.get("reason"):
            yield f"<p>Why: {as_name(str(details['reason']))}</p>\n"
        if replaced := event.header.replaced:
            yield f"<p>It replaced {', '.join(map(self._content, replaced))}.</p>\n"
        for verb, spans in (("Removed", splice.removed), ("Added", splice.added)) if splice else ():
            if spans:
                yield f"<p>{verb}: {', '.join(map(self._span, spans))}.</p>\n"
        if kind == "call" and "input" in details:
            yield f"<p>The model saw: {'; '.join(self._seen(details)) or 'nothing'}.</p>\n"
        if kind == "reply" and "call" in details:
            yield f"<p>It is the reply to {self._link(details['call'])}.</p>\n"
        for key in ("instructions", "text"):
            if details.get(key):
                yield _block(key, str(details[key]), "", held)
        for key, label in (("copies", "copy"), ("calls", "waiting call"), ("output", "output")):
            for number, item in enumerate(details.get(key) or ()):
                yield _block(*_spoken(item), f"{label} {number}", held)
        if rest := {k: v for k, v in kinds.shown(kind, details).items() if k not in _IN_WORDS}:
            facts = (
                f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in rest.items()
            )
            yield f'<p class="note text">{"; ".join(map(as_name, facts))}</p>\n'

    def _seen(self, call: Details) -> Iterator[str]:
        """By reference, as each call in full would make the page grow with the square."""
        for key, version in call.get("setup", {}).items():
            yield f"the {escape(key)} in {self._link(version)}"
        base, shared = call.get("base", (0, 0))
        parts = (
            self._pinned.read(lambda log: log.details_at(base))["input"][:shared] if base else []
        )
        for source, start, stop in parts + call["input"]:
            copies = _numbered("copy", "copies", start, stop)
            yield f"{copies} in {self._link(source)}" if source else self._span((start, stop))

    def _item(self, item_id: int, item: Any, marks: str, *notes: str) -> str:
        if item_id in self._summaries:
            marks += _mark("A summary put it in before it was copied.")
        if item_id in self._inherited:
            marks += _mark(f"Redacted before it was copied. {_WHOSE_WORDING}")
        marks += self._marks(item_id, "Redacted")
        note = ", ".join([f"item {item_id}", *notes])
        return _block(*_spoken(item), note, marks, f' id="s{self._uid}-i{item_id}"')

    def _marks(self, content_id: int, what: str) -> str:
        """Whatever shows a content has to carry these. A redaction replaces details whole."""
        found = self._redactions.get(content_id, ())
        return "".join(_mark(f"{what} in {self._dated(*each)}. {_WHOSE_WORDING}") for each in found)

    def _content(self, content_id: int) -> str:
        if content_id < 0:
            return f"the record of {self._link(-content_id)}"
        return self._span((content_id, content_id + 1))

    def _dated(self, version: int, time: int) -> str:
        return f"{self._link(version)}, at {as_time(times.to_datetime(time))}"

    def _span(self, span: Span) -> str:
        text = _numbered("item", "items", *span)
        return text if self._is_erased else f'<a href="#s{self._uid}-i{span[0]:d}">{text}</a>'

    def _link(self, version: int) -> str:
        return f'<a href="#s{self._uid}-v{version:d}">change {version:d}</a>'


def _title(covered: Covered) -> str:
    name = covered.session_id
    return f"Erased session {covered.uid}" if name is None else f"Session {as_name(name)}"


def _spoken(item: Any) -> tuple[str, str]:
    return speaker_and_text(item) if isinstance(item, dict) else ("item", str(item))


def _only_adds(event: StoredEvent) -> bool:
    """A framework adds its messages with the states that it saves."""
    kind, splice = event.header.kind, event.header.splice
    return kind == "add" or (kind in kinds.KEYED_KINDS and not (splice and splice.removed))


def _by(details: Details) -> str:
    return f" by {as_name(str(details['actor']))}" if details.get("actor") else ""


def _mark(text: str) -> str:
    return f'<p class="mark">{text}</p>\n'


def _block(speaker: str, text: str, note: str, marks: str, attributes: str = "") -> str:
    return (
        f'<div class="item"{attributes}><p class="note"><b>{as_name(speaker)}</b> {note}</p>\n'
        f'{marks}<p class="text" dir="auto">{escape(text)}</p></div>\n'
    )


def _numbered(one: str, several: str, start: int, stop: int) -> str:
    return f"{one} {start:d}" if stop == start + 1 else f"{several} {start:d} to {stop - 1:d}"
