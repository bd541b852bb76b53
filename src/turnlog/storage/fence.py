"""The fence: one row that, while it is there, stops every write to a store."""

from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, false, literal_column, select, true
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from turnlog.errors import ConflictError, ReadOnlyError
from turnlog.storage.query import Query, Row, as_declared, insert_into
from turnlog.storage.schema import fence, state, store

COPYING, MOVED, BACKUP, DESTROYING = "copying", "moved", "backup", "destroying"
TOKEN_BYTES = 16
POLICY_ROW = "policy"  # in turnlog_state. It changes whenever the policy does.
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


class ServerTime(ColumnElement[int]):
    """The database server's time in microseconds. It is null on SQLite, which has no server."""

    inherit_cache = True


@compiles(ServerTime)
def _compile_server_time(element: ServerTime, compiler: SQLCompiler, **options: Any) -> str:
    if compiler.dialect.name == "sqlite":
        return "NULL"
    return "(date_part('epoch', clock_timestamp()) * 1000000)::bigint"


def _state(*more: Any) -> Select[*tuple[Any, ...]]:
    columns = store.c.format, fence.c.state, fence.c.token, store.c.store_id
    return select(*columns, *more).select_from(store.outerjoin(fence, true()))


def _policy_mark() -> Any:
    is_it = state.c.name == literal_column(f"'{POLICY_ROW}'")
    return select(as_declared(state.c.value)).where(is_it).scalar_subquery()


STATE = Query(_state)  # Format 2 has its tables too.
STATE_FOR_A_WRITE = Query(lambda: _state(_policy_mark(), ServerTime()))
INSERT = insert_into(fence)
DELETE = Query(fence.delete)
PROBE = Query(lambda: fence.delete().where(false()))  # It fails where the fence cannot be set.
