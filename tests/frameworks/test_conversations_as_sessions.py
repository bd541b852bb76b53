"""Owners, deletion, holds, the policy, redaction and exports work as on any session."""

import json
import re
import zipfile
from contextlib import nullcontext, suppress

import pytest

import turnlog
from support import apps, said, shell
from turnlog.queries.viewer.messages import spoken


def exported(store, tmp_path, subject="ann", **options):
    store.export_subject(subject, path := tmp_path / f"{len([*tmp_path.iterdir()])}.zip", **options)
    with zipfile.ZipFile(path) as archive:
        return [archive.read(name).decode() for name in ("data.json", "index.html")]


def found(store, text):
    return list(store.search(text))


async def test_one_user_cannot_reach_anothers_conversation(app, framework, store, chat):
    await app.say("ann", "chat", "I live in Mill Lane")
    version = chat.info().version
    assert (await app.texts("bob", "chat"), await app.names("bob")) == (None, [])
    await app.delete("bob", "chat")
    if framework == "adk":  # Each of its users has ids of their own.
        await app.say("bob", "chat", "hello")
    else:
        with pytest.raises(Exception, match=r"not found|does not belong"):
            await app.say("bob", "chat", "hello")
    assert (chat.info().version, await app.names("ann")) == (version, ["chat"])


async def test_a_session_that_something_else_made_is_left_alone(app, store):
    session = store.session(app.session_id("ann", "chat"), subject="ann").sync
    session.add_items(said("mine"))
    assert (await app.texts("ann", "chat"), await app.names("ann")) == (None, [])
    await app.delete("ann", "chat")
    with pytest.raises(Exception, match="did not make it"):
        await app.say("ann", "chat", "hello")
    assert session.get_items() == said("mine")


async def test_deleting_erases_and_frees_the_id_unless_it_is_held(app, store, chat):
    await app.say("ann", "chat", "I live in Mill Lane")
    store.hold(name := app.session_id("ann", "chat"))
    with pytest.raises(turnlog.HoldError):
        await app.delete("ann", "chat")
    assert found(store, "Mill Lane")
    store.release(name)
    await app.delete("ann", "chat")
    assert (await app.texts("ann", "chat"), found(store, "Mill Lane")) == (None, [])
    await app.say("ann", "chat", "hello")
    assert await app.texts("ann", "chat") == ["hello", "Noted: hello"]
    assert store.verify().problems == []


async def test_a_run_under_way_does_not_bring_a_deleted_conversation_back(app, store, provider):
    def deleting(body):
        store.erase(name := app.session_id("ann", "chat"))
        store.reopen(name)
        return "It is in Mill Lane."

    provider.respond = deleting
    with pytest.raises(Exception, match=r"not found|deleted|erased|error"):
        await app.say("ann", "chat", "I live in Mill Lane")
    assert (store.sessions(), found(store, "Mill Lane")) == ([], [])


async def test_a_run_under_way_does_not_store_redacted_text_again(app, framework, store, provider):
    from pydantic_ai.conversation_store import ConversationConflict

    def redacting(body):
        if len(provider.received) > 2:
            return "I know of Mill Lane."
        store.redact("Mill Lane")
        return apps.ToolCall("find", {"what": "parcel"})

    await app.say("ann", "chat", "I live in Mill Lane")
    provider.respond = redacting
    with pytest.raises(ConversationConflict) if framework == "pydantic-ai" else nullcontext():
        await app.say("ann", "chat", "where?")
    assert len(provider.received) == 3
    assert found(store, "Mill Lane") == []


# Between them, these match in every text, key, id, time and number.
@pytest.mark.parametrize("pattern", [r"[A-Za-z]+", r"\d", r"(?s).+"])
async def test_a_paused_conversation_goes_on_after_any_redaction(app, chat, pattern):
    await app.say("ann", "chat", "find parcel 7")
    await app.say("ann", "chat", "refund A1")
    count = chat.info().count
    assert chat.redact(re.compile(pattern)).items
    assert len(await app.texts("ann", "chat")) == 3
    with suppress(TypeError):  # The name of the tool's argument was destroyed too.
        await app.decide("ann", "chat", False)
    await app.say("ann", "chat", "hello")
    assert (await app.texts("ann", "chat"))[-1] == "Noted: hello"
    assert chat.info().count > count


async def test_a_conversation_goes_on_after_each_item_was_destroyed(app, store, chat, caplog):
    await app.say("ann", "chat", "I live in Mill Lane")
    await app.say("ann", "chat", "refund the parcel for Mill Lane")
    for entry in chat.entries():
        chat.redact_item(entry.id)
    assert found(store, "Mill Lane") == []
    assert await app.texts("ann", "chat") == ["[redacted]"] * 3
    await app.decide("ann", "chat", False)
    await app.say("ann", "chat", "hello")
    assert (await app.texts("ann", "chat"))[-1] == "Noted: hello"
    assert [each.message for each in caplog.records if each.name == "turnlog"] == []


async def test_masks_and_a_required_subject_hold(framework, place, provider, async_http, caplog):
    store = place.open(mask=lambda text: re.sub(r"\d", "#", text))
    store.set_policy(masks=["emails"], require_subject=True)
    app = apps.APPS[framework](store, async_http)
    await app.say("ann", "chat", "I am ann@example.com, born 1987")
    await app.say("ann", "chat", "refund it")
    await app.decide("ann", "chat", True)
    assert (await app.texts("ann", "chat"))[0] == "I am [email], born ####"
    assert (apps.REFUNDS, found(store, "example.com"), found(store, "born 1987")) == (
        ["it"],
        [],
        [],
    )
    assert [each.message for each in caplog.records if each.name == "turnlog"] == []


async def test_it_reads_as_a_conversation(app, place, chat, store, tmp_path, monkeypatch):
    await app.say("ann", "chat", "I live in Mill Lane")
    speech = [
        (message["speaker"], part["text"])
        for message in spoken(chat.get_items())
        for part in message["parts"]
        if part["kind"] == "text"
    ]
    assert speech == [("user", "I live in Mill Lane"), ("assistant", "Noted: I live in Mill Lane")]
    monkeypatch.setenv("TURNLOG_KEY", place.key)
    monkeypatch.setenv("TURNLOG_DB", place.url)
    lines = shell.run(f"show {app.session_id('ann', 'chat')}").splitlines()
    assert {text for _, text in speech} <= {each.strip() for each in lines}
    assert ">Noted: I live in Mill Lane" in exported(store, tmp_path)[1]


async def test_the_access_export_leaves_out_instructions_and_faults(app, store, tmp_path):
    await app.say("ann", "chat", "I live in Mill Lane")
    with suppress(LookupError):
        await app.say("ann", "chat", "find nothing")
    for text in exported(store, tmp_path):
        assert "I live in Mill Lane" in text
        assert not re.search("SECRET-RULES|INTERNAL-FAULT", text)
    assert "SECRET-RULES" in exported(store, tmp_path, include_internal=True)[0]


async def test_instructions_that_are_sent_as_the_users_stay_out_too(
    app, framework, store, provider, tmp_path
):
    await app.say("ann", "chat", "hello")
    if framework == "chatkit":
        from chatkit.types import HiddenContextItem

        hidden = HiddenContextItem(id="h", thread_id="chat", created_at=0, content="OWN")
        await app.kept.add_thread_item("chat", hidden, {"user": "ann"})
    elif framework == "adk":
        app.agent.static_instruction, app.agent.instruction = "Be kind.", "OWN"
        state = {"cached": '{"client_secret": "OWN"}', "auth": {"auth_type": "a", "http": "OWN"}}
        state["profile"] = {"auth_type": "password", "name": "hello again", "api_key": "OWN"}
        await app.kept.create_session(app_name="shop", user_id="ann", state=state)
    else:
        app.agent.instructions(lambda: "OWN")
    await app.say("ann", "chat", "thanks")
    assert "OWN" in json.dumps(provider.received[-1])
    for text in exported(store, tmp_path):
        assert ("OWN" in text, "hello again" in text) == (False, framework == "adk")


async def test_it_moves_with_a_copy(app, framework, store, new_place, async_http):
    await app.say("ann", "chat", "refund A1")
    new = new_place("sqlite")
    store.copy_to(new.url, key=new.key, new_keys=True)
    await apps.APPS[framework](copy := new.open(), async_http).decide("ann", "chat", True)
    assert (apps.REFUNDS, copy.verify().problems) == (["A1"], [])


async def test_one_export_and_one_erasure_reach_all_five_frameworks(
    place, store, provider, async_http, tmp_path
):
    from agents import Agent, OpenAIResponsesModel
    from chatkit.types import FileAttachment
    from openai import AsyncOpenAI

    from support import graphs
    from turnlog.langgraph import TurnlogSaver

    made = {name: app(store, async_http) for name, app in apps.APPS.items()}
    agent = Agent(
        name="a", model=OpenAIResponsesModel("gpt-5", AsyncOpenAI(http_client=async_http))
    )
    graph = graphs.chain(TurnlogSaver(store), graphs.answer)
    places = [*made, "agents", "langgraph", "state", "attachment"]
    for user in ("ann", "bob"):
        text = {each: f"private-{user}-{each}" for each in places}
        for name, app in made.items():
            await app.say(user, f"{user}-{name}", text[name])
        session = store.session(f"{user}-agents", subject=user)
        await turnlog.Runner.run(agent, text["agents"], session=session)
        graph.invoke(graphs.ask(text["langgraph"]), graphs.thread(user, turnlog_subject=user))
        state = {"user:street": text["state"], "app:motto": "for everyone"}
        await made["adk"].kept.create_session(app_name="shop", user_id=user, state=state)
        attachment = FileAttachment(id="a", name=text["attachment"], mime_type="text/plain")
        await made["chatkit"].kept.save_attachment(attachment, {"user": user})

    assert b"private-" not in place.stored_bytes()
    for text in exported(store, tmp_path):
        assert set(re.findall(r"private-[\w-]+", text)) == {f"private-ann-{e}" for e in places}
    assert store.erase_subject("ann").kept == []
    assert (found(store, "private-ann"), store.sessions(subject="ann")) == ([], [])
    assert all(found(store, f"private-bob-{each}") for each in places)
    assert "private-" not in json.dumps(exported(store, tmp_path))
    for name, app in made.items():
        assert (await app.texts("ann", f"ann-{name}"), await app.names("ann")) == (None, [])
    state = {"user:street": "new"}
    returned = await made["adk"].kept.create_session(app_name="shop", user_id="ann", state=state)
    assert returned.state == state | {"app:motto": "for everyone"}
    assert store.verify().problems == []
