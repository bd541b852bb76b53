"""The store's keyring, kept up with the rotations that any process makes."""

from collections.abc import Callable, Sequence

from turnlog.errors import TamperError, WrongKeyError, replaced
from turnlog.keys.keyring import LONE, Keyring
from turnlog.keys.providers import AwsKmsKey, KeyProvider
from turnlog.runtime.calls import NoAnswerYet
from turnlog.runtime.lease import Lease
from turnlog.storage import queries
from turnlog.storage.database import OutsideTheLock
from turnlog.storage.query import Row
from turnlog.storage.transaction import Reader, Transaction

Masters = Callable[[], Sequence[KeyProvider]]  # A tenant's may change.


class Keyrings:
    latest: Keyring  # Only the wrapping keys ever change, so this serves for all else.

    def __init__(self, row: Row, masters: Masters, tenant: str | None = None) -> None:
        """`tenant` is the name that the store is opened under. With none, any store opens."""
        self._masters, self._tenant = masters, tenant
        self.is_replaced = False
        self.lease: Lease | None = None
        self._unlock(row)

    @property
    def masters(self) -> Sequence[KeyProvider]:
        return self._masters()

    def unlock_again(self, rows: list[Row], *, as_new: bool = False) -> None:
        """Asks for the key again. With `as_new`, an alias's former keys do not count."""
        self._check_is_ours(rows)
        self._unlock(rows[0], as_new=as_new)

    def opens_with_the_first(self, row: Row) -> bool:
        """True if the newest master key is enough for a row that the keys together have opened."""
        if len(masters := self.masters) > 1:
            try:
                Keyring.unlock(row[0], row[1:], masters[:1])
            except WrongKeyError:
                return False
        return True

    def stored(self, transaction: Reader) -> Keyring:
        """Returns the keyring as this transaction sees it."""
        return self.with_row(transaction)[1]

    def with_row(self, transaction: Reader) -> tuple[Row, Keyring]:
        rows, unlocked = transaction.rows(queries.STORE), self._unlocked
        if rows == [unlocked[0]]:
            return unlocked
        self._check_is_ours(rows)
        # A key service can be slow, so it is asked under no lock, and on no tenants' thread.
        if transaction.writing:
            raise OutsideTheLock(self.lease.expire if self.lease else lambda: self._unlock(rows[0]))
        if self.lease and isinstance(transaction, Transaction):  # A snapshot is on its caller's.
            self.lease.expire()
            raise NoAnswerYet
        return self._unlock(rows[0])

    def note_named(self, row: Row, keyring: Keyring) -> None:
        """Takes in a row that this process has committed, which spares the key service a call."""
        self._unlocked, self.latest = (row, keyring), keyring

    def _check_is_ours(self, rows: list[Row]) -> None:
        """Raises if the database now holds another store.

        Under another store's keyring, every session would look empty.
        """
        if [row[0] for row in rows] != [self.latest.store_id]:
            self.is_replaced = True
            raise replaced()

    def _unlock(self, row: Row, *, as_new: bool = False) -> tuple[Row, Keyring]:
        masters = self.masters
        if as_new:
            masters = [e.as_in_a_new_process() if isinstance(e, AwsKmsKey) else e for e in masters]
        keyring = Keyring.unlock(row[0], row[1:], masters)
        if self._tenant is not None and keyring.tenant not in (self._tenant, None):
            self.is_replaced = True
            raise _misplaced(keyring)
        self._unlocked = unlocked = row, keyring
        self.latest = keyring
        return unlocked


def _misplaced(keyring: Keyring) -> TamperError:
    """Names no tenant, as the message may reach the users of another."""
    whose = "was not made as a tenant" if keyring.tenant == LONE else "is another tenant's"
    return TamperError(
        f"The store under this tenant's name {whose}. Its file or its schema was renamed or "
        "replaced outside Turnlog. Put it back. To give a store a tenant's name, copy it there "
        "with `turnlog copy --to-tenant`, or with copy_to."
    )
