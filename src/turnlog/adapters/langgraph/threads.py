"""What a checkpointer does, written once. On a blocking store, no coroutine here suspends."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any
from uuid import UUID

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import RESUME
from langgraph.constants import START
from langgraph.types import Command

from turnlog import arguments
from turnlog.adapters.langgraph import reading
from turnlog.adapters.langgraph.reading import PackedCheckpoint, config_of, unpack_writes
from turnlog.adapters.langgraph.runs import GraphRun, GraphRuns
from turnlog.adapters.langgraph.values import Packer
from turnlog.adapters.langgraph.writing import PendingCheckpoint, PendingWrites
from turnlog.errors import ConflictError, ErasedError
from turnlog.sessions.handle import Owner, SessionHandle, StoreHandle
from turnlog.sessions.open_run import write_notes_on
from turnlog.sessions.states.reading import MAIN_GROUP, SavedStates, StateContent, StateKey
from turnlog.sessions.states.writing import StateWriter

SAID_AT = "__turnlog_said_at"  # In an import's `configurable`, the time of its checkpoint.

_LISTED_AT_ONCE = 20


class GraphThreads:
    def __init__(
        self,
        store: StoreHandle,
        runs: GraphRuns,
        serde: SerializerProtocol,
        keys: tuple[str, str, str],
    ) -> None:
        self._store, self._runs, self.serde = store, runs, serde
        self._messages_key, self._subject_key, self._actor_key = keys

    async def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        run, (namespace, name) = self._run(config), _place(config)
        run.recall_reads(is_to_write=False)
        handle, begun = self._store.waiting(run.handle), run.begin_record(self._actor(config))
        if begun:  # The last invocation may have left its end to the background.
            await write_notes_on(handle)
        found = await handle.read_states(lambda states: reading.find(states, namespace, name))
        if not found:
            return None
        run.last[namespace], saved = found.version, found.unpack(self.serde)
        if begun:
            await begun.note_answers(handle, saved)
        return saved

    async def history(
        self, config: RunnableConfig, channels: Sequence[str]
    ) -> dict[str, DeltaChannelHistory]:
        writes, seeds = await self._store.waiting(self._run(config).handle).read_states(
            lambda states: reading.delta_history(states, *_place(config), channels)
        )
        found = {
            k: DeltaChannelHistory(writes=unpack_writes(self.serde, writes[k])) for k in writes
        }
        for channel, seed in seeds.items():
            found[channel]["seed"] = seed.unpack(self.serde)
        return found

    async def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        run, (namespace, parent) = self._run(config), _place(config)
        key, values = StateKey(namespace, checkpoint["id"]), checkpoint["channel_values"]
        given = None if parent or namespace else values.get(START)
        run.resumes_nothing |= isinstance(given, Command) and given.resume is not None
        pending = PendingCheckpoint(self._packer(), key)
        pending.add(
            checkpoint, get_checkpoint_metadata(config, metadata), parent, self._messages_key
        )
        pending.likely_parent = run.last.get(namespace, 0)
        pending.pack([name for name in values if name in new_versions or not parent])
        while changed := await self._save(run, config, pending):
            pending.pack(changed)
        run.last[namespace] = pending.version
        return config_of(run.handle.session_id, key)

    async def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task: str, path: str
    ) -> None:
        run, (namespace, name) = self._run(config), _place(config)
        key = StateKey(namespace, arguments.text(name, "checkpoint_id"))
        if run.control is not None and not namespace and not run.last:
            run.resumes_nothing |= any(channel == RESUME for channel, _ in writes)
        if run.invocation and path and any(channel == RESUME for channel, _ in writes):
            run.invocation.note_an_answer_was_taken()
        pending = PendingWrites(self._packer(), key)
        pending.add(writes, task, path)
        await self._save(run, config, pending)

    async def _save(
        self, run: GraphRun, config: RunnableConfig, pending: PendingCheckpoint | PendingWrites
    ) -> list[str]:
        def save(states: StateWriter, content: StateContent) -> list[str]:
            # LangGraph would drop the answer, and begin a new conversation.
            if run.resumes_nothing and not states.has_any:
                raise ConflictError(
                    "The thread has nothing to resume. It may have expired, or been deleted. "
                    "Nothing was recorded."
                )
            if run.uid not in (b"", states.uid):  # Its state would bring the whole thread back.
                raise ConflictError(
                    "The thread was quarantined during this run, or lost in a restore, so the run "
                    "writes nothing more. Begin a new run."
                )
            return pending.save(states, content, run.control is not None)

        run.recall_reads(is_to_write=True)
        handle = self._store.waiting(run.handle)
        run.uid = run.uid or handle.seen_uid
        # The checkpoints that the run may have begun with
        places = {_place(config), (pending.key.group, None), (MAIN_GROUP, None)}
        earlier = partial(reading.stored_values, places)
        with run.recorded():
            terms = handle.own_terms(self._actor(config))
            content = pending.content()._replace(said_at=config["configurable"].get(SAID_AT))
            return await handle.save_state(content, earlier, save, terms)

    async def search(
        self,
        config: RunnableConfig | None,
        wanted: Mapping[str, Any] | None,
        before: RunnableConfig | None,
        limit: int | None,
    ) -> AsyncIterator[CheckpointTuple]:
        given = (config or {}).get("configurable", {})
        namespace, name = given.get("checkpoint_ns"), given.get("checkpoint_id")
        older_than = _place(before)[1] if before else None
        left = float("inf") if limit is None else limit

        def by_id(states: SavedStates) -> list[int]:
            """Sorts by id, as a graph and its subgraphs do not store checkpoints in that order."""
            found = (each for each in states.unpruned() if is_within(each.key))
            ordered = sorted((each.key.name, each.version) for each in found)
            return [version for _, version in reversed(ordered)]

        def page(
            order: list[int], last: int | None, size: int, states: SavedStates
        ) -> list[PackedCheckpoint]:
            if namespace is None:
                first = 0 if last is None else order.index(last) + 1
                return [reading.read(states, states.at(v)) for v in order[first : first + size]]
            if name:
                found = None if last is not None else reading.find(states, namespace, name)
                return [found] if found and is_within(StateKey(namespace, name)) else []
            records = states.newest_first(namespace, last and last - 1)
            chosen = islice((each for each in records if is_within(each.key)), size)
            return [reading.read(states, each) for each in chosen]

        def is_within(key: StateKey) -> bool:
            return name in (None, key.name) and (not older_than or key.name < older_than)

        is_one = config is not None and "thread_id" in given
        owner = self._owner(config) if config else ...
        handles = (
            [self._run(config).handle]
            if config and is_one
            else await self._store.with_saved_states(owner)
        )
        for handle in map(self._store.waiting, handles):
            last, seen, order = None, set(), list[int]()
            while left > 0:
                size = _LISTED_AT_ONCE if wanted else int(min(left, _LISTED_AT_ONCE))
                try:
                    if namespace is None and last is None:
                        order = await handle.read_states(by_id)
                    some = await handle.read_states(partial(page, order, last, size))
                except ErasedError:
                    if is_one:
                        raise
                    break
                for found in some:
                    key, metadata = found.key, found.metadata(self.serde)
                    fits = all(metadata.get(k) == v for k, v in (wanted or {}).items())
                    if fits and key not in seen and left > 0:
                        left -= 1
                        yield found.unpack(self.serde)
                    seen.add(key)
                if len(some) < size:
                    break
                last = some[-1].version

    async def delete(self, thread: object, actor: str | None, reason: str | None) -> None:
        handle = self._open(thread)
        await self._store.erase(handle, await handle.terms(actor, reason))

    async def copy(self, source: object, target: object) -> None:
        handle = self._open(source)
        await handle.copy_states(self._open(target), handle.own_terms())

    async def prune(self, threads: Sequence[object], strategy: str) -> None:
        if strategy not in ("keep_latest", "delete"):
            raise ValueError('strategy must be "keep_latest" or "delete".')
        for handle in map(self._open, several(threads, "thread_ids")):
            if strategy == "delete":
                await self._store.erase(handle, handle.own_terms())
            else:
                await handle.write_states(StateWriter.keep_newest, handle.own_terms())

    async def delete_for_runs(self, run_ids: Sequence[object]) -> None:
        names = set(map(str, several(run_ids, "run_ids")))

        def of_the_runs(states: SavedStates) -> set[int]:
            found = states.unpruned()
            return {each.version for each in found if each.form["metadata"].get("run_id") in names}

        def hide(states: StateWriter) -> None:
            states.prune(of_the_runs(states))

        for handle in await self._store.with_saved_states() if names else ():
            with suppress(ErasedError):
                if await handle.read_states(of_the_runs):
                    await handle.write_states(hide, handle.own_terms())

    def _run(self, config: RunnableConfig) -> GraphRun:
        if config.get("configurable", {}).get("thread_id") is None:
            raise ValueError('The config needs a thread: {"configurable": {"thread_id": ...}}.')
        return self._runs.of(config["configurable"], self._owner(config))

    def _owner(self, config: RunnableConfig) -> Owner:
        """Returns whose the thread has to be. A subject of None opens only one that has none."""
        is_given = self._subject_key in config.get("configurable", {})
        return _name(config, self._subject_key) if is_given else ...

    def _actor(self, config: RunnableConfig) -> str | None:
        return _name(config, self._actor_key)

    def _open(self, thread: object) -> SessionHandle:
        if thread is None:
            raise TypeError("thread_id must not be None.")
        return self._store.open(str(thread))

    def _packer(self) -> Packer:
        return Packer(self.serde, self._messages_key)


def _place(config: RunnableConfig) -> tuple[str, str | None]:
    given = config.get("configurable", {})
    name = given.get("checkpoint_id")
    return given.get("checkpoint_ns") or "", str(name) if name else None


def _name(config: RunnableConfig, key: str) -> str | None:
    """Returns a subject or an actor as text. Applications also use numbers and UUIDs."""
    value = config.get("configurable", {}).get(key)
    if isinstance(value, int | UUID) and not isinstance(value, bool):
        return str(value)
    return arguments.optional_text(value, key)


def several(given: Sequence[object], label: str) -> Sequence[object]:
    if isinstance(given, str | bytes):
        raise TypeError(f"{label} must be a list of ids, and not one id.")
    return given
