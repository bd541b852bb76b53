"""What the database sees, and what a read does when the database was changed."""

from pathlib import Path

import pytest
from sqlalchemy.exc import DBAPIError

from support import said
from turnlog import Store, TamperError

OF_CHAT = "uid = (SELECT uid FROM turnlog_events WHERE version = 3)"


@pytest.fixture
def filled(store):
    for name, texts in {"chat": "abc", "other": "x"}.items():
        for text in texts:
            store.session(name).sync.add_items(said(text))


def test_nothing_readable_reaches_the_database(place, store):
    session = store.session("SECRET-id", subject="SECRET-subject", actor="SECRET-actor").sync
    session.add_items(said("SECRET-text"), reason="SECRET-reason", operation_id="SECRET-op")
    session.compact(said("SECRET-summary"))
    stored = place.stored_bytes()
    assert b"compact" in stored
    if place.is_sqlite:
        stored += Path(place.path).read_bytes() + Path(place.path + "-wal").read_bytes()
    assert b"SECRET" not in stored
    assert place.key.encode() not in stored


@pytest.mark.parametrize(
    "sql", ["UPDATE turnlog_events SET mac = mac", "DELETE FROM turnlog_events"]
)
def test_triggers_keep_the_log_append_only(place, filled, sql):
    with pytest.raises(DBAPIError, match="append-only"):
        place.sql(sql)


DAMAGE = {
    "missing item": f"DELETE FROM turnlog_contents WHERE id = 2 AND {OF_CHAT}",
    "plaintext item": "UPDATE turnlog_contents SET ciphertext = '{}' WHERE id = 2",
    "item of another position": "UPDATE turnlog_contents SET ciphertext = "
    "(SELECT ciphertext FROM turnlog_contents WHERE id = 1) WHERE id = 2",
    "item of another session": "UPDATE turnlog_contents SET ciphertext = (SELECT ciphertext "
    f"FROM turnlog_contents WHERE id = 0 AND NOT {OF_CHAT}) WHERE {OF_CHAT}",
    "missing head": f"DELETE FROM turnlog_heads WHERE {OF_CHAT}",
    "head of another session": "UPDATE turnlog_heads SET state = "
    f"(SELECT state FROM turnlog_heads WHERE NOT {OF_CHAT}) WHERE {OF_CHAT}",
    "cut tail": "DELETE FROM turnlog_events WHERE version = 3",
    "missing key": "UPDATE turnlog_sessions SET data_key = NULL",
    "key of another session": "UPDATE turnlog_sessions SET data_key = "
    f"(SELECT data_key FROM turnlog_sessions WHERE NOT {OF_CHAT}) WHERE {OF_CHAT}",
}


@pytest.mark.parametrize("sql", DAMAGE.values(), ids=DAMAGE)
def test_damage_fails_reads_and_pops_and_nothing_more_is_lost(place, filled, sql):
    place.tamper(sql)
    damaged = place.dump()
    session = place.open().session("chat").sync
    for call in (session.get_items, session.pop_item):
        with pytest.raises(TamperError, match="is damaged"):
            call()
    assert place.dump() == damaged


def test_an_id_that_leads_to_another_session_is_noticed(place, store, filled):
    [(name,)] = place.sql(f"SELECT name FROM turnlog_sessions WHERE {OF_CHAT}")
    place.tamper(f"UPDATE turnlog_sessions SET name = NULL WHERE {OF_CHAT}")
    place.tamper("UPDATE turnlog_sessions SET name = :name WHERE name IS NOT NULL", name=name)
    with pytest.raises(TamperError, match="another session"):
        store.session("chat").sync.get_items()


def test_an_older_head_is_noticed_with_a_warm_cache(place, session, filled):
    heads = place.dump()["turnlog_heads"]
    session.sync.pop_item()
    place.restore({"turnlog_heads": heads})
    with pytest.raises(TamperError, match="head is at version 3"):
        session.sync.get_items()


def test_a_changed_event_fails_the_audit_trail(place, session, filled):
    place.tamper(
        "UPDATE turnlog_events SET header = (SELECT header FROM turnlog_events WHERE version = 3) "
        "WHERE version = 2"
    )
    with pytest.raises(TamperError, match="event 2 fails its MAC"):
        session.sync.events()


def test_a_key_that_is_back_after_an_erasure_is_noticed(place, store, filled):
    [(key,)] = place.sql(f"SELECT data_key FROM turnlog_sessions WHERE {OF_CHAT}")
    store.erase("chat")
    place.tamper(f"UPDATE turnlog_sessions SET data_key = :key WHERE {OF_CHAT}", key=key)
    with pytest.raises(TamperError, match="though it was erased"):
        store.session("chat").sync.get_items()


def test_a_uid_of_the_wrong_type_is_noticed(sqlite_place):
    session = sqlite_place.open().session("chat").sync
    session.add_items(said("a"))
    sqlite_place.tamper("UPDATE turnlog_sessions SET uid = 'text'")
    with pytest.raises(TamperError, match="uid of a session is malformed"):
        session.get_items()


def test_a_format_that_never_existed_stops_writes(place, session):
    place.tamper("UPDATE turnlog_store SET format = 0")
    with pytest.raises(TamperError, match="malformed"):
        session.sync.add_items(said("a"))


def test_a_lost_keyring_is_not_replaced(place, filled):
    place.tamper("DELETE FROM turnlog_store")
    with pytest.raises(TamperError, match="keyring is gone"):
        place.open()


def test_a_damaged_keyring_is_not_called_a_wrong_key(place, filled):
    [(keyring,)] = place.sql("SELECT keyring FROM turnlog_store")
    place.tamper("UPDATE turnlog_store SET keyring = :cut", cut=keyring[:-1])
    with pytest.raises(TamperError, match="the key is right"):
        place.open()


@pytest.mark.parametrize("later_writes", [0, 1, 2])
def test_the_cache_does_not_outlive_a_restore(place, session, later_writes):
    session.sync.add_items(said("kept"))
    backup = place.dump()
    session.sync.add_items(said("lost in the restore"))
    place.restore(backup)
    for number in range(later_writes):
        place.open().session("chat").sync.add_items(said(number))
    assert session.sync.count() == 1 + later_writes  # The cache hears of the new head first.
    assert session.sync.get_items() == said("kept", *range(later_writes))


def test_the_cache_stays_within_its_bound():
    with Store(":memory:", key=bytes(range(32)), cache_bytes=100_000) as store:
        for number in range(200):
            session = store.session(str(number % 7)).sync
            session.add_items(said("x" * 5000))
            assert len(session.get_items()) == number // 7 + 1
            cached = store._backend.cache.memory.sessions.values()
            assert sum(len(data) for each in cached for data in each.contents.values()) <= 100_000


@pytest.mark.parametrize("act", [lambda s: s.erase("chat"), lambda s: s.hold("chat", "case 4")])
def test_an_act_checks_the_row_of_the_last_sealed_event(place, store, act):
    with store.session("chat").record():
        pass
    store.seal()
    place.tamper("UPDATE turnlog_events SET mac = uid WHERE kind = 'end'")
    with pytest.raises(TamperError):
        act(store)
