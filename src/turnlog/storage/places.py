"""Tells one database from its copies, whichever host or URL it is reached from."""

import os
from typing import NamedTuple

from sqlalchemy import text

from turnlog.storage.query import Query
from turnlog.storage.schema import store
from turnlog.storage.transaction import Transaction

_FILE = Query(lambda: text("SELECT file FROM pragma_database_list WHERE name = 'main'"))
_SCHEMA = Query(
    lambda: text(
        "SELECT current_database() || '/' || relnamespace::regnamespace::text, "
        "coalesce(has_function_privilege(to_regproc('pg_control_system'), 'EXECUTE'), false) "
        f"FROM pg_class WHERE oid = '{store.name}'::regclass"
    )
)
_CLUSTER = Query(lambda: text("SELECT system_identifier::text FROM pg_control_system()"))


class DatabasePlace(NamedTuple):
    name: str  # a file's real path, or a cluster with a database and a schema. A standby shares it.
    is_file: bool = False
    inode: int = 0


def place_of(transaction: Transaction) -> DatabasePlace:
    if transaction.dialect.name == "sqlite":
        if not (file := transaction.rows(_FILE)[0][0]):
            return DatabasePlace(":memory:")
        return DatabasePlace(os.path.realpath(file), True, os.stat(file).st_ino)
    [(schema, may_ask)] = transaction.rows(_SCHEMA)
    return DatabasePlace(f"{transaction.rows(_CLUSTER)[0][0] if may_ask else ''}/{schema}")
