"""Commands that look for a text."""

from collections.abc import Callable
from typing import Any

import click

from turnlog import Match, Problem
from turnlog.cli import output
from turnlog.cli.context import TAMPERED, Context, command
from turnlog.cli.output import block, counted, local, progress_bar, say, styled
from turnlog.cli.questions import SUBJECT
from turnlog.cli.values import given, pattern_of
from turnlog.format.kinds import KINDS
from turnlog.items.display import role_of


def _searching(function: Any) -> Any:
    for option in (
        SUBJECT,
        click.option("--session", help="Only in this session."),
        click.option("--ignore-case", "-i", is_flag=True, help="Ignore case."),
        click.option("--regex", "-E", is_flag=True, help="PATTERN is a regular expression."),
        click.argument("pattern"),
    ):
        function = option(function)
    return function


@command(reads=True)
@_searching
def grep(context: Context, **sought: Any) -> None:
    """Find a text in all that was ever stored, removed items too.

    It does not look in quarantined sessions, and names each one that it left out. It goes on past a
    damaged session, names it, and exits with 3.
    """
    _search(context, _print_match, **sought)


@command(reads=True)
@_searching
def blame(context: Context, **sought: Any) -> None:
    """See who wrote a text and who removed it, when and why.

    It also says if the text was only summarised. It leaves out quarantined and damaged sessions as
    `grep` does.
    """

    def show(match: Match) -> None:
        _print_match(match)
        if match.original_time:
            _print_act("first said", match.original_time, match.original_actor, None)
        role = f" as {speaker}" if (speaker := role_of(match.item)) else ""
        _print_act(f"written in v{match.version}{role}", match.time, match.actor, match.reason)
        if event := match.removed_by:
            how = (KINDS[event.kind].taken_out or "Removed").lower()
            what = f"{how} in v{event.version} ({event.kind})"
            _print_act(what, event.time, event.actor, event.reason)

    _search(context, show, **sought)


def _search(
    context: Context,
    show: Callable[[Match], None],
    pattern: str,
    regex: bool,
    ignore_case: bool,
    session: str | None,
    subject: str | None,
) -> None:
    store, found, skipped = context.store(about=subject), False, list[int]()
    if session is not None:
        context.session(session, store)
    sought, problems = pattern_of(pattern, regex), list[Problem]()
    options = given(session_id=session, subject=subject, unsearched=skipped.append)
    options |= context.reader | {"ignore_case": ignore_case, "on_problem": problems.append}
    with progress_bar("Sessions", beside_output=True) as progress:
        for match in store.search(sought, everywhere=True, progress=progress, **options):
            found = True
            output.as_json(match) if context.json else show(match)
    left_out = session is None and context.say_what_is_left_out(store, subject, "was not searched")
    if not found:
        output.note(
            "No matches in what could be searched."
            if skipped or left_out or problems
            else "No matches."
        )
    if skipped:
        values = counted(sum(skipped), "serialized value")
        output.note(f"{values} could not be searched, and may hold the text.")
    for problem in problems:
        output.note(f"Not searched to its end: {problem}", fg="red")
    if problems:
        raise click.exceptions.Exit(TAMPERED)


def _print_match(match: Match) -> None:
    place = f"#{match.id}" if match.where == "item" else f"#{match.id} ({match.where})"
    before, after = match.text[: match.start][-40:], match.text[match.stop :][:40]
    say(
        styled(output.session_name(match.session_id, match.uid), fg="magenta"),
        styled(f"{place} v{match.version}{' (removed)' if match.removed else ''}", dim=True),
        styled(before)
        + styled(match.text[match.start : match.stop][:200], fg="red")
        + styled(after),
    )


def _print_act(what: str, time: Any, actor: str | None, reason: str | None) -> None:
    by = "with no actor on record" if actor is None else f"by {actor}"
    say(styled(f"    {what}", bold=True), styled(local(time)), styled(by, fg="cyan"))
    if reason:
        say(block(reason, "        "))


COMMANDS = [grep, blame]
