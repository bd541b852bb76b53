"""What works on any session works on a thread."""

import io
import json
import zipfile
from datetime import date, timedelta

import pytest
from langgraph.types import Command

from support import shell
from support.graphs import Delta, agent, answer, ask, chain, texts, thread
from turnlog import (
    ConflictError,
    HoldError,
    SubjectError,
    Tenants,
    generate_key,
    verify_bundle,
)
from turnlog.langgraph import TurnlogSaver

ANNS = thread(turnlog_subject="ann", turnlog_actor="bot", api_key="INTERNAL key")


@pytest.fixture
def graph(saver):
    made = agent(saver)
    opening = [("system", "INTERNAL prompt"), ("user", "find parcel")]
    made.invoke({"messages": opening, "note": "her address"}, ANNS)
    made.invoke(ask("refund parcel"), ANNS)
    return made


def test_the_subject_and_the_actor_come_from_the_config(store, graph):
    events = store.audit(subject="ann")
    acts = {(each.kind, each.actor) for each in events if each.kind not in ("step", "pause", "end")}
    assert acts == {("run", "bot"), ("state", "bot"), ("result", "bot")}
    with pytest.raises(SubjectError):
        graph.invoke(ask("whose is it?"), thread(turnlog_subject="bob"))
    assert len(store.audit(kind="refusal")) == 1
    saver = TurnlogSaver(store, subject_key="user_id", actor_key="user_id")
    chain(saver, answer).invoke(ask("hello"), thread("other", user_id=7))
    assert [each.session_id for each in store.sessions(subject="7")] == ["other"]
    assert len(store.audit(actor="7")) == 6


def test_time_travel_records_only_an_actor_that_it_is_given(store, graph):
    past = graph.get_state(ANNS).config
    graph.update_state(past, {"note": "a"})
    assert store.session("chat").sync.events()[-1].actor is None
    graph.update_state({"configurable": {**past["configurable"], "turnlog_actor": "bob"}}, {})
    assert store.session("chat").sync.events()[-1].actor == "bob"


def test_a_run_on_a_fork_is_told_of_copy_thread(store, graph):
    store.session("chat").sync.fork("other")
    with pytest.raises(ConflictError, match="copy_thread"):
        graph.invoke(ask("hello"), thread("other"))


def test_an_access_request_names_channels_and_explains_serialized_values(store, saver):
    note = {"born": date(1980, 2, 29), "phone": 447700900123, "photo": b"me", "at": {1: "a"}}
    chain(saver, answer).invoke(ask("hello", note=note), ANNS)
    store.export_subject("ann", file := io.BytesIO())
    with zipfile.ZipFile(file) as zipped:
        [session] = json.loads(zipped.read("data.json"))["sessions"]
        page = zipped.read("index.html").decode()
    found = {
        c["channel"]: c["value"]
        for e in session["events"]
        for c in e["details"].get("channels", ())
    }
    photo = found["note"].pop("photo")
    assert (photo["serialized"], "base64" in photo["encoding"]) == ("bytes:bWU=", True)
    assert found["note"] == {"born": "1980-02-29", "phone": 447700900123, "at": [[1, "a"]]}
    assert found["turns"] == 1
    assert page.count('A value marked "serialized"') == 1
    assert "except where the application saved them" in page


def test_the_database_and_the_feed_hold_no_text(place, store, graph):
    for text in ("parcel", "her address", "messages", "checkpoint_ns"):
        assert text.encode() not in place.stored_bytes()
    assert "her address" not in repr([store.feed(), store.audit()])


def test_proof_covers_the_records(place, store, graph):
    file = io.BytesIO()
    store.export_evidence("chat", file)
    assert verify_bundle(io.BytesIO(file.getvalue()), store.verifier_key).problems == []
    store.rebuild()
    assert store.verify().problems == []
    place.tamper("UPDATE turnlog_contents SET ciphertext = :data WHERE id = -3", data=bytes(99))
    assert [each.version for each in place.open().verify().problems] == [3]


def test_a_copied_thread_does_not_pass_redacted_wording_off_as_the_original(store, saver, graph):
    store.session("chat").sync.redact("found", replacement="lost")
    saver.copy_thread("chat", "copy")
    saver.copy_thread("copy", "copy of the copy")
    store.session("copy").sync.fork("fork")
    for name in ("chat", "copy", "copy of the copy", "fork"):
        entries = store.session(name).sync.entries()
        assert [each.item["content"] for each in entries if each.redacted] == ["lost parcel"]
        store.export_evidence(name, file := io.BytesIO(), html=True)
        assert verify_bundle(io.BytesIO(file.getvalue()), store.verifier_key).redacted == 1
        assert (b"Redacted before it was copied" in file.getvalue()) == (name != "chat")


def test_a_paused_thread_goes_on_under_a_new_master_key(place, saver, graph):
    before, key = list(saver.list(ANNS)), generate_key()
    place.open(key=[key, place.key]).rotate_key()
    rotated = TurnlogSaver(place.open(key=key))
    assert list(rotated.list(ANNS)) == before
    assert (
        agent(rotated).invoke(Command(resume="done"), ANNS)["messages"][-2].content == "done parcel"
    )


def test_holds_and_expiry_apply(store, graph):
    store.hold_subject("ann")
    with pytest.raises(HoldError):
        store.session("chat").sync.redact("parcel")
    assert store.expire(timedelta(microseconds=1)).erased == []
    store.release_subject("ann")
    assert len(store.expire(timedelta(microseconds=1)).erased) == 1
    assert graph.get_state(ANNS).values == {}


def test_an_access_request_has_the_messages_and_the_state_but_nothing_internal(store, graph):
    store.export_subject("ann", file := io.BytesIO())
    with zipfile.ZipFile(file) as zipped:
        for name in ("data.json", "index.html"):
            text = zipped.read(name).decode()
            assert ("found parcel" in text, "her address" in text) == (True, True)
            assert "INTERNAL" not in text


@pytest.mark.parametrize("new_keys", [False, True])
def test_a_paused_thread_goes_on_in_a_copy_of_the_store(store, saver, kind, new_place, new_keys):
    graph = chain(saver, agent(None, Delta), state=Delta)
    graph.invoke(ask("refund the Mill Lane parcel"), ANNS)
    store.session("chat").sync.redact("Mill Lane")
    before, destination = list(saver.list(ANNS)), new_place(kind)
    store.copy_to(destination.url, key=destination.key, new_keys=new_keys)
    successor = destination.open()
    assert list(TurnlogSaver(successor).list(ANNS)) == before
    graph = chain(TurnlogSaver(successor), agent(None, Delta), state=Delta)
    result = graph.invoke(Command(resume="refunded"), ANNS)
    assert result["messages"][2].content == "refunded the [redacted] parcel"
    assert successor.verify().problems == []


def test_tenants_keep_their_threads_apart(tmp_path):
    with Tenants(str(tmp_path / "tenants"), key=generate_key()) as tenants:
        for name in ("acme", "globex"):
            graph = chain(TurnlogSaver(tenants.create(name)), answer)
            assert texts(graph.invoke(ask(name), ANNS)["messages"]) == [name, "answer 1"]


def test_the_command_shows_diffs_and_blames(place, graph, monkeypatch):
    monkeypatch.setenv("TURNLOG_DB", place.url)
    monkeypatch.setenv("TURNLOG_KEY", place.key)
    shown = shell.run("show chat")
    for text in ("user", "assistant", 'find({"what": "parcel"})', "found parcel"):
        assert text in shown
    assert "lc_" not in shown
    assert "refund parcel" not in shell.run("show chat --at 5")
    assert "refund parcel" in shell.run("diff chat 5")
    assert "bot" in shell.run("blame parcel")
    assert "was saved" in shell.run("log chat")
    assert "her address" in shell.run("blame 'her address'")
