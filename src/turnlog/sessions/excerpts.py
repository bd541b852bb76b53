"""A list as it was read, so that a summary made later replaces exactly what it covers."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

from turnlog.errors import ConflictError
from turnlog.format import items
from turnlog.format.events import details_id
from turnlog.format.head import Head
from turnlog.log.append import Draft, Terms, record
from turnlog.log.log import Log
from turnlog.sessions.changes import replacing
from turnlog.sessions.read import is_a_fork, is_compaction, was_compacted, window

_FORKED_SUMMARIES = b"forked summaries"  # a key in the cache


class Excerpt(msgspec.Struct, frozen=True):
    uid: bytes
    head: Head
    start: int  # the position of the first item
    ids: list[int]
    items: list[Any]

    def part(self, start: int, stop: int | None = None) -> "Excerpt":
        """Returns the excerpt of `items[start:stop]`."""
        ids, kept = self.ids[start:stop], self.items[start:stop]
        return Excerpt(self.uid, self.head, self.start + start, ids, kept)


class Summary(NamedTuple):
    """What takes an excerpt's place, and how it was made."""

    items: Iterable[object]
    kept: Sequence[object] = ()  # items of the excerpt that stay, ahead of the summary
    model: str | None = None
    mode: str | None = None
    usage: dict[str, Any] | None = None

    def details(self) -> dict[str, Any]:
        """Returns the details of its `compact` event."""
        facts = {"model": self.model, "mode": self.mode, "usage": self.usage}
        return {key: value for key, value in facts.items() if value is not None}


def read_newest(log: Log, limit: int | None) -> Excerpt:
    start, stop = window(log.head.count, limit, 0)
    ids = log.ids(start, stop)
    return Excerpt(log.uid, log.head, start, ids, items.decode_items(log.contents(ids)))


def summaries_among(log: Log, ids: Sequence[int]) -> list[int]:
    """Returns the indexes of the items that a compaction stored, here or before a fork."""
    marked = _forked_summaries(log)
    if was_compacted(log.head):
        origins = zip(ids, log.origins(ids), strict=True)
        marked.update(each for each, event in origins if is_compaction(event))
    return [index for index, each in enumerate(ids) if each in marked]


def _forked_summaries(log: Log) -> set[int]:
    """Returns the ids of a fork's summaries. They are cached apart from its growing details."""
    if not is_a_fork(log.head):
        return set()
    if not (cached := log.known.get(_FORKED_SUMMARIES) or log.fresh.get(_FORKED_SUMMARIES)):
        [details] = items.decode_items(log.contents([details_id(1)], keep=False))
        cached = items.encode({"ids": details.get("summaries", [])}, "The summaries")
        log.fresh[_FORKED_SUMMARIES] = cached
    return set(items.decode(cached)["ids"])


def summarize(
    log: Log, terms: Terms, excerpt: Excerpt, summary: Sequence[bytes], details: dict[str, Any]
) -> None:
    """Replaces the excerpt with its summary, and keeps what was appended since it was read."""

    def plan() -> Draft | None:
        start, stop = excerpt.start, excerpt.start + len(excerpt.ids)
        if (
            excerpt.uid not in (log.uid, b"")
            or log.head.redactions != excerpt.head.redactions
            or log.ids(start, stop) != excerpt.ids
        ):
            raise ConflictError(
                "The items changed while their summary was being made, so it was not stored. "
                "Compact again."
            )
        draft = replacing(log, "compact", start, stop, summary)
        if draft:
            draft.details.update(details)
        return draft

    record(log, terms, plan)
