"""The statements that copy rows as they are."""

from typing import Any

from sqlalchemy import Table, func, null, select, tuple_

from turnlog.storage.queries import first, of_session
from turnlog.storage.query import Query, as_declared, constant, given
from turnlog.storage.schema import contents, events, heads, is_uncommon, leaves, sessions, store

_UNLESS_THERE = " ON CONFLICT DO NOTHING"


class Pages:
    """Reads a table in the order of its key: first the sizes, and then as many rows as fit."""

    def __init__(self, table: Table) -> None:
        self.columns = [column.name for column in table.c]
        self.key = [column.name for column in table.primary_key]
        key = tuple_(*table.primary_key)
        where = [key > tuple_(*(given(f"after_{name}") for name in self.key))]
        if table is contents:
            where.append(table.c.version > given("since"))
        sizes: list[Any] = [
            func.length(c) for c in table.c if c.name in ("ciphertext", "header", "parts")
        ]
        bound = table.c[self.key[0]] <= given("last")
        self.sizes = Query(
            lambda: first(
                select(*sizes or [constant(0)], *table.primary_key)
                .where(bound, *where)
                .order_by(*table.primary_key),
                given("limit"),
            )
        )
        until = key <= tuple_(*(given(f"until_{name}") for name in self.key))
        self.rows = Query(
            lambda: (
                select(*map(as_declared, table.c)).where(until, *where).order_by(*table.primary_key)
            )
        )
        self.last = Query(
            lambda: first(
                select(*table.primary_key).order_by(*(c.desc() for c in table.primary_key)),
                constant(1),
            )
        )
        self.insert = Query(table.insert, _UNLESS_THERE)


def _states(*where: Any) -> Any:
    columns = map(as_declared, (*sessions.c, *list(heads.c)[1:]))
    joined = sessions.outerjoin(heads, heads.c.uid == sessions.c.uid)
    later = select(*columns).select_from(joined).where(sessions.c.uid > given("after"), *where)
    return later.order_by(sessions.c.uid)


SESSION_COLUMNS, HEAD_COLUMNS = ([c.name for c in table.c] for table in (sessions, heads))
STATES = Query(lambda: first(_states(), given("limit")))
STATES_UNTIL = Query(lambda: _states(sessions.c.uid <= given("last")))
PUT_SESSION = Query(
    sessions.insert,
    " ON CONFLICT (uid) DO UPDATE SET "
    + ", ".join(f"{name} = excluded.{name}" for name in SESSION_COLUMNS[1:]),
)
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
