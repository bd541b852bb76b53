"""Lets a command go on past damaged sessions, name them, and still fail."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from turnlog import Problem
from turnlog.cli import output
from turnlog.cli.context import TAMPERED


@contextmanager
def past_damage(what: str) -> Iterator[Callable[[Problem], None]]:
    """Gives an `on_problem` that names each session once. If it named any, the exit code is 3."""
    named: set[str | None] = set()

    def on_problem(problem: Problem) -> None:
        if problem.uid not in named:
            named.add(problem.uid)
            output.note(f"{what} may be missing, because of damage in {problem}", fg="red")

    yield on_problem
    if named:
        output.note("Run `turnlog verify` to see what is damaged.")
        raise click.exceptions.Exit(TAMPERED)
