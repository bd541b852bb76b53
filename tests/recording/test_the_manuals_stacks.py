"""The manual's lines for each stack run, and each request of theirs is recorded once, as it was."""

import pytest

import turnlog
from support import ROOT
from support.manual import examples, run_example

PAGE = ROOT / "docs/recording.md"


# The frameworks warn of each other's versions and of their own experiments.
@pytest.mark.filterwarnings("ignore:::(google|langchain|pydantic).*", "ignore::UserWarning")
async def test_every_request_is_recorded(provider, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TURNLOG_KEY", turnlog.generate_key())
    names = {}
    for code in examples(PAGE):
        await run_example(code, PAGE, names)
    names["client"].close(), names["http"].close(), await names["async_http"].aclose()
    with turnlog.Store("chats.db") as store:
        sessions = [store.session(name).sync for name in ("ticket-981", "ticket-982")]
        calls = sorted((c for e in sessions for c in e.model_calls()), key=lambda c: c.started)
        assert store.verify().ok
    assert len(calls) == len(provider.received) == 13
    for call, body in zip(calls, provider.received, strict=True):
        assert (call.usage.total_tokens, call.error) == (120, None)
        if call.agent == "Support":  # The Runner's
            assert call.input == body["input"]
        else:
            assert call.request in (body, body | {"modelId": "nova"})
