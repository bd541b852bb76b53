"""A short support story, told through the real Runner with a scripted model. It needs no key."""

import asyncio
import logging
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from agents import Agent, function_tool, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call
from agents.usage import Usage

import turnlog
from turnlog import Runner, Session, Store


@function_tool
def track_parcel(order: str) -> str:
    return f"Order {order} left the Leeds depot at 07:10."


used = Usage(requests=1, input_tokens=4200, output_tokens=60, total_tokens=4260)
model = ScriptedModel(default_usage=used)
model.model = "gpt-4.1"  # The name that goes on record, and that is priced.
agent = Agent(name="Support", instructions="Never guess.", model=model, tools=[track_parcel])


def scene(title: str) -> None:
    print(f"\n== {title}")


async def turn(session: Session, question: str, answer: str) -> None:
    model.enqueue([assistant_message(answer)])
    result = await Runner.run(agent, question, session=session)
    print(f"customer: {question}\n   agent: {result.final_output}")


async def serve_customers(store: Store) -> None:
    store.set_policy(masks=["cards"], require_subject=True, actor="dpo")
    parcel = store.session("ticket-981", subject="customer-7", actor="support-bot")

    scene("A customer asks about a parcel")
    model.enqueue([function_call("track_parcel", {"order": "A-1042"}, call_id="call-1")])
    await turn(parcel, "Where is my parcel, A-1042?", "It comes today before noon.")

    scene("What exactly did the model see when it promised that?")
    [answer] = await parcel.entries(1)
    [call] = await parcel.model_calls(item=answer.id)
    print(f"{call.model} had the instructions {call.instructions!r} and {len(call.input)} items.")
    print(f"The last was the tool's output: {call.input[-1]['output']}")

    scene("Another customer pastes a card number, and the store's policy masks it")
    payment = store.session("ticket-982", subject="customer-8", actor="support-bot")
    await turn(payment, "Charge 4111 1111 1111 1111.", "Please use the payment page.")
    print(f"  stored: {(await payment.get_items())[0]['content']}")

    scene("What did the runs cost, and which answers did people dislike?")
    await parcel.annotate(answer.id, "thumbs", "down", "It never came.", actor="customer-7")
    for run in store.runs(order="cost"):
        print(f"{run.session_id}: {run.usage.total_tokens:,} tokens, ${run.cost:.4f}")
    for vote in store.annotations(name="thumbs", value="down"):
        print(f"{vote.session_id}: a thumbs-down from {vote.actor}, {vote.comment!r}")


def erase_and_restore(path: Path) -> None:
    scene("The second customer is erased, and then an older backup is restored")
    backup = shutil.copy(path, path.with_name("backup.db"))
    with Store(path) as store:
        [erased] = store.erase_subject("customer-8", actor="dpo", reason="request 114").erased
        print(f"Erased {erased.session_id}. The anchor, outside the database, has a note of that.")
    shutil.copy(backup, path)
    with Store(path) as store:
        print(f"The restored store lists only {[each.session_id for each in store.sessions()]}.")
        print(f"Its status is ok: {store.status().ok}")
        for act in store.record_restore(actor="operator", reason="disk failure").repeated:
            print(f"Putting the restore on record repeats: {act.kind} {act.session_id}")
        print(f"Its status is ok: {store.status().ok}")


def prove(path: Path) -> None:
    scene("An auditor checks the evidence, with no master key")
    with Store(path) as store:
        store.export_evidence("ticket-981", bundle := path.with_name("ticket-981.jsonl"))
        report = turnlog.verify_bundle(bundle, store.verifier_key)
        print(f"{report.events} events of {report.session_id}, ok: {report.ok}")
        print(f"The whole store verifies too: {store.verify().ok}")

    scene("Someone gets at a copy of the database")
    copy = shutil.copy(path, path.with_name("copy.db"))
    for text in ("Leeds depot", "customer-7"):
        print(f"{text!r} occurs {copy.read_bytes().count(text.encode())} times in the file.")
    with closing(sqlite3.connect(copy)) as database:
        database.executescript(
            "DROP TRIGGER turnlog_events_no_delete; DELETE FROM turnlog_events WHERE version = 8"
        )
    with Store(copy, read_only=True) as store:
        print(f"They delete an event with SQL, and verify says: {store.verify().problems[0].what}")


def offer_the_viewer(path: Path) -> None:
    scene("The viewer shows all this in a browser")
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        print("Run `make demo` in a terminal to open it, or `turnlog serve` on a store of yours.")
    elif input("Open the viewer on this store? [Y/n] ").strip().lower() in ("", "y", "yes"):
        print("Follow the link below. Ctrl-C stops the server and deletes the demo's store.")
        command = [sys.executable, "-m", "turnlog", "serve", "--db", path, "--port", "0"]
        with subprocess.Popen(command) as server:
            try:
                sys.exit(server.wait())
            except KeyboardInterrupt:
                server.wait()  # Ctrl-C reached it too, and it has a store to close.


def main() -> None:
    set_tracing_disabled(True)
    logging.basicConfig(stream=sys.stdout, format="Turnlog warns: %(message)s")
    # The demo must not reach the anchor, the tenant or the tokens of a real store.
    for name in [name for name in os.environ if name.startswith("TURNLOG_")]:
        del os.environ[name]
    os.environ["TURNLOG_KEY"] = turnlog.generate_key()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "chats.db")
        with Store(path) as store:
            asyncio.run(serve_customers(store))
        erase_and_restore(path)
        prove(path)
        with suppress(EOFError, KeyboardInterrupt):
            offer_the_viewer(path)


if __name__ == "__main__":
    main()
