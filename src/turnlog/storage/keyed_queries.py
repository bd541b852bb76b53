"""The statements that find records by their keys."""

from sqlalchemy import select

from turnlog.storage.queries import first, of_session
from turnlog.storage.query import Query, constant, given
from turnlog.storage.schema import events

_BETWEEN = of_session(events), events.c.operation.between(given("low"), given("high"))
# Ordered as the index is, so that no planner goes through the session's events by version.
_ORDER = events.c.operation

EVENTS_BY_OPERATIONS = Query(
    lambda: (
        select(events.c.version, events.c.header, events.c.mac).where(*_BETWEEN).order_by(_ORDER)
    )
)
ANY_BY_OPERATIONS = Query(
    lambda: first(select(events.c.version).where(*_BETWEEN).order_by(_ORDER), constant(1))
)
