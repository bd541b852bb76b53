"""Finds records by their key or by their age, and reads the items that they refer to."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from turnlog.errors import damaged
from turnlog.format import spans
from turnlog.format.events import StoredEvent, details_id
from turnlog.format.spans import Span
from turnlog.log.backend import Backend
from turnlog.log.log import Details, Log
from turnlog.log.open import belongs_to
from turnlog.log.past import head_at
from turnlog.log.refs import Owner
from turnlog.log.scan import Selection, scan, stop_at_damage

MAIN_GROUP = ""

_NEWEST_AT_FIRST = 8  # events


class Key(NamedTuple):
    group: str
    name: str


class Record:
    """docs/format.md says what its details hold."""

    def __init__(self, log: Log, version: int) -> None:
        self._log, self.version = log, version

    @cached_property
    def details(self) -> Details:
        return self._log.details_at(self.version)

    @property
    def key(self) -> Key:
        return Key(*self.details["key"])

    def used(self, index: int) -> "Record":
        return Record(self._log, self.details["uses"][index])

    def ids(self, index: int) -> list[int]:
        version, shared, *own = self.details["lists"][index]
        return (list_at(self._log, version)[:shared] if shared else []) + spans.ids(own)

    def contents(self, index: int) -> list[bytes]:
        ids = self.ids(index)
        distinct = list(dict.fromkeys(ids))
        found = self._log.contents(distinct)
        if len(distinct) == len(ids):
            return found
        return list(map(dict(zip(distinct, found, strict=True)).__getitem__, ids))


class Filed(NamedTuple):
    """What one key holds. A later state takes the place of an earlier one."""

    state: Record | None
    results: list[Record]


def prefix(log: Log, *key: str) -> bytes:
    """How the `operation` of each record in a group, or with a whole key, begins."""
    keyring, parts = log.keyring, [part.encode(errors="surrogatepass") for part in key]
    session = keyring.original_lookup(b"session", str(log.ref.session_id).encode())
    return b"".join(keyring.lookup(b"record", session, *parts[: n + 1]) for n in range(len(key)))


def filed_under(log: Log, key: Key) -> Filed:
    """It finds a state even if that was pruned."""
    state, results = None, []
    for event in log.events_filed_under(prefix(log, *key)):
        if event.header.kind == "state":
            state = Record(log, event.version)
        else:
            results.append(Record(log, event.version))
    return Filed(state, results)


def fetch(log: Log, wanted: Sequence[Record]) -> None:
    """Reads their details with one statement."""
    log.contents([details_id(each.version) for each in wanted])


def states(log: Log, group: str | None, last: int | None = None) -> Iterator[StoredEvent]:
    """Those that are not pruned, from version `last` back, in one group or in all.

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
    """The versions whose states are hidden. Each `prune` event gives all of them."""
    if not (count := log.head.counts.get("prune")):
        return []
    [newest] = log.events(kinds=["prune"], newest_first=True, limit=1)
    if (details := log.details_at(newest.version))["number"] == count:
        return [(start, stop) for start, stop in details["versions"]]
    raise damaged("its prune events are not those that its head counts", log.uid)


def list_at(log: Log, version: int) -> list[int]:
    return log.all_ids(log.head if version >= log.head.changed_version else head_at(log, version))


def sessions_with_states(backend: Backend, owner: Owner) -> list[str]:
    """Returns the id of each session that holds saved states."""

    def its_id(log: Log) -> str | None:
        if log.head.follows_a_saved_state and (owner is ... or belongs_to(log, owner)):
            return log.description().get("session_id")
        return None

    selection = Selection(None if owner is ... else owner)
    return list(scan(backend, selection, its_id, stop_at_damage))
