"""Commands that seal and verify, and those for after damage."""

import sys
from base64 import b64encode
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO, Any

import click

from turnlog import (
    BundleReport,
    Problem,
    Report,
    TamperError,
    verify_bundle,
    verify_log,
    verify_statement,
)
from turnlog.api import serving
from turnlog.cli import output
from turnlog.cli.context import TAMPERED, Context, command
from turnlog.cli.output import counted, progress_bar, say, styled
from turnlog.cli.values import TextFile, TextOrFile

WITNESSES = click.option(
    "--witness",
    "witnesses",
    type=(TextOrFile(), str),
    metavar="KEY|FILE URL",
    multiple=True,
    help="Have this witness cosign the checkpoint; repeat it for each.",
)
TSA_URL = click.option(
    "--tsa-url", metavar="URL", help="Have this RFC 3161 authority timestamp it."
)
CHECKPOINT_OUTPUT = click.option(
    "--output",
    "-o",
    "path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the checkpoint to this file, replacing an earlier checkpoint.",
)


@command()
@click.option("--checkpoint", type=TextFile(), help="Sign nothing that contradicts this one.")
@CHECKPOINT_OUTPUT
@WITNESSES
@TSA_URL
@click.option(
    "--wait",
    type=click.FloatRange(0, 86_400, min_open=True),
    default=serving.WITNESS_WAIT_SECONDS,
    metavar="SECONDS",
    help=f"How long to wait for their answers. Default: {serving.WITNESS_WAIT_SECONDS}.",
)
def seal(
    context: Context,
    checkpoint: str | None,
    path: Path | None,
    witnesses: tuple[tuple[str, str], ...],
    tsa_url: str | None,
    wait: float,
) -> None:
    """Sign a checkpoint of all events, to keep outside the database.

    It exits with 0 if a witness or the authority does not answer. If a witness has seen another
    history, it exits with 3 and leaves --output as it was.
    """
    problems: list[Problem] = []
    with checkpoint_file(path) as file:
        store = context.store(checkpoint=checkpoint, witnesses=dict(witnesses), tsa_url=tsa_url)
        with progress_bar("Events") as progress:
            signed = store.seal(progress=progress, on_problem=problems.append)
        outcome: dict[str, object] = {}
        if witnesses or tsa_url:
            witnessed = store.witness(wait=wait)
            for absence in witnessed.absent:
                output.note(absence, fg="yellow")
            if witnessed.alarms:  # The checkpoint in the file may be of that other history.
                raise TamperError(" ".join(witnessed.alarms))
            signed = witnessed.checkpoint
            tokens = [b64encode(token).decode() for token in witnessed.timestamps]
            outcome = {"timestamps": tokens, "absent": witnessed.absent}
        hand_over(context, signed, file, **outcome)
    for problem in problems:
        output.note(f"Sealed only up to the damage in {problem}", fg="red")
    if problems:
        raise click.exceptions.Exit(TAMPERED)


@command()
@click.argument("id", required=False)
@click.option("--checkpoint", type=TextFile(), help="A checkpoint from `seal`.")
@click.option(
    "--verifier-key",
    type=TextOrFile(),
    help="The output of `verifier-key`, in place of the master key.",
)
@click.option(
    "--bundle",
    type=click.File("rb"),
    help="Check this evidence, as JSON Lines or a page; it needs no database.",
)
@click.option(
    "--require-complete/--no-require-complete",
    default=None,
    help="With --bundle: whether it has to prove that no later event was left out. Default: only "
    "evidence of format 3 has to.",
)
@click.option(
    "--statement", type=TextFile(), help="Check what `destroy` printed; it needs no database."
)
@click.option(
    "--jobs",
    type=click.IntRange(min=1),
    default=1,
    metavar="N",
    help="Check a whole store on up to N cores.",
)
@click.option(
    "--witness",
    "witnesses",
    type=TextOrFile(),
    multiple=True,
    help="The key of a witness that you trust; repeat it for each.",
)
@click.option(
    "--quorum",
    type=click.IntRange(min=1),
    metavar="N",
    help="How many of those witnesses must have cosigned. Default: all.",
)
@click.option(
    "--tsa-certificate",
    type=TextFile(),
    help="Require a timestamp under this root certificate, in PEM.",
)
def verify(
    context: Context,
    id: str | None,
    checkpoint: str | None,
    verifier_key: str | None,
    bundle: IO[bytes] | None,
    require_complete: bool | None,
    statement: str | None,
    jobs: int,
    **trust: Any,
) -> None:
    """Check the store, one session, or an evidence bundle.

    A standby, a backup from `copy --backup` and a copy of a file with the default anchor pass
    although they are older than the anchor. Any other older copy fails as behind.
    """
    if require_complete is not None and not bundle:
        raise click.UsageError(
            f"--{'no-' * (not require_complete)}require-complete goes with --bundle."
        )
    if statement is not None:
        if verifier_key is None or bundle or checkpoint or id is not None or any(trust.values()):
            raise click.UsageError("--statement goes with --verifier-key alone.")
        said = verify_statement(statement, verifier_key)
        return context.done(said, f"OK: the store of {said.tenant} signed this statement.")
    report: Report
    with progress_bar("Events") as progress:
        if bundle:
            if verifier_key is None or id is not None:
                raise click.UsageError("--bundle needs --verifier-key, and no ID.")
            report = verify_bundle(
                bundle,
                verifier_key,
                checkpoint=checkpoint,
                require_complete=require_complete,
                **trust,
            )
        elif verifier_key is not None:
            if checkpoint is None or id is not None:
                raise click.UsageError("--verifier-key needs --bundle, or --checkpoint and no ID.")
            proof = {"checkpoint": checkpoint, "verifier_key": verifier_key, **trust}
            report = verify_log(
                context.database, tenant=context.tenant, progress=progress, jobs=jobs, **proof
            )
        else:
            store = context.store(read_only=True)
            report = store.verify(id, checkpoint=checkpoint, progress=progress, jobs=jobs, **trust)
            if id is not None and report:
                context.session(id, store)  # A mistyped id must not pass.
    with output.if_anyone_reads(sys.stdout):
        output.as_json(report) if context.json else _print_report(report, checkpoint is not None)
    if not report:
        raise click.exceptions.Exit(TAMPERED)


@command("verifier-key")
def verifier_key(context: Context) -> None:
    """Print the public key that checks checkpoints and evidence."""
    key = context.store().verifier_key
    context.done({"verifier_key": key}, key)


@command("verifier-page", store=False)
@click.argument("file", type=click.Path(dir_okay=False))
def verifier_page(context: Context, file: str) -> None:
    """Write the web page that checks evidence offline, as one file."""
    serving.write_verifier_page(file)
    context.done({"file": file}, f"Wrote {file}. Open it in a browser.")


@command()
@click.argument("id", required=False)
def rebuild(context: Context, id: str | None) -> None:
    """Make heads, snapshots and indexes again from the log."""
    store = context.store()
    with progress_bar("Sessions") as progress:
        result = store.rebuild(id, progress=progress)
    if id is not None and not result.sessions:
        raise ValueError(f"There is no session {id!r}. Leave ID out to rebuild them all.")
    sessions, events = counted(result.sessions, "session"), counted(result.events, "event")
    context.done(result, f"Rebuilt {sessions} from {events}.")


@command(records=True)
@click.argument("uid")
def quarantine(context: Context, uid: str) -> None:
    """Put a session's damage on record, freeze it and free its id."""
    context.store().quarantine(uid, **context.who)
    context.done({"uid": uid}, f"Quarantined {uid}.")


def checkpoint_file(path: Path | None) -> AbstractContextManager[IO[bytes] | None]:
    return nullcontext() if path is None else serving.open_checkpoint_file(path)


def hand_over(context: Context, checkpoint: str, file: IO[bytes] | None, **more: object) -> None:
    if file:
        file.write(checkpoint.encode())
        output.note(f"Sealed {counted(int(checkpoint.split()[1]), 'event')} in all.")
    if context.json:
        output.as_json({"checkpoint": checkpoint, **more})
    elif not file:
        click.echo(checkpoint.encode(), nl=False)  # UTF-8 whatever the locale, as it is signed


def _print_report(report: Report, had_checkpoint: bool) -> None:
    is_undecided = isinstance(report, BundleReport) and report.inconclusive
    for problem in () if is_undecided else report.problems:
        name = f"({problem.session_id})" if problem.session_id else ""
        say(styled("PROBLEM", fg="red"), styled(problem), styled(name))
    for uid in report.quarantined:
        say(styled(f"Quarantined: session {uid}"))
    for limit in report.unchecked:
        say(styled(f"Note: {limit}", dim=not isinstance(report, BundleReport)))
    if report.existed_by:
        signed = [each for each in report.attestations if each.time <= report.existed_by]
        events = counted(min(each.size for each in signed), "event")
        time = f"{report.existed_by:%Y-%m-%d %H:%M:%S} UTC"
        say(styled(f"The store's first {events} existed by {time}, according to:"))
        for each in signed:
            say(styled(f"  {each.by} ({each.kind})"))
    covered = f"{counted(report.events, 'event')} in {counted(report.sessions, 'session')}"
    if isinstance(report, BundleReport):
        covered = f"{output.covered(report.covers)}, {_extent(report)}"
        if report.signed_page:
            say(styled("The page's readable words are those that the store signed."))
    if is_undecided:
        say(styled(f"Proved: only that the store signed {covered}."))
        say(styled("Not proved: that the store has not rewritten its history."))
        say(styled(report.problems[0].what))
        verdict = "UNDECIDED: this file cannot be compared with your checkpoint."
        say(styled(verdict, fg="yellow", bold=True))
    elif report and isinstance(report, BundleReport) and not had_checkpoint:
        say(styled(f"OK: {covered}. It was not compared with a checkpoint.", bold=True))
    elif report:
        say(styled(f"OK: {covered}.", fg="green", bold=True))
    else:
        say(styled(f"FAILED: {counted(len(report.problems), 'problem')}.", fg="red", bold=True))


def _extent(report: BundleReport) -> str:
    if not report.exported_at:
        return "completeness unchecked"
    export = f"export at {report.exported_at:%Y-%m-%d %H:%M:%S} UTC"
    if report.recorded:
        return f"complete as of its {export}"
    origin, size = report.checkpoint.split("\n")[:2]
    return f"complete as of checkpoint {size} of {origin}, not of its {export}"


COMMANDS = [seal, verify, verifier_key, verifier_page, rebuild, quarantine]
