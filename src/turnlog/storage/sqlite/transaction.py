"""Statements on a SQLite connection."""

import sqlite3
from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy.dialects import sqlite

from turnlog.errors import damaged
from turnlog.storage.query import Query, Row, Values
from turnlog.storage.transaction import Transaction


class SQLiteTransaction(Transaction):
    dialect = sqlite.dialect(paramstyle="qmark")
    before_destroying: Callable[[], None] | None = None

    def rows(self, query: Query, **values: Any) -> list[Row]:
        sql, in_order = query.compiled(self.dialect)
        cursor: sqlite3.Cursor = self.connection.execute(sql, in_order(values))
        try:
            return cursor.fetchall()
        except sqlite3.OperationalError as error:
            if str(error).startswith("Could not decode"):
                raise damaged("a row holds text in place of bytes", values.get("uid")) from None
            raise

    def write_together(self, *writes: tuple[Query, Sequence[Values]]) -> None:
        for query, rows in writes:
            if not rows:
                continue
            self.writes += 1
            sql, in_order = query.compiled(self.dialect)
            self.connection.executemany(sql, map(in_order, rows))

    def has_table(self, name: str) -> bool:
        found = self.connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,))
        return bool(found.fetchall())

    def has_column(self, table: str, name: str) -> bool:
        sql = "SELECT 1 FROM pragma_table_info(?) WHERE name = ?"
        return bool(self.connection.execute(sql, (table, name)).fetchall())

    def commit(self) -> None:
        if self.destroys and self.before_destroying:
            self.before_destroying()
        self.connection.execute("COMMIT")
