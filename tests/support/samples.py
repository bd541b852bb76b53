"""Checks of what the frozen samples of formats 2 and 3 both hold."""

from datetime import date

from langgraph.types import Command

from support import graphs
from support.agents import support_agent
from turnlog import Runner
from turnlog.langgraph import TurnlogSaver


async def check_runs_go_on(store):
    resumed, paused = store.session("resumed"), store.session("paused")
    calls = await resumed.model_calls()
    assert [(len(c.input), c.instructions, c.redacted) for c in calls] == [
        (1, "Help in [redacted].", True),
        (3, "Help in [redacted].", True),
    ]
    [run] = await resumed.runs()
    assert [step.actor for step in run.steps if step.kind == "approval_given"] == ["lead"]
    result = await Runner.resume(support_agent(), session=paused, approve=["call-refund"])
    assert result.final_output == "answer 0"
    assert (await paused.get_items())[2]["output"] == "A1 refunded"


def check_thread_goes_on(store):
    graph = graphs.agent(TurnlogSaver(store))
    state = graph.invoke(Command(resume="also"), graphs.thread("thread"))
    assert graphs.texts(state["messages"])[2::4] == ["agreed A1", "also A2"]
    assert (state["note"], state["turns"]) == ([date(2026, 3, 3), {1, 2}], 2)
    assert store.verify()
