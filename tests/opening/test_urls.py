import socket
import sqlite3
import tempfile
import traceback
from contextlib import closing
from pathlib import Path
from socketserver import ThreadingUnixStreamServer
from urllib.parse import quote

import psycopg
import pytest
from sqlalchemy import create_engine, make_url

import throwaway_postgres
from support import in_background, said
from support.proxy import Relay
from throwaway_postgres import free_port
from turnlog import Store, UnavailableError, generate_key
from turnlog.storage.urls import postgres_url, to_url

KEY = generate_key()


def add_and_read(database, **options):
    with Store(database, key=KEY, **options) as store:
        store.session("chat").sync.add_items(said("é"))
        return store.session("chat").sync.get_items()


def what_psycopg_gets(text):
    url = postgres_url(to_url(text), 5)
    return create_engine(url).dialect.create_connect_args(url)[1]


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ("/d?host=a,b&port=7", {"host": "a,b", "port": "7,7"}),
        ("a,b/d?port=7", {"host": "a,b", "port": "7,7"}),
        (":7/d?host=a,b", {"host": "a,b", "port": "7,7"}),
        ("u:p@a:1,b/d", {"host": "a,b", "port": "1,", "target_session_attrs": "read-write"}),
        ("[::1]:1,[::2]:2/d", {"host": "::1,::2", "port": "1,2"}),
        ("/d?host=a:1&host=b:2", {"host": "a,b", "port": "1,2"}),
        ("/d?host=a:1", {"host": "a", "port": "1"}),
        ("/d?hostaddr=::1,::2&port=1,2", {"hostaddr": "::1,::2", "port": "1,2"}),
        ("u@%2Frun%2Fpg:7/d", {"user": "u", "host": "/run/pg", "port": "7", "dbname": "d"}),
        ("%2Frun%2Fpg", {"host": "/run/pg"}),
        ("[fe80::1%eth0]/d", {"host": "fe80::1%eth0"}),
        ("a:7/d?user=me@corp", {"host": "a", "port": 7, "user": "me@corp"}),
        ("me@corp:p,%/?x=@a/d", {"host": "a", "user": "me@corp", "password": "p,%/?x="}),
        ("u:p%2C/q@a,b/d", {"host": "a,b", "password": "p,/q"}),
        ("a/d?options=-c+search_path%3Ds", {"options": "-c search_path=s"}),
        ("a/d?sslmode=allow&sslmode=require", {"sslmode": "require"}),
        ("a/d?client_encoding=latin1", {"client_encoding": "UTF8"}),
    ],
)
def test_urls_of_libpq_and_of_sqlalchemy_mean_what_they_do_there(rest, expected):
    assert what_psycopg_gets(f"postgresql://{rest}").items() >= expected.items()


@pytest.mark.parametrize(
    "form",
    [
        "{login}@/{name}?host={host},{host}&port={port}&{query}",
        "{login}@127.0.0.1:{closed},{host}:{port}/{name}?{query}",
        "{login}@{host}:{port}/{name}?prepare_threshold=0&{query}",
        "{login}@{socket}:{port}/{name}?{query}",
    ],
)
def test_a_store_opens_and_imports_through_a_libpq_url(postgres_place, form):
    url = make_url(postgres_place.url)
    postgres_place.sql("CREATE TABLE messages (id int, session_id text, message_data text)")
    postgres_place.sql("INSERT INTO messages VALUES (1, 'old', '{}')")

    class SocketRelay(ThreadingUnixStreamServer):
        upstream, marker = (url.host, url.port), None

        def finish_request(self, request, address):
            Relay(Unix(fileno=request.detach()), address, self).request.close()

    class Unix(socket.socket):
        def setsockopt(self, *tcp_option):
            pass

    with (
        tempfile.TemporaryDirectory() as folder,
        SocketRelay(f"{folder}/.s.PGSQL.{url.port}", Relay) as relay,
        in_background(relay),
    ):
        text = "postgresql://" + form.format(
            login=f"{url.username}:{url.password}",
            host=url.host,
            port=url.port,
            name=url.database,
            query=postgres_place.url.partition("?")[2],
            closed=free_port(),
            socket=quote(folder, safe=""),
        )
        assert add_and_read(text) == said("é")
        with Store(":memory:", key=KEY) as store:
            assert store.import_from(text).items == 1


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_a_database_in_another_encoding_is_opened_and_imported(postgres_server, encoding):
    options = f"ENCODING '{encoding}' TEMPLATE template0 LOCALE 'C'"
    with throwaway_postgres.database(postgres_server, options) as url:
        with psycopg.connect(url, client_encoding="UTF8") as source:
            source.execute("CREATE TABLE messages (id int, session_id text, message_data text)")
            source.execute("""INSERT INTO messages VALUES (1, 'é', '{"text": "é"}')""")
        assert add_and_read(url) == said("é")
        with Store(":memory:", key=KEY) as store:
            store.import_from(url)
            assert store.session("é").sync.get_items() == [{"text": "é"}]


@pytest.mark.parametrize(
    ("query", "named"),
    [
        ("ssl_mode=require", "ssl_mode"),
        ("row_factory=dict", "row_factory"),
        ("prepare_threshold=hunter2", "prepare_threshold"),
        ("connect_timeout=hunter2", "connect_timeout"),
        ("port=hunter2", "port"),
        ("port=70000", "port"),
        ("host=127.0.0.1,127.0.0.1&port=1,2,3", "one port for each host"),
        ("application_name=a%00b", "application_name"),
        ("sslmode=always", "sslmode"),
        ("target_session_attrs=leader", "target_session_attrs"),
    ],
)
def test_a_bad_option_is_named_and_the_password_is_not(query, named):
    url = f"postgresql://app:hunter2@127.0.0.1:{free_port()}/chats?{query}"
    with Store(":memory:", key=KEY) as store:
        for use in (add_and_read, store.import_from):
            with pytest.raises((ValueError, UnavailableError), match=named) as raised:
                use(url)
            assert "hunter2" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    "form",
    [
        "file:a%20b.db",
        "file:a b.db?mode=rwc#part",
        "file://{}/a%20b.db?cache=private",
        "file://localhost{}/a%20b.db",
        "sqlite:///file:a b.db?mode=rwc",
        "sqlite:///a b.db?mode=rwc&uri=true",
    ],
)
def test_a_file_uri_names_the_file_that_sqlite_means(form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    add_and_read(form.format(tmp_path))
    assert [
        path.name for path in tmp_path.glob("*db*") if path.is_file() and "-" not in path.name
    ] == ["a b.db"]
    assert add_and_read("a b.db", create=False) == said("é", "é")


def test_a_read_only_uri_reads_and_neither_writes_nor_creates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UnavailableError):
        Store("file:a.db?mode=ro", key=KEY)
    assert list(tmp_path.iterdir()) == []
    add_and_read("a.db")
    with Store("file:a.db?mode=ro", key=KEY) as store:
        assert store.session("chat").sync.get_items() == said("é")
        with pytest.raises(UnavailableError, match=r"read.?only"):
            store.session("chat").sync.pop_item()


@pytest.mark.parametrize("uri", ["file::memory:", "file:a?mode=memory", "file:a?vfs=memdb"])
def test_a_memory_uri_makes_no_file(uri, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert add_and_read(uri) == said("é")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("uri", "named"),
    [
        ("file:a.db?mod=ro", "'mod'"),
        ("file:a.db?mode=read", "mode"),
        ("file://elsewhere/a.db", "host"),
        ("file:", "no file"),
        ("sqlite:///a.db?timeout=long", "'timeout'"),
        ("sqlite://a.db", "malformed"),
    ],
)
def test_a_bad_sqlite_uri_is_explained_and_makes_no_file(uri, named, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises((ValueError, UnavailableError), match=named):
        Store(uri, key=KEY)
    assert list(tmp_path.iterdir()) == []


def test_a_file_that_is_named_like_a_uri_opens_by_its_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    add_and_read(Path("file:a.db"))
    assert add_and_read("./file:a.db") == said("é", "é")


@pytest.mark.parametrize("query", ["", "?mode=ro"])
def test_a_file_uri_can_be_imported(tmp_path, query):
    with closing(sqlite3.connect(tmp_path / "old chats.db")) as source, source:
        source.execute("CREATE TABLE messages AS SELECT 1 id, 'old' session_id, '{}' message_data")
    with Store(":memory:", key=KEY) as store:
        assert store.import_from((tmp_path / "old chats.db").as_uri() + query).items == 1
