"""ChatKit's attachments, which are uploaded before it is known what thread they are for.

Until then each is a session of its own. It then moves into its thread's values, so that a hold, a
redaction, an erasure and the expiry of the thread apply to it too.
"""

from collections.abc import Callable
from contextlib import suppress
from operator import itemgetter

from chatkit.store import NotFoundError
from chatkit.types import Attachment
from pydantic import TypeAdapter

from turnlog.adapters.frameworks import load, scoped_id
from turnlog.errors import ErasedError, HoldError
from turnlog.format import items, times
from turnlog.items import REPLACEMENT
from turnlog.items.chatkit import ATTACHMENT
from turnlog.sessions.conversations import (
    Conversation,
    ConversationHandle,
    Given,
    Values,
    WrongSubjectError,
    conversations_in,
)
from turnlog.sessions.handle import StoreHandle

THREAD, _ALONE = "ChatKit", "ChatKit attachment"

_STRUCTURE = "id", "type", "mime_type", "thread_id"
_IF_DESTROYED = {"name": REPLACEMENT, "preview_url": "about:blank"}
_attachments = TypeAdapter[Attachment](Attachment)


class Attachments:
    """Those of one user. `thread` opens one of their threads."""

    def __init__(
        self,
        store: StoreHandle,
        owner: str,
        actor: str | None,
        thread: Callable[[str], ConversationHandle],
    ) -> None:
        self._store, self._owner, self._actor, self._thread = store, owner, actor, thread

    async def save(self, attachment: Attachment) -> None:
        def save(found: Conversation) -> None:
            found.save(Values())
            found.put(0 if len(found) else None, found.given.items)

        fields, alone = attachment.model_dump(mode="json"), self._alone(attachment.id)
        form = {key: fields[key] for key in _STRUCTURE} | {"saved": times.now()}
        texts = {key: each for key, each in fields.items() if key not in _STRUCTURE}
        thread = attachment.thread_id
        if thread is not None and await self._set(thread, attachment.id, form, texts):
            with suppress(HoldError):  # Then it stays, and is kept up to date.
                return await alone.erase(self._store)
        await alone.change(save, Given([{"type": ATTACHMENT, "attachment": fields}]))

    async def load(self, name: str) -> Attachment:
        def if_it_has_it(found: Conversation) -> tuple[int, Attachment] | None:
            if not (form := found.values.form.get(_key(name))):
                return None
            texts = found.values.texts[_key(name)]
            return form["saved"], _loaded(_IF_DESTROYED | texts | form)

        alone = await self._alone(name).find(_held_alone)
        if alone and alone.thread_id is not None:  # A hold may have kept it from moving.
            moved = await self._thread(alone.thread_id).find(if_it_has_it)
            return moved[1] if moved else alone
        if alone:
            return alone
        if found := await conversations_in(self._store, THREAD, self._owner, if_it_has_it):
            return max(found, key=itemgetter(0))[1]
        raise NotFoundError(f"Attachment {name} not found among this user's.")

    async def delete(self, name: str) -> None:
        def if_it_has_it(found: Conversation) -> str | None:
            return found.session_id if _key(name) in found.values.form else None

        await self._alone(name).erase(self._store)
        for thread in await conversations_in(self._store, THREAD, self._owner, if_it_has_it):
            with suppress(NotFoundError):
                await self._set(thread, name, None, None)

    async def delete_those_of(self, thread_id: str) -> None:
        """Erases the attachments that name a thread, and could not move into it."""

        def if_of_the_thread(found: Conversation) -> str | None:
            attachment = _held_alone(found)
            return attachment.id if attachment and attachment.thread_id == thread_id else None

        for name in await conversations_in(self._store, _ALONE, self._owner, if_of_the_thread):
            await self._alone(name).erase(self._store)

    def _alone(self, name: str) -> ConversationHandle:
        session_id = scoped_id("chatkit-attachment", self._owner, name)
        return ConversationHandle(self._store.open(session_id, self._owner, self._actor), _ALONE)

    async def _set(self, thread_id: str, name: str, form: object, texts: object) -> bool:
        """Changes a thread's attachment. It returns False if the user has no such thread."""

        def save(found: Conversation) -> bool:
            if found.exists:
                found.save(found.given.values)
            return found.exists

        values = Values({_key(name): form}, {_key(name): texts})
        try:
            return await self._thread(thread_id).change(save, Given(values=values))
        except WrongSubjectError:
            return False
        except ErasedError as error:  # The caller is late, and must not bring the attachment back.
            raise no_thread(thread_id) from error


def no_thread(thread_id: str) -> NotFoundError:
    return NotFoundError(f"Thread {thread_id} not found among this user's.")


def _key(name: str) -> str:
    return f"attachment {name}"


def _held_alone(found: Conversation) -> Attachment | None:
    return _loaded(items.decode(found.at(0))["attachment"]) if len(found) else None


def _loaded(fields: object) -> Attachment:
    return load(_attachments.validate_json, items.encode(fields, "An attachment"))
