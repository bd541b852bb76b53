"""Reads the store's policy: what is masked on its way in, and what may not be destroyed yet."""

from datetime import timedelta
from typing import NamedTuple

from turnlog.items.masks import Mask
from turnlog.log.log import Log


class Policy(NamedTuple):
    """The rules that writes and destructive calls obey."""

    mask: Mask | None
    minimum_retention: timedelta | None
    may_pass_retention: list[str]  # the names of calls


def read_policy(admin: Log) -> Policy:
    """Puts together what the admin log says and what this process was opened with."""
    [stored] = admin.details([*admin.events(kinds=["retention"])][-1:]) or [{}]
    minimum = timedelta(seconds=stored["seconds"]) if stored else None
    return Policy(admin.backend.mask, minimum, stored.get("allow", []))
