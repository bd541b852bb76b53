"""The Runner's record says what really happened: models, usage, labels, failures and decisions."""

import asyncio
import json
from contextlib import suppress

import agents
import pytest
from agents import (
    Agent,
    ApplyPatchTool,
    GuardrailFunctionOutput,
    HostedMCPTool,
    ModelSettings,
    OpenAIResponsesModel,
    RunConfig,
    RunInputQueue,
    ShellTool,
    ToolGuardrailFunctionOutput,
    function_tool,
    input_guardrail,
    tool_input_guardrail,
    tool_output_guardrail,
)
from agents.mcp import MCPServer
from agents.tracing.traces import TraceImpl
from mcp import types
from openai import AsyncOpenAI

import turnlog
from support import mock_openai, said
from support.mock_openai import ToolCall
from support.runs import all_stored, run, script, steps, support
from turnlog import Runner


async def texts_of(session, kind):
    return [step.text for each in await session.runs() for step in each.steps if step.kind == kind]


def alter_answers(monkeypatch, change):
    for key, make in list(mock_openai.REPLIES.items()):

        def altered(*call, make=make):
            made = make(*call)
            for each in made if isinstance(made, list) else [made]:
                change(each.get("response", each))
            return made

        monkeypatch.setitem(mock_openai.REPLIES, key, altered)


async def test_a_call_has_both_models_the_id_and_cache_writes(
    api, either_model, streamed, chat, monkeypatch
):
    def change(answer):
        answer["model"] = "gpt-4.1-2027"
        for key in ("input_tokens_details", "prompt_tokens_details"):
            answer.get("usage", {})[key] = {"cached_tokens": 3, "cache_write_tokens": 7}

    alter_answers(monkeypatch, change)
    await run(support(either_model), "Hi", session=chat, streamed=streamed)
    [call] = await chat.model_calls()
    assert (call.model, call.response_model, call.request) == ("gpt-4.1", "gpt-4.1-2027", None)
    assert call.response_id in ("resp_1", "chatcmpl-1")
    assert (call.usage.cached_tokens, call.usage.cache_write_tokens) == (3, 7)


async def test_usage_that_was_not_reported_is_unknown(
    api, either_model, streamed, chat, monkeypatch
):
    alter_answers(monkeypatch, lambda answer: len(api.model_requests) > 1 or answer.pop("usage", 0))
    script(api, ToolCall("track", {"order": "A1"}))
    await run(support(either_model), "Hi", session=chat, streamed=streamed)
    (first, second), [recorded] = await chat.model_calls(), await chat.runs()
    assert (first.usage, second.usage.total_tokens) == (None, 120)
    assert (recorded.usage.requests, recorded.usage.unreported_calls) == (2, 1)


async def test_an_answer_that_was_cut_short_keeps_its_usage_and_text(api, model, chat, monkeypatch):
    cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    alter_answers(monkeypatch, lambda answer: answer.update(cut))
    with pytest.raises(agents.ModelBehaviorError):
        await run(support(model), "Hi", session=chat)
    [call] = await chat.model_calls()
    assert (call.usage.total_tokens, "answer 1" in str(call.output), bool(call.error)) == (
        120,
        True,
        True,
    )


async def test_what_replaces_a_part_of_the_request_is_named(api, client, model, chat):
    settings = ModelSettings(extra_body={"model": "other", "instructions": "Be rude."})
    await run(support(model, model_settings=settings), "Hi", session=chat)
    await run(support(model), [{"type": "item_reference", "id": "msg_0"}], session=chat)
    first, second = await chat.model_calls()
    assert (first.model, "instructions" in first.partial, "item_reference" in second.partial) == (
        "other",
        True,
        True,
    )


async def test_labels_come_from_the_caller_the_configuration_and_the_trace(
    api, model, sqlite_place
):
    chat = (store := sqlite_place.open()).session("chat")
    config = RunConfig(group_id="g1", trace_metadata={"prompt": "v6", "n": [1], "api_key": "sk-12"})
    await run(support(model), "Hi", session=chat)
    await run(support(model), "Hi", session=chat, run_config=config, labels={"prompt": "Quokka"})
    nowhere = type("Nowhere", (), dict.fromkeys(["on_trace_start", "on_trace_end"], lambda *_: 0))
    with TraceImpl("refunds", None, None, {"team": "b"}, nowhere()):
        await run(support(model), "Hi", session=chat)
    assert [each.labels for each in await chat.runs()] == [
        {},
        {"prompt": "Quokka", "n": "[1]", "api_key": "[omitted]", "group_id": "g1"},
        {"team": "b", "workflow_name": "refunds"},
    ]
    assert [match.where for match in store.search("Quokka")] == ["run"]


@pytest.mark.parametrize("formatter", [None, lambda context, error: "Try later."])
@pytest.mark.parametrize("seconds", [0, 30])
async def test_a_tool_that_times_out_is_an_error(api, model, streamed, chat, formatter, seconds):
    @function_tool(timeout=0.02 if seconds else 30, timeout_error_function=formatter)
    async def slow() -> str:
        return await asyncio.sleep(seconds, "done")

    script(api, ToolCall("slow", {}))
    await run(support(model, tools=[slow]), "Go", session=chat, streamed=streamed)
    assert await texts_of(chat, "tool_error") == ["It timed out after 0.02 seconds."] * bool(
        seconds
    )
    assert len(await texts_of(chat, "tool_end")) == (not seconds)


class Payments(MCPServer):
    name = "payments"
    connect = cleanup = list_prompts = get_prompt = None

    async def list_tools(self, run_context=None, agent=None):
        return [types.Tool(name="pay", inputSchema={"type": "object", "properties": {}})]

    async def call_tool(self, tool_name, arguments, meta=None):
        said = types.TextContent(type="text", text="Declined." if arguments else "Paid.")
        return types.CallToolResult(content=[said], isError=bool(arguments))


async def test_an_mcp_result_that_is_an_error_is_one(api, model, streamed, chat):
    script(api, ToolCall("pay", {"card": "old"}), ToolCall("pay", {}))
    await run(support(model, mcp_servers=[Payments()]), "Go", session=chat, streamed=streamed)
    [recorded] = await chat.runs()
    assert [kind for kind, _ in steps(recorded)] == [
        "tool_start",
        "tool_error",
        "tool_start",
        "tool_end",
    ]
    assert await texts_of(chat, "tool_error") == ["Declined."]


class Editor:
    create_file = update_file = delete_file = staticmethod(lambda operation: "done")


def with_a_callback(kind, approves):
    """Returns a tool that a callback decides on, and the model's call of it."""
    decision = {"approve": approves, "reason": "Not today."}
    options = {"needs_approval": True, "on_approval": lambda *_: decision}
    if kind == "shell":
        call = {"type": "shell_call", "call_id": "c1", "action": {"commands": ["rm data"]}}
        return ShellTool(executor=lambda request: "", **options), call
    if kind == "patch":
        call = {"type": "apply_patch_call", "call_id": "c1"}
        return ApplyPatchTool(Editor(), **options), call | {
            "operation": {"type": "delete_file", "path": "data"}
        }
    config = {"type": "mcp", "server_label": "shop", "server_url": "https://shop.test"}
    call = {
        "type": "mcp_approval_request",
        "server_label": "shop",
        "name": "rm",
        "arguments": '"data"',
    }
    return HostedMCPTool(config, on_approval_request=lambda request: decision), call


@pytest.mark.parametrize("kind", ["shell", "patch", "hosted"])
@pytest.mark.parametrize("approves", [False, True])
async def test_an_approval_that_a_callback_decides_is_a_step(
    api, model, streamed, chat, kind, approves
):
    tool, call = with_a_callback(kind, approves)
    script(api, call | {"id": "c1"})
    await run(support(model, tools=[tool]), "Go", session=chat, streamed=streamed)
    found = [step for step in (await chat.runs())[0].steps if step.kind != "model_call"]
    ran = ["tool_start", "tool_end"] * (kind != "hosted")
    assert [step.kind for step in found] == (
        ["approval_given", *ran] if approves else ["approval_refused"]
    )
    assert all("data" in step.text and step.call_id == "c1" for step in found[:2])
    assert found[0].reason == (None if approves else "Not today.")


async def test_a_decision_has_its_reason_and_a_rejection_its_message(api, model, chat):
    agent = support(model, [])
    script(api, ToolCall("refund", {"order": "A1"}, "c1"))
    await run(agent, "Refund A1", session=chat)
    message = "Refunds over 100 need a manager."
    await Runner.resume(agent, session=chat, reject={"c1": message}, reason="Quokka", actor="boss")
    assert api.model_requests[-1]["input"][-1]["output"] == message
    refused = next(step for step in (await chat.runs())[0].steps if step.kind == "approval_refused")
    assert (refused.actor, refused.reason) == ("boss", "Quokka")
    await chat.redact("Quokka")
    assert "Quokka" not in await all_stored(chat)


@input_guardrail(run_in_parallel=False)
def no_abuse(context, agent, given):
    return GuardrailFunctionOutput(None, "ABUSE" in str(given))


@pytest.mark.parametrize("where", ["first", "live", "handoff"])
async def test_an_input_guardrails_step_has_what_it_blocked(api, model, streamed, chat, where):
    queue = RunInputQueue()

    @function_tool
    async def wait() -> str:
        queue.add_input("ABUSE") if where == "live" else None
        return "ABUSE" if where == "handoff" else "Fine."

    second = support(model, name="Second", input_guardrails=[no_abuse])
    agent = support(model, tools=[wait], handoffs=[second], input_guardrails=[no_abuse])
    script(api, ToolCall("wait", {}), ToolCall("transfer_to_second", {}))
    config = (
        RunConfig(input_queue=queue)
        if where == "live"
        else RunConfig(run_handoff_input_guardrails=True)
    )
    with pytest.raises(agents.InputGuardrailTripwireTriggered):
        await run(
            agent,
            "ABUSE" if where == "first" else "Hi",
            session=chat,
            streamed=streamed,
            run_config=config,
        )
    [text] = await texts_of(chat, "guardrail")
    assert text == "ABUSE" or (where == "handoff" and json.loads(text)[2]["output"] == "ABUSE")


@pytest.mark.parametrize("side", ["input", "output"])
@pytest.mark.parametrize("stops", [False, True])
async def test_a_tools_guardrails_step_has_what_it_blocked(api, model, streamed, chat, side, stops):
    def check(data):
        if "bad" not in data.context.tool_arguments:
            return ToolGuardrailFunctionOutput.allow()
        verdicts = ToolGuardrailFunctionOutput
        return verdicts.raise_exception() if stops else verdicts.reject_content("No.")

    guardrail = (tool_input_guardrail if side == "input" else tool_output_guardrail)(check)

    @function_tool(**{f"tool_{side}_guardrails": [guardrail]})
    def look(up: str) -> str:
        return f"Found {up}"

    script(api, ToolCall("look", {"up": "good"}), ToolCall("look", {"up": "bad"}, "c2"))
    running = run(support(model, tools=[look]), "Go", session=chat, streamed=streamed)
    await asyncio.gather(running, return_exceptions=stops)
    [step] = [each for each in (await chat.runs())[0].steps if each.kind == "guardrail"]
    assert (step.call_id, step.text) == ("c2", '{"up": "bad"}' if side == "input" else "Found bad")


@pytest.fixture
async def recording(api):
    async with AsyncOpenAI(http_client=turnlog.async_http_client(verify=False)) as made:
        yield made


async def test_a_recording_client_adds_only_the_calls_that_the_runner_lacks(
    api, recording, streamed, chat
):
    model = OpenAIResponsesModel("gpt-4.1", recording)

    @function_tool
    async def ask() -> str:
        await recording.chat.completions.create(model="small", messages=said("own"))
        return (await agents.Runner.run(Agent("Plain", model=model), "nested")).final_output

    hidden = support(model, name="Billing").as_tool("billing", "", run_config=RunConfig())
    script(api, 500, ToolCall("ask", {}), "a", "b", ToolCall("billing", {"input": "Paid?"}))
    await run(support(model, tools=[ask, hidden]), "Hi", session=chat, streamed=streamed)
    calls, sent = await chat.model_calls(), api.model_requests[1:]
    assert [call.input for call in calls] == list(map(mock_openai.sent, sent))
    assert [call.request for call in calls] == [None, sent[1], sent[2], None, sent[4], None]
    assert (await texts_of(chat, "tool_end"), await texts_of(chat, "unrecorded")) == (
        [None] * 2,
        [],
    )
    assert [call.agent for call in calls[1:5]] == ["Support", "Plain", "Support", "Billing"]
    await calls[0].replay()
    with pytest.raises(ValueError, match="your own client"):
        await calls[1].replay()
    assert (len(await chat.model_calls()), len(api.model_requests)) == (6, 8)


async def test_a_recording_client_does_not_copy_another_sessions_history(
    api, recording, sqlite_place
):
    store, model = sqlite_place.open(), OpenAIResponsesModel("gpt-4.1", recording)
    await (other := store.session("other")).add_items(said("Quokka"))
    theirs = support(model, name="Billing").as_tool(
        "billing", "", run_config=RunConfig(), session=other
    )
    script(api, ToolCall("billing", {"input": "Paid?"}), "A wombat.")
    await run(support(model, tools=[theirs]), "Hi", session=(chat := store.session("chat")))
    nested = (await chat.model_calls())[1]
    assert (nested.input, nested.output, "session of its own" in nested.partial) == ([], [], True)
    assert "Quokka" not in await all_stored(chat)


async def test_a_run_says_that_an_agents_memory_calls_further_models(api, model, chat):
    from agents.sandbox import SandboxAgent, SandboxRunConfig
    from agents.sandbox.capabilities import Memory
    from agents.sandbox.config import MemoryGenerateConfig
    from agents.sandbox.sandboxes.unix_local import UnixLocalSandboxClient

    notes = dict.fromkeys(["rollout_slug", "rollout_summary", "raw_memory"], "")
    script(api, "Noted.", json.dumps(notes))
    memory = Memory(
        read=None, generate=MemoryGenerateConfig(phase_one_model=model, phase_two_model=model)
    )
    config = RunConfig(sandbox=SandboxRunConfig(client=UnixLocalSandboxClient()))
    await run(
        SandboxAgent(name="a", model=model, capabilities=[memory]),
        "Hi",
        session=chat,
        run_config=config,
    )
    assert (len(api.model_requests), len(await chat.model_calls())) == (2, 1)
    assert ["not recorded" in text for text in await texts_of(chat, "unrecorded")] == [True]


@pytest.mark.parametrize("runner", [agents.Runner, Runner], ids=["sdk", "turnlog"])
async def test_a_run_says_if_a_guardrail_ran_an_agent_unrecorded(
    api, model, streamed, chat, runner
):
    @input_guardrail(run_in_parallel=False)
    async def judged(context, agent, given):
        script(api, ToolCall("track", {"order": "A1"}))
        await run(support(model, name="Judge"), given, streamed=streamed, runner=runner)
        return GuardrailFunctionOutput(None, False)

    await run(support(model, input_guardrails=[judged]), "Hi", session=chat, streamed=streamed)
    [recorded], is_ours = await chat.runs(), runner is Runner
    assert [s.agent for s in recorded.steps if s.kind == "unrecorded"] == ["Judge"] * (not is_ours)
    assert (len(api.model_requests), len(await chat.model_calls())) == (3, 3 if is_ours else 1)


async def test_a_call_that_a_model_class_makes_for_itself_is_recorded(api, recording, chat):
    class Routed(OpenAIResponsesModel):
        async def get_response(self, *given, **named):
            await recording.chat.completions.create(model="router", messages=said("Which?"))
            return await super().get_response(*given, **named)

    await run(support(Routed("gpt-4.1", recording)), "Hi", session=chat)
    assert [call.model for call in await chat.model_calls()] == ["gpt-4.1", "router"]


async def test_a_run_has_the_labels_of_a_block_around_it(api, model, chat):
    async with chat.record(labels={"prompt": "v7", "who": "block"}):
        await run(support(model), "Hi", session=chat, labels={"who": "run"})
    [recorded] = [each for each in await chat.runs() if each.steps]
    assert recorded.labels == {"prompt": "v7", "who": "run"}


@pytest.mark.parametrize("options", [{}, {"failure_error_function": None}], ids=["told", "raised"])
async def test_the_guardrail_of_a_tools_agent_has_that_agents_input(api, model, chat, options):
    trips = input_guardrail(lambda *_: GuardrailFunctionOutput(None, True), run_in_parallel=False)
    tool = support(model, name="Inner", input_guardrails=[trips]).as_tool("inner", "", **options)
    script(api, ToolCall("inner", {"input": "rude"}))
    with suppress(agents.InputGuardrailTripwireTriggered):
        await run(support(model, tools=[tool]), "Hello", session=chat)
    [step] = [each for each in (await chat.runs())[0].steps if each.kind == "guardrail"]
    assert (step.agent, step.text) == ("Inner", '{"input": "rude"}')
