import asyncio
import json
import re

import agents
import pytest
from agents import RunConfig, RunContextWrapper, RunState, function_tool

from support import said
from support.mock_openai import ToolCall
from support.runs import CARD, all_stored, finish, run, script, steps, support
from turnlog import ConflictError, PendingCall, Runner

REFUND = ToolCall("refund", {"order": "A1"}, "call_r")


async def resume(agent, streamed, **options):
    result = await Runner.resume(agent, stream=streamed, **options)
    return await finish(result) if streamed else result


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def agent(model, refunds):
    return support(model, refunds)


@pytest.mark.parametrize("decision", ["approve", "reject"])
async def test_a_resumed_run_goes_on_as_the_sdks_does(
    api, either_model, streamed, new_place, refunds, decision
):
    agent, outcomes = support(either_model, refunds), []
    for runner in (agents.Runner, Runner):
        session = new_place("sqlite").open().session("chat", actor="customer-7")
        api.model_requests.clear()
        script(api, "Hi.", ToolCall("track", {"order": "A1"}), REFUND, "Done.")
        for text in ("Hello", "Refund A1"):
            paused = await run(agent, text, session=session, streamed=streamed, runner=runner)
        if runner is agents.Runner:
            state = await RunState.from_json(agent, paused.to_state().to_json())
            getattr(state, decision)(state.get_interruptions()[0])
            result = await run(agent, state, session=session, streamed=streamed, runner=runner)
        else:
            waiting = {"tool": "refund", "arguments": '{"order": "A1"}', "agent": "Support"}
            assert await session.pending() == [PendingCall(call_id="call_r", **waiting)]
            assert (await session.runs())[-1].outcome == "paused"
            options = {decision: ["call_r"], "actor": "clerk-2"}
            result = await resume(agent, streamed, session=session, **options)
        outcomes.append([result.final_output, list(api.model_requests), await session.get_items()])
    assert outcomes[0] == outcomes[1]
    assert refunds == (["A1"] * 2 if decision == "approve" else [])
    _, recorded = await session.runs()
    assert (recorded.outcome, recorded.actor, await session.pending()) == (
        "completed",
        "customer-7",
        [],
    )
    kind = "approval_given" if decision == "approve" else "approval_refused"
    assert [(s.kind, s.actor) for s in recorded.steps if "approval" in s.kind] == [
        ("approval_asked", None),
        (kind, "clerk-2"),
    ]
    made = [await session.model_calls(item=entry.id) for entry in await session.entries()]
    assert [call for calls in made for call in calls] == await session.model_calls()


async def test_two_clicks_run_the_tool_once(api, agent, streamed, place, refunds):
    sessions = [place.open().session("chat") for _ in range(4)]
    script(api, REFUND)
    await run(agent, "Refund A1", session=sessions[0])
    clicks = (resume(agent, streamed, session=each, approve=["call_r"]) for each in sessions)
    results = await asyncio.gather(*clicks, return_exceptions=True)
    assert [type(each) for each in results].count(ConflictError) == 3
    assert refunds == ["A1"]


async def test_a_state_that_the_application_kept_is_resumed_once_too(api, agent, chat, refunds):
    script(api, REFUND)
    saved = (await run(agent, "Refund A1", session=chat)).to_state().to_string()
    states = [await RunState.from_string(agent, saved) for _ in range(2)]
    for state in states:
        state.approve(state.get_interruptions()[0])
    await run(agent, states[0], session=chat, streamed=True)
    with pytest.raises(ConflictError):
        await run(agent, states[1], session=chat, streamed=True)
    [recorded] = await chat.runs()
    assert (refunds, steps(recorded)[1]) == (["A1"], ("approval_given", "refund"))


async def test_a_late_click_does_not_approve_the_next_call(api, agent, chat, refunds):
    script(api, REFUND, ToolCall("refund", {"order": "B2"}, "call_s"))
    await run(agent, "Refund both", session=chat)
    await Runner.resume(agent, session=chat, approve=["call_r"])
    with pytest.raises(ConflictError):
        await Runner.resume(agent, session=chat, approve=["call_r"])
    assert [each.call_id for each in await chat.pending()] == ["call_s"]
    await Runner.resume(agent, session=chat, approve=["call_s"])
    assert (refunds, len(await chat.runs())) == (["A1", "B2"], 1)


async def test_a_nested_agent_is_resumed_with_the_new_context(api, model, chat):
    @function_tool(needs_approval=True)
    def refund(context: RunContextWrapper, order: str) -> str:
        seen.append(context.context)
        return "refunded"

    inner, seen = support(model, name="Billing", tools=[refund]), []
    agent = support(model, tools=[inner.as_tool("billing", "")])
    script(api, ToolCall("billing", {"input": "Refund A1"}), REFUND)
    await run(agent, "Refund A1", session=chat, context=object())
    assert [each.agent for each in await chat.pending()] == ["Billing"]
    await Runner.resume(agent, session=chat, approve=["call_r"], context=(context := object()))
    assert seen == [context]
    assert [c.agent for c in await chat.model_calls()] == [
        "Support",
        "Billing",
        "Billing",
        "Support",
    ]


VOIDS = {
    "newer run": lambda chat, agent: run(agent, "Never mind", session=chat),
    "add": lambda chat, agent: chat.add_items(said("Never mind")),
    "pop": lambda chat, agent: chat.pop_item(),
    "redacted arguments": lambda chat, agent: chat.redact("A1"),
    "redacted call": lambda chat, agent: chat.redact_item(1),
}


@pytest.mark.parametrize("how", VOIDS)
async def test_what_voids_a_paused_run(api, agent, chat, refunds, how):
    script(api, REFUND)
    await run(agent, "Refund it", session=chat)
    await VOIDS[how](chat, agent)
    assert await chat.pending() == []
    with pytest.raises(ConflictError, match="voided"):
        await Runner.resume(agent, session=chat, approve=["call_r"])
    assert refunds == []
    if how.startswith("redacted"):
        assert not re.search("A1|fingerprint", await all_stored(chat))


@pytest.mark.parametrize("how", ["text", "digits", "item", "hold and title"])
@pytest.mark.parametrize("summaries", [False, True])
async def test_what_does_not_void_it(api, model, agent, sqlite_place, refunds, how, summaries):
    store = sqlite_place.open()
    chat, config = store.session("chat"), RunConfig(nest_handoff_history=summaries)
    front = support(model, name="Front", handoffs=[agent])
    script(api, ToolCall("transfer_to_support", {}), REFUND)
    await run(front, f"Refund my card {CARD}", session=chat, run_config=config)
    if how == "hold and title":
        store.hold("chat")
        await chat.describe(metadata={"title": "Refund"})
    elif how == "item":
        await chat.redact_item(0)
    else:
        await chat.redact(CARD if how == "text" else re.compile(r"\d{4}"))
    await Runner.resume(front, session=chat, approve=["call_r"], run_config=config)
    assert refunds == ["A1"]
    kept = how == "hold and title"
    assert (CARD in json.dumps(api.model_requests[-1]), CARD in await all_stored(chat)) == (
        kept,
        kept,
    )


@pytest.mark.parametrize(
    ("wrong", "error"),
    [
        ({}, "Pass approve"),
        ({"approve": "call_r"}, "list of call ids"),
        ({"approve": {"call_r": False}}, "list of call ids"),
        ({"reject": {"call_r": False}}, "list of call ids"),
        ({"approve": ["call_x"]}, "No tool call has the id 'call_x'"),
        ({"approve": ["call_r"], "reject": ["call_r"]}, "both approved and rejected"),
        ({"approve": ["call_r"], "run_config": 7}, "run_config"),
        ({"approve": ["call_r"], "contxt": 7}, "contxt"),
        ({"approve": ["call_r"], "agent": agents.Agent(name="Other")}, "(?i)agent"),
    ],
)
async def test_a_mistake_leaves_the_run_paused(api, agent, chat, wrong, error):
    script(api, REFUND)
    await run(agent, "Refund A1", session=chat)
    version = await chat.version()
    with pytest.raises((TypeError, ValueError, agents.UserError), match=error):
        await Runner.resume(**{"agent": agent, "session": chat, **wrong})
    assert (await chat.version(), len(await chat.pending())) == (version, 1)


async def test_resuming_with_another_agent_names_the_right_one(api, model, agent, chat):
    script(api, REFUND)
    await run(agent, "Refund A1", session=chat)
    with pytest.raises(agents.UserError, match="began with, 'Support'"):
        await Runner.resume(support(model, name="Other"), session=chat, approve=["call_r"])
    assert len(await chat.pending()) == 1
