"""A format-1 store stays one, and works for this code and for release 1's at once."""

from datetime import timedelta

import pytest

from support import release_1, said
from support.locks import writes_held_up
from support.release_1 import RefusedError
from turnlog import FormatError, Store, UnavailableError
from turnlog.log.admin import record_alone
from turnlog.log.append import Terms


def test_release_1_reads_and_verifies_all_that_this_code_writes(place, old):
    store = place.open()
    chat = store.session("chat").sync
    for number in range(40):
        chat.add_items(said(number, "draft"), reason="card 4111")
        chat.pop_item()
    chat.compact(said("summary"), stop=3)
    chat.set_items(chat.get_items()[::2])
    chat.revert(2)
    chat.describe(metadata={"title": "Parcel"})
    assert chat.redact("4111").items == 60
    chat.fork("copy")
    chat.fork("damaged")
    store.hold("chat")
    store.erase("copy")
    store.reopen("copy")
    uid = store.session("damaged").sync.info().uid
    place.sql("DELETE FROM turnlog_contents WHERE uid = :uid AND id = 0", uid=bytes.fromhex(uid))
    store.quarantine(uid)
    store.rotate_key()
    store.set_retention(timedelta(1))
    store.rebuild()
    old("chat.add_items([{'role': 'user', 'content': 'old'}])")
    assert old("chat.get_items()") == chat.get_items()
    assert old("[each.session_id for each in store.sessions()]") == ["chat"]
    checkpoint = old("store.seal()")
    assert old(f"store.verify(checkpoint={checkpoint!r}).problems") == []
    assert store.verify(checkpoint=checkpoint).problems == []
    assert (store.format, place.sql("SELECT format FROM turnlog_store")) == (1, [(1,)])


def test_each_keeps_the_other_out_of_a_session(place, old):
    store = place.open(timeout=0.3)
    with writes_held_up(store), pytest.raises(RefusedError, match="more than"):
        old("chat.pop_item()")
    old(
        "held, release = threading.Event(), threading.Event(); backend = store._backend; "
        "hold = [backend.name_of('chat')], lambda _: (held.set(), release.wait()); "
        "threading.Thread(target=backend.database.write, args=hold).start(); held.wait()"
    )
    with pytest.raises(UnavailableError, match="more than"):
        store.session("chat").sync.pop_item()


def test_what_needs_format_2_names_the_upgrade(place, old):
    backend = place.open()._backend
    with pytest.raises(FormatError, match=r"needs format 2.*`turnlog upgrade`"):
        record_alone(backend, Terms(backend.admin), "upgrade")


def test_release_1_refuses_a_new_store_and_its_evidence(release_1_source, place, tmp_path):
    store = place.open()
    store.session("chat").sync.add_items(said("a"))
    store.export_evidence("chat", path := tmp_path / "bundle.jsonl")
    with release_1.running(release_1_source, place) as old:
        with pytest.raises(RefusedError, match=r"FormatError: The store is in format 2"):
            old("opened()")
        # It gives no verdict, so it neither passes over the statement nor calls it tampering.
        with pytest.raises(RefusedError, match=r"FormatError: .* at line 1"):
            old(f"turnlog.verify_bundle({str(path)!r}, {store.verifier_key!r})")


def test_release_1_verifies_evidence_that_this_code_exports_from_its_store(place, old, tmp_path):
    store = place.open()
    store.session("chat").sync.redact("4111")
    store.export_evidence("chat", path := tmp_path / "bundle.jsonl")
    assert old(f"turnlog.verify_bundle({str(path)!r}, {store.verifier_key!r}).ok")


def test_the_officers_questions_are_answered_before_and_after_an_upgrade(place, old):
    store = place.open()
    old("chat.pop_item(actor='ann')")
    store.session("chat", actor="bo", purpose="ticket 12").sync.get_items()
    assert store.redact("4111").items == 60
    before = store.audit()
    assert [event.kind for event in before] == ["redact", "view", "pop", "add"]
    for call in (lambda: store.hold_subject("s"), lambda: store.hold("chat", forks=True)):
        with pytest.raises(FormatError, match="turnlog upgrade"):
            call()
    assert old("[store.verify().ok, chat.info().holds]") == [True, []]
    store.upgrade()
    assert store.audit()[1:] == before
    assert place.sql("SELECT count(*) FROM turnlog_audit") == [(5,)]
    assert store.verify().problems == []


def test_it_can_be_backed_up_or_given_new_keys_but_moves_only_after_an_upgrade(
    place, old, tmp_path
):
    store = place.open()
    checkpoint = old("store.seal()")
    with pytest.raises(FormatError, match="turnlog upgrade"):
        store.copy_to(tmp_path / "moved.db")
    for name in ("backup", "new_keys"):
        store.copy_to(tmp_path / f"{name}.db", key=place.key, checkpoint=checkpoint, **{name: True})
        with Store(tmp_path / f"{name}.db", key=place.key) as copy:
            assert (copy.session("chat").sync.count(), copy.verify().problems) == (60, [])
    assert (old("chat.pop_item() and store.verify().ok"), store.format) == (True, 1)
