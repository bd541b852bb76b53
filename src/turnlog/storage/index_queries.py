"""The statements of the audit index."""

from functools import cache
from typing import Any

from sqlalchemy import Select, func, null, select, tuple_

from turnlog.storage.queries import first, of_session
from turnlog.storage.query import Query, given, insert_into
from turnlog.storage.schema import AUDIT_ORDER, audit, leaves


def _by_leaves(*where: Any) -> Select[*tuple[Any, ...]]:
    joined = leaves.join(audit, audit.c.position == leaves.c.position)
    found = select(leaves.c.uid, leaves.c.version, *list(audit.c)[1:]).select_from(joined)
    return found.where(*where).order_by(leaves.c.uid, leaves.c.version)


@cache
def newest(*columns: str) -> Query:
    """The rows before a place in the order, in which each of `columns` is as given."""
    before = tuple_(*AUDIT_ORDER) < tuple_(given("time"), given("uid"), given("version"))
    equal = (audit.c[name] == given(name) for name in columns)
    found = select(*AUDIT_ORDER).where(before, audit.c.time >= given("since"), *equal)
    return Query(lambda: first(found.order_by(*(c.desc() for c in AUDIT_ORDER)), given("limit")))


END = Query(lambda: select(func.max(audit.c.position)))
EXTENT = Query(lambda: select(func.count(), func.min(audit.c.position), func.max(audit.c.position)))
INSERT = insert_into(audit)
DELETE = Query(lambda: audit.delete().where(audit.c.position == given("at")))
UIDS_OF_KIND = Query(lambda: select(audit.c.uid).where(audit.c.kind == given("kind")).distinct())
INDEXED_LEAVES = Query(
    lambda: first(
        select(leaves)
        .where(of_session(leaves), leaves.c.version > given("after"))
        .where(leaves.c.position <= given("last"))
        .order_by(leaves.c.version),
        given("limit"),
    )
)
DELETE_ALL = Query(audit.delete)
CLEAR_ACTOR = Query(
    lambda: audit.update().where(audit.c.position == given("at")).values(actor=null())
)
WITH_ACTORS = Query(
    lambda: _by_leaves(of_session(leaves), audit.c.actor.is_not(None)).with_only_columns(
        leaves.c.position, leaves.c.version
    )
)
OF_VERSIONS = Query(
    lambda: _by_leaves(of_session(leaves), leaves.c.version.between(given("first"), given("last")))
)
IN_BULK = Query(lambda: _by_leaves(leaves.c.uid.between(given("first"), given("last"))))
