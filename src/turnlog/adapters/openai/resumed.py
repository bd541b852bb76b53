"""Lets the SDK's own Runner go on from a RunState without storing destroyed text again.

The state has a copy of the conversation, which no redaction or expiry has reached. A session first
hears of it once the approved tool has run, so only an ended conversation is reason to refuse.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from turnlog.errors import ConflictError
from turnlog.families.display import speaker_and_text
from turnlog.format import items
from turnlog.log.log import Log


def saved_form(state: Any) -> dict[str, Any]:
    """A RunState as JSON, without its context, and with its input as a list of items."""
    saved: dict[str, Any] = state.to_json(context_serializer=lambda _: {})
    if isinstance(given := saved["original_input"], str):
        saved["original_input"] = [{"role": "user", "content": given}]
    return saved


def check_resumed_write(log: Log, state: Any, added: Sequence[bytes]) -> None:
    """Raises if the conversation is gone, and tells the run's memory what it has lost since."""
    ids = log.all_ids(log.head)
    listed = dict(zip(ids, items.decode_items(log.contents(ids)), strict=True))
    new = items.decode_items(added)
    calls = {each.get("call_id") for each in (*listed.values(), *new) if not is_output(each)}
    outputs = {each.get("call_id") for each in new if is_output(each)}
    if outputs and (not listed or outputs - calls):
        raise of_another_conversation()
    if log.memory and log.head.redactions:
        saved = saved_form(state)
        known = [*saved["original_input"], *(e["raw_item"] for e in saved["generated_items"])]
        log.memory.recall(log, _originals(known, listed, log.replacements(ids)))


def _originals(
    known: list[Any], listed: dict[int, Any], redacted: dict[int, int]
) -> dict[int, bytes]:
    """Pairs the redacted items with the `known` ones that the list lacks, newest first."""
    stored = set(map(speaker_and_text, listed.values()))
    still_known = set(map(speaker_and_text, known))
    lost = defaultdict[object, list[Any]](list)
    for item in known:
        if speaker_and_text(item) not in stored:
            lost[_role(item)].append(item)
    found = {}
    for item_id, item in reversed(listed.items()):
        if item_id in redacted and speaker_and_text(item) not in still_known and lost[_role(item)]:
            old = lost[_role(item)].pop()
            found[item_id] = items.encode({k: old.get(k, v) for k, v in item.items()}, "An item")
    return found


def _role(item: dict[str, Any]) -> object:
    return item.get("role") or (item.get("type"), item.get("call_id"))


def is_output(item: dict[str, Any]) -> bool:
    return str(item.get("type")).endswith("_output")


def of_another_conversation() -> ConflictError:
    return ConflictError(
        "The session does not hold the conversation that this RunState belongs to. It may have "
        "expired, or been erased or cleared. Nothing was recorded."
    )
