"""Commands that say who did what across the store."""

import sys
from typing import Any

import click

from turnlog import AuditEvent, ErasureRecord
from turnlog.api import serving
from turnlog.cli import output
from turnlog.cli.browse import COUNT
from turnlog.cli.context import Context, command, past_damage
from turnlog.cli.output import block, local, progress_bar, say, session_name, styled
from turnlog.cli.values import Time, check_period, given
from turnlog.format import paging
from turnlog.format.kinds import KINDS, describe, in_a_line
from turnlog.format.lines import AUDIT_COLUMNS, audit_csv_line, csv_header


@command()
@click.option(
    "--actor",
    "by",
    help="Only what actors of this name did. ann also finds Ann, web-app/ann and ann@example.com.",
)
@click.option("--subject", help="Only what concerns this subject's sessions.")
@click.option("--session", "session_id", help="Only what concerns this session.")
@click.option("--uid", help="Only what concerns the session with this uid, as of an erased one.")
@click.option(
    "--kind",
    type=click.Choice(sorted(KINDS)),
    metavar="KIND",
    help="Only events of this kind, such as pop, erase or refusal. view gives reads and exports.",
)
@click.option("--since", type=Time(), help="From this time on, or an age such as 7d.")
@click.option("--until", type=Time(), help="Before this time.")
@click.option("--limit", type=COUNT, help="At most this many events. Default: all.")
@click.option("--csv", is_flag=True, help="Print CSV, for a spreadsheet.")
def audit(context: Context, by: str | None, limit: int | None, csv: bool, **filters: Any) -> None:
    """See who did what across the store, newest first.

    It exits with 3 if damage may hide some events.

    It first brings its index up to date, which takes longer after an upgrade or many writes. If you
    interrupt that, it goes on later where it stopped.

    --actor ann does not find joanna or ann.lee. To match the name, it reads one event of each
    actor, which takes a while if every customer is an actor.
    """
    if csv and context.json:
        raise click.UsageError("Give --csv or --json, not both.")
    check_period(filters["since"], filters["until"])
    store = context.store(about=filters["subject"])
    after, left = None, 2**62 if limit is None else limit
    if filters["session_id"] is not None:
        context.session(filters["session_id"], store)
    if csv:
        sys.stdout.buffer.write(csv_header(AUDIT_COLUMNS))
    with past_damage("Events") as on_problem:
        actors = None if by is None else serving.actors_called(store, by, on_problem)
        options = given(actor=actors, on_problem=on_problem, **filters)
        with progress_bar("Indexing") as progress:
            page = store.audit(limit=min(left, paging.ROWS), progress=progress, **options)
        while page:
            for event in page:
                if csv:
                    sys.stdout.buffer.write(audit_csv_line(event))
                else:
                    output.as_json(event) if context.json else _print_event(event)
            after, left = page[-1].cursor, left - len(page)
            page = store.audit(limit=min(left, paging.ROWS), after=after, **options)
        sys.stdout.flush()
        if after is None:
            output.note("No events.")
        if filters["subject"] is not None and not context.json:
            output.note("Erased sessions have no subject any more. `turnlog erasures` finds them.")


@command()
@click.argument("subject")
def erasures(context: Context, subject: str) -> None:
    """See what of a subject's was erased, and what had to be kept."""
    store = context.store()
    with progress_bar("Erased sessions") as progress:
        result = store.erasures(subject, progress=progress)
    if context.json:
        return output.as_json(result)
    for record in (*result.erased, *result.kept):
        _print_erasure(record)
    if not (result.erased or result.kept or serving.what_a_restore_hides(store)):
        output.note("No erasure of this subject's sessions is on record, and no refusal of one.")


def _print_event(event: AuditEvent) -> None:
    about = "(store)" if event.subject is None else f"subject {event.subject}"
    about = session_name(event.session_id, event.uid) if event.uid else about
    say(
        styled(local(event.time)),
        styled(event.kind, bold=True),
        styled(about, fg="magenta"),
        "" if event.admin else styled(f"v{event.version}", dim=True),
        styled(f"+{event.added}", fg="green") if event.added else "",
        styled(f"-{event.removed}", fg="red") if event.removed else "",
        styled(f"by {event.actor}", fg="cyan") if event.actor else "",
        styled(_remark(event), dim=True),
    )
    if event.reason:
        say(block(event.reason, "    "))


def _remark(event: AuditEvent) -> str:
    """Says what an event's details add to its kind, if anything."""
    says = describe(event.kind, event.details).sentence
    if says and (hold := KINDS[event.kind].hold):
        return f"Legal hold {hold}: {says}"
    return says and in_a_line(event.kind, event.details)


def _print_erasure(record: ErasureRecord) -> None:
    say(
        styled(local(record.time)),
        styled(f"kept ({record.cause})" if record.cause else "erased", bold=True),
        styled(session_name(record.session_id, record.uid), fg="magenta"),
        styled(f"{'asked by' if record.cause else 'by'} {record.actor}") if record.actor else "",
    )
    if record.reason:
        say(block(record.reason, "    "))


COMMANDS = [audit, erasures]
