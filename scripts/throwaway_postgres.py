"""A real PostgreSQL server on loopback, for the tests and the benchmark."""

import hashlib
import hmac
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg
from sqlalchemy import make_url

MISSING = "needs PostgreSQL: install its server programs, or set TURNLOG_TEST_POSTGRES to a URL"


def programs() -> Path | None:
    debian = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    newest = max(debian, key=lambda path: float(path.parts[-3]), default=None)
    initdb = newest or shutil.which("initdb")
    return Path(initdb).resolve().parent if initdb else None


def available() -> bool:
    return bool(os.environ.get("TURNLOG_TEST_POSTGRES") or programs())


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def unprivileged(*paths: Path) -> dict[str, Any]:
    """Options for subprocess, as servers refuse to run as root. Their user gets `paths`."""
    if os.geteuid():
        return {}
    for path in paths:
        shutil.chown(path, "nobody")
    return {"user": "nobody", "extra_groups": []}


class Cluster:
    def __init__(self, folder: Path, password: str, durable: bool) -> None:
        self.folder, self.password, self.port = folder, password, free_port()
        self.url = f"postgresql://turnlog:{password}@127.0.0.1:{self.port}/postgres"
        self._options = f"-h 127.0.0.1 -p {self.port} -k '' -c fsync={'on' if durable else 'off'}"

    def run(self, program: str, *arguments: str) -> None:
        binaries = programs()
        assert binaries, MISSING
        command = [str(binaries / program), "-D", "data", *arguments]
        user = unprivileged(self.folder, *self.folder.iterdir())
        subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.DEVNULL, **user)

    def start(self) -> None:
        self.run("pg_ctl", "start", "--wait", "-l", "log", "-o", self._options)

    def crash(self) -> None:
        if (self.folder / "data/postmaster.pid").exists():
            self.run("pg_ctl", "stop", "--wait", "-m", "immediate")


def _scram_secret(password: str) -> str:
    """With one iteration. A random password needs no more, and each connection pays for them."""
    salt = os.urandom(16)
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, 1)
    client, server = (hmac.digest(salted, key, "sha256") for key in (b"Client Key", b"Server Key"))
    parts = salt, hashlib.sha256(client).digest(), server
    return "SCRAM-SHA-256$1:{}${}:{}".format(*(b64encode(part).decode() for part in parts))


@contextmanager
def cluster(*, durable: bool, standby_of: Cluster | None = None) -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory(prefix="turnlog-postgres-") as folder:
        password = standby_of.password if standby_of else secrets.token_hex(16)
        made = Cluster(Path(folder), password, durable)
        if standby_of:
            made.run("pg_basebackup", "-d", standby_of.url, "-R", "-c", "fast", "--no-sync")
        else:
            Path(folder, "password").write_text(_scram_secret(password))
            login = "-U", "turnlog", "--pwfile=password", "-A", "scram-sha-256"
            made.run("initdb", *login, "-E", "UTF8", "--no-locale", "--no-sync")
        made.start()
        try:
            yield made
        finally:
            made.crash()


@contextmanager
def server(*, durable: bool) -> Iterator[str]:
    """The URL in TURNLOG_TEST_POSTGRES, or that of a new cluster which is removed afterwards."""
    if url := os.environ.get("TURNLOG_TEST_POSTGRES"):
        yield make_url(url).set(drivername="postgresql").render_as_string(hide_password=False)
    else:
        with cluster(durable=durable) as made:
            yield made.url


@contextmanager
def database(server_url: str, options: str = "") -> Iterator[str]:
    """The URL of a new database. `options` are those of CREATE DATABASE."""
    name = f"turnlog_test_{secrets.token_hex(6)}"
    with psycopg.connect(server_url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} {options}")
        try:
            yield make_url(server_url).set(database=name).render_as_string(hide_password=False)
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def schema(server_url: str) -> Iterator[tuple[str, str]]:
    """A URL whose connections work in a new schema, and that schema's name."""
    name = f"turnlog_test_{secrets.token_hex(6)}"
    url = make_url(server_url).update_query_dict({"options": f"-csearch_path={name}"})
    with psycopg.connect(server_url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {name}")
    try:
        yield url.render_as_string(hide_password=False), name
    finally:
        with psycopg.connect(server_url, autocommit=True) as connection:
            connection.execute(f"DROP SCHEMA {name} CASCADE")
