"""Prints all of the command's output. Stored text is shown, and never takes effect."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, TextIO

import click

from turnlog.format.lines import json_line, printable
from turnlog.results import Covered, Progress


def styled(text: object, **style: Any) -> str:
    """Returns text as one safe line. Click drops the style if the output is no terminal."""
    safe = printable(str(text))
    return click.style(safe, **style) if safe and style and not os.environ.get("NO_COLOR") else safe


def block(text: str, prefix: str, **style: Any) -> str:
    """Puts the prefix on every line, so that stored text cannot pass for the command's own."""
    lines = text.replace("\r\n", "\n").expandtabs(4).split("\n")
    return "\n".join(styled(prefix + line, **style) for line in lines)


def say(*styled_parts: str) -> None:
    click.echo("  ".join(part for part in styled_parts if part))


def note(text: str, **style: Any) -> None:
    """Prints a line to standard error, apart from the output that a program may be reading."""
    with if_anyone_reads(sys.stderr):
        click.echo(styled(text, **style), err=True)


@contextmanager
def if_anyone_reads(stream: TextIO) -> Iterator[None]:
    """Ignores a closed pipe, so that the work and its exit code outlast a reader like `head`."""
    try:
        yield
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def as_json(value: Any) -> None:
    click.echo(json_line(value), nl=False)


def table(
    header: Sequence[str], rows: Sequence[Sequence[object]], numbers_from: int | None = None
) -> None:
    """Prints columns. Those from the index `numbers_from` on are aligned on the right."""
    from rich.cells import cell_len

    cells = [[styled(cell) for cell in row] for row in (header, *rows)]
    widths = [min(max(map(cell_len, column)), 60) for column in zip(*cells, strict=True)]
    for index, row in enumerate(cells):
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        padded = (
            gap + cell if numbers_from is not None and column >= numbers_from else cell + gap
            for column, (cell, gap) in enumerate(zip(row, gaps, strict=True))
        )
        line = "  ".join(padded).rstrip()
        click.echo(line if index else styled(line, bold=True))


def local(moment: datetime) -> str:
    return moment.astimezone().isoformat(" ", "seconds")


def session_name(session_id: str | None, uid: str) -> str:
    if session_id is not None:
        return session_id
    return f"(uid {uid})" if uid.strip("0") else "(admin log)"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@contextmanager
def progress_bar(label: str, *, beside_output: bool = False) -> Iterator[Progress | None]:
    """Shows progress on a terminal, unless the command prints its output there meanwhile."""
    if not sys.stderr.isatty() or (beside_output and sys.stdout.isatty()):
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        label,
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
    )
    console = Console(stderr=True)
    # Rich would wrap and restyle whatever it redirects.
    redirects: dict[str, Any] = {"redirect_stdout": False, "redirect_stderr": False}
    with progress.Progress(*columns, console=console, transient=True, **redirects) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def covered(covers: Sequence[Covered]) -> str:
    """Says in a phrase what a bundle holds."""
    if len(covers) == 1:
        return f"session {covers[0].session_id or covers[0].uid} up to version {covers[0].version}"
    events = sum(each.version for each in covers)
    return f"{counted(events, 'event')} in {counted(len(covers), 'session')}"
