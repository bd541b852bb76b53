"""A successor reads as its store did, and the old keyring is of no use in it."""

from datetime import timedelta

import pytest

from support import rich_store, said
from turnlog import (
    ConflictError,
    ErasedError,
    FormatError,
    HoldError,
    ReadOnlyError,
    TamperError,
    WrongKeyError,
    generate_key,
)
from turnlog.log.open import erased_subject_lookup

on_sqlite = pytest.mark.parametrize("kind", ["sqlite"], indirect=True)


def succeed(store, destination, **options):
    destination.key = generate_key()
    return store.copy_to(destination.url, key=destination.key, new_keys=True, **options)


def test_all_reads_as_before_even_after_a_second_time(ends, new_place):
    source, destination = ends
    store = source.open()
    quarantined = rich_store.fill(source, store)
    before = rich_store.readings(store, hashes=False)
    for place in (destination, new_place("sqlite")):
        result = succeed(store, place)
        successor = place.open(checkpoint=result.checkpoint)
        assert rich_store.readings(successor, hashes=False) == before
        assert (successor.verify().problems, result.quarantined) == ([], [quarantined])
        named = successor.admin_events()[-1].details
        assert named["verifier_key"] == store.verifier_key != successor.verifier_key
        assert (
            store.verify(checkpoint=named["checkpoint"]).events
            == len(store.feed())
            == int(named["checkpoint"].split()[1])
        )
        with pytest.raises(ReadOnlyError, match="has moved"):
            store.session("chat").sync.pop_item()
        store = successor
    chat = store.session("chat").sync
    version = chat.version()
    chat.add_items(said("card [redacted]0", "draft"), operation_id="0")
    with pytest.raises(ConflictError):
        chat.pop_item(operation_id="0")
    with pytest.raises(ErasedError):
        store.session("erased").sync.get_items()
    with pytest.raises(HoldError):
        store.erase("fork")
    assert chat.version() == version


@on_sqlite
def test_nothing_that_the_old_keys_made_or_can_make_is_in_it(place, store, destination):
    rich_store.fill(place, store)
    succeed(store, destination)
    old, stored = store._backend.keyrings.latest, destination.stored_bytes()
    for rows in place.dump().values():
        for name, value in (pair for row in rows for pair in row.items()):
            if isinstance(value, bytes) and name not in ("uid", "about", "parts", "token"):
                assert value not in stored, name
    for [header] in place.sql("SELECT header FROM turnlog_events"):
        digests = [header[at : at + 40] for at in range(55, len(header) - 40, 8)]
        assert not any(digest in stored for digest in digests if len(set(digest)) > 30)
    successor = destination.open()
    for uid, wrapped in destination.sql("SELECT uid, data_key FROM turnlog_sessions"):
        assert old.unwrap(uid, wrapped) is None
    keyring = successor._backend.keyrings.latest
    assert erased_subject_lookup(old, b"u", "s") != erased_subject_lookup(keyring, b"u", "s")
    with pytest.raises(TamperError, match="not signed"):
        destination.open(checkpoint=str(old.signer.sign("o", 0, bytes(32))))


@on_sqlite
def test_events_after_the_checkpoint_are_unvouched(store, session, destination):
    session.sync.add_items(said("a"))
    checkpoint = store.seal()
    later = store.session("later").sync
    for _ in range(2):
        later.add_items(said("b"))
    result = succeed(store, destination, checkpoint=checkpoint)
    assert (result.unvouched, result.unvouched_sessions) == (2, [later.info().uid])
    details = destination.open().admin_events()[-1].details
    assert (details["unvouched"], details["vouched_by"]) == (2, checkpoint)


@on_sqlite
def test_a_source_that_fails_the_checkpoint_gets_no_successor(place, store, session, destination):
    session.sync.add_items(said("a"))
    before = place.dump()
    session.sync.add_items(said("b"))
    checkpoint = store.seal()
    place.restore(before)
    with pytest.raises(TamperError, match="The source does not verify"):
        succeed(place.open(), destination, checkpoint=checkpoint)
    assert destination.dump() == {}


def test_a_writer_that_was_not_stopped_loses_nothing(place, store, session, destination):
    session.sync.add_items(said("a"))
    with pytest.raises(ConflictError, match="Stop every writer"):
        succeed(store, destination, progress=lambda *_: session.sync.add_items(said("late")))
    session.sync.add_items(said("still live"))
    assert destination.sql("SELECT state FROM turnlog_fence") == [("copying",)]


def cut_off(store, place, **options):
    def fail_once_it_has_begun(done, total):
        assert not place.dump()

    with pytest.raises(AssertionError):
        store.copy_to(place.url, progress=fail_once_it_has_begun, **options)


@on_sqlite
@pytest.mark.parametrize("begun", [{}, {"new_keys": True}], ids=["plain", "under the old key"])
def test_a_copy_under_the_leaked_keys_never_passes_for_the_cure(place, store, destination, begun):
    store.session("chat").sync.add_items(said("a"))
    begun = begun | {"key": place.key}
    cut_off(store, destination, **begun)
    with pytest.raises(ConflictError, match="other keys"):
        succeed(store, destination)
    store.copy_to(destination.url, **begun)
    with pytest.raises((ReadOnlyError, WrongKeyError)):
        succeed(store, destination)


@on_sqlite
def test_a_store_has_one_live_successor(place, store, session, destination, new_place):
    session.sync.add_items(said("a"))
    cut_off(store, destination, key=place.key, new_keys=True)
    with pytest.raises(ReadOnlyError, match="backup=True"):
        place.open(read_only=True).copy_to(destination.url, key=place.key, new_keys=True)
    moves = [new_place("sqlite").url]

    def move_away(done, total):
        while moves:
            place.open().copy_to(moves.pop(), key=place.key, new_keys=True)

    with pytest.raises((ReadOnlyError, ConflictError)):
        store.copy_to(destination.url, key=place.key, new_keys=True, progress=move_away)
    with pytest.raises(ReadOnlyError, match="has moved"):
        store.copy_to(destination.url, key=place.key, new_keys=True)


ACTS = {
    "redact": lambda store: store.session("chat").sync.redact("4111"),
    "redact an item": lambda store: store.session("chat").sync.redact_item(0),
    "redact a reason": lambda store: store.redact("Mill Lane"),
    "erase": lambda store: store.erase("chat"),
    "erase a subject": lambda store: store.erase_subject("ann"),
    "expire": lambda store: store.expire(timedelta(0)),
    "hold": lambda store: store.hold("chat"),
    "hold forks": lambda store: store.hold("chat", forks=True),
    "hold a subject": lambda store: store.hold_subject("bob"),
    "retention": lambda store: store.set_retention(timedelta(days=1)),
}


def once_it_has_begun(destination, act):
    """A function for `progress`."""
    pending = [act]

    def progress(done, total):
        if pending and destination.dump():
            pending.pop()()

    return progress


@pytest.mark.parametrize("act", ACTS)
def test_a_backup_that_lacks_an_act_fails_and_cannot_be_used(place, store, destination, act):
    store.session("chat", subject="ann").sync.add_items(said("card 4111"))
    store.set_retention(timedelta(0), reason="Mill Lane")
    progress = once_it_has_begun(destination, lambda: ACTS[act](place.open()))
    with pytest.raises(ConflictError, match="the backup lacks that"):
        succeed(store, destination, backup=True, progress=progress)
    with pytest.raises(ConflictError, match="has changed"):
        store.copy_to(destination.url, key=destination.key, new_keys=True, backup=True)
    for options in ({}, {"read_only": True}):
        with pytest.raises(FormatError, match="not finished"):
            destination.open(**options)
    assert store.audit(kind="export") == []


def test_a_backup_is_not_stopped_by_new_messages(store, session, destination):
    session.sync.add_items(said("a"))
    session.sync.redact("a")
    progress = once_it_has_begun(destination, lambda: session.sync.add_items(said("late")))
    succeed(store, destination, backup=True, progress=progress)
    assert destination.open().session("chat").sync.get_items() == said("[redacted]")
    assert [event.details["what"] for event in store.audit(kind="export")] == ["backup"]
