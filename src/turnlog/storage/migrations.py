"""The statements that take a store to the current format. They only add, and touch no event."""

from sqlalchemy import Dialect

from turnlog.storage import schema

# A process of version 0.1 never looks at the format again once it has opened a store. So triggers
# refuse these changes, one of which is in all that it writes, unless the writer says that it knows
# format 2: by a setting on PostgreSQL, and on SQLite by a row that lasts only for its transaction.
SETTING, WRITERS = "turnlog.format", "turnlog_writer"

_FENCED = [
    (schema.store, "UPDATE"),
    (schema.sessions, "UPDATE"),
    (schema.heads, "INSERT"),
    (schema.heads, "UPDATE"),
    (schema.heads, "DELETE"),
    (schema.nodes, "DELETE"),
    (schema.checkpoint, "INSERT"),
]
_REFUSAL = "this store was upgraded to format 2, so this process needs a newer Turnlog"
# Each role gets the rights on the new tables that it has on the heads.
_GRANTS = (
    "DO $$ DECLARE held record; BEGIN FOR held IN SELECT rights.* FROM pg_class, "
    f"aclexplode(relacl) AS rights WHERE oid = '{schema.heads.name}'::regclass LOOP "
    f"EXECUTE 'GRANT ' || held.privilege_type || ' ON "
    f"{', '.join(table.name for table in schema.NEW_IN_FORMAT_2)} TO ' || "
    "CASE held.grantee WHEN 0 THEN 'PUBLIC' ELSE held.grantee::regrole::text END; END LOOP; END $$"
)


def upgrade_statements(dialect: Dialect) -> list[str]:
    """From format 1, to be run in one transaction. Running them again changes nothing."""
    triggers = [
        (f"{table.name}_format_2_{verb.lower()}", table.name, verb) for table, verb in _FENCED
    ]
    number = f"UPDATE {schema.store.name} SET format = 2 WHERE format = 1"
    tables = schema.table_statements(dialect, schema.NEW_IN_FORMAT_2, again=True)
    if dialect.name == "sqlite":
        return [
            number,
            *tables,
            f"CREATE TABLE IF NOT EXISTS {WRITERS} (format INTEGER NOT NULL)",
            *(
                f"CREATE TRIGGER IF NOT EXISTS {name} BEFORE {verb} ON {table} "
                f"WHEN NOT EXISTS (SELECT 1 FROM {WRITERS}) "
                f"BEGIN SELECT RAISE(ABORT, '{_REFUSAL}'); END"
                for name, table, verb in triggers
            ),
        ]
    return [
        # Every write reads this table first, so none is under way with format 1's lock numbers.
        f"LOCK TABLE {schema.store.name}",
        "SET LOCAL client_min_messages = warning",
        *(f"DROP TRIGGER IF EXISTS {name} ON {table}" for name, table, _ in triggers),
        number,
        *tables,
        _GRANTS,
        schema.REFUSING_FUNCTION,
        *(
            f"CREATE TRIGGER {name} BEFORE {verb} ON {table} FOR EACH STATEMENT "
            f"WHEN (current_setting('{SETTING}', true) IS DISTINCT FROM '2') "
            f"EXECUTE FUNCTION turnlog_refuse('{_REFUSAL}')"
            for name, table, verb in triggers
        ),
    ]
