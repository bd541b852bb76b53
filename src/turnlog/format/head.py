"""The projection of a session, and the one function that applies an event to it."""

import msgspec
from msgspec.structs import astuple

from turnlog.format import replacements, spans, times
from turnlog.format.events import DIGEST_BYTES, StoredEvent
from turnlog.format.kinds import COMMON_KINDS, KINDS, SHARED, VALUES
from turnlog.format.replacements import ReplacementPage, Replacements
from turnlog.format.spans import LoadPages, Part
from turnlog.format.versions import NewerFormatError

SNAPSHOT_EVERY = 32
LONGEST_CLAIM_SECONDS = 3600

_FIELDS = {1: 14, 2: 20, 3: 20}  # how many of a head's fields each layout has


class Head(msgspec.Struct, frozen=True, array_like=True, forbid_unknown_fields=True, gc=False):
    """A session at one version. `Head()` is the session that has no event yet.

    New fields go at the end, with a default and a layout.
    """

    lookup: bytes = b""
    version: int = 0
    hash: bytes = b""
    time: int = 0
    created: int = 0
    changed_version: int = 0  # of the last event that changed the list
    changed_time: int = 0  # of that event, or of a later record of a run
    described_version: int = 0  # of the last event whose details describe the session
    next_id: int = 0
    next_page: int = 0
    count: int = 0
    parts: list[Part] = []
    counts: dict[str, int] = {}  # of events by kind, the common kinds aside
    recent_replacements: Replacements = {}  # for redacted ids. `Log.replacements` has them all.
    layout: int = 1  # the latest that any of its events has
    listed_time: int = 0  # of the last change to the list or the description
    replacement_pages: list[ReplacementPage] = []
    claim: int = 0  # the version at which a run that has not ended took the session
    paused: int = 0  # the version of a pause, until the list changes or a run begins
    # No event decides this, as renewing a claim is not one. A replay and a snapshot have 0.
    claimed_until: int = 0

    @property
    def erased(self) -> bool:
        return "erase" in self.counts

    @property
    def redactions(self) -> int:
        return self.counts.get("redact", 0)

    @property
    def follows_a_saved_state(self) -> bool:
        """True if a framework's saved states decide the list, so that nothing else may."""
        return "state" in self.counts

    @property
    def has_values(self) -> bool:
        """True if a framework keeps values beside the list, as it does for a conversation."""
        return VALUES in self.counts or self.is_shared

    @property
    def is_shared(self) -> bool:
        """True if it holds the state that a person's or an application's conversations share."""
        return SHARED in self.counts

    @property
    def is_claimed(self) -> bool:
        """A claim that lasts longer than any may was made under a wrong clock, and is over."""
        longest = LONGEST_CLAIM_SECONDS * 1_000_000 + times.TOLERANCE
        return bool(self.claim) and 0 < self.claimed_until - times.now() <= longest

    @property
    def updated(self) -> int:
        """A hold or a redaction does not count, as it would tip off whoever sees the list."""
        return self.time if self.layout == 1 else min(self.listed_time, self.time)

    @property
    def last_change(self) -> int:
        """Whatever its clock said, a change happened no later than the events after it."""
        return min(self.changed_time, self.time)


def apply(head: Head, event: StoredEvent, load: LoadPages) -> tuple[Head, dict[int, bytes]]:
    """Returns the head after `event`, and the pages that it needs beside those that `head` had."""
    header, splice = event.header, event.header.splice
    parts, count = head.parts, head.count
    pages: dict[int, bytes] = {}
    if splice:
        if splice.start == count:
            parts = spans.join(parts, splice.added)
        else:
            removed = spans.size(splice.removed)
            before = spans.cut(parts, 0, splice.start, load)
            after = spans.cut(parts, splice.start + removed, count, load)
            parts = spans.join(spans.join(before, splice.added), after)
            count -= removed
        count += spans.size(splice.added)
        parts, pages = spans.fold(parts, head.next_page)
    counts, recent, older = head.counts, head.recent_replacements, head.replacement_pages
    claim, paused, until = head.claim, 0 if splice else head.paused, head.claimed_until
    of_a_run = None
    if header.kind not in COMMON_KINDS:
        of_a_run = KINDS[header.kind].claim
        # A run with no claim names itself in `operation`, and leaves others' claims and pauses.
        if (of_a_run not in (None, "keeps") and not header.operation) or header.kind == "erase":
            claim, until = event.version if of_a_run == "takes" else 0, 0
            paused = event.version if of_a_run == "pauses" else 0
        counts = {**counts, header.kind: counts.get(header.kind, 0) + 1}
        if header.replaced:
            recent = recent | dict(zip(header.replaced, event.item_ids, strict=True))
        if header.kind == "erase":
            parts, count = [], 0
    layout = max(head.layout, header.layout)
    if layout > 1 and len(recent) > replacements.MAX_IN_A_HEAD:
        recent, older, page = replacements.fold(recent, older, head.next_page + len(pages), load)
        pages |= page
    changes_list = splice or header.replaced
    moves_up = splice or header.describes or header.kind == "erase"
    following = Head(  # by position, which is faster
        head.lookup or header.lookup,
        event.version,
        event.hash,
        header.time,
        head.created or header.time,
        event.version if changes_list else head.changed_version,
        header.time if splice or of_a_run else head.changed_time or header.time,
        event.version if header.describes else head.described_version,
        head.next_id + len(header.items) // DIGEST_BYTES,
        head.next_page + len(pages),
        count,
        parts,
        counts,
        recent,
        layout,
        0 if layout == 1 else header.time if moves_up else head.updated,
        older,
        claim,
        paused,
        until,
    )
    return following, pages


def snapshots_until(version: int) -> int:
    return version // SNAPSHOT_EVERY


def has_snapshot(version: int) -> bool:
    return version % SNAPSHOT_EVERY == 0


def encode_head(head: Head) -> bytes:
    return _encode(astuple(head)[: _FIELDS[head.layout]])


def decode_head(data: bytes) -> Head:
    """Decodes a head whose MAC has been checked."""
    try:
        head = _decode(data)
        if head.layout in _FIELDS:
            return head
    except msgspec.DecodeError:
        pass
    raise NewerFormatError("A session's head was written by a newer release")


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Head).decode
