"""Statements are written in SQLAlchemy Core, compiled once, and run on the driver's cursor.

That saves about 60 microseconds a statement over `Connection.execute`.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import cycle
from operator import itemgetter
from typing import Any

from sqlalchemy import (
    BindParameter,
    ClauseElement,
    Column,
    ColumnElement,
    Dialect,
    LargeBinary,
    Table,
    bindparam,
    cast,
    literal_column,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from turnlog.format import paging

Row = tuple[Any, ...]
Values = Mapping[str, Any]

_UID_NAMES = [f"uid_{number}" for number in range(paging.SESSIONS)]


class Query:
    """`build` runs on first use, so that importing Turnlog does not pay for every statement."""

    def __init__(self, build: Callable[[], ClauseElement], suffix: str = "") -> None:
        self.compiled = cache(partial(_compile, build, suffix))


def _compile(
    build: Callable[[], ClauseElement], suffix: str, dialect: Dialect
) -> tuple[str, Callable[[Values], Sequence[Any]]]:
    """Returns the SQL, and what puts its parameters in order."""
    compiler = build().compile(dialect=dialect)
    assert isinstance(compiler, SQLCompiler)
    names = compiler.positiontup or ()

    def in_order(values: Values) -> Sequence[Any]:
        return [",".join(map(str, values[n])) if n == "numbers" else values[n] for n in names]

    plain = len(names) > 1 and "numbers" not in names
    return compiler.string + suffix, itemgetter(*names) if plain else in_order


def insert_into(table: Table) -> Query:
    return Query(table.insert)


def given(name: str) -> BindParameter[Any]:
    return bindparam(name, None)


def constant(number: int) -> ColumnElement[int]:
    return literal_column(str(number))


def as_declared(column: Column[Any]) -> Any:
    """A damaged row on SQLite may hold text in place of bytes, which would fail the statement."""
    return cast(column, LargeBinary) if isinstance(column.type, LargeBinary) else column


def among_uids(column: Column[Any]) -> Any:
    """Says that `column` is one of the uids that `rows_among` is given."""
    return column.in_([given(name) for name in _UID_NAMES])


def rows_among(
    rows: Callable[..., list[Row]], query: Query, uids: Sequence[bytes], **values: Any
) -> list[Row]:
    """Runs a query that uses `among_uids`. It has a fixed number of parameters, to compile once."""
    return [
        row
        for some in paging.batched(uids, len(_UID_NAMES))
        for row in rows(query, **dict(zip(_UID_NAMES, cycle(some))), **values)
    ]


class Among(ColumnElement[bool]):
    """`column` is one of the parameter `numbers`: one statement for a list of any length."""

    inherit_cache = False

    def __init__(self, column: Column[Any]) -> None:
        self.column = column


@compiles(Among)
def _compile_among(element: Among, compiler: SQLCompiler, **options: Any) -> str:
    column = compiler.process(element.column, **options)
    numbers = compiler.process(given("numbers"), **options)
    if compiler.dialect.name == "sqlite":
        return f"{column} IN (SELECT value FROM json_each('[' || {numbers} || ']'))"
    return f"{column} = ANY(string_to_array({numbers}, ',')::bigint[])"
