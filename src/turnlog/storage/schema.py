"""The tables. docs/format.md says what each column holds."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    Dialect,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    literal_column,
)
from sqlalchemy.schema import CreateIndex, CreateTable

from turnlog.format.kinds import COMMON_KINDS

metadata = MetaData()

# Options are in `info`, as one such as `postgresql_where=` loads its dialect for everyone.
_CLUSTERED = {"sqlite": " WITHOUT ROWID"}
_NUMBER = BigInteger().with_variant(Integer(), "sqlite")


def _bytes(name: str, *, key: bool = False, nullable: bool = False) -> Column[bytes]:
    return Column(name, LargeBinary, primary_key=key, nullable=nullable)


def _number(name: str, *, key: bool = False, nullable: bool = False) -> Column[int]:
    return Column(name, _NUMBER, primary_key=key, nullable=nullable, autoincrement=False)


def _partial_index(name: str, where: Any, *columns: Any, unique: bool = False) -> Index:
    return Index(name, *columns, unique=unique, info={"where": where})


store = Table(
    "turnlog_store",
    metadata,
    _number("format", key=True),
    _bytes("store_id"),
    _bytes("keyring"),
    _bytes("next_keyring", nullable=True),
)

sessions = Table(
    "turnlog_sessions",
    metadata,
    _bytes("uid", key=True),
    _bytes("name", nullable=True),
    _bytes("subject", nullable=True),
    _bytes("origin", nullable=True),
    _bytes("data_key", nullable=True),
)
Index("turnlog_sessions_name", sessions.c.name, unique=True)
for _hint in (sessions.c.subject, sessions.c.origin):
    _partial_index(f"turnlog_sessions_{_hint.name}", _hint.is_not(None), _hint, sessions.c.uid)

events = Table(
    "turnlog_events",
    metadata,
    _bytes("uid", key=True),
    _number("version", key=True),
    Column("kind", Text, nullable=False),
    _bytes("operation", nullable=True),
    _bytes("mac"),
    _bytes("header"),
)
_partial_index(
    "turnlog_events_operation",
    events.c.operation.is_not(None),
    events.c.uid,
    events.c.operation,
    unique=True,
)
is_uncommon = events.c.kind.not_in([literal_column(f"'{kind}'") for kind in COMMON_KINDS])
_partial_index("turnlog_events_kind", is_uncommon, events.c.uid, events.c.kind, events.c.version)

contents = Table(
    "turnlog_contents",
    metadata,
    _bytes("uid", key=True),
    _number("id", key=True),
    _number("version"),
    _bytes("ciphertext", nullable=True),
)

heads = Table(
    "turnlog_heads",
    metadata,
    _bytes("uid", key=True),
    Column("last_version", _NUMBER, key="version", nullable=False),
    _number("sealed"),
    _number("time", nullable=True),
    _bytes("state"),
    info=_CLUSTERED,
)
is_unsealed = heads.c.sealed < heads.c.version
Index("turnlog_heads_time", heads.c.time, heads.c.uid)
_partial_index("turnlog_heads_unsealed", is_unsealed, heads.c.uid)

snapshots = Table(
    "turnlog_snapshots",
    metadata,
    _bytes("uid", key=True),
    _number("version", key=True),
    _number("time"),
    _bytes("state"),
)
Index("turnlog_snapshots_time", snapshots.c.uid, snapshots.c.time, snapshots.c.version)

pages = Table(
    "turnlog_pages",
    metadata,
    _bytes("uid", key=True),
    _number("number", key=True),
    _bytes("parts"),
)

leaves = Table(
    "turnlog_leaves",
    metadata,
    _number("position", key=True),
    _bytes("uid"),
    _number("version"),
    _bytes("hash"),
)
Index("turnlog_leaves_event", leaves.c.uid, leaves.c.version, unique=True)

nodes = Table(
    "turnlog_nodes",
    metadata,
    _number("position", key=True),
    _number("level", key=True),
    _bytes("hash"),
    info=_CLUSTERED,
)

checkpoint = Table(
    "turnlog_checkpoint",
    metadata,
    _number("size", key=True),
    Column("note", Text, nullable=False),
)

audit = Table(
    "turnlog_audit",
    metadata,
    _number("position", key=True),
    _number("time"),
    _bytes("uid"),
    _number("version"),
    Column("kind", Text, nullable=False),
    _bytes("about"),
    _bytes("actor", nullable=True),
)
AUDIT_ORDER = audit.c.time, audit.c.uid, audit.c.version
Index("turnlog_audit_kind", audit.c.kind, *AUDIT_ORDER)
Index("turnlog_audit_about", audit.c.about, *AUDIT_ORDER)
_partial_index(
    "turnlog_audit_actor", audit.c.actor.is_not(None), audit.c.actor, audit.c.kind, *AUDIT_ORDER
)

search = Table(
    "turnlog_search",
    metadata,
    _number("position"),
    _bytes("uid", key=True),
    _bytes("trigrams", nullable=True),
)
Index("turnlog_search_position", search.c.position)

runs = Table(
    "turnlog_runs",
    metadata,
    _number("position"),
    _bytes("uid", key=True),
    _number("run", key=True),
    _number("time", nullable=True),
    _bytes("summary", nullable=True),
)
RUN_ORDER = runs.c.time, runs.c.uid, runs.c.run
Index("turnlog_runs_position", runs.c.position)
Index("turnlog_runs_time", *RUN_ORDER)

fence = Table("turnlog_fence", metadata, Column("state", Text, primary_key=True), _bytes("token"))

attestations = Table(
    "turnlog_attestations",
    metadata,
    _number("size", key=True),
    _bytes("attester", key=True),
    _bytes("note"),
    _bytes("token", nullable=True),
    _bytes("mac"),
)

state = Table("turnlog_state", metadata, Column("name", Text, primary_key=True), _bytes("value"))

_APPEND_ONLY = [events, leaves]
DESTROYABLE = [
    store.c.keyring,
    store.c.next_keyring,
    sessions.c.data_key,
    sessions.c.subject,
    contents.c.ciphertext,
    audit.c.actor,
    search.c.trigrams,
    runs.c.summary,
]
_REFUSAL = "Turnlog''s log is append-only"
REFUSING_FUNCTION = (
    "CREATE OR REPLACE FUNCTION turnlog_refuse() RETURNS trigger LANGUAGE plpgsql "
    f"AS $$ BEGIN RAISE EXCEPTION '{_REFUSAL}'; END $$"
)


def creation_statements(dialect: Dialect) -> list[str]:
    guards = _sqlite_guards() if dialect.name == "sqlite" else _postgres_guards()
    return table_statements(dialect, list(metadata.tables.values())) + guards


def table_statements(
    dialect: Dialect, tables: Sequence[Table], *, unless_there: bool = False
) -> list[str]:
    """Returns the statements that make these tables and their indexes."""
    statements = []
    for table in tables:
        create = str(
            CreateTable(table, if_not_exists=unless_there).compile(dialect=dialect)
        ).strip()
        statements.append(create + table.info.get(dialect.name, ""))
        for index in sorted(table.indexes, key=lambda index: str(index.name)):
            create_index = CreateIndex(index, if_not_exists=unless_there)
            statements.append(str(create_index.compile(dialect=dialect)))
            if "where" in index.info:
                where = index.info["where"].compile(compile_kwargs={"include_table": False})
                statements[-1] += f" WHERE {where}"
    # The planner's statistics would keep samples of these after they are destroyed.
    secret = [c for c in DESTROYABLE if c.table in tables and dialect.name == "postgresql"]
    return statements + [
        f"ALTER TABLE {c.table.name} ALTER {c.name} SET STATISTICS 0" for c in secret
    ]


def _sqlite_guards() -> list[str]:
    return [
        f"CREATE TRIGGER {table.name}_no_{verb.lower()} BEFORE {verb} ON {table.name} "
        f"BEGIN SELECT RAISE(ABORT, '{_REFUSAL}'); END"
        for table in _APPEND_ONLY
        for verb in ("UPDATE", "DELETE")
    ]


def _postgres_guards() -> list[str]:
    return [
        REFUSING_FUNCTION,
        *(
            f"CREATE TRIGGER {table.name}_append_only BEFORE UPDATE OR DELETE OR TRUNCATE "
            f"ON {table.name} FOR EACH STATEMENT EXECUTE FUNCTION turnlog_refuse()"
            for table in _APPEND_ONLY
        ),
    ]
