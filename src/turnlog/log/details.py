"""What search and redaction reach in the details of events, as their kinds declare it."""

from collections.abc import Callable
from typing import Any

from turnlog.families.shapes import SERIALIZED
from turnlog.format import kinds
from turnlog.format.events import StoredEvent, details_id
from turnlog.log.log import Log

Details = dict[str, Any]

# A paused run's state holds digests of its tool calls, so it cannot outlast a change to one.
_GO_WITH_THE_CALLS = "state", "texts", "input", "copies"


def with_details(first: int, last: int, log: Log) -> dict[int, StoredEvent]:
    """The events in this range that have details, by the id of those."""
    events = log.events(first, last)
    return {details_id(event.version): event for event in events if event.header.details}


def serialized_in(kind: str, details: Details) -> list[Any]:
    """The items in which a saved state keeps what JSON cannot hold. Destroyed ones too."""
    return details.get(SERIALIZED, []) if kind in kinds.KEYED_KINDS else []


def edited(
    kind: str, details: Details, item: Callable[[Any], Any], data: Callable[[Any], Any]
) -> Details:
    """Puts each item through `item`, and all else that users wrote through `data`."""
    declared, new = kinds.KINDS[kind], dict(details)
    for key, value in kinds.written(kind, details).items():
        if declared.claim and isinstance(value, list):  # Others refer to its members by index.
            new[key] = list(map(item if key in declared.items else data, value))
        else:
            new[key] = data(value)
        if kind in kinds.KEYED_KINDS:
            new[key] = _with_numbers(value, new[key])
    return settled(details, new)


def _with_numbers(old: Any, new: Any) -> Any:
    """A program goes on from a saved state, so a number that was edited becomes 0 and not text."""
    if old == new:
        return new
    if isinstance(old, int | float) and isinstance(new, str):
        return type(old)()
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(_with_numbers, old, new))
    if isinstance(old, dict) and isinstance(new, dict) and len(old) == len(new):
        return dict(zip(new, map(_with_numbers, old.values(), new.values()), strict=True))
    return new


def settled(old: Details, new: Details) -> Details:
    if old.get("calls") == new.get("calls"):
        return new
    return {key: value for key, value in new.items() if key not in _GO_WITH_THE_CALLS}
