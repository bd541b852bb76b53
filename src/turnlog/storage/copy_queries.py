"""The statements that copy rows as they are."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Table, func, null, select, tuple_

from turnlog.storage.queries import first, of_session
from turnlog.storage.query import Query, as_declared, constant, given
from turnlog.storage.schema import (
    attestations,
    contents,
    events,
    heads,
    is_uncommon,
    leaves,
    nodes,
    pages,
    sessions,
    snapshots,
    state,
    store,
)

_UNLESS_THERE = " ON CONFLICT DO NOTHING"


def insert_or_replace(table: Table) -> Query:
    """Inserts a row, or overwrites the one that has its key."""
    key = ", ".join(column.name for column in table.primary_key)
    others = ", ".join(f"{c.name} = excluded.{c.name}" for c in table.c if not c.primary_key)
    return Query(table.insert, f" ON CONFLICT ({key}) DO UPDATE SET {others}")


class TablePages:
    """Reads a table in the order of `key`: first the sizes, and then as many rows as fit.

    A row's size is that of its `large` columns. By default, the key is the table's own, and
    inserting a row that is there already does nothing.
    """

    def __init__(
        self,
        table: Table,
        key: Sequence[Any] = (),
        large: Sequence[Any] = (),
        insert: Query | None = None,
    ) -> None:
        key = key or list(table.primary_key)
        self.columns = [column.key for column in table.c]
        self.key = [column.name for column in key]
        where = [tuple_(*key) > tuple_(*(given(f"after_{name}") for name in self.key))]
        if table is contents:
            where.append(table.c.version > given("since"))
        size = sum((func.coalesce(func.length(c), constant(0)) for c in large), constant(0))
        self.sizes = Query(
            lambda: first(
                select(size, *key).where(key[0] <= given("last"), *where).order_by(*key),
                given("limit"),
            )
        )
        until = tuple_(*key) <= tuple_(*(given(f"until_{name}") for name in self.key))
        self.rows = Query(
            lambda: select(*map(as_declared, table.c)).where(until, *where).order_by(*key)
        )
        self.last = Query(
            lambda: first(select(*key).order_by(*(c.desc() for c in key)), constant(1))
        )
        self.insert = insert or Query(table.insert, _UNLESS_THERE)


EVENTS = TablePages(events, large=[events.c.header])
CONTENTS = TablePages(contents, large=[contents.c.ciphertext])
PAGES = TablePages(pages, large=[pages.c.parts])
SNAPSHOTS, LEAVES, NODES, ATTESTATIONS = map(TablePages, (snapshots, leaves, nodes, attestations))


def _states(*where: Any) -> Any:
    columns = map(as_declared, (*sessions.c, *list(heads.c)[1:]))
    joined = sessions.outerjoin(heads, heads.c.uid == sessions.c.uid)
    later = select(*columns).select_from(joined).where(sessions.c.uid > given("after"), *where)
    return later.order_by(sessions.c.uid)


SESSION_COLUMNS, HEAD_COLUMNS = ([c.key for c in table.c] for table in (sessions, heads))
STATES = Query(lambda: first(_states(), given("limit")))
STATES_UNTIL = Query(lambda: _states(sessions.c.uid <= given("last")))
PUT_SESSION = insert_or_replace(sessions)
TAKE_NAME = Query(
    lambda: sessions.update().where(sessions.c.name == given("taken")).values(name=null())
)
DELETE_CONTENTS_SINCE = Query(
    lambda: contents.delete().where(of_session(contents), contents.c.version > given("since"))
)
EMPTIED = Query(
    lambda: select(contents.c.id).where(of_session(contents), contents.c.ciphertext.is_(None))
)
INSERT_HEAD = Query(heads.insert, _UNLESS_THERE)
SET_STORE = Query(lambda: store.update().values({c.name: given(c.name) for c in list(store.c)[1:]}))
SESSIONS = Query(lambda: select(func.count()).select_from(sessions))
UNCOMMON_KINDS = Query(
    lambda: select(events.c.kind, func.count()).where(is_uncommon).group_by(events.c.kind)
)
LAST_UID = Query(lambda: first(select(sessions.c.uid).order_by(sessions.c.uid.desc()), constant(1)))


def _unvouched() -> Any:
    its_leaf = (leaves.c.uid == events.c.uid) & (leaves.c.version == events.c.version)
    covered = select(leaves.c.uid).where(its_leaf, leaves.c.position <= given("size")).exists()
    return select(events.c.uid, func.count()).where(~covered).group_by(events.c.uid)


UNVOUCHED = Query(_unvouched)
PUT_STATE = insert_or_replace(state)
