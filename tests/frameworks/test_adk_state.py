"""ADK's state: whose it is, how long it lasts, and what it costs."""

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
