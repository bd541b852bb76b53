"""A page of `Store.audit` among 1,000,000 events, against one among 10,000."""

from collections import defaultdict
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any

from bench.corpus import Talks, endless
from bench.measure import Trial, interleaved, microseconds, print_table
from bench.stores import each_kind, fill
from turnlog import Store

SIZES = 1000, 100_000  # sessions of 10 events
_ITEM = {"role": "user", "content": "Hello"}


async def run(talks: Talks, folder: Path, postgres: str | None, rounds: int) -> None:
    for databases in each_kind(folder, postgres):
        cases: dict[str, dict[str, Trial]] = defaultdict(dict)
        for sessions in SIZES:
            store, size = databases.store(), f"{sessions * 10:,} events, µs"
            for name, question in _filled(store, sessions).items():
                assert store.audit(**question)
                cases[name][size] = _asking(store, question)
        rows = [["", *cases["the newest"], "ratio"]]
        for name, trials in cases.items():
            small, large = (await interleaved(trials, rounds, 5)).values()
            rows.append([name, microseconds(small), microseconds(large), f"{large / small:.2f}"])
        print_table(f"A page of the audit on {databases.name}", rows)

        source, adds = endless(talks), {}
        for name in ("empty", "filled"):
            store = databases.store()
            _write(store, range(1000))
            store.audit() if name == "filled" else store.seal()
            chat = store.session("7", actor="bot")
            adds[name] = Trial(lambda c=chat, s=source: c.add_items(list(islice(s, 4))))
        empty, filled = (await interleaved(adds, rounds, 50, 4)).values()
        print(f"\nAn add takes {filled / empty:.2f} times as long beside a filled index.")


def _filled(store: Store, sessions: int) -> dict[str, dict[str, Any]]:
    """Returns the questions. What is rare lies in the middle, far from both ends."""
    _write(store, range(sessions // 2))
    middle, rare = datetime.now(UTC), store.session("rare", subject="customer-7", actor="ann").sync
    for _ in range(100):
        rare.add_items([_ITEM])
        rare.pop_item()
    _write(store, range(sessions // 2, sessions))
    store.seal()
    return {
        "the newest": {},
        "a common actor": {"actor": "bot"},
        "a rare actor": {"actor": "ann"},
        "a rare kind": {"kind": "pop"},
        "a subject": {"subject": "customer-7"},
        "a session": {"session_id": "rare"},
        "before a time": {"until": middle},
    }


def _write(store: Store, sessions: range) -> None:
    fill(store, ((str(n), [_ITEM]) for n in sessions for _ in range(10)), actor="bot")


def _asking(store: Store, question: dict[str, Any]) -> Trial:
    return Trial(lambda: store.aio.audit(**question))
