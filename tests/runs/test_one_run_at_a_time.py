import asyncio
import subprocess
import sys
import time
from contextvars import copy_context

import pytest
from agents import function_tool

from support import ROOT, said
from support.mock_openai import ToolCall
from support.runs import run, script, steps, support
from turnlog import ConflictError, ErasedError, Runner
from turnlog.format import times

TRACK = ToolCall("track", {"order": "A1"})


def with_a_tool_that(model, action):
    @function_tool(failure_error_function=None)
    async def track(order: str) -> str:
        await action()
        return "done"

    return support(model, tools=[track])


def let_time_pass(monkeypatch, seconds):
    now = times.now
    monkeypatch.setattr(times, "now", lambda: now() + int(seconds * 1e6))


async def test_a_second_run_is_refused_and_stores_nothing(api, model, streamed, place):
    here, there = (place.open().session("chat") for _ in range(2))
    started, go_on = asyncio.Event(), asyncio.Event()
    agent = with_a_tool_that(model, lambda: (started.set(), go_on.wait())[1])
    script(api, TRACK)
    first = asyncio.create_task(run(agent, "A", session=here))
    await started.wait()
    version = await there.version()
    for wait in (False, 0.05):
        with pytest.raises(ConflictError, match="Another run has this session"):
            await run(agent, "B", session=there, streamed=streamed, wait=wait)
    for move in (there.rewind, there.revert):
        with pytest.raises(ConflictError, match="A run has this session"):
            await move(0)
    assert (await there.version(), len(api.model_requests)) == (version, 1)
    go_on.set()
    await first
    await run(agent, "B", session=there, streamed=streamed)
    assert [each.outcome for each in await here.runs()] == ["completed"] * 2


async def test_runs_that_wait_take_turns(api, model, streamed, place):
    api.respond = lambda body: f"answer to {body['input'][-1]['content']}"
    sessions = [place.open().session("chat") for _ in range(4)]
    options = {"streamed": streamed, "wait": True}
    await asyncio.gather(
        *(run(support(model), str(n), session=each, **options) for n, each in enumerate(sessions))
    )
    items = await sessions[0].get_items()
    pairs = [
        (q["content"], a["content"][0]["text"]) for q, a in zip(*[iter(items)] * 2, strict=True)
    ]
    assert sorted(pairs) == [(str(n), f"answer to {n}") for n in range(4)]


async def test_a_nested_run_shares_the_claim(api, model, store, session):
    inner = support(model, name="Inner")
    agent = with_a_tool_that(model, lambda: run(inner, "B", session=store.session("chat")))
    script(api, TRACK)
    await run(agent, "A", session=session)
    [recorded] = await session.runs()
    assert [s.agent for s in recorded.steps if s.kind == "model_call"] == [
        *("Support", "Inner", "Support")
    ]


async def test_a_claim_is_renewed_with_no_event_while_the_loop_is_blocked(api, model, store):
    session, seen = store.session("chat"), []

    async def block():
        seen.append(session.sync.version())
        time.sleep(1.3)
        store.rebuild()
        seen.extend([session.sync.version(), session.sync.runs()[0].outcome, store.verify().ok])

    script(api, TRACK)
    await run(with_a_tool_that(model, block), "A", session=session, claim_seconds=1)
    assert seen[1:] == [seen[0], "running", True]


@pytest.mark.parametrize("taken_over", [False, True])
async def test_a_run_that_lost_its_claim_writes_nothing_more(
    api, model, streamed, place, monkeypatch, caplog, taken_over
):
    here, there, versions = place.open().session("chat"), place.open().session("chat"), []

    async def sleep_too_long():
        let_time_pass(monkeypatch, 31)
        if taken_over:
            await asyncio.create_task(run(support(model), "B", session=there), context=outside)
        versions.append(await there.version())
        with pytest.raises(ConflictError):
            await here.add_items(said("from the tool"))

    outside = copy_context()
    script(api, TRACK)
    with pytest.raises(ConflictError, match="lost its claim"):
        await run(with_a_tool_that(model, sleep_too_long), "A", session=here, streamed=streamed)
    assert versions == [await there.version()]
    outcomes = [each.outcome for each in await there.runs()]
    assert outcomes == ["lost", "completed"][: 1 + taken_over]
    assert "reads as lost" in caplog.text


async def test_a_run_that_lost_its_claim_starts_no_tool(api, model, streamed, chat, monkeypatch):
    api.respond = lambda body: (let_time_pass(monkeypatch, 31), TRACK)[1]
    with pytest.raises(ConflictError, match="lost its claim"):
        await run(with_a_tool_that(model, pytest.fail), "A", session=chat, streamed=streamed)


async def test_a_claim_from_a_clock_far_ahead_does_not_last(api, model, chat, monkeypatch):
    async def put_the_clock_right():
        ahead.undo()
        outcomes.append((await chat.runs())[0].outcome)

    script(api, TRACK)
    outcomes = []
    with monkeypatch.context() as ahead:
        let_time_pass(ahead, 10 * 365 * 86_400)
        with pytest.raises(ConflictError):
            await run(with_a_tool_that(model, put_the_clock_right), "A", session=chat)
    assert outcomes == ["lost"]
    await run(support(model), "B", session=chat)


async def test_a_run_does_not_revive_a_session_that_was_erased_under_it(api, model, store, session):
    async def erase():
        store.erase("chat")
        store.reopen("chat")

    script(api, TRACK)
    with pytest.raises(ErasedError):
        await run(with_a_tool_that(model, erase), "A", session=session)
    assert await store.session("chat").version() == 0
    assert store.verify()


KILLED = """
import asyncio, os, sys
from agents import RunConfig, function_tool
from turnlog import Runner, Store
from support.runs import support

@function_tool(needs_approval=True)
def refund(order: str) -> str:
    os._exit(9)

session = Store(sys.argv[1], key=sys.argv[2]).session("chat")
agent = support("gpt-4.1", tools=[refund])
options = {"session": session, "claim_seconds": 1, "run_config": RunConfig(tracing_disabled=True)}
if sys.argv[3] == "run":
    Runner.run_sync(agent, "Hello", **options)
else:
    asyncio.run(Runner.resume(agent, approve=["call_1"], **options))
"""


def start(place, how):
    command = [sys.executable, "-c", KILLED, place.url, place.key, how]
    return subprocess.Popen(command, cwd=ROOT / "tests")


async def test_a_killed_process_leaves_a_call_with_no_end_and_a_lost_run(api, model, sqlite_place):
    session = sqlite_place.open().session("chat")
    api.respond = lambda body: (process.kill(), process.wait(), "late")[2]
    api.handle_error = lambda *_: None
    with start(sqlite_place, "run") as process:
        assert process.wait(60) == -9
    script(api)
    await run(support(model), "Again", session=session, wait=30)
    assert [(each.outcome, bool(each.ended)) for each in await session.runs()] == [
        ("lost", False),
        ("completed", True),
    ]
    assert [call.ended is None for call in await session.model_calls()] == [True, False]


async def test_a_crash_after_an_approval_is_never_retried(api, model, postgres_place, monkeypatch):
    session, refunds = postgres_place.open().session("chat"), []
    agent = support(model, refunds)
    script(api, ToolCall("refund", {"order": "A1"}))
    await run(agent, "Refund A1", session=session)
    with start(postgres_place, "resume") as process:
        assert process.wait(60) == 9
    let_time_pass(monkeypatch, 2)
    [recorded] = await session.runs()
    assert (recorded.outcome, steps(recorded)[-1]) == ("lost", ("tool_start", "refund"))
    with pytest.raises(ConflictError):
        await Runner.resume(agent, session=session, approve=["call_1"])
    assert (await session.pending(), refunds) == ([], [])
