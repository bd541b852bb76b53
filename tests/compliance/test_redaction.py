import io
import json
import re

import pytest

from support import said
from turnlog import TamperError, verify_bundle, verify_log

CARD = "4111 1111 1111 1111"


def everything(store, session):
    """All that any read gives, as text."""
    versions = range(session.version() + 1)
    bundle = io.BytesIO()
    store.export_evidence("chat", bundle)
    assert verify_bundle(io.BytesIO(bundle.getvalue()), store.verifier_key).session_id == "chat"
    past = [(session.get_items(at=each), session.transcript(at=each)) for each in versions]
    found = list(store.search(re.compile(".")))
    return repr([past, session.events(), session.info(), store.feed(), found, bundle.getvalue()])


def test_a_text_goes_from_every_version_and_from_reasons_and_metadata(place, store):
    session, elsewhere = store.session("chat").sync, place.open().session("chat").sync
    session.add_items(said(f"Card {CARD}", "fine", f"{CARD} again"), reason=f"pasted {CARD}")
    session.pop_item()
    session.compact(said(f"They gave {CARD}", role="system"), stop=1)
    session.describe(metadata={"title": CARD, CARD: 1})
    checkpoint = store.seal()
    assert CARD in everything(store, elsewhere)

    before = place.dump()
    planned = session.redact(CARD, dry_run=True)
    assert place.dump() == before
    result = session.redact(CARD, actor="dpo", reason=f"remove {CARD}")
    assert (planned.items, planned.events, planned.version) == (3, 2, 4)
    assert (result.items, result.events, result.version) == (3, 2, 5)
    assert "4111 " not in everything(store, elsewhere) + everything(store, session)
    assert session.get_items(at=1) == said("Card [redacted]", "fine", "[redacted] again")
    assert [entry.id for entry in session.entries(at=1)] == [0, 1, 2]
    assert session.events()[-1].reason == "remove [redacted]"
    assert session.redact(CARD).version == 5

    session.redact("again", replacement=r"\1")
    session.revert(1)
    store.rebuild()
    assert elsewhere.get_items() == said("Card [redacted]", "fine", r"[redacted] \1")
    assert len(list(store.search("redacted"))) == 3
    assert store.verify(checkpoint=checkpoint)
    assert verify_log(place.url, checkpoint=checkpoint, verifier_key=store.verifier_key)


def test_putting_the_old_row_back_changes_no_read(place, store, session):
    session.sync.add_items(said(CARD))
    [old] = [row for row in place.dump()["turnlog_contents"] if row["id"] == 0]
    session.sync.redact(CARD)
    place.tamper("UPDATE turnlog_contents SET ciphertext = :ciphertext WHERE id = 0", **old)
    assert place.open().session("chat").sync.get_items() == said("[redacted]")
    assert "though it was redacted" in store.verify().problems[0].what
    with pytest.raises(TamperError):
        store.rebuild()


def test_a_retry_from_before_the_redaction_does_not_bring_the_text_back(session):
    for _ in range(2):
        session.sync.add_items(said(CARD, "b"), operation_id="op")
        session.sync.redact(CARD)
    assert session.sync.get_items() == said("[redacted]", "b")
    assert session.sync.version() == 2


def test_an_item_goes_with_the_summaries_that_covered_it(session):
    session = session.sync
    session.add_items(said("a", "private", "c"))
    session.compact(said("about a"), stop=1)
    session.compact(said("about private"), start=1, stop=2)
    session.compact(said("about everything"), start=1)
    assert session.redact_item(1).items == 3
    assert session.get_items() == said("about a", "[redacted]")
    assert [entry.item for entry in session.transcript()] == said("a", "[redacted]", "c")
    for unknown in (6, 99):  # 6 stores a replacement
        with pytest.raises(ValueError, match="no item"):
            session.redact_item(unknown)


def test_an_encrypted_summary_that_may_hold_the_text_is_destroyed(session):
    early, late = ({"type": "compaction", "encrypted_content": each} for each in "ab")
    session.sync.add_items([early])
    session.sync.add_items(said(CARD))
    session.sync.compact([late], start=1)
    session.sync.redact(CARD)
    assert session.sync.get_items() == [early, *said("[redacted]", role="assistant")]


def test_bad_patterns_are_refused(session):
    for pattern, error in (("", ValueError), (None, TypeError), (re.compile(b"x"), TypeError)):
        with pytest.raises(error, match="pattern"):
            session.sync.redact(pattern)
    assert session.sync.redact("x").version == 0


def test_nested_json_as_deep_as_an_item_may_be_is_reached(session):
    item = {"arguments": json.dumps({"card": CARD})}
    for _ in range(199):
        item = {"in": item}
    session.sync.add_items([item])
    assert session.sync.redact(CARD).items == 1


def test_deep_brackets_in_a_message_do_not_stop_a_redaction(session):
    session.sync.add_items(said("[" * 600 + f'"{CARD}"' + "]" * 600))
    assert session.sync.redact(CARD).items == 1


def test_a_summarys_copy_of_a_message_leads_to_the_original(session):
    session.sync.add_items(said(CARD, "other"))
    session.sync.compact([{"role": "user", "content": [{"type": "input_text", "text": CARD}]}])
    session.sync.redact_item(session.sync.entries()[0].id)
    assert session.sync.get_items(at=1) == said("[redacted]", "other")


def test_an_encrypted_summary_from_elsewhere_is_pointed_out(session):
    session.sync.add_items(said("a"))
    session.sync.compact([{"type": "compaction", "encrypted_content": "x"}])
    assert session.sync.redact(CARD).unsearched == []
    assert session.sync.fork("copy").sync.redact(CARD).unsearched == [0]
