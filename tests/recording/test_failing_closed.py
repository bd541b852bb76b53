"""A request that cannot be recorded, or whose session is not known, is not sent."""

import asyncio
import contextvars
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, contextmanager

import pytest

import turnlog
from support import eventually, said
from support.clients import Client, as_json
from turnlog import ConflictError, ErasedError, NoSessionError, SubjectError, UnavailableError

BOTH = pytest.mark.parametrize("is_async", [False, True], ids=["blocking", "async"])


def asked(session):
    return [call.input[-1]["content"] for call in session.sync.model_calls()]


@BOTH
async def test_a_request_with_no_session_raises_through_each_client(
    provider, client, http, async_http, is_async
):
    with pytest.raises(NoSessionError, match=r"session\.record") as raised:
        await Client(client.api, http, async_http, retries=2).finish("Hi", is_async=is_async)
    assert (provider.received, type(pickle.loads(pickle.dumps(raised.value)))) == (
        [],
        NoSessionError,
    )


def test_a_client_may_be_told_to_send_it(provider, chat):
    with turnlog.http_client(unrecorded="send") as http:
        Client("chat", http).ask("outside")
        with chat.record():
            Client("chat", http).ask("inside")
    assert (len(provider.received), asked(chat)) == (2, ["inside"])
    with pytest.raises(ValueError, match='"refuse" or "send"'):
        turnlog.http_client(unrecorded=True)


def test_the_request_is_committed_before_it_is_sent(provider, chat_client, place):
    chat, elsewhere, seen = place.open().session("chat"), place.open().session("chat").sync, []
    provider.respond = lambda body: seen.extend(elsewhere.model_calls()) or "Fine."
    with chat.record():
        chat_client.ask("Hi")
    assert [(call.request, call.ended) for call in seen] == [(provider.received[0], None)]


@BOTH
async def test_nothing_is_sent_while_the_database_is_locked(
    provider, client, async_http, sqlite_place, is_async
):
    chat = sqlite_place.open(timeout=0.05).session("chat")
    with turnlog.http_client(unrecorded="send") as http, sqlite_place.engine.connect() as other:
        other.exec_driver_sql("BEGIN IMMEDIATE")
        with pytest.raises(UnavailableError), chat.record():
            await Client(client.api, http, async_http, retries=2).finish("Hi", is_async=is_async)
    assert (provider.received, await chat.model_calls()) == ([], [])


def test_an_answer_outlasts_a_database_that_went_down(provider, http, cluster, caplog):
    key, client = turnlog.generate_key(), Client("anthropic", http, retries=2)
    with turnlog.Store(cluster.url, key=key, timeout=0.2, upkeep=False, anchor=False) as store:
        chat = store.session("chat")
        provider.respond = lambda body: cluster.crash() or "In Leeds."
        with chat.record():
            assert client.ask("Where?").content[0].text == "In Leeds."
            with pytest.raises(UnavailableError):
                client.ask("And then?")
        assert (len(provider.received), "wait until" in caplog.text) == (1, True)
        cluster.start()
        with turnlog.Store(cluster.url, key=key, upkeep=False, anchor=False) as other:
            eventually(lambda: other.session("chat").sync.runs()[0].outcome == "completed")
            assert [
                call.response for call in other.session("chat").sync.model_calls()
            ] == provider.answered


def test_a_session_that_refuses_the_record_stops_the_request(provider, chat_client, local, chat):
    chat.sync.add_items(said("Hi"))
    with pytest.raises(SubjectError), local.session("chat", subject="eve").record():
        chat_client.ask("Hi")
    with chat.record():
        local.erase("chat")
        with pytest.raises(ErasedError):
            chat_client.ask("Hi")
    assert provider.received == []


async def test_tasks_at_once_each_keep_their_session(chat_client, local):
    async def talk(name):
        async with local.session(name).record():
            await chat_client.ask_async(name)
            await asyncio.gather(
                asyncio.to_thread(chat_client.ask, name), chat_client.ask_async(name)
            )

    await asyncio.gather(*map(talk, "abc"))
    assert [asked(local.session(name)) for name in "abc"] == [[name] * 3 for name in "abc"]


def test_the_innermost_block_takes_the_call(chat_client, local, chat):
    with chat.record(claim=True):
        with local.session("other").record():
            chat_client.ask("theirs")
        with chat.sync.record("helper"):
            chat_client.ask("nested")
        chat_client.ask("ours")
    assert (asked(chat), asked(local.session("other"))) == (["nested", "ours"], ["theirs"])
    assert [(run.agent, len(run.steps)) for run in chat.sync.runs()] == [
        ("assistant", 1),
        ("helper", 1),
    ]


def test_a_thread_needs_a_bound_client(provider, chat_client, local, chat):
    with chat.record() as run, run.http_client() as bound, ThreadPoolExecutor(4) as pool:
        with pytest.raises(NoSessionError, match=r"run\.http_client"):
            pool.submit(chat_client.ask, "lost").result()
        list(pool.map(Client("chat", bound).ask, "abcd"))
        with local.session("other").record():
            Client("chat", bound).ask("e")
    assert (sorted(asked(chat)), len(provider.received)) == (list("abcde"), 5)


async def test_a_task_that_outlives_its_block_falls_to_no_other(provider, chat_client, local, chat):
    async with local.session("outer").record():
        async with chat.record():
            task = asyncio.create_task(worker(chat_client, go := asyncio.Event()))
        go.set()
        with pytest.raises(NoSessionError, match="outlived"):
            await task
    assert provider.received == []


async def worker(client, go):
    await go.wait()
    await client.ask_async("late")


@BOTH
@pytest.mark.parametrize("claim", [False, True])
async def test_a_stream_that_outlives_its_block_lands_in_its_run(
    provider, client, sqlite_place, chat, is_async, claim
):
    async with chat.record(claim=claim) as run:
        bound = Client(client.api, http := run.http_client(), async_http := run.async_http_client())
        stream = (
            await bound.ask_async("Hi", stream=True) if is_async else bound.ask("Hi", stream=True)
        )
    with chat.record("next", claim=True):
        assert [each async for each in stream] if is_async else list(stream)
        await bound.finish("Later", is_async=is_async)
    elsewhere = sqlite_place.open().session("chat")
    calls, (first, second) = await elsewhere.model_calls(run=run.id), await elsewhere.runs()
    assert [call.response for call in calls] == provider.answered
    assert calls == await elsewhere.model_calls()
    assert (first.outcome, first.usage.total_tokens, second.steps) == ("completed", 240, [])
    assert sqlite_place.open().verify().ok
    http.close()
    await async_http.aclose()


def test_closing_the_store_keeps_a_late_stream_that_was_left(provider, chat_client, sqlite_place):
    with sqlite_place.open() as store:
        with store.session("chat").record():
            stream = chat_client.ask("Hi", stream=True)
        stream.close()
    assert "ended before" in sqlite_place.open().session("chat").sync.model_calls()[0].error


def test_a_generators_block_does_not_reach_its_caller(provider, chat_client, local):
    def replies(name):
        with local.session(name).record():
            for _ in range(2):
                yield chat_client.ask(name)

    first, second = replies("a"), replies("b")
    next(first), next(second)
    with pytest.raises(NoSessionError):
        chat_client.ask("nobody's")
    with local.session("c").record():
        chat_client.ask("c"), next(first), next(second), chat_client.ask("c")
    assert list(first) + list(second) == []
    assert [asked(local.session(name)) for name in "abc"] == [[name] * 2 for name in "abc"]


async def test_the_tasks_of_generators_that_take_turns_are_refused(provider, chat_client, local):
    async def replies(name):
        async with local.session(name).record():
            for _ in range(2):
                yield await asyncio.create_task(chat_client.ask_async(name))

    first, second = replies("a"), replies("b")
    await anext(first)
    for each in (second, first):
        with pytest.raises(NoSessionError) if each is second else ExitStack():
            await anext(each)
    await first.aclose()
    assert [asked(local.session(name)) for name in "ab"] == [["a", "a"], []]


def test_a_generator_whose_steps_run_in_other_contexts_ends_well(provider, chat):
    def replies():
        with chat.record() as run, run.http_client() as bound:
            yield from (Client("chat", bound).ask(text) for text in "ab")

    stream = replies()
    while contextvars.copy_context().run(next, stream, None):
        pass
    assert (asked(chat), chat.sync.runs()[0].outcome) == (["a", "b"], "completed")


async def test_a_context_manager_may_open_the_block(chat_client, chat):
    @contextmanager
    def blocking():
        with chat.record():
            yield

    @asynccontextmanager
    async def waiting():
        async with chat.record():
            yield

    with blocking():
        chat_client.ask("a")
    async with waiting():
        chat_client.ask("b")
    with ExitStack() as stack:
        stack.enter_context(chat.record())
        chat_client.ask("c")
    assert asked(chat) == ["a", "b", "c"]


def test_a_block_takes_a_claim_only_if_asked(chat_client, chat):
    def another(**options):
        with chat.record(**options):
            chat_client.ask("another")

    with ThreadPoolExecutor(1) as pool:
        with chat.record():
            chat_client.ask("free")
            pool.submit(another, claim=True).result()
        with chat.record(claim=True):
            with pytest.raises(ConflictError, match="Another run"):
                pool.submit(another).result()
            patient = pool.submit(another, wait=30)
        patient.result()
    assert asked(chat) == ["free", "another", "another"]


@pytest.mark.parametrize("within", ["no run", "its run", "another session's run"])
async def test_a_compactor_needs_no_session(provider, chat_client, local, within):
    def summarize(items):
        return said(chat_client.ask(as_json(items)).choices[0].message.content)

    chat, other = local.session("chat", compactor=summarize), local.session("other")
    await chat.add_items(said("private"))
    with {"no run": ExitStack, "its run": chat.record}.get(within, other.record)():
        await chat.run_compaction({"force": True})
    assert await chat.get_items() == said("This is answer 1.")
    assert (len(asked(chat)), asked(other)) == (within == "its run", [])


@pytest.mark.parametrize("asker", ["the generator", "its reader"])
async def test_a_task_beside_another_sessions_generator_is_refused(
    provider, chat_client, local, asker
):
    async def replies():
        async with local.session("a").record():
            yield
            yield await asyncio.create_task(chat_client.ask_async("a"))

    stream = replies()
    if asker == "the generator":
        await anext(stream)
    async with local.session("b").record():
        if asker == "its reader":
            await anext(stream)
        asking = asyncio.create_task(chat_client.ask_async("b")) if asker == "its reader" else None
        with pytest.raises(NoSessionError, match="either may have started"):
            await (asking or anext(stream))
    await stream.aclose()
    assert provider.received == []


def test_a_generator_that_is_collected_does_not_wait_for_the_database(sqlite_place, caplog):
    chat = sqlite_place.open(timeout=30).session("chat")

    def replies():
        with chat.record() as run, run.tool("think", None):
            yield

    next(stream := replies())
    with sqlite_place.engine.connect() as other:  # as if the collector ran within a write
        other.exec_driver_sql("BEGIN IMMEDIATE")
        del stream
    eventually(lambda: chat.sync.runs()[0].outcome == "cancelled")
    assert "wait until" not in caplog.text


@pytest.mark.parametrize("claim", [False, True])
def test_a_generator_that_is_closed_frees_its_claim(chat_client, chat, claim):
    def replies():
        with chat.record(claim=True):
            yield

    next(stream := replies()), stream.close()
    with chat.record(claim=claim):
        chat_client.ask("next")
    assert [run.outcome for run in chat.sync.runs()] == ["cancelled", "completed"]


async def test_a_generator_keeps_its_block_when_each_step_is_a_task(chat_client, local):
    async def helper():
        async with local.session("c").record():
            await chat_client.ask_async("c")

    async def replies():
        async with local.session("a").record():
            yield
            yield await chat_client.ask_async("a"), await helper()

    async with local.session("b").record():
        stream = replies()
        for _ in range(3):
            await asyncio.ensure_future(anext(stream, None))
        await chat_client.ask_async("b")
    assert [asked(local.session(name)) for name in "abc"] == [["a"], ["b"], ["c"]]
