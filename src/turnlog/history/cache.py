"""Decrypted content, kept by session within a bound. It holds only what was committed."""

import threading
from collections import OrderedDict
from typing import Any

import msgspec

from turnlog.forks import ForkAware
from turnlog.keys.data_key import DataKey
from turnlog.model.head import Head
from turnlog.storage.query import Row

# Items and details by id, and pages by digest.
Contents = dict[Any, bytes]

# What Python spends beside the bytes themselves.
_SESSION_OVERHEAD = 8192
_CONTENT_OVERHEAD = 128


class Known(msgspec.Struct, frozen=True, gc=False):
    """A session as last seen. `contents` is true of any log that holds the event of `head`."""

    row: Row
    head: Head
    key: DataKey
    contents: Contents
    size: int


class Cache(ForkAware):
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self.after_fork_in_child()
        self.watch_forks()

    def after_fork_in_child(self) -> None:
        self._sessions: OrderedDict[bytes, Known] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def get(self, uid: bytes) -> Known | None:
        with self._lock:
            known = self._sessions.get(uid)
            if known:
                self._sessions.move_to_end(uid)
            return known

    def remember(
        self, row: Row, head: Head, key: DataKey, fresh: Contents, ancestors: tuple[bytes, ...]
    ) -> None:
        """`ancestors` are hashes of events that the log of `head` is known to hold."""
        uid = row[0]
        added = sum(map(len, fresh.values())) + _CONTENT_OVERHEAD * len(fresh)
        if _SESSION_OVERHEAD + added > self._max_bytes:
            fresh, added = {}, 0
        with self._lock:
            known = self._sessions.pop(uid, None)
            contents: Contents = {}
            size = _SESSION_OVERHEAD
            if known:
                self._size -= known.size
                if known.head.hash in ancestors and known.size + added <= self._max_bytes:
                    contents, size = known.contents, known.size
            contents.update(fresh)
            self._sessions[uid] = Known(row, head, key, contents, size + added)
            self._size += size + added
            while self._size > self._max_bytes:
                self._size -= self._sessions.popitem(last=False)[1].size

    def forget(self, uid: bytes) -> None:
        with self._lock:
            if known := self._sessions.pop(uid, None):
                self._size -= known.size

    def close(self) -> None:
        self._max_bytes = 0  # for a call that is just ending
        self.clear()

    def clear(self) -> None:
        with self._lock:
            self._sessions.clear()
            self._size = 0
