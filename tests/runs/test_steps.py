import agents
import pytest
from agents import (
    GuardrailFunctionOutput,
    HostedMCPTool,
    InputGuardrailTripwireTriggered,
    MaxTurnsExceeded,
    ModelSettings,
    OpenAIResponsesCompactionSession,
    OutputGuardrailTripwireTriggered,
    RunConfig,
    RunHooks,
    SQLiteSession,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrailTripwireTriggered,
    UserError,
    function_tool,
    input_guardrail,
    output_guardrail,
    tool_input_guardrail,
)
from agents.extensions.memory import EncryptedSession
from openai import InternalServerError

from support import python, said
from support.mock_openai import ToolCall
from support.runs import all_stored, run, script, steps, support
from turnlog import Runner

TRACK = ToolCall("track", {"order": "A1"})


async def test_tools_and_handoffs_are_steps(api, model, streamed, chat):
    script(api, TRACK, ToolCall("transfer_to_billing", {}))
    agent = support(model, handoffs=[support(model, name="Billing")])
    await run(agent, "Hello", session=chat, streamed=streamed)
    [recorded] = await chat.runs()
    assert (recorded.agent, recorded.actor) == ("Support", "customer-7")
    assert [(s.kind, s.agent, s.name, s.call_id, s.text) for s in recorded.steps] == [
        ("model_call", "Support", "gpt-4.1", None, None),
        ("tool_start", "Support", "track", "call_1", '{"order": "A1"}'),
        ("tool_end", "Support", "track", "call_1", None),
        ("model_call", "Support", "gpt-4.1", None, None),
        ("handoff", "Support", "Billing", None, None),
        ("model_call", "Billing", "gpt-4.1", None, None),
    ]
    times = [recorded.started, *(step.time for step in recorded.steps), recorded.ended]
    assert times == sorted(times)


@pytest.mark.parametrize("fatal", [False, True])
async def test_a_tool_that_fails_says_why(api, model, streamed, chat, fatal):
    @function_tool(**({"failure_error_function": None} if fatal else {}))
    def track(order: str) -> str:
        raise OSError("the depot is down")

    script(api, TRACK)
    running = run(support(model, tools=[track]), "Hello", session=chat, streamed=streamed)
    if fatal:
        with pytest.raises(UserError):
            await running
    else:
        await running
    [recorded] = await chat.runs()
    assert recorded.outcome == ("failed" if fatal else "completed")
    assert steps(recorded) == [("tool_start", "track"), ("tool_error", "track")]
    assert "the depot is down" in recorded.steps[2].text


@pytest.mark.parametrize("side", ["input", "parallel input", "output"])
async def test_a_guardrail_that_trips_is_recorded_with_what_it_blocked(
    api, model, streamed, chat, side
):
    def rude(context, agent, text):
        return GuardrailFunctionOutput(None, tripwire_triggered=True)

    script(api, "You fool.")
    api.handle_error = lambda *_: None
    guardrails = {"input_guardrails": [input_guardrail(rude, run_in_parallel=side != "input")]}
    if side == "output":
        guardrails = {"output_guardrails": [output_guardrail(rude)]}
    with pytest.raises((InputGuardrailTripwireTriggered, OutputGuardrailTripwireTriggered)):
        await run(support(model, **guardrails), "You idiot.", session=chat, streamed=streamed)
    [recorded] = await chat.runs()
    assert (recorded.outcome, steps(recorded)) == ("guardrail", [("guardrail", "rude")])
    assert recorded.steps[-1].text == ("You fool." if side == "output" else "You idiot.")


@pytest.mark.parametrize("stops", [False, True])
async def test_a_tools_guardrail_is_a_step(api, model, streamed, chat, stops):
    @tool_input_guardrail
    def only_ours(data):
        verdicts = ToolGuardrailFunctionOutput
        return verdicts.raise_exception() if stops else verdicts.reject_content("Not ours.")

    agent = support(model)
    agent.tools[0].tool_input_guardrails = [only_ours]
    script(api, TRACK)
    if stops:
        with pytest.raises(ToolInputGuardrailTripwireTriggered):
            await run(agent, "Hello", session=chat, streamed=streamed)
    else:
        await run(agent, "Hello", session=chat, streamed=streamed)
    [recorded] = await chat.runs()
    assert recorded.outcome == ("guardrail" if stops else "completed")
    assert steps(recorded) == [("guardrail", "only_ours")]
    assert [step.kind for step in recorded.steps][:2] == ["model_call", "guardrail"]
    assert recorded.steps[1].text == '{"order": "A1"}'


async def test_too_many_turns_is_a_failure(api, model, streamed, chat):
    api.respond = lambda body: TRACK
    with pytest.raises(MaxTurnsExceeded):
        await run(support(model), "Hello", session=chat, streamed=streamed, max_turns=2)
    [recorded] = await chat.runs()
    assert (recorded.outcome, recorded.error[:16]) == ("failed", "MaxTurnsExceeded")


async def test_a_stream_that_is_stopped_after_a_turn_is_cancelled(api, model, chat):
    script(api, TRACK)
    stream = Runner.run_streamed(support(model), "Hello", session=chat)
    async for event in stream.stream_events():
        if event.type == "raw_response_event":
            stream.cancel("after_turn")
    assert [each.outcome for each in await chat.runs()] == ["cancelled"]


async def test_the_applications_hooks_and_formatter_hear_the_same(api, model, streamed, chat):
    class Listening(RunHooks):
        def __getattribute__(self, name):
            async def hear(*args, **kwargs):
                heard[-1].append(name)

            return hear if name.startswith("on_") else super().__getattribute__(name)

    @function_tool
    def track(order: str) -> str:
        raise OSError

    agent = support(model, tools=[track], handoffs=[support(model, name="Billing")])
    config, heard = RunConfig(tool_error_formatter=lambda args: "Try later."), []
    for runner in (agents.Runner, Runner):
        heard.append([])
        script(api, TRACK, ToolCall("transfer_to_billing", {}))
        options = {"hooks": Listening(), "run_config": config, "runner": runner}
        result = await run(agent, "Hello", session=chat, streamed=streamed, **options)
        assert result.new_items[1].output == "Try later."
    assert heard[0] == heard[1]
    assert len(set(heard[0])) == 7
    assert type(config) is RunConfig


async def test_a_guardrails_own_run_is_part_of_the_run_that_it_guards(api, model, chat):
    @input_guardrail(run_in_parallel=False)
    async def ask(context, agent, text):
        await Runner.run(support(model, name="Checker"), f"Is this rude? {text}")
        return GuardrailFunctionOutput(None, tripwire_triggered=False)

    await run(support(model, input_guardrails=[ask]), "Hello", session=chat)
    assert [call.agent for call in await chat.model_calls()] == ["Checker", "Support"]
    assert len(await chat.runs()) == 1


@pytest.mark.parametrize("fails", [False, True])
async def test_no_credential_reaches_a_record(api, model, chat, fails):
    server = {"type": "mcp", "server_label": "depot", "require_approval": "always"}
    server["server_url"] = "http://user:MARKER-1@127.0.0.1/mcp?key=MARKER-2"
    server |= {"authorization": "MARKER-3", "headers": {"X-Key": "Bearer MARKER-4"}}
    settings = ModelSettings(
        extra_headers={"X-Org": "MARKER-5"},
        extra_query={"key": "MARKER-6"},
        extra_body={"api_key": "MARKER-7", "max_new_tokens": 5},
    )
    inner = support(model, name="Billing").as_tool("billing", "")
    agent = support(model, tools=[HostedMCPTool(server), inner], model_settings=settings)
    request = {"type": "mcp_approval_request", "id": "mcpr_1", "server_label": "depot"}
    request |= {"name": "open", "arguments": "{}"}
    nested = [ToolCall("billing", {"input": "Refund"}), ToolCall("refund", {"order": "A1"})]
    for answers in [[500]] if fails else [nested, [request]]:
        script(api, *answers)
        try:
            await run(agent, "Hello", session=chat, context={"token": "MARKER-8"})
        except InternalServerError:
            assert "MARKER" in str(api.model_requests)
    outcomes = [each.outcome for each in await chat.runs()]
    assert outcomes == (["failed"] if fails else ["paused", "paused"])
    stored = await all_stored(chat)
    assert ("MARKER" in stored, "dummy-api-key" in stored) == (False, False)
    call = (await chat.model_calls())[0]
    assert call.settings["extra_headers"] == {"X-Org": "[omitted]"}
    assert call.settings["extra_body"]["max_new_tokens"] == 5
    if not fails:
        await Runner.resume(agent, session=chat, approve=["mcpr_1"])
        assert api.model_requests[-1]["input"][-1]["approve"] is True
        assert api.model_requests[-1]["tools"][0]["authorization"] == "MARKER-3"


async def test_only_a_turnlog_session_will_do(api, client, model, chat):
    other = SQLiteSession("chat")
    for wrong in (None, other, chat.sync, EncryptedSession("chat", chat, "key")):
        with pytest.raises(TypeError, match=r"needs session=store\.session"):
            await Runner.run(support(model), "Hello", session=wrong)
    other.close()
    assert (api.model_requests, await chat.version()) == ([], 0)

    options = {"client": client, "should_trigger_compaction": lambda _: True}
    wrapped = OpenAIResponsesCompactionSession("chat", chat, **options)
    await Runner.run(support(model), "Hello", session=wrapped)
    assert [item["type"] for item in await chat.get_items()] == ["compaction"]
    assert (await chat.model_calls())[0].input == said("Hello")


@pytest.mark.parametrize(
    "wrong", [{"wait": -1}, {"claim_seconds": 0.1}, {"actor": 7}, {"hooks": 1}]
)
async def test_a_bad_argument_records_nothing(model, chat, wrong):
    with pytest.raises((TypeError, ValueError), match=next(iter(wrong))):
        await Runner.run(support(model), "Hello", session=chat, **wrong)
    assert await chat.version() == 0


def test_importing_the_runner_needs_no_sdk():
    code = "import sys; from turnlog import Runner; print('agents' in sys.modules)"
    assert python(code) == "False\n"


def down(*arguments):
    raise OSError("down")


class BrokenEditor:
    create_file = update_file = delete_file = down


@function_tool(failure_error_function=lambda context, error: "Sorry")
def apologetic():
    down()


@pytest.mark.parametrize(
    ("tool", "call"),
    [
        (apologetic, {"type": "function_call", "name": "apologetic", "arguments": "{}"}),
        (agents.ShellTool(executor=down), {"type": "shell_call", "action": {"commands": ["ls"]}}),
        (
            agents.ApplyPatchTool(editor=BrokenEditor()),
            {
                "type": "apply_patch_call",
                "operation": {"type": "create_file", "path": "a", "diff": "+b"},
            },
        ),
        (
            agents.CustomTool(name="custom", description="", on_invoke_tool=down),
            {"type": "custom_tool_call", "name": "custom", "input": "x"},
        ),
    ],
    ids=["function", "shell", "patch", "custom"],
)
async def test_a_failure_of_any_kind_of_tool_is_a_step(api, model, chat, tool, call):
    script(api, {"id": "i", "call_id": "c", **call})
    await run(support(model, tools=[tool]), "Hi", session=chat)
    [recorded] = await chat.runs()
    assert steps(recorded) == [("tool_start", tool.name), ("tool_error", tool.name)]
    assert [step.text for step in recorded.steps if step.kind == "tool_error"] == ["OSError: down"]
