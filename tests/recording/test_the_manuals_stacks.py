"""The manual's lines for each stack run, and each request of theirs is recorded once, as it was."""

import httpx2
import pytest

import turnlog
from support import ROOT
from support.manual import examples, run_example
from support.mock_openai import ToolCall

PAGE = ROOT / "docs/runs.md"

# The frameworks warn of each other's versions and of their own experiments.
pytestmark = pytest.mark.filterwarnings(
    "ignore:::(google|langchain|pydantic).*", "ignore::UserWarning"
)


def refund_if_asked(body):
    is_asked = body.get("tools") and body["input"][-1].get("role") == "user"
    return ToolCall("refund", {"order": "A1"}) if is_asked else "It is in Leeds."


async def test_every_request_is_recorded(provider, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TURNLOG_KEY", turnlog.generate_key())
    provider.respond = refund_if_asked
    names = {}
    async with httpx2.AsyncClient() as plain:  # The SDK's own would outlive this test's loop.
        monkeypatch.setattr("agents.models.openai_provider._http_client", plain)
        for code in examples(PAGE):
            await run_example(code, PAGE, names)
    names["client"].close(), names["http"].close(), await names["async_http"].aclose()
    with turnlog.Store("chats.db") as store:
        calls = store.session("ticket-981").sync.model_calls()
        assert store.verify().ok
    *sent, replayed = sorted(provider.received, key=lambda body: body.get("model") == "gpt-5-mini")
    assert replayed == sent[0] | {"model": "gpt-5-mini"}
    assert len(calls) == len(sent) == 11
    for call, body in zip(calls, sent, strict=True):
        assert (call.usage.total_tokens, call.error) == (120, None)
        if call.agent == "Support":  # The Runner's
            assert call.input == body["input"]
        else:
            assert call.request in (body, body | {"modelId": "nova"})


async def test_the_frameworks_that_the_page_only_names_are_recorded_too(provider, chat, async_http):
    from agents import Agent, OpenAIResponsesModel
    from google import genai
    from google.adk.agents import LlmAgent
    from google.adk.models import Gemini
    from google.adk.runners import InMemoryRunner
    from openai import AsyncOpenAI
    from pydantic_ai import Agent as PydanticAgent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    openai = AsyncOpenAI(http_client=async_http)
    gpt = OpenAIChatModel("gpt-5", provider=OpenAIProvider(http_client=async_http))
    client = genai.Client(http_options={"httpx_async_client": async_http})
    adk = LlmAgent(name="support", model=Gemini(model="gemini-3-flash", client=client))
    async with chat.record():
        await openai.responses.create(model="gpt-5", input="Hello")
        await PydanticAgent(gpt).run("Hello")
        await InMemoryRunner(adk).run_debug("Hello", quiet=True)
    agent = Agent(name="Support", model=OpenAIResponsesModel("gpt-5", openai))
    await turnlog.Runner.run(agent, "Hello", session=chat)
    *in_the_block, the_runners = await chat.model_calls()
    assert [call.request for call in in_the_block] == provider.received[:-1]
    assert (len(in_the_block), the_runners.input) == (3, provider.received[-1]["input"])
