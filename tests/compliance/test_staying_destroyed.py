"""Destruction is sealed at once, and leaves no plaintext in other processes."""

from contextlib import suppress
from datetime import timedelta

import pytest

from support import said
from turnlog import ErasedError, verify_log

ACTS = {
    "erase": lambda store: store.erase("chat"),
    "erase_subject": lambda store: store.erase_subject("customer-7"),
    "redact": lambda store: store.session("chat").sync.redact("secret"),
    "redact_item": lambda store: store.session("chat").sync.redact_item(0),
}


@pytest.fixture
def chat(store):
    session = store.session("chat", subject="customer-7").sync
    session.add_items(said("secret"))
    return session


@pytest.mark.parametrize("act", ACTS)
def test_putting_the_old_rows_back_is_seen(place, chat, act):
    handed = []
    store, before = place.open(on_checkpoint=handed.append), place.dump()
    store.session("backlog").sync.add_items(said("not waited for"))
    checkpoint = ACTS[act](store).checkpoint
    assert (handed, checkpoint.split("\n")[1]) == ([checkpoint], "2")
    assert verify_log(place.url, checkpoint=checkpoint, verifier_key=store.verifier_key)
    place.restore(before)
    assert not place.open().verify(checkpoint=checkpoint)


def test_expiry_and_reopening_are_sealed(place, store, chat):
    store.seal()
    store.erase("chat")
    store.reopen("chat")
    store.session("other").sync.add_items(said("a"))
    result = store.expire(timedelta(0))
    assert result.checkpoint == store.seal()
    assert store.expire(timedelta(0)).checkpoint is None


def test_a_dry_run_seals_nothing(place, store, chat):
    before = place.dump()
    assert store.erase("chat", dry_run=True).checkpoint is None
    assert chat.redact("secret", dry_run=True).checkpoint is None
    assert place.dump() == before


@pytest.mark.parametrize("act", ACTS)
def test_the_destruction_stands_if_it_cannot_be_sealed(place, store, chat, act, caplog):
    place.tamper("UPDATE turnlog_heads SET sealed = 7")
    assert ACTS[act](store).checkpoint is None
    assert "not sealed yet" in caplog.text
    assert list(store.search("secret")) == []


@pytest.mark.parametrize("reused", [False, True])
@pytest.mark.parametrize("handle", ["old", "new"])
@pytest.mark.parametrize("how", ["expire", "reopen"])
def test_another_process_drops_its_plaintext_at_the_next_call(
    place, store, chat, how, handle, reused
):
    elsewhere = place.open()
    old = elsewhere.session("chat").sync
    old.get_items()
    assert "secret" in repr(elsewhere._backend.cache.memory.sessions)
    if how == "expire":
        store.expire(timedelta(0))
    else:
        store.erase("chat")
        store.reopen("chat")
    if reused:
        store.session("chat").sync.add_items(said("someone else's"))
    with suppress(ErasedError):
        (old if handle == "old" else elsewhere.session("chat").sync).count()
    assert "secret" not in repr(elsewhere._backend.cache.memory.sessions)
