"""The command that shows and changes the policy."""

from datetime import timedelta
from typing import Any

import click

from turnlog import PolicyChange, StoredPolicy
from turnlog.cli.context import Context, command
from turnlog.cli.output import local
from turnlog.cli.values import Age, given
from turnlog.format import times
from turnlog.items.masks import NAMED_MASKS


@command(records=True)
@click.option(
    "--mask",
    "--masks",
    "masks",
    multiple=True,
    metavar="NAME",
    help="Set the masks. Repeat it, or part names with commas. "
    f"Each is one of {', '.join(NAMED_MASKS)}.",
)
@click.option("--no-masks", is_flag=True, help="Take every mask away.")
@click.option(
    "--require-subject/--no-require-subject",
    default=None,
    help="Refuse a new session that has no subject, or allow one.",
)
@click.option(
    "--expire-after", type=Age(), help="Erase sessions that are idle for this long, such as 90d."
)
@click.option("--no-expiry", is_flag=True, help="Expire nothing.")
@click.option(
    "--force",
    is_flag=True,
    help="Allow taking a protection away, or setting or shortening the expiry.",
)
def policy(
    context: Context,
    masks: tuple[str, ...],
    no_masks: bool,
    require_subject: bool | None,
    expire_after: timedelta | None,
    no_expiry: bool,
    force: bool,
) -> None:
    """See or set the masks, the need for a subject, and the expiry.

    It changes only what you give. A new or shorter expiry takes effect a day later.
    """
    if masks and no_masks:
        raise click.UsageError("Give --mask or --no-masks, and not both.")
    if expire_after is not None and no_expiry:
        raise click.UsageError("Give --expire-after or --no-expiry, and not both.")
    if expire_after == timedelta(0):
        raise click.UsageError("--expire-after must be more than zero. Or give --no-expiry.")
    fields = given(require_subject=require_subject, expire_after=expire_after)
    if masks or no_masks:
        fields["masks"] = [name.strip() for each in masks for name in each.split(",")]
    if no_expiry:
        fields["expire_after"] = None
    context.writes = bool(fields)
    store = context.store()
    now = store.set_policy(**fields, force=force, **context.who) if fields else store.policy()
    context.done(_as_json(now), *_in_words(now))


def _as_json(now: StoredPolicy) -> dict[str, Any]:
    """Gives ages in seconds, as `retention` does."""
    fields = {name: getattr(now, name) for name in now.__struct_fields__}
    return {k: v.total_seconds() if isinstance(v, timedelta) else v for k, v in fields.items()}


def _in_words(now: StoredPolicy) -> list[str]:
    def expiry(age: timedelta | None) -> str:
        return "nothing expires" if age is None else f"sessions expire after {times.in_words(age)}"

    lines = [
        f"Masks: {', '.join(now.masks) or 'none'}.",
        f"A new session {'needs a' if now.require_subject else 'may have no'} subject.",
        f"{expiry(now.expire_after).capitalize()}.",
    ]
    if now.takes_effect:
        since = local(now.takes_effect)
        lines.append(f"That takes effect at {since}. Until then, {expiry(now.until_then)}.")
    if isinstance(now, PolicyChange) and now.would_erase is not None:
        lines.append(f"It will then erase {now.would_erase} session(s), unless they change.")
    return lines


COMMANDS = [policy]
