"""Finds records by their key or by their age, and reads the items that they refer to."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from turnlog.errors import damaged
from turnlog.format import items, spans
from turnlog.format.events import StoredEvent, details_id
from turnlog.format.framing import integer
from turnlog.format.spans import Span
from turnlog.items.text import shared_start
from turnlog.log.log import Details, Log
from turnlog.log.past import head_at
from turnlog.sessions.matching import matches
from turnlog.sessions.read import newest_ids

MAIN_GROUP = ""

_NEWEST_AT_FIRST = 8  # events


class StateKey(NamedTuple):
    group: str
    name: str


class StateContent(NamedTuple):
    """The part of a record that holds text, which masks and redaction reach."""

    lists: Sequence[Sequence[bytes]] = ()  # of encoded items, each of which is stored once
    values: Sequence[Any] = ()  # any JSON
    labels: Mapping[str, Any] | None = None
    serialized: Sequence[dict[str, str]] = ()  # items of the type `serialized`
    never_masked: Sequence[int] = ()  # indexes of the `values` that are dates, ids or the like
    said_at: str | None = None  # when its new items were first said, if they are imported

    def details(self) -> Details:
        """Returns all but the lists, as the record's event has them."""
        texts = {"values": list(self.values), "labels": dict(self.labels or {})}
        return {**texts, "serialized": list(self.serialized)}


class SavedRecord:
    """A state or a result. It reads as it is asked, so it serves only the job that found it."""

    def __init__(self, log: Log, version: int) -> None:
        self._log, self.version = log, version

    @cached_property
    def details(self) -> Details:
        """Its event's details, which docs/format.md describes."""
        return self._log.details_at(self.version)

    @property
    def key(self) -> StateKey:
        return StateKey(*self.details["key"])

    def has_key(self, key: StateKey) -> bool:
        """True if the event at this version is a record, and is filed under `key`."""
        return self.details.get("key") == list(key)

    @property
    def form(self) -> Any:
        """The framework's own structure, which redaction never changes."""
        return self.details["form"]

    @property
    def texts(self) -> StateContent:
        """Its content apart from the lists, which `contents` reads one at a time."""
        get = self.details.get
        return StateContent((), get("values", ()), get("labels"), get("serialized", ()))

    def used(self, index: int) -> "SavedRecord":
        """Returns one of the earlier states that this record was saved as using."""
        return SavedRecord(self._log, self.details["uses"][index])

    def ids(self, index: int) -> list[int]:
        """Returns the ids of the items in one of its lists."""
        base, shared, *own = self.details["lists"][index]
        if isinstance(base, list):
            return SavedRecord(self._log, base[0]).ids(base[1])[:shared] + spans.ids(own)
        return (list_at(self._log, base)[:shared] if shared else []) + spans.ids(own)

    def contents(self, index: int) -> list[bytes]:
        """Returns the items in one of its lists, encoded."""
        ids = self.ids(index)
        distinct = list(dict.fromkeys(ids))
        found = self._log.contents(distinct)
        if len(distinct) == len(ids):
            return found
        return list(map(dict(zip(distinct, found, strict=True)).__getitem__, ids))


EarlierList = tuple[SavedRecord, int]  # a record, and the index of one of its lists


class Filed(NamedTuple):
    """What one key holds. A later state takes the place of an earlier one."""

    state: SavedRecord | None
    results: list[SavedRecord]


class ItemPool:
    """Gives each item of a record an id: that of an equal stored item, or a new one.

    It looks in the list, among `near`, in the lists that it is `like` and among the newest items,
    so never through the whole log. `size` is how many items the record has.
    """

    def __init__(
        self, log: Log, near: Sequence[int], like: Iterable[EarlierList], size: int
    ) -> None:
        self._log, head = log, log.head
        self.like = {(record.version, index): record.ids(index) for record, index in like}
        self.listed = log.all_ids(head)
        self.new: list[bytes] = []
        nearby = newest_ids(log, size).union(near, *self.like.values())
        ids = sorted(nearby.difference(self.listed)) + self.listed
        stored = log.contents(ids)
        self.ids = dict(zip(stored, ids, strict=True))
        self._stored_list = stored[len(ids) - len(self.listed) :]
        self._placed_list: tuple[Sequence[bytes], list[int]] = (), []

    def place(self, given: Sequence[bytes]) -> list[int]:
        """Returns the ids for one of the record's lists."""
        if given == self._placed_list[0]:
            return self._placed_list[1]
        left = self._log.without_destroyed_text(given)
        return [self.ids[each] if each in self.ids else self._add(each) for each in left]

    def place_list(self, given: Sequence[bytes]) -> list[int]:
        """Returns the ids for the session's list, which never repeats or reorders one."""
        wanted = self._log.without_destroyed_text(given)
        start = shared_start(self._stored_list, wanted)
        pairs = matches(self._stored_list[start:], wanted[start:])
        kept = {new: self.listed[start + old] for old, new in pairs}
        taken, ids = set(self.listed), self.listed[:start]
        for index, item in enumerate(wanted[start:]):
            if (item_id := kept.get(index)) is None:
                if (item_id := self.ids.get(item)) is None or item_id in taken:
                    item_id = self._add(item)
                taken.add(item_id)
            ids.append(item_id)
        self._placed_list = given, ids
        return ids

    def _add(self, item: bytes) -> int:
        self.ids[item] = self._log.head.next_id + len(self.new)
        self.new.append(items.within_limits(item, "A message"))
        return self.ids[item]


class SavedStates:
    """One session's records, as one job sees them."""

    def __init__(self, log: Log) -> None:
        self._log = log

    @property
    def session_id(self) -> str:
        return str(self._log.ref.session_id)

    @property
    def uid(self) -> bytes:
        return self._log.uid

    @property
    def version(self) -> int:
        return self._log.head.version

    @property
    def has_any(self) -> bool:
        """True if a state was ever saved."""
        return self._log.head.follows_a_saved_state

    @property
    def was_redacted(self) -> bool:
        return bool(self._log.head.redactions)

    def at(self, version: int) -> SavedRecord:
        return SavedRecord(self._log, version)

    def filed_under(self, key: StateKey) -> Filed:
        """Returns the key's newest state, even if that was pruned, and its results."""
        state, results = None, []
        for event in self._log.events_filed_under(prefix(self._log, *key)):
            if event.header.kind == "state":
                state = self.at(event.version)
            else:
                results.append(self.at(event.version))
        return Filed(state, results)

    def newest_first(self, group: str | None, last: int | None = None) -> Iterator[SavedRecord]:
        """Yields the states that are not pruned, from version `last` back, in one group or all."""
        return (self.at(event.version) for event in state_events(self._log, group, last))

    def unpruned(self) -> list[SavedRecord]:
        """Returns the states of all groups, newest first. It reads them together."""
        return with_details(self._log, list(state_events(self._log, None)))

    def is_pruned(self, state: SavedRecord) -> bool:
        return bool(spans.span_with(pruned(self._log), state.version))

    def fetch(self, wanted: Sequence[SavedRecord]) -> None:
        """Reads records that are about to be used with one statement."""
        self._log.contents([details_id(each.version) for each in wanted])

    def list_at(self, version: int) -> list[int]:
        """Returns the ids of the session's list at a version."""
        return list_at(self._log, version)

    def contents(self, ids: Sequence[int]) -> list[bytes]:
        """Returns items by their ids, encoded."""
        return self._log.contents(ids)

    def pool(
        self, content: StateContent, near: Sequence[int] = (), like: Iterable[EarlierList] = ()
    ) -> ItemPool:
        """Returns a pool for `content`, which is likely to repeat these ids and lists."""
        return ItemPool(self._log, near, like, sum(map(len, content.lists)))


def with_details(log: Log, events: Sequence[StoredEvent]) -> list[SavedRecord]:
    """Returns the events' records, read together and past the cache."""
    found = [SavedRecord(log, event.version) for event in events]
    for record, details in zip(found, log.details(events), strict=True):
        record.details = details
    return found


def prefix(log: Log, *key: str) -> bytes:
    """Returns how the `operation` of each record in a group, or with a whole key, begins."""
    keyring, parts = log.keyring, [part.encode(errors="surrogatepass") for part in key]
    session = keyring.original_lookup(b"session", str(log.ref.session_id).encode())
    return b"".join(keyring.lookup(b"record", session, *parts[: n + 1]) for n in range(len(key)))


def operation_of(log: Log, key: Sequence[str], version: int) -> bytes:
    """Returns the `operation` under which the record at this version is filed."""
    return prefix(log, *key) + integer(version)


def state_events(log: Log, group: str | None, last: int | None = None) -> Iterator[StoredEvent]:
    """Yields the states that are not pruned, from version `last` back, in one group or in all.

    It follows the log and not an index, so the database cannot pass off an older one as newest.
    """
    if not log.head.follows_a_saved_state:
        return
    low, hidden = b"" if group is None else prefix(log, group), pruned(log)
    until = log.head.version if last is None else last
    # Pruned states lie in spans of versions, and only the stretches between those are read.
    starts, stops = [1, *(stop for _, stop in hidden)], [*(start for start, _ in hidden), until + 1]
    stretches = (
        log.events(start - 1, min(stop - 1, until), newest_first=True)
        for start, stop in zip(reversed(starts), reversed(stops), strict=True)
    )
    for passed, event in enumerate(chain.from_iterable(stretches), 1):
        if event.header.kind == "state" and event.header.operation.startswith(low):
            yield event
        # Most groups are asked for once, when they are new. That must not cost the whole log.
        if group and passed == _NEWEST_AT_FIRST and not log.events_filed_under(low, limit=1):
            return


def pruned(log: Log) -> list[Span]:
    """Returns the versions whose states are hidden. Each `prune` event gives all of them."""
    if not (count := log.head.counts.get("prune")):
        return []
    [newest] = log.events(kinds=["prune"], newest_first=True, limit=1)
    if (details := log.details_at(newest.version))["number"] == count:
        return [(start, stop) for start, stop in details["versions"]]
    raise damaged("its prune events are not those that its head counts", log.uid)


def list_at(log: Log, version: int) -> list[int]:
    return log.all_ids(log.head if version >= log.head.changed_version else head_at(log, version))
