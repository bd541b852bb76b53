"""What a store remembers for its sessions, as applications make a new one for each request."""

import logging
from weakref import WeakKeyDictionary

from turnlog.log.backend import Backend
from turnlog.sessions.handle import SessionCore

logger = logging.getLogger("turnlog")

_memories: WeakKeyDictionary[Backend, set[object]] = WeakKeyDictionary()


def memory_of(core: SessionCore) -> set[object]:
    """The warnings that were given, and the providers that keep no responses."""
    return _memories.setdefault(core.backend, set())


def warn_once(core: SessionCore, message: str) -> None:
    given = memory_of(core)
    if message not in given:
        given.add(message)
        logger.warning("%s", message)
