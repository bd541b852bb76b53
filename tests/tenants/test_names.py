"""A tenant's store opens under its own name only, though all tenants may have one master key."""

import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
from sqlalchemy import make_url

from support import releases, said
from support.places import Place
from support.shell import run
from turnlog import Store, TamperError, UnavailableError, WrongKeyError, generate_key, schema_sql
from turnlog.keys.master import master_keys

on_sqlite = pytest.mark.parametrize("kind", ["sqlite"], indirect=True)


@pytest.fixture
def place_of(kind, home, key):
    """Gives a tenant's file or schema as a database of its own."""
    with ExitStack() as stack:

        def find(name):
            if kind == "sqlite":
                url = f"sqlite:///{home}/turnlog_t_{name}.db"
            else:
                path = {"options": f"-csearch_path=turnlog_t_{name}"}
                url = make_url(home).update_query_dict(path).render_as_string(False)
            place = Place(url, stack)
            place.key = key
            return place

        yield find


@pytest.fixture
def rename(kind, home, place_of):
    """Renames a tenant's file or schema, as someone without the key can."""

    def move(old, new):
        if kind == "postgres":
            return place_of(old).script(f"ALTER SCHEMA turnlog_t_{old} RENAME TO turnlog_t_{new}")
        for file in list(Path(home).glob(f"turnlog_t_{old}.db*")):
            file.rename(file.with_name(file.name.replace(old, new)))

    return move


@pytest.fixture(scope="module")
def release_2(tmp_path_factory):
    with releases.running(2, tmp_path_factory.mktemp("release")) as old:
        yield old


@pytest.fixture
def old_tenant(release_2, home, key):
    """Has release 2 make the tenant `acme`, and then run some code on it."""

    def make(code="0", keys=key):
        release_2(f"place = turnlog.Tenants({home!r}, key={key!r}); 0")
        release_2(f"place.create('acme').session('chat').sync.add_items({said('hello')!r})")
        release_2(f"place.close(); store = turnlog.Store({home!r}, key={keys!r}, tenant='acme'); 0")
        try:
            release_2(code)
        finally:
            release_2("store.close()")

    return make


def write(store):
    store.session("chat").sync.add_items(said("hello"))
    return store


def read(store):
    return store.session("chat").sync.get_items()


def name_in(store):
    return store._backend.database.read(store._backend.keyrings.stored).tenant


def migrate_as_a_dba(place, name):
    options = ("sqlite", None) if place.is_sqlite else ("postgresql", f"turnlog_t_{name}")
    place.script(schema_sql(options[0], schema=options[1], upgrade=True))


def cut_off(*counts):
    raise ZeroDivisionError


def test_a_renamed_store_opens_in_no_way_until_it_is_put_back(open_tenants, rename, home, key):
    with open_tenants() as tenants:
        write(tenants.create("acme")).rotate_key()
    rename("acme", "rival")
    with open_tenants() as tenants:
        for attempt in (
            lambda: tenants["rival"],
            lambda: tenants.destroy("rival"),
            lambda: Store(home, key=key, tenant="rival"),
            lambda: Store(home, key=key, tenant="rival", read_only=True),
        ):
            with pytest.raises(TamperError, match="is another tenant's") as raised:
                attempt()
            assert "acme" not in str(raised.value)
    for command in ("show chat", "init", "upgrade", "verify"):
        env = {"TURNLOG_DB": home, "TURNLOG_KEY": key}
        assert "another tenant's" in run(f"{command} --tenant rival", 3, env=env)
    rename("rival", "acme")
    assert read(open_tenants()["acme"]) == said("hello")


def test_a_swap_under_a_running_process_shows_nothing(tenants, place_of):
    write(tenants.create("acme")).seal()
    held = tenants.create("rival")
    place_of("rival").restore(place_of("acme").dump())
    for call in (lambda: read(held), held.sessions, held.audit, lambda: write(held)):
        with pytest.raises(TamperError):
            call()
    with pytest.raises(TamperError, match="another tenant's"):
        tenants["rival"]


def test_a_running_process_refuses_its_own_keys_under_another_name(tenants, place_of):
    held = write(tenants.create("acme"))
    held.copy_to(tenants, tenant="twin", backup=True)
    [(twins,)] = place_of("twin").sql("SELECT keyring FROM turnlog_store")
    place_of("acme").tamper("UPDATE turnlog_store SET keyring = :twins", twins=twins)
    for call in (held.sessions, lambda: tenants["acme"]):
        with pytest.raises(TamperError, match="another tenant's"):
            call()


@on_sqlite
def test_a_lone_store_is_no_tenant_until_it_is_copied_in(tenants, sqlite_place, home, key):
    write(sqlite_place.open(key=key)).close()
    os.mkdir(home)
    shutil.copy(sqlite_place.path, f"{home}/turnlog_t_dropped.db")
    with pytest.raises(TamperError, match=r"not made as a tenant.*copy_to"):
        tenants["dropped"]
    sqlite_place.open(key=key).copy_to(home, tenant="acme")
    assert read(tenants["acme"]) == said("hello")


def test_a_store_that_names_no_tenant_opens_any_and_keeps_its_name(tenants, place_of):
    write(tenants.create("acme"))
    alone = place_of("acme").open()
    alone.rotate_key()
    assert (read(alone), alone.verify().problems, name_in(alone)) == (said("hello"), [], "acme")


@on_sqlite
def test_a_backup_can_be_put_in_its_own_tenants_place_only(open_tenants, home, tmp_path):
    with open_tenants() as tenants:
        write(tenants.create("acme")).copy_to(tmp_path / "backup.db", backup=True)
    tenants = open_tenants()
    for name in ("acme", "rival"):
        shutil.copy(tmp_path / "backup.db", f"{home}/turnlog_t_{name}.db")
    assert read(tenants["acme"]) == said("hello")
    with pytest.raises(TamperError, match="another tenant's"):
        tenants["rival"]


@pytest.mark.parametrize("backup", [False, True])
@pytest.mark.parametrize("new_keys", [False, True])
def test_a_copy_renames_a_tenant(open_tenants, key, new_keys, backup):
    keys = {"acme": key, "renamed": generate_key() if new_keys else key}
    tenants = open_tenants(key=keys.get)
    write(tenants.create("acme")).copy_to(
        tenants, tenant="renamed", backup=backup, new_keys=new_keys
    )
    copy = tenants["renamed"]
    assert (read(copy), copy.verify().problems) == (said("hello"), [])
    assert (name_in(tenants["acme"]), name_in(copy)) == ("acme", "renamed")


@pytest.mark.parametrize("is_rotating", [False, True])
def test_renaming_leaves_each_keyring_under_its_master_key(tenants, home, key, is_rotating):
    write(tenants.create("acme"))
    new = generate_key()
    with Store(home, key=[new, key], tenant="acme") as store:
        if is_rotating:
            with pytest.raises(ZeroDivisionError):
                store.rotate_key(progress=cut_off)
        store.copy_to(home, tenant="renamed")
    with pytest.raises(WrongKeyError):
        Store(home, key=new, tenant="renamed")
    with Store(home, key=[new, key] if is_rotating else key, tenant="renamed") as copy:
        assert copy.rotate_key().resumed == is_rotating
        assert (read(copy), name_in(copy)) == (said("hello"), "renamed")


@pytest.mark.parametrize("by_a_dba", [False, True])
def test_a_tenant_of_release_2_is_named_once(old_tenant, open_tenants, place_of, rename, by_a_dba):
    old_tenant()
    if by_a_dba:
        migrate_as_a_dba(place_of("acme"), "acme")
    for _ in range(2):
        with open_tenants() as tenants:
            if not by_a_dba:
                tenants["acme"].upgrade()
            assert [event.details["named"] for event in tenants["acme"].audit(kind="upgrade")] == [
                1
            ]
            assert (read(tenants["acme"]), tenants["acme"].verify().problems) == (said("hello"), [])
    rename("acme", "rival")
    with pytest.raises(TamperError, match="another tenant's"):
        open_tenants()["rival"]


@on_sqlite
def test_a_tenant_of_release_2_is_named_in_the_middle_of_a_rotation(old_tenant, open_tenants, key):
    keys = [generate_key(), key]
    with pytest.raises(releases.RefusedError, match="ZeroDivision"):
        old_tenant("store.rotate_key(progress=lambda *_: 1 / 0)", keys)
    assert open_tenants(key=keys)["acme"].rotate_key().resumed
    assert name_in(open_tenants(key=keys[0])["acme"]) == "acme"


def test_the_nameless_keyring_of_a_backup_undoes_nothing(
    old_tenant, open_tenants, place_of, rename, home, key
):
    old_tenant()
    [(nameless,)] = place_of("acme").sql("SELECT keyring FROM turnlog_store")
    with open_tenants() as tenants:
        tenants["acme"].upgrade()
    place_of("acme").tamper("UPDATE turnlog_store SET keyring = :nameless", nameless=nameless)
    rename("acme", "rival")
    for read_only in (False, True):
        with pytest.raises(TamperError, match="older than the rest"):
            Store(home, key=key, tenant="rival", read_only=read_only)


def test_nothing_names_a_tenant_that_is_fenced_read_only_or_opened_alone(
    old_tenant, place_of, tenants, home, key
):
    old_tenant(f"store.copy_to({home!r}, tenant='backup', backup=True)")
    places = {name: place_of(name) for name in ("acme", "backup")}
    for name, place in places.items():
        migrate_as_a_dba(place, name)
    before = [place.dump() for place in places.values()]
    with Store(home, key=key, tenant="acme", read_only=True) as reading:
        for store in (reading, tenants["backup"]):
            assert (read(store), name_in(store)) == (said("hello"), None)
    assert [place.dump() for place in places.values()] == before
    assert (name_in(places["acme"].open()), name_in(tenants["acme"])) == (None, "acme")


@on_sqlite
def test_a_key_that_only_decrypts_leaves_the_naming_for_later(
    old_tenant, open_tenants, key, caplog
):
    class OnlyDecrypts:
        unwrap = staticmethod(master_keys(key)[0].unwrap)

        def wrap(self, secret, context):
            raise UnavailableError("Access denied.")

    old_tenant()
    assert read(open_tenants(key=OnlyDecrypts())["acme"]) == said("hello")
    assert "could not be put into its keyring yet: Access denied" in caplog.text
    assert name_in(open_tenants()["acme"]) == "acme"
