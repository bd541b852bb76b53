"""A paused run's RunState: taken apart for its record, put together again, or kept by the caller.

It is taken apart so that redaction reaches its text and spares its structure. Its items are stored
as any record's are, and its tool calls apart from them. Any other value is `texts`, unless it is
known to be structure. The state keeps a marker in the place of each.
"""

import re
from copy import deepcopy
from typing import Any

from agents import RunState

from turnlog.adapters.openai.runs.credentials import Credentials
from turnlog.adapters.openai.seen import saved_form
from turnlog.sessions.runs.reading import PausedState, WaitingCall
from turnlog.sessions.runs.resuming import KeptState, unanswered

_MARKER = "$turnlog"
_ITEM_KEYS = {"raw_item", "tool_call", "output", "original_input", "pending_input", "items"}
_DATA_KEYS = {
    *("outputInfo", "output_info", "agentOutput", "tool_input", "custom_data", "metadata"),
    *("paramsJsonSchema", "sandbox"),
}
_STRUCTURE_KEYS = re.compile(
    r"\$schemaVersion|(.*_)?(id|ids|type|kind|name|namespace|key|scope|via|policy|fingerprint"
    r"|digest|digests|identity|approved|rejected)"
)


def taken_apart(result: Any, credentials: Credentials, guardrails: list[int]) -> PausedState:
    """Returns the state of a run whose `result` has interruptions."""
    parts = _StateParts(result.to_state(), credentials)
    waiting = [
        WaitingCall(e.call_id, e.name, e.agent.name, parts.index_of_call(e.call_id, e.arguments))
        for e in result.interruptions
    ]
    return PausedState(parts.state, parts.items, parts.calls, parts.texts, waiting, guardrails)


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
    def __init__(self, state: RunState[Any], credentials: Credentials) -> None:
        self._credentials = credentials
        self.items: list[Any] = []
        self.calls: list[Any] = []
        self.texts: list[Any] = []
        saved = state.to_json(context_serializer=lambda _: {})
        history = saved["original_input"]
        if isinstance(history, list):
            self.items += history
            saved["original_input"] = None
        self._history = len(self.items)
        self.state = self._take(saved, "")
        if isinstance(history, list):
            self.state["original_input"] = {_MARKER: ["history", self._history]}

    def index_of_call(self, call_id: str | None, arguments: str | None) -> int:
        """Finds a call by its arguments too, as some providers give several the same id."""
        found = [n for n, call in enumerate(self.calls) if _call_id(call) == call_id]
        return max(found, key=lambda n: self.calls[n].get("arguments") == arguments)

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
        values, start = getattr(self, place), self._history if place == "items" else 0
        if value not in values[start:]:
            values.append(value)
        return {_MARKER: [place, values.index(value, start)]}


def put_together(paused: PausedState) -> dict[str, Any]:
    """Returns the JSON that `RunState.from_json` takes."""
    items = paused.items
    places = {"items": items, "calls": paused.calls, "texts": paused.texts}

    def fill(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(fill, value))
        if not isinstance(value, dict):
            return value
        if _MARKER in value:
            place, index = value[_MARKER]
            return items[:index] if place == "history" else deepcopy(places[place][index])
        return {key: fill(each) for key, each in value.items()}

    state: dict[str, Any] = fill(paused.structure)
    return state


def _call_id(item: dict[str, Any]) -> object:
    return item.get("call_id") or item.get("id")
