"""Reads the store's policy: what is masked on its way in, and what may not be destroyed yet."""

from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta
from typing import Any, NamedTuple, Protocol, TypeVar

from turnlog.format.events import StoredEvent
from turnlog.items.masks import Mask

T = TypeVar("T")


class AdminLog(Protocol):
    def events(self, *, kinds: Collection[str]) -> Iterator[StoredEvent]: ...

    def details(self, events: Sequence[StoredEvent]) -> list[dict[str, Any]]: ...


class Retention(NamedTuple):
    minimum: timedelta | None
    allow: list[str]  # the calls that may pass it


class Policy:
    """Answers for the rules that writes and destructive calls obey, wherever each is kept."""

    def __init__(self, mask: Mask | None) -> None:
        self.mask = mask

    def masked(self, data: T) -> T:
        """Masks a reason, metadata, or any other JSON with no structure to keep."""
        return data if self.mask is None else self.mask.data(data)

    def retention(self, admin: AdminLog) -> Retention:
        """Reads the minimum retention from the admin log."""
        for stored in admin.details([*admin.events(kinds=["retention"])][-1:]):
            return Retention(timedelta(seconds=stored["seconds"]), stored.get("allow", []))
        return Retention(None, [])
