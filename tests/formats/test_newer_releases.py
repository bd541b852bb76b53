"""What a newer release has written is a FormatError, and never a sign of tampering."""

import io
import json
from random import Random

import msgspec
import pytest

from support import said
from turnlog import FormatError, verify_bundle, verify_log
from turnlog.format import events, head, kinds
from turnlog.format.fingerprints import FINGERPRINT_ENCODINGS
from turnlog.log import append
from turnlog.log.open import open_by_id


def with_one_more_field(encode):
    return lambda value: msgspec.msgpack.encode([*msgspec.msgpack.decode(encode(value)), "new"])


def a_newer_event(how, patch):
    if how == "field":
        patch.setattr(append, "encode_header", with_one_more_field(events.encode_header))
        decode = msgspec.msgpack.decode
        patch.setattr(
            events,
            "_decode_header",
            lambda record: msgspec.convert(decode(record)[:20], events.Header),
        )
    elif how == "format":
        patch.setattr(append, "EVENT_FORMAT", 2)
        patch.setattr(events, "EVENT_FORMAT", 2)
    else:
        patch.setitem(kinds.KINDS, "novel", kinds.Kind())
    return append.Draft("novel" if how == "kind" else "hold", details={"name": "a"})


@pytest.mark.parametrize("how", ["field", "format", "kind"])
def test_a_newer_event(place, store, session, monkeypatch, how):
    with monkeypatch.context() as patch:
        draft = a_newer_event(how, patch)
        session.sync.add_items(said("a"))
        backend, ref = store._backend, store._backend.ref("chat")
        backend.database.write(
            [ref.lookup], lambda tx: append.append(open_by_id(backend, tx, ref), draft)
        )
        checkpoint = store.export_evidence("chat", bundle := io.BytesIO()).checkpoint
    key = store.verifier_key
    for call in (
        session.sync.events,
        store.verify,
        store.feed,
        store.rebuild,
        lambda: verify_log(place.url, checkpoint=checkpoint, verifier_key=key),
        lambda: verify_bundle(io.BytesIO(bundle.getvalue()), key),
    ):
        with pytest.raises(FormatError, match=r"newer release.*Upgrade Turnlog"):
            call()


def test_a_newer_head(place, store, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(append, "encode_head", with_one_more_field(head.encode_head))
        place.open().session("chat").sync.add_items(said("a"))
    for call in (store.session("chat").sync.get_items, store.sessions, store.verify):
        with pytest.raises(FormatError, match="newer release"):
            call()


def test_a_store_that_is_upgraded_while_it_is_open(place, store, session):
    session.sync.add_items(said("a"))
    place.sql("UPDATE turnlog_store SET format = 99")
    place.sql("UPDATE turnlog_heads SET state = :state", state=b"unknown")
    for call in (session.sync.get_items, session.sync.pop_item, store.seal, store.verify):
        with pytest.raises(FormatError, match=r"format 99.*Upgrade Turnlog"):
            call()


def test_a_newer_bundle(store):
    manifest = json.dumps({"line": "turnlog-evidence", "format": 4, "sessions": []}).encode()
    with pytest.raises(FormatError, match=r"format 4.*Upgrade Turnlog"):
        verify_bundle(io.BytesIO(manifest), store.verifier_key)


def test_format_1_fingerprints_rows_as_python_3_11_wrote_them():
    random = Random(0)
    for _ in range(500):
        row = (1, "add", None, bytes(random.choices([*range(256), *b"'\"" * 40], k=4)))
        assert FINGERPRINT_ENCODINGS[1](([row], True)) == repr(([row], True)).encode()
