"""Each record is compared with the body that the provider received, and the answer that it gave."""

import copy
import gc
import gzip
import json
import pickle
import threading
from contextlib import suppress

import httpx2
import msgspec
import pytest

import turnlog
from support import eventually, said
from support.clients import INSTRUCTIONS, Client, as_json, message
from support.mock_openai import Cut, ToolCall
from support.mock_providers import ANSWERING, KEY
from support.runs import all_stored
from turnlog import InvalidItemError, Usage

TEXT = 'Zoë said "hello" 👋, and\u2028left.'
BOTH = pytest.mark.parametrize("is_async", [False, True], ids=["blocking", "async"])
STREAMED = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


@BOTH
@STREAMED
@pytest.mark.parametrize("gzips", [False, True], ids=["identity", "gzip"])
async def test_the_request_and_the_answer_are_whole(
    provider, client, chat, is_async, stream, gzips
):
    answers = iter([TEXT, ToolCall("track", {"order": TEXT})])
    provider.gzips, provider.respond = gzips, lambda body: next(answers)
    async with chat.record(agent="support", labels={"prompt": "v7"}) as run:
        for _ in range(2):
            await client.finish(TEXT, is_async=is_async, stream=stream)
    calls, [recorded] = await chat.model_calls(), await chat.runs()
    assert [call.request for call in calls] == provider.received
    assert [call.response for call in calls] == provider.answered
    for call in calls:
        assert (call.api, call.agent, call.run, call.error) == (client.api, "support", run.id, None)
        assert (call.model, call.response_model, call.streamed) == ("the-model", ANSWERING, stream)
        assert (call.instructions, call.input) == (INSTRUCTIONS, [message(client.api, TEXT)])
        assert ("track" in as_json(call.tools), "left." in as_json(call.output)) == (True, True)
        assert call.response_id[-1] in "12"
        assert call.usage == Usage(
            requests=1, input_tokens=100, output_tokens=20, total_tokens=120, cached_tokens=30,
            cache_write_tokens=10 * (client.api != "gemini"),
            reasoning_tokens=5 * (client.api != "anthropic"),
        )  # fmt: skip
    assert (recorded.outcome, recorded.actor, recorded.labels) == (
        "completed",
        "ann",
        {"prompt": "v7"},
    )
    assert (recorded.usage.total_tokens, await chat.get_items()) == (240, [])
    assert KEY not in await all_stored(chat)


@BOTH
@pytest.mark.parametrize("gzips", [False, True], ids=["identity", "gzip"])
async def test_a_cut_stream_keeps_what_arrived(provider, client, chat, is_async, gzips):
    provider.gzips, provider.respond = gzips, lambda body: Cut("Your refund is ")
    with pytest.raises(Exception, match=r"(?i)connection"), chat.record():
        await client.finish("Hello", is_async=is_async, stream=True)
    [call], [run] = await chat.model_calls(), await chat.runs()
    assert (call.request, call.usage, run.outcome) == (provider.received[0], None, "failed")
    assert ('"Your refund is "' in as_json(call.output), "Protocol" in call.error) == (True, True)
    assert (run.usage.requests, run.usage.unreported_calls) == (1, 1)


@pytest.mark.parametrize("how", ["closed", "dropped"])
def test_a_stream_arrives_as_it_is_sent_and_may_be_left(provider, client, chat, how):
    has_left = threading.Event()
    provider.respond, provider.midway = lambda body: "Hello" * 20, lambda: has_left.wait(30)
    with chat.record():
        stream = client.ask("Hi", stream=True)
        next(each for each in stream if "Hello" in repr(each))
        assert chat.sync.model_calls()[0].ended is None
        stream.close() if how == "closed" else (stream := None)
        gc.collect()
    has_left.set()
    [call] = chat.sync.model_calls()
    assert ("Hello" in as_json(call.output), "ended before" in call.error) == (True, True)


@BOTH
@STREAMED
async def test_each_retry_is_a_call(provider, client, http, async_http, chat, is_async, stream):
    answers = iter([500, 503, "Now it works."])
    provider.respond = lambda body: next(answers)
    async with chat.record():
        await Client(client.api, http, async_http, 2).finish("Hi", is_async=is_async, stream=stream)
    calls, [run] = await chat.model_calls(), await chat.runs()
    assert [call.request for call in calls] == provider.received
    assert [call.error and call.error[:8] for call in calls] == ["HTTP 500", "HTTP 503", None]
    assert (run.usage.requests, run.usage.unreported_calls, run.usage.total_tokens) == (3, 2, 120)
    assert sum(len(event.details.get("copies", ())) for event in await chat.events()) == 2


async def test_an_error_that_quotes_the_key_is_stored_without_it(provider, client, chat):
    provider.respond = lambda body: 401
    with pytest.raises(Exception, match="may not ask"), chat.record():
        client.ask("Hi")
    [call], [run] = await chat.model_calls(), await chat.runs()
    for text in (call.error, call.response["error"]["message"], run.error):
        assert "[omitted] may not ask" in text
    assert KEY not in await all_stored(chat)


@STREAMED
async def test_credentials_in_a_body_or_a_url_stay_out(provider, http, chat, stream):
    server = {"type": "mcp", "server_label": "shop", "server_url": "https://a.test/?key=in-the-url"}
    server |= {"authorization": "an-oauth-token", "headers": {"X-Key": "in-a-header"}}
    source = {"parameters": {"authentication": {"type": "api_key", "key": "a-search-key"}}}
    extra = {"extra_query": {"key": "in-the-query"}, "extra_body": {"data_sources": [source]}}
    with chat.record():
        answer = Client("responses", http).ask("Hi", tools=[server], stream=stream, **extra)
        assert list(answer)
    stored, [call] = await all_stored(chat), await chat.model_calls()
    secrets = "in-the-url", "an-oauth-token", "in-a-header", "a-search-key", "in-the-query"
    assert [each for each in secrets if each in stored] == []
    assert call.response["tools"] == call.request["tools"]
    assert call.tools[0]["authorization"] == "[omitted]"


def test_azure_has_the_deployment_as_its_model(provider, http, chat):
    from openai import AzureOpenAI

    azure = AzureOpenAI(azure_endpoint=provider.url, api_key=KEY, api_version="1", http_client=http)
    with chat.record():
        azure.chat.completions.create(model="prod", messages=said("Hi"))
        http.post(f"{provider.url}/openai/deployments/test/chat/completions", json={"messages": []})
    calls = chat.sync.model_calls()
    assert [call.request for call in calls] == provider.received
    assert [call.model for call in calls] == ["prod", "test"]


@pytest.mark.parametrize(
    "path",
    [
        "/v1/embeddings",
        "/v1/responses/compact",
        "/v1/messages/count_tokens",
        "/v1/messages/batches",
        "/v1/threads/t1/messages",
        "/v1beta/models/gemini:countTokens",
    ],
)
def test_other_requests_pass_through(provider, http, chat, path):
    assert http.post(provider.url + path, json={}).is_success
    with chat.record():
        http.post(provider.url + path, json={})
    assert (provider.others, chat.sync.model_calls()) == ([path] * 2, [])


BODIES = [
    {"model": "m", "input": "Hi", "instructions": None, "tools": None},
    {"input": [], "instructions": [{"role": "developer", "content": "Be brief."}], "tools": []},
    {"prompt": {"id": "pmpt_1"}, "metadata": {"password_reset": True}},
    {"messages": [*said("a", "b", role="system"), *said("c"), *said("d", role="system")]},
    {"messages": ["not an object"], "system": "", "model": None, "temperature": float("inf")},
    {"contents": {"parts": [{"text": "Hi"}]}, "system_instruction": {"parts": {"text": "Be"}}},
    {"contents": [], "systemInstruction": {"role": None, "parts": []}, "tools": {"a": 1}},
    {"messages": said("\ud83d", "\0", "same", "same"), "n": 2**70},
]


def answering(handler):
    return turnlog.http_client(transport=httpx2.MockTransport(handler), base_url="http://a.test")


@pytest.mark.parametrize("body", BODIES)
def test_a_body_of_any_shape_comes_back_as_it_was(chat, body):
    with answering(lambda _: httpx2.Response(200, json={"odd": [1]})) as http, chat.record():
        http.post("/v1/responses", content=json.dumps(body))
        packed = gzip.compress(json.dumps(body).encode())
        http.post("/v1/responses", content=iter([packed]), headers={"content-encoding": "gzip"})
    for call in chat.sync.model_calls():
        assert (call.request, call.response, call.usage) == (body, {"odd": [1]}, None)
        assert bool(call.partial) == ("prompt" in body)


@pytest.mark.parametrize("body", [b"", b"[1]", b"\xff", b'{"a": ' * 300 + b"1" + b"}" * 300])
def test_a_body_that_cannot_be_recorded_is_not_sent(chat, body):
    with answering(pytest.fail) as http, chat.record(), pytest.raises(InvalidItemError):
        http.post("/v1/responses", content=body)
    assert chat.sync.model_calls() == []


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (httpx2.Response(502, text="<html>Bad gateway</html>"), "HTTP 502: <html>Bad gateway"),
        (httpx2.Response(200, text="<html>Log in</html>"), "not JSON: <html>Log in"),
        (httpx2.Response(200, text='data: {"choices": 7}\n\n'), "could not be read"),
        (httpx2.Response(200, text='data: {"error": {"message": "Busy"}}\n\n'), "Busy"),
        (httpx2.Response(200, text='{"a": ' * 300 + "1" + "}" * 300), "nested past the limit"),
        (httpx2.ConnectError("Refused"), "ConnectError: Refused"),
    ],
)
def test_a_bad_answer_reaches_the_caller_and_is_named(chat, answer, error):
    def handler(request):
        if isinstance(answer, Exception):
            raise answer
        return answer

    with answering(handler) as http, chat.record(), suppress(httpx2.ConnectError):
        assert http.post("/v1/chat/completions", json={}).text == answer.text
    assert error in chat.sync.model_calls()[0].error


def test_the_environments_proxy_is_used(provider, chat, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", provider.url)
    for name in ("http_proxy", "NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    with turnlog.http_client() as http, chat.record():
        response = http.post("http://127.0.0.1:9/v1/responses", json={"input": "Hi"})
    assert (response.json(), http.timeout.read) == (chat.sync.model_calls()[0].response, 600)


def test_an_answer_is_stored_while_its_block_goes_on(chat_client, chat, sqlite_place):
    elsewhere = sqlite_place.open().session("chat").sync
    with chat.record():
        chat_client.ask("Hi")
        eventually(lambda: elsewhere.model_calls()[0].ended)


def test_a_call_is_a_plain_value_to_its_reader(provider, chat_client, chat):
    with chat.record():
        chat_client.ask("Hi")
        chat_client.ask("Hi", "And?")
    first, second = chat.sync.model_calls()
    first.input[0]["content"] = first.request["messages"][1]["content"] = "changed"
    assert (first.input, second.input) == (said("Hi"), said("Hi", "And?"))
    assert pickle.loads(pickle.dumps(first)) == copy.deepcopy(first) == first != second
    assert msgspec.to_builtins(second)["request"] == provider.received[1]


def test_what_only_sounds_like_a_credential_stays(chat):
    example = {"query": {"a": "b"}, "page_token": "abcdefg"}
    tool = {"name": "f", "input_schema": {}, "input_examples": [example]}
    body = {"tools": [tool], "eos_token": "</s>", "metadata": {"secretary": "Ann"}}
    with answering(lambda _: httpx2.Response(200, json={})) as http, chat.record():
        http.post("/v1/messages", json=body)
    assert chat.sync.model_calls()[0].request == body


@pytest.mark.parametrize("status", [200, 401])
async def test_a_credential_is_left_out_of_an_input_and_of_an_error(chat, status):
    def sign(request):
        request.headers["authorization"] = "Bearer Quokka-1"
        return request

    tools = [{"type": "mcp", "server_label": "x", "authorization": "Quokka-2"}]
    refusal = httpx2.Response(status, json={"error": {"message": "Quokka-1 is no key"}})
    with answering(lambda _: refusal) as http, chat.record():
        body = {"input": [{"type": "additional_tools", "tools": tools}]}
        http.post("/v1/responses", json=body, auth=sign)
    assert ("Quokka" in await all_stored(chat), "no key" in await all_stored(chat)) == (False, True)
