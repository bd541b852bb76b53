"""What an index has to do, and what it is given in order to do it.

An index is a table that is filled from the leaves of the sealed tree, in their order. Each row has
the `position` of the newest leaf that went into it, and no two rows share one. That ties a row to
one session and one version, whether there is a row for each event, each run or each session. So
verifying, rebuilding and copying find a session's rows in the same way in every index.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import ClassVar, Literal, NamedTuple, Protocol

from turnlog.errors import TamperError, damaged
from turnlog.format import paging
from turnlog.format.events import StoredEvent
from turnlog.format.head import Head
from turnlog.format.kept_actors import KeptActors
from turnlog.keys.ciphers import DataKey
from turnlog.keys.keyring import Keyring
from turnlog.log.backend import Backend
from turnlog.log.log import Details
from turnlog.storage import audit_queries
from turnlog.storage.index_queries import IndexTable
from turnlog.storage.query import Row, Values
from turnlog.storage.transaction import Reader, Transaction

Leaves = Mapping[bytes, Mapping[int, int]]  # for each uid, the position of each version


class Loss(NamedTuple):
    """Says that a session's content is being destroyed, or taken out of use."""

    kind: Literal["erase", "quarantine", "redact"]
    uid: bytes
    kept_actors: KeptActors = KeptActors(())  # those that an erasure leaves on its events


class CheckedSession(Protocol):
    """A session as the verifier has replayed it. This may be in a process with no database."""

    @property
    def uid(self) -> bytes: ...

    @property
    def is_in_the_background(self) -> bool:
        """True for upkeep's check, which has little time. It need not make costly rows again."""

    @property
    def head(self) -> Head:
        """The head that its events have led to so far."""

    @property
    def keyring(self) -> Keyring | None:
        """The store's keys, or None in a check without the master key."""

    @property
    def key(self) -> DataKey | None:
        """The session's key, or None if it was erased or there is no keyring."""

    def events(self, until: int) -> Iterator[StoredEvent]:
        """Yields the events again, up to a version. It is for `end`, so that none is kept."""

    def contents(self, ids: Sequence[int]) -> Iterator[tuple[int, bytes]]:
        """Yields the plaintexts that can be read. Redacted ones are known only by `end`."""

    def details(self, version: int) -> Details:
        """Returns an event's details, on the same terms. After an erasure, its kept actor."""


class IndexCheck(ABC):
    """Compares one session's rows in an index with its log."""

    @abstractmethod
    def see(self, event: StoredEvent, details: bytes | None, row: Row | None) -> None:
        """Takes, in order, each event that the index has reached, and the row at its position.

        If there are several rows, the event comes with each. `details` is their plaintext, unless
        they were destroyed or there is no key. Nothing in the row can be trusted, not even the type
        of a value.
        """

    @abstractmethod
    def end(self) -> Iterable[tuple[int | None, str]]:
        """Returns the version and a description of each problem. Only a sound log gets here."""


class Index(ABC):
    """One index. It keeps no state of its own, as the verifier sends it to its helper processes.

    `forget` runs in a transaction that holds `locks.INDEX`.
    """

    name: ClassVar[str]  # for messages, as in "the audit index"
    table: ClassVar[IndexTable]
    moves_rows: ClassVar[bool] = False  # A later event can give a row a new position.

    @property
    def batch_size(self) -> int:
        """How many leaves it takes in at once."""
        return paging.ROWS

    @abstractmethod
    def rows(self, backend: Backend, transaction: Transaction, leaves: Leaves) -> list[Values]:
        """Returns the rows to store for the next sealed events, with one at the last position.

        It only reads, and mostly with no lock held. It reads each session as it is now, so nothing
        that was destroyed comes back. A damaged session must not stop it.
        """

    @abstractmethod
    def check(self, session: CheckedSession) -> IndexCheck:
        """Begins the check of one session's rows."""

    def forget(self, transaction: Transaction, loss: Loss) -> None:
        """Empties the destroyable columns of a session's rows, in the transaction that destroys.

        The event of a redaction later comes to `rows`, which can then fill them again.
        """
        transaction.write(self.table.empty_session, [{"uid": loss.uid}])

    def position(self, reader: Reader) -> int:
        """Returns how many leaves the index has taken in."""
        [(end,)] = reader.rows(self.table.end)
        if not isinstance(end, int | None):
            raise damaged(f"{self.name} has a malformed row")
        return end or 0

    def check_table(self, reader: Reader, leaves: int, positions: range) -> list[str]:
        """Returns the problems that belong to no session, in a store with so many leaves.

        It reads through no more of the table than `positions`.
        """
        [(strays,)] = reader.rows(self.table.strays, first=positions.start, last=positions.stop - 1)
        if strays or self._end_within(reader, leaves) is None:
            return [f"{self.name} has rows that no sealed event accounts for"]
        return []

    def _end_within(self, reader: Reader, leaves: int) -> int | None:
        """Returns the index's last position, or None if it has a row outside the tree."""
        try:
            [(start,)], [(end,)] = reader.rows(self.table.start), reader.rows(self.table.end)
        except TamperError:
            return None
        if start is None:
            return 0
        are_numbers = isinstance(start, int) and isinstance(end, int)
        return end if are_numbers and start >= 1 and end <= leaves else None

    def lacking(self, reader: Reader) -> Iterator[Leaves]:
        """Yields the leaves that the index has not reached yet, a batch at a time."""

        def page(after: int, limit: int) -> list[Row]:
            return reader.rows(audit_queries.LEAVES_AFTER, after=after, limit=limit)

        return map(by_session, paging.keyset(page, self.position(reader), paging.ROWS))


def by_session(rows: Iterable[Row]) -> Leaves:
    """Groups rows of the table of leaves."""
    leaves: dict[bytes, dict[int, int]] = {}
    for position, uid, version, _ in rows:
        leaves.setdefault(uid, {})[version] = position
    return leaves
