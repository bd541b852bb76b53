"""From the ways that people write where a database is to one SQLAlchemy URL.

SQLAlchemy reads a URL first. libpq reads the hosts that SQLAlchemy cannot, and says which options
exist. No message quotes a URL or an option's value, as either may hold a password.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from urllib.parse import parse_qsl, quote, unquote_to_bytes, urlsplit

from sqlalchemy import URL, exc, make_url
from sqlalchemy.util import asbool

from turnlog.errors import UnavailableError

# Options of Python's drivers, which libpq would refuse. Turnlog settles these matters itself.
_DRIVER_OPTIONS = {
    "async_fallback",
    "autocommit",
    "prepare_threshold",
    "prepared_statement_cache_size",
    "ssl",
    "statement_cache_size",
}
# A server that has vanished is noticed in about half a minute.
_KEEPALIVES = {
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "4",
    "tcp_user_timeout": "30000",
}
_SQLITE_OPTIONS = {"cache", "immutable", "mode", "modeof", "nolock", "psow", "vfs"}
# Each raises ValueError for a bad value, where the driver's error would not name the option.
_CHECKS: dict[str, Callable[[str], object]] = {
    "cache": ["private", "shared"].index,
    "cached_statements": int,
    "check_same_thread": asbool,
    "connect_timeout": lambda text: int(float(text)),
    "detect_types": int,
    "mode": ["memory", "ro", "rw", "rwc"].index,
    "prepare_threshold": lambda text: text.lower() == "none" or int(text),
    "timeout": float,
    "uri": asbool,
}
# Taken for a path, these would make a file that is named after a password.
_MEANT_AS_A_URL = re.compile(
    r"^(postgres|postgresql|sqlite)(\+\w+)?:|(^|\s)(host|dbname|password) ?="
)
_MALFORMED = (
    "The database URL is malformed. Its form is postgresql://user:password@host:5432/name, "
    "with characters such as @ and / in the password percent-encoded, or sqlite:///path."
)


def to_url(location: object) -> URL:
    if not isinstance(location, str | os.PathLike | URL):
        raise TypeError(
            'database must be a path, ":memory:", a URL or a sync Engine, not a '
            f"{type(location).__name__}. For an AsyncEngine, pass its .url."
        )
    if isinstance(location, URL):
        url = location
    elif not (text := os.fsdecode(location)):
        raise ValueError('database is empty. Pass a path, a URL or ":memory:".')
    elif isinstance(location, str) and text.startswith("file:"):
        return _from_file_uri(text)
    elif "://" not in text and not _MEANT_AS_A_URL.search(text):
        # Not even a Path that starts with "file:" is a URI.
        return URL.create("sqlite", database=f"./{text}" if text.startswith("file:") else text)
    else:
        url = _parse(text)
    is_sqlite = url.get_backend_name() == "sqlite" and "pysqlcipher" not in url.drivername
    return _sqlite_url(url) if is_sqlite else url


def _parse(text: str) -> URL:
    try:
        url = _parse_postgres(text) if text.startswith("postgres") else make_url(text)
        if "@" not in (url.host or ""):
            return url
    except (exc.ArgumentError, ValueError):
        pass  # SQLAlchemy's message can quote the password.
    raise ValueError(_MALFORMED)


def _options(url: URL) -> dict[str, str]:
    """Of an option that is given twice, libpq and SQLite take the last."""
    options = {name: values[-1] for name, values in url.normalized_query.items()}
    for name, value in options.items():
        try:
            _CHECKS.get(name, str)(value)
        except (ValueError, OverflowError):
            raise _bad_value(name) from None
        if "\0" in value:
            raise _bad_value(name)
    return options


def _bad_value(name: str) -> ValueError:
    return ValueError(f"The option {name!r} in the database URL has a value that it cannot take.")


def _unknown_option(name: str, system: str) -> ValueError:
    return ValueError(f"{system} has no option {name!r}. Correct it, or take it out of the URL.")


# SQLite


def sqlite_path(url: URL) -> Path:
    """Returns the file that a SQLite URL names."""
    name = url.database or ""
    if name.startswith("file:") and "uri" in url.query:
        return Path(os.fsdecode(unquote_to_bytes(os.fsencode(urlsplit(name).path))))
    return Path(name).expanduser()


def _from_file_uri(text: str) -> URL:
    url = _sqlite_url(URL.create("sqlite", database=text))
    # SQLite would ignore a mistyped `mode`. A VFS may have options of its own.
    if "vfs" not in url.query and (unknown := url.query.keys() - {*_SQLITE_OPTIONS, *_CHECKS}):
        raise _unknown_option(min(unknown), "SQLite")
    return url


def _sqlite_url(url: URL) -> URL:
    """Returns a plain path if that says it all, and otherwise an absolute `file:` URI with
    `uri=true`.
    """
    if url.username or url.password or url.host or url.port:
        raise ValueError(_MALFORMED)
    name, options = url.database or ":memory:", _options(url)
    marked_as_uri = asbool(options.pop("uri", False))
    if name.startswith("file:"):
        parts = urlsplit(name)
        if parts.netloc not in ("", "localhost"):
            raise ValueError("A file: URI cannot name a host. Write file:path or file:///path.")
        # SQLAlchemy hands the values to SQLite as they are, so they stay encoded.
        options |= {key: quote(value) for key, value in parse_qsl(parts.query.replace("+", "%2B"))}
        name = os.fsdecode(unquote_to_bytes(os.fsencode(parts.path)))
    elif not marked_as_uri:
        return url.set(query=options)
    if name == ":memory:" or options.get("vfs") == "memdb":
        options["mode"] = "memory"
    if options.get("mode") != "memory":
        if not name:
            raise ValueError("The file: URI names no file. Write file:path or file:///path.")
        name = str(Path(name).absolute())  # The pool opens connections after a chdir, too.
    if options or marked_as_uri:
        name, options["uri"] = f"file:{quote(os.fsencode(name))}", "true"
    url = url.set(database=name, query=options)
    return url.set(query=_options(url))


# PostgreSQL


def postgres_url(url: URL, timeout: float) -> URL:
    """For psycopg, from a URL that may have been written for libpq or for another driver."""
    if url.get_backend_name() not in ("postgres", "postgresql"):
        raise ValueError(f"Turnlog runs on SQLite and PostgreSQL, not on {url.drivername!r}.")
    _psycopg()
    given = _options(url)
    options = {name: value for name, value in given.items() if name not in _DRIVER_OPTIONS}
    for name, value in options.items():
        # A SQLAlchemy plugin may have options of its own.
        if "plugin" not in options and not _is_libpq_option(name):
            # With an @ in it, this is more likely the rest of a password.
            raise ValueError(_MALFORMED) if "@" in value else _unknown_option(name, "PostgreSQL")
    defaults = {"connect_timeout": str(max(2, round(timeout))), **_KEEPALIVES}
    if ssl := given.get("ssl"):
        defaults["sslmode"] = {"true": "require", "false": "disable"}.get(ssl.lower(), ssl)
    hosts, ports = hosts_and_ports(url)
    if len(hosts) != len(ports):
        raise ValueError("The database URL must give one port, or one port for each host.")
    if not all(re.fullmatch(r"[0-9]{0,5}", port) and int(port or 0) < 2**16 for port in ports):
        raise _bad_value("port")
    if len(hosts) > 1:
        defaults["target_session_attrs"] = "read-write"
    if len(hosts) > 1 or "host" in options or "port" in options:
        options |= {"host": ",".join(hosts), "port": ",".join(ports)}
        options = {name: value for name, value in options.items() if value}
    # The default is the database's own encoding, in which psycopg may give bytes for text.
    query = {**defaults, **options, "client_encoding": "UTF8"}
    return url.set(drivername="postgresql+psycopg", query=query)


def hosts_and_ports(url: URL) -> tuple[list[str], list[str]]:
    """Each server of a PostgreSQL URL. An empty host or port stands for libpq's default."""

    def listed(option: str, otherwise: object) -> list[str]:
        return ",".join(url.normalized_query.get(option, [str(otherwise or "")])).split(",")

    hosts, ports = listed("host", url.host), listed("port", url.port)
    if hosts == [""]:
        hosts *= len(listed("hostaddr", None))
    if len(ports) == 1:
        ports *= len(hosts)
    for index, host in enumerate(hosts[: len(ports)]):
        if with_port := re.fullmatch(r"([^:/@]*):([^:/\\]*)", host):  # ?host=one:1&host=two:2
            hosts[index], ports[index] = with_port.groups()
    return hosts, ports


def _parse_postgres(text: str) -> URL:
    # SQLAlchemy would take an @ in an option's value for the end of a password.
    for option in re.finditer(r"[?&](\w+)=", text):
        if _is_libpq_option(option[1]):
            text = text[: option.end()] + text[option.end() :].replace("@", "%40")
            break
    # A list of hosts, or a percent-encoded socket, after the user and the password.
    parts = re.fullmatch(r"([\w+]+://(?:[^:/]*(?::[^@]*)?@)?+)([^/?@]*[,%][^/?@]*)([/?].*)?", text)
    if parts:
        psycopg = _psycopg()
        with suppress(psycopg.ProgrammingError):  # as for an IPv6 address with a bare %zone
            servers = psycopg.conninfo.conninfo_to_dict(f"postgresql://{parts[2]}")
            url = make_url(parts[1] + (parts[3] or ""))
            return url.set(query={**servers, **url.query})
    return make_url(text)


def _is_libpq_option(name: str) -> bool:
    psycopg = _psycopg()
    try:
        psycopg.conninfo.conninfo_to_dict(f"postgresql://?{quote(name)}=1")
    except psycopg.ProgrammingError:
        return False
    return True


def _psycopg() -> ModuleType:
    try:
        import psycopg
    except ImportError as error:
        raise UnavailableError(
            "PostgreSQL needs the psycopg 3 driver. Install Turnlog with its `postgres` extra: "
            'pip install ".[postgres]" in its source folder.'
        ) from error
    return psycopg
