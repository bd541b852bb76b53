import pytest

from support import said
from support.continuing import continuing
from support.importing import call, contents, output, warned
from turnlog import FormatError, mask_cards


@pytest.fixture
def store(sqlite_place):
    return sqlite_place.open()


def asks(*ids, content=None):
    function = {"name": "track", "arguments": "{}"}
    calls = [{"id": each, "type": "function", "function": function} for each in ids]
    return {"role": "assistant", "content": content, "tool_calls": calls}


def answers(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "name": "track", "content": content}


def text(value, kind="text"):
    return {"type": kind, "text": value}


def source(media_type):
    return {"type": "base64", "media_type": media_type, "data": "AAAA"}


PNG = "data:image/png;base64,AAAA"
IMAGE = {"type": "input_image", "image_url": PNG, "detail": "auto"}
PDF = {"type": "input_file", "file_data": "data:application/pdf;base64,AAAA", "filename": "a.pdf"}
PARCEL = [
    *said("Be brief.", role="system"),
    {"role": "user", "content": [text("Where?", "input_text"), IMAGE, PDF]},
    *said("Looking.", role="assistant"),
    call("c1", arguments='{"n": 7}'),
    output("c1", "Leeds"),
]
USE = {"type": "tool_use", "id": "c1", "name": "track", "input": {"n": 7}}
CHAT_CALL = {"id": "c1", "type": "function", "function": {"name": "track", "arguments": '{"n": 7}'}}
CHAT = [
    {"role": "system", "content": [text("Be brief.")]},
    {
        "role": "user",
        "content": [
            text("Where?"),
            {"type": "image_url", "image_url": {"url": PNG}},
            {"type": "file", "file": {"file_data": PDF["file_data"], "filename": "a.pdf"}},
        ],
    },
    {"role": "assistant", "content": "Looking.", "refusal": None, "tool_calls": [CHAT_CALL]},
    answers("c1", "Leeds"),
]
ANTHROPIC = [
    {
        "role": "user",
        "content": [
            text("Where?"),
            {"type": "image", "source": source("image/png")},
            {"type": "document", "title": "a", "source": source("application/pdf")},
        ],
    },
    {"type": "message", "role": "assistant", "content": [text("Looking."), USE]},
    {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": "c1", "content": [text("Leeds")]}],
    },
]
LANGCHAIN = {
    "System": {"content": "Be brief."},
    "Human": {
        "content": [
            text("Where?"),
            {"type": "image", "base64": "AAAA", "mime_type": "image/png"},
            {"type": "file", "data": "AAAA", "mime_type": "application/pdf", "filename": "a.pdf"},
        ]
    },
    "AI": {
        "content": [text("Looking."), USE],
        "tool_calls": [{"name": "track", "args": {"n": 7}, "id": "c1", "type": "tool_call"}],
        "additional_kwargs": {"tool_calls": [CHAT_CALL]},
    },
    "Tool": {"content": "Leeds", "tool_call_id": "c1", "status": "success"},
}
FORMS = {
    "chat completions": {"messages": CHAT},
    "anthropic": {"system": [text("Be brief.")], "messages": ANTHROPIC},
    "langchain to_dict": {
        "messages": [{"type": k.lower(), "data": v} for k, v in LANGCHAIN.items()]
    },
    "langchain model_dump": {"messages": [{"type": k.lower(), **v} for k, v in LANGCHAIN.items()]},
    "langchain dumpd": {
        "messages": [
            {"lc": 1, "type": "constructor", "id": ["langchain", f"{k}Message"], "kwargs": v}
            for k, v in LANGCHAIN.items()
        ]
    },
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
async def test_each_form_becomes_the_same_items_and_the_runner_goes_on(store, load, form):
    assert load(form, session_id="s", convert=True).warnings == ()
    assert contents(store) == {"s": PARCEL}
    async with continuing() as go_on:
        assert (await go_on(store.session("s")))[0] == PARCEL
    assert load(form, session_id="s", convert=True).items == 0


NEW = "call_imported_2"
AWKWARD = {
    "an id used twice": (
        [asks("a"), answers("a", "1"), asks("a"), answers("a", "2")],
        [call("a"), output("a", "1"), call(NEW), output(NEW, "2")],
        "got a new id",
    ),
    "an id too long": (
        [asks("a", "b" * 41), answers("b" * 41, "2"), answers("a", {"n": 1})],
        [call("a"), call(NEW), output(NEW, "2"), output("a", '{"n": 1}')],
        "got a new id",
    ),
    "no output": ([asks("a", "b"), answers("a", "")], [call("a"), output("a", "")], "no output"),
    "no call": (
        [answers("a", "1")],
        [call("call_imported_1"), output("call_imported_1", "1")],
        "no call",
    ),
    "a late output": (
        [asks("a"), *said("Well?"), answers("a", "1")],
        [*said("Well?"), call(NEW), output(NEW, "1")],
        "came late",
    ),
    "an old function call, with a dot in its name": (
        [
            {"role": "assistant", "function_call": {"name": "a.b", "arguments": ""}},
            {"role": "function", "name": "a.b", "content": "1"},
        ],
        [call("call_imported_1", "a_b"), output("call_imported_1", "1")],
        "respelled",
    ),
}


@pytest.mark.parametrize(("given", "sent", "warning"), AWKWARD.values(), ids=AWKWARD)
async def test_calls_and_outputs_reach_the_model_in_pairs(store, load, given, sent, warning):
    [notice] = load(given, session_id="s", convert=True).warnings
    assert (warning in notice.what, notice.count) == (True, 1)
    async with continuing() as go_on:
        assert (await go_on(store.session("s")))[0] == sent


def test_what_cannot_be_carried_over_is_counted_and_named(store, load):
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "x"}
    audio = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}
    link = {"type": "document", "source": {"type": "url", "url": "https://example.com/a.pdf"}}
    given = [
        {"role": "user", "name": "Ann", "content": [audio, link]},
        {"role": "assistant", "content": [thinking, thinking, text("Yes.")]},
        {"role": "assistant", "content": None},
        {"role": "user", "content": [text("")]},
    ]
    result = load(given, session_id="s", convert=True)
    assert warned(result) == {
        "Left out: the field `name`": 1,
        "Left out: content of type `input_audio`": 1,
        "Left out: content of type `document`": 1,
        "Left out: content of type `thinking`": 2,
        "Left out: empty messages": 2,
    }
    assert str(result.warnings[3]).endswith("(2 in all, first at entry 2 of session 's')")
    marks = "[not imported: input_audio]\n[not imported: document https://example.com/a.pdf]"
    assert contents(store)["s"] == [*said(marks), *said("Yes.", role="assistant")]


@pytest.mark.parametrize("convert", [False, True])
def test_responses_items_stay_as_they_are_and_unknown_ones_get_a_warning(store, load, convert):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": []}
    given = [*PARCEL, reasoning, {"type": "sticker"}, {"role": "Ann Lee", "content": "Hi"}]
    notices = load(given, session_id="s", convert=convert).warnings
    assert [(each.what.partition(" were")[0], each.place) for each in notices] == [
        ("Unknown items with type `sticker`", "entry 7"),
        ("Unknown items with role (unnamed)", "entry 8"),
    ]
    assert contents(store) == {"s": given}


def test_the_advice_to_convert_is_logged_with_no_id_and_can_be_followed(store, load, caplog):
    [notice] = load(CHAT, session_id="ann@example.com").warnings
    assert ("--convert" in notice.what, notice.count) == (True, 4)
    assert caplog.messages == [f"Import: {notice.what} (4 in all)."]
    assert contents(store) == {"ann@example.com": CHAT}
    for given, added in [(CHAT, 5), (CHAT, 0), ([*CHAT, asks("c2", content="More.")], 2)]:
        assert load(given, session_id="ann@example.com", convert=True).items == added
    session = store.session("ann@example.com").sync
    assert session.get_items() == [*PARCEL, *said("More.", role="assistant"), call("c2")]
    assert session.get_items(at=1) == CHAT
    assert store.verify()


@pytest.mark.parametrize("act", [lambda s: s.redact("Leeds"), lambda s: s.pop_item()])
def test_converting_later_brings_back_nothing_that_was_redacted_or_removed(store, load, act):
    load(CHAT, session_id="s")
    act(store.session("s").sync)
    with pytest.raises(FormatError, match="other items were imported"):
        load(CHAT, session_id="s", convert=True)
    assert "Leeds" not in str(contents(store))


def test_a_source_that_has_grown_adds_only_its_new_rows(store, load):
    given, expected, _ = AWKWARD["an id used twice"]
    for count in range(1, 5):
        assert load(given[:count], session_id="s", convert=True).items == 1
    assert contents(store) == {"s": expected}


def test_a_mask_reaches_converted_items(sqlite_place, tmp_path):
    (tmp_path / "a.json").write_text('{"system": "Card 4111 1111 1111 1111", "messages": []}')
    store = sqlite_place.open(mask=mask_cards)
    store.import_from(tmp_path / "a.json", convert=True)
    assert contents(store) == {"a-1": said("Card [card]", role="system")}


def test_the_kinds_of_warning_are_limited(load):
    result = load([{"type": f"kind{n}"} for n in range(300)], session_id="s")
    assert (len(result.warnings), sum(warned(result).values())) == (101, 300)


SPOKEN = {"id": "audio_1", "data": "AAAA", "transcript": "In Leeds."}


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"content": None, "audio": SPOKEN}, "In Leeds."),
        ({"audio": SPOKEN}, "In Leeds."),
        ({"content": "In Leeds.", "audio": SPOKEN}, "In Leeds."),
        ({"content": "Listen.", "audio": SPOKEN}, "Listen.\nIn Leeds."),
        ({"content": None, "audio": {"id": "audio_1"}}, "[not imported: audio]"),
        ({"content": [{"type": "output_audio", "transcript": "In Leeds."}]}, "In Leeds."),
    ],
)
def test_a_spoken_answer_keeps_its_transcript(store, load, fields, text):
    result = load([{"role": "assistant", **fields}], session_id="chat", convert=True)
    assert store.session("chat").sync.get_items() == said(text, role="assistant")
    [warning] = result.warnings
    assert "audio" in warning.what
