"""What the model saw in one call, and what of the conversation it was not sent."""

from collections import Counter
from typing import Any

from turnlog.items.parts import as_list
from turnlog.log.log import Log
from turnlog.log.past import head_at
from turnlog.queries.viewer.catalogue import Shown
from turnlog.queries.viewer.messages import messages, readable, spoken
from turnlog.queries.viewer.parts import outline, speaker_and_parts
from turnlog.queries.viewer.salvage import WithGaps
from turnlog.results import CallRecord
from turnlog.sessions.runs.calls import model_calls
from turnlog.sessions.runs.inputs import Inputs
from turnlog.sessions.runs.likeness import marks, tool_ids

_LEFT_OUT = 40  # The newest are shown. The conversation at the call's version has them all.
_FACTS = (
    *("id", "run", "started", "ended", "agent", "model", "response_model", "instructions"),
    *("usage", "error", "partial", "redacted", "masked"),
)


def seen(log: Log, version: int) -> Shown:
    log = WithGaps(log)
    calls = [] if log.head.erased else model_calls(log, None, None, version - 1, 1)
    if not calls or (call := calls[0]).id != version:
        raise ValueError("This conversation has no record of that request.")
    left_out = _left_out(log, call)
    return {name: getattr(call, name) for name in _FACTS} | {
        "settings": outline(call.settings) if call.settings else None,
        "tools": [{"name": _name_of(tool), "text": outline(tool)} for tool in call.tools],
        "input": list(spoken(call.input)),
        "output": list(spoken(call.output)),
        "left_out": messages(log, left_out[-_LEFT_OUT:]),
        "left_out_count": len(left_out),
    }


def _name_of(tool: dict[str, Any]) -> str:
    """Returns the name of a tool in any API's shape. One of Gemini's has several functions."""
    inner = as_list(tool.get("function") or tool.get("functionDeclarations")) or [tool]
    names = (each.get("name") or each.get("type") for each in inner if isinstance(each, dict))
    return ", ".join(map(str, filter(None, names))) or ", ".join(tool)


def _left_out(log: Log, call: CallRecord) -> list[int]:
    """Returns the ids that a call was not sent.

    An item that a framework sent in another form was not left out.
    """
    inputs = Inputs(log, [call.id])
    given, sent = inputs.items(call.id), {each for each in inputs.sources(call.id) if each >= 0}
    unmatched = Counter(key for item in given for key in _gist(item))
    unmatched -= Counter(key for item in readable(log, [*sent]) for key in _gist(item))
    left_out = [each for each in log.all_ids(head_at(log, call.id)) if each not in sent]
    newest = left_out[::-1][: 4 * len(given) + _LEFT_OUT] if unmatched else []
    for item_id, gist in zip(newest, map(_gist, readable(log, newest)), strict=True):
        if all(unmatched[key] > 0 for key in gist):
            unmatched.subtract(gist)
            sent.add(item_id)
    return [each for each in left_out if each not in sent]


def _gist(item: dict[str, Any] | None) -> list[object]:
    """Returns what an item says. Some APIs give a tool call no id."""
    ids = tool_ids(item) if item else []
    said = [each for each in marks(item) if each not in ids] if item else []
    return [*said] or [repr(item and speaker_and_parts(item))]
