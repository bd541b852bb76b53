"""`Store(mask=...)` and the policy's masks change each text before it is stored."""

import io
import json
from threading import get_ident

import pytest

from support import said
from turnlog import ConflictError, mask_cards

CARD = "4111111111111111"
WRITES = {
    "add": lambda store, chat: chat.add_items(said(CARD), reason=CARD),
    "edit": lambda store, chat: chat.edit(said(CARD), start=0, stop=1),
    "compact": lambda store, chat: chat.compact(said(CARD)),
    "set_items": lambda store, chat: chat.set_items(said("hello", CARD)),
    "replace_suffix": lambda store, chat: chat.replace_suffix(said("hello"), said(CARD)),
    "describe": lambda store, chat: chat.describe(metadata={"a": [{"b": CARD}]}),
    "update": lambda store, chat: chat.describe(update={"title": CARD}),
    "redact": lambda store, chat: chat.redact("hello", replacement=CARD),
    "redact_item": lambda store, chat: chat.redact_item(0, replacement=CARD),
    "redact all": lambda store, chat: store.redact("hello", replacement=CARD),
    "hold": lambda store, chat: store.hold("chat", reason=CARD),
    "erase": lambda store, chat: store.erase("chat", reason=CARD),
    "scrub": lambda store, chat: store.scrub(reason=CARD),
    "purpose": lambda store, chat: store.session("chat", purpose=CARD).sync.get_items(),
    "import": lambda store, chat: store.import_from(
        io.BytesIO(json.dumps({"session_id": "new", "items": said(CARD)}).encode())
    ),
}


@pytest.fixture
def store(sqlite_place):
    store = sqlite_place.open(mask=mask_cards)
    store.session("chat").sync.add_items(said("hello"))
    return store


@pytest.mark.parametrize("write", WRITES)
def test_no_write_stores_the_text(store, session, write):
    WRITES[write](store, session.sync)
    assert list(store.search(CARD, everywhere=True)) == []
    assert list(store.search("[card]", everywhere=True))


@pytest.mark.parametrize("has_written", [False, True], ids=["first write", "next write"])
@pytest.mark.parametrize("write", WRITES)
def test_no_write_stores_what_another_process_has_had_masked(
    sqlite_place, store, write, has_written
):
    other = sqlite_place.open()
    if has_written:
        other.session("elsewhere").sync.add_items(said("a"))
    store.set_policy(masks=["cards"])
    WRITES[write](other, other.session("chat").sync)
    assert list(store.search(CARD, everywhere=True)) == []
    assert list(store.search("[card]", everywhere=True))


@pytest.mark.parametrize("write", WRITES)
def test_nothing_is_stored_if_the_mask_raises(sqlite_place, store, write):
    def failing(text):
        if CARD in text:
            raise RuntimeError("The scanner is down.")
        return text

    before, strict = sqlite_place.dump(), sqlite_place.open(mask=failing)
    with pytest.raises(RuntimeError, match="scanner"):
        WRITES[write](strict, strict.session("chat").sync)
    assert sqlite_place.dump() == before


def test_ids_subjects_structure_and_encrypted_fields_stay(sqlite_place):
    session = sqlite_place.open(mask=str.upper).session("id", subject="who", actor="bot").sync
    call = {"type": "function_call", "call_id": "c", "name": "pay", "arguments": '{"to": "jo"}'}
    thought = {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "opaque"}
    session.add_items([*said("hello"), call, thought])
    message, stored_call, stored_thought = session.get_items()
    assert ([message], stored_thought) == (said("HELLO"), thought)
    assert stored_call | {"arguments": call["arguments"]} == call
    assert list(json.loads(stored_call["arguments"]).values()) == ["JO"]
    info = session.info()
    assert (info.session_id, info.subject, session.events()[0].actor) == ("id", "who", "bot")


def test_a_caller_goes_on_with_its_unmasked_items(store, session):
    chat = session.sync
    for _ in range(2):
        store.session("chat").sync.add_items(said(CARD), operation_id="once")
    chat.set_items(said("hello", CARD))
    assert (chat.version(), chat.count()) == (2, 2)
    with pytest.raises(ConflictError):
        chat.replace_suffix(said("other"), said("b"))
    store.session("chat").sync.replace_suffix(said(CARD), said(f"new {CARD}"))
    assert chat.get_items() == said("hello", "new [card]")


REPEATS = {
    "JSON": lambda chat: chat.add_items(said('{"name": "Ann"}')),
    "escapes": lambda chat: chat.add_items(said(repr(["a\nAnn"]))),
    "set_items": lambda chat: (
        chat.add_items(said("Ann")),
        chat.set_items([*chat.get_items(), *said("more")]),
    ),
    "compact": lambda chat: (chat.add_items(said("Ann")), chat.compact(chat.get_items()[-1:])),
    "fork": lambda chat: (chat.add_items(said("Ann")), chat.fork("copy")),
    "describe": lambda chat: (
        chat.describe(metadata={"name": "Ann"}),
        chat.describe(metadata=chat.info().metadata | {"more": 1}),
        chat.describe(update={"yet more": 2}),
    ),
}


@pytest.mark.parametrize("write", REPEATS)
def test_a_text_is_masked_once(sqlite_place, store, write):
    masking = sqlite_place.open(mask=lambda text: text.replace("Ann", "Ann?"))
    REPEATS[write](masking.session("chat").sync)
    assert list(store.search("Ann?", everywhere=True))
    assert list(store.search("Ann??", everywhere=True)) == []


async def test_a_mask_runs_off_the_event_loop(sqlite_place):
    threads = set()
    chat = sqlite_place.open(mask=lambda text: threads.add(get_ident()) or text).session("chat")
    await chat.add_items(said("a", "b"), reason="why")
    await chat.set_items(said("a", "c"))
    await chat.replace_suffix(said("c"), said("d"))
    await chat.edit(said("e"), start=0, stop=1)
    await chat.compact(said("f"))
    await chat.describe(metadata={"title": "g"})
    await chat.redact("f", replacement="h", reason="why")
    assert threads
    assert get_ident() not in threads


@pytest.mark.parametrize("mask", ["cards", lambda text: None])
def test_a_mask_must_give_text(sqlite_place, mask):
    with pytest.raises(TypeError, match="mask must"):
        sqlite_place.open(mask=mask).session("chat").sync.add_items(said("a"))
