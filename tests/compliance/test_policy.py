"""The policy is kept in the store, and every process obeys it from its next write."""

import io
import json
from datetime import timedelta

import pytest

from support import said
from support.sites import Site
from turnlog import (
    ConflictError,
    FormatError,
    HoldError,
    Store,
    StoredPolicy,
    SubjectError,
    TamperError,
    Tenants,
)
from turnlog.format.events import ADMIN_UID
from turnlog.storage.sqlite.transaction import SQLiteTransaction

CARD = "4111111111111111"
MONTH = timedelta(days=30)


def source(*texts, **more):
    return io.BytesIO(json.dumps({"session_id": "new", "items": said(*texts), **more}).encode())


def changes(store):
    return [event for event in store.admin_events() if event.kind == "policy"]


def test_a_change_keeps_the_other_fields_and_is_sealed_on_record(place, store):
    assert store.policy() == StoredPolicy(masks=[], require_subject=False, expire_after=None)
    store.set_policy(masks=["emails", "cards", "cards"], actor="dpo", reason=f"after {CARD}")
    result = store.set_policy(require_subject=True)
    store.set_policy(require_subject=True, masks=("cards", "emails"))
    whole = {"masks": ["cards", "emails"], "require_subject": True, "expire_after": None}
    assert place.open().policy() == StoredPolicy(**whole)
    first, second = changes(store)
    assert (first.actor, first.reason, second.details) == ("dpo", "after [card]", whole)
    assert result.checkpoint == store.seal()
    assert store.verify()
    assert b"emails" not in place.stored_bytes()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"masks": ["cards", "ibans"]}, "the mask emails"),
        ({"require_subject": False}, "require_subject"),
        ({"expire_after": None}, "expire_after"),
    ],
)
def test_taking_a_protection_away_needs_force(sqlite_place, change, named):
    store = sqlite_place.open()
    store.set_policy(
        masks=["cards", "emails"], require_subject=True, expire_after=MONTH, force=True
    )
    with pytest.raises(HoldError, match=f"{named}.*force=True"):
        store.set_policy(**change)
    assert len(changes(store)) == 1
    result = store.set_policy(**change, force=True)
    assert {name: getattr(result, name) for name in change} == change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"masks": "cards"}, "list of names"),
        ({"masks": None}, "list of names"),
        ({"masks": ["card"]}, "'card', which is not one of"),
        ({"masks": [str.upper]}, "must be a str"),
        ({"require_subject": "no"}, "True or False"),
        ({"expire_after": 30}, "must be a timedelta"),
        ({"expire_after": timedelta(0)}, "more than zero"),
        ({"expire_after": -MONTH}, "more than zero"),
        ({"force": "no"}, "True or False"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with Store(":memory:", key="11" * 32) as store:
        with pytest.raises((TypeError, ValueError), match=message):
            store.set_policy(**{"force": True, **change})
        assert changes(store) == []


def test_a_running_process_follows_each_change_at_its_next_write(place, store):
    chat = place.open().session("chat").sync
    for masks in ([], ["cards"], [], ["cards"]):
        store.set_policy(masks=masks, force=True)
        chat.add_items(iter(said(CARD)), reason=CARD)
    texts = [CARD, "[card]", CARD, "[card]"]
    assert (chat.get_items(), [each.reason for each in chat.events()]) == (said(*texts), texts)


def test_an_own_mask_is_added_and_runs_once(sqlite_place):
    own = sqlite_place.open(mask=lambda text: text.replace("Ann", "Ann?")).session("chat").sync
    own.add_items(said(f"Ann {CARD}"))
    sqlite_place.open().set_policy(masks=["cards"])
    own.add_items(said(f"Ann {CARD}", f"Ann? {CARD}"), reason=f"Ann {CARD}")
    assert own.get_items() == said(f"Ann? {CARD}", "Ann? [card]", "Ann? [card]")
    assert own.events()[-1].reason == "Ann? [card]"


def test_a_fork_is_masked_and_its_source_is_left(sqlite_place):
    chat = sqlite_place.open().session("chat").sync
    chat.add_items(said(CARD))
    chat.describe(metadata={"card": CARD})
    sqlite_place.open().set_policy(masks=["cards"])
    chat.fork("copy", metadata=True)
    copy = sqlite_place.open().session("copy").sync
    assert (copy.get_items(), copy.info().metadata) == (said("[card]"), {"card": "[card]"})
    assert chat.get_items() == said(CARD)


def test_a_redaction_destroys_no_more_for_the_masks(sqlite_place):
    store = sqlite_place.open()
    store.session("chat").sync.add_items(said(f"Ann {CARD}"))
    store.set_policy(masks=["cards"])
    store.redact("Ann")
    assert store.session("chat").sync.get_items() == said(f"[redacted] {CARD}")


def test_repeats_are_known_across_a_change_and_in_a_new_process(sqlite_place):
    store = sqlite_place.open()
    store.session("chat").sync.add_items(said(CARD), operation_id="before")
    store.import_from(source(CARD))
    store.set_policy(masks=["cards"])
    for operation in ("before", "after", "after"):
        sqlite_place.open().session("chat").sync.add_items(said(CARD), operation_id=operation)
    assert store.session("chat").sync.get_items() == said(CARD, "[card]")
    with pytest.raises(ConflictError):
        store.session("chat").sync.add_items(said("other"), operation_id="before")
    assert sqlite_place.open().import_from(source(CARD, f"and {CARD}")).items == 1
    assert store.session("new").sync.get_items() == said(CARD, "and [card]")


def test_an_add_runs_no_more_statements_for_a_policy_or_for_reads_on_record(
    sqlite_place, monkeypatch
):
    store, other, run = sqlite_place.open(upkeep=False), sqlite_place.open(upkeep=False), []
    chat, rows = store.session("chat", subject="ann").sync, SQLiteTransaction.rows

    def statements():
        chat.add_items(said("a"))
        other.session("chat", purpose=f"read {chat.version()}").sync.get_items()
        run.clear()
        chat.add_items(said("b"))
        return len(run)

    def counted(self, query, **values):
        run.extend([query] * self.writing)
        return rows(self, query, **values)

    monkeypatch.setattr(SQLiteTransaction, "rows", counted)
    without = statements()
    other.set_policy(masks=["cards"], require_subject=True, expire_after=MONTH, force=True)
    assert statements() == without == 2


WAYS_IN = {
    "add": lambda store: store.session("new").sync.add_items(said("a")),
    "nobody's": lambda store: store.session("new", subject=None).sync.add_items(said("a")),
    "empty": lambda store: store.session("new", subject="").sync.add_items(said("a")),
    "set_items": lambda store: store.session("new").sync.set_items(said("a")),
    "edit": lambda store: store.session("new").sync.edit(said("a"), start=0),
    "describe": lambda store: store.session("new").sync.describe(metadata={"a": 1}),
    "fork": lambda store: store.session("old").sync.fork("new"),
}


@pytest.mark.parametrize("way", WAYS_IN)
def test_no_session_begins_without_a_required_subject(sqlite_place, way):
    store = sqlite_place.open()
    store.session("old").sync.add_items(said("a"))
    sqlite_place.open().set_policy(require_subject=True)
    with pytest.raises(SubjectError, match=r"requires a subject.*subject="):
        WAYS_IN[way](store)
    assert [each.session_id for each in store.sessions()] == ["old"]


def test_sessions_that_have_a_subject_or_exist_already_go_on(store):
    old = store.session("old").sync
    old.add_items(said("a"))
    store.set_policy(require_subject=True)
    old.add_items(said("b"))
    store.session("named", subject="ann").sync.add_items(said("a"))
    store.session("named").sync.fork("copy")
    store.session("described").sync.describe(subject="ann")
    with pytest.raises(FormatError, match="--subject"):
        store.import_from(source("a"))
    store.import_from(source("a"), subject="ann")
    assert (old.count(), len(store.sessions(subject="ann"))) == (2, 4)


def test_an_empty_subject_counts_as_none(store):
    for name, subject in (("blank", ""), ("named", "ann")):
        store.session(name, subject=subject).sync.add_items(said("a"))
    store.set_policy(require_subject=True)
    with pytest.raises(SubjectError, match="an empty one is none"):
        store.session("named").sync.describe(subject="")
    assert [each.session_id for each in store.sessions(subject="ann")] == ["named"]
    store.session("blank").sync.describe(metadata={"title": "It exists already."})
    assert store.status().without_subject == 1
    store.session("blank").sync.describe(subject="bob")
    assert store.status().without_subject == 0


def test_each_tenant_has_its_own_policy(tmp_path):
    with Tenants(tmp_path / "tenants", key="11" * 32) as tenants:
        tenants.create("strict").set_policy(masks=["cards"])
        tenants.create("lax")
    with Tenants(tmp_path / "tenants", key="11" * 32) as tenants:
        for name, text in (("strict", "[card]"), ("lax", CARD)):
            chat = tenants[name].session("chat").sync
            chat.add_items(said(CARD))
            assert chat.get_items() == said(text)
            assert tenants.destroy(name, reason=CARD).reason == text


@pytest.mark.parametrize("new_keys", [False, True])
def test_the_policy_moves_with_a_copy(new_place, new_keys):
    old, new = new_place("sqlite"), new_place("sqlite")
    store = old.open()
    store.set_policy(masks=["cards"], expire_after=MONTH, force=True)
    store.copy_to(new.url, key=new.key, new_keys=new_keys)
    moved = new.open()
    moved.session("chat").sync.add_items(said(CARD))
    assert moved.session("chat").sync.get_items() == said("[card]")
    assert moved.policy().expire_after == MONTH


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE turnlog_heads SET state = 'x' WHERE uid = :uid",
        "DELETE FROM turnlog_heads WHERE uid = :uid",
        "DELETE FROM turnlog_state WHERE :uid IS NOT NULL",
    ],
)
def test_the_policy_is_obeyed_past_damage_that_leaves_its_event(sqlite_place, damage):
    store = sqlite_place.open()
    store.set_policy(masks=["cards"], reason="Ann asked")
    store.redact("Ann")
    sqlite_place.tamper(damage, uid=ADMIN_UID)
    later = sqlite_place.open()
    later.session("chat").sync.add_items(said(CARD))
    assert later.session("chat").sync.get_items() == said("[card]")
    later.rebuild()
    assert later.verify()


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE turnlog_contents SET ciphertext = x'00' WHERE uid = :uid AND version = :version",
        "UPDATE turnlog_events SET kind = 'view' WHERE uid = :uid AND version = :version",
    ],
)
def test_no_content_is_stored_if_the_policy_cannot_be_read(sqlite_place, damage):
    store = sqlite_place.open()
    store.session("chat").sync.add_items(said("a"))
    store.scrub()  # so that the policy is not the event that describes the admin log
    store.set_policy(masks=["emails"])
    sqlite_place.tamper(damage, uid=ADMIN_UID, version=changes(store)[0].version)
    later = sqlite_place.open()
    with pytest.raises(TamperError, match="policy cannot be read"):
        later.session("chat").sync.add_items(said("b"))
    later.hold("chat", reason=CARD)
    assert later.session("chat").sync.get_items() == said("a")
    assert [hold.reason for hold in later.holds()] == ["[card]"]


def test_a_policy_that_a_restore_lost_is_obeyed_and_then_repeated(place, tmp_path):
    site = Site(place, tmp_path / "anchor")
    site.open().set_policy(masks=["emails"])
    backup = site.back_up()
    lost = {"masks": ["cards"], "require_subject": True, "expire_after": MONTH}
    first = site.store.set_policy(**lost, force=True)
    store = site.restore(backup)
    with pytest.raises(SubjectError):
        site.add("chat")
    site.add("chat", CARD, subject="ann")
    assert store.session("chat").sync.get_items() == said("[card]")
    assert store.policy().masks == ["cards", "emails"]
    with pytest.raises(ConflictError, match="record_restore"):
        store.set_policy(masks=["cards", "emails", "ibans"])
    for _ in range(2):
        store.record_restore()
    assert {name: getattr(store.policy(), name) for name in lost} == lost
    assert (len(changes(store)), store.policy().takes_effect > first.takes_effect) == (2, True)
