import inspect
from datetime import UTC, datetime

import pytest
from agents import SessionSettings

from support import said
from turnlog.format import times


@pytest.mark.parametrize(
    ("limit", "offset", "expected"),
    [
        (None, 0, "abcde"),
        (2, 0, "de"),
        (2, 2, "bc"),
        (2, 4, "a"),
        (None, 1, "abcd"),
        (2**31 - 1, 0, "abcde"),
        (10**30, 0, "abcde"),
        (0, 0, ""),
        (-1, 0, ""),
        (2, 5, ""),
        (2, 10**30, ""),
    ],
)
async def test_a_page_counts_back_from_the_newest_item(session, limit, offset, expected):
    await session.add_items(said(*"abcde"))
    assert await session.get_items(limit, offset) == said(*expected)


async def test_bad_paging_arguments_are_named(session):
    with pytest.raises(ValueError, match="offset must not be negative"):
        await session.get_items(2, -1)
    with pytest.raises(TypeError, match="limit must be an int"):
        await session.get_items("2")


async def test_each_change_is_one_event(session):
    before = datetime.now(UTC)
    await session.add_items(said(*"abcd"), actor="app", reason="hello")
    assert await session.pop_item() == said("d")[0]
    assert await session.compact(said("summary"), start=1, stop=3) == 3
    assert await session.get_items() == said("a", "summary")
    await session.clear_session(actor="admin")

    events = await session.events()
    assert [
        (e.version, e.kind, e.start, e.added, e.removed, e.actor, e.reason) for e in events
    ] == [
        (1, "add", 0, 4, 0, "app", "hello"),
        (2, "pop", 3, 0, 1, None, None),
        (3, "compact", 1, 1, 2, None, None),
        (4, "clear", 0, 0, 2, "admin", None),
    ]
    assert before <= events[0].time <= events[-1].time <= datetime.now(UTC)
    assert len({event.hash for event in events}) == 4
    assert await session.events(after=1, limit=2) == events[1:3]
    assert (await session.version(), await session.count()) == (4, 0)


async def test_calls_that_change_nothing_leave_no_trace(place, session):
    before = place.dump()
    await session.add_items([])
    await session.clear_session()
    assert await session.pop_item() is None
    assert (await session.get_items(), await session.events()) == ([], [])
    assert (await session.version(), await session.count()) == (0, 0)
    assert place.dump() == before


@pytest.mark.parametrize("span", [{"start": 3}, {"stop": 3}, {"start": 2, "stop": 1}, {"stop": -1}])
async def test_a_bad_range_records_nothing(session, span):
    await session.add_items(said("a", "b"))
    with pytest.raises(ValueError, match=r"range|negative"):
        await session.compact(said("summary"), **span)
    assert await session.version() == 1


async def test_an_empty_summary_is_refused(session):
    await session.add_items(said("a"))
    with pytest.raises(ValueError, match="at least one item"):
        await session.compact([])
    assert await session.get_items() == said("a")


async def test_event_times_do_not_follow_a_clock_that_goes_back(session, monkeypatch):
    await session.add_items(said("a"))
    monkeypatch.setattr(times, "now", lambda: 5)
    await session.add_items(said("b"))
    first, second = await session.events()
    assert second.time == first.time


@pytest.mark.parametrize("settings", [SessionSettings(limit=2), {"limit": 2}])
async def test_the_settings_limit_is_only_the_default_of_get_items(store, settings):
    session = store.session("chat", session_settings=settings)
    await session.add_items(said(*"abcde"))
    assert session.session_settings == SessionSettings(limit=2)
    assert await session.get_items() == said("d", "e")
    assert await session.get_items(offset=1) == said("c", "d")
    assert await session.get_items(4) == said(*"bcde")
    assert await session.count() == 5
    assert await session.compact(said("all")) == 2
    assert await session.get_items(10) == said("all")


async def test_session_ids_are_any_text_and_never_mix(store):
    ids = ["a", "A", "a ", "", "\0", "é", "e\u0301", "'; DROP TABLE x; --", "%s", "x" * 1024]
    for session_id in ids:
        await store.session(session_id).add_items(said(session_id))
    for session_id in ids:
        assert await store.session(session_id).get_items() == said(session_id)


async def test_a_handle_follows_its_session_id(store, session):
    await store.session("other").add_items(said("there"))
    session.session_id = "other"
    assert await session.get_items() == said("there")


def test_bad_session_ids_and_subjects_are_refused_at_once(store):
    with pytest.raises(TypeError, match="session_id must be a str, not NoneType"):
        store.session(None)
    with pytest.raises(ValueError, match="limit of 1,024"):
        store.session("x" * 1025)
    with pytest.raises(ValueError, match=r"subject .* limit of 1,024"):
        store.session("x", subject="x" * 1025)
    with pytest.raises(ValueError, match="surrogate"):
        store.session("\ud800")


def test_sync_has_every_async_method(session):
    methods = inspect.getmembers(type(session), inspect.iscoroutinefunction)
    for name in (name for name, _ in methods if not name.startswith("_")):
        ours, theirs = getattr(session.sync, name), getattr(session, name)
        assert inspect.signature(ours) == inspect.signature(theirs)
        assert not inspect.iscoroutinefunction(ours)


async def test_sync_works_inside_a_running_loop(session):
    session.sync.add_items(said("a"))
    assert session.sync.get_items() == await session.get_items() == said("a")
