"""What a recording HTTP client adds to a call, and how its records grow."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

import httpx2
from openai import OpenAI

import turnlog
from bench.corpus import Item, Talks
from bench.measure import Trial, interleaved, microseconds, peak_bytes, print_table
from bench.stores import KEY, each_kind
from turnlog import Session, Store

SIZES = 20, 200, 1000
ANSWER = {"role": "assistant", "content": "It is in Leeds. " * 20}
SYSTEM = {"role": "system", "content": "Help the customer. " * 100}


def provider(request: httpx2.Request) -> httpx2.Response:
    """Answers at once, and in this process."""
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
    choice = {"index": 0, "message": ANSWER, "finish_reason": "stop"}
    return httpx2.Response(200, json={"id": "1", "model": "m", "choices": [choice], "usage": usage})


def conversation() -> Iterator[list[Item]]:
    """Yields the messages of each turn's request."""
    messages = [SYSTEM]
    for number in count():
        messages.append({"role": "user", "content": f"{number}: where is my parcel? " * 10})
        yield list(messages)
        messages.append({"role": "assistant", "content": f"{number}: {ANSWER['content']}"})


def talk(session: Session, http: httpx2.Client, turns: Iterator[list[Item]], count: int) -> None:
    for _ in range(count):
        with session.record():
            http.post("http://127.0.0.1/chat/completions", json={"messages": next(turns)})


def call(store: Store | None, size: int) -> Trial:
    """A conversation starts again, off the clock, before it has grown by a tenth or three turns."""
    make = turnlog.http_client if store else httpx2.Client
    http, calls = make(transport=httpx2.MockTransport(provider)), count()
    client, now = OpenAI(api_key="none", base_url="http://127.0.0.1", http_client=http), {}

    def prepare() -> None:
        if not (number := next(calls)) % max(size // 20, 3):
            now["turns"] = conversation()
            if store:
                now["session"] = store.session(f"{size} {number}")
                talk(now["session"], http, now["turns"], size // 2 - 1)
            else:
                for _ in range(size // 2 - 1):
                    next(now["turns"])
        now["messages"] = next(now["turns"])

    async def run() -> None:
        if not store:
            client.chat.completions.create(model="m", messages=now["messages"])
            return
        with now["session"].record():
            client.chat.completions.create(model="m", messages=now["messages"])

    return Trial(run, prepare)


async def run(talks: Talks, folder: Path, postgres: str | None, rounds: int) -> None:
    for databases in each_kind(folder, postgres):
        store = databases.store(upkeep=True)
        rows = [["Messages", "unrecorded", "recorded", "added", "ratio"]]
        for size in SIZES:
            trials = {"plain": call(None, size), "recorded": call(store, size)}
            plain, ours = (await interleaved(trials, rounds, max(200 // size, 5), 2)).values()
            times = map(microseconds, [plain, ours, ours - plain])
            rows.append([f"{size:,}", *times, f"{ours / plain:.2f}"])
        print_table(f"Microseconds a call of OpenAI's client on {databases.name}", rows)

    short, long = (_disk_and_memory(folder / f"{turns}.db", turns) for turns in (100, 1000))
    rows = [["", "100 turns", "1,000 turns", "ratio"]]
    for name, a, b in zip(["SQLite file", "model_calls()"], short, long, strict=True):
        rows.append([name, f"{a / 1000:,.0f}", f"{b / 1000:,.0f}", f"{b / a:.1f}"])
    print_table("Kilobytes that recorded turns take", rows)


def _disk_and_memory(path: Path, turns: int) -> tuple[int, int]:
    Store(path, key=KEY).close()
    empty, http = path.stat().st_size, turnlog.http_client(transport=httpx2.MockTransport(provider))
    with Store(path, key=KEY) as store:
        talk(store.session("chat"), http, conversation(), turns)
    with Store(path, key=KEY, upkeep=False) as store:
        return path.stat().st_size - empty, peak_bytes(store.session("chat").sync.model_calls)
