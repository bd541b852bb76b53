"""Prints docs/cli.md, from the command's own help."""

import click

from turnlog.cli.main import TASKS, main

_OPENING = """\
# Command reference

<!-- Made by `make docs`. -->

A time is an ISO date or time, such as `2026-03-01` or `2026-03-01T14:30Z`, or an age such as
`2h ago`. One without a zone is local, and the command says how it read it. A bare number is a
version, and a date alone is the start of that day.

Ages take the units `s`, `min`, `h`, `d`, `w` and `y`, largest first. `1y ago` is the same date last
year. For `retention` and `expire`, years count with as many leap days as they can hold, so `7y` is
2,557 days and nothing is destroyed early. Give months in days: six months are at most `184d`.

Whatever has two readings is refused: `14.30`, a date with an offset but no time, a local time that
the clocks skipped or showed twice, `1.5y`, and an `m` that could be months, as in `1y6m` or
`expire 6m`. In `1h30m` and `30m ago`, `m` is minutes.

With `--json` a command prints the fields of the [API's results](api.md#results), one value a line.
Notes, questions and progress go to standard error. Colour is off in a pipe and under `NO_COLOR`,
and control characters in stored text are printed as escapes.
"""


def page() -> str:
    root = click.Context(main, info_name="turnlog", terminal_width=100, **main.context_settings)
    sections = [_OPENING, f"```text\n{main.get_help(root)}\n```\n"]
    for task, names in TASKS.items():
        sections.append(f"## {task}\n")
        for name in names.split():
            command = main.commands[name]
            context = click.Context(command, root, info_name=name, terminal_width=100)
            sections.append(f"### {name}\n\n```text\n{command.get_help(context)}\n```\n")
    return "\n".join(sections)


if __name__ == "__main__":
    print(page(), end="")
