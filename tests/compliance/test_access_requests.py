"""`export_subject`: all that is held about a person, and nothing else."""

import io
import json
import zipfile
from html.parser import HTMLParser

import pytest
from agents import Agent, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call
from langgraph.graph import START, MessagesState, StateGraph

from support import said
from support.agents import call, support_agent
from support.importing import output
from turnlog import ConflictError, IncompleteError, Runner
from turnlog.items.catalogue import FAMILIES
from turnlog.items.parts import Part
from turnlog.items.shapes import TEXT, Family, Shape, label
from turnlog.langgraph import TurnlogSaver

HOSTILE = "<script>alert(1)</script><img src=//example.invalid>"


def archive(store, subject="customer-7", **options):
    store.export_subject(subject, file := io.BytesIO(), **options)
    return unpacked(file)


def only_on_request(store):
    """What the archive has with `include_internal`. Without it, nothing internal is there."""
    data, page = archive(store)
    assert "INTERNAL" not in json.dumps(data) + page
    return json.dumps(archive(store, include_internal=True)[0])


def unpacked(file):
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
    assert session["items"][1]["removed_by"]["kind"] == "pop"
    assert {"run", "call", "end"} <= {event["kind"] for event in session["events"]}
    assert [read["actor"] for read in session["reads"]] == [None]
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


async def test_it_names_no_actor_but_the_subject(store):
    def as_staff(role, name="chat"):
        return store.session(name, subject="customer-7", actor=f"INTERNAL {role}")

    await store.session("chat", subject="customer-7", actor="customer-7").add_items(said("mine"))
    await as_staff("writer").add_items(said("a", "b"))
    await store.session("chat").fork("copy", actor="INTERNAL forker")
    await as_staff("remover").pop_item()
    await as_staff("redactor").redact("a")
    await store.session("chat", actor="INTERNAL reader", purpose="case").get_items()
    store.export_items(io.BytesIO(), actor="INTERNAL exporter")
    await as_staff("writer", "gone").add_items(said("c"))
    store.erase("gone", actor="INTERNAL eraser", keep_actors=["INTERNAL writer"])

    @function_tool(needs_approval=True)
    def refund() -> str:
        return "done"

    steps = [function_call("refund", {}, call_id="c")], [assistant_message("Done.")]
    agent = Agent(name="clerk", tools=[refund], model=ScriptedModel(steps))
    await Runner.run(agent, "Refund it", session=as_staff("runner"))
    await Runner.resume(agent, session=as_staff("runner"), approve=["c"], actor="INTERNAL approver")

    text = only_on_request(store)
    changers = "writer", "forker", "remover", "redactor", "eraser", "runner", "approver"
    for role in (*changers, "reader", "exporter"):
        assert f"INTERNAL {role}" in text
    assert [each["items"][0]["actor"] for each in archive(store)[0]["sessions"]] == [
        "customer-7"
    ] * 2


async def test_it_has_no_error_of_a_run_and_no_output_of_a_tool_that_raised(store):
    @function_tool(failure_error_function=lambda context, error: f"It failed: {error}")
    def look_up() -> str:
        raise RuntimeError("INTERNAL tool")

    steps = [function_call("look_up", {}, call_id="c")], RuntimeError("INTERNAL model")
    agent = Agent(name="clerk", tools=[look_up], model=ScriptedModel(steps))
    session = store.session("chat", subject="customer-7")
    with pytest.raises(RuntimeError, match="INTERNAL model"):
        await Runner.run(agent, "Where is it?", session=session)
    await (await session.fork("copy")).fork("copy of the copy")
    text = only_on_request(store)
    assert (text.count("It failed: INTERNAL tool"), "INTERNAL model" in text) == (3, True)
    events = archive(store)[0]["sessions"][0]["events"]
    assert "tool_error" in [event["details"].get("step") for event in events]
    assert events[-1]["details"] == {"outcome": "failed"}


FAILURES = [
    {"type": "mcp_call", "name": "track", "arguments": "{}", "error": "INTERNAL"},
    {"type": "apply_patch_call_output", "call_id": "c", "status": "failed", "output": "INTERNAL"},
    output("c", "An error occurred while running the tool. Please try again. Error: INTERNAL"),
    {"type": "tool", "tool_call_id": "c", "status": "error", "content": "INTERNAL"},
    {"type": "tool", "tool_call_id": "c", "status": "error", "content": "", "artifact": "INTERNAL"},
    {"type": "tool", "data": {"tool_call_id": "c", "status": "error", "content": "INTERNAL"}},
    {"lc": 1, "id": ["ToolMessage"], "kwargs": {"status": "error", "content": "INTERNAL"}},
    {"tool_call_id": "c", "status": "error", "content": "INTERNAL"},
    {"type": "new_call_output", "call_id": "c", "status": "failed", "stderr": "INTERNAL"},
    {"type": "ai", "content": "", "invalid_tool_calls": [{"args": "{", "error": "INTERNAL"}]},
    {"role": "user", "content": [{"type": "tool_result", "is_error": True, "content": "INTERNAL"}]},
    {
        "role": "assistant",
        "content": [
            {
                "type": "code_execution_tool_result",
                "content": {
                    "type": "code_execution_tool_result_error",
                    "error_message": "INTERNAL",
                },
            }
        ],
    },
]


def test_it_has_no_error_that_an_item_holds_but_all_that_the_person_said(store):
    theirs = [*said("An error occurred while running the tool, it says"), output("d", "Leeds")]
    store.session("chat", subject="customer-7").sync.add_items(theirs + FAILURES)
    assert only_on_request(store).count("INTERNAL") == len(FAILURES)
    assert [each["item"] for each in archive(store)[0]["sessions"][0]["items"][:2]] == theirs


@pytest.mark.parametrize("reading", [str, str.strip], ids=["as it is stored", "changed"])
def test_it_has_no_error_and_no_instruction_of_a_new_family(store, reading):
    def read(item, read_content):
        is_error = item["signal"] == "fault"
        kind, text = "result" if is_error else "speech", reading(item["words"])
        return [Part(kind, "tool", text, is_error=is_error, is_internal=not is_error)]

    shape = Shape({"signal": label("fault rule"), "words": TEXT}, tag="signal")
    items = [{"signal": each, "words": " INTERNAL "} for each in ("fault", "rule")]
    store.session("chat", subject="customer-7").sync.add_items(items)
    FAMILIES.register(family := Family(items=[shape], parts=read))
    try:
        assert only_on_request(store).count("INTERNAL") == 2
    finally:
        FAMILIES.unregister(family)


def test_it_has_no_exception_of_a_graph(store):
    def fail(state):
        raise RuntimeError("INTERNAL node")

    graph = StateGraph(MessagesState).add_node(fail).add_edge(START, "fail")
    config = {"configurable": {"thread_id": "t"}}
    with pytest.raises(RuntimeError):
        graph.compile(checkpointer=TurnlogSaver(store)).invoke({"messages": ["Hello"]}, config)
    store.session("t").sync.describe(subject="customer-7")
    assert "INTERNAL node" in only_on_request(store)


DAMAGE = {
    "an item": "DELETE FROM turnlog_contents WHERE id = 250 AND uid = :uid",
    "a description": "DELETE FROM turnlog_contents WHERE id = -1 AND uid = :uid",
    "a head": "DELETE FROM turnlog_heads WHERE uid = :uid",
    "a key": "UPDATE turnlog_sessions SET data_key = NULL WHERE uid = :uid",
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_it_goes_on_past_a_damaged_session_and_names_it(place, store, tmp_path, damage):
    for name in ("before", "bad", "after"):
        store.session(name, subject="customer-7").sync.add_items(said(*[f"of {name}"] * 251))
    uids = {each.session_id: each.uid for each in store.sessions()}
    place.tamper(damage, uid=bytes.fromhex(uids["bad"]))
    with pytest.raises(IncompleteError, match=uids["bad"]) as raised:
        store.export_subject("customer-7", tmp_path / "out.zip")
    assert [(each.sessions, each.records) for each in raised.value.results] == [(2, 502)]
    data, page = unpacked(tmp_path / "out.zip")
    assert [each["session_id"] for each in data["sessions"]] == ["before", "after"]
    assert data["unreadable_sessions"] == 1
    assert ("too damaged to be read: 1" in page, "of bad" in page) == (True, False)
    recorded = [event.details["uid"] for event in store.admin_events() if event.kind == "export"]
    assert recorded == [uids["before"], uids["after"]]
    problems = []
    archive(store, on_problem=problems.append)
    assert [each.uid for each in problems] == [uids["bad"]]


def test_a_strangers_session_that_is_filed_under_the_subject_is_damage(place, store):
    store.session("chat", subject="customer-7").sync.add_items(said("a"))
    store.session("other", subject="customer-8").sync.add_items(said("STRANGER"))
    place.tamper(
        "UPDATE turnlog_sessions "
        "SET subject = (SELECT subject FROM turnlog_sessions WHERE uid = :uid)",
        uid=bytes.fromhex(store.session("chat").sync.info().uid),
    )
    problems = []
    data, page = archive(store, on_problem=problems.append)
    assert [each.what for each in problems] == ["it is filed under another subject"]
    assert (len(data["sessions"]), "STRANGER" in json.dumps(data) + page) == (1, False)


@pytest.mark.parametrize("after", [0, 1])
@pytest.mark.parametrize("change", ["subject", "erasure"])
def test_a_change_of_owner_or_an_erasure_meanwhile_leaves_no_archive(
    store, tmp_path, change, after
):
    session, file = store.session("chat").sync, tmp_path / "out.zip"
    session.describe(subject="customer-7")
    act = {"subject": lambda: session.describe(subject="x"), "erasure": lambda: store.erase("chat")}
    with pytest.raises(ConflictError):
        store.export_subject("customer-7", file, progress=lambda n, _: n == after and act[change]())
    assert (file.exists(), store.audit(kind="export")) == (False, [])


def test_text_that_is_redacted_once_it_has_been_read_is_not_handed_out(store):
    session = store.session("chat", subject="customer-7").sync
    session.add_items(said("card 4111"))
    with pytest.raises(ConflictError, match="was redacted"):
        archive(store, progress=lambda done, total: done == total and session.redact("4111"))


def test_a_purpose_that_is_redacted_once_it_has_been_read_is_not_handed_out(store):
    store.session("chat", subject="customer-7").sync.add_items(said("a"))
    store.session("chat", purpose="card 4111").sync.get_items()

    def redact(done, total):
        if done == total:
            store.redact("4111")

    with pytest.raises(ConflictError, match="was redacted"):
        archive(store, include_internal=True, progress=redact)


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
