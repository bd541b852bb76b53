"""A database under test, and plain SQL to look at it or change it behind the store's back."""

import secrets
from contextlib import ExitStack, contextmanager

from sqlalchemy import NullPool, create_engine, inspect, make_url, select, text

import throwaway_postgres
from turnlog import Store, generate_key
from turnlog.storage.schema import metadata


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
        return self._stack.enter_context(Store(self.url, **{"key": self.key, **options}))

    def sql(self, statement, **values):
        with self.engine.begin() as connection:
            result = connection.execute(text(statement), values)
            return [tuple(row) for row in result] if result.returns_rows else result.rowcount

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
        with self.engine.begin() as connection:
            return {
                name: [
                    dict(row)
                    for row in connection.execute(
                        select(table).order_by(*table.primary_key)
                    ).mappings()
                ]
                for name, table in metadata.tables.items()
                if inspect(connection).has_table(name)  # Format 1 lacks some.
            }

    def restore(self, dump):
        self.drop_guards()
        with self.engine.begin() as connection:
            for name, rows in dump.items():
                connection.execute(metadata.tables[name].delete())
                if rows:
                    connection.execute(metadata.tables[name].insert(), rows)

    def stored_bytes(self):
        values = (value for rows in self.dump().values() for row in rows for value in row.values())
        return b"\0".join(v if isinstance(v, bytes) else str(v).encode() for v in values)
