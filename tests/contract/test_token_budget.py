"""`max_tokens` gives the newest whole turns that fit."""

import threading
from contextvars import ContextVar

import pytest

from support import said
from support.sdk_names import needs_a_compactor
from turnlog import Compactor, ErasedError
from turnlog.log import contents

RULES = {"role": "system", "content": "Be brief."}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}


def one(item):
    return 1


def turn(number, *between):
    return [*said(f"question {number}"), *between, *said(f"answer {number}", role="assistant")]


def chat(*numbers):
    return [item for number in numbers for item in turn(number)]


def call(id):
    return {"type": "function_call", "call_id": id, "name": "track", "arguments": "{}"}


def output(id):
    return {"type": "function_call_output", "call_id": id, "output": "Leeds"}


@pytest.fixture
def within(store):
    """What a budget of so many items gives."""

    def read(most, *args, name="chat", **options):
        return store.session(name, max_tokens=most, count_tokens=one).sync.get_items(
            *args, **options
        )

    return read


def test_the_newest_whole_turns_that_fit_are_given(session, within):
    assert within(5) == []
    newest = turn(3, REASONING, call("a"), output("a"))
    session.sync.add_items(chat(1, 2) + newest)
    assert [within(most) for most in (1, 5, 6)] == [newest] * 3
    assert within(7) == within(8) == turn(2) + newest
    assert within(9) == within(10**30) == chat(1, 2) + newest


def test_leading_system_messages_are_kept_and_counted(session, within):
    opening = [RULES, *said("Use English.", role="developer")]
    session.sync.add_items([*opening, *chat(*range(50)), RULES, *chat(50, 51)])
    assert within(1) == within(5) == opening + turn(51)
    assert within(6) == opening + chat(50, 51)


@pytest.mark.parametrize(
    "last", [{"type": "compaction", "encrypted_content": "x"}, *said("So far")]
)
def test_a_leading_summary_is_kept_in_a_fork_too(session, within, last):
    summary = [*said("question 0"), last]
    session.sync.add_items([RULES, *chat(*range(50))])
    session.sync.compact(summary, start=1, stop=3)
    session.sync.fork("copy")
    for name in ("chat", "copy", "copy"):
        assert within(7, name=name) == [RULES, *summary, *chat(48, 49)]


def test_a_summary_further_down_is_given_whole_or_not_at_all(session, within):
    summary = said("So far", "and then")
    session.sync.add_items(chat(1, 2, 3))
    session.sync.compact(summary, start=2, stop=4)
    assert (within(3), within(4)) == (turn(3), summary + turn(3))


@pytest.mark.parametrize(
    ("made", "answered"),
    [
        (call("a"), output("a")),
        (
            {"role": "assistant", "tool_calls": [{"id": "a"}]},
            {"role": "tool", "tool_call_id": "a", "content": "Leeds"},
        ),
        (
            {"role": "assistant", "content": [{"type": "tool_use", "id": "a"}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a"}]},
        ),
    ],
    ids=["responses", "chat", "anthropic"],
)
def test_a_late_output_keeps_the_turns_back_to_its_call(session, within, made, answered):
    joined = [*said("Refund it"), made, *chat(*range(40)), *turn(40, answered)]
    session.sync.add_items(turn("first", made, answered) + joined)
    assert within(4) == joined
    session.sync.add_items(turn(41))
    assert (within(len(joined) + 1), within(len(joined) + 2)) == (turn(41), joined + turn(41))


def test_an_output_whose_call_is_out_of_reach_goes_only_if_the_list_is_cut(session, within):
    items = [*said("Refund it"), call("a"), *chat(*range(510)), *turn("last", output("a"))]
    session.sync.add_items(items)
    assert (within(3), within(len(items))) == (turn("last"), items)


def test_a_call_in_the_opening_goes_with_its_output(session, within):
    waiting, summary = [*said("Refund it"), REASONING, call("a")], said("So far")
    session.sync.add_items(chat(0, 1))
    session.sync.compact(waiting + summary, stop=2)
    session.sync.add_items(turn(2, output("a")) + turn(3))
    assert within(9) == waiting + summary + turn(2, output("a")) + turn(3)
    assert within(8) == waiting[:1] + summary + turn(3)


def test_it_counts_as_a_settings_limit(store, session, within):
    session.sync.add_items(chat(1, 2, 3))
    assert (within(2, at=1), within(2, 5), within(2, 0)) == (chat(1, 2, 3), chat(1, 2, 3)[1:], [])
    assert within(2, offset=2) == turn(2)
    budgeted = store.session("chat", max_tokens=2, count_tokens=one).sync
    assert len(budgeted.entries()) == len(budgeted.transcript()) == budgeted.count() == 6
    with pytest.raises(ValueError, match="max_tokens"):
        budgeted.set_items(budgeted.get_items())
    copy = budgeted.fork("copy").sync
    assert (copy.get_items(), copy.count(), session.sync.version()) == (turn(3), 6, 1)


@pytest.mark.parametrize("counter", [None, one])
def test_a_long_list_costs_no_more_than_a_short_one(place, monkeypatch, counter):
    store, fetched, fetch = place.open(cache_bytes=0), [], contents.get
    for size in (100, 2000):
        store.session(size).sync.add_items([RULES, *turn(0) * size])
    monkeypatch.setattr(contents, "get", lambda *given: fetched.extend(given[-1]) or fetch(*given))
    costs = []
    for size in (100, 2000):
        items = store.session(size, max_tokens=60, count_tokens=counter).sync.get_items()
        costs.append((len(items), len(fetched)))
        fetched.clear()
    assert costs[0] == costs[1]
    assert 3 <= costs[0][0] <= costs[0][1] < 70


@pytest.mark.parametrize(
    "caller", ["read", pytest.param("compactors_trigger", marks=needs_a_compactor)]
)
async def test_a_counter_runs_off_the_loop_in_its_context_and_may_write(store, session, caller):
    tenant, seen = ContextVar("tenant"), set()

    def count(item):
        if not seen:
            session.sync.add_items(said("meanwhile"))
        seen.add((threading.current_thread() is threading.main_thread(), tenant.get()))
        return 1

    tenant.set("acme")
    await session.add_items(chat(*range(40)))
    if caller == "read":
        budgeted = store.session("chat", max_tokens=70, count_tokens=count)
        assert await budgeted.get_items() == chat(*range(5, 40))
    else:
        compactor = Compactor(lambda items: said("So far"), trigger_tokens=10)
        await store.session("chat", compactor=compactor, count_tokens=count).run_compaction()
        assert await session.get_items() == said("So far", "meanwhile")
    assert seen == {(False, "acme")}


async def test_a_redaction_or_an_erasure_during_the_read_is_not_missed(store, session):
    def after(change):
        left = [change]

        def count(item):
            while left:
                left.pop()()
            return 1

        return store.session("chat", max_tokens=70, count_tokens=count).get_items()

    await session.add_items(chat(*range(40)))
    assert "question" not in str(await after(lambda: session.sync.redact("question")))
    with pytest.raises(ErasedError):
        await after(lambda: store.erase("chat"))


async def test_a_bad_budget_is_refused(sqlite_place):
    async def awaitable(item):
        return 1

    store = sqlite_place.open()
    for value, error in [
        (0, ValueError),
        (-1, ValueError),
        *((v, TypeError) for v in (1.5, "9", True)),
    ]:
        with pytest.raises(error, match="max_tokens must be"):
            store.session("chat", max_tokens=value)
        with pytest.raises(error, match="trigger_tokens must be"):
            Compactor(list, trigger_tokens=value)
    for counter in (9, awaitable):
        with pytest.raises(TypeError, match="count_tokens must be a function"):
            store.session("chat", max_tokens=9, count_tokens=counter)
    await store.session("chat").add_items(turn(1))
    for counter, error, message in [
        (lambda item: -1, ValueError, "count_tokens returns must not be negative"),
        (lambda item: [7, 9], TypeError, "count_tokens returns must be an int, not list"),
        (lambda item: item["text"], KeyError, "text"),
        (lambda item: next(iter(())), RuntimeError, "StopIteration"),
    ]:
        with pytest.raises(error, match=message):
            await store.session("chat", max_tokens=9, count_tokens=counter).get_items()
