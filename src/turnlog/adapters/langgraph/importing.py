"""Brings the threads of another checkpointer along."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import RESUME, _TranscriptRef

from turnlog.adapters.langgraph import reading
from turnlog.adapters.langgraph.threads import SAID_AT, GraphThreads, several
from turnlog.adapters.langgraph.values import Packed
from turnlog.adapters.langgraph.writing import DELTA_COUNTERS
from turnlog.errors import ConflictError, ErasedError, SubjectError
from turnlog.sessions.describe import Changes
from turnlog.sessions.handle import SessionHandle, StoreHandle
from turnlog.sessions.states.reading import SavedStates, StateKey

SubjectOf = Callable[[str], str | None]

_NAMED_IN_A_MESSAGE = 5


@dataclass
class ImportedThreads:
    """What one call of `TurnlogSaver.import_from` has done."""

    threads: int = 0  # that it added to
    checkpoints: int = 0
    erased: list[str] = field(default_factory=list)  # It left these out, as Turnlog erased them.


class Source(NamedTuple):
    """The other checkpointer. Unless it `is_async`, no coroutine here suspends."""

    saver: BaseCheckpointSaver[Any]
    is_async: bool

    async def list(self, config: RunnableConfig | None) -> AsyncIterator[CheckpointTuple]:
        if self.is_async:
            async for each in self.saver.alist(config):
                yield each
        else:
            for each in self.saver.list(config):
                yield each

    async def get(self, thread: str, key: StateKey) -> CheckpointTuple:
        """Returns a checkpoint, with the messages in place of each pointer to a transcript."""
        config = reading.config_of(thread, key)
        saved: CheckpointTuple | None = await self._call("get_tuple", config=config)
        if saved is None:
            raise ConflictError(f"The other checkpointer changed thread {thread!r}. Stop its runs.")
        values = dict(saved.checkpoint["channel_values"])
        for name, value in values.items():
            if isinstance(value, _TranscriptRef):
                transcript = await self._call("get_transcript", config=config, ref=value)
                values[name] = [each.value for each in transcript.entries]
        return saved._replace(checkpoint={**saved.checkpoint, "channel_values": values})

    async def _call(self, method: str, **given: Any) -> Any:
        if self.is_async:
            return await getattr(self.saver, f"a{method}")(**given)
        return getattr(self.saver, method)(**given)


class _Thread:
    """What the other checkpointer lists of one thread. It keeps none of its values."""

    def __init__(self) -> None:
        self.writes: dict[StateKey, Counter[str]] = {}  # how many each task has
        self.subjects: set[str] = set()


class Import:
    def __init__(
        self, store: StoreHandle, threads: GraphThreads, source: Source, subject_key: str
    ) -> None:
        self._store, self._threads, self._source = store, threads, source
        self._subject_key, self._done = subject_key, ImportedThreads()

    async def run(
        self, names: Sequence[object] | None, subject: SubjectOf | None, deleted_too: bool
    ) -> ImportedThreads:
        """Imports each thread that it can, and then raises if it had to leave one out."""
        if subject is not None and not callable(subject):
            raise TypeError("subject must be a function from a thread's id to its subject.")
        erased = set() if deleted_too else await self._store.erased_lookups()
        refused: list[str] = []
        for name, thread in (await self._listed(names)).items():
            handle = self._store.open(name)
            try:
                if handle.lookup in erased and not await handle.read_states(lambda e: e.has_any):
                    raise ErasedError
                lacking = await handle.read_states(partial(_lacking, self._threads.serde, thread))
                whose = (subject and subject(name)) or _subject_in(thread)
                await _give_a_subject(handle, whose)
                if lacking:
                    await self._copy(name, thread, lacking, whose)
            except ErasedError:
                self._done.erased.append(name)
            except SubjectError:
                refused.append(f"{name!r}: It needs a subject, or has another. Pass subject=.")
            except ConflictError as error:
                refused.append(f"{name!r}: {error}")
        if refused:
            raise ConflictError(
                f"{len(refused):,} of the threads were not brought up to date, and all others "
                f"were. {' '.join(refused[:_NAMED_IN_A_MESSAGE])}"
            )
        return self._done

    async def _listed(self, names: Sequence[object] | None) -> dict[str, _Thread]:
        found = defaultdict[str, _Thread](_Thread)
        for name in [None] if names is None else map(str, several(names, "thread_ids")):
            config: Any = None if name is None else {"configurable": {"thread_id": name}}
            async for saved in self._source.list(config):
                thread = found[str(saved.config["configurable"]["thread_id"])]
                thread.writes[_key(saved.config)] = _counted(saved.pending_writes or ())
                if (subject := saved.metadata.get(self._subject_key)) is not None:
                    thread.subjects.add(str(subject))
            if name is not None and name not in found:
                raise ValueError(f"The other checkpointer has no thread {name!r}.")
        return found

    async def _copy(
        self, name: str, thread: _Thread, lacking: dict[StateKey, bool], subject: str | None
    ) -> None:
        versions: dict[StateKey, Any] = {}
        whose = {} if subject is None else {self._subject_key: subject}
        for key, is_new in lacking.items():
            saved = await self._source.get(name, key)
            place = reading.config_of(name, key)["configurable"] | whose
            place[SAID_AT] = saved.checkpoint["ts"]
            if is_new:
                parent = _key(saved.parent_config) if saved.parent_config else None
                if parent and parent not in thread.writes:
                    _check_needs_no_parent(saved)
                    parent = None
                before = versions.get(parent, {}) if parent else {}
                versions[key] = now = saved.checkpoint["channel_versions"]
                changed = {k: each for k, each in now.items() if before.get(k) != each}
                config: Any = {"configurable": place | {"checkpoint_id": parent and parent.name}}
                await self._threads.put(config, saved.checkpoint, saved.metadata, changed)
                self._done.checkpoints += 1
            tasks = defaultdict[str, list[tuple[str, Any]]](list)
            for task, channel, value in saved.pending_writes or ():
                tasks[task].append((channel, value))
            for position, (task, writes) in enumerate(tasks.items()):
                # A task's path is not given back, and only decides this order.
                await self._threads.put_writes(
                    {"configurable": place}, writes, task, f"{position:09}"
                )
        self._done.threads += 1


def _lacking(
    serde: SerializerProtocol, thread: _Thread, states: SavedStates
) -> dict[StateKey, bool]:
    """Returns what is yet to be copied, oldest first. It is False where only writes are lacking."""
    lacking = {}
    for key in sorted(thread.writes, key=lambda each: each.name):
        state, results = states.filed_under(key)
        stored = (
            (task, channel, Packed(record, node).unpack(serde) if channel == RESUME else None)
            for task, channel, record, node in reading.writes(states, results)
        )
        if not state or thread.writes[key] - _counted(stored):
            lacking[key] = not state
    has_gone_on = lacking and any(each.key not in thread.writes for each in states.unpruned())
    if has_gone_on and any(lacking.values()):
        raise ConflictError("Turnlog has other checkpoints for it, which the new ones would hide.")
    if lacking and not has_gone_on and states.was_redacted:
        raise ConflictError("It has been redacted, and its new checkpoints may hold that text.")
    return {} if has_gone_on else lacking


def _counted(writes: Iterable[tuple[str, str, Any]]) -> Counter[str]:
    """Counts each task's writes, and the answers to its interrupts, which one write lists."""
    found = Counter[str]()
    for task, channel, value in writes:
        found[task] += 1 + (len(value) if channel == RESUME and isinstance(value, list) else 0)
    return found


def _check_needs_no_parent(saved: CheckpointTuple) -> None:
    deltas = saved.metadata.get(DELTA_COUNTERS) or {}
    used = deltas.keys() & saved.checkpoint["channel_versions"].keys()
    if used - saved.checkpoint["channel_values"].keys():
        raise ConflictError("Its delta channels rest on checkpoints that have been pruned.")


async def _give_a_subject(handle: SessionHandle, subject: str | None) -> None:
    """Gives it to a thread that an earlier import left with none."""
    info = None if subject is None else await handle.info()
    if info and info.subject is None and await handle.read_states(lambda states: states.has_any):
        await handle.describe(Changes({"subject": subject}, {}, frozenset()), handle.own_terms())


def _subject_in(thread: _Thread) -> str | None:
    if len(thread.subjects) > 1:
        raise ConflictError("Its checkpoints name several subjects. Pass subject= to choose one.")
    return next(iter(thread.subjects), None)


def _key(config: RunnableConfig) -> StateKey:
    place = config["configurable"]
    return StateKey(place.get("checkpoint_ns") or "", place["checkpoint_id"])
