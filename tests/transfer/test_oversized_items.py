"""An item past the limit is refused without being read whole, and the import goes on."""

import gzip
import json
import sqlite3
import zipfile
from contextlib import closing

import pytest
from agents import SQLiteSession
from agents.extensions.memory import EncryptedSession
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import NullPool, create_engine, make_url, text

import throwaway_postgres
from bench.measure import peak_bytes
from support import rounds, said
from support.importing import contents
from turnlog import FormatError
from turnlog.format import items
from turnlog.imports import long_json
from turnlog.storage import foreign

LIMIT = rounds(2**17, 2**20)  # as the fixture `mebibyte` gives it
HUGE = "x" * 18 * LIMIT
MANY = ["x" * 1000] * (LIMIT // 64)
GOOD = {"session_id": "good", "items": said("a")}
FITTING = said("é" * (LIMIT // 2 - 100))  # As JSON in ASCII it takes three times the limit.


@pytest.fixture
def store(sqlite_place, monkeypatch, mebibyte):
    monkeypatch.setattr(items, "MAX_ITEM_BYTES", LIMIT)
    monkeypatch.setattr(foreign, "_PIECE", LIMIT // 4)
    return sqlite_place.open()


def refusal(store, source, **options):
    problems = []
    peak = peak_bytes(lambda: store.import_from(source, on_problem=problems.append, **options))
    assert peak < 16 * LIMIT
    [problem] = problems
    assert f"past the limit of {LIMIT >> 20} MiB" in problem.what
    return problem


def chatgpt(text):
    message = {"author": {"role": "user"}, "content": {"parts": [text]}}
    return {"id": "bad", "mapping": {"q": {"message": message}}}


CONVERSATIONS = {
    "one text": {"session_id": "bad", "items": said("a", HUGE)},
    "white space": {"session_id": "bad", "items": said(" " * len(HUGE))},
    "escapes": {"session_id": "bad", "items": said("中" * 3 * LIMIT)},
    "many parts": {"session_id": "bad", "messages": [{"content": MANY}]},
    "ChatGPT": chatgpt(HUGE),
    "Claude": {"uuid": "bad", "chat_messages": [{"sender": "human", "text": HUGE}]},
    "ShareGPT": {"id": "bad", "conversations": [{"from": "human", "value": HUGE}]},
    "a title": {"title": HUGE, "items": []},
    "many fields": {"items": [], **{str(n): "x" * (LIMIT // 16) for n in range(288)}},
}
FORMS = {
    "lines": lambda values: "\n".join(map(json.dumps, values)),
    "a list": json.dumps,
    "a document": lambda values: json.dumps(values, indent=1),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("name", CONVERSATIONS)
def test_in_a_conversation(store, tmp_path, name, form):
    (tmp_path / "in.json").write_text(form([CONVERSATIONS[name], GOOD]))
    problem = refusal(store, tmp_path / "in.json")
    assert problem.session_id == (None if name in ("a title", "many fields") else "bad")
    assert contents(store) == {"good": said("a")}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("content", [{"content": HUGE}, {"items": MANY}], ids=["text", "list"])
def test_in_a_file_of_items(store, tmp_path, form, content):
    (tmp_path / "in.json").write_text(form([{"role": "user", **content}, *said("a")]))
    assert refusal(store, tmp_path / "in.json", session_id="bad").place in ("line 1", "entry 1")
    assert contents(store) == {}


def test_in_an_archive(store, tmp_path):
    data = json.dumps([CONVERSATIONS["ChatGPT"], GOOD]).encode()
    (tmp_path / "in.gz").write_bytes(gzip.compress(data, 1))
    with zipfile.ZipFile(tmp_path / "in.zip", "w") as archive:
        archive.writestr("conversations.json", data)
    for name in ("in.gz", "in.zip"):
        assert refusal(store, tmp_path / name).session_id == "bad"
        assert contents(store) == {"good": said("a")}


def test_in_a_text_that_is_cut_short(store, tmp_path):
    (tmp_path / "in.json").write_text(json.dumps([CONVERSATIONS["one text"]])[:-10])

    def run():
        with pytest.raises(FormatError, match="not JSON"):
            store.import_from(tmp_path / "in.json")

    assert peak_bytes(run) < 16 * LIMIT


@pytest.fixture
def database(kind, request, tmp_path):
    """Makes a database with a table of messages, from pairs of a session id and an item."""

    def fill(url, driver, rows):
        with create_engine(make_url(url).set(drivername=driver), poolclass=NullPool).begin() as db:
            db.execute(
                text("CREATE TABLE m (id int PRIMARY KEY, session_id text, message_data text)")
            )
            for number, (name, item) in enumerate(rows):
                values = {"n": number, "name": name, "data": json.dumps(item)}
                db.execute(text("INSERT INTO m VALUES (:n, :name, :data)"), values)
        return url

    if kind == "sqlite":
        yield lambda *rows: fill(f"sqlite:///{tmp_path}/old.db", "sqlite", rows)
    else:
        with throwaway_postgres.schema(request.getfixturevalue("postgres_server")) as (url, _):
            yield lambda *rows: fill(url, "postgresql+psycopg", rows)


def test_in_a_database(store, database):
    source = database(("bad", *said(HUGE)), ("good", *said("a")))
    assert refusal(store, source).place == "row 0"
    assert contents(store) == {"good": said("a")}


def test_a_row_that_only_its_escapes_make_long_is_imported(store, database):
    store.import_from(database(("chat", *FITTING), ("chat", *said("a"))))
    assert contents(store) == {"chat": FITTING + said("a")}


async def test_an_encrypted_row_may_be_longer_than_its_item(store, tmp_path):
    for name, given_items in {"bad": said(HUGE), "good": FITTING}.items():
        with closing(SQLiteSession(name, tmp_path / "old.db")) as session:
            await EncryptedSession(name, session, "key").add_items(given_items)
    assert refusal(store, tmp_path / "old.db", source_key="key").session_id == "bad"
    assert contents(store) == {"good": FITTING}


def test_a_long_row_that_cannot_be_read_in_pieces_is_named(store, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as old, old:
        old.execute("CREATE TABLE m (id PRIMARY KEY, session_id, message_data) WITHOUT ROWID")
        old.execute("INSERT INTO m VALUES (1, 'bad', ?), (2, 'good', '{}')", [HUGE])
    with pytest.raises(FormatError, match="row 1 of session 'bad': it is too long"):
        store.import_from(tmp_path / "old.db")
    assert contents(store) == {"good": [{}]}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_the_limit_is_on_each_item_as_it_is_stored(store, tmp_path, form):
    many = [{"sender": "human", "text": FITTING[0]["content"]}] * 3
    values = [{"session_id": "a", "items": FITTING * 3}, {"uuid": "b", "chat_messages": many}]
    (tmp_path / "in.json").write_text(form(values))
    store.import_from(tmp_path / "in.json")
    assert contents(store) == {"a": FITTING * 3, "b": FITTING * 3}


@given(st.lists(st.text(min_size=20), min_size=1), st.booleans(), st.sampled_from([None, 2]))
def test_an_item_that_fits_is_never_taken_for_too_large(texts, in_ascii, indent):
    item = {"content": texts}
    data = json.dumps(item, ensure_ascii=in_ascii, indent=indent).encode()
    assert not long_json.is_oversized([data], len(items.encode(item, "item")))
