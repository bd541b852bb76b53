"""A LangGraph thread under TurnlogSaver and under LangGraph's own checkpointers: time and disk.

Every side has its commits on disk before a turn ends. A turn is a question and an answer, of about
420 bytes of text together.
"""

import random
import sqlite3
import statistics
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any
from uuid import uuid4

import psycopg
from langchain_core.messages import AIMessage
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langsmith import tracing_context

from bench.corpus import Talks, endless
from bench.measure import print_table
from bench.stores import Databases, each_kind
from turnlog.items.display import speaker_and_text
from turnlog.langgraph import TurnlogSaver

_TIMED_AT, _SIZED_AT = (20, 200), (50, 100, 200)
_AROUND = 5  # The turns that are timed end at the one that is named.
_QUESTION, _ANSWER = 120, 300  # characters
_MOST_THREADS = 3  # of 200 turns. The short ones are as many as the rounds.


async def run(talks: Talks, folder: Path, postgres: str | None, rounds: int) -> None:
    with tracing_context(enabled=False):
        for databases in each_kind(folder, postgres):
            with ExitStack() as stack:
                _compare(databases, talks, rounds, stack)


async def copying(talks: Talks, folder: Path, postgres: str | None, rounds: int) -> None:
    """Times `copy_thread` at two lengths."""
    rows = [["database", "100 turns, ms", "1,000 turns, ms", "times as long"]]
    for databases in each_kind(folder, postgres):
        saver = TurnlogSaver(databases.store(databases.url()))
        turn, times = _turn(saver, talks), []
        for turns in (100, 1000):
            with tracing_context(enabled=False):
                for _ in range(turns):
                    turn(str(turns))
            copy = partial(saver.copy_thread, str(turns))
            spent = timeit.repeat(lambda copy=copy: copy(uuid4().hex), number=1, repeat=rounds)
            times.append(statistics.median(spent))
        short, long = times
        rows.append(
            [databases.name, f"{short * 1e3:.0f}", f"{long * 1e3:.0f}", f"{long / short:.1f}"]
        )
    print_table("Copying a thread", rows)


def _compare(databases: Databases, talks: Talks, rounds: int, stack: ExitStack) -> None:
    ours, theirs = databases.url(), databases.url()
    store = databases.store(ours, upkeep=True)
    if databases.name == "SQLite":
        path = theirs.removeprefix("sqlite:///")
        connection = stack.enter_context(closing(sqlite3.connect(path, check_same_thread=False)))
        connection.execute("PRAGMA synchronous=FULL")
        peer: Any = SqliteSaver(connection)
    else:
        peer = stack.enter_context(PostgresSaver.from_conn_string(theirs))
    peer.setup()
    turns = [_turn(TurnlogSaver(store), talks), _turn(peer, talks)]
    times: dict[int, tuple[list[float], list[float]]] = {at: ([], []) for at in _TIMED_AT}
    disk = [["turns", "Turnlog, MB", f"{type(peer).__name__}, MB", "times less"]]
    empty = tables_size(ours), tables_size(theirs)

    def note_sizes(label: str) -> None:
        a, b = tables_size(ours) - empty[0], tables_size(theirs) - empty[1]
        disk.append([label, f"{a / 1e6:.2f}", f"{b / 1e6:.2f}", f"{b / a:.1f}"])

    for thread in range(rounds):
        for number in range(1, 1 + _TIMED_AT[thread < _MOST_THREADS]):
            for side in random.sample(range(2), 2):
                start = time.perf_counter()
                turns[side](f"thread-{thread}")
                spent = time.perf_counter() - start
                for at in _TIMED_AT:
                    if at - _AROUND < number <= at:
                        times[at][side].append(spent)
            if thread == 0 and number in _SIZED_AT:
                note_sizes(str(number))
        if thread == 0:
            store.seal()
            note_sizes(f"{_SIZED_AT[-1]}, sealed")
    print_table(f"What one thread adds to an empty {databases.name} database", disk)
    rows = [["turn", "Turnlog, ms", f"{type(peer).__name__}, ms", "Turnlog's over the peer's"]]
    for at, sides in times.items():
        a, b = map(statistics.median, sides)
        rows.append([str(at), f"{a * 1e3:.1f}", f"{b * 1e3:.1f}", f"{a / b:.2f}"])
    print_table(f"One turn on {databases.name}", rows)


def _turn(saver: Any, talks: Talks) -> Callable[[str], object]:
    questions, answers = texts_of_size(talks, _QUESTION), texts_of_size(talks[::-1], _ANSWER)
    builder = StateGraph(MessagesState)
    builder.add_node("model", lambda _: {"messages": [AIMessage(next(answers))]})
    graph = builder.add_edge(START, "model").compile(checkpointer=saver)
    return lambda thread: graph.invoke(
        {"messages": [("user", next(questions))]}, {"configurable": {"thread_id": thread}}
    )


def texts_of_size(talks: Talks, size: int) -> Iterator[str]:
    items = zip(range(2000), endless(talks), strict=False)
    text = " ".join(speaker_and_text(item)[1] for _, item in items)
    return cycle(text[start : start + size] for start in range(0, len(text), size))


def tables_size(url: str) -> int:
    """Of the tables and their indexes, with no write-ahead log."""
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            return int(connection.execute(query).fetchone()[0])
    with psycopg.connect(url) as connection:
        query = """SELECT sum(pg_total_relation_size(oid)) FROM pg_class
            WHERE relkind = 'r' AND relnamespace = current_schema()::regnamespace"""
        return int(connection.execute(query).fetchall()[0][0])
