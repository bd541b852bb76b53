"""Many stores that share a pool, threads and a cache, and nothing else."""

import asyncio
import os
import threading
import time
from datetime import timedelta

import psutil
import pytest

from support import said
from support.locks import writes_held_up
from turnlog import (
    ClosedError,
    ConflictError,
    HoldError,
    NoTenantError,
    Store,
    TamperError,
    Tenants,
    WrongKeyError,
    generate_key,
    verify_log,
    verify_statement,
)
from turnlog.keys.providers import LocalKey
from turnlog.storage import tenancy

HOSTILE = [
    "acme",
    "Acme",
    "acme ",
    "../acme",
    'a"; DROP SCHEMA x',
    "%s'",
    "_41",
    "A",
    "é",
    "e\u0301",
]
HOSTILE += ["public", "con", "a\0", "turnlog_store", "x" * 53]


def write(store, text, name="chat"):
    store.session(name).sync.add_items(said(text))


def test_equal_ids_and_hostile_names_stay_apart(tenants, open_tenants):
    for name in HOSTILE:
        write(tenants.create(name), name)
    for opened in (tenants, open_tenants()):
        assert opened.list() == list(opened) == sorted(HOSTILE)
        for name in HOSTILE:
            assert opened[name].session("chat").sync.get_items() == said(name)
    assert len({tenants[name].verifier_key for name in HOSTILE}) == len(HOSTILE)
    assert tenants["turnlog_store"].verify().problems == []


def test_an_unknown_or_unusable_name_creates_nothing(open_tenants, home, key):
    tenants = open_tenants(key=lambda name: {"acme": key, "none": None}[name])
    for call in (tenants.__getitem__, tenants.destroy, lambda n: Store(home, key=key, tenant=n)):
        with pytest.raises(NoTenantError):
            call("typo")
    for name, error in [("x" * 54, ValueError), ("", ValueError), (None, TypeError)]:
        with pytest.raises(error):
            tenants.create(name)
    for name, error in [("no key", KeyError), ("none", WrongKeyError)]:
        with pytest.raises(error):
            tenants.create(name)
    assert (tenants.list(), os.path.exists(home), "typo" in tenants) == ([], False, False)
    tenants.create("acme")
    with pytest.raises(ConflictError):
        tenants.create("acme")


def test_a_tenant_is_an_ordinary_store(tenants, home, key):
    with tenants.create("acme") as store:
        write(store, "card 4111")
    assert (
        store.redact("4111").items == store.rotate_key().sessions == store.rebuild().sessions == 1
    )
    assert store.scrub().unreached
    assert [event.kind for event in store.audit(session_id="chat")] == ["redact", "add"]
    proof = {"checkpoint": store.seal(), "verifier_key": store.verifier_key}
    assert verify_log(home, tenant="acme", **proof)
    with Store(home, key=key, tenant="acme") as alone:
        assert alone.session("chat").sync.get_items() == said("card [redacted]")
    tenants.close()
    for call in (store.sessions, lambda: tenants["acme"], tenants.list):
        with pytest.raises(ClosedError):
            call()


def test_a_locked_tenant_holds_up_no_other(open_tenants):
    tenants = open_tenants(timeout=5)
    for name in "ab":
        write(tenants.create(name), name)
    with writes_held_up(tenants["a"]):
        write(tenants["b"], "meanwhile")
        assert tenants["b"].erase("chat").checkpoint


async def test_threads_connections_files_and_memory_are_shared(open_tenants, monkeypatch):
    monkeypatch.setattr(tenancy, "_OPEN_FILES", 4)
    threads, files = threading.active_count(), psutil.Process().num_fds()
    tenants = open_tenants(cache_bytes=50_000)
    sessions = [tenants.create(str(number)).session("chat") for number in range(40)]
    await asyncio.gather(*(each.add_items(said("hello")) for each in sessions))
    assert await asyncio.gather(*(each.get_items() for each in sessions)) == [said("hello")] * 40
    assert threading.active_count() - threads <= 19
    assert psutil.Process().num_fds() - files <= 20
    assert 0 < tenants._memory.size <= 50_000


class Revocable:
    def __init__(self):
        self._key, self.is_revoked = LocalKey(os.urandom(32)), False

    def wrap(self, secret, context):
        return self._key.wrap(secret, context)

    def unwrap(self, wrapped, context):
        if self.is_revoked:
            raise WrongKeyError("The key is disabled.")
        return self._key.unwrap(wrapped, context)


def test_revoking_a_key_stops_that_tenant_alone(open_tenants):
    keys = {"a": Revocable(), "b": Revocable()}
    tenants = open_tenants(key=keys.get, recheck_every=0.05)
    for name in keys:
        write(tenants.create(name), name)
    held = tenants["a"].session("chat").sync
    keys["a"].is_revoked = True
    time.sleep(0.06)
    for call in (held.get_items, held.pop_item, tenants["a"].verify):
        with pytest.raises(WrongKeyError, match="disabled"):
            call()
    write(tenants["b"], "goes on")
    assert len(tenants._memory.sessions) == 1
    keys["a"].is_revoked = False
    time.sleep(0.06)
    assert held.get_items() == said("a")


def test_a_rotation_takes_the_keys_that_the_function_gives_now(open_tenants, key):
    keys, new = {"acme": key}, generate_key()
    store = open_tenants(key=keys.get).create("acme")
    keys["acme"] = [new, key]
    store.rotate_key()
    assert open_tenants(key=new)["acme"].verifier_key == store.verifier_key


def test_one_thread_seals_the_tenants_that_were_written_to(open_tenants):
    checkpoints = {}
    with open_tenants(seal_every=60, on_checkpoint=checkpoints.__setitem__) as tenants:
        for name in "ab":
            tenants.create(name)
        write(tenants["a"], "hello")
    assert list(checkpoints) == ["a"]
    assert open_tenants()["a"].verify(checkpoint=checkpoints["a"]).unchecked == []


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_they_work_in_a_forked_child(tenants):
    write(tenants.create("a"), "parent")
    if not (child := os.fork()):
        try:
            write(tenants["a"], "child")
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert tenants["a"].session("chat").sync.get_items() == said("parent", "child")


GUARDS = {
    "hold": lambda store: store.hold("chat"),
    "a hold on a subject": lambda store: store.hold_subject("someone"),
    "retention": lambda store: store.set_retention(timedelta(days=1)),
}


@pytest.mark.parametrize("guard", GUARDS)
def test_destroying_respects_holds_and_retention(tenants, guard):
    write(store := tenants.create("acme"), "hello")
    GUARDS[guard](store)
    with pytest.raises(HoldError, match=guard.split()[-1].replace("subject", "hold")):
        tenants.destroy("acme", actor="ann", reason="left")
    write(store, "still there")
    assert [event.details["call"] for event in store.audit(kind="refusal")] == ["destroy"]


def test_destroying_leaves_a_signed_statement_and_nothing_else(tenants, open_tenants, home):
    for name in ("acme", "other"):
        write(tenants.create(name), "hello")
    ours, theirs = tenants["acme"], (elsewhere := open_tenants())["acme"]
    checkpoint, held = ours.seal(), theirs.session("chat").sync
    held.get_items()
    assert tenants.destroy("acme", dry_run=True).statement is None
    result = tenants.destroy("acme", actor="ann", reason='left\n— "forged"')
    assert (result.sessions, result.events, result.checkpoint) == (1, 1, checkpoint)
    assert verify_statement(result.statement, ours.verifier_key) == result
    with pytest.raises(TamperError):
        verify_statement(result.statement.replace("acme", "other"), ours.verifier_key)
    for call in (ours.sessions, held.get_items, held.pop_item, lambda: elsewhere["acme"]):
        with pytest.raises(NoTenantError):
            call()
    assert tenants.list() == ["other"]
    assert not os.path.isdir(home) or not any("acme" in name for name in os.listdir(home))
    write(tenants.create("acme"), "a new one")
    assert elsewhere["acme"].session("chat").sync.get_items() == said("a new one")


def test_destroying_can_be_finished_after_it_was_cut_off(tenants, monkeypatch):
    write(store := tenants.create("acme"), "hello")
    with monkeypatch.context() as patch:
        patch.setattr(type(store._backend.database), "drop", lambda self: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            tenants.destroy("acme")
    with pytest.raises(Exception, match="being destroyed"):
        store.hold("chat")
    assert (tenants.destroy("acme").sessions, tenants.list()) == (1, [])


def test_a_lone_store_moves_in_and_out_again(tenants, sqlite_place, tmp_path, key):
    write(lone := sqlite_place.open(), "hello")
    checkpoint = lone.seal()
    lone.copy_to(tenants, tenant="acme")
    write(tenants["acme"], "as a tenant")
    tenants["acme"].copy_to(tenants, tenant="twin", backup=True)
    tenants["acme"].copy_to(tmp_path / "out.db")
    tenants.destroy("acme")
    with Store(tmp_path / "out.db", key=key, checkpoint=checkpoint) as out:
        for store in (out, tenants["twin"]):
            assert store.session("chat").sync.get_items() == said("hello", "as a tenant")


def test_an_unfinished_copy_can_be_destroyed(tenants, sqlite_place):
    write(lone := sqlite_place.open(), "hello")
    with pytest.raises(ZeroDivisionError):
        lone.copy_to(tenants, tenant="acme", progress=lambda *_: 1 / 0)
    tenants.destroy("acme")
    assert tenants.list() == []


def test_a_file_is_no_home_for_tenants(sqlite_place, key):
    sqlite_place.open()
    for place in (sqlite_place.path, ":memory:", sqlite_place.engine):
        with pytest.raises(ValueError, match="folder"):
            Tenants(place, key=key)


def test_a_destroyed_tenants_store_cannot_write_to_a_new_one_of_its_name(tenants):
    write(old := tenants.create("acme"), "old")
    tenants.destroy("acme")
    write(new := tenants.create("acme"), "new")
    for call in (old.seal, old.audit, old.rebuild):
        with pytest.raises((TamperError, NoTenantError)):
            call()
    assert (new.verify().problems, len(new.audit())) == ([], 1)
