"""pydantic-ai's records and entries, as a conversation's values and items."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai import DeferredToolRequests, RunUsage
from pydantic_ai.conversation_store import ConversationConflict, ConversationRecord
from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter
from pydantic_core import to_jsonable_python

from turnlog.adapters.frameworks import load
from turnlog.format import items
from turnlog.items.pydantic_ai import ENTRY_ID
from turnlog.sessions.conversations import Conversation, Traced, Values

FRAMEWORK = "pydantic-ai"

_BRANCH, _WAITING = "branch ", "waiting "  # before the id of a branch's last entry
_usage = TypeAdapter(RunUsage)
_requests = TypeAdapter(DeferredToolRequests)


def conflict(conversation_id: str, cause: Exception) -> ConversationConflict:
    return ConversationConflict(
        conversation_id, message=f"Conversation {conversation_id!r}: {cause}"
    )


def as_items(messages: list[ModelMessage]) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = items.decode(ModelMessagesTypeAdapter.dump_json(messages))
    return found


def as_message(data: bytes) -> ModelMessage:
    return load(lambda each: ModelMessagesTypeAdapter.validate_json(b"[%s]" % each)[0], data, 1)


def entry_id(found: Conversation, item_id: int, item: Mapping[str, Any]) -> str:
    """Returns an entry's id, which knows its conversation. A Session adds items that have none."""
    return Traced(item.get(ENTRY_ID) or f"{found.uid}:{item_id}", found.session_id)


def line_to(found: Conversation, entry: str | None) -> list[int] | None:
    """Returns the ids of the items up to an entry, or None if the conversation lacks that."""
    if entry is None:
        return []
    if not found.exists:
        return None
    uid, _, number = entry.partition(":")
    if uid == found.uid and number.isdecimal() and int(number) in (listed := found.ids()):
        return listed[: listed.index(int(number)) + 1]
    return found.line_to(ENTRY_ID, entry)


def revision(found: Conversation) -> str | None:
    """Returns the revision. A redaction, or a change through a Session, makes another."""
    if not (form := found.values.form):
        return None
    is_as_saved = form["listed"] == found.changed_version
    return str(form["revision"] if is_as_saved else f"{form['revision']}+{found.changed_version}")


def record_of(found: Conversation) -> ConversationRecord | None:
    """Returns the record, or None if only a run has begun and nothing has been saved."""
    if (stored := revision(found)) is None:
        return None
    (form, texts, _), name = found.values, found.session_id
    last = found.ids(len(found) - 1)
    head = entry_id(found, last[0], items.decode(found.contents(last)[0])) if last else None
    waiting = {
        key.removeprefix(_WAITING): _put_together(form[key], texts[key])
        for key in form
        if key.startswith(_WAITING)
    }
    current = waiting.pop("", None)
    branches = sorted(filter(lambda key: key.startswith(_BRANCH), form), key=form.__getitem__)
    return ConversationRecord(
        conversation_id=name,
        head_id=head,
        usage=_usage.validate_python(form["usage"]),
        deferred_tool_requests=current if head == form.get("head") else None,
        scope=found.subject,
        forked_from=form.get("forked_from"),
        forked_at=form.get("forked_at") and Traced(form["forked_at"], name),
        title=texts.get("title"),
        metadata=texts.get("metadata"),
        branches=[Traced(key.removeprefix(_BRANCH), name) for key in branches],
        branch_deferred_tool_requests=waiting,
        revision=stored,
        updated_at=datetime.fromisoformat(form["updated_at"]),
    )


def values_of(record: ConversationRecord) -> Values:
    """Returns all of a record but its branches, which depend on those that are stored."""
    form: dict[str, Any] = {
        "head": record.head_id,
        "revision": record.revision,
        "updated_at": record.updated_at.isoformat(),
        "usage": _usage.dump_python(record.usage, mode="json"),
        "forked_from": record.forked_from,
        "forked_at": record.forked_at,
    }
    texts = details_of({"title": record.title, "metadata": record.metadata})
    waiting = {**record.branch_deferred_tool_requests, "": record.deferred_tool_requests}
    for tip, requests in waiting.items():
        if requests is not None:
            form[_WAITING + tip], texts[_WAITING + tip] = _taken_apart(requests)
    return Values(form, texts)


def details_of(details: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := details.keys() - {"title", "metadata"}:
        raise NotImplementedError(f"Turnlog does not store a conversation's {min(unknown)!r}.")
    found: dict[str, Any] = to_jsonable_python(details)
    return found


def in_place_of(old: Values, new: Values, branches: list[str]) -> Values:
    """Returns the values for a save. Each branch keeps its number for as long as that sorts it."""
    form, number = dict.fromkeys(old.form) | dict(new.form), 0
    for tip in branches:
        form[_BRANCH + tip] = number = max(old.form.get(_BRANCH + tip, 0), number + 1)
    texts = dict.fromkeys(old.texts) | dict(new.texts)
    if old.form:  # A save never undoes an update.
        texts = {key: each for key, each in texts.items() if key.startswith(_WAITING)}
    return Values(form, texts)


def _taken_apart(requests: DeferredToolRequests) -> tuple[dict[str, Any], list[Any]]:
    """Returns the structure of the requests, and what redaction may reach, by position."""
    form = _requests.dump_python(requests, mode="json")
    texts = [holder[key] for holder, key in _places_of_text(form)]
    for holder, key in _places_of_text(form):
        holder[key] = None
    return form, texts


def _put_together(form: dict[str, Any], texts: list[Any]) -> DeferredToolRequests:
    whole = items.decode(items.encode(form, "The requests"))
    for (holder, key), text in zip(_places_of_text(whole), texts, strict=False):
        holder[key] = text
    return load(_requests.validate_json, items.encode(whole, "The requests"))


def _places_of_text(form: dict[str, Any]) -> list[tuple[dict[str, Any], str]]:
    calls = [*form["calls"], *form["approvals"]]
    by_call = form["metadata"], form["validated_args"]
    return [
        *((call, key) for call in calls for key in ("args", "provider_details")),
        *((each, call_id) for each in by_call for call_id in each),
    ]
