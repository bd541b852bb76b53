import asyncio
import threading
import time
from datetime import UTC, datetime, timedelta, timezone

import pytest

from support import said
from turnlog import ConflictError, InvalidItemError, TamperError
from turnlog.format import times
from turnlog.sessions import changes


def items(entries):
    return [entry.item for entry in entries]


async def test_a_time_in_any_zone_finds_the_list_of_then(session):
    await session.add_items(said("a"))
    between = datetime.now(timezone(timedelta(hours=-7)))
    await session.clear_session()
    assert await session.get_items(at=between) == said("a")
    assert await session.get_items(at=datetime.min.replace(tzinfo=UTC)) == []
    assert await session.count(at=datetime.max.replace(tzinfo=UTC)) == 0


async def test_a_time_that_many_events_share_means_the_last_of_them(session, monkeypatch):
    monkeypatch.setattr(times, "now", lambda: 1000)
    for number in range(70):
        await session.add_items(said(number))
    monkeypatch.setattr(times, "now", lambda: 2000)
    await session.clear_session()
    assert await session.count(at=times.to_datetime(1000)) == 70


@pytest.mark.parametrize(
    ("at", "error", "message"),
    [
        (2, ValueError, "no version 2"),
        (-1, ValueError, "negative"),
        (datetime(2026, 1, 1), ValueError, "no time zone"),  # noqa: DTZ001
        ("yesterday", TypeError, "version or a datetime"),
        (True, TypeError, "bool"),
    ],
)
async def test_a_bad_version_or_time_is_named_and_records_nothing(
    place, session, at, error, message
):
    await session.add_items(said("a"))
    before = place.dump()
    reads = (session.get_items, session.entries, session.transcript, session.count)
    others = (session.diff(at), session.diff(0, at), session.revert(at), session.fork("x", at=at))
    for call in (*(read(at=at) for read in reads), *others):
        with pytest.raises(error, match=message):
            await call
    assert place.dump() == before


async def test_pages_at_a_pinned_version_hold_still(session):
    await session.add_items(said(*range(9)))
    pinned, pages = await session.version(), []
    for offset in (0, 3, 6):
        pages = await session.get_items(3, offset, at=pinned) + pages
        await session.compact(said("summary", "more"), start=1)
    assert pages == said(*range(9))


async def test_the_settings_limit_does_not_apply_to_the_past(store):
    session = store.session("chat", session_settings={"limit": 1})
    await session.add_items(said("a", "b"))
    assert await session.get_items(at=1) == items(await session.entries()) == said("a", "b")
    with pytest.raises(ValueError, match="limit hides"):
        await session.set_items(said("b"))


async def test_entries_say_who_stored_each_item_and_when(session):
    await session.add_items(said("a", "b"), actor="customer")
    await session.edit(said("c"), start=0, stop=1, actor="admin")
    first, second = await session.events()
    assert [(e.id, e.position, e.version, e.time, e.actor) for e in await session.entries()] == [
        (2, 0, 2, second.time, "admin"),
        (1, 1, 1, first.time, "customer"),
    ]


def test_a_transcript_opens_summaries_of_any_depth(sqlite_place):
    session = sqlite_place.open().session("chat").sync
    for number in range(1100):
        session.add_items(said(number))
        session.compact(said("summary"))
    assert items(session.transcript()) == said(*range(1100))
    assert [entry.position for entry in session.transcript(2, 1)] == [1097, 1098]


async def test_revert_undoes_a_clear_and_a_compaction_and_stores_no_item(place, session):
    await session.add_items(said("a", "b"))
    await session.compact(said("summary"))
    await session.clear_session()
    assert await session.revert(2) == 4
    assert await session.get_items() == said("summary")
    assert await session.revert(1) == await session.revert(1) == 5
    assert await session.get_items() == said("a", "b")
    assert (await session.events())[-1].details == {"to": 1}
    assert place.sql("SELECT count(*) FROM turnlog_contents WHERE id >= 0") == [(3,)]


async def test_set_items_stores_only_the_difference(session):
    await session.set_items(said(*"abcde"))
    await session.set_items(said(*"aXcdYe"))
    assert [entry.id for entry in await session.entries()] == [0, 5, 2, 3, 6, 4]
    assert await session.set_items(said(*"aXcdYe")) == 2
    await session.set_items(said(*"eeaa"))
    assert await session.get_items() == said(*"eeaa")
    await session.set_items([{"n": 1}])
    await session.set_items([{"n": True}])
    assert (await session.get_items())[0]["n"] is True


async def test_set_items_keeps_items_that_repeat(session):
    middle = ["yes", "ok"] * 150
    await session.set_items(said("a", *middle, "b"))
    await session.set_items(said("c", *middle, "d"))
    assert items((await session.diff(1)).added) == said("c", "d")


def test_a_read_at_the_present_time_waits_for_a_write_stamped_before_it(store, session):
    stamped = threading.Event()

    def slow_write(log):
        changes.add(log, session._core.own_terms(), [b"{}"])
        stamped.set()
        time.sleep(0.1)

    writer = threading.Thread(target=asyncio.run, args=[session._core.write(slow_write)])
    writer.start()
    assert stamped.wait(30)
    assert session.sync.count(at=datetime.now(UTC)) == 1
    writer.join()


async def test_an_edit_to_the_same_content_records_nothing(session):
    await session.add_items(said("a", "b"))
    assert await session.edit(said("a"), start=0, stop=1) == await session.edit([], start=2) == 1


async def test_a_fork_has_the_subject_its_origin_and_a_life_of_its_own(store):
    session = store.session("chat", subject="customer-7", actor="bot")
    await session.add_items(said("a"))
    await session.add_items(said("b"))
    forked = await store.session("chat", actor="bot").fork("branch", at=1, reason="retry")
    await forked.add_items(said("c"))
    assert (await session.get_items(), await forked.get_items()) == (said(*"ab"), said(*"ac"))
    event = (await forked.events())[0]
    origin = {"uid": (await session.info()).uid, "version": 1}
    assert (event.kind, event.actor, event.reason) == ("fork", "bot", "retry")
    assert event.details == {"subject": "customer-7", "origin": origin}
    assert [i.session_id for i in store.sessions(subject="customer-7")] == ["branch", "chat"]


async def test_a_fork_onto_an_id_in_use_records_nothing(place, store, session):
    await session.add_items(said("a"))
    await store.session("taken", subject="someone").add_items(said("b"))
    before = place.dump()
    for new_id in ("taken", "chat"):
        with pytest.raises(ConflictError, match="not in use"):
            await session.fork(new_id)
    assert place.dump() == before


async def test_describing_does_not_count_as_a_change_to_the_list(place, session):
    assert await session.info() is None
    await session.add_items(said("a"))
    assert await session.describe(metadata={"title": "SECRET"}) == 2
    assert await session.describe(subject="customer-7") == await session.describe() == 3
    await session.add_items(said("b"), expected_version=1)
    info, events = await session.info(), await session.events()
    assert (info.subject, info.metadata, info.count) == ("customer-7", {"title": "SECRET"}, 2)
    assert (info.created, info.updated) == (events[0].time, events[-1].time)
    assert b"SECRET" not in place.stored_bytes()
    with pytest.raises(InvalidItemError, match="metadata is a str"):
        await session.describe(metadata="title")


@pytest.mark.parametrize(
    ("sql", "read"),
    [
        ("UPDATE turnlog_snapshots SET version = 2", lambda s: s.get_items(at=3)),
        ("UPDATE turnlog_snapshots SET state = uid", lambda s: s.get_items(at=33)),
        ("DELETE FROM turnlog_events WHERE version = 2", lambda s: s.get_items(at=3)),
        ("UPDATE turnlog_contents SET version = 1 WHERE id > 0", lambda s: s.entries()),
        ("UPDATE turnlog_events SET kind = 'add'", lambda s: s.transcript()),
    ],
)
def test_a_misleading_hint_raises_instead_of_misleading(place, session, sql, read):
    for number in range(40):
        session.sync.add_items(said(number))
    session.sync.compact(said("summary"), stop=2)
    place.tamper(sql)
    with pytest.raises(TamperError):
        read(session.sync)
