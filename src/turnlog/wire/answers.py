"""Reads a whole answer of any API: its output, its usage, its id and its error."""

import json
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from turnlog.items.parts import Item
from turnlog.results import Usage

Answer = dict[str, Any]

OUTPUT_KEYS = frozenset(["choices", "candidates", "output", "content"])

# These spell an answer's text again, in pieces that no search could match.
_ECHOES = frozenset(["logprobs", "logprobsResult", "groundingSupports", "output_text"])
_TAKEN = True  # stands where output was. No redaction or mask changes it.
_WHOLE = "$answer"
_KNOWN_KEYS = OUTPUT_KEYS | {"promptFeedback", "error"}
_CHECKPOINT = "reasoning_deadline_exceeded"  # A model that stops for this reason has not failed.


def taken_apart(answer: Answer) -> tuple[list[Item], Answer]:
    """Returns the items of output, and the answer without them."""
    rest, output = deepcopy(answer), list[Item]()
    for holder, key in _single_items(rest):
        if isinstance(holder.get(key), dict):
            output.append(holder[key])
            holder[key] = _TAKEN
    listed = rest.get("output")
    if output:
        return output, rest
    if isinstance(listed, list) and all(isinstance(each, dict) for each in listed):
        return listed, rest | {"output": _TAKEN}
    if isinstance(rest.get("content"), list):  # Anthropic's answer is itself the message.
        return [{"role": "assistant", "content": rest["content"]}], rest | {"content": _TAKEN}
    if answer and _KNOWN_KEYS.isdisjoint(answer):  # Any part of it may be what the model said.
        return [rest], {_WHOLE: _TAKEN}
    return [], rest


def put_together(output: list[Item], rest: Answer) -> Answer:
    """Returns the answer that `taken_apart` was given."""
    if output and [*rest.values()] == [_TAKEN] and rest.keys().isdisjoint(_KNOWN_KEYS):
        return output[0]
    if rest.get("output") is _TAKEN:
        return rest | {"output": output}
    if rest.get("content") is _TAKEN and output:
        return rest | {"content": output[0].get("content")}
    answer = deepcopy(rest)
    places = [(holder, key) for holder, key in _single_items(answer) if holder.get(key) is _TAKEN]
    for (holder, key), item in zip(places, output, strict=False):
        holder[key] = item
    return answer


def _single_items(answer: Answer) -> Iterator[tuple[dict[str, Any], str]]:
    """Yields the places of the messages of Chat Completions, Gemini and Bedrock's Converse."""
    for name, key in (("choices", "message"), ("candidates", "content"), ("output", "message")):
        holders = [answer.get(name)] if name == "output" else answer.get(name)
        for holder in holders if isinstance(holders, list) else ():
            if isinstance(holder, dict):
                yield holder, key


def without_echoes(value: Any) -> Any:
    """Returns the rest of an answer without the fields that repeat its text."""
    if isinstance(value, dict):
        return {k: None if k in _ECHOES else without_echoes(each) for k, each in value.items()}
    return list(map(without_echoes, value)) if isinstance(value, list) else value


def id_of(answer: Answer) -> str | None:
    return _text(answer, "id", "responseId")


def model_of(answer: Answer) -> str | None:
    return _text(answer, "model", "modelVersion")


def error_of(answer: Answer) -> str | None:
    """Returns what an answer says has gone wrong, though its HTTP status was a success."""
    cause = answer.get("error") or answer.get("incomplete_details")
    if isinstance(cause, dict) and cause.get("reason") == _CHECKPOINT:
        return None
    if (status := answer.get("status")) in ("failed", "incomplete"):
        return f"response.{status}: {json.dumps(cause, ensure_ascii=False)}"
    return json.dumps(cause, ensure_ascii=False) if answer.get("error") else None


def usage_of(answer: Answer) -> Usage | None:
    """Returns the tokens that an answer reports, or None if it reports none.

    The APIs differ in what they count as input and as output. Here the input includes what was
    read from a cache or written to one, and the output includes reasoning.
    """
    reported = answer.get("usage") or answer.get("usageMetadata")

    def count(*paths: str) -> int:
        """Returns the count at the first of the paths that has one."""
        for path in paths:
            value = reported
            for key in path.split("."):
                value = value.get(key) if isinstance(value, dict) else None
            if isinstance(value, int) and value > 0:
                return value
        return 0

    # Anthropic and Bedrock count these apart from the input, and Gemini its thoughts and tools.
    read = count("cache_read_input_tokens", "cacheReadInputTokens")
    written = count("cache_creation_input_tokens", "cacheWriteInputTokens")
    thoughts = count("thoughtsTokenCount")
    given = count("prompt_tokens") or (
        count("input_tokens", "inputTokens", "promptTokenCount")
        + (read + written + count("toolUsePromptTokenCount"))
    )
    said = count("completion_tokens", "output_tokens", "outputTokens", "candidatesTokenCount")
    total = count("total_tokens", "totalTokens", "totalTokenCount") or given + said + thoughts
    inputs, outputs = ("input", "prompt"), ("output", "completion")
    cached = (f"{each}_tokens_details.cached_tokens" for each in inputs)
    writes = (f"{each}_tokens_details.cache_write_tokens" for each in inputs)
    reasoning = (f"{each}_tokens_details.reasoning_tokens" for each in outputs)
    usage = Usage(
        requests=1,
        input_tokens=given,
        output_tokens=said + thoughts,
        total_tokens=total,
        cached_tokens=read or count(*cached, "cachedContentTokenCount"),
        cache_write_tokens=written or count(*writes),
        reasoning_tokens=thoughts or count(*reasoning, "output_tokens_details.thinking_tokens"),
    )
    return usage if total else None


def _text(answer: Answer, *keys: str) -> str | None:
    return next((value for key in keys if isinstance(value := answer.get(key), str)), None) or None
