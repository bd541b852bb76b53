"""Tells whether an id was once that of a session which has since been erased, or has expired."""

from turnlog.errors import QuarantinedError, TamperError, what_is_wrong
from turnlog.log.backend import Backend
from turnlog.log.log import authentic_event
from turnlog.log.open import open_by_uid
from turnlog.storage import queries
from turnlog.storage.query import Row
from turnlog.storage.transaction import Transaction


class FreedIds:
    """No index has a freed id, but the first event of its session keeps the id's lookup."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._count = 0  # of the sessions that had no id when they were last read
        self._uids: set[bytes] = set()
        self._lookups: set[bytes] = set()
        self._damage: str | None = None

    def catch_up(self, transaction: Transaction) -> None:
        """Reads the sessions whose ids were freed since the last call, if there are any."""
        [(count,)] = transaction.rows(queries.NAMELESS_COUNT)
        if count != self._count:
            for uid, *first_event in transaction.rows(queries.FIRST_EVENTS_OF_FREED):
                if uid not in self._uids:
                    self._read(transaction, uid, tuple(first_event))
                    self._uids.add(uid)
            self._count = count

    def has(self, transaction: Transaction, lookup: bytes) -> bool:
        """Raises TamperError if damage hides the answer."""
        self.catch_up(transaction)
        if self._damage and lookup not in self._lookups:
            raise TamperError(
                f"it may be the erased {self._damage}. Quarantine that session, or pass "
                "--include-erased (include_erased=True)"
            )
        return lookup in self._lookups

    def _read(self, transaction: Transaction, uid: bytes, first_event: Row) -> None:
        keyring = self._backend.keyrings.latest
        try:
            self._lookups.add(authentic_event(keyring, uid, first_event).header.lookup)
        except TamperError:
            try:
                self._lookups.add(open_by_uid(self._backend, transaction, uid).head.lookup)
            except QuarantinedError:
                pass  # Its damage is on record.
            except TamperError as error:
                self._damage = f"session {uid.hex()}, which is damaged: {what_is_wrong(error)}"
