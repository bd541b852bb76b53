"""The SQL that an administrator runs in place of `create=True`."""

from typing import Literal

from sqlalchemy import make_url

from turnlog.format.versions import STORE_FORMAT
from turnlog.storage import schema as tables
from turnlog.storage.migrations import migration_script

# A role may read and add to every table, and has the other rights unless a table is named here.
_NEVER_UPDATED = {
    tables.events,
    tables.snapshots,
    tables.pages,
    tables.leaves,
    tables.nodes,
    tables.checkpoint,
}
_NEVER_DELETED = {tables.store, tables.sessions, tables.events, tables.leaves}


def schema_sql(
    dialect: Literal["postgresql", "sqlite"] = "postgresql",
    *,
    schema: str | None = None,
    role: str | None = None,
    upgrade: bool = False,
) -> str:
    """Returns the SQL that makes a store's tables, in `schema`, and lets `role` use them.

    It is for a DBA, and needs no key. With `upgrade`, the SQL takes an existing store from any
    older format to the current one.

    The role gets `USAGE` on the schema, `SELECT` and `INSERT` on every table, and `UPDATE` and
    `DELETE` only on the tables that need them. The first process to open the tables makes the
    keyring.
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
        statements = migration_script(compiler)
    if schema:
        own = [] if upgrade else [f"CREATE SCHEMA IF NOT EXISTS {_quoted(schema)}"]
        statements = [*own, f"SET LOCAL search_path = {_quoted(schema)}", *statements]
    if role:
        for rights, withheld in (
            ("SELECT, INSERT", set()),
            ("UPDATE", _NEVER_UPDATED),
            ("DELETE", _NEVER_DELETED),
        ):
            names = ", ".join(n for n, t in tables.metadata.tables.items() if t not in withheld)
            statements.append(f"GRANT {rights} ON {names} TO {_quoted(role)}")
    if schema and role:
        statements.append(f"GRANT USAGE ON SCHEMA {_quoted(schema)} TO {_quoted(role)}")
    return "".join(f"{statement};\n" for statement in ("BEGIN", *statements, "COMMIT"))


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
