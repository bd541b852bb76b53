"""The migrations, in order. They need no key, read no session, and rewrite no event.

To add a table, declare it in `schema.py` and name it in `_new_tables` of the newest migration. Once
a format is released, start a new migration and raise `STORE_FORMAT`. A test holds a migrated schema
to a fresh one.
"""

from collections.abc import Callable

from sqlalchemy import Dialect, Table

from turnlog.errors import damaged
from turnlog.format.versions import STORE_FORMAT
from turnlog.storage import schema
from turnlog.storage.store_state import stored_format
from turnlog.storage.transaction import Transaction

_STORE, _HEADS = schema.store.name, schema.heads.name
# Every write of release 2 reads this table first, so none is under way once this lock is held, and
# each later one finds the new format.
_SHUT_WRITERS_OUT = [f"LOCK TABLE {_STORE}", "SET LOCAL client_min_messages = warning"]


def _to_format_2(dialect: Dialect) -> list[str]:
    return _new_tables(dialect, schema.audit, schema.fence, schema.attestations)


def _to_format_3(dialect: Dialect) -> list[str]:
    # Release 2 put these triggers and this table into each store that it upgraded.
    guarded = {
        _STORE: ["update"],
        schema.sessions.name: ["update"],
        _HEADS: ["insert", "update", "delete"],
        schema.nodes.name: ["delete"],
        schema.checkpoint.name: ["insert"],
    }
    is_sqlite = dialect.name == "sqlite"
    return [
        *(
            f"DROP TRIGGER IF EXISTS {table}_format_2_{verb}{'' if is_sqlite else f' ON {table}'}"
            for table, verbs in guarded.items()
            for verb in verbs
        ),
        "DROP TABLE IF EXISTS turnlog_writer" if is_sqlite else schema.REFUSING_FUNCTION,
        # Release 1 never reads the format again. All its events and seals need the old name.
        f"ALTER TABLE {_HEADS} RENAME COLUMN version TO last_version",
        *_new_tables(dialect, schema.state, schema.search, schema.runs),
    ]


# By the format that each leads to.
MIGRATIONS: dict[int, Callable[[Dialect], list[str]]] = {2: _to_format_2, 3: _to_format_3}


def migrate(transaction: Transaction) -> int:
    """Takes the tables to the current format, and returns the format that they had."""
    dialect, old = transaction.dialect, stored_format(transaction) or STORE_FORMAT
    if old < STORE_FORMAT and dialect.name == "postgresql":
        transaction.change_schema(_SHUT_WRITERS_OUT)
        old = stored_format(transaction) or STORE_FORMAT  # A DBA may have come first.
    for number in MIGRATIONS:
        if number > old:
            transaction.change_schema(_statements(number, dialect))
    return old


def check_number(transaction: Transaction, stored: int | None) -> None:
    """Raises TamperError if the number of the format was set back, which no migration can mend."""
    if stored and stored < 3 and transaction.has_column(_HEADS, "last_version"):
        raise damaged("its tables are in a later format than it says that it is in")


def migration_script(dialect: Dialect) -> list[str]:
    """Returns the statements that a DBA runs in one transaction, on a store of any older format.

    On a store that is current they change nothing. SQLite has no conditions, so there one fails.
    """
    if dialect.name == "sqlite":
        return [each for number in MIGRATIONS for each in _statements(number, dialect)]
    return _SHUT_WRITERS_OUT + [
        f"DO $migration$ BEGIN IF (SELECT format FROM {_STORE}) < {number} THEN\n"
        + "".join(f"{each};\n" for each in _statements(number, dialect))
        + "END IF; END $migration$"
        for number in MIGRATIONS
    ]


def _statements(number: int, dialect: Dialect) -> list[str]:
    numbering = f"UPDATE {_STORE} SET format = {number} WHERE format < {number}"
    return [*MIGRATIONS[number](dialect), numbering]


def _new_tables(dialect: Dialect, *tables: Table) -> list[str]:
    """Returns the statements that make these tables, with the owner and the grants of the heads."""
    statements = schema.table_statements(dialect, tables, unless_there=True)
    if dialect.name == "sqlite":
        return statements
    of_heads = f"WHERE oid = '{_HEADS}'::regclass"
    return statements + [
        f"DO $$ DECLARE held record; BEGIN EXECUTE 'ALTER TABLE {table.name} OWNER TO ' || "
        f"(SELECT relowner::regrole::text FROM pg_class {of_heads}); "
        f"FOR held IN SELECT rights.* FROM pg_class, aclexplode(relacl) AS rights {of_heads} LOOP "
        f"EXECUTE 'GRANT ' || held.privilege_type || ' ON {table.name} TO ' || CASE held.grantee "
        "WHEN 0 THEN 'PUBLIC' ELSE held.grantee::regrole::text END; END LOOP; END $$"
        for table in tables
    ]
