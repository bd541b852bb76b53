"""Finds records by their key or by their age, and reads the items that they refer to."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from turnlog.errors import damaged
from turnlog.format import spans
from turnlog.format.events import StoredEvent, details_id
from turnlog.format.spans import Span, span_with
from turnlog.log import records
from turnlog.log.admin import inspect_unless_quarantined
from turnlog.log.backend import Backend
from turnlog.log.details import Details
from turnlog.log.log import EVENTS_AT_ONCE, Log
from turnlog.log.open import belongs_to
from turnlog.log.past import head_at
from turnlog.log.refs import Owner
from turnlog.queries.listing import all_uids
from turnlog.storage.keyed_queries import ANY_BY_OPERATIONS, EVENTS_BY_OPERATIONS
from turnlog.storage.queries import LAST_EVENT_OF_KIND
from turnlog.storage.transaction import Transaction

MAIN_GROUP = ""

_PAST_ALL = b"\xff" * 32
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
    session = keyring.first_lookup(b"session", str(log.ref.session_id).encode())
    return b"".join(keyring.lookup(b"record", session, *parts[: n + 1]) for n in range(len(key)))


def filed_under(log: Log, key: Key) -> Filed:
    """It finds a state even if that was pruned."""
    low, state, results = prefix(log, *key), None, []
    for row in log.rows(EVENTS_BY_OPERATIONS, low=low, high=low + _PAST_ALL) if log.row else ():
        event = records.read_event(log.keyring, log.uid, row)
        if not event.header.operation.startswith(low):
            raise damaged(f"event {event.version} is filed under another key", log.uid)
        if event.version > log.head.version:  # It was written since this read began.
            continue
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
    if "state" not in log.head.counts:
        return
    low, hidden = b"" if group is None else prefix(log, group), pruned(log)
    last, size = log.head.version if last is None else last, _NEWEST_AT_FIRST
    while (last := span[0] - 1 if (span := span_with(hidden, last)) else last) > 0:
        first = max(last - size, 0) + 1
        for event in reversed([*log.events(first, last)]):
            is_wanted = event.header.kind == "state" and event.header.operation.startswith(low)
            if is_wanted and not span_with(hidden, event.version):
                yield event
        # Most groups are asked for once, when they are new. That must not cost the whole log.
        is_first = group and size == _NEWEST_AT_FIRST
        if is_first and not log.rows(ANY_BY_OPERATIONS, low=low, high=low + _PAST_ALL):
            return
        last, size = first - 1, min(size * 4, EVENTS_AT_ONCE)


def pruned(log: Log) -> list[Span]:
    """The versions whose states are hidden. Each `prune` event gives all of them."""
    if not (count := log.head.counts.get("prune")):
        return []
    for row in log.rows(LAST_EVENT_OF_KIND, kind="prune", version=log.head.version):
        event = records.read_event(log.keyring, log.uid, row)
        details = log.details_at(event.version)
        if event.header.kind == "prune" and details["number"] == count:
            return [(start, stop) for start, stop in details["versions"]]
    raise damaged("its prune events are not those that its head counts", log.uid)


def list_at(log: Log, version: int) -> list[int]:
    return log.all_ids(log.head if version >= log.head.changed_version else head_at(log, version))


def sessions_with_states(backend: Backend, owner: Owner) -> list[str]:
    def its_id(uid: bytes, transaction: Transaction) -> str | None:
        log = inspect_unless_quarantined(backend, transaction, uid)
        if log and "state" in log.head.counts and (owner is ... or belongs_to(log, owner)):
            return log.description().get("session_id")
        return None

    subject = None if owner is ... else owner
    found = (backend.database.read(partial(its_id, uid)) for uid in all_uids(backend, subject))
    return [each for each in found if each is not None]
