"""Rewrites tables without their deleted rows, and finds out whether PostgreSQL kept any.

A rewrite copies each deleted row that an older transaction, anywhere on the server, may ask for.
"""

import re
from typing import Any

import psycopg
from psycopg.rows import tuple_row

from turnlog.errors import UnavailableError
from turnlog.storage.postgres.transaction import PostgresTransaction

# Every role sees these columns. Autovacuum has no user, and holds nothing back.
_HOLDERS = """
SELECT CASE WHEN datname IS NULL THEN 'the standby behind process ' ELSE
    'the open transaction of process ' END || pid
FROM pg_stat_activity
WHERE pid <> pg_backend_pid() AND usesysid IS NOT NULL AND (
    age(backend_xid) > age(%(xid)s::xid) OR age(backend_xmin) >= age(%(xid)s::xid)
    AND (datname = current_database() OR datname IS NULL))
UNION ALL SELECT 'the prepared transaction ' || quote_literal(gid)
FROM pg_prepared_xacts WHERE age(transaction) > age(%(xid)s::xid)
UNION ALL SELECT 'the replication slot ' || slot_name
FROM pg_replication_slots WHERE age(xmin) >= age(%(xid)s::xid)
"""
_IDLE_SLOTS = """
SELECT 'the replication slot ' || slot_name FROM pg_replication_slots
WHERE NOT active AND restart_lsn IS NOT NULL
"""


def new_xid(transaction: PostgresTransaction) -> str:
    """Returns the id of a transaction that is newer than all that has been destroyed so far."""
    [(number,)] = _rows(transaction, "SELECT txid_current()")
    return str(number % 2**32)


def holders(transaction: PostgresTransaction, since: str) -> list[str] | None:
    """Names what can still see rows from before the scrub. None if this role may not ask."""
    return _names(transaction, _HOLDERS, {"xid": since})


def slots_that_keep_wal(transaction: PostgresTransaction) -> list[str]:
    """Names the slots that nobody reads. They keep the WAL for good, and that has every row."""
    slots = _names(transaction, _IDLE_SLOTS)
    if slots is None:
        return ["this role may not see whether a replication slot keeps the WAL"]
    return [f"{slot} is not in use, and keeps the WAL" for slot in slots]


def rewrite(transaction: PostgresTransaction, table: str, since: str) -> bool:
    """Returns whether it is certain that no row which was deleted before `since` is left."""
    name, details = transaction.qualified(table), list[str]()
    state = (
        "SELECT pg_relation_filenode(oid), age(relfrozenxid) < age(%s::xid) "
        "FROM pg_class WHERE oid = %s::regclass"
    )

    def listen(notice: psycopg.errors.Diagnostic) -> None:
        if notice.severity_nonlocalized == "INFO" and notice.message_detail:
            details.append(notice.message_detail)

    [(old_file, _)] = _rows(transaction, state, [since, name])
    transaction.connection.add_notice_handler(listen)
    try:
        transaction.command(f"VACUUM (FULL, VERBOSE) {name}")
    finally:
        transaction.connection.remove_notice_handler(listen)
    # A rewrite freezes up to the oldest transaction for which it had to keep rows.
    [(new_file, none_is_older)] = _rows(transaction, state, [since, name])
    if new_file == old_file:  # The server only warns.
        raise UnavailableError(f"Only the owner of {table} can scrub it.")
    # "0 dead row versions cannot be removed yet", in the server's language
    kept = [re.findall(r"[0-9]+", detail.partition("\n")[0]) for detail in details]
    return bool(none_is_older) or kept == [["0"]]


def _names(transaction: PostgresTransaction, sql: str, values: Any = None) -> list[str] | None:
    try:
        return [name for (name,) in _rows(transaction, sql, values)]
    except psycopg.errors.InsufficientPrivilege:
        return None


def _rows(transaction: PostgresTransaction, sql: str, values: Any = None) -> list[Any]:
    cursor = psycopg.Cursor(transaction.connection, row_factory=tuple_row)
    return cursor.execute(sql, values, prepare=False).fetchall()
