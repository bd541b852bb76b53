"""A conversation from ChatGPT's or Claude's export: the messages along its current branch."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

import msgspec

from turnlog.imports.conversation import Conversation, Warn, quoted
from turnlog.imports.converting import is_empty
from turnlog.items.parts import Item, as_list

_Time = float | datetime | None

_THINKER = "a8km123"  # the tool under whose name ChatGPT exports the thinking of some models
_HIDDEN_CONTENT = "user_editable_context", "model_editable_context"
# ChatGPT's mark is U+E200, its kind, each of its fields after U+E202, and U+E201.
_MARK = re.compile(
    r"""(?P<space>[ ]?)(?:
        \ue200(?P<body>[^\ue200\ue201]*)\ue201
        | \ue200[!-~\ue202]*  # where the answer was cut off
        | (?:file)?cite(?:turn\d+[a-z]+\d+)+  # which has lost its private characters
        # The forms of earlier years
        | (?:&\#8203;)?(?:``)?【oaicite:\d+】(?:``)?(?:&\#8203;)?
        | :{1,2}contentReference\[oaicite:\d+\]\{index=\d+\}
        | 【\d+(?::\d+)?†[^【】\n]*】
    )""",
    re.VERBOSE,
)
_AROUND_CITED_TEXT = re.compile(r"[\ue201-\ue206]")


class _Author(msgspec.Struct):
    role: str
    name: str | None = None


class _Message(msgspec.Struct):
    author: _Author
    content: dict[str, Any] | None = None
    create_time: _Time = None
    recipient: str | None = None
    channel: str | None = None
    metadata: dict[str, Any] | None = None


class _Node(msgspec.Struct):
    message: _Message | None = None
    parent: str | None = None


class _ChatGpt(msgspec.Struct):
    mapping: dict[str, _Node]
    current_node: str | None = None
    conversation_id: str | None = None
    id: str | None = None
    title: str | None = None
    create_time: _Time = None
    update_time: _Time = None


class _Attachment(msgspec.Struct):
    file_name: str | None = None
    extracted_content: str | None = None


class _ClaudeMessage(msgspec.Struct):
    sender: str
    uuid: str | None = None
    parent_message_uuid: str | None = None
    created_at: _Time = None
    text: str | None = None
    content: list[Any] | str | None = None
    attachments: list[_Attachment] | None = None
    files: list[_Attachment] | None = None


class _Claude(msgspec.Struct):
    chat_messages: list[_ClaudeMessage]
    current_leaf_message_uuid: str | None = None
    uuid: str | None = None
    name: str | None = None
    created_at: _Time = None
    updated_at: _Time = None


def chatgpt(value: Item, place: str, default_id: str) -> Conversation:
    """Raises ValueError if it is malformed."""
    chat = msgspec.convert(value, _ChatGpt)
    metadata = _metadata(value, chat, chat.title, chat.create_time, chat.update_time)
    session_id = chat.conversation_id or chat.id or default_id
    conversation = Conversation(session_id, place, None, metadata, needs_converting=True)
    messages = {key: node.message for key, node in chat.mapping.items() if node.message}
    parents = {key: node.parent for key, node in chat.mapping.items()}
    times = {key: _time(message.create_time) for key, message in messages.items()}
    is_unanswered = all(message.author.role == "user" for message in messages.values())
    branch = _branch(conversation, parents, times, chat.current_node, is_unanswered)
    called = False
    for index, key in enumerate(branch):
        message, at = messages[key], f"{place}, message {index + 1}"
        if _is_thinking(message):
            conversation.warn("Left out: content of type `thoughts`", at)
            continue
        item = _of_chatgpt(message, partial(conversation.warn, place=at))
        metadata = message.metadata or {}
        is_output, is_call = item["role"] == "tool", "function_call" in item
        # ChatGPT pads a conversation with empty messages.
        if not (item.get("content") or is_call or (is_output and called)):
            continue
        called = is_call
        if _is_hidden(message) and not (is_output or is_call):
            conversation.warn("Left out: hidden messages, such as custom instructions", at)
            continue
        if metadata.get("citations") or metadata.get("content_references"):
            conversation.warn("Left out: the field `citations`", at)
        conversation.add(index, at, item, times[key])
    return conversation


def _is_thinking(message: _Message) -> bool:
    is_to_nobody = message.author.role == "assistant" and message.recipient in (None, "all")
    is_analysis = is_to_nobody and message.channel == "analysis"
    return is_analysis or _THINKER in (message.author.name, message.recipient)


def _is_hidden(message: _Message) -> bool:
    is_marked = (message.metadata or {}).get("is_visually_hidden_from_conversation")
    return bool(is_marked) or (message.content or {}).get("content_type") in _HIDDEN_CONTENT


def _of_chatgpt(message: _Message, warn: Warn) -> Item:
    role, parts = message.author.role, [*_chatgpt_parts(message.content or {})]
    to_a_tool = role == "assistant" and message.recipient not in (None, "all")
    if to_a_tool and all(
        part["type"] == "text" and isinstance(part.get("text"), str) for part in parts
    ):
        text = "\n".join(part["text"] for part in parts)
        call: Item = {"name": message.recipient, "input": text}
        with suppress(ValueError, RecursionError):
            call["arguments"] = text if isinstance(json.loads(text), dict) else None
        return {"role": role, "function_call": call}
    if role == "assistant":  # In what a user pasted or a tool gave, the marks are data.
        for part in parts:
            if isinstance(part.get("text"), str):
                part["text"] = _without_marks(part["text"], warn)
        parts = [part for part in parts if not is_empty(part)]
    shown = any(part["type"] == "image" for part in parts)
    for file in as_list((message.metadata or {}).get("attachments")):
        if isinstance(file, dict) and not (shown and "width" in file):
            parts.append({"type": "file", "file_name": file.get("name")})
    return {"role": role, "content": parts, "name": message.author.name if role == "tool" else None}


def _chatgpt_parts(content: Any) -> Iterator[Item]:
    match content:
        case {"parts": list(parts)}:
            for part in parts:
                yield from _chatgpt_parts(part)
        case {"content_type": "image_asset_pointer"}:
            yield {"type": "image"}
        case {"content_type": "tether_quote" | "sonic_webpage" as kind}:  # with its address
            yield {**content, "type": kind}
        case str(text) | {"text": str(text)} | {"result": str(text)}:
            if text:
                yield {"type": "text", "text": text}
        case dict(fields) if any(fields[key] for key in fields if key != "content_type"):
            yield {**fields, "type": fields.get("content_type")}


def claude(value: Item, place: str, default_id: str) -> Conversation:
    """Raises ValueError if it is malformed."""
    chat = msgspec.convert(value, _Claude)
    metadata = _metadata(value, chat, chat.name, chat.created_at, chat.updated_at)
    conversation = Conversation(
        chat.uuid or default_id, place, None, metadata, needs_converting=True
    )
    messages = chat.chat_messages
    if any(each.parent_message_uuid for each in messages):  # Older exports have no links.
        by_id = {each.uuid: each for each in messages if each.uuid}
        if len(by_id) < len(messages):
            raise ValueError("its messages do not each have a uuid of their own")
        parents = {key: each.parent_message_uuid for key, each in by_id.items()}
        times = {key: _time(each.created_at) for key, each in by_id.items()}
        leaf = chat.current_leaf_message_uuid
        is_unanswered = all(each.sender == "human" for each in messages)
        messages = [
            by_id[key] for key in _branch(conversation, parents, times, leaf, is_unanswered)
        ]
    for index, message in enumerate(messages):
        files = [*(message.attachments or ()), *(message.files or ())]
        said = [part for part in as_list(message.content) if not is_empty(part)]
        parts = [*map(_claude_file, files), *(said or as_list(message.text))]
        item = {"role": message.sender, "content": parts}
        conversation.add(index, f"{place}, message {index + 1}", item, _time(message.created_at))
    return conversation


def _claude_file(file: _Attachment) -> Item:
    if file.extracted_content:
        return {"type": "text", "text": f"[{file.file_name or 'pasted'}]\n{file.extracted_content}"}
    return {"type": "file", "file_name": file.file_name}


def _branch(
    conversation: Conversation,
    parents: Mapping[str, str | None],
    times: Mapping[str, datetime | None],
    leaf: str | None,
    is_unanswered: bool,
) -> list[str]:
    """Returns the messages from the root to `leaf`.

    A node that is not in `times` has no message.
    """
    # Claude's first message, and each edit of it, has a parent that the export leaves out.
    are_edits = is_unanswered and all(parents.values())
    if not are_edits and not any(parent in parents for parent in parents.values()):
        return list(times)  # With no links there are no branches.
    if leaf not in parents:
        inner, earliest = set(parents.values()), datetime.min.replace(tzinfo=UTC)
        leaves = [key for key in reversed(list(parents)) if key not in inner] or list(parents)
        leaf = max(leaves, key=lambda key: times.get(key) or earliest, default=None)
        if len(leaves) > 1:
            conversation.warn("Where the export names no current branch, the newest was taken")
    path: list[str] = []
    while leaf is not None and leaf in parents:
        if len(path) == len(parents):
            raise ValueError("its messages are linked in a circle")
        path.append(leaf)
        leaf = parents[leaf]
    branch = [key for key in reversed(path) if key in times]
    if others := len(times) - len(branch):
        conversation.warn("Left out: messages that are not on the current branch", count=others)
    return branch


def _metadata(
    value: Item, read: msgspec.Struct, title: str | None, created: _Time, updated: _Time
) -> Item:
    rest = {key: each for key, each in value.items() if key not in read.__struct_fields__}
    times = {"created_at": _time(created), "updated_at": _time(updated)}
    found = {**rest, "title": title, **{key: at and at.isoformat() for key, at in times.items()}}
    return {key: each for key, each in found.items() if each}


def _time(value: _Time) -> datetime | None:
    try:
        if isinstance(value, datetime):
            return value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC)
        if not value:
            return None
        # Some messages' times are in milliseconds. In seconds they would lie past the year 5000.
        return datetime.fromtimestamp(value / 1000 if value > 1e11 else value, UTC)
    except (OverflowError, OSError, ValueError):
        raise ValueError("one of its times is out of range") from None


def _without_marks(text: str, warn: Warn) -> str:
    """Takes the marks for citations and widgets out of ChatGPT's text, and keeps their words."""

    def replacement(mark: re.Match[str]) -> str:
        kind, *fields = (mark["body"] or "cite").split("\ue202")
        if words := _words(kind, fields):
            return mark["space"] + words
        is_citation = kind.endswith("cite")
        warn(
            "Left out: citation marks"
            if is_citation
            else f"Left out: widgets of type {quoted(kind)}"
        )
        return mark["space"] if text[mark.end() : mark.end() + 1].isalnum() else ""

    return _AROUND_CITED_TEXT.sub("", _MARK.sub(replacement, text))


def _words(kind: str, fields: list[str]) -> str | None:
    """Returns what a reader saw as part of the sentence."""
    match kind, fields:
        case "url", [label, address, *_] if "://" in address:
            return f"[{label}]({address})"
        case "url" | "link" | "link_title" | "video", [label, *_]:
            return label
        case _, [data, *_] if kind.endswith(("entity", "genui")):
            return _words_in_json(data) if data.startswith(("[", "{")) else data
    return None


def _words_in_json(data: str) -> str | None:
    with suppress(ValueError, RecursionError):
        match json.loads(data):
            case [_, str(name), *_]:
                return name
            case dict(widgets):
                for kind, widget in widgets.items():
                    if kind.startswith("math") and isinstance(widget, dict):
                        return str(widget.get("content") or "")
    return None
