"""This release leaves a running older one alone, and after a migration that one writes nothing."""

import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from support import said
from support.releases import RefusedError
from turnlog import (
    ConflictError,
    FormatError,
    UnavailableError,
    schema_sql,
    verify_bundle,
    verify_log,
)
from turnlog.format.versions import STORE_FORMAT

WRITES = [
    "chat.add_items([{}])",
    "chat.pop_item()",
    "chat.fork('fork')",
    "store.session('new').sync.add_items([{}])",
    "chat.redact('4111')",
    "store.seal()",
    "store.erase('chat')",
    "store.erase_subject('s')",
    "store.expire(timedelta(0))",
    "store.hold('chat')",
    "store.set_retention(timedelta(1))",
    "store.rebuild()",
    "store.record_restore()",
    "opened()",
]
# Stops release 2's copy part of the way, as a kill would.
CUT_OFF = "progress=lambda done, total: 1 / 0"

each_release = pytest.mark.parametrize("number", [1, 2])


def upgrade(place, by="method"):
    if by == "dba":
        place.script(schema_sql(place.engine.name, upgrade=True))
    else:
        place.open(timeout=0.3).upgrade()
    return place.open()


@each_release
def test_opening_leaves_a_store_alone_while_an_older_release_has_it_open(place, running, number):
    old = running(number, place)
    store = place.open(timeout=0.2)
    with pytest.raises(FormatError, match="turnlog upgrade"):
        store.sessions()
    assert (store.format, old("chat.pop_item() and store.verify().ok")) == (number, True)
    old.close_stores()
    assert place.open().format == (STORE_FORMAT if place.is_sqlite else number)


@each_release
@pytest.mark.parametrize("by", ["method", "dba"])
def test_after_a_migration_an_older_release_changes_nothing(place, running, number, by):
    old = running(number, place)
    store = upgrade(place, by)
    before = place.dump()
    for call in WRITES + ["store.rotate_key()", "store.upgrade()"] * (number == 2):
        with pytest.raises(RefusedError, match=f"format {STORE_FORMAT}" if number == 2 else None):
            old(call)
        assert place.dump() == before, call
    store.session("chat").sync.add_items(said("new"))
    store.rotate_key()
    store.rebuild()
    assert store.erase("chat").checkpoint
    assert store.verify().problems == []


def test_release_1_is_still_kept_out_of_a_store_that_release_2_upgraded(place, running, release):
    old = running(1, place)
    with release(2).at(place) as newer:
        newer("opened().upgrade()")
    store, before = upgrade(place), place.dump()
    for call in WRITES:
        with pytest.raises(RefusedError):
            old(call)
    assert (place.dump(), store.verify().problems) == (before, [])


def test_release_1_can_begin_a_rotation_but_retires_no_key(place, running):
    old = running(1, place)
    store = upgrade(place)
    [(keyring,)] = place.sql("SELECT keyring FROM turnlog_store")
    with pytest.raises(RefusedError):
        old("store.rotate_key()")
    assert place.sql("SELECT keyring FROM turnlog_store") == [(keyring,)]
    assert store.verify().problems == []
    assert store.rotate_key().resumed
    assert place.open().session("chat").sync.get_items() == said("card 4111") * 60


@each_release
def test_a_migration_waits_for_a_write_that_is_under_way(place, running, number):
    old = running(number, place)
    old(
        "held, done = threading.Event(), threading.Event(); "
        "from turnlog.storage import queries; "
        "read = lambda tx: tx.rows(queries.SESSION_BY_NAME, name=b''); "
        "hold = [b'a lock!!'], lambda tx: (read(tx), held.set(), done.wait()); "
        "threading.Thread(target=store._backend.database.write, args=hold).start(); held.wait()"
    )
    try:
        with pytest.raises(UnavailableError, match="more than"):
            upgrade(place)
    finally:
        old("done.set()")
    assert old("chat.pop_item()")
    assert upgrade(place).verify().problems == []


@pytest.mark.parametrize(("made_by", "number"), [(1, 1), (1, 2), (2, 2)])
def test_a_busy_older_release_loses_no_write_to_a_migration(place, running, made_by, number):
    def write_until_refused():
        written = 0
        with suppress(RefusedError):
            while True:
                old("chat.add_items([{}])")
                written += 1
        return written

    running(made_by, place).close_stores()
    old, store = running(number, place), place.open(timeout=1)
    old("chat = opened().session('chat').sync; 0")
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write_until_refused)
        try:
            store.upgrade()
        except BaseException:
            place.sql("DROP TABLE turnlog_heads")  # so that the writer ends
            raise
    assert store.session("chat").sync.count() == 120 + writing.result()
    assert store.verify().problems == []


@each_release
def test_old_proof_stays_valid_and_no_old_cache_serves_what_is_redacted(
    place, running, number, tmp_path
):
    old = running(number, place)
    old(f"store.export_evidence('chat', {str(tmp_path / 'old.jsonl')!r})")
    checkpoint = old("store.seal()")
    assert "4111" in str(old("chat.get_items()"))
    store = upgrade(place)
    store.session("chat").sync.redact("4111")
    with suppress(RefusedError):
        assert "4111" not in str(old("chat.get_items()"))
    store.export_evidence("chat", bundle := io.BytesIO())
    assert store.verify(checkpoint=checkpoint).problems == []
    assert verify_log(place.url, checkpoint=checkpoint, verifier_key=store.verifier_key)
    for file in (tmp_path / "old.jsonl", io.BytesIO(bundle.getvalue())):
        assert verify_bundle(file, store.verifier_key)


@each_release
def test_an_older_release_refuses_a_new_store(release, place, store, number):
    refusal = f"FormatError: The store is in format {STORE_FORMAT}"
    with release(number).at(place) as old, pytest.raises(RefusedError, match=refusal):
        old("opened()")


def test_a_copy_that_release_2_began_is_finished(place, kind, new_place, running):
    old, target = running(2, place), new_place(kind)
    with pytest.raises(RefusedError, match="ZeroDivisionError"):
        old(f"store.copy_to({target.url!r}, {CUT_OFF})")
    assert target.sql("SELECT format, state FROM turnlog_store, turnlog_fence") == [(2, "copying")]
    with pytest.raises(FormatError, match="not finished"):
        target.open(key=place.key)
    upgrade(place).copy_to(target.url)
    moved = target.open(key=place.key)
    assert (moved.session("chat").sync.count(), moved.verify().problems) == (60, [])


def test_a_move_that_was_cut_off_after_release_2_fenced_the_source_is_finished(running, new_place):
    source, target = new_place("sqlite"), new_place("sqlite")
    old = running(2, source)
    old("from turnlog.transfer.copying import Copy; finish, Copy.finish = Copy.finish, None; 0")
    with pytest.raises(RefusedError, match="not callable"):
        old(f"store.copy_to({target.url!r})")
    old("Copy.finish = finish; 0")
    old.close_stores()
    assert source.sql("SELECT state FROM turnlog_fence") == [("moved",)]
    source.open().copy_to(target.url)
    moved = target.open(key=source.key)
    assert (moved.session("chat").sync.pop_item(), moved.verify().problems) == (
        said("card 4111")[0],
        [],
    )


@pytest.mark.parametrize("made", ["tables", "store"])
def test_old_empty_tables_can_take_a_copy(release, store, kind, new_place, made):
    target = new_place(kind)
    with release(2).at(target) as old:
        if made == "store":
            old("opened()")
        else:
            target.script(old(f"turnlog.schema_sql({target.engine.name!r})"))
    store.session("chat").sync.add_items(said("a"))
    store.copy_to(target.url, key=target.key)
    assert target.open().session("chat").sync.get_items() == said("a")


def test_an_old_store_is_not_migrated_for_being_named_as_a_destination(store, frozen, kind):
    target = frozen("1", kind)
    before = target.dump()
    with pytest.raises(ConflictError, match="already holds a store"):
        store.copy_to(target.url)
    assert target.dump() == before
