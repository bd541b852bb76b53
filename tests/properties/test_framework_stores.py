"""Holds each framework's store to its store in memory, or for ChatKit to plain dicts."""

import asyncio
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime, timedelta

import pytest
from chatkit.store import NotFoundError
from chatkit.types import FileAttachment, HiddenContextItem, ThreadMetadata
from google.adk.events import Event, EventActions
from google.adk.sessions import InMemorySessionService
from google.adk.sessions.base_session_service import GetSessionConfig
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from pydantic_ai import Conversation, DeferredToolRequests, RunUsage
from pydantic_ai.conversation_store import InMemoryConversationStore
from pydantic_ai.messages import ModelRequest, ToolCallPart

from turnlog import ConflictError
from turnlog.adk import TurnlogSessionService
from turnlog.chatkit import TurnlogStore
from turnlog.pydantic_ai import TurnlogConversationStore

USERS = st.sampled_from(["ann", "ann", "ann", "b/ö%2F"])
NAMES = st.sampled_from(["a", "a", 'b/"é'])
SMALL = st.integers(0, 4)
VALUES = st.sampled_from([None, 0, False, 0.1 + 0.2, 2**70, "é\0", {"a": [1]}, "long " * 900])
START = datetime(2027, 1, 1)  # noqa: DTZ001


class Machine(RuleBasedStateMachine):
    def __init__(self, kind, new_place):
        super().__init__()
        self.stack, self.count = ExitStack(), 0
        place = new_place(kind, self.stack)
        self.stores = [place.open(), place.open()]  # as in two processes
        self.runner = self.stack.enter_context(asyncio.Runner())

    def number(self):
        self.count += 1
        return self.count

    def outcome(self, coroutine):
        """Returns the result, or the type of the framework's error."""
        try:
            return self.runner.run(coroutine)
        except Exception as error:
            if not isinstance(error, ConflictError) and "turnlog" in type(error).__module__:
                raise
            return type(error)

    def teardown(self):
        with self.stack:
            assert self.stores[0].verify().problems == []


class Compared(Machine):
    def both(self, call):
        ours = self.ours[self.number() % 2]
        found, expected = (self.outcome(call(each)) for each in (ours, self.theirs))
        # As text, where 0 and False differ.
        assert repr(found).replace("TzInfo(0)", "datetime.timezone.utc") == repr(expected)
        assert found not in (TypeError, AttributeError, KeyError)


class Adk(Compared):
    KEYS = st.sampled_from(["k", "big", "user:k", "user:big", "app:k", "temp:k"])
    PLACES = st.fixed_dictionaries(
        {"app_name": st.sampled_from(["shop", "shop", "shop/ann"]), "user_id": USERS}
        | {"session_id": NAMES}
    )

    @initialize()
    def begin(self):
        self.ours = list(map(TurnlogSessionService, self.stores))
        self.theirs, self.sent = InMemorySessionService(), []
        self.create({"app_name": "shop", "user_id": "ann", "session_id": "a"}, {})

    @staticmethod
    def seen(session):
        if session is None:
            return None
        time = session.events and session.last_update_time
        events = [each.model_dump() for each in session.events]
        return session.id, session.user_id, sorted(session.state.items()), events, time

    @rule(place=PLACES, state=st.dictionaries(KEYS, VALUES, max_size=3))
    def create(self, place, state):
        async def call(service):
            return self.seen(await service.create_session(**place, state=state))

        self.both(call)

    @rule(place=PLACES, deltas=st.lists(st.dictionaries(KEYS, VALUES), max_size=3), again=SMALL)
    def append(self, place, deltas, again):
        async def call(service):
            if session := await service.get_session(**place):
                await service.append_events(session, [e.model_copy(deep=True) for e in events])
            return self.seen(session)

        events = [
            Event(author="a", timestamp=self.number() % 7, actions=EventActions(state_delta=each))
            for each in deltas
        ]
        events = self.sent[-1:] * (again == 0) + events
        self.sent += [e for e in events if "temp:k" not in e.actions.state_delta]
        self.both(call)

    @rule(place=PLACES, count=st.none() | SMALL, since=st.none() | SMALL)
    def get(self, place, count, since):
        async def call(service):
            config = GetSessionConfig(num_recent_events=count, after_timestamp=since)
            return self.seen(await service.get_session(**place, config=config))

        self.both(call)

    @rule(user=st.none() | USERS)
    def list(self, user):
        async def call(service):
            listed = await service.list_sessions(app_name="shop", user_id=user)
            state = await service.get_user_state(app_name="shop", user_id=user or "")
            return list(map(self.seen, listed.sessions)), sorted(state.items())

        self.both(call)

    @rule(place=PLACES)
    def delete(self, place):
        self.both(lambda service: service.delete_session(**place))


class PydanticAi(Compared):
    SCOPES = st.none() | USERS

    @initialize()
    def begin(self):
        self.ours = list(map(TurnlogConversationStore, self.stores))
        self.theirs = InMemoryConversationStore()
        self.save("a", "ann", None, 3, False, False)

    async def seen(self, store, name):
        """Returns all of a conversation, with its lines of messages in place of entries' ids."""

        async def line(tip):
            entries = await store.read_history(tip)
            assert [e.parent_id for e in entries] == [None, *(e.id for e in entries)][:-1]
            return [each.message for each in entries]

        if (record := await store.read_record(name)) is None:
            return None
        waiting = record.branch_deferred_tool_requests
        branches = [(await line(tip), waiting.get(tip)) for tip in record.branches]
        ids = dict.fromkeys(["head_id", "forked_at", "branches", "revision", "updated_at"])
        rest = replace(record, branch_deferred_tool_requests={}, **ids)
        return rest, await line(record.head_id), await line(record.forked_at), branches

    def change(self, name, act):
        async def call(store):
            await act(store)
            return await self.seen(store, name)

        self.both(call)

    @rule(name=NAMES, scope=SCOPES, keep=st.none() | SMALL, count=SMALL)
    def save_plainly(self, name, scope, keep, count):
        self.save(name, scope, keep, count, False, False)

    @rule(
        name=NAMES,
        scope=SCOPES,
        keep=st.none() | SMALL,
        count=SMALL,
        waits=st.booleans(),
        twice=st.booleans(),
    )
    def save(self, name, scope, keep, count, waits, twice):
        async def act(store):
            loaded = await store.load(name, scope=scope) or Conversation(conversation_id=name)
            loaded.messages, loaded.usage = loaded.messages[:keep] + new, RunUsage(requests=count)
            loaded.deferred_tool_requests = requests if waits else None
            for each in [loaded, replace(loaded)][: 1 + twice]:
                await store.save(each, scope=scope)

        new = [ModelRequest.user_text_prompt(f"é {self.number()}") for _ in range(count)]
        call = ToolCallPart("refund", {"order": self.count}, f"call-{self.count}")
        requests = DeferredToolRequests(approvals=[call], metadata={call.tool_call_id: {"a": 1}})
        self.change(name, act)

    @rule(name=NAMES, to=st.none() | NAMES, at=SMALL, on_a_branch=st.booleans(), scope=SCOPES)
    def branch_or_fork(self, name, to, at, on_a_branch, scope):
        async def act(store):
            record, point = await store.read_record(name), {"at": at}
            if on_a_branch and record and record.branches:
                line = await store.read_history(record.branches[at % len(record.branches)])
                point = {"from_entry": str.__str__(line[-1 - at // 3 % len(line)].id)}
            if to is None:
                await store.branch(name, **point, expected_revision=record and record.revision)
            else:
                await store.fork(
                    name, **point, new_conversation_id=to, scope=scope, source_scope=None
                )

        self.change(to or name, act)

    @rule(name=NAMES, title=st.sampled_from([None, "", "t"]), value=VALUES, if_unset=st.booleans())
    def update(self, name, title, value, if_unset):
        given = {"title": title} | (
            {"expected_title": None} if if_unset else {"metadata": {"v": value}}
        )
        self.change(name, lambda store: store.update(name, **given))

    @rule(name=NAMES, scope=SCOPES)
    def delete(self, name, scope):
        self.change(name, lambda store: store.delete(name, scope=scope))

    @rule(name=NAMES, scope=SCOPES, limit=st.none() | SMALL)
    def read(self, name, scope, limit):
        async def call(store):
            listed = await store.list_conversations(scope=scope, limit=limit)
            entries = await store.load_entries(name, limit=limit, scope=scope)
            parents = [(each.message, each.parent_id is None) for each in entries or ()]
            return [each.conversation_id for each in listed], entries is None, parents

        self.both(call)


class ChatKit(Machine):
    ITEMS = st.sampled_from(["1", "2", "3", '"é', "12"])
    ORDERS = st.sampled_from(["asc", "desc"])

    @initialize()
    def begin(self):
        self.ours = [TurnlogStore(each, subject=lambda c: c["user"]) for each in self.stores]
        self.threads, self.items, self.files = {}, {}, {}
        self.save_thread("ann", "a", None, None)

    def call(self, method, user, *given):
        return self.outcome(getattr(self.ours[self.number() % 2], method)(*given, {"user": user}))

    def page(self, members, after, limit, order):
        members = members[:: 1 if order == "asc" else -1]
        ids = [each.id for each in members]
        if after and after not in ids:
            return NotFoundError
        rest = members[ids.index(after) + 1 :] if after else members
        return rest[:limit], len(rest) > limit, rest[limit - 1].id if len(rest) > limit else None

    def check_page(self, found, expected):
        assert expected == (
            found if found is NotFoundError else (found.data, found.has_more, found.after)
        )

    @rule(user=USERS, name=NAMES, title=st.sampled_from([None, "", "t"]), value=VALUES)
    def save_thread(self, user, name, title, value):
        status = {"type": "locked", "reason": title} if value else {"type": "active"}
        time = START + timedelta(seconds=self.number())
        thread = ThreadMetadata(
            id=name, title=title, created_at=time, status=status, metadata={"v": value}
        )
        is_anothers = any(key[1] == name and key[0] != user for key in self.threads)
        assert self.call("save_thread", user, thread) is (NotFoundError if is_anothers else None)
        if not is_anothers:
            self.threads[user, name] = thread
            self.items.setdefault((user, name), {})

    @rule(user=USERS, name=NAMES, item_id=ITEMS, value=VALUES, adds=st.booleans())
    def put_item(self, user, name, item_id, value, adds):
        item = HiddenContextItem(id=item_id, thread_id=name, created_at=START, content=[value, "1"])
        found = self.call("add_thread_item" if adds else "save_item", user, name, item)
        if (items := self.items.get((user, name))) is None:
            assert found is NotFoundError
        elif adds and repr(items.get(item_id, item)) != repr(item):
            assert found is ConflictError
        else:
            assert found is None
            items[item_id] = item

    @rule(user=USERS, name=NAMES, item_id=ITEMS)
    def delete_item(self, user, name, item_id):
        assert self.call("delete_thread_item", user, name, item_id) in (None, NotFoundError)
        self.items.get((user, name), {}).pop(item_id, None)

    @rule(user=USERS, name=NAMES)
    def delete_thread(self, user, name):
        assert self.call("delete_thread", user, name) is None
        self.threads.pop((user, name), None), self.items.pop((user, name), None)
        for (owner, _), versions in self.files.items():
            versions[:] = [each for each in versions if (owner, each[0].thread_id) != (user, name)]

    @rule(user=USERS, file_id=ITEMS, name=st.none() | NAMES, deletes=st.booleans())
    def change_attachment(self, user, file_id, name, deletes):
        file = FileAttachment(id=file_id, name=str(self.count), mime_type="a/b", thread_id=name)
        assert self.call("save_attachment", user, file) is None
        # Each thread that it was sent in keeps it. Only its last form with no thread is kept.
        kept = [each for each in self.files.get((user, file_id), ()) if each[1]]
        self.files[user, file_id] = [*kept, (file, (user, name) in self.threads)]
        if deletes:
            assert self.call("delete_attachment", user, file_id) is None
            del self.files[user, file_id]

    @rule(
        user=USERS,
        name=NAMES,
        item_id=ITEMS,
        after=st.booleans(),
        limit=st.integers(1, 4),
        order=ORDERS,
    )
    def read(self, user, name, item_id, after, limit, order):
        items = self.items.get((user, name))
        assert self.call("load_thread", user, name) == self.threads.get((user, name), NotFoundError)
        assert self.call("load_item", user, name, item_id) == (items or {}).get(
            item_id, NotFoundError
        )
        newest, _ = (self.files.get((user, item_id)) or [(NotFoundError, False)])[-1]
        assert self.call("load_attachment", user, item_id) == newest
        given = item_id if after else None, limit, order
        expected = ([], False, None) if items is None else self.page([*items.values()], *given)
        self.check_page(self.call("load_thread_items", user, name, *given), expected)
        own = [each for key, each in self.threads.items() if key[0] == user]
        own.sort(key=lambda each: each.created_at)
        start = name if after else None
        self.check_page(
            self.call("load_threads", user, limit, start, order),
            self.page(own, start, limit, order),
        )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("machine", [Adk, PydanticAi, ChatKit])
def test_it_behaves_as_the_frameworks_own_store(machine, kind, new_place, small_structures):
    run_state_machine_as_test(lambda: machine(kind, new_place))
