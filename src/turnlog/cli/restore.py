"""The command for after a restore."""

from pathlib import Path

import click

from turnlog import Repeated
from turnlog.api import serving
from turnlog.cli import output
from turnlog.cli.context import Context, command
from turnlog.cli.output import counted
from turnlog.cli.prove import CHECKPOINT_OUTPUT, checkpoint_file, hand_over

_ACTS = {
    "erase": "the erasure of",
    "redact": "a redaction in",
    "hold": "a hold on",
    "release": "the release of a hold on",
    "hold_forks": "a hold on the forks of",
    "release_forks": "the release of a hold on the forks of",
    "hold_subject": "a hold on a subject",
    "release_subject": "the release of a hold on a subject",
    "resume": "the use of an approval in",
    "reopen": "the freeing of the id of",
    "policy": "a change of policy",
    "retention": "a change of the minimum retention",
}
_LOST = {"erase": "It had been erased.", "hold": "It was under a legal hold."}


@command("record-restore", records=True)
@CHECKPOINT_OUTPUT
@click.option("--dry-run", "previews", is_flag=True, help="Only show what would be repeated.")
@click.option(
    "--keep", metavar="UID", multiple=True, help="Spare this session its erasure or redaction."
)
@click.option("--detach", is_flag=True, help="Make this copy independent of the original's anchor.")
@click.option(
    "--force", is_flag=True, help="Go on if the anchor cannot be read, or was taken over."
)
def record_restore(
    context: Context,
    path: Path | None,
    previews: bool,
    keep: tuple[str, ...],
    detach: bool,
    force: bool,
) -> None:
    """Put a restore on record, and repeat the erasures and holds that it undid.

    The anchor says what the database lacks. This prints the first checkpoint of the new history.
    """
    context.writes = not previews
    with checkpoint_file(None if previews else path) as file:
        # A mistyped anchor must not become the store's before it has been checked.
        result = context.store(anchor=serving.only_consulted(context.anchor)).record_restore(
            keep=keep, detach=detach, force=force, dry_run=previews, **context.who
        )
        verbs = ("Would repeat", "Would spare") if previews else ("Repeated", "Spared")
        lines = [
            f"{verb} {_in_words(act)}."
            for verb, acts in zip(verbs, (result.repeated, result.spared), strict=True)
            for act in acts
        ]
        lines += [
            f"Session {act.uid} is newer than this database, so it is gone. {_LOST[act.kind]}"
            for act in result.lost
        ]
        lines = lines or ["The anchor has no act to repeat in this database."]
        lines += [
            f"The fork {name} still holds what it copied from one of them." for name in result.forks
        ]
        if previews:
            return context.done({"checkpoint": None, **vars(result)}, *lines)
        for line in lines + ["This store is now independent of the original."] * detach:
            output.note(line)
        hand_over(context, result, file, **vars(result))


def _in_words(act: Repeated) -> str:
    what = _ACTS[act.kind]
    if act.uid:
        what += f" session {act.uid}" + (f" ({act.session_id})" if act.session_id else "")
    elif act.kind == "redact":
        what += " the admin log"
    what += f", which empties {counted(len(act.items), 'item')}" if act.items else ""
    return what + ". Another database made it, which may have been only a copy" * act.foreign


COMMANDS = [record_restore]
