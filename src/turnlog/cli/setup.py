"""Commands for keys, and for making and upgrading a store."""

import sys

import click

from turnlog import TurnlogError, Upgrade, generate_key, schema_sql
from turnlog.api import serving
from turnlog.api.serving import StoreAsFound, check_is_usable
from turnlog.cli import output
from turnlog.cli.context import FAILED, WRONG_KEY, Context, command
from turnlog.cli.output import counted, progress_bar
from turnlog.cli.transfer import export, import_
from turnlog.errors import WrongKeyError

_NEW_FILE = click.Path(dir_okay=False)
_WHY_AN_ANCHOR = (
    "The store needs an anchor, which is a place outside the database that every host can reach. "
    "It keeps a restore from undoing erasures and holds."
)


@command(store=False)
@click.option("--output", "-o", "path", type=_NEW_FILE, help="Write it to this new, private file.")
def keygen(context: Context, path: str | None) -> None:
    """Make a master key. Without it, nobody can read the store."""
    key = generate_key()
    if path is None or path == "-":
        return context.done({"key": key}, key)
    serving.write_key_file(path, key)
    context.done({"file": path}, f"Wrote {path}. Back it up, and name it in TURNLOG_KEY_FILE.")


@command()
def init(context: Context) -> None:
    """Make a store, or with --tenant a tenant, unless there is one.

    On PostgreSQL it asks for an anchor, unless the store has one or --anchor names it.
    """
    if context.tenant is not None and context.tenant not in (tenants := context.tenants()):
        tenants.create(context.tenant)
    store = context.store(create=True)
    check_is_usable(store)
    lacks_one = serving.lacks_an_anchor(store)
    if lacks_one and sys.stdin.isatty():
        output.note(_WHY_AN_ANCHOR)
        named = click.prompt("The anchor: a folder, an s3:// prefix, or `none`", err=True)
        store = context.store(anchor=named)
        lacks_one = serving.lacks_an_anchor(store)
    if lacks_one:
        output.note(
            f"{_WHY_AN_ANCHOR} Run this again with --anchor and a folder, an s3:// prefix or "
            "`none`. Until then `turnlog status` fails."
        )
    else:
        serving.check_anchor(store)
    key = store.verifier_key
    context.done({"verifier_key": key}, f"The store is ready. Its verifier key: {key}")


@command(store=False)
@click.option("--sqlite", is_flag=True, help="For SQLite. Default: PostgreSQL.")
@click.option("--schema", "name", help="Put the tables in this schema.")
@click.option("--role", help="Grant this role what Turnlog needs, and no more.")
@click.option("--upgrade", is_flag=True, help="Print what `upgrade` would run on an older store.")
def schema(
    context: Context, sqlite: bool, name: str | None, role: str | None, upgrade: bool
) -> None:
    """Print the SQL that makes a store's tables, for a DBA."""
    sql = schema_sql("sqlite" if sqlite else "postgresql", schema=name, role=role, upgrade=upgrade)
    output.as_json({"sql": sql}) if context.json else click.echo(sql, nl=False)


@command(records=True)
@click.option("--all-tenants", is_flag=True, help="Upgrade every tenant in the database or folder.")
def upgrade(context: Context, all_tenants: bool) -> None:
    """Migrate the store to the current format.

    First stop every process that runs an older Turnlog. None can write to the store afterwards.

    With --all-tenants, it goes on past a tenant that it cannot upgrade and names it. It then exits
    with 1, or with 4 if each failure was a wrong key.
    """
    if not all_tenants:
        result = context.store(opener=StoreAsFound).upgrade(**context.who)
        return context.done(result, _upgraded(result))
    tenants, failed = context.each_tenant(read_only=context.read_only), list[TurnlogError]()
    for name, opening in tenants:
        try:
            with opening() as store:
                if serving.stays_as_it_is(store):
                    output.note(f"{name}: it has moved or is a backup, so it needs no upgrade.")
                    continue
                result = store.upgrade(**context.who)
        except TurnlogError as error:
            failed.append(error)
            output.note(f"{name}: not upgraded. {error}")
        else:
            formats = {"old_format": result.old_format, "new_format": result.new_format}
            context.done({"tenant": name, **formats}, f"{name}: {_upgraded(result)}")
    if failed:
        output.note(f"{len(failed)} of {counted(len(tenants), 'tenant')} could not be upgraded.")
        is_the_key = all(isinstance(error, WrongKeyError) for error in failed)
        click.get_current_context().exit(WRONG_KEY if is_the_key else FAILED)


def _upgraded(result: Upgrade) -> str:
    if result.old_format == result.new_format:
        return f"The store is already in format {result.new_format}."
    return f"Upgraded the store from format {result.old_format} to format {result.new_format}."


@command("rotate-key", records=True)
def rotate_key(context: Context) -> None:
    """Move the store to a new master key.

    Give the new key and then the old: TURNLOG_KEY=new,old, or --key-file twice. Every process
    needs both until this is done. If it is cut off, run it again.
    """
    store = context.store()
    with progress_bar("Sessions") as progress:
        result = store.rotate_key(progress=progress, **context.who)
    sessions = counted(result.sessions, "session")
    if result.resumed:
        output.note(
            "This finished an earlier rotation, which covers no erasure made since it began."
        )
    context.done(result, f"Rewrapped {sessions}. The first key alone now opens the store.")


COMMANDS = [keygen, init, schema, upgrade, import_, export, rotate_key]
