"""What a job sees of the database."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, Protocol

from sqlalchemy import Dialect

from turnlog.storage.fence import STATE_FOR_A_WRITE, Fence, as_fence
from turnlog.storage.query import Query, Row, Values
from turnlog.storage.schema import metadata

logger = logging.getLogger("turnlog")


class Reader(Protocol):
    """A transaction or a snapshot, for work that only reads."""

    writing: bool

    def rows(self, query: Query, **values: Any) -> list[Row]: ...

    def has_table(self, name: str) -> bool: ...

    def is_standby(self) -> bool: ...


class Transaction(ABC):
    """A job may be run again from the start, so all its other effects go in `after_commit`."""

    dialect: Dialect
    holds_unicode = True  # in its text columns

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.began = time.monotonic()  # no later than its snapshot
        self.writing = False
        self.format = 0  # the store's, in a write
        self.fence: Fence | None = None  # likewise
        self.store_id: bytes | None = None  # likewise
        self.policy_mark: bytes | None = None  # likewise. It changes whenever the policy does.
        self.server_time: int | None = None  # likewise, on PostgreSQL
        self.writes = 0
        self.destroys = False  # What it deletes must not stay in the database's files.
        self.after_commit: list[Callable[[], None]] = []
        # A query that finds a row only if this transaction committed.
        self.evidence: tuple[Query, Values] | None = None

    @abstractmethod
    def rows(self, query: Query, **values: Any) -> list[Row]: ...

    def write(self, query: Query, rows: Sequence[Values]) -> None:
        """Runs `query` for each of `rows`, which must not depend on each other."""
        self.write_together((query, rows))

    @abstractmethod
    def write_together(self, *writes: tuple[Query, Sequence[Values]]) -> None:
        """Runs several writes.

        None may need to see another's rows, as they may be sent as one statement.
        """

    @abstractmethod
    def has_table(self, name: str) -> bool: ...

    @abstractmethod
    def has_column(self, table: str, name: str) -> bool: ...

    @abstractmethod
    def commit(self) -> None: ...

    def share(self, lock: bytes) -> None:  # noqa: B027
        """In a write, waits for whoever holds `lock` alone, and keeps such holders out."""

    def is_standby(self) -> bool:
        """True if this is a replica, which may not have caught up."""
        return False

    def command(self, sql: str) -> None:
        """Runs a statement that has no parameters."""
        self.connection.execute(sql)

    def change_schema(self, statements: Sequence[str]) -> None:
        self.writes += 1
        for statement in statements:
            self.command(statement)

    def read_state(self) -> None:
        """Reads the store's format, fence, id and policy mark, which each write checks."""
        self.set_state(self.rows(STATE_FOR_A_WRITE))

    def set_state(self, rows: list[Row]) -> None:
        row = max(rows, key=itemgetter(0), default=(None,) * 6)
        self.format, self.fence, self.store_id = row[0], as_fence(row), row[3]
        self.policy_mark, self.server_time = row[4:] or (None, None)

    def drop_store(self) -> None:
        self.change_schema([f"DROP TABLE IF EXISTS {name}" for name in metadata.tables])

    def committed(self) -> None:
        # The effects refer back to this, and a cycle would keep a dropped store's files open.
        effects, self.after_commit = self.after_commit, []
        for effect in effects:
            try:
                effect()
            except Exception:  # The write has landed, so its caller must not hear of a failure.
                logger.exception("A step after a commit failed.")
