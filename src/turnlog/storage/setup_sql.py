"""The SQL that an administrator runs in place of `create=True`."""

from typing import Literal

from sqlalchemy import make_url

from turnlog.format.versions import STORE_FORMAT
from turnlog.storage import schema as tables
from turnlog.storage.migrations import upgrade_statements

_UPDATED = tables.store, tables.sessions, tables.contents, tables.heads, *tables.NEW_IN_FORMAT_2
_DELETED = (
    tables.contents,
    tables.heads,
    tables.snapshots,
    tables.pages,
    tables.nodes,
    tables.checkpoint,
    *tables.NEW_IN_FORMAT_2,
)


def schema_sql(
    dialect: Literal["postgresql", "sqlite"] = "postgresql",
    *,
    schema: str | None = None,
    role: str | None = None,
    upgrade: bool = False,
) -> str:
    """The statements that make a store's tables, in `schema`, and let `role` use them.

    With `upgrade`, they take an existing store from format 1 to the current format.
    """
    if dialect not in ("postgresql", "sqlite") or (dialect == "sqlite" and (schema or role)):
        raise ValueError('dialect is "postgresql", or "sqlite", which has no schemas or roles.')
    empty = "''::bytea" if dialect == "postgresql" else "x''"
    compiler = make_url(f"{dialect}://").get_dialect()()
    statements = [
        *tables.creation_statements(compiler),
        # An empty keyring says that the first Store to open this may make one.
        f"INSERT INTO {tables.store.name} VALUES ({STORE_FORMAT}, {empty}, {empty}, NULL)",
    ]
    if upgrade:
        statements = upgrade_statements(compiler)
    if schema:
        own = [] if upgrade else [f"CREATE SCHEMA IF NOT EXISTS {_quoted(schema)}"]
        statements = [*own, f"SET LOCAL search_path = {_quoted(schema)}", *statements]
    if role:
        every = tuple(tables.metadata.tables.values())
        for rights, granted in (
            ("SELECT, INSERT", every),
            ("UPDATE", _UPDATED),
            ("DELETE", _DELETED),
        ):
            names = ", ".join(table.name for table in granted)
            statements.append(f"GRANT {rights} ON {names} TO {_quoted(role)}")
    if schema and role:
        statements.append(f"GRANT USAGE ON SCHEMA {_quoted(schema)} TO {_quoted(role)}")
    return "".join(f"{statement};\n" for statement in ("BEGIN", *statements, "COMMIT"))


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
