"""The fence: one row that, while it is there, stops every write to a store."""

from typing import NamedTuple

from sqlalchemy import false, select, true

from turnlog.errors import ConflictError, ReadOnlyError
from turnlog.storage.query import Query, Row, insert_into
from turnlog.storage.schema import fence, store

COPYING, MOVED, BACKUP, DESTROYING = "copying", "moved", "backup", "destroying"
TOKEN_BYTES = 16
_REFUSALS = {
    COPYING: "This is a copy that is not finished. Run the same `turnlog copy` again.",
    MOVED: "The store has moved, so this database can only be read. Use the one that it was "
    "copied to. If that copy was cut off, run it again. To give the move up, delete the copy and "
    "call record_restore() here.",
    BACKUP: "The store is a backup, so it can only be read. To make it the live store, call "
    "record_restore().",
    DESTROYING: "The tenant is being destroyed. If that was cut off, destroy it again.",
}


class Fence(NamedTuple):
    state: str
    token: bytes  # An unfinished copy's ends with the mark of the run that is filling it.

    @property
    def copy(self) -> bytes:
        """Names the copy. It is the same in a store that has moved and in its unfinished copy."""
        return self.token[:TOKEN_BYTES]

    def refusal(self) -> ReadOnlyError:
        return ReadOnlyError(
            _REFUSALS.get(self.state, "The store is fenced, and can only be read.")
        )


def taken_over() -> ConflictError:
    return ConflictError("Someone else has taken over or finished this copy meanwhile.")


def as_fence(row: Row) -> Fence | None:
    """Returns the fence in a row of STATE."""
    return None if row[1] is None else Fence(*row[1:3])


STATE = Query(
    lambda: select(store.c.format, fence.c.state, fence.c.token, store.c.store_id).select_from(
        store.outerjoin(fence, true())
    )
)
INSERT = insert_into(fence)
DELETE = Query(fence.delete)
PROBE = Query(lambda: fence.delete().where(false()))  # It fails where the fence cannot be set.
