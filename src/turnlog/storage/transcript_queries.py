"""The statement that finds where a transcript's length was last recorded."""

from sqlalchemy import select

from turnlog.storage.queries import first, of_session
from turnlog.storage.query import Query, constant, given
from turnlog.storage.schema import events, is_uncommon

LAST_EVENT_OF_KIND = Query(
    lambda: first(
        select(events.c.version, events.c.header, events.c.mac)
        .where(of_session(events), is_uncommon)
        .where(events.c.kind == given("kind"), events.c.version <= given("version"))
        .order_by(events.c.version.desc()),
        constant(1),
    )
)
