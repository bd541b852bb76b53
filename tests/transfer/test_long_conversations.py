import errno
import io
import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import make_url

from bench.measure import peak_bytes
from support import require, said
from turnlog import ConflictError, FormatError, UnavailableError
from turnlog.exports import exporting
from turnlog.format import paging
from turnlog.imports import json_source, long_json
from turnlog.keys import spool
from turnlog.storage import foreign

FORMS = {
    "an item a line": lambda items: "".join(json.dumps(item) + "\n" for item in items),
    "a conversation on one line": lambda items: json.dumps({"items": items, "subject": "s"}),
    "a list on one line": json.dumps,
    "a document": lambda items: json.dumps({"messages": items}, indent=1),
}


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(paging, "ROWS", 2)
    monkeypatch.setattr(json_source, "_PIECE", 7)
    monkeypatch.setattr(spool, "BYTES_IN_MEMORY", 100)


@pytest.fixture
def interrupt(monkeypatch):
    """Lets something else happen once an export has read its first batch."""

    def arrange(meanwhile):
        waiting, json_line = [meanwhile], exporting.json_line

        def interrupted(value):
            if waiting:
                waiting.pop()()
            return json_line(value)

        monkeypatch.setattr(exporting, "json_line", interrupted)

    return arrange


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_conversation_is_imported_without_being_held_in_memory(
    sqlite_place, mebibyte, tmp_path, form
):
    store, items = sqlite_place.open(), said(*(f"{n}{'x' * (mebibyte // 32)}" for n in range(512)))
    (tmp_path / "long.json").write_text(form(items))
    for _ in ("the first run", "the second, which compares"):
        peak = peak_bytes(lambda: store.import_from(tmp_path / "long.json", session_id="chat"))
        assert peak < 12 * mebibyte
        assert store.session("chat").sync.count() == len(items)
    assert store.session("chat").sync.get_items() == items


def test_a_session_of_the_sdk_is_imported_without_being_held_in_memory(
    sqlite_place, mebibyte, tmp_path
):
    unit = max(mebibyte, 2**18)  # Reading the source's schema takes a mebibyte by itself.
    store, items = sqlite_place.open(), said(*(f"{n}{'x' * 2**13}" for n in range(unit // 2**9)))
    with closing(sqlite3.connect(tmp_path / "old.db")) as old, old:
        old.execute("CREATE TABLE messages (id INTEGER PRIMARY KEY, session_id, message_data)")
        old.executemany(
            "INSERT INTO messages VALUES (NULL, 'chat', ?)", zip(map(json.dumps, items))
        )
    assert peak_bytes(lambda: store.import_from(tmp_path / "old.db")) < 12 * unit
    assert store.session("chat").sync.get_items() == items


@pytest.mark.parametrize("id_column", ["id INTEGER PRIMARY KEY", "id"])
def test_sorting_a_sqlite_source_opens_no_temporary_file(tmp_path, id_column):
    descriptors = Path("/proc/self/fd")
    require(descriptors.is_dir(), "needs /proc, as SQLite's temporary files have no name")
    rows = [(n, f"{n % 2}{'s' * 2**12}", f"{n}{'x' * 2**12}") for n in range(2000)]
    with closing(sqlite3.connect(tmp_path / "old.db")) as old, old:
        old.execute(f"CREATE TABLE messages ({id_column}, session_id, message_data)")
        old.executemany("INSERT INTO messages VALUES (?, ?, ?)", rows)
    with foreign.messages(make_url(f"sqlite:///{tmp_path}/old.db"), None) as messages:
        first = next(messages)
        assert not [each for each in descriptors.iterdir() if "etilqs" in str(each.resolve())]
        read = [(each.id, each.session_id, each.data) for each in (first, *messages)]
    assert read == rows[::2] + rows[1::2]


@pytest.mark.parametrize("which", [{}, {"session_id": "chat"}])
def test_a_session_is_exported_without_being_held_in_memory(
    sqlite_place, mebibyte, tmp_path, which
):
    store = sqlite_place.open(cache_bytes=0)
    store.session("chat").sync.add_items(said(*["x" * 2**11] * (mebibyte // 2**7)))
    assert peak_bytes(lambda: store.export_items(tmp_path / "out", **which)) < 12 * mebibyte
    assert (tmp_path / "out").stat().st_size > 16 * mebibyte


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_long_conversation_is_imported_whole_or_not_at_all(store, small_batches, form):
    items = said(*range(450))

    def run(*given):
        store.import_from(io.BytesIO(form(given).encode()), session_id="chat")

    with pytest.raises(FormatError, match="451"):
        run(*items, "no item")
    assert store.sessions() == []
    for count in (300, 450):
        run(*items[:count])
        assert store.session("chat").sync.get_items() == items[:count]
    with pytest.raises(FormatError, match="other items were imported"):
        run(*items[:-1], *said("changed", "new"))


def test_a_long_item_with_a_list_of_its_own_stays_one_item(sqlite_place, small_batches):
    store, items = sqlite_place.open(), [{"role": "user", "items": [1, {"a": []}]}] * 2
    store.import_from(io.BytesIO(FORMS["an item a line"](items).encode()), session_id="chat")
    assert store.session("chat").sync.get_items() == items


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"items": [{"a": 1}, {"a": }]}', "column 28"),
        (b'{"items": [{"a": 1},]}', "not JSON"),
        (b'{"items": [{"a": 1}]} and more', "Extra data"),
        (b'{"items": [{"a": 1, "a": 2}]}', "same key twice"),
        (b'{"items": [{"a": 1}], "items": []}', "same key twice"),
        (b'{"items": [{"a": "caf\xe9"}]}', "not UTF-8"),
    ],
)
def test_a_fault_in_a_long_line_is_named(sqlite_place, small_batches, line, message):
    problems, file = [], io.BytesIO(b'{"items": [{}]}\r\n' + line)
    assert sqlite_place.open().import_from(file, on_problem=problems.append).sessions == 1
    [problem] = problems
    assert problem.place == "line 2"
    assert message in problem.what


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["items", "a", ""]), inner),
    max_leaves=8,
)


@settings(max_examples=60)
@given(VALUES, st.integers(1, 5), st.sampled_from([None, 1]))
def test_a_text_parses_the_same_wherever_it_is_cut(value, size, indent):
    text = json.dumps(value, indent=indent)
    found = long_json.parse([text[at : at + size] for at in range(0, len(text), size)], ["items"])
    assert json.dumps(found, indent=indent, default=list) == text


def test_the_temporary_file_holds_no_plaintext(sqlite_place, small_batches, monkeypatch, tmp_path):
    def named_file(dir):
        return open(tempfile.mkstemp(dir=tmp_path, prefix="spool")[0], "w+b")

    monkeypatch.setattr(tempfile, "TemporaryFile", named_file)
    text = json.dumps({"items": said(*["SECRET"] * 100)}, indent=1)
    assert sqlite_place.open().import_from(io.BytesIO(text.encode())).items == 100
    spooled = b"".join(path.read_bytes() for path in tmp_path.glob("spool*"))
    assert len(spooled) > len(text)
    assert b"SECRET" not in spooled


def test_an_import_needs_no_temporary_folder(sqlite_place, small_batches, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    file = io.BytesIO(json.dumps({"items": said(*range(50))}).encode())
    assert sqlite_place.open().import_from(file).items == 50


def test_a_full_temporary_folder_is_named(sqlite_place, small_batches, monkeypatch):
    class Full(io.BytesIO):
        def __init__(self, dir):
            super().__init__()

        def write(self, _):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", Full)
    store = sqlite_place.open()
    with pytest.raises(UnavailableError, match=r"No space left.*TMPDIR"):
        store.import_from(io.BytesIO(json.dumps({"items": said(*range(50))}).encode()))
    assert store.sessions() == []


@pytest.mark.parametrize("count", [0, 1, 2, 5])
def test_an_export_in_batches_is_plain_json(store, session, small_batches, count):
    items = said(*(f"é\ud800{n}" for n in range(count)))
    session.sync.describe(subject="s", metadata={"a": 1})
    session.sync.add_items(items)
    whole = {"session_id": "chat", "subject": "s", "metadata": {"a": 1}, "items": items}

    def exported(**which):
        store.export_items(file := io.BytesIO(), **which)
        return file.getvalue().decode()

    assert exported() == json.dumps(whole) + "\n"
    assert exported(session_id="chat") == FORMS["an item a line"](items)
    items.append({"messages": []})
    session.sync.add_items(items[-1:])
    assert exported(session_id="chat") == json.dumps(whole) + "\n"


def test_an_export_holds_one_version_while_others_write(store, session, small_batches, interrupt):
    session.sync.add_items(said(*"abcde"))
    interrupt(lambda: session.sync.set_items(said(*"aXd")))
    assert store.export_items(file := io.BytesIO()).records == 5
    assert json.loads(file.getvalue())["items"] == said(*"abcde")
    assert session.sync.get_items() == said(*"aXd")


@pytest.mark.parametrize("which", [{}, {"session_id": "chat"}])
@pytest.mark.parametrize("act", ["redacted", "erased", "put back"])
def test_an_export_stops_rather_than_mix_two_states(
    place, store, small_batches, interrupt, act, which
):
    session = store.session("chat").sync
    session.add_items(said("secret", "b"))
    backup = place.dump()
    session.add_items(said("c", "secret"))

    def restore_and_diverge():
        place.restore(backup)
        session.add_items(said("other", "items"))

    acts = {
        "redacted": lambda: session.redact("secret"),
        "erased": lambda: store.erase("chat"),
        "put back": restore_and_diverge,
    }
    interrupt(acts[act])
    with pytest.raises(ConflictError, match=f"was {act}"):
        store.export_items(file := io.BytesIO(), **which)
    assert file.getvalue() == b""
