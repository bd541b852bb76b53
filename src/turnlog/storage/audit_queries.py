"""The statements that seal and verify."""

from typing import Any

from sqlalchemy import Select, Table, and_, func, select, text

from turnlog.storage.queries import first, of_session, update_session
from turnlog.storage.query import Among, Query, as_declared, constant, given, insert_into
from turnlog.storage.schema import (
    checkpoint,
    contents,
    events,
    heads,
    is_unsealed,
    leaves,
    nodes,
    pages,
    sessions,
    snapshots,
)

SESSION_TABLES = (sessions, events, contents, heads, snapshots, pages, leaves)


def _one(*columns: Any, where: Any = None) -> Any:
    return (select(*columns) if where is None else select(*columns).where(where)).scalar_subquery()


def _count(table: Table, *where: Any) -> Any:
    return select(func.count()).select_from(table).where(*where).scalar_subquery()


def _any(table: Table, *where: Any) -> Any:
    return select(constant(1)).select_from(table).where(*where).exists()


def _last_leaf(column: Any, uid: Any) -> Any:
    of_uid = select(column).where(leaves.c.uid == uid).order_by(leaves.c.version.desc())
    return first(of_uid, constant(1)).scalar_subquery()


def _uids_in(table: Table) -> Query:
    """Selects the uids of the next `limit` rows, so that no plan reads the rest of the table."""

    def build() -> Select[Any]:
        later = select(table.c.uid).where(table.c.uid > given("after")).order_by(table.c.uid)
        uid = first(later, given("limit")).subquery().c.uid
        return select(uid).distinct().order_by(uid)

    return Query(build)


def _sealing_state(*where: Any) -> Select[*tuple[Any, ...]]:
    uid = heads.c.uid
    last_version = _one(func.max(events.c.version), where=events.c.uid == uid)
    sealed = _last_leaf(leaves.c.version, uid), _last_leaf(leaves.c.hash, uid)
    found = select(uid, heads.c.version, heads.c.sealed, last_version, *sealed)
    return found.where(*where).order_by(uid)


# A quarantine's fingerprint covers these columns, whatever a later format adds. The first of each
# is the key that the rows are read by.
_FINGERPRINTED = {
    events: "version uid version kind operation mac header",
    contents: "id uid id version ciphertext",
    heads: "version uid version sealed time state",
    snapshots: "version uid version time state",
    pages: "number uid number parts",
    leaves: "version position uid version hash",
}


def _rows_of(table: Table) -> Query:
    """Selects a page of a session's rows, whatever types they hold."""
    key, *columns = (table.c[name] for name in _FINGERPRINTED[table].split())
    later = select(key, *map(as_declared, columns)).where(of_session(table), key > given("after"))
    return Query(lambda: first(later.order_by(key), given("limit")))


def _between(table: Table) -> Any:
    return table.c.uid.between(given("first"), given("last"))


def _in_bulk(table: Table, *columns: Any) -> Select[*tuple[Any, ...]]:
    return select(*columns).where(_between(table)).order_by(*table.primary_key)


def _sizes_in(table: Table) -> Query:
    names = "ciphertext", "header", "state", "parts", "uid"
    large = next(table.c[name] for name in names if name in table.c)
    sizes = table.c.uid, func.count(), func.sum(func.length(large))
    return Query(lambda: select(*sizes).where(_between(table)).group_by(table.c.uid))


def _events_with_leaves(*where: Any) -> Select[*tuple[Any, ...]]:
    columns = (events.c[name] for name in ("version", "header", "mac", "kind", "operation"))
    its_leaf = and_(leaves.c.uid == events.c.uid, leaves.c.version == events.c.version)
    found = select(*columns, _one(leaves.c.hash, where=its_leaf))
    return found.where(*where).order_by(events.c.uid, events.c.version)


SQLITE_INTEGRITY = Query(
    lambda: text("SELECT * FROM pragma_integrity_check(:table) LIMIT 1").bindparams(given("table"))
)
TREE_STATE = Query(
    lambda: select(
        _one(func.max(checkpoint.c.note)),
        _one(func.max(checkpoint.c.size)),
        _count(checkpoint),
        _one(func.max(leaves.c.position)),
    )
)
DELETE_CHECKPOINT = Query(checkpoint.delete)
INSERT_CHECKPOINT = insert_into(checkpoint)

LEAF_RANGE = Query(
    lambda: (
        select(leaves.c.position, leaves.c.uid, leaves.c.version, leaves.c.hash)
        .where(leaves.c.position.between(given("first"), given("last")))
        .order_by(leaves.c.position)
    )
)
LEAVES_AFTER = Query(
    lambda: first(
        select(leaves.c.position, leaves.c.uid, leaves.c.version, leaves.c.hash)
        .where(leaves.c.position > given("after"))
        .order_by(leaves.c.position),
        given("limit"),
    )
)
LAST_LEAF = Query(
    lambda: first(
        select(leaves.c.version, leaves.c.hash, leaves.c.position)
        .where(of_session(leaves))
        .order_by(leaves.c.version.desc()),
        constant(1),
    )
)
LAST_LEAF_BEFORE = Query(
    lambda: first(
        select(leaves.c.version, leaves.c.hash)
        .where(of_session(leaves), leaves.c.position < given("position"))
        .order_by(leaves.c.version.desc()),
        constant(1),
    )
)
POSITION = Query(
    lambda: select(leaves.c.position).where(
        of_session(leaves), leaves.c.version == given("version")
    )
)
INSERT_LEAF = insert_into(leaves)

NODE = Query(
    lambda: select(nodes.c.hash).where(
        nodes.c.position == given("position"), nodes.c.level == given("level")
    )
)
NODE_RANGE = Query(
    lambda: select(nodes.c.position, nodes.c.level, nodes.c.hash).where(
        nodes.c.position.between(given("first"), given("last"))
    )
)
INSERT_NODE = insert_into(nodes)
DELETE_NODES = Query(nodes.delete)
OUTSIDE_TREE = Query(
    lambda: select(
        _one(func.min(leaves.c.position)) < constant(1),
        _one(func.min(nodes.c.position)) < constant(1),
        _one(func.max(nodes.c.position)) > given("size"),
    )
)

UNSEALED = Query(
    lambda: first(_sealing_state(is_unsealed, heads.c.uid >= given("start")), given("limit"))
)
SEALING_STATE = Query(lambda: _sealing_state(of_session(heads)))
MARK_SEALED = update_session(heads, "sealed")

UIDS_IN = [_uids_in(table) for table in SESSION_TABLES]
# On SQLite, a value of any other type sorts before all bytes.
MALFORMED_UIDS = Query(
    lambda: select(*(_any(table, table.c.uid <= given("empty")) for table in SESSION_TABLES))
)
TOTALS = Query(lambda: select(*map(_count, (*SESSION_TABLES, nodes))))
COUNTS = Query(lambda: select(*(_count(table, of_session(table)) for table in SESSION_TABLES)))
LAST_VERSION = Query(lambda: select(func.max(events.c.version)).where(of_session(events)))
FINGERPRINTED_COUNTS = Query(
    lambda: select(*(_count(table, of_session(table)) for table in (sessions, *_FINGERPRINTED)))
)
FINGERPRINTED_ROWS = [_rows_of(table) for table in _FINGERPRINTED]

_SESSION_COLUMNS = sessions.c.name, sessions.c.subject, sessions.c.origin, sessions.c.data_key
SESSION_BYTES = Query(
    lambda: select(*map(as_declared, _SESSION_COLUMNS)).where(of_session(sessions))
)
_HEAD_COLUMNS = heads.c.version, heads.c.sealed, heads.c.time, heads.c.state
_CONTENT_COLUMNS = contents.c.id, contents.c.version, contents.c.ciphertext
_SNAPSHOT_COLUMNS = snapshots.c.version, snapshots.c.time, snapshots.c.state
SESSION_ROW = Query(lambda: select(*_SESSION_COLUMNS).where(of_session(sessions)))
HEAD_ROW = Query(lambda: select(*_HEAD_COLUMNS).where(of_session(heads)))
EVENTS_WITH_LEAVES = Query(
    lambda: first(
        _events_with_leaves(of_session(events), events.c.version > given("after")), given("limit")
    )
)
CONTENT_ROWS = Query(
    lambda: select(*_CONTENT_COLUMNS).where(of_session(contents), Among(contents.c.id))
)
SNAPSHOT_ROWS = Query(
    lambda: select(*_SNAPSHOT_COLUMNS).where(of_session(snapshots), Among(snapshots.c.version))
)

# The same for a range of sessions, in uid order.
SIZES_IN = [_sizes_in(table) for table in SESSION_TABLES]
IN_BULK = {
    sessions: Query(lambda: _in_bulk(sessions, *_SESSION_COLUMNS)),
    events: Query(lambda: _events_with_leaves(_between(events), events.c.version > constant(0))),
    contents: Query(lambda: _in_bulk(contents, *_CONTENT_COLUMNS)),
    heads: Query(lambda: _in_bulk(heads, *_HEAD_COLUMNS)),
    snapshots: Query(lambda: _in_bulk(snapshots, *_SNAPSHOT_COLUMNS)),
    pages: Query(lambda: _in_bulk(pages, pages.c.number, pages.c.parts)),
}
LAST_SEALED_IN = Query(
    lambda: (
        select(leaves.c.uid, func.max(leaves.c.version))
        .where(_between(leaves))
        .group_by(leaves.c.uid)
    )
)
