"""ADK's state: whose it is, how long it lasts, and what it costs."""

import asyncio
import os
from datetime import timedelta

import pytest
from google.adk.errors import StaleSessionError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.events import Event
from google.adk.sessions import Session

from support.clocks import Clocks
from turnlog import TamperError
from turnlog.adk import TurnlogSessionService
from turnlog.compliance import erase

ANN = {"app_name": "shop", "user_id": "ann"}
CHAT = ANN | {"session_id": "chat"}


@pytest.fixture
def service(store):
    return TurnlogSessionService(store)


def setting(**state):
    return Event(author="a", state={key.replace("_", ":"): each for key, each in state.items()})


def names(store):
    return sorted(each.session_id for each in store.sessions())


async def test_temporary_state_is_never_stored(store, service):
    session = await service.create_session(**CHAT, state={"temp:a": "fleeting"})
    await service.append_event(session, setting(temp_b="fleeting"))
    assert (session.state, list(store.search("fleeting"))) == ({"temp:b": "fleeting"}, [])


@pytest.mark.parametrize("by_policy", [False, True])
async def test_a_users_state_expires_with_their_last_conversation_and_the_apps_never(
    store, service, monkeypatch, by_policy
):
    def expire():
        store.upkeep() if by_policy else store.expire(timedelta(days=30))
        return names(store)

    clocks = Clocks(monkeypatch)
    store.set_policy(require_subject=True, expire_after=timedelta(days=30), force=True)
    await service.create_session(**CHAT, state={"user:a": 1, "app:a": 2})
    clocks.wait(days=20)
    await service.append_event(await service.get_session(**CHAT), setting(b=3))
    clocks.wait(days=20)
    assert expire() == ["adk/shop", "adk/shop/ann", "adk/shop/ann/chat"]
    clocks.wait(days=20)
    assert expire() == ["adk/shop"]
    assert (await service.create_session(**CHAT)).state == {"app:a": 2}
    assert store.status().without_subject == 0
    assert store.verify().problems == []


async def test_a_stale_writer_changes_no_state(service):
    first = await service.create_session(**CHAT)
    stale = [await service.get_session(**CHAT), Session.model_validate(first.model_dump())]
    await service.append_event(first, setting(a=1))
    for session in stale:
        with pytest.raises(StaleSessionError):
            await service.append_events(session, [setting(a=2), setting(user_a=2, app_a=2)])
    assert await service.get_session(**CHAT) == first


async def test_a_late_writer_brings_no_state_back_after_an_erasure(store, service):
    session = await service.create_session(**CHAT, state={"user:street": "Mill Lane"})
    store.erase_subject("ann")
    with pytest.raises(SessionNotFoundError):
        await service.append_event(session, setting(user_street="Mill Lane"))
    assert (names(store), await service.get_user_state(**ANN)) == ([], {})


async def test_state_that_was_redacted_is_not_stored_again(store, service):
    state = {"notes": ["in Mill Lane"], "user:notes": ["in Mill Lane"], "pin": 5551234}
    session = await service.create_session(**CHAT, state=state)
    store.redact("Mill Lane"), store.redact("5551234")
    await service.append_event(
        session, setting(notes=["in Mill Lane", "b"], user_notes=["in Mill Lane", "c"])
    )
    assert list(store.search("Mill Lane")) == []
    expected = {"notes": ["in [redacted]", "b"], "user:notes": ["in [redacted]", "c"], "pin": 0}
    assert (await service.get_session(**CHAT)).state == expected


async def test_small_changes_to_a_large_state_grow_the_store_in_step(place, service):
    session, sizes = (
        await service.create_session(**CHAT, state={"big": os.urandom(10_000).hex()}),
        [],
    )
    for number in range(100):
        await service.append_event(session, setting(**{f"k{number}": number}))
        sizes += place.sql("SELECT sum(length(ciphertext)) FROM turnlog_contents")[0]
    assert sizes[-1] - sizes[0] < 100 * 2000
    assert (await service.get_session(**CHAT)).state == session.state


async def test_the_database_cannot_pass_off_an_older_state(place, store, service):
    session = await service.create_session(**CHAT, state={"credit": 100})
    await service.append_event(session, setting(credit=0))
    await service.append_event(session, Event(author="a"))
    place.tamper("UPDATE turnlog_events SET kind = 'add' WHERE kind = 'values' AND version > 1")
    with pytest.raises(TamperError):
        await TurnlogSessionService(place.open()).get_session(**CHAT)
    assert store.verify().problems


async def test_parallel_agents_append_to_one_session_object(service):
    session = await service.create_session(**CHAT)
    await asyncio.gather(*(service.append_event(session, setting(a=n)) for n in range(4)))
    assert (len(session.events), await service.get_session(**CHAT)) == (4, session)


async def test_text_that_left_a_conversation_goes_into_no_shared_state(store, service):
    session = await service.create_session(**CHAT, state={"street": "Mill Lane"})
    store.redact("Mill Lane")
    await service.append_event(session, setting(user_street="Mill Lane", app_last="Mill Lane"))
    assert list(store.search("Mill Lane")) == []


async def test_state_that_is_made_during_an_erasure_is_erased(store, service, monkeypatch):
    session, erase_all = await service.create_session(**CHAT), erase._erase_all

    def overtaken(*given):
        monkeypatch.undo()
        asyncio.run(service.append_event(session, setting(user_street="Mill Lane")))
        return erase_all(*given)

    monkeypatch.setattr(erase, "_erase_all", overtaken)
    assert len((await store.aio.erase_subject("ann")).erased) == 2
    assert names(store) == []


async def test_destroying_an_event_or_a_record_empties_its_values_and_brings_none_back(
    store, service
):
    session = await service.create_session(**CHAT, state={"credit-limit": 100, "big": "x" * 9000})
    await service.append_event(
        session, setting(name="Ann", phone=447700900123, **{"a@b.example": 1})
    )
    await service.append_event(session, setting(note="Mill Lane", **{"credit-limit": 5}))
    stored = store.session("adk/shop/ann/chat").sync
    stored.redact_item(0)
    stored.redact_item(min(each.id for each in store.search("Mill Lane")))
    state = (await service.get_session(**CHAT)).state
    gone = {
        "name": "[redacted]",
        "phone": 0,
        "[redacted]": 0,
        "credit-limit": 0,
        "note": "[redacted]",
    }
    assert state == gone | {"big": "x" * 9000}


async def test_no_client_can_take_the_id_of_shared_state(store):
    from pydantic_ai import Conversation

    from turnlog.pydantic_ai import TurnlogConversationStore

    with pytest.raises(ValueError, match="kept for another use"):
        await TurnlogConversationStore(store).save(Conversation(conversation_id="adk/shop"))


async def test_each_listed_session_has_its_own_copy_of_its_users_state(service):
    for user in ("ann", "ann", "bob"):
        await service.create_session(app_name="shop", user_id=user, state={"user:seen": [user]})
    listed = (await service.list_sessions(app_name="shop")).sessions
    first, *others = sorted(listed, key=lambda each: each.user_id)
    first.state["user:seen"].append("changed")
    assert [each.state["user:seen"] for each in others] == [["ann"], ["bob"]]
