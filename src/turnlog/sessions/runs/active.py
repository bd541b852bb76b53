"""Tells a session's reads and writes which recorded run they are part of."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextvars import ContextVar
from types import MappingProxyType

from turnlog.log.append import RunOfWrite
from turnlog.runtime.calls import Waiter
from turnlog.sessions.writer_memory import WriterMemory


class ActiveRun(RunOfWrite, ABC):
    """A run that is being recorded, as the session's other reads and writes need it."""

    has_begun: bool
    takes_the_claim: bool
    begins_by_itself: bool  # If not, its beginning shares its first commit.
    memory: WriterMemory

    @property
    def has_to_begin(self) -> bool:
        """True if its beginning has to be committed before anything is read or written."""
        return self.begins_by_itself and not self.has_begun

    @abstractmethod
    async def begin(self, waiter: Waiter) -> None:
        """Records the run's beginning, unless that is done."""

    @abstractmethod
    async def prepare_write(self, waiter: Waiter) -> None:
        """Begins the run, and masks the records that the next write will store."""


# The runs that the calling task is part of, by their sessions' lookups, outermost first.
active_runs: ContextVar[Mapping[bytes, ActiveRun]] = ContextVar(
    "turnlog_runs", default=MappingProxyType({})
)
