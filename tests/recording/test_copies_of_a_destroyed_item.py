"""`redact_item` reaches an item however a request has repeated it, and takes little else."""

import io
import json
import zipfile

import pytest

import turnlog
from support import said
from support.clients import as_json
from support.runs import CARD, all_stored

RULES = "".join(f"Rule {n}: answer the customer politely and briefly.\n" for n in range(14))


def record(session, body, output="Fine."):
    with session.record() as run, run.call(body) as call:
        call.answer(output=output)


def in_blocks(*blocks, role="user"):
    return {"role": role, "content": list(blocks)}


async def requests(session):
    return [call.request for call in await session.model_calls()]


@pytest.mark.parametrize("role", ["user", "system"])
@pytest.mark.parametrize("rules", [RULES, "Be brief.\n"], ids=["in pieces", "whole"])
async def test_an_item_is_cut_out_of_a_template(chat, role, rules):
    for text in ("Hello,\nwhere is my parcel?", "Hello,\nmy PIN is Quokka, thanks"):
        await chat.add_items(said(text))
        record(chat, {"messages": said(f"{rules}They wrote:\n{text}\n\nAnswer now.", role=role)})
    await chat.redact_item(1)
    first, second = map(as_json, await requests(chat))
    assert ("my parcel" in first, "Answer now." in second) == (True, True)
    assert "Quokka" not in await all_stored(chat)


async def test_an_item_that_was_sent_in_pieces_before_it_was_added(chat):
    for text in (f"{RULES}Name: Bob\n", doomed := f"{RULES}Name: Zoe Quokka\n", "A title?"):
        record(chat, {"messages": said(text)})
    await chat.add_items(said(doomed))
    await chat.redact_item(0)
    assert "Quokka" not in await all_stored(chat)


async def test_a_text_that_spans_three_pieces(local, chat):
    lines = ["12 Mill Lane\n", "Headingley\n", "Leeds LS6 3AB\n", "Bye\n"]
    for count in range(1, 5):
        record(chat, {"input": RULES + "".join(lines[:count])})
    address = "".join(lines[:3]).strip()
    assert list(local.search(address))
    await chat.redact(address)
    last = (await requests(chat))[-1]["input"]
    assert last.replace("[redacted]", "") == f"{RULES}\nBye\n"


async def test_a_short_item_takes_no_setting_and_nothing_from_other_turns(chat):
    earlier = {"messages": said("The risk is high."), "reasoning_effort": "high"}
    await chat.add_items(said("The risk is high."))
    record(chat, earlier)
    await chat.add_items(said("high"))
    record(chat, earlier | {"messages": said("high")})
    await chat.redact_item(1)
    assert await requests(chat) == [earlier, earlier | {"messages": said("[redacted]")}]


async def test_a_photo_with_the_same_words_stays(chat):
    for letter in "AB":
        image = {"type": "input_image", "image_url": f"data:image/png;base64,{letter * 200}"}
        await chat.add_items([in_blocks({"type": "input_text", "text": "What is this?"}, image)])
        source = {"type": "base64", "media_type": "image/png", "data": letter * 200}
        blocks = [{"type": "text", "text": "What is this?"}, {"type": "image", "source": source}]
        record(chat, {"messages": [in_blocks(*blocks)]})
        record(chat, {"messages": said("A title?")})
    await chat.redact_item(1)
    assert [letter * 200 in await all_stored(chat) for letter in "AB"] == [True, False]


async def test_the_id_of_an_answer_reaches_the_requests_that_repeat_it(local, chat):
    record(chat, {"messages": said("Who?")}, "Quokka.")
    repeated = in_blocks({"type": "text", "text": "Quokka."}, role="assistant")
    record(chat, {"messages": [*said("Who?"), repeated, *said("Why?")]})
    await chat.redact_item(next(e.id for e in local.search("Quokka") if e.where == "reply"))
    assert ("Quokka" in await all_stored(chat), "Why?" in await all_stored(chat)) == (False, True)


async def test_a_text_that_is_redacted_before_a_blocks_first_call_stays_out(sqlite_place, chat):
    await chat.add_items(said("I am Zoe Quokka"))
    with chat.record() as run:
        history = chat.sync.get_items()
        sqlite_place.open().session("chat").sync.redact("Quokka")
        with run.call(messages=history) as call:
            call.answer(output="Hello, Quokka")
    assert "Quokka" not in await all_stored(chat)


@pytest.mark.parametrize("how", ["nothing", "mask", "redaction"])
async def test_an_answer_that_a_history_has_in_chunks_is_one_text(sqlite_place, how):
    store = sqlite_place.open(mask=turnlog.mask_cards if how == "mask" else None)
    chunks = f"The card is {CARD[:7]}", CARD[7:12], f"{CARD[12:]}.", ""
    history = [{"role": "model", "parts": [{"text": each}]} for each in chunks]
    record(chat := store.session("chat"), body := {"contents": history})
    assert bool(list(store.search(CARD))) == (how != "mask")
    if how == "redaction":
        await chat.redact(CARD)
    [request] = await requests(chat)
    text = "".join(each["parts"][0]["text"] for each in request["contents"])
    assert (request == body, CARD[:4] in text, len(request["contents"])) == (
        *[how == "nothing"] * 2,
        4,
    )


ERROR = "Quokka is down"
RESULTS = {
    "chat": {"role": "tool", "tool_call_id": "t1", "content": ERROR},
    "anthropic": in_blocks({"type": "tool_result", "tool_use_id": "t1", "content": ERROR}),
    "bedrock": in_blocks({"toolResult": {"toolUseId": "t1", "content": [{"text": ERROR}]}}),
    "gemini": {
        "role": "user",
        "parts": [{"functionResponse": {"name": "track", "response": {"error": ERROR}}}],
    },
}


@pytest.mark.parametrize("api", RESULTS)
def test_an_access_export_has_no_error_of_a_tool(local, chat, api):
    with chat.record() as run:
        with pytest.raises(OSError, match=ERROR), run.tool("track", {}, call_id="t1"):
            raise OSError(ERROR)
        with run.call({"contents" if api == "gemini" else "messages": [RESULTS[api]]}) as call:
            call.answer({"generation": "Try later."})
    local.export_subject("ann", archive := io.BytesIO())
    text = zipfile.ZipFile(archive).read("data.json").decode()
    assert ("Quokka" in text, "Try later." in text) == (False, True)


@pytest.mark.parametrize("role", ["user", "system"])
@pytest.mark.parametrize("quote", [lambda text: text.replace("\n", "\n> "), repr])
async def test_a_quotation_with_other_line_breaks_is_cut_to_its_end(chat, role, quote):
    await chat.add_items(said(doomed := "Dear team, please help me with my parcel.\nI am Quokka."))
    for text in ("Dear team, hello", "Dear team, bye", doomed):
        record(chat, {"messages": said(f"{RULES}They wrote: {quote(text)}", role=role)})
    await chat.redact_item(0)
    assert "Quokka" not in await all_stored(chat)


async def test_a_chunk_that_the_list_has_as_an_item(chat):
    def history(*texts):
        return [{"role": "model", "parts": [{"text": each}]} for each in texts]

    await chat.add_items(sent := history("Her PIN is 12", "3456", "78, yes."))
    record(chat, {"contents": sent})
    await chat.redact_item(1)
    assert await requests(chat) == [
        {"contents": history("Her PIN is 12", "[redacted]", "78, yes.")}
    ]


async def test_a_message_with_no_role_stays_one_when_its_first_piece_goes(chat):
    for text in ("a\n", "a\nb\n", "a\nb\nc\n"):
        record(chat, {"contents": [{"parts": [{"text": RULES + text}]}]})
    for call in (await chat.model_calls())[:2]:
        await chat.redact_item(-call.id)
    assert [len(each["contents"]) for each in await requests(chat)] == [1] * 3


@pytest.mark.parametrize("before", ['A 5" disk: {"name": ', 'ame": ', 'say"hi!" and '])
async def test_a_stray_quote_hides_no_escaped_text(chat, before):
    for name in ("Zoé Smith", "Zoé Quokka"):
        await chat.add_items(said(text := before + json.dumps(name)))
        record(chat, {"input": RULES + text})
    await chat.redact("Zoé Quokka")
    assert "Quokka" not in await all_stored(chat)


async def test_a_short_item_is_cut_from_a_prompt_in_a_script_without_spaces(chat):
    await chat.add_items(said("我叫张伟"))
    record(chat, {"input": "用户说我叫张伟请回答"})
    await chat.redact_item(0)
    assert await requests(chat) == [{"input": "用户说[redacted]请回答"}]
