"""The SDK's compaction wrapper, with something between it and the Turnlog session."""

from contextlib import nullcontext
from functools import partial

import pytest
from agents import OpenAIResponsesCompactionSession, RunConfig, Runner
from agents.extensions.memory import EncryptedSession
from openai import AsyncOpenAI

from support import said
from support.agents import Forwarding, FourMethods, call, hide_secrets, support_agent
from support.mock_openai import SUMMARY
from turnlog import ConflictError, Store, generate_key

BY_ID = {"force": True, "response_id": "resp-0"}
BY_INPUT = {"force": True, "compaction_mode": "input"}
MODE_SHOWS = {
    "tasks": Forwarding,
    "no tasks": partial(Forwarding, tasks=False),
    "four methods": FourMethods,
}
PROXIES = MODE_SHOWS | {
    "kept methods": partial(Forwarding, remembers=True),
    "four methods in tasks": partial(FourMethods, tasks=True),
}


def refused(match=None, *, by_the_sdk):
    """The wrapper reads the list again, and gives up silently if it is not what it expects."""
    return nullcontext() if by_the_sdk else pytest.raises(ConflictError, match=match)


@pytest.fixture
def session():
    with Store(":memory:", key=generate_key()) as store:
        yield store.session("chat")


@pytest.fixture
async def wrap(api):
    async with AsyncOpenAI() as client:
        yield partial(OpenAIResponsesCompactionSession, "chat", client=client)


@pytest.mark.parametrize("proxy", PROXIES)
@pytest.mark.parametrize("args", [BY_ID, BY_INPUT], ids=["id", "input"])
async def test_the_wrapper_works_where_nothing_was_redacted(session, wrap, proxy, args):
    wrapped = wrap(PROXIES[proxy](session))
    await session.add_items(said("a"))
    await wrapped.run_compaction(args)
    assert await session.get_items() == [SUMMARY]


@pytest.mark.parametrize("proxy", PROXIES)
async def test_a_proxy_that_hides_the_wrappers_call_gets_one_warning(session, wrap, proxy, caplog):
    wrapped = wrap(PROXIES[proxy](session))
    await session.add_items(said("a"))
    for _ in range(3):
        await wrapped.run_compaction(BY_INPUT)
    hidden = proxy not in ("no tasks", "four methods")  # Another task hides at least the clear.
    assert caplog.text.count("A proxy hides") == hidden


@pytest.mark.parametrize("proxy", PROXIES)
async def test_runs_compact_by_themselves(session, wrap, proxy):
    def due(context):
        return len(context["session_items"]) > 4

    wrapped = wrap(PROXIES[proxy](session), should_trigger_compaction=due)
    agent = support_agent(call("track", order="7"))
    for text in "ab":
        await Runner.run(agent, text, session=wrapped)
    assert await session.get_items() == [SUMMARY]


@pytest.mark.parametrize("proxy", PROXIES)
async def test_the_providers_copy_does_not_bring_redacted_text_back(session, wrap, proxy):
    wrapped = wrap(PROXIES[proxy](session))
    await session.add_items(said("card 4111"))
    await wrapped.run_compaction({"compaction_mode": "input"})  # It is not due.
    await session.redact("4111")
    with refused("server's copy", by_the_sdk="four" in proxy):
        await wrapped.run_compaction(BY_ID)
    assert await session.get_items() == said("card [redacted]")
    with pytest.raises(ConflictError, match="server's copy"):  # A new one has no old list to go by.
        await wrap(PROXIES[proxy](session)).run_compaction(BY_ID)
    assert await session.get_items() == said("card [redacted]")


@pytest.mark.parametrize("proxy", MODE_SHOWS)
async def test_runs_and_the_input_mode_work_after_a_redaction(session, wrap, api, proxy):
    await session.add_items(said("card 4111"))
    await session.redact("4111")
    wrapped = wrap(PROXIES[proxy](session))
    await Runner.run(support_agent(call("track", order="7")), "a", session=wrapped)
    await wrapped.run_compaction(BY_INPUT)
    assert api.requests[0]["input"][0] == said("card [redacted]")[0]
    assert await session.get_items() == [SUMMARY]


@pytest.mark.parametrize("proxy", PROXIES)
async def test_a_redaction_during_the_request_drops_the_summary(session, wrap, api, proxy):
    await session.add_items(said("card 4111"))
    api.during_request = lambda: session.sync.redact("4111")
    with refused(by_the_sdk="four" in proxy):
        await wrap(PROXIES[proxy](session)).run_compaction(BY_INPUT)
    assert await session.get_items() == said("card [redacted]")


async def test_the_wrappers_own_cache_does_not_bring_redacted_text_back(session, wrap, api):
    wrapped = wrap(FourMethods(session))
    await Runner.run(support_agent(), "card 4111", session=wrapped)
    await session.redact("4111")
    before = await session.get_items()
    await wrapped.run_compaction(BY_INPUT)  # The wrapper gives up by itself.
    assert await session.get_items() == before
    assert api.requests == []


async def test_an_append_during_the_request_is_not_cleared_away(session, wrap, api):
    await session.add_items(said("a"))
    api.during_request = lambda: session.sync.add_items(said("meanwhile"))
    with pytest.raises(ConflictError):
        await wrap(Forwarding(session)).run_compaction(BY_INPUT)
    assert await session.get_items() == said("a", "meanwhile")


@pytest.mark.parametrize("outside", [False, True])
async def test_encrypted_session_hides_no_redaction(session, wrap, api, outside):
    encrypted = partial(EncryptedSession, "chat", encryption_key="key")
    wrapped = encrypted(wrap(session)) if outside else wrap(encrypted(session))
    await wrapped.add_items(said("card 4111", "b"))
    await session.redact_item(0)
    for arguments in (BY_ID, BY_INPUT):  # It compacts no list with an item that it cannot decrypt.
        await wrapped.run_compaction(arguments)
    assert (api.requests, await wrapped.get_items()) == ([], said("b"))
    await session.clear_session()
    await wrapped.add_items(said("b"))
    with pytest.raises(ConflictError, match="server's copy"):
        await wrapped.run_compaction(BY_ID)
    await wrapped.run_compaction(BY_INPUT)
    assert (api.requests[-1]["input"], await wrapped.get_items()) == (said("b"), [SUMMARY])


async def test_a_copy_that_a_filter_thinned_does_not_replace_the_list(session, wrap, api):
    wrapped = wrap(session)
    await session.add_items(said("SECRET"))
    config = RunConfig(call_model_input_filter=hide_secrets)
    await Runner.run(support_agent(), "a", session=wrapped, run_config=config)
    with pytest.raises(ConflictError, match="server's copy"):
        await wrapped.run_compaction({"force": True})
    assert (api.requests, await session.count()) == ([], 3)
