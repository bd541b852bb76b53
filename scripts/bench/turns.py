"""A whole turn through the Agents SDK's Runner, with a model that takes no time."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from itertools import count, islice
from pathlib import Path
from typing import Any

from agents import Agent, Model, ModelResponse, RunConfig, Runner, SQLiteSession, Usage
from agents.testing import assistant_message

import turnlog
from bench.corpus import Item, Talks, endless
from bench.measure import Trial, interleaved, microseconds, print_table
from bench.stores import each_kind
from turnlog import Store, generate_key

SIZES = 20, 200, 1000
UNTRACED = RunConfig(tracing_disabled=True)


class InstantModel(Model):
    def __init__(self) -> None:
        self._numbers = count()

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        number = next(self._numbers)
        answer = assistant_message("It is in Leeds. " * 20, item_id=f"msg_{number}")
        return ModelResponse([answer], Usage(requests=1), f"resp_{number}")

    def stream_response(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError


class PlainList:
    """The least that any session can cost."""

    session_id, session_settings = "list", None

    def __init__(self) -> None:
        self._items: list[Item] = []

    async def get_items(self, limit: int | None = None) -> list[Item]:
        return self._items.copy()

    async def add_items(self, items: list[Item]) -> None:
        self._items += items

    async def pop_item(self) -> Item:
        return self._items.pop()

    async def clear_session(self) -> None:
        self._items.clear()


def turn(session: Any, history: list[Item], run: Callable[..., Any] = Runner.run) -> Trial:
    """The session is put back to `history` before it has grown by a tenth, or by three turns."""
    agent, turns = instant_agent(), count()

    async def put_back() -> None:
        if not next(turns) % max(len(history) // 20, 3):
            await session.clear_session()
            await session.add_items(history)

    return Trial(
        lambda: run(agent, "Where is my parcel?", session=session, run_config=UNTRACED), put_back
    )


async def run(talks: Talks, folder: Path, postgres: str | None, rounds: int) -> None:
    rows = [["Items", "SQLiteSession", "Turnlog", "a list", "over Turnlog", "over the list"]]
    with ExitStack() as stack:
        store = stack.enter_context(Store(folder / "turnlog.db", key=generate_key()))
        for size in SIZES:
            history = list(islice(endless(talks), size))
            sessions = {
                "peer": stack.enter_context(closing(SQLiteSession(str(size), folder / "plain.db"))),
                "Turnlog": store.session(size),
                "list": PlainList(),
            }
            trials = {name: turn(session, history) for name, session in sessions.items()}
            peer, *others = (await interleaved(trials, rounds, max(600 // size, 5), 4)).values()
            ratios = [f"{peer / each:.2f}" for each in others]
            rows.append([f"{size:,}", *map(microseconds, [peer, *others]), *ratios])
    print_table("Microseconds a turn, and SQLiteSession's time over the others'", rows)


async def recorded(talks: Talks, folder: Path, postgres: str | None, rounds: int) -> None:
    for databases in each_kind(folder, postgres):
        store, rows = databases.store(upkeep=True), [["Items", "unrecorded", "recorded", "ratio"]]
        for size in SIZES:
            history = list(islice(endless(talks), size))
            trials = {
                "plain": turn(store.session(f"plain {size}"), history),
                "recorded": turn(store.session(f"recorded {size}"), history, turnlog.Runner.run),
            }
            plain, ours = (await interleaved(trials, rounds, max(600 // size, 5), 4)).values()
            rows.append(
                [f"{size:,}", microseconds(plain), microseconds(ours), f"{ours / plain:.2f}"]
            )
        print_table(f"Microseconds a turn on {databases.name}", rows)

    rows = [["", "100 turns", "200 turns", "ratio"]]
    for name, config in {"whole history": UNTRACED, "filtered history": _FILTERED}.items():
        short, long = [await _disk(folder / f"{name} {n}.db", n, config) for n in (100, 200)]
        rows.append([name, f"{short / 1000:,.0f}", f"{long / 1000:,.0f}", f"{long / short:.2f}"])
    print_table("Kilobytes that recorded turns add to a SQLite file", rows)

    with Store(folder / "reads.db", key=generate_key()) as store:
        trials = {}
        for name, runner in {"plain": Runner, "recorded": turnlog.Runner}.items():
            agent = instant_agent()
            for _ in range(200):
                await runner.run(agent, "Hello", session=store.session(name), run_config=UNTRACED)
            trials[name] = Trial(store.session(name).get_items)
        plain, ours = (await interleaved(trials, rounds, 50, 4)).values()
        print(f"\nReading 400 items takes {ours / plain:.2f} times as long beside their records.")


def _shorten_old_questions(data: Any) -> Any:
    """As a trimmer of tools' outputs does, it adds one changed item to the input in each turn."""
    *old, new = data.model_data.input
    short = [{**i, "content": i["content"][:12]} if i["role"] == "user" else i for i in old]
    data.model_data.input = [*short, new]
    return data.model_data


_FILTERED = RunConfig(tracing_disabled=True, call_model_input_filter=_shorten_old_questions)


async def _disk(path: Path, turns: int, config: RunConfig) -> int:
    key, agent = generate_key(), instant_agent()
    Store(path, key=key).close()
    empty = path.stat().st_size
    with Store(path, key=key) as store:
        for number in range(turns):
            question = f"{number}: where is my parcel?"
            await turnlog.Runner.run(agent, question, session=store.session(1), run_config=config)
        store.seal()
    return path.stat().st_size - empty


def instant_agent() -> Agent[None]:
    return Agent(name="Support", instructions="Help the customer. " * 100, model=InstantModel())
