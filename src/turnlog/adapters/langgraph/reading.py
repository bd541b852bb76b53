"""Reads checkpoints, their writes and the history of delta channels from a session's records."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple, PendingWrite, writes_sort_key
from langgraph.checkpoint.serde.base import SerializerProtocol

from turnlog.adapters.langgraph.values import Node, Packed
from turnlog.errors import damaged
from turnlog.sessions.states.reading import SavedRecord, SavedStates, StateKey

CARRIED = "carried"  # The node of a channel whose value is in an earlier checkpoint.


class TaskWrite(NamedTuple):
    task: str
    channel: str
    record: SavedRecord
    node: Node


PackedWrite = tuple[str, str, Packed]


class PackedCheckpoint(NamedTuple):
    """A checkpoint, read in a job and not yet unpacked."""

    thread: str
    version: int
    key: StateKey
    form: dict[str, Any]
    labels: Mapping[str, Any]
    others: Packed
    channels: dict[str, Packed]
    writes: list[PackedWrite]

    def metadata(self, serde: SerializerProtocol) -> Any:
        own = {**self.form.get("metadata", {}), **self.labels}
        return own | (self.others.unpack(serde) or {}).get("metadata", {})

    def unpack(self, serde: SerializerProtocol) -> CheckpointTuple:
        form, (namespace, name) = self.form, self.key
        values = {k: v.unpack(serde) for k, v in self.channels.items() if not v.is_destroyed}
        checkpoint = form["checkpoint"] | (self.others.unpack(serde) or {}).get("checkpoint", {})
        return CheckpointTuple(
            config_of(self.thread, StateKey(namespace, name)),
            checkpoint | {"id": name, "channel_values": values},
            self.metadata(serde),
            config_of(self.thread, StateKey(namespace, form["parent"]))
            if "parent" in form
            else None,
            unpack_writes(serde, self.writes),
        )


def config_of(thread: str, key: StateKey) -> RunnableConfig:
    place = {"thread_id": thread, "checkpoint_ns": key.group, "checkpoint_id": key.name}
    return {"configurable": place}


def unpack_writes(serde: SerializerProtocol, writes: Sequence[PackedWrite]) -> list[PendingWrite]:
    return [
        (task, name, each.unpack(serde)) for task, name, each in writes if not each.is_destroyed
    ]


def find(states: SavedStates, namespace: str, name: str | None) -> PackedCheckpoint | None:
    """Reads a checkpoint by its id, or with no `name` the one that was stored last."""
    if name is None:
        newest = _newest(states, namespace)
        return read(states, newest) if newest else None
    state, results = states.filed_under(StateKey(namespace, name))
    is_hidden = state is None or states.is_pruned(state)
    return read(states, state, results) if state and not is_hidden else None


def read(
    states: SavedStates, state: SavedRecord, results: Sequence[SavedRecord] | None = None
) -> PackedCheckpoint:
    if results is None:
        filed, results = states.filed_under(state.key)
        if filed is None or filed.version < state.version:
            raise damaged(f"event {state.version} is not filed under its key", states.uid)
    form = state.form
    return PackedCheckpoint(
        states.session_id,
        state.version,
        state.key,
        form,
        state.texts.labels or {},
        Packed(state, form.get("others")),
        {name: Packed(*holder(state, name)) for name in form["channels"]},
        [
            (each.task, each.channel, Packed(each.record, each.node))
            for each in writes(states, results)
        ],
    )


def stored_values(places: Iterable[tuple[str, str | None]], states: SavedStates) -> list[object]:
    """Returns all that these checkpoints and their tasks' writes hold."""
    found = filter(None, (find(states, *place) for place in places))
    values = (v for e in found for v in (*e.channels.values(), *(w[2] for w in e.writes)))
    return [each.as_stored() for each in values]


def holder(state: SavedRecord, channel: str) -> tuple[SavedRecord, Node]:
    """Returns the checkpoint that stored the channel's value, and the value's node."""
    match state.form["channels"][channel]:
        case [str(tag), index] if tag == CARRIED:
            state = state.used(index)
    return state, state.form["channels"][channel]


def writes(states: SavedStates, results: Sequence[SavedRecord]) -> list[TaskWrite]:
    """Returns each task's first write at an index, or for an error or an interrupt its last."""
    states.fetch(results)
    found: dict[tuple[str, int], tuple[tuple[str, str, int], TaskWrite]] = {}
    for result in results:
        form = result.form
        for index, channel, node in form["writes"]:
            if index < 0 or (form["task"], index) not in found:
                order = writes_sort_key(form["path"], form["task"], index)
                found[form["task"], index] = order, TaskWrite(form["task"], channel, result, node)
    return [write for _, write in sorted(found.values(), key=lambda pair: pair[0])]


def delta_history(
    states: SavedStates, namespace: str, name: str | None, channels: Sequence[str]
) -> tuple[dict[str, list[PackedWrite]], dict[str, Packed]]:
    """Returns, for each channel, its writes since it last had a value, and that value."""
    state = (
        _newest(states, namespace)
        if name is None
        else states.filed_under(StateKey(namespace, name)).state
    )
    history: dict[str, list[PackedWrite]] = {channel: [] for channel in channels}
    seeds: dict[str, Packed] = {}
    for ancestor, its_writes in _ancestors(states, state) if state and channels else ():
        for task, channel, record, node in reversed(its_writes):
            if channel in history and channel not in seeds:
                history[channel].append((task, channel, Packed(record, node)))
        for channel in (history.keys() & ancestor.form["channels"]) - seeds.keys():
            if not (seed := Packed(*holder(ancestor, channel))).is_destroyed:
                seeds[channel] = seed
        if len(seeds) == len(history):
            break
    return {channel: found[::-1] for channel, found in history.items()}, seeds


def _newest(states: SavedStates, namespace: str) -> SavedRecord | None:
    return next(states.newest_first(namespace), None)


def _ancestors(
    states: SavedStates, state: SavedRecord
) -> Iterator[tuple[SavedRecord, list[TaskWrite]]]:
    """Yields a checkpoint's ancestors. Pruned ones count, or a delta channel would be cut."""
    seen = {state.key.name}
    while (name := state.form.get("parent")) and name not in seen:
        seen.add(name)
        parent, results = states.filed_under(StateKey(state.key.group, name))
        expected = state.form.get("after")
        if expected is not None and (parent is None or len(results) < expected):
            raise damaged(
                f"what event {state.version} follows is not filed under its key", states.uid
            )
        if parent is None:
            return
        yield parent, writes(states, results)
        state = parent
