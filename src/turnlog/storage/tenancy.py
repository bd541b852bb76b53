"""Where tenants' stores lie: each in a PostgreSQL schema, or in a SQLite file in one folder."""

import os
import re
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, NullPool, create_engine

from turnlog.errors import no_tenant
from turnlog.runtime.calls import Call
from turnlog.storage.connect import Location, connect, without_changing
from turnlog.storage.database import Database
from turnlog.storage.pool import OpenFiles, PoolOfOneFile
from turnlog.storage.thread_pools import ThreadPools
from turnlog.storage.urls import sqlite_path, to_url

PREFIX = "turnlog_t_"
_LONGEST = 63  # PostgreSQL cuts a longer name short, which would make two tenants one.
_OPEN_FILES = 48  # idle connections, each with up to four descriptors


def stem(tenant: str) -> str:
    """Returns the schema's or the file's name.

    Some file systems would confuse upper and lower case.
    """
    if not tenant:
        raise ValueError("A tenant's name must not be empty.")
    found = PREFIX + re.sub(r"[^a-z0-9-]", lambda match: _escaped(match[0]), tenant)
    if len(found) > _LONGEST:
        raise ValueError(
            f"A tenant's name may take {_LONGEST - len(PREFIX)} characters. Each byte that is not "
            "a small letter, a digit or a hyphen counts as three."
        )
    return found


def open_database(
    location: Location, tenant: str | None, *, create: bool, timeout: float, read_only: bool = False
) -> Database:
    """Opens a lone store's database or one tenant's, with threads and connections of its own."""
    database: Any
    if tenant is not None and (folder := _folder(location)):
        location = _file(folder, tenant, create)
    if tenant is None or is_sqlite(location):
        location = without_changing(location) if read_only else location
        database = connect(location, create=create, timeout=timeout)
    else:
        name = stem(tenant)
        database = connect(location, create=False, timeout=timeout)
        database.schema = name
    database.tenant = tenant
    return database  # type: ignore[no-any-return]


class Schemas:
    def __init__(self, location: Location, timeout: float) -> None:
        self._root: Any = connect(location, create=False, timeout=timeout)
        self.check_open, self.close = self._root.check_open, self._root.close
        self.ping_call: Callable[[], Call] = self._root.ping_call

    def names(self) -> list[str]:
        self.check_open()
        return _tenants(self._root.schemas(PREFIX))

    def connect(self, tenant: str, *, create: bool) -> Database:
        database: Database = self._root.in_schema(stem(tenant))
        database.tenant = tenant
        return database


class Files:
    def __init__(self, folder: Path, timeout: float) -> None:
        self._folder, self._timeout = folder, timeout
        self._threads = ThreadPools(timeout, one_writer=False, commits_together=True)
        self._files = OpenFiles(_OPEN_FILES)
        self.check_open = self._threads.check_open

    def names(self) -> list[str]:
        self.check_open()
        # A file is empty if its creation was cut off.
        return _tenants([each.stem for each in self._folder.glob("*.db") if each.stat().st_size])

    def connect(self, tenant: str, *, create: bool) -> Database:
        from turnlog.storage.sqlite.database import SQLite

        path = _file(self._folder, tenant, create)
        # It never makes the file, so that a late call does not bring a destroyed tenant back.
        engine = create_engine(
            URL.create("sqlite", database=path.as_uri(), query={"mode": "rw", "uri": "true"}),
            connect_args={"check_same_thread": False, "isolation_level": None},
            poolclass=NullPool,
            pool_reset_on_return=None,
        )
        pool = PoolOfOneFile(engine, self._files)
        database = SQLite(pool, timeout=self._timeout, shared_threads=self._threads)
        database.tenant = tenant
        return database

    def ping_call(self) -> Call:
        """Returns a call that raises unless the folder can be read."""
        self.check_open()
        workers = self._threads.pools.blocking_readers
        return Call(
            lambda: os.scandir(self._folder).close(),
            lambda call: workers.submit(call.run),
            workers,
            self._timeout,
        )

    def close(self) -> None:
        self._threads.close()
        self._files.close()


def tenancy(location: Location, timeout: float) -> Schemas | Files:
    folder = _folder(location)
    return Files(folder, timeout) if folder else Schemas(location, timeout)


def has_tenants(location: Location) -> bool:
    with suppress(ValueError), closing(tenancy(location, 30)) as place:  # A file has none.
        return bool(place.names())
    return False


def is_sqlite(location: Location) -> bool:
    return _url(location).get_backend_name() == "sqlite"


def _url(location: Location) -> URL:
    return location.url if isinstance(location, Engine) else to_url(location)


def _folder(location: Location) -> Path | None:
    if not is_sqlite(location):
        return None
    url = _url(location)
    folder = sqlite_path(url).absolute()
    if isinstance(location, Engine) or url.database in (None, "", ":memory:") or folder.is_file():
        raise ValueError("Tenants lie in a PostgreSQL database, or in a folder of SQLite files.")
    return folder


def _file(folder: Path, tenant: str, create: bool) -> Path:
    path = folder / f"{stem(tenant)}.db"
    if create:
        folder.mkdir(exist_ok=True)
        if not path.exists():  # Closing a file that is in use would drop this process's locks.
            path.touch()
    elif not path.is_file():
        raise no_tenant()
    return path


def _escaped(character: str) -> str:
    return "".join(f"_{byte:02x}" for byte in character.encode())


def _tenants(stems: list[str]) -> list[str]:
    def unescaped(match: re.Match[str]) -> str:
        return bytes.fromhex(match[0].replace("_", "")).decode(errors="replace")

    ours = (each for each in stems if each.startswith(PREFIX))
    return sorted(re.sub(r"(?:_[0-9a-f]{2})+", unescaped, each[len(PREFIX) :]) for each in ours)
