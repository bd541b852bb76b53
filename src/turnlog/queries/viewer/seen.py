"""What the model saw in one call, and what of the conversation it was not sent."""

from collections import Counter
from typing import Any

from msgspec.structs import asdict

from turnlog.log.log import Log
from turnlog.log.past import head_at
from turnlog.queries.viewer.catalogue import Shown
from turnlog.queries.viewer.messages import messages, readable, spoken
from turnlog.queries.viewer.parts import outline, speaker_and_parts
from turnlog.queries.viewer.salvage import WithGaps
from turnlog.results import CallRecord
from turnlog.sessions.runs import reading
from turnlog.sessions.runs.references import resolve

_LEFT_OUT = 40  # The newest are shown. The conversation at the call's version has them all.


def seen(log: Log, version: int) -> Shown:
    log = WithGaps(log)
    calls = [] if log.head.erased else reading.model_calls(log, None, None, version - 1, 1)
    if not calls or (call := calls[0]).id != version:
        raise ValueError("This conversation has no record of that request.")
    left_out = _left_out(log, call)
    return asdict(call) | {
        "settings": outline(call.settings) if call.settings else None,
        "tools": [
            {"name": str(tool.get("name") or tool.get("type")), "text": outline(tool)}
            for tool in call.tools
        ],
        "input": list(spoken(call.input)),
        "output": list(spoken(call.output)),
        "left_out": messages(log, left_out[-_LEFT_OUT:]),
        "left_out_count": len(left_out),
    }


def _left_out(log: Log, call: CallRecord) -> list[int]:
    """Returns the ids that a call was not sent.

    An item that the SDK sent in another form was not left out.
    """
    sent = {each for each in resolve(log, log.details_at(call.id))[1] if each >= 0}
    unmatched = Counter(map(_gist, call.input)) - Counter(map(_gist, readable(log, [*sent])))
    left_out = [each for each in log.all_ids(head_at(log, call.id)) if each not in sent]
    newest = left_out[::-1][: 4 * len(call.input) + _LEFT_OUT] if unmatched else []
    for item_id, gist in zip(newest, map(_gist, readable(log, newest)), strict=True):
        if unmatched[gist]:
            unmatched[gist] -= 1
            sent.add(item_id)
    return [each for each in left_out if each not in sent]


def _gist(item: dict[str, Any] | None) -> str:
    return repr(item and speaker_and_parts(item))
