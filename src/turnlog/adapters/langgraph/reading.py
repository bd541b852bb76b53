"""Reads checkpoints, their writes and the history of delta channels from a session's records."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple, PendingWrite, writes_sort_key
from langgraph.checkpoint.serde.base import SerializerProtocol

from turnlog.adapters.langgraph.values import Node, Packed, lists_under
from turnlog.errors import damaged
from turnlog.format.spans import span_with
from turnlog.log.log import Details, Log
from turnlog.sessions.states.reading import Key, Record, fetch, filed_under, pruned, states

CARRIED = "carried"  # The node of a channel whose value is in an earlier checkpoint.


class Write(NamedTuple):
    task: str
    channel: str
    record: Record
    node: Node


PackedWrite = tuple[str, str, Packed]


class Found(NamedTuple):
    """A checkpoint, read in a job and not yet unpacked."""

    thread: str
    version: int
    details: Details
    others: Packed
    channels: dict[str, Packed]
    writes: list[PackedWrite]

    def metadata(self, serde: SerializerProtocol) -> Any:
        own = self.details["form"].get("metadata", {}) | self.details.get("labels", {})
        return own | (self.others.unpack(serde) or {}).get("metadata", {})

    def unpack(self, serde: SerializerProtocol) -> CheckpointTuple:
        form, (namespace, name) = self.details["form"], self.details["key"]
        values = {k: v.unpack(serde) for k, v in self.channels.items() if not v.is_destroyed}
        checkpoint = form["checkpoint"] | (self.others.unpack(serde) or {}).get("checkpoint", {})
        return CheckpointTuple(
            config_of(self.thread, Key(namespace, name)),
            checkpoint | {"id": name, "channel_values": values},
            self.metadata(serde),
            config_of(self.thread, Key(namespace, form["parent"])) if "parent" in form else None,
            unpack_writes(serde, self.writes),
        )


def config_of(thread: str, key: Key) -> RunnableConfig:
    place = {"thread_id": thread, "checkpoint_ns": key.group, "checkpoint_id": key.name}
    return {"configurable": place}


def unpack_writes(serde: SerializerProtocol, writes: Sequence[PackedWrite]) -> list[PendingWrite]:
    return [
        (task, name, each.unpack(serde)) for task, name, each in writes if not each.is_destroyed
    ]


def find(log: Log, namespace: str, name: str | None) -> Found | None:
    """With no `name`, the checkpoint that was stored last."""
    if name is None:
        newest = _newest(log, namespace)
        return read(log, newest) if newest else None
    state, results = filed_under(log, Key(namespace, name))
    is_hidden = state is None or span_with(pruned(log), state.version)
    return read(log, state, results) if state and not is_hidden else None


def read(log: Log, state: Record, results: Sequence[Record] | None = None) -> Found:
    if results is None:
        filed, results = filed_under(log, state.key)
        if filed is None or filed.version < state.version:
            raise damaged(f"event {state.version} is not filed under its key", log.uid)
    form = state.details["form"]
    return Found(
        str(log.ref.session_id),
        state.version,
        state.details,
        packed(state, form.get("others")),
        {name: packed(*holder(state, name)) for name in form["channels"]},
        [
            (each.task, each.channel, packed(each.record, each.node))
            for each in writes(log, results)
        ],
    )


def stored_values(places: Iterable[tuple[str, str | None]], log: Log) -> list[object]:
    """All that the checkpoints at these namespaces and names hold, with their tasks' writes."""
    found = filter(None, (find(log, *place) for place in places))
    values = (v for e in found for v in (*e.channels.values(), *(w[2] for w in e.writes)))
    return [each.as_stored() for each in values]


def packed(record: Record, node: Node) -> Packed:
    return Packed(node, record.details, {n: record.contents(n) for n in lists_under(node)})


def holder(state: Record, channel: str) -> tuple[Record, Node]:
    """The checkpoint that stored the channel's value, and the value's node."""
    match state.details["form"]["channels"][channel]:
        case [str(tag), index] if tag == CARRIED:
            state = state.used(index)
    return state, state.details["form"]["channels"][channel]


def writes(log: Log, results: Sequence[Record]) -> list[Write]:
    """A task's first write at an index stands. For an error or an interrupt, its last does."""
    fetch(log, results)
    found: dict[tuple[str, int], tuple[tuple[str, str, int], Write]] = {}
    for result in results:
        form = result.details["form"]
        for index, channel, node in form["writes"]:
            if index < 0 or (form["task"], index) not in found:
                order = writes_sort_key(form["path"], form["task"], index)
                found[form["task"], index] = order, Write(form["task"], channel, result, node)
    return [write for _, write in sorted(found.values(), key=lambda pair: pair[0])]


def delta_history(
    log: Log, namespace: str, name: str | None, channels: Sequence[str]
) -> tuple[dict[str, list[PackedWrite]], dict[str, Packed]]:
    """For each channel, its writes since it last had a value, and that value."""
    state = (
        _newest(log, namespace) if name is None else filed_under(log, Key(namespace, name)).state
    )
    history: dict[str, list[PackedWrite]] = {channel: [] for channel in channels}
    seeds: dict[str, Packed] = {}
    for ancestor, its_writes in _ancestors(log, state) if state and channels else ():
        for task, channel, record, node in reversed(its_writes):
            if channel in history and channel not in seeds:
                history[channel].append((task, channel, packed(record, node)))
        for channel in (history.keys() & ancestor.details["form"]["channels"]) - seeds.keys():
            if not (seed := packed(*holder(ancestor, channel))).is_destroyed:
                seeds[channel] = seed
        if len(seeds) == len(history):
            break
    return {channel: found[::-1] for channel, found in history.items()}, seeds


def _newest(log: Log, namespace: str) -> Record | None:
    return next((Record(log, event.version) for event in states(log, namespace)), None)


def _ancestors(log: Log, state: Record) -> Iterator[tuple[Record, list[Write]]]:
    """Pruned ones too, so that pruning never cuts a delta channel short."""
    seen = {state.key.name}
    while (name := state.details["form"].get("parent")) and name not in seen:
        seen.add(name)
        parent, results = filed_under(log, Key(state.key.group, name))
        expected = state.details["form"].get("after")
        if expected is not None and (parent is None or len(results) < expected):
            raise damaged(f"what event {state.version} follows is not filed under its key", log.uid)
        if parent is None:
            return
        yield parent, writes(log, results)
        state = parent
