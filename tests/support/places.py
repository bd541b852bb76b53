"""A database under test, and plain SQL to look at it or change it behind the store's back."""

import secrets
import sqlite3
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from sqlalchemy import NullPool, column, create_engine, inspect, make_url, table, text

import throwaway_postgres
from turnlog import Store, generate_key
from turnlog.storage.schema import metadata

_SQLITE_SCHEMA = "SELECT name, sql FROM sqlite_master"
_POSTGRES_SCHEMA = """
    WITH tables AS (SELECT * FROM pg_class WHERE relnamespace = current_schema()::regnamespace)
    SELECT relname, concat_ws(' ', attnum, attname, atttypid, attnotnull, attstattarget)
        FROM tables JOIN pg_attribute ON attrelid = tables.oid WHERE relkind = 'r' AND attnum > 0
    UNION ALL SELECT relname, pg_get_indexdef(oid, 0, true) FROM tables WHERE relkind = 'i'
    UNION ALL SELECT tgname, pg_get_triggerdef(pg_trigger.oid, true)
        FROM tables JOIN pg_trigger ON tgrelid = tables.oid
    UNION ALL SELECT proname, prosrc FROM pg_proc
        WHERE pronamespace = current_schema()::regnamespace
"""


class Place:
    def __init__(self, url, stack):
        self.url = url
        self.key = generate_key()
        self.is_sqlite = url.startswith("sqlite")
        self.path = make_url(url).database
        self._stack = stack
        self.engine = create_engine(
            url.replace("postgresql:", "postgresql+psycopg:"), poolclass=NullPool
        )

    @classmethod
    @contextmanager
    def sqlite(cls, folder):
        with ExitStack() as stack:
            yield cls(f"sqlite:///{folder}/{secrets.token_hex(4)}.db", stack)

    @classmethod
    @contextmanager
    def postgres(cls, server):
        with throwaway_postgres.schema(server) as (url, _), ExitStack() as stack:
            yield cls(url, stack)

    def open(self, **options):
        """Opens the store, in which nothing happens in the background unless a test asks."""
        options = {"key": self.key, "upkeep": False, **options}
        return self._stack.enter_context(Store(self.url, **options))

    def without_an_anchor(self):
        """Tells a PostgreSQL store that it has no anchor, as `record_restore` needs."""
        if not self.is_sqlite:
            self.open(anchor=False).close()

    def sql(self, statement, **values):
        with self.engine.begin() as connection:
            result = connection.execute(text(statement), values)
            return [tuple(row) for row in result] if result.returns_rows else result.rowcount

    def script(self, sql):
        """Runs several statements, as a DBA would."""
        if self.is_sqlite:
            with closing(sqlite3.connect(self.path)) as connection:
                connection.executescript(sql)
        else:
            with closing(self.engine.raw_connection()) as pooled:
                pooled.driver_connection.autocommit = True
                pooled.driver_connection.execute(sql)

    def schema(self):
        """Returns the definition of every table, index, trigger and function."""
        found = self.sql(_SQLITE_SCHEMA if self.is_sqlite else _POSTGRES_SCHEMA)
        return sorted((name, " ".join(str(sql).split())) for name, sql in found)

    def drop_guards(self):
        if self.is_sqlite:
            for (name,) in self.sql("SELECT name FROM sqlite_master WHERE type = 'trigger'"):
                self.sql(f"DROP TRIGGER {name}")
        else:
            self.sql("DROP FUNCTION IF EXISTS turnlog_refuse CASCADE")

    def tamper(self, statement, **values):
        self.drop_guards()
        assert self.sql(statement, **values) > 0

    def dump(self):
        """Returns every row by table, with the tables and the columns of the store's own format."""
        with self.engine.begin() as connection:
            present = inspect(connection).get_table_names()
            return {
                name: [dict(row) for row in connection.execute(_all_rows(name)).mappings()]
                for name in metadata.tables
                if name in present
            }

    def dump_to_compare(self):
        """Returns the same without the indexes whose rows are encrypted anew at each rebuild."""
        left_out = "turnlog_search", "turnlog_runs"
        return {name: rows for name, rows in self.dump().items() if name not in left_out}

    def restore(self, dump):
        self.drop_guards()
        self.insert(dump, replacing=True)

    def starting_point(self):
        """Returns a function that puts the database and its default anchor back as they are now."""

        def entries():
            return set(Path(f"{self.path}.anchor").glob("*/*")) if self.is_sqlite else set()

        def go_back():
            self.restore(rows)
            for path in entries() - kept:
                path.unlink()

        rows, kept = self.dump(), entries()
        return go_back

    def insert(self, dump, *, replacing=False):
        with self.engine.begin() as connection:
            for name, rows in dump.items():
                if replacing:
                    connection.execute(metadata.tables[name].delete())
                if rows:
                    types = {each.name: each.type for each in metadata.tables[name].c}
                    columns = (column(each, types.get(each)) for each in rows[0])
                    connection.execute(table(name, *columns).insert(), rows)

    def stored_bytes(self):
        values = (value for rows in self.dump().values() for row in rows for value in row.values())
        return b"\0".join(v if isinstance(v, bytes) else str(v).encode() for v in values)


def _all_rows(name):
    key = ", ".join(each.name for each in metadata.tables[name].primary_key)
    return text(f"SELECT * FROM {name} ORDER BY {key}")
