"""What the groups of a Store's methods share."""

from abc import ABC, abstractmethod

from turnlog import arguments
from turnlog.keys.providers import KeyProvider
from turnlog.log.append import Terms
from turnlog.log.backend import Backend
from turnlog.log.refs import SessionRef
from turnlog.storage.database import Database


class StoreBase:
    _backend: Backend

    def _open(self) -> Backend:
        self._backend.database.check_open()
        return self._backend

    def _ref(self, session_id: str | int) -> SessionRef:
        return self._backend.ref(arguments.session_id(session_id))

    def _terms(self, actor: str | None, reason: str | None) -> Terms:
        return Terms(arguments.actor(actor), self._backend.masked(arguments.reason(reason)))


class TenantsBase(ABC):
    """What a copy needs of its destination."""

    @abstractmethod
    def _masters(self, name: str) -> list[KeyProvider]: ...

    @abstractmethod
    def _connect(self, name: str, *, create: bool) -> Database: ...
