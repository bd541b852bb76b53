"""Commands that read conversations."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import click

from turnlog import Change, Entry, Event, SessionInfo
from turnlog.cli import output
from turnlog.cli.context import Context, command, past_damage
from turnlog.cli.output import block, local, say, styled
from turnlog.cli.values import Moment, given
from turnlog.format import paging
from turnlog.format.kinds import RECORD_KINDS, describe, in_a_line
from turnlog.format.lines import json_line
from turnlog.items.display import speaker_and_text

COUNT = click.IntRange(min=0)
_COLOURS = {"user": "cyan", "assistant": "green", "system": "magenta", "developer": "magenta"}


@command()
@click.option("--subject", help="Only this subject's sessions.")
@click.option("--match", help="Only those with this in the id, subject or title, in any case.")
@click.option("--limit", type=COUNT, help="At most this many. Default: all.")
def ls(context: Context, subject: str | None, match: str | None, limit: int | None) -> None:
    """List sessions, last updated first.

    It goes on past a damaged session, names it, and exits with 3.
    """
    store, after, left = context.store(about=subject), None, 2**62 if limit is None else limit
    with past_damage("Sessions") as on_problem:
        options = given(subject=subject, match=match, on_problem=on_problem)
        while page := store.sessions(limit=min(left, paging.ROWS), after=after, **options):
            _print_sessions(context, page)
            after, left = page[-1].cursor, left - len(page)
        if left:  # With a limit that was reached, nobody expects the list to be whole.
            context.say_what_is_left_out(store, subject, "is not listed")
    if after is None:
        output.note("No sessions.")


@command(reads=True)
@click.argument("id")
@click.option("--at", type=Moment(), help="A version, an ISO time, or an age such as '2h ago'.")
@click.option("--limit", type=COUNT, help="Only this many of the newest items.")
@click.option("--offset", type=COUNT, default=0, help="Skip this many of the newest items.")
@click.option("--expand", is_flag=True, help="Show what each summary covered, in its place.")
def show(context: Context, id: str, at: Any, limit: int | None, offset: int, expand: bool) -> None:
    """Read a conversation, as it is or as it was."""
    session = context.session(id)
    entries = (session.transcript if expand else session.entries)(limit, offset, at=at)
    for entry in entries:
        output.as_json(entry) if context.json else _print_entry(entry)
    if not entries:
        output.note("No items.")


@command(reads=True)
@click.argument("id")
@click.option("--uid", is_flag=True, help="ID is a uid, as of a session that was erased.")
@click.option("--after", type=COUNT, default=0, help="Only events after this version.")
@click.option("--limit", type=COUNT, help="At most this many events.")
def log(context: Context, id: str, uid: bool, after: int, limit: int | None) -> None:
    """See who changed a session, when and why, oldest first."""
    read = (
        partial(context.store().events, id, **context.reader) if uid else context.session(id).events
    )
    _print_events(context, read, after, limit)


@command("admin-log")
@click.option("--after", type=COUNT, default=0, help="Only events after this version.")
@click.option("--limit", type=COUNT, help="At most this many events.")
def admin_log(context: Context, after: int, limit: int | None) -> None:
    """See store-wide acts, such as exports and rotations."""
    _print_events(context, context.store().admin_events, after, limit)


@command(reads=True)
@click.argument("id")
@click.argument("old", type=Moment())
@click.argument("new", type=Moment(), required=False)
def diff(context: Context, id: str, old: Any, new: Any) -> None:
    """Compare two versions or times. NEW defaults to the present."""
    change = context.session(id).diff(old, new)
    if context.json:
        return output.as_json(change)
    for entry in change.removed:
        _print_entry(entry, "- ", fg="red")
    for entry in change.added:
        _print_entry(entry, "+ ", fg="green")
    if not change.added and not change.removed:
        output.note("No difference.")


@command()
@click.option("--after", type=COUNT, default=0, help="Start after this position.")
@click.option("--follow", "-f", is_flag=True, help="Keep waiting for new events.")
def feed(context: Context, after: int, follow: bool) -> None:
    """Seal, then list all sessions' events in one order.

    It goes on past a damaged session, names it, and exits with 3.
    """
    store = context.store()
    with past_damage("Events") as on_problem:
        while (changes := store.feed(after, on_problem=on_problem)) or follow:
            for change in changes:
                output.as_json(change) if context.json else _print_change(change)
            if changes:
                after = changes[-1].position
            else:
                time.sleep(0.5)


def _print_sessions(context: Context, page: list[SessionInfo]) -> None:
    if context.json:
        for info in page:
            output.as_json(info)
        return
    rows = [
        (i.session_id, i.subject or "", i.count, i.version, local(i.updated), ",".join(i.holds))
        for i in page
    ]
    output.table(("SESSION", "SUBJECT", "ITEMS", "VERSION", "UPDATED", "HOLDS"), rows)


def _print_change(change: Change) -> None:
    name = change.uid if change.session_id is None else change.session_id
    summary = _summary(change.event) if change.event else ["(lost)"]
    say(styled(change.position), styled(name, fg="magenta"), *summary)


def _print_entry(entry: Entry, mark: str = "", **style: Any) -> None:
    speaker, text = speaker_and_text(entry.item)
    when = local(entry.time)
    if entry.original_time:
        when = f"{local(entry.original_time)}, stored {when}"
    actor = entry.original_actor or entry.actor or ""
    say(
        styled(mark + speaker, bold=True, **(style or {"fg": _COLOURS.get(speaker, "yellow")})),
        styled(f"#{entry.id}  v{entry.version}  {when}  {actor}".rstrip(), dim=True),
    )
    say(block(text, f"{mark}    ", **style))


def _print_events(
    context: Context, read: Callable[[int, int], list[Event]], after: int, limit: int | None
) -> None:
    last = 2**62 if limit is None else after + limit
    while page := read(after, min(last - after, paging.ROWS)):
        for event in page:
            output.as_json(event) if context.json else _print_event(event)
        after = page[-1].version


def _print_event(event: Event) -> None:
    say(styled(event.hash[:10], fg="yellow"), *_summary(event))
    if event.reason:
        say(block(event.reason, "    "))
    words = describe(event.kind, event.details, removes=event.removed > 0)
    if event.kind in RECORD_KINDS:  # `runs` and `calls` show their details in full.
        return say(
            styled(f"    {in_a_line(event.kind, event.details, event.removed > 0)}", dim=True)
        )
    say(styled(f"    {words.title}", dim=True))
    details = dict(event.details)
    if details.pop("source_rows", None):  # An import has one of these for each item.
        details.pop("original_times", None)
    for key, value in details.items():
        say(styled(f"    {key}: {json_line(value).decode().strip()}", dim=True))


def _summary(event: Event) -> list[str]:
    return [
        styled(f"v{event.version}", bold=True),
        styled(local(event.time)),
        styled(event.kind, bold=True),
        styled(f"+{event.added}", fg="green") if event.added else "",
        styled(f"-{event.removed}", fg="red") if event.removed else "",
        styled(f"by {event.actor}", fg="cyan") if event.actor else "",
    ]


COMMANDS = [ls, show, log, diff, feed, admin_log]
