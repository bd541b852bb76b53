"""Recognises one message in the shapes that different APIs and frameworks give it."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from turnlog.items.catalogue import parts
from turnlog.items.display import speaker_and_text
from turnlog.items.parts import Item, Part, plain_text

Mark = tuple[str, ...]


class Answers:
    """Remembers a run's answers, to tell which call made an item that the session is given."""

    def __init__(self) -> None:
        self._calls: dict[object, int] = {}

    def __bool__(self) -> bool:
        return bool(self._calls)

    def note(self, call: int, output: Sequence[Item], response_id: str | None = None) -> None:
        keys = [key for item in output for key in (_exact(item), identity(item), *marks(item))]
        # A framework may make one message of several.
        said = _text_mark([part for item in output for part in parts(item)])
        self._calls.update(dict.fromkeys([*keys, *said, ("response", response_id or "")], call))

    def maker_of(self, item: Item) -> int | None:
        metadata = item.get("response_metadata")  # LangChain's
        ids = item.get("id"), metadata.get("id") if isinstance(metadata, dict) else None
        keys = [_exact(item), *(("response", str(each)) for each in ids if each), identity(item)]
        if any(p.speaker == "assistant" and p.kind != "result" for p in parts(item)):
            keys += marks(item)
        return next(filter(None, map(self._calls.get, keys)), None)


def identity(item: Item) -> tuple[object, ...]:
    """Returns what stays the same of a model's output on its way into the session."""
    return str(item.get("type")), str(item.get("call_id")), *speaker_and_text(item)


def _exact(item: Item) -> object:
    """The id tells an answer from an equal one of another agent. The session may not get it."""
    return identity(item), str(item.get("encrypted_content") or item.get("id"))


def marks(item: Item) -> list[Mark]:
    """Returns what an item keeps in any shape, the most telling first.

    That is the id of each tool call and result, then their contents, and then its text.
    """
    found = parts(item)
    return [*tool_ids(item), *filter(None, map(_content_mark, found)), *_text_mark(found)]


def tool_ids(item: Item) -> list[Mark]:
    """Returns the kind and the id of each tool call or result in an item."""
    found: list[Mark] = [(part.kind, name) for part in parts(item) if (name := _id_of(part))]
    if not found and item.get("call_id"):
        return [(str(item.get("type")), str(item["call_id"]))]
    return found


def _id_of(part: Part) -> str | None:
    if part.kind not in ("call", "result"):
        return None
    if part.call_id and part.call_id == part.name:  # Gemini pairs them by the tool's name.
        own = (part.block or {}).get("id")
        return str(own) if own else None
    return part.call_id


def _content_mark(part: Part) -> Mark | None:
    if part.kind == "call":
        return "arguments", str(part.name), _canonical(part.content)
    if part.kind == "result":
        content = _parsed(part.content)
        # Gemini takes only an object, so frameworks wrap a result in one.
        while isinstance(content, dict) and len(content) == 1:
            content = _parsed(*content.values())
        return "output", _canonical(content)
    return None


def _text_mark(found: Sequence[Part]) -> Iterator[Mark]:
    speech = [part for part in found if part.kind == "speech" and part.content]
    if text := "".join("".join(plain_text(part.content) for part in speech).split()):
        yield "text", speech[0].speaker, text


def _canonical(value: Any) -> str:
    return json.dumps(_parsed(value), sort_keys=True)


def _parsed(value: Any) -> Any:
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value
