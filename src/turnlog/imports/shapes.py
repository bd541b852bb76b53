"""Tells a conversation from an item, and reads one of each shape that is known."""

from typing import Any

from turnlog.imports import chat_exports
from turnlog.imports.conversation import Conversation, quoted, too_large
from turnlog.imports.converting import as_message
from turnlog.imports.long_json import OVERSIZED, LongList
from turnlog.items.parts import as_list
from turnlog.items.responses import is_responses_item

ITEM_KEYS = ("items", "messages")
KNOWN = (
    "Turnlog reads the exports of ChatGPT, Claude and ShareGPT, and conversations that have one "
    "list, under either `items` or `messages`"
)

_EXPORTS = {
    "mapping": ("ChatGPT", chat_exports.chatgpt),
    "chat_messages": ("Claude", chat_exports.claude),
}
LIST_KEYS = (*ITEM_KEYS, *_EXPORTS, "conversations")  # under which a conversation has its messages
_OTHER_KEYS = {"conversations", "conversation", "turns", "dialog", "dialogue", "history", "chat"}
_SPEAKER_KEYS = {"role", "from", "sender", "speaker", "author"}


def is_conversation(value: Any) -> bool:
    """True for a conversation, even of an unknown shape, so that none is stored as an item."""
    if not isinstance(value, dict):
        return isinstance(value, list | LongList)
    if "role" in value:
        return False
    if any(key in value for key in ITEM_KEYS):
        return True
    return not is_known_item(value) and (
        _is_empty_chat(value) or _key_of_messages(value) is not None
    )


def is_known_item(value: Any) -> bool:
    return isinstance(value, dict) and (is_responses_item(value) or bool(as_message(value)))


def read(value: Any, place: str, default_id: str) -> Conversation:
    if value is OVERSIZED:
        return refused(place, too_large("it"))
    is_bare = isinstance(value, list | LongList)
    if is_bare and any(isinstance(each, dict) and is_conversation(each) for each in value):
        return refused(place, "it is a list of conversations, which needs a file of its own")
    rest = {"items": value} if is_bare else value
    if not isinstance(rest, dict):
        return refused(place, f"it is not a conversation. {KNOWN}")
    if lists := [key for key in ITEM_KEYS if isinstance(rest.get(key), list | LongList)]:
        if len(lists) > 1:
            return refused(place, "it needs one list, under either `items` or `messages`")
        return _of_list(rest, lists[0], place, default_id)
    if _is_empty_chat(rest):
        conversation = _of_export({**rest, "mapping": {}}, "mapping", place, default_id)
        conversation.warn("Conversations for which the export has no messages were stored empty")
        return conversation
    for key in _EXPORTS:
        if key in rest:
            return _of_export(rest, key, place, default_id)
    turns = rest.get("conversations")
    if isinstance(turns, list) and (  # ShareGPT
        not turns or OVERSIZED in turns or any(map(is_known_item, turns))
    ):
        own_id = _as_text(rest.pop("id", None))
        conversation = _of_list(rest, "conversations", place, own_id or default_id)
        conversation.needs_converting = True
        return conversation
    if (found := _key_of_messages(rest)) is not None:
        return refused(place, f"what it has under {quoted(found)} is of an unknown shape. {KNOWN}")
    return refused(place, f"it has no list of messages. {KNOWN}")


def refused(place: str, fault: str) -> Conversation:
    return Conversation(None, place, faults=[(place, fault)])


def _is_empty_chat(value: dict[str, Any]) -> bool:
    """True for one of ChatGPT's conversations that has a title and no messages at all."""
    rest = {key: each for key, each in value.items() if key != "mapping" or each is not None}
    is_chat = "conversation_id" in rest or rest.keys() >= {"id", "create_time"}
    says_nothing = not rest.keys() & {*ITEM_KEYS, *_SPEAKER_KEYS, "type", "content", "text"}
    return is_chat and "title" in rest and says_nothing and _key_of_messages(rest) is None


def _of_export(value: dict[str, Any], key: str, place: str, default_id: str) -> Conversation:
    product, reader = _EXPORTS[key]
    messages = value[key].values() if isinstance(value[key], dict) else as_list(value[key])
    try:
        if OVERSIZED in messages:
            named = reader({**value, key: type(value[key])()}, place, default_id)
            named.faults.append((place, too_large("one of its messages")))
            return named
        return reader(value, place, default_id)
    except ValueError as error:
        return refused(place, f"it cannot be read as a {product} conversation: {error}")


def _of_list(rest: dict[str, Any], key: str, place: str, default_id: Any) -> Conversation:
    items = rest.pop(key)
    session_id, subject = (_as_text(rest.pop(key, None)) for key in ("session_id", "subject"))
    # Whatever else the line says is kept too.
    metadata = (
        rest["metadata"] if [*rest] == ["metadata"] and isinstance(rest["metadata"], dict) else rest
    )
    conversation = Conversation(
        default_id if session_id is None else session_id, place, subject, metadata
    )
    if key != "items" and isinstance(rest.get("system"), str | list):
        conversation.system = rest["system"]
    for index, item in enumerate(items):
        conversation.add(index, f"{place}, item {index + 1}", item)
    return conversation


def _as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _key_of_messages(value: dict[str, Any]) -> str | None:
    for key, each in value.items():
        is_named = key in _OTHER_KEYS and isinstance(each, list | dict | LongList)
        if key in _EXPORTS or is_named or _holds_messages(each, depth=4):
            return key
    return None


def _holds_messages(value: Any, depth: int) -> bool:
    if not depth or not isinstance(value, list | dict):
        return False
    if isinstance(value, dict):
        return any(_holds_messages(each, depth - 1) for each in value.values())
    return any(
        (isinstance(each, dict) and each.keys() & _SPEAKER_KEYS) or _holds_messages(each, depth - 1)
        for each in value
    )
