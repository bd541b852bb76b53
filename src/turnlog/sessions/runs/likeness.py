"""Recognises one message in the shapes that different APIs and frameworks give it."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from turnlog.items import texts_of
from turnlog.items.catalogue import parts
from turnlog.items.display import speaker_and_text
from turnlog.items.parts import Item, Part, as_list, plain_text

Mark = tuple[str, ...]

_FILE = re.compile(r"(?P<url>https?://\S+)|(?:data:[^,]*,)?(?P<data>[A-Za-z0-9+/=]{40,})")


class Answers:
    """Remembers a run's answers, to tell which call made an item that the session is given."""

    def __init__(self) -> None:
        self._calls: dict[object, list[int]] = {}  # for each time that it was answered

    def __bool__(self) -> bool:
        return bool(self._calls)

    def note(self, call: int, output: Sequence[Item], response_id: str | None = None) -> None:
        keys, all_parts = list[object](), list[Part]()
        for item in output:
            found, same = parts(item), identity(item)
            keys += {_exact(item, same), same, *_marks(item, found)}
            all_parts += found
        # A framework may make one message of several.
        said = set(_text_mark(all_parts)).difference(keys)
        for key in (*keys, *said, ("response", response_id or "")):
            self._calls.setdefault(key, []).append(call)

    def makers_of(self, given: Sequence[Item]) -> list[int | None]:
        """Returns the call that made each item. Equal ones go to the last such calls, in order."""
        found, later = list[int | None](), Counter[object]()
        for item in reversed(given):
            key = next(filter(self._calls.__contains__, _keys_of(item)), None)
            calls = self._calls.get(key)
            found.append(calls[max(len(calls) - 1 - later[key], 0)] if calls else None)
            later[key] += 1
        return found[::-1]


def _keys_of(item: Item) -> Iterator[object]:
    """Yields what an item may be known by among a run's answers, the most telling first."""
    yield _exact(item, same := identity(item))
    metadata = item.get("response_metadata")  # LangChain's
    own = metadata.get("id") if isinstance(metadata, dict) else None
    ids = item.get("id"), own, item.get("provider_response_id")  # The last is pydantic-ai's.
    yield from (("response", str(each)) for each in ids if each)
    yield same
    found = parts(item)
    if any(part.speaker == "assistant" and part.kind != "result" for part in found):
        yield from _marks(item, found)


def identity(item: Item) -> tuple[object, ...]:
    """Returns what stays the same of a model's output on its way into the session."""
    return str(item.get("type")), str(item.get("call_id")), *speaker_and_text(item)


def _exact(item: Item, its_identity: object) -> object:
    """The id tells an answer from an equal one of another agent. The session may not get it."""
    return its_identity, str(item.get("encrypted_content") or item.get("id"))


def marks(item: Item) -> list[Mark]:
    """Returns what an item keeps in any shape, the most telling first.

    That is the id of each tool call and result, then their contents, and then its text and files.
    """
    return _marks(item, parts(item))


def _marks(item: Item, found: Sequence[Part]) -> list[Mark]:
    return [*_tool_ids(item, found), *filter(None, map(_content_mark, found)), *_said(item, found)]


def telling_marks(item: Item) -> set[Mark]:
    """Returns the marks that tell an item from any other. Equal tool calls differ by their ids."""
    found = parts(item)
    of_tools = _tool_ids(item, found) or filter(None, map(_content_mark, found))
    return {*of_tools, *_said(item, found)}


def blocks_of(item: Item) -> list[Item]:
    """Returns a message for each block, if a message is just several of those."""
    key = "content" if "content" in item else "parts"
    if "role" not in item or item.get("tool_calls") or item.get("tool_call_id"):
        return []
    blocks = as_list(item.get(key))
    return [{"role": item["role"], key: [each]} for each in blocks] if len(blocks) > 1 else []


def arguments_mark(tool: object, arguments: object) -> Mark:
    return "arguments", str(tool), _canonical(arguments)


def tool_ids(item: Item) -> list[Mark]:
    """Returns the kind and the id of each tool call or result in an item."""
    return _tool_ids(item, parts(item))


def _tool_ids(item: Item, found: Sequence[Part]) -> list[Mark]:
    ids: list[Mark] = [(part.kind, name) for part in found if (name := id_of(part))]
    if not ids and item.get("call_id"):
        return [(str(item.get("type")), str(item["call_id"]))]
    return ids


def id_of(part: Part) -> str | None:
    """Returns the id of a tool call or of its result, if it has one."""
    if part.kind not in ("call", "result"):
        return None
    if part.call_id and part.call_id == part.name:  # Gemini pairs them by the tool's name.
        own = (part.block or {}).get("id")
        return str(own) if own else None
    return part.call_id


def _content_mark(part: Part) -> Mark | None:
    if part.kind == "call":
        return arguments_mark(part.name, part.content)
    if part.kind == "result":
        content = _parsed(part.content)
        # Gemini takes only an object, so frameworks wrap a result in one.
        while isinstance(content, dict) and len(content) == 1:
            content = _parsed(*content.values())
        return "output", _canonical(content)
    return None


def _said(item: Item, found: Sequence[Part]) -> Iterator[Mark]:
    yield from _text_mark(found)
    if any(part.kind == "media" for part in found):
        files = filter(None, map(_FILE.fullmatch, texts_of(item)))
        yield from (("file", each["url"] or each["data"]) for each in files)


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
