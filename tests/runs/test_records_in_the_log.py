import io
import json
import re
from base64 import b64decode
from contextlib import suppress
from datetime import timedelta

import pytest
from agents import GuardrailFunctionOutput, RunConfig, function_tool, input_guardrail
from agents.exceptions import InputGuardrailTripwireTriggered
from agents.extensions import ToolOutputTrimmer
from click.testing import CliRunner
from openai import InternalServerError

from support import said
from support.mock_openai import ToolCall
from support.runs import CARD, all_stored, run, script, support
from turnlog import ErasedError, HoldError, TamperError, verify_bundle, verify_log
from turnlog.cli.main import main
from turnlog.format import times


@input_guardrail(run_in_parallel=False)
def no_threats(context, agent, text):
    return GuardrailFunctionOutput(None, tripwire_triggered="or else" in str(text[-1:]))


async def busy_day(api, model, session):
    """The card is in every place that a record has."""
    inner = support(model, name="Billing").as_tool("billing", "")
    agent = support(model, instructions=f"The customer's card is {CARD}.")
    agent.tools.append(inner)
    script(api, ToolCall("billing", {"input": f"Check {CARD}"}), f"{CARD} is valid", "Fine.", 500)
    await run(agent, f"My card is {CARD}", session=session)
    with pytest.raises(InternalServerError):
        await run(agent, "Again", session=session)
    with pytest.raises(InputGuardrailTripwireTriggered):
        await run(agent.clone(input_guardrails=[no_threats]), f"{CARD} or else", session=session)
    script(api, ToolCall("refund", {"order": CARD}))
    await run(agent, "Refund it", session=session)


async def test_records_are_encrypted_sealed_and_in_evidence(api, model, place, store, session):
    await busy_day(api, model, session)
    assert not re.search(f"{CARD}|Support|gpt-4".encode(), place.stored_bytes())
    checkpoint, bundle = store.seal(), io.BytesIO()
    assert store.verify(checkpoint=checkpoint)
    assert verify_log(place.url, checkpoint=checkpoint, verifier_key=store.verifier_key)
    store.export_evidence("chat", bundle)
    assert verify_bundle(io.BytesIO(bundle.getvalue()), verifier_key=store.verifier_key)
    texts = re.findall(rb'"([A-Za-z0-9+/=]{40,})"', bundle.getvalue())
    readable = bundle.getvalue() + b"".join(b64decode(each + b"==") for each in texts)
    assert b"The customer's card is" in readable
    before = await session.runs(), await session.model_calls(), await session.pending()
    store.rebuild()
    assert (await session.runs(), await session.model_calls(), await session.pending()) == before


async def test_search_and_redaction_reach_every_record(api, model, store, session):
    await busy_day(api, model, session)
    places = {match.where for match in store.search(CARD)}
    assert places == {"item", "setup", "call", "reply", "step", "end", "pause"}
    assert not any(call.redacted for call in await session.model_calls())
    await session.redact(CARD)
    assert (list(store.search(CARD)), CARD in await all_stored(session)) == ([], False)
    assert all(call.redacted for call in await session.model_calls())
    assert [each.outcome for each in await session.runs()] == [
        *("completed", "failed", "guardrail", "paused")
    ]
    await run(support(model), "Hello", session=session)
    assert not (await session.model_calls())[-1].redacted
    assert store.verify()


async def test_whatever_search_finds_can_be_destroyed_by_its_id(api, model, sqlite_place):
    store = sqlite_place.open()
    await busy_day(api, model, chat := store.session("chat"))
    for match in list(store.search(CARD)):
        await chat.redact_item(match.id)
    assert CARD not in await all_stored(chat)
    assert len(await chat.model_calls()) == len(api.model_requests)
    with pytest.raises(ValueError, match="no event 999"):
        await chat.redact_item(-999)


async def test_search_looks_in_reasons_and_metadata_when_asked(store, session):
    await session.add_items(said("Hello"), reason=f"about {CARD}")
    await session.describe(metadata={"title": CARD})
    assert list(store.search(CARD)) == []
    found = [(m.where, m.version, m.text) for m in store.search(CARD, everywhere=True)]
    assert found == [("add", 1, f"about {CARD}"), ("describe", 2, CARD)]


def shorten(data):
    data.model_data.input = [
        {**item, "content": item["content"][:30] + "…"} if item.get("role") == "user" else item
        for item in data.model_data.input
    ]
    return data.model_data


SECRET = 'Zoë said "Quokka"\nand then ' + "went on and on " * 5
COPIES = {  # the first input, the model's answers, the configuration, and the item that goes
    "answer": ("Hi", [SECRET], {}, 1),
    "arguments": ("Hi", [ToolCall("refund", {"order": SECRET})], {}, 1),
    "trimmed output": (
        "Hi",
        [ToolCall("lookup", {})],
        {
            "call_model_input_filter": ToolOutputTrimmer(
                recent_turns=1, max_output_chars=60, preview_chars=20
            )
        },
        2,
    ),
    "shortened message": (SECRET, [], {"call_model_input_filter": shorten}, 0),
    "nested input": ("Hi", [ToolCall("billing", {"input": SECRET})], {}, 1),
    "nested answer": ("Hi", [ToolCall("billing", {"input": "Who?"}), SECRET], {}, 2),
    "handoff summary": (
        SECRET,
        [ToolCall("transfer_to_billing", {})],
        {"nest_handoff_history": True},
        0,
    ),
    "short text in a summary": (
        "Quokka",
        [ToolCall("transfer_to_billing", {})],
        {"nest_handoff_history": True},
        0,
    ),
    "paused tool output": (
        "Hi",
        [ToolCall("lookup", {}), ToolCall("refund", {"order": "A1"})],
        {},
        2,
    ),
    "error": (SECRET, ["Fine.", 500], {}, 0),
}


@pytest.mark.parametrize("scene", COPIES)
async def test_redacting_an_item_reaches_its_copies(api, model, chat, scene):
    first, answers, config, item = COPIES[scene]
    billing = support(model, name="Billing")
    agent = support(model, handoffs=[billing])
    agent.tools += [
        billing.as_tool("billing", ""),
        function_tool(lambda: SECRET * 9, name_override="lookup"),
    ]
    script(api, *answers)
    for text in (first, "And what about my umbrella?"):
        with suppress(InternalServerError):
            await run(agent, text, session=chat, run_config=RunConfig(**config))
    assert (await all_stored(chat)).count("Quokka") > 1
    await chat.redact_item(item)
    assert "Quokka" not in await all_stored(chat)
    last = (await chat.model_calls())[-1]
    assert (last.instructions, "And what about my umbrella?" in str(last.input)) == (
        "Help the customer.",
        True,
    )


async def test_redacting_an_item_spares_an_equal_answer(api, model, chat):
    script(api, "Yes, of course.", "Yes, of course.")
    for text in ("One?", "Two?"):
        await run(support(model), text, session=chat)
    await chat.redact_item(1)
    texts = [call.output[0]["content"][0]["text"] for call in await chat.model_calls()]
    assert texts == ["[redacted]", "Yes, of course."]


async def test_erasure_takes_the_records(api, model, store, session):
    await busy_day(api, model, session)
    [call, *_], uid = await session.model_calls(), (await session.info()).uid
    store.erase("chat")
    for read in (session.runs, session.model_calls, session.pending, call.replay):
        with pytest.raises(ErasedError):
            await read()
    assert [event.details for event in store.events(uid)] == [{}] * len(store.events(uid))
    assert store.verify()


async def test_records_change_no_list_and_restart_the_clocks(
    api, model, store, session, monkeypatch
):
    await session.add_items(said("Hello"))
    version, updated, now = await session.version(), (await session.info()).updated, times.now
    store.set_retention(timedelta(days=1))
    monkeypatch.setattr(times, "now", lambda: now() + 2 * 86_400_000_000)
    assert len(store.expire(timedelta(days=1), dry_run=True).erased) == 1
    await run(
        support(model),
        [],
        session=session,
        run_config=RunConfig(),
        max_turns=0,
        error_handlers={
            "max_turns": lambda data: {"final_output": "", "include_in_history": False}
        },
    )
    assert [event.kind for event in await session.events()] == ["add", "run", "end"]
    assert (await session.get_items(), (await session.info()).updated) == (said("Hello"), updated)
    assert store.expire(timedelta(days=1), dry_run=True).erased == []
    with pytest.raises(HoldError):
        store.erase("chat")
    await session.add_items(said("Still there?"), expected_version=version)


@pytest.mark.parametrize("kind", ["run", "call", "reply", "setup"])
@pytest.mark.parametrize(
    "change", ["DELETE FROM turnlog_events", "UPDATE turnlog_events SET kind = 'add'"]
)
async def test_a_hidden_record_is_never_read_past(api, model, sqlite_place, kind, change):
    store = sqlite_place.open(cache_bytes=0)
    for text in ("One?", "Two?"):
        await run(support(model), text, session=(chat := store.session("chat")))
    truth = await chat.runs(), await chat.model_calls()
    version = [event.version for event in await chat.events() if event.kind == kind][-1]
    sqlite_place.tamper(f"{change} WHERE version = {version}")
    for read, expected in zip((chat.runs, chat.model_calls), truth, strict=True):
        with suppress(TamperError):
            assert await read() == expected
    assert not store.verify()


async def test_the_commands_show_it_all(api, model, sqlite_place):
    chat = sqlite_place.open().session("chat", actor="customer-7")
    script(api, ToolCall("track", {"order": "A1\x1b[2J"}), "In Leeds.\x1b[2J")
    await run(support(model), "Where is A1?", session=chat)

    def command(*words):
        settings = {"TURNLOG_DB": sqlite_place.url, "TURNLOG_KEY": sqlite_place.key}
        result = CliRunner().invoke(main, words, env=settings, catch_exceptions=False, color=True)
        assert "\x1b[2J" not in result.output
        return re.sub(r"\x1b\[\d+m", "", result.stdout)

    assert re.search(
        r"(?s)run 1  completed.*by customer-7.*tool start  track", command("runs", "chat")
    )
    shown = command("calls", "chat")
    for text in (
        "Help the customer.",
        "Finds a parcel.",
        "Where is A1?",
        "In Leeds.",
        "240 tokens",
    ):
        assert shown.count(text) == 1
    call = json.loads(command("calls", "chat", "--item", "3", "--json").splitlines()[0])
    assert call["input"] == api.model_requests[1]["input"]
    recorded = json.loads(command("runs", "chat", "--json").splitlines()[0])
    assert (recorded["outcome"], recorded["usage"]["total_tokens"]) == ("completed", 240)
