"""A short support story, told through the real Runner with a scripted model. It needs no key."""

import asyncio
import re
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

from agents import Agent, RunConfig, SessionSettings, function_tool, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call

import turnlog
from turnlog import Runner


@function_tool
def track_parcel(order: str) -> str:
    return f"Order {order} left the Leeds depot at 07:10."


model = ScriptedModel()
agent = Agent(
    name="Support", instructions="Be brief, and never guess.", model=model, tools=[track_parcel]
)


def scene(title: str) -> None:
    print(f"\n== {title}")


async def turn(session: turnlog.Session, question: str, answer: str, **config: Any) -> None:
    model.enqueue([assistant_message(answer)])
    result = await Runner.run(agent, question, session=session, run_config=RunConfig(**config))
    print(f"customer: {question}\n   agent: {result.final_output}")


async def print_log(session: turnlog.Session) -> None:
    for event in await session.events():
        if not event.added + event.removed and event.kind != "redact":
            continue  # The records of runs lie between these.
        change = f"+{event.added} -{event.removed}"
        who = f"{event.actor}: {event.reason}" if event.reason else event.actor
        print(f"{event.version:>3}  {event.time:%H:%M:%S}  {event.kind:<8} {change:<6} {who}")


def ticket(store: turnlog.Store) -> turnlog.Session:
    return store.session("ticket-981", subject="customer-7", actor="support-bot")


async def main(path: Path) -> None:
    key = turnlog.generate_key()
    with turnlog.Store(path, key=key) as store:
        session = ticket(store)
        scene("A customer asks about a parcel")
        model.enqueue([function_call("track_parcel", {"order": "A-1042"}, call_id="call-1")])
        await turn(session, "Where is my parcel, A-1042?", "It left Leeds this morning.")
        await turn(session, "Send it to 9 Mill Lane instead.", "Done: 9 Mill Lane.")

        scene("They take that back")
        for _ in range(2):
            await session.pop_item(actor="customer-7", reason="wrong house number")
        await turn(session, "Send it to 19 Mill Lane instead.", "Done: 19 Mill Lane.")

    with turnlog.Store(path, key=key) as store:
        session = ticket(store)
        scene("The app restarts, and the conversation goes on")
        await turn(
            session,
            "When will it come?",
            "Tomorrow before noon.",
            session_settings=SessionSettings(limit=2),
        )

        scene("What exactly did the model see when it promised that?")
        entries = await session.entries()
        [call] = await session.model_calls(item=entries[-1].id)
        print(f"Instructions: {call.instructions} Tools: {[tool['name'] for tool in call.tools]}")
        print(f"A limit let it see {len(call.input)} of the {len(entries) - 1} items, from:")
        print(f"  {call.input[0]['content']}")
        first = (await session.runs())[0]
        print(f"The first run {first.outcome}: {', '.join(step.kind for step in first.steps)}")

        scene("A summary takes the place of the older turns")
        summary = {"role": "system", "content": "A-1042 is on its way to 19 Mill Lane."}
        await session.compact([summary], stop=6, reason="keep the prompt short")
        shown = await session.transcript()
        print(f"The model sees {await session.count()} items, the chat window {len(shown)}.")

        scene("Which address was taken back, and by whom?")
        pop = next(event for event in await session.events() if event.kind == "pop")
        taken_back = (await session.diff(pop.version - 1)).removed
        print(f"{pop.actor} removed: {taken_back[-2].item['content']}")

        scene("They paste a card number, and it is redacted from every version")
        await turn(session, "Charge 4111 1111 1111 1111.", "Please use the payment page.")
        checkpoint = store.seal()
        await session.redact(re.compile(r"\d{4}( \d{4}){3}"), actor="dpo", reason="card number")
        print(f"The log now reads: {(await session.entries(2))[0].item['content']}")

        scene("The log remembers every change to the list")
        await print_log(session)

        scene("An auditor checks the evidence, with no master key")
        store.export_evidence("ticket-981", bundle := path.with_name("ticket-981.jsonl"))
        report = turnlog.verify_bundle(bundle, store.verifier_key)
        print(f"{report.events} events of {report.session_id}, ok: {report.ok}")

    scene("The file gives nothing away")
    for text in ("Mill Lane", "ticket-981", "customer-7"):
        print(f"{text!r} occurs {path.read_bytes().count(text.encode())} times in {path.name}")
    try:
        turnlog.Store(path, key=turnlog.generate_key())
    except turnlog.WrongKeyError as error:
        print(f"With another key: {error}")

    with turnlog.Store(path, key=key, checkpoint=checkpoint) as store:
        scene("The customer asks to be forgotten, and the proof outlives the erasure")
        [erased] = store.erase_subject("customer-7", actor="dpo", reason="request 114").erased
        found = len(list(store.search("Mill Lane")))
        print(f"Erased {erased.session_id}. Matches: {found}. Verified: {store.verify().ok}")

        scene("Someone deletes an event with plain SQL")
        with closing(sqlite3.connect(path)) as database:
            database.executescript(
                "DROP TRIGGER turnlog_events_no_delete;DELETE FROM turnlog_events WHERE version = 6"
            )
        print(*store.verify().problems, sep="\n")


if __name__ == "__main__":
    set_tracing_disabled(True)
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder, "chats.db")))
