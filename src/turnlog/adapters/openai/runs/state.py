"""A paused run's state, taken apart so that redaction reaches its text and spares its structure.

Its items are stored as any record's are, and its tool calls apart from them. Any other value is
`texts`, unless it is known to be structure. The state keeps a marker in the place of each.
"""

import re
from copy import deepcopy
from typing import Any

from agents import RunState

from turnlog.adapters.openai.runs.credentials import Credentials
from turnlog.log.log import Details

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


class Parts:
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
        """Some providers number the calls of each agent from the start."""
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

    def _mark(self, place: str, value: Any) -> Details:
        values, start = getattr(self, place), self._history if place == "items" else 0
        if value not in values[start:]:
            values.append(value)
        return {_MARKER: [place, values.index(value, start)]}


def put_together(details: Details, items: list[Any]) -> Details:
    places = {"items": items, "calls": details["calls"], "texts": details["texts"]}

    def fill(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(fill, value))
        if not isinstance(value, dict):
            return value
        if _MARKER in value:
            place, index = value[_MARKER]
            return items[:index] if place == "history" else deepcopy(places[place][index])
        return {key: fill(each) for key, each in value.items()}

    state: Details = fill(details["state"])
    return state


def _call_id(item: dict[str, Any]) -> object:
    return item.get("call_id") or item.get("id")
