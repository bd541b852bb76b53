"""Whether cost follows the job: each case at one size and at ten times that size."""

import json
import random
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import count, islice
from pathlib import Path
from statistics import median

from sqlalchemy import Engine, NullPool, create_engine

from bench.corpus import Item, Talks, endless
from bench.measure import Trial, interleaved, microseconds, peak_bytes, print_table
from bench.stores import Databases, each_kind
from turnlog import Store
from turnlog.format.items import encode_items
from turnlog.log.append import Terms
from turnlog.log.open import open_by_id
from turnlog.sessions import changes
from turnlog.storage.transaction import Transaction

LISTS, COMPACTIONS, REDACTED = (500, 5000), (300, 3000), (5000, 50_000)
MEBIBYTES = (3, 30)
_ADDS = 320  # ten snapshots' worth


async def run(talks: Talks, folder: Path, postgres: str | None, rounds: int) -> None:
    for databases in each_kind(folder, postgres):
        await _transcript(databases, rounds)
        await _after_redaction(databases, rounds)
        if databases.name == "SQLite":  # The work that these measure is not the database's.
            _set_items(databases, min(rounds, 3))
            _memory(databases, endless(talks), folder)


def _said(*texts: object) -> list[Item]:
    return [{"role": "user", "content": str(text)} for text in texts]


def _hard_lists(size: int) -> dict[str, tuple[list[object], list[object]]]:
    rng = random.Random(0)
    distinct: list[object] = list(range(size))
    few: list[object] = rng.choices(range(3), k=2 * size)
    return {
        "all equal, between new ends": (["a", *["ok"] * size, "b"], ["c", *["ok"] * size, "d"]),
        "three distinct items at random": (few[:size], few[size:]),
        "reversed": (distinct, distinct[::-1]),
        "shuffled": (distinct, rng.sample(distinct, size)),
        "every other one changed": (distinct, [n if n % 2 else f"new {n}" for n in range(size)]),
        "the same, and the kept item repeats": (
            ["ok" if n % 2 else n for n in range(size)],
            ["ok" if n % 2 else f"new {n}" for n in range(size)],
        ),
        "a sliding window": (distinct, list(range(10, size + 10))),
        "the same, of three distinct items": (few[:size], few[10 : size + 10]),
    }


def _set_items(databases: Databases, rounds: int) -> None:
    store, names = databases.store(), map(str, count())

    def seconds(old: list[object], new: list[object]) -> float:
        session, wanted = store.session(next(names)).sync, _said(*new)
        session.add_items(_said(*old))
        start = time.perf_counter()
        session.set_items(wanted)
        return time.perf_counter() - start

    rows = [["", *(f"{size:,} items, µs" for size in LISTS), "ratio (10 is linear)"]]
    small, large = map(_hard_lists, LISTS)
    for name in small:
        pairs = [(seconds(*small[name]), seconds(*large[name])) for _ in range(rounds)]
        times = [median(each) for each in zip(*pairs, strict=True)]
        rows.append([name, *map(microseconds, times), f"{times[1] / times[0]:.1f}"])
    print_table(f"set_items on {databases.name}", rows)


async def _transcript(databases: Databases, rounds: int) -> None:
    rows = [["", *(f"{size:,} compactions, µs" for size in COMPACTIONS), "ratio (1 is flat)"]]
    for name, nested in {"each summary covers the last": True, "side by side": False}.items():
        trials = {}
        for size in COMPACTIONS:
            url = databases.url()
            store = databases.store(url, cache_bytes=0)
            store._backend.database.write([], partial(_compact_often, store, size, nested))
            if databases.name == "PostgreSQL":  # Until autovacuum does this, it scans small tables.
                with _engine(url).begin() as connection:
                    connection.exec_driver_sql("ANALYZE turnlog_contents, turnlog_events")
            trials[str(size)] = Trial(partial(store.session("chat").transcript, 20))
        times = list((await interleaved(trials, rounds, 20)).values())
        rows.append([name, *map(microseconds, times), f"{times[1] / times[0]:.2f}"])
    print_table(f"transcript(20) on {databases.name}, with no cache", rows)


def _compact_often(store: Store, times: int, nested: bool, transaction: Transaction) -> None:
    terms = Terms()
    log = open_by_id(store._backend, transaction, store._backend.ref("chat"))
    for turn in range(times):
        changes.add(log, terms, encode_items(_said(f"question {turn}", f"answer {turn}")))
        summary = encode_items(_said("summary"))
        changes.replace(log, terms, "compact", summary, 0 if nested else turn, None)


async def _after_redaction(databases: Databases, rounds: int) -> None:
    trials, disk = {}, {}
    for size in (0, *REDACTED):
        url = databases.url()
        store = databases.store(url)
        session = store.session("chat")
        await session.add_items(_said(*["secret"] * (size or REDACTED[0])))
        if size:
            await session.redact("secret")
        name, add = f"{size:,}", partial(session.add_items, _said("hello"))
        store.seal()  # so that the sealing of what came before is not counted
        before = _stored_bytes(url)
        for _ in range(_ADDS):
            await add()
        store.seal()
        trials[name], disk[name] = Trial(add), (_stored_bytes(url) - before) / _ADDS
    times = await interleaved(trials, rounds, 32)
    rows = [["items redacted", "µs", "over none", "bytes", "over none"]]
    for name in trials:
        time_ratio, disk_ratio = (f"{each[name] / each['0']:.2f}" for each in (times, disk))
        rows.append([name, microseconds(times[name]), time_ratio, f"{disk[name]:,.0f}", disk_ratio])
    print_table(f"An add after a redaction on {databases.name}", rows)


def _engine(url: str) -> Engine:
    return create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=NullPool)


def _stored_bytes(url: str) -> int:
    sql = _SQLITE_BYTES if url.startswith("sqlite") else _POSTGRES_BYTES
    with _engine(url).connect() as connection:
        return int(connection.exec_driver_sql(sql).scalar_one())


_SQLITE_BYTES = """SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count(), pragma_freelist_count(), pragma_page_size()"""
_POSTGRES_BYTES = """SELECT sum(pg_total_relation_size(oid)) FROM pg_class
    WHERE relkind = 'r' AND relnamespace = current_schema()::regnamespace"""


def _memory(databases: Databases, source: Iterator[Item], folder: Path) -> None:
    sample = [json.dumps(item) for item in islice(source, 1000)]
    peaks: dict[str, list[int]] = {}
    for size in MEBIBYTES:
        length = size * 2**20 * len(sample) // sum(map(len, sample))
        texts = [json.dumps(item) for item in islice(source, length)]
        for name, call in _transfers(databases, texts, folder / f"{size} MiB").items():
            peaks.setdefault(name, []).append(peak_bytes(call))
    rows = [["", *(f"{size} MiB session" for size in MEBIBYTES), "ratio (1 is flat)"]]
    for name, pair in peaks.items():
        cells = [
            f"{peak / 2**20:.1f} MiB, {peak / 2**20 / size:.2f} of its size"
            for peak, size in zip(pair, MEBIBYTES, strict=True)
        ]
        rows.append([name, *cells, f"{pair[1] / pair[0]:.2f}"])
    print_table(f"The peak of Python's memory on {databases.name}", rows)


def _transfers(
    databases: Databases, texts: list[str], folder: Path
) -> dict[str, Callable[[], object]]:
    folder.mkdir()
    (folder / "items.jsonl").write_text("\n".join(texts))
    (folder / "line.jsonl").write_text(f'{{"items": [{", ".join(texts)}]}}')
    with closing(sqlite3.connect(folder / "sdk.db")) as sdk, sdk:
        sdk.execute("CREATE TABLE messages (id INTEGER PRIMARY KEY, session_id, message_data)")
        sdk.executemany("INSERT INTO messages VALUES (NULL, 'sdk', ?)", zip(texts))
    store, other = databases.store(), databases.store()
    return {
        "import an item a line": partial(store.import_from, folder / "items.jsonl", session_id="a"),
        "import a conversation on one line": partial(other.import_from, folder / "line.jsonl"),
        "import the SDK's database": partial(other.import_from, folder / "sdk.db"),
        "export the session": partial(store.export_items, folder / "one", session_id="a"),
        "export the store": partial(store.export_items, folder / "all"),
    }
