"""The values that a framework keeps of a conversation beside its list, such as its title or state.

A record holds only what changed. Once such records outweigh the last one that had everything, the
next has everything again, so both the disk and a read stay in step with the values.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from turnlog.errors import damaged
from turnlog.format import items
from turnlog.format.events import details_id
from turnlog.log.append import Draft, Terms, record
from turnlog.log.log import Details, Log

_COST_OF_A_RECORD = 1000  # What reading one more takes, as so many bytes would.


class Values(NamedTuple):
    """Values by name. In `form` and `texts`, None stands for a name that has no value."""

    form: Mapping[str, Any] = {}  # the framework's structure, which redaction never changes
    texts: Mapping[str, Any] = {}  # Redaction reaches these values, and leaves their names.
    state: Mapping[str, Any] = {}  # It reaches these names too, as the application chose them.

    @classmethod
    def in_details(cls, details: Details) -> "Values":
        texts = dict(zip(details.get("names", ()), details.get("values", ()), strict=True))
        return cls(details.get("form", {}), texts, details.get("labels", {}))

    def details(self) -> Details:
        named = {"names": list(self.texts), "values": list(self.texts.values())}
        found = {"form": dict(self.form), **named, "labels": dict(self.state)}
        return {key: each for key, each in found.items() if each}

    def beyond(self, old: "Values") -> "Values":
        """Returns those of the values that differ from the `old` ones."""

        def differing(new: Mapping[str, Any], known: Mapping[str, Any], unset: Any) -> Details:
            return {k: v for k, v in new.items() if not _is_same(v, known.get(k, unset))}

        return Values(*map(differing, self, old, (None, None, ...)))


class StoredValues:
    """One session's values, which are in the events of one kind."""

    def __init__(self, log: Log, kind: str) -> None:
        self._log, self._kind = log, kind

    @property
    def framework(self) -> str | None:
        """The framework that saved them, or None if there are none."""
        return self._records(1)[0][1]["framework"] if self._count else None

    def read(self) -> Values:
        return _merged(self._chain())

    def save(self, terms: Terms, framework: str, given: Values, *, always: bool = False) -> None:
        """Records what differs from the stored values. With `always`, it records even nothing."""
        chain = self._chain()
        changes = given.beyond(_merged(chain)).details()
        if chain and not (changes or always):
            return
        sizes = [size + _COST_OF_A_RECORD for size, _ in chain[1:]]
        cost = sum(sizes) + len(items.encode(changes, "The framework's values"))
        if chain and cost + _COST_OF_A_RECORD < chain[0][0]:
            changes["follows"] = len(chain)
        else:
            changes = _merged([*chain, (0, changes)]).details()
        details = {"framework": framework, "number": self._count + 1, **changes}
        record(self._log, terms, Draft(self._kind, details=details))

    @property
    def _count(self) -> int:
        return self._log.head.counts.get(self._kind, 0)

    def _chain(self) -> list[tuple[int, Details]]:
        """Returns the records from the last one that has everything, each with its size."""
        newest = self._records(1) if self._count else []
        follows = newest[0][1].get("follows", 0) if newest else 0
        return self._records(follows + 1) if follows else newest

    def _records(self, count: int) -> list[tuple[int, Details]]:
        """Returns the newest records, oldest first. Their numbers show that none is hidden."""
        events = self._log.events(kinds=[self._kind], newest_first=True, limit=count)
        stored = self._log.contents([details_id(event.version) for event in events][::-1])
        found = items.decode_items(stored)
        if [each["number"] for each in found] != [*range(self._count + 1)[-count:]]:
            raise damaged(
                f"its {self._kind} events are not those that its head counts", self._log.uid
            )
        return list(zip(map(len, stored), found, strict=True))


def _merged(chain: list[tuple[int, Details]]) -> Values:
    form, texts, state = merged = Details(), Details(), Details()
    for _, details in chain:
        for whole, changes in zip(merged, Values.in_details(details), strict=True):
            whole.update(changes)
    form, texts = ({k: v for k, v in each.items() if v is not None} for each in (form, texts))
    return Values(form, texts, state)


def _is_same(new: Any, old: Any) -> bool:
    """Compares as JSON does, where 1, 1.0 and true differ."""
    return bool(new == old) and items.encode({"": new}, "A value") == items.encode({"": old}, "")
