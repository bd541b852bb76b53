"""Evidence of a session of 100,000 events, against that of one of 10,000."""

import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

from bench.corpus import Talks, endless
from bench.measure import peak_bytes, print_table
from bench.stores import fill
from turnlog import Store, generate_key, verify_bundle

SIZES = 10_000, 100_000


async def run(talks: Talks, folder: Path, postgres: str | None, rounds: int) -> None:
    rows = [["", "events", "file, MB", "time against `verify`", "peak, MB"]]
    for size in SIZES:
        with Store(folder / f"{size}.db", key=generate_key()) as store:
            fill(store, (("chat", [item]) for item in islice(endless(talks), size)), actor="bot")
            store.seal()
            peer, path = _seconds(store.verify), folder / "evidence"
            check = partial(_check, store, path)
            for name, html in (("a bundle", False), ("a page", True), ("an erased session", False)):
                if name == "an erased session":
                    store.erase("chat")
                export = partial(_export, store, path, html)
                for step, call in (("export", export), ("verify", check)):
                    ratio, peak = _seconds(call) / peer, peak_bytes(call) / 1e6
                    facts = f"{path.stat().st_size / 1e6:.0f}", f"{ratio:.1f}", f"{peak:.1f}"
                    rows.append([f"{step} {name}", f"{size:,}", *facts])
    print_table("Evidence on SQLite", rows)


def _export(store: Store, path: Path, html: bool) -> None:
    path.unlink(missing_ok=True)
    store.export_evidence("chat", path, html=html)


def _check(store: Store, path: Path) -> None:
    assert verify_bundle(path, store.verifier_key).complete


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start
