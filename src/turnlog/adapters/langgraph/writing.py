"""Makes records of checkpoints and of tasks' writes.

Each is packed on the caller's thread, and then saved by a job that may run more than once.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, Final

from langgraph.checkpoint.base import WRITES_IDX_MAP
from langgraph.checkpoint.serde.types import _TranscriptWrite
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from turnlog.adapters.langgraph.messages import is_json
from turnlog.adapters.langgraph.reading import CARRIED, holder, writes
from turnlog.adapters.langgraph.values import Node, Packer, lists_under, messages_in
from turnlog.errors import ConflictError
from turnlog.format import items
from turnlog.sessions.states.reading import (
    MAIN_GROUP,
    EarlierList,
    Filed,
    ItemPool,
    SavedRecord,
    SavedStates,
    StateContent,
    StateKey,
)
from turnlog.sessions.states.writing import StateWriter

# LangGraph fills these in, and needs them as they are.
_OF_A_CHECKPOINT = "v", "ts", "channel_versions", "versions_seen", "updated_channels"
DELTA_COUNTERS: Final = "counters_since_delta_snapshot"
_OF_METADATA = "source", "step", "parents", "run_id", DELTA_COUNTERS
# A channel's version as LangGraph's own checkpointers write it: a count, and a random part.
_TEXT_VERSION = re.compile(r"([0-9]{32})(\..*)?")
_SHORT_LIST = 4  # items. A longer one in a task's writes is likely to repeat a channel.


class PendingWrites:
    """A task's writes that are yet to be saved."""

    def __init__(self, packer: Packer, key: StateKey) -> None:
        self.packer, self.key = packer, key

    def content(self) -> StateContent:
        return self.packer.content()

    def add(self, given: Sequence[tuple[str, Any]], task: str, path: str) -> None:
        pack = partial(self.packer.channel, is_a_write=True)
        nodes = [
            [WRITES_IDX_MAP.get(channel, index), channel, pack(channel, value)]
            for index, (channel, value) in enumerate(given)
        ]
        self._form = {"task": task, "path": path, "writes": nodes}

    def save(self, states: StateWriter, content: StateContent, in_a_run: bool) -> list[str]:
        # A run's writes can overtake their checkpoint.
        if not in_a_run and not states.filed_under(self.key).state:
            raise _no_such_checkpoint()
        is_long = any(len(each) > _SHORT_LIST for each in content.lists)
        like = _lists_of(_newest_states(states, self.key.group)) if is_long else []
        pool = states.pool(content, like=like) if like else None
        states.save_result(self.key, self._form, content, pool)
        return []


class PendingCheckpoint:
    """A checkpoint that is yet to be saved."""

    likely_parent = version = 0  # The second is its own, once it is saved.

    def __init__(self, packer: Packer, key: StateKey) -> None:
        self.packer, self.key = packer, key

    def content(self) -> StateContent:
        return self.packer.content(self._labels)

    def add(
        self,
        checkpoint: Mapping[str, Any],
        metadata: Mapping[str, Any],
        parent: str | None,
        messages_key: str,
    ) -> None:
        self._values, self._messages_key = checkpoint["channel_values"], messages_key
        self._nodes: dict[str, Node] = {}
        self._appends: dict[str, int] = {}  # A transcript's write has only what follows so many.
        rest = {k: v for k, v in checkpoint.items() if k not in ("id", "channel_values")}
        own = {k: v for k, v in rest.items() if k in _OF_A_CHECKPOINT or v == []}
        if any(isinstance(each, str) for each in own.get("channel_versions", {}).values()):
            own |= {k: _counted(own[k]) for k in ("channel_versions", "versions_seen") if k in own}
        plain = {k: v for k, v in metadata.items() if is_json(v)}
        self._labels = {k: v for k, v in plain.items() if k not in _OF_METADATA}
        form = {"checkpoint": own, "metadata": {k: plain[k] for k in _OF_METADATA if k in plain}}
        self._form = items.decode(items.encode(form, "The checkpoint"))
        others = {
            "checkpoint": {k: v for k, v in rest.items() if k not in own},
            "metadata": {k: v for k, v in metadata.items() if k not in plain},
        }
        if nodes := [[k, self.packer.node(v)] for k, v in others.items() if v]:
            self._form["others"] = ["dict", *nodes]
        if parent:
            self._form["parent"] = parent

    def pack(self, channels: Iterable[str]) -> None:
        for name in channels:
            if isinstance(value := self._values[name], _TranscriptWrite):
                self._appends[name], value = value.base, [each.value for each in value.entries]
                self._nodes[name] = self.packer.messages(value)
            else:
                self._nodes[name] = self.packer.channel(name, value)

    def save(self, states: StateWriter, content: StateContent, in_a_run: bool) -> list[str]:
        """Saves it, or else returns the channels that have to be packed first."""
        form = dict(self._form)
        filed = Filed(self._known_parent(states), [])
        if "parent" in form and not filed.state:
            filed = states.filed_under(StateKey(self.key.group, form["parent"]))
            if filed.state:
                form["after"] = len(filed.results)
            elif not in_a_run:
                raise _no_such_checkpoint()
        parent, unpacked = filed.state, [name for name in self._values if name not in self._nodes]
        if changed := [name for name in unpacked if not self._is_as_in(parent, name)]:
            return changed
        holders = {name: holder(parent, name)[0].version for name in unpacked if parent}
        uses = sorted(set(holders.values()))
        form["channels"] = self._nodes | {k: [CARRIED, uses.index(v)] for k, v in holders.items()}

        lists = list(content.lists)
        for name, base in self._appends.items():
            index = self._nodes[name][1]
            lists[index] = [*_start_of(parent, name, base), *lists[index]]
        is_main = self.key.group == MAIN_GROUP
        earlier_list = states.list_at(parent.version) if parent and is_main else []
        earlier = [parent] if parent else _newest_states(states, self.key.group)
        pool = states.pool(content, earlier_list, _lists_of(earlier) if content.lists else ())
        listed = self._list(states, pool, lists, filed, earlier_list) if is_main else None
        self.version = states.save_state(
            self.key, form, content._replace(lists=lists), listed=listed, pool=pool, uses=uses
        )
        return []

    def _known_parent(self, states: SavedStates) -> SavedRecord | None:
        """Returns the parent without a search, unless a delta channel needs its writes too."""
        versions = self._form["checkpoint"].get("channel_versions", ())
        lacks_messages = self._messages_key in versions and self._messages_key not in self._values
        has_deltas = lacks_messages or DELTA_COUNTERS in self._form["metadata"]
        if has_deltas or not 0 < self.likely_parent <= states.version:
            return None
        found = states.at(self.likely_parent)
        key = StateKey(self.key.group, self._form.get("parent"))
        is_it = found.has_key(key) and "channels" in found.form
        return found if is_it else None

    def _is_as_in(self, parent: SavedRecord | None, channel: str) -> bool:
        if parent is None or channel not in parent.form["channels"]:
            return False
        ours, theirs = (
            form["checkpoint"].get("channel_versions", {}).get(channel)
            for form in (self._form, parent.form)
        )
        return ours is not None and ours == theirs

    def _list(
        self,
        states: SavedStates,
        pool: ItemPool,
        lists: list[Sequence[bytes]],
        parent: Filed,
        earlier: list[int],
    ) -> list[int]:
        """Returns the ids of the thread's messages."""
        name = self._messages_key
        if name in self._nodes:
            return pool.place_list([*messages_in(self._nodes[name], lists.__getitem__)])
        if name in self._values:
            return earlier
        if name in self._form["checkpoint"].get("channel_versions", ()):
            return pool.place_list(_after_writes(states, earlier, parent.results, name))
        return []


def _newest_states(states: SavedStates, group: str) -> list[SavedRecord]:
    """Returns the newest state of this graph, of any other, and of the one at the top."""
    groups = [group] if group == MAIN_GROUP else [group, None, MAIN_GROUP]
    return [state for each in groups for state in islice(states.newest_first(each), 1)]


def _lists_of(earlier: Iterable[SavedRecord]) -> list[EarlierList]:
    """Returns the lists of all these states' channels, as a node may copy one into another."""
    held = (holder(state, name) for state in earlier for name in state.form["channels"])
    return [(record, index) for record, node in held for index in lists_under(node)]


def _counted(versions: Any) -> Any:
    """Turns text versions into numbers, as LangGraph cannot compare ours with strings."""
    if isinstance(versions, dict):
        return {key: _counted(each) for key, each in versions.items()}
    found = isinstance(versions, str) and _TEXT_VERSION.fullmatch(versions)
    return int(found[1]) if found else versions


def _after_writes(
    states: SavedStates, ids: list[int], results: Sequence[SavedRecord], channel: str
) -> list[bytes]:
    """Returns the list that `add_messages` would make of a delta channel's writes.

    Such a channel has no value until its next snapshot, and a checkpointer never sees its reducer.
    """
    by_id: dict[object, bytes] = {}

    def add(encoded: Sequence[bytes]) -> None:
        for data, item in zip(encoded, items.decode_items(encoded), strict=True):
            name = item["id"] if isinstance(item.get("id"), str) else object()
            if item.get("type") != "remove":
                by_id[name] = data
            elif name == REMOVE_ALL_MESSAGES:
                by_id.clear()
            else:
                by_id.pop(name, None)

    add(states.contents(ids))
    for write in writes(states, results):
        if write.channel == channel:
            if isinstance(write.node, list) and write.node[0] == "overwrite":
                by_id.clear()
            add([*messages_in(write.node, write.record.contents)])
    return list(by_id.values())


def _start_of(parent: SavedRecord | None, channel: str, count: int) -> list[bytes]:
    found = []
    if count and parent and channel in parent.form["channels"]:
        record, node = holder(parent, channel)
        found = [*messages_in(node, record.contents)]
    if len(found) < count:
        raise ConflictError("The parent checkpoint lacks the messages that this one adds to.")
    return found[:count]


def _no_such_checkpoint() -> ConflictError:
    return ConflictError(
        "The thread does not have the checkpoint that this follows. It may have been deleted. "
        "Nothing was recorded; read the thread again."
    )
