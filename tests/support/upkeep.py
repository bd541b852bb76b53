"""Small helpers for the tests of upkeep and status."""

from support import said


def write(store, *session_ids):
    for each in session_ids or ["chat"]:
        store.session(each, subject="ann").sync.add_items(said("Mill Lane"))
    return store


def unsealed(place):
    return place.sql("SELECT count(*) FROM turnlog_heads WHERE sealed < last_version")[0][0]


def found(store, level="problem"):
    """Returns the parts in which `status` has a finding of this level."""
    return {each.part for each in store.status().findings if each.level == level}


def statements(store, monkeypatch):
    """Returns a list that gains an entry whenever the store takes a connection."""
    pool, taken = store._backend.database._pool, []
    take = pool.take
    monkeypatch.setattr(pool, "take", lambda: taken.append(1) or take())
    return taken
