"""The recorder with no framework: blocking or async, with a claim or without."""

import asyncio
import threading

import pytest

from support import eventually, python, said
from turnlog import ConflictError, ErasedError, Store, Usage, generate_key
from turnlog.api.adapting import store_handle
from turnlog.format import times
from turnlog.runtime.calls import run_blocking
from turnlog.sessions.recorder import (
    Claim,
    ModelAddress,
    ModelReply,
    ModelRequest,
    Recorder,
    RunTerms,
)
from turnlog.sessions.runs.pauses import PausedState, WaitingCall
from turnlog.sessions.runs.reading import start_of_runs_at
from turnlog.sessions.runs.resuming import Resumption
from turnlog.wire.credentials import Credentials

WITH_NO_FRAMEWORK = """
import asyncio, sys, turnlog

def no_loop(*arguments):
    raise AssertionError("An event loop was made.")

asyncio.BaseEventLoop.__init__ = no_loop
question, answer = {"role": "user", "content": "Where?"}, {"role": "assistant", "content": "Leeds"}

with turnlog.Store(":memory:", key=turnlog.generate_key()) as store:
    chat = store.session("chat", actor="ann").sync
    with chat.record("support", claim=sys.argv[1] == "claimed") as run:
        chat.add_items([question])
        with run.call(model="small", input=[question]) as call:
            call.answer(output="Leeds", usage=turnlog.Usage(input_tokens=3, output_tokens=1))
        with run.tool("track", {}, call_id="t1"):
            chat.add_items([answer])
    [run], [call] = chat.runs(), chat.model_calls(item=chat.entries()[-1].id)
    assert (run.agent, run.actor, run.outcome) == ("support", "ann", "completed")
    assert [step.kind for step in run.steps] == ["model_call", "tool_start", "tool_end"]
    assert (call.run, call.model, call.usage.total_tokens) == (run.id, "small", 4)
    assert (call.input, call.output) == ([question], [answer])
    assert store.verify().ok
print(sorted({"agents", "openai", "langgraph", "langchain_core", "httpx2"} & sys.modules.keys()))
"""
PAUSED = PausedState(
    {"turn": 1}, said("a"), [{"call_id": "t1", "arguments": "{}"}], [],
    [WaitingCall("t1", "refund", "clerk", 0)],
)  # fmt: skip


@pytest.mark.parametrize("how", ["claimed", "unclaimed"])
def test_a_plain_blocking_function_records_a_run_with_no_framework(how):
    assert python(WITH_NO_FRAMEWORK, how) == "[]\n"


def handle_of(store):
    return store_handle(store).blocking.open("chat")


class Blocking:
    """A recorder whose methods give their results, and not coroutines."""

    def __init__(self, recorder):
        self._recorder = recorder.blocking

    def __getattr__(self, name):
        def method(*arguments, **options):
            result = getattr(self._recorder, name)(*arguments, **options)
            return run_blocking(result) if asyncio.iscoroutine(result) else result

        return method


def begun(store, agent, resuming=None, **terms):
    run = Blocking(Recorder(handle_of(store), agent, RunTerms(**terms), resuming))
    run.begin()
    return run


def request(text):
    return ModelRequest(agent="any", model=ModelAddress("small", "Client"), input=said(text))


def reply(text, tokens=1):
    return ModelReply(output=said(text, role="assistant"), usage=Usage(total_tokens=tokens))


def outcomes(store):
    return [(run.agent, run.outcome) for run in store.session("chat").sync.runs()]


def overlap(store):
    first, second = begun(store, "first"), begun(store, "second")
    one, two = first.call(request("1")), second.call(request("2"))
    second.reply(two, reply("two", 20))
    second.step("handoff", name="of the second")
    second.end("failed", "It broke.")
    first.reply(one, reply("one", 10))
    first.reply(first.call(request("3")), reply("three", 5))
    first.end("completed")


def in_brief(store):
    chat = store.session("chat").sync
    return [
        (run.agent, run.outcome, run.usage.total_tokens, [step.name for step in run.steps],
         [call.output[0]["content"] for call in chat.model_calls(run=run.id)])
        for run in chat.runs()
    ]  # fmt: skip


OVERLAPPED = [
    ("first", "completed", 15, ["small", "small"], ["one", "three"]),
    ("second", "failed", 20, ["small", "of the second"], ["two"]),
]


def test_runs_with_no_claim_overlap_and_keep_their_own_records(store):
    overlap(store)
    assert in_brief(store) == OVERLAPPED
    assert store.verify().ok


async def test_the_runs_under_way_at_a_version_include_one_that_another_has_overtaken(store):
    overlap(store)
    chat = store.session("chat")
    (first, _), end = await chat.runs(), await chat.version()
    starts = await chat._core.read(lambda log: [start_of_runs_at(log, v) for v in (1, 2, end)])
    assert starts == [1, first.id, first.id]


def test_records_keep_their_run_through_a_redaction_of_numbers_and_a_copy_under_new_keys(
    store, tmp_path
):
    overlap(store)
    for number in "12":
        store.session("chat").sync.redact(number)
    store.copy_to(tmp_path / "copy.db", key=(key := generate_key()), new_keys=True)
    with Store(tmp_path / "copy.db", key=key) as copy:
        assert in_brief(copy) == OVERLAPPED
        assert copy.verify().ok


def test_many_threads_record_on_one_session_at_once(store):
    def work(name):
        run = begun(store, name)
        for _ in range(3):
            run.reply(run.call(request(name)), reply(name))
        run.end("completed")

    threads = [threading.Thread(target=work, args=[name]) for name in "abcd"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    expected = [(name, "completed", 3, ["small"] * 3, [name] * 3) for name in "abcd"]
    assert sorted(in_brief(store)) == expected


def test_a_claim_keeps_out_a_run_that_asks_for_none(store):
    claimed = begun(store, "claimed", claim=Claim())
    with pytest.raises(ConflictError, match="Another run has this session"):
        begun(store, "refused")
    (ending := threading.Timer(0.1, claimed.end, ["completed"])).start()
    begun(store, "patient", wait=30).end("completed")
    ending.join()
    assert outcomes(store) == [("claimed", "completed"), ("patient", "completed")]


@pytest.mark.parametrize("pauses", [False, True])
def test_a_run_with_no_claim_never_takes_a_later_runs_claim_or_pause(store, pauses):
    chat = store.session("chat").sync
    chat.add_items(said("a"))
    free = begun(store, "free")
    claimed = begun(store, "claimed", claim=Claim())
    with free.active(), pytest.raises(ConflictError, match="A run has this session"):
        chat.rewind(0)
    if pauses:
        claimed.pause(PAUSED)
    free.reply(free.call(request("1")), reply("one"))
    free.end("completed")
    if pauses:
        begun(store, "meanwhile").end("completed")
        assert [each.tool for each in chat.pending()] == ["refund"]
        pause = run_blocking(handle_of(store).pause_for({"t1": True}))
        assert pause.state == PAUSED
        claimed = begun(store, "", claim=Claim(), resuming=Resumption({"t1": True}, pause))
    claimed.end("completed")
    assert in_brief(store) == [
        ("free", "completed", 1, ["small"], ["one"]),
        ("claimed", "completed", 0, ["refund"] * pauses, []),
        *[("meanwhile", "completed", 0, [], [])] * pauses,
    ]
    assert store.verify().ok


def test_a_page_of_runs_or_calls_reads_only_its_own_events(place, store):
    for number in range(3):
        run = begun(store, "support", claim=Claim())
        run.reply(run.call(request(str(number))), reply("done"))
        run.end("completed")
    first, second, third = store.session("chat").sync.runs()
    place.tamper("UPDATE turnlog_events SET mac = uid WHERE version = :at", at=first.id)
    chat = place.open().session("chat").sync
    assert chat.runs(after=first.id) == [second, third]
    assert [call.run for call in chat.model_calls(after=second.id)] == [second.id, third.id]
    assert [call.input for call in chat.model_calls(run=third.id)] == [said("2")]


def test_a_run_with_no_claim_neither_pauses_nor_resumes(store):
    with pytest.raises(ValueError, match="Only a run with a claim"):
        begun(store, "free").pause(PAUSED)
    with pytest.raises(ValueError, match="Only a run with a claim"):
        begun(store, "free", resuming=Resumption({"t1": True}))


def test_a_run_with_no_claim_writes_nothing_after_its_end_or_an_erasure(store):
    ended, late = begun(store, "ended"), begun(store, "late")
    ended.end("completed")
    with pytest.raises(ConflictError, match="has ended"):
        ended.call(request("1"))
    store.erase("chat")
    store.reopen("chat")
    with pytest.raises(ErasedError):
        late.call(request("1"))
    assert store.session("chat").sync.version() == 0


def test_a_run_with_no_claim_reads_as_lost_after_an_hour_of_silence(store, monkeypatch):
    begun(store, "silent")
    assert outcomes(store) == [("silent", "running")]
    now = times.now
    monkeypatch.setattr(times, "now", lambda: now() + 3601_000_000)
    assert outcomes(store) == [("silent", "lost")]


@pytest.mark.parametrize("claim", [None, Claim()])
def test_a_note_that_is_written_in_the_background_has_no_redacted_text(store, claim):
    chat, run = store.session("chat").sync, begun(store, "support", claim=claim)
    chat.add_items(said("My card is 4111-1111."))
    call = run.call(request("My card is 4111-1111."))
    chat.redact("4111-1111")
    run.reply(call, reply("You said 4111-1111."))
    eventually(lambda: chat.model_calls()[0].ended)
    assert chat.model_calls()[0].output == said("You said [redacted].", role="assistant")
    run.end("completed")


def test_a_blocking_run_is_masked(place):
    store = place.open(mask=lambda text: text.replace("4111", "####"))
    run = begun(store, "support")
    run.reply(run.call(request("card 4111")), reply("You said 4111."))
    run.end("failed", "4111 was declined")
    chat = store.session("chat").sync
    [call], [ended] = chat.model_calls(), chat.runs()
    assert (call.input, call.masked, ended.error) == (said("card ####"), True, "#### was declined")
    assert call.output == said("You said ####.", role="assistant")


@pytest.mark.parametrize("claim", [None, Claim()])
async def test_tasks_that_use_the_session_at_once_begin_one_run(store, claim):
    run = Recorder(store_handle(store).open("chat"), "support", RunTerms(claim=claim))
    with run.active():
        await asyncio.gather(run.begin(), store.session("chat").count(), run.call(request("1")))
    await run.end("completed")
    assert outcomes(store) == [("support", "completed")]


@pytest.mark.parametrize("writes", [False, True])
async def test_a_run_that_stored_nothing_ends_only_if_a_write_still_begins_it(sqlite_place, writes):
    chat = sqlite_place.open().session("chat")
    recorder = Recorder(chat._core, "graph")
    with recorder.active():
        recorder.end_if_begun(asyncio.CancelledError(), Credentials())
        if writes:
            await chat.add_items(said("late"))
    assert [run.outcome for run in await chat.runs()] == ["cancelled"] * writes
