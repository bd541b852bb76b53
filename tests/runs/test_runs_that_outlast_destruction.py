"""A run, or a state that the application kept, still has what was destroyed since it began."""

from contextlib import nullcontext
from datetime import timedelta

import agents
import pytest
from agents import (
    GuardrailFunctionOutput,
    RunContextWrapper,
    RunState,
    function_tool,
    output_guardrail,
)

from support import said
from support.mock_openai import ToolCall
from support.runs import CARD, all_stored, run, script, support
from turnlog import ConflictError, ErasedError, Runner, mask_cards

SECRET = "Mill Lane"
REFUND = ToolCall("refund", {"order": "A1"}, "call_r")
REDACT = {
    "text": lambda store: store.session("chat").sync.redact(SECRET),
    "item": lambda store: store.session("chat").sync.redact_item(0),
    "whole store": lambda store: store.redact(SECRET),
}
ERASE = {
    "expired": lambda store: store.expire(timedelta(0)),
    "erased": lambda store: store.erase("chat"),
    "reopened": lambda store: (store.erase("chat"), store.reopen("chat")),
}
either_runner = pytest.mark.parametrize("runner", [agents.Runner, Runner], ids=["sdk", "ours"])


@pytest.fixture
def place(sqlite_place):
    return sqlite_place


def tool_that(act, place, **options):
    """It acts as an officer would, from another store object."""

    @function_tool(**options)
    def wait() -> str:
        act(place.open())
        return f"The parcel is in {SECRET}."

    return wait


@either_runner
@pytest.mark.parametrize("how", REDACT)
async def test_a_run_goes_on_and_stores_none_of_the_text(
    api, model, place, store, session, streamed, runner, how
):
    await session.add_items(said(SECRET))
    agent = support(model, tools=[tool_that(REDACT[how], place)])
    script(api, ToolCall("wait", {}), f"It went to {SECRET}.")
    await run(agent, "Where is it?", session=session, streamed=streamed, runner=runner)
    assert SECRET not in await all_stored(session)
    assert (await session.get_items())[-1]["content"][0]["text"] == "It went to [redacted]."
    if runner is Runner:
        assert [call.redacted for call in await session.model_calls()] == [True, True]
    assert store.verify()
    await run(agent, f"I moved back to {SECRET}", session=session, runner=runner)
    assert SECRET in await all_stored(session)


@pytest.mark.parametrize("how", REDACT)
async def test_a_pause_after_a_redaction_is_resumed_without_the_text(
    api, model, place, session, streamed, how
):
    refunds = []
    agent = support(model, refunds)
    agent.tools.append(tool_that(REDACT[how], place))
    script(api, ToolCall("wait", {}), REFUND)
    await run(agent, SECRET, session=session, streamed=streamed)
    await Runner.resume(agent, session=session, approve=["call_r"])
    assert SECRET not in await all_stored(session) + str(api.model_requests[-1])
    assert refunds == ["A1"]


async def test_no_approval_is_asked_for_arguments_that_were_redacted(api, model, place, session):
    refunds = []
    agent = support(model, refunds)
    agent.tools.append(tool_that(REDACT["text"], place))
    script(api, ToolCall("wait", {}), ToolCall("refund", {"order": SECRET}))
    with pytest.raises(ConflictError, match="redacted during this run"):
        await run(agent, SECRET, session=session)
    assert (refunds, await session.pending(), SECRET in await all_stored(session)) == (
        [],
        [],
        False,
    )


@pytest.mark.parametrize("how", REDACT | ERASE)
async def test_an_approved_tool_runs_once_if_the_text_goes_while_it_runs(
    api, model, place, store, session, how
):
    ran = []

    def act(officers):
        ran.append(how)
        (REDACT | ERASE)[how](officers)

    agent = support(model, tools=[tool_that(act, place, needs_approval=True)])
    script(api, ToolCall("wait", {}, "call_w"))
    await run(agent, SECRET, session=session)
    failures = 0
    for _ in range(2):
        try:
            await Runner.resume(agent, session=store.session("chat"), approve=["call_w"])
        except (ConflictError, ErasedError):
            failures += 1
    assert (ran, failures) == ([how], 1 if how in REDACT else 2)
    assert list(store.search(SECRET, everywhere=True)) == []


@either_runner
@pytest.mark.parametrize("how", ERASE)
async def test_a_run_does_not_bring_its_session_back(
    api, model, place, store, session, streamed, runner, how
):
    await session.add_items(said(SECRET))
    script(api, ToolCall("wait", {}))
    agent = support(model, tools=[tool_that(ERASE[how], place)])
    with pytest.raises((ConflictError, ErasedError)):
        await run(agent, "Where is it?", session=session, streamed=streamed, runner=runner)
    assert store.sessions() == []


async def approved(agent, paused):
    state = await RunState.from_string(agent, paused.to_state().to_string())
    state.approve(state.get_interruptions()[0])
    return state


@either_runner
@pytest.mark.parametrize("how", REDACT | ERASE)
async def test_a_kept_state_is_refused_after_a_destruction(
    api, model, store, session, streamed, runner, how
):
    refunds = []
    agent = support(model, refunds)
    script(api, REFUND)
    state = await approved(agent, await run(agent, SECRET, session=session, runner=runner))
    (REDACT | ERASE)[how](store)
    with pytest.raises((ConflictError, ErasedError)):
        await run(agent, state, session=store.session("chat"), streamed=streamed)
    assert (refunds, list(store.search(SECRET, everywhere=True))) == ([], [])
    assert len(store.sessions()) == (how in REDACT)


@pytest.mark.parametrize("how", REDACT | ERASE)
async def test_the_sdks_runner_stores_nothing_destroyed_from_a_kept_state(
    api, model, store, session, streamed, how
):
    refunds = []
    agent = support(model, refunds)
    script(api, REFUND, f"It goes to {SECRET}.")
    state = await approved(agent, await run(agent, SECRET, session=session, runner=agents.Runner))
    (REDACT | ERASE)[how](store)
    later = store.session("chat")
    with nullcontext() if how in REDACT else pytest.raises((ConflictError, ErasedError)):
        await run(agent, state, session=later, streamed=streamed, runner=agents.Runner)
        assert (await later.get_items())[-1]["content"][0]["text"] == "It goes to [redacted]."
    assert list(store.search(SECRET, everywhere=True)) == []
    assert (refunds, len(store.sessions())) == (["A1"], how in REDACT)


async def test_nor_what_a_tool_gave_before_the_pause(api, model, place, store, session):
    agent = support(model, [])
    agent.tools.append(tool_that(lambda _: None, place))
    script(api, ToolCall("wait", {}), REFUND, f"It goes to {SECRET}.")
    state = await approved(agent, await run(agent, "Hi", session=session, runner=agents.Runner))
    store.redact(SECRET)
    await run(agent, state, session=store.session("chat"), runner=agents.Runner)
    assert SECRET not in await all_stored(session)


@pytest.mark.parametrize("since", ["nothing", "the same words", "expiry", "a fork"])
async def test_a_kept_state_of_the_sdks_runner_is_resumed_once(api, model, store, session, since):
    refunds = []
    agent = support(model, refunds)
    script(api, REFUND)
    paused = await run(agent, "yes", session=session, runner=agents.Runner)
    fork = await session.fork("fork")
    await run(agent, await approved(agent, paused), session=session)
    if since == "expiry":
        store.expire(timedelta(0))
    later = fork if since == "a fork" else store.session("chat")
    if since in ("the same words", "expiry"):
        await run(agent, "yes", session=later)
    with pytest.raises(ConflictError, match=r"resumed before|does not hold"):
        await run(agent, await approved(agent, paused), session=later)
    assert refunds == ["A1"]


@either_runner
@pytest.mark.parametrize("has_guardrail", [False, True])
async def test_a_kept_state_goes_on_after_a_compaction(api, model, session, runner, has_guardrail):
    refunds, passing = [], GuardrailFunctionOutput(None, tripwire_triggered=False)
    guardrails = [output_guardrail(lambda *_: passing, name="passing")] * has_guardrail
    agent = support(model, refunds, output_guardrails=guardrails)
    script(api, REFUND)
    state = await approved(agent, await run(agent, "Refund", session=session, runner=agents.Runner))
    await session.compact(said("They want a refund.", role="system"), stop=1)
    await run(agent, state, session=session, runner=runner)
    assert refunds == ["A1"]


@pytest.mark.parametrize("is_compacted", [False, True])
async def test_the_text_stays_out_beside_a_mask_or_a_summary(api, model, place, is_compacted):
    store, agent = place.open(mask=mask_cards), support(model, [])
    await (session := store.session("chat")).add_items(said(f"I live in {SECRET}"))
    script(api, REFUND, f"It goes to {SECRET}.")
    state = await approved(agent, await run(agent, CARD, session=session, runner=agents.Runner))
    if is_compacted:
        await session.compact(said("They gave an address.", role="system"), stop=1)
    store.redact(SECRET)
    await run(agent, state, session=store.session("chat"), runner=agents.Runner)
    assert SECRET not in await all_stored(session)


async def test_a_context_that_serves_another_run_cuts_nothing_from_it(model, store, session):
    options = {"session": session, "runner": agents.Runner, "context": RunContextWrapper(None)}
    await run(support(model), SECRET, **options)
    store.redact(SECRET)
    await run(support(model), f"Back to {SECRET}", **options)
    assert (await session.get_items())[2:3] == said(f"Back to {SECRET}")


async def test_a_kept_state_does_not_go_into_another_session(api, model, store, session):
    refunds, other = [], store.session("other")
    agent = support(model, refunds)
    script(api, REFUND, REFUND)
    paused = await run(agent, SECRET, session=session)
    await run(agent, "Refund mine", session=other)
    with pytest.raises(ConflictError, match="does not hold the conversation"):
        await run(agent, await approved(agent, paused), session=other)
    assert (refunds, SECRET in await all_stored(other)) == ([], False)
