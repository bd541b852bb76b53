"""The statements for upkeep and status. None reads through the table of events."""

from typing import Any

from sqlalchemy import ColumnElement, Select, and_, exists, func, or_, select

from turnlog.storage.queries import first
from turnlog.storage.query import Query, as_declared, constant, given
from turnlog.storage.schema import attestations, audit, events, heads, is_unsealed, leaves, sessions


def _first_unsealed() -> Select[*tuple[Any, ...]]:
    """Selects each log's first unsealed event, and how many it has."""
    is_next = and_(events.c.uid == heads.c.uid, events.c.version == heads.c.sealed + constant(1))
    record = (
        select(as_declared(column)).where(is_next).scalar_subquery()
        for column in (events.c.header, events.c.mac)
    )
    count = heads.c.version - heads.c.sealed
    found = select(heads.c.sealed + constant(1), *record, as_declared(heads.c.uid), count)
    return first(found.where(is_unsealed).order_by(heads.c.uid), given("limit"))


def _unindexed_kinds() -> Select[*tuple[Any, ...]]:
    """Counts the events of each kind among the newest leaves that the audit index lacks."""
    end = select(func.coalesce(func.max(audit.c.position), constant(0))).scalar_subquery()
    its_event = and_(events.c.uid == leaves.c.uid, events.c.version == leaves.c.version)
    kind = select(events.c.kind).where(its_event).scalar_subquery().label("kind")
    later = select(kind).where(leaves.c.position > end, leaves.c.position > given("after"))
    newest = first(later.order_by(leaves.c.position.desc()), given("limit")).subquery()
    return select(newest.c.kind, func.count()).group_by(newest.c.kind)


def _is_nobodys_state() -> ColumnElement[bool]:
    is_first = and_(events.c.uid == sessions.c.uid, events.c.version == constant(1))
    return and_(is_first, events.c.kind == given("shared"), sessions.c.subject.is_(None))


ANY_UNSEALED = Query(
    lambda: first(select(constant(1)).where(is_unsealed).order_by(heads.c.uid), constant(1))
)
FIRST_UNSEALED = Query(_first_unsealed)
TREE_SIZE = Query(lambda: select(func.coalesce(func.max(leaves.c.position), constant(0))))
ATTESTED_SIZE = Query(lambda: select(func.max(attestations.c.size)))
INDEXED_OF_KIND = Query(
    lambda: select(func.count()).where(audit.c.kind == given("kind"), audit.c.time > given("after"))
)
UNINDEXED_KINDS = Query(_unindexed_kinds)
WITHOUT_SUBJECT = Query(
    lambda: select(func.count()).where(
        or_(sessions.c.subject.is_(None), sessions.c.subject == given("empty")),
        sessions.c.data_key.is_not(None),
        sessions.c.name.is_not(None),  # A quarantined session has none.
        sessions.c.uid != given("admin"),
        ~exists().where(_is_nobodys_state()),
    )
)
