"""Commands that look after a store, and say whether all is well."""

import sys
from collections.abc import Callable, Sequence
from functools import partial

import click
from msgspec.structs import asdict

from turnlog import Status, Store, TamperError, TurnlogError, UnavailableError, Upkept
from turnlog.api import serving
from turnlog.cli import output
from turnlog.cli.context import FAILED, TAMPERED, Context, command, in_command_terms
from turnlog.cli.output import counted, say, styled

_COLOURS = {"ok": "green", "note": "yellow", "problem": "red"}


@command()
@click.option(
    "--all-tenants", is_flag=True, help="Report on every tenant in the database or folder."
)
def status(context: Context, all_tenants: bool) -> None:
    """Say whether the store's promises hold, and what to do if not.

    The exit code is 0 if nothing needs a person, 3 if there is damage, and otherwise 1.
    """
    code = 0
    for tenant, opening in _stores(context, all_tenants, read_only=True):
        try:
            with opening() as store:
                found = store.status()
        except TurnlogError as error:
            if not all_tenants and not isinstance(error, UnavailableError):
                raise
            found = serving.status_of_unopened(error)
        with output.if_anyone_reads(sys.stdout):
            if context.json:
                output.as_json({"tenant": tenant, **asdict(found)} if tenant else found)
            else:
                _print_status(found, tenant)
        problems = {each.part for each in found.findings if each.level == "problem"}
        code = max(code, TAMPERED if "damage" in problems else FAILED if problems else 0)
    click.get_current_context().exit(code)


@command()
@click.option(
    "--all-tenants", is_flag=True, help="Look after every tenant in the database or folder."
)
def upkeep(context: Context, all_tenants: bool) -> None:
    """Seal, fill the indexes, expire and verify, as far as each is due.

    A process that keeps the store open does this by itself. Schedule it where there is none, and
    for tenants that nobody writes to. It exits with 3 if damage is known.
    """
    code = 0
    for tenant, opening in _stores(context, all_tenants, read_only=context.read_only):
        name = f"{tenant}: " if tenant else ""
        try:
            with opening() as store:
                done = store.upkeep()
        except TurnlogError as error:
            if not all_tenants:
                raise
            output.note(f"{name}upkeep failed. {in_command_terms(error)}", fg="red")
            code = max(code, TAMPERED if isinstance(error, TamperError) else FAILED)
            continue
        context.done({"tenant": tenant, **asdict(done)} if tenant else done, name + _said(done))
        for problem in done.problems:
            output.note(f"{name}Damage was found in {problem}. Run `turnlog status`.", fg="red")
            code = TAMPERED
    click.get_current_context().exit(code)


def _stores(
    context: Context, all_tenants: bool, *, read_only: bool
) -> Sequence[tuple[str | None, Callable[[], Store]]]:
    """Returns what opens the one store, or each tenant's name and what opens it."""
    if all_tenants:
        return context.each_tenant(read_only=read_only)
    return [(None, partial(context.store, read_only=read_only))]


def _print_status(found: Status, tenant: str | None) -> None:
    """Prints each finding and its remedy. Of a tenant it prints only what needs a person."""
    for each in found.findings:
        if not tenant or each.level == "problem":
            level = styled(f"{each.level.upper():7}", fg=_COLOURS[each.level])
            say(styled(tenant or ""), level, styled(f"{each.part:9}"), _text(each.what))
            if each.remedy:
                say(" " * (18 + (len(tenant) + 2 if tenant else 0)), _text(each.remedy))
    problems = sum(each.level == "problem" for each in found.findings)
    verdict = (
        f"FAILED: {counted(problems, 'problem')}." if problems else "OK: nothing needs a person."
    )
    say(styled(tenant or ""), styled(verdict, fg="red" if problems else "green", bold=True))


def _text(said: str) -> str:
    return styled(in_command_terms(said))


def _said(done: Upkept) -> str:
    if done.suspended:
        return f"Nothing was done. {in_command_terms(done.suspended)}"
    verified = f" Verified the {', the '.join(done.verified)}." if done.verified else ""
    sealed, expired = counted(done.sealed, "event"), counted(done.expired, "session")
    return f"Sealed {sealed}. Expired {expired}.{verified}"


COMMANDS = [status, upkeep]
