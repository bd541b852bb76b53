"""Commands that move a store, and those for tenants."""

import click

from turnlog import Destroyed
from turnlog.api import serving
from turnlog.cli import output
from turnlog.cli.context import Context, command
from turnlog.cli.output import counted, progress_bar, say, styled
from turnlog.cli.values import TextFile
from turnlog.format.versions import STORE_FORMAT


@command(records=True)
@click.argument("destination")
@click.option("--backup", is_flag=True, help="Leave the source live, and the copy read-only.")
@click.option(
    "--new-keys", is_flag=True, help="Make a successor under new keys. Stop all writers first."
)
@click.option(
    "--to-key-file",
    metavar="FILE",
    help="A file with the copy's master key. Default: the source's.",
)
@click.option("--to-tenant", metavar="NAME", help="Make the copy this tenant of DESTINATION.")
@click.option("--checkpoint", type=TextFile(), help="A checkpoint that the store must extend.")
def copy(
    context: Context,
    destination: str,
    backup: bool,
    new_keys: bool,
    to_key_file: str | None,
    to_tenant: str | None,
    checkpoint: str | None,
) -> None:
    """Move the store to another database, with everything, or back it up.

    DESTINATION is a path or a URL that holds no store yet. Writers can go on until the last moment.
    After that the source can only be read. If it is cut off, run it again.
    """
    if destination.endswith("/") and "://" not in destination and to_tenant is None:
        raise click.UsageError("DESTINATION is a folder. Name a file, or give --to-tenant.")
    key = None if to_key_file is None else serving.read_keys(to_key_file)
    context.writes = not backup
    store = context.store(checkpoint=checkpoint)
    with progress_bar("Copying and verifying") as progress:
        result = store.copy_to(
            destination,
            tenant=to_tenant,
            key=key,
            backup=backup,
            new_keys=new_keys,
            checkpoint=checkpoint,
            progress=progress,
            **context.who,
        )
    what = f"{counted(result.sessions, 'session')} and {counted(result.events, 'event')}"
    lines = [f"Copied and verified {what}."]
    if new_keys:
        lines += [f"Left behind {uid}: quarantined." for uid in result.quarantined]
        lines.append(f"The new verifier key: {result.verifier_key}")
        if result.unvouched:
            lines.append(
                f"Unvouched: no checkpoint of yours covers {counted(result.unvouched, 'event')} in "
                f"{counted(len(result.unvouched_sessions), 'log')}, which --json lists. "
                "Whoever had the old keys could have forged them."
            )
    if store.format < STORE_FORMAT:
        lines.append(f"The copy is in format {STORE_FORMAT}, so older versions cannot open it.")
    if backup:
        lines.append("The copy can only be read until you run `turnlog record-restore` on it.")
    else:
        lines.append("Use the destination from now on. The source is a backup.")
    lines.append("Later erasures and redactions do not reach a backup, so delete it in time.")
    context.done(result, *lines)


@command()
def tenants(context: Context) -> None:
    """List the tenants in a database or a folder. `init --tenant NAME` makes one."""
    names = context.tenants().list()
    for name in names:
        output.as_json({"name": name}) if context.json else say(styled(name))
    if not names:
        output.note("No tenants. If you expected some, check --db.")


@command(destroys=True)
def destroy(context: Context) -> None:
    """Destroy the tenant that --tenant names, and print a signed statement of that."""
    if (name := context.tenant) is None:
        raise click.UsageError("Name the tenant with --tenant.")

    def describe(result: Destroyed) -> tuple[bool, list[str]]:
        what = f"{name}: {counted(result.sessions, 'session')}, {counted(result.events, 'event')}"
        if result.statement is None:
            return True, [f"Would destroy {what}."]
        output.note(
            f"Destroyed {what}. Keep this statement. Its verifier key: {result.verifier_key}"
        )
        return True, result.statement.splitlines()

    place = context.tenants()
    context.destroy(lambda dry_run: place.destroy(name, dry_run=dry_run, **context.who), describe)


COMMANDS = [copy, tenants, destroy]
