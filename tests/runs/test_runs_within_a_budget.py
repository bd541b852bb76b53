"""`max_tokens` and `trigger_tokens` under the Runner, and under the SDK's compaction wrapper."""

import agents
import pytest
from agents import OpenAIResponsesCompactionSession, RunConfig, RunState, SessionSettings

from support import said
from support.agents import FourMethods, hide_secrets
from support.mock_openai import SUMMARY, ToolCall, sent
from support.runs import all_stored, run, script, support
from turnlog import Compactor, ConflictError, OpenAICompactor, Runner

RULES = {"role": "system", "content": "Be brief."}
BY_INPUT = {"force": True, "compaction_mode": "input"}


def turns(*names):
    return [item for name in names for item in said(name) + said("OK", role="assistant")]


def questions(items):
    return [item["content"] for item in items if item.get("role") == "user"]


@pytest.fixture
def handle(sqlite_place):
    """Each item counts as one token."""
    store = sqlite_place.open()
    return lambda **options: store.session("chat", count_tokens=lambda item: 1, **options)


async def test_the_model_gets_whole_turns_and_the_record_refers_to_them(
    api, either_model, streamed, handle
):
    session, agent = handle(max_tokens=6), support(either_model)
    await session.add_items([RULES, *turns(*range(100))])
    script(api, ToolCall("track", {"order": "A1"}))
    for text in "abc":
        await run(agent, text, session=session, streamed=streamed)
    inputs = [sent(body) for body in api.model_requests]
    expected = [["98", "99", "a"], ["98", "99", "a"], ["a", "b"], ["b", "c"]]
    assert list(map(questions, inputs)) == expected
    assert all(RULES in each for each in inputs)
    calls = await session.model_calls()
    assert [(each.input[0], questions(each.input)) for each in calls] == [
        (RULES, each) for each in expected
    ]
    assert ((await all_stored(session)).count("Be brief."), await session.count()) == (1, 209)


@pytest.mark.parametrize(("limit", "expected"), [(3, "de"), (100, "cde")])
@pytest.mark.parametrize("of_the_run", [False, True])
async def test_the_turns_fit_a_settings_limit_too(api, model, handle, limit, expected, of_the_run):
    settings = SessionSettings(limit=limit)
    session = handle(max_tokens=4, session_settings=None if of_the_run else settings)
    await session.add_items(turns(*"abcd"))
    config = RunConfig(session_settings=settings if of_the_run else None)
    await agents.Runner.run(support(model), "e", session=session, run_config=config)
    assert sent(api.model_requests[0]) == turns(*expected)[:-1]


@pytest.mark.parametrize("runner", [agents.Runner, Runner], ids=["sdk", "turnlog"])
async def test_a_resumed_run_stores_each_item_once(api, model, streamed, handle, runner):
    agent, options = support(model, refunds := []), {"streamed": streamed, "runner": runner}
    await handle().add_items([RULES, *turns(*range(100))])
    script(api, ToolCall("track", {"order": "A1"}), ToolCall("refund", {"order": "A1"}, "call_r"))
    paused = await run(agent, "Refund A1", session=handle(max_tokens=1), **options)
    if runner is Runner:
        await Runner.resume(agent, session=handle(max_tokens=1), approve=["call_r"])
    else:
        state = await RunState.from_json(agent, paused.to_state().to_json())
        state.approve(state.get_interruptions()[0])
        await run(agent, state, session=handle(max_tokens=1), **options)
    newest = await handle(max_tokens=1).get_items()
    assert (refunds, len(newest), await handle().count()) == (["A1"], 7, 207)
    given = sent(api.model_requests[-1])
    assert (given[:2], given[3:]) == ([RULES, *said(99)], newest[1:-1])
    assert (await all_stored(handle())).count("Be brief.") == 1


async def test_trigger_tokens_compacts_the_stored_list(api, model, handle):
    session = handle(max_tokens=2, compactor=OpenAICompactor(trigger_tokens=28))
    await session.add_items(turns(*range(12)))
    agent = support(model)
    await run(agent, "a", session=session)
    assert api.requests == []  # The default `trigger` would have been reached.
    for text in "bc":
        await run(agent, text, session=session)
    [request] = api.requests
    assert questions(request["input"]) == [*map(str, range(12)), "a", "b"]
    assert (await session.get_items())[0] == SUMMARY


async def test_what_a_filter_may_have_hidden_is_not_compacted(api, model, handle):
    session = handle(max_tokens=2, compactor=OpenAICompactor(trigger_tokens=1))
    await session.add_items(turns("SECRET", "a"))
    config = RunConfig(call_model_input_filter=hide_secrets)
    await run(support(model), "b", session=session, run_config=config)
    assert questions(api.requests[0]["input"]) == ["a", "b"]


async def test_a_long_summary_is_not_compacted_on_every_turn(model, handle):
    session = handle(compactor=Compactor(lambda items: said(*"12345678"), trigger_tokens=8))
    counts = []
    for text in "abcdefgh":
        await run(support(model), text, session=session)
        counts.append(await session.count())
    assert counts == [2, 4, 6, 8, 10, 8, 10, 8]


async def test_either_trigger_is_enough(handle):
    for triggers in ({"trigger": 2, "trigger_tokens": 99}, {"trigger": 99, "trigger_tokens": 4}):
        session = handle(compactor=Compactor(lambda items: said("So far"), **triggers))
        await session.clear_session()
        for expected in (turns("a"), said("So far")):
            await session.add_items(turns("a"))
            await session.run_compaction()
            assert await session.get_items() == expected


async def test_the_sdks_wrapper_replaces_only_what_its_summary_covers(api, client, model, handle):
    session = handle(max_tokens=3)
    await session.add_items([RULES, *turns(*"abc")])
    wrapped = OpenAIResponsesCompactionSession(
        "chat", session, client=client, should_trigger_compaction=lambda context: True
    )
    await agents.Runner.run(support(model), "d", session=wrapped)
    assert questions(sent(api.model_requests[0])) == questions(api.requests[0]["input"]) == [*"cd"]
    assert await handle().get_items() == [RULES, *turns(*"ab"), SUMMARY]
    assert await session.get_items() == [RULES, SUMMARY]
    await wrapped.run_compaction(BY_INPUT)
    assert api.requests[1]["input"] == [RULES, *turns(*"ab"), SUMMARY]
    assert await handle().get_items() == [SUMMARY]


async def test_the_sdks_wrapper_is_refused_a_summary_of_the_window(client, handle):
    session = handle(max_tokens=2)
    await session.add_items(turns(*"ab"))
    for inner, args, message in [
        (session, {"force": True, "response_id": "resp_1"}, "server's copy"),
        (FourMethods(session), BY_INPUT, "max_tokens hides"),
        (FourMethods(session, tasks=True), BY_INPUT, "max_tokens hides"),
    ]:
        with pytest.raises(ConflictError, match=message):
            await OpenAIResponsesCompactionSession("chat", inner, client=client).run_compaction(
                args
            )
    assert await handle().get_items() == turns(*"ab")
    assert await session.version() == 1
