"""Conversations from the databases of the Agents SDK's sessions, which are only ever read."""

import base64
import json
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from cryptography.fernet import Fernet, InvalidToken
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from turnlog.format import items
from turnlog.imports.conversation import Conversation, too_large
from turnlog.imports.long_json import is_oversized
from turnlog.storage.foreign import NO_BRANCH, LongRow, Message

_ENVELOPE_BYTES = 1000  # at most, beside the item


class Decryption(NamedTuple):
    """What an EncryptedSession was given."""

    key: str | None
    ttl: int


def conversations(messages: Iterator[Message], decryption: Decryption) -> Iterator[Conversation]:
    for (session_id, branch), group in groupby(messages, itemgetter(0, 1)):
        name = session_id if branch == "main" else f"{session_id}/{branch}"
        conversation = _conversation(name, group, decryption)
        if branch != "main":
            conversation.branch_of = str(session_id)
        if branch == NO_BRANCH:
            what = f"Rows that no branch lists went to a session of their own, ID/{NO_BRANCH}"
            conversation.warn(what, count=conversation.count)
        yield conversation


def _conversation(name: Any, messages: Iterable[Message], decryption: Decryption) -> Conversation:
    conversation = Conversation(name, "the session")
    encrypted, cipher = False, None
    for message in messages:
        place = f"row {message.id}"
        try:
            item = _parsed(message.data)
        except ValueError as error:
            conversation.faults.append((place, str(error)))
            continue
        if not encrypted and _is_envelope(item):
            encrypted = True
            if decryption.key:
                cipher = _cipher(decryption.key, str(message.session_id))
                conversation.faults += ((row.place, _IN_THE_CLEAR) for row in conversation.rows())
            else:
                conversation.faults.append(("the session", _NEEDS_KEY))
        if encrypted and not cipher:
            continue
        try:
            item, expired = _open(cipher, item, decryption.ttl) if cipher else (item, False)
            conversation.add(message.order, place, item, _time(message.created_at), expired)
        except ValueError as error:
            conversation.faults.append((place, str(error)))
    return conversation


def _parsed(data: Any) -> Any:
    if isinstance(data, LongRow):
        limit = items.MAX_ITEM_BYTES
        if b'"__enc__"' in next(data.pieces(), b"")[:100]:  # Its payload is in base64.
            limit = limit * 4 // 3 + _ENVELOPE_BYTES
        if is_oversized(data.pieces(), limit):
            raise ValueError(too_large())
        data = b"".join(data.pieces())
    try:
        return json.loads(data)
    except (ValueError, TypeError, RecursionError):
        raise ValueError("it is not JSON") from None


def _is_envelope(item: Any) -> bool:
    return isinstance(item, dict) and item.get("__enc__") == 1 and "payload" in item


def _cipher(key: str, session_id: str) -> Fernet:
    secret = key.encode()
    with suppress(ValueError):
        if len(decoded := base64.urlsafe_b64decode(key)) == 32:
            secret = decoded
    derive = HKDF(SHA256(), 32, session_id.encode(), b"agents.session-store.hkdf.v1").derive
    return Fernet(base64.urlsafe_b64encode(derive(secret)))


def _open(cipher: Fernet, envelope: Any, ttl: int) -> tuple[Any, bool]:
    """Returns the item, and whether it is past the TTL."""
    if not _is_envelope(envelope):
        raise ValueError(_IN_THE_CLEAR)
    try:
        item = json.loads(cipher.decrypt(envelope["payload"]))
    except (InvalidToken, TypeError, ValueError, RecursionError):
        raise ValueError(
            "it does not decrypt: the source's key is wrong, or it is damaged"
        ) from None
    age = int(time.time()) - cipher.extract_timestamp(envelope["payload"])
    return item, age > ttl


def _time(value: Any) -> datetime | None:
    try:
        moment = (
            value if value is None or isinstance(value, datetime) else datetime.fromisoformat(value)
        )
        return moment and moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except (TypeError, ValueError, OverflowError):
        raise ValueError("its created_at is not a time") from None


_IN_THE_CLEAR = "it is in the clear among encrypted rows, so it cannot be trusted"
_NEEDS_KEY = "it is encrypted, and needs the key of its EncryptedSession (TURNLOG_SOURCE_KEY)"
