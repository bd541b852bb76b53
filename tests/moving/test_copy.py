"""`copy_to`: the same store in another database."""

import io
import threading
from contextlib import suppress
from itertools import count

import pytest

from support import rich_store, rounds, said
from turnlog import (
    ClosedError,
    ConflictError,
    FormatError,
    HoldError,
    ReadOnlyError,
    Store,
    TamperError,
    WrongKeyError,
    generate_key,
    verify_bundle,
    verify_log,
)
from turnlog.errors import WithheldError
from turnlog.storage.database import Database

on_sqlite = pytest.mark.parametrize("kind", ["sqlite"], indirect=True)


def begin(store, *names):
    for name in names:
        store.session(name, subject="s", actor="ann").sync.add_items(said(f"SECRET {name}", "b"))


def test_everything_moves_and_old_proofs_hold(ends):
    source, destination = ends
    store, bundle, seen = source.open(), io.BytesIO(), []
    quarantined = rich_store.fill(source, store)
    checkpoint = store.export_evidence("chat", bundle).checkpoint
    before = rich_store.readings(store)
    result = store.copy_to(destination.url, progress=lambda *pair: seen.append(pair))
    copy = destination.open(checkpoint=checkpoint)
    assert rich_store.readings(copy) == rich_store.readings(store) == before
    report = copy.verify(checkpoint=result.checkpoint)
    assert (report.problems, report.quarantined) == ([], [quarantined])
    assert (result.sessions, result.events) == (report.sessions, report.events)
    assert verify_log(destination.url, checkpoint=checkpoint, verifier_key=store.verifier_key)
    assert verify_bundle(io.BytesIO(bundle.getvalue()), copy.verifier_key)
    assert (seen == sorted(seen), seen[-1][0]) == (True, seen[-1][1])
    with pytest.raises(HoldError):
        copy.erase("fork")
    copy.session("chat").sync.add_items(said("card [redacted]0", "draft"), operation_id="0")
    assert copy.session("chat").sync.version() == store.session("chat").sync.version()


def test_the_source_can_then_only_be_read(place, store, destination):
    begin(store, "chat")
    elsewhere = place.open()
    store.copy_to(destination.url)
    before = place.dump()
    for moved in (store, elsewhere, place.open()):
        chat = moved.session("chat", purpose="checking").sync
        assert chat.count() == len(chat.get_items()) == 2
        for write in (chat.pop_item, moved.seal, moved.rotate_key, lambda m=moved: m.erase("chat")):
            with pytest.raises(ReadOnlyError, match="has moved"):
                write()
    assert (place.dump(), store.verify().problems) == (before, [])
    assert [change.event.kind for change in store.feed()] == ["add", "move"]


@on_sqlite
def test_a_store_moves_only_once_and_only_into_an_empty_place(store, destination, new_place):
    begin(store, "chat")
    begin(taken := (other := new_place("sqlite")).open(), "theirs")
    for occupied in (other.url, store._backend.database.url):
        with pytest.raises(ConflictError, match="already holds"):
            store.copy_to(occupied)
    with pytest.raises(TypeError, match="not a Store"):
        store.copy_to(taken)
    destination.open(key=generate_key()).close()  # An empty store gives way.
    assert store.copy_to(destination.url) == store.copy_to(destination.url)
    with pytest.raises(ReadOnlyError, match="backup=True"):
        store.copy_to(new_place("sqlite").url)
    assert taken.session("theirs").sync.count() == 2


@on_sqlite
def test_verify_sees_a_fence_that_was_removed_or_made_up(place, store, destination):
    store.copy_to(destination.url)
    place.sql("DELETE FROM turnlog_fence")
    destination.sql("INSERT INTO turnlog_fence VALUES ('moved', x'00')")
    for changed in (store, destination.open()):
        assert "fence" in changed.verify().problems[0].what


@pytest.mark.parametrize("when", [1, 4, None], ids=["early", "midway", "last"])
def test_what_is_destroyed_or_rotated_meanwhile_reaches_the_copy(ends, when):
    source, destination = ends
    destination.key, calls = generate_key(), count(1)
    store, other = source.open(), source.open(key=[destination.key, source.key])
    begin(store, *range(12))
    store.seal()
    copier, done = source.open(key=[destination.key, source.key]), []

    def meanwhile(copied, total):
        if not done and (next(calls) == when or copied == total):
            done.append(other.erase(1))
            other.reopen(1)
            other.session(1).sync.add_items(said("new"))
            other.session(2).sync.redact("SECRET")
            other.session(3).sync.describe(subject="someone else")
            other.rotate_key()

    copier.copy_to(destination.url, progress=meanwhile)
    copy = destination.open()
    assert copy.verify(checkpoint=done[0].checkpoint).problems == []
    assert {m.session_id for m in copy.search("SECRET")} == {*map(str, range(12))} - {"1", "2"}
    for table in ("turnlog_store", "turnlog_sessions"):
        rows = [[r for r in end.dump()[table] if any(r.get("uid", b"1"))] for end in ends]
        assert rows[0] == rows[1]


def test_no_acknowledged_write_is_lost(place, store, destination):
    begin(store, *range(10))
    acknowledged, other = [], place.open()

    def write(name):
        with suppress(ReadOnlyError, ClosedError):
            for number in count():
                other.session(name).sync.add_items(said(number))
                acknowledged.append(name)

    writers = [threading.Thread(target=write, args=(name,)) for name in "ab"]
    for writer in writers:
        writer.start()
    try:
        store.copy_to(destination.url)
    finally:
        other.close()
        for writer in writers:
            writer.join(30)
    copy = destination.open()
    for name in "ab":
        assert copy.session(name).sync.get_items() == said(*range(acknowledged.count(name)))


class Killed(BaseException):
    pass


@pytest.mark.parametrize("mode", [{}, {"backup": True}, {"new_keys": True}], ids=str)
@pytest.mark.parametrize("kind", rounds(["sqlite"], ["sqlite", "postgres"]), indirect=True)
def test_it_goes_on_after_being_cut_off_at_any_write(kind, new_place, monkeypatch, mode):
    write, left = Database.write, [None]

    def fatal(self, locks, job):
        result = write(self, locks, job)
        left[0] = left[0] and left[0] - 1
        if left[0] == 0:
            left[0] = None
            raise Killed
        return result

    monkeypatch.setattr(Database, "write", fatal)
    for nth in count(1):
        source, destination = new_place(kind), new_place(kind)
        destination.key, left[0] = source.key, None
        with source.open() as store:
            begin(store, *range(4))
            left[0] = nth
            with suppress(Killed):
                store.copy_to(destination.url, key=source.key, **mode)
                left[0] = None
                break
            takes_writes = []
            for end in (source, destination)[mode == {"new_keys": True} :]:
                refusals = FormatError, ReadOnlyError, WithheldError
                with suppress(*refusals), end.open(create=False) as opened:
                    opened.erase(0)
                    opened.session(1).sync.add_items(said("later"))
                    takes_writes.append(end)
            assert len(takes_writes) <= 1
            with suppress(ConflictError if mode.get("backup") and nth > 9 else Killed):
                store.copy_to(destination.url, key=source.key, **mode)
        with destination.open() as copy:
            assert copy.verify().problems == []
            if not mode:
                assert copy.session(1).sync.count() == 2 + len(takes_writes)
                assert len(copy.sessions()) == 4 - len(takes_writes)
    assert nth > 6


@on_sqlite
def test_an_unfinished_copy_cannot_be_opened_or_given_another_store(store, destination, new_place):
    begin(store, *range(12))
    with pytest.raises(ZeroDivisionError):
        store.copy_to(destination.url, progress=lambda *_: 1 / 0)
    with pytest.raises(FormatError, match="not finished"):
        destination.open()
    with pytest.raises(ConflictError, match="another store"):
        new_place("sqlite").open().copy_to(destination.url)


@on_sqlite
@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE turnlog_contents SET ciphertext = x'00' WHERE id = 1",
        "DELETE FROM turnlog_sessions WHERE subject IS NOT NULL",
    ],
)
def test_a_damaged_source_is_not_fenced(place, store, destination, damage):
    begin(store, "chat")
    place.tamper(damage)
    with pytest.raises(TamperError, match="turnlog verify"):
        store.copy_to(destination.url)
    begin(store, "still live")


def test_a_backup_is_read_only_until_it_is_restored(place, store, destination, new_place):
    place.without_an_anchor()
    begin(store, "chat")
    taken = store.copy_to(destination.url, backup=True, actor="ann")
    begin(store, "later")
    backup = destination.open()
    assert [info.session_id for info in backup.sessions()] == ["chat"]
    assert store.audit(kind="view", session_id="chat")[0].details["what"] == "backup"
    for write in (
        backup.seal,
        lambda: begin(backup, "x"),
        lambda: backup.copy_to(new_place("sqlite").url),
    ):
        with pytest.raises(ReadOnlyError, match="record_restore"):
            write()
    with pytest.raises(ConflictError, match="finished copy"):
        store.copy_to(destination.url, backup=True)
    restored = backup.record_restore()
    begin(backup, "x")
    assert restored.splitlines()[0] != store.seal().splitlines()[0]
    assert backup.verify(checkpoint=taken.checkpoint).problems == []


@on_sqlite
def test_a_moved_store_can_be_taken_back_into_use(store, destination):
    store.copy_to(destination.url)
    store.record_restore()
    begin(store, "chat")
    assert store.verify().problems == []


@on_sqlite
def test_the_copy_can_have_a_master_key_of_its_own(store, destination):
    begin(store, "chat")
    store.copy_to(destination.url, key=(key := generate_key()))
    with pytest.raises(WrongKeyError):
        destination.open()
    with Store(destination.url, key=key) as copy:
        assert copy.verifier_key == store.verifier_key


@on_sqlite
def test_it_finishes_once_the_source_has_been_mended(place, store, destination):
    begin(store, *["chat"] * 6)
    place.tamper("UPDATE turnlog_snapshots SET state = zeroblob(80)")
    with pytest.raises(TamperError):
        store.copy_to(destination.url)
    store.rebuild()
    assert store.copy_to(destination.url).sessions == 1


@on_sqlite
def test_a_mistake_leaves_the_source_live(store, destination):
    begin(store, *range(12))
    with pytest.raises(ValueError, match="in memory"):
        store.copy_to(":memory:")
    with pytest.raises(ValueError, match="master key of its own"):
        store.copy_to(destination.url, new_keys=True)
    with pytest.raises(ZeroDivisionError):
        store.copy_to(destination.url, backup=True, progress=lambda *_: 1 / 0)
    with pytest.raises(ConflictError, match="other options"):
        store.copy_to(destination.url)
    begin(store, "still live")
