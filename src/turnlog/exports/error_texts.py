"""Takes the texts of errors out of items. They tell of the application, and not of the person."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from turnlog.errors import TamperError
from turnlog.format import paging
from turnlog.items.catalogue import parts
from turnlog.items.langchain import as_chat_message
from turnlog.items.parts import Item
from turnlog.log.forks import parent
from turnlog.log.log import Log
from turnlog.log.open import open_by_uid

LEFT_OUT = "[the text of an error, which is left out]"

# An `error` in one of these is the item's own. A tool's data may be the person's, and is left.
_HOLDING_BLOCKS = "content", "invalid_tool_calls", "data", "kwargs"


def failed_calls(log: Log) -> set[str]:
    """Returns the ids of the tool calls that raised, in this session and in its ancestors."""
    found, seen = _own_failed_calls(log), {log.uid.hex()}
    with suppress(TamperError):  # The damage of another session is none of this one's.
        while (origin := parent(log)) and origin not in seen:
            seen.add(origin)
            log = open_by_uid(log.backend, log.transaction, bytes.fromhex(origin))
            found |= _own_failed_calls(log)
    return found


def without_errors(item: Item, failed: Collection[str]) -> Item | None:
    """Returns the item without its errors and the output of its failed calls.

    None if such an output is not a value of the item, and so cannot be taken out.
    """
    outputs = _failed_outputs(item, failed)
    # An output is found by identity. A family may have gathered it from several fields.
    gathered = [value for each in outputs if isinstance(each, dict) for value in each.values()]
    hidden = {id(each) for each in outputs + gathered if isinstance(each, str | list | dict)}
    hidden_keys = ("error", "artifact") if outputs else ("error",)

    def cleaned(value: Any, is_own: bool) -> Any:
        if value and id(value) in hidden:
            return LEFT_OUT
        if isinstance(value, list):
            return [cleaned(each, is_own) for each in value]
        if not isinstance(value, dict) or not (is_own or hidden):
            return value
        if is_own and str(value.get("type")).endswith("_error"):
            return {"type": value["type"], "error": LEFT_OUT}
        return {
            key: LEFT_OUT
            if each and is_own and key in hidden_keys
            else cleaned(each, is_own and key in _HOLDING_BLOCKS)
            for key, each in value.items()
        }

    shown: Item = cleaned(item, True)
    is_left = outputs and any(each and each in outputs for each in _failed_outputs(shown, failed))
    return None if is_left else shown


def _failed_outputs(item: Item, failed: Collection[str]) -> list[Any]:
    """Returns the content of each failed result, also in the forms in which LangChain saves one."""
    as_a_result = {"role": "tool", **item} if "tool_call_id" in item else None
    return [
        part.content
        for form in filter(None, (item, as_chat_message(item), as_a_result))
        for part in parts(form)
        if part.kind == "result" and (part.is_error or part.call_id in failed)
    ]


def _own_failed_calls(log: Log) -> set[str]:
    return {
        step["call_id"]
        for steps in paging.batched(log.events(kinds=["step"]), paging.ROWS)
        for step in log.details(steps)
        if step.get("step") == "tool_error" and "call_id" in step
    }
