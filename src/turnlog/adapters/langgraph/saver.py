"""LangGraph's checkpointer interface, blocking and async."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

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
from turnlog.adapters.langgraph.runs import Runs
from turnlog.adapters.langgraph.threads import Threads
from turnlog.runtime.waiting import run_blocking

if TYPE_CHECKING:
    from turnlog.api.store import Store


class TurnlogSaver(BaseCheckpointSaver[int]):
    """Keeps each thread in the session with its id. It serves blocking and async graphs alike.

    The channel `messages_key` is the session's list. The subject and the actor are the values of
    `subject_key` and `actor_key` in the run's `configurable`.
    """

    def __init__(
        self,
        store: Store,
        *,
        messages_key: str = "messages",
        subject_key: str = "turnlog_subject",
        actor_key: str = "turnlog_actor",
        serde: SerializerProtocol | None = None,
    ) -> None:
        if not hasattr(store, "_open"):
            raise TypeError(f"store must be a turnlog.Store, not {type(store).__name__}.")
        super().__init__(serde=serde)
        self._backend = store._open()
        self._runs = Runs(self._backend)
        self._keys = (
            arguments.name(messages_key, "messages_key"),
            arguments.name(subject_key, "subject_key"),
            arguments.name(actor_key, "actor_key"),
        )

    # LangGraph gives a copy of a checkpointer another `serde`, so these are made for each call.
    @property
    def _sync(self) -> Threads:
        return Threads(self._backend, self._runs, self.serde, self._keys, blocking=True)

    @property
    def _async(self) -> Threads:
        return Threads(self._backend, self._runs, self.serde, self._keys, blocking=False)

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
        """Newest first. With no thread in `config`, it goes through one thread after another."""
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

    def delete_thread(
        self, thread_id: str, *, actor: str | None = None, reason: str | None = None
    ) -> None:
        """Erases the session and frees its id. Under a legal hold, it raises HoldError."""
        run_blocking(self._sync.delete(thread_id, actor, reason))

    async def adelete_thread(
        self, thread_id: str, *, actor: str | None = None, reason: str | None = None
    ) -> None:
        await self._async.delete(thread_id, actor, reason)

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Hides the runs' checkpoints, and destroys nothing. It goes through every thread."""
        run_blocking(self._sync.delete_for_runs(run_ids))

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await self._async.delete_for_runs(run_ids)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """The copy is a fork, with the same subject and every checkpoint."""
        run_blocking(self._sync.copy(source_thread_id, target_thread_id))

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await self._async.copy(source_thread_id, target_thread_id)

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """`keep_latest` hides older checkpoints and destroys nothing. `delete` erases threads."""
        run_blocking(self._sync.prune(thread_ids, strategy))

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await self._async.prune(thread_ids, strategy)
