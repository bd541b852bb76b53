"""What a store keeps in memory, seen by taking the ciphertexts away from under it."""

from contextlib import suppress

import pytest

from support import said
from turnlog import ErasedError, TamperError

BIG = said("x" * 40_000)


def still_cached(place, store, names):
    place.tamper("DELETE FROM turnlog_contents WHERE id >= 0")
    cached = []
    for name in names:
        with suppress(TamperError):
            store.session(name).sync.get_items()
            cached.append(name)
    return cached


def in_memory(store):
    return repr(store._backend.cache.memory.sessions)


def test_the_session_that_was_used_longest_ago_makes_room(sqlite_place):
    store = sqlite_place.open(cache_bytes=100_000)
    for name in "ab":
        store.session(name).sync.add_items(BIG)
    store.session("a").sync.get_items()
    store.session("c").sync.add_items(BIG)
    assert still_cached(sqlite_place, store, "abc") == ["a", "c"]


def test_a_batch_that_could_never_fit_pushes_nothing_out(sqlite_place):
    store = sqlite_place.open(cache_bytes=100_000)
    store.session("a").sync.add_items(BIG)
    store.session("b").sync.add_items(BIG * 4)
    assert still_cached(sqlite_place, store, "ab") == ["a"]


def test_a_session_that_outgrows_the_cache_starts_again_and_pushes_nothing_out(sqlite_place):
    store = sqlite_place.open(cache_bytes=100_000)
    store.session("a").sync.add_items(said("a"))
    for _ in range(4):
        store.session("b").sync.add_items(BIG)
    assert still_cached(sqlite_place, store, "ab") == ["a"]


def test_erased_sessions_give_their_room_back(sqlite_place):
    store = sqlite_place.open(cache_bytes=100_000)
    for name in "abcd":
        store.session(name).sync.add_items(BIG)
        store.erase(name)
    store.session("e").sync.add_items(BIG)
    assert still_cached(sqlite_place, store, "e") == ["e"]


def test_what_was_read_stays_cached_when_another_process_appends(sqlite_place):
    store, elsewhere = sqlite_place.open(), sqlite_place.open()
    store.session("a").sync.add_items(said("a"))
    elsewhere.session("a").sync.describe(metadata={"title": "new"})
    assert still_cached(sqlite_place, store, "aa") == ["a", "a"]


@pytest.mark.parametrize("act", ["erase", "redact"])
def test_plaintext_that_another_process_destroyed_is_dropped_at_the_next_call(place, act):
    store, elsewhere = place.open(), place.open()
    store.session("chat").sync.add_items(said("secret"))
    assert "secret" in in_memory(store)
    elsewhere.erase("chat") if act == "erase" else elsewhere.session("chat").sync.redact("secret")
    with pytest.raises((ErasedError, ValueError)):
        store.session("chat").sync.count(at=99)
    assert "secret" not in in_memory(store)


def test_a_closed_store_keeps_no_plaintext_even_from_a_call_that_was_ending(sqlite_place):
    store = sqlite_place.open()
    store.session("chat").sync.add_items(said("secret"))
    cache = store._backend.cache
    [known] = cache.memory.sessions.values()
    store.close()
    assert "secret" not in in_memory(store)
    cache.remember(known.row, known.head, known.key, known.contents, ())
    assert "secret" not in in_memory(store)
