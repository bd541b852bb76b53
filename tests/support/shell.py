"""Runs the `turnlog` command in this process."""

import json
import shlex

from click.testing import CliRunner

from turnlog.cli.main import main


def run(line, code=0, stream="stdout", **options):
    runner = CliRunner()
    runner.mix_stderr = False  # Only click 8.1 would mix it into stdout.
    result = runner.invoke(main, shlex.split(line), catch_exceptions=False, **options)
    assert result.exit_code == code, result.stdout + result.stderr
    return getattr(result, stream) if code == 0 else result.stdout + result.stderr


def values(line):
    return list(map(json.loads, run(f"{line} --json").splitlines()))
