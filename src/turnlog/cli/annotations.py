"""Commands for feedback, scores and notes."""

from typing import Any

import click

from turnlog import Annotation
from turnlog.cli import output
from turnlog.cli.browse import COUNT
from turnlog.cli.context import Context, command, past_damage
from turnlog.cli.output import block, local, say, styled
from turnlog.cli.questions import SUBJECT
from turnlog.cli.values import Time, check_period, given
from turnlog.format.values import as_meant, as_typed


@command(records=True)
@click.argument("id")
@click.argument("item", type=COUNT)
@click.argument("name")
@click.argument("value")
@click.option("--comment", help="More about it, in words.")
def annotate(
    context: Context, id: str, item: int, name: str, value: str, comment: str | None
) -> None:
    """Attach feedback, a score or a note to an item.

    ITEM is its number in `turnlog show`. A VALUE such as 4, 0.5 or true is stored as a number or a
    flag, and any other as text.
    """
    meant: Any = as_meant(value)
    stored = meant if as_typed(meant) == value else value  # so that 1.10 does not become 1.1
    version = context.session(id).annotate(item, name, stored, comment, **context.who)
    context.done({"version": version}, f"Annotated item {item} of {id}, in version {version}.")


annotate.context_settings["ignore_unknown_options"] = True  # so that -1 can be a value


@command(reads=True)
@click.argument("id", required=False)
@click.option("--name", help="Only those with this name.")
@click.option("--value", help="Only those with this value.")
@SUBJECT
@click.option("--since", type=Time(), help="From this time on, or an age such as 7d.")
@click.option("--until", type=Time(), help="Before this time.")
@click.option("--limit", type=COUNT, help="At most this many. Default: all.")
def annotations(
    context: Context, id: str | None, name: str | None, value: str | None, **filters: Any
) -> None:
    """See a session's annotations, or all sessions', newest first.

    It exits with 3 if damage may hide some.
    """
    check_period(filters["since"], filters["until"])
    if id is not None and given(**filters):
        raise click.UsageError("With an ID, the only filters are --name and --value.")
    with past_damage("Annotations") as on_problem:
        if id is None:
            options = given(name=name, value=value, on_problem=on_problem, **filters)
            found = context.store(about=filters["subject"]).annotations(**options, **context.reader)
        else:
            found = context.session(id).annotations(name=name, value=value)[::-1]
        for each in found:
            output.as_json(each) if context.json else _print_annotation(each)
        if not found:
            output.note("No annotations.")


def _print_annotation(annotation: Annotation) -> None:
    say(
        styled(annotation.session_id, fg="magenta"),
        styled(f"#{annotation.id} v{annotation.version}  {local(annotation.time)}", dim=True),
        styled(f"{annotation.name}: {as_typed(annotation.value)}", bold=True),
        styled(f"by {annotation.actor}", fg="cyan") if annotation.actor else "",
        "" if annotation.latest else styled("(a later one follows)", dim=True),
    )
    if annotation.comment:
        say(block(annotation.comment, "    "))


COMMANDS = [annotate, annotations]
