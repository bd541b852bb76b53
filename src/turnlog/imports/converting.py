"""Makes Responses items of other APIs' messages, so that the Runner can go on from them.

What a row becomes depends only on the rows before it, so a source that has grown converts to a
longer list with the same start.
"""

import json
import mimetypes
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any

from turnlog.format import items
from turnlog.imports.conversation import Conversation, Warn, quoted
from turnlog.items.langchain import as_chat_message, tool_block
from turnlog.items.parts import Item, as_list
from turnlog.items.responses import is_responses_item

_SAYING = {"content", "tool_calls", "function_call", "refusal", "audio"}
_SPEAKERS = {
    **{role: role for role in ("user", "assistant", "system", "developer", "tool", "function")},
    "human": "user",
    **dict.fromkeys(["ai", "gpt", "chatgpt", "bing", "bard", "model"], "assistant"),
    **dict.fromkeys(["observation", "function_response"], "tool"),
}
# Nobody misses these in a transcript, so they leave no mark in it.
_UNSEEN = (
    *("thinking", "redacted_thinking", "reasoning", "thoughts", "reasoning_recap", "token_budget"),
    *("audio_asset_pointer", "real_time_user_audio_video_asset_pointer"),
)
_MEDIA = ("image", "image_url", "file", "document", "audio", "input_audio", "video")
_CARRIED = {
    *("role", "type", "content", "refusal", "audio"),
    *("tool_calls", "function_call", "tool_call_id"),
}
_LONGEST_ID, _LONGEST_NAME = 40, 64  # that OpenAI takes
_CONVERT = "Import again with --convert (convert=True)"


def review(conversation: Conversation) -> None:
    """Warns of each item that is about to be stored as it is, and is not a Responses item."""
    if conversation.system:
        conversation.warn(f"System prompts were kept only as metadata. {_CONVERT}")
    for row in conversation.rows():
        if not is_responses_item(item := items.decode(row.item)):
            foreign = f"The Runner cannot go on from messages in another API's form. {_CONVERT}"
            conversation.warn(foreign if as_message(item) else _unknown(item), row.place)


def converted(source: Conversation) -> Conversation:
    """Returns the conversation with its messages as Responses items."""
    result, calls = source.without_rows(), _Calls()
    if prompt := _content("system", as_list(source.system), result.warn):
        result.add("system", source.place, {"role": "system", "content": prompt})
    for row in source.rows():
        warn = partial(result.warn, place=row.place)
        for number, item in enumerate(_items(items.decode(row.item), calls, warn)):
            key = f"{row.key}+{number}" if number else row.key
            result.add(key, row.place, item, row.time, row.expired)
    if calls.unanswered:
        what = "Tool calls with no output are stored, but the Runner does not send them"
        result.warn(what, count=calls.unanswered)
    return result


def as_message(item: Item) -> Item | None:
    """Returns a message with the keys of Chat Completions. None if its shape is unknown."""
    if message := as_chat_message(item):
        return _spoken(message["role"], message)
    match item:
        case {"from": str(speaker), "value": value, **rest}:
            return _from_sharegpt(speaker, value, rest)
    return _spoken(item.get("role"), item)


def is_empty(block: Any) -> bool:
    return not block or (isinstance(block, dict) and block.get("text") == "")


def _spoken(speaker: Any, fields: Item) -> Item | None:
    role = _SPEAKERS.get(str(speaker).lower())
    readable = isinstance(fields.get("content"), str | list | None) or role in ("tool", "function")
    return {**fields, "role": role} if role and readable and fields.keys() & _SAYING else None


def _from_sharegpt(speaker: str, value: Any, rest: Item) -> Item | None:
    if speaker != "function_call":
        return _spoken(speaker, {**rest, "content": value})
    with suppress(TypeError, ValueError, RecursionError):
        value = json.loads(value)
    if isinstance(value, str):
        return {**rest, "role": "assistant", "content": value}
    return {**rest, "role": "assistant", "tool_calls": as_list(value)}


def _unknown(item: Item) -> str:
    key = next((key for key in ("type", "role", "from") if key in item), None)
    shape = f"with {key} {quoted(item[key])}" if key else "with no type or role"
    return f"Unknown items {shape} were stored as they are, and the Runner may refuse them"


def _items(item: Item, calls: "_Calls", warn: Warn) -> Iterator[Item]:
    if is_responses_item(item):
        yield calls.passing(item)
    elif message := as_message(item):
        yield from _of_message(message, calls, warn)
    else:
        warn(_unknown(item))
        yield calls.passing(item)


def _of_message(message: Item, calls: "_Calls", warn: Warn) -> Iterator[Item]:
    role, content = message["role"], message.get("content")
    is_output = role in ("tool", "function")
    for key, value in message.items():
        if value and key not in _CARRIED and not (is_output and key == "name"):
            warn(f"Left out: the field {quoted(key)}")
    if is_output:
        yield from calls.output(message.get("tool_call_id"), message.get("name"), content, warn)
        return
    blocks = [*as_list(content), *as_list(message.get("refusal"))]
    if audio := message.get("audio"):  # a spoken answer, whose transcript may be the content too
        transcript = audio.get("transcript") if isinstance(audio, dict) else None
        blocks = [each for each in blocks if each and each != transcript]
        blocks.append({"type": "audio", "transcript": transcript})
    for is_tool_use, run in groupby(blocks, lambda block: bool(tool_block(block))):
        if is_tool_use:
            yield from (item for block in run for item in _of_tool_block(block, calls, warn))
        elif said := _content(role, list(run), warn):
            yield calls.passing({"role": role, "content": said})
    requests = [*as_list(message.get("tool_calls")), *as_list(message.get("function_call"))]
    for request in requests:
        yield from calls.call(request, warn)
    if not requests and all(map(is_empty, blocks)):
        warn("Left out: empty messages")


def _of_tool_block(block: Item, calls: "_Calls", warn: Warn) -> Iterator[Item]:
    if tool_block(block) == "call":
        return calls.call(block, warn)
    if block.get("is_error"):
        warn("Left out: the field `is_error`")
    return calls.output(block.get("tool_use_id"), block.get("name"), block.get("content"), warn)


class _Calls:
    """Gives each call an id of its own, as the Runner sends only one call for an id.

    Chat Completions also wants each output to follow its call, with no message between them.
    """

    def __init__(self) -> None:
        self.unanswered = 0
        self._ids: set[str] = set()
        self._open: list[tuple[Any, Item]] = []  # each with its id in the source
        self._interrupted: dict[str, Item] = {}
        self._answering = False

    def call(self, request: Any, warn: Warn) -> Iterator[Item]:
        match request:
            case {"function": {"name": str()} as fields} | {"custom": {"name": str()} as fields}:
                pass
            case {"name": str()}:
                fields = request
            case _:
                warn("Left out: tool calls with no name")
                return
        arguments = _as_text(fields.get("arguments") or fields.get("args"))
        if not arguments:
            given = fields.get("input") or {}
            arguments = _as_text(given if isinstance(given, dict) else {"input": given})
        name = re.sub(r"[^\w-]", "_", fields["name"], flags=re.ASCII)[:_LONGEST_NAME] or "tool"
        if name != fields["name"]:
            warn("Tool names that OpenAI would refuse were respelled")
        source_id = request.get("call_id") or request.get("id")
        call_id = self._free_id(source_id)
        if source_id and call_id != source_id:
            warn("Tool calls whose id was used before, or is too long, got a new id")
        item = {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}
        yield self._opened(source_id, item)

    def output(self, source_id: Any, name: Any, value: Any, warn: Warn) -> Iterator[Item]:
        if (index := self._find(source_id, name)) is None:
            if earlier := self._interrupted.pop(str(source_id), None):
                warn("Tool calls were repeated before an output that came late")
                self.unanswered -= 1
            else:
                warn("Tool outputs with no call were given a call with no arguments")
            request = earlier or {"name": str(name or "tool")}
            yield from self.call({**request, "call_id": None}, warn)
            index = -1
        call_id, output = self._closed(index)["call_id"], _output(value, warn)
        yield {"type": "function_call_output", "call_id": call_id, "output": output}

    def passing(self, item: Item) -> Item:
        """Takes note of an item that is stored as it is."""
        if item.get("type") == "function_call" and "call_id" in item:
            self._opened(item["call_id"], item)
        elif item.get("type") == "function_call_output":
            if (index := self._find(item.get("call_id"), None)) is not None:
                self._closed(index)
            elif self._interrupted.pop(str(item.get("call_id")), None):
                self.unanswered -= 1
        elif "role" in item:
            self._interrupt()
        return item

    def _find(self, source_id: Any, name: Any) -> int | None:
        """Finds an output's call: by id, or else the first open one of its name, or the first."""
        if source_id:
            return next((n for n, each in enumerate(self._open) if each[0] == source_id), None)
        named = (n for n, (_, call) in enumerate(self._open) if call.get("name") == name)
        return next(named, 0 if self._open else None)

    def _free_id(self, wanted: Any) -> str:
        number = len(self._ids)
        while (
            not isinstance(wanted, str) or not 0 < len(wanted) <= _LONGEST_ID or wanted in self._ids
        ):
            number += 1
            wanted = f"call_imported_{number}"
        return wanted

    def _opened(self, source_id: Any, call: Item) -> Item:
        if self._answering:
            self._interrupt()
        self._ids.add(str(call["call_id"]))
        self._open.append((source_id, call))
        self.unanswered += 1
        return call

    def _closed(self, index: int) -> Item:
        self.unanswered -= 1
        self._answering = True
        return self._open.pop(index)[1]

    def _interrupt(self) -> None:
        self._interrupted |= {str(source_id): call for source_id, call in self._open if source_id}
        self._open, self._answering = [], False


def _content(role: str, blocks: list[Any], warn: Warn) -> str | list[Item]:
    """Returns content that both of the SDK's model classes take.

    It is a text, unless there are images or files, which only a user or a tool can give.
    """
    kept = [each for block in blocks if (each := _block(role, block, warn))]
    if any(isinstance(each, dict) for each in kept):
        return [
            {"type": "input_text", "text": each} if isinstance(each, str) else each for each in kept
        ]
    # Anthropic cuts a sentence into parts where it cites a source.
    cited = any(isinstance(block, dict) and block.get("citations") for block in blocks)
    return ("" if cited else "\n").join(map(str, kept))


def _output(value: Any, warn: Warn) -> str | list[Item]:
    is_blocks = isinstance(value, list) and all(
        isinstance(each, dict) and "type" in each for each in value
    )
    return _content("tool", value if is_blocks else as_list(_as_text(value)), warn)


def _as_text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)


def _block(role: str, block: Any, warn: Warn) -> str | Item | None:
    if not isinstance(block, dict):
        return _as_text(block)
    kind = block.get("type")
    for key in ("citations", "annotations"):
        if isinstance(block.get(key), list) and block[key]:
            warn(f"Left out: the field `{key}`")
    match block:
        case (
            {"type": "text" | "input_text" | "output_text" | "text-plain", "text": str(text)}
            | {"type": "refusal", "refusal": str(text)}
            | {"type": "document", "source": {"type": "text", "data": str(text)}}
        ):
            return text
        case {"type": "voice_note", "text": str(text)}:
            if block.get("title"):
                warn("Left out: the field `title`")
            return text
        case {"type": "audio" | "input_audio" | "output_audio", "transcript": str(text)} if text:
            warn(f"Left out: content of type {quoted(kind)}, but for its transcript")
            return text
    if role in ("user", "tool") and (media := _media(block)):
        return media
    if role == "tool" and kind not in _MEDIA:  # A tool's output may be any data.
        if "encrypted_content" in block:
            warn("Left out: the field `encrypted_content`")
        return _as_text({key: block[key] for key in block if key != "encrypted_content"})
    warn(f"Left out: content of type {quoted(kind)}")
    name = block.get("file_name") or _address(block)
    label = f"{kind or 'content'} {name}" if name and not str(name).startswith("data:") else kind
    return None if kind in _UNSEEN else f"[not imported: {label or 'content'}]"


def _media(block: Item) -> Item | None:
    address = _address(block)
    match block:
        case {"type": "input_image" | "input_file"}:
            return block
        case {"type": "image_url", "image_url": {"detail": "low" | "high" as detail}} if address:
            return {"type": "input_image", "image_url": address, "detail": detail}
        case {"type": "image" | "image_url"} if address:
            return {"type": "input_image", "image_url": address, "detail": "auto"}
        case {"type": "file", "file": dict(file)} if file.get("file_data") or file.get("file_id"):
            keys = "file_data", "file_id", "filename"
            return {"type": "input_file", **{key: file[key] for key in keys if file.get(key)}}
        # Chat Completions takes no link to a file.
        case {"type": "file" | "document"} if address and address.startswith("data:"):
            suffix = mimetypes.guess_extension(address[5:].partition(";")[0]) or ""
            name = block.get("filename") or f"{block.get('title') or 'document'}{suffix}"
            return {"type": "input_file", "file_data": address, "filename": name}
    return None


def _address(block: Item) -> str | None:
    match block.get("source") or block.get("image_url") or block:
        case str(url) | {"url": str(url)}:
            return url
        case (
            {"data": str(data), "media_type": str(media_type)}
            | {"data": str(data), "mime_type": str(media_type)}
            | {"base64": str(data), "mime_type": str(media_type)}
        ):
            return f"data:{media_type};base64,{data}"
    return None
