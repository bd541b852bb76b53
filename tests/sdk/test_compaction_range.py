"""What a summary covers, and what stays beside it."""

import pytest
from agents import RunConfig

from support import said
from support.agents import call as tool_call
from support.agents import hide_secrets, reply, support_agent, talk
from turnlog import Compactor

CALL = {"type": "function_call", "call_id": "", "name": "f", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "", "output": ""}
APPROVAL = {"type": "mcp_approval_request", "id": "1"}
REASONING = {"type": "reasoning", "id": "rs_1"}
[USER], [ANSWER] = said("question"), said("answer", role="assistant")
PAIRS = {
    "responses": (CALL, OUTPUT),
    "chat": (
        {"role": "assistant", "tool_calls": [{"id": "1"}]},
        {"role": "tool", "tool_call_id": "1"},
    ),
    "chat functions": (
        {"role": "assistant", "function_call": {"name": "f"}},
        {"role": "function", "name": "f"},
    ),
    "anthropic": (
        {"role": "assistant", "content": [{"type": "tool_use", "id": "1"}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1"}]},
    ),
    "bedrock": (
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": "1"}}]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": "1"}}]},
    ),
    "gemini": (
        {"role": "model", "parts": [{"functionCall": {"name": "f"}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "f"}}]},
    ),
    "gemini in python": (
        {"role": "model", "parts": [{"function_call": {"name": "f"}, "function_response": None}]},
        {"role": "user", "parts": [{"function_call": None, "function_response": {"name": "f"}}]},
    ),
    "vercel": (
        {"role": "assistant", "content": [{"type": "tool-call", "toolCallId": "1"}]},
        {"role": "tool", "content": [{"type": "tool-result", "toolCallId": "1"}]},
    ),
}


def compacted(store, items, keep_turns, name="chat"):
    """The list afterwards. The summary says how many items it covered."""
    compactor = Compactor(lambda items: said(len(items)), trigger=0, keep_turns=keep_turns)
    session = store.session(name, compactor=compactor).sync
    session.add_items(items)
    session.run_compaction()
    return session.get_items()


@pytest.mark.parametrize(
    ("rest", "keep_turns"),
    [
        ([USER, CALL, CALL, OUTPUT], 0),
        ([USER, APPROVAL], 0),
        ([USER, REASONING, CALL, CALL, OUTPUT, USER], 0),
        ([USER, REASONING], 0),
        ([USER, REASONING, USER, ANSWER], 1),
    ],
)
def test_no_cut_parts_what_belongs_together(store, rest, keep_turns):
    assert compacted(store, [USER, CALL, OUTPUT, ANSWER, *rest], keep_turns) == [*said(4), *rest]


@pytest.mark.parametrize("provider", PAIRS)
def test_a_call_stays_with_its_result_in_any_providers_shape(store, provider):
    call, result = PAIRS[provider]
    turn = [USER, call, result, ANSWER]
    cases = [(turn, 1), ([USER, call], 0), ([USER, call, USER, result], 1)]
    for name, (rest, keep_turns) in enumerate(cases):
        assert compacted(store, turn + rest, keep_turns, str(name)) == [*said(4), *rest]


def asks_for_a_refund(order):
    [call] = tool_call("refund", order=order)
    return [call.model_copy(update={"call_id": order, "id": order})]


@pytest.mark.parametrize("role", ["system", "assistant", "user"])
def test_abandoned_approvals_leave_one_summary_and_can_be_approved_late(store, role):
    [summary], covered = said("So far.", role=role), []
    compactor = Compactor(lambda items: covered.extend(items) or [summary], trigger=3)
    session = store.session("chat", compactor=compactor)
    orders = {4: "first", 9: "second", 10: "third"}
    agent = support_agent(
        *(asks_for_a_refund(orders[n]) if n in orders else reply(str(n)) for n in range(20))
    )
    runs = talk(agent, session, *(f"Question {n}" for n in range(20)))

    def calls():
        return [item["call_id"] for item in session.sync.get_items() if "call_id" in item]

    assert (session.sync.get_items().count(summary), calls()) == (1, list(orders.values()))
    assert session.sync.count() <= 6 + 1 + 4
    assert not any("call_id" in item for item in covered)
    assert [entry.item for entry in session.sync.transcript()][::2] == said(
        *(f"Question {n}" for n in range(20))
    )

    state = runs[9].to_state()
    state.approve(runs[9].interruptions[0])
    talk(agent, session, state, *"abcd")
    assert (session.sync.get_items().count(summary), calls()) == (1, ["first", "third"])
    assert [item["type"] for item in covered if "call_id" in item] == [
        "function_call",
        "function_call_output",
    ]
    assert session.sync.get_items()[:4:2] == said("Question 4", "Question 10")
    assert store.verify()


def test_summaries_do_not_pile_up_behind_a_hidden_item(store):
    session = store.session("chat", compactor=Compactor(lambda items: [ANSWER], trigger=2))
    session.sync.add_items(said("SECRET"))
    config = RunConfig(call_model_input_filter=hide_secrets)
    talk(support_agent(), session, *"abcdef", run_config=config)
    assert session.sync.get_items() == [*said("SECRET"), ANSWER]
