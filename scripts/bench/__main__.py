"""Runs the benchmarks. See docs/performance.md for the method."""

import argparse
import asyncio
import gc
import os
import platform
import sqlite3
import tempfile
from contextlib import ExitStack
from pathlib import Path

import throwaway_postgres
from bench import (
    audit,
    corpus,
    evidence,
    frameworks,
    graphs,
    growth,
    history,
    load,
    moving,
    peers,
    questions,
    recording,
    scale,
    serving,
    sustained,
    turns,
    upkeep,
    viewer,
)

SUITES = {
    "peers": peers.run,
    "turns": turns.run,
    "recorded": turns.recorded,
    "recording": recording.run,
    "disk": load.disk,
    "load": load.run,
    "sustained": sustained.run,
    "history": history.run,
    "serving": serving.run,
    "scale": scale.run,
    "jobs": scale.jobs,
    "upkeep": upkeep.run,
    "audit": audit.run,
    "questions": questions.run,
    "viewer": viewer.run,
    "evidence": evidence.run,
    "copy": moving.copy,
    "tenants": moving.tenants,
    "langgraph": graphs.run,
    "copying": graphs.copying,
    "frameworks": frameworks.run,
    "growth": growth.run,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("--corpus", type=Path, help="JSON Lines, one conversation a line")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--only", choices=SUITES, nargs="+", help="run these suites")
    parser.add_argument("--no-postgres", action="store_true")
    options = parser.parse_args()
    if options.corpus and not options.corpus.is_file():
        parser.error(f"there is no file {options.corpus}")
    talks = corpus.conversations(options.corpus) if options.corpus else corpus.generated()
    print(
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, "
        f"{os.cpu_count()} cores, median of {options.rounds} interleaved rounds"
    )
    gc.freeze()  # Each full collection would otherwise go through the classes of five frameworks.
    with ExitStack() as stack:
        postgres = None
        if not throwaway_postgres.available():
            print(f"Left out: what {throwaway_postgres.MISSING}")
        elif not options.no_postgres:
            postgres = stack.enter_context(throwaway_postgres.server(durable=True))
        for name in options.only or SUITES:
            with tempfile.TemporaryDirectory(prefix="turnlog-bench-") as folder:
                asyncio.run(SUITES[name](talks, Path(folder), postgres, options.rounds))


main()
