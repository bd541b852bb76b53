import io

from support import said
from turnlog import verify_bundle


def test_the_head_stays_small_and_every_version_stays_redacted(place, store):
    session = store.session("chat", subject="customer-7").sync
    words = ["aa", "bb", "cc", "dd", "ee"]
    texts = [f"{words[n % 5]} {words[n % 3]}" for n in range(600)]
    session.add_items(said(*texts), reason="aa")
    for word in words:
        session.redact(word, replacement="-")
        texts = [text.replace(word, "-") for text in texts]
        elsewhere = place.open(cache_bytes=0).session("chat").sync
        assert elsewhere.get_items() == session.get_items(at=1) == said(*texts)
        assert elsewhere.get_items(3, 100) == said(*texts[497:500])
        assert len(place.sql("SELECT state FROM turnlog_heads")[0][0]) < 500
    assert session.events()[0].reason == "-"
    store.export_evidence("chat", bundle := io.BytesIO())
    assert verify_bundle(io.BytesIO(bundle.getvalue()), store.verifier_key)
    store.rebuild()
    assert store.verify().problems == []
    place.tamper("DELETE FROM turnlog_pages")
    assert not store.verify()


def test_only_changes_to_the_list_and_its_description_move_a_session_up(store):
    old, new = (store.session(name, subject="customer-7").sync for name in ("old", "new"))
    old.add_items(said("secret"))
    new.add_items(said("a"))
    before = store.sessions(subject="customer-7")
    store.hold("old")
    store.release("old")
    old.redact("secret")
    for listed in (store.sessions(subject="customer-7"), store.sessions()):
        assert [(i.session_id, i.updated, i.cursor) for i in listed] == [
            (i.session_id, i.updated, i.cursor) for i in before
        ]
    assert store.verify()
    for change in (lambda: old.describe(metadata={"title": "Parcel"}), old.pop_item):
        new.add_items(said("b"))
        change()
        assert store.sessions()[0].session_id == "old"
