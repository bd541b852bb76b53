"""The SDK holds the unmasked items of a turn, and the store the masked ones."""

from threading import get_ident

import agents
import pytest
from agents import ModelRetrySettings, ModelSettings, RunState, retry_policies

from support import said
from support.mock_openai import ToolCall, sent
from support.runs import CARD, all_stored, run, script, support
from turnlog import (
    Compactor,
    ConflictError,
    InvalidItemError,
    OpenAICompactor,
    Runner,
    SubjectError,
    mask_cards,
)

either_runner = pytest.mark.parametrize("runner", [agents.Runner, Runner], ids=["sdk", "ours"])


@pytest.fixture
def store(sqlite_place):
    return sqlite_place.open(mask=mask_cards)


async def test_the_model_sees_the_turn_unmasked_and_the_record_says_so(
    api, either_model, streamed, session
):
    agent = support(either_model, instructions=f"Never say {CARD}.")
    script(api, ToolCall("track", {"order": CARD}), f"I saw {CARD}.")
    await run(agent, f"My card is {CARD}", session=session, streamed=streamed)
    await run(support(either_model), "Thanks", session=session, streamed=streamed)
    assert [CARD in str(sent(body)) for body in api.model_requests] == [True, True, False]
    assert [call.masked for call in await session.model_calls()] == [True, True, False]
    assert CARD not in await all_stored(session)
    assert (await session.get_items())[0] == said("My card is [card]")[0]


@either_runner
async def test_a_retry_stores_the_input_once(api, model, streamed, session, runner):
    retry = ModelRetrySettings(
        max_retries=1, policy=retry_policies.http_status([500]), backoff={"initial_delay": 0}
    )
    script(api, 500, "Done.")
    agent = support(model, model_settings=ModelSettings(retry=retry))
    await run(agent, CARD, session=session, streamed=streamed, runner=runner)
    assert len(api.model_requests) == 2
    assert [item["role"] for item in await session.get_items()] == ["user", "assistant"]
    assert CARD not in await all_stored(session)


@either_runner
async def test_an_approval_is_resumed_with_a_card_in_the_input(
    api, either_model, streamed, store, session, runner
):
    refunds = []
    agent = support(either_model, refunds)
    script(api, ToolCall("refund", {"order": "A1"}, "call_r"), "Done.")
    paused = await run(agent, f"Refund {CARD}", session=session, streamed=streamed, runner=runner)
    elsewhere = store.session("chat")
    if runner is Runner:
        await Runner.resume(agent, session=elsewhere, approve=["call_r"])
    else:
        state = await RunState.from_json(agent, paused.to_state().to_json())
        state.approve(state.get_interruptions()[0])
        await run(agent, state, session=elsewhere, streamed=streamed, runner=runner)
    assert (refunds, await session.count()) == (["A1"], 4)
    assert CARD not in await all_stored(session)


async def test_a_run_raises_if_the_mask_changes_a_call_that_needs_approval(
    api, model, streamed, store, session
):
    refunds, agent = [], support(model, [])
    script(api, ToolCall("refund", {"order": CARD}, "call_r"))
    with pytest.raises(InvalidItemError, match="mask changes the arguments"):
        await run(support(model, refunds), "Refund it", session=session, streamed=streamed)
    assert [each.outcome for each in await session.runs()] == ["failed"]
    assert await session.pending() == []
    with pytest.raises(ConflictError):
        await Runner.resume(support(model, refunds), session=session, approve=["call_r"])
    assert (refunds, CARD in await all_stored(session)) == ([], False)
    assert (await run(agent, "Never mind", session=session)).final_output


@either_runner
async def test_a_run_masks_each_text_once_and_off_the_loop(
    api, model, streamed, sqlite_place, runner
):
    def mask(text):
        threads.add(get_ident())
        return text.replace("Ann", "Ann?")

    threads, session = set(), sqlite_place.open(mask=mask).session("chat")
    script(api, ToolCall("track", {"order": "Ann"}), "Hello, Ann.")
    for _ in range(3):
        await run(support(model), "I am Ann", session=session, streamed=streamed, runner=runner)
    assert "Ann?" in (stored := await all_stored(session))
    assert "Ann??" not in stored
    assert get_ident() not in threads


@either_runner
@pytest.mark.parametrize("native", [False, True])
async def test_compaction_still_happens(api, model, client, store, runner, native):
    async def summarize(items):
        return said(f"They gave {CARD}", role="system")

    options = {"trigger": 4}
    compactor = (
        OpenAICompactor(client=client, model="gpt-4.1", **options)
        if native
        else Compactor(summarize, **options)
    )
    session = store.session("chat", compactor=compactor)
    for _ in range(4):
        await run(support(model), CARD, session=session, runner=runner)
    assert "compact" in [event.kind for event in await session.events()]
    assert CARD not in await all_stored(session)


@pytest.mark.parametrize("answers_before", [0, 1])
async def test_a_policy_that_is_set_during_a_run_masks_the_rest_of_it(
    api, model, sqlite_place, store, answers_before
):
    answers = [ToolCall("track", {"order": CARD if not answers_before else "A1"}), f"I saw {CARD}."]

    def respond(body):
        if len(answers) == 2 - answers_before:
            store.set_policy(masks=["cards"])
        return answers.pop(0)

    api.respond, session = respond, sqlite_place.open().session("chat")
    await run(support(model), "Where is it?", session=session)
    assert CARD not in await all_stored(session)
    last = (await session.entries())[-1]
    assert "I saw [card]." in str(last.item)
    assert len(await session.model_calls(item=last.id)) == 1


@either_runner
async def test_new_processes_pause_and_resume_under_the_policys_masks(
    api, model, sqlite_place, store, runner
):
    store.set_policy(masks=["cards"])
    refunds, session, elsewhere = [], *(sqlite_place.open().session("chat") for _ in range(2))
    agent = support(model, refunds)
    script(api, ToolCall("refund", {"order": "A1"}, "call_r"), "Done.")
    paused = await run(agent, f"Refund {CARD}", session=session, runner=runner)
    state = await RunState.from_json(agent, paused.to_state().to_json())
    state.approve(state.get_interruptions()[0])
    await run(agent, state, session=elsewhere, runner=runner)
    assert (refunds, await session.count()) == (["A1"], 4)
    assert CARD not in await all_stored(session)


@either_runner
async def test_no_model_is_called_without_a_required_subject(api, model, store, session, runner):
    store.set_policy(require_subject=True)
    with pytest.raises(SubjectError, match="subject="):
        await run(support(model), "Hello", session=session, runner=runner)
    assert (api.model_requests, store.sessions()) == ([], [])
