"""Puts the events of a stream together into the answer that the same request gets unstreamed.

The providers' own accumulators raise at a cut or at a limit of tokens, or are private.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from turnlog.wire.answers import Answer

Event = dict[str, Any]

CUT = "The stream ended before the response was complete."

# A later chunk may repeat these, and does not continue them.
_WHOLE_VALUES = frozenset(["role", "id", "type", "name", "format", "finish_reason"])
RESPONSE_ENDS = "response.completed", "response.incomplete", "response.failed"


class Assembled(NamedTuple):
    answer: Answer
    is_complete: bool


class _Text(list[str]):
    """A text in pieces. Adding each to a string would take quadratic time."""


def responses(events: Iterable[Event]) -> Assembled:
    """OpenAI's Responses. The last event has the whole answer, unless the stream was cut."""
    answer: Answer = {}
    items: dict[int, Any] = {}
    is_complete = False
    for event in events:
        kind, index = str(event.get("type")), event.get("output_index") or 0
        if isinstance(event.get("response"), dict):
            answer, is_complete = dict(event["response"]), kind in RESPONSE_ENDS
        elif kind in ("response.output_item.added", "response.output_item.done"):
            items[index] = event["item"]
        elif kind in ("error", "response.error") or "error" in event:
            answer["error"] = event.get("error") or event
        elif kind.endswith(".delta") and isinstance(event.get("delta"), str):
            cut = {"type": "message", "role": "assistant", "status": "incomplete"}
            _add_delta(items.setdefault(index, cut), kind.split(".")[1], event)
    if items and not answer.get("output"):
        answer["output"] = _joined([items[index] for index in sorted(items)])
    return Assembled(answer, is_complete)


def _add_delta(item: dict[str, Any], of: str, event: Event) -> None:
    holder, key = item, of.rpartition("_")[2]  # as in "function_call_arguments"
    if key in ("text", "refusal"):
        name = "summary" if "summary" in of else "content"
        parts = item[name] = item.get(name) or []
        index = event.get(f"{name}_index") or 0
        if index >= len(parts):
            parts.append({"type": "summary_text" if name == "summary" else of})
        holder = parts[min(index, len(parts) - 1)]
    _merge(holder, {key: event["delta"]})


def chat(chunks: Iterable[Event]) -> Assembled:
    """OpenAI's Chat Completions."""
    answer: Answer = {}
    choices = defaultdict[int, dict[str, Any]](lambda: {"message": {}})
    calls = defaultdict[int, dict[object, dict[str, Any]]](dict)
    for chunk in chunks:
        answer |= {key: value for key, value in chunk.items() if value or key not in answer}
        for choice in chunk.get("choices") or ():
            index, delta = choice.get("index") or 0, dict(choice.get("delta") or {})
            for call in delta.pop("tool_calls", None) or ():
                _add_to_call(calls[index], dict(call))
            _merge(choices[index]["message"], delta)
            _merge(choices[index], {k: v for k, v in choice.items() if k != "delta"})
    for index, listed in calls.items():
        if listed:
            choices[index]["message"]["tool_calls"] = list(listed.values())
    for choice in choices.values():
        choice["message"]["role"] = choice["message"].get("role") or "assistant"
    answer.pop("obfuscation", None)  # It pads a chunk, to hide its size.
    if answer.get("object") == "chat.completion.chunk":
        answer["object"] = "chat.completion"
    answer["choices"] = _joined([choices[index] for index in sorted(choices)])
    reasons = [each.get("finish_reason") for each in choices.values()]
    return Assembled(answer, bool(reasons) and all(reasons))


def _add_to_call(calls: dict[object, dict[str, Any]], delta: dict[str, Any]) -> None:
    """Adds to a tool call. Some servers give no index, or the same one to each call."""
    index = delta.pop("index", None)
    known = calls.get(index)
    if known and delta.get("id") and known.get("id") not in (None, delta["id"]):
        calls[object()] = calls.pop(index)
    _merge(calls.setdefault(index, {}), delta)


def anthropic(events: Iterable[Event]) -> Assembled:
    """Anthropic's Messages."""
    answer: Answer = {}
    blocks = defaultdict[int, dict[str, Any]](dict)
    is_complete = False
    for event in events:
        match event:
            case {"type": "message_start", "message": dict(message)}:
                answer = dict(message)
                blocks.update(enumerate(message.get("content") or ()))
            case {"type": "content_block_start", "index": index, "content_block": block}:
                blocks[index] = block
            case {"type": "content_block_delta", "index": index, "delta": {"citation": citation}}:
                _merge(blocks[index], {"citations": [citation]})
            case {"type": "content_block_delta", "index": index, "delta": dict(delta)}:
                _merge(blocks[index], {k: v for k, v in delta.items() if k != "type"})
            case {"type": "message_delta", "delta": dict(delta), **others}:
                counts = {k: v for k, v in (others.pop("usage", 0) or {}).items() if v is not None}
                answer |= {**delta, **others, "usage": (answer.get("usage") or {}) | counts}
            case {"type": "message_stop"}:
                is_complete = True
            case {"type": "error", "error": error}:
                answer["error"] = error
    answer["content"] = _joined([blocks[index] for index in sorted(blocks)])
    for block in answer["content"]:
        if arguments := block.pop("partial_json", None):
            try:
                block["input"] = json.loads(arguments)
            except ValueError:  # The stream was cut within them.
                block["input"] = arguments
    return Assembled(answer, is_complete)


def gemini(chunks: Iterable[Event]) -> Assembled:
    """Google's Gemini. Each chunk is an answer with the newest parts."""
    answer: Answer = {}
    candidates = defaultdict[int, dict[str, Any]](dict)
    for chunk in chunks:
        answer |= chunk
        for given in chunk.get("candidates") or ():
            candidate, new = candidates[given.get("index") or 0], dict(given)
            if content := new.pop("content", None):
                parts = candidate.get("content", {}).get("parts", [])
                for part in content.get("parts") or ():
                    _add_part(parts, part)
                candidate["content"] = candidate.get("content", {}) | content | {"parts": parts}
            growing = {k: new.pop(k) for k in ("citationMetadata", "logprobsResult") if k in new}
            candidate |= new
            _merge(candidate, growing)
    if candidates:
        answer["candidates"] = _joined([candidates[index] for index in sorted(candidates)])
    reasons = [each.get("finishReason") for each in candidates.values()]
    is_blocked = bool((answer.get("promptFeedback") or {}).get("blockReason"))
    return Assembled(answer, is_blocked or (bool(reasons) and all(reasons)))


def _add_part(parts: list[dict[str, Any]], part: dict[str, Any]) -> None:
    last = parts[-1] if parts else {}
    is_open = "text" in last and last.keys() <= {"text", "thought"}
    if is_open and "text" in part and bool(part.get("thought")) == bool(last.get("thought")):
        _merge(last, part)
    elif part != {"text": ""} or not parts:
        parts.append(dict(part))


def _merge(whole: dict[str, Any], delta: dict[str, Any]) -> None:
    """Continues the texts and the lists of `whole`, and replaces its other values."""
    for key, value in delta.items():
        old = whole.get(key)
        if isinstance(value, str) and key not in _WHOLE_VALUES:
            if not isinstance(old, _Text):
                old = whole[key] = _Text([old] if isinstance(old, str) else [])
            old.append(value)
        elif isinstance(value, dict) and isinstance(old, dict):
            _merge(old, value)
        elif isinstance(value, list) and isinstance(old, list):
            old += value
        elif value or not old:
            whole[key] = value


def _joined(value: Any) -> Any:
    if isinstance(value, _Text):
        return "".join(value)
    if isinstance(value, dict):
        return {key: _joined(each) for key, each in value.items()}
    return list(map(_joined, value)) if isinstance(value, list) else value
