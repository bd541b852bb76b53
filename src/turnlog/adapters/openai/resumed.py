"""Lets the SDK's own Runner go on from a RunState without storing destroyed text again.

The state has a copy of the conversation, which no redaction or expiry has reached. A session first
hears of it once the approved tool has run, so only an ended conversation is reason to refuse.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from turnlog.errors import ConflictError
from turnlog.format import items
from turnlog.items.display import speaker_and_text
from turnlog.log.log import Log
from turnlog.sessions.writer_memory import WriterMemory


def saved_form(state: Any) -> dict[str, Any]:
    """A RunState as JSON, without its context, and with its input as a list of items."""
    saved: dict[str, Any] = state.to_json(context_serializer=lambda _: {})
    if isinstance(given := saved["original_input"], str):
        saved["original_input"] = [{"role": "user", "content": given}]
    return saved


def stored_items(log: Log) -> dict[int, Any]:
    """Every item of the session by its id, oldest first, whether it is still listed or not."""
    ids = sorted(set(range(log.head.next_id)) - log.replacement_ids()) if log.row else []
    return dict(zip(ids, items.decode_items(log.contents(ids)), strict=True))


def unanswered(among: Iterable[Any]) -> set[object]:
    """The ids of the tool calls that have no output after them."""
    last = {each.get("call_id"): each for each in among}
    return {name for name, each in last.items() if name and not is_output(each)}


def check_resumed_write(log: Log, state: Any, added: Sequence[bytes]) -> None:
    """Raises if the conversation is gone, and tells the run's memory what it has lost since."""
    stored, new = stored_items(log), items.decode_items(added)
    calls = {each.get("call_id") for each in (*stored.values(), *new) if not is_output(each)}
    outputs = {each.get("call_id") for each in new if is_output(each)}
    if outputs and (not stored or outputs - calls):
        raise of_another_conversation()
    if isinstance(log.memory, WriterMemory) and log.head.redactions:
        saved = saved_form(state)
        known = [*saved["original_input"], *(each["raw_item"] for each in saved["generated_items"])]
        log.memory.recall(log, _originals(log, known, stored))


def _originals(log: Log, known: list[Any], stored: dict[int, Any]) -> dict[int, bytes]:
    """Pairs the redacted items with the `known` ones that the session lacks, newest first."""
    texts, redacted = set(map(speaker_and_text, stored.values())), log.replacements()
    if mask := log.backend.mask:
        known = [each if speaker_and_text(each) in texts else mask.item(each) for each in known]
    lost, still_known = defaultdict[object, list[Any]](list), set(map(speaker_and_text, known))
    for item in known:
        if speaker_and_text(item) not in texts:
            lost[_role(item)].append(item)
    found = {}
    for item_id, item in reversed(stored.items()):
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
        "expired or been erased, or the run began with another session or none. Nothing was "
        "recorded."
    )
