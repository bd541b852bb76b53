"""The store's policy: what is masked on its way in, what needs a subject, and what expires."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import timedelta
from functools import reduce
from typing import Any, NamedTuple, Protocol, TypeVar

from turnlog.errors import FormatError
from turnlog.format.events import StoredEvent
from turnlog.items.masks import NAMED_MASKS, Mask
from turnlog.items.parts import Item
from turnlog.log.clock import Clock

T = TypeVar("T")


class AdminLog(Protocol):
    def events(self, *, kinds: Collection[str]) -> Iterator[StoredEvent]: ...

    def details(self, events: Sequence[StoredEvent]) -> list[dict[str, Any]]: ...


class Retention(NamedTuple):
    minimum: timedelta | None
    allow: list[str]  # the calls that may pass it


class Rules(NamedTuple):
    """The whole policy, as the details of a `policy` event hold it. Ages are in seconds."""

    masks: tuple[str, ...] = ()  # sorted
    require_subject: bool = False
    expire_after: float | None = None
    delay_from: int = 0  # the time at which `expire_after` was last set or shortened
    until_then: float | None = None  # the age that holds until the delay is over

    @classmethod
    def of(cls, details: dict[str, Any]) -> "Rules":
        given = {name: details[name] for name in cls._fields if name in details}
        return cls(**given)._replace(masks=tuple(sorted(details["masks"])))


class Masking:
    """The masks that a process applies. A change of the named masks makes a new object."""

    def __init__(self, own: Mask | None, names: tuple[str, ...]) -> None:
        if unknown := set(names).difference(NAMED_MASKS):
            raise FormatError(
                f"The store's policy has the mask {min(unknown)!r}, which this version of Turnlog "
                "lacks. Nothing was recorded; upgrade Turnlog."
            )
        functions = [function for name, function in NAMED_MASKS.items() if name in names]
        self.names, self.named = names, None
        if functions:
            self.named = Mask(lambda text: reduce(lambda done, mask: mask(done), functions, text))
        self.mask = _InTurn(own, self.named) if own and self.named else own or self.named


class _InTurn(Mask):
    """Applies the application's mask and then the policy's, which spares no text."""

    def __init__(self, own: Mask, named: Mask) -> None:
        self._own, self._named = own, named

    def sparing(self, stored: Callable[[], Iterable[object]]) -> Mask:
        return _InTurn(self._own.sparing(stored), self._named)

    def item(self, item: Item) -> Item:
        return self._named.item(self._own.item(item))

    def data(self, value: Any) -> Any:
        return self._named.data(self._own.data(value))


class InForce(NamedTuple):
    """What writes obey, for as long as `source` stays the same."""

    source: object
    rules: Rules
    masking: Masking
    clock: Clock | None = None  # the store's last reading


class Policy:
    """What a process last read of the stored policy, and the mask that it was opened with.

    The last reading may be out of date, so each write checks it with `stored_policy.in_force`.
    """

    def __init__(self, mask: Mask | None) -> None:
        self.own = mask
        self.last = InForce(None, Rules(), Masking(mask, ()))

    @property
    def mask(self) -> Mask | None:
        """Both the process's own mask and the named ones."""
        return self.last.masking.mask

    def masked(self, data: T) -> T:
        """Puts a reason or a purpose through the own mask. Its write applies the named ones."""
        return data if self.own is None else self.own.data(data)

    def retention(self, admin: AdminLog) -> Retention:
        """Reads the minimum retention from the admin log."""
        for stored in admin.details([*admin.events(kinds=["retention"])][-1:]):
            return Retention(timedelta(seconds=stored["seconds"]), stored.get("allow", []))
        return Retention(None, [])
