"""The exports are made up, in the shapes that the products write."""

import gzip
import io
import json
import os
import tracemalloc
import zipfile
from datetime import UTC, datetime

import pytest

from support import said
from support.continuing import continuing
from support.importing import call, contents, output, warned
from turnlog import FormatError
from turnlog.imports import archives


@pytest.fixture
def store(sqlite_place):
    return sqlite_place.open()


NOON = datetime(2025, 3, 1, 12, tzinfo=UTC)
FIRST = "call_imported_1"
OFF_BRANCH = "Left out: messages that are not on the current branch"


def node(parent, role, *parts, content=None, **fields):
    content = content or {"content_type": "text", "parts": parts}
    message = {"author": {"role": role}, "content": content, "create_time": NOON.timestamp()}
    return {"parent": parent, "message": message | fields}


def chatgpt(name, **nodes):
    mapping = {"root": {"parent": None, "message": None}, "q": node("root", "user", name), **nodes}
    return {"id": name, "mapping": mapping, "current_node": [*mapping][-1]}


def claude_message(uuid, parent, sender, minute, **fields):
    when = f"2025-03-01T12:0{minute}:00.000000Z"
    return {
        "uuid": uuid,
        "parent_message_uuid": parent,
        "sender": sender,
        "created_at": when,
    } | fields


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, value in members.items():
            archive.writestr(name, value if isinstance(value, str) else json.dumps(value))
    return file.getvalue()


async def test_chatgpt_gives_the_current_branch_with_its_title_times_and_tools(store, load):
    hidden = {"is_visually_hidden_from_conversation": True}
    picture = {"content_type": "image_asset_pointer", "asset_pointer": "sediment://file_1"}
    spoken = {"content_type": "audio_transcription", "text": "This one."}
    profile = {"content_type": "user_editable_context", "user_profile": "I bake."}
    chat = chatgpt(
        "bread",
        pad=node("q", "system", "", metadata=hidden),
        me=node("pad", "user", content=profile, metadata=hidden),
        photo=node("me", "user", picture, spoken, create_time=NOON.timestamp() * 1000),
        think=node("photo", "assistant", content={"content_type": "thoughts", "thoughts": [{}]}),
        run=node("think", "assistant", content={"text": "2 + 2"}, recipient="python"),
        ran=node("run", "tool", content={"content_type": "execution_output", "text": "4"}),
        kept=node("ran", "assistant", "Four."),
        newer=node("ran", "assistant", "Five."),
    )
    chat |= {"current_node": "kept", "title": "Bread", "create_time": NOON.timestamp()}
    assert warned(load([chat | {"default_model_slug": "m", "voice": None}])) == {
        OFF_BRANCH: 1,
        "Left out: hidden messages, such as custom instructions": 1,
        "Left out: content of type `image`": 1,
        "Left out: content of type `thoughts`": 1,
    }
    session = store.session("bread")
    metadata = {"title": "Bread", "created_at": NOON.isoformat(), "default_model_slug": "m"}
    assert session.sync.info().metadata == metadata
    assert {entry.original_time for entry in session.sync.entries()} == {NOON}
    async with continuing() as go_on:
        assert (await go_on(session))[0] == [
            *said("bread", "[not imported: image]\nThis one."),
            call(FIRST, "python", '{"input": "2 + 2"}'),
            output(FIRST, "4"),
            *said("Four.", role="assistant"),
        ]


def test_a_later_export_adds_what_is_new_and_reports_a_changed_branch(store, load):
    load([chatgpt("a"), chatgpt("b")])
    grown, edited = (
        chatgpt("a", n=node("q", "user", "more")),
        chatgpt("b", n=node("root", "user", "x")),
    )
    problems = []
    assert load([grown, edited], on_problem=problems.append).items == 1
    assert [each.session_id for each in problems] == ["b"]
    assert contents(store) == {"a": said("a", "more"), "b": said("b")}


@pytest.mark.parametrize("leaf", [None, "first"])
async def test_claude_gives_the_named_branch_or_else_the_newest(store, load, leaf):
    blocks = [
        {"type": "tool_use", "id": None, "name": "track", "input": {}},
        {"type": "tool_result", "name": "track", "content": [{"type": "knowledge", "url": "u"}]},
        {"type": "text", "text": "Leeds.", "citations": []},
    ]
    files = {"attachments": [{"file_name": "a.txt", "extracted_content": "No. 7"}]}
    messages = [
        claude_message(
            "q", "00000000-0000-4000-8000-000000000000", "human", 0, text="Where?", **files
        ),
        claude_message("again", "q", "assistant", 2, text="(repeated)", content=blocks),
        claude_message("first", "q", "assistant", 1, text="York.", content=[]),
    ]
    chat = {"uuid": "c", "name": "Parcel", "chat_messages": messages}
    result = load([chat | {"current_leaf_message_uuid": leaf}])
    assert (warned(result)[OFF_BRANCH], len(result.warnings)) == (1, 1 if leaf else 2)
    session = store.session("c")
    assert session.sync.info().metadata == {"title": "Parcel"}
    assert session.sync.entries()[0].original_time == NOON
    tool = [] if leaf else [call(FIRST), output(FIRST, '{"type": "knowledge", "url": "u"}')]
    answer = said("York." if leaf else "Leeds.", role="assistant")
    async with continuing() as go_on:
        assert (await go_on(session))[0] == [*said("[a.txt]\nNo. 7\nWhere?"), *tool, *answer]


def test_an_export_with_no_links_is_read_in_order(store, load):
    load([{"uuid": "c", "chat_messages": [{"sender": "human", "text": each} for each in "ab"]}])
    load([{"id": "g", "mapping": {each: node(None, "user", each) for each in "ab"}}])
    assert contents(store) == {"c": said("a", "b"), "g": said("a", "b")}


def mark(*fields):
    return "\ue200" + "\ue202".join(fields) + "\ue201"


CITE = mark("cite", "turn0search1", "turn0news2")
MARKED = {
    f"\ue203Sow in May.\ue204 {CITE}\ue206": "Sow in May.",
    f"Beans {CITE} and peas {mark('filecite', 'turn1file0')}.": "Beans and peas.",
    f"Beans {CITE}grow.": "Beans grow.",
    "Ask " + mark("entity", '["people", "Gregor Mendel", 0]') + ".": "Ask Gregor Mendel.",
    f"See {mark('url', 'Seeds', 'https://example.com')}": "See [Seeds](https://example.com)",
    f"See {mark('link_title', 'Seeds', 'turn0search1')}": "See Seeds",
    mark("genui", '{"math_block_widget": {"content": "x^2"}}'): "x^2",
    mark("image_group", '{"query": ["beans"]}') + "Beans": "Beans",
    "Cut off \ue200cite\ue202turn0sea": "Cut off",
    "May【12†source】, or June 【4:0†notes.pdf】.": "May, or June.",
    "May&#8203;``【oaicite:0】``&#8203;. :contentReference[oaicite:1]{index=1}": "May.",
    "May. citeturn0search1turn0news2": "May.",
    "【重要】 cite your sources \ue0a0": "【重要】 cite your sources \ue0a0",
}


@pytest.mark.parametrize(("marked", "seen"), MARKED.items(), ids=range(len(MARKED)))
def test_an_answer_loses_its_marks_and_keeps_its_words(store, load, marked, seen):
    load([chatgpt("g", a=node("q", "assistant", marked), pasted=node("a", "user", marked))])
    assert contents(store)["g"] == [*said("g"), *said(seen, role="assistant"), *said(marked)]


def test_marks_are_counted_and_an_answer_of_nothing_else_is_left_out(store, load):
    result = load([chatgpt("g", a=node("q", "assistant", CITE + mark("navlist", "News") + CITE))])
    assert warned(result) == {
        "Left out: citation marks": 2,
        "Left out: widgets of type `navlist`": 1,
    }
    assert contents(store)["g"] == said("g")


@pytest.mark.parametrize(
    "inner",
    [
        node("q", "tool", "Weighing it.", author={"role": "tool", "name": "a8km123"}),
        node("q", "assistant", "Weighing it.", recipient="a8km123"),
        node("q", "assistant", "Weighing it.", channel="analysis"),
        node("q", "assistant", content={"content_type": "reasoning_recap", "content": "3 s"}),
        node("q", "assistant", content={"content_type": "model_editable_context", "memory": "m"}),
    ],
)
def test_thinking_and_memory_were_not_said(store, load, inner):
    result = load(
        [chatgpt("g", inner=inner, a=node("inner", "assistant", "May.", channel="final"))]
    )
    assert contents(store)["g"] == said("g") + said("May.", role="assistant")
    assert len(result.warnings) == 1


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"content": [{"type": "voice_note", "title": "Steps", "text": "Soak."}]}, "Soak."),
        ({"content": [{"type": "text", "text": ""}], "text": "Soak."}, "Soak."),
    ],
)
def test_claude_keeps_the_text_wherever_it_is(store, load, fields, text):
    load([{"uuid": "c", "chat_messages": [{"sender": "assistant", **fields}]}])
    assert contents(store) == {"c": said(text, role="assistant")}


@pytest.mark.parametrize(("leaf", "kept"), [("0", "Peas?"), ("1", "Beans?"), (None, "Beans?")])
def test_an_edit_of_an_unanswered_first_message_is_a_branch(store, load, leaf, kept):
    asked = [
        claude_message(str(n), "root", "human", n, text=text)
        for n, text in enumerate(["Peas?", "Beans?"])
    ]
    result = load([{"uuid": "c", "chat_messages": asked, "current_leaf_message_uuid": leaf}])
    assert (contents(store), warned(result)[OFF_BRANCH]) == ({"c": said(kept)}, 1)


def test_a_question_and_its_answer_are_no_edits_though_they_have_one_parent(store, load):
    both = [claude_message(who, "root", who, 0, text="a") for who in ("human", "assistant")]
    load([{"uuid": "c", "chat_messages": both}])
    assert contents(store) == {"c": said("a") + said("a", role="assistant")}


@pytest.mark.parametrize("rest", [{}, {"mapping": None}, {"mapping": {}}])
def test_an_export_may_begin_with_an_empty_conversation(store, load, rest):
    load([{"title": "New chat", "conversation_id": "empty", **rest}, chatgpt("g")])
    assert contents(store) == {"empty": [], "g": said("g")}


def test_half_an_emoji_is_kept(store, load):
    half = "cut \ud83d"
    load([chatgpt("g", n=node("q", "user", half)) | {"title": half}])
    load([{"uuid": "c", "name": half, "chat_messages": [{"sender": "human", "text": half}]}])
    assert contents(store) == {"c": said(half), "g": said("g", half)}
    assert [info.metadata["title"] for info in store.sessions()] == [half, half]


def test_a_chatgpt_call_that_is_not_text_is_named(load):
    odd = node("q", "assistant", content={"content_type": "text", "parts": 5}, recipient="python")
    assert warned(load([chatgpt("g", n=odd)])) == {"Left out: content of type `text`": 1}


async def test_sharegpt_gives_a_session_for_each_conversation(store, load):
    turns = {
        "human": "Where?",
        "function_call": '{"name": "track", "arguments": {"n": 7}}',
        "observation": "Leeds",
        "gpt": "Leeds.",
    }
    chat = {"conversations": [{"from": who, "value": value} for who, value in turns.items()]}
    assert load([chat | {"id": 7, "system": "Be brief."}, chat]).warnings == ()
    items = [*said("Where?"), call(FIRST, arguments='{"n": 7}'), output(FIRST, "Leeds")]
    items += said("Leeds.", role="assistant")
    assert contents(store) == {"7": said("Be brief.", role="system") + items, "import-2": items}
    async with continuing() as go_on:
        assert (await go_on(store.session("import-2")))[0] == items


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (chatgpt("x", n=node("n", "user", "loop")), "linked in a circle"),
        (chatgpt("x", n=node("q", "user", "x", create_time=1e30)), "out of range"),
        (chatgpt("x", n={"message": {}}), "ChatGPT conversation: .*`author`"),
        ({"chat_messages": None}, "Claude conversation: Expected `array`"),
        ({"conversations": [{"messages": said("a")}]}, "under `conversations` is of an unknown"),
        ({"contents": [{"role": "model", "parts": []}]}, "under `contents` is of an unknown"),
        ({"dialog": ["Hi", "Hello"]}, "under `dialog` is of an unknown"),
    ],
)
def test_a_conversation_that_cannot_be_read_is_refused_with_the_cause(store, load, bad, cause):
    with pytest.raises(FormatError, match=cause):
        load([bad], session_id="s")
    with pytest.raises(FormatError, match=f"entry 1: .*{cause}"):
        load([bad, chatgpt("good")])
    assert contents(store) == {"good": said("good")}


def test_records_of_an_unknown_shape_are_not_called_items(load):
    with pytest.raises(FormatError, match="at entry 1 is of an unknown shape"):
        load([{"instruction": "Add.", "output": "4"}])


def test_a_zip_is_read_in_all_its_parts_and_says_what_it_skipped(store):
    members = {
        "export/conversations-000.json": [chatgpt("a")],
        "export/conversations-001.json": "[{",
        "export/conversations-002.json": [chatgpt("b"), 5],
        "__MACOSX/export/._conversations-000.json": "",
        "export/shared_conversations.json": [],
        "export/chat.html": "",
    }
    problems = []
    result = store.import_from(io.BytesIO(zipped(members)), on_problem=problems.append)
    assert contents(store) == {"a": said("a"), "b": said("b")}
    places = ["conversations-001.json", "conversations-002.json, entry 2"]
    assert [each.place for each in problems] == places
    assert warned(result) == {"Other files in the archive were not read": 2}


def test_a_file_gives_the_same_sessions_packed_or_not(store, tmp_path):
    text = json.dumps([{"messages": said("a")}, {"messages": said("b")}])
    forms = {"c.json.gz": gzip.compress(text.encode()), "d.zip": zipped({"c.json": text})}
    for name, data in {**forms, "c.json": text.encode()}.items():
        (tmp_path / name).write_bytes(data)
        store.import_from(tmp_path / name)
        assert contents(store) == {"c-1": said("a"), "c-2": said("b")}


LINES = "".join(json.dumps(chatgpt(str(n))) + "\n" for n in range(5))
REFUSED = {
    "zip past the limit": (zipped({"conversations.json": LINES + " " * 2**20}), "more than 1 MiB"),
    "gzip past the limit": (gzip.compress(LINES.encode() + b" " * 2**20), "more than 1 MiB"),
    "half a zip": (zipped({"conversations.json": LINES})[:100], "cut short"),
    "a wrong checksum": (gzip.compress(LINES.encode())[:-8] + bytes(8), "damaged"),
    "archives in an archive": (zipped({"a.zip": ""}), "neither conversations.json nor"),
}


@pytest.mark.parametrize(("data", "cause"), REFUSED.values(), ids=REFUSED)
def test_nothing_is_imported_from_a_bad_archive(store, monkeypatch, data, cause):
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 2**20)
    with pytest.raises(FormatError, match=cause):
        store.import_from(io.BytesIO(data))
    assert store.sessions() == []


def test_an_archive_in_a_pipe_asks_for_its_path(store):
    reading, writing = os.pipe()
    os.write(writing, gzip.compress(b"[]"))
    os.close(writing)
    with open(reading, "rb") as pipe, pytest.raises(FormatError, match="Give its path"):
        store.import_from(pipe)


def test_an_export_is_not_held_in_memory(store, mebibyte):
    chats = [chatgpt(str(n), n=node("q", "user", "x" * (mebibyte // 4))) for n in range(80)]
    file = io.BytesIO(zipped({"conversations.json": chats}))
    tracemalloc.start()
    try:
        assert store.import_from(file).items == 160
        assert tracemalloc.get_traced_memory()[1] < 12 * mebibyte
    finally:
        tracemalloc.stop()


def test_exports_that_were_joined_are_not_stored_as_items(store):
    joined = "\n".join(json.dumps([chatgpt(name)]) for name in "gh")
    with pytest.raises(FormatError, match="line 1: it is a list of conversations"):
        store.import_from(io.BytesIO(joined.encode()))
    assert contents(store) == {}
