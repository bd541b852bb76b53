"""Commands for moving conversations in and out."""

import os
import sys
from typing import IO, Any

import click

from turnlog import BadRow, Evidence, Exported, Problem, Store
from turnlog.api import serving
from turnlog.cli import output, questions
from turnlog.cli.context import FAILED, TAMPERED, Context, command
from turnlog.cli.output import counted, progress_bar
from turnlog.cli.prove import TSA_URL, WITNESSES
from turnlog.cli.values import TextFile, given

_LEFT_OUT = (
    "This export leaves out earlier versions, times, actors, runs, holds and erased sessions. "
    "To move a store with all of them, use `turnlog copy DESTINATION`."
)


@command("import", records=True)
@click.argument("source")
@click.option("--session", help="The session for a file of items, or of one conversation.")
@click.option(
    "--convert",
    is_flag=True,
    help="Make Responses items of Chat Completions, Anthropic and LangChain messages.",
)
@click.option("--subject", help="Whose data all these sessions are.")
@click.option(
    "--subject-from",
    metavar="REGEX",
    help="Find each session's subject in its id: the first group, or else the whole match.",
)
@click.option("--table", help="The table of messages, if the source has several.")
@click.option(
    "--source-key-file",
    type=TextFile(),
    help="A file with the key of an EncryptedSession. Default: TURNLOG_SOURCE_KEY.",
)
@click.option(
    "--ttl",
    type=click.IntRange(min=0),
    default=600,
    show_default=True,
    help="That EncryptedSession's ttl, in seconds.",
)
@click.option("--include-expired", is_flag=True, help="Import its rows past the ttl too.")
@click.option(
    "--include-erased",
    is_flag=True,
    help="Bring back conversations that expired here, or were erased and reopened.",
)
def import_(
    context: Context, source: str, session: str | None, source_key_file: str | None, **options: Any
) -> None:
    """Import an Agents SDK database, a chat export or JSON.

    SOURCE is a SQLite file, a PostgreSQL URL, an export of ChatGPT, Claude or ShareGPT, a JSON or
    JSON Lines file, a zip or gzip archive of one, or - for standard input. It is never changed,
    and a second run adds only what is new. The store is made if need be.
    """
    # These are checked before a store is made, which would be in the way of `turnlog copy`.
    checked = {name: options[name] for name in ("table", "subject", "subject_from")}
    serving.check_import(None if source == "-" else source, context.database, **checked)
    key = (
        os.environ.get("TURNLOG_SOURCE_KEY") if source_key_file is None else source_key_file.strip()
    )

    def report(problem: BadRow) -> None:
        output.note(f"Not imported: {problem}.", fg="red")

    store = context.store(create=True)
    with progress_bar("Sessions") as progress:
        result = store.import_from(
            sys.stdin.buffer if source == "-" else source,
            session_id=session,
            source_key=key or None,
            progress=progress,
            on_problem=report,
            **options,
            **context.who,
        )
    for warning in result.warnings:
        output.note(f"Warning: {warning}.", fg="yellow")
    message = (
        f"Imported {counted(result.items, 'item')} into {counted(result.sessions, 'session')}. "
        f"{result.unchanged:,} had no new item, and {result.failed:,} failed."
    )
    if result.unchanged and (options.get("subject_from") or options.get("subject")):
        message += " Those that had no subject were given one."
    if result.expired:
        fate = (
            "included" if options["include_expired"] else "left out; see --ttl, --include-expired"
        )
        message += f" Past the ttl: {counted(result.expired, 'row')}, {fate}."
    context.done(result, message)
    if result.failed:
        raise click.exceptions.Exit(FAILED)


@command(reads=True)
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option(
    "--subject",
    help="Answer an access request: all about this subject, as a zip file. With evidence or html: "
    "all this subject's sessions, erased ones too. With evals: only this subject's calls.",
)
@click.option("--uid", "uids", multiple=True, help="With evidence or html: a session by its uid.")
@click.option(
    "--checkpoint",
    type=TextFile(),
    help="With evidence or html: prove that it extends this checkpoint, which the auditor kept.",
)
@WITNESSES
@TSA_URL
@click.option(
    "--include-internal",
    is_flag=True,
    help="With --subject: also instructions, tool definitions, holds, errors, and the names and "
    "reasons of other actors.",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["items", "audit", "csv", "evidence", "html", "evals"]),
    default="items",
    show_default=True,
    help="items: JSON Lines that `import` reads. audit, csv: the events, as JSON Lines or CSV. "
    "evidence: sessions' histories with their proof, for `verify --bundle`. html: a page to read "
    "or print, with that evidence embedded. evals: model calls with their annotations, as JSON "
    "Lines. Only evals takes the filters that follow.",
)
@questions.run_filters
@click.option(
    "--output",
    "-o",
    "path",
    type=click.Path(dir_okay=False),
    help="A new file. Default: standard output.",
)
def export(
    context: Context,
    ids: tuple[str, ...],
    subject: str | None,
    uids: tuple[str, ...],
    checkpoint: str | None,
    witnesses: tuple[tuple[str, str], ...],
    tsa_url: str | None,
    include_internal: bool,
    form: str,
    path: str | None,
    **filters: Any,
) -> None:
    """Export items, the audit trail, evidence, a test set, or a subject's data.

    Without ID, it covers every session. Only evidence takes several. What it writes is not
    encrypted. Items are only the current ones, with no history or holds: `turnlog copy` moves a
    whole store.

    With --subject, it leaves out a damaged session, names it, and exits with 3. If a witness has
    seen another history, the evidence is still written, and it exits with 3.
    """
    chosen = questions.checked_filters(filters)
    if form == "evals":
        if ids or uids or checkpoint is not None or witnesses or tsa_url or include_internal:
            raise click.UsageError("--format evals takes only the filters, and no ID.")
        return _export_evals(context, path, chosen | given(subject=subject))
    if chosen:
        raise click.UsageError("The filters on runs and annotations go with --format evals.")
    if form in ("evidence", "html"):
        if include_internal or not (ids or uids or subject is not None):
            raise click.UsageError(
                "Evidence needs an ID, --uid or --subject, and takes no --include-internal."
            )
        chosen = {"session_id": ids, "uid": uids, "subject": ... if subject is None else subject}
        store = context.store(witnesses=dict(witnesses), tsa_url=tsa_url)
        return _export_evidence(
            context, store, path, html=form == "html", checkpoint=checkpoint, **chosen
        )
    if len(ids) > 1 or uids or checkpoint is not None or witnesses or tsa_url:
        raise click.UsageError(
            "Several IDs, --uid, --checkpoint, --witness and --tsa-url go with --format evidence "
            "or html."
        )
    if subject is not None and (ids or form != "items" or path is None):
        raise click.UsageError("--subject needs --output, and takes no ID, audit or csv.")
    if include_internal and subject is None:
        raise click.UsageError("--include-internal goes with --subject.")
    store, file = context.store(about=subject), _file(path)
    of = context.session(ids[0], store).session_id if ids else ...
    problems: list[Problem] = []
    with progress_bar("Exporting") as progress:
        options: dict[str, Any] = {"progress": progress, **context.who}
        if subject is not None:
            result = store.export_subject(
                subject,
                file,
                include_internal=include_internal,
                on_problem=problems.append,
                **options,
            )
        elif form == "items":
            result = store.export_items(file, session_id=of, **options)
        else:
            result = store.export_events(file, session_id=of, csv=form == "csv", **options)
    records = counted(result.records, "item" if form == "items" else "event")
    _tell(context, file, result, f"Exported {records} of {counted(result.sessions, 'session')}.")
    if form == "items" and subject is None:
        output.note(_LEFT_OUT)
    for problem in problems:
        output.note(f"The archive is incomplete, because of damage in {problem}.", fg="red")
    if problems:
        raise click.exceptions.Exit(TAMPERED)


def _export_evals(context: Context, path: str | None, filters: dict[str, Any]) -> None:
    store, file = context.store(about=filters.get("subject")), _file(path)
    with progress_bar("Exporting") as progress:
        result = store.export_evals(file, progress=progress, **filters, **context.who)
    calls = counted(result.records, "call")
    _tell(context, file, result, f"Exported {calls} of {counted(result.sessions, 'session')}.")
    for session_id, item in result.unmatched:
        output.note(f"Left out item {item} of {session_id}: no recorded call made it.", fg="yellow")


def _export_evidence(context: Context, store: Store, path: str | None, **options: Any) -> None:
    file = _file(path)
    with progress_bar("Exporting") as progress:
        result = store.export_evidence(file=file, progress=progress, **options, **context.who)
    signers = [*result.cosigned_by, *["a timestamp authority"] * bool(result.timestamps)]
    signed = f" Also signed by {', '.join(signers)}." * bool(signers)
    _tell(context, file, result, f"Exported {output.covered(result.covers)}.{signed}")
    if not result.recorded:
        output.note(
            "The store is read-only or behind its anchor, so the evidence is complete only as of "
            "its last checkpoint. Export from the live store, once any restore is on record.",
            fg="yellow",
        )
    for absence in result.absent:
        output.note(absence, fg="yellow")
    for alarm in result.alarms:
        output.note(alarm, fg="red")
    if result.alarms:
        raise click.exceptions.Exit(TAMPERED)


def _file(path: str | None) -> str | IO[bytes]:
    return path if path and path != "-" else sys.stdout.buffer


def _tell(context: Context, file: str | IO[bytes], result: Evidence | Exported, said: str) -> None:
    said += "".join(f" Left out {uid}: quarantined." for uid in result.quarantined)
    said += "".join(f" Left out {uid}: withheld after a restore." for uid in result.withheld)
    sys.stdout.flush()
    context.done(result, said) if isinstance(file, str) else output.note(said)
