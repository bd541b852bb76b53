"""Decrypted content, kept by session id within a bound. It holds only what was committed."""

import os
import threading
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from turnlog.format.head import Head
from turnlog.keys.ciphers import DataKey
from turnlog.runtime.forking import ForkAware
from turnlog.storage.query import Row

# Items and details by id, pages by digest, and what `Log.follows` has found.
Contents = dict[Any, bytes]
# A session's head as it is stored, its log's last version, and its filter of the search index.
Filter = tuple[bytes, int, bytes]

# What Python spends beside the bytes themselves.
_SESSION_OVERHEAD = 8192
_CONTENT_OVERHEAD = 128
_FILTER_OVERHEAD = 256
_SHARE_OF_FILTERS = 7 / 8  # at most, so that a search leaves the sessions that are in use


class Known(msgspec.Struct, frozen=True, gc=False):
    """A session as last seen. `contents` is true of any log that holds the event of `head`."""

    row: Row
    head: Head
    key: DataKey
    contents: Contents
    size: int


class _Filters(dict[bytes, Filter]):
    """One store's filters, by uid. They are one entry, as a search uses them all."""

    size = 0


def _size_of(known: Filter | None) -> int:
    return _FILTER_OVERHEAD + len(known[0]) + len(known[2]) if known else 0


class Memory(ForkAware):
    """One bound over the caches of any number of stores."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.after_fork_in_child()
        self.watch_forks()

    def after_fork_in_child(self) -> None:
        self.sessions: OrderedDict[bytes, Known | _Filters] = OrderedDict()
        self.size = 0
        self.lock = threading.Lock()

    def close(self) -> None:
        with self.lock:
            self.max_bytes = self.size = 0  # for a call that is just ending
            self.sessions.clear()

    def take(self, place: bytes) -> Known | _Filters | None:
        """Takes an entry out. The caller holds the lock, as for `put`."""
        if found := self.sessions.pop(place, None):
            self.size -= found.size
        return found

    def put(self, place: bytes, entry: Known | _Filters) -> None:
        """Puts in an entry that is not there, and drops the least recently used to make room."""
        self.sessions[place] = entry
        self.size += entry.size
        while self.size > self.max_bytes:
            self.size -= self.sessions.popitem(last=False)[1].size


class Cache:
    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self._space = os.urandom(16)  # A store and its copy have the same lookups.
        self.holds: dict[str, Any] = {}  # the last reading of each kind of hold, with its `head`
        self.losses = 0  # how often something was forgotten

    def get(self, lookup: bytes, uid: bytes) -> Known | None:
        """Returns what is cached of a session.

        `uid` is the session that has this id now. An earlier one's content is dropped.
        """
        memory, key = self.memory, self._space + lookup
        with memory.lock:
            known = memory.sessions.get(key)
            if isinstance(known, Known) and known.row[0] == uid:
                memory.sessions.move_to_end(key)
                return known
        if known:
            self.forget(lookup)
        return None

    def peek(self, lookup: bytes) -> Known | None:
        """Returns what is cached of a session. It takes no lock, so a caller's thread may ask."""
        sessions, key = self.memory.sessions, self._space + lookup
        try:
            sessions.move_to_end(key)
            known = sessions[key]
        except KeyError:
            return None
        return known if isinstance(known, Known) else None

    def remember(
        self, row: Row, head: Head, key: DataKey, fresh: Contents, ancestors: tuple[bytes, ...]
    ) -> None:
        """Caches a session's head and content.

        `ancestors` are hashes of events that the log of `head` is known to hold.
        """
        memory, place = self.memory, self._space + head.lookup
        added = sum(map(len, fresh.values())) + _CONTENT_OVERHEAD * len(fresh)
        if _SESSION_OVERHEAD + added > memory.max_bytes:
            fresh, added = {}, 0
        with memory.lock:
            known, contents, size = memory.take(place), Contents(), _SESSION_OVERHEAD
            if (
                isinstance(known, Known)
                and known.head.hash in ancestors
                and known.size + added <= memory.max_bytes
            ):
                contents, size = known.contents, known.size
            contents.update(fresh)
            memory.put(place, Known(row, head, key, contents, size + added))

    @property
    def filters(self) -> Mapping[bytes, Filter]:
        found = self.memory.sessions.get(self._space)
        return found if isinstance(found, _Filters) else {}

    def replace_filters(
        self, uids: Iterable[bytes], found: Mapping[bytes, Filter], losses: int
    ) -> None:
        """Drops these sessions' filters, and keeps those that were found while there is room.

        `losses` is as it was before they were read. After another, they may be of destroyed text.
        """
        memory = self.memory
        with memory.lock:
            found = found if losses == self.losses else {}
            filters = memory.take(self._space)
            filters = filters if isinstance(filters, _Filters) else _Filters()
            room = memory.max_bytes * _SHARE_OF_FILTERS
            for uid in uids:
                filters.size -= _size_of(filters.pop(uid, None))
                if 0 < (size := _size_of(found.get(uid))) <= room - filters.size:
                    filters[uid], filters.size = found[uid], filters.size + size
            if filters:
                memory.put(self._space, filters)

    def forget(self, lookup: bytes) -> None:
        for kind, reading in self.holds.copy().items():
            if reading.head.lookup == lookup:
                self.holds.pop(kind, None)
        with self.memory.lock:
            self.losses += 1
            self.memory.take(self._space)  # The filters are by uid, so they all go.
            self.memory.take(self._space + lookup)

    def clear(self) -> None:
        self.holds.clear()
        with self.memory.lock:
            self.losses += 1
            keys = list(self.memory.sessions)  # in one step, as `peek` changes their order
        for key in keys:
            if key.startswith(self._space):
                self.forget(key.removeprefix(self._space))
