"""Statements on a PostgreSQL connection."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from hashlib import sha256
from typing import Any

import psycopg
from psycopg.rows import tuple_row
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

from turnlog.storage.query import Query, Row, Values
from turnlog.storage.schema import metadata, store
from turnlog.storage.transaction import Transaction

_MAX_MERGED_ROWS = 24
_TABLES = "FROM pg_class JOIN pg_namespace AS n ON n.oid = relnamespace WHERE relname = %s"


class PostgresTransaction(Transaction):
    dialect = PGDialect_psycopg(paramstyle="format")  # type: ignore[no-untyped-call]

    def __init__(self, connection: "psycopg.Connection[Row]", direct: bool, schema: str) -> None:
        super().__init__(connection)
        self.lock_space = b""
        self._schema = schema  # It holds no quote and no percent sign.
        self._direct = direct  # With no pooler in between, statements can be prepared.
        self._cursor = psycopg.Cursor(connection, row_factory=tuple_row)

    def rows(self, query: Query, **values: Any) -> list[Row]:
        sql, in_order = query.compiled(self.dialect)
        return self._execute(self.qualified(sql), in_order(values)).fetchall()

    def write_together(self, *writes: tuple[Query, Sequence[Values]]) -> None:
        count = sum(len(rows) for _, rows in writes)
        self.writes += count
        statements: list[str] = []
        values: list[Any] = []
        for query, rows in writes:
            sql, in_order = query.compiled(self.dialect)
            sql = self.qualified(sql)
            if count <= _MAX_MERGED_ROWS:
                statements += [sql] * len(rows)
                values += [value for row in rows for value in in_order(row)]
            elif rows:
                self._write_many(sql, list(map(in_order, rows)))
        if statements:
            self._execute(_merged(tuple(statements)), values)

    def share(self, lock: bytes) -> None:
        if self.writing:
            self.command(
                f"SELECT pg_advisory_xact_lock_shared({lock_number(self.lock_space, lock)})"
            )

    def command(self, sql: str) -> None:
        """Runs statements with no parameters, in one round trip."""
        self._cursor.execute(sql.encode(), prepare=False)

    def after(self, command: str, query: Query) -> list[Row]:
        """Returns the rows of a query with no parameters, in one round trip with `command`."""
        self.command(command + self.qualified(query.compiled(self.dialect)[0]))
        while self._cursor.nextset():
            pass
        return self._cursor.fetchall()

    def commit(self) -> None:
        self.connection.commit()

    def is_standby(self) -> bool:
        return bool(self._execute("SELECT pg_is_in_recovery()", []).fetchall()[0][0])

    @property
    def holds_unicode(self) -> bool:  # type: ignore[override]
        return bool(self.connection.info.parameter_status("server_encoding") == "UTF8")

    def has_table(self, name: str) -> bool:
        # A query of the catalogue's own table sees what was created while this one waited.
        sql = "SELECT 1 FROM pg_class WHERE relname = %s AND pg_table_is_visible(oid)"
        if self._schema:
            sql = f"SELECT 1 {_TABLES} AND nspname = '{self._schema}'"
        return bool(self._execute(sql, [name]).fetchall())

    def has_column(self, table: str, name: str) -> bool:
        sql = "SELECT 1 FROM pg_attribute WHERE attrelid = to_regclass(%s::text) AND attname = %s"
        return bool(self._execute(sql, [self.qualified(table), name]).fetchall())

    def schemas(self, prefix: str) -> list[str]:
        sql = f"SELECT nspname::text {_TABLES} AND starts_with(nspname, %s)"
        return [name for (name,) in self._execute(sql, [store.name, prefix]).fetchall()]

    def qualified(self, sql: str) -> str:
        """Puts the tenant's schema before each table.

        A search path would need a transaction for each read, as a pooler keeps no setting.
        """
        return f'"{self._schema}".'.join(_before_tables(sql)) if self._schema else sql

    def change_schema(self, statements: Sequence[str]) -> None:
        if self._schema:
            self.command(f'SET LOCAL search_path = "{self._schema}"')
            if not self._execute("SELECT current_schema()::text", []).fetchall()[0][0]:
                self.command(f'CREATE SCHEMA "{self._schema}"')
        super().change_schema(statements)

    def drop_store(self) -> None:
        super().drop_store()
        # With no CASCADE, so that whatever else was put there is not lost.
        self.change_schema(
            ["DROP FUNCTION IF EXISTS turnlog_refuse", f'DROP SCHEMA "{self._schema}"']
        )

    def _execute(self, sql: str, values: Sequence[Any]) -> "psycopg.Cursor[Row]":
        return self._cursor.execute(sql, values, prepare=self._direct, binary=True)

    def _write_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        threshold = self.connection.prepare_threshold
        if not self._direct:
            self.connection.prepare_threshold = None
        try:
            self._cursor.executemany(sql, rows)
        finally:
            self.connection.prepare_threshold = threshold


def lock_number(space: bytes, lock: bytes) -> int:
    """Returns the number of an advisory lock.

    Those belong to the whole database, so each store has its id as a `space` of its own. Tables
    that hold no store yet have none.
    """
    return int.from_bytes(sha256(space + lock).digest()[:8], signed=True)


@cache
def _before_tables(sql: str) -> list[str]:
    return re.split(rf"\b(?=(?:{'|'.join(metadata.tables)})\b(?!\.))", sql)


@lru_cache(maxsize=256)
def _merged(statements: tuple[str, ...]) -> str:
    """Joins several writes into one statement, so that they take one round trip."""
    *first, last = statements
    steps = ", ".join(f"step{index} AS ({sql})" for index, sql in enumerate(first))
    return f"WITH {steps} {last}" if first else last
