"""What search and redaction reach in the details of events, as their kinds declare it."""

from collections.abc import Callable
from typing import Any

from turnlog.format import kinds
from turnlog.items.shapes import SERIALIZED
from turnlog.items.text import with_numbers
from turnlog.log.log import Details
from turnlog.wire.answers import without_echoes

_DIGESTS = "tool_invocations"  # the key in its state of each tool call's digest, by the call's id


def serialized_in(kind: str, details: Details) -> list[Any]:
    """Returns the items in which a saved state keeps what JSON cannot hold, destroyed or not."""
    return details.get(SERIALIZED, []) if kinds.KINDS[kind].of_saved_state else []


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
        if declared.of_saved_state:
            new[key] = with_numbers(value, new[key])
    return settled(details, new)


def settled(old: Details, new: Details) -> Details:
    """Takes out of a changed record what would betray its old text.

    That is an answer's other spellings, and the digests of tool calls in a paused run's state. The
    run can go on without those of calls that have ended, and otherwise its pause is void.
    """
    if "response" in new and old.get("output") != new.get("output"):
        return new | {"response": without_echoes(new["response"])}
    if "state" not in new or old.get("calls") == new.get("calls"):
        return new
    pairs = zip(old["calls"], new["calls"], strict=True)
    changed = {before.get("call_id") for before, after in pairs if before != after}
    ended: dict[str, bool] = {}

    def without_digests(value: Any, key: str) -> Any:
        if isinstance(value, list):
            return [without_digests(each, key) for each in value]
        if not isinstance(value, dict):
            return value
        if key != _DIGESTS:
            return {name: without_digests(each, name) for name, each in value.items()}
        for name in changed & value.keys():
            ended[name] = ended.get(name, True) and value[name].get("completed") is True
        return {name: each for name, each in value.items() if name not in changed}

    left = new | {"state": without_digests(new["state"], "")}
    return left if all(map(ended.get, changed)) else left | {"void": True}
