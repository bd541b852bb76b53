import asyncio

import pytest
from agents import Agent, GuardrailFunctionOutput, ModelSettings, function_tool, input_guardrail
from agents.testing import ScriptedModel, assistant_message, function_call
from agents.tool_context import ToolContext
from openai.types.responses import ResponseReasoningItem

from support import said
from support.mock_openai import ToolCall
from support.runs import all_stored, run, script, steps, support
from turnlog import InvalidItemError, Runner

TRACK = ToolCall("track", {"order": "A1"})
REFUND = ToolCall("refund", {"order": "A1"}, "call_r")


def asking(*calls):
    """A model that makes these calls of a tool, an input and an id at once, and then answers."""
    made = [function_call(tool, {"input": text}, call_id=id) for tool, text, id in calls]
    return ScriptedModel([made, [assistant_message("Done")]])


async def test_a_tool_whose_agent_paused_ends_after_the_resume(api, model, chat):
    settings = ModelSettings(extra_headers={"X-Tenant": "acme-corp"})
    billing = support(model, [], name="Billing").as_tool("billing", "")
    agent = support(model, tools=[billing], model_settings=settings)
    script(api, ToolCall("billing", {"input": "Refund acme-corp"}), REFUND)
    await run(agent, "Refund A1", session=chat)
    await Runner.resume(agent, session=chat, approve=["call_r"])
    assert ("tool_end", "billing") in steps((await chat.runs())[0])
    assert "omitted" not in str(api.model_requests)  # though the input quotes a header's value


async def test_reasoning_is_credited_to_the_agent_that_did_it(chat):
    def thought(n):
        return ResponseReasoningItem(id=f"rs_{n}", type="reasoning", summary=[])

    inner = Agent(name="Inner", model=ScriptedModel([[thought(2), assistant_message("x")]]))
    ask = function_call("inner", {"input": "q"}, call_id="c")
    outer = ScriptedModel([[thought(1), ask], [thought(3), assistant_message("y")]])
    await run(support(outer, tools=[inner.as_tool("inner", "")]), "Hi", session=chat)
    makers = [await chat.model_calls(item=entry.id) for entry in await chat.entries()]
    assert {call.agent for calls in makers for call in calls} == {"Support"}


async def test_redacting_one_of_two_parallel_calls_leaves_the_other(api, model, chat):
    api.respond = lambda body: "about " + body["input"][0]["content"]
    inner = Agent(name="Inner", model=model).as_tool("inner", "")
    outer = asking(("inner", "Quokka", "c1"), ("inner", "Wombat", "c2"))
    await run(support(outer, tools=[inner]), "Hi", session=chat)
    await chat.redact_item(1)
    inputs = str([call.input for call in await chat.model_calls() if call.agent == "Inner"])
    assert ("Quokka" in inputs, "Wombat" in inputs) == (False, True)


async def test_one_approval_never_stands_for_two_calls_with_the_same_id(chat):
    refunds = []

    def clerk(order):
        model = ScriptedModel([[function_call("refund", {"order": order}, call_id="call_0")]])
        return support(model, refunds, name=order).as_tool(order, "")

    agent = support(asking(("A", "a", "c1"), ("B", "b", "c2")), tools=[clerk("A"), clerk("B")])
    await run(agent, "Hi", session=chat)
    assert len({each.arguments for each in await chat.pending()}) == 2
    with pytest.raises(ValueError, match="Several tool calls"):
        await Runner.resume(agent, session=chat, approve=["call_0"])
    assert refunds == []


async def test_a_task_that_outlives_its_run_sends_nothing_unrecorded(api, model, chat):
    ended, tasks = asyncio.Event(), []

    @input_guardrail(run_in_parallel=False)
    async def wait(context, agent, text):
        await ended.wait()
        return GuardrailFunctionOutput(None, False)

    @function_tool
    async def track(order: str):
        late = support(model, input_guardrails=[wait])
        tasks.append(asyncio.create_task(Runner.run(late, "later", session=chat)))

    script(api, TRACK)
    await run(support(model, tools=[track]), "Hi", session=chat)
    ended.set()
    await asyncio.gather(*tasks, return_exceptions=True)
    assert len(await chat.model_calls()) == len(api.model_requests)


async def test_a_run_on_another_session_leaves_nothing_in_this_one(api, model, sqlite_place):
    store = sqlite_place.open()

    @function_tool
    def broken():
        raise OSError("Quokka")

    @function_tool
    async def track(context: ToolContext, order: str):
        options = {"session": store.session("inner"), "run_config": context.run_config}
        await Runner.run(support(model, tools=[broken]), "x", **options)

    script(api, TRACK, ToolCall("broken", {}))
    await run(support(model, tools=[track]), "Hi", session=store.session("outer"))
    assert "Quokka" not in await all_stored(store.session("outer"))
    assert "Quokka" in await all_stored(store.session("inner"))


async def test_a_tools_own_session_stays_out_of_this_ones_records(
    api, model, sqlite_place, streamed
):
    store = sqlite_place.open()
    await (notes := store.session("notes")).add_items(said("Quokka"))
    expert = support(model, name="Expert").as_tool("expert", "", session=notes)
    script(api, ToolCall("expert", {"input": "Well?"}), ToolCall("track", {"order": "Quokka"}))
    chat = store.session("chat")
    await run(support(model, tools=[expert]), "Hi", session=chat, streamed=streamed)
    assert "Quokka" in str(api.model_requests[1])
    assert "Quokka" not in await all_stored(chat)
    assert len(await chat.model_calls()) == len(api.model_requests)


async def test_a_run_does_not_pause_with_another_sessions_history(api, model, sqlite_place):
    store, refunds = sqlite_place.open(), []
    await (notes := store.session("notes")).add_items(said("Quokka"))
    billing = support(model, refunds, name="Billing").as_tool("billing", "", session=notes)
    script(api, ToolCall("billing", {"input": "Refund it"}), REFUND)
    with pytest.raises(InvalidItemError, match="session of its own"):
        await run(support(model, tools=[billing]), "Hi", session=store.session("chat"))
    assert (refunds, "Quokka" in await all_stored(store.session("chat"))) == ([], False)
