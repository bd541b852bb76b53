import csv
import io
import json
import tracemalloc

import pytest

from support import said
from turnlog import FormatError

ITEMS = said("é\u2028\x85", "b")
LINES = "".join(json.dumps(item, ensure_ascii=False) + "\n" for item in ITEMS)
CONVERSATIONS = "".join(
    json.dumps(line, ensure_ascii=False) + "\n"
    for line in ({"messages": ITEMS, "trial": 1}, {"items": said("c")})
)
SAVED = {
    "plain": str.encode,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "no final newline": lambda text: text.rstrip().encode(),
}


@pytest.fixture
def store(sqlite_place):
    return sqlite_place.open()


def described(store):
    return {
        info.session_id: (
            info.subject,
            info.metadata,
            store.session(info.session_id).sync.get_items(),
        )
        for info in store.sessions()
    }


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_files_as_people_save_them_give_the_same_result(store, tmp_path, save):
    forms = [
        LINES,
        json.dumps(ITEMS),
        json.dumps(ITEMS, indent=2),
        json.dumps({"items": ITEMS}, indent=1),
    ]
    for number, text in enumerate(forms):
        store.import_from(io.BytesIO(save(text)), session_id=str(number))
        assert store.session(str(number)).sync.get_items() == ITEMS
    (tmp_path / "chats.jsonl").write_bytes(save(CONVERSATIONS))
    assert store.import_from(tmp_path / "chats.jsonl").sessions == 2
    assert described(store)["chats-1"] == (None, {"trial": 1}, ITEMS)
    assert store.import_from(tmp_path / "chats.jsonl").unchanged == 2


@pytest.mark.parametrize("position", [0, 1, 2])
@pytest.mark.parametrize(
    "bad",
    [
        b'{"items": [{"cut',
        b'{"items": ["text"]}',
        b'{"messages": null}',
        b'{"items": [], "messages": [{}]}',
        b'{"items": [{},',
        b'{"items": [{"a": "\xe9"}]}',
        b'{"items": [], "items": []}',
    ],
)
def test_a_bad_line_is_named_and_the_others_are_imported(store, bad, position):
    lines = CONVERSATIONS.encode().splitlines()
    lines.insert(position, bad)
    problems = []
    result = store.import_from(io.BytesIO(b"\n".join(lines)), on_problem=problems.append)
    assert (result.sessions, result.failed) == (2, 1)
    assert problems[0].place.startswith(f"line {position + 1}")


BAD_ENTRIES = [
    b"{}",
    b"null",
    b'{"role": "user", "content": "astray"}',
    b'{"items": [{"a": }]}',
    b'{"items": [{"a": "\xe9"}]}',
    b'{"items": [], "items": []}',
    b'{"items": [%s]}' % (b"[" * 100_000 + b"]" * 100_000),
    b'{"items": [{}], "subject": []}',
    b'{"items": [{}], "title": %s}' % (b"[" * 300 + b"]" * 300),
]


@pytest.mark.parametrize("form", [b"[%s,%s,%s]", b"[\n%s,\n%s,\n%s\n]", b"%s\n%s\n%s"])
@pytest.mark.parametrize("bad", BAD_ENTRIES, ids=range(len(BAD_ENTRIES)))
def test_bad_entries_at_the_start_are_named_and_do_not_decide_for_the_file(store, bad, form):
    problems, good = [], json.dumps({"session_id": "good", "items": ITEMS}).encode()
    result = store.import_from(io.BytesIO(form % (bad, bad, good)), on_problem=problems.append)
    assert (result.sessions, result.failed) == (1, 2)
    assert [each.place.split()[1][0] for each in problems] == ["1", "2"]
    assert store.session("good").sync.get_items() == ITEMS


@pytest.mark.parametrize("stray", ["```json", "// from the old app"])
def test_a_stray_line_before_a_document_is_named(store, stray):
    text = json.dumps([{"items": ITEMS, "tags": ["a"]}], indent=1)
    with pytest.raises(FormatError, match="At line 1: it is not JSON"):
        store.import_from(io.BytesIO(f"{stray}\n{text}".encode()))


def test_nothing_is_imported_from_a_list_that_is_cut_short(store):
    text = json.dumps([{"items": ITEMS}] * 2, indent=1)
    with pytest.raises(FormatError, match=r"cannot be read.*ends within a value"):
        store.import_from(io.BytesIO(text[:-20].encode()))
    assert store.sessions() == []


@pytest.mark.parametrize(
    ("text", "session_id", "message"),
    [
        (LINES, None, "--session ID"),
        (CONVERSATIONS, "one", "several conversations"),
        (LINES + "oops\n", "one", "line 3 of session 'one'"),
        ('[\n{"a": 1},\n\n{"a": }\n]', "one", "line 4, column 7"),
        ("name,text\na,b\n", None, "neither a database nor JSON"),
        ("", None, "empty"),
    ],
)
def test_a_file_that_cannot_be_imported_says_why(store, text, session_id, message):
    with pytest.raises(FormatError, match=message):
        store.import_from(io.BytesIO(text.encode()), session_id=session_id)
    assert store.sessions() == []


def test_a_subject_is_not_lost_and_an_id_is_not_used_twice(store):
    lines = [{"session_id": "a", "items": ITEMS}, {"session_id": "b", "items": [], "subject": "s"}]

    def run(**options):
        return store.import_from(io.BytesIO("\n".join(map(json.dumps, lines)).encode()), **options)

    run()
    lines[0]["subject"] = "s"
    run()
    assert len(store.sessions(subject="s")) == 2
    lines.append({"session_id": "a", "items": ITEMS * 2})
    with pytest.raises(FormatError, match="id twice"):
        run()


def test_conversations_stream(store, tmp_path, mebibyte):
    (tmp_path / "big.jsonl").write_text((json.dumps({"items": said("x" * mebibyte)}) + "\n") * 60)
    tracemalloc.start()
    try:
        assert store.import_from(tmp_path / "big.jsonl").sessions == 60
        assert tracemalloc.get_traced_memory()[1] < 30 * mebibyte
    finally:
        tracemalloc.stop()


def test_exported_items_are_read_back_equal(store, new_place, kind):
    odd = [{"items": ["looks like a conversation"]}, {"text": "\x1b\ud800\x9b"}]
    store.session("odd/id", subject="customer-7").sync.add_items(odd)
    store.session("plain").sync.add_items(ITEMS)
    store.session("plain").sync.describe(metadata={"title": "Parcel"})
    store.session("erased").sync.add_items(ITEMS)
    store.erase("erased")
    other, file = new_place(kind).open(), io.BytesIO()
    assert store.export_items(file).records == 4
    assert file.getvalue().decode("ascii").replace("\n", "").isprintable()
    other.import_from(io.BytesIO(file.getvalue()))
    assert described(other) == described(store)
    assert store.import_from(io.BytesIO(file.getvalue())).unchanged == 2
    nested = [{"turns": ["also looks like one"]}]
    store.session("nested").sync.add_items(nested)
    for name, items in {"odd/id": odd, "plain": ITEMS, "nested": nested}.items():
        store.export_items(file := io.BytesIO(), session_id=name)
        other.import_from(io.BytesIO(file.getvalue()), session_id=f"{name} again")
        assert other.session(f"{name} again").sync.get_items() == items


def test_the_audit_trail_is_exact_in_json_and_inert_in_csv(store):
    hostile = ["=1+1", " @SUM(A1)", "-2", "\t=cmd", "a;=1", "\x1b[2J\nb"]
    for text in hostile:
        store.session(text, actor=text).sync.add_items(said("SECRET"), reason=text)
    store.export_events(as_json := io.BytesIO())
    rows = list(map(json.loads, as_json.getvalue().splitlines()))
    assert sorted(row["reason"] for row in rows) == sorted(hostile)
    store.export_events(as_csv := io.BytesIO(), csv=True)
    cells = list(csv.DictReader(io.StringIO(as_csv.getvalue().decode("utf-8-sig"))))[:6]
    assert b",export," in as_csv.getvalue().splitlines()[-1]
    inert = {"'=1+1", "' @SUM(A1)", "'-2", "\\t=cmd", "a;'=1", "\\x1b[2J\\nb"}
    for column in ("session_id", "actor", "reason"):
        assert {row[column] for row in cells} == inert
    assert b"SECRET" not in as_json.getvalue() + as_csv.getvalue()
