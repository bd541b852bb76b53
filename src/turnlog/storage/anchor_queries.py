"""The statements that compare a store with its anchor."""

from typing import Any

from sqlalchemy import Select, and_, literal_column, select

from turnlog.format.kinds import where
from turnlog.storage.queries import first
from turnlog.storage.query import Query, constant, given
from turnlog.storage.schema import events, is_uncommon, leaves, sessions


def _anchored_events() -> Select[*tuple[Any, ...]]:
    """Has no join, so that every plan begins with the range of leaves."""
    its_event = and_(events.c.uid == leaves.c.uid, events.c.version == leaves.c.version)
    kind, header, mac = (
        select(events.c[name]).where(its_event).scalar_subquery()
        for name in ("kind", "header", "mac")
    )
    kinds: list[Any] = [
        literal_column(f"'{name}'") for name in where(lambda kind: kind.is_anchored)
    ]
    found = select(leaves.c.position, leaves.c.uid, leaves.c.version, header, mac).where(
        leaves.c.position > given("after"), leaves.c.position <= given("last"), kind.in_(kinds)
    )
    return first(found.order_by(leaves.c.position), given("limit"))


ANCHORED_EVENTS = Query(_anchored_events)
# Only these can have had another subject.
DESCRIBED_OF_SUBJECT = Query(
    lambda: select(sessions.c.uid).where(
        sessions.c.subject == given("subject"),
        select(events.c.version)
        .where(events.c.uid == sessions.c.uid, events.c.version > constant(1))
        .where(is_uncommon, events.c.kind == literal_column("'describe'"))
        .exists(),
    )
)
