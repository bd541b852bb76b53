"""Stored items as messages: what each says, where it came from, and what became of it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from turnlog.errors import TamperError
from turnlog.format import items
from turnlog.format.head import Head
from turnlog.log import contents
from turnlog.log.log import Log
from turnlog.log.past import head_at
from turnlog.queries.viewer.catalogue import Shown
from turnlog.queries.viewer.parts import speaker_and_parts
from turnlog.queries.viewer.salvage import each_or_none
from turnlog.queries.viewer.timeline import shown_event
from turnlog.sessions import read
from turnlog.sessions.entries import sources
from turnlog.sessions.runs.calls import makers

_LONGEST_PART = 20_000  # characters. The page fetches the rest when it is asked for.


def spoken(given: Iterable[dict[str, Any] | None], *, whole: bool = True) -> Iterator[Shown]:
    """None stands for an item that is damaged. A result takes the name of the call before it."""
    tools: dict[str | None, str] = {}
    for item in given:
        speaker, parts = ("record", []) if item is None else speaker_and_parts(item)
        for part in parts:
            if part["kind"] == "call":
                tools[part["id"]] = part["name"]
            elif part["kind"] == "result":
                part["name"] = part["name"] or tools.get(part["id"])
            if not whole and max(len(part["text"]), len(part.get("source", ""))) > _LONGEST_PART:
                part |= {"text": part["text"][:_LONGEST_PART], "source": None, "cut": True}
        yield {"speaker": speaker, "parts": parts, "damaged": item is None}


def messages(log: Log, ids: Sequence[int], earlier: Sequence[int] = ()) -> list[Shown]:
    """`earlier` are items that may hold the calls which these answer."""
    said = list(spoken(readable(log, [*earlier, *ids]), whole=False))[len(earlier) :]
    origins, redactions = each_or_none(partial(_origins, log), ids), _redactions(log, ids)
    return [
        {"id": each, **message, **(origin or {"damaged": True}), "redactions": redactions[each]}
        for each, message, origin in zip(ids, said, origins, strict=True)
    ]


def readable(log: Log, ids: Sequence[int]) -> Iterator[dict[str, Any] | None]:
    for batch in contents.batches(log.transaction, log.uid, ids):
        found = each_or_none(partial(log.contents, keep=False), batch)
        yield from (None if each is None else items.decode(each) for each in found)


def removals(log: Log, head: Head, ids: Iterable[int]) -> dict[int, Shown | None]:
    """For those of `ids` that have left the list since `head`, an event that removed them.

    Halving the versions reads few events. None stands for an event that damage hides.
    """

    def gone(among: Iterable[int], at: Head) -> set[int]:
        return set(among).difference(log.all_ids(at))

    found: dict[int, Shown | None] = {}
    with suppress(TamperError):
        found = dict.fromkeys(gone(ids, log.head) if head.version < log.head.version else ())
    pending = [(head.version, log.head.version, set(found))]
    while pending:
        before, after, wanted = pending.pop()
        with suppress(TamperError):
            if wanted and after == before + 1:
                found |= dict.fromkeys(wanted, shown_event(read.events(log, before, 1)[0]))
            elif wanted:
                early = gone(wanted, head_at(log, middle := (before + after) // 2))
                pending += [(before, middle, early), (middle, after, wanted - early)]
    return found


def _origins(log: Log, ids: Sequence[int]) -> Iterator[Shown]:
    for item_id, (event, details, facts) in zip(ids, sources(log, ids), strict=True):
        call = next((call for made, call in details.get("made_by", ()) if made == item_id), None)
        if call is None and log.head.has_values:
            call = next(iter(makers(log, item_id)), None)
        origin = "import" if "source_rows" in details else event.header.kind
        yield {**facts, "origin": origin, "call": call}


def _redactions(log: Log, ids: Sequence[int]) -> dict[int, list[Shown]]:
    found: dict[int, list[Shown]] = {each: [] for each in ids}
    with suppress(TamperError):  # The message is still marked as redacted.
        events = [e for e in log.events(kinds=["redact"]) if found.keys() & e.header.replaced]
        for event, public in zip(events, read.public_events(log, events), strict=True):
            for each in found.keys() & event.header.replaced:
                found[each].append(shown_event(public))
    return found
