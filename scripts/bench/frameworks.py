"""A turn under the stores for ADK, pydantic-ai and ChatKit, beside the framework's own stores.

A turn is a question and an answer, of about 420 bytes of text together, through the framework's
own runner with a model that answers at once. ADK has SQL stores. pydantic-ai has one in memory, and
ChatKit has none.
"""

import json
import random
import statistics
import time
import warnings
from collections.abc import Awaitable, Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from bench.corpus import Talks
from bench.graphs import tables_size, texts_of_size
from bench.measure import print_table
from bench.stores import Databases, each_kind

Turn = Callable[[str], Awaitable[object]]

_TIMED_AT, _AROUND = (20, 200), 10  # The turns that are timed end at the one that is named.
_MOST_CONVERSATIONS = 3


async def run(talks: Talks, folder: Path, postgres: str | None, rounds: int) -> None:
    with warnings.catch_warnings(action="ignore"):  # of ADK's experiments
        for databases in each_kind(folder, postgres):
            rows = [["store", "20 turns, ms", "200 turns, ms", "Turnlog's over it", "disk, MB"]]
            for sides in (_of_adk, _of_pydantic_ai, _of_chatkit):
                rows += await _compare(list(sides(databases)), talks, rounds)
            print_table(f"One turn on {databases.name}, and the disk for 200", rows)


async def _compare(sides: list[tuple[Any, ...]], talks: Talks, rounds: int) -> list[list[str]]:
    """Each side is a store, its database if it has one, and what makes a turn on it."""
    turns = [
        make(kept, texts_of_size(talks, 120), texts_of_size(talks[::-1], 300))
        for kept, _, make in sides
    ]
    for turn in turns:
        await turn("warm-up")
    empty = [url and tables_size(url) for _, url, _ in sides]
    times = [{at: list[float]() for at in _TIMED_AT} for _ in sides]
    disk: list[str] = []
    for conversation in range(min(rounds, _MOST_CONVERSATIONS)):
        for number in range(1, 1 + _TIMED_AT[-1]):
            for side in random.sample(range(len(sides)), len(sides)):
                start = time.perf_counter()
                await turns[side](f"chat-{conversation}")
                for at in (each for each in _TIMED_AT if each - _AROUND < number <= each):
                    times[side][at].append(time.perf_counter() - start)
        disk = disk or [
            f"{(tables_size(url) - before) / 1e6:.2f}" if url else ""
            for (_, url, _), before in zip(sides, empty, strict=True)
        ]
    medians = [[statistics.median(each) for each in side.values()] for side in times]
    for kept, _, _ in sides:
        await getattr(kept, "close", _nothing)()
    return [
        [
            type(kept).__name__,
            *(f"{each * 1e3:.1f}" for each in own),
            ", ".join(f"{ours / theirs:.2f}" for ours, theirs in zip(medians[0], own, strict=True)),
            size,
        ]
        for (kept, _, _), own, size in zip(sides, medians, disk, strict=True)
    ]


async def _nothing() -> None:
    pass


def _of_adk(databases: Databases) -> Iterator[tuple[Any, ...]]:
    from google.adk.sessions import DatabaseSessionService
    from google.adk.sessions.sqlite_session_service import SqliteSessionService

    from turnlog.adk import TurnlogSessionService

    ours, general, own = (databases.url() for _ in range(3))
    yield TurnlogSessionService(databases.store(ours, upkeep=True)), ours, _adk_turn
    driven = general.replace("sqlite:", "sqlite+aiosqlite:", 1)
    driven = driven.replace("postgresql:", "postgresql+psycopg:", 1)
    yield DatabaseSessionService(driven), general, _adk_turn
    if databases.name == "SQLite":
        yield SqliteSessionService(own), own, _adk_turn


def _adk_turn(service: Any, questions: Iterator[str], answers: Iterator[str]) -> Turn:
    from google.adk.agents import LlmAgent
    from google.adk.models import BaseLlm, LlmResponse
    from google.adk.runners import Runner
    from google.genai import types

    class Instant(BaseLlm):
        async def generate_content_async(self, llm_request: Any, stream: bool = False) -> Any:
            counts = {"prompt_token_count": 100, "candidates_token_count": 20}
            usage = types.GenerateContentResponseUsageMetadata(**counts)
            yield LlmResponse(content=types.ModelContent(next(answers)), usage_metadata=usage)

    agent = LlmAgent(name="support", model=Instant(model="instant"), output_key="last")
    runner = Runner(app_name="shop", agent=agent, session_service=service, auto_create_session=True)

    async def turn(name: str) -> object:
        message = types.UserContent(next(questions))
        return [
            e async for e in runner.run_async(user_id="ann", session_id=name, new_message=message)
        ]

    return turn


def _of_pydantic_ai(databases: Databases) -> Iterator[tuple[Any, ...]]:
    from pydantic_ai.conversation_store import InMemoryConversationStore

    from turnlog.pydantic_ai import TurnlogConversationStore

    url = databases.url()
    yield TurnlogConversationStore(databases.store(url, upkeep=True)), url, _pydantic_ai_turn
    yield InMemoryConversationStore(), None, _pydantic_ai_turn


def _pydantic_ai_turn(kept: Any, questions: Iterator[str], answers: Iterator[str]) -> Turn:
    from pydantic_ai import Agent, Conversation, ModelResponse, TextPart, UsageLimits
    from pydantic_ai.models.function import FunctionModel

    async def answer(*_: object) -> ModelResponse:
        return ModelResponse([TextPart(next(answers))])

    agent = Agent(FunctionModel(answer))

    async def turn(name: str) -> object:
        conversation = await kept.load(name, scope="ann") or Conversation(conversation_id=name)
        limits = UsageLimits(request_limit=None)  # They count the whole conversation.
        result = await agent.run(next(questions), conversation=conversation, usage_limits=limits)
        return await kept.save(result, scope="ann")

    return turn


def _of_chatkit(databases: Databases) -> Iterator[tuple[Any, ...]]:
    from turnlog.chatkit import TurnlogStore

    url = databases.url()
    yield (
        TurnlogStore(databases.store(url, upkeep=True), subject=lambda _: "ann"),
        url,
        _chatkit_turn,
    )


def _chatkit_turn(kept: Any, questions: Iterator[str], answers: Iterator[str]) -> Turn:
    from chatkit.server import ChatKitServer
    from chatkit.types import AssistantMessageItem, ThreadItemDoneEvent, ThreadMetadata

    class Server(ChatKitServer[Any]):
        async def respond(self, thread: Any, message: Any, context: Any) -> Any:
            await kept.load_thread_items(thread.id, None, 20, "desc", context)
            named = {
                "id": kept.generate_item_id("message", thread, context),
                "thread_id": thread.id,
            }
            said = {"content": [{"text": next(answers)}], "created_at": datetime.now(UTC)}
            yield ThreadItemDoneEvent(item=AssistantMessageItem(**named, **said))

    server, made = Server(kept), set[str]()

    async def turn(name: str) -> object:
        if name not in made:
            made.add(name)
            await kept.save_thread(ThreadMetadata(id=name, created_at=datetime.now(UTC)), {})
        content = [{"type": "input_text", "text": next(questions)}]
        given = {"content": content, "attachments": [], "inference_options": {}}
        request = {
            "type": "threads.add_user_message",
            "params": {"thread_id": name, "input": given},
        }
        return [each async for each in await server.process(json.dumps(request), {})]

    return turn
