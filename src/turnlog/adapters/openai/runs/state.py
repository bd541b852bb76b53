"""A paused run's RunState: taken apart for its record, put together again, or kept by the caller.

It is taken apart so that redaction reaches its text and spares its structure. Its items are stored
as any record's are, and its tool calls apart from them. Any other value is `texts`, unless it is
known to be structure. The state keeps a marker in the place of each.
"""

import json
import re
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from agents import RunState

from turnlog.adapters.openai.seen import saved_form
from turnlog.sessions.runs.patches import MARKER
from turnlog.sessions.runs.pauses import PausedState, WaitingCall
from turnlog.sessions.runs.resuming import KeptState, unanswered
from turnlog.wire.credentials import Credentials

_ITEM_KEYS = {"raw_item", "tool_call", "output", "original_input", "pending_input", "items"}
_DATA_KEYS = {
    *("outputInfo", "output_info", "agentOutput", "tool_input", "custom_data", "metadata"),
    *("paramsJsonSchema", "sandbox"),
}
_STRUCTURE_KEYS = re.compile(
    r"\$schemaVersion|(.*_)?(id|ids|type|kind|name|namespace|key|scope|via|policy|fingerprint"
    r"|digest|digests|identity|approved|rejected)"
)


def taken_apart(result: Any, credentials: Credentials, earlier: PausedState | None) -> PausedState:
    """Returns the state of a run whose `result` has interruptions.

    What it had at an `earlier` pause keeps its index, so that little of the state differs.
    """
    parts = _StateParts(result.to_state(), credentials, earlier)
    waiting = [
        WaitingCall(e.call_id, e.name, e.agent.name, parts.index_of_call(e.call_id, e.arguments))
        for e in result.interruptions
    ]
    return PausedState(parts.state, parts.items, parts.calls, parts.texts, waiting)


def as_kept(state: RunState[Any]) -> KeptState:
    """Returns what ties a RunState that the application kept to its conversation."""
    saved = saved_form(state)
    is_kept_by_provider = bool(saved["conversation_id"] or saved["previous_response_id"])
    # The SDK holds some calls back from the session until they have an output.
    held = (saved.get("pending_session_write") or {}).get("items", ())
    generated = (each["raw_item"] for each in saved["generated_items"])
    return KeptState(
        messages=[each for each in saved["original_input"] if each.get("role") == "user"],
        stored_calls=set() if is_kept_by_provider else unanswered(generated) - unanswered(held),
        arguments=[each.arguments for each in state.get_interruptions()],
        is_kept_by_provider=is_kept_by_provider,
    )


class _StateParts:
    def __init__(
        self, state: RunState[Any], credentials: Credentials, earlier: PausedState | None
    ) -> None:
        self._credentials = credentials
        saved = state.to_json(context_serializer=lambda _: {})
        history = saved["original_input"]
        self.items: list[Any] = list(history) if isinstance(history, list) else []
        self.calls: list[Any] = []
        self.texts: list[Any] = []
        self._indexes: dict[tuple[str, str], int] = {}
        count = len(self.items)
        if earlier:
            self._take_over(earlier, saved, {each.call_id for each in state.get_interruptions()})
        self.state = self._take(saved | {"original_input": None} if count else saved, "")
        if count:
            self.state["original_input"] = {MARKER: ["history", count]}

    def _take_over(self, earlier: PausedState, saved: dict[str, Any], waiting: set[Any]) -> None:
        """A call is stored again until it has ended, so that its digest always lies beside it."""
        unended = {*_unended(earlier.structure), *_unended(saved), *waiting}
        before = earlier.structure.get("original_input")
        kind, count = before[MARKER] if isinstance(before, dict) else ("", 0)
        if kind == "history" and count == len(self.items):
            self._add_all("items", earlier.items[count:], set())
        self._add_all("calls", earlier.calls, unended | {e.call_id for e in earlier.waiting})
        self._add_all("texts", earlier.texts, set())

    def _add_all(self, place: str, values: list[Any], not_shared: set[object]) -> None:
        listed = getattr(self, place)
        for value in values:
            if not (not_shared and _call_id(value) in not_shared):
                self._indexes[_key(place, value)] = len(listed)
            listed.append(value)

    def index_of_call(self, call_id: str | None, arguments: str | None) -> int:
        """Finds a call by its arguments too, as some providers give several the same id."""
        found = [n for n, call in enumerate(self.calls) if _call_id(call) == call_id]
        return max(found, key=lambda n: (self.calls[n].get("arguments") == arguments, n))

    def _take(self, value: Any, key: str, *, is_data: bool = False) -> Any:
        if is_data or key in _DATA_KEYS:
            return value and self._mark("texts", value)
        if isinstance(value, str) and not _STRUCTURE_KEYS.fullmatch(key):
            is_input = key in _ITEM_KEYS  # The model has to be sent it as it was.
            return self._mark("texts", value if is_input else self._credentials.scrub(value))
        if isinstance(value, list):
            return [self._take(each, key) for each in value]
        if not isinstance(value, dict):
            return value
        if key in _ITEM_KEYS:
            is_call = _call_id(value) and str(value.get("type")).endswith(("call", "request"))
            return self._mark("calls" if is_call else "items", value)
        if key == "tool_config":
            value = self._credentials.leave_out(value)
        if "context_meta" in value:  # The SDK stores a mapping whatever the serializer says.
            meta = {"original_type": "none", "serialized_via": "none", "omitted": False}
            value |= {"context": None, "context_meta": meta | {"requires_deserializer": False}}
        return {
            name: self._take(each, name, is_data=name == "output" and "raw_item" in value)
            for name, each in value.items()
        }

    def _mark(self, place: str, value: Any) -> dict[str, Any]:
        values = getattr(self, place)
        if (index := self._indexes.setdefault(_key(place, value), len(values))) == len(values):
            values.append(value)
        return {MARKER: [place, index]}


def _key(place: str, value: Any) -> tuple[str, str]:
    return place, json.dumps(value, sort_keys=True, default=repr)


def _unended(value: Any) -> Iterator[object]:
    """Yields the ids of the tool calls in a state that have not ended."""
    if isinstance(value, dict):
        if isinstance(invocations := value.get("tool_invocations"), dict):
            ended = {
                k for k, v in invocations.items() if isinstance(v, dict) and v.get("completed")
            }
            yield from invocations.keys() - ended
        value = list(value.values())
    for each in value if isinstance(value, list) else ():
        yield from _unended(each)


def put_together(paused: PausedState) -> dict[str, Any]:
    """Returns the JSON that `RunState.from_json` takes."""
    items = paused.items
    places = {"items": items, "calls": paused.calls, "texts": paused.texts}

    def fill(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(fill, value))
        if not isinstance(value, dict):
            return value
        if MARKER in value:
            place, index = value[MARKER]
            return items[:index] if place == "history" else deepcopy(places[place][index])
        return {key: fill(each) for key, each in value.items()}

    state: dict[str, Any] = fill(paused.structure)
    return state


def _call_id(item: dict[str, Any]) -> object:
    return item.get("call_id") or item.get("id")
