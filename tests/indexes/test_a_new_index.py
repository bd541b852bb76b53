"""An index that is written and registered in this one file is reached by all that a store does."""

from contextlib import ExitStack

import pytest
from sqlalchemy import BigInteger, Column, LargeBinary, MetaData, Table

import throwaway_postgres
from support import ROOT, said
from support.places import Place
from turnlog import TamperError, Tenants, verify_log
from turnlog.format import items, paging
from turnlog.indexes import registry
from turnlog.indexes.index import Index, IndexCheck
from turnlog.log.open import open_by_uid
from turnlog.proof import session_rows
from turnlog.storage import schema
from turnlog.storage.index_queries import IndexTable

TOY = Table(
    "turnlog_toy",
    MetaData(),
    Column("position", BigInteger, nullable=False, index=True),
    Column("uid", LargeBinary, primary_key=True),
    Column("version", BigInteger, nullable=False),
    Column("opening", LargeBinary),
)


class ToyIndex(Index):
    """Has a row for each session, with its first item under the session's key."""

    name = "the toy index"
    table = IndexTable(TOY, "opening")

    def rows(self, backend, transaction, leaves):
        found = []
        for uid, positions in leaves.items():
            version, opening = max(positions), None
            try:
                log = open_by_uid(backend, transaction, uid)
                if any(uid) and not log.head.erased:
                    opening = log.key.encrypt_note(log.contents([0], keep=False)[0])
            except TamperError:
                pass
            row = {"position": positions[version], "uid": uid, "version": version}
            found.append(row | {"opening": opening})
        return found

    def check(self, session):
        return ToyCheck(session)


class ToyCheck(IndexCheck):
    def __init__(self, session):
        self.session, self.version, self.row, self.rows = session, None, None, 0

    def see(self, event, details, row):
        self.version, self.row, self.rows = event.version, row, self.rows + bool(row)

    def end(self):
        if self.version is None:
            return
        if self.rows != 1 or not self.row or self.row[1:3] != (self.session.uid, self.version):
            yield self.version, "its row in the toy index is missing or misplaced"
        elif self.session.keyring and self.row[3] and not self.is_its_first_item(self.row[3]):
            yield self.version, "its row in the toy index differs from the log"

    def is_its_first_item(self, opening):
        key = self.session.key
        try:
            return key and [(0, key.decrypt_note(opening))] == list(self.session.contents([0]))
        except TamperError:
            return False


@pytest.fixture(autouse=True)
def toy_index(monkeypatch):
    monkeypatch.setattr(registry, "_INDEXES", list(registry.registered()))
    monkeypatch.setattr(schema, "DESTROYABLE", list(schema.DESTROYABLE))
    monkeypatch.setattr(paging, "ROWS", 3)
    registry.register(ToyIndex())
    yield
    schema.metadata.remove(schema.metadata.tables[TOY.name])


def fill(store):
    """Returns the uids by session id. The rows are in that order, as each session is sealed."""
    uids = {}
    for name in ("a", "b", "c"):
        session = store.session(name, actor="ann").sync
        for number in range(4):
            session.add_items(said(f"{name} card {number}"))
        store.seal()
        uids[name] = bytes.fromhex(session.info().uid)
    return uids


@pytest.fixture
def uids(store):
    return fill(store)


def openings(place, store, uids):
    """Returns what the toy index says of each session."""

    def read(transaction):
        found = {}
        for name, uid in uids.items():
            if found.setdefault(name, stored[uid]):
                key = open_by_uid(store._backend, transaction, uid).key
                found[name] = items.decode(key.decrypt_note(stored[uid]))["content"]
        return found

    stored = dict(place.sql("SELECT uid, opening FROM turnlog_toy"))
    return store._backend.database.read(read)


FILLED = {"a": "a card 0", "b": "b card 0", "c": "c card 0"}


def damage(place, uid):
    place.tamper("DELETE FROM turnlog_contents WHERE uid = :uid AND id = 1", uid=uid)


LOSSES = {
    "erase": lambda store, uid: store.erase("b"),
    "redact": lambda store, uid: store.session("b").sync.redact("card"),
    "redact_item": lambda store, uid: store.session("b").sync.redact_item(0),
    "redact_all": lambda store, uid: store.redact("b card"),
    "quarantine": lambda store, uid: store.quarantine(uid.hex()),
}


def test_sealing_fills_it_a_batch_at_a_time(place, store, uids):
    assert openings(place, store, uids) == FILLED
    assert place.sql("SELECT position, version FROM turnlog_toy ORDER BY 1") == [
        (4, 4),
        (8, 4),
        (12, 4),
    ]
    assert store.verify().problems == []


@pytest.mark.parametrize("loss", LOSSES)
def test_it_forgets_in_the_transaction_that_destroys(place, store, uids, monkeypatch, loss):
    def fail(index, transaction, what):
        Index.forget(index, transaction, what)
        raise RuntimeError("The toy index broke.")

    if loss == "quarantine":
        damage(place, uids["b"])
    before = place.dump()
    with monkeypatch.context() as patch:
        patch.setattr(ToyIndex, "forget", fail)
        with pytest.raises(RuntimeError, match="toy"):
            LOSSES[loss](store, uids["b"])
    assert place.dump() == before

    LOSSES[loss](store, uids["b"])
    assert openings(place, store, uids) == FILLED | {"b": None}
    assert store.verify().problems == []
    store.seal()
    refilled = {"erase": None, "quarantine": None, "redact": "b [redacted] 0"}
    refilled |= {"redact_item": "[redacted]", "redact_all": "[redacted] 0"}
    assert openings(place, store, uids) == FILLED | {"b": refilled[loss]}
    assert store.verify().problems == []


@pytest.mark.parametrize("loss", ["erase", "redact", "quarantine"])
def test_verify_finds_a_row_that_was_put_back_after_a_loss(place, store, uids, loss):
    before = place.dump()[TOY.name]
    if loss == "quarantine":
        damage(place, uids["b"])
    LOSSES[loss](store, uids["b"])
    place.restore({TOY.name: before})
    [problem] = store.verify().problems
    assert (problem.uid, "the toy index" in problem.what) == (uids["b"].hex(), True)


CHANGES = {
    "altered": "UPDATE turnlog_toy SET opening = uid WHERE uid = :uid",
    "misplaced": "UPDATE turnlog_toy SET position = position - 1 WHERE uid = :uid",
    "missing": "DELETE FROM turnlog_toy WHERE uid = :uid",
}


@pytest.mark.parametrize("only", [None, "b"])
@pytest.mark.parametrize("change", CHANGES)
def test_verify_reports_a_changed_row_and_rebuild_mends_it(place, store, uids, change, only):
    place.tamper(CHANGES[change], uid=uids["b"])
    [problem] = store.verify(only).problems
    assert (problem.session_id, problem.version, "toy index" in problem.what) == ("b", 4, True)
    store.rebuild(only)
    assert (store.verify().problems, openings(place, store, uids)) == ([], FILLED)


def test_verify_reports_a_row_that_belongs_to_no_event(place, store, uids):
    place.sql("INSERT INTO turnlog_toy VALUES (-1, :uid, 1, NULL)", uid=b"stray")
    [problem] = store.verify().problems
    assert (problem.uid, "the toy index" in problem.what) == (None, True)


def test_helper_processes_and_a_check_without_the_key_see_it(place, store, uids, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)  # A helper imports this file to get the index's class.
    proof = {"checkpoint": store.seal(), "verifier_key": store.verifier_key}
    place.tamper(CHANGES["altered"], uid=uids["a"])
    place.tamper(CHANGES["missing"], uid=uids["b"])
    report = store.verify(jobs=2)
    assert {problem.session_id for problem in report.problems} == {"a", "b"}
    assert [problem.uid for problem in verify_log(place.url, **proof).problems] == [uids["b"].hex()]
    monkeypatch.setattr(session_rows, "_HELD_ROWS", -1)  # as for a session too large to hold
    assert store.verify() == report


@pytest.mark.parametrize("options", [{}, {"backup": True}, {"new_keys": True, "backup": True}])
def test_a_copy_has_its_rows(place, store, uids, kind, new_place, options):
    target = new_place(kind)
    store.copy_to(target.url, key=target.key, **options)
    copy = target.open()
    assert (openings(target, copy, uids), copy.verify().problems) == (FILLED, [])


@pytest.mark.parametrize("loss", ["erase", "redact", "quarantine"])
def test_a_copy_catches_up_with_a_loss(place, store, uids, kind, new_place, loss):
    target, other, waiting = new_place(kind), place.open(), [LOSSES[loss]]

    def meddle(done, total):
        if waiting and len(target.sql("SELECT uid FROM turnlog_toy")) == 3:
            if loss == "quarantine":
                damage(place, uids["b"])
            waiting.pop()(other, uids["b"])

    store.copy_to(target.url, key=target.key, progress=meddle)
    copy = target.open()
    assert not waiting
    assert (openings(target, copy, uids), copy.verify().problems) == (FILLED | {"b": None}, [])


@pytest.mark.parametrize("emptied", [False, True])
def test_a_copy_catches_up_with_filling_or_rebuilding(place, store, uids, kind, new_place, emptied):
    target, other, waiting = new_place(kind), place.open(), [True]

    def meddle(done, total):
        if waiting and len(target.sql("SELECT uid FROM turnlog_toy")) == 3 and waiting.pop():
            other.session("a").sync.redact("card")
            other.seal()
            for table in ("turnlog_toy", "turnlog_audit") if emptied else ():
                place.sql(f"DELETE FROM {table}")  # as a rebuild begins

    store.copy_to(target.url, key=target.key, progress=meddle)
    assert not waiting
    for table in ("turnlog_toy", "turnlog_audit"):
        assert target.dump()[table] == place.dump()[table]
    assert len(target.dump()[TOY.name]) == (0 if emptied else 3)


def test_a_scrub_rewrites_its_table(postgres_place):
    store, query = postgres_place.open(), "SELECT pg_relation_filenode('turnlog_toy')"
    fill(store)
    before = postgres_place.sql(query)
    store.scrub()
    assert postgres_place.sql(query) != before


def test_it_goes_with_its_tenant(postgres_server):
    def tenants_with_the_table():
        return place.sql("SELECT count(*) FROM pg_tables WHERE tablename = 'turnlog_toy'")[0][0]

    with throwaway_postgres.database(postgres_server) as url, ExitStack() as stack:
        place = Place(url, stack)
        tenants = stack.enter_context(Tenants(url, key=place.key))
        fill(tenants.create("acme"))
        assert tenants_with_the_table() == 1
        tenants.destroy("acme")
        assert tenants_with_the_table() == 0
