"""What child processes do in the fault tests. They report each step once it is acknowledged."""

import asyncio
import io
import itertools
import multiprocessing
import os
import re
import signal

from support import rounds
from turnlog import Runner, Store

processes = multiprocessing.get_context("forkserver")
_FRAMEWORKS = rounds([], ["support.agents", "support.graphs", "turnlog.langgraph"])
processes.set_forkserver_preload(
    ["turnlog", "turnlog.storage.postgres.database", "psycopg", "pytest", *_FRAMEWORKS, __name__]
)


def recorded_run(store, name):
    from agents import RunConfig

    from support.agents import call, support_agent

    options = {"session": store.session(name), "run_config": RunConfig(tracing_disabled=True)}
    asyncio.run(Runner.run(support_agent(call("track", order="A1")), "Where is it?", **options))


def graph_of(store):
    from support import graphs
    from turnlog.langgraph import TurnlogSaver

    return graphs.agent(TurnlogSaver(store))


def graph_turn(store, name):
    graph_of(store).invoke(
        {"messages": [("user", "find it")]}, {"configurable": {"thread_id": name}}
    )


ACTS = {
    "add": lambda store, name: store.session(name).sync.add_items(triple(name)),
    "compact": lambda store, name: store.session(name).sync.compact([{"summary": name}], stop=2),
    "seal": lambda store, name: store.seal(),
    "redact": lambda store, name: store.session(name).sync.redact("secret"),
    "erase": lambda store, name: store.erase(name),
    "upkeep": lambda store, name: store.upkeep(),
    "rotate": lambda store, name: store.rotate_key(),
    **rounds(
        {},
        {
            "rewind": lambda store, name: store.session(name).sync.rewind(2),
            "redact all": lambda store, name: store.redact(
                re.compile(f"secret-{name}$"), replacement="gone"
            ),
            "hold": lambda store, name: store.hold(name, forks=True),
            "audit": lambda store, name: store.audit(),
            "evidence": lambda store, name: store.export_evidence(name, io.BytesIO()),
        },
    ),
}
# Each of these is several writes, and may be cut between any two.
TURNS = {"run": recorded_run, "graph": graph_turn}


def triple(name):
    return [{"of": name, "part": part, "text": f"secret-{name}"} for part in range(3)]


def work_until_killed(url, keys, prefix, kind, pipe):
    """Each step makes a session, and then does `kind` to it."""
    store = Store(url, key=keys)
    for step in itertools.count():
        name = f"{prefix}-{step}"
        ACTS["add"](store, name)
        pipe.send((name, "made"))
        ACTS[kind](store, name)
        pipe.send((name, "done"))


def repeat_until_killed(url, keys, pipe):
    """Puts a restore on record, and reports as soon as that has begun."""
    store = Store(url, key=keys)
    pipe.send("begun")
    store.record_restore()
    pipe.send("done")
    signal.pause()


def take_turns_until_killed(url, keys, prefix, kind, pipe):
    store = Store(url, key=keys)
    for step in itertools.count():
        TURNS[kind](store, name := f"{prefix}-{step}")
        pipe.send(name)


def add_and_pop(url, key, times, start):
    start.wait()
    with Store(url, key=key) as store:
        session, added, popped = store.session("shared").sync, [], []
        for number in range(times):
            items = [{"id": f"{os.getpid()}-{number}-{half}"} for half in "ab"]
            session.add_items(items)
            added += items
            popped.append(session.pop_item())
    return added, popped
