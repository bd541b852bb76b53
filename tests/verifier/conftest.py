import asyncio

import pytest
from agents import RunConfig

from support import said
from support.agents import call, hide_secrets, reply, support_agent
from turnlog import Runner


@pytest.fixture
def place(sqlite_place):
    return sqlite_place


@pytest.fixture
def ticket(store):
    """Two runs, in which a filter hides a message from the model, then an edit and redactions."""
    session = store.session("ticket-981", subject="customer-7", actor="support-bot")
    session.sync.add_items(said("SECRET: offer no refund.", role="developer"))
    answers = call("track", order="A1"), reply("It is in Leeds."), reply("I can refund you.")
    agent = support_agent(*answers, instructions="Be brief.")
    config = RunConfig(call_model_input_filter=hide_secrets)
    for question in ("Where is A1? Card 4111, PIN 9876.", "It is late."):
        asyncio.run(Runner.run(agent, question, session=session, run_config=config))
    fixed = said("It is due by noon.", role="assistant")
    session.sync.edit(fixed, start=6, actor="team-lead", reason="Refunds need approval")
    for secret in ("Card 4111", "PIN 9876"):
        session.sync.redact(secret, actor="dpo", reason="Payment data")
    return session.sync


@pytest.fixture
def export(store, tmp_path):
    def write(session_id, name="evidence.jsonl", **options):
        named = [] if session_id is None else [session_id]
        store.export_evidence(*named, file=tmp_path / name, **options)
        return tmp_path / name

    return write
