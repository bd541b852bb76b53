"""What was destroyed here is not brought back from the source."""

import io
import json
from contextlib import closing
from datetime import timedelta

import pytest
from agents.extensions.memory import AdvancedSQLiteSession

from support import said
from support.importing import contents
from turnlog import FormatError, Store, generate_key

OLD = {"session_id": "old", "items": said("4 Mill Lane"), "title": "Mill Lane"}
NEW = {"session_id": "new", "items": said("b")}


def reopened(store):
    store.erase("old")
    store.reopen("old")


def begun_again(store):
    reopened(store)
    store.session("old").sync.describe(subject="someone else")


ENDS = {
    "expired": lambda store: store.expire(timedelta(0)),
    "reopened": reopened,
    "begun again": begun_again,
}


def refusals(load, *conversations):
    problems = []
    result = load(conversations, on_problem=problems.append)
    assert result.erased == tuple(each.session_id for each in problems)
    assert result.failed == len(problems)
    return result.erased


@pytest.mark.parametrize("end", ENDS.values(), ids=ENDS)
def test_it_comes_back_only_on_request(store, load, end):
    load([OLD])
    end(store)
    with pytest.raises(FormatError, match=r"session 'old'.*include_erased=True"):
        load([OLD, NEW], include_expired=True)
    assert refusals(load, OLD, NEW) == ("old",)
    assert list(store.search("Mill Lane", everywhere=True)) == []
    assert contents(store)["new"] == said("b")
    assert load([OLD], include_erased=True).sessions == 1
    assert load([OLD | {"items": said("4 Mill Lane", "more")}]).items == 1


def test_an_id_that_is_not_yet_free_has_to_be_reopened_first(store, load):
    load([OLD])
    store.erase("old")
    assert refusals(load, OLD) == ("old",)
    with pytest.raises(FormatError, match="after `reopen`"):
        load([OLD], include_erased=True)


def test_one_that_expires_during_the_import_stays_away(store, load):
    load([OLD])
    expire = lambda done, total: done == 1 and store.expire(timedelta(0))  # noqa: E731
    assert load([NEW, OLD], progress=expire, on_problem=lambda row: None).erased == ("old",)


def test_a_copy_under_new_keys_still_knows_it(store, load, tmp_path):
    load([OLD])
    reopened(store)
    store.copy_to(tmp_path / "next.db", key=(key := generate_key()), new_keys=True)
    with Store(tmp_path / "next.db", key=key) as successor, pytest.raises(FormatError):
        successor.import_from(io.BytesIO(json.dumps(OLD).encode()))


@pytest.mark.parametrize("end", [reopened, lambda store: store.erase("old")])
async def test_a_new_branch_does_not_bring_back_its_start(store, tmp_path, end):
    source = AdvancedSQLiteSession(session_id="old", db_path=tmp_path / "a.db", create_tables=True)
    with closing(source):
        await source.add_items(said("4 Mill Lane", "b"))
        store.import_from(tmp_path / "a.db")
        end(store)
        await source.create_branch_from_turn(2, "other")
    result = store.import_from(tmp_path / "a.db", on_problem=lambda row: None)
    assert (sorted(result.erased), contents(store)) == (["old", "old/other"], {})


def test_a_quarantined_session_can_be_imported_again_unless_it_was_erased(place, store, load):
    load([OLD, NEW])
    uids = {each.session_id: each.uid for each in store.sessions()}
    place.tamper("DELETE FROM turnlog_contents WHERE id = 0")
    for uid in uids.values():
        store.quarantine(uid)
    store.erase_quarantined(uids["old"], force=True)
    assert refusals(load, OLD, NEW) == ("old",)


def test_damage_to_an_erased_session_does_not_hide_it(place, store, load):
    load([OLD])
    uid = store.session("old").sync.info().uid
    reopened(store)
    place.tamper(
        "DELETE FROM turnlog_events WHERE uid = :uid AND version = 1", uid=bytes.fromhex(uid)
    )
    assert refusals(load, OLD) == ("old",)
    place.tamper("DELETE FROM turnlog_heads WHERE uid = :uid", uid=bytes.fromhex(uid))
    with pytest.raises(FormatError, match=f"may be the erased session {uid}"):
        load([OLD])
