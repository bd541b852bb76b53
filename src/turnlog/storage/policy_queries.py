"""The statements that find the sessions which a policy may expire."""

from typing import Any

from sqlalchemy import Select, func, literal_column, select, tuple_

from turnlog.format.kinds import where
from turnlog.storage.fence import ServerTime
from turnlog.storage.queries import first
from turnlog.storage.query import Query, as_declared, given
from turnlog.storage.schema import audit, heads, sessions

_LIFTING = *where(lambda kind: kind.hold == "lifted"), "retention"


def _idle(*columns: Any) -> Select[*tuple[Any, ...]]:
    """The listed sessions after a place in the order of time, and up to the time `latest`."""
    later = tuple_(heads.c.time, heads.c.uid) > tuple_(given("time"), given("uid"))
    return select(*columns).where(later, heads.c.time <= given("latest"))


def _oldest_first() -> Select[*tuple[Any, ...]]:
    name = select(as_declared(sessions.c.name)).where(sessions.c.uid == heads.c.uid)
    found = _idle(heads.c.time, as_declared(heads.c.uid), name.scalar_subquery())
    return first(found.order_by(heads.c.time, heads.c.uid), given("limit"))


IDLE = Query(_oldest_first)
IDLE_COUNT = Query(lambda: _idle(func.count(heads.c.time)))
# It changes when a hold is lifted or the minimum retention is set, once that is in the index.
LIFTED_COUNT = Query(
    lambda: select(func.count()).where(
        audit.c.kind.in_([literal_column(f"'{kind}'") for kind in _LIFTING])
    )
)
SERVER_TIME = Query(lambda: select(ServerTime()))
