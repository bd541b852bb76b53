"""pydantic-ai's ConversationStore. A conversation is the session with its id."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import pydantic_ai
from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationDetails,
    ConversationEntry,
    ConversationRecord,
    ConversationStore,
)
from pydantic_ai.messages import ModelMessage

from turnlog import arguments
from turnlog.adapters.pydantic_ai import records
from turnlog.adapters.pydantic_ai.records import FRAMEWORK
from turnlog.errors import ConflictError, ErasedError
from turnlog.format import items
from turnlog.items.pydantic_ai import ENTRY_ID
from turnlog.sessions.conversations import (
    Conversation,
    ConversationHandle,
    Given,
    Traced,
    Values,
    WrongSubjectError,
    conversations_in,
)
from turnlog.sessions.handle import Owner, StoreHandle

_Stored = list[tuple[str, dict[str, Any], bytes]]  # each an entry's id, its item, and that encoded

_being_saved: ContextVar[Sequence[ModelMessage]] = ContextVar("turnlog_saving", default=())


class Conversations(ConversationStore):
    """Its public subclass, TurnlogConversationStore, takes a Store."""

    def __init__(self, store: StoreHandle, actor: str | None) -> None:
        self._store, self._actor = store, arguments.actor(actor)

    async def save(
        self,
        conversation: pydantic_ai.Conversation | pydantic_ai.AgentRunResult[Any],
        *,
        scope: str | None = None,
    ) -> list[ConversationEntry]:
        held: Any = getattr(conversation, "conversation", conversation)
        token = _being_saved.set(held.messages)
        try:
            return await super().save(conversation, scope=scope)
        finally:
            _being_saved.reset(token)

    async def read_record(self, conversation_id: str) -> ConversationRecord | None:
        return await self._open(conversation_id).find(records.record_of)

    async def read_records(
        self, *, scope: str | None = None, limit: int | None = None
    ) -> Sequence[ConversationRecord]:
        found = await conversations_in(self._store, FRAMEWORK, _owner(scope), records.record_of)
        return sorted(found, key=lambda record: record.updated_at, reverse=True)[:limit]

    async def read_entry(self, entry_id: str) -> ConversationEntry:
        [entry] = await self.read_history(entry_id, limit=1)
        return entry

    async def read_history(
        self, head_id: str | None, *, limit: int | None = None
    ) -> list[ConversationEntry]:
        def read(found: Conversation) -> _Stored | None:
            """Reads one more than is asked for, as the first entry names its parent."""
            if not (line := records.line_to(found, head_id)):
                return None
            ids = line if limit is None else line[-limit - 1 :]
            stored = zip(ids, items.decode_items(data := found.contents(ids)), data, strict=True)
            return [(records.entry_id(found, n, item), item, each) for n, item, each in stored]

        if head_id is None or limit == 0:
            return []
        handle = await self._holder(head_id)
        stored = None if handle is None else await handle.find(read)
        if handle is None or stored is None:
            raise KeyError(head_id)
        held, parents = await _by_stored_form(handle), [None, *(each[0] for each in stored)]
        entries = [
            ConversationEntry(
                id=name,
                parent_id=parent,
                message=(held and held.get(_without_its_id(item))) or records.as_message(data),
            )
            for parent, (name, item, data) in zip(parents, stored, strict=False)
        ]
        return entries if limit is None else entries[-limit:]

    async def write_record(
        self,
        record: ConversationRecord,
        *,
        new_entries: Sequence[ConversationEntry] = (),
        expected_revision: str | None,
    ) -> None:
        name, branches = record.conversation_id, list(record.branches)
        ids, parents = [e.id for e in new_entries], [e.parent_id for e in new_entries]
        tip, *following = [*parents, record.head_id]
        if following != ids:
            raise ValueError("new_entries must follow one another, and end at the record's head.")

        def save(found: Conversation, source: Conversation | None = None) -> None:
            line = records.line_to(found if source is None else source, tip)
            if records.revision(found) != expected_revision or line is None:
                raise ConversationConflict(name)
            old = found.values
            if source is not None:  # Each session has its own key, so a fork is a copy.
                found.begin_as_a_fork(source, line)
            else:
                found.begin()
                found.go_to(line)
            found.add(found.given.items)
            form, texts, _ = records.in_place_of(old, found.given.values, branches)
            found.save(Values({**form, "listed": found.changed_version}, texts))
            if "title" in texts:
                found.set_title(texts["title"])

        messages = records.as_items([each.message for each in new_entries])
        new = [each | {ENTRY_ID: entry} for each, entry in zip(messages, ids, strict=True)]
        given = Given(new, records.values_of(record))
        source = await self._holder(tip) if tip is not None and expected_revision is None else None
        others = [(source, Given())] if source else []
        handle = self._open(name, _owner(record.scope))
        for entry in new_entries if expected_revision is None else ():
            handle.knowing(entry.message.conversation_id)
        is_late = bool(expected_revision or source or handle.session.seen_uid)
        try:
            await handle.change(save, given, *others)
        except ErasedError as error:
            if not is_late:
                raise
            raise ConversationConflict(name) from error
        except (ConflictError, WrongSubjectError) as error:
            raise records.conflict(name, error) from error

    async def write_details(
        self,
        conversation_id: str,
        details: ConversationDetails,
        *,
        expected_revision: str,
        expected: ConversationDetails | None = None,
    ) -> ConversationRecord:
        def save(found: Conversation) -> ConversationRecord:
            is_as_expected = all(
                found.values.texts.get(key) == each for key, each in wanted.items()
            )
            if records.revision(found) != expected_revision or not is_as_expected:
                raise ConversationConflict(conversation_id)
            found.save(found.given.values)
            if "title" in details:
                found.set_title(found.given.values.texts["title"])
            updated = records.record_of(found)
            assert updated
            return updated

        wanted, values = records.details_of(expected or {}), Values({}, records.details_of(details))
        try:
            return await self._open(conversation_id).change(save, Given(values=values))
        except ErasedError as error:
            raise ConversationConflict(conversation_id) from error

    async def delete(self, conversation_id: str, *, scope: str | None = None) -> None:
        """Erases the session, and leaves its forks. Under a legal hold, it raises HoldError."""
        await self._open(conversation_id, _owner(scope)).erase(self._store)

    async def delete_record(self, conversation_id: str, *, expected_revision: str) -> None:
        handle = self._open(conversation_id)
        if await handle.find(records.revision) != expected_revision:
            raise ConversationConflict(conversation_id)
        await handle.erase(self._store)

    def _open(self, conversation_id: str, owner: Owner = ...) -> ConversationHandle:
        return ConversationHandle(self._store.open(conversation_id, owner, self._actor), FRAMEWORK)

    async def _holder(self, entry_id: str) -> ConversationHandle | None:
        """Returns a conversation with the entry. For an id that does not know it, it tries all."""

        def if_it_has_it(found: Conversation) -> str | None:
            return found.session_id if records.line_to(found, entry_id) else None

        if isinstance(entry_id, Traced):
            return self._open(entry_id.source)
        names = await conversations_in(self._store, FRAMEWORK, ..., if_it_has_it)
        return self._open(names[0]) if names else None


async def _by_stored_form(handle: ConversationHandle) -> dict[bytes, ModelMessage]:
    """Returns the messages that are being saved, by how each would be stored.

    A save may compare them with the stored ones, and must not take a masked one for another.
    """
    if not (held := list(_being_saved.get())):
        return {}
    session = handle.session
    plain = await session.encode(records.as_items(held))
    masked = await session.mask_items(plain) if await session.finds_a_mask() else plain
    return dict(zip([*masked, *plain], held * 2, strict=True))


def _without_its_id(item: dict[str, Any]) -> bytes:
    return items.encode({key: each for key, each in item.items() if key != ENTRY_ID}, "A message")


def _owner(scope: str | None) -> Owner:
    return ... if scope is None else scope
