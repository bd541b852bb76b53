import asyncio
import json
import threading

import pytest
from agents import ModelSettings, RunConfig, Runner, handoff
from agents.extensions.handoff_filters import remove_all_tools
from agents.memory import is_openai_responses_compaction_aware_session
from agents.models import _openai_shared
from agents.run_internal import session_persistence
from openai import AsyncOpenAI, BadRequestError, OpenAI

from support import said
from support.agents import call, hide_secrets, kinds, reply, support_agent, talk
from support.mock_openai import SUMMARY, USAGE
from turnlog import Compactor, ConflictError, OpenAICompactor


@pytest.fixture
def compacting(store, api):
    def make(limit=None, **options):
        compactor = OpenAICompactor(**{"trigger": 2, **options})
        return store.session("chat", compactor=compactor, session_settings={"limit": limit})

    return make


def uploaded(api):
    return [item.get("content") for item in api.requests[-1]["input"] if item.get("role") == "user"]


def test_one_event_holds_the_usage_and_the_replaced_items_stay_readable(compacting, api):
    agent, session = support_agent(), compacting(model="gpt-test")
    first, second = talk(agent, session, "a", "b")
    assert api.requests == [{"model": "gpt-test", "previous_response_id": "resp-1"}]
    assert kinds(session) == ["add"] * 4 + ["compact"]
    event = session.sync.events()[-1]
    assert event.details == {"model": "gpt-test", "mode": "previous_response_id", "usage": USAGE}
    assert [run.context_wrapper.usage.total_tokens for run in (first, second)] == [0, 120]
    assert session.sync.get_items(at=4) == second.to_input_list()
    talk(agent, session, "c")
    assert agent.model.calls[-1].input == [SUMMARY, *said("c")]


def test_the_default_trigger_is_ten_items_that_are_not_the_users(store, api):
    agent, session = support_agent(), store.session("chat", compactor=OpenAICompactor())
    talk(agent, session, *"123456789")
    assert api.requests == []
    talk(agent, session, "10")
    assert session.sync.get_items() == [SUMMARY]


@pytest.mark.parametrize("client", [lambda: None, OpenAI, AsyncOpenAI])
def test_any_client_serves_a_new_loop_on_each_turn(compacting, api, client):
    client = client()
    session = compacting(client=client and client.with_options(max_retries=0), trigger=1)
    talk(support_agent(), session, *"abcd")
    session.sync.run_compaction({"force": True})
    assert kinds(session).count("compact") == len(api.requests) == 5
    if isinstance(client, OpenAI):
        client.close()


def test_the_sdks_default_client_is_the_default(compacting, api, monkeypatch):
    monkeypatch.setattr(_openai_shared, "_default_openai_client", AsyncOpenAI(base_url=api.url))
    monkeypatch.delenv("OPENAI_API_KEY")
    talk(support_agent(), compacting(), "a", "b")
    assert len(api.requests) == 1


@pytest.mark.parametrize(
    ("options", "settings"),
    [({"mode": "input"}, {}), ({}, {"store": False})],
    ids=["mode", "store"],
)
def test_items_are_uploaded_when_the_server_is_not_to_be_asked(compacting, api, options, settings):
    talk(support_agent(model_settings=ModelSettings(**settings)), compacting(**options), "a", "b")
    assert uploaded(api) == ["a", "b"]


def test_auto_uploads_the_items_once_the_provider_has_refused_a_response_id(compacting, api):
    api.keeps_responses = False
    agent = support_agent()
    for text in "abc":
        talk(agent, session := compacting(trigger=1), text)
    assert ["input" in request for request in api.requests] == [False, True, True, True]
    assert session.sync.get_items() == [SUMMARY]
    assert {e.details["mode"] for e in session.sync.events() if e.kind == "compact"} == {"input"}


def test_a_mode_that_was_asked_for_is_not_given_up(compacting, api, caplog):
    api.keeps_responses = False
    talk(support_agent(), compacting(trigger=1, mode="previous_response_id"), "a")
    assert ["input" in request for request in api.requests] == [False]
    assert "HTTP 400" in caplog.text


def test_a_leading_system_message_goes_to_the_compactor_which_may_keep_it(store):
    rules = said("Be brief.", role="system")
    session = store.session("chat", compactor=lambda items: [items[0], SUMMARY]).sync
    session.add_items([*rules, *said("a")])
    session.run_compaction({"force": True})
    assert session.get_items() == [*rules, SUMMARY]


def test_a_manual_call_honours_force_and_the_mode(compacting, api):
    session = compacting(trigger=99).sync
    session.run_compaction({"force": True})
    session.add_items(said("a"))
    session.run_compaction()
    assert api.requests == []
    with pytest.raises(ValueError, match="needs the id of a stored response"):
        session.run_compaction({"force": True, "compaction_mode": "previous_response_id"})
    session.run_compaction({"force": True, "response_id": "unknown"}, reason="tidy")
    assert uploaded(api) == ["a"]
    assert session.events()[-1].reason == "tidy"
    session.run_compaction(
        {"force": True, "response_id": "vouched", "compaction_mode": "previous_response_id"}
    )
    assert api.requests[-1]["previous_response_id"] == "vouched"


@pytest.mark.parametrize("popped", [False, True])
def test_the_last_response_serves_a_manual_call_only_while_it_matches(compacting, api, popped):
    session = compacting(trigger=99)
    talk(support_agent(), session, "a")
    if popped:
        session.sync.pop_item()
    session.sync.run_compaction({"force": True})
    assert ("input" in api.requests[0]) == popped


@pytest.mark.parametrize("how", ["session", "run", "streamed"])
def test_a_limit_does_not_narrow_what_is_compacted(compacting, api, how):
    agent, session = support_agent(), compacting(2 if how == "session" else None, trigger=4)
    config = RunConfig(session_settings=None if how == "session" else {"limit": 2})

    async def streamed(text):
        async for _ in Runner.run_streamed(
            agent, text, session=session, run_config=config
        ).stream_events():
            pass

    for text in "abcd":
        if how == "streamed":
            asyncio.run(streamed(text))
        else:
            talk(agent, session, text, run_config=config)
    assert uploaded(api) == list("abcd")
    assert session.sync.count() == 1


@pytest.mark.parametrize("limit", [None, 4])
@pytest.mark.parametrize(
    "config",
    [
        RunConfig(call_model_input_filter=hide_secrets),
        RunConfig(
            session_input_callback=lambda old, new: [i for i in old if "SECRET" not in str(i)] + new
        ),
    ],
    ids=["filter", "callback"],
)
def test_what_a_filter_hid_is_neither_uploaded_nor_discarded(compacting, api, config, limit):
    session = compacting(limit, trigger=3)
    session.sync.add_items(said("SECRET"))
    talk(support_agent(), session, *"abc", run_config=config)
    assert uploaded(api) == list("abc")
    assert session.sync.get_items(9) == [*said("SECRET"), SUMMARY]


@pytest.mark.parametrize("limit", [None, 50])
def test_what_a_handoff_filter_hid_is_not_uploaded(compacting, api, limit):
    billing = support_agent().clone(name="billing")
    agent = support_agent(
        call("track", order="SECRET"),
        call("transfer_to_billing"),
        handoffs=[handoff(billing, input_filter=remove_all_tools)],
    )
    session = compacting(limit, trigger=1)
    talk(agent, session, "a")
    assert api.requests == []
    assert "SECRET" in json.dumps(session.sync.get_items())


def test_another_writers_items_are_never_lost_to_the_servers_summary(compacting, store, api):
    def meddle(data):
        store.session("chat").sync.add_items(said("from elsewhere"))
        return data.model_data

    session = compacting(trigger=1)
    talk(support_agent(), session, "a", run_config=RunConfig(call_model_input_filter=meddle))
    assert api.requests == []
    assert said("from elsewhere")[0] in session.sync.get_items()


def test_recent_turns_stay_verbatim(compacting, api):
    session = compacting(keep_turns=2)
    *_, last = talk(support_agent(), session, *"abcd")
    assert uploaded(api) == ["a", "b"]
    assert session.sync.get_items() == [SUMMARY, *last.to_input_list()[4:]]


def test_an_approval_pause_is_not_compacted_and_resumes(compacting, api):
    agent, session = support_agent(call("refund", order="7")), compacting(trigger=1)
    [paused] = talk(agent, session, "Refund it")
    assert api.requests == []
    state = paused.to_state()
    state.approve(paused.interruptions[0])
    talk(agent, session, state)
    assert session.sync.get_items() == [SUMMARY]
    assert [entry.item.get("type") for entry in session.sync.transcript()][1:3] == [
        "function_call",
        "function_call_output",
    ]


def test_a_call_that_waits_for_approval_is_kept_and_blocks_no_later_compaction(compacting, api):
    agent, session = support_agent(call("refund", order="7")), compacting()
    paused, *_ = talk(agent, session, "Refund it", "Meanwhile", "And")
    assert uploaded(api) == ["Meanwhile", "And"]
    state = paused.to_state()
    state.approve(paused.interruptions[0])
    talk(agent, session, state)
    pair = [item["type"] for item in session.sync.get_items() if "call_id" in item]
    assert pair == ["function_call", "function_call_output"]


def test_a_call_by_hand_remembers_what_a_filter_hid(compacting, api):
    session = compacting(trigger=99)
    session.sync.add_items(said("SECRET"))
    talk(support_agent(), session, "a", run_config=RunConfig(call_model_input_filter=hide_secrets))
    session.sync.run_compaction({"force": True})
    assert uploaded(api) == ["a"]


def test_an_older_response_is_not_taken_on_trust(compacting):
    session = compacting(trigger=99, mode="previous_response_id")
    talk(support_agent(), session, "a", "b")
    with pytest.raises(ValueError, match="saw just the items"):
        session.sync.run_compaction({"force": True, "response_id": "resp-0"})


@pytest.mark.parametrize("fault", [{"status": 400}, {"output": []}], ids=["error", "empty"])
def test_a_failure_is_logged_in_a_run_and_raised_by_hand(compacting, api, caplog, fault):
    vars(api).update(fault)
    session = compacting(mode="input")
    _, result = talk(support_agent(), session, "SECRET", "b")
    assert session.sync.get_items() == result.to_input_list()
    assert "Compaction was skipped" in caplog.text
    assert "SECRET" not in caplog.text
    with pytest.raises((BadRequestError, ValueError)):
        session.sync.run_compaction()


def test_an_append_during_the_request_is_kept(compacting, place, api):
    api.during_request = lambda: place.open().session("chat").sync.add_items(said("meanwhile"))
    session = compacting()
    talk(support_agent(), session, "a", "b")
    assert session.sync.get_items() == [SUMMARY, *said("meanwhile")]


@pytest.mark.parametrize(("method", "left"), [("pop_item", 3), ("clear_session", 0)])
def test_a_removal_during_the_request_wins(compacting, place, api, method, left):
    api.during_request = getattr(place.open().session("chat").sync, method)
    session = compacting()
    _, result = talk(support_agent(), session, "a", "b")
    assert session.sync.get_items() == result.to_input_list()[:left]
    assert result.context_wrapper.usage.total_tokens == 120  # It was billed all the same.
    session.sync.add_items(said("c"))
    with pytest.raises(ConflictError, match="while their summary was being made"):
        session.sync.run_compaction({"force": True})
    assert "compact" not in kinds(session)


def test_the_reply_is_cleaned_so_that_it_can_be_sent_again(compacting, api):
    image = {"type": "input_image", "image_url": "data:,", "detail": "low"}
    question = {"type": "message", "role": "user", "content": [image]}
    answer = {"type": "message", "role": "assistant", "content": []}
    api.output = [{**question, "content": [{**image, "file_id": None}]}, {**answer, "id": "msg_1"}]
    session = compacting()
    talk(support_agent(), session, "a", "b")
    assert session.sync.get_items() == [question, answer]


async def shorten(items):
    await asyncio.sleep(0)
    return said(f"{len(items)} items", role="system")


def shorten_off_the_loop(items):
    with pytest.raises(RuntimeError):
        asyncio.get_running_loop()
    return asyncio.run(shorten(items))


@pytest.mark.parametrize("function", [shorten, shorten_off_the_loop])
def test_any_function_is_a_compactor(store, function):
    session = store.session("chat", compactor=function, actor=lambda wrapper: "customer-7")
    talk(support_agent(), session, *"0123456789")
    assert session.sync.get_items() == said("20 items", role="system")
    assert session.sync.events()[-1].actor == "customer-7"
    threads = threading.active_count()
    session.sync.run_compaction({"force": True})
    assert session.sync.get_items() == said("1 items", role="system")
    assert threading.active_count() <= threads


def test_a_function_can_be_the_trigger(store):
    compactor = Compactor(shorten, trigger=lambda items: len(json.dumps(items)) > 1000)
    session = store.session("chat", compactor=compactor)
    talk(support_agent(reply("short")), session, "a", "b" * 1000)
    assert session.sync.get_items() == said("4 items", role="system")


def test_without_a_compactor_the_runner_does_no_work_for_it(store, session, monkeypatch):
    digested = []
    monkeypatch.setattr(session_persistence, "digest_input_item", lambda i, **_: digested.append(i))
    talk(support_agent(), session, "a", "b")
    assert digested == []
    asyncio.run(session.run_compaction({"force": True}))
    assert "compact" not in kinds(session)
    assert is_openai_responses_compaction_aware_session(store.session("x", compactor=shorten))


def test_bad_settings_are_refused_at_once(store):
    with pytest.raises(TypeError, match="function from items to items"):
        store.session("chat", compactor="gpt-6")
    with pytest.raises(ValueError, match="mode must be one of"):
        OpenAICompactor(mode="server")
    with pytest.raises(ValueError, match="none can be kept"):
        OpenAICompactor(mode="previous_response_id", keep_turns=1)
