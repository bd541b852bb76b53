"""`export_subject`: all that is held about a person, and nothing else."""

import io
import json
import zipfile
from html.parser import HTMLParser

import pytest

from support import said
from support.agents import call, support_agent
from turnlog import ConflictError, Runner, TamperError

HOSTILE = "<script>alert(1)</script><img src=//example.invalid>"


def archive(store, subject="customer-7", **options):
    file = io.BytesIO()
    store.export_subject(subject, file, **options)
    with zipfile.ZipFile(file) as zipped:
        assert zipped.namelist() == ["data.json", "index.html"]
        return json.loads(zipped.read("data.json")), zipped.read("index.html").decode()


@pytest.fixture
async def chat(store):
    session = store.session("chat", subject="customer-7", actor="customer-7")
    await session.add_items(said("INTERNAL system prompt", role="system") + said("removed words"))
    await session.pop_item(actor="ann", reason="INTERNAL reason")
    await session.describe(metadata={"title": "Their title"}, reason="their own reason")
    agent = support_agent(call("track", order="A1"), instructions="INTERNAL instructions")
    await Runner.run(agent, "Where is my parcel?", session=session)
    store.hold("chat", "INTERNAL hold")
    store.hold_subject("customer-7", "INTERNAL case")
    await store.session("chat", actor="ann", purpose="INTERNAL purpose").get_items()
    await store.session("STRANGER", subject="customer-8").add_items(said("STRANGER words"))
    return session


async def test_it_holds_what_is_theirs_and_nothing_internal_or_of_others(store, chat):
    data, page = archive(store, actor="officer")
    for text in (json.dumps(data), page):
        for theirs in ("removed words", "Their title", "their own reason", "A1 is in Leeds"):
            assert theirs in text
        for hidden in ("INTERNAL", "STRANGER", "customer-8", "additionalProperties"):
            assert hidden not in text
    [session] = data["sessions"]
    assert session["items"][1]["removed_by"]["actor"] == "ann"
    assert {"run", "call", "end"} <= {event["kind"] for event in session["events"]}
    assert [read["actor"] for read in session["reads"]] == ["ann"]
    assert store.audit(kind="view", session_id="chat")[0].actor == "officer"


async def test_what_is_internal_can_be_asked_for(store, chat):
    text = json.dumps(archive(store, include_internal=True)[0])
    for name in ("system prompt", "reason", "instructions", "hold", "purpose", "case"):
        assert f"INTERNAL {name}" in text
    assert "STRANGER" not in text


def test_their_text_stays_text_on_the_page(store):
    session = store.session(HOSTILE, subject=HOSTILE, actor=HOSTILE).sync
    session.add_items([*said(HOSTILE), {"role": HOSTILE, HOSTILE: "\ud800"}], reason=HOSTILE)
    session.describe(metadata={"title": HOSTILE})
    data, page = archive(store, HOSTILE)
    tags, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.feed(page)
    assert not tags & {"script", "img", "link"}
    assert [each["item"] for each in data["sessions"][0]["items"]] == session.get_items()


def test_erased_and_redacted_text_is_not_in_it(store):
    for name in ("kept", "erased"):
        store.session(name, subject="customer-7").sync.add_items(said(f"{name} card 4111"))
    store.session("kept").sync.redact("4111")
    store.erase("erased")
    data, _ = archive(store)
    assert [each["item"] for each in data["sessions"][0]["items"]] == said("kept card [redacted]")
    assert (len(data["sessions"]), len(data["erased_sessions"])) == (1, 1)
    assert archive(store, "nobody")[0]["sessions"] == []


def test_a_long_session_comes_whole(store):
    store.session("chat", subject="customer-7").sync.add_items(said(*range(450)))
    items = archive(store)[0]["sessions"][0]["items"]
    assert [each["item"] for each in items] == said(*range(450))


def test_damage_and_a_change_of_owner_leave_no_archive(place, store, tmp_path):
    session, file = store.session("chat").sync, tmp_path / "out.zip"
    session.describe(subject="customer-7")
    session.add_items(said("a"))
    with pytest.raises(ConflictError):
        store.export_subject("customer-7", file, progress=lambda *_: session.describe(subject="x"))
    place.tamper("DELETE FROM turnlog_contents WHERE id = 0")
    with pytest.raises(TamperError):
        store.export_subject("x", file)
    assert not file.exists()


def test_a_summary_is_theirs_but_not_the_instructions_that_it_repeats(store):
    session = store.session("chat", subject="customer-7").sync
    session.add_items(said("INTERNAL", role="developer") + said("hello"))
    session.compact(said("INTERNAL", "They said hello.", role="developer"))
    text = json.dumps(archive(store)[0])
    assert ("INTERNAL" in text, "They said hello." in text) == (False, True)


def test_answering_an_erased_person_is_on_record(store):
    store.session("chat", subject="customer-7").sync.add_items(said("a"))
    [erased] = store.erase_subject("customer-7").erased
    archive(store, actor="officer")
    assert [event.actor for event in store.audit(kind="export", uid=erased.uid)] == ["officer"]
