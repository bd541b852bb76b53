"""pydantic-ai's branches, forks and revisions are Turnlog's own."""

import re
from contextlib import nullcontext

import pytest
from pydantic_ai import Agent, BinaryContent, Conversation
from pydantic_ai.conversation import ConversationTypeAdapter
from pydantic_ai.conversation_store import ConversationConflict
from pydantic_ai.messages import CompactionPart, ModelRequest, ModelResponse

from turnlog.pydantic_ai import TurnlogConversationStore


@pytest.fixture
def kept(store):
    return TurnlogConversationStore(store, actor="app")


async def say(kept, *texts, name="chat"):
    conversation = await kept.load(name) or Conversation(conversation_id=name)
    conversation.messages += map(ModelRequest.user_text_prompt, texts)
    await kept.save(conversation, scope="ann")
    return conversation


async def texts(kept, name="chat"):
    return [each.parts[0].content for each in (await kept.load(name)).messages]


async def test_a_branch_is_a_rewind_and_stores_no_message_again(store, kept):
    await kept.branch("chat", at=1, expected_revision=(await say(kept, "a", "b")).revision)
    revision = (await say(kept, "c")).revision
    [left] = (await kept.read_record("chat")).branches
    await kept.branch("chat", from_entry=str.__str__(left), expected_revision=revision)
    session = store.session("chat").sync
    assert [(each.id, each.actor) for each in session.entries()] == [(0, "app"), (1, "app")]
    assert [(each.position, each.current) for each in session.branches()] == [(1, True), (1, False)]


async def test_a_fork_holds_only_what_it_keeps_and_a_redaction_reaches_it(store, kept):
    await say(kept, "in Mill Lane", "later")
    await kept.fork("chat", at=1, new_conversation_id="fork")
    await kept.fork("chat", new_conversation_id="bobs", scope="bob", source_scope="ann")
    assert {each.session_id for each in store.search("later")} == {"chat", "bobs"}
    result = store.session("chat").sync.redact("Mill Lane")
    assert [(each.session_id, each.cause) for each in result.kept] == [("bobs", "subject")]
    await kept.delete("chat")
    assert await texts(kept, "fork") == ["in [redacted]"]


async def test_a_change_through_a_session_is_a_new_revision(store, kept):
    stale, session = await say(kept, "a", "b"), store.session("chat").sync
    popped = session.pop_item()
    with pytest.raises(ConversationConflict):
        await kept.save(stale)
    session.add_items([{key: each for key, each in popped.items() if key != "entry_id"}])
    await say(kept, "c")
    assert await texts(kept) == ["a", "b", "c"]


async def test_a_masked_history_is_not_taken_for_a_rewritten_one(place):
    store = place.open(mask=lambda text: re.sub(r"\d", "#", text))
    kept = TurnlogConversationStore(store)
    held = await say(kept, "room 12")
    held = ConversationTypeAdapter.validate_json(ConversationTypeAdapter.dump_json(held))
    held.messages.append(ModelRequest.user_text_prompt("room 13"))
    assert len(await kept.save(held)) == 1
    assert (await kept.read_record("chat")).branches == []


async def test_destroying_a_message_reaches_its_title_and_later_summaries(store, kept):
    conversation = await say(kept, "I live in Mill Lane")
    conversation.messages.append(ModelResponse([CompactionPart("Their street is Mill Lane.")]))
    await kept.save(conversation)
    await kept.update("chat", title="I live in Mill Lane")
    assert store.sessions(match="mill lane")
    store.session("chat").sync.redact_item(0)
    assert list(store.search("Mill Lane")) == []


@pytest.mark.parametrize("framework", ["pydantic-ai"])
@pytest.mark.parametrize("destroy", ["redact", "delete"])
async def test_a_history_that_the_application_still_holds_is_not_recorded_again(
    app, store, destroy
):
    await app.say("ann", "chat", "I live in Mill Lane")
    held = await app.kept.load("chat")
    store.redact("Mill Lane") if destroy == "redact" else await app.delete("ann", "chat")
    with pytest.raises(ConversationConflict):
        await app.run("ann", held, "hello")
    assert list(store.search("Mill Lane")) == []


@pytest.mark.parametrize("framework", ["pydantic-ai"])
@pytest.mark.parametrize("destroy", ["redact", "delete"])
async def test_a_first_save_brings_nothing_back_that_went_since_its_run(app, store, destroy):
    options = {"conversation_id": "chat", "capabilities": [app.kept.recording(scope="ann")]}
    result = await app.agent.run("I live in Mill Lane", **options)
    store.redact("Mill Lane") if destroy == "redact" else await app.delete("ann", "chat")
    with pytest.raises(ConversationConflict) if destroy == "delete" else nullcontext():
        await app.kept.save(result, scope="ann")
    assert list(store.search("Mill Lane")) == []


@pytest.mark.parametrize("framework", ["pydantic-ai"])
async def test_a_tool_that_talks_to_someone_else_records_that_in_their_session(app, store):
    recording = app.kept.recording(scope=lambda context: context.deps)
    agent = Agent(app.agent.model, capabilities=[recording])

    @agent.tool_plain
    async def find(what: str) -> str:
        await agent.run("Bob's secret", deps="bob")
        return "asked"

    await agent.run("find parcel", deps="ann")
    store.erase_subject("bob")
    assert ([each.subject for each in store.sessions()], [*store.search("secret")]) == (["ann"], [])


async def test_a_text_file_is_redacted(store, kept):
    await say(kept, [BinaryContent(b"I live in Mill Lane", media_type="text/plain")])
    store.redact("Mill Lane")
    assert (await texts(kept))[0][0].data == b"I live in [redacted]"


@pytest.mark.parametrize("framework", ["pydantic-ai"])
async def test_destroying_a_message_reaches_its_text_file_in_the_recorded_call(app, store):
    file = BinaryContent(b"I live in Mill Lane", media_type="text/plain")
    await app.say("ann", "chat", ["Read this.", file])
    assert {each.where for each in store.search("live in Mill")} > {"call"}
    store.session("chat").sync.redact_item(0)
    assert list(store.search("live in Mill")) == []
