"""Takes the texts of errors out of items. They tell of the application, and not of the person."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from turnlog.errors import TamperError
from turnlog.format import paging
from turnlog.log.forks import parent
from turnlog.log.log import Log
from turnlog.log.open import open_by_uid

LEFT_OUT = "[the text of an error, which is left out]"

# How the Agents SDK reports a tool's failure to the model. Some versions add the exception.
_SDK_ERRORS = "An error occurred while running the tool", "An error occurred while parsing tool"
_RESULT_KEYS = "output", "content", "artifact"
_HOLDING_PARTS = "content", "invalid_tool_calls", "data", "kwargs"


def failed_calls(log: Log) -> set[str]:
    """The ids of the tool calls that raised, in this session and in those that it is a fork of."""
    found, seen = _own_failed_calls(log), {log.uid.hex()}
    with suppress(TamperError):  # The damage of another session is none of this one's.
        while (origin := parent(log)) and origin not in seen:
            seen.add(origin)
            log = open_by_uid(log.backend, log.transaction, bytes.fromhex(origin))
            found |= _own_failed_calls(log)
    return found


def without_errors(value: Any, failed: Collection[str]) -> Any:
    """An item, or a part of one. A tool's data is not searched, as it may be the person's."""
    if isinstance(value, list):
        return [without_errors(each, failed) for each in value]
    if not isinstance(value, dict):
        return value
    if str(value.get("type")).endswith("_error"):
        return {"type": value["type"], "error": LEFT_OUT}
    hidden = ("error", *(_RESULT_KEYS if _is_failed_result(value, failed) else ()))
    return {
        key: LEFT_OUT
        if each and key in hidden
        else without_errors(each, failed)
        if key in _HOLDING_PARTS
        else each
        for key, each in value.items()
    }


def _is_failed_result(item: dict[str, Any], failed: Collection[str]) -> bool:
    kind, text = str(item.get("type")), item.get("output", item.get("content"))
    is_result = "tool_call_id" in item or kind.endswith(("_output", "_result", "mcp_call"))
    return is_result and (
        bool(item.get("is_error"))
        or item.get("status") in ("error", "failed")
        or str(item.get("call_id", item.get("tool_call_id"))) in failed
        or (isinstance(text, str) and text.startswith(_SDK_ERRORS))
    )


def _own_failed_calls(log: Log) -> set[str]:
    return {
        step["call_id"]
        for steps in paging.batched(log.events(kinds=["step"]), paging.ROWS)
        for step in log.details(steps)
        if step.get("step") == "tool_error" and "call_id" in step
    }
