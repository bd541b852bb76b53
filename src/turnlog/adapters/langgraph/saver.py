"""LangGraph's checkpointer interface, blocking and async."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from turnlog import arguments
from turnlog.adapters.langgraph.importing import Import, ImportedThreads, Source, SubjectOf
from turnlog.adapters.langgraph.runs import GraphRuns
from turnlog.adapters.langgraph.threads import GraphThreads
from turnlog.sessions.handle import StoreHandle, run_blocking


class ThreadSaver(BaseCheckpointSaver[int]):
    """Passes each call to `GraphThreads`. Its public subclass, TurnlogSaver, takes a Store."""

    def __init__(
        self,
        store: StoreHandle,
        messages_key: str,
        subject_key: str,
        actor_key: str,
        serde: SerializerProtocol | None,
    ) -> None:
        super().__init__(serde=serde)
        self._store, self._blocking_store, self._runs = store, store.blocking, GraphRuns(store)
        self._keys = (
            arguments.name(messages_key, "messages_key"),
            arguments.name(subject_key, "subject_key"),
            arguments.name(actor_key, "actor_key"),
        )

    # LangGraph gives a copy of a checkpointer another `serde`, so these are made for each call.
    @property
    def _sync(self) -> GraphThreads:
        return GraphThreads(self._blocking_store, self._runs, self.serde, self._keys)

    @property
    def _async(self) -> GraphThreads:
        return GraphThreads(self._store, self._runs, self.serde, self._keys)

    def get_next_version(self, current: int | str | None, channel: None) -> int:
        if isinstance(current, str):
            raise ValueError(
                f"The thread has the channel version {current!r}, which is in no form that "
                "LangGraph's checkpointers write. Copy the thread again with numbers as versions."
            )
        return (current or 0) + 1

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return run_blocking(self._sync.get_tuple(config))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self._async.get_tuple(config)

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Yields checkpoints, newest first. With no thread in `config`, it takes each in turn."""
        found = self._sync.search(config, filter, before, limit)

        async def following() -> CheckpointTuple | None:
            return await anext(found, None)

        return iter(lambda: run_blocking(following()), None)

    def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        return self._async.search(config, filter, before, limit)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return run_blocking(self._sync.put(config, checkpoint, metadata, new_versions))

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await self._async.put(config, checkpoint, metadata, new_versions)

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        run_blocking(self._sync.put_writes(config, writes, task_id, task_path))

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        await self._async.put_writes(config, writes, task_id, task_path)

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return run_blocking(self._sync.history(config, channels))

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await self._async.history(config, channels)

    def import_from(
        self,
        other: BaseCheckpointSaver[Any],
        thread_ids: Sequence[str] | None = None,
        *,
        subject: SubjectOf | None = None,
        deleted_too: bool = False,
    ) -> ImportedThreads:
        """Copies another checkpointer's threads, or those named. A second call adds what is new.

        - `thread_ids` also bounds what the other checkpointer loads at once.
        - `subject` gives the subject for a thread's id. If there is none, a thread gets the value
          of `subject_key` in its checkpoints' metadata.
        - `deleted_too` imports again a thread that was deleted here, which otherwise stays out.

        The result says how many `threads` and `checkpoints` the call added, and has the ids of the
        threads that it left out as `erased`. Each message keeps its checkpoint's time as
        `original_time`.

        If a thread is refused, as one is whose delta channels rest on pruned checkpoints,
        `ConflictError` follows once all the other threads are in. `pending()` lists a thread's
        interrupts only once it has run in Turnlog. If a thread was paused while one of its parallel
        tasks had finished, a `DeltaChannel` afterwards has that task's writes first.
        """
        job = Import(self._blocking_store, self._sync, Source(other, False), self._keys[1])
        return run_blocking(job.run(thread_ids, subject, deleted_too))

    async def aimport_from(
        self,
        other: BaseCheckpointSaver[Any],
        thread_ids: Sequence[str] | None = None,
        *,
        subject: SubjectOf | None = None,
        deleted_too: bool = False,
    ) -> ImportedThreads:
        """Does the same as `import_from`, through the other checkpointer's async methods."""
        job = Import(self._store, self._async, Source(other, True), self._keys[1])
        return await job.run(thread_ids, subject, deleted_too)

    def delete_thread(
        self, thread_id: str, *, actor: str | None = None, reason: str | None = None
    ) -> None:
        """Erases the thread's session and frees its id. Under a legal hold, it raises `HoldError`.

        `adelete_thread` takes the same arguments.

        A run that had read or written the thread raises `ErasedError` at its next write. A first
        run that has stored nothing yet, as with `durability="exit"`, is not stopped.
        `Command(resume=...)` on a deleted or expired thread raises `ConflictError`, as does a write
        to a thread that was quarantined during the run.
        """
        run_blocking(self._sync.delete(thread_id, actor, reason))

    async def adelete_thread(
        self, thread_id: str, *, actor: str | None = None, reason: str | None = None
    ) -> None:
        await self._async.delete(thread_id, actor, reason)

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Hides the runs' checkpoints, and destroys nothing. It reads every thread to find them."""
        run_blocking(self._sync.delete_for_runs(run_ids))

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await self._async.delete_for_runs(run_ids)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Makes a fork that has the same subject, every checkpoint and no runs, in one transaction.

        A redaction of the source reaches the fork. Its messages have `original_time` and
        `original_actor`, and stay marked as redacted. A redacted value in another channel is marked
        only in the source.
        """
        run_blocking(self._sync.copy(source_thread_id, target_thread_id))

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await self._async.copy(source_thread_id, target_thread_id)

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """`keep_latest` hides older checkpoints and destroys nothing. `delete` erases threads."""
        run_blocking(self._sync.prune(thread_ids, strategy))

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await self._async.prune(thread_ids, strategy)
