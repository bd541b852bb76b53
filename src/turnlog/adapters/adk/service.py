"""ADK's session service.

An ADK session is a session, and so are the `user:` state of each user and the `app:` state of each
application. Their ids are `adk/<app>/<user>/<id>`, `adk/<app>/<user>` and `adk/<app>`.
"""

import asyncio
from collections.abc import Sequence
from copy import deepcopy
from typing import Any, NamedTuple
from urllib.parse import unquote
from weakref import WeakValueDictionary

from google.adk.errors import StaleSessionError
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.events import Event, EventActions
from google.adk.platform import time as platform_time
from google.adk.platform import uuid as platform_uuid
from google.adk.sessions import BaseSessionService, Session, State
from google.adk.sessions.base_session_service import GetSessionConfig, ListSessionsResponse

from turnlog import arguments
from turnlog.adapters.frameworks import load, scoped_id
from turnlog.errors import ErasedError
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
from turnlog.sessions.handle import Owner, StoreHandle

_SESSION, _STATE = "ADK", "ADK state"
_PREFIXES = State.USER_PREFIX, State.APP_PREFIX
_USED_AGAIN_AFTER = 3600  # seconds. So a user's state expires with their last conversation.


class _Handles(NamedTuple):
    """Those through which a Session was read, and through which its events are then written."""

    own: ConversationHandle
    user: ConversationHandle
    app: ConversationHandle
    is_user_state_idle: bool = False


class _RepeatedError(Exception):
    """The event at this index is stored already, as when a caller tries again."""


class SessionService(BaseSessionService):
    """Its public subclass, TurnlogSessionService, takes a Store."""

    def __init__(self, store: StoreHandle, actor: str | None) -> None:
        self._store, self._actor = store, arguments.actor(actor)
        # Parallel agents append to one Session object, and neither makes the other stale.
        self._appending = WeakValueDictionary[tuple[int, int], asyncio.Lock]()

    async def create_session(
        self,
        *,
        app_name: str,
        user_id: str,
        state: dict[str, Any] | None = None,
        session_id: str | None = None,
    ) -> Session:
        name = (session_id or "").strip() or platform_uuid.new_uuid()
        handles = self._handles(app_name, user_id, name)
        # ADK's own serializer says what becomes of a value that JSON cannot hold.
        actions = EventActions(state_delta=state or {}).model_dump(mode="json")
        own, user, app = _by_scope(actions["state_delta"])

        def create(found: Conversation, *shared: Conversation) -> None:
            if found.exists:
                raise AlreadyExistsError(f"Session with id {name} already exists.")
            found.save(found.given.values)
            _save_shared(shared)

        given = Given(values=Values({"created": platform_time.get_time()}, state=own))
        others = _shared_changes(handles._replace(is_user_state_idle=True), user, app)
        await handles.own.change(create, given, *others)
        if session := await self._get(handles, None):
            return session
        raise SessionNotFoundError(f"Session {name} was deleted as soon as it was created.")

    async def get_session(
        self,
        *,
        app_name: str,
        user_id: str,
        session_id: str,
        config: GetSessionConfig | None = None,
    ) -> Session | None:
        return await self._get(self._handles(app_name, user_id, session_id), config)

    async def _get(self, handles: _Handles, config: GetSessionConfig | None) -> Session | None:
        count, since = (
            (config.num_recent_events, config.after_timestamp) if config else (None, None)
        )

        def read(
            found: Conversation, user: Conversation, app: Conversation
        ) -> tuple[Session, list[bytes]]:
            session = _without_events(found)
            session.state |= _prefixed(user, app)
            is_idle = user.exists and user.idle_seconds > _USED_AGAIN_AFTER
            source = handles._replace(is_user_state_idle=is_idle)
            session._storage_update_marker = Traced(_marker(found), source)
            start = 0 if count is None or since is not None else len(found) - count
            return session, found.contents(found.ids(start))

        if not (stored := await handles.own.find(read, handles.user, handles.app)):
            return None
        session, encoded = stored
        events = [load(Event.model_validate_json, each) for each in encoded]
        events = events if since is None else [each for each in events if each.timestamp >= since]
        session.events = events if count is None else events[max(len(events) - count, 0) :]
        return session

    async def list_sessions(
        self, *, app_name: str, user_id: str | None = None
    ) -> ListSessionsResponse:
        def if_of_the_app(found: Conversation) -> Session | None:
            return _without_events(found) if found.session_id.startswith(opening) else None

        opening = scoped_id("adk", app_name, *([] if user_id is None else [user_id]), "")
        owner = ... if user_id is None else user_id
        sessions = await conversations_in(self._store, _SESSION, owner, if_of_the_app)
        shared: dict[str, dict[str, Any]] = {}  # by user
        for session in sessions:
            if session.user_id not in shared:
                handles = self._handles(app_name, session.user_id, session.id)
                shared[session.user_id] = await handles.user.view(_prefixed, handles.app)
            session.state |= deepcopy(shared[session.user_id])
        sessions.sort(key=lambda each: (each.last_update_time, each.user_id, each.id))
        return ListSessionsResponse(sessions=sessions)

    async def delete_session(self, *, app_name: str, user_id: str, session_id: str) -> None:
        """Erases the session, and leaves shared state. Under a legal hold, it raises HoldError."""
        await self._handles(app_name, user_id, session_id).own.erase(self._store)

    async def get_user_state(self, *, app_name: str, user_id: str) -> dict[str, Any]:
        user = self._handles(app_name, user_id, "").user
        return await user.view(lambda found: dict(found.values.state))

    async def append_event(self, session: Session, event: Event) -> Event:
        [appended] = await self.append_events(session, [event])
        return appended

    async def append_events(self, session: Session, events: list[Event]) -> list[Event]:
        """Stores all the events and their changes to the state, or none."""
        place = id(asyncio.get_running_loop()), id(session)
        if whole := [each for each in events if not each.partial]:
            async with self._appending.setdefault(place, asyncio.Lock()):
                await self._append(session, whole)
        return list(events)

    async def _append(self, session: Session, whole: list[Event]) -> None:
        marker, last_update = session._storage_update_marker, session.last_update_time
        handles = self._handles_of(session)
        new = [items.decode(each.model_dump_json(exclude_none=True).encode()) for each in whole]
        changes: dict[str, Any] = {}
        for item in new:
            delta = item["actions"]["state_delta"]
            for key in [key for key in delta if key.startswith(State.TEMP_PREFIX)]:
                del delta[key]
            changes |= delta
        own, user, app = _by_scope(changes)

        def append(found: Conversation, *shared: Conversation) -> str:
            if not found.exists:
                raise SessionNotFoundError(f"Session {session.id} not found.")
            is_stale = _marker(found) != marker if marker else _last_update(found) > last_update
            for index, (data, item) in enumerate(zip(found.given.items, new, strict=True)):
                is_new = found.add_once([data], f"{item['id']} {item['timestamp']}")
                if is_new is False:
                    raise _RepeatedError(index)
                if is_new is None:  # another event with the same id and time
                    found.add([data])
            if is_stale:
                raise StaleSessionError(
                    "The session has changed in the store since it was loaded. Load it again "
                    "before appending more events."
                )
            found.save(found.given.values)
            _save_shared(shared)
            return _marker(found)

        try:
            given, others = Given(new, Values(state=own)), _shared_changes(handles, user, app)
            written = await handles.own.change(append, given, *others)
        except (ErasedError, WrongSubjectError) as error:
            raise SessionNotFoundError(f"Session {session.id} not found.") from error
        except _RepeatedError as repeated:
            del whole[repeated.args[0]]
            return await self._append(session, whole) if whole else None
        for event in whole:
            await BaseSessionService.append_event(self, session, event)
        session.last_update_time = whole[-1].timestamp
        session._storage_update_marker = Traced(written, handles._replace(is_user_state_idle=False))

    def _handles(self, app_name: str, user_id: str, session_id: str) -> _Handles:
        def opened(framework: str, owner: Owner, *names: str) -> ConversationHandle:
            session = self._store.open(scoped_id("adk", *names), owner, self._actor)
            return ConversationHandle(session, framework, is_shared=framework == _STATE)

        return _Handles(
            opened(_SESSION, user_id, app_name, user_id, session_id.strip()),
            opened(_STATE, user_id, app_name, user_id),
            opened(_STATE, ..., app_name),
        )

    def _handles_of(self, session: Session) -> _Handles:
        fresh = self._handles(session.app_name, session.user_id, session.id)
        marker = session._storage_update_marker
        known: _Handles = marker.source if isinstance(marker, Traced) else fresh
        is_own = known.own.session.is_on(fresh.own.session)
        return known if is_own and known.own.session.actor == self._actor else fresh


def _without_events(found: Conversation) -> Session:
    _, app, user, name = map(unquote, found.session_id.split("/"))
    state, time = dict(found.values.state), _last_update(found)
    return Session(id=name, app_name=app, user_id=user, state=state, last_update_time=time)


def _last_update(found: Conversation) -> float:
    if not len(found):
        return float(found.values.form["created"])
    return float(items.decode(found.at(len(found) - 1)).get("timestamp", 0))


def _marker(found: Conversation) -> str:
    """Names the list as it is. A redaction leaves that the same, so a run can go on."""
    return f"{found.uid} {len(found)} {found.ids(len(found) - 1)}"


def _prefixed(*shared: Conversation) -> dict[str, Any]:
    pairs = zip(_PREFIXES, shared, strict=True)
    return {start + key: v for start, each in pairs for key, v in each.values.state.items()}


def _by_scope(changes: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns the changes to the state of the session, of its user and of its application."""
    own = {k: v for k, v in changes.items() if not k.startswith((*_PREFIXES, State.TEMP_PREFIX))}
    shared = (
        {k.removeprefix(start): v for k, v in changes.items() if k.startswith(start)}
        for start in _PREFIXES
    )
    return [own, *shared]


def _save_shared(shared: Sequence[Conversation]) -> None:
    for each in shared:
        if each.exists or each.given.values.state:
            each.save(each.given.values, always=each.idle_seconds > _USED_AGAIN_AFTER)


def _shared_changes(
    handles: _Handles, user: dict[str, Any], app: dict[str, Any]
) -> list[tuple[ConversationHandle, Given]]:
    """Returns what a write has for shared state. It locks only the state that it changes."""
    wanted = (handles.user, user, user or handles.is_user_state_idle), (handles.app, app, app)
    return [(handle, Given(values=Values(state=new))) for handle, new, is_due in wanted if is_due]
