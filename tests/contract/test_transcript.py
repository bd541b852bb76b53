import random
from itertools import count

import pytest

from support import said
from turnlog import TamperError
from turnlog.log import log
from turnlog.log.log import authentic_event
from turnlog.sessions import changes


def change_at_random(rng, chat, texts):
    def new(least):
        return said(*(next(texts) for _ in range(rng.randint(least, 3))))

    listed = chat.get_items()
    start = rng.randint(0, len(listed))
    span = {"start": start, "stop": min(start + rng.choice([0, 1, 1, 2, 4]), len(listed))}
    kept = [each for item in listed for each in ([item] if rng.random() < 0.9 else new(0))]
    acts = {
        lambda: chat.add_items(new(1)): 6,
        lambda: chat.compact(new(1), **span): 12,
        lambda: chat.edit(new(0), **span): 4,
        lambda: chat.set_items(kept): 2,
        chat.pop_item: 4,
        lambda: chat.revert(rng.randint(chat.version() // 2, chat.version())): 1,
        chat.clear_session: 0.2,
    }
    rng.choices(list(acts), list(acts.values()))[0]()


def check_pages(chat, at=None):
    whole = chat.transcript(at=at)
    for limit, offset in [(1, 0), (3, 2), (12, 0), (25, 4), (0, 1)]:
        stop = max(len(whole) - offset, 0)
        assert chat.transcript(limit, offset, at=at) == whole[max(stop - limit, 0) : stop]


@pytest.mark.parametrize("seed", range(3))
def test_a_page_is_a_slice_of_the_whole_whoever_wrote(sqlite_place, small_structures, seed):
    rng, texts = random.Random(seed), count()
    chat = sqlite_place.open().session("chat").sync
    for _ in range(120):
        with pytest.MonkeyPatch.context() as patch:
            if rng.random() < 0.15:  # as release 1 writes
                patch.setattr(changes, "add_tally", lambda *_: None)
            change_at_random(rng, chat, texts)
        check_pages(chat)
    for version in range(0, chat.version(), 7):
        check_pages(chat, version)


AFTERWARDS = {
    "nothing": lambda chat: None,
    "a regenerated answer": lambda chat: (chat.pop_item(), chat.add_items(said("again"))),
    "an edit of the first item": lambda chat: chat.edit(said("rules"), start=0, stop=1),
    "set_items": lambda chat: chat.set_items([*said("rules"), *chat.get_items()[1:], *said("z")]),
    "a revert": lambda chat: (chat.clear_session(), chat.revert(chat.version() - 1)),
}


@pytest.mark.parametrize("nested", [True, False], ids=["nested", "side by side"])
def test_the_newest_page_reads_as_many_events_however_many_compactions(place, monkeypatch, nested):
    store, read_event, read = place.open(cache_bytes=0), authentic_event, []
    monkeypatch.setattr(log, "authentic_event", lambda *row: read.append(1) or read_event(*row))
    costs = []
    for compactions in (25, 60):
        chat = store.session(str(compactions)).sync
        chat.add_items(said("system"))
        for turn in range(compactions):
            chat.add_items(said(f"q{turn}", f"a{turn}"))
            chat.compact(said("summary", "of two"), start=1 if nested else 1 + 2 * turn)
        chat.add_items(said("last"))
        costs.append({})
        for name, act in AFTERWARDS.items():
            act(chat)
            read.clear()
            page = chat.transcript(20)
            costs[-1][name] = len(read)
            assert page == chat.transcript()[-20:]
    assert costs[0] == costs[1]


def test_what_the_transcript_records_is_not_in_an_events_details(session):
    session.sync.add_items(said("a", "b"))
    session.sync.compact(said("summary"), stop=1)
    session.sync.edit(said("c"), start=1)
    assert [event.details for event in session.sync.events(1)] == [{}, {}]


def test_a_hidden_compaction_does_not_shift_the_positions(place):
    chat = place.open(cache_bytes=0).session("chat").sync
    for turn in range(4):
        chat.add_items(said("q", "a"))
        chat.compact(said("summary"), start=turn)
    chat.add_items(said("last"))
    place.tamper("UPDATE turnlog_events SET kind = 'add' WHERE version = 8")
    with pytest.raises(TamperError, match="compact events"):
        chat.transcript(1)
