"""What a checkpointer does, written once. With a blocking waiter, no coroutine here suspends."""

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
from turnlog.adapters.langgraph.reading import Found, config_of, unpack_writes
from turnlog.adapters.langgraph.runs import Run, Runs
from turnlog.adapters.langgraph.values import Packer
from turnlog.adapters.langgraph.writing import Pending, PendingCheckpoint, PendingWrites
from turnlog.compliance.erase import erase
from turnlog.compliance.guards import Act
from turnlog.compliance.keeping import Keeper
from turnlog.errors import ConflictError, ErasedError
from turnlog.format import items
from turnlog.log.backend import Backend
from turnlog.log.log import Log
from turnlog.log.refs import Owner
from turnlog.runtime.waiting import BLOCKING, ON_THE_LOOP, run_blocking
from turnlog.sessions.handle import BlockingCore, SessionCore
from turnlog.sessions.states import writing
from turnlog.sessions.states.reading import MAIN_GROUP, Key, Record, sessions_with_states, states

_LISTED_AT_ONCE = 20


class Threads:
    def __init__(
        self,
        backend: Backend,
        runs: Runs,
        serde: SerializerProtocol,
        keys: tuple[str, str, str],
        blocking: bool,
    ) -> None:
        self._backend, self._runs, self._serde, self._blocking = backend, runs, serde, blocking
        self._messages_key, self._subject_key, self._actor_key = keys

    async def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        run, (namespace, name) = self._run(config), _place(config)
        run.recall_reads(is_to_write=False)
        found = await self._waiting(run.core).read(lambda log: reading.find(log, namespace, name))
        if found:
            run.last[namespace] = found.version
        return found.unpack(self._serde) if found else None

    async def history(
        self, config: RunnableConfig, channels: Sequence[str]
    ) -> dict[str, DeltaChannelHistory]:
        writes, seeds = await self._waiting(self._run(config).core).read(
            lambda log: reading.delta_history(log, *_place(config), channels)
        )
        found = {
            k: DeltaChannelHistory(writes=unpack_writes(self._serde, writes[k])) for k in writes
        }
        for channel, seed in seeds.items():
            found[channel]["seed"] = seed.unpack(self._serde)
        return found

    async def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        run, (namespace, parent) = self._run(config), _place(config)
        key, values = Key(namespace, checkpoint["id"]), checkpoint["channel_values"]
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
        return config_of(str(run.core.ref.session_id), key)

    async def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task: str, path: str
    ) -> None:
        run, (namespace, name) = self._run(config), _place(config)
        key = Key(namespace, arguments.text(name, "checkpoint_id"))
        if run.control is not None and not namespace and not run.last:
            run.resumes_nothing |= any(channel == RESUME for channel, _ in writes)
        pending = PendingWrites(self._packer(), key)
        pending.add(writes, task, path)
        await self._save(run, config, pending)

    async def _save(self, run: Run, config: RunnableConfig, pending: Pending) -> list[str]:
        def save(log: Log) -> list[str]:
            # LangGraph would drop the answer, and begin a new conversation.
            if run.resumes_nothing and not log.head.follows_a_saved_state:
                raise ConflictError(
                    "The thread has nothing to resume. It may have expired, or been deleted. "
                    "Nothing was recorded."
                )
            if run.uid not in (b"", log.uid):  # Its state would bring the whole thread back.
                raise ConflictError(
                    "The thread was quarantined during this run, or lost in a restore, so the run "
                    "writes nothing more. Begin a new run."
                )
            return pending.save(log, terms, run.control is not None)

        def stored_values() -> list[object]:
            """The values of the checkpoints that the run may have begun with."""
            places = {_place(config), (pending.key.group, None), (MAIN_GROUP, None)}
            return run_blocking(BlockingCore(core).read(partial(reading.stored_values, places)))

        run.recall_reads(is_to_write=True)
        core, mask = self._waiting(run.core), self._backend.mask
        run.uid = run.uid or core.ref.seen_uid
        terms = core.own_terms(_name(config, self._actor_key))
        if mask:
            stored = await core.read(lambda log: pending.pool(log).ids)
            once = mask.sparing(lambda: [*map(items.decode, stored), *stored_values()])
            await core.waiter.call(partial(pending.finish, once, stored))
        else:
            pending.finish(None)
        return await core.write(save)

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

        def by_id(log: Log) -> list[int]:
            """A graph and its subgraphs do not store their checkpoints in the order of the ids."""
            events = list(states(log, None))
            keys = (Key(*details["key"]) for details in log.details(events))
            pairs = zip(keys, events, strict=True)
            ordered = sorted((key.name, event.version) for key, event in pairs if is_within(key))
            return [version for _, version in reversed(ordered)]

        def page(order: list[int], last: int | None, size: int, log: Log) -> list[Found]:
            if namespace is None:
                first = 0 if last is None else order.index(last) + 1
                return [reading.read(log, Record(log, v)) for v in order[first : first + size]]
            if name:
                found = None if last is not None else reading.find(log, namespace, name)
                return [found] if found and is_within(Key(namespace, name)) else []
            records = (
                Record(log, event.version) for event in states(log, namespace, last and last - 1)
            )
            chosen = islice((each for each in records if is_within(each.key)), size)
            return [reading.read(log, each) for each in chosen]

        def is_within(key: Key) -> bool:
            return name in (None, key.name) and (not older_than or key.name < older_than)

        is_one = config is not None and "thread_id" in given
        owner = self._owner(config) if config else ...
        cores = [self._run(config).core] if config and is_one else await self._all(owner)
        for core in map(self._waiting, cores):
            last, seen, order = None, set(), list[int]()
            while left > 0:
                size = _LISTED_AT_ONCE if wanted else int(min(left, _LISTED_AT_ONCE))
                try:
                    if namespace is None and last is None:
                        order = await core.read(by_id)
                    some = await core.read(partial(page, order, last, size))
                except ErasedError:
                    if is_one:
                        raise
                    break
                for found in some:
                    key, metadata = Key(*found.details["key"]), found.metadata(self._serde)
                    fits = all(metadata.get(k) == v for k, v in (wanted or {}).items())
                    if fits and key not in seen and left > 0:
                        left -= 1
                        yield found.unpack(self._serde)
                    seen.add(key)
                if len(some) < size:
                    break
                last = some[-1].version

    async def delete(self, thread: object, actor: str | None, reason: str | None) -> None:
        core = self._core(thread)
        act = Act("erase", await core.terms(actor, reason), dry_run=False, frees=True)
        await core.run(lambda: erase(self._backend, core.ref, act, Keeper(None), forks=False))

    async def copy(self, source: object, target: object) -> None:
        core, ref = self._core(source), self._core(target).ref
        await core.write(lambda log: writing.copy(log, core.own_terms(), ref), ref.lookup)

    async def prune(self, threads: Sequence[object], strategy: str) -> None:
        if strategy not in ("keep_latest", "delete"):
            raise ValueError('strategy must be "keep_latest" or "delete".')
        for core in map(self._core, _several(threads, "thread_ids")):
            if strategy == "delete":
                await self.delete(core.ref.session_id, None, None)
            else:
                await core.write(partial(writing.keep_newest, terms=core.own_terms()))

    async def delete_for_runs(self, run_ids: Sequence[object]) -> None:
        names = set(map(str, _several(run_ids, "run_ids")))

        def of_the_runs(log: Log) -> set[int]:
            events = list(states(log, None))
            pairs = zip(events, log.details(events), strict=True)
            return {e.version for e, d in pairs if d["form"]["metadata"].get("run_id") in names}

        def hide(core: SessionCore, log: Log) -> None:
            writing.prune(log, core.own_terms(), of_the_runs(log))

        for core in map(self._waiting, await self._all(...) if names else ()):
            with suppress(ErasedError):
                if await core.read(of_the_runs):
                    await core.write(partial(hide, core))

    async def _all(self, owner: Owner) -> list[SessionCore]:
        backend = self._backend
        backend.database.check_open()
        call = backend.database.task_call(lambda: sessions_with_states(backend, owner))
        names = await (BLOCKING if self._blocking else ON_THE_LOOP).run(call)
        return [SessionCore(backend, name, owner, None) for name in names]

    def _run(self, config: RunnableConfig) -> Run:
        if config.get("configurable", {}).get("thread_id") is None:
            raise ValueError('The config needs a thread: {"configurable": {"thread_id": ...}}.')
        return self._runs.of(config["configurable"], self._owner(config))

    def _owner(self, config: RunnableConfig) -> Owner:
        """A key that is there with the value None opens only a thread that has no subject."""
        is_given = self._subject_key in config.get("configurable", {})
        return _name(config, self._subject_key) if is_given else ...

    def _core(self, thread: object) -> SessionCore:
        if thread is None:
            raise TypeError("thread_id must not be None.")
        return self._waiting(SessionCore(self._backend, str(thread), ..., None))

    def _waiting(self, core: SessionCore) -> SessionCore:
        return BlockingCore(core) if self._blocking else core

    def _packer(self) -> Packer:
        return Packer(self._serde, self._messages_key)


def _place(config: RunnableConfig) -> tuple[str, str | None]:
    given = config.get("configurable", {})
    name = given.get("checkpoint_id")
    return given.get("checkpoint_ns") or "", str(name) if name else None


def _name(config: RunnableConfig, key: str) -> str | None:
    """A subject or an actor. Applications also know people by numbers and UUIDs."""
    value = config.get("configurable", {}).get(key)
    if isinstance(value, int | UUID) and not isinstance(value, bool):
        return str(value)
    return arguments.optional_text(value, key)


def _several(given: Sequence[object], label: str) -> Sequence[object]:
    if isinstance(given, str | bytes):
        raise TypeError(f"{label} must be a list of ids, and not one id.")
    return given
