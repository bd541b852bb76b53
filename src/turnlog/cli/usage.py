"""The command that adds up tokens and cost."""

import sys
from typing import Any

import click

from turnlog import Total, Usage
from turnlog.cli import output, questions
from turnlog.cli.context import Context, command, past_damage
from turnlog.format.lines import csv_header, csv_line

_SHOWN = {"input": "input_tokens", "cached": "cached_tokens", "output": "output_tokens"}
_TOKENS = [name for name in Usage.__struct_fields__ if name.endswith("_tokens")]
_COLUMNS = [
    "runs",
    "requests",
    *_TOKENS,
    "unreported_calls",
    "cost",
    "known_cost",
    "unpriced_calls",
]


@command()
@click.option(
    "--by",
    multiple=True,
    metavar="WHAT",
    help="A total for each model, day, agent, subject or label:NAME. Repeat it, or use commas.",
)
@questions.SUBJECT
@questions.run_filters
@questions.PRICES
@click.option("--csv", is_flag=True, help="Print CSV, for a spreadsheet.")
def usage(context: Context, by: tuple[str, ...], prices: Any, csv: bool, **filters: Any) -> None:
    """Add up the tokens and the cost of all sessions' runs.

    Days are those of local time. With --agent or --model, only their calls count. A cost that is
    not fully known prints as `unknown`, or as `over` and the known part. It exits with 3 if damage
    may hide some runs.
    """
    if csv and context.json:
        raise click.UsageError("Give --csv or --json, not both.")
    names, chosen = (
        [n.strip() for e in by for n in e.split(",")],
        questions.checked_filters(filters),
    )
    store = context.store(about=filters["subject"])
    with past_damage("Runs") as on_problem:
        totals = store.usage(names, zone=None, prices=prices, on_problem=on_problem, **chosen)
        if csv:
            sys.stdout.buffer.writelines([csv_header(names + _COLUMNS), *map(_csv_line, totals)])
            sys.stdout.flush()
        elif context.json:
            for total in totals:
                output.as_json(total)
        elif totals:
            header = [*names, "runs", "calls", *_SHOWN, "cost"]
            output.table([name.upper() for name in header], list(map(_cells, totals)), len(names))
        questions.explain_unknown_costs(totals)
        if not totals:
            output.note("No runs.")


def _cells(total: Total) -> list[object]:
    return [
        *("(none)" if value is None else value for value in total.group.values()),
        f"{total.runs:,}",
        f"{total.usage.requests:,}",
        *(questions.tokens_of(total.usage, field) for field in _SHOWN.values()),
        questions.cost_of(total),
    ]


def _csv_line(total: Total) -> bytes:
    """Writes "unknown" and no empty cell, which a spreadsheet would add as 0."""
    used = total.usage
    is_known = not used.requests or used.unreported_calls < used.requests
    tokens = (getattr(used, name) if is_known else "unknown" for name in _TOKENS)
    cost = "unknown" if total.cost is None else f"{total.cost:.8f}"
    counts = total.runs, used.requests, *tokens, used.unreported_calls
    costs = cost, f"{total.known_cost:.8f}", total.unpriced_calls
    return csv_line([*total.group.values(), *counts, *costs])


COMMANDS = [usage]
