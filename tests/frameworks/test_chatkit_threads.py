"""What is particular to ChatKit: items that change, attachments, and a request's user."""

import asyncio
import json
from datetime import UTC, datetime

import pytest
from chatkit.store import NotFoundError
from chatkit.types import (
    AssistantMessageItem,
    FileAttachment,
    ImageAttachment,
    ThreadMetadata,
    WorkflowItem,
)

from turnlog import HoldError, SubjectError
from turnlog.adapters.chatkit import attachments
from turnlog.chatkit import TurnlogStore

NOW, ANN = datetime.now(UTC), {"user": "ann"}


@pytest.fixture
async def kept(store):
    made = TurnlogStore(store, subject=lambda c: c["user"], actor=lambda c: c["user"])
    await made.save_thread(ThreadMetadata(id="chat", created_at=NOW, title="Parcel"), {**ANN})
    return made


def workflow(*thoughts):
    tasks = [{"type": "thought", "content": each} for each in thoughts]
    return WorkflowItem(
        id="w", thread_id="chat", created_at=NOW, workflow={"type": "custom", "tasks": tasks}
    )


async def test_changing_or_deleting_an_item_is_an_edit(store, kept):
    await kept.add_thread_item("chat", workflow("Mill Lane"), ANN)
    await kept.add_thread_item("chat", workflow("Mill Lane", "more"), ANN)
    await kept.delete_thread_item("chat", "w", ANN)
    session = store.session("chat").sync
    changes = [(each.kind, each.actor) for each in session.events() if each.added or each.removed]
    assert changes == [("add", "ann"), ("edit", "ann"), ("edit", "ann")]
    assert (session.info().metadata, session.get_items()) == ({"title": "Parcel"}, [])
    session.redact_item(1)  # Its earlier version goes with it.
    assert list(store.search("Mill Lane")) == []


async def test_an_attachment_is_its_users_alone_and_loads_after_a_redaction(store, kept):
    photo = ImageAttachment(
        id="a", name="me.png", mime_type="image/png", preview_url="https://ann.example/me"
    )
    await kept.save_attachment(photo, ANN)
    await kept.delete_attachment("a", {"user": "bob"})
    with pytest.raises(NotFoundError):
        await kept.load_attachment("a", {"user": "bob"})
    store.redact("https://ann.example/me")
    assert str((await kept.load_attachment("a", ANN)).preview_url) == "about:blank"
    await kept.delete_attachment("a", ANN)
    assert list(store.search("me.png")) == []


@pytest.mark.parametrize("user", [None, "", True, {"id": 7}])
async def test_a_request_with_no_user_reaches_nothing(kept, user):
    with pytest.raises(SubjectError, match="no user's id"):
        await kept.load_threads(10, None, "asc", {"user": user})


@pytest.mark.parametrize("framework", ["chatkit"])
async def test_any_client_records_in_a_threads_block(app, chat, provider, async_http):
    await app.say("ann", "chat", "hello")
    async with app.kept.runs(await app.kept.load_thread("chat", ANN), ANN).record("titler"):
        body = {"model": "m", "messages": [{"role": "user", "content": "a title"}]}
        await async_http.post(f"{provider.url}/v1/chat/completions", json=body)
    assert [each.agent for each in chat.model_calls()] == ["support", "titler"]


async def test_an_attachment_that_was_sent_is_held_redacted_and_erased_with_its_thread(store, kept):
    file = FileAttachment(id="a", name="Quentin.png", mime_type="image/png")
    await kept.save_attachment(file, ANN)
    await kept.save_attachment(file.model_copy(update={"thread_id": "chat"}), ANN)
    assert [each.session_id for each in store.sessions()] == ["chat"]
    store.session("chat").sync.redact("Quentin")
    assert (await kept.load_attachment("a", ANN)).name == "[redacted].png"
    store.hold("chat")
    with pytest.raises(HoldError):
        await kept.delete_thread("chat", ANN)
    await kept.delete_attachment("a", ANN)
    assert list(store.search(".png"))
    store.release("chat"), store.erase("chat")
    assert list(store.search(".png")) == []


async def test_answers_that_the_sdk_gave_no_id_are_all_kept(kept):
    for text in "ab":
        fields = {"id": "__fake_id__", "thread_id": "chat", "created_at": NOW}
        await kept.add_thread_item(
            "chat", AssistantMessageItem(**fields, content=[{"text": text}]), ANN
        )
    page = await kept.load_thread_items("chat", None, 9, "asc", ANN)
    assert [each.content[0].text for each in page.data] == ["a", "b"]


@pytest.mark.parametrize("framework", ["chatkit"])
async def test_a_new_thread_that_is_deleted_stays_so_whichever_task_reads_its_stream(app, store):
    async def the_rest():
        return [each async for each in stream]

    content = [{"type": "input_text", "text": "Mill Lane"}]
    given = {"content": content, "attachments": [], "inference_options": {}}
    request = json.dumps({"type": "threads.create", "params": {"input": given}})
    stream = aiter(await app.server.process(request, ANN))
    while b"stream_options" not in await asyncio.ensure_future(anext(stream)):
        pass
    await app.delete("ann", store.sessions()[0].session_id)
    with pytest.raises(NotFoundError):
        await asyncio.ensure_future(the_rest())
    assert store.sessions() == []


async def test_an_attachments_late_writes_bring_nothing_back(store, kept, monkeypatch):
    file = FileAttachment(id="a", name="Quentin.png", mime_type="image/png", thread_id="chat")
    await kept.save_attachment(file, ANN)
    scan = attachments.conversations_in

    async def overtaken(*given):
        monkeypatch.undo()
        found = await scan(*given)
        await kept.delete_thread("chat", ANN)
        return found

    late = file.model_copy(update={"thread_id": (await kept.load_thread("chat", ANN)).id})
    monkeypatch.setattr(attachments, "conversations_in", overtaken)
    await kept.delete_attachment("a", ANN)
    with pytest.raises(NotFoundError):
        await kept.save_attachment(late, ANN)
    assert store.sessions() == []
