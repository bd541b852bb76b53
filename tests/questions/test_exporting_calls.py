"""`Store.export_evals` makes a test set of chosen calls."""

import io
import json

import pytest

from support import said
from support.by_hand import record
from turnlog import ConflictError
from turnlog.format import paging


def exported(store, **options):
    result = store.export_evals(file := io.BytesIO(), **options)
    return result, list(map(json.loads, file.getvalue().splitlines()))


def test_the_answers_with_a_thumbs_down_become_a_test_set(store):
    chat, other = store.session("chat", actor="ann").sync, store.session("other").sync
    bad, forgiven, good = (record(chat, text=text, labels={"v": 7}) for text in "abc")
    record(other)
    for answer, value in [(bad, "down"), (forgiven, "down"), (forgiven, "up"), (good, "up")]:
        chat.annotate(answer, "thumbs", value)
    chat.annotate(bad, "note", "Wrong date", actor="lead")
    chat.annotate(bad - 1, "thumbs", "down")  # No call made the question.
    result, [line] = exported(store, annotation="thumbs", value="down", actor="qa", reason="evals")
    assert (result.sessions, result.records, result.unmatched) == (1, 1, [("chat", 0)])
    assert (line["session_id"], line["labels"], line["request"]["model"]) == (
        "chat",
        {"v": 7},
        "small",
    )
    assert (line["request"]["input"], line["answer"]) == (
        said("a"),
        said("Answer to a", role="assistant"),
    )
    assert [(e["value"], e["actor"]) for e in line["annotations"]] == [
        ("down", "ann"),
        ("Wrong date", "lead"),
    ]
    [act] = store.audit(kind="export")
    assert (act.session_id, act.actor, act.details["what"]) == ("chat", "qa", "evals")
    assert exported(store, annotation="thumbs", labels={"v": 6})[1] == []


def test_equal_answers_that_are_added_together_each_have_their_own_request(store):
    chat, sorry = store.session("chat").sync, said("Sorry.", role="assistant")
    with chat.record() as run:
        for question in "abc":
            with run.call(model="small", messages=said(question)) as call:
                call.answer(output=sorry)
        chat.add_items([item for question in "abc" for item in said(question) + sorry])
    chat.annotate(1, "thumbs", "down")
    assert [line["request"]["input"] for line in exported(store, value="down")[1]] == [said("a")]


def test_it_takes_the_filters_of_runs(shop):
    def models(**filters):
        return sorted(line["request"]["model"] for line in exported(shop, **filters)[1])

    assert models() == ["homemade", "large", "small", "small"]
    assert models(labels={"prompt": "v7"}) == ["large", "small"]
    assert models(subject="bob", since=shop.runs()[0].started) == ["homemade"]
    shop.redact("Hello")
    assert "Hello" not in json.dumps(exported(shop)[1])


def test_nothing_is_written_if_a_session_is_erased_meanwhile(store):
    record(store.session("chat").sync)
    file = io.BytesIO()
    with pytest.raises(ConflictError):
        store.export_evals(file, progress=lambda done, _: done and store.erase("chat"))
    assert (file.getvalue(), store.audit(kind="export")) == (b"", [])


def test_very_many_sessions_take_one_record_and_an_erasure_only_leaves_its_own_out(
    store, monkeypatch
):
    monkeypatch.setattr(paging, "ROWS", 2)
    for name in "abc":
        record(store.session(name).sync)
    waiting = [lambda: store.erase("b")]
    _, lines = exported(store, progress=lambda done, _: done == 3 and waiting and waiting.pop()())
    assert (sorted(line["session_id"] for line in lines), waiting) == (["a", "c"], [])
    assert [act.uid for act in store.audit(kind="export")] == [None]
