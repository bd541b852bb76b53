"""ChatKit's Store. Each thread is a session with its id, and each attachment is one too."""

from collections.abc import Callable
from contextvars import ContextVar
from datetime import datetime
from typing import Any, NamedTuple, TypeVar
from uuid import UUID, uuid4

from chatkit.store import NotFoundError, Store, StoreItemType, default_generate_id
from chatkit.types import Attachment, Page, ThreadItem, ThreadMetadata
from pydantic import TypeAdapter

from turnlog import arguments
from turnlog.adapters.frameworks import load, scoped_id
from turnlog.errors import ConflictError, ErasedError, SubjectError
from turnlog.format import items
from turnlog.items.chatkit import ATTACHMENT
from turnlog.sessions.conversations import (
    Conversation,
    ConversationHandle,
    Given,
    Values,
    WrongSubjectError,
    conversations_in,
)
from turnlog.sessions.handle import Actor, StoreHandle

Context = TypeVar("Context")
Subject = Callable[[Context], str | int | UUID]

_THREAD, _ATTACHMENT = "ChatKit", "ChatKit attachment"
_THREADS_OF_A_REQUEST = 16
_items = TypeAdapter[ThreadItem](ThreadItem)
_attachments = TypeAdapter[Attachment](Attachment)


class _Met(NamedTuple):
    """A thread that a request has loaded or made."""

    store: object
    context: object
    created_at: datetime
    handle: ConversationHandle


# A request keeps one handle on its thread. That is how its late writes neither bring back a
# deleted thread nor repeat redacted text.
_met: ContextVar[tuple[_Met, ...]] = ContextVar("turnlog_threads", default=())


class ThreadStore(Store[Context]):
    """Its public subclass, TurnlogStore, takes a Store."""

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
        return _long_id(item_type)

    # Threads

    async def load_thread(self, thread_id: str, context: Context) -> ThreadMetadata:
        for handle in (self._thread(thread_id, context), self._open(thread_id, context)):
            if thread := await handle.find(_metadata):
                self._note(thread, context, handle)
                return thread
        raise _no_thread(thread_id)

    async def save_thread(self, thread: ThreadMetadata, context: Context) -> None:
        met = self._recall(thread.id, context)
        is_the_same = met is not None and met.created_at == thread.created_at
        handle = met.handle if met and is_the_same else self._open(thread.id, context)
        fields = thread.model_dump(mode="json", include={*ThreadMetadata.model_fields} - {"id"})
        status = fields.pop("status")
        form = {"created_at": fields.pop("created_at"), "status": status["type"]}

        def save(found: Conversation) -> None:
            found.save(found.given.values)
            found.set_title(found.given.values.texts["title"])

        values = Values(form, fields | {"reason": status.get("reason")})
        await self._write(handle, save, Given(values=values), context)
        self._note(thread, context, handle)

    async def load_threads(
        self, limit: int, after: str | None, order: str, context: Context
    ) -> Page[ThreadMetadata]:
        limit, is_descending = arguments.natural(limit, "limit"), _is_descending(order)
        threads = await conversations_in(self._store, _THREAD, self._owner(context), _metadata)
        threads.sort(key=lambda each: (each.created_at.timestamp(), each.id), reverse=is_descending)
        if after:
            ids = [each.id for each in threads]
            if after not in ids:
                raise _no_thread(after)
            threads = threads[ids.index(after) + 1 :]
        return Page[ThreadMetadata](**_page(threads[:limit], len(threads) > limit))

    async def delete_thread(self, thread_id: str, context: Context) -> None:
        """Erases the thread and its attachments. Under a legal hold, it raises HoldError."""

        def if_in_the_thread(found: Conversation) -> str | None:
            attachment = _attachment(found)
            return attachment.id if attachment and attachment.thread_id == thread_id else None

        await self._open(thread_id, context).erase(self._store, context)
        _met.set(tuple(each for each in _met.get() if each is not self._recall(thread_id, context)))
        owner = self._owner(context)
        for each in await conversations_in(self._store, _ATTACHMENT, owner, if_in_the_thread):
            await self.delete_attachment(each, context)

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
        raise _no_thread(thread_id)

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
                raise _no_thread(thread_id)
            position, new = found.position_of("id", name), found.given.items
            if not (position is None or may_replace or [found.at(position)] == new):
                raise ConflictError(
                    f"The thread has another item with the id {name!r}. Nothing was recorded; "
                    "change an item with save_item or a ThreadItemReplacedEvent."
                )
            found.put(position, new)

        name, given = item.id, Given([items.decode(item.model_dump_json().encode())])
        await self._write(self._thread(thread_id, context), save, given, context)

    async def delete_thread_item(self, thread_id: str, item_id: str, context: Context) -> None:
        """Takes the item off the list, as an edit. It stays in the log."""

        def remove(found: Conversation) -> None:
            if found.exists:
                found.put(found.position_of("id", item_id), [])

        await self._write(self._thread(thread_id, context), remove, Given(), context)

    # Attachments

    async def save_attachment(self, attachment: Attachment, context: Context) -> None:
        def save(found: Conversation) -> None:
            found.save(Values())
            found.put(0 if len(found) else None, found.given.items)

        item = {"type": ATTACHMENT, "attachment": attachment.model_dump(mode="json")}
        await self._attachment(attachment.id, context).change(save, Given([item]), context=context)

    async def load_attachment(self, attachment_id: str, context: Context) -> Attachment:
        if attachment := await self._attachment(attachment_id, context).find(_attachment):
            return attachment
        raise NotFoundError(f"There is no attachment {attachment_id!r}.")

    async def delete_attachment(self, attachment_id: str, context: Context) -> None:
        """Erases what is known of the attachment. Under a legal hold, it raises HoldError."""
        await self._attachment(attachment_id, context).erase(self._store, context)

    # Whose they are

    def _owner(self, context: Context) -> str:
        found = self._subject(context)
        if not isinstance(found, str | int | UUID) or isinstance(found, bool) or found == "":
            raise SubjectError(
                "subject= gave no user's id for this request, so it is not known whose threads it "
                "may reach. Return a str that is not empty, an int or a UUID."
            )
        return found if isinstance(found, str) else str(found)

    def _open(self, thread_id: str, context: Context) -> ConversationHandle:
        session = self._store.open(thread_id, self._owner(context), self._actor)
        return ConversationHandle(session, _THREAD)

    def _attachment(self, attachment_id: str, context: Context) -> ConversationHandle:
        name = scoped_id("chatkit-attachment", owner := self._owner(context), attachment_id)
        return ConversationHandle(self._store.open(name, owner, self._actor), _ATTACHMENT)

    def _thread(self, thread_id: str, context: Context) -> ConversationHandle:
        met = self._recall(thread_id, context)
        return met.handle if met else self._open(thread_id, context)

    def _recall(self, thread_id: str, context: Context) -> _Met | None:
        wanted = thread_id, self._owner(context)
        own = (each for each in _met.get() if each.store is self and each.context is context)
        found = (e for e in own if (e.handle.session.session_id, e.handle.session.owner) == wanted)
        return next(found, None)

    def _note(self, thread: ThreadMetadata, context: Context, handle: ConversationHandle) -> None:
        known = self._recall(thread.id, context)
        others = [each for each in _met.get() if each is not known][1 - _THREADS_OF_A_REQUEST :]
        _met.set((*others, _Met(self, context, thread.created_at, handle)))

    async def _write(
        self,
        handle: ConversationHandle,
        job: Callable[[Conversation], None],
        given: Given,
        context: Context,
    ) -> None:
        try:
            await handle.change(job, given, context=context)
        except (ErasedError, WrongSubjectError) as error:
            raise _no_thread(handle.session.session_id) from error


def _metadata(found: Conversation) -> ThreadMetadata:
    form, texts, _ = found.values
    status = {"type": form["status"], "reason": texts.get("reason")}
    fields = {**texts, "id": found.session_id, "created_at": form["created_at"], "status": status}
    return load(ThreadMetadata.model_validate_json, items.encode(fields, "The thread"))


def _attachment(found: Conversation) -> Attachment | None:
    if not len(found):
        return None
    stored = items.encode(items.decode(found.at(0))["attachment"], "An attachment")
    return load(_attachments.validate_json, stored)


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


def _no_thread(thread_id: str) -> NotFoundError:
    return NotFoundError(f"Thread {thread_id} not found among this user's.")
