"""Reads the message tables of the Agents SDK's sessions, and changes nothing in them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from sqlalchemy import (
    URL,
    Connection,
    DateTime,
    Inspector,
    NullPool,
    Select,
    Text,
    and_,
    case,
    cast,
    column,
    create_engine,
    exc,
    func,
    inspect,
    literal,
    null,
    select,
    table,
)

from turnlog.errors import FormatError, UnavailableError
from turnlog.format import items
from turnlog.storage import schema
from turnlog.storage.connect import is_in_use
from turnlog.storage.urls import postgres_url, sqlite_path

NO_BRANCH = "(no branch)"

_COLUMNS = {"id", "session_id", "message_data"}
_ROWS_AT_ONCE = 100
_PIECE = 2**22


class Message(NamedTuple):
    session_id: Any
    branch: str
    order: int
    id: int
    data: Any  # a LongRow, if it is longer than an item may be
    created_at: Any


class LongRow(NamedTuple):
    """A row's data, left in the source. Escapes or encryption may make it longer than its item."""

    pieces: Callable[[], Iterator[bytes]]


_Fetch = Callable[[list[Message]], list[Message]]  # gives sorted rows their data


class NotSQLiteError(FormatError):
    pass


@contextmanager
def messages(url: URL, table_name: str | None) -> Iterator[Iterator[Message]]:
    """By session and branch, in order, from one snapshot."""
    with _opened(url) as (connection, check):
        statement, fetch = _select(connection, table_name)
        with connection.execute(statement.execution_options(yield_per=_ROWS_AT_ONCE)) as rows:
            yield _checked(rows.partitions(), fetch, check)


def check_tables(url: URL, table_name: str | None) -> None:
    """Raises what `messages` would of the source's tables, and reads no row."""
    with _opened(url) as (connection, _):
        _select(connection, table_name)


@contextmanager
def _opened(url: URL) -> Iterator[tuple[Connection, Callable[[], None]]]:
    with ExitStack() as stack:
        try:
            yield _connect(url, stack)
        except exc.DBAPIError as error:
            cause = str(error.orig).strip().splitlines()[0]
            if "not a database" in cause:
                raise NotSQLiteError("The source is not a SQLite database.") from None
            raise UnavailableError(f"The source cannot be read: {cause}.") from None


def _checked(batches: Iterator[Any], fetch: _Fetch, check: Callable[[], None]) -> Iterator[Message]:
    for batch in batches:
        try:
            found = fetch(list(map(Message._make, batch)))
        finally:
            check()
        yield from found


def _connect(url: URL, stack: ExitStack) -> tuple[Connection, Callable[[], None]]:
    """Also a check that what was read so far can be relied on."""
    if not url.drivername.startswith("sqlite"):
        engine = create_engine(
            postgres_url(url, 30),
            connect_args={"prepare_threshold": None},  # There may be a pooler in between.
            poolclass=NullPool,
            use_native_hstore=False,
        )
        connection = stack.enter_context(engine.connect())
        return connection.execution_options(postgresql_readonly=True), lambda: None

    import sqlite3

    path = sqlite_path(url).resolve()
    # Even a reader would leave -wal and -shm files beside a database that is at rest.
    at_rest = not is_in_use(path)
    before = path.stat()

    def open_file() -> sqlite3.Connection:
        opened = sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable={int(at_rest)}", uri=True)
        opened.text_factory = _text_or_bytes
        opened.execute("PRAGMA temp_store = MEMORY")  # A temporary file would be in the clear.
        return opened

    def check() -> None:
        if at_rest and path.stat().st_mtime_ns != before.st_mtime_ns:
            raise UnavailableError("The source changed while it was being read. Import it again.")

    engine = create_engine("sqlite://", creator=open_file, poolclass=NullPool)
    connection = stack.enter_context(engine.connect())
    connection.exec_driver_sql("BEGIN")  # so that all its statements read one snapshot
    return connection, check


def _text_or_bytes(data: bytes) -> str | bytes:
    """So that a row that is not UTF-8 is reported alone."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def _select(connection: Connection, name: str | None) -> tuple[Select[*tuple[Any, ...]], _Fetch]:
    inspector = inspect(connection)
    tables = {
        each: {found["name"] for found in inspector.get_columns(each)}
        for each in inspector.get_table_names()
    }
    candidates = [each for each, columns in tables.items() if columns >= _COLUMNS]
    names = [each for each in candidates if name in (None, each)]
    if not names and schema.store.name in tables:
        raise FormatError(
            "The source is a Turnlog store, which import does not read. To move it with its "
            "history, holds and erasures, run `turnlog copy DESTINATION` on it."
        )
    if len(names) != 1:
        raise FormatError(
            f"The source has several tables of messages: {', '.join(names)}. Name one (--table)."
            if names
            else f"The source has no table {name or 'of the Agents SDK'} with messages in it."
        )
    source = table(names[0], *map(column, tables[names[0]] | {"_rowid_"}))
    created: Any = source.c.get("created_at", null())
    data: Any = source.c.message_data
    fetch: _Fetch
    if connection.dialect.name == "postgresql":
        created = cast(created, DateTime(timezone=True))  # The server filled it in, in its zone.
        data = cast(data, Text)
        data = case((func.octet_length(data) <= items.MAX_ITEM_BYTES, data))
        fetch = partial(_with_long_rows, connection, source)
    else:  # SQLite sorts in our memory, so it gets each row's key in place of its data.
        primary = inspector.get_pk_constraint(names[0])["constrained_columns"]
        data = source.c["id" if primary == ["id"] else "_rowid_"]
        fetch = partial(_with_data, connection, source, data)
    joined: Any = source
    branch, order = literal("main"), source.c.id
    branched = "message_structure" in tables and _branched_table(inspector, candidates) == names[0]
    if branched:
        joined, branch, order = _with_branches(source)
    found = source.c.session_id, branch.label("branch"), order.label("place"), source.c.id
    statement = select(*found, data.label("data"), created).select_from(joined)
    keys = found[:3] if branched else found[:1]
    return statement.order_by(*keys, source.c.id), fetch


def _with_data(connection: Connection, source: Any, key: Any, rows: list[Message]) -> list[Message]:
    """Fetches the data of SQLite's rows. Under its limit, it refuses a long value unread."""
    import sqlite3

    driver: Any = connection.connection.driver_connection

    def pieces(value: Any) -> Iterator[bytes]:
        try:
            rowid = connection.scalar(select(source.c["_rowid_"]).where(key == value))
        except exc.OperationalError:
            raise ValueError("it is too long to be read from a table with no rowid") from None
        with driver.blobopen(source.name, "message_data", rowid, readonly=True) as blob:
            yield from iter(partial(blob.read, _PIECE), b"")

    def data(values: list[Any]) -> dict[Any, Any]:
        statement = select(key, source.c.message_data).where(key.in_(values))
        try:
            return {row[0]: row[1] for row in connection.execute(statement)}
        except exc.DataError:
            if len(values) == 1:
                return {values[0]: LongRow(partial(pieces, values[0]))}
        return {value: data([value]).get(value) for value in values}

    usual = driver.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, items.MAX_ITEM_BYTES)
    try:
        by_key = data([row.data for row in rows])
    finally:
        driver.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, usual)
    return [row._replace(data=by_key.get(row.data)) for row in rows]


def _with_long_rows(connection: Connection, source: Any, rows: list[Message]) -> list[Message]:
    """Fills in the rows for which PostgreSQL was asked to send no data."""

    def pieces(row: Message) -> Iterator[bytes]:
        is_it = source.c.id == row.id, source.c.session_id == row.session_id
        for start in count(1, _PIECE):
            part = func.substr(cast(source.c.message_data, Text), start, _PIECE)
            if not (text := connection.scalar(select(part).where(*is_it))):
                return
            yield text.encode()

    return [
        row._replace(data=LongRow(partial(pieces, row))) if row.data is None else row
        for row in rows
    ]


def _branched_table(inspector: Inspector, candidates: list[str]) -> str:
    """A file has one table of branches, which belongs to one of its tables of messages."""
    keys = inspector.get_foreign_keys("message_structure")
    referred = {key["referred_table"].lower() for key in keys}
    found = [each for each in candidates if each.lower() in referred] or candidates
    if len(found) > 1:
        raise FormatError(
            "The source's table message_structure does not say which table of messages its "
            f"branches belong to: {', '.join(found)}. Import a copy that has only one of them."
        )
    return found[0]


def _with_branches(source: Any) -> tuple[Any, Any, Any]:
    """AdvancedSQLiteSession. Its file can hold plain sessions, and rows that no branch lists."""
    columns = "session_id", "message_id", "branch_id", "sequence_number"
    structure = table("message_structure", *map(column, columns))
    links = and_(
        structure.c.message_id == source.c.id, structure.c.session_id == source.c.session_id
    )
    branched = source.c.session_id.in_(select(structure.alias().c.session_id))
    branch = func.coalesce(structure.c.branch_id, case((branched, NO_BRANCH), else_="main"))
    order = func.coalesce(structure.c.sequence_number, source.c.id)
    return source.outerjoin(structure, links), branch, order
