"""Commands that read the records of runs."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import click

from turnlog import ModelCall, PendingApproval, PendingCall, Run, RunInfo, Usage
from turnlog.cli import output, questions
from turnlog.cli.browse import COUNT
from turnlog.cli.context import Context, command, past_damage
from turnlog.cli.output import block, counted, local, say, styled
from turnlog.format.lines import json_line
from turnlog.format.values import as_typed
from turnlog.items.display import speaker_and_text
from turnlog.items.text import shared_start
from turnlog.results import UNREPORTED

_CALLS_AT_ONCE = 50  # Each holds a whole request, so a page of rows could fill the memory.
_LISTED = 50
_COLOURS = {"completed": "green", "running": "cyan", "paused": "yellow"}


@command(reads=True)
@click.argument("id", required=False)
@click.option("--after", type=COUNT, help="With an ID: only runs whose id is higher.")
@click.option("--limit", type=COUNT, help=f"At most this many. Default with no ID: {_LISTED}.")
@click.option(
    "--order",
    type=click.Choice(["newest", "cost", "duration"]),
    help="Which runs come first. Default: newest.",
)
@click.option("--pending", is_flag=True, help="List the approvals that wait, oldest first.")
@questions.SUBJECT
@questions.run_filters
@questions.PRICES
def runs(
    context: Context,
    id: str | None,
    after: int | None,
    limit: int | None,
    pending: bool,
    **rest: Any,
) -> None:
    """See a session's runs with their steps, or find runs in all sessions.

    With no ID, it lists runs in brief with their cost, and takes the filters. It exits with 3 if
    damage may hide some.
    """
    options = questions.checked_filters(rest)
    if id is not None and (options or pending):
        raise click.UsageError("With an ID, the only options are --after and --limit.")
    if id is not None:
        return _runs_of_session(context, id, after or 0, limit)
    if after is not None:
        raise click.UsageError("--after goes with an ID. For earlier runs, give --until.")
    if pending and options.keys() - {"subject"}:
        raise click.UsageError("With --pending, the only filter is --subject.")
    store = context.store(about=rest["subject"])
    with past_damage("Runs") as on_problem:
        if pending:
            waiting = store.pending(on_problem=on_problem, **options, **context.reader)
            return _print_pending(context, waiting[:limit])
        most = _LISTED if limit is None else limit
        found = store.runs(limit=most + 1, on_problem=on_problem, **options)
        _print_infos(context, found[:most])
        if limit is None and found[most:]:
            output.note(f"These are the first {most}. --limit gives more.")


def _print_pending(context: Context, waiting: list[PendingApproval]) -> None:
    for each in waiting:
        if context.json:
            output.as_json(each)
        else:
            place = styled(f"({each.agent}, {each.call_id})  since {local(each.since)}", dim=True)
            say(styled(each.session_id, fg="magenta"), styled(each.tool, bold=True), place)
            say(block(each.arguments, "    "))
    if not waiting:
        output.note("Nothing waits for approval.")


def _print_infos(context: Context, found: list[RunInfo]) -> None:
    if not found:
        return output.note("No runs.")
    if context.json:
        for run in found:
            output.as_json(run)
    else:
        header = "SESSION RUN STARTED OUTCOME AGENT MODELS LABELS SECONDS TOKENS COST"
        output.table(header.split(), list(map(_cells, found)), numbers_from=7)
    questions.explain_unknown_costs(found)


def _cells(run: RunInfo) -> list[object]:
    failures = f" ({', '.join(run.failed_tools)} failed)" if run.failed_tools else ""
    return [
        *(run.session_id, run.id, local(run.started), run.outcome + failures, run.agent),
        ", ".join(run.models),
        " ".join(f"{name}={as_typed(value)}" for name, value in run.labels.items()),
        f"{(run.ended - run.started).total_seconds():,.1f}" if run.ended else "",
        questions.tokens_of(run.usage, "total_tokens"),
        questions.cost_of(run),
    ]


def _runs_of_session(context: Context, id: str, after: int, limit: int | None) -> None:
    count, total, session = 0, Usage(), context.session(id)
    for run in _pages(session.runs, after, limit):
        count, total = count + 1, total + run.usage
        output.as_json(run) if context.json else _print_run(run)
        if run.outcome == "paused" and not _still_waits(run, session.pending()):
            output.note(f"Run {run.id} no longer waits: the session has gone on since.")
    _print_total(context, count, "run", total)


@command(reads=True)
@click.argument("id")
@click.option("--item", type=COUNT, help="Only the call that made the item with this id.")
@click.option("--run", type=COUNT, help="Only the calls of this run.")
@click.option("--after", type=COUNT, default=0, help="Only calls whose id is higher.")
@click.option("--limit", type=COUNT, help="At most this many calls.")
def calls(context: Context, id: str, after: int, limit: int | None, **which: Any) -> None:
    """See what the model saw in each call, and what it said."""
    count, total, previous = 0, Usage(), None
    for call in _pages(partial(context.session(id).model_calls, **which), after, limit):
        count, total = count + 1, total + (call.usage or UNREPORTED)
        output.as_json(call) if context.json else _print_call(call, previous)
        previous = call
    if not count and which["item"] is not None:
        return output.note(f"No recorded call made item {which['item']}.")
    _print_total(context, count, "call", total)


def _still_waits(run: Run, pending: list[PendingCall]) -> bool:
    asked = {step.call_id for step in run.steps if step.kind == "approval_asked"}
    return any(each.call_id in asked for each in pending)


def _pages(read: Callable[[int, int], list[Any]], after: int, limit: int | None) -> Iterator[Any]:
    left = 2**62 if limit is None else limit
    while page := read(after, min(left, _CALLS_AT_ONCE)):
        yield from page
        after, left = page[-1].id, left - len(page)


def _print_run(run: Run) -> None:
    say(
        styled(f"run {run.id}", bold=True),
        styled(run.outcome, fg=_COLOURS.get(run.outcome, "red")),
        styled(run.agent),
        styled(local(run.started) + (f" to {local(run.ended)}" if run.ended else "")),
        styled(f"by {run.actor}", fg="cyan") if run.actor else "",
        styled(_tokens(run.usage) if run.usage.requests else "no model call on record", dim=True),
    )
    if run.labels:
        say(styled(f"    {_line(run.labels)}", dim=True))
    for step in run.steps:
        where = ", ".join(filter(None, [step.agent, step.call_id]))
        say(
            styled(f"    v{step.version}", dim=True),
            styled(step.kind.replace("_", " "), bold=True),
            styled(f"to {step.name}" if step.kind == "handoff" else step.name or ""),
            styled(f"by {step.actor}", fg="cyan") if step.actor else "",
            styled(f"({where})", dim=True) if where else "",
        )
        if step.text:
            say(block(step.text, "        "))
        if step.reason:
            say(block(f"Why: {step.reason}", "        "))
    if run.error:
        say(block(run.error, "    ", fg="red"))


def _print_call(call: ModelCall, previous: ModelCall | None) -> None:
    """What repeats the call above it is named, and not printed again."""
    answered, given = call.response_model, call.input
    say(
        styled(f"call {call.id}", bold=True),
        styled(f"run {call.run}  {call.agent}  {call.model}  {local(call.started)}"),
        styled(f"answered by {answered}") if answered not in (None, call.model) else "",
        styled(" ".join(filter(None, [call.endpoint, call.response_id])), dim=True),
        styled(_tokens(call.usage), dim=True) if call.usage else "",
    )
    for label in ("instructions", "tools", "settings"):
        if not (value := getattr(call, label)):
            continue
        if previous and value == getattr(previous, label):
            say(styled(f"  {label}: as in call {previous.id}", dim=True))
        else:
            lines = value if isinstance(value, list) else [value]
            say(styled(f"  {label}:", bold=True))
            say(block("\n".join(map(_line, lines)), "      "))
    say(styled(f"  input: {counted(len(given), 'item')}", bold=True))
    same = shared_start(given, previous.input if previous else ())
    if previous and same:
        say(styled(f"    the first {same:,} as in call {previous.id}", dim=True))
    _print_items(given[same:])
    say(styled("  output:" if call.ended else "  The call has no end on record.", bold=True))
    _print_items(call.output)
    changed = "The request has been redacted since." if call.redacted else None
    masked = "The model was sent text that is masked here." if call.masked else None
    for warning in filter(None, [call.error, call.partial, changed, masked]):
        say(block(warning, "  ! ", fg="red"))


def _print_items(items: list[dict[str, Any]]) -> None:
    for speaker, text in map(speaker_and_text, items):
        say(styled(f"    {speaker}", fg="cyan"))
        say(block(text, "      "))


def _print_total(context: Context, count: int, noun: str, total: Usage) -> None:
    spent = f"{counted(total.requests, 'request')}, {_tokens(total)}"
    line = f"{counted(count, noun)}, {spent if total.requests else 'no model call on record'}"
    if not count:
        output.note(f"No {noun}s. turnlog.Runner, session.record() and graphs record them.")
    else:
        output.note(line) if context.json else say(styled(line, bold=True))


def _tokens(usage: Usage) -> str:
    parts = f"{usage.input_tokens:,} in, {usage.output_tokens:,} out"
    if usage.unreported_calls:
        parts += f", and unknown for {counted(usage.unreported_calls, 'call')}"
    return f"{counted(usage.total_tokens, 'token')} ({parts})"


def _line(value: object) -> str:
    return value if isinstance(value, str) else json_line(value).decode().strip()


COMMANDS = [runs, calls]
