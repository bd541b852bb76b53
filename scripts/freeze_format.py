"""Makes the sample of a new stored format:

    PYTHONPATH=scripts:tests python scripts/freeze_format.py tests/formats/N

A sample that has been released is never made again. It needs the programs that the tests need.
"""

import asyncio
import io
import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing, suppress
from datetime import date, timedelta
from pathlib import Path

from agents import set_tracing_disabled
from langgraph.types import Command
from langsmith import tracing_context

import turnlog
from support import ROOT, attesters, graphs, said
from support.agents import call, support_agent
from turnlog.langgraph import TurnlogSaver


def fill(store: turnlog.Store, path: Path) -> None:
    chat = store.session("chat", subject="customer-7", actor="bot").sync
    chat.add_items(
        [*said("card 4111", "é\0\ud800"), {"n": [float("inf"), 2**70]}], operation_id="1"
    )
    chat.pop_item(reason="card 4111")
    chat.compact(said("summary"), stop=1)
    chat.edit(said("edited"), start=1)
    chat.clear_session()
    chat.revert(3)
    chat.describe(metadata={"title": "Parcel"})
    chat.fork("fork", at=1)
    chat.redact("4111")
    store.hold("chat", "lifted")
    store.release("chat", "lifted")
    store.hold("chat", "case-4")
    regenerated = store.session("regenerated").sync  # long enough for snapshots and a page
    for number in range(50):
        regenerated.add_items(said(number, "draft"))
        regenerated.pop_item()
    store.import_from(io.BytesIO(b'{"session_id": "imported", "items": [{}]}'))
    for name in ("erased", "reopened", "damaged"):
        store.session(name, subject="customer-8").sync.add_items(said(name))
    damaged = store.session("damaged").sync.info()
    assert damaged
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("DELETE FROM turnlog_contents WHERE uid = ?", [bytes.fromhex(damaged.uid)])
    store.quarantine(damaged.uid)
    store.erase_subject("customer-8", actor="dpo", reason="request 114")
    store.reopen("reopened")
    store.rotate_key()


def add_runs(store: turnlog.Store) -> None:
    """One that was resumed and then redacted, and one that still waits."""
    for name in ("resumed", "paused"):
        session = store.session(name, actor="bot")
        agent = support_agent(call("refund", order="A1"), instructions="Help in Mill Lane.")
        asyncio.run(turnlog.Runner.run(agent, "Refund A1", session=session))
        if name == "resumed":
            decision = {"approve": ["call-refund"], "actor": "lead"}
            asyncio.run(turnlog.Runner.resume(agent, session=session, **decision))
            session.sync.redact("Mill Lane")


def add_thread(store: turnlog.Store) -> None:
    """It was resumed once and pruned, and now waits at an interrupt."""
    graph, thread = graphs.agent(saver := TurnlogSaver(store)), graphs.thread("thread")
    graph.invoke(graphs.ask("refund A1", note=[date(2026, 3, 3), {1, 2}]), thread)
    graph.invoke(Command(resume="agreed"), thread)
    saver.prune(["thread"])
    graph.invoke(graphs.ask("refund A2"), thread)


def add_acts(store: turnlog.Store) -> None:
    rewound = store.session("rewound", subject="customer-9").sync
    rewound.add_items(said("kept", "taken back"))
    rewound.rewind(1)
    store.session("rewound", actor="ann", purpose="ticket 5").sync.get_items()
    for name in ("lifted", "inquiry"):
        store.hold_subject("customer-9", name)
        store.hold("rewound", name, forks=True)
    store.release_subject("customer-9", "lifted")
    store.release("rewound", "lifted")
    with suppress(turnlog.HoldError):
        store.erase("rewound", actor="dpo", reason="request 115")
    store.set_retention(timedelta(days=30), allow=["redact"])


def make_store(folder: Path, scratch: Path, key: str) -> dict[str, str]:
    """It began elsewhere, got new keys, and then moved here."""
    with turnlog.Store(scratch / "first.db", key=turnlog.generate_key()) as first:
        first.session("expired").sync.add_items(said("old"))
        first.expire(timedelta(0), reason="idle")
        first.session("early").sync.add_items(said("from the first store"))
        first.copy_to(scratch / "second.db", key=key, new_keys=True, checkpoint=first.seal())
    with turnlog.Store(scratch / "second.db", key=key) as second:
        second.copy_to(path := folder / "store.sqlite")
    with turnlog.Store(path, key=key) as store:
        fill(store, path)
        add_runs(store)
        add_thread(store)
        add_acts(store)
        origin = (kept := store.record_restore()).partition("\n")[0]
    authority = attesters.Authority(scratch, "authority")
    witness = attesters.Witness(scratch, "witness.example")
    with closing(witness), attesters.serving(authority.answer) as tsa_url:
        witness.learn(store.verifier_key, origin)
        outsiders = {"witnesses": {witness.key: witness.url}, "tsa_url": tsa_url}
        with turnlog.Store(path, key=key, **outsiders) as store:
            several = ["chat", "erased", "resumed", "thread"]
            store.export_evidence(several, folder / "bundle.jsonl", checkpoint=kept)
            store.export_evidence("resumed", folder / "evidence.html", html=True)
            witnessed = store.witness()
            assert witnessed
    with turnlog.Store(path, key=key, upkeep=False) as store:
        store.scrub()  # This event stays unsealed.
    return {
        "verifier_key": store.verifier_key,
        "witness_key": witness.key,
        "tsa_certificate": authority.certificate,
        "earlier_checkpoint": kept,
        "checkpoint": witnessed.checkpoint,
    }


def make_upgraded(folder: Path) -> dict[str, str]:
    """Migrates the sample of format 1 by opening it, and adds events after its own."""
    old = ROOT / "tests/formats/1"
    shutil.copy(old / "store.sqlite", path := folder / "upgraded.sqlite")
    with turnlog.Store(path, key=json.loads((old / "keys.json").read_text())["test_key"]) as store:
        store.session("chat").sync.add_items(said("after the upgrade"))
        return {"upgraded_checkpoint": store.seal()}


def make_tenants(folder: Path, key: str) -> dict[str, str]:
    with turnlog.Tenants(folder / "tenants", key=key) as tenants:
        tenants.create("Acme é").session("chat").sync.add_items(said("of a tenant"))
        tenants.create("gone")
        destroyed = tenants.destroy("gone", actor="dpo", reason="contract ended")
    return {"statement": str(destroyed.statement), "statement_key": destroyed.verifier_key}


def main(folder: Path) -> None:
    (folder / "tenants").mkdir(parents=True)
    set_tracing_disabled(True)
    key = turnlog.generate_key()
    with tempfile.TemporaryDirectory() as scratch, tracing_context(enabled=False):
        facts = make_store(folder, Path(scratch), key)
    facts |= {"test_key": key, **make_upgraded(folder), **make_tenants(folder, key)}
    (folder / "keys.json").write_text(json.dumps(facts, indent=2) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
