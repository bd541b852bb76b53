"""ChatKit's Store. Each thread is the session with its id."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar
from uuid import UUID, uuid4

from chatkit.store import NotFoundError, Store, StoreItemType, default_generate_id
from chatkit.types import Attachment, Page, ThreadItem, ThreadMetadata
from pydantic import TypeAdapter

from turnlog import arguments
from turnlog.adapters.chatkit.attachments import THREAD, Attachments, no_thread
from turnlog.adapters.frameworks import load
from turnlog.errors import ConflictError, ErasedError, SubjectError
from turnlog.format import items
from turnlog.sessions.conversations import (
    Conversation,
    ConversationHandle,
    Given,
    Traced,
    Values,
    WrongSubjectError,
    conversations_in,
)
from turnlog.sessions.handle import Actor, StoreHandle

Context = TypeVar("Context")
Subject = Callable[[Context], str | int | UUID]

_NO_ID = "__fake_id__"  # The Agents SDK gives this to each answer of a Chat Completions model.
_items = TypeAdapter[ThreadItem](ThreadItem)


class ThreadStore(Store[Context]):
    """Its public subclass, TurnlogStore, takes a Store.

    The id of a request's thread carries one handle on that. So the request's late writes neither
    bring back a deleted thread nor repeat redacted text.
    """

    def __init__(self, store: StoreHandle, subject: Subject[Context], actor: Actor | None) -> None:
        if not callable(subject):
            raise TypeError("subject must be a function from a request's context to its user's id.")
        self._store, self._subject = store, subject
        self._actor = actor if callable(actor) else arguments.actor(actor)

    # ChatKit's own ids have 32 bits, so two among a company's threads would be equal.

    def generate_thread_id(self, context: Context) -> str:
        return _long_id("thread")

    def generate_item_id(
        self, item_type: StoreItemType, thread: ThreadMetadata, context: Context
    ) -> str:
        # Only here does the store meet the object that ChatKit goes on with for a new thread.
        thread.id = Traced(thread.id, self._thread(thread.id, context))
        return _long_id(item_type)

    # Threads

    async def load_thread(self, thread_id: str, context: Context) -> ThreadMetadata:
        handle = self._thread(thread_id, context)
        if (thread := await handle.find(_metadata)) is None:
            raise no_thread(thread_id)
        thread.id = Traced(thread.id, handle)
        return thread

    async def save_thread(self, thread: ThreadMetadata, context: Context) -> None:
        fields = thread.model_dump(mode="json", include={*ThreadMetadata.model_fields} - {"id"})
        status = fields.pop("status")
        form = {"created_at": fields.pop("created_at"), "status": status["type"]}

        def save(found: Conversation) -> None:
            found.save(found.given.values)
            found.set_title(found.given.values.texts["title"])

        values = Values(form, fields | {"reason": status.get("reason")})
        await self._write(thread.id, save, Given(values=values), context)

    async def load_threads(
        self, limit: int, after: str | None, order: str, context: Context
    ) -> Page[ThreadMetadata]:
        limit, is_descending = arguments.natural(limit, "limit"), _is_descending(order)
        threads = await conversations_in(self._store, THREAD, self._owner(context), _metadata)
        threads.sort(key=lambda each: (each.created_at.timestamp(), each.id), reverse=is_descending)
        if after:
            ids = [each.id for each in threads]
            if after not in ids:
                raise no_thread(after)
            threads = threads[ids.index(after) + 1 :]
        return Page[ThreadMetadata](**_page(threads[:limit], len(threads) > limit))

    async def delete_thread(self, thread_id: str, context: Context) -> None:
        """Erases the thread and its attachments. Under a legal hold, it raises HoldError."""
        await self._thread(thread_id, context).erase(self._store)
        await self._attachments(context).delete_those_of(thread_id)

    # Their items

    async def load_thread_items(
        self, thread_id: str, after: str | None, limit: int, order: str, context: Context
    ) -> Page[ThreadItem]:
        limit, is_descending = arguments.natural(limit, "limit"), _is_descending(order)

        def read(found: Conversation) -> tuple[list[bytes], bool]:
            position = _position(found, after) if after else len(found) if is_descending else -1
            if is_descending:
                return found.contents(found.ids(position - limit, position))[::-1], position > limit
            stop = position + 1 + limit
            return found.contents(found.ids(position + 1, stop)), stop < len(found)

        stored, has_more = await self._thread(thread_id, context).find(read) or ([], False)
        return Page[ThreadItem](**_page([load(_items.validate_json, e) for e in stored], has_more))

    async def load_item(self, thread_id: str, item_id: str, context: Context) -> ThreadItem:
        handle = self._thread(thread_id, context)
        if stored := await handle.find(lambda found: found.at(_position(found, item_id))):
            return load(_items.validate_json, stored)
        raise no_thread(thread_id)

    async def add_thread_item(self, thread_id: str, item: ThreadItem, context: Context) -> None:
        # ChatKit adds a workflow again when a later turn goes on with it.
        await self._put(thread_id, item, context, may_replace=item.type == "workflow")

    async def save_item(self, thread_id: str, item: ThreadItem, context: Context) -> None:
        await self._put(thread_id, item, context, may_replace=True)

    async def _put(
        self, thread_id: str, item: ThreadItem, context: Context, may_replace: bool
    ) -> None:
        def save(found: Conversation) -> None:
            if not found.exists:
                raise no_thread(thread_id)
            new = found.given.items
            if not may_replace and found.add_once(new, name):  # which spares a search
                return
            if (position := found.position_of("id", name)) is None:
                if not found.add_once(new, name):
                    found.add(new)
                return
            if not (may_replace or [found.at(position)] == new):
                raise ConflictError(
                    f"The thread has another item with the id {name!r}. Nothing was recorded; "
                    "change an item with save_item or a ThreadItemReplacedEvent."
                )
            found.put(position, new)

        name = _long_id("message") if item.id == _NO_ID else item.id
        given = Given([items.decode(item.model_dump_json().encode()) | {"id": name}])
        await self._write(thread_id, save, given, context)

    async def delete_thread_item(self, thread_id: str, item_id: str, context: Context) -> None:
        """Takes the item off the list, as an edit. It stays in the log."""

        def remove(found: Conversation) -> None:
            if found.exists:
                found.put(found.position_of("id", item_id), [])

        await self._write(thread_id, remove, Given(), context)

    # Attachments

    async def save_attachment(self, attachment: Attachment, context: Context) -> None:
        await self._attachments(context).save(attachment)

    async def load_attachment(self, attachment_id: str, context: Context) -> Attachment:
        return await self._attachments(context).load(attachment_id)

    async def delete_attachment(self, attachment_id: str, context: Context) -> None:
        """Erases one that has no thread. One that has is taken out of it, and stays in its log."""
        await self._attachments(context).delete(attachment_id)

    # Whose they are

    def _owner(self, context: Context) -> str:
        found = self._subject(context)
        if not isinstance(found, str | int | UUID) or isinstance(found, bool) or found == "":
            raise SubjectError(
                "subject= gave no user's id for this request, so it is not known whose threads it "
                "may reach. Return a str that is not empty, an int or a UUID."
            )
        return found if isinstance(found, str) else str(found)

    def _actor_in(self, context: Context) -> str | None:
        return arguments.actor(self._actor(context)) if callable(self._actor) else self._actor

    def _thread(self, thread_id: str, context: Context) -> ConversationHandle:
        session = self._store.open(thread_id, self._owner(context), self._actor_in(context))
        return ConversationHandle(session, THREAD).knowing(thread_id)

    def _attachments(self, context: Context) -> Attachments:
        thread = partial(self._thread, context=context)
        return Attachments(self._store, self._owner(context), self._actor_in(context), thread)

    async def _write(
        self, thread_id: str, job: Callable[[Conversation], None], given: Given, context: Context
    ) -> None:
        try:
            await self._thread(thread_id, context).change(job, given)
        except (ErasedError, WrongSubjectError) as error:
            raise no_thread(thread_id) from error


def _metadata(found: Conversation) -> ThreadMetadata:
    form, texts, _ = found.values
    status = {"type": form["status"], "reason": texts.get("reason")}
    fields = {**texts, "id": found.session_id, "created_at": form["created_at"], "status": status}
    return load(ThreadMetadata.model_validate_json, items.encode(fields, "The thread"))


def _position(found: Conversation, item_id: str) -> int:
    if (position := found.position_of("id", item_id)) is None:
        raise NotFoundError(f"The thread has no item {item_id!r}.")
    return position


def _page(data: list[Any], has_more: bool) -> dict[str, Any]:
    return {"data": data, "has_more": has_more, "after": data[-1].id if data and has_more else None}


def _is_descending(order: str) -> bool:
    if order not in ("asc", "desc"):
        raise ValueError('order must be "asc" or "desc".')
    return order == "desc"


def _long_id(kind: StoreItemType) -> str:
    return f"{default_generate_id(kind).partition('_')[0]}_{uuid4().hex}"
