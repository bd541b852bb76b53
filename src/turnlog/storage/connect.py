"""From what the user passes as `database` to a Database."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, NullPool, QueuePool, StaticPool, create_engine

from turnlog.errors import FormatError, NoStoreError, UnavailableError
from turnlog.storage.database import Database
from turnlog.storage.pool import ConnectionPool
from turnlog.storage.urls import postgres_url, to_url

Location = str | os.PathLike[str] | URL | Engine


def connect(location: Location, *, create: bool, timeout: float) -> Database:
    if isinstance(location, Engine):
        return _borrow(location, timeout)
    url = to_url(location)
    backend = url.drivername.partition("+")[0]
    if backend == "sqlite" and "pysqlcipher" not in url.drivername:
        return _open_sqlite(url.set(drivername="sqlite"), create, timeout)
    return _open_postgres(postgres_url(url, timeout), timeout)


def _borrow(engine: Engine, timeout: float) -> Database:
    if not isinstance(engine.pool, QueuePool | NullPool):
        raise ValueError(
            f"With a {type(engine.pool).__name__}, Turnlog and the application would share a "
            'connection and end each other\'s transactions. Pass a URL, a path or ":memory:".'
        )
    if engine.get_execution_options().get("schema_translate_map"):
        raise ValueError(
            "Turnlog does not follow schema_translate_map. Choose the schema with search_path."
        )
    if engine.driver == "pysqlite":
        from turnlog.storage.sqlite.database import SQLite

        return SQLite(ConnectionPool(engine, borrowed=True), timeout=timeout)
    if engine.driver == "psycopg" and not engine.dialect.is_async:
        from turnlog.storage.postgres.database import Postgres

        return Postgres(ConnectionPool(engine, borrowed=True), timeout=timeout)
    raise ValueError(
        f"An Engine must use the sync driver sqlite3 or psycopg 3, not {engine.driver}. "
        "Pass its .url instead."
    )


def _open_sqlite(url: URL, create: bool, timeout: float) -> Database:
    from turnlog.storage.sqlite.database import SQLite

    pool: dict[str, Any] = {"poolclass": QueuePool, "max_overflow": -1, "pool_use_lifo": True}
    if url.database in (None, "", ":memory:") or url.query.get("mode") == "memory":
        pool = {"poolclass": StaticPool}
    elif "uri" not in url.query:
        path = _checked_path(str(url.database), create)
        url = url.set(database=str(path))
        if path.exists() and not all(os.access(each, os.W_OK) for each in (path, path.parent)):
            engine = create_engine(url, creator=partial(_read_only, path), poolclass=NullPool)
            return SQLite(
                ConnectionPool(engine, borrowed=False), timeout=timeout, unlocked_file=str(path)
            )
    elif not create:
        url = url.set(query={"mode": "rw", **url.query})
    options = {"check_same_thread": False, "isolation_level": None}
    engine = create_engine(url, connect_args=options, pool_reset_on_return=None, **pool)
    return SQLite(ConnectionPool(engine, borrowed=False), timeout=timeout)


def _read_only(path: Path) -> Any:
    """Opens a file at rest without its locks, for which SQLite would have to make two files beside
    it.
    """
    import sqlite3

    uri = f"{path.as_uri()}?mode=ro&immutable={int(not is_in_use(path))}"
    return sqlite3.connect(uri, uri=True, check_same_thread=False, isolation_level=None)


def is_in_use(path: Path) -> bool:
    return any(os.path.exists(f"{path.resolve()}-{suffix}") for suffix in ("wal", "journal"))


def without_changing(location: Location) -> Location:
    """Returns a location that only reads.

    Closing a SQLite file that was opened for writing would merge its WAL in.
    """
    if isinstance(location, Engine):
        return location
    url = to_url(location)
    if url.drivername.startswith("sqlite") and url.database and "uri" not in url.query:
        path = Path(url.database).expanduser().absolute()
        if path.is_file() and is_in_use(path):
            return URL.create("sqlite", database=path.as_uri(), query={"mode": "ro", "uri": "true"})
    return location


def _checked_path(database: str, create: bool) -> Path:
    path = Path(database).expanduser().absolute()
    if not os.path.isdir(path.parent):
        raise UnavailableError(f"The folder {str(path.parent)!r} does not exist. Create it first.")
    if os.path.isdir(path):
        raise FormatError(f"{str(path)!r} is a folder. Pass the path of a file in it.")
    if not os.path.exists(path):
        if not create:
            raise NoStoreError(f"There is no store at {str(path)!r}. Check the path.")
    elif path.stat().st_size == 1:  # SQLite would take it for empty, and write over it.
        raise FormatError(f"{str(path)!r} is not a SQLite database. Check the path.")
    return path


def _open_postgres(url: URL, timeout: float) -> Database:
    from turnlog.storage.postgres.database import CONNECTIONS, Postgres

    engine = create_engine(
        url,
        connect_args={"autocommit": True},
        pool_size=CONNECTIONS,
        max_overflow=-1,
        pool_use_lifo=True,
        pool_reset_on_return=None,
        use_native_hstore=False,
    )
    return Postgres(ConnectionPool(engine, borrowed=False), timeout=timeout)
