"""Makes the sample of the current stored format, in place of any that the folder holds:

    PYTHONPATH=src:scripts:tests python scripts/freeze_format.py tests/formats/N

A sample that has been released is never made again. It needs the programs that the tests need.
"""

import asyncio
import io
import json
import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import chdir, closing, suppress
from datetime import date, timedelta
from pathlib import Path

import pytest
from agents import set_tracing_disabled
from chatkit.types import FileAttachment
from langgraph.types import Command
from langsmith import tracing_context

import turnlog
from support import ROOT, apps, attesters, graphs, mock_providers, said
from support.agents import call, support_agent
from support.clocks import Clocks
from turnlog.format.versions import STORE_FORMAT
from turnlog.langgraph import TurnlogSaver
from turnlog.storage import places
from turnlog.storage.sqlite.database import SQLite

STORE = "store.sqlite"
YEAR = timedelta(days=365)


def open_store(path: str | Path, key: str, **options: object) -> turnlog.Store:
    """Opens it with no upkeep, so that the sample does not depend on how long a step takes."""
    return turnlog.Store(path, key=key, upkeep=False, **options)


def begin_store(scratch: Path, key: str) -> None:
    """It began elsewhere, got new keys, and then moved here."""
    with open_store(scratch / "first.db", turnlog.generate_key()) as first:
        first.session("early").sync.add_items(said("from the first store"))
        first.copy_to(scratch / "second.db", key=key, new_keys=True, checkpoint=first.seal())
    with open_store(scratch / "second.db", key) as second:
        second.copy_to(STORE)


def let_the_policy_expire(store: turnlog.Store, clocks: Clocks) -> None:
    """Of two idle sessions, a hold keeps one. Afterwards the clock is right."""
    store.session("expired").sync.add_items(said("old"))
    store.hold("early", "archive")
    store.set_policy(expire_after=YEAR, force=True)
    clocks.passed -= clocks.host_is_off_by
    store.upkeep()
    clocks.host_is_off_by -= timedelta(hours=1)
    store.session("slow clock").sync.add_items(said("an hour behind"))
    clocks.host_is_off_by += timedelta(hours=1)


def add_what_the_backup_has(store: turnlog.Store) -> None:
    chat = store.session("chat", subject="customer-7", actor="bot").sync
    chat.add_items(
        [*said("card 4111", "é\0\ud800"), {"n": [float("inf"), 2**70]}], operation_id="1"
    )
    for name in ("erased", "reopened"):
        store.session(name, subject="customer-8", actor="bot").sync.add_items(said(name))
    store.session("rewound", subject="customer-9").sync.add_items(said("kept", "taken back"))
    store.session("joined").sync.add_items(said("before it had a subject"))
    for name in ("resumed", "paused"):
        agent = support_agent(call("refund", order="A1"), instructions="Help in Mill Lane.")
        session = store.session(name, actor="bot")
        asyncio.run(turnlog.Runner.run(agent, "Refund A1", session=session))
    store.seal()


def change_lists(store: turnlog.Store) -> None:
    chat = store.session("chat", actor="bot").sync
    chat.pop_item(reason="card 4111")
    chat.compact(said("summary"), stop=1)
    chat.edit(said("edited"), start=1)
    chat.clear_session()
    chat.revert(3)
    chat.describe(metadata={"title": "Parcel"})
    chat.fork("fork", at=1)
    chat.annotate(0, "thumbs", "down", "It asked for card 4111", actor="customer-7")
    chat.annotate(1, "score", 0.5, actor="grader")
    chat.redact("4111")
    store.session("rewound").sync.rewind(1)
    regenerated = store.session("regenerated").sync  # long enough for snapshots and a page
    for number in range(50):
        regenerated.add_items(said(number, "draft"))
        regenerated.pop_item()
    store.import_from(io.BytesIO(b'{"session_id": "imported", "items": [{}]}'))


def add_runs(store: turnlog.Store) -> None:
    """One is resumed and then redacted. The other is recorded by hand, and also after its end."""
    resumed, agent = store.session("resumed"), support_agent(instructions="Help in Mill Lane.")
    decision = {"approve": ["call-refund"], "actor": "lead"}
    asyncio.run(turnlog.Runner.resume(agent, session=resumed, **decision))
    resumed.sync.redact("Mill Lane")

    def ask(messages: list[dict[str, str]]) -> None:
        with run.call(model="local", messages=messages) as asked:
            asked.answer(output="Noted", usage=turnlog.Usage(input_tokens=9, output_tokens=5))

    recorded = store.session("recorded").sync
    recorded.add_items(history := said(*range(10)))
    with recorded.record("by hand", labels={"prompt": "v7"}) as run:
        for more in ([], said("again")):  # The second shares a slice of the first one's input.
            ask([*history[::-1], *more])
        for lines in (100, 101):  # The second continues the first one's message.
            ask(said("a line\n" * lines))
        with suppress(LookupError), run.tool("find", {"what": "A1"}, call_id="tool-1"):
            raise LookupError("no such parcel")
    ask(said("after the end"))


def add_thread(store: turnlog.Store) -> None:
    """It was resumed once and pruned, and now waits at an interrupt."""
    graph, thread = graphs.agent(saver := TurnlogSaver(store)), graphs.thread("thread")
    graph.invoke(graphs.ask("refund A1", note=[date(2026, 3, 3), {1, 2}]), thread)
    graph.invoke(Command(resume="agreed"), thread)
    saver.prune(["thread"])
    graph.invoke(graphs.ask("refund A2"), thread)


async def add_other_frameworks(store: turnlog.Store) -> None:
    """Each has a conversation of Ann's under its own name, which waits for an approval."""
    async with turnlog.async_http_client() as http:
        chatkit, _, adk = made = [each(store, http) for each in apps.APPS.values()]
        # It is so long that a later record holds only what has changed.
        state = {"notes": "note " * 500, "user:language": "fr", "app:motto": "On time"}
        await adk.kept.create_session(app_name="shop", user_id="ann", session_id="adk", state=state)
        for name, app in zip(apps.APPS, made, strict=True):
            await app.say("ann", name, "Hello")
            await app.say("ann", name, "refund A3")
        for name, thread in (("sent", "chatkit"), ("unsent", None)):
            file = FileAttachment(id=name, name=f"{name}.png", mime_type="image/png")
            file.thread_id = thread
            await chatkit.kept.save_attachment(file, {"user": "ann"})


def quarantined(store: turnlog.Store, name: str) -> str:
    """Returns the uid of a new session that has lost its contents."""
    store.session(name).sync.add_items(said(name))
    info = store.session(name).sync.info()
    assert info
    with closing(sqlite3.connect(STORE)) as database, database:
        database.execute("DELETE FROM turnlog_contents WHERE uid = ?", [bytes.fromhex(info.uid)])
    store.quarantine(info.uid)
    return info.uid


def add_acts(store: turnlog.Store) -> None:
    quarantined(store, "damaged")
    store.erase_quarantined(quarantined(store, "damaged and erased"), force=True)
    store.erase_subject("customer-8", keep_actors=["bot"], actor="dpo", reason="request 114")
    store.reopen("reopened")
    store.rotate_key()
    store.session("rewound", actor="ann", purpose="ticket 5").sync.get_items()
    for name in ("lifted", "inquiry"):
        store.hold("chat", name)
        store.hold_subject("customer-9", name)
        store.hold("rewound", name, forks=True)
    store.release("chat", "lifted")
    store.release_subject("customer-9", "lifted")
    store.release("rewound", "lifted")
    store.session("joined").sync.describe(subject="customer-9")
    with suppress(turnlog.HoldError):
        store.erase("rewound", actor="dpo", reason="request 115")
    store.set_retention(timedelta(days=30), allow=["redact"])
    store.set_policy(masks=["cards", "emails"], require_subject=True, expire_after=100 * YEAR)


def attest(scratch: Path, key: str, verifier_key: str, kept: str) -> dict[str, str]:
    """Exports evidence with a cosignature and a timestamp. Before that, an authority fails."""
    with (
        attesters.serving(lambda _: (503, b"")) as url,
        open_store(STORE, key, tsa_url=url) as store,
    ):
        store.witness()
    authority = attesters.Authority(scratch, "authority")
    witness = attesters.Witness(scratch, "witness.example")
    with closing(witness), attesters.serving(authority.answer) as url:
        witness.learn(verifier_key, kept.partition("\n")[0])
        with open_store(STORE, key, witnesses={witness.key: witness.url}, tsa_url=url) as store:
            several = ["chat", "erased", "resumed", "recorded", "pydantic-ai"]
            store.export_evidence(several, "bundle.jsonl", checkpoint=kept)
            store.export_evidence("resumed", "evidence.html", html=True)
            witnessed = store.witness()
            assert witnessed
    return {
        "witness_key": witness.key,
        "tsa_certificate": authority.certificate,
        "checkpoint": witnessed.checkpoint,
    }


def make_store(scratch: Path, key: str, clocks: Clocks) -> dict[str, str]:
    """Makes the store, its anchor, an older backup of it, and its evidence."""
    clocks.host_is_off_by = -2 * YEAR
    begin_store(scratch, key)
    with open_store(STORE, key) as store:
        let_the_policy_expire(store, clocks)
        add_what_the_backup_has(store)
    shutil.copy(STORE, "backup.sqlite")
    with open_store(STORE, key) as store:
        change_lists(store)
        add_runs(store)
        add_thread(store)
        asyncio.run(add_other_frameworks(store))
        add_acts(store)
        kept, verifier_key = str(store.record_restore()), store.verifier_key
    attested = attest(scratch, key, verifier_key, kept)
    with open_store(STORE, key) as store:
        store.scrub()  # This event stays unsealed.
    return {"verifier_key": verifier_key, "earlier_checkpoint": kept, **attested}


def make_upgraded() -> dict[str, str]:
    """Migrates the store that has events of each earlier format, and gives up its anchor."""
    key = json.loads((ROOT / "tests/formats/1/keys.json").read_text())["test_key"]
    path = shutil.copy(ROOT / f"tests/formats/{STORE_FORMAT - 1}/upgraded.sqlite", ".")
    with open_store(path, key) as store:
        store.session("chat").sync.add_items(said(f"in format {STORE_FORMAT}"))
        store.seal()
    with open_store(path, key, anchor=False) as store:
        checkpoint = store.seal()
    shutil.rmtree(f"{path}.anchor")
    return {"upgraded_checkpoint": checkpoint}


def make_tenants(key: str) -> dict[str, str]:
    """One is in use and one is gone. The third stays, as its destruction was cut off."""
    Path("tenants").mkdir()
    with turnlog.Tenants("tenants", key=key, upkeep=False) as tenants:
        for name in ("Acme é", "gone", "leaving"):
            tenants.create(name).session("chat").sync.add_items(said(f"of {name}"))
            tenants[name].seal()
        destroyed = tenants.destroy("gone", actor="dpo", reason="contract ended")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(SQLite, "drop", lambda _: None)
            tenants.destroy("leaving")
    return {"statement": str(destroyed.statement), "statement_key": destroyed.verifier_key}


def make_sample(scratch: Path) -> None:
    """Fills the working directory. A store remembers where it is, and is told a relative path."""
    place, key = places.DatabasePlace, turnlog.generate_key()
    with pytest.MonkeyPatch.context() as patch, mock_providers.serve() as provider:
        patch.setattr(places, "DatabasePlace", lambda path, *_: place(os.path.relpath(path), True))
        patch.delenv("TURNLOG_ANCHOR", raising=False)
        for name, value in mock_providers.environment(provider.url).items():
            patch.setenv(name, value)
        provider.respond = apps.respond
        facts = make_store(scratch, key, Clocks(patch))
        facts |= {"test_key": key, **make_upgraded(), **make_tenants(key)}
    Path("keys.json").write_text(json.dumps(facts, indent=2) + "\n")


def main(folder: Path) -> None:
    if folder.name != str(STORE_FORMAT):
        sys.exit(f"This version writes format {STORE_FORMAT}, so the folder needs that name.")
    set_tracing_disabled(True)
    with tempfile.TemporaryDirectory() as scratch, tracing_context(enabled=False):
        (sample := Path(scratch, "sample")).mkdir()
        with chdir(sample):
            make_sample(Path(scratch))
        if folder.exists():
            shutil.rmtree(folder)
        shutil.copytree(sample, folder, copy_function=shutil.copyfile)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
