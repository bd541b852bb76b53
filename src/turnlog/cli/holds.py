"""Commands that keep conversations from being destroyed."""

from datetime import timedelta

import click

from turnlog import Store
from turnlog.api import serving
from turnlog.cli import output
from turnlog.cli.context import Context, command, past_damage
from turnlog.cli.output import block, local, progress_bar, say, styled
from turnlog.cli.values import Age
from turnlog.format.kinds import describe

_NAME = click.option("--name", default="default", show_default=True, help="The hold's name.")


@command(records=True)
@click.argument("id", required=False)
@click.option("--subject", help="Hold all of this subject's sessions, later ones too.")
@click.option("--forks", is_flag=True, help="With ID: hold its forks too, and later ones.")
@_NAME
def hold(context: Context, id: str | None, subject: str | None, forks: bool, name: str) -> None:
    """Place a legal hold on a session, or on a subject."""
    if forks and id is None:
        raise click.UsageError("--forks goes with an ID.")
    store = _store_for(context, id, subject)
    if subject is None:
        checkpoint = store.hold(str(id), name, forks=forks, **context.who)
    else:
        checkpoint = store.hold_subject(subject, name, **context.who)
    _report(context, store, id, subject, checkpoint)


@command(records=True)
@click.argument("id", required=False)
@click.option("--subject", help="Lift a hold on this subject.")
@_NAME
def release(context: Context, id: str | None, subject: str | None, name: str) -> None:
    """Lift a legal hold."""
    store = _store_for(context, id, subject)
    own = serving.own_holds(store, id, subject)
    if not serving.going_by(store, name, own):
        raise ValueError(
            f"{id or subject} has no hold {name!r} of its own. It has: {', '.join(own) or 'none'}. "
            "A hold on its subject or on the session that it was forked from is lifted there. "
            "`turnlog holds` lists them."
        )
    if subject is None:
        checkpoint = store.release(str(id), name, **context.who)
    else:
        checkpoint = store.release_subject(subject, name, **context.who)
    _report(context, store, id, subject, checkpoint)


@command()
def holds(context: Context) -> None:
    """List the legal holds that are in force.

    It goes on past a damaged session, names it, and exits with 3.
    """
    store, found = context.store(), False
    with (
        past_damage("Holds") as on_problem,
        progress_bar("Sessions", beside_output=True) as progress,
    ):
        for each in store.holds(progress=progress, on_problem=on_problem):
            found = True
            if context.json:
                output.as_json(each)
                continue
            on = (
                f"session {output.session_name(each.session_id, str(each.uid))}"
                if each.subject is None
                else f"subject {each.subject}"
            )
            say(
                styled(each.name, bold=True),
                styled(f"on {on}{' and its forks' * each.forks}", fg="magenta"),
                styled(f"since {local(each.time)}"),
                styled(f"by {each.actor}", fg="cyan") if each.actor else "",
            )
            if each.reason:
                say(block(each.reason, "    "))
    if not found:
        output.note("No holds.")


@command(records=True)
@click.argument("minimum", type=Age(), required=False)
@click.option(
    "--allow",
    multiple=True,
    type=click.Choice(serving.CALLS_THAT_DESTROY),
    metavar="CALL",
    help="Let this call pass it, with a reason. Repeat it. "
    f"One of {', '.join(serving.CALLS_THAT_DESTROY)}.",
)
@click.option("--force", is_flag=True, help="Allow lowering it, or letting more calls pass.")
def retention(
    context: Context, minimum: timedelta | None, allow: tuple[str, ...], force: bool
) -> None:
    """See or set the age, such as 184d, below which nothing is destroyed."""
    if allow and minimum is None:
        raise click.UsageError("--allow goes with a MINIMUM.")
    store = context.store()
    if minimum is not None:
        store.set_retention(minimum, allow=allow, force=force, **context.who)
    current, allowed = store.retention(), store.retention_allows()
    details = {"seconds": current.total_seconds() if current else 0, "allow": allowed}
    context.done(details, describe("retention", details).sentence)


def _store_for(context: Context, id: str | None, subject: str | None) -> Store:
    if (id is None) == (subject is None):
        raise click.UsageError("Give an ID or --subject.")
    store = context.store(about=subject)
    if id is not None:
        context.session(id, store)
    return store


def _report(
    context: Context, store: Store, id: str | None, subject: str | None, checkpoint: str
) -> None:
    if id is not None and (info := store.session(id).sync.info()):
        names = info.holds
    else:
        names = serving.own_holds(store, None, subject)
    message = f"Holds on {id or subject}: {', '.join(names) or 'none'}."
    context.done({"holds": names, "checkpoint": checkpoint}, message)


COMMANDS = [hold, release, holds, retention]
